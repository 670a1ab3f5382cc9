"""The restricted master LP over timed plans: serve every demand, and minimize a sum of peak loads."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from solvers.budget import Budget
from solvers.cpsat import IntegerProgram, common_unit
from topologies.support.compiled import Floats, Ints

_MULTIPLES = 1, 2, 6, 12, 60, 360, 2520
_REACH = 12  # parts by which a column's count may differ from its share
_MOST_ENTRIES = 40_000
_WORK = 0.2


class Column(NamedTuple):
    """One way to serve all of a demand, which puts `loads` on `rows`."""

    demand: int
    rows: Ints
    loads: Floats


class MasterSolution(NamedTuple):
    """Each column's share of its demand, and the duals.

    A new column would lower `value` if its loads cost less, at `prices`, than the dual of its demand.
    """

    value: float
    shares: Floats
    prices: Floats
    demand_duals: Floats


def solve_master(
    columns: Sequence[Column], peak_of: Ints, demands: int, budget: Budget
) -> MasterSolution | None:
    """Row r counts towards peak number `peak_of[r]`, and a peak is the largest load among its rows.

    Every demand needs a column. Returns None if time runs out.
    """
    from solvers.lp import minimize  # OR-Tools takes a second to load

    width, height = len(columns), len(peak_of)
    sizes = [len(column.rows) for column in columns]
    served = height + np.array([column.demand for column in columns])
    entries = (
        np.concatenate([*(column.rows for column in columns), served, np.arange(height)]),
        np.concatenate([np.repeat(np.arange(width), sizes), np.arange(width), width + peak_of]),
        np.concatenate([*(column.loads for column in columns), np.ones(width), -np.ones(height)]),
    )
    cost = np.r_[np.zeros(width), np.ones(peak_of.max() + 1)]
    lower, upper = (np.r_[np.full(height, limit), np.ones(demands)] for limit in (-np.inf, 0.0))
    if (solved := minimize(cost, entries, lower, upper, budget)) is None:
        return None
    prices = np.maximum(-solved.duals[:height], 0)
    return MasterSolution(solved.objective, solved.x[:width], prices, solved.duals[height:])


def simple_shares(
    columns: Sequence[Column], shares: Floats, peak_of: Ints, kinds: Ints, budget: Budget
) -> Floats | None:
    """Shares with a small common denominator, at which the peaks of each kind add up to no more than before.

    `kinds` has one entry for each peak. None if a short search near the given shares finds none.
    """
    rows, loads = (np.concatenate([column[part] for column in columns]) for part in (1, 2))
    owner = np.repeat(np.arange(len(columns)), [len(column.rows) for column in columns])
    if len(rows) > _MOST_ENTRIES:
        return None
    whole = np.zeros(len(rows))
    for kind in np.unique(kinds):
        if (mine := (kinds[peak_of[rows]] == kind) & (loads > 0)).any():
            whole[mine] = np.round(loads[mine] / common_unit(np.unique(loads[mine])))
    heights = np.zeros(len(kinds))
    np.maximum.at(heights, peak_of, np.bincount(rows, whole * shares[owner], len(peak_of)))
    totals = np.bincount(kinds, heights)
    fewest = math.lcm(*(Fraction(total).limit_denominator(1000).denominator for total in totals))
    demand = np.array([column.demand for column in columns])
    for parts in (fewest * multiple for multiple in _MULTIPLES if fewest * multiple * totals.max() < 1e12):
        program, allowed = IntegerProgram(), np.floor(totals * parts * (1 + 1e-10)).astype(np.int64)
        near = (shares * parts).astype(np.int64).tolist()
        counts = np.array([program.variable(min(parts, n + _REACH), max(0, n - _REACH)) for n in near])
        peaks = np.array([program.variable(int(allowed[kind])) for kind in kinds])
        terms = [[(int(variable), -1)] for variable in peaks[peak_of]]
        for row, variable, load in zip(rows.tolist(), counts[owner].tolist(), whole.tolist(), strict=True):
            terms[row].append((variable, int(load)))
        for row_terms in terms:
            program.require(row_terms, most=0)
        for number in np.unique(demand):
            program.require([(variable, 1) for variable in counts[demand == number].tolist()], parts, parts)
        for kind, most in enumerate(allowed.tolist()):
            program.require([(variable, 1) for variable in peaks[kinds == kind].tolist()], most=most)
        if (values := program.minimize({}, _WORK, 0, budget).values) is not None:
            return values[counts] / parts
    return None
