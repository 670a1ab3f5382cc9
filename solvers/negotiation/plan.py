"""What the search needs from a plan, whether its chunks follow trees or paths."""

from __future__ import annotations

from typing import Protocol, Self, TypeVar

import numpy as np

from solvers.negotiation.repricing import PriceArrays
from topologies.support.compiled import Floats, Ints

_GOLDEN = 0.618034  # its multiples, modulo 1, are evenly spread


class TimedPlan(Protocol):
    """The links that each chunk takes, and the step in which it takes each."""

    @property
    def steps(self) -> int: ...

    @property
    def columns(self) -> int:
        """The columns of its price table: one for each step, or one for all in a steady state."""

    @property
    def slices(self) -> int: ...

    def pass_work(self, steps: int | None = None) -> float:
        """The work of one full pass in about nanoseconds, if the plan had `steps` steps or else its own."""

    def copy(self) -> Self: ...

    def resized(self, steps: int, slices: int) -> Self:
        """A plan of `steps` and `slices` whose chunks are copies of this one's, staggered over added steps.

        A plan that cannot be squeezed into `steps` keeps more.
        """

    def add_loads(self, arrays: PriceArrays) -> None:
        """Enter every chunk in an empty price table."""

    def reroute(
        self, arrays: PriceArrays, noise: float, everyone: bool, imitation_rate: float, seed: int
    ) -> float:
        """Reroute `everyone`, or else the chunks on overloaded links, and return the work of that pass.

        The pass updates the loads and prices in `arrays`. A random cost of up to `noise` breaks ties, and a
        chunk tries another's trees with the chance `imitation_rate`.
        """

    def latencies(self) -> Floats:
        """The seconds that each step costs whatever it carries: its longest route's latency and step time."""


PlanT = TypeVar("PlanT", bound=TimedPlan)


def staggered(blocks: int, slices: int, extra: int) -> Ints:
    """A delay from 0 to `extra` steps for each slice of each block, so that the chunks form a pipeline."""
    offset = (np.arange(blocks) * _GOLDEN % 1)[:, None]
    return ((np.arange(slices) + offset) * (extra + 1) / slices).astype(np.int16)


def models(old: int, new: int) -> Ints:
    """For each of `new` slices, which of the `old` slices it copies: all in turn, or an even sample."""
    return np.arange(new) % old if new >= old else np.arange(new) * old // new
