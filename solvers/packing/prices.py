"""The best prices for a packing LP whose columns an oracle makes on demand.

Commodities load resources, and the aim is the least time within which every resource is done. Prices are
shares of 1 among the resources. The oracle gives each commodity's cheapest column under them, as a row of
loads. What those cost is a lower bound on the time, and any mixture of columns gives an upper bound.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from solvers.budget import Budget
from solvers.packing.mixture import Mixture
from topologies.support.compiled import Floats, Ints

Oracle = Callable[[Floats], Floats]

EXACT = 1e-10  # a gap that is only rounding

_STEEPNESS, _GROWTH = 0.3, 1.25  # of the exponent, per load of the first lower bound
_STEEPEST = 1e9
_OVERLOAD = 100.0  # times the lower bound: a first load that would take too many rounds to shed
_MEMORY = 0.1  # the part of each round's exponent that stays in later ones
_LOWEST_EXPONENT = 12.0  # the most that a resource's remembered exponent lies below the highest
_AVERAGED = 4  # rounds between two trials of the mean prices
_LEVELS = 3  # level sets of the prices that are tried as cuts at a time
_IDLE = 8  # simplex solves after which an unused column is dropped


class PriceSearch:
    """The best `shares` so far, which prove `lower`, and the time `upper` of the best packing so far.

    `size` is each resource's capacity. The search starts from bounds known elsewhere; `shares` is None until
    it beats `lower`.
    """

    def __init__(self, oracle: Oracle, size: Floats, lower: float, upper: float) -> None:
        self._oracle, self._even = oracle, size / size.sum()
        self.shares: Floats | None = None
        self.lower, self.rounds = lower, 0
        first = self._ask(self._even)
        if first.sum(axis=0).max() > _OVERLOAD * self.lower:  # equal shares steer clear of a tiny resource
            first = min(first, self._ask(np.ones(len(size))), key=lambda columns: columns.sum(axis=0).max())
        self.upper = min(upper, first.sum(axis=0).max())
        self._unit = self.lower
        self._mixture = Mixture(first / self._unit)
        self._steepness, self._past, self._mean = _STEEPNESS, np.zeros(len(size)), self._even

    @property
    def gap(self) -> float:
        return self.upper / self.lower - 1

    def round_work(self, oracle_work: float) -> float:
        """About the nanoseconds of one `update_weights`, given those of the oracle."""
        return (oracle_work + self._mixture.work) * (1 + 1 / _AVERAGED)

    def update_weights(self) -> None:
        """One round of multiplicative weights, in the form of the exponential method of multipliers.

        Prices rise exponentially with the load, now and in the past. They get steeper whenever their
        softness, and not a lack of columns, is most of the gap.
        """
        self.rounds += 1
        shares, load = self._current(), self._mixture.load
        columns = self._ask(shares)
        paid, least = (shares * load).sum(), (shares * columns).sum() / self._unit
        if 2 * (paid - least) < load.max() - paid:
            self._steepness = min(self._steepness * _GROWTH, _STEEPEST)
        self._mix(columns)
        self._past += _MEMORY * self._steepness * self._mixture.load
        self._past = np.maximum(self._past - self._past.max(), -_LOWEST_EXPONENT)
        self._mean = self._mean + 4 / (self.rounds + 3) * (shares - self._mean)
        if self.rounds % _AVERAGED == 0:
            self._mix(self._ask(self._mean))

    def round_to_cuts(self, budget: Budget) -> None:
        """Price only the resources above each of the widest gaps in price, since the best is often a cut."""
        price = self._mean / self._even
        levels = np.unique(price)
        gaps = np.argsort(-np.diff(np.sqrt(levels)), kind="stable")[:_LEVELS]
        best = self._mean if self.shares is None else self.shares
        trimmed = np.where(best / self._even > 0.01 * (best / self._even).max(), best, 0.0)
        for shares in [*(np.where(price > levels[gap], self._even, 0.0) for gap in gaps), trimmed]:
            if not budget.expired:
                self._ask(shares)

    def generate_columns(self, rounds: int, budget: Budget) -> None:
        """Close the gap by column generation: solve the master LP, and ask the oracle near its duals."""
        columns, owner = self._mixture.used()
        idle = np.zeros(len(owner), int)
        for _ in range(rounds):
            if self.gap <= EXACT or budget.expired or not (solved := _solve_master(columns, owner, budget)):
                return
            weights, duals = solved
            self.upper = min(self.upper, (weights[:, None] * columns).sum(axis=0).max() * self._unit)
            # The duals alone swing wildly, and leave most resources free.
            centre = self._mean if self.shares is None else 0.99 * self.shares + 0.01 * self._mean
            asked = [self._ask(duals + pull * (centre - duals)) / self._unit for pull in (0, 0.5, 0.9)]
            idle = np.where(weights > 0, 0, idle + 1)
            kept, new = idle < _IDLE, np.tile(np.arange(len(asked[0])), len(asked))
            columns = np.concatenate([columns[kept], *asked])
            owner, idle = np.append(owner[kept], new), np.append(idle[kept], np.zeros_like(new))

    def _ask(self, shares: Floats) -> Floats:
        shares = shares / shares.sum()
        columns = self._oracle(shares)
        if (proved := float((columns.sum(axis=0) * shares).sum())) > self.lower * (1 + EXACT / 10):
            self.shares, self.lower = shares, proved
        return columns

    def _current(self) -> Floats:
        exponent = self._past + self._steepness * self._mixture.load
        shares = self._even * np.exp(np.maximum(exponent - exponent.max(), -30))
        return shares / shares.sum()

    def _mix(self, columns: Floats) -> None:
        self._mixture.add(columns / self._unit, self._current(), self._steepness)
        self.upper = min(self.upper, self._mixture.load.max() * self._unit)


def _solve_master(columns: Floats, owner: Ints, budget: Budget) -> tuple[Floats, Floats] | None:
    """The restricted master LP: each column's weight in the best mixture, and each resource's dual."""
    from solvers.lp import minimize

    count, resources = columns.shape
    commodities = owner.max() + 1
    column, row = np.nonzero(columns)
    entries = (
        np.concatenate([row, np.arange(resources), resources + owner]),
        np.concatenate([column, np.full(resources, count), np.arange(count)]),
        np.concatenate([-columns[column, row], np.ones(resources + count)]),
    )
    lower = np.repeat([0.0, 1.0], [resources, commodities])
    upper = np.repeat([np.inf, 1.0], [resources, commodities])
    solution = minimize(np.append(np.zeros(count), 1.0), entries, lower, upper, budget)
    if solution is None:
        return None
    weights = np.maximum(solution.x[:count], 0)
    return weights / np.bincount(owner, weights)[owner], np.maximum(solution.duals[:resources], 0)
