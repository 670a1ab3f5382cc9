"""Integer programs with linear constraints, solved by CP-SAT."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from solvers.budget import Budget
from topologies.support.compiled import Floats, Ints

UNLIMITED = 2**62


@dataclass(frozen=True)
class SatSolution:
    """The best values found, if any. `proved` says that they are optimal, or that there are none."""

    values: Ints | None
    proved: bool


class IntegerProgram:
    """Variables are numbered from 0. A linear expression is a list of (variable, whole coefficient)."""

    def __init__(self) -> None:
        from ortools.sat.python import cp_model

        self._model = cp_model.CpModel()
        self._proto = self._model.proto
        self._count = 0

    def variable(self, most: int = 1, least: int = 0) -> int:
        self._proto.variables.add().domain.extend([least, most])
        self._count += 1
        return self._count - 1

    def require(
        self, terms: Iterable[tuple[int, int]], least: int = -UNLIMITED, most: int = UNLIMITED
    ) -> None:
        linear, pairs = self._proto.constraints.add().linear, list(terms)
        linear.vars.extend([variable for variable, _ in pairs])
        linear.coeffs.extend([coefficient for _, coefficient in pairs])
        linear.domain.extend([least, most])

    def both(self, a: int, b: int) -> int:
        """A new variable that is 1 where two variables of 0 or 1 both are."""
        both = self.variable()
        self.require([(both, 1), (a, -1)], most=0)
        self.require([(both, 1), (b, -1)], most=0)
        self.require([(a, 1), (b, 1), (both, -1)], most=1)
        return both

    def minimize(self, cost: Mapping[int, float], work: float, seed: int, budget: Budget) -> SatSolution:
        """Search for `work` of CP-SAT's deterministic seconds, so that the outcome repeats."""
        from ortools.sat.python import cp_model

        if budget.expired:
            return SatSolution(None, False)
        if weights := {variable: weight for variable, weight in cost.items() if weight > 0}:
            unit = max(max(weights.values()) / 2**20, min(weights.values()) / 2**10)
            whole = np.ceil(np.array(list(weights.values())) / unit - 1e-6).astype(np.int64)
            self._proto.objective.vars.extend(list(weights))
            self._proto.objective.coeffs.extend((whole // np.gcd.reduce(whole)).tolist())
        solver = cp_model.CpSolver()
        solver.parameters.num_workers = 1
        solver.parameters.linearization_level = 2
        solver.parameters.catch_sigint_signal = False
        solver.parameters.random_seed = seed % 2**31
        status = solve_within(solver, self._model, work, budget)
        feasible = status in (cp_model.OPTIMAL, cp_model.FEASIBLE)
        values = np.array(list(solver.response_proto.solution), np.int64) if feasible else None
        return SatSolution(values, status in (cp_model.OPTIMAL, cp_model.INFEASIBLE))


def solve_within(solver: Any, model: Any, work: float, budget: Budget) -> Any:
    """CP-SAT's status after `work` of its deterministic seconds, or sooner if the budget ends first."""
    from ortools.sat.python import cp_model

    solver.parameters.max_deterministic_time = work
    solver.parameters.max_time_in_seconds = budget.remaining
    status = solver.solve(model)
    if status in (cp_model.FEASIBLE, cp_model.UNKNOWN) and solver.deterministic_time < work:
        budget.cut()
    return status


def common_unit(amounts: Floats) -> float:
    """The largest amount that divides them all, or else one too small to matter."""
    least = amounts.min()
    parts = math.lcm(*(Fraction(ratio).limit_denominator(1000).denominator for ratio in amounts / least))
    unit = least / min(parts, 10**8)
    if not np.allclose(np.round(amounts / unit) * unit, amounts, rtol=1e-12, atol=0):
        unit = least / 10**8
    return float(max(unit, amounts.max() / 2**40))
