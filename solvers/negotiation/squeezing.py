"""Fit timed trees into fewer steps: keep each tree, and scale its times as far as its depth allows."""

import numpy as np

from topologies.support.compiled import Ints


def squeezed(source: Ints, hop: Ints, step: Ints, old: int, wanted: int) -> tuple[int, Ints, Ints]:
    """Fit the `hop` and `step` arrays of a `TreePlan` of `old` steps into `wanted` steps.

    `source` has the position that each hop comes from. A chunk whose trees are too deep takes those of its
    block's shallowest chunk. Returns the number of steps, which is above `wanted` if even those are too deep,
    and the new `hop` and `step`.
    """
    height = _heights(source, hop, step)
    needed = height.max(axis=3).sum(axis=2)
    steps = max(wanted, int(needed.min(axis=1).max()))
    model = np.where(needed > steps, needed.argmin(axis=1)[:, None], np.arange(hop.shape[1]))
    hop, step, height = (table[np.arange(len(hop))[:, None], model] for table in (hop, step, height))
    scaled, depth = step.astype(np.int64) * steps // old, height.max(axis=3)
    begin = np.zeros_like(depth)
    if hop.shape[2] == 2:  # the broadcast begins where the reduction, counted from the end, does
        first = np.where(hop < 0, steps, scaled)[:, :, 0].min(axis=2)
        begin[:, :, 0] = first.clip(depth[:, :, 1], steps - depth[:, :, 0])
        begin[:, :, 1] = steps - begin[:, :, 0]
    rows, order, parent = _rows(source, hop, step)
    scaled, latest = scaled.reshape(order.shape), steps - 1 - height.reshape(order.shape)
    scaled[rows, order[:, 0]] = begin.ravel() - 1
    for rank in order.T[1:]:
        earliest = scaled[rows, parent[rows, rank]] + 1
        scaled[rows, rank] = scaled[rows, rank].clip(earliest, latest[rows, rank])
    return steps, hop, np.where(hop < 0, -1, scaled.reshape(hop.shape)).astype(step.dtype)


def _heights(source: Ints, hop: Ints, step: Ints) -> Ints:
    """The most hops from each rank down to a leaf of its tree."""
    rows, order, parent = _rows(source, hop, step)
    height = np.zeros(order.shape, np.int64)
    for rank in order.T[:0:-1]:
        above = parent[rows, rank]
        height[rows, above] = np.maximum(height[rows, above], height[rows, rank] + 1)
    return height.reshape(hop.shape)


def _rows(source: Ints, hop: Ints, step: Ints) -> tuple[Ints, Ints, Ints]:
    """A row for each tree: its number, its ranks with parents before children, and each rank's parent."""
    order = np.argsort(step.reshape(-1, hop.shape[3]), axis=1, kind="stable")
    return np.arange(len(order)), order, source[hop].reshape(order.shape)
