"""One rung of the search: the cheapest plan for a given number of steps and slices."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from solvers.budget import Budget
from solvers.search.ledger import T, Ledger, Resources
from solvers.search.paths import Paths
from solvers.search.trees import Trees

Plan = TypeVar("Plan", Trees, Paths)


@dataclass(frozen=True)
class Found(Generic[Plan]):
    """A plan, its cost in seconds, the part of that which is latency, and the work that went into it."""

    plan: Plan
    cost: float
    delay: float
    work: float


def negotiate(
    plan: Plan, resources: Resources, sweeps: int, goal: float, seed: int, budget: Budget
) -> Found[Plan]:
    """Change `plan` for about the work of `sweeps` full sweeps, or until its cost is down to `goal`."""
    talks = _Talks(plan, resources, goal, seed, budget)
    depth = max(1.0, float(talks.ledger.peaks().mean()) / talks.ledger.unit)  # chunks per link and step
    firm = T("B1", 1.5) / math.sqrt(depth)
    talks.find_levels(np.geomspace(T("B0", 1) / depth, firm, max(1, int(sweeps * T("FREE", 0.45)))))
    talks.meet_levels(firm, sweeps * plan.work)
    if T("V", 0):
        print(
            f"  K={plan.steps} s={plan.slices} sweeps={sweeps} lev={(talks.ledger.levels.sum() * talks.ledger.unit + talks.latency) / goal:.4f} over={talks.ledger.overload().sum():.1f} cost={talks.cost / goal:.4f} lat={talks.latency / goal:.4f} work={talks.work / 1e9:.2f}"
        )
    return Found(talks.best, talks.cost, float(talks.best.latencies().sum()), talks.work)


class _Talks(Generic[Plan]):
    """A plan that answers a ledger's prices, and the best that it has been."""

    def __init__(self, plan: Plan, resources: Resources, goal: float, seed: int, budget: Budget) -> None:
        self.plan: Plan = plan
        self.goal, self.budget = goal, budget
        self.seeds = np.random.default_rng(seed)
        self.ledger = Ledger(resources, plan.steps, plan.slices)
        plan.enter(self.ledger.book)
        self.ledger.open()
        self.latency = float(plan.latencies().sum())
        self.best: Plan = plan.copy()
        self.cost = float(self.ledger.peaks().sum()) + self.latency
        self.work = 0.0

    @property
    def over(self) -> bool:
        return self.cost <= self.goal or self.budget.expired

    def find_levels(self, stiffnesses: np.ndarray) -> None:
        """Let the levels float, under ever steeper prices, to learn how long each step should be."""
        for stiffness in stiffnesses:
            if not self.over:
                self._sweep(stiffness, T("K1", 0.6), 1.0)

    def meet_levels(self, stiffness: float, allowed: float) -> None:
        """Fix the levels and push out the overloads. Where that stalls, widen the steps under most pressure."""
        if self.over:
            return
        ledger = self.ledger
        ledger.reprice(stiffness, 0.0)
        ledger.fix()
        patience = T("PAT", 0.07) * (allowed - self.work)
        least, since = math.inf, self.work
        while self.work < allowed and not self.over:
            self._sweep(stiffness, T("K2", 0.15), T("CALM", 0.1))
            overload = ledger.overload()
            if overload.sum() < 1e-3:
                return
            if overload.sum() < 0.9 * least:
                least, since = overload.sum(), self.work
            elif self.work - since > patience:
                crowded = np.flatnonzero(overload > 1e-3)
                worst = crowded[np.argsort(-ledger.pressure()[crowded], kind="stable")]
                for step in worst[
                    : math.ceil(T("MANY", 0.3) * len(worst) * patience / max(allowed - self.work, patience))
                ]:
                    ledger.widen(int(step))
                if ledger.levels[0].sum() * ledger.unit + self.latency > self.cost:
                    return
                least, since = math.inf, self.work

    def _sweep(self, stiffness: float, rate: float, calm: float) -> None:
        ledger, plan = self.ledger, self.plan
        ledger.reprice(stiffness, rate)
        noise = T("NOISE", 0.04) * stiffness * ledger.typical_price
        self.work += 150_000 + 40 * ledger.multiplier.size
        self.work += plan.sweep(ledger.book, noise, calm, int(self.seeds.integers(2**62)))
        busy = float(ledger.peaks().sum())
        if busy + (0.0 if calm == 1 else self.latency) < self.cost:
            self.latency = float(plan.latencies().sum())
            if busy + self.latency < self.cost:
                self.best, self.cost = plan.copy(), busy + self.latency
