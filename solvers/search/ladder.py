"""The choice of steps and slices: climb from few to many, each rung starting from the plan of the last.

Slices cure the rounding to whole chunks, and steps let a pipeline fill, at the price of their latency. Each
rung tries two numbers of steps side by side, and keeps the cheaper.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Generic

import numpy as np

from solvers.budget import Budget
from solvers.search.ledger import Resources
from solvers.search.negotiate import Found, Plan, negotiate
from topologies.compiled import Floats

_SKETCH, _FINISH = 30, 70  # sweeps for a rung on the way, and the fewest for the last
_FEWEST, _MOST = 10, 200


@dataclass(frozen=True)
class Aim:
    """What the search is after, in seconds, and what it may use.

    `bandwidth` and `reduction` are those terms of the lower `bound`, and to come within `tolerance` of it is
    good enough. `work` is counted by the plans, in about nanoseconds on one core.
    """

    bound: float
    bandwidth: float
    reduction: float
    tolerance: float
    most_steps: int
    most_slices: int
    work: float

    @property
    def goal(self) -> float:
        return self.bound * (1 + self.tolerance)

    def excess(self, found: Found[Plan]) -> float:
        """The seconds that more steps and slices could save at most."""
        return found.cost - found.delay - self.bandwidth - self.reduction


class Ladder(Generic[Plan]):
    """`surcharge` gives the seconds of a plan that the ledger does not count."""

    def __init__(
        self, resources: Resources, aim: Aim, surcharge: Callable[[Plan], float], seed: int, budget: Budget
    ) -> None:
        self.resources, self.aim, self.budget = resources, aim, budget
        self.surcharge: Callable[[Plan], float] = surcharge
        self.seeds = np.random.default_rng(seed)

    def climb(self, plan: Plan, thorough: bool) -> Iterator[Found[Plan]]:
        """The best plan of each rung, for as long as there is work left and something to gain.

        The first rung is brief, since it is often good enough at once, unless it is to be `thorough`.
        """
        aim, left, growth = self.aim, self.aim.work, 1.0
        sweeps = min(1.5 * left / plan.work, 50) if thorough else min(2e8 / plan.work, _SKETCH)
        best, found = self._rung([plan], max(8, int(sweeps)), None)
        while True:
            yield best
            left -= found.work
            if self.budget.expired or aim.excess(best) <= aim.tolerance * aim.bound:
                return
            plan, choices = found.plan, self._more_steps(found, growth)
            per_slice = replace(plan, steps=choices[-1]).work / plan.slices
            slices = self._more_slices(
                plan.slices, left / per_slice / (_FINISH if plan.slices > 4 else _SKETCH)
            )
            sweeps = left / per_slice / slices
            if sweeps < _FEWEST:
                return
            if sweeps > _SKETCH + 2 * _FINISH:  # there is work for a further rung
                sweeps = np.clip(min(sweeps / 12, 4e8 / per_slice / slices), _SKETCH, _FINISH)
            rivals = [plan.resized(steps, slices) for steps in choices]
            best, found = self._rung(rivals, int(min(sweeps, _MOST)), found.multipliers)
            growth = 1.25 if found.plan.steps > choices[0] else 1.0

    def _rung(
        self, rivals: list[Plan], sweeps: int, multipliers: Floats | None
    ) -> tuple[Found[Plan], Found[Plan]]:
        """The cheapest of the rivals, and the one to go on from: slices cure excess, but no delay."""
        quick = sweeps * rivals[-1].work < 5e7  # then it is as well to go on past the goal
        goal = self.aim.bound * (1 + 1e-9) if quick else self.aim.goal

        def attempt(plan: Plan, seed: int) -> Found[Plan]:
            found = negotiate(plan, self.resources, sweeps, goal, seed, self.budget, multipliers)
            extra = self.surcharge(found.plan)
            return replace(found, cost=found.cost + extra, delay=found.delay + extra)

        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(attempt, rivals, self.seeds.integers(2**62, size=len(rivals)).tolist()))
        results = [replace(found, work=max(found.work for found in results)) for found in results]
        best = min(results, key=lambda found: max(found.cost, goal))
        return best, min(results, key=lambda found: found.cost - 0.35 * self.aim.excess(found))

    def _more_steps(self, found: Found[Plan], growth: float) -> list[int]:
        """A pipeline's loss falls about as 1 / steps: more steps pay until their delay is as great."""
        steps, excess = found.plan.steps, self.aim.excess(found)
        each = max(found.delay / steps, 1e-300)
        worthwhile = max(
            0.85 * math.sqrt(steps * excess / each), steps + min(excess / each / 3, 1 + steps / 10)
        )
        fewer = min(steps * growth, (steps + worthwhile) / 2) if excess > found.delay else steps
        more = min(max(steps * growth * 1.45, steps + 1), worthwhile)
        return [min(round(choice), self.aim.most_steps) for choice in (fewer, more)]

    def _more_slices(self, slices: int, affordable: float) -> int:
        """About twice as many, chosen so that the bound's links can be filled with whole chunks."""
        most = int(min(max(2.6 * slices, 7 if slices == 1 else 0), self.aim.most_slices, affordable))
        options = range(min(math.ceil(1.7 * slices), most), most + 1)
        if most <= slices:
            return slices
        return min(options, key=lambda option: self._rounding(option) + 0.002 * math.log(option))

    def _rounding(self, slices: int) -> float:
        """The part of the bound that is lost because the priced links carry whole chunks."""
        share = self.resources.share
        seconds, kind = np.unique(self.resources.seconds[: len(share)] / slices, return_inverse=True)
        share = np.bincount(kind, share).astype(float)
        seconds, share = seconds[np.argsort(-share)[:8]], -np.sort(-share)[:8]
        times = ((np.ceil(self.aim.bandwidth / seconds - 1e-6) + np.arange(2)[:, None]) * seconds).ravel()
        filled = np.floor(times[:, None] / seconds + 1e-6) @ (seconds * share / share.sum())
        enough = times[filled >= self.aim.bandwidth * (1 - 1e-6)]
        return float(enough.min() - self.aim.bandwidth) / self.aim.bound
