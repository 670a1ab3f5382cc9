"""The groups laid out by the structure of the network: its grid, or its nested clusters."""

import math
from collections.abc import Callable

import numpy as np

from synth.methods.baselines.rounds import RankLayout
from synth.model.problem import Problem
from topologies.structure import grid, levels
from topologies.support.compiled import Ints


def grid_layout(problem: Problem) -> RankLayout | None:
    """An axis for each dimension that the groups span, those with the slowest links first."""
    if (lattice := grid(problem.network)) is None:
        return None
    points = lattice.coordinates[:, np.argsort(lattice.capacity, kind="stable")]

    def arrange(ranks: Ints) -> tuple[Ints, list[int]]:
        return np.lexsort(points[ranks].T[::-1]), [len(set(axis)) for axis in points[ranks].T.tolist()]

    return _layout(problem, arrange)


def level_layout(problem: Problem) -> RankLayout | None:
    """An axis for each level whose clusters hold equal parts of the groups, the widest first."""
    tiers = levels(problem.network)
    if not len(tiers.clusters):
        return None
    place = np.argsort(tiers.order)

    def arrange(ranks: Ints) -> tuple[Ints, list[int]]:
        parts = [np.unique(level[ranks], return_counts=True)[1] for level in tiers.clusters[::-1]]
        sizes = np.array([len(ranks), *(part[0] for part in parts if part.min() == part.max()), 1])
        return np.argsort(place[ranks]), (sizes[:-1] // sizes[1:]).tolist()

    return _layout(problem, arrange)


def from_root(problem: Problem, layout: RankLayout) -> RankLayout:
    """The layout rotated along each axis so that the root comes first."""
    rows = []
    for row, root in zip(layout.order, problem.groups[:, problem.root], strict=True):
        cube = row.reshape(layout.shape)
        rows.append(np.roll(cube, -np.argwhere(cube == root)[0], range(cube.ndim)).ravel())
    return RankLayout(np.stack(rows), layout.shape)


def _layout(problem: Problem, arrange: Callable[[Ints], tuple[Ints, list[int]]]) -> RankLayout:
    """Groups that do not all fill one shape keep their order, along a single axis."""
    index = np.cumsum(problem.network.is_rank) - 1
    orders, sides = zip(*(arrange(index[group]) for group in problem.groups), strict=True)
    shape, *others = {tuple(side for side in shape if side > 1) for shape in sides}
    fits = not others and math.prod(shape) == problem.n
    order = np.take_along_axis(problem.groups, np.stack(orders), 1)
    return RankLayout(order, shape if fits else (problem.n,))
