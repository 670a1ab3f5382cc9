"""The general engine: fold the problem by symmetry, search for timed trees or paths, and unfold.

docs/schedules.md explains the method, and `solvers.search` holds the search.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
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
_MOST_CELLS = 40_000_000  # resources times steps: about 1 GB for a ledger
_MOST_STEPS = 16_000  # twice as many must fit in 16 bits
_RESUMED_SWEEPS = 40  # a repair keeps as many slices as leave work for these
REPAIRED = 0.012  # the tolerance of a repair, which is in a hurry
_GOOD = 1.06  # times the bound: below it, no further model is tried
_PATIENCE = 3.0  # rungs in a row that may gain nothing: more if they are quick, fewer if slow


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
        aim = replace(aim, tolerance=REPAIRED)
    best: tuple[Model, Found[Any]] | None = None
    for model in _models(folding, proof, aim, seed):
        if 3e-9 * model.first_plan.work > budget.remaining and below < math.inf:
            break  # no time for the few sweeps that it takes to beat a textbook algorithm
        if start is not None and _must_overlap(proof):  # one slice leaves it 2% above what two reach
            two_slices = 2.1 * _RESUMED_SWEEPS * model.first_plan.work
            aim = replace(aim, work=float(np.clip(two_slices, aim.work, 3 * aim.work)))
        plan, overlapping = _opening(model, proof, aim, start)
        rungs = _ladder(model, proof, aim, seed, budget).climb(plan, thorough=overlapping)
        found = _last_worthwhile(rungs, aim, below, effort, budget)
        if found.cost < below:
            best, below = (model, found), found.cost * (1 - GAIN)
        if below < proof.value * _GOOD or found.work > 0.9 * aim.work or budget.expired:
            break
        aim = replace(aim, work=aim.work - found.work)
    return best[0].schedule(best[1].plan) if best else None


def _models(folding: Folding, proof: Bound, aim: Aim, seed: int) -> Iterator[Any]:
    """The ways to pose the problem whose first plan has few enough steps. Each is built on demand."""
    trees = tree_models(folding, proof.prices, aim.most_steps, seed)
    models: Iterable[Model] = [PathModel(folding)] if proof.problem.collective.pairwise else trees
    return (model for model in models if model.first_plan and model.first_plan.steps <= aim.most_steps)


def _opening(model: Any, proof: Bound, aim: Aim, start: Schedule | None) -> tuple[Any, bool]:
    """The plan of the first rung, and whether it has been given room to add and spread at once."""
    plan = first = model.first_plan
    if start is not None:
        slices = min(
            start.slices, aim.most_slices, aim.work / replace(first, steps=len(start)).work / _RESUMED_SWEEPS
        )
        resumed: Any = resumed_paths if isinstance(model, PathModel) else resumed_trees
        plan = resumed(model, first, start, max(1, int(slices)))
    delay = first.latencies().sum() / aim.bound if _must_overlap(proof) else math.inf
    if delay > 0.05:
        return plan, False
    gradual = delay > 0.01 and first.work < 1e7  # steps are dear, and there will be rungs enough to add more
    roomy = int(first.steps * (1.5 if gradual else 2.2))
    return plan.resized(max(plan.steps, min(roomy, aim.most_steps)), plan.slices), True


def _last_worthwhile(
    rungs: Iterator[Found[Any]], aim: Aim, below: float, effort: float, budget: Budget
) -> Found[Any]:
    """Climb until the gains stop paying for their work, or are too small to get `below` a rival's cost.

    The result carries the work of all rungs.
    """
    best = next(rungs)
    work, patience = best.work, _PATIENCE
    for found in rungs:
        gain, seconds = 1 - found.cost / best.cost, found.work / 1e9 / effort
        noticeable = GAIN + 0.02 * (1 - aim.bound / found.cost)
        if gain > noticeable or found.cost <= aim.goal:
            best = found
        budget.report(f"the best so far costs {best.cost / aim.bound:.3f} times the bound")
        wanted = max(noticeable + 2 * GAIN * seconds, (1 - below / found.cost) / 5)
        stalled = 0.5 if seconds < 0.05 and best.cost > _GOOD * aim.bound else 1 + 1.5 * seconds
        work, patience = work + found.work, _PATIENCE if gain > wanted else patience - stalled
        if patience <= 0:
            break
    return replace(best, work=work)


def _aim(proof: Bound, folding: Folding, limits: Limits, effort: float) -> Aim:
    problem = proof.problem
    moves = problem.deliveries * (2 if problem.collective is Collective.ALLREDUCE else 1)
    most_slices = min(max(1, _MOST_MOVES // moves), 4096 if problem.collective.rooted else 128)
    most_steps = min(_MOST_CELLS * len(folding.images) // len(problem.network.src), _MOST_STEPS)
    seconds = np.clip((problem.groups.size * problem.n / 400) ** 1.5, 0.3, 0.4 * default_time_limit(problem))
    return Aim(
        proof.value,
        proof.terms.bandwidth,
        proof.terms.reduction,
        tolerance(problem, len(folding.images)),
        min(limits.steps or most_steps, most_steps),
        min(limits.slices or most_slices, most_slices),
        effort * 1e9 * float(seconds),
    )


def _must_overlap(proof: Bound) -> bool:
    """Whether an AllReduce that first adds and then spreads would wait for its worst connected rank.

    More steps help such a one only once they are about twice as many, so its search begins there.
    """
    problem, network = proof.problem, proof.problem.network
    if problem.collective is not Collective.ALLREDUCE:
        return False
    ends = (np.bincount(end, network.capacity)[problem.groups].min() for end in (network.src, network.dst))
    in_turn = problem.size * (1 - 1 / problem.n) * sum(1 / capacity for capacity in ends)
    return bool(in_turn > 1.05 * proof.terms.bandwidth)


def _ladder(model: Model, proof: Bound, aim: Aim, seed: int, budget: Budget) -> Ladder[Any]:
    def overhead(plan: Any) -> float:
        return float(step_costs(model.schedule(plan))[:, 3].sum()) if proof.problem.overhead else 0.0

    return Ladder(model.folding.resources(proof, model.block), aim, overhead, seed, budget)
