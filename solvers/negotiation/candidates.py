"""Candidate routes between the ranks of a group.

Where ranks are joined directly, the candidates are the links. Through switches there are too many routes
to list, so each rank gets a sample that covers each of its links and each route length, near and far.
"""

from typing import NamedTuple

import numpy as np

from solvers.negotiation.rng import next_random
from topologies.support.compiled import Bools, Floats, Ints, compiled, offsets, spans
from topologies.support.filling import filled

_DETOUR = 2  # links by which a route may be longer than the way to the furthest rank of the group


class RoutingGraph(NamedTuple):
    """Links in order of their source. `group[v]` is the group of node v, or -1."""

    out_start: Ints
    src: Ints
    dst: Ints
    capacity: Floats
    forwards: Bools
    group: Ints


def sample_routes(
    graph: RoutingGraph, receivers: Ints, n: int, quota: int, passing: bool, seed: int
) -> tuple[Ints, Ints, Ints]:
    """About `quota` routes into each of the `receivers`, the most useful first. A group has `n` ranks.

    Only with `passing` may a route pass through a rank of the receiver's own group. Returns each route's
    index in `receivers`, where each route's links start, and the links.
    """
    in_links = np.argsort(graph.dst, kind="stable")
    in_start = np.searchsorted(graph.dst[in_links], np.arange(len(graph.group) + 1))
    used = np.random.default_rng(seed).random(len(graph.src)) / graph.capacity
    first, start, links, priority = _sample(
        graph, in_start, in_links, receivers.astype(np.int64), n, quota, passing, used, seed
    )
    owner = np.repeat(np.arange(len(receivers)), np.diff(first))
    order = np.lexsort((priority, owner))
    order = order[(np.arange(len(order)) - first[owner] < 2 * quota) | (priority[order] < 0)]
    lengths = np.diff(start)[order]
    return owner[order], offsets(lengths), links[spans(start[order], lengths)]


@compiled
def _furthest(
    graph: RoutingGraph, in_start: Ints, in_links: Ints, v: int, n: int, level: Ints, queue: Ints
) -> int:
    """The number of links to rank `v` from the furthest of the `n` ranks of its group, where ranks relay."""
    queue[0], level[v] = v, 0
    head, tail, reached, depth = 0, 1, 1, 0
    while head < tail and reached < n:
        x = queue[head]
        head += 1
        for i in range(in_start[x], in_start[x + 1]):
            u = graph.src[in_links[i]]
            member = graph.group[u] == graph.group[v]
            if level[u] < 0 and (member or graph.forwards[u]):
                level[u], queue[tail] = level[x] + 1, u
                tail += 1
                if member:
                    reached, depth = reached + 1, level[u]
    for i in range(tail):
        level[queue[i]] = -1
    return depth


@compiled
def _sample(
    graph: RoutingGraph,
    in_start: Ints,
    in_links: Ints,
    receivers: Ints,
    n: int,
    quota: int,
    passing: bool,
    used: Floats,
    state: int,
) -> tuple[Ints, Ints, Ints, Floats]:
    out_start, src, dst, capacity, forwards, group = graph
    level, queue = filled(len(group), -1, np.int64), np.empty(len(group), np.int64)
    ports, route = np.empty(len(src), np.int64), np.empty(len(group) + 1, np.int64)
    first = filled(len(receivers) + 1, 0, np.int64)
    priority, route_start, links = [0.0], [0], [0]
    links.pop()
    for number in range(len(receivers)):
        v = receivers[number]
        limit, share = -1, max(2, quota // max(1, in_start[v + 1] - in_start[v]))
        for last in in_links[in_start[v] : in_start[v + 1]]:
            x = src[last]
            if group[x] == group[v]:
                links.append(last)
                route_start.append(len(links))
                priority.append(-1.0)
            if not forwards[x] or (group[x] == group[v] and not passing):
                continue
            if limit < 0:
                limit = _furthest(graph, in_start, in_links, v, n, level, queue) + _DETOUR
            # Search backwards from x. A port is a link by which a rank of the group enters the search.
            queue[0], level[x] = x, 0
            head, tail, count = 0, 1, 0
            while head < tail:
                y = queue[head]
                head += 1
                for link in in_links[in_start[y] : in_start[y + 1]]:
                    u = src[link]
                    member = group[u] == group[v]
                    if u == v or 0 <= level[u] <= level[y]:
                        continue
                    ports[count] = link
                    count += member
                    # A slow network beside the fast one, such as PCIe, may need many more links.
                    near = level[y] + 3 <= limit or count < min(share, n - 1)
                    if forwards[u] and (passing or not member) and level[u] < 0 and near:
                        level[u], queue[tail] = level[y] + 1, u
                        tail += 1
            begin = tier = 0
            while begin < count:  # the ports of one route length
                end = begin
                while end < count and level[dst[ports[end]]] == level[dst[ports[begin]]]:
                    state, chance = next_random(state)
                    other = begin + int(chance * (end - begin + 1))
                    ports[end], ports[other] = ports[other], ports[end]
                    end += 1
                known = len(route_start) - 1
                for attempt in range(max(1, share // (1 if tier < 3 else tier * tier))):
                    route[0] = ports[begin + attempt % (end - begin)]
                    length = level[dst[route[0]]] + 2
                    if attempt >= (end - begin) * (1 if length < 4 else 8):
                        break
                    for k in range(1, length - 1):  # downhill, by the least used links
                        y, route[k] = dst[route[k - 1]], -1
                        for link in range(out_start[y], out_start[y + 1]):
                            if level[dst[link]] == level[y] - 1 and (
                                route[k] < 0 or used[link] < used[route[k]]
                            ):
                                route[k] = link
                        state, chance = next_random(state)
                        used[route[k]] += (0.5 + chance) / capacity[route[k]]
                    route[length - 1] = last
                    repeated = False
                    for earlier in range(known, len(route_start) - 1):
                        k = 0
                        while k < length and links[route_start[earlier] + k] == route[k]:
                            k += 1
                        repeated |= k == length
                    if not repeated:
                        priority.append((len(route_start) - known) * (1.0 + tier))
                        for k in range(length):
                            links.append(route[k])
                        route_start.append(len(links))
                begin, tier = end, tier + 1
            for i in range(tail):
                level[queue[i]] = -1
        first[number + 1] = len(route_start) - 1
    return first, np.array(route_start), np.array(links), np.array(priority)[1:]
