"""One round of the search: the cheapest plan for a given number of steps and slices."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from solvers.budget import Budget
from solvers.search.ledger import Ledger, Resources
from solvers.search.paths import Paths
from solvers.search.trees import Trees

Plan = TypeVar("Plan", Trees, Paths)


def T(name, default):
    return float(os.environ.get(name, default))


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
    ledger = Ledger(resources, plan.steps, plan.slices)
    plan.enter(ledger.book)
    ledger.open()
    seeds = np.random.default_rng(seed)
    latency = float(plan.latencies().sum())
    best, cost, work = plan.copy(), float(ledger.peaks().sum()) + latency, 0.0

    def sweep(stiffness: float, rate: float, calm: float) -> bool:
        nonlocal best, cost, work, latency
        if cost <= goal or budget.expired:
            return False
        ledger.reprice(stiffness, rate)
        price = ledger.typical_price
        work += 20_000 + 25 * ledger.multiplier.size
        work += plan.sweep(
            ledger.book,
            price * T("TOLL", 0.01),
            price * stiffness * T("NOISE", 0.1),
            calm,
            int(seeds.integers(2**62)),
            slice(None),
        )
        busy = float(ledger.peaks().sum())
        if busy + latency < cost or (calm == 1 and busy < cost):
            latency = float(plan.latencies().sum())
            if busy + latency < cost:
                best, cost = plan.copy(), busy + latency
        if T("V", 0) > 1:
            print(
                f"   {stiffness:.3f} lev {ledger.levels.sum() * ledger.unit / goal:.4f} busy {busy / goal:.4f} over {ledger.overload().sum():.1f}",
                ledger.levels[0].round(1),
            )
        return True

    depth = max(1.0, float(ledger.peaks().mean()) / ledger.unit)
    soft, hard = T("B0", 1.0) / depth, T("B1", 1.5) / depth ** T("BP", 0.5)
    for stiffness in np.geomspace(soft, hard, max(1, int(sweeps * T("FREE", 0.6)))):
        if not sweep(stiffness, T("K1", 0.6), 1.0):
            return Found(best, cost, float(best.latencies().sum()), work)
    ledger.reprice(hard, 0.0)
    free = ledger.levels.sum() * ledger.unit
    ledger.fix()
    fixed = ledger.levels.sum() * ledger.unit
    allowed = work + T("FIX", 0.6) * sweeps * plan.work
    least, since, widened = np.inf, work, 0
    while work < 1.5 * allowed and sweep(hard * T("B2", 1.0), T("K2", 0.4), T("CALM", 0.1)):
        overload = ledger.overload()
        if overload.sum() < 1e-3:
            break
        if overload.sum() < least * 0.95:
            least, since = overload.sum(), work
        elif work - since > T("PAT", 0.05) * sweeps * plan.work:
            ledger.widen(int(np.argmax(ledger.pressure() * (overload > 1e-3))))
            least, since = np.inf, work
            widened += 1
            if ledger.levels[0].sum() * ledger.unit + latency > cost:
                break
    if T("V", 0):
        print(
            f"  K={plan.steps} s={plan.slices} sweeps={sweeps} free={(free + latency) / goal:.4f} fixed={(fixed + latency) / goal:.4f} wid={widened} over={ledger.overload().sum():.1f} cost={cost / goal:.4f} lat={latency / goal:.4f} work={work / 1e9:.2f}"
        )
    return Found(best, cost, float(best.latencies().sum()), work)
