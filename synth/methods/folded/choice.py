"""When a synthesis returns a folded schedule."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from solvers.budget import Budget
from synth.bounds import Bound, best_bound, quick_bound
from synth.methods.baselines import baselines
from synth.methods.folded.building import folded_schedule, folding_generators
from synth.methods.result import Result, verified
from synth.model.cost import cost
from synth.model.folded import FOLDABLE
from synth.model.limits import Limits, finishing_seconds, fits_unfolded
from synth.model.problem import Problem
from topologies.support.errors import InputError

FOLDED_MOVES = 4096**2  # from here on, a symmetric problem is folded unless the user says otherwise

_ENOUGH = 1.05  # times the bound: the unfolded methods seldom do better at these sizes, and take far longer
# The unfolded methods run if a textbook algorithm costs less than this part of the folded schedule: where
# that is near the bound, where it is not, and where there is no time for them.
_RIVAL, _RIVAL_IF_POOR, _RIVAL_IF_LATE = 0.995, 1.15, 0.8


def is_worth_folding(problem: Problem) -> bool:
    return problem.collective in FOLDABLE and problem.moves >= FOLDED_MOVES


def folded_result(
    problem: Problem, limits: Limits, budget: Budget, seed: int, unfolded: Callable[[Bound], Result] | None
) -> Result | None:
    """A folded result, or a cheaper one from the `unfolded` methods where they promise it and fit.

    Where no schedule can be folded, the answer is None, or without `unfolded` an `InputError`.
    """
    generators, schedule = folding_generators(problem, budget), None
    if generators is not None:
        proof = quick_bound(problem)
        schedule = folded_schedule(proof, generators, limits, budget, seed)
    if schedule is None and unfolded is None:
        needs = f"one of {', '.join(FOLDABLE)}, and few orbits of ranks under symmetry"
        raise InputError(f"no folded schedule was found{limits}: it takes {needs}")
    if schedule is None:
        return None
    proof = best_bound(problem, budget.share(0.3), proof, cost(schedule), effort=0.5)
    found = verified(schedule, schedule.method, proof, {})
    # Even the first textbook algorithm needs a table of distances, which no time limit can stop.
    if not fits_unfolded(problem) or not (found.ratio > _ENOUGH or budget.allows(finishing_seconds(problem))):
        return replace(found, cut_short=budget.cut_short)
    priced = baselines(problem, budget.share(0.4), max_steps=limits.steps)
    found = replace(found, baselines={one.name: one.cost for one in priced})
    rival = min((one.cost for one in priced if limits.allow(one.steps, one.slices)), default=math.inf)
    promising = rival < found.cost * (_RIVAL_IF_POOR if found.ratio > _ENOUGH else _RIVAL)
    if (
        unfolded
        and promising
        and (rival < found.cost * _RIVAL_IF_LATE or budget.allows(2 * finishing_seconds(problem)))
    ):
        found = min(found, unfolded(proof), key=lambda one: one.cost)
    return replace(found, cut_short=budget.cut_short)
