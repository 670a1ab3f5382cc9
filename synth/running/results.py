"""What a run finds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class TrialResult(NamedTuple):
    """What the processes agree on: the seconds of each schedule and of PyTorch's call, and what is wrong."""

    seconds: list[float]
    library_seconds: float
    wrong: str | None


@dataclass(frozen=True)
class Run:
    """A schedule's run with a buffer of `size` bytes. Times are medians of the slowest process's seconds.

    A run that is not correct has a `reason`, and one that did not end has no `seconds`. `library_seconds` is
    the time of PyTorch's own call.

    An emulated run has the remaining fields. Its links are `slowdown` times slower than the network's, and
    `predicted` and `bound` are the model's seconds on them. `textbook` names the best textbook algorithm.
    """

    correct: bool
    seconds: float | None
    processes: int
    size: float
    reason: str | None = None
    library_seconds: float | None = None
    slowdown: float | None = None
    predicted: float | None = None
    bound: float | None = None
    library_predicted: float | None = None
    textbook: str | None = None
    textbook_seconds: float | None = None
    textbook_predicted: float | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, outcome: TrialResult, processes: int, size: float) -> Run:
        seconds, library_seconds, wrong = outcome
        return cls(wrong is None, seconds[0], processes, size, wrong, library_seconds)
