"""The loads that timed trees put on a price table."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from solvers.negotiation.repricing import PriceArrays, price_after
from solvers.negotiation.simd import WIDTH
from topologies.support.compiled import Floats, Ints, in_place, inlined

# As NumPy numbers, these share one compiled kernel. numba would make one for each literal.
_ADD: Any = np.int64(1)
_REMOVE: Any = np.int64(-1)
_AT_ONCE: Any = np.int64(0)


class HopTable(NamedTuple):
    """The hops into each rank from the others of its group.

    Rank p of group g on a side is number `(side * groups + g) * n + p`, and has the hops `first[number]` up
    to `first[number + 1]`. Hop h comes from position `source[h]`, in `latency[h]` seconds, and uses the rows
    `uses[use_start[h]:use_start[h + 1]]`. Where its last switch multicasts, those are only the ones after the
    switch. The part before is entry `trunk[h]` of the same lists, and is paid once for each chunk and step.
    """

    first: Ints
    source: Ints
    trunk: Ints
    use_start: Ints
    uses: Ints
    latency: Floats


@inlined
def column_of(table: Floats, step: int) -> np.uint32:
    """The column of `table` for `step`. In a steady state, all steps share the table's one column."""
    return np.uint32(min(step, table.shape[1] - 1))


@inlined
def steps_of(unpaid: Floats) -> int:
    """The plan's number of steps, from the table `unpaid`, which is wider than that by one vector.

    `unpaid[trunk, t]` is 0 where a chunk has paid for the trunk in step t.
    """
    return unpaid.shape[1] - WIDTH


@inlined
def add_hop(
    use_start: Ints, uses: Ints, load: Floats, price: Floats, slope: Floats, h: int, column: int, sign: int
) -> None:
    t, change = column_of(load, column), np.float32(sign)
    for i in range(np.uint32(use_start[h]), np.uint32(use_start[h + 1])):
        r = np.uint32(uses[i])
        price[r, t] = price_after(price[r, t], load[r, t], slope[r], change)
        load[r, t] += change


@in_place
def add_loads(hops: HopTable, hop: Ints, step: Ints, arrays: PriceArrays, unpaid: Floats) -> None:
    for block in range(hop.shape[0]):
        for slice_no in range(hop.shape[1]):
            _enter(hops, hop[block, slice_no], step[block, slice_no], _AT_ONCE, _ADD, arrays, unpaid)


@in_place
def _enter(
    hops: HopTable, hop: Ints, step: Ints, delay: int, sign: int, arrays: PriceArrays, unpaid: Floats
) -> float:
    """Add one chunk's trees, `delay` steps later, or remove them if `sign` is -1. Returns their cost."""
    _, _, trunk, use_start, uses, _ = hops
    load, price, _, slope, base_cost = arrays
    cost, steps = 0.0, steps_of(unpaid)
    for side in range(len(hop)):
        for v in range(hop.shape[1]):
            h, t = hop[side, v], step[side, v]
            column = column_of(load, delay + (steps - 1 - t if side else t))
            while h >= 0:
                for i in range(use_start[h], use_start[h + 1]):
                    r = np.uint32(uses[i])
                    before = price[r, column]
                    price[r, column] = price_after(before, load[r, column], slope[r], np.float32(sign))
                    load[r, column] += sign
                    cost += base_cost[r] + max(0.0, before if sign > 0 else price[r, column])
                h = trunk[h] if h < len(trunk) else -1
                if h < 0 or not unpaid[h - len(trunk), t]:
                    break
                unpaid[h - len(trunk), t] = 0
        if len(unpaid):
            forget(trunk, hop[side], step[side], unpaid)
    return cost


@in_place
def _span(step: Ints, steps: int) -> tuple[int, int]:
    """The first and the last step of one chunk's trees."""
    first, last = steps, -1
    for side in range(len(step)):
        for t in step[side]:
            if t >= 0:
                column = steps - 1 - t if side else t
                first, last = min(first, column), max(last, column)
    return first, last


@in_place
def imitate(
    hops: HopTable,
    own: tuple[Ints, Ints],
    other: tuple[Ints, Ints],
    shifted: bool,
    arrays: PriceArrays,
    unpaid: Floats,
) -> None:
    """Replace a chunk's `own` hops and steps by the `other` chunk's, if those are cheaper.

    They keep their own time, unless they are `shifted` to this chunk's. That lets a chunk join many messages
    at once, and in an AllReduce change its root.
    """
    steps, delay = steps_of(unpaid), _AT_ONCE
    if shifted:
        (first, last), (begin, end) = _span(own[1], steps), _span(other[1], steps)
        delay = min(max((first + last - begin - end) // 2, -begin), steps - 1 - end)
    old = _enter(hops, own[0], own[1], _AT_ONCE, _REMOVE, arrays, unpaid)
    if _enter(hops, other[0], other[1], delay, _ADD, arrays, unpaid) >= old:
        _enter(hops, other[0], other[1], delay, _REMOVE, arrays, unpaid)
        _enter(hops, own[0], own[1], _AT_ONCE, _ADD, arrays, unpaid)
        return
    for side in range(len(own[0])):
        for v in range(own[0].shape[1]):
            own[0][side, v] = other[0][side, v]
            has_hop = other[0][side, v] >= 0
            own[1][side, v] = other[1][side, v] + has_hop * (-delay if side else delay)


@in_place
def overloaded(hops: HopTable, hop: Ints, step: Ints, steps: int, arrays: PriceArrays) -> bool:
    """Whether one chunk's trees, given by `hop` and `step`, use a resource whose load does not fit."""
    _, _, trunk, use_start, uses, _ = hops
    load, _, fits, _, _ = arrays
    for side in range(len(hop)):
        for v in range(hop.shape[1]):
            h = hop[side, v]
            column = column_of(load, steps - 1 - step[side, v] if side else step[side, v])
            while h >= 0:
                for i in range(np.uint32(use_start[h]), np.uint32(use_start[h + 1])):
                    if load[np.uint32(uses[i]), column] > fits[np.uint32(uses[i]), column]:
                        return True
                h = trunk[h] if h < len(trunk) else -1
    return False


@in_place
def forget(trunk: Ints, hop: Ints, step: Ints, unpaid: Floats) -> None:
    """Mark the trunks that one tree has paid for as `unpaid` again, ready for the next tree."""
    for v in range(len(hop)):
        if hop[v] >= 0 and trunk[hop[v]] >= 0:
            unpaid[trunk[hop[v]] - len(trunk), step[v]] = 1
