"""Timed trees that follow earlier ones as far as the hops allow, after a failure for example."""

from dataclasses import replace

import numpy as np

from solvers.search.dice import roll
from solvers.search.trees import Hops, Trees
from topologies.compiled import Ints, compiled


def grafted(like: Trees, steps: int, parent: Ints, step: Ints) -> Trees:
    """Trees on the hops and roots of `like`. `parent` and `step` are the wishes, and need not form trees.

    A rank without a wish has the parent -1 and the step `steps`.
    """
    began = step.min(axis=3, keepdims=True)
    step = (step - began).astype(np.int16)
    hop = np.full(step.shape, -1, np.int32)
    _graft(like.hops, like.roots, parent, hop, step)
    depth = step.max(axis=3, keepdims=True) + 1
    steps = max(steps, int(depth.sum(axis=2).max()))
    adding = depth[:, :, 1:].sum(axis=2)
    start = np.clip(began[:, :, 0], adding, steps - depth[:, :, 0])
    step += np.stack([start, steps - start], axis=2)[:, :, : step.shape[2]] * (hop >= 0)
    return replace(like, steps=steps, hop=hop, step=step)


@compiled
def _graft(hops: Hops, roots: Ints, parent: Ints, hop: Ints, step: Ints) -> None:
    """In order of their wishes, hang each rank on one that is placed, the wished one if possible."""
    first, source = hops.first, hops.source
    blocks, slices, sides, n = hop.shape
    ready, state = np.empty(n, np.int64), 1
    for tree in range(blocks * slices * sides):
        block, piece, side = tree // (slices * sides), tree // sides % slices, tree % sides
        wished, when = parent[block, piece, side], step[block, piece, side]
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
                        state, chance = roll(state)
                        late = max(ready[source[h]] - when[v], 0)
                        cost = 4 * late + 2 * (source[h] != wished[v]) + chance
                        if cost < best:
                            best, hop[block, piece, side, v] = cost, h
                if best < np.inf:
                    when[v] = max(when[v] if wished[v] >= 0 else 0, ready[source[hop[block, piece, side, v]]])
                    ready[v], left = when[v] + 1, left - 1
