"""What all formulations of one search share: the folded problem, its resources, and which costs matter."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from solvers.budget import Budget
from solvers.negotiation.params import EngineParams
from solvers.negotiation.prices import Resources
from synth.bounds import Bound
from synth.checks.certificate import bandwidth_term
from synth.methods.engine.backbone import Backbones, subnetwork
from synth.methods.engine.folding import Folding
from synth.model.cost import cost
from synth.model.limits import Limits
from synth.model.problem import Problem
from synth.model.schedule import Schedule
from synth.model.ways import RouteFunction
from topologies.support.compiled import Bools, Floats, Ints

_UNITS = 50_000  # that a typical link carries within the bound


@dataclass(frozen=True, eq=False)
class Setting:
    folding: Folding
    proof: Bound
    params: EngineParams
    seed: int
    routes: RouteFunction | None = None
    budget: Budget = field(default_factory=Budget)
    limits: Limits = field(default_factory=Limits)
    effort: float = 1.0

    @property
    def problem(self) -> Problem:
        return self.proof.problem

    @property
    def bound(self) -> float:
        """The lower bound without the launch time."""
        return max(self.proof.value - self.problem.costs.launch_time, self.proof.terms.bandwidth)

    @property
    def is_large(self) -> bool:
        return self.problem.deliveries >= self.params.large_deliveries

    @property
    def max_slices(self) -> int:
        problem, params = self.problem, self.params
        slices = min(max(1, params.max_moves // problem.moves), params.max_slices[problem.collective.rooted])
        return min(self.limits.slices or slices, slices)

    def cost(self, schedule: Schedule) -> float:
        """The seconds of a schedule without the launch time."""
        return cost(schedule) - self.problem.costs.launch_time

    @cached_property
    def backbones(self) -> Backbones:
        return Backbones.of(self.problem, self.params.backbone_slack)

    @cached_property
    def block(self) -> float:
        """The bytes of the largest block that moves. A list of blocks is counted in far smaller units."""
        if self.problem.listed:
            return self.proof.terms.bandwidth * float(np.median(self.problem.network.capacity)) / _UNITS
        sizes = self.problem.sizes
        return float(
            self.problem.pattern.block_bytes[0]
            if sizes is None
            else (sizes - np.diag(sizes.diagonal())).max()
        )

    @cached_property
    def blocks(self) -> tuple[Ints, Ints, Ints, Floats]:
        """For AlltoAll: the senders, where each one's blocks start, and each block's receiver and amount."""
        problem = self.problem
        senders = self.folding.leaders(problem.groups.ravel())
        sizes = problem.pattern.between(problem.position_of[senders]).copy()
        sizes[np.arange(len(senders)), problem.position_of[senders]] = 0
        sender, receiver = np.nonzero(sizes)
        first = np.searchsorted(sender, np.arange(len(senders) + 1))
        return senders, first, np.ascontiguousarray(receiver), sizes[sender, receiver] / self.block

    @cached_property
    def resources(self) -> Resources:
        """One resource for each orbit of links, and of reducers. A use stands for one by each element."""
        problem, orbit, elements = self.problem, self.folding.link_orbit, len(self.folding.images)
        seconds = self.block * elements / np.bincount(orbit, problem.network.capacity)
        share = np.bincount(orbit, self.proof.prices * problem.network.capacity) + 1e-300
        if problem.pattern.summed and problem.costs.gamma:
            seconds = np.append(seconds, np.full(len(self.folding.ranks), self.block * problem.costs.gamma))
        optional = np.bincount(orbit, self.backbones.fast) == 0
        terms = self.proof.terms
        return Resources(seconds, share / share.sum(), optional, terms.bandwidth, self.bound)

    def keeps_bound(self, links: Bools) -> bool:
        """Whether the prices prove no more without the other links. A large problem is not checked."""
        problem, proof = self.problem, self.proof
        if links.all() or self.is_large:
            return True
        fewer = replace(problem, network=subnetwork(problem.network, links))
        return bandwidth_term(fewer, proof.prices[links]) <= proof.terms.bandwidth * (1 + self.params.simpler)

    @property
    def prices_messages(self) -> bool:
        """Whether a few messages for each link would be a noticeable part of the cost."""
        return self.problem.costs.overhead * self.params.charge_count > self.params.min_gain * self.bound

    def prices_latency(self, latencies: Floats) -> bool:
        """The same for the latency of a few steps, given the distinct latencies of the routes."""
        avoidable = latencies[-1] - latencies[0]
        return bool(avoidable * self.params.charge_count > self.params.min_gain * self.bound)

    def link_prices(self, prices: Floats) -> Floats:
        """What a chunk pays on each link, given the mean price of each orbit. No link is free."""
        network = self.problem.network
        price = prices[self.folding.link_orbit] / prices.max()
        slowness = np.median(network.capacity[self.backbones.fast]) / network.capacity
        delay = network.latency / max(
            float(np.median(network.latency[self.backbones.fast])), 1e-5 * self.bound
        )
        return price + self.params.route_cost * (price.mean() + 1e-6) * np.maximum(slowness, delay)
