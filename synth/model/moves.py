"""A schedule as flat moves. `moves_of` takes a schedule apart, and `assemble` puts one together."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from synth.model.problem import Problem
from synth.model.schedule import Schedule
from synth.model.ways import Ways
from topologies.support.compiled import Bools, Ints, compiled, offsets, spans


class Moves(NamedTuple):
    """Move i takes the chunks `start[i]:stop[i]` along way `way[i]` in step `step[i]`.

    The receiver adds them to its own where `reduces[i]`, and otherwise overwrites its own.
    """

    step: Ints
    way: Ints
    reduces: Bools
    start: Ints
    stop: Ints

    def take(self, index: Ints | Bools) -> Moves:
        return Moves._make(column[index] for column in self)

    def repeat(self, counts: Ints) -> Moves:
        return Moves._make(column.repeat(counts) for column in self)

    def cut_every(self, width: int) -> Moves:
        """The moves cut at each multiple of `width`: at 1 into chunks, and at `slices` into blocks."""
        counts = (self.stop - 1) // width - self.start // width + 1
        first, moves = spans(self.start // width, counts) * width, self.repeat(counts)
        return moves._replace(
            start=np.maximum(first, moves.start), stop=np.minimum(first + width, moves.stop)
        )

    def pieces(self, cuts: Ints) -> tuple[Ints, Ints]:
        """For every piece that a move carries, the move and the piece. Piece p is `cuts[p]:cuts[p + 1]`."""
        first = np.searchsorted(cuts, self.start)
        counts = np.searchsorted(cuts, self.stop) - first
        return np.arange(len(first)).repeat(counts), spans(first, counts)

    def by_route(self, ways: Ways) -> tuple[Moves, Ints]:
        """Each move once for each route of its way, and that route."""
        counts, route = ways.routes_of(self.way)
        return self.repeat(counts), route

    def groups(self, schedule: Schedule) -> Ints:
        """The group whose chunks each move carries."""
        ways = schedule.ways
        return schedule.problem.group_of[ways.senders[ways.way_start[self.way]]]


def moves_of(schedule: Schedule) -> Moves:
    """A move for each range of each transfer, in the schedule's order."""
    assert not schedule.folded, "a folded schedule lists only some of its transfers"
    step = np.arange(len(schedule), dtype=np.int32).repeat(np.diff(schedule.step_start))
    counts = np.diff(schedule.range_start)
    columns = (column.repeat(counts) for column in (step, schedule.way, schedule.reduces))
    return Moves._make([*columns, *schedule.ranges.T])


def piece_cuts(schedule: Schedule) -> Ints:
    """The chunks that bound the pieces: the runs of one block's chunks that no range divides."""
    return np.union1d(schedule.ranges, np.arange(schedule.problem.pattern.block_count + 1) * schedule.slices)


def join_trees(routes: Ways, moves: Moves, tree: Ints) -> tuple[Ways, Moves]:
    """Make one move of those that agree in step, chunks and `tree`, which is -1 for a move by itself.

    The moves take single routes. The table that is returned has their switch trees as well.
    """
    joined = np.flatnonzero(tree >= 0)
    keys = [column[joined] for column in (moves.way, tree, moves.step, moves.start)]
    order = np.lexsort(keys)
    heads = np.flatnonzero(np.any([np.diff(key[order], prepend=-1) for key in keys[1:]], axis=0))
    way, kept, joined = moves.way.copy(), tree < 0, joined[order]
    ways, way[joined[heads]] = routes.with_trees(np.append(heads, len(joined)), moves.way[joined])
    kept[joined[heads]] = True
    return ways, moves._replace(way=way).take(kept)


def assemble(problem: Problem, slices: int, ways: Ways, moves: Moves) -> Schedule:
    """The schedule of `problem` that makes `moves` along `ways`, with `slices` chunks in each block.

    Moves that agree in step, way and operation become one transfer, and empty steps are left out. Ranges are
    joined where one ends at the start of the next, so list the moves in order of their chunks.
    """
    step, way, reduces, start, stop = moves
    per_step = 2 * max(len(ways), 1)
    key = np.multiply(step, per_step // 2, dtype=np.int64)
    key += way
    key <<= 1
    key += reduces
    count = int(key.max(initial=0)) + 1
    keys = None
    if count > 4 * len(key):
        keys, key = np.unique(key, return_inverse=True)
        count = len(keys)
    start, stop = start.astype(np.int64, copy=False), stop.astype(np.int64, copy=False)
    # A counting sort of the ranges by key. NumPy allocates: it asks for huge pages, and numba does not.
    tally = np.zeros((count, 2), np.int64)
    _count(key, start, stop, tally)
    used = np.flatnonzero(tally[:, 0])
    range_start = offsets(tally[used, 0])
    tally[used, 0], tally[used, 1] = range_start[:-1], 0
    ranges = np.empty((range_start[-1], 2), np.int64)
    _place(key, start, stop, tally, ranges)
    steps, rest = np.divmod(used if keys is None else keys[used], per_step)
    step_start = np.append(np.flatnonzero(np.diff(steps, prepend=-1)), len(steps))
    return Schedule(
        problem, slices, ways, step_start, (rest >> 1).astype(np.int32), rest & 1 == 1, range_start, ranges
    )


@compiled
def _count(key: Ints, start: Ints, stop: Ints, tally: Ints) -> None:
    """A key's row of `tally` is its number of ranges, and one more than the end of the latest."""
    for i in range(len(key)):
        tally[key[i], 0] += tally[key[i], 1] != start[i] + 1
        tally[key[i], 1] = stop[i] + 1


@compiled
def _place(key: Ints, start: Ints, stop: Ints, tally: Ints, ranges: Ints) -> None:
    """Write the joined ranges of each key into `ranges`, from the place that its row of `tally` gives."""
    for i in range(len(key)):
        k = key[i]
        if tally[k, 1] != start[i] + 1:
            ranges[tally[k, 0], 0] = start[i]
            tally[k, 0] += 1
        ranges[tally[k, 0] - 1, 1], tally[k, 1] = stop[i], stop[i] + 1
