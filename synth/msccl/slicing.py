"""Renumber a schedule's chunks so that those which travel together lie together, and recut its blocks.

The chunks of one block are interchangeable. Neighbours share one step of a threadblock, and steps are scarce.
A piece is a run of one block's chunks that no range divides, so the work does not depend on `slices`.
"""

from itertools import pairwise

import numpy as np

from synth.assemble import assemble
from synth.schedule import Schedule
from topologies.compiled import Ints, offsets, spans


def pieces(schedule: Schedule) -> tuple[Ints, Ints]:
    """The chunks at which pieces begin, then the end of the last; and the schedule's ranges in pieces."""
    cuts = np.union1d(schedule.ranges, np.arange(schedule.problem.blocks + 1) * schedule.slices)
    return cuts, np.searchsorted(cuts, schedule.ranges)


def recut(schedule: Schedule, slices: int) -> Schedule:
    """The schedule with `slices` chunks to a block, shared evenly among the old chunks' journeys."""
    cuts, ranges = pieces(schedule)
    lengths = np.diff(ranges).ravel()
    piece = spans(ranges[:, 0], lengths)
    transfer = np.repeat(np.repeat(np.arange(len(schedule.way)), np.diff(schedule.range_start)), lengths)
    order = _by_journey(cuts[:-1] // schedule.slices, piece, transfer)
    block, within = np.divmod(offsets(np.diff(cuts)[order]), schedule.slices)
    new_cuts = block * slices + (within * float(slices) / schedule.slices).astype(np.int64)
    place = np.argsort(order)[piece]
    start, stop = new_cuts[place], new_cuts[place + 1]
    kept = np.flatnonzero(start < stop)
    kept = kept[np.argsort(start[kept], kind="stable")]
    transfer = transfer[kept]
    step = np.searchsorted(schedule.step_start, transfer, side="right") - 1
    moves = step, schedule.way[transfer], schedule.reduces[transfer], start[kept], stop[kept]
    return assemble(schedule.problem, slices, schedule.ways, *moves)


def _by_journey(block: Ints, piece: Ints, transfer: Ints) -> list[int]:
    """The pieces in order of their blocks, then of the transfers that carry them."""
    packed = transfer[np.argsort(piece, kind="stable")].astype(">u4").tobytes()  # sorts as the numbers do
    ends = 4 * offsets(np.bincount(piece, minlength=len(block)))
    keys = list(zip(block.tolist(), (packed[a:b] for a, b in pairwise(ends.tolist())), strict=True))
    return sorted(range(len(keys)), key=keys.__getitem__)
