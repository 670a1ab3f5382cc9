"""The time that a search may take, and where it tells of its progress."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import cache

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
        self.depth = max(self.depth - 1, 0)  # another thread may have begun before the clock listened
        if self.waiting and self.lost > 3:
            notify, self.waiting = self.waiting, None
            notify("compiling the inner loops, which only a first run does and no time limit counts")

    def now(self) -> float:
        return (self.stopped_at if self.depth else time.monotonic()) - self.lost


_CLOCK = _Clock()


@cache
def _watch_compiling() -> None:
    """Have numba tell the clock when it compiles, from the first budget on."""
    event.register("numba:compile", _CLOCK)


def tell_of_compiling(notify: Progress) -> None:
    """Have `notify` called once, if compiling takes more than a moment."""
    _watch_compiling()
    _CLOCK.waiting = notify if _CLOCK.lost <= 3 else None


class Budget:
    """A deadline. Searches plan their work by counts, so that they repeat: this only cuts them short.

    `cut_short` says whether it did, here or in any part that was made of this budget. So a search asks for
    `expired` or `allows` only where the answer decides whether some work is done.
    """

    def __init__(self, seconds: float = math.inf, progress: Progress | None = None) -> None:
        _watch_compiling()
        self._deadline = _CLOCK.now() + seconds
        self._progress = progress
        self._whole: Budget | None = None
        self.cut_short = False

    @property
    def remaining(self) -> float:
        return max(0.0, self._deadline - _CLOCK.now())

    @property
    def expired(self) -> bool:
        return not self.allows(0.0)

    def allows(self, seconds: float) -> bool:
        """Whether more than these `seconds` are left."""
        if not (enough := self.remaining > seconds):
            self.cut()
        return enough

    def cut(self) -> None:
        """Note that work was stopped or left out for lack of time."""
        self.cut_short = True
        if self._whole:
            self._whole.cut()

    def within(self, seconds: float, progress: Progress | None = None) -> Budget:
        """A part of at most these `seconds`, which tells only `progress` of its work."""
        part = Budget(min(seconds, self.remaining), progress)
        part._whole = self
        return part

    def share(self, fraction: float) -> Budget:
        """A part with this fraction of the time that is left."""
        return self.within(self.remaining * fraction, self._progress)

    def less(self, seconds: float) -> Budget:
        """A part that leaves these `seconds` for what comes after it."""
        return self.within(self.remaining - seconds, self._progress)

    def report(self, text: str) -> None:
        if self._progress:
            self._progress(text)
