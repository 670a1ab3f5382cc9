"""Carry a schedule to another failure of its class."""

import numpy as np

from synth.problem import Collective, Problem
from synth.resilience.failure import carried_prices
from synth.schedule import Schedule, Ways
from topologies.compiled import Ints, offsets, spans
from topologies.network import Network, renumbering


def mapped(schedule: Schedule, healthy: Network, automorphism: Ints, target: Problem) -> Schedule:
    """The schedule and its prices on `target`, whose damage is the image of the schedule's own."""
    source, ways = schedule.problem.network, schedule.ways
    image = renumbering(healthy, target.network)[automorphism[renumbering(source, healthy)]]
    prices = schedule.prices
    return Schedule(
        target,
        schedule.slices,
        Ways(ways.way_start, ways.route_start, image[ways.nodes]),
        schedule.step_start,
        schedule.way,
        schedule.reduces,
        *_ranges(schedule, target.position_of[image[schedule.problem.groups]]),
        None if prices is None else carried_prices(prices, source, target.network, image),
    )


def _ranges(schedule: Schedule, position: Ints) -> tuple[Ints, Ints]:
    """Each block goes with the ranks that own it: position p of group g becomes `position[g, p]`."""
    problem, slices, ways = schedule.problem, schedule.slices, schedule.ways
    if problem.collective.rooted or problem.collective is Collective.ALLREDUCE:
        return schedule.range_start, schedule.ranges
    start, stop = schedule.ranges.T
    counts = (stop - 1) // slices - start // slices + 1
    block = spans(start // slices, counts)
    transfer = np.repeat(np.repeat(np.arange(len(schedule.way)), np.diff(schedule.range_start)), counts)
    group = problem.group_of[ways.nodes[ways.route_start[ways.way_start[schedule.way]]]][transfer]
    moved = position[group, block % problem.n].astype(np.int64)
    if problem.collective.pairwise:
        moved += position[group, block // problem.n].astype(np.int64) * problem.n
    within = (np.repeat(schedule.ranges, counts, axis=0) - (block * slices)[:, None]).clip(0, slices)
    ranges = (within + (moved * slices)[:, None])[np.lexsort((moved, transfer))]
    return offsets(np.bincount(transfer, minlength=len(schedule.way))), ranges
