"""The general engine: fold the problem by symmetry, search for timed trees or paths, and unfold.

docs/schedules.md explains the method, and `solvers.search` holds the search.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from solvers.budget import Budget
from solvers.search.ladder import Aim, Ladder
from solvers.search.negotiate import Found
from synth.bounds import Bound
from synth.engine.by_paths import PathModel
from synth.engine.by_trees import TreeModel, tree_models
from synth.engine.folding import Folding
from synth.orbits import problem_free_group
from synth.problem import Problem
from synth.schedule import Schedule
from synth.verifier import step_costs

Model = TreeModel | PathModel

_MOST_MOVES = 40_000_000  # of single chunks, after unfolding: about 2 GB while the schedule is assembled
_MOST_STEPS = 2_000
_GAIN = 0.001  # more slices or steps must save this part of the cost


@dataclass(frozen=True)
class Limits:
    """The most steps and slices that the user allows."""

    steps: int | None = None
    slices: int | None = None

    def allow(self, steps: int, slices: int) -> bool:
        return steps <= (self.steps or steps) and slices <= (self.slices or slices)


def tolerance(problem: Problem) -> float:
    """How far above the bound a search is content to stop. A large one is not worth its time below 1%."""
    return 0.002 if problem.n * problem.groups.size < 60_000 else 0.008


def search(
    proof: Bound, limits: Limits, effort: float, seed: int, budget: Budget, start: Schedule | None = None
) -> Schedule | None:
    """The best schedule that the engine finds within the limits, if any."""
    problem = proof.problem
    folding = Folding(problem, problem_free_group(problem))
    models: list[Model] = (
        [PathModel(folding)] if problem.collective.pairwise else [*tree_models(folding, proof.prices, seed)]
    )
    aim = _aim(proof, limits, effort)
    climbs = [
        _Climb(model, _rungs(model, proof, aim, seed, budget))
        for model in models
        if model.first_plan and model.first_plan.steps <= aim.most_steps
    ]
    best: tuple[Model, Found[Any]] | None = None
    while climbs and not (best and best[1].cost <= aim.goal):
        climb = min(climbs, key=lambda climb: (min(climb.rungs, 2), climb.cost))
        if (found := climb.advance()) is None or climb.rungs > 2:
            climbs = [climb] if found else []
        if found and (best is None or found.cost < best[1].cost * (1 - _GAIN) or found.cost <= aim.goal):
            best = climb.model, found
            size = f"{found.plan.steps} steps, {found.plan.slices} slices"
            budget.report(f"{found.cost / proof.value:.3f} times the bound, in {size}")
    return best[0].schedule(best[1].plan) if best else None


@dataclass
class _Climb:
    """One model's way up the ladder. It ends after three rungs in a row that gain nothing."""

    model: Model
    ladder: Iterator[Found[Any]]
    rungs: int = 0
    idle: int = 0
    cost: float = np.inf

    def advance(self) -> Found[Any] | None:
        if self.idle == 3 or (found := next(self.ladder, None)) is None:
            return None
        self.rungs += 1
        self.idle = 0 if found.cost < self.cost * (1 - _GAIN) else self.idle + 1
        self.cost = min(self.cost, found.cost)
        return found


def _aim(proof: Bound, limits: Limits, effort: float) -> Aim:
    problem = proof.problem
    moves = problem.groups.size * (1 if problem.collective.rooted else problem.n)
    moves *= 2 if problem.collective.adds == problem.collective.spreads else 1
    most_slices = min(max(1, _MOST_MOVES // moves), 128 * (problem.n if problem.collective.rooted else 1))
    return Aim(
        proof.value,
        proof.terms.bandwidth,
        proof.value * (1 + tolerance(problem)),
        min(limits.steps or _MOST_STEPS, _MOST_STEPS),
        min(limits.slices or most_slices, most_slices),
        effort * 1e9 * float(np.clip(6 * (problem.groups.size / 48) ** 1.6, 0.25, 6)),
    )


def _rungs(model: Model, proof: Bound, aim: Aim, seed: int, budget: Budget) -> Iterator[Found[Any]]:
    def overhead(plan: Any) -> float:
        return float(step_costs(model.schedule(plan))[:, 3].sum()) if proof.problem.overhead else 0.0

    resources = model.folding.resources(proof.prices, model.block)
    ladder: Ladder[Any] = Ladder(resources, aim, overhead, seed, budget)
    return ladder.climb(model.first_plan)
