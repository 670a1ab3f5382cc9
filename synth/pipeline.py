"""Pipelining: the data is cut into segments, and each follows a schedule one step behind the one before."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from solvers.budget import Budget
from solvers.segments import best_segments, pipeline_cost
from synth.assemble import assemble
from synth.baselines import Baseline
from synth.baselines.planner import Planner, Routed
from synth.problem import Collective, Problem
from synth.schedule import Schedule
from topologies.compiled import Ints, offsets, spans

# A larger schedule must be cheaper: by this part for each doubling of its slices, each chunk of each rank,
# and each route.
_PER_DOUBLING = 1e-3
_PER_CHUNK = 5e-11
_PER_ROUTE = 3e-9
_MOST_ROUTES = 2**24
_MOST_DELIVERIES = 2**28
_LEAST_GAIN = 1e-3


class _Choice(NamedTuple):
    score: float
    cost: float
    sizes: tuple[int, ...]


def pipelined(schedule: Schedule, sizes: Sequence[int]) -> Schedule:
    """The schedule run on each of several segments, whose sizes are in these whole-number proportions.

    Segments share no chunk, so the result is valid if the schedule is.
    """
    problem, parts, size = schedule.problem, sum(sizes), np.array(sizes)[:, None]
    # A segment is one run of each block or, where blocks are all alike, of the whole buffer.
    whole = schedule.slices
    if not _has_owners(problem):
        schedule, whole = _in_runs(schedule), whole * problem.blocks
    transfer, start, stop = _cut_ranges(schedule, whole)
    first = start - start % whole
    origin = first * parts + whole * offsets(size[:, 0])[:-1, None]
    start, stop = origin + (start - first) * size, origin + (stop - first) * size
    step = _step_of(schedule)[transfer] + np.arange(len(sizes), dtype=np.int32)[:, None]
    way, reduces = (
        np.tile(schedule.way[transfer], len(sizes)),
        np.tile(schedule.reduces[transfer], len(sizes)),
    )
    slices = schedule.slices * parts
    return assemble(problem, slices, schedule.ways, step.ravel(), way, reduces, start.ravel(), stop.ravel())


def pipelined_baselines(
    found: Sequence[Baseline],
    budget: Budget,
    below: float = math.inf,
    max_steps: int | None = None,
    max_slices: int | None = None,
) -> tuple[str, Schedule] | None:
    """The name and schedule of the best pipelined algorithm, at any radix, if it costs less than `below`."""
    below = min([below, *(one.cost for one in found if one.slices <= (max_slices or one.slices))])
    below *= 1 - _LEAST_GAIN
    hopeful = [
        (floor, one, plan)
        for one in found
        for plan in one.plans
        if plan.length > 1 and not budget.expired and (floor := one.planner.floor(plan, below)) < below
    ]
    best, winner = math.inf, None
    for floor, one, plan in sorted(hopeful, key=lambda entry: entry[0]):
        if floor >= best or (winner and budget.expired):
            break
        score, cost, sizes = _segments(one.planner, plan, max_steps, max_slices)
        if cost < below and score < best * (1 - 1e-9):
            best, winner = score, (one, plan, sizes)
    if winner is None:
        return None
    one, plan, sizes = winner
    return f"pipelined-{one.name}", pipelined(one.planner.build(plan), sizes)


def _segments(planner: Planner, plan: Routed, max_steps: int | None, max_slices: int | None) -> _Choice:
    problem, (latency, terms) = planner.problem, planner.profile(plan)
    routes = sum(step.round.turns * step.router.load(step.round).routes for step in plan.steps)
    deliveries = (
        len(problem.groups) * plan.pieces * (len(plan.steps) if problem.collective.pairwise else problem.n)
    )
    routes += deliveries // 4 * _has_owners(problem)  # each needs a range of its own
    held = problem.groups.size * (1 if problem.collective.rooted else problem.n)

    def score(sizes: Sequence[int]) -> float:
        if (slices := plan.slices * sum(sizes)) > (max_slices or math.inf):
            return math.inf
        bulk = (
            _PER_DOUBLING * math.log2(slices) + _PER_CHUNK * held * slices + _PER_ROUTE * routes * len(sizes)
        )
        return pipeline_cost(latency, terms, sizes) * (1 + bulk)

    most = min(_MOST_ROUTES // routes, _MOST_DELIVERIES // deliveries)
    sizes = best_segments(score, most if max_steps is None else min(most, max_steps - plan.length + 1))
    if len(sizes) == 1:
        return _Choice(math.inf, math.inf, sizes)
    return _Choice(score(sizes), pipeline_cost(latency, terms, sizes), sizes)


def _has_owners(problem: Problem) -> bool:
    """Whether chunks differ in where they start or end. If not, they may be renumbered at will."""
    return not (problem.collective.rooted or problem.collective is Collective.ALLREDUCE)


def _step_of(schedule: Schedule) -> Ints:
    return np.repeat(np.arange(len(schedule), dtype=np.int32), np.diff(schedule.step_start))


def _cut_ranges(schedule: Schedule, width: int) -> tuple[Ints, Ints, Ints]:
    """The transfer, start and stop of each range, once they are cut at the multiples of `width`."""
    start, stop = schedule.ranges.T
    counts = (stop - 1) // width - start // width + 1
    transfer = np.repeat(np.arange(len(schedule.way)), np.diff(schedule.range_start))
    first = spans(start // width, counts) * width
    return (
        transfer.repeat(counts),
        np.maximum(first, start.repeat(counts)),
        np.minimum(first + width, stop.repeat(counts)),
    )


def _in_runs(schedule: Schedule) -> Schedule:
    """The schedule with its chunks renumbered so that those which travel together lie together."""
    if len(schedule.ranges) < 1.5 * len(schedule.way):
        return schedule
    transfer, chunk, _ = _cut_ranges(schedule, 1)
    step = _step_of(schedule)[transfer]
    first = np.full((len(schedule), schedule.problem.blocks * schedule.slices), len(schedule.way))
    np.minimum.at(first, (step, chunk), transfer)
    chunk = np.argsort(np.lexsort(first[::-1]))[chunk]
    order = np.argsort(chunk, kind="stable")
    way, reduces, chunk = schedule.way[transfer[order]], schedule.reduces[transfer[order]], chunk[order]
    return assemble(
        schedule.problem, schedule.slices, schedule.ways, step[order], way, reduces, chunk, chunk + 1
    )
