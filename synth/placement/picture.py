"""A picture of a placement: each dimension's groups on the network, and the costs beside the usual ones."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from synth.plotting import plot
from topologies.network import Network
from topologies.structure import grid, levels
from topologies.support.compiled import Ints
from topologies.support.files import FilePath
from topologies.support.units import format_time

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from synth.placement.result import Placement

_MOST_DIMENSIONS = 6
_MOST_LABELS = 256
_UNUSED = (0.93, 0.93, 0.93, 1.0)


def draw(placement: Placement, path: FilePath) -> None:
    job, network = placement.job, placement.network
    cells, caption = _cells(network)
    rows, columns = cells.max(axis=0) + 1
    shown = sorted(range(len(job.shape)), key=lambda d: -job.dimensions[d].weight)[:_MOST_DIMENSIONS]
    shown = [d for d in shown if job.shape[d] > 1] or shown[:1]
    across = 1 if columns > 2 * rows else min(3, len(shown))
    down = math.ceil(len(shown) / across)
    height = float(np.clip(9 / across * rows / columns, 0.6, 3.5)) + 0.5
    used = cells[np.searchsorted(network.ranks, [network.node(name) for name in placement.ranks])]
    with plot(path, (10, down * height + 2.8)) as figure:
        figure.suptitle(f"{job.describe()} on {network.name or 'the network'}\n{caption}")
        panels = figure.add_gridspec(down + 1, across, height_ratios=[height] * down + [2.2])
        for place, d in enumerate(sorted(shown)):
            axes = figure.add_subplot(panels[divmod(place, across)])
            groups = job.groups(d)
            axes.set_title(f"{job.dimensions[d].name}: groups of {job.shape[d]}, by colour", size=10)
            _draw_groups(axes, cells, used[groups])
        _draw_costs(figure.add_subplot(panels[down, :]), placement)


def _cells(network: Network) -> tuple[Ints, str]:
    """A row and a column for each rank, and how they are laid out."""
    count, lattice = len(network.ranks), grid(network)
    if lattice is not None:
        shape = (1, 1, *lattice.shape)
        points = np.pad(lattice.coordinates, ((0, 0), (2, 0)))
        plane = np.ravel_multi_index(tuple(points[:, :-2].T), shape[:-2])
        row, column = np.divmod(plane, max(1, 72 // (shape[-1] + 1)))
        cells = np.column_stack(
            [row * (shape[-2] + 1) + points[:, -2], column * (shape[-1] + 1) + points[:, -1]]
        )
        sides = " x ".join(map(str, lattice.shape))
        return cells, f"a square for each rank, in the planes of the {sides} grid"
    nested = levels(network)
    side = math.ceil(math.sqrt(count))
    cluster = nested.clusters[0, nested.order] if len(nested.clusters) else np.arange(count) // side
    starts = np.flatnonzero(np.diff(cluster, prepend=-1))
    run = np.searchsorted(starts, np.arange(count), side="right") - 1
    place = np.arange(count) - starts[run]
    band, column = np.divmod(run, 64)
    cells = np.column_stack([band * (place.max() + 2) + place, column])[np.argsort(nested.order)]
    return cells, "a square for each rank" + (", a column for each cluster" if len(nested.clusters) else "")


def _draw_groups(axes: Axes, cells: Ints, groups: Ints) -> None:
    """`groups[g, p]` is the cell of a member. Ranks outside the job are grey."""
    from matplotlib import colormaps

    image = np.zeros((*(cells.max(axis=0) + 1), 4))
    image[tuple(cells.T)] = _UNUSED
    hues = colormaps["hsv"](np.arange(len(groups)) * 0.381966 % 1)
    paleness = np.resize([0.25, 0.6, 0.4], len(groups))[:, None]
    image[groups[..., 0], groups[..., 1]] = (hues * (1 - paleness) + paleness)[:, None]
    axes.imshow(image, interpolation="nearest")
    axes.set_axis_off()
    if len(cells) <= _MOST_LABELS:
        for number, group in enumerate(groups):
            for row, column in group:
                axes.text(column, row, str(number), ha="center", va="center", size=7)


def _draw_costs(axes: Axes, placement: Placement) -> None:
    left = 0.0
    for name in dict.fromkeys(phase.dimension for phase in placement.phases):
        seconds = sum(phase.total for phase in placement.phases if phase.dimension == name)
        axes.barh("this placement", seconds, left=left, label=f" {name}")  # a leading "_" would hide it
        left += seconds
    costs = {name: cost for name, cost in placement.baselines.items() if cost is not None}
    axes.barh(list(costs), list(costs.values()), color="0.7")
    for name, cost in {"this placement": left, **costs}.items() if placement.phases else ():
        axes.annotate(f" {format_time(cost)}", (cost, name), va="center", size=8)  # type: ignore[arg-type]
    axes.axvline(placement.bound, color="black", linestyle=":", label="bound")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel("seconds of communication in an iteration")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
