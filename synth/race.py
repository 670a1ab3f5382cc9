"""The state of one synthesis: the best bound so far, and the cheapest schedule."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from solvers.budget import Budget
from synth.baselines import Baseline
from synth.bounds import Bound, best_bound
from synth.engine import GAIN, search, tolerance
from synth.limits import Limits
from synth.pipeline import pipelined_baselines
from synth.schedule import Schedule
from synth.verifier import cost


@dataclass(frozen=True)
class Entry:
    """A schedule that is priced, and built only if it wins."""

    method: str
    cost: float
    build: Callable[[], Schedule]


@dataclass
class Race:
    """Only entries that keep the limits count. Of equal ones the first stays: it is the simplest."""

    proof: Bound
    limits: Limits
    effort: float
    best: Entry | None = None
    searched: bool = False

    @property
    def cost(self) -> float:
        return self.best.cost if self.best else math.inf

    @property
    def bar(self) -> float:
        """What a more intricate schedule has to beat."""
        return self.cost * (1 - GAIN)

    @property
    def settled(self) -> bool:
        return self.cost <= self.proof.value * (1 + tolerance(self.proof.problem))

    def tighten(self, budget: Budget, part: float) -> None:
        """Spend this part of the effort on the bound."""
        self.proof = best_bound(self.proof.problem, budget, self.proof, self.cost, effort=part * self.effort)

    def enter(self, method: str, schedule: Schedule | None) -> None:
        if schedule is not None:
            self._consider(Entry(method, cost(schedule), lambda: schedule), len(schedule), schedule.slices)

    def enter_baseline(self, one: Baseline) -> None:
        self._consider(Entry(one.name, one.cost, one.build), one.steps, one.slices)

    def enter_engine(self, budget: Budget, seed: int, effort: float, start: Schedule | None = None) -> None:
        self.searched = True
        if self.proof.terms.bandwidth:
            found = search(
                self.proof, self.limits, budget, below=self.bar, effort=effort, seed=seed, start=start
            )
            self.enter("engine", found)

    def enter_pipelined(self, found: Sequence[Baseline], budget: Budget, below: float = math.inf) -> None:
        limits = self.limits
        if piped := pipelined_baselines(found, budget, min(below, self.bar), limits.steps, limits.slices):
            self.enter(*piped)

    def _consider(self, entry: Entry, steps: int, slices: int) -> None:
        if self.limits.allow(steps, slices) and entry.cost < self.cost * (1 - 1e-12):
            self.best = entry
