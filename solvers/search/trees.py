"""Timed trees: for each chunk and rank, the hop by which the chunk arrives and the step.

A *side* is one tree per chunk. Spreading needs one. So does adding, which is spreading backwards on the
reversed network. AllReduce has both, and its second side counts steps from the end, so that one piece of code
serves both: the only tie between them is that a root cannot send the sum before it has it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from solvers.search import regrowth
from solvers.search.dice import roll
from solvers.search.ledger import Book
from topologies.compiled import Floats, Ints, compiled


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

    @cached_property
    def work(self) -> float:
        """About the nanoseconds of one sweep."""
        tried = min(len(self.hops.source) / (len(self.hops.first) - 1), regrowth.ALWAYS + regrowth.SAMPLED)
        length = len(self.hops.uses) / len(self.hops.source)
        forks = np.count_nonzero(self.hops.trunk >= 0) / len(self.hops.source)
        return self.hop.size * (85 + 120 * min(1, 8 * forks) + tried * (9 + 1.5 * length))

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
        regrowth.enter(self.hops, self.hop, self.step, book)

    def sweep(self, book: Book, noise: float, calm: float, seed: int) -> float:
        """Improve the trees in an overload, and others with probability `calm`. Returns the work."""
        done = regrowth.sweep(self.hops, self.roots, self.hop, self.step, book, np.float32(noise), calm, seed)
        return self.work * (done / (len(self.roots) * self.slices) + 0.07)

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
