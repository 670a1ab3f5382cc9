"""A schedule from before a failure, turned into a warm start for the search."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from solvers.negotiation.paths import PathPlan
from solvers.negotiation.trees import TreePlan
from solvers.negotiation.warm_start import warm_trees
from synth.model.moves import moves_of
from synth.model.problem import Problem
from synth.model.schedule import Schedule
from topologies.network import renumbering
from topologies.support.compiled import Bools, Ints, offsets, spans


class KeptMoves(NamedTuple):
    """One entry for each chunk and route of the old schedule that the plan has a place for."""

    block: Ints  # of the plan
    slice_no: Ints
    step: Ints
    route: Ints
    adds: Bools


def warm_trees_like(problem: Problem, first: TreePlan, old: Schedule, slices: int) -> TreePlan:
    """A plan like `first` with `slices` slices, where ranks keep their parents and steps from `old`.

    A rank whose parent or route has failed is attached anew.
    """
    was, sides = old.problem, first.hop.shape[2]
    node = renumbering(was.network, problem.network)
    index = np.full(len(problem.network.ids) + 1, -1)
    index[problem.groups.ravel()[first.roots]] = np.arange(len(first.roots))
    owners = was.groups[:, was.pattern.owners]
    moves = kept_moves(old, index[node[owners]], slices)
    position = np.append(problem.position_of, -1)[node]
    sender, receiver = position[old.ways.senders[moves.route]], position[old.ways.receivers[moves.route]]
    shape = len(first.roots), slices, sides, problem.n + 1  # the last place takes the ranks that failed
    parent, step = np.full(shape, -1, np.int32), np.full(shape, len(old), np.int32)
    side = np.where(moves.adds, sides - 1, 0)
    at = (moves.block, moves.slice_no, side, np.where(moves.adds, sender, receiver))
    parent[at] = np.where(moves.adds, receiver, sender)
    step[at] = np.where(moves.adds, len(old) - 1 - moves.step, moves.step)
    return warm_trees(first, len(old), np.ascontiguousarray(parent[..., :-1]), step[..., :-1])


def warm_paths(problem: Problem, first: PathPlan, old: Schedule, slices: int) -> PathPlan:
    """A plan like `first` with `slices` slices, which keeps the paths of `old` that are still whole.

    The other chunks are left for the search to route.
    """
    was, demands = old.problem, first.demands
    network, node = problem.network, renumbering(was.network, problem.network)
    sender = np.repeat(demands.senders, np.diff(demands.first))
    position = np.append(problem.position_of, -1)[node[was.groups]]
    index = np.full((len(problem.groups), problem.n + 1, problem.n + 1), -1, np.int32)
    pair = (problem.group_of[sender], problem.position_of[sender], problem.position_of[demands.receiver])
    index[pair] = np.arange(len(sender))
    targets = [table[np.ix_(row, row)].ravel() for table, row in zip(index, position, strict=True)]
    moves = kept_moves(old, np.array(targets), slices)

    ends = node[old.ways.nodes]
    link_at = np.where(np.minimum(ends[:-1], ends[1:]) < 0, -1, network.find_links(ends[:-1], ends[1:]))
    chunk = moves.block.astype(np.int64) * slices + moves.slice_no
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


def kept_moves(old: Schedule, target: Ints, slices: int) -> KeptMoves:
    """The moves of `old`, in their order, for an even sample of `slices` of its slices.

    `target[g, b]` is the plan's block for block b of the old group g, or -1 to leave it out.
    """
    new_slice = np.full(old.slices, -1)
    new_slice[(2 * np.arange(slices) + 1) * old.slices // (2 * slices)] = np.arange(slices)
    moves = moves_of(old).cut_every(1)
    moves = moves.take(new_slice[moves.start % old.slices] >= 0)
    moves, route = moves.take(target[moves.groups(old), moves.start // old.slices] >= 0).by_route(old.ways)
    block, old_slice = np.divmod(moves.start, old.slices)
    return KeptMoves(target[moves.groups(old), block], new_slice[old_slice], moves.step, route, moves.reduces)
