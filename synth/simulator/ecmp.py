"""Equal-cost multi-path routing: each node hashes a transfer onto one of its next hops."""

from dataclasses import replace

import numpy as np

from synth.model.schedule import Schedule
from synth.model.ways import Ways
from topologies.support.compiled import Bools, Floats, Ints, compiled


def hashed(schedule: Schedule, seed: int) -> Schedule:
    """The schedule with each transfer on a path of fewest links. Switch trees keep their routes."""
    network, ways = schedule.problem.network, schedule.ways
    plain = np.flatnonzero(np.diff(ways.way_start)[schedule.way] == 1)
    route = ways.way_start[schedule.way[plain]]
    source, target = ways.senders[route], ways.receivers[route]
    order = np.argsort(target, kind="stable")
    given = int(np.diff(ways.route_start)[route].sum())  # no shortest path is longer than the given one
    backwards = network.reversed()
    stops, nodes = _walk(
        (network.out_start, network.dst),
        (backwards.out_start, backwards.dst),
        network.forwards,
        source[order],
        target[order],
        np.random.default_rng(seed).random(given),
    )
    way = schedule.way.copy()
    way[plain[order]] = len(ways) + np.arange(len(plain))
    return replace(schedule, ways=Ways.concatenate([ways, Ways.single(np.append(0, stops), nodes)]), way=way)


@compiled
def _walk(
    out: tuple[Ints, Ints],
    into: tuple[Ints, Ints],
    forwards: Bools,
    source: Ints,
    target: Ints,
    draws: Floats,
) -> tuple[Ints, Ints]:
    """Where each path ends in the list of their nodes, and that list. Equal targets are adjacent."""
    (out_start, successors), (in_start, predecessors) = out, into
    stops, nodes = np.empty(len(source), np.int64), np.empty(len(draws), np.int32)
    distance, queue = np.empty(len(forwards), np.int64), np.empty(len(forwards), np.int32)
    size = 0
    for t in range(len(source)):
        goal = target[t]
        if not t or goal != target[t - 1]:
            distance[:] = -1
            distance[goal], queue[0], seen, count = 0, goal, 0, 1
            while seen < count:
                node = queue[seen]
                seen += 1
                for other in predecessors[in_start[node] : in_start[node + 1]]:
                    if distance[other] < 0 and (forwards[node] or node == goal):
                        distance[other], queue[count] = distance[node] + 1, other
                        count += 1
        node = nodes[size] = source[t]
        size += 1
        while node != goal:
            count = 0
            for other in successors[out_start[node] : out_start[node + 1]]:
                if distance[other] == distance[node] - 1 and (forwards[other] or other == goal):
                    queue[count] = other
                    count += 1
            node = nodes[size] = queue[int(draws[size] * count)]
            size += 1
        stops[t] = size
    return stops, nodes[:size]
