"""From the leaders' timed trees to the moves of every chunk."""

import numpy as np

from solvers.negotiation.trees import TreePlan
from synth.methods.engine.folding import Folding
from topologies.support.compiled import Ints, compiled

_TILE = 64  # blocks whose moves into one rank are listed together, which keeps `assemble` in the cache


def unfolded(folding: Folding, trees: TreePlan) -> tuple[Ints, Ints, Ints]:
    """Every move's step, hop and chunk. The moves of one hop come in order of their chunks."""
    problem = folding.problem
    members = problem.groups.ravel()
    number = (problem.group_of * problem.n + problem.position_of)[folding.images.take(members, axis=1)]
    owners = number[:, trees.roots].ravel()
    order = np.argsort(owners)
    element, model = np.divmod(order, len(trees.roots))
    block = owners[order] % problem.n % problem.pattern.block_count
    count = len(order) * trees.hop[0].size // problem.n * (problem.n - 1)
    moves = np.empty(count, np.int16), np.empty(count, np.int32), np.empty(count, np.int64)
    _unfold(trees.hops.first, trees.roots, trees.hop, trees.step, number, element, model, block, moves)
    return moves


@compiled
def _unfold(
    first: Ints,
    roots: Ints,
    hop: Ints,
    step: Ints,
    number: Ints,
    element: Ints,
    model: Ints,
    block: Ints,
    moves: tuple[Ints, Ints, Ints],
) -> None:
    """`block[i]` follows the trees of `model[i]`, with each rank v replaced by `number[element[i], v]`."""
    steps, hops, chunks = moves
    _, slices, sides, n = hop.shape
    ranks, move = number.shape[1], 0
    original = np.empty((_TILE, n), np.int32)  # by position, the rank of the model that is taken there
    for tile in range(0, len(block), _TILE):
        blocks = range(tile, min(tile + _TILE, len(block)))
        for i in blocks:
            base = roots[model[i]] - roots[model[i]] % n
            offset = number[element[i], base] - number[element[i], base] % n
            for v in range(n):
                original[i - tile, number[element[i], base + v] - offset] = v
        for position in range(n):
            for i in blocks:
                v = original[i - tile, position]
                rank = roots[model[i]] - roots[model[i]] % n + v
                for side in range(sides):
                    shift = first[side * ranks + number[element[i], rank]] - first[side * ranks + rank]
                    for slice_no in range(slices):
                        if hop[model[i], slice_no, side, v] < 0:
                            continue
                        steps[move], hops[move] = (
                            step[model[i], slice_no, side, v],
                            hop[model[i], slice_no, side, v] + shift,
                        )
                        chunks[move] = block[i] * slices + slice_no
                        move += 1
