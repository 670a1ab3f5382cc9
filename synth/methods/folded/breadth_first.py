"""The journeys of the leaders' blocks, breadth first, as the representatives of a folded schedule."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from solvers.graph.layered import Chunks, Layers, ResourceGraph, balance
from synth.model.moves import Moves, assemble, join_trees
from synth.model.problem import Problem
from synth.model.schedule import Schedule
from synth.model.ways import Ways, distinct
from topologies.support.compiled import Ints, offsets, spans
from topologies.symmetry import FreeGroup

_PASSES = 4
_WORK = 2e8  # links priced, after which no further pass begins
_MOST_LINKS = 2**26  # in all routes


class NoRoute(Exception):
    """The levels leave a rank out, or the routes would be too long to list."""


@dataclass(frozen=True, eq=False)
class BreadthFirst:
    """Schedules in which each block goes to the ranks that are one route away, then two, and so on.

    With `levels`, which are partitions of the nodes from the coarsest to the finest, a block first enters
    each part of one level, and then spreads within those parts to the parts of the next.
    """

    problem: Problem
    generators: Ints
    levels: Sequence[Ints] = ()
    switch_trees: bool = False
    seed: int = 0

    def representatives(self, slices: int) -> Schedule:
        """A reduction is a broadcast run backwards on the reversed network, and an AllReduce is both."""
        tables: list[Ways] = []
        pattern, parts, steps = self.problem.pattern, [], 0
        for reduces in [True] * pattern.summed + [False] * (not pattern.inward):
            network = self.problem.network.reversed() if reduces else self.problem.network
            side = _Side(self, FreeGroup(network, self.problem.groups.ravel(), self.generators), slices)
            ways, moves = side.moves()
            last, before = int(moves.step.max()), sum(map(len, tables))
            step = steps + (last - moves.step if reduces else moves.step)
            parts.append(moves._replace(step=step, way=moves.way + before, reduces=moves.reduces | reduces))
            tables.append(ways.reversed() if reduces else ways)
            steps += last + 1
        moves = Moves._make(map(np.concatenate, zip(*parts, strict=True)))
        moves = moves.take(np.argsort(moves.start, kind="stable"))
        schedule = assemble(self.problem, slices, Ways.concatenate(tables), moves)
        used, way = np.unique(schedule.way, return_inverse=True)
        counts, route = schedule.ways.routes_of(used)
        return replace(schedule, ways=schedule.ways.select(route, counts), way=way.astype(np.int32))


@dataclass(frozen=True, eq=False)
class _Side:
    """What flows outwards from the owners of blocks, on the network of the `group`."""

    plan: BreadthFirst
    group: FreeGroup
    slices: int

    @cached_property
    def graph(self) -> ResourceGraph:
        network = self.group.network
        return ResourceGraph(network.out_start, network.src, network.dst, self.group.link_orbit)

    def moves(self) -> tuple[Ways, Moves]:
        """Each move is taken to the leader of its sender's orbit."""
        problem, group = self.plan.problem, self.group
        owned = list(self._chunks())
        balance(self.graph, 1 / group.orbit_capacity, [chunks for _, chunks, _ in owned], _PASSES, _WORK)
        columns = zip(
            *(self._routes(leader, chunks, slices) for leader, chunks, slices in owned), strict=True
        )
        lengths, nodes, step, owner, wanter, number = map(np.concatenate, columns)
        route_start = offsets(lengths)
        sender = nodes[route_start[:-1]]
        leader = group.leader[sender]
        nodes = group.carried(nodes, sender.repeat(lengths), leader.repeat(lengths))
        block = problem.position_of[group.carried(owner, sender, leader)].astype(np.int64)
        if problem.pattern.unicast:
            block = block * problem.n + problem.position_of[group.carried(wanter, sender, leader)]
        examples, way = distinct(route_start, nodes)
        routes, chunk = Ways.single(route_start, nodes).select(examples), block * self.slices + number
        moves = Moves(step, way.astype(np.int64), np.zeros(len(way), bool), chunk, chunk + 1)
        if not self.plan.switch_trees:
            return routes, moves
        inner = np.diff(routes.route_start) - 1
        stem = distinct(offsets(inner), routes.nodes[spans(routes.route_start[:-1], inner)])[1]
        forks = group.network.multicast[routes.nodes[routes.route_start[1:] - 2]]
        return join_trees(routes, moves, np.where(forks, stem, -1)[way])

    def _chunks(self) -> Iterator[tuple[int, Chunks, Ints]]:
        """For each level and leader: the leader, its chunks with their targets, and their slices."""
        problem, network = self.plan.problem, self.group.network
        nodes, rng = np.arange(len(network.ids)), np.random.default_rng(self.plan.seed)
        holders = {int(leader): np.array([leader]) for leader in self.group.leaders}
        first_step, room, unicast = 0, _MOST_LINKS, problem.pattern.unicast
        for outer, inner in pairwise([0 * nodes, *self.plan.levels, nodes]):
            usable, steps = outer[network.src] == outer[network.dst], 0
            for leader, held in holders.items():
                member = problem.group_of == problem.group_of[leader]
                passable = network.forwards if unicast else network.forwards & ~member
                layers = Layers.of(self.graph, usable, passable, np.where(member, inner, -1), held)
                holders[leader] = np.flatnonzero(member & (layers.step >= 0))
                if len(holders[leader]) < len(np.unique(inner[member])):
                    raise NoRoute
                target = np.flatnonzero(member & (layers.step > 0))
                longest = int((layers.depth if unicast else layers.hops)[target].max(initial=0))
                if (room := room - len(target) * self.slices * longest) < 0:
                    raise NoRoute
                place, number = np.divmod(rng.permutation(len(target) * self.slices), self.slices)
                origins, route = (
                    nodes == leader if unicast else member,
                    np.full((len(place), longest), -1, np.int32),
                )
                yield leader, Chunks(layers, origins, target[place], route, first_step), number
                steps = max(steps, int(layers.step[target].max(initial=0)))
            first_step += steps

    def _routes(self, leader: int, chunks: Chunks, number: Ints) -> tuple[Ints, ...]:
        """Cut the journeys into routes of one step each: their lengths, nodes, steps, and chunks."""
        src, dst, forwards = self.graph.src, self.graph.dst, chunks.route[:, ::-1]
        link = forwards[forwards >= 0]
        begins = np.flatnonzero(chunks.layers.hops[dst[link]] == 1)
        chunk = np.arange(len(number)).repeat((forwards >= 0).sum(axis=1))[begins]
        return (
            np.diff(begins, append=len(link)) + 1,
            np.insert(dst[link], begins, src[link[begins]]),
            chunks.first_step + chunks.layers.step[dst[link[begins]]] - 1,
            np.full(len(begins), leader),
            chunks.target[chunk],
            number[chunk],
        )
