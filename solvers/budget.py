"""The time that a search may take, and where it tells of its progress."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from numba.core import event

Progress = Callable[[str], None]


class _Clock(event.Listener):
    """Seconds that stand still while numba compiles, so that a first run searches as long as later ones."""

    def __init__(self) -> None:
        self.depth = 0
        self.stopped_at = self.lost = 0.0
        self.waiting: Progress | None = None

    def on_start(self, _: object) -> None:
        if not self.depth:
            self.stopped_at = time.monotonic()
        self.depth += 1

    def on_end(self, _: object) -> None:
        if self.depth == 1:
            self.lost += time.monotonic() - self.stopped_at
        self.depth -= 1
        if self.waiting and self.lost > 3:
            notify, self.waiting = self.waiting, None
            notify("compiling the inner loops, which only a first run does and no time limit counts")

    def now(self) -> float:
        return (self.stopped_at if self.depth else time.monotonic()) - self.lost


_CLOCK = _Clock()
event.register("numba:compile", _CLOCK)


def tell_of_compiling(notify: Progress) -> None:
    """Have `notify` called once, if compiling takes more than a moment."""
    _CLOCK.waiting = notify if _CLOCK.lost <= 3 else None


class Budget:
    """A deadline. Searches plan their work by counts, so that they repeat: this only cuts them short."""

    def __init__(self, seconds: float = math.inf, progress: Progress | None = None) -> None:
        self._deadline = _CLOCK.now() + seconds
        self._progress = progress

    @property
    def remaining(self) -> float:
        return max(0.0, self._deadline - _CLOCK.now())

    @property
    def expired(self) -> bool:
        return not self.remaining

    def share(self, fraction: float) -> Budget:
        """A budget for this fraction of the time that is left."""
        return Budget(self.remaining * fraction, self._progress)

    def report(self, text: str) -> None:
        if self._progress:
            self._progress(text)
