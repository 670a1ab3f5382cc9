"""How fast each member of an island can send out of it while the others do the same."""

import numpy as np

from topologies.support.compiled import Bools, Floats, Ints, compiled, inlined


@compiled
def exit_rates(
    out_start: Ints, dst: Ints, capacity: Floats, in_start: Ints, in_src: Ints, forwards: Bools, island: Ints
) -> Floats:
    """For each node with an `island` number, its fair share of the fewest-hop routes to other islands.

    Each member sends one unit, which splits by capacity wherever such routes fork. Its rate is one over the
    most seconds that a fork on its way needs, and 0 if it has no way out.
    """
    nodes = len(forwards)
    rates, order = np.zeros(nodes), np.empty(nodes, np.int64)
    for own in range(island.max() + 1):
        hops, count = np.full(nodes, -1), 0
        for v in range(nodes):
            if island[v] >= 0 and island[v] != own:
                hops[v], order[count] = 0, v
                count += 1
        outside, head = count, 0
        while head < count:
            v = order[head]
            head += 1
            if hops[v] == 0 or forwards[v]:
                for u in in_src[in_start[v] : in_start[v + 1]]:
                    if hops[u] < 0:
                        hops[u], order[count] = hops[v] + 1, u
                        count += 1
        flow, seconds = np.zeros(nodes), np.zeros(nodes)
        for i in range(count - 1, outside - 1, -1):
            u, width = order[i], 0.0
            for link in range(out_start[u], out_start[u + 1]):
                if _onward(hops, forwards, u, dst[link]):
                    width += capacity[link]
            seconds[u] = (flow[u] + (1 if island[u] == own else 0)) / width
            for link in range(out_start[u], out_start[u + 1]):
                if _onward(hops, forwards, u, dst[link]):
                    flow[dst[link]] += seconds[u] * capacity[link]
        for u in order[outside:count]:
            for v in dst[out_start[u] : out_start[u + 1]]:
                if _onward(hops, forwards, u, v):
                    seconds[u] = max(seconds[u], seconds[v])
            if island[u] == own:
                rates[u] = 1 / seconds[u]
    return rates


@inlined
def _onward(hops: Ints, forwards: Bools, u: int, v: int) -> bool:
    return hops[v] == hops[u] - 1 and (hops[v] == 0 or forwards[v])
