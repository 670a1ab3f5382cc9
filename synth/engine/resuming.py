"""A schedule from before a failure, turned into the plan from which the search sets out."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from solvers.search.graft import grafted
from solvers.search.paths import Paths
from solvers.search.trees import Trees
from synth.engine.by_paths import PathModel
from synth.engine.by_trees import TreeModel
from synth.schedule import Schedule
from topologies.compiled import Bools, Ints, offsets, spans
from topologies.network import renumbering


class _Moves(NamedTuple):
    """One entry for each chunk and route of the old schedule that the plan has a place for."""

    block: Ints  # of the plan
    piece: Ints
    step: Ints
    route: Ints
    adds: Bools


def resumed_trees(model: TreeModel, first: Trees, old: Schedule, slices: int) -> Trees:
    """Each rank keeps its parent and its step where it can."""
    problem, was = model.folding.problem, old.problem
    node = renumbering(was.network, problem.network)
    index = np.full(len(problem.network.ids) + 1, -1)
    index[problem.groups.ravel()[first.roots]] = np.arange(len(first.roots))
    owners = was.groups[:, was.root, None] if was.collective.rooted else was.groups
    moves = _moves(old, index[node[owners]], slices)
    position = np.append(problem.position_of, -1)[node[old.ways.nodes]]
    sender, receiver = (
        position[old.ways.route_start[moves.route]],
        position[old.ways.route_start[moves.route + 1] - 1],
    )
    shape = (
        len(first.roots),
        slices,
        model.sides,
        problem.n + 1,
    )  # the last place takes the ranks that failed
    parent, step = np.full(shape, -1, np.int32), np.full(shape, len(old), np.int32)
    at = (moves.block, moves.piece, moves.adds * (model.sides - 1), np.where(moves.adds, sender, receiver))
    parent[at] = np.where(moves.adds, receiver, sender)
    step[at] = np.where(moves.adds, len(old) - 1 - moves.step, moves.step)
    return grafted(first, len(old), np.ascontiguousarray(parent[..., :-1]), step[..., :-1])


def resumed_paths(model: PathModel, first: Paths, old: Schedule, slices: int) -> Paths:
    """The paths that are still whole are kept. The others are left for the search to route."""
    problem, was, demands = model.folding.problem, old.problem, model.demands
    network, node = problem.network, renumbering(was.network, problem.network)
    sender = np.repeat(demands.senders, np.diff(demands.first))
    position = np.append(problem.position_of, -1)[node[was.groups]]
    index = np.full((len(problem.groups), problem.n + 1, problem.n + 1), -1, np.int32)
    pair = (problem.group_of[sender], problem.position_of[sender], problem.position_of[demands.receiver])
    index[pair] = np.arange(len(sender))
    targets = [table[np.ix_(row, row)].ravel() for table, row in zip(index, position, strict=True)]
    moves = _moves(old, np.array(targets), slices)

    ends = node[old.ways.nodes]
    link_at = np.where(np.minimum(ends[:-1], ends[1:]) < 0, -1, network.find_links(ends[:-1], ends[1:]))
    chunk = moves.block.astype(np.int64) * slices + moves.piece
    order = np.argsort(chunk, kind="stable")
    lengths = np.diff(old.ways.route_start)[moves.route[order]] - 1
    link = link_at[spans(old.ways.route_start[moves.route[order]], lengths)]
    chunk, step = np.repeat(chunk[order], lengths), np.repeat(moves.step[order], lengths)
    start = offsets(np.bincount(chunk, minlength=len(sender) * slices))
    place = start[chunk + 1] - 1 - np.arange(len(chunk))  # counted back from the receiver
    comes_from = np.where(
        np.arange(len(chunk)) == start[chunk], sender[chunk // slices], np.roll(network.dst[link], 1)
    )
    broken = (link < 0) | (place >= first.slots.shape[2]) | (network.src[link] != comes_from)
    broken |= (place == 0) & (network.dst[link] != demands.receiver[chunk // slices])
    kept = np.bincount(chunk, broken)[chunk] == 0

    steps = max(first.steps, len(old))
    slots = np.full((len(sender) * slices, first.slots.shape[2]), -1, np.int32)
    slots[chunk[kept], place[kept]] = (link * steps + step)[kept]
    return replace(first, steps=steps, slots=slots.reshape(len(sender), slices, -1))


def _moves(old: Schedule, target: Ints, slices: int) -> _Moves:
    """`target[g, b]` is the plan's block for block b of the old group g, or -1. Moves keep their order."""
    ways = old.ways
    piece_of: Ints = np.full(old.slices, -1)
    piece_of[(2 * np.arange(slices) + 1) * old.slices // (2 * slices)] = np.arange(slices)
    lengths = old.ranges[:, 1] - old.ranges[:, 0]
    block: Ints
    piece: Ints
    transfer: Ints
    block, piece = np.divmod(spans(old.ranges[:, 0], lengths), old.slices)
    transfer = np.repeat(np.repeat(np.arange(len(old.way)), np.diff(old.range_start)), lengths)
    kept = piece_of[piece] >= 0
    block, piece, transfer = block[kept], piece_of[piece[kept]], transfer[kept]
    first_route, routes = ways.way_start[old.way], np.diff(ways.way_start)[old.way]
    block = target[old.problem.group_of[ways.nodes[ways.route_start[first_route]]][transfer], block]
    counts = routes[transfer] * (block >= 0)
    route = spans(first_route[transfer], counts)
    block, piece, transfer = (np.repeat(column, counts) for column in (block, piece, transfer))
    step = np.repeat(np.arange(len(old)), np.diff(old.step_start))
    return _Moves(block, piece, step[transfer], route, old.reduces[transfer])
