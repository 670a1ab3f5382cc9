"""From shares of a block to whole chunks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction

import numpy as np

from synth.exact.folding import Folding
from synth.exact.plans import Served
from synth.schedule import Schedule
from topologies.compiled import Ints

# Numbers with many divisors, and then ever finer ones.
_SLICES = (
    1,
    2,
    3,
    4,
    6,
    8,
    12,
    24,
    60,
    120,
    360,
    840,
    2520,
    10080,
    55440,
    720720,
    720720 * 2**8,
    720720 * 2**16,
)


class Rounding:
    """A mixture of plans, unfolded, and what it costs at any number of slices."""

    def __init__(self, folding: Folding, shares: Mapping[Served, float], adding: bool = False) -> None:
        self.demands = demands = folding.demands
        unfolded = folding.unfold(shares)
        self.plans = sorted(unfolded)
        self.demand = np.array([demand for demand, _ in self.plans])
        self.shares = np.array([unfolded[served] for served in self.plans])
        self.shares /= np.bincount(self.demand, self.shares)[self.demand]
        single = Folding(demands, folding.elements[:1])
        uses = [
            (number, move.step, resource)
            for number, (_, plan) in enumerate(self.plans)
            for move in plan
            for resource in single.trace(move)[0]
        ]
        self._plan, step, resource = np.array(uses).T
        self._shape, self._links = (step.max() + 1, len(single.resource_count)), single.link_orbits
        self._cell = np.ravel_multi_index((step, resource), self._shape)
        self._seconds = demands.bytes[self.demand[self._plan]] * single.seconds_per_byte[resource]
        self._adding = adding

    def fewest(self, tolerance: float, most: int | None = None) -> Schedule:
        """With the fewest slices that lose no more than this part; failing that, the best up to `most`."""
        goal, tried = self._value(self.shares) * (1 + tolerance), {}
        for slices in sorted(set(self._candidates(most))):
            tried[slices] = self._value(self._chunks(slices) / (slices * self.demands.span))
            if tried[slices] <= goal:
                break
        return self.schedule(min(tried, key=lambda slices: tried[slices]))

    def schedule(self, slices: int) -> Schedule:
        return self.demands.schedule(
            slices, dict(zip(self.plans, self._chunks(slices).tolist(), strict=True))
        )

    def _candidates(self, most: int | None) -> Iterator[int]:
        shares = np.unique((self.shares * self.demands.span).round(12)).tolist()
        exact = math.lcm(*(Fraction(share).limit_denominator(10**5).denominator for share in shares))
        limit = min(most or _SLICES[-1], _SLICES[-1])
        yield from (slices for slices in (exact, *_SLICES, *range(1, 33)) if slices <= limit)
        yield from range(max(1, limit - 16), limit + 1) if most else ()

    def _chunks(self, slices: int) -> Ints:
        """Round down, and give what is left of each demand to its largest remainders."""
        wanted = self.shares * (slices * self.demands.span)
        chunks = np.floor(wanted).astype(np.int64)
        left = np.full(len(self.demands), slices * self.demands.span)
        np.subtract.at(left, self.demand, chunks)
        order = np.lexsort((chunks - wanted, self.demand))
        place = np.arange(len(order)) - np.searchsorted(self.demand, self.demand)
        chunks[order] += place < left[self.demand]
        return chunks

    def _value(self, shares: np.ndarray) -> float:
        loads = np.bincount(self._cell, shares[self._plan] * self._seconds, math.prod(self._shape))
        links, adders = np.hsplit(loads.reshape(self._shape), [self._links])
        return float(links.max(axis=1).sum() + self._adding * adders.max(axis=1).sum())
