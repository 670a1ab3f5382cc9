"""Timed trees that follow earlier ones as far as the hops allow, after a failure for example."""

from dataclasses import replace

import numpy as np

from solvers.negotiation.rng import next_random
from solvers.negotiation.tree_loads import HopTable
from solvers.negotiation.trees import TreePlan
from topologies.support.compiled import Ints, compiled


def warm_trees(like: TreePlan, steps: int, parent: Ints, step: Ints) -> TreePlan:
    """Trees on the hops and roots of `like`. `parent` and `step` are preferences, and need not form trees.

    A rank without a preference has the parent -1 and the step `steps`.
    """
    began = step.min(axis=3, keepdims=True)
    step = (step - began).astype(np.int16)
    hop = np.full(step.shape, -1, np.int32)
    _attach(like.hops, like.roots, parent, hop, step)
    depth = step.max(axis=3, keepdims=True) + 1
    steps = max(steps, int(depth.sum(axis=2).max()))
    reducing = depth[:, :, 1:].sum(axis=2)
    start = np.clip(began[:, :, 0], reducing, steps - depth[:, :, 0])
    step += np.where(hop >= 0, np.stack([start, steps - start], axis=2)[:, :, : step.shape[2]], 0)
    return replace(like, steps=steps, hop=hop, step=step)


@compiled
def _attach(hops: HopTable, roots: Ints, parent: Ints, hop: Ints, step: Ints) -> None:
    """In order of their steps, attach each rank to one that is in the tree, if possible the preferred."""
    first, source = hops.first, hops.source
    blocks, slices, sides, n = hop.shape
    ready, state = np.empty(n, np.int64), 1
    for tree in range(blocks * slices * sides):
        block, slice_no, side = tree // (slices * sides), tree // sides % slices, tree % sides
        preferred, when = parent[block, slice_no, side], step[block, slice_no, side]
        root = roots[block] % n
        base = side * ((len(first) - 1) // sides) + roots[block] - root
        order, left = np.argsort(when), n - 1
        for v in range(n):
            ready[v] = -1
        ready[root], when[root] = 0, -1
        while left:
            for v in order:
                if ready[v] >= 0:
                    continue
                best = np.inf
                for h in range(first[base + v], first[base + v + 1]):
                    if ready[source[h]] >= 0:
                        state, chance = next_random(state)
                        late = max(ready[source[h]] - when[v], 0)
                        cost = 4 * late + (0 if source[h] == preferred[v] else 2) + chance
                        if cost < best:
                            best, hop[block, slice_no, side, v] = cost, h
                if best < np.inf:
                    when[v] = max(
                        when[v] if preferred[v] >= 0 else 0, ready[source[hop[block, slice_no, side, v]]]
                    )
                    ready[v], left = when[v] + 1, left - 1
