"""An AllGather of uneven shards in two phases: even out the shards, and then run the even collective.

Only the differences move in the first phase, and only to ranks nearby, so among many ranks it costs little
beside the second. That one has the symmetry and the methods of a built-in collective. A ReduceScatter runs
the two phases the other way round.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from synth.methods.rewrites.phases import Phase, Pieces, in_turn
from synth.model.equivalent import Equivalent
from synth.model.pattern import Pattern
from synth.model.problem import Problem
from synth.model.schedule import Schedule
from topologies.support.compiled import Floats, Ints

_FINENESS = 48  # slices of a shard for each slice of the even collective, to which all cuts are rounded


def rebalanced(
    problem: Problem, same: Equivalent, even: Schedule, solve: Callable[[Problem], Schedule]
) -> Schedule | None:
    """A schedule of the uneven `problem`, from the schedule `even` of the `same` collective with even shards.

    `solve` gives the schedule of the AlltoAllv that evens them out. None if they are even already.
    """
    n, slices, inward = problem.n, _FINENESS * even.slices, same.problem.pattern.inward
    shards = np.bincount(same.part, problem.pattern.block_bytes[same.listed], n).astype(float)
    pieces, keeper = _shared_out(same.problem, shards, slices)
    if not (is_lent := pieces.block != keeper).any():
        return None
    lent, borrower = Pieces._make(column[is_lent] for column in pieces), keeper[is_lent]
    pair = borrower * n + lent.block if inward else lent.block * n + borrower
    sizes = np.bincount(pair, lent.size, n * n).reshape(n, n).astype(float)
    lending = solve(replace(same.problem, pattern=Pattern.alltoallv(sizes)))
    phases = [Phase(lending, lent, pair), Phase(even, pieces, keeper)]
    return same.translated(in_turn(same.problem, slices, phases[::-1] if inward else phases), problem)


def _shared_out(problem: Problem, shards: Floats, slices: int) -> tuple[Pieces, Ints]:
    """The pieces of the `shards`, whose sizes are in bytes, and the position that keeps each piece.

    Each shard above the mean lends its excess to the nearest ranks that still have room.
    """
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
    return Pieces(owners, start, stop, (stop - start) * shards[owners] / slices), keepers
