"""Routes of the fewest steps and links from some holders, spread evenly over the resources of each step.

A breadth-first search gives the links that lie on such routes. Each chunk takes the cheapest of them, at a
price that rises steeply with the load, and chooses again in later passes.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from topologies.support.compiled import Bools, Floats, Ints, compiled, inlined
from topologies.support.filling import filled

_LEAST_GAIN = 1e-4  # of a pass, for another to follow


class ResourceGraph(NamedTuple):
    """Links in order of their sources. Link l is the resource `resource[l]`."""

    out_start: Ints
    src: Ints
    dst: Ints
    resource: Ints


class Layers(NamedTuple):
    """The links by which node v may be reached, in step `step[v]`, are `links[start[v]:start[v + 1]]`.

    Holders have step 0. `depth[v]` is at least the number of links from a holder to v, and `hops[v]` the
    number of those that are in its own step.
    """

    step: Ints
    hops: Ints
    depth: Ints
    start: Ints
    links: Ints

    @classmethod
    def of(cls, graph: ResourceGraph, usable: Bools, passable: Bools, part: Ints, holders: Ints) -> Layers:
        """Reach one node of each part that has no holder. It may send on in the next step.

        `part` is -1 for the nodes that store nothing. Routes pass through the `passable` nodes.
        """
        step, hops, depth = _search(graph, usable, passable, part, holders)
        a, b = graph.src, graph.dst
        passing = passable[a] & (step[a] == step[b]) & (hops[a] + 1 == hops[b])
        sending = (part[a] >= 0) & (step[a] + 1 == step[b]) & (hops[b] == 1)
        links = np.flatnonzero(usable & (step[b] > 0) & (passing | sending))
        links = links[np.argsort(b[links], kind="stable")]
        return cls(step, hops, depth, np.searchsorted(b[links], np.arange(len(step) + 1)), links)


class Chunks(NamedTuple):
    """Chunk i goes to `target[i]` from a node of `origins`, by the links `route[i]`, last first, then -1.

    A link into a node of step s is loaded in step `first_step + s - 1`.
    """

    layers: Layers
    origins: Bools
    target: Ints
    route: Ints
    first_step: int


def balance(graph: ResourceGraph, seconds: Floats, chunks: list[Chunks], passes: int, work: float) -> None:
    """Fill in the routes. A chunk takes `seconds[r]` of resource r. No pass begins after so much `work`."""
    steps = max(some.first_step + int(some.layers.step.max()) for some in chunks)
    load, seconds = np.zeros((steps, len(seconds))), seconds / seconds.min()
    peaks = np.inf
    for _ in range(passes):
        for layers, origins, target, route, first in chunks:
            work -= _reroute(graph, layers, origins, target, route, seconds, load[first:].reshape(-1))
        before, peaks = peaks, (load * seconds).max(axis=1).sum()
        if work <= 0 or peaks > before * (1 - _LEAST_GAIN):
            break


@compiled
def _search(
    graph: ResourceGraph, usable: Bools, passable: Bools, part: Ints, holders: Ints
) -> tuple[Ints, Ints, Ints]:
    n = len(part)
    step, hops, depth = filled(n, -1, np.int32), filled(n, 0, np.int32), filled(n, 0, np.int32)
    covered = filled(n, False, np.bool_)
    stores, queue = filled(n, 0, np.int64), filled(n, 0, np.int64)
    first, count, now, deepest = 0, len(holders), 0, 0
    for i in range(count):
        stores[i], step[holders[i]], covered[part[holders[i]]] = holders[i], 0, True
    while first < count:
        senders, head, now, before = count - first, 0, now + 1, deepest
        for i in range(senders):
            queue[i] = stores[first + i]
        first, size = count, senders
        while head < size:
            node = queue[head]
            taken = 1 if head < senders else hops[node] + 1
            head += 1
            low, degree = graph.out_start[node], graph.out_start[node + 1] - graph.out_start[node]
            for turn in range(degree):  # each node starts elsewhere, so that parts are entered by any rank
                link = low + (turn + node + holders[0]) % degree
                there = graph.dst[link]
                if step[there] >= 0 or not usable[link]:
                    continue
                if part[there] >= 0:
                    if covered[part[there]]:
                        continue
                    stores[count], covered[part[there]] = there, True
                    count += 1
                elif not passable[there]:
                    continue
                step[there], hops[there], depth[there] = now, taken, before + taken
                deepest = max(deepest, before + taken)
                if passable[there]:
                    queue[size] = there
                    size += 1
    return step, hops, depth


@inlined
def _price(chunks: float, seconds: float) -> float:
    """What one more chunk adds to the eighth power of a resource's time."""
    time = (chunks + 0.5) * seconds
    square = time * time
    return square * square * square * time * seconds


@compiled
def _reroute(
    graph: ResourceGraph,
    layers: Layers,
    origins: Bools,
    target: Ints,
    route: Ints,
    seconds: Floats,
    load: Floats,
) -> int:
    """One pass. A depth-first search back from each target prices only the nodes that lead to it."""
    step, start, links = layers.step, layers.start, layers.links
    n, work, count = len(step), 0, len(seconds)
    # The search reads these by the place of a link among `links`. Node n stands for every origin.
    tails, cells = filled(len(links), 0, np.int32), filled(len(links), 0, np.int32)
    price = filled(len(load), 0.0, np.float64)
    for at in range(len(links)):
        link = links[at]
        tails[at] = n if origins[graph.src[link]] else graph.src[link]
        cell = cells[at] = (step[graph.dst[link]] - 1) * count + graph.resource[link]
        price[cell] = _price(load[cell], seconds[cell % count])
    least, via, known = filled(n + 1, 0.0, np.float64), filled(n, 0, np.int32), filled(n + 1, -1, np.int32)
    stack, cursor = filled(n + 1, 0, np.int64), filled(n + 1, 0, np.int64)
    for i in range(len(target)):
        for k in range(route.shape[1]):
            link = route[i, k]
            if link >= 0:
                cell = (step[graph.dst[link]] - 1) * count + graph.resource[link]
                load[cell] -= 1
                price[cell], route[i, k] = _price(load[cell], seconds[cell % count]), -1
        top, known[n] = 0, i
        stack[0], cursor[0], least[target[i]] = target[i], start[target[i]], np.inf
        while top >= 0:
            node, at = stack[top], cursor[top]
            end, best, chosen = start[node + 1], least[node], via[node]
            while at < end and known[tails[at]] == i:
                cost = price[cells[at]] + least[tails[at]]
                if cost < best:
                    best, chosen = cost, at
                at += 1
            least[node], via[node] = best, chosen
            if at == end:
                known[node], top, work = i, top - 1, work + end - start[node]
            else:
                tail, cursor[top] = tails[at], at
                top += 1
                stack[top], cursor[top], least[tail] = tail, start[tail], np.inf
        head = target[i]
        for k in range(route.shape[1]):
            taken = via[head]
            cell = cells[taken]
            load[cell] += 1
            price[cell] = _price(load[cell], seconds[cell % count])
            route[i, k], head = links[taken], tails[taken]
            if head == n:
                break
    return work
