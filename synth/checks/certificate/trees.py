"""Cheapest trees in a complete graph that is given as a matrix of costs."""

from typing import NamedTuple

import numpy as np

from topologies.support.compiled import Floats, Ints, compiled
from topologies.support.filling import filled


class Contraction(NamedTuple):
    """The nested sets of Edmonds' algorithm: the n vertices, then each cycle, and last the whole graph.

    Set s lies in set `parent[s]`. The cheapest edge into it runs from `tail[s]` to `head[s]`. `cost[r]` is
    the cost of the cheapest arborescence from vertex r.
    """

    cost: Floats
    parent: Ints
    tail: Ints
    head: Ints


def arborescences(into: Floats) -> Contraction:
    """The cheapest arborescence from every root at once. `into[v, u]` is the edge u → v; it is overwritten.

    A root that reaches not every vertex gets a cost above that of any real tree.
    """
    return Contraction(*contract(into))


@compiled
def contract(into: Floats) -> tuple[Floats, Ints, Ints, Ints]:
    """Each set pays for its cheapest edge in. A root's tree costs the payments of the sets without it."""
    n = len(into)
    missing = 1.0
    enters = np.empty((n, n), np.int16)  # where each edge into a set arrives
    for v in range(n):
        for u in range(n):
            enters[v, u] = v
            if into[v, u] < np.inf:
                missing = max(missing, 2.0 * n * into[v, u])
    paid = filled(2 * n, 0, np.float64)
    parent, tail, head, row, top, path = filled((6, 2 * n), 0, np.int64)
    for v in range(n):
        row[v] = top[v] = v
    sets, depth, now = n, 0, 0
    on_path = filled(2 * n, False, np.bool_)
    while True:
        costs, best, least = into[row[now]], -1, np.inf
        for u in range(n):
            if (best < 0 or costs[u] < least) and top[u] != now:
                best, least = u, costs[u]
        if best < 0:
            break
        paid[now], tail[now], head[now] = min(least, missing), best, enters[row[now], best]
        for u in range(n):
            costs[u] = min(costs[u], missing) - paid[now]
        path[depth], on_path[now] = now, True
        depth += 1
        now = top[best]
        if on_path[now]:
            kept = row[sets] = row[now]
            while parent[now] == 0:
                depth -= 1
                parent[path[depth]], merged = sets, row[path[depth]]
                for u in range(n):
                    if into[merged, u] < into[kept, u]:
                        into[kept, u], enters[kept, u] = into[merged, u], enters[merged, u]
            for u in range(n):
                if parent[top[u]] == sets:
                    top[u] = sets
            now = sets
            sets += 1
    # Only sums are used: to subtract an expensive edge from a total would leave its rounding error.
    cost, inside, later = filled((3, sets), 0, np.float64)
    for s in range(sets - 1):
        cost[s] = inside[parent[s]]
        inside[parent[s]] += inside[s] + paid[s]
    for s in range(sets - 2, -1, -1):
        cost[s] += cost[parent[s]] + later[parent[s]]
        later[parent[s]] += inside[s] + paid[s]
    return cost[:n], parent[:sets], tail[:sets], head[:sets]


@compiled
def spanning_tree(cost: Floats) -> Ints:
    """Each vertex's parent in a minimum spanning tree of a symmetric matrix. Vertex 0 is its own (Prim)."""
    n = len(cost)
    parent, joined, nearest = filled(n, 0, np.int64), filled(n, False, np.bool_), cost[0].copy()
    last = 0
    for _ in range(n - 1):
        joined[last], best = True, -1
        for v in range(n):
            if not joined[v]:
                if cost[last, v] < nearest[v]:
                    nearest[v], parent[v] = cost[last, v], last
                if best < 0 or nearest[v] < nearest[best]:
                    best = v
        last = best
    return parent
