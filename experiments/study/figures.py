"""A plot for each question: a panel for each collective or job, and a colour for each network."""

import math
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator

from experiments.study.cases import Times
from experiments.study.questions import Answers, Question
from synth.plotting import plot

_COLOURS = {"torus": "#1769c2", "Clos": "#e06a10", "pods": "#2e9468", "twisted": "#7a4fc4"}
_LABELS = {
    "stored": "textbook, store-and-forward",
    "synthesized": "synthesized",
    "ecmp": "synthesized, ECMP",
    "bound": "bound",
}
_LINES = {
    "stored": {"linestyle": "--", "marker": "^", "alpha": 0.55},
    "synthesized": {"linestyle": "-", "marker": "o", "markersize": 4},
    "ecmp": {"linestyle": "", "marker": "o", "markersize": 8, "fillstyle": "none"},
    "bound": {"linestyle": ":"},
}
_BARS = {"stored": {"alpha": 0.3}, "synthesized": {}, "ecmp": {"fill": False, "hatch": "////"}}


def draw(question: Question, times: Answers, path: Path) -> None:
    panels, series, xs = (list(dict.fromkeys(column)) for column in zip(*times, strict=True))
    bars = isinstance(xs[0], str)
    with plot(path, (11, 3.6)) as figure:
        for panel, axes in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
            for number, name in enumerate(series):
                milliseconds = Times(*zip(*(1e3 * times[panel, name, x] for x in xs), strict=True))
                if bars:
                    _bars(axes, xs, milliseconds, _COLOURS[name], number, len(series))
                else:
                    _curves(axes, xs, milliseconds, _COLOURS[name])
            axes.set(title=panel, xlabel=question.x)
            axes.spines[["top", "right"]].set_visible(False)
        figure.axes[0].set_ylabel("ms")
        handles = [Patch(color=_COLOURS[name], label=name) for name in series] + _regimes(bars)
        figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)


def _regimes(bars: bool) -> list[Patch | Line2D]:
    if not bars:
        return [Line2D([], [], color="0.3", label=_LABELS[key], **style) for key, style in _LINES.items()]
    patches = [Patch(color="0.3", label=_LABELS[key], **style) for key, style in _BARS.items()]
    return [*patches, Line2D([], [], color="black", label=_LABELS["bound"])]


def _curves(axes: Axes, xs: list, times: Times, colour: str) -> None:
    for key, style in _LINES.items():
        axes.loglog(xs, getattr(times, key), color=colour, **style)
    ticks = xs[::-1][:: 1 + len(xs) // 6 if len(xs) > 8 else 1][::-1]
    axes.set_xticks(ticks, [f"{x:g}" if x < 1e4 or x % 10 else f"{x:.0e}".replace("+0", "") for x in ticks])
    axes.minorticks_off()
    narrow = max(times.stored) < 20 * min(times.bound)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if narrow else (1,)))
    if alone := [x for x, cost in zip(xs, times.stored, strict=True) if math.isnan(cost)]:
        axes.axvspan(alone[0] / 1.4, alone[-1] * 1.2, color="0.94", zorder=0)
        axes.text(
            alone[-1] * 1.15,
            0.3,
            "not\nsimulated",
            transform=axes.get_xaxis_transform(),
            ha="right",
            va="top",
            color="0.4",
            size=8,
        )


def _bars(axes: Axes, xs: list, times: Times, colour: str, number: int, count: int) -> None:
    width = 0.8 / (count * len(_BARS) + 0.4 * (count - 1))
    lefts = [place - 0.4 + number * (len(_BARS) + 0.4) * width for place in range(len(xs))]
    for shift, (key, style) in enumerate(_BARS.items()):
        places = [left + shift * width for left in lefts]
        axes.bar(places, getattr(times, key), width, align="edge", color=colour, edgecolor=colour, **style)
    axes.hlines(times.bound, lefts, [left + len(_BARS) * width for left in lefts], color="black", linewidth=1)
    axes.set_xticks(range(len(xs)), [x.replace(" and ", "\nand ") for x in xs])
