"""Timed trees: for each chunk and rank, the hop by which the chunk arrives and the step.

A *side* is one tree per chunk. Spreading needs one. So does adding, which is spreading backwards on the
reversed network. AllReduce has both, and its second side counts steps from the end, so that one piece of code
serves both: the only tie between them is that a root cannot send the sum before it has it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from solvers.search.dice import roll
from solvers.search.ledger import Book
from topologies.compiled import Floats, Ints, compiled, inlined

_REACH = 6  # one sweep moves a delivery by at most this many steps
_ALWAYS, _SAMPLED = 14, 14  # of a rank's many hops, a sweep tries the first few and a sample of the rest
_NEVER = np.float32(1e30)


class Hops(NamedTuple):
    """The ways into each rank from the others of its group.

    Rank p of group g on a side is number `(side * groups + g) * n + p`, and has the hops `first[number]` up
    to `first[number + 1]`. Hop h comes from position `source[h]` and uses the resources
    `uses[use_start[h]:use_start[h + 1]]`. Where its last switch multicasts, those are only the ones after the
    switch: the part before is entry `trunk[h]` of the same lists, and is paid once per chunk and step.
    """

    first: Ints
    source: Ints
    trunk: Ints
    use_start: Ints
    uses: Ints
    latency: Floats


@dataclass(frozen=True)
class Trees:
    """`hop` and `step` are indexed by block, slice, side and position. A root's entries are -1."""

    hops: Hops
    roots: Ints  # of each block, as g * n + p
    steps: int
    hop: Ints
    step: Ints

    @classmethod
    def shallowest(cls, hops: Hops, roots: Ints, sides: int, n: int) -> Trees | None:
        """Breadth-first trees of one slice, or None if the hops do not connect the ranks."""
        hop, step = (np.full((len(roots), 1, sides, n), -1, kind) for kind in (np.int32, np.int16))
        receiver = np.repeat(np.arange(len(hops.first) - 1), np.diff(hops.first))
        sender = receiver - receiver % n + hops.source
        order = np.argsort(sender, kind="stable")
        out_start = np.searchsorted(sender[order], np.arange(len(hops.first)))
        if not _breadth_first(out_start, order, (receiver % n)[order], roots, hop[:, 0], step[:, 0]):
            return None
        depth = step.max(axis=3, keepdims=True) + 1
        steps = int(depth.sum(axis=2).max())
        if sides == 2:
            step += np.stack([depth[:, :, 1], steps - depth[:, :, 1]], axis=2) * (hop >= 0)
        return cls(hops, roots, steps, hop, step)

    @property
    def slices(self) -> int:
        return int(self.hop.shape[1])

    @property
    def work(self) -> float:
        """About the nanoseconds of one sweep."""
        tried = min(len(self.hops.source) / (len(self.hops.first) - 1), _ALWAYS + _SAMPLED)
        length = len(self.hops.uses) / len(self.hops.source)
        return self.hop.size * (90 + (tried + 4) * (8 + (1 + length) * min(self.steps, 2 * _REACH) / 2))

    def copy(self) -> Trees:
        return replace(self, hop=self.hop.copy(), step=self.step.copy())

    def resized(self, steps: int, slices: int) -> Trees:
        """Copies of these trees for another number of slices, staggered over the steps that are added."""
        old = np.arange(slices) % self.slices
        hop, step = self.hop.take(old, axis=1), self.step.take(old, axis=1)
        if extra := steps - self.steps:
            phase = (np.arange(len(self.roots)) * 0.618034 % 1)[:, None]
            delay = ((np.arange(slices) + phase) * (extra + 1) / slices).astype(np.int16)
            step += np.stack([delay, extra - delay], axis=2)[:, :, : step.shape[2], None]
            step[hop < 0] = -1
        return replace(self, steps=steps, hop=hop, step=step)

    def enter(self, book: Book) -> None:
        """Add the trees' loads to an empty book."""
        _enter(self.hops, self.hop, self.step, book)

    def sweep(self, book: Book, noise: float, calm: float, seed: int) -> float:
        """Improve the trees in an overload, and others with probability `calm`. Returns the work."""
        done = _sweep(self.hops, self.roots, self.hop, self.step, book, np.float32(noise), calm, seed)
        return self.work * (done / (len(self.roots) * self.slices) + 0.04)

    def latencies(self) -> Floats:
        """The longest hop of each step."""
        return _latencies(self.hops.latency, self.hop, self.step, self.steps)


@compiled
def _breadth_first(out_start: Ints, out_hop: Ints, out_to: Ints, roots: Ints, hop: Ints, step: Ints) -> bool:
    blocks, sides, n = hop.shape
    queue, rivals = np.empty(n, np.int64), np.empty(n, np.int64)
    state = 1
    for block in range(blocks):
        for side in range(sides):
            root = queue[0] = roots[block] % n
            base = side * ((len(out_start) - 1) // sides) + roots[block] - root
            head, tail = 0, 1
            while head < tail:
                u = queue[head]
                head += 1
                now = step[block, side, u] + 1
                for i in range(out_start[base + u], out_start[base + u + 1]):
                    v = out_to[i]
                    if v != root and step[block, side, v] < 0:
                        step[block, side, v], hop[block, side, v], rivals[v] = now, out_hop[i], 1
                        queue[tail] = v
                        tail += 1
                    elif step[block, side, v] == now:  # as near as the parent so far: choose evenly
                        rivals[v] += 1
                        state, chance = roll(state)
                        if chance * rivals[v] < 1:
                            hop[block, side, v] = out_hop[i]
            if tail < n:
                return False
    return True


@inlined
def _book(
    use_start: Ints, uses: Ints, load: Floats, price: Floats, slope: Floats, h: int, column: int, sign: int
) -> None:
    for i in range(use_start[h], use_start[h + 1]):
        load[uses[i], column] += sign
        price[uses[i], column] += slope[uses[i]] * np.float32(sign)


@inlined
def _quote(use_start: Ints, uses: Ints, price: Floats, h: int, column: int) -> np.float32:
    total = np.float32(0)
    for i in range(use_start[h], use_start[h + 1]):
        total += max(price[uses[i], column], np.float32(0))
    return total


@compiled
def _enter(hops: Hops, hop: Ints, step: Ints, book: Book) -> None:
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
                if h < 0:
                    continue
                column = steps - 1 - t if side else t
                _book(use_start, uses, load, price, slope, h, column, 1)
                if trunk[h] >= 0 and paid[trunk[h] - len(trunk), t] <= chunk:
                    paid[trunk[h] - len(trunk), t] = chunk + 1
                    _book(use_start, uses, load, price, slope, trunk[h], column, 1)


@compiled
def _latencies(latency: Floats, hop: Ints, step: Ints, steps: int) -> Floats:
    longest = np.zeros(steps)
    for block in range(hop.shape[0]):
        for piece in range(hop.shape[1]):
            for side in range(hop.shape[2]):
                for v in range(hop.shape[3]):
                    h, t = hop[block, piece, side, v], step[block, piece, side, v]
                    if h >= 0:
                        column = steps - 1 - t if side else t
                        longest[column] = max(longest[column], latency[h])
    return longest


class _Scratch(NamedTuple):
    """By side and position, but for the last two, which are by trunk."""

    below: Floats  # [..., t]: the cost of the rank's subtree if the rank can send from step t on
    order: Ints
    ready: Ints
    key: Ints
    counts: Ints
    sharers: Ints
    paid: Ints  # [trunk, t]: the latest visit in which the trunk was booked for step t


@compiled
def _sweep(
    hops: Hops,
    roots: Ints,
    hop: Ints,
    step: Ints,
    book: Book,
    noise: float,
    calm: float,
    state: int,
) -> int:
    blocks, slices, sides, n = hop.shape
    steps = book.load.shape[1]
    trunks = len(hops.use_start) - len(hops.trunk)
    scratch = _Scratch(
        np.zeros((sides, n, steps + 1), np.float32),
        np.zeros((sides, n), np.int32),
        np.zeros(n, np.int32),
        np.zeros(n, np.int32),
        np.zeros(4 * steps + n + 2, np.int32),
        np.zeros(trunks, np.int32),
        np.zeros((trunks, steps), np.int32),
    )
    turns = np.arange(blocks * slices)
    done = 0
    for turn in range(len(turns)):
        state, chance = roll(state)
        pick = turn + int(chance * (len(turns) - turn)) % (len(turns) - turn)
        block, piece = divmod(turns[pick], slices)
        turns[pick] = turns[turn]
        state, chance = roll(state)
        if chance >= calm and not _overloaded(hops, hop[block, piece], step[block, piece], book):
            continue
        done += 1
        root = roots[block] % n
        for side in range(sides):
            _appraise(hops, hop[block, piece, side], step[block, piece, side], side, book, scratch, 2 * done)
        start = 0
        if sides == 2:  # the step at which adding ends and spreading begins
            best = _NEVER
            for t in range(steps + 1):
                state, chance = roll(state)
                cost = scratch.below[0, root, t] + scratch.below[1, root, steps - t] + noise * chance
                if cost < best:
                    best, start = cost, t
        for side in range(sides):
            base = side * ((len(hops.first) - 1) // sides) + roots[block] - root
            tree = (hop[block, piece, side], step[block, piece, side])
            first_step = steps - start if side else start
            state = _regrow(hops, base, tree, side, first_step, book, scratch, 2 * done + 1, noise, state)
    return done


@compiled
def _overloaded(hops: Hops, hop: Ints, step: Ints, book: Book) -> bool:
    _, _, trunk, use_start, uses, _ = hops
    load, _, room, _, _ = book
    for side in range(len(hop)):
        for v in range(hop.shape[1]):
            h = hop[side, v]
            column = load.shape[1] - 1 - step[side, v] if side else step[side, v]
            while h >= 0:
                for i in range(use_start[h], use_start[h + 1]):
                    if load[uses[i], column] > room[uses[i], column]:
                        return True
                h = trunk[h] if h < len(trunk) else -1
    return False


@inlined
def _sort(key: Ints, limit: int, counts: Ints, order: Ints) -> None:
    """A counting sort of the positions by keys from -1 up to `limit`."""
    for k in range(limit + 2):
        counts[k] = 0
    for v in range(len(key)):
        counts[key[v] + 2] += 1
    for k in range(limit + 1):
        counts[k + 1] += counts[k]
    for v in range(len(key)):
        order[counts[key[v] + 1]] = v
        counts[key[v] + 1] += 1


@compiled
def _appraise(
    hops: Hops, hop: Ints, step: Ints, side: int, book: Book, scratch: _Scratch, visit: int
) -> None:
    """From the leaves up, price each subtree at its best timing for each step in which it could begin."""
    _, source, trunk, use_start, uses, _ = hops
    load, price, _, slope, _ = book
    below, order, sharers, paid = scratch.below[side], scratch.order[side], scratch.sharers, scratch.paid
    n, steps = len(hop), load.shape[1]
    origin, sign = (steps - 1, -1) if side else (0, 1)
    _sort(step, steps, scratch.counts, order)
    for v in range(n):
        for t in range(max(0, step[v] + 1 - _REACH), min(steps, step[v] + 1 + _REACH) + 1):
            below[v, t] = 0
        if hop[v] >= 0 and trunk[hop[v]] >= 0:
            sharers[trunk[hop[v]] - len(trunk)] = 0
    for t in range(steps + 1):
        below[order[0], t] = 0
    for v in range(n):  # trunks leave the book until `_regrow` has chosen their steps
        if hop[v] >= 0 and trunk[hop[v]] >= 0:
            k = trunk[hop[v]] - len(trunk)
            sharers[k] += 1
            if paid[k, step[v]] != visit:
                paid[k, step[v]] = visit
                _book(use_start, uses, load, price, slope, trunk[hop[v]], origin + sign * step[v], -1)
    for i in range(n - 1, 0, -1):
        v = order[i]
        h, now = hop[v], step[v]
        u = source[h]
        low, high = max(0, now - _REACH), min(steps - 1, now + _REACH)
        first, last = max(0, step[u] + 1 - _REACH), min(steps, step[u] + 1 + _REACH)
        if step[u] < 0:
            last = steps
        _book(use_start, uses, load, price, slope, h, origin + sign * now, -1)
        best = _NEVER
        for t in range(max(last, high), first - 1, -1):
            if low <= t <= high and below[v, t + 1] < best:
                cost = below[v, t + 1] + _quote(use_start, uses, price, h, origin + sign * t)
                if trunk[h] >= 0:
                    shared = _quote(use_start, uses, price, trunk[h], origin + sign * t)
                    cost += shared / np.float32(sharers[trunk[h] - len(trunk)])
                best = min(best, cost)
            below[u, t] += best
        _book(use_start, uses, load, price, slope, h, origin + sign * now, 1)


@compiled
def _regrow(
    hops: Hops,
    base: int,
    tree: tuple[Ints, Ints],
    side: int,
    first_step: int,
    book: Book,
    scratch: _Scratch,
    visit: int,
    noise: float,
    state: int,
) -> int:
    """From the root down, give each rank its cheapest hop and step from the ranks placed before it.

    The order is random, but a rank follows its old parent, which was timed with the rank's subtree in mind:
    so there is always a choice that fits.
    """
    first, source, trunk, use_start, uses, _ = hops
    load, price, _, slope, tolls = book
    hop, step = tree
    _, _, ready, key, counts, sharers, paid = scratch
    below, order = scratch.below[side], scratch.order[side]
    n, steps = len(hop), load.shape[1]
    origin, sign = (steps - 1, -1) if side else (0, 1)
    root = order[0]
    key[root] = -1
    for i in range(1, n):
        v = order[i]
        last = min(steps - 1, step[v] + _REACH)
        while below[v, last + 1] >= _NEVER:
            last -= 1
        state, chance = roll(state)
        least = key[source[hop[v]]] + 1
        key[v] = least + int(chance * max(0, 2 * last + 2 - least))
        ready[v] = steps
    ready[root] = first_step
    _sort(key, 3 * steps + 2, counts, order)
    for i in range(1, n):
        v = order[i]
        chosen, when = hop[v], step[v]
        low, high = max(0, when - _REACH), min(steps - 1, when + _REACH)
        _book(use_start, uses, load, price, slope, chosen, origin + sign * when, -1)
        start, count = first[base + v], first[base + v + 1] - first[base + v]
        skip = 0
        if count > _ALWAYS + _SAMPLED:
            state, chance = roll(state)
            skip = int(chance * (count - _ALWAYS))
        best = _NEVER
        for j in range(-1 if skip or count > _ALWAYS + _SAMPLED else 0, min(count, _ALWAYS + _SAMPLED)):
            h = (
                hop[v]
                if j < 0
                else start + (j if j < _ALWAYS else _ALWAYS + (j - _ALWAYS + skip) % (count - _ALWAYS))
            )
            earliest = max(low, ready[source[h]])
            if earliest > high:
                continue
            state, chance = roll(state)
            fixed = noise * chance
            for k in range(use_start[h], use_start[h + 1]):
                fixed += tolls[uses[k]]
            for t in range(earliest, high + 1):
                cost = fixed + below[v, t + 1]
                if cost >= best:
                    break
                cost += _quote(use_start, uses, price, h, origin + sign * t)
                if trunk[h] >= 0 and paid[trunk[h] - len(trunk), t] != visit:
                    shared = _quote(use_start, uses, price, trunk[h], origin + sign * t)
                    cost += shared / np.float32(max(1, sharers[trunk[h] - len(trunk)]))
                if cost < best:
                    best, chosen, when = cost, h, t
        hop[v], step[v], ready[v] = chosen, when, when + 1
        _book(use_start, uses, load, price, slope, chosen, origin + sign * when, 1)
        if trunk[chosen] >= 0 and paid[trunk[chosen] - len(trunk), when] != visit:
            paid[trunk[chosen] - len(trunk), when], sharers[trunk[chosen] - len(trunk)] = visit, 0
            _book(use_start, uses, load, price, slope, trunk[chosen], origin + sign * when, 1)
    return state
