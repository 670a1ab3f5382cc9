"""Plots written to files, without pyplot and so without a display."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from topologies.support.errors import InputError, quoted
from topologies.support.files import FilePath, writing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The formats, each with the metadata that leaves out the date, so that one plot is always the same file.
_FORMATS: dict[str, dict[str, None]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


def plot_format(path: FilePath) -> str:
    """The format that a file's suffix names. Call it before long work, to refuse a bad name early."""
    suffix = Path(os.fspath(path).lower().removesuffix(".gz")).suffix[1:]
    if suffix not in _FORMATS:
        raise InputError(f"{quoted(os.fspath(path))}: the name of a plot must end in .png, .svg or .pdf")
    return suffix


@contextmanager
def plot(path: FilePath, size: tuple[float, float] = (8, 4.5)) -> Iterator[Figure]:
    """A figure of this size in inches, written to `path` when the block ends. All its text is literal."""
    from matplotlib import rc_context, ticker
    from matplotlib.figure import Figure

    kind = plot_format(path)
    literal: Any = {"text.parse_math": False, "text.usetex": False, "axes.formatter.use_mathtext": False}
    with rc_context(literal | {"svg.hashsalt": "synth"}):
        figure = Figure(figsize=size, dpi=150, layout="constrained")
        yield figure
        for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
            # The default labels of a logarithmic axis are mathtext, which would now show as its source.
            if isinstance(axis.get_major_formatter(), ticker.LogFormatterMathtext):
                axis.set_major_formatter("{x:g}")
            if isinstance(axis.get_minor_formatter(), ticker.LogFormatterMathtext):
                axis.set_minor_formatter(ticker.LogFormatter())
        with writing(path) as file:
            figure.savefig(file, format=kind, metadata=_FORMATS[kind])
