"""Timed paths: for each chunk that goes from one rank to one other, its links and the step of each.

A pass reroutes them by Dijkstra's algorithm on the time-expanded network.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from solvers.negotiation.candidates import RoutingGraph
from solvers.negotiation.plan import models, staggered
from solvers.negotiation.repricing import PriceArrays
from solvers.negotiation.rng import next_random
from topologies.support.compiled import Bools, Floats, Ints, compiled, inlined
from topologies.support.filling import filled

_DETOUR = 6  # links by which a path may be longer than the longest shortest one
_SPARE_SLOTS = 4000  # further links, shared among all blocks, for long paths through a side network like PCIe
_REVISITS = 0.1  # the chance that a pass over the crowded chunks also reroutes a batch of the others
_EVERYONE, _CROWDED, _UNROUTED = range(3)  # the chunks that a pass reroutes
_NEVER = np.float32(1e30)


class PathDemands(NamedTuple):
    """The blocks to route and their network. `latency` and `step_time` are in seconds.

    `senders[i]` has the blocks `first[i]:first[i + 1]`. Each goes to its `receiver`, and its `amount` is its
    size over the largest block's.
    """

    graph: RoutingGraph
    resource: Ints  # of each link
    latency: Floats  # of each link
    step_time: float
    senders: Ints
    first: Ints
    receiver: Ints
    amount: Floats


@dataclass(frozen=True)
class PathPlan:
    """`slots[block, slice]` lists `link * steps + step` from the receiver back to the sender, then -1."""

    demands: PathDemands
    steps: int
    slots: Ints

    @classmethod
    def unrouted(cls, demands: PathDemands, allowed: Bools) -> PathPlan:
        """A plan of one slice, in the fewest steps that the `allowed` links need. `add_loads` routes it."""
        steps, length = _extent(demands, allowed)
        room = length + _DETOUR + min(_SPARE_SLOTS // max(1, len(demands.receiver)), 2 * _DETOUR)
        return cls(demands, steps, np.full((len(demands.receiver), 1, room), -1, np.int32))

    def widened(self, links: int) -> PathPlan:
        """The plan with room for paths of up to `links` links."""
        more = links - self.slots.shape[2]
        return (
            replace(self, slots=np.pad(self.slots, [(0, 0), (0, 0), (0, more)], constant_values=-1))
            if more
            else self
        )

    @property
    def columns(self) -> int:
        return self.steps

    @property
    def slices(self) -> int:
        return int(self.slots.shape[1])

    def _search_work(self, steps: int) -> float:
        forwards = self.demands.graph.forwards
        return steps * (5.0 * len(self.demands.resource) + 10 * len(forwards) + 70 * int(forwards.sum()))

    def _batch(self, steps: int) -> int:
        """How many chunks share one search, in a plan of `steps` steps."""
        return int(np.clip(self._search_work(steps) / 2500, 4, 128))

    def pass_work(self, steps: int | None = None) -> float:
        chunks, steps = self.slots.shape[0] * self.slices, steps or self.steps
        return chunks * 300 + (chunks / self._batch(steps) + len(self.demands.senders)) * self._search_work(
            steps
        )

    def copy(self) -> PathPlan:
        return replace(self, slots=self.slots.copy())

    def resized(self, steps: int, slices: int) -> PathPlan:
        steps = max(steps, self.steps)
        slots = self.slots.take(models(self.slices, slices), axis=1)
        if extra := steps - self.steps:
            delay = staggered(len(slots), slices, extra)
            slots = np.where(slots < 0, slots, slots + slots // self.steps * extra + delay[:, :, None])
        return replace(self, steps=steps, slots=slots)

    def add_loads(self, arrays: PriceArrays) -> None:
        """Add the paths' loads to an empty table, and route the chunks that have no path yet."""
        _add_loads(self.demands, self.slots, arrays)
        if (self.slots[:, :, 0] < 0).any():
            arrays.base_cost[:] = arrays.slope * (4 + 2 * len(self.slots) * self.slices / arrays.load.size)
            _reroute(
                self.demands,
                self.slots,
                arrays,
                arrays.base_cost.min() / np.float32(64),
                _UNROUTED,
                self._batch(self.steps),
                1,
            )

    def reroute(
        self, arrays: PriceArrays, noise: float, everyone: bool, imitation_rate: float, seed: int
    ) -> float:
        which, chunk_work = (_EVERYONE, 300.0) if everyone else (_CROWDED, 60 + 240 * _REVISITS)
        batch = self._batch(self.steps)
        searches = _reroute(self.demands, self.slots, arrays, np.float32(noise), which, batch, seed)
        return searches * self._search_work(self.steps) + len(self.slots) * self.slices * chunk_work

    def latencies(self) -> Floats:
        longest = _latencies(self.demands.latency, self.slots, self.steps)
        return np.where(longest < 0, 0, longest + self.demands.step_time)


@compiled
def _extent(demands: PathDemands, allowed: Bools) -> tuple[int, int]:
    """The most steps that a block needs, and the most links on a path of fewest steps."""
    out_start, _, dst, _, forwards, group = demands.graph
    length, legs = np.empty(len(group), np.int64), np.empty(len(group), np.int64)
    queue, resting = np.empty(len(group), np.int64), np.empty(len(group), np.int64)
    most_legs = most_links = 1
    for i in range(len(demands.senders)):
        for v in range(len(group)):
            length[v] = -1
        sender = resting[0] = demands.senders[i]
        length[sender], waiting, leg = 0, 1, 0
        while waiting:
            for k in range(waiting):
                queue[k] = resting[k]
            head, tail, waiting, leg = 0, waiting, 0, leg + 1
            while head < tail:
                u = queue[head]
                head += 1
                for link in range(out_start[u], out_start[u + 1]):
                    v = dst[link]
                    if allowed[link] and length[v] < 0:
                        length[v], legs[v] = length[u] + 1, leg
                        if forwards[v]:
                            queue[tail] = v
                            tail += 1
                        elif group[v] == group[sender]:
                            resting[waiting] = v
                            waiting += 1
        for v in demands.receiver[demands.first[i] : demands.first[i + 1]]:
            most_legs, most_links = max(most_legs, legs[v]), max(most_links, length[v])
    return most_legs, most_links


@inlined
def _add_load(
    resource: Ints, load: Floats, price: Floats, slope: Floats, base_cost: Floats, path: Ints, amount: float
) -> float:
    """Add `amount` chunks along `path`, or take them out if it is negative. Returns the cost per chunk."""
    cost = 0.0
    for slot in path:
        if slot < 0:
            break
        link, t = divmod(np.uint32(slot), np.uint32(load.shape[1]))
        r = resource[link]
        cost += base_cost[r] + max(0.0, price[r, t] + slope[r] * (amount - 1) / 2)
        load[r, t] += amount
        price[r, t] += slope[r] * amount
    return cost


@compiled
def _add_loads(demands: PathDemands, slots: Ints, arrays: PriceArrays) -> None:
    for block in range(slots.shape[0]):
        for slice_no in range(slots.shape[1]):
            _add_load(
                demands.resource,
                arrays.load,
                arrays.price,
                arrays.slope,
                arrays.base_cost,
                slots[block, slice_no],
                demands.amount[block],
            )


@compiled
def _latencies(latency: Floats, slots: Ints, steps: int) -> Floats:
    longest = np.full(steps, -1.0)
    for block in range(slots.shape[0]):
        for slice_no in range(slots.shape[1]):
            total, now = 0.0, -1
            for slot in slots[block, slice_no]:
                if slot < 0:
                    break
                link, t = divmod(slot, steps)
                total, now = latency[link] + (total if t == now else 0.0), t
                longest[t] = max(longest[t], total)
    return longest


class _SearchState(NamedTuple):
    cost: Floats  # by node
    via: Ints  # by step and node: the link of arrival, or -1 where the chunk was there already
    heap_cost: Floats
    heap_node: Ints


@compiled
def _search(
    demands: PathDemands,
    sender: int,
    price: Floats,
    scale: np.float32,
    base_cost: Floats,
    noise: np.float32,
    scratch: _SearchState,
    state: int,
) -> int:
    """Dijkstra's algorithm from `sender`, step by step, into `scratch`. Returns the next random `state`.

    Between steps only the sender's group holds the chunk.
    """
    out_start, _, dst, _, forwards, group = demands.graph
    resource = demands.resource
    cost, via, heap_cost, heap_node = scratch
    for v in range(len(group)):
        cost[v] = _NEVER
    cost[sender] = 0
    for t in range(price.shape[1]):
        size = held = 0
        for v in range(len(group)):  # the ranks that hold the chunk wait at the heap's far end
            via[t, v] = -1
            if group[v] != group[sender]:
                cost[v] = _NEVER
            elif cost[v] < _NEVER:
                held += 1
                heap_cost[-held], heap_node[-held] = cost[v], v
        while held or size:
            if held:
                here, u = heap_cost[-held], heap_node[-held]
                held -= 1
            else:
                here, u = heap_cost[0], heap_node[0]
                size -= 1
                at, child = 0, 1
                while child < size:
                    right_is_less = heap_cost[child + 1] < heap_cost[child]
                    child += right_is_less
                    if heap_cost[size] <= heap_cost[child]:
                        break
                    heap_cost[at], heap_node[at] = heap_cost[child], heap_node[child]
                    at, child = child, 2 * child + 1
                heap_cost[at], heap_node[at] = heap_cost[size], heap_node[size]
            if here > cost[u] and forwards[u]:
                continue
            for link in range(out_start[u], out_start[u + 1]):
                v = dst[link]
                there = (
                    here + base_cost[resource[link]] + scale * max(price[resource[link], t], np.float32(0))
                )
                if there >= cost[v]:
                    continue
                state, chance = next_random(state)
                there += noise * chance
                if there >= cost[v]:
                    continue
                cost[v], via[t, v] = there, link
                if forwards[v]:
                    at = size
                    size += 1
                    while at and heap_cost[(at - 1) >> 1] > there:
                        heap_cost[at], heap_node[at] = heap_cost[(at - 1) >> 1], heap_node[(at - 1) >> 1]
                        at = (at - 1) >> 1
                    heap_cost[at], heap_node[at] = there, v
    return state


@inlined
def _trace(src: Ints, forwards: np.ndarray, via: Ints, v: int, path: Ints) -> int:
    """Write the searched path to node `v` into `path`. Returns its length, or 0 if it is too long."""
    t, length = len(via) - 1, 0
    while t >= 0:
        link = via[t, v]
        if link < 0:
            t -= 1
            continue
        if length == len(path):
            return 0
        path[length] = link * len(via) + t
        length += 1
        v = src[link]
        starts_route = not forwards[v]  # so the chunk came here in an earlier step
        t -= starts_route
    for k in range(length, len(path)):
        path[k] = -1
    return length


@compiled
def _reroute(
    demands: PathDemands,
    slots: Ints,
    arrays: PriceArrays,
    noise: np.float32,
    which: int,
    batch: int,
    state: int,
) -> int:
    """Offer each chunk the cheapest path of a recent search, or of its own search if it is in an overload.

    `which` selects the chunks, and `batch` of them share a search. Returns the number of searches.
    """
    _, src, _, _, forwards, group = demands.graph
    resource = demands.resource
    load, price, fits, slope, base_cost = arrays
    steps, slices = load.shape[1], slots.shape[1]
    heap = 2 * len(src) + len(group) + 2
    scratch = _SearchState(
        filled(len(group), 0, np.float32),
        filled((steps, len(group)), 0, np.int32),
        filled(heap, 0, np.float32),
        filled(heap, 0, np.int32),
    )
    via, offer, searches = scratch.via, filled(slots.shape[2], 0, np.int32), 0
    state, chance = next_random(state)
    shift = int(chance * len(demands.senders))
    for turn in range(len(demands.senders)):
        i = (turn + shift) % len(demands.senders)
        count = (demands.first[i + 1] - demands.first[i]) * slices
        state, chance = next_random(state)
        chunk, is_revisited, own_searches = int(chance * count), False, 0
        for k in range(count):
            chunk = (chunk + 2147483647) % count  # a prime: every chunk comes once
            block, slice_no = demands.first[i] + chunk // slices, chunk % slices
            path, amount = slots[block, slice_no], demands.amount[block]
            if k % batch == 0:
                state, chance = next_random(state)
                is_revisited = chance < _REVISITS
            length, crowded = 0, False
            while length < len(path) and path[length] >= 0:
                if which == _CROWDED:
                    link, t = divmod(np.uint32(path[length]), np.uint32(steps))
                    crowded |= load[resource[link], t] > fits[resource[link], t] + 1e-3
                length += 1
            crowded &= own_searches * batch <= k
            if (which == _CROWDED and not (crowded or is_revisited)) or (which == _UNROUTED and length):
                continue
            old = _add_load(resource, load, price, slope, base_cost, path, -amount)
            if crowded or k % batch == 0 or (which == _UNROUTED and not own_searches):
                state = _search(
                    demands, demands.senders[i], price, np.float32(1), base_cost, noise, scratch, state
                )
                searches += 1
                if which != _EVERYONE:
                    own_searches += 1
            offered = _trace(src, forwards, via, demands.receiver[block], offer)
            if not offered and not length:  # the path of the fewest links always fits
                alike = np.ones_like(base_cost)
                state = _search(
                    demands,
                    demands.senders[i],
                    price,
                    np.float32(0),
                    alike,
                    np.float32(0),
                    scratch,
                    state,
                )
                offered = _trace(src, forwards, via, demands.receiver[block], offer)
            if offered:
                new = _add_load(resource, load, price, slope, base_cost, offer, amount)
                if not length or new < old + noise:
                    for j in range(len(path)):
                        path[j] = offer[j]
                    continue
                _add_load(resource, load, price, slope, base_cost, offer, -amount)
            _add_load(resource, load, price, slope, base_cost, path, amount)
    return searches
