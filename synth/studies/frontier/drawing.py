"""The picture of a frontier."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from synth.model.cost import total_costs
from synth.plotting import plot
from topologies.support.files import FilePath
from topologies.support.units import format_size

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from synth.studies.frontier.points import Frontier


def draw(frontier: Frontier, markers: Mapping[str, str], path: FilePath) -> None:
    """`markers` has matplotlib's marker for each status that a point may have."""
    problem = frontier.bound.problem
    with plot(path, (11, 4.5)) as figure:
        figure.suptitle(
            f"{problem.collective} on {problem.network.name}; bound attainable: {frontier.attainable}"
        )
        left, right = figure.subplots(1, 2)
        _bandwidths(left, frontier, markers)
        if frontier.points and frontier.bound.terms.bandwidth:
            _costs(right, frontier)


def _bandwidths(axes: Axes, frontier: Frontier, markers: Mapping[str, str]) -> None:
    points, unit = frontier.points, frontier.block_seconds or 1.0
    steps = [point.steps for point in points]
    axes.step(steps, [point.bandwidth / unit for point in points], where="post", color="0.7", zorder=1)
    axes.plot(
        steps, [point.bound / unit for point in points], "_", ms=14, color="C3", label="bound for these steps"
    )
    for status, marker in markers.items():
        if chosen := [(point.steps, point.bandwidth / unit) for point in points if point.status == status]:
            axes.plot(*zip(*chosen, strict=True), marker, color="C0", label=status)
    axes.axhline(frontier.bound.terms.bandwidth / unit, color="C3", linestyle=":", label="steady-state bound")
    if max(steps, default=0) > 20:
        axes.set_xscale("log", base=2)
    else:
        axes.set_xticks(steps)
    axes.set(xlabel="steps", ylabel="bandwidth term (block / lane bandwidth)")
    axes.legend()


def _costs(axes: Axes, frontier: Frontier) -> None:
    size, terms = frontier.bound.problem.size, frontier.bound.terms
    winners = [(point, point.wins) for point in frontier.points if point.wins]
    turns = [turn for _, wins in winners for turn in wins if 0 < turn < math.inf] or [size]
    sizes = np.geomspace(min(turns) / 100, max(turns) * 100, 300)
    bound = terms.latency + terms.overhead + (terms.bandwidth + terms.reduction) * sizes / size
    highest = 1.0
    for point, (low, high) in winners:
        latency, bandwidth, reduction, overhead = total_costs(point.schedule)
        ratio = (latency + overhead + (bandwidth + reduction) * sizes / size) / bound
        (line,) = axes.plot(sizes, ratio, linewidth=0.7)
        best = (sizes >= low) & (sizes <= high)
        axes.plot(sizes[best], ratio[best], color=line.get_color(), linewidth=3, label=f"{point.steps} steps")
        highest = max(highest, ratio[best].max(initial=1))
    axes.set(xscale="log", xlabel="size", ylabel="cost / bound", ylim=(0.98, 2 * highest - 0.9))
    axes.xaxis.set_major_formatter(lambda value, _: format_size(value))
    axes.legend(title="thick where it wins", ncols=1 + len(winners) // 8)
