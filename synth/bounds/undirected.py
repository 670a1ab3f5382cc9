"""A group's cheapest spanning tree from one search, where every link is priced as its reverse.

This is Mehlhorn's method: each node belongs to the region of the nearest member, and some cheapest tree has
only routes that cross from one region straight into the next.
"""

import numpy as np

from synth.checks.certificate.routes import Routes, dijkstra
from topologies.support.compiled import Floats, Ints, compiled
from topologies.support.filling import filled


def tree_uses(routes: Routes, prices: Floats, group: Ints) -> Floats:
    """For each arc, the tree's routes that take it. They may take its reverse instead."""
    arcs, passable = routes.arcs, routes.passable
    weight = prices[arcs.link]
    distance, via, order = dijkstra(
        arcs.start, arcs.head, weight, passable, group.astype(np.int64), passable, len(passable)
    )
    region = _regions(arcs.tail, via, order)
    near, far = region[arcs.tail], region[arcs.head]
    bridges = np.flatnonzero((near >= 0) & (near < far))
    cost = distance[arcs.tail[bridges]] + weight[bridges] + distance[arcs.head[bridges]]
    return _join(arcs.tail, arcs.head, via, order, region, bridges[np.argsort(cost)])


@compiled
def _regions(tail: Ints, via: Ints, order: Ints) -> Ints:
    """The seed from which a search reached each node, or -1."""
    region = np.empty(len(via), np.int64)
    region[:] = -1
    for node in order:
        region[node] = node if via[node] < 0 else region[tail[via[node]]]
    return region


@compiled
def _join(tail: Ints, head: Ints, via: Ints, order: Ints, leader: Ints, bridges: Ints) -> Floats:
    """How often each arc is used by the routes that Kruskal's method picks from the sorted bridges."""
    uses, beyond = filled(len(tail), 0, np.float64), filled(len(via), 0, np.float64)
    for arc in bridges:
        a, b = leader[tail[arc]], leader[head[arc]]
        while leader[a] != a:
            leader[a] = a = leader[leader[a]]
        while leader[b] != b:
            leader[b] = b = leader[leader[b]]
        if a != b:
            leader[a], uses[arc] = b, 1
            beyond[tail[arc]] += 1
            beyond[head[arc]] += 1
    for node in order[::-1]:
        if via[node] >= 0:
            uses[via[node]] += beyond[node]
            beyond[tail[via[node]]] += beyond[node]
    return uses
