"""The cheapest of several schedules at each size. A schedule's cost is a straight line in the size."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from synth.model.schedule import Schedule


class CostLine(NamedTuple):
    """The schedule of `build()` costs `fixed` seconds, and `per_byte` more for each byte."""

    fixed: float
    per_byte: float
    method: str
    build: Callable[[], Schedule]

    def at(self, size: float) -> float:
        return self.fixed + self.per_byte * size

    def meets(self, other: CostLine) -> float:
        """The size at which both cost the same."""
        return (other.fixed - self.fixed) / (self.per_byte - other.per_byte)


class Envelope:
    """The lines that are the lowest somewhere from `low` to `high`, in order. Of equal ones the first stays.

    `lines[i]` is the lowest from `cuts[i]` to `cuts[i + 1]`.
    """

    def __init__(self, low: float, high: float, lines: Iterable[CostLine] = ()) -> None:
        self.low, self.high = low, high
        self.lines: list[CostLine] = []
        self.add(lines)

    @property
    def cuts(self) -> list[float]:
        return [self.low, *(a.meets(b) for a, b in pairwise(self.lines)), self.high]

    def at(self, size: float) -> float:
        return min((line.at(size) for line in self.lines), default=float("inf"))

    def add(self, lines: Iterable[CostLine]) -> None:
        for line in lines:
            if any(line.at(size) < self.at(size) * (1 - 1e-9) for size in self.cuts):
                self.lines = self._lowest([*self.lines, line])

    def thin(self, slack: float, ceiling: Envelope) -> None:
        """Drop lines that gain less than the part `slack` anywhere, but never rise above the `ceiling`."""
        whole = Envelope(self.low, self.high, self.lines)
        for line in whole.lines:
            rest = Envelope(self.low, self.high, (other for other in self.lines if other is not line))
            if all(
                rest.at(size) <= min(whole.at(size) * (1 + slack), ceiling.at(size) * (1 + 1e-9))
                for size in rest.cuts
            ):
                self.lines = rest.lines

    def crossings(self, other: Envelope, factor: float) -> Iterator[tuple[float, bool]]:
        """Each size at which `other` passes `factor` times this, and whether it costs more above it."""
        sizes = sorted({*self.cuts, *other.cuts})
        gaps = [other.at(size) - factor * self.at(size) for size in sizes]
        for (a, before), (b, after) in pairwise(zip(sizes, gaps, strict=True)):
            if (before > 0) != (after > 0):
                yield a + (b - a) * before / (before - after), after > 0

    def _lowest(self, lines: list[CostLine]) -> list[CostLine]:
        lowest = [min(lines, key=lambda line: (float(f"{line.at(self.low):.12e}"), line.per_byte))]
        while flatter := [line for line in lines if line.per_byte < lowest[-1].per_byte * (1 - 1e-9)]:
            line = min(flatter, key=lambda line: (float(f"{line.meets(lowest[-1]):.9e}"), line.per_byte))
            if line.meets(lowest[-1]) >= self.high:
                break
            lowest.append(line)
        return lowest
