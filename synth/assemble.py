"""Gather single moves of chunks into the transfers of a schedule."""

import numpy as np

from synth.problem import Problem
from synth.schedule import Schedule, Ways
from topologies.compiled import Ints, compiled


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
    key = step.astype(np.int64)
    key *= per_step
    key += 2 * way.astype(np.int64, copy=False)
    key += reduces
    count = int(key.max(initial=0)) + 1
    keys = None
    if count > 4 * len(key):
        keys, key = np.unique(key, return_inverse=True)
        count = len(keys)
    used, range_start, ranges = _bucket(
        key, count, start.astype(np.int64, copy=False), stop.astype(np.int64, copy=False)
    )
    steps, rest = np.divmod(used if keys is None else keys[used], per_step)
    step_start = np.append(np.flatnonzero(np.diff(steps, prepend=-1)), len(steps))
    return Schedule(
        problem, slices, ways, step_start, (rest >> 1).astype(np.int32), rest & 1 == 1, range_start, ranges
    )


@compiled
def _bucket(key: Ints, count: int, start: Ints, stop: Ints) -> tuple[Ints, Ints, Ints]:
    """A counting sort of the ranges by key that joins neighbours."""
    size = np.zeros(count, np.int64)
    end = np.full(count, -1, np.int64)
    for i in range(len(key)):
        size[key[i]] += end[key[i]] != start[i]
        end[key[i]] = stop[i]
    used = np.flatnonzero(size)
    range_start = np.zeros(len(used) + 1, np.int64)
    for t in range(len(used)):
        range_start[t + 1] = range_start[t] + size[used[t]]
        size[used[t]] = range_start[t] - 1  # from here on: the key's latest range
        end[used[t]] = -1
    ranges = np.empty((range_start[-1], 2), np.int64)
    for i in range(len(key)):
        k = key[i]
        if end[k] != start[i]:
            size[k] += 1
            ranges[size[k], 0] = start[i]
        end[k] = ranges[size[k], 1] = stop[i]
    return used, range_start, ranges
