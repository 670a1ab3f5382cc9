"""An AllGather of uneven shards in two phases: even out the shards, and then run the even collective.

Only the differences move in the first phase, and only to ranks nearby, so among many ranks it costs little
beside the second. That one has the symmetry and the methods of a built-in collective. A ReduceScatter runs
the two phases the other way round.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from synth.model.equivalent import Equivalent
from synth.model.moves import Moves, assemble, moves_of
from synth.model.pattern import Pattern
from synth.model.problem import Problem
from synth.model.schedule import Schedule
from synth.model.ways import Ways
from topologies.support.compiled import Floats, Ints, spans

_FINENESS = 48  # slices of a shard for each slice of the even collective, to which all cuts are rounded


class _Pieces(NamedTuple):
    """Piece i is the slices `start[i]:stop[i]` of the shard of `owner[i]`, and is lent to `keeper[i]`."""

    owner: Ints
    keeper: Ints
    start: Ints
    stop: Ints
    size: Floats


def rebalanced(
    problem: Problem, same: Equivalent, even: Schedule, solve: Callable[[Problem], Schedule]
) -> Schedule | None:
    """A schedule of the uneven `problem`, from one of the `same` collective with even shards.

    `solve` gives the schedule of the AlltoAllv that evens them out. None if they are even already.
    """
    n, slices, inward = problem.n, _FINENESS * even.slices, same.problem.pattern.inward
    shards = np.bincount(same.block, problem.pattern.block_bytes[same.listed], n).astype(float)
    pieces = _shared_out(same.problem, shards, slices)
    lent = _Pieces._make(column[pieces.owner != pieces.keeper] for column in pieces)
    if not len(lent.owner):
        return None
    pair = lent.keeper * n + lent.owner if inward else lent.owner * n + lent.keeper
    sizes = np.bincount(pair, lent.size, n * n).reshape(n, n).astype(float)
    lending = solve(replace(same.problem, pattern=Pattern.alltoallv(sizes)))
    phases = [(lending, lent, pair), (even, pieces, pieces.keeper)][:: -1 if inward else 1]
    first, second = (_recut(*phase, slices) for phase in phases)
    second = second._replace(step=second.step + len(phases[0][0]), way=second.way + len(phases[0][0].ways))
    moves = Moves._make(map(np.concatenate, zip(first, second, strict=True)))
    ways = Ways.concatenate([phase[0].ways for phase in phases])
    return same.translated(assemble(same.problem, slices, ways, moves), problem)


def _shared_out(problem: Problem, shards: Floats, slices: int) -> _Pieces:
    """Each shard above the mean lends its excess to the nearest ranks that still have room."""
    from scipy.sparse import csgraph, csr_array

    network, group, mean = problem.network, problem.groups[0], shards.mean()
    lenders = np.argsort(-shards, kind="stable")[: np.count_nonzero(shards > mean)]
    seconds = network.latency + mean / network.capacity
    graph = csr_array((seconds, (network.src, network.dst)), (len(network.ids),) * 2)
    room, kept = np.maximum(mean - shards, 0), np.where(shards > 0, slices, 0)
    rows = []
    for owner, distance in zip(
        lenders, csgraph.dijkstra(graph, indices=group[lenders])[:, group], strict=True
    ):
        nearest, each = np.argsort(distance, kind="stable"), shards[owner] / slices
        lent = np.rint(np.minimum(np.cumsum(room[nearest]), shards[owner] - mean) / each).astype(np.int64)
        counts = np.diff(lent, prepend=0)
        rows += [(owner, nearest[at], lent[at] - counts[at], lent[at]) for at in np.flatnonzero(counts)]
        room[nearest] = np.maximum(room[nearest] - counts * each, 0)
        kept[owner] -= lent[-1]
    rows += [(owner, owner, slices - kept[owner], slices) for owner in np.flatnonzero(kept)]
    owners, keepers, start, stop = np.array(rows, np.int64).T
    return _Pieces(owners, keepers, start, stop, (stop - start) * shards[owners] / slices)


def _recut(schedule: Schedule, pieces: _Pieces, block: Ints, slices: int) -> Moves:
    """The moves of a schedule whose blocks are runs of pieces, as moves of the shards' own slices."""
    order, moves = np.argsort(block, kind="stable"), moves_of(schedule).cut_every(schedule.slices)
    block, (owner, _, start, stop, size) = block[order], (column[order] for column in pieces)
    whole, before = np.bincount(block, size), np.cumsum(size) - size
    first = np.searchsorted(block, moves.start // schedule.slices)
    counts = np.searchsorted(block, moves.start // schedule.slices, "right") - first
    piece, moves = spans(first, counts), moves.repeat(counts)
    ahead = before[piece] - before[first].repeat(counts)  # the bytes of the block's earlier pieces

    def cut(chunk: Ints) -> Ints:
        at = (chunk - block[piece] * schedule.slices) / schedule.slices * whole[block[piece]]
        within = np.rint(np.clip((at - ahead) / size[piece], 0, 1) * (stop - start)[piece]).astype(np.int64)
        return np.asarray(owner[piece] * slices + start[piece] + within, np.int64)

    moves = moves._replace(start=cut(moves.start), stop=cut(moves.stop))
    return moves.take(moves.start < moves.stop)
