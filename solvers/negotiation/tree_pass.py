"""The compiled pass over timed trees: rip up and reroute each tree in turn, by dynamic programming.

A delivery may move within a *window* of 16 steps around its present one. `_price_subtrees` works up from the
leaves, and prices each rank's subtree for each step of its window. `_reattach` works down from the root, and
gives each rank the hop and step for which that price and the hop's own are least.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from solvers.negotiation import simd
from solvers.negotiation.repricing import PriceArrays, price_after
from solvers.negotiation.rng import next_random
from solvers.negotiation.simd import WIDTH
from solvers.negotiation.tree_loads import HopTable, add_hop, column_of, forget, imitate, overloaded, steps_of
from topologies.support.compiled import Floats, Ints, in_place, inlined

ALWAYS, SAMPLED = 14, 14  # of a rank's many hops, a pass tries the first few and a sample of the rest
_EARLIER = 8  # the steps of a window before the present one
_NEVER = np.float32(np.inf)

Index = int | np.uint32  # unsigned, it spares numba the check for a negative index


class ChunkTables(NamedTuple):
    """Tables for one chunk. The first three are by side and position, and the last two by trunk."""

    below: Floats  # [..., k]: the cost of the rank's subtree if the chunk arrives in step low + k
    low: Ints
    order: Ints
    ready: Ints
    key: Ints
    counts: Ints
    gate: Floats  # a vector each of never, 0 and never, from which masks are loaded
    spike: Floats  # zeros, with a 1 in the middle
    shifter: Floats  # room for two vectors, then never
    branches: Ints
    unpaid: Floats  # [trunk, t]: 0 where the trunk is paid for in step t, else 1


@inlined
def _hop_cost(
    use_start: Ints, uses: Ints, price: Floats, base_cost: Floats, h: Index, side: int, low: int
) -> object:
    """What hop `h` costs in each step of the window that begins at step `low`.

    Lanes past the last step hold other resources' prices.
    """
    steps = price.shape[1]
    column = steps - WIDTH - low if side else low
    total, fixed = simd.splat(0), np.float32(0)
    for i in range(np.uint32(use_start[h]), np.uint32(use_start[h + 1])):
        r = np.uint32(uses[i])
        if steps > 1:
            total = simd.add(total, simd.positive(simd.load(price, r * steps + column)))
        else:
            fixed += max(price[r, 0], np.float32(0))
        fixed += base_cost[r]
    total = simd.add(total, simd.splat(fixed))
    return simd.reverse(total) if side else total


def scratch_for(hops: HopTable, hop: Ints, steps: int) -> ChunkTables:
    sides, n = hop.shape[2:]
    trunks = len(hops.use_start) - len(hops.trunk)
    gate, spike, shifter = np.zeros((3, 3 * WIDTH), np.float32)
    gate[:WIDTH] = gate[2 * WIDTH :] = shifter[2 * WIDTH :] = _NEVER
    spike[WIDTH] = 1
    return ChunkTables(
        np.zeros((sides, n, WIDTH), np.float32),
        np.zeros((sides, n), np.int32),
        np.zeros((sides, n), np.int32),
        np.zeros(n, np.int32),
        np.zeros(n, np.int32),
        np.zeros(3 * steps + 8, np.int32),
        gate,
        spike,
        shifter,
        np.zeros(trunks, np.int32),
        np.ones((trunks, steps + WIDTH), np.float32),
    )


@in_place
def reroute(
    hops: HopTable,
    roots: Ints,
    hop: Ints,
    step: Ints,
    arrays: PriceArrays,
    scratch: ChunkTables,
    turns: Ints,
    noise: np.float32,
    everyone: bool,
    imitation_rate: float,
    state: int,
) -> int:
    """Reroute `everyone`, or else the chunks on overloaded links, and return how many were rerouted.

    `turns` lists the chunks, and is used up in drawing their random order. A chunk first tries another's
    trees with the chance `imitation_rate`, and a random cost of up to `noise` breaks ties.
    """
    _, slices, sides, n = hop.shape
    steps, done = steps_of(scratch.unpaid), 0
    for turn in range(len(turns)):
        state, chance = next_random(state)
        pick = turn + int(chance * (len(turns) - turn)) % (len(turns) - turn)
        block, slice_no = divmod(turns[pick], slices)
        turns[pick] = turns[turn]
        if everyone or overloaded(hops, hop[block, slice_no], step[block, slice_no], steps, arrays):
            done += 1
            state, chance = next_random(state)
            if chance < imitation_rate:
                state, draw = next_random(state)
                peer, peer_slice = divmod(int(draw * len(turns)) % len(turns), slices)
                if sides == 1 or roots[peer] // n != roots[block] // n:
                    peer = block
                if peer != block or peer_slice != slice_no:
                    own, other = (
                        (hop[block, slice_no], step[block, slice_no]),
                        (hop[peer, peer_slice], step[peer, peer_slice]),
                    )
                    imitate(hops, own, other, chance < imitation_rate / 2, arrays, scratch.unpaid)
            state = _visit(
                hops, roots[block], hop[block, slice_no], step[block, slice_no], arrays, scratch, noise, state
            )
    return done


@inlined
def _visit(
    hops: HopTable,
    owner: int,
    hop: Ints,
    step: Ints,
    arrays: PriceArrays,
    scratch: ChunkTables,
    noise: np.float32,
    state: int,
) -> int:
    """Reroute one chunk's trees, and return the next random `state`.

    If the chunk is reduced and then broadcast, the root's windows hold the steps at which reducing may end.
    """
    (sides, n), steps = hop.shape, steps_of(scratch.unpaid)
    root = start = 0
    while hop[0, root] >= 0:
        root += 1
    if sides == 2:
        broadcasting = reducing = steps
        for v in range(n):
            if v != root:
                broadcasting, reducing = min(broadcasting, step[0, v]), min(reducing, step[1, v])
        start = (broadcasting + steps - reducing) // 2 - _EARLIER
    for side in range(sides):
        _price_subtrees(
            hops, hop[side], step[side], side, steps - start - WIDTH if side else start - 1, arrays, scratch
        )
    if sides == 2:
        best, earliest = _NEVER, start
        for k in range(max(0, -earliest), min(WIDTH, steps + 1 - earliest)):
            state, chance = next_random(state)
            cost = scratch.below[0, root, k] + scratch.below[1, root, WIDTH - 1 - k] + noise * chance
            if cost < best:
                best, start = cost, earliest + k
    for side in range(sides):
        base = side * ((len(hops.first) - 1) // sides) + owner - owner % n
        begin = steps - start if side else start
        state = _reattach(hops, base, hop[side], step[side], side, begin, arrays, scratch, noise, state)
    return state


@inlined
def _sort(key: Ints, counts: Ints, order: Ints) -> None:
    """Fill `order` with the positions by rising `key`, in a counting sort. The root's key is -1."""
    least, most = np.uint32(len(counts)), 0
    for v in range(len(key)):
        least, most = min(least, np.uint32(key[v])), max(most, key[v])
    for k in range(most - least + 3):
        counts[k] = 0
    for v in range(len(key)):
        counts[max(key[v] - least + 1, 0) + 1] += 1
    for k in range(most - least + 1):
        counts[k + 1] += counts[k]
    for v in range(len(key)):
        k = max(key[v] - least + 1, 0)
        order[np.uint32(counts[k])] = v
        counts[k] += 1


@in_place
def _price_subtrees(
    hops: HopTable,
    hop: Ints,
    step: Ints,
    side: int,
    root_low: int,
    arrays: PriceArrays,
    scratch: ChunkTables,
) -> None:
    """Fill `scratch.below` for one `side` of a chunk. The root's window begins at step `root_low`."""
    _, source, trunk, use_start, uses, _ = hops
    load, price, _, slope, base_cost = arrays
    below, low, order = scratch.below[side], scratch.low[side], scratch.order[side]
    _, _, _, _, _, counts, gate, spike, shifter, branches, unpaid = scratch
    n, steps = len(hop), steps_of(unpaid)
    origin, sign = (steps - 1, -1) if side else (0, 1)
    _sort(step, counts, order)
    v: Index
    for v in range(n):
        low[v] = max(0, step[v] - _EARLIER)
        simd.store(below, v * WIDTH, simd.load(gate, 2 * WIDTH - min(steps - low[v], WIDTH)))
    low[order[0]] = root_low
    simd.store(below, order[0] * WIDTH, simd.splat(0))
    if len(branches):  # trunks leave the price table until `_reattach` has chosen their steps
        for v in order[1:]:
            if trunk[hop[v]] >= 0:
                branches[trunk[hop[v]] - len(trunk)] = 0
        for v in order[1:]:
            k = trunk[hop[v]] - len(trunk)
            if k >= 0:
                branches[k] += 1
                if unpaid[k, step[v]]:
                    unpaid[k, step[v]] = 0
                    add_hop(use_start, uses, load, price, slope, trunk[hop[v]], origin + sign * step[v], -1)
        forget(trunk, hop, step, unpaid)
    for i in range(n - 1, 0, -1):
        v = np.uint32(order[i])
        h, column = np.uint32(hop[v]), column_of(load, origin + sign * step[v])
        u, own = np.uint32(source[h]), np.float32(0)
        for j in range(np.uint32(use_start[h]), np.uint32(use_start[h + 1])):
            r = np.uint32(uses[j])
            loaded = price[r, column]
            without = price_after(loaded, load[r, column], slope[r], np.float32(-1))
            own += max(loaded, np.float32(0)) - max(without, np.float32(0))
        cost = simd.add(
            simd.load(below, v * WIDTH), _hop_cost(use_start, uses, price, base_cost, h, side, low[v])
        )
        if trunk[h] >= 0:
            part = simd.splat(1 / branches[trunk[h] - len(trunk)])
            shared = _hop_cost(use_start, uses, price, base_cost, trunk[h], side, low[v])
            cost = simd.add(cost, simd.multiply(shared, part))
        present = simd.load(spike, WIDTH - step[v] + low[v])  # the hop does not pay for its own load
        cost = simd.add(cost, simd.multiply(present, simd.splat(-own)))
        simd.store(shifter, 0, simd.splat(simd.least(cost)))
        simd.store(shifter, WIDTH, simd.least_onward(cost))
        shifted = simd.load(shifter, WIDTH + min(max(low[u] + 1 - low[v], -WIDTH), WIDTH))
        simd.store(below, u * WIDTH, simd.add(simd.load(below, u * WIDTH), shifted))


@in_place
def _reattach(
    hops: HopTable,
    base: int,
    hop: Ints,
    step: Ints,
    side: int,
    begin: int,
    arrays: PriceArrays,
    scratch: ChunkTables,
    noise: np.float32,
    state: int,
) -> int:
    """Each rank chooses among the ranks placed before it. The root can send from step `begin` on.

    The order is random, but a rank follows its old parent, which was timed with the rank's subtree in mind:
    so there is always a choice that fits.
    """
    first, source, trunk, use_start, uses, _ = hops
    load, price, _, slope, base_cost = arrays
    below, lows, order = scratch.below[side], scratch.low[side], scratch.order[side]
    _, _, _, ready, key, counts, gate, _, _, branches, unpaid = scratch
    n, steps = len(hop), steps_of(unpaid)
    origin, sign = (steps - 1, -1) if side else (0, 1)
    key[order[0]], ready[order[0]] = -1, begin
    for i in range(1, n):
        v = np.uint32(order[i])
        last = lows[v] + simd.first_not_above(simd.splat(_NEVER), simd.load(below, v * WIDTH)) - 1
        least = max(key[np.uint32(source[np.uint32(hop[v])])] + 1, 2 * lows[v])
        state, chance = next_random(state)
        key[v], ready[v] = least + int(chance * max(0, 2 * last + 2 - least)), steps + WIDTH
    _sort(key, counts, order)
    for i in range(1, n):
        v = np.uint32(order[i])
        chosen, low = hop[v], lows[v]
        add_hop(use_start, uses, load, price, slope, chosen, origin + sign * step[v], -1)
        start, count = first[base + v], first[base + v + 1] - first[base + v]
        many, skip = count > ALWAYS + SAMPLED, 0
        if many:
            state, chance = next_random(state)
            skip = int(chance * (count - ALWAYS))
        subtree = simd.load(below, v * WIDTH)
        best, costs = _NEVER, subtree
        for j in range(-1 if many else 0, min(count, ALWAYS + SAMPLED)):
            is_sampled = j >= ALWAYS
            place = j + skip * is_sampled
            wraps = place >= count
            h = np.uint32(hop[v] if j < 0 else start + place - (count - ALWAYS) * wraps)
            wait = ready[np.uint32(source[h])] - low
            if wait >= WIDTH:
                continue
            cost = simd.add(subtree, simd.load(gate, WIDTH - max(wait, 0)))
            cost = simd.add(cost, _hop_cost(use_start, uses, price, base_cost, h, side, low))
            if trunk[h] >= 0:
                k = trunk[h] - len(trunk)
                part = simd.load(unpaid, k * unpaid.shape[1] + low)
                part = simd.multiply(part, simd.splat(1 / max(1, branches[k])))
                cost = simd.add(
                    cost,
                    simd.multiply(part, _hop_cost(use_start, uses, price, base_cost, trunk[h], side, low)),
                )
            state, chance = next_random(state)
            offer = simd.least(cost) + noise * chance
            if offer < best:
                best, costs, chosen = offer, cost, np.int32(h)
        when = low + simd.first_not_above(costs, simd.splat(simd.least(costs)))
        hop[v], step[v], ready[v] = chosen, when, when + 1
        add_hop(use_start, uses, load, price, slope, chosen, origin + sign * when, 1)
        k = trunk[chosen] - len(trunk)
        if k >= 0 and unpaid[k, when]:
            unpaid[k, when], branches[k] = 0, 0
            add_hop(use_start, uses, load, price, slope, trunk[chosen], origin + sign * when, 1)
    if len(branches):
        forget(trunk, hop, step, unpaid)
    return state
