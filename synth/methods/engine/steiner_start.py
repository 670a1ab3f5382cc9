"""A valid schedule of a list of blocks, taken apart into timed Steiner trees to start a search from."""

from __future__ import annotations

import numpy as np

from solvers.steiner.plan import Branches, SteinerPlan, SteinerSpace
from synth.model.moves import moves_of, piece_cuts
from synth.model.routes import trace
from synth.model.schedule import Schedule
from topologies.support.compiled import Ints, offsets, spans


def plan_like(schedule: Schedule, space: SteinerSpace, examples: Ints) -> SteinerPlan | None:
    """A plan in `space` with a tree for each piece that `schedule` moves, or None if a demand has none.

    `examples` has one block of each demand, and only their pieces count. A sum's root is the rank that adds
    last. Each route of a switch tree becomes a route of its own. A piece that follows no tree from its root
    joins another piece.
    """
    problem, ways, cuts = schedule.problem, schedule.ways, piece_cuts(schedule)
    moves, route = moves_of(schedule).by_route(ways)
    adds = moves.reduces | trace(problem, ways).joins[moves.way]
    kind = np.full(problem.pattern.block_count, -1)
    kind[examples] = np.arange(len(examples))
    move, piece = moves.pieces(cuts)
    move, piece = (column[kind[cuts[piece] // schedule.slices] >= 0] for column in (move, piece))
    step, route, adds = moves.step[move], route[move], adds[move]
    sender, receiver = ways.senders[route], ways.receivers[route]
    demand = problem.group_of[sender].astype(np.int64) * len(examples) + kind[cuts[piece] // schedule.slices]
    _, first, tree = np.unique(demand * len(cuts) + piece, return_index=True, return_inverse=True)

    nodes, last = len(problem.network.ids), np.full(len(first), -1)
    np.maximum.at(last, tree[adds], (step.astype(np.int64) * nodes + receiver)[adds])
    inward, root = step <= last[tree] // nodes, last % nodes
    node, parent = np.where(inward, (sender, receiver), (receiver, sender))
    summed = space.demands.adds[demand]
    side = np.where(inward, 1, 0)
    items, parents = ((tree * 2 + side) * nodes + end for end in (node, parent))
    holders = space.demands.first[0]
    held = np.arange(len(holders) - 1).repeat(np.diff(holders)) * nodes + space.demands.ends[: holders[-1]]
    is_root, below_root = (
        np.where(summed, end == root[tree], np.isin(demand * nodes + end, held)) for end in (node, parent)
    )
    order = np.argsort(items)
    above = order[np.searchsorted(items[order], parents).clip(max=len(items) - 1)]
    in_time = (items[above] == parents) & np.where(inward, step[above] > step, step[above] < step)
    faulty = is_root | ~(below_root | in_time)
    faulty[order[1:][np.diff(items[order]) == 0]] = True
    kept = np.bincount(tree, faulty) == 0
    owner, weight = demand[first][kept], np.diff(cuts)[piece[first]][kept]
    counts = np.bincount(owner, minlength=len(space.ends))
    if not counts.all():
        return None
    weight[offsets(counts)[:-1]] += schedule.slices - np.bincount(owner, weight).astype(np.int64)

    order = np.lexsort((np.where(inward, -step, step), tree))
    order, tree = order[kept[tree[order]]], (np.cumsum(kept) - 1)[tree]
    route, inward, lengths = route[order], inward[order], np.diff(ways.route_start)[route[order]] - 1
    forwards, backwards = (
        spans(ways.route_start[route], lengths),
        -spans(2 - ways.route_start[route + 1], lengths),
    )
    at = np.where(inward.repeat(lengths), backwards, forwards)
    links = problem.network.find_links(ways.nodes[at], ways.nodes[at + 1])
    branches = Branches(
        tree[order], inward, node[order], parent[order], step[order], adds[order], lengths, links
    )
    return SteinerPlan.of(space, len(schedule), schedule.slices, owner, weight, root[kept], branches)
