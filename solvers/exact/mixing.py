"""The LP that mixes whole plans: serve every demand, and make the sum of the meters least."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from solvers.budget import Budget
from topologies.compiled import Floats, Ints


class Column(NamedTuple):
    """One way to serve all of a demand, which puts `loads` on `rows`."""

    demand: int
    rows: Ints
    loads: Floats


class Mix(NamedTuple):
    """Each column's share of its demand, and the duals: a column that pays less than `fares` would help."""

    value: float
    shares: Floats
    prices: Floats
    fares: Floats


def mix(columns: Sequence[Column], meter: Ints, demands: int, budget: Budget) -> Mix | None:
    """A meter reads the largest load among its rows. Every demand needs a column. None if time runs out."""
    from solvers.lp import minimize

    width, height = len(columns), len(meter)
    sizes = [len(column.rows) for column in columns]
    served = height + np.array([column.demand for column in columns])
    entries = (
        np.concatenate([*(column.rows for column in columns), served, np.arange(height)]),
        np.concatenate([np.repeat(np.arange(width), sizes), np.arange(width), width + meter]),
        np.concatenate([*(column.loads for column in columns), np.ones(width), -np.ones(height)]),
    )
    cost = np.r_[np.zeros(width), np.ones(meter.max() + 1)]
    lower, upper = (np.r_[np.full(height, limit), np.ones(demands)] for limit in (-np.inf, 0.0))
    if (solved := minimize(cost, entries, lower, upper, budget)) is None:
        return None
    prices = np.maximum(-solved.duals[:height], 0)
    return Mix(solved.objective, solved.x[:width], prices, solved.duals[height:])
