"""One negotiation: the cheapest plan that the search finds for a given number of steps and slices."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Generic

import numpy as np

from solvers.budget import Budget
from solvers.negotiation.params import EngineParams
from solvers.negotiation.plan import PlanT
from solvers.negotiation.prices import PriceTable, Resources
from topologies.support.compiled import Floats

_SHAVING_PASSES = 4  # of one attempt
_NEGLIGIBLE = 1e-3  # an overload below this is rounding error


@dataclass(frozen=True)
class PricedPlan(Generic[PlanT]):
    """A `plan` with its `cost` in seconds, of which latency and messages are the `fixed` part.

    `work` is what went into it, in about nanoseconds of one core. A later negotiation can start from its
    `multipliers`, and `link_prices` has each link's mean price over the steps.
    """

    plan: PlanT
    cost: float
    fixed: float
    work: float
    multipliers: Floats
    link_prices: Floats


class Negotiation(Generic[PlanT]):
    """Rip up and reroute the chunks of `plan` under rising prices, and keep the cheapest state as `best`.

    It ends early once the cost is down to `goal` seconds, or `budget` expires. The given plan is left as it
    is.
    """

    def __init__(
        self, plan: PlanT, resources: Resources, goal: float, seed: int, budget: Budget, params: EngineParams
    ) -> None:
        plan = plan.copy()
        self.plan, self.goal, self.budget, self.params = plan, goal, budget, params
        self.seeds = np.random.default_rng(seed)
        self.table = PriceTable(resources, plan.columns, plan.slices, params)
        plan.add_loads(self.table.arrays)
        self.latency = float(plan.latencies().sum())
        self.best = plan.copy()
        self.cost = self.table.busy() + self.latency
        self.fixed = self.latency + self.table.message_time()
        self.work = 0.0

    def run(self, passes: int, multipliers: Floats | None = None) -> PricedPlan[PlanT]:
        """Spend about the work of `passes` full passes, from an earlier run's `multipliers` if given."""
        self.table.initialize(multipliers)
        floating = max(2, int(passes * self.params.floating_share))
        self._find_durations(floating)
        multipliers = self.table.multiplier.copy()
        self._meet_durations(passes - floating)
        prices = self.table.mean_prices(multipliers)
        return PricedPlan(self.best, self.cost, self.fixed, self.work, multipliers, prices)

    def shave(self, work: float) -> None:
        """Spend up to `work` on rerouting only the chunks on the busiest links.

        This suits a good plan that is too large for full passes.
        """
        table, params = self.table, self.params
        table.initialize(None)
        part = 0.5  # of the excess over the bound, which an attempt aims to remove
        while self.work < work and not self._over:
            before = self.cost
            table.fix_below_peaks(part)
            for _ in range(_SHAVING_PASSES):
                if not self._over:
                    self._pass(1.0, params.fixed_rate, everyone=False)
                if table.overload().sum() < _NEGLIGIBLE:
                    break
            if self.cost > before * (1 - params.tolerance / 2) and (part := part / 2) < 0.125:
                return

    @property
    def _over(self) -> bool:
        return self.cost <= self.goal or self.budget.expired

    def _find_durations(self, passes: int) -> None:
        """Let the durations float, under an ever steeper penalty, to learn how long each step should be."""
        time = self.budget.share(self.params.floating_share)
        for penalty_ramp in np.linspace(0, 1, passes).tolist():
            if not (self._over or time.expired):
                self._pass(penalty_ramp, 1.0, everyone=True)

    def _meet_durations(self, passes: int) -> None:
        """Fix the durations and push out the overloads, with about the work of `passes` full passes.

        Where that succeeds, shorten a step and go on. Where it stalls, lengthen steps: the more of them, the
        less work is left.
        """
        if self._over:
            return
        table, params = self.table, self.params
        table.reprice(1.0, 0.0)
        table.fix()
        each = self.plan.pass_work() + 3 * table.work
        allowed = self.work + max(passes, 6) * each
        patience = max(params.stall_work * (allowed - self.work), 0.7 * each)
        least, since = math.inf, self.work
        while self.work < allowed and not self._over:
            self._pass(1.0, params.fixed_rate, everyone=False)
            overload = table.overload().sum()
            if overload < _NEGLIGIBLE:
                if not table.shorten():
                    return
                least, since = math.inf, self.work
            elif overload < least:
                least, since = overload, self.work
            elif self.work - since > patience:
                table.relieve(0.4 * patience / max(allowed - self.work, patience))
                if table.durations[0].sum() * table.unit + self.latency > self.cost * (1 + 1e-6):
                    return
                least, since = math.inf, self.work

    def _pass(self, penalty_ramp: float, rate: float, *, everyone: bool) -> None:
        """Reprice, and reroute `everyone` or else the chunks on overloaded links."""
        table, plan = self.table, self.plan
        table.reprice(penalty_ramp, rate)
        noise = self.params.noise * table.typical_slope
        self.work += table.work
        self.work += plan.reroute(
            table.arrays, noise, everyone, self.params.imitation_rate, int(self.seeds.integers(2**62))
        )
        busy = table.busy()
        if busy + (0.0 if everyone or table.has_charges else self.latency) < self.cost:
            self.latency = float(plan.latencies().sum())
            if busy + self.latency < self.cost:
                self.best, self.cost = plan.copy(), busy + self.latency
                self.fixed = self.latency + table.message_time()
