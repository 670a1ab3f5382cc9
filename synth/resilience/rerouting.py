"""Merely reroute: keep a schedule's steps and chunks, and send what crossed the gap round it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from solvers.detours import detours
from synth.assemble import assemble
from synth.problem import Problem
from synth.schedule import Schedule, Ways
from synth.verifier import check
from synth.verifier.costs import transfer_bytes
from topologies.compiled import Bools, Floats, Ints, offsets, spans
from topologies.network import renumbering


class _Moves(NamedTuple):
    """Ranges of chunks along single routes. The moves of one `tree` (else -1) go as one transfer."""

    step: Ints
    route: Ints
    tree: Ints
    reduces: Bools
    start: Ints
    stop: Ints

    def only(self, kept: Ints) -> _Moves:
        return _Moves._make(column[kept] for column in self)


def rerouted(healthy: Schedule, problem: Problem) -> tuple[Schedule, float] | None:
    """The healthy schedule on the damaged problem, verified, and its cost.

    None if a rank of the collective is lost, or if a sum that does not follow a tree would need a relay.
    """
    if problem.groups.shape != healthy.problem.groups.shape:
        return None
    nodes = renumbering(healthy.problem.network, problem.network)[healthy.ways.nodes]
    schedule: Schedule | None = _mended(
        replace(healthy, problem=problem, ways=replace(healthy.ways, nodes=nodes), prices=None)
    )
    cost = None if schedule is None else check(schedule).cost
    return None if schedule is None or cost is None else (schedule, cost)


def _mended(schedule: Schedule) -> Schedule | None:
    """`schedule` has the node numbers of the damaged network, and -1 for a node that is gone."""
    problem, ways = schedule.problem, schedule.ways
    links, broken = _follow(problem, ways)
    if not broken.any():
        return schedule
    weight = np.bincount(schedule.way, transfer_bytes(schedule), len(ways)).repeat(np.diff(ways.way_start))
    carried = np.where(broken, 0, weight).repeat(np.diff(ways.route_start))
    load = np.bincount(links[links >= 0], carried[links >= 0], len(problem.network.src)).astype(np.float64)
    moves = _moves(schedule)
    cut, detour = _distinct(ways, moves.route[broken[moves.route]])
    flow = np.bincount(detour[detour >= 0], weight[detour >= 0]).astype(np.float64)
    found = _detours(problem, ways, cut, flow, load)
    if found is None:
        return None
    first_leg, leg_start, leg_nodes = found
    route_start = np.append(ways.route_start, leg_start[1:] + len(ways.nodes))
    routes = Ways(np.arange(len(route_start)), route_start, np.append(ways.nodes, leg_nodes))
    moves = _along_legs(moves, detour[moves.route], first_leg + len(broken))
    if len(leg_start) > len(first_leg):
        moves = _once_each(_in_pieces(moves), routes, problem)
    elif (moves.tree >= 0).any():
        moves = _in_pieces(moves)
    table, way, moves = _transfers(moves, routes)
    return assemble(problem, schedule.slices, table, moves.step, way, moves.reduces, moves.start, moves.stop)


def _follow(problem: Problem, ways: Ways) -> tuple[Ints, Bools]:
    """The link that leaves each entry of `ways.nodes` or -1, and which routes have a gap."""
    here, there = ways.nodes, np.roll(ways.nodes, -1)
    links = np.where((here < 0) | (there < 0), -1, problem.network.find_links(here, there))
    gap = links < 0
    gap[ways.route_start[1:] - 1], links[ways.route_start[1:] - 1] = False, -1
    return links, np.logical_or.reduceat(gap, ways.route_start[:-1])


def _moves(schedule: Schedule) -> _Moves:
    transfer = np.arange(len(schedule.way)).repeat(np.diff(schedule.range_start))
    way = schedule.way[transfer]
    counts = np.diff(schedule.ways.way_start)[way]
    step = np.arange(len(schedule)).repeat(np.diff(schedule.step_start))[transfer]
    columns = np.where(counts > 1, transfer, -1), schedule.reduces[transfer], *schedule.ranges.T
    route = spans(schedule.ways.way_start[way], counts)
    return _Moves(step.repeat(counts), route, *(column.repeat(counts) for column in columns))


def _distinct(ways: Ways, used: Ints) -> tuple[Ints, Ints]:
    """One of each distinct route, in order of first use, and each route's place among them or -1.

    So the result does not depend on how the table is ordered, which saving a schedule changes.
    """
    places: dict[bytes, int] = {}
    place, examples = np.full(len(ways.route_start) - 1, -1), {}
    for route in dict.fromkeys(used.tolist()):
        key = ways.nodes[ways.route_start[route] : ways.route_start[route + 1]].tobytes()
        place[route] = places.setdefault(key, len(places))
        examples[key] = route
    return np.array(list(examples.values()), np.int64), place


def _detours(
    problem: Problem, ways: Ways, cut: Ints, weight: Floats, load: Floats
) -> tuple[Ints, Ints, Ints] | None:
    """New paths, split into legs at relays: each path's first leg, each leg's first node, and the nodes."""
    network = problem.network
    if not len(cut):
        return offsets(cut), offsets(cut), ways.nodes[:0]
    ends = ways.nodes[np.stack([ways.route_start[cut], ways.route_start[cut + 1] - 1], 1)].astype(np.int64)
    if not len(network.src):
        return None
    graph = network.out_start, network.dst, network.capacity, network.forwards, problem.group_of
    counts, nodes = detours(*graph, load, ends, weight)
    if not counts.all():
        return None
    starts, relays = offsets(counts), ~network.forwards[nodes]
    relays[starts[:-1]] = relays[starts[1:] - 1] = False
    begins = relays.copy()
    begins[starts[:-1]] = True
    place = offsets(1 + relays)  # a relay stands twice: it ends one leg and begins the next
    first_leg = np.searchsorted(np.flatnonzero(begins), starts)
    return first_leg, np.append(place[1:][begins] - 1, place[-1]), nodes.repeat(1 + relays)


def _along_legs(moves: _Moves, detour: Ints, first_leg: Ints) -> _Moves:
    """Each move that has a detour takes its legs, in as many steps added after its own."""
    counts = np.where(detour < 0, 1, np.diff(first_leg, append=0)[detour])
    leg, detour = spans(np.zeros_like(counts), counts), detour.repeat(counts)
    moves = moves.only(np.arange(len(counts)).repeat(counts))
    return moves._replace(
        step=moves.step * counts.max(initial=1) + leg,
        route=np.where(detour < 0, moves.route, first_leg[detour] + leg),
        tree=np.where(detour < 0, moves.tree, -1),
    )


def _in_pieces(moves: _Moves) -> _Moves:
    """Cut the ranges until any two are the same or apart, and order the moves by chunk, then step."""
    cuts, ends = np.unique(np.append(moves.start, moves.stop), return_inverse=True)
    first, last = np.split(ends, 2)
    piece, move = spans(first, last - first), np.arange(len(first)).repeat(last - first)
    order = np.argsort(piece * (moves.step.max() + 1) + moves.step[move], kind="stable")
    return moves.only(move[order])._replace(start=cuts[piece[order]], stop=cuts[piece[order] + 1])


def _once_each(moves: _Moves, routes: Ways, problem: Problem) -> _Moves:
    """Keep each chunk on a tree. A relay has no spare buffer: it holds what passes, or adds it to its own.

    So a rank keeps only the first copy that it is sent, and only the last sum that it sends.
    """
    senders, receivers = routes.nodes[routes.route_start[:-1]], routes.nodes[routes.route_start[1:] - 1]
    piece = np.cumsum(np.diff(moves.start, prepend=0) > 0)
    kept, nodes = [], len(problem.network.ids)
    for side, inner, outer in (
        (np.flatnonzero(~moves.reduces), senders, receivers),
        (np.flatnonzero(moves.reduces)[::-1], receivers, senders),
    ):
        near, far = inner[moves.route[side]], outer[moves.route[side]]
        tree = piece[side] * len(problem.groups) + problem.group_of[near]
        _, first, number = np.unique(tree, return_index=True, return_inverse=True)
        arrivals = np.unique(number * nodes + far, return_index=True)[1]
        kept.append(side[arrivals[far[arrivals] != near[first][number[arrivals]]]])
    return moves.only(np.sort(np.concatenate(kept)))


def _transfers(moves: _Moves, routes: Ways) -> tuple[Ways, Ints, _Moves]:
    """Join what is left of each switch tree: the ways in use, each move's way, and one move for each tree."""
    plain, branches = np.flatnonzero(moves.tree < 0), np.flatnonzero(moves.tree >= 0)
    branches = branches[np.lexsort((moves.tree[branches], moves.start[branches]))]
    keys = (np.diff(column[branches], prepend=-1) != 0 for column in (moves.tree, moves.start))
    heads = np.flatnonzero(np.logical_or(*keys))
    # A set of routes is known by the sum of a random number for each. The verifier would see a collision.
    luck = np.random.default_rng(0).integers(0, 2**63, len(routes), np.uint64)
    sums = np.add.reduceat(luck[moves.route[branches]], heads)
    _, example, tree_way = np.unique(sums, return_index=True, return_inverse=True)
    sizes = np.diff(heads, append=len(branches))[example]
    used = np.bincount(moves.route[plain], minlength=len(routes)) > 0
    listed = np.append(np.flatnonzero(used), moves.route[branches[spans(heads[example], sizes)]])
    lengths = np.diff(routes.route_start)[listed]
    ways = Ways(
        offsets(np.append(np.ones(used.sum(), np.int64), sizes)),
        offsets(lengths),
        routes.nodes[spans(routes.route_start[listed], lengths)],
    )
    way = np.append(np.cumsum(used)[moves.route[plain]] - 1, used.sum() + tree_way)
    return ways, way, moves.only(np.append(plain, branches[heads]))
