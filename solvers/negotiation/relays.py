"""Timed paths over candidate hops: in each step a chunk takes one hop to another rank, or waits.

Unlike in `paths`, a hop is a whole route, so its message and its latency can be priced. A pass reroutes the
chunks by the Bellman-Ford algorithm over the steps.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from solvers.negotiation.plan import models, staggered
from solvers.negotiation.repricing import PriceArrays, price_after
from solvers.negotiation.rng import next_random
from solvers.negotiation.tree_loads import HopTable
from solvers.negotiation.trees import TreePlan
from topologies.support.compiled import Floats, Ints, compiled, in_place

_BATCH = 8  # chunks of one sender that share a search


class RelayDemands(NamedTuple):
    """Sender i, numbered as in `HopTable`, has the blocks `first[i]:first[i + 1]`.

    `receiver` is a position in its group of `n`, and `amount` is a block's size over the largest one's.
    The first `scaled` resources are loaded by that amount, and the fixed charges by 1 for each chunk.
    """

    senders: Ints
    first: Ints
    receiver: Ints
    amount: Floats
    n: int
    scaled: int


@dataclass(frozen=True)
class RelayPlan:
    """`hop[block, slice, step]` is the hop that the chunk takes, or -1."""

    hops: HopTable
    demands: RelayDemands
    hop: Ints

    @classmethod
    def along(cls, trees: TreePlan, demands: RelayDemands) -> RelayPlan:
        """A plan in which each block of `demands` follows its sender's tree in `trees` to its receiver."""
        tree = np.arange(len(demands.senders)).repeat(np.diff(demands.first))
        hop, at = np.full((len(tree), 1, trees.steps), -1, np.int32), demands.receiver.copy()
        while len(moving := np.flatnonzero(trees.hop[tree, 0, 0, at] >= 0)):
            place = tree[moving], 0, 0, at[moving]
            hop[moving, 0, trees.step[place]] = trees.hop[place]
            at[moving] = trees.hops.source[trees.hop[place]]
        return cls(trees.hops, demands, np.ascontiguousarray(hop[:, :, : 1 + np.nonzero(hop >= 0)[2].max()]))

    @property
    def steps(self) -> int:
        return int(self.hop.shape[2])

    @property
    def columns(self) -> int:
        return self.steps

    @property
    def slices(self) -> int:
        return int(self.hop.shape[1])

    def pass_work(self, steps: int | None = None) -> float:
        chunks, groups = len(self.hop) * self.slices, (len(self.hops.first) - 1) / self.demands.n
        search = (steps or self.steps) * (2 * len(self.hops.uses) + 4 * len(self.hops.source)) / groups
        return 300 * chunks + (chunks / _BATCH + len(self.demands.senders)) * search

    def copy(self) -> RelayPlan:
        return replace(self, hop=self.hop.copy())

    def resized(self, steps: int, slices: int) -> RelayPlan:
        steps = max(steps, self.steps)
        hop = np.full((len(self.hop), slices, steps), -1, np.int32)
        when = staggered(len(hop), slices, steps - self.steps)[:, :, None] + np.arange(self.steps)
        np.put_along_axis(hop, when, self.hop.take(models(self.slices, slices), axis=1), axis=2)
        return replace(self, hop=hop)

    def add_loads(self, arrays: PriceArrays) -> None:
        _add_loads(self.hops, self.demands, self.hop, arrays)

    def reroute(
        self, arrays: PriceArrays, noise: float, everyone: bool, imitation_rate: float, seed: int
    ) -> float:
        _reroute(self.hops, self.demands, self.hop, arrays, noise, seed)
        return self.pass_work()

    def latencies(self) -> Floats:
        return np.append(self.hops.latency, 0)[self.hop].max(axis=(0, 1))


@in_place
def _enter(hops: HopTable, scaled: int, path: Ints, amount: float, arrays: PriceArrays) -> float:
    """Add `amount` chunks along `path`, or take them out if it is negative. Returns their cost."""
    load, price, _, slope, base_cost = arrays
    cost = 0.0
    for t in range(len(path)):
        if path[t] >= 0:
            for r in hops.uses[hops.use_start[path[t]] : hops.use_start[path[t] + 1]]:
                change, before = amount if r < scaled else amount / abs(amount), price[r, t]
                price[r, t] = price_after(before, load[r, t], slope[r], change)
                load[r, t] += change
                cost += abs(change) * (base_cost[r] + max(0.0, before if amount > 0 else price[r, t]))
    return cost


@in_place
def _add_loads(hops: HopTable, demands: RelayDemands, hop: Ints, arrays: PriceArrays) -> None:
    for block in range(hop.shape[0]):
        for slice_no in range(hop.shape[1]):
            _enter(hops, demands.scaled, hop[block, slice_no], demands.amount[block], arrays)


@in_place
def _search(
    hops: HopTable, sender: int, arrays: PriceArrays, noise: float, cost: Floats, via: Ints, state: int
) -> int:
    """Set `via[t, v]` to the hop of step t on the cheapest path from `sender` to position v, or -1."""
    first, source, _, use_start, uses, _ = hops
    _, price, _, _, base_cost = arrays
    steps, n = via.shape
    for v in range(n):
        cost[0, v] = 0.0 if v == sender % n else np.inf
    for t in range(steps):
        for v in range(n):
            best, via[t, v], end = cost[t, v], -1, sender - sender % n + v
            for h in range(first[end], first[end + 1]):
                there = cost[t, source[h]]
                if there < best:
                    for i in range(use_start[h], use_start[h + 1]):
                        there += base_cost[uses[i]] + max(price[uses[i], t], 0.0)
                    state, chance = next_random(state)
                    if there + noise * chance < best:
                        best, via[t, v] = there + noise * chance, h
            cost[t + 1, v] = best
    return state


@compiled
def _reroute(
    hops: HopTable, demands: RelayDemands, hop: Ints, arrays: PriceArrays, noise: float, state: int
) -> None:
    """Offer each chunk the cheapest path of a recent search from its sender."""
    _, slices, steps = hop.shape
    cost, via = np.empty((steps + 1, demands.n)), np.empty((steps, demands.n), np.int32)
    offer, senders = np.empty(steps, np.int32), len(demands.senders)
    state, chance = next_random(state)
    shift = int(chance * senders)
    for turn in range(senders):
        i = (turn + shift) % senders
        count = (demands.first[i + 1] - demands.first[i]) * slices
        state, chance = next_random(state)
        chunk = int(chance * count)
        for k in range(count):
            chunk = (chunk + 2147483647) % count  # a prime: every chunk comes once
            block = demands.first[i] + chunk // slices
            path, amount, v = hop[block, chunk % slices], demands.amount[block], demands.receiver[block]
            old = _enter(hops, demands.scaled, path, -amount, arrays)
            if k % _BATCH == 0 or senders * count <= _BATCH**2:
                state = _search(hops, demands.senders[i], arrays, noise, cost, via, state)
            for t in range(steps - 1, -1, -1):
                offer[t] = via[t, v]
                v = hops.source[offer[t]] if offer[t] >= 0 else v
            if _enter(hops, demands.scaled, offer, amount, arrays) < old + noise * amount:
                for t in range(steps):
                    path[t] = offer[t]
            else:
                _enter(hops, demands.scaled, offer, -amount, arrays)
                _enter(hops, demands.scaled, path, amount, arrays)
