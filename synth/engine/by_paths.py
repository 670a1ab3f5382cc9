"""AlltoAll posed as timed paths, and the way back to a schedule."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from solvers.search.paths import Demands, Paths
from synth.assemble import assemble
from synth.engine.folding import Folding
from synth.schedule import Schedule, Ways
from topologies.compiled import Ints, compiled


class PathModel:
    """The blocks that the leaders of a folding must send."""

    def __init__(self, folding: Folding) -> None:
        self.folding = folding
        problem = folding.problem
        senders = folding.leaders(problem.groups.ravel())
        position = problem.position_of[senders]
        sizes = problem.block_bytes.reshape(problem.n, problem.n)[position]
        sizes[np.arange(len(senders)), position] = 0
        sender, receiver = np.nonzero(sizes)
        self.block = float(sizes.max())
        self.demands = Demands(
            folding.graph(problem.network),
            folding.link_orbit,
            problem.network.latency,
            senders.astype(np.int64),
            np.searchsorted(sender, np.arange(len(senders) + 1)),
            problem.groups[problem.group_of[senders[sender]], receiver].astype(np.int32),
            sizes[sender, receiver] / self.block,
        )

    @cached_property
    def first_plan(self) -> Paths:
        return Paths.unrouted(self.demands)

    def schedule(self, paths: Paths) -> Schedule:
        problem, images = self.folding.problem, self.folding.images
        graph, demands = self.demands.graph, self.demands
        route_start, nodes, block, piece, step, leg = _legs(graph.src, graph.dst, paths.slots, paths.steps)
        routes = len(route_start) - 1
        copies = np.arange(len(images))[:, None]
        ways = Ways(
            np.arange(len(images) * routes + 1),
            np.append(route_start[:-1] + copies * len(nodes), len(images) * len(nodes)),
            images.take(nodes, axis=1).ravel(),
        )
        position = problem.position_of[images]
        sender = np.repeat(demands.senders, np.diff(demands.first))
        pair = position[:, sender[block]].astype(np.int64) * problem.n + position[:, demands.receiver[block]]
        chunk = (pair * paths.slices + piece).ravel()
        way, step = (leg + copies * routes).ravel(), np.tile(step, len(images))
        return assemble(problem, paths.slices, ways, step, way, np.zeros(len(way), bool), chunk, chunk + 1)


@compiled
def _legs(src: Ints, dst: Ints, slots: Ints, steps: int) -> tuple[Ints, Ints, Ints, Ints, Ints, Ints]:
    """Cut the paths where they rest: the distinct routes, then each move's block, slice, step and route."""
    links = count = 0
    for block in range(slots.shape[0]):
        for piece in range(slots.shape[1]):
            now = -1
            for slot in slots[block, piece]:
                if slot >= 0:
                    links, count, now = links + 1, count + (slot % steps != now), slot % steps
    route_start, nodes = np.zeros(count + 1, np.int64), np.empty(links + count, np.int32)
    moves = np.empty((4, count), np.int32)
    table = np.full(2 * count + 1, -1, np.int32)  # routes by hash, with linear probing
    routes = move = 0
    for block in range(slots.shape[0]):
        for piece in range(slots.shape[1]):
            path = slots[block, piece]
            k = len(path) - 1
            while path[k] < 0:
                k -= 1
            while k >= 0:
                now, begin = path[k] % steps, route_start[routes]
                nodes[begin] = src[path[k] // steps]
                end, key = begin + 1, 0
                while k >= 0 and path[k] % steps == now:
                    nodes[end] = dst[path[k] // steps]
                    key = (key * 1000003 + (path[k] // steps + 1) * 2654435761) % len(table)
                    end, k = end + 1, k - 1
                while table[key] >= 0:
                    known = table[key]
                    same = route_start[known + 1] - route_start[known] == end - begin
                    for j in range(end - begin):
                        same = same and nodes[route_start[known] + j] == nodes[begin + j]
                    if same:
                        break
                    key = (key + 1) % len(table)
                if table[key] < 0:
                    table[key], route_start[routes + 1] = routes, end
                    routes += 1
                moves[0, move], moves[1, move], moves[2, move], moves[3, move] = block, piece, now, table[key]
                move += 1
    return route_start[: routes + 1], nodes[: route_start[routes]], moves[0], moves[1], moves[2], moves[3]
