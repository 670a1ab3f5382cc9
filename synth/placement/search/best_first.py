"""Lazy best-first search among candidate placements: a phase is synthesized only when its cost could matter.

Phases whose quick estimates agree to nine digits form a class: nearly always, a symmetry of the network takes
one to the other. A class has a floor, which rises from the estimate to the bound that link prices prove, and
then to the cost of a schedule. The candidate that is expected to cost least is looked at next. It wins only
with schedules for its own groups.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from solvers.budget import Budget
from synth.placement.search.estimate import Estimates
from synth.placement.search.phase_solver import AT_ONCE, PhaseSolver
from topologies.support.compiled import Floats, Ints
from topologies.support.units import format_time

_ESTIMATED, _BOUNDED, _SOLVED = range(3)
_GAIN = 0.01
_SCREENING = 0.25  # of the time that is left, which bounds may take before the next finalist is chosen
_PROMISING = 0.9  # of the best cost
_ABOVE_ESTIMATE = 1.02  # a bound so far above the estimate comes from no simple cut


class Rules(NamedTuple):
    """A candidate is out once it cannot gain the part `tolerance` of the best cost.

    Once `bounds` bounds are proved, estimates are no longer trusted. The search ends when `patience`
    finalists in a row have gained next to nothing.
    """

    tolerance: float
    bounds: int
    patience: int


class BestFirstSearch:
    """A search among the rows of `slots`. `best` is the cheapest so far, and `cost` its seconds."""

    def __init__(self, solver: PhaseSolver, slots: Ints, estimates: Estimates, rules: Rules) -> None:
        self.solver, self.rules = solver, rules
        self.best: Ints | None = None
        self.cost = math.inf
        classes = classes_of(estimates)
        kept = np.unique(classes, axis=0, return_index=True)[1]
        kept = kept[np.lexsort((kept, estimates.smooth[kept].sum(axis=1).astype(np.float32)))]
        self.slots, self.classes = slots[kept], classes[kept]
        self.estimate = np.zeros(classes.max() + 1)
        self.estimate[classes] = estimates.lower
        self.floor, self.state = self.estimate.copy(), np.full(len(self.estimate), _ESTIMATED)
        self.judged = np.zeros(len(kept), bool)
        self.bounds_left = rules.bounds
        self.deferred_marginal = False  # whether `improve` stopped with only marginal candidates left, if any

    def first(self, budget: Budget) -> None:
        """Find one placement with all its schedules, however late, if any candidate has them."""
        screening = budget.share(_SCREENING)
        while self.best is None and (row := self._next(screening, budget)) is not None:
            self._judge(row, budget, at_once=len(self.classes[row]))

    def improve(self, budget: Budget, *, marginal: bool = True) -> None:
        """Until no candidate can win, patience is spent, or the time is up.

        A marginal candidate could win by its floors, but is not expected to. Unless `marginal` is set, those
        are left for a later call.
        """
        idle = 0
        while idle < self.rules.patience:
            row = self._next(budget.share(_SCREENING), budget, marginal)
            self.deferred_marginal = row is None and not marginal
            if row is None or budget.expired:
                return
            before = self.cost
            self._judge(row, budget, at_once=AT_ONCE)
            idle = 0 if self.cost < before * (1 - _GAIN) else idle + 1

    def _next(self, screening: Budget, budget: Budget, marginal: bool = True) -> int | None:
        """The most promising candidate, once its phases are bounded or `screening` is over.

        A bound that was cut short would flatter its candidate, so one that has begun may use all of `budget`.
        """
        while True:
            expected = self._expected_costs()[self.classes]
            least = self.floor[self.classes] if marginal else expected
            hopeful = ~self.judged & (least.sum(axis=1) < self.cost * (1 - self.rules.tolerance))
            if not hopeful.any():
                return None
            rough = self.state[self.classes] == _ESTIMATED
            if self.bounds_left <= 0 or screening.expired:
                expected = np.where(rough, expected * self._looseness(), expected)
            promise = np.where(hopeful, expected.sum(axis=1), np.inf).astype(np.float32)
            row = int(promise.argmin())
            if not rough[row].any() or screening.expired:
                return row
            stages = np.argsort(np.where(rough[row], -expected[row], 0), kind="stable")[
                : min(AT_ONCE, rough[row].sum())
            ]
            bounds = self.solver.bounds([(int(stage), self.slots[row]) for stage in stages], budget)
            asked = self.classes[row, stages]
            self.floor[asked], self.state[asked] = np.maximum(self.floor[asked], bounds), _BOUNDED
            self.bounds_left -= len(asked)
            budget.report(f"{hopeful.sum()} placements are still candidates")

    def _expected_costs(self) -> Floats:
        """For each class, its floor, raised where that is a bound which schedules seldom reach."""
        above_cuts = (self.state == _BOUNDED) & (self.floor > _ABOVE_ESTIMATE * self.estimate)
        return np.where(above_cuts, self.solver.expected_ratio * self.floor, self.floor)

    def _looseness(self) -> Floats:
        """For each stage, how far the floors have usually risen above the estimates."""
        ratios = []
        for classes in self.classes.T:
            known = np.unique(classes[(self.state[classes] > _ESTIMATED) & np.isfinite(self.floor[classes])])
            ratios.append(np.median(self.floor[known] / self.estimate[known]) if len(known) else 1.0)
        return np.array(ratios)

    def _judge(self, row: int, budget: Budget, at_once: int) -> None:
        """Synthesize the phases, the least known and most expensive first, while the candidate can win."""
        self.judged[row] = True
        classes, slots = self.classes[row], self.slots[row]
        costs = self.floor[classes]
        floors = costs.copy()
        order = np.lexsort((-costs, self.state[classes] == _SOLVED))
        for first in range(0, len(order), at_once):
            if not costs.sum() < self.cost or (self.best is not None and budget.expired):
                return
            stages = order[first : first + at_once]
            costs[stages] = self.solver.costs([(int(stage), slots) for stage in stages], budget)
            self.floor[classes[stages]], self.state[classes[stages]] = costs[stages], _SOLVED
        # A small search can stall where another seed does not, which would put a promising placement behind.
        while floors.sum() / _PROMISING < self.cost <= costs.sum() < math.inf and self.solver.retries:
            if budget.expired:
                break
            stage = int((costs - floors).argmax())
            costs[stage] = self.floor[classes[stage]] = self.solver.retried((stage, slots), budget)
        if costs.sum() < self.cost:
            self.best, self.cost = slots, float(costs.sum())
            budget.report(f"{format_time(self.cost)} of communication an iteration")


def classes_of(estimates: Estimates) -> Ints:
    """A number for each candidate's phase. Different stages share none."""
    stages = np.broadcast_to(np.arange(estimates.smooth.shape[1]), estimates.smooth.shape)
    digits = np.rint(1e9 * np.log(estimates.smooth)).astype(np.int64)
    return np.unique(digits * stages.shape[1] + stages, return_inverse=True)[1].reshape(stages.shape)
