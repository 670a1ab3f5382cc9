"""Shortest routes for many messages at once, balanced over the routes of equal length."""

import numpy as np

from topologies.support.compiled import Bools, Floats, Ints, compiled
from topologies.support.filling import filled

FAR = 2**30


@compiled
def distances(
    out_start: Ints, dst: Ints, length: Ints, forwards: Bools, group: Ints, sources: Ints, relay_length: int
) -> tuple[Ints, Ints]:
    """The length of the shortest route from each source to each node, or `FAR`, by queued Bellman-Ford.

    With a `relay_length`, a node of the source's group that does not forward relays at that extra length,
    and the second table holds the first relay on the way, or -1.
    """
    nodes = len(forwards)
    table = np.empty((len(sources), nodes), np.int32)
    relays = np.empty((len(sources) if relay_length else 0, nodes), np.int32)
    queue, queued = np.empty(nodes + 1, np.int32), filled(nodes, False, np.bool_)
    for row in range(len(sources)):
        source, far = sources[row], table[row]
        far[:] = FAR
        far[source], queue[0], head, tail = 0, source, 0, 1
        while head != tail:
            u = queue[head]
            head = head + 1 if head < nodes else 0
            queued[u] = False
            here, relay = far[u], relays[row, u] if relay_length and u != source else -1
            if u != source and not forwards[u]:
                if not relay_length or group[u] != group[source]:
                    continue
                here, relay = here + relay_length, u if relay < 0 else relay
            for link in range(np.uint64(out_start[u]), np.uint64(out_start[u + 1])):
                v = np.uint32(dst[link])
                if here + length[link] < far[v]:
                    far[v] = here + length[link]
                    if relay_length:
                        relays[row, v] = relay
                    if not queued[v]:
                        queued[v], queue[tail] = True, v
                        tail = tail + 1 if tail < nodes else 0
    return table, relays


@compiled
def route(
    in_start: Ints,
    in_src: Ints,
    length: Ints,
    slowness: Floats,
    latency: Floats,
    forwards: Bools,
    forks: Bools,
    table: Ints,
    row_of: Ints,
    src: Ints,
    dst: Ints,
    weight: Floats,
    bundle: Ints,
    nodes: Ints,
) -> tuple[float, int, Floats, Floats, Ints, Ints]:
    """Put each sender's messages on a tree of shortest routes, entering each node by its least loaded link.

    Links are in order of their heads, and loads are compared after multiplying by `slowness`. Neighbouring
    messages with one `bundle` number have one sender and share a tree. They must carry the same data if any
    node `forks`: there they become one transfer.

    Returns the longest latency (infinite if some message has no route), the nodes on all routes, each link's
    weight, and four rows for the nodes: weight sent, weight received, transfers sent, transfers received.
    Given room for the routes in `nodes`, it writes them, and also returns where each starts and which
    transfer it belongs to.
    """
    count, record = len(forwards), len(nodes) > 0
    load, ends = filled(len(in_src), 0, np.float64), filled((4, count), 0, np.float64)
    route_start = filled(len(src) + 1 if record else 0, 0, np.int64)
    transfer = filled(len(src) if record else 0, 0, np.int64)
    # Unsigned indices spare numba's check for negative ones.
    entry, parent, tree = (
        filled(count, 0, np.uint32),
        filled(count, 0, np.uint32),
        filled(count, 0, np.uint32),
    )
    mark, depth, copies = filled(count, -1, np.int32), filled(count, 0, np.int32), filled(count, 0, np.int32)
    flow, delay, number = (
        filled(count, 0, np.float64),
        filled(count, 0, np.float64),
        filled(count, 0, np.int64),
    )
    closed = filled(count, 0, np.float64)
    for node in range(count):  # np.where would take two seconds to compile
        closed[node] = 0.0 if forwards[node] else np.inf
    longest, total, transfers, first = 0.0, 0, 0, 0
    while first < len(src):
        source, last, size = np.uint32(src[first]), first, 0
        far, shut = table[row_of[source]], closed[source]
        mark[source], flow[source], copies[source], depth[source], delay[source] = first, 0.0, 0, 1, 0.0
        closed[source] = 0.0
        while last < len(src) and bundle[last] == bundle[first]:
            target = v = np.uint32(dst[last])
            if far[v] == FAR:
                return np.inf, 0, load, ends, route_start, transfer
            fresh, carried = size, weight[last]
            while mark[v] != first:
                low, high, here = np.uint64(in_start[v]), np.uint64(in_start[v + 1]), far[v]
                if high - low > 16:  # a wide switch is mostly entered straight from the sender
                    a, b = np.int64(low), np.int64(high) - 1
                    while a < b:
                        middle = (a + b) // 2
                        a, b = (middle + 1, b) if in_src[middle] < source else (a, middle)
                    if in_src[a] == source and length[a] == here:
                        low, high = np.uint64(a), np.uint64(a + 1)
                best, least = low, np.inf
                for link in range(low, high):
                    u = np.uint32(in_src[link])
                    busy = (load[link] + carried) * slowness[link] + closed[u]
                    busy += 1e100 * abs(far[u] + length[link] - here)  # a branch here is seldom foreseen
                    best, least = np.uint64(link) if busy < least else best, min(busy, least)
                mark[v], entry[v], parent[v], flow[v], copies[v] = first, best, in_src[best], 0.0, 0
                if forks[v]:
                    closed[v] = -1e50
                tree[size] = v
                size += 1
                v = parent[v]
            for i in range((size - fresh) // 2):  # parents before their children
                tree[fresh + i], tree[size - 1 - i] = tree[size - 1 - i], tree[fresh + i]
            flow[target] += carried
            copies[target] += 1
            ends[1, target] += carried
            ends[3, target] += 1
            last += 1
        closed[source] = shut
        for i in range(size):
            v = tree[i]
            depth[v], delay[v] = depth[parent[v]] + 1, delay[parent[v]] + latency[entry[v]]
            longest, total = max(longest, delay[v]), total + np.int64(depth[v]) * copies[v]
        for i in range(size - 1, -1, -1):
            v = tree[i]
            u = parent[v]
            load[entry[v]] += flow[v]
            if forks[u]:
                flow[u], copies[u], closed[u] = max(flow[u], flow[v]), max(copies[u], copies[v]), 0.0
            else:
                flow[u] += flow[v]
                copies[u] += copies[v]
        ends[0, source] += flow[source]
        ends[2, source] += copies[source]
        if record:
            number[source] = transfers
            transfers += copies[source]
            for i in range(size):
                v = tree[i]
                number[v] = number[parent[v]]
                if not forks[parent[v]]:
                    number[parent[v]] += copies[v]
            for message in range(first, last):
                v = np.uint32(dst[message])
                transfer[message] = number[v]
                number[v] += 1
                route_start[message + 1] = route_start[message] + depth[v]
                for place in range(route_start[message + 1] - 1, route_start[message] - 1, -1):
                    nodes[place] = v
                    v = parent[v]
        first = last
    return longest, total, load, ends, route_start, transfer
