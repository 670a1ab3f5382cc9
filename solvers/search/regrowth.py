"""The compiled sweep over timed trees: each tree in turn answers the book's prices.

A delivery may move within a *window* of 16 steps around its present one. `_appraise` works up from the
leaves and prices each rank's subtree for each step of its window. `_regrow` works down from the root, and
gives each rank the hop and step for which that and the hop's own price are least.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from solvers.search import lanes
from solvers.search.dice import roll
from solvers.search.lanes import WIDTH
from topologies.compiled import Floats, Ints, compiled, inlined

if TYPE_CHECKING:
    from solvers.search.ledger import Book
    from solvers.search.trees import Hops

ALWAYS, SAMPLED = 14, 14  # of a rank's many hops, a sweep tries the first few and a sample of the rest
_EARLIER = 8  # the steps of a window before the present one
_NEVER = np.float32(np.inf)

Index = int | np.uint32  # unsigned, it spares numba the check for a negative index


class _Scratch(NamedTuple):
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
    sharers: Ints
    unpaid: Floats  # [trunk, t]: 0 where the trunk is booked for step t, else 1


@inlined
def _book(
    use_start: Ints, uses: Ints, load: Floats, price: Floats, slope: Floats, h: int, column: int, sign: int
) -> None:
    for i in range(np.uint32(use_start[h]), np.uint32(use_start[h + 1])):
        r = np.uint32(uses[i])
        load[r, np.uint32(column)] += np.float32(sign)
        price[r, np.uint32(column)] += slope[r] * np.float32(sign)


@inlined
def _quote(use_start: Ints, uses: Ints, price: Floats, toll: Floats, h: Index, side: int, low: int) -> object:
    """What a hop costs in each step of a window. Lanes past the last step hold other resources' prices."""
    steps = price.shape[1]
    column = steps - WIDTH - low if side else low
    total, fixed = lanes.splat(0), np.float32(0)
    for i in range(np.uint32(use_start[h]), np.uint32(use_start[h + 1])):
        r = np.uint32(uses[i])
        total = lanes.add(total, lanes.positive(lanes.load(price, r * steps + column)))
        fixed += toll[r]
    total = lanes.add(total, lanes.splat(fixed))
    return lanes.reverse(total) if side else total


@compiled
def enter(hops: Hops, hop: Ints, step: Ints, book: Book) -> None:
    _, _, trunk, use_start, uses, _ = hops
    load, price, _, slope, _ = book
    blocks, slices, sides, n = hop.shape
    steps = load.shape[1]
    paid = np.zeros((len(use_start) - len(trunk), steps), np.int64)
    for chunk in range(blocks * slices):
        block, piece = divmod(chunk, slices)
        for side in range(sides):
            for v in range(n):
                h, t = hop[block, piece, side, v], step[block, piece, side, v]
                column = steps - 1 - t if side else t
                while h >= 0:
                    _book(use_start, uses, load, price, slope, h, column, 1)
                    h = trunk[h] if h < len(trunk) else -1
                    if h < 0 or paid[h - len(trunk), t] > chunk:
                        break
                    paid[h - len(trunk), t] = chunk + 1


@compiled
def sweep(
    hops: Hops, roots: Ints, hop: Ints, step: Ints, book: Book, noise: np.float32, calm: float, state: int
) -> int:
    """Visit the chunks in random order, and return how many were regrown."""
    blocks, slices, sides, n = hop.shape
    steps = book.load.shape[1]
    trunks = len(hops.use_start) - len(hops.trunk)
    scratch = _Scratch(
        np.zeros((sides, n, WIDTH), np.float32),
        np.zeros((sides, n), np.int32),
        np.zeros((sides, n), np.int32),
        np.zeros(n, np.int32),
        np.zeros(n, np.int32),
        np.zeros(3 * steps + 8, np.int32),
        np.zeros(3 * WIDTH, np.float32),
        np.zeros(3 * WIDTH, np.float32),
        np.zeros(3 * WIDTH, np.float32),
        np.zeros(trunks, np.int32),
        np.ones((trunks, steps + WIDTH), np.float32),
    )
    for k in range(WIDTH):
        scratch.gate[k] = scratch.gate[2 * WIDTH + k] = scratch.shifter[2 * WIDTH + k] = _NEVER
    scratch.spike[WIDTH] = 1
    turns = np.arange(blocks * slices)
    done = 0
    for turn in range(len(turns)):
        state, chance = roll(state)
        pick = turn + int(chance * (len(turns) - turn)) % (len(turns) - turn)
        block, piece = divmod(turns[pick], slices)
        turns[pick] = turns[turn]
        state, chance = roll(state)
        if chance < calm or _overloaded(hops, hop[block, piece], step[block, piece], book):
            done += 1
            state = _visit(
                hops, roots[block], hop[block, piece], step[block, piece], book, scratch, noise, state
            )
    return done


@compiled
def _overloaded(hops: Hops, hop: Ints, step: Ints, book: Book) -> bool:
    _, _, trunk, use_start, uses, _ = hops
    load, _, room, _, _ = book
    for side in range(len(hop)):
        for v in range(hop.shape[1]):
            h = hop[side, v]
            column = np.uint32(load.shape[1] - 1 - step[side, v] if side else step[side, v])
            while h >= 0:
                for i in range(np.uint32(use_start[h]), np.uint32(use_start[h + 1])):
                    if load[np.uint32(uses[i]), column] > room[np.uint32(uses[i]), column]:
                        return True
                h = trunk[h] if h < len(trunk) else -1
    return False


@inlined
def _visit(
    hops: Hops,
    owner: int,
    hop: Ints,
    step: Ints,
    book: Book,
    scratch: _Scratch,
    noise: np.float32,
    state: int,
) -> int:
    """Regrow a chunk's trees. With two, the root's windows hold the steps at which adding may end."""
    (sides, n), steps = hop.shape, book.load.shape[1]
    root, start = owner % n, 0
    if sides == 2:
        spreading = adding = steps
        for v in range(n):
            if v != root:
                spreading, adding = min(spreading, step[0, v]), min(adding, step[1, v])
        start = (spreading + steps - adding) // 2 - _EARLIER
    for side in range(sides):
        _appraise(
            hops, hop[side], step[side], side, steps - start - WIDTH if side else start - 1, book, scratch
        )
    if sides == 2:
        best, earliest = _NEVER, start
        for k in range(max(0, -earliest), min(WIDTH, steps + 1 - earliest)):
            state, chance = roll(state)
            cost = scratch.below[0, root, k] + scratch.below[1, root, WIDTH - 1 - k] + noise * chance
            if cost < best:
                best, start = cost, earliest + k
    for side in range(sides):
        base = side * ((len(hops.first) - 1) // sides) + owner - root
        begin = steps - start if side else start
        state = _regrow(hops, base, hop[side], step[side], side, begin, book, scratch, noise, state)
    return state


@inlined
def _sort(key: Ints, counts: Ints, order: Ints) -> None:
    """A counting sort of the positions. The root's key is -1."""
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


@compiled
def _appraise(
    hops: Hops, hop: Ints, step: Ints, side: int, root_low: int, book: Book, scratch: _Scratch
) -> None:
    _, source, trunk, use_start, uses, _ = hops
    load, price, _, slope, toll = book
    below, low, order = scratch.below[side], scratch.low[side], scratch.order[side]
    _, _, _, _, _, counts, gate, spike, shifter, sharers, unpaid = scratch
    n, steps = len(hop), load.shape[1]
    origin, sign = (steps - 1, -1) if side else (0, 1)
    _sort(step, counts, order)
    v: Index
    for v in range(n):
        low[v] = max(0, step[v] - _EARLIER)
        lanes.store(below, v * WIDTH, lanes.load(gate, 2 * WIDTH - min(steps - low[v], WIDTH)))
    low[order[0]] = root_low
    lanes.store(below, order[0] * WIDTH, lanes.splat(0))
    if len(sharers):  # trunks leave the book until `_regrow` has chosen their steps
        for v in order[1:]:
            if trunk[hop[v]] >= 0:
                sharers[trunk[hop[v]] - len(trunk)] = 0
        for v in order[1:]:
            k = trunk[hop[v]] - len(trunk)
            if k >= 0:
                sharers[k] += 1
                if unpaid[k, step[v]]:
                    unpaid[k, step[v]] = 0
                    _book(use_start, uses, load, price, slope, trunk[hop[v]], origin + sign * step[v], -1)
        _forget(trunk, hop, step, unpaid)
    for i in range(n - 1, 0, -1):
        v = np.uint32(order[i])
        h, column = np.uint32(hop[v]), origin + sign * step[v]
        u, own = np.uint32(source[h]), np.float32(0)
        for j in range(np.uint32(use_start[h]), np.uint32(use_start[h + 1])):
            r = np.uint32(uses[j])
            booked = price[r, np.uint32(column)]
            own += max(booked, np.float32(0)) - max(booked - slope[r], np.float32(0))
        cost = lanes.add(lanes.load(below, v * WIDTH), _quote(use_start, uses, price, toll, h, side, low[v]))
        if trunk[h] >= 0:
            part = lanes.splat(1 / sharers[trunk[h] - len(trunk)])
            shared = _quote(use_start, uses, price, toll, trunk[h], side, low[v])
            cost = lanes.add(cost, lanes.multiply(shared, part))
        present = lanes.load(spike, WIDTH - step[v] + low[v])  # the hop does not pay for its own load
        cost = lanes.add(cost, lanes.multiply(present, lanes.splat(-own)))
        lanes.store(shifter, 0, lanes.splat(lanes.least(cost)))
        lanes.store(shifter, WIDTH, lanes.least_onward(cost))
        shifted = lanes.load(shifter, WIDTH + min(max(low[u] + 1 - low[v], -WIDTH), WIDTH))
        lanes.store(below, u * WIDTH, lanes.add(lanes.load(below, u * WIDTH), shifted))


@compiled
def _forget(trunk: Ints, hop: Ints, step: Ints, unpaid: Floats) -> None:
    for v in range(len(hop)):
        if hop[v] >= 0 and trunk[hop[v]] >= 0:
            unpaid[trunk[hop[v]] - len(trunk), step[v]] = 1


@compiled
def _regrow(
    hops: Hops,
    base: int,
    hop: Ints,
    step: Ints,
    side: int,
    begin: int,
    book: Book,
    scratch: _Scratch,
    noise: np.float32,
    state: int,
) -> int:
    """Each rank chooses among the ranks placed before it. The root can send from step `begin` on.

    The order is random, but a rank follows its old parent, which was timed with the rank's subtree in mind:
    so there is always a choice that fits.
    """
    first, source, trunk, use_start, uses, _ = hops
    load, price, _, slope, toll = book
    below, lows, order = scratch.below[side], scratch.low[side], scratch.order[side]
    _, _, _, ready, key, counts, gate, _, _, sharers, unpaid = scratch
    n, steps = len(hop), load.shape[1]
    origin, sign = (steps - 1, -1) if side else (0, 1)
    key[order[0]], ready[order[0]] = -1, begin
    for i in range(1, n):
        v = np.uint32(order[i])
        last = lows[v] + lanes.first_not_above(lanes.splat(_NEVER), lanes.load(below, v * WIDTH)) - 1
        least = max(key[np.uint32(source[np.uint32(hop[v])])] + 1, 2 * lows[v])
        state, chance = roll(state)
        key[v], ready[v] = least + int(chance * max(0, 2 * last + 2 - least)), steps + WIDTH
    _sort(key, counts, order)
    for i in range(1, n):
        v = np.uint32(order[i])
        chosen, low = hop[v], lows[v]
        _book(use_start, uses, load, price, slope, chosen, origin + sign * step[v], -1)
        start, count = first[base + v], first[base + v + 1] - first[base + v]
        many, skip = count > ALWAYS + SAMPLED, 0
        if many:
            state, chance = roll(state)
            skip = int(chance * (count - ALWAYS))
        subtree = lanes.load(below, v * WIDTH)
        best, costs = _NEVER, subtree
        for j in range(-1 if many else 0, min(count, ALWAYS + SAMPLED)):
            place = j + skip * (j >= ALWAYS)
            h = np.uint32(hop[v] if j < 0 else start + place - (count - ALWAYS) * (place >= count))
            wait = ready[np.uint32(source[h])] - low
            if wait >= WIDTH:
                continue
            cost = lanes.add(subtree, lanes.load(gate, WIDTH - max(wait, 0)))
            cost = lanes.add(cost, _quote(use_start, uses, price, toll, h, side, low))
            if trunk[h] >= 0:
                k = trunk[h] - len(trunk)
                part = lanes.load(unpaid, k * unpaid.shape[1] + low)
                part = lanes.multiply(part, lanes.splat(1 / max(1, sharers[k])))
                cost = lanes.add(
                    cost, lanes.multiply(part, _quote(use_start, uses, price, toll, trunk[h], side, low))
                )
            state, chance = roll(state)
            offer = lanes.least(cost) + noise * chance
            if offer < best:
                best, costs, chosen = offer, cost, np.int32(h)
        when = low + lanes.first_not_above(costs, lanes.splat(lanes.least(costs)))
        hop[v], step[v], ready[v] = chosen, when, when + 1
        _book(use_start, uses, load, price, slope, chosen, origin + sign * when, 1)
        k = trunk[chosen] - len(trunk)
        if k >= 0 and unpaid[k, when]:
            unpaid[k, when], sharers[k] = 0, 0
            _book(use_start, uses, load, price, slope, trunk[chosen], origin + sign * when, 1)
    if len(sharers):
        _forget(trunk, hop, step, unpaid)
    return state
