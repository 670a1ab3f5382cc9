"""Equal-cost multipath routing of a fluid: each flow divides over all its routes of the fewest links."""

import numpy as np

from topologies.support.compiled import Bools, Floats, Ints, compiled


@compiled
def divide_flows(
    in_start: Ints,
    in_link: Ints,
    tail: Ints,
    lanes: Ints,
    latency: Floats,
    passable: Bools,
    src: Ints,
    dst: Ints,
    weight: Floats,
    load: Floats,
) -> Floats:
    """Add the flows to `load`, and return each one's longest latency, which is infinite if it has no route.

    The links into node v are `in_link[in_start[v]:in_start[v + 1]]`. A node divides its traffic among its
    links in proportion to their lanes. Neighbouring flows with one destination share a breadth-first search.
    """
    count = len(passable)
    seen, wanted = np.full(count, -1, np.int64), np.full(count, -1, np.int64)
    depth, queue = np.zeros(count, np.int64), np.zeros(count, np.int64)
    width, delay, flow = np.zeros(count), np.zeros(count), np.zeros(count)
    longest = np.full(len(src), np.inf)
    first = 0
    while first < len(src):
        target, last, missing = dst[first], first, 0
        while last < len(src) and dst[last] == target:
            if wanted[src[last]] != first and src[last] != target:
                missing += 1
            wanted[src[last]] = first
            last += 1
        seen[target], depth[target], delay[target], flow[target], queue[0] = first, 0, 0.0, 0.0, target
        done, size, level = 0, 1, -1
        while done < size and (missing > 0 or depth[queue[done]] == level):
            v = queue[done]
            done, level = done + 1, depth[v]
            if v == target or passable[v]:
                for place in range(in_start[v], in_start[v + 1]):
                    link = in_link[place]
                    u = tail[link]
                    if seen[u] != first:
                        seen[u], depth[u], width[u], delay[u], flow[u] = first, level + 1, 0.0, 0.0, 0.0
                        queue[size] = u
                        size += 1
                        if wanted[u] == first:
                            missing -= 1
                    if depth[u] == level + 1:
                        width[u] += lanes[link]
                        delay[u] = max(delay[u], delay[v] + latency[link])
        for i in range(first, last):
            if seen[src[i]] == first:
                flow[src[i]] += weight[i]
                longest[i] = delay[src[i]]
        for i in range(done - 1, -1, -1):
            v = queue[i]
            if v == target or passable[v]:
                for place in range(in_start[v], in_start[v + 1]):
                    link = in_link[place]
                    u = tail[link]
                    if depth[u] == depth[v] + 1 and flow[u] > 0:
                        part = flow[u] * lanes[link] / width[u]
                        load[link] += part
                        flow[v] += part
        first = last
    return longest
