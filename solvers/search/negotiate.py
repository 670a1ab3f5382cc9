"""One rung of the search: the cheapest plan for a given number of steps and slices."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from solvers.budget import Budget
from solvers.search.ledger import Ledger, Resources
from solvers.search.paths import Paths
from solvers.search.trees import Trees
from topologies.compiled import Floats

Plan = TypeVar("Plan", Trees, Paths)

_NOISE = 0.04  # of a typical slope: it breaks ties, so that room drifts to where it is needed
_CALM = 0.1  # under fixed levels, the part of the chunks in no overload that a sweep still visits
_PATIENCE = 0.07  # the part of the work under fixed levels after which a stall widens steps


@dataclass(frozen=True)
class Found(Generic[Plan]):
    """A plan, its cost in seconds, the part of that which is latency, and the work that went into it."""

    plan: Plan
    cost: float
    delay: float
    work: float
    multipliers: Floats


def negotiate(
    plan: Plan,
    resources: Resources,
    sweeps: int,
    goal: float,
    seed: int,
    budget: Budget,
    multipliers: Floats | None,
) -> Found[Plan]:
    """Change `plan` for about the work of `sweeps` full sweeps, or until its cost is down to `goal`."""
    talks = _Talks(plan, resources, goal, seed, budget)
    talks.ledger.open(multipliers)
    free = max(2, int(sweeps * 0.55))
    talks.find_levels(free)
    multipliers = talks.ledger.multiplier.copy()
    talks.meet_levels(sweeps - free)
    return Found(talks.best, talks.cost, float(talks.best.latencies().sum()), talks.work, multipliers)


class _Talks(Generic[Plan]):
    """A plan that answers a ledger's prices, and the best that it has been."""

    def __init__(self, plan: Plan, resources: Resources, goal: float, seed: int, budget: Budget) -> None:
        self.plan: Plan = plan
        self.goal, self.budget = goal, budget
        self.seeds = np.random.default_rng(seed)
        self.ledger = Ledger(resources, plan.steps, plan.slices)
        plan.enter(self.ledger.book)
        self.latency = float(plan.latencies().sum())
        self.best: Plan = plan.copy()
        self.cost = float(self.ledger.peaks().sum()) + self.latency
        self.work, self.pricing = 0.0, 100_000 + 40 * self.ledger.multiplier.size

    @property
    def over(self) -> bool:
        return self.cost <= self.goal or self.budget.expired

    def find_levels(self, sweeps: int) -> None:
        """Let the levels float, under ever steeper prices, to learn how long each step should be."""
        time = self.budget.share(0.6)  # levels that are never met are worth nothing
        for firmness in np.linspace(0, 1, sweeps):
            if not (self.over or time.expired):
                self._sweep(firmness, 1.0, 1.0)

    def meet_levels(self, sweeps: int) -> None:
        """Fix the levels and push out the overloads. Where that succeeds, narrow a step and go on.

        Where it stalls, widen steps: the more of them, the less work is left.
        """
        if self.over:
            return
        ledger = self.ledger
        ledger.reprice(1.0, 0.0)
        ledger.fix()
        each = self.plan.work + 3 * self.pricing
        allowed = self.work + max(sweeps, 6) * each
        patience = max(_PATIENCE * (allowed - self.work), 0.7 * each)
        least, since = math.inf, self.work
        while self.work < allowed and not self.over:
            self._sweep(1.0, 0.15, _CALM)
            overload = ledger.overload()
            if overload.sum() < 1e-3:
                if not ledger.narrow():
                    return
                least, since = math.inf, self.work
            elif overload.sum() < 0.9 * least:
                least, since = overload.sum(), self.work
            elif self.work - since > patience:
                ledger.relieve(0.4 * patience / max(allowed - self.work, patience))
                if ledger.levels[0].sum() * ledger.unit + self.latency > self.cost * (1 + 1e-6):
                    return
                least, since = math.inf, self.work

    def _sweep(self, firmness: float, rate: float, calm: float) -> None:
        ledger, plan = self.ledger, self.plan
        ledger.reprice(firmness, rate)
        noise = _NOISE * ledger.typical_slope
        self.work += self.pricing
        self.work += plan.sweep(ledger.book, noise, calm, int(self.seeds.integers(2**62)))
        busy = float(ledger.peaks().sum())
        if busy + (0.0 if calm == 1 else self.latency) < self.cost:
            self.latency = float(plan.latencies().sum())
            if busy + self.latency < self.cost:
                self.best, self.cost = plan.copy(), busy + self.latency
