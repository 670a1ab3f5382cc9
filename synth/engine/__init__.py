"""The general engine: fold the problem by symmetry, search for timed trees or paths, and unfold.

docs/schedules.md explains the method, and `solvers.search` holds the search.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from solvers.budget import Budget
from solvers.search.ladder import Aim, Ladder
from solvers.search.negotiate import Found
from synth.bounds import Bound
from synth.engine.by_paths import PathModel
from synth.engine.by_trees import TreeModel, tree_models
from synth.engine.folding import Folding
from synth.engine.resuming import resumed_paths, resumed_trees
from synth.limits import Limits, default_time_limit
from synth.orbits import problem_free_group
from synth.problem import Collective, Problem
from synth.schedule import Schedule
from synth.verifier import step_costs

Model = TreeModel | PathModel

GAIN = 0.001  # more slices, steps or transfers must save this part of the cost
_MOST_MOVES = 40_000_000  # of single chunks, after unfolding: about 2 GB while the schedule is assembled
_MOST_STEPS = 2_000
_RESUMED_SWEEPS = 40
_HEAT = 3  # the rungs on which models are compared


def tolerance(problem: Problem, folds: int = 1) -> float:
    """How far above the bound a search may stop. The last 1% of a large one is not worth its time."""
    return 0.002 if problem.deliveries < 60_000 * min(folds, 16) else 0.008


def search(
    proof: Bound,
    limits: Limits,
    budget: Budget,
    *,
    below: float = math.inf,
    effort: float = 1.0,
    seed: int = 0,
    start: Schedule | None = None,
) -> Schedule | None:
    """The best schedule that the engine finds within the limits, if it costs less than `below`."""
    problem = proof.problem
    folding = Folding(problem, problem_free_group(problem))
    aim = _aim(proof, folding, limits, effort)
    if start is not None:
        aim = replace(aim, tolerance=0.012)
    trees = tree_models(folding, proof.prices, aim.most_steps, seed)
    models = [PathModel(folding)] if problem.collective.pairwise else trees
    leader: _Climb | None = None
    for model in models:
        plan = model.first_plan
        if plan is None or plan.steps > aim.most_steps:
            continue
        openings = _openings(model, plan, start, aim)
        climb = _Climb(
            model, _ladder(model, proof, aim, seed, budget).climb(openings), aim, below, effort, budget
        )
        climb.advance(_HEAT)
        if leader is None or climb.best.cost < leader.best.cost * (1 - GAIN):
            leader = climb
        if leader.best.cost < proof.value * 1.02 or leader.work > aim.work / 3 or budget.expired:
            break
    if leader is None:
        return None
    leader.advance(None)
    return leader.model.schedule(leader.best.plan) if leader.best.cost < below else None


@dataclass
class _Climb:
    """One model's way up the ladder.

    It ends once its gains stop paying for their work, or are too small to get it `below` a rival's cost.
    """

    model: Model
    rungs: Iterator[Found[Any]]
    aim: Aim
    below: float
    effort: float
    budget: Budget

    def __post_init__(self) -> None:
        self.best = next(self.rungs)
        self.work, self._patience = self.best.work, 3.0

    def advance(self, rungs: int | None) -> None:
        if self._patience <= 0:
            return
        for found in islice(self.rungs, rungs):
            gain, seconds = 1 - found.cost / self.best.cost, found.work / 1e9 / self.effort
            self.work += found.work
            if gain > GAIN or found.cost <= self.aim.goal:
                self.best = found
            self.budget.report(f"the best so far costs {self.best.cost / self.aim.bound:.3f} times the bound")
            wanted = max(GAIN * (1 + 2 * seconds), (1 - self.below / found.cost) / 4)
            self._patience = 3 if gain > wanted else self._patience - 1 - 2 * seconds
            if self._patience <= 0:
                return


def _aim(proof: Bound, folding: Folding, limits: Limits, effort: float) -> Aim:
    problem = proof.problem
    moves = problem.deliveries * (2 if problem.collective is Collective.ALLREDUCE else 1)
    most_slices = min(max(1, _MOST_MOVES // moves), 4096 if problem.collective.rooted else 128)
    seconds = np.clip(problem.groups.size * problem.n / 700, 0.25, 0.3 * default_time_limit(problem))
    return Aim(
        proof.value,
        proof.terms.bandwidth,
        proof.terms.reduction,
        tolerance(problem, len(folding.images)),
        min(limits.steps or _MOST_STEPS, _MOST_STEPS),
        min(limits.slices or most_slices, most_slices),
        effort * 1e9 * float(seconds),
    )


def _openings(model: Model, first: Any, start: Schedule | None, aim: Aim) -> list[Any]:
    """The plans of the first rung. An AllReduce also gets room to add and spread at the same time."""
    plan = first if start is None else _resumed(model, first, start, aim)
    roomy = min(int(2.2 * first.steps), aim.most_steps)
    if model.folding.problem.collective is not Collective.ALLREDUCE or plan.steps >= roomy:
        return [plan]
    return [plan, plan.resized(roomy, plan.slices)] if first.latencies().sum() < 0.05 * aim.bound else [plan]


def _resumed(model: Model, first: Any, start: Schedule, aim: Aim) -> Any:
    """The plan of `start`, with as many of its slices as the work allows."""
    affordable = int(aim.work / replace(first, steps=len(start)).work / _RESUMED_SWEEPS)
    slices = max(1, min(start.slices, aim.most_slices, affordable))
    if isinstance(model, PathModel):
        return resumed_paths(model, first, start, slices)
    return resumed_trees(model, first, start, slices)


def _ladder(model: Model, proof: Bound, aim: Aim, seed: int, budget: Budget) -> Ladder[Any]:
    def overhead(plan: Any) -> float:
        return float(step_costs(model.schedule(plan))[:, 3].sum()) if proof.problem.overhead else 0.0

    return Ladder(model.folding.resources(proof.prices, model.block), aim, overhead, seed, budget)
