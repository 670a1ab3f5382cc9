"""From the leaders' timed trees to the moves of every chunk, and from moves to switch trees."""

import numpy as np

from solvers.search.trees import Trees
from synth.engine.folding import Folding
from synth.schedule import Ways
from topologies.compiled import Bools, Ints, compiled, offsets, spans

_TILE = 64  # blocks whose moves into one rank are listed together, which keeps `assemble` in the cache


def unfolded(folding: Folding, trees: Trees) -> tuple[Ints, Ints, Ints]:
    """Every move's step, hop and chunk. The moves of one hop come in order of their chunks."""
    problem = folding.problem
    members = problem.groups.ravel()
    number = (problem.group_of * problem.n + problem.position_of)[folding.images.take(members, axis=1)]
    owners = number[:, trees.roots].ravel()
    order = np.argsort(owners)
    element, model = np.divmod(order, len(trees.roots))
    block = owners[order] % problem.n * (not problem.collective.rooted)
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
                for side in range(sides if rank != roots[model[i]] else 0):
                    shift = first[side * ranks + number[element[i], rank]] - first[side * ranks + rank]
                    for piece in range(slices):
                        steps[move], hops[move] = (
                            step[model[i], piece, side, v],
                            hop[model[i], piece, side, v] + shift,
                        )
                        chunks[move] = block[i] * slices + piece
                        move += 1


def joined(
    ways: Ways, trunk: Ints, moves: Ints, step: Ints, hop: Ints, chunk: Ints
) -> tuple[Ways, Ints, Bools]:
    """Make one switch tree of the moves that share a chunk, a step and a trunk.

    Returns the ways with the trees added, each move's way, and which moves are left.
    """
    moves = moves[np.lexsort((hop[moves], trunk[hop[moves]], step[moves], chunk[moves]))]
    changes = [np.diff(key, prepend=-1) != 0 for key in (chunk[moves], step[moves], trunk[hop[moves]])]
    heads = np.flatnonzero(np.any(changes, axis=0))
    sizes = np.diff(heads, append=len(moves))
    way, kept = hop.copy(), np.ones(len(hop), bool)
    kept[np.delete(moves, heads)] = False
    routes, counts = [np.arange(len(ways))], [np.ones(len(ways), np.int64)]
    for size in np.unique(sizes[sizes > 1]):
        starts = heads[sizes == size]
        branches = np.ascontiguousarray(hop[moves[starts[:, None] + np.arange(size)]])
        _, example, number = np.unique(
            branches.view(f"V{branches.strides[0]}"), return_index=True, return_inverse=True
        )
        way[moves[starts]] = sum(map(len, counts)) + number.ravel()
        routes.append(branches[example].ravel())
        counts.append(np.full(len(example), size))
    route = np.concatenate(routes)
    lengths = np.diff(ways.route_start)[route]
    nodes = ways.nodes[spans(ways.route_start[route], lengths)]
    return Ways(offsets(np.concatenate(counts)), offsets(lengths), nodes), way, kept
