"""New routes for the few flows that a failure has cut, one after another by Dijkstra's algorithm."""

import heapq

import numpy as np

from topologies.support.compiled import Bools, Floats, Ints, compiled

_TIE = 1e-3  # how much the busiest link is longer than an idle one


@compiled
def detours(
    out_start: Ints,
    dst: Ints,
    capacity: Floats,
    forwards: Bools,
    group: Ints,
    load: Floats,
    ends: Ints,
    weight: Floats,
) -> tuple[Ints, Ints]:
    """A path for each row of `ends`: its node count (0 if there is none), and all paths' nodes, joined.

    A node of the sender's group that does not forward may relay. The fewest relays win, then the least sum
    of 1 / capacity, then the least load. Each path's `weight` is added to `load`.
    """
    n, length = len(forwards), capacity.min() / capacity
    relay_length, busiest = 2.0 * n, max((load / capacity).max(), weight.max() / capacity.min(), 1e-300)
    far, parent, entry = np.empty(n), np.zeros(n, np.int64), np.zeros(n, np.int64)
    counts, backwards = np.zeros(len(ends), np.int64), [0][:0]
    for flow in range(len(ends)):
        source, target = ends[flow, 0], ends[flow, 1]
        far[:] = np.inf
        far[source] = 0.0
        heap = [(0.0, source)]
        while heap and heap[0][0] < far[target]:
            here, u = heapq.heappop(heap)
            if here > far[u] or not (forwards[u] or group[u] == group[source]):
                continue
            if u != source and not forwards[u]:
                here += relay_length
            for link in range(out_start[u], out_start[u + 1]):
                there = here + length[link] * (1 + _TIE * (load[link] / capacity[link] / busiest) ** 2)
                if there < far[dst[link]]:
                    v = np.int64(dst[link])
                    far[v], parent[v], entry[v] = there, u, link
                    heapq.heappush(heap, (there, v))
        if far[target] < np.inf:
            before = len(backwards)
            backwards.append(target)
            while target != source:
                load[entry[target]] += weight[flow]
                target = parent[target]
                backwards.append(target)
            counts[flow] = len(backwards) - before
    nodes, at = np.empty(len(backwards), np.int32), 0
    for flow in range(len(ends)):
        count = counts[flow]
        for i in range(count):
            nodes[at + i] = backwards[at + count - 1 - i]
        at += count
    return counts, nodes
