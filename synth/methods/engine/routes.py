"""Candidate routes into the leaders of a folding. Their images serve all other ranks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from solvers.negotiation.candidates import sample_routes
from solvers.negotiation.priced_routes import priced_routes
from synth.methods.engine.backbone import subnetwork
from synth.methods.engine.folding import Folding
from synth.model.schedule import Schedule
from synth.model.ways import RouteFunction, Ways, distinct
from topologies.support.compiled import Bools, Floats, Ints


class CandidateRoutes(NamedTuple):
    """Route r leads into leader `owner[r] % leaders` on side `owner[r] // leaders`, the most useful first.

    On a side that reduces, a route is listed backwards: from the receiver of the sum to its sender.
    """

    owner: Ints
    ways: Ways

    @classmethod
    def sample(cls, folding: Folding, links: Bools, passing: bool, quota: int, seed: int) -> CandidateRoutes:
        """About `quota` routes over `links` into each leader. Only with `passing` do they pass its group."""
        problem, leaders, parts = folding.problem, folding.ranks, []
        network = problem.network if links.all() else subnetwork(problem.network, links)
        for side, reduces in enumerate(sides(folding)):
            seen = network.reversed() if reduces else network
            owner, start, taken = sample_routes(folding.graph(seen), leaders, problem.n, quota, passing, seed)
            nodes = np.insert(seen.dst[taken], start[:-1], seen.src[taken[start[:-1]]])
            parts.append(cls(side * len(leaders) + owner, Ways.single(start + np.arange(len(start)), nodes)))
        return cls.joined(parts)

    @classmethod
    def given(cls, folding: Folding, routes: RouteFunction) -> CandidateRoutes:
        """The one route that is allowed between each pair of ranks of a group, the shortest first."""
        problem, leaders, parts = folding.problem, folding.ranks, []
        owner, others = (
            np.arange(len(leaders)).repeat(problem.n),
            problem.groups[problem.group_of[leaders]].ravel(),
        )
        owner, others = owner[others != leaders[owner]], others[others != leaders[owner]]
        for side, reduces in enumerate(sides(folding)):
            ways = routes(leaders[owner], others).reversed() if reduces else routes(others, leaders[owner])
            lengths = np.diff(ways.route_start)
            order = np.lexsort((lengths, owner))
            parts.append(cls(side * len(leaders) + owner, ways).only(order[lengths[order] > 0]))
        return cls.joined(parts)

    @classmethod
    def of(cls, folding: Folding, schedule: Schedule) -> CandidateRoutes:
        """The routes of a schedule, on the side of their operation. Every rank must be a leader."""
        counts, route = schedule.ways.routes_of(schedule.way)
        parts, leaders = [], folding.ranks
        for side, reduces in enumerate(sides(folding)):
            ways = schedule.ways.select(np.unique(route[schedule.reduces.repeat(counts) == reduces]))
            ways = ways.reversed() if reduces else ways
            parts.append(cls(side * len(leaders) + np.searchsorted(leaders, ways.receivers), ways))
        routes = cls.joined(parts)
        return routes.only(routes.distinct(len(leaders)))

    @classmethod
    def cheapest(
        cls, folding: Folding, price: Floats, passing: bool, shape: tuple[int, int], seed: int
    ) -> CandidateRoutes:
        """The cheapest routes into each leader, at a `price` for each link.

        `shape` is the number of rounds, and of the senders that each round finds routes from. Only with
        `passing` may a route pass through the group's ranks.
        """
        network, leaders, parts = folding.problem.network, folding.ranks, []
        for side, reduces in enumerate(sides(folding)):
            turned = network if reduces else network.reversed()
            prices = price if reduces else price[network.find_links(turned.dst, turned.src)]
            owner, start, nodes = priced_routes(folding.graph(turned), prices, leaders, *shape, passing, seed)
            parts.append(cls(side * len(leaders) + owner, Ways.single(start, nodes.astype(np.int32))))
        return cls.joined(parts)

    @classmethod
    def joined(cls, parts: Sequence[CandidateRoutes]) -> CandidateRoutes:
        return cls(np.concatenate([part.owner for part in parts]), Ways.concatenate([p.ways for p in parts]))

    def only(self, kept: Ints) -> CandidateRoutes:
        return CandidateRoutes(self.owner[kept], self.ways.select(kept))

    def distinct(self, side_size: int) -> Ints:
        """The index of the first of each distinct route, by owner. Each side has `side_size` owners."""
        start = self.ways.route_start
        tagged = self.ways.nodes * 2 + (self.owner // side_size).repeat(np.diff(start))
        first = distinct(start, tagged)[0]
        return first[np.argsort(self.owner[first], kind="stable")]


def sides(folding: Folding) -> list[bool]:
    """For each side of a chunk's trees, whether it reduces. An AllReduce broadcasts on side 0."""
    pattern = folding.problem.pattern
    reduces = [] if pattern.inward else [False]
    return [*reduces, True] if pattern.summed else reduces
