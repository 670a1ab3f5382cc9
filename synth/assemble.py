"""Gather single moves of chunks into the transfers of a schedule."""

import numpy as np

from synth.problem import Problem
from synth.schedule import Schedule, Ways
from topologies.compiled import Ints, compiled, offsets


def assemble(
    problem: Problem,
    slices: int,
    ways: Ways,
    step: Ints,
    way: Ints,
    reduces: np.ndarray,
    start: Ints,
    stop: Ints,
) -> Schedule:
    """The schedule in which move i takes chunks `start[i]:stop[i]` along way `way[i]` in step `step[i]`.

    Moves that agree in step, way and operation become one transfer, and empty steps are left out. Ranges
    are joined where one ends at the start of the next, so list the moves in order of their chunks.
    """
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
    """Like `_count`, from each key's first place in `ranges`."""
    for i in range(len(key)):
        k = key[i]
        if tally[k, 1] != start[i] + 1:
            ranges[tally[k, 0], 0] = start[i]
            tally[k, 0] += 1
        ranges[tally[k, 0] - 1, 1], tally[k, 1] = stop[i], stop[i] + 1
