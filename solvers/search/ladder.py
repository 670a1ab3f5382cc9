"""The choice of steps and slices: climb from few to many, each rung starting from the plan of the last.

Slices cure the rounding to whole chunks, and steps let a pipeline fill, at the price of their latency. Each
rung tries two numbers of steps side by side, and keeps the cheaper.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic

import numpy as np

from solvers.budget import Budget
from solvers.search.ledger import Resources
from solvers.search.negotiate import T, Found, Plan, negotiate

_FEWEST_SWEEPS, _MOST_SWEEPS = 6, 150


@dataclass(frozen=True)
class Aim:
    """What the search is after, in seconds, and what it may use.

    `bandwidth` is that term of the lower `bound`, and a cost of `goal` is good enough. `work` is counted by
    the plans, in about nanoseconds on one core.
    """

    bound: float
    bandwidth: float
    goal: float
    most_steps: int
    most_slices: int
    work: float


class Ladder(Generic[Plan]):
    """`surcharge` gives the seconds of a plan that the ledger does not count."""

    def __init__(
        self, resources: Resources, aim: Aim, surcharge: Callable[[Plan], float], seed: int, budget: Budget
    ) -> None:
        self.resources, self.aim, self.budget = resources, aim, budget
        self.surcharge: Callable[[Plan], float] = surcharge
        self.seeds = np.random.default_rng(seed)

    def climb(self, plan: Plan) -> Iterator[Found[Plan]]:
        """The best plan of each rung, for as long as there is work left."""
        left, growth = self.aim.work, 1.0
        found = self._rung([plan], self._sweeps(plan.work, left, plan.work))
        while True:
            yield found
            left -= found.work
            plan = found.plan
            slices = self._more_slices(plan.slices, left / (plan.work / plan.slices) / (3 * _FEWEST_SWEEPS))
            choices = self._more_steps(found, growth)
            if slices == plan.slices:
                choices = sorted({plan.steps, choices[-1]})
            rivals = [plan.resized(steps, slices) for steps in choices]
            if self.budget.expired or left < _FEWEST_SWEEPS * rivals[-1].work:
                return
            found = self._rung(rivals, self._sweeps(rivals[-1].work, left, plan.work))
            growth = 1.25 if found.plan.steps > choices[0] else 1.0

    def _rung(self, rivals: list[Plan], sweeps: int) -> Found[Plan]:
        def attempt(plan: Plan, seed: int) -> Found[Plan]:
            found = negotiate(plan, self.resources, sweeps, self.aim.goal, seed, self.budget)
            extra = self.surcharge(found.plan)
            return Found(found.plan, found.cost + extra, found.delay + extra, found.work)

        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(attempt, rivals, self.seeds.integers(2**62, size=len(rivals)).tolist()))
        best = min(results, key=lambda found: max(found.cost, self.aim.goal))
        return Found(best.plan, best.cost, best.delay, max(found.work for found in results))

    def _sweeps(self, work: float, left: float, before: float) -> int:
        """Few enough that the rungs above get most of the work, unless this is the last."""
        return int(np.clip(left / work / 2 / T("PART", 3), _FEWEST_SWEEPS, T("MOST", 40)))

    def _more_steps(self, found: Found[Plan], growth: float) -> list[int]:
        """A pipeline's loss falls about as 1 / steps: more steps pay while it exceeds their delay."""
        steps = found.plan.steps
        each = max(found.delay / steps, 1e-300)
        worthwhile = steps + (found.cost - self.aim.bound) / each / 3
        fewer = min(steps * growth, (steps + worthwhile) / 2)
        more = min(max(steps * growth * 1.45, steps + 1), worthwhile)
        return sorted({min(round(choice), self.aim.most_steps) for choice in (fewer, more)})

    def _more_slices(self, slices: int, affordable: float) -> int:
        """About twice as many, chosen so that the bound's links can be filled with whole chunks."""
        most = int(min(max(2.6 * slices, 7 if slices == 1 else 0), self.aim.most_slices, affordable))
        options = range(min(math.ceil(1.5 * slices), most), most + 1)
        if most <= slices:
            return slices
        return min(options, key=lambda option: self._rounding(option) + 0.002 * math.log(option))

    def _rounding(self, slices: int) -> float:
        """The part of the bound that is lost because the priced links carry whole chunks."""
        share = self.resources.share
        seconds, kind = np.unique(self.resources.seconds[: len(share)] / slices, return_inverse=True)
        share = np.bincount(kind, share)
        seconds, share = seconds[np.argsort(-share)[:8]], -np.sort(-share)[:8]
        times = ((np.ceil(self.aim.bandwidth / seconds - 1e-6) + np.arange(2)[:, None]) * seconds).ravel()
        filled = np.floor(times[:, None] / seconds + 1e-6) @ (seconds * share / share.sum())
        enough = times[filled >= self.aim.bandwidth * (1 - 1e-6)]
        return float(enough.min() - self.aim.bandwidth) / self.aim.bound
