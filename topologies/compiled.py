"""The decorator for inner loops, and the array types that they pass around."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Bools = NDArray[np.bool_]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(function: _Function) -> _Function:
    """Compile on first use, keep the code on disk, and let other threads run meanwhile.

    numba renews its cache when a function's own file changes, not when a callee's does: after editing a
    compiled function that another file calls, delete that file's `__pycache__`.
    """
    return cast(_Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inlined(function: _Function) -> _Function:
    """Like `compiled`, for a few lines inside a hot loop: passing arrays to a real call counts references."""
    return cast(_Function, numba.njit(inline="always", error_model="numpy")(function))


def offsets(counts: Ints) -> Ints:
    """Where each of several runs starts in one flat array, and where the last one ends."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def spans(starts: Ints, counts: Ints) -> Ints:
    """`arange(start, start + count)` for each pair, joined."""
    ends = offsets(counts)
    return np.arange(ends[-1]) + np.repeat(starts - ends[:-1], counts)
