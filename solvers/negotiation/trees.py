"""Timed trees: for each chunk and rank, the hop by which the chunk arrives and the step.

A *hop* is one candidate route between two ranks. A *side* is one tree for each chunk. A broadcast has one
side. A reduction, which is a broadcast backwards in time on the reversed network, also has one. AllReduce has
both, and its second side counts steps from the end, so that the same code serves both. The only tie between
them is that a root cannot send the sum before it has it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from solvers.negotiation import tree_pass
from solvers.negotiation.plan import models, staggered
from solvers.negotiation.repricing import PriceArrays
from solvers.negotiation.rng import next_random
from solvers.negotiation.squeezing import squeezed
from solvers.negotiation.tree_loads import HopTable, add_loads
from topologies.support.compiled import Bools, Floats, Ints, compiled
from topologies.support.filling import filled


@dataclass(frozen=True)
class TreePlan:
    """`hop` and `step` are indexed by block, slice, side and position. A root's entries are -1."""

    hops: HopTable
    roots: Ints  # of each block, as g * n + p. The trees of an AllReduce may move to another root.
    steps: int
    hop: Ints
    step: Ints
    segments: float = 0  # in the steady state of a pipeline: about how many times the trees are repeated

    @classmethod
    def shallowest(cls, hops: HopTable, allowed: Bools, roots: Ints, sides: int, n: int) -> TreePlan | None:
        """Breadth-first trees of one slice, or None if the `allowed` hops do not connect the ranks."""
        hop, step = (np.full((len(roots), 1, sides, n), -1, kind) for kind in (np.int32, np.int16))
        if not _breadth_first(*outgoing(hops, allowed, n), roots, hop[:, 0], step[:, 0]):
            return None
        return cls.in_turn(hops, roots, hop, step)

    @classmethod
    def in_turn(cls, hops: HopTable, roots: Ints, hop: Ints, level: Ints) -> TreePlan:
        """A plan with a step for each `level` of the trees, from 0. A broadcast follows its reduction."""
        depth = level.max(axis=3, keepdims=True) + 1
        steps = int(depth.sum(axis=2).max())
        if hop.shape[2] == 2:
            level += np.where(hop >= 0, np.stack([depth[:, :, 1], steps - depth[:, :, 1]], axis=2), 0)
        return cls(hops, roots, steps, hop, level)

    def central(self, fractions: Sequence[float]) -> Iterator[TreePlan]:
        """AllReduce plans in fewer steps: each keeps one of the `fractions` of the trees, the shallowest.

        Copies of the kept trees replace the deeper ones.
        """
        if self.hop.shape[2] == 1:
            return
        first, last = np.where(self.hop < 0, self.steps, self.step).min(axis=3), self.step.max(axis=3)
        depth, group = (last - first + 1).sum(axis=2)[:, 0], self.roots // self.hop.shape[3]
        groups = [np.flatnonzero(group == number) for number in np.unique(group)]
        depths = [max(int(np.quantile(depth[own], part)) for own in groups) for part in fractions]
        for steps in sorted(set(depths) - {self.steps}, reverse=True):
            model = np.arange(len(depth))
            for own in groups:
                model[own] = np.resize(own[depth[own] <= steps], len(own))
            hop, step = self.hop[model], self.step[model]
            step[:, :, 1][hop[:, :, 1] >= 0] -= self.steps - steps
            yield replace(self, steps=steps, hop=hop, step=step)

    @property
    def columns(self) -> int:
        return 1 if self.segments else self.steps

    @property
    def slices(self) -> int:
        return int(self.hop.shape[1])

    def pass_work(self, steps: int | None = None) -> float:
        return self.hop.size * self._delivery_work

    @cached_property
    def _delivery_work(self) -> float:
        tried = min(len(self.hops.source) / (len(self.hops.first) - 1), tree_pass.ALWAYS + tree_pass.SAMPLED)
        length = len(self.hops.uses) / len(self.hops.source)
        forks = np.count_nonzero(self.hops.trunk >= 0) / len(self.hops.source)
        return 85 + 300 / self.hop.shape[3] + 120 * min(1, 8 * forks) + tried * (9 + 1.5 * length)

    @cached_property
    def _scratch(self) -> tree_pass.ChunkTables:
        return tree_pass.scratch_for(self.hops, self.hop, self.steps)

    def copy(self) -> TreePlan:
        return replace(self, hop=self.hop.copy(), step=self.step.copy())

    def resized(self, steps: int, slices: int) -> TreePlan:
        old = models(self.slices, slices)
        hop, step = self.hop.take(old, axis=1), self.step.take(old, axis=1)
        if steps < self.steps:
            steps, hop, step = squeezed(self.hops.source, hop, step, self.steps, steps)
        elif extra := steps - self.steps:
            delay = staggered(len(self.roots), slices, extra)
            step += np.stack([delay, extra - delay], axis=2)[:, :, : step.shape[2], None]
            step[hop < 0] = -1
        return replace(self, steps=steps, hop=hop, step=step)

    def add_loads(self, arrays: PriceArrays) -> None:
        add_loads(self.hops, self.hop, self.step, arrays, self._scratch.unpaid)

    def reroute(
        self, arrays: PriceArrays, noise: float, everyone: bool, imitation_rate: float, seed: int
    ) -> float:
        turns, rates = np.arange(len(self.roots) * self.slices), (everyone, imitation_rate)
        tables = self.hops, self.roots, self.hop, self.step, arrays, self._scratch, turns
        done = tree_pass.reroute(*tables, np.float32(noise), *rates, seed)
        return self.pass_work() * (done / (len(self.roots) * self.slices) + 0.07)

    def latencies(self) -> Floats:
        longest = _latencies(self.hops.latency, self.hop, self.step, self.steps)
        return longest.max(keepdims=True) * self.segments if self.segments else longest


def outgoing(hops: HopTable, allowed: Bools, n: int) -> tuple[Ints, Ints, Ints]:
    """The `allowed` hops by sender: where each sender's start, the hops, and the positions they reach."""
    receiver = np.repeat(np.arange(len(hops.first) - 1), np.diff(hops.first))
    sender = receiver - receiver % n + hops.source
    order = np.flatnonzero(allowed)[np.argsort(sender[allowed], kind="stable")]
    return np.searchsorted(sender[order], np.arange(len(hops.first))), order, (receiver % n)[order]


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
                        state, chance = next_random(state)
                        if chance * rivals[v] < 1:
                            hop[block, side, v] = out_hop[i]
            if tail < n:
                return False
    return True


@compiled
def _latencies(latency: Floats, hop: Ints, step: Ints, steps: int) -> Floats:
    longest = filled(steps, 0, np.float64)
    for block in range(hop.shape[0]):
        for slice_no in range(hop.shape[1]):
            for side in range(hop.shape[2]):
                for v in range(hop.shape[3]):
                    h, t = hop[block, slice_no, side, v], step[block, slice_no, side, v]
                    if h >= 0:
                        column = steps - 1 - t if side else t
                        longest[column] = max(longest[column], latency[h])
    return longest
