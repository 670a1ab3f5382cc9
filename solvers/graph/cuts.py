"""The narrowest cut for data that every sink must receive, by Dinkelbach's method over maximum flows."""

import numpy as np

from topologies.support.compiled import Bools, Floats, Ints, compiled
from topologies.support.filling import filled


def narrowest_cut(tail: Ints, head: Ints, capacity: Floats, supply: Floats, sinks: Ints) -> Bools:
    """The set of nodes, a sink among them, with the most supply outside it per capacity into it.

    Every sink must be reachable from every supply, and some sink must lack some of it.
    """
    nodes, links = len(supply), len(tail)
    # Residual arc a is link a, and arc a + links its reverse. They are listed by the node that they enter.
    ends = np.concatenate([head, tail]).astype(np.int64)
    arcs = np.argsort(ends, kind="stable")
    start = np.searchsorted(ends[arcs], np.arange(nodes + 1))
    # Starting from the narrowest single sink, most networks need no second guess.
    ingress = np.bincount(head, capacity, nodes)[sinks]
    lacking = supply.sum() - supply[sinks]
    first = sinks[np.argmax(np.divide(lacking, ingress, out=np.zeros(len(sinks)), where=ingress > 0))]
    inside = np.arange(nodes) == first
    # In a scattered order, each sink soon has finished ones near it.
    waiting = np.random.default_rng(0).permutation(sinks).astype(np.int64)
    finished = np.zeros(nodes, np.bool_)
    origin = np.roll(ends, links)
    while True:
        offered = supply * capacity[inside[head] & ~inside[tail]].sum() / supply[~inside].sum()
        room = np.concatenate([capacity, np.zeros(links)])
        starved = _starved(start, arcs, origin, room, offered, waiting, finished)
        if not starved.any():
            return inside
        inside = starved


@compiled
def _starved(
    start: Ints, arcs: Ints, origin: Ints, room: Floats, supply: Floats, sinks: Ints, finished: Bools
) -> Bools:
    """A set around some sink into which the whole supply cannot flow, or the empty set.

    No cut around a finished sink is too narrow, so it joins the source: later augmenting paths are short.
    """
    nodes, links, total = len(supply), len(room) // 2, 0.0
    for node in range(nodes):
        total += supply[node]
        if finished[node]:
            supply[node] = np.inf
    seen = filled(nodes, False, np.bool_)
    queue, via = np.empty(nodes, np.int64), np.empty(nodes, np.int64)
    for sink in sinks:
        missing = total
        while missing > 1e-9 * total:
            queue[0], seen[sink], count, done, blocked = sink, True, 1, 0, False
            before = missing
            while done < count and not blocked and missing > 1e-9 * total:
                source = queue[done]
                done += 1
                if supply[source] > 0:
                    amount, node = min(supply[source], missing), source
                    while node != sink:
                        amount = min(amount, room[via[node]])
                        node = origin[(via[node] + links) % (2 * links)]
                    node = source
                    while node != sink:
                        reverse = (via[node] + links) % (2 * links)
                        room[via[node]] -= amount
                        room[reverse] += amount
                        node = origin[reverse]
                    supply[source] -= amount
                    missing -= amount
                    blocked = supply[source] > 0
                # Each sink starts at another arc, since the first ones of a wide switch are soon full.
                low, degree = start[source], start[source + 1] - start[source]
                shift = sink * 7919 % max(degree, 1)
                for turn in range(shift, shift + degree):
                    i = low + (turn if turn < degree else turn - degree)
                    node = origin[arcs[i]]
                    if not seen[node] and room[arcs[i]] > 1e-15 * total:
                        seen[node], via[node], queue[count] = True, arcs[i], node
                        count += 1
                        if supply[node] == np.inf:  # it can fill any path, so it need not wait its turn
                            queue[count - 1], queue[done] = queue[done], node
                            break
            if missing == before and not blocked:
                return seen
            for i in range(count):
                seen[queue[i]] = False
        finished[sink], supply[sink] = True, np.inf
    return seen
