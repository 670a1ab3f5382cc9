"""The least bandwidth term within K steps where chunks divide freely: an LP over plans.

Column generation solves it. The duals are a price for each link and step, which `Pricer` answers with cheaper
plans, until there are none and the prices are the proof.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from solvers.budget import Budget
from solvers.exact.mixing import Column, Mix, mix
from synth.bounds import Bound
from synth.certificate.timed.hops import ROUNDING, Hops
from synth.exact.folding import Folding, large_group
from synth.exact.plans import Demands, Served
from synth.exact.pricing import Pricer
from synth.exact.proofs import StepBound
from synth.problem import Collective
from synth.schedule import Schedule
from topologies.compiled import Floats, Ints

EQUAL = 1e-9  # the part by which two times may differ and be the same

_MOST_START_MOVES = 60_000
_PATIENCE = 80  # rounds in which neither the value nor the estimate of its bound moves
_SMOOTHING = 0.8, 0.4, 0.0  # the weights of the best prices so far against the LP's, tried in turn


@dataclass(frozen=True, eq=False)
class Packing:
    """Plans with their shares. `value` is their bandwidth term, and if asked for their reduction term too.

    `latencies` is that of each step's slowest route. `prices` are candidates for the proof, best first.
    It is `settled` if the search ended for lack of better plans.
    """

    value: float
    shares: dict[Served, float]
    latencies: Floats
    caps: tuple[float, ...]
    prices: tuple[Floats, ...]
    settled: bool

    @property
    def cost(self) -> float:
        """All terms but overhead."""
        return self.value + float(self.latencies.sum())


class _Traced(NamedTuple):
    step: Ints
    resource: Ints
    latencies: Floats


class Packer:
    """Solves the LP for one problem under any caps. The plans of each answer help with the next."""

    def __init__(self, bound: Bound, seed: int) -> None:
        self.bound, self.problem = bound, bound.problem
        self.folding = Folding(Demands(self.problem), large_group(self.problem))
        self.dice = np.random.default_rng(seed)
        self.pool: dict[Served, _Traced] = {}

    def offer(self, schedule: Schedule) -> None:
        """Let later searches start from a schedule's plans."""
        self.keep(served for served, _ in self.folding.demands.plans(schedule, _MOST_START_MOVES))

    def keep(self, plans: Iterable[Served]) -> None:
        self.pool |= {served: self.trace(served) for served in plans if served not in self.pool}

    def trace(self, served: Served) -> _Traced:
        steps, resources, latencies = [], [], [0.0] * (served[1][-1].step + 1)
        for move in served[1]:
            used, latency = self.folding.trace(move)
            steps += [move.step] * len(used)
            resources += used
            latencies[move.step] = max(latencies[move.step], latency)
        return _Traced(np.array(steps), np.array(resources), np.array(latencies))

    def pack(
        self, caps: tuple[float, ...], budget: Budget, *, adding: bool = False, ceiling: float = math.inf
    ) -> Packing | None:
        """The best mixture found whose step t has no route slower than `caps[t]`, if any.

        With `adding` the reduction term counts too. The search ends early once it seems that nothing stays
        under `ceiling`.
        """
        packing = _Search(self, caps, adding and self.problem.collective.adds).run(ceiling, budget)
        if packing:
            self.keep(packing.shares)
        return packing

    def proof(self, caps: tuple[float, ...], packing: Packing | None = None) -> StepBound:
        """The best bound that a packing's prices, or the steady prices in every step, prove."""
        steady = np.tile(self.bound.prices, (len(caps), 1))
        proofs = []
        for prices in (*(packing.prices if packing else ()), steady):
            proofs.append(StepBound(self.problem, prices, caps))
            if packing and proofs[-1].bandwidth >= packing.value * (1 - EQUAL):
                break
        return max(proofs, key=lambda proof: proof.bandwidth)


class _Search:
    """One LP. It has a row for each step and orbit of resources, and its times are multiples of `unit`."""

    def __init__(self, packer: Packer, caps: tuple[float, ...], adding: bool) -> None:
        self.packer, self.caps, self.folding = packer, caps, packer.folding
        folding, terms = self.folding, packer.bound.terms
        self.width = len(folding.resource_count) if adding else folding.link_orbits
        is_adder = np.arange(self.width) >= folding.link_orbits
        self.meter = (2 * np.arange(len(caps))[:, None] + is_adder).ravel()
        self.unit, self.floor = terms.bandwidth, 1 + adding * terms.reduction / terms.bandwidth
        self.load = (folding.seconds_per_byte / folding.resource_count / self.unit)[: self.width]
        self.columns: dict[tuple[int, bytes, bytes], tuple[Served, Column]] = {}
        # The best prices so far, and the least that a known plan for each demand pays under them.
        self.centre, self.paid = self._first_prices(), np.zeros(len(folding.leaders))

    @property
    def estimate(self) -> float:
        """The bound that the best prices prove, if no plan is cheaper than those known."""
        return float(self.paid.sum())

    def run(self, ceiling: float, budget: Budget) -> Packing | None:
        for served, traced in self.packer.pool.items():
            steps = len(traced.latencies)
            if (
                steps <= len(self.caps)
                and (traced.latencies <= np.array(self.caps[:steps]) * (1 + ROUNDING)).all()
            ):
                self._add(served, self._column(served, traced))
        demands = len(self.folding.leaders)
        for thorough in (False, True)[: 1 + (self.packer.problem.collective is Collective.ALLREDUCE)]:
            for served, column in self._offers(self.centre, thorough, budget):
                self._add(served, column)
            if len({column.demand for _, column in self.columns.values()}) == demands:
                break
        else:
            return None
        best: tuple[list[Served], Mix] | None = None
        gap, idle = math.inf, 0
        while (
            mixed := mix([column for _, column in self.columns.values()], self.meter, demands, budget)
        ) and idle < _PATIENCE:
            best = [served for served, _ in self.columns.values()], mixed
            if mixed.value <= self.floor * (1 + EQUAL / 10) or self.estimate * self.unit > ceiling * (
                1 + 1e-6
            ):
                break
            self._prune(mixed)
            if not self._extend(mixed, budget):
                break
            left = mixed.value - self.estimate
            gap, idle = (left, 0) if left < gap - 1e-3 * abs(left) else (gap, idle + 1)
        return best and self._packing(*best)

    def _first_prices(self) -> Floats:
        """The steady prices, with a little on every resource, so that no route is long without a reason."""
        network, orbit = self.packer.problem.network, self.folding.link_orbit
        steady = np.bincount(orbit, self.packer.bound.prices * network.capacity, self.width)
        even = self.folding.resource_count[: self.width]
        prices = np.tile(steady / steady.sum() + 0.01 * even / even.sum(), len(self.caps))
        return prices / np.bincount(self.meter, prices)[self.meter]

    def _extend(self, mixed: Mix, budget: Budget) -> bool:
        """Add plans that the duals call for. Prices near the best so far find better ones than the duals do."""
        for weight, thorough in (*((weight, False) for weight in _SMOOTHING), (0.5, True), (0.0, True)):
            before = len(self.columns)
            for served, column in self._offers(
                weight * self.centre + (1 - weight) * mixed.prices, thorough, budget
            ):
                if mixed.prices[column.rows] @ column.loads < mixed.fares[column.demand] - EQUAL / 100:
                    self._add(served, column)
            if len(self.columns) > before:
                return True
        return False

    def _offers(self, prices: Floats, thorough: bool, budget: Budget) -> list[tuple[Served, Column]]:
        """Cheap plans under these prices. Were they the cheapest, what they pay would be a bound."""
        offers = [
            (served, self._column(served, self.packer.trace(served)))
            for served in self._plans(prices, thorough, budget)
        ]
        paid = np.full(len(self.folding.leaders), np.inf)
        for _, column in (*offers, *self.columns.values()):
            paid[column.demand] = min(paid[column.demand], prices[column.rows] @ column.loads)
        if self.estimate <= paid.sum() < np.inf:
            self.centre, self.paid = prices, paid
        return offers

    def _plans(self, prices: Floats, thorough: bool, budget: Budget) -> Iterator[Served]:
        folding, problem = self.folding, self.packer.problem
        per_byte = self._per_byte(prices)
        leaders = folding.leaders
        for number in np.unique(folding.demands.group[leaders]):
            group = problem.groups[number]
            hops = Hops(
                problem.network,
                group,
                np.ascontiguousarray(per_byte[:, folding.link_orbit]),
                np.array(self.caps),
            )
            pricer = Pricer(hops, per_byte[:, folding.node_orbit[group]], thorough, self.packer.dice, budget)
            for served in pricer.plans(folding.demands, leaders[folding.demands.group[leaders] == number]):
                if budget.expired:
                    return
                yield served

    def _per_byte(self, prices: Floats) -> Floats:
        """The price of a byte on one resource of each orbit, in each step."""
        per_byte = np.zeros((len(self.caps), len(self.folding.resource_count)))
        per_byte[:, : self.width] = prices.reshape(-1, self.width) * self.load
        return per_byte

    def _column(self, served: Served, traced: _Traced) -> Column:
        orbit = int(self.folding.demand_orbit[served[0]])
        size = self.folding.demands.bytes[served[0]] * self.folding.demand_count[orbit]
        used = (traced.step * self.width + traced.resource)[traced.resource < self.width]
        rows, counts = np.unique(used, return_counts=True)
        return Column(orbit, rows, counts * size * self.load[rows % self.width])

    def _add(self, served: Served, column: Column) -> None:
        self.columns.setdefault(
            (column.demand, column.rows.tobytes(), column.loads.tobytes()), (served, column)
        )
        self.paid[column.demand] = min(self.paid[column.demand], self.centre[column.rows] @ column.loads)

    def _prune(self, mixed: Mix) -> None:
        """Keep the LP small: drop the unused columns that the duals like least."""
        room = 3 * (len(self.meter) + len(mixed.fares)) // 2 + 40
        if len(self.columns) > 3 * room // 2:
            entries = list(self.columns.items())
            excess = np.array(
                [mixed.prices[c.rows] @ c.loads - mixed.fares[c.demand] for _, (_, c) in entries]
            )
            kept = np.argsort(np.where(mixed.shares > 0, -1, excess), kind="stable")[:room]
            self.columns = dict(entries[number] for number in np.sort(kept))

    def _packing(self, plans: list[Served], mixed: Mix) -> Packing:
        shares = {
            served: float(share) for served, share in zip(plans, mixed.shares, strict=True) if share > 1e-12
        }
        latencies = np.zeros(len(self.caps))
        for served in shares:
            own = self.packer.trace(served).latencies
            latencies[: len(own)] = np.maximum(latencies[: len(own)], own)
        prices = tuple(
            self._per_byte(rows)[:, self.folding.link_orbit] for rows in (mixed.prices, self.centre)
        )
        settled = mixed.value <= max(self.floor, self.estimate) * (1 + 1e-7)
        return Packing(mixed.value * self.unit, shares, latencies, self.caps, prices, settled)
