"""A few columns for each commodity of a packing LP, mixed so that no resource stands out."""

import numpy as np

from topologies.support.compiled import Floats, Ints, compiled

_SLOTS = 12, 64  # the fewest and the most columns that a commodity keeps
_ENTRIES = 4_000_000  # of all columns together, unless that leaves fewer slots than the fewest
_PASSES = 2


class Mixture:
    """Each commodity's columns have weights that add up to 1. `load` is their weighted sum."""

    def __init__(self, first: Floats) -> None:
        commodities, resources = first.shape
        slots = int(np.clip(min(2 * resources // commodities, _ENTRIES // first.size), *_SLOTS))
        self._columns = np.repeat(first[:, :, None], slots, axis=2)
        self._weights = np.zeros((commodities, slots))
        self._weights[:, 0] = 1
        self._steps = slots // 6
        self.load = first.sum(axis=0)
        # About the nanoseconds of one `add`.
        self.work = first.size * _PASSES * self._steps * (slots + 24) / 3

    def add(self, columns: Floats, shares: Floats, steepness: float) -> None:
        """Take a new column for each commodity, and lower Σ shares × exp(steepness × the rise in load)."""
        _insert(self._columns, self._weights, columns)
        for _ in range(_PASSES):
            _shift(self._columns, self._weights, self.load, shares, steepness, self._steps)

    def used(self) -> tuple[Floats, Ints]:
        """The columns that have weight, as rows, and the commodity of each."""
        owner, slot = np.nonzero(self._weights)
        return self._columns[owner, :, slot], owner


@compiled
def _insert(columns: Floats, weights: Floats, new: Floats) -> None:
    """Make room by merging each commodity's two lightest columns, which changes no load."""
    for c in range(len(columns)):
        column, weight = columns[c], weights[c]
        least, second = 0, 1
        for k in range(1, len(weight)):
            if weight[k] < weight[least]:
                least, second = k, least
            elif weight[k] < weight[second]:
                second = k
        part = weight[least] / (weight[least] + weight[second]) if weight[least] > 0 else 0.0
        weight[second] += weight[least]
        weight[least] = 0
        for r in range(len(column)):
            column[r, second] += part * (column[r, least] - column[r, second])
            column[r, least] = new[c, r]


@compiled
def _shift(
    columns: Floats, weights: Floats, load: Floats, shares: Floats, steepness: float, steps: int
) -> None:
    """Pairwise Frank-Wolfe steps: each commodity moves weight from its most expensive column to its cheapest.

    `load` and `shares` are updated to match.
    """
    commodities, resources, slots = columns.shape
    cost, change, trial = np.empty(slots), np.empty(resources), np.empty(resources)
    for c in range(commodities):
        column, weight = columns[c], weights[c]
        for _ in range(steps):
            cost[:] = 0
            for r in range(resources):
                share = shares[r]
                for k in range(slots):
                    cost[k] += share * column[r, k]
            best, worst = 0, -1
            for k in range(slots):
                if cost[k] < cost[best]:
                    best = k
                if weight[k] > 0 and (worst < 0 or cost[k] > cost[worst]):
                    worst = k
            if cost[best] >= cost[worst] * (1 - 1e-9):
                break
            for r in range(resources):
                change[r] = column[r, best] - column[r, worst]
            moved = _descend(change, steepness * weight[worst], shares, trial) / steepness
            moved = weight[worst] if moved > weight[worst] * (1 - 1e-12) else moved
            weight[best] += moved
            weight[worst] -= moved
            for r in range(resources):
                load[r] += moved * change[r]


@compiled
def _descend(change: Floats, limit: float, shares: Floats, trial: Floats) -> float:
    """A step up to `limit` that lowers Σ shares × exp(step × change), by Newton's method; it is applied."""
    slope = curve = reach = 0.0
    for r in range(len(change)):
        slope += shares[r] * change[r]
        curve += shares[r] * change[r] * change[r]
        reach = max(reach, abs(change[r]))
    step = min(limit, abs(slope) / max(curve - slope * slope, 1e-30), 4 / reach)
    for _ in range(8):
        total = 0.0
        for r in range(len(change)):
            trial[r] = shares[r] * np.exp(step * change[r]) if change[r] else shares[r]
            total += trial[r]
        if total < 1:
            for r in range(len(change)):
                shares[r] = trial[r] / total + 1e-30
            return step
        step /= 2
    return 0.0
