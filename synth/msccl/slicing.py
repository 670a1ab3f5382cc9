"""Renumber a schedule's chunks so that those which travel together lie together, and recut its blocks.

The chunks of one block are interchangeable. Neighbours share one step of a threadblock, and steps are scarce.
"""

import numpy as np

from synth.assemble import assemble
from synth.schedule import Schedule
from topologies.compiled import spans


def recut(schedule: Schedule, slices: int) -> Schedule:
    """The schedule with `slices` chunks to a block, shared evenly among the old chunks' journeys."""
    lengths = np.diff(schedule.ranges).ravel()
    chunk = spans(schedule.ranges[:, 0], lengths)
    transfer = np.repeat(np.repeat(np.arange(len(schedule.way)), np.diff(schedule.range_start)), lengths)
    journeys: list[list[int]] = [[] for _ in range(schedule.problem.blocks * schedule.slices)]
    for number, t in zip(chunk.tolist(), transfer.tolist(), strict=True):
        journeys[number].append(t)
    order = sorted(range(len(journeys)), key=lambda number: (number // schedule.slices, journeys[number]))
    place = np.argsort(order)[chunk]
    start, stop = place * slices // schedule.slices, (place + 1) * slices // schedule.slices
    kept = np.flatnonzero(start < stop)
    kept = kept[np.argsort(start[kept], kind="stable")]
    transfer = transfer[kept]
    step = np.searchsorted(schedule.step_start, transfer, side="right") - 1
    moves = step, schedule.way[transfer], schedule.reduces[transfer], start[kept], stop[kept]
    return assemble(schedule.problem, slices, schedule.ways, *moves)
