"""A lower bound with the prices that prove it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from synth.bounds.bottleneck import describe
from synth.bounds.closed_forms import closed_form
from synth.certificate import Terms
from synth.problem import Problem
from topologies.compiled import Floats


@dataclass(frozen=True, eq=False)
class Bound:
    """No valid schedule costs less than `value` seconds, the sum of the four `terms`.

    `link_prices` proves the bandwidth term, and `prices` is the same as an array over the network's links.
    `tight` is true if that term is known to be within 1% of the optimum of the packing LP.
    """

    problem: Problem = field(repr=False)
    terms: Terms
    prices: Floats = field(repr=False)
    tight: bool

    @property
    def value(self) -> float:
        return self.terms.total

    @property
    def link_prices(self) -> dict[tuple[str, str], float]:
        """The price of each link that has one, by the ids of its sender and receiver."""
        network = self.problem.network
        return {
            (network.ids[network.src[link]], network.ids[network.dst[link]]): float(self.prices[link])
            for link in np.flatnonzero(self.prices)
        }

    @cached_property
    def bottleneck(self) -> str:
        """The priced links, in words."""
        return describe(self.problem.network, self.prices)

    @cached_property
    def closed_form(self) -> float | None:
        """The bandwidth term by formula, on a torus or a full fat tree that is whole or lacks one link."""
        return closed_form(self.problem)
