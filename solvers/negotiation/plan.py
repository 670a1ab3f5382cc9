"""What the search needs from a plan, whether its chunks follow trees or paths."""

from __future__ import annotations

from typing import Protocol, Self, TypeVar

import numpy as np

from solvers.negotiation.repricing import PriceArrays
from topologies.support.compiled import Floats, Ints

_GOLDEN = 0.618034  # its multiples, modulo 1, are evenly spread


class Plan(Protocol):
    """The links that each chunk takes, and the step in which it takes each."""

    @property
    def steps(self) -> int: ...

    @property
    def columns(self) -> int:
        """The columns of its price table: one for each step, or one for all in a steady state."""

    @property
    def slices(self) -> int: ...

    def pass_work(self, steps: int | None = None) -> float:
        """The work of one full pass, with the plan's own number of steps or with another."""

    def copy(self) -> Self: ...

    def resized(self, steps: int, slices: int) -> Self:
        """Copies of this plan's chunks for another number of slices, staggered over the added steps.

        A plan that cannot give up as many steps as are asked keeps more.
        """

    def add_loads(self, arrays: PriceArrays) -> None:
        """Enter every chunk in an empty price table."""

    def reroute(
        self, arrays: PriceArrays, noise: float, everyone: bool, imitation_rate: float, seed: int
    ) -> float:
        """One pass over `everyone`, or else over the chunks on overloaded links. Returns its work."""

    def latencies(self) -> Floats:
        """The latency of the longest route in each step."""


PlanT = TypeVar("PlanT", bound=Plan)


def staggered(blocks: int, slices: int, extra: int) -> Ints:
    """A delay from 0 to `extra` steps for each slice of each block, so that the chunks form a pipeline."""
    offset = (np.arange(blocks) * _GOLDEN % 1)[:, None]
    return ((np.arange(slices) + offset) * (extra + 1) / slices).astype(np.int16)


def models(old: int, new: int) -> Ints:
    """Which of the old slices each new one copies: all in turn, or an even sample of them."""
    return np.arange(new) % old if new >= old else np.arange(new) * old // new
