"""Solve for one demand of each orbit of a group of automorphisms, and let the group give the rest.

Where chunks divide freely nothing is lost: the mean of an optimum's images is an optimum too.
"""

from __future__ import annotations

from functools import cached_property
from itertools import pairwise

import numpy as np

from synth.methods.exact.plans import Demands, PlanMove, Way
from synth.model.symmetry import Orbits
from topologies.support.compiled import Floats, Ints


class DemandFolding(Orbits):
    """The orbits of demands, and of resources: first the links, then each node's reducer."""

    def __init__(self, demands: Demands, images: Ints) -> None:
        super().__init__(demands.problem, images)
        self.demands, self.demand_images = demands, np.array([demands.images(nodes) for nodes in images])
        least = self.demand_images.min(axis=0)
        self.demand_leaders, self.demand_orbit = np.unique(least, return_inverse=True)
        self.demand_count = np.bincount(self.demand_orbit)
        self.reducer = self.reducer_orbit(np.arange(images.shape[1]))
        self.link_orbits = int(self.link_orbit.max()) + 1
        self.resource_count = np.bincount(np.r_[self.link_orbit, self.reducer])
        self._traced: dict[Way, tuple[list[int], float]] = {}

    @cached_property
    def link_images(self) -> Ints:
        """Where each element of the group takes each link."""
        network = self.problem.network
        return network.find_links(self.images[:, network.src], self.images[:, network.dst])

    @cached_property
    def seconds_per_byte(self) -> Floats:
        """The time that one resource of each orbit spends on a byte."""
        seconds = np.full(len(self.resource_count), self.problem.costs.busy_seconds(added_bytes=1.0))
        seconds[self.link_orbit] = 1 / self.problem.network.capacity
        return seconds

    @cached_property
    def _links(self) -> dict[tuple[int, int], int]:
        network = self.problem.network
        return {
            ends: link
            for link, ends in enumerate(zip(network.src.tolist(), network.dst.tolist(), strict=True))
        }

    def links(self, routes: Way) -> list[int]:
        """The links of a route or a switch tree, each once."""
        return list({self._links[ends] for route in routes for ends in pairwise(route)})

    def trace(self, move: PlanMove) -> tuple[list[int], float]:
        """The orbit of each resource that a move loads, and its latency."""
        if move.routes not in self._traced:
            latency = max(self.problem.network.latency[self.links((route,))].sum() for route in move.routes)
            self._traced[move.routes] = self.link_orbit[self.links(move.routes)].tolist(), float(latency)
        orbits, seconds = self._traced[move.routes]
        reducers = {route[-1] for route in move.routes} if move.reduces else ()
        return [*orbits, *(int(self.reducer[node]) for node in reducers)], seconds
