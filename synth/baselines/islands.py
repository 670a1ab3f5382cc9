"""AllReduce, Reduce and Broadcast over islands of ranks that may differ in size and in speed.

The buffer is cut into pieces. For each piece every island has a gateway, and one of those is the hub. Sums
go from ranks to gateways to the hub, and copies the other way. A rank is the gateway for a share of the
buffer that follows its rate out of the island, so one whose network link is down is the gateway for none.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from solvers.exits import exit_rates
from synth.baselines.rounds import Cargo, Pairs, Plan, Round
from synth.problem import Collective, Problem
from topologies.compiled import Bools, Floats, Ints, offsets
from topologies.structure import levels

_RATE_STEPS = 12  # rates are rounded to such parts of an island's best, so that like islands share alike
_CHUNKS_PER_RANK = 16
_LEAST_CHUNKS = 840
_FEW_HUBS = (8, 64)
_MOST_HUBS = 256


class _Moves(NamedTuple):
    """Each takes the chunks `start:stop` from `src` to `dst`."""

    src: Ints
    dst: Ints
    start: Ints
    stop: Ints


class _Stages(NamedTuple):
    """One group's moves, all away from the root or the hubs."""

    to_exit: _Moves  # from the root to the gateways of its island
    to_hub: _Moves
    across: _Moves  # from hubs to the other gateways
    within: _Moves  # from gateways to the rest of their islands


def star_plans(problem: Problem) -> Iterator[Plan]:
    """Every rank an island, for switches that copy and add: a few hubs share the additions."""
    for hubs in sorted({min(count, problem.n - 1) for count in (*_FEW_HUBS, _MOST_HUBS)}):
        slices = hubs // math.gcd(hubs, problem.blocks)
        bounds = np.arange(hubs + 1) * (problem.blocks * slices // hubs)
        stages = []
        for group in _in_order(problem):
            root = _root(problem, group)
            others = group if root is None else group[group != root]
            hub, gateways = others[np.arange(hubs) * len(others) // hubs], np.tile(group, (hubs, 1))
            stages.append(_stages(gateways, hub, bounds, _moves(0, 0, 0, 0), root, group == root))
        yield _plan(problem, stages, slices, hubs, True, True)


def island_plans(problem: Problem, shared: bool) -> Iterator[Plan]:
    """A plan for each level of clusters. If `shared`, switches copy and add where they can."""
    network = problem.network
    for clusters in levels(network).clusters:
        label = np.full(len(network.ids), -1)
        label[network.ranks] = clusters
        groups = [np.split(group, np.flatnonzero(np.diff(label[group])) + 1) for group in _in_order(problem)]
        if max(map(len, groups)) == 1 or min(map(len, groups)) == problem.n:
            continue
        rates = [_rates(problem, islands) for islands in groups]
        if not all(map(_alike, rates)) or len(set(map(len, groups))) > 1:
            slices = -(-max(_CHUNKS_PER_RANK * problem.n, _LEAST_CHUNKS) // problem.blocks)
        elif problem.collective.rooted:
            slices = problem.n - len(groups[0][0]) or problem.n  # one for each hub
        else:
            continue  # the plain hierarchical algorithm does the same
        between = shared and _able_between(problem, label)
        stages = [
            _over_islands(problem, islands, rate, problem.blocks * slices, between)
            for islands, rate in zip(groups, rates, strict=True)
        ]
        pieces = max(len(np.unique(one.across.start)) for one in stages)
        yield _plan(problem, stages, slices, pieces, between, shared)


def _in_order(problem: Problem) -> list[Ints]:
    """Each group with its clusters in runs, and each finest one in order of rails."""
    place = np.zeros(len(problem.network.ids), np.int64)
    place[problem.network.ranks] = np.argsort(levels(problem.network).order)
    return [group[np.argsort(place[group])] for group in problem.groups]


def _root(problem: Problem, members: Ints) -> int | None:
    return (
        int(problem.groups[problem.group_of[members[0]], problem.root]) if problem.collective.rooted else None
    )


def _rates(problem: Problem, islands: Sequence[Ints]) -> list[Floats]:
    network, island = problem.network, np.full(len(problem.network.ids), -1)
    island[np.concatenate(islands)] = np.repeat(np.arange(len(islands)), list(map(len, islands)))
    inward = np.argsort(network.dst, kind="stable")
    in_start = np.searchsorted(network.dst[inward], np.arange(len(island) + 1))
    rate = exit_rates(
        network.out_start,
        network.dst,
        network.capacity,
        in_start,
        network.src[inward],
        network.forwards,
        island,
    )
    return [
        np.rint(rate[members] / best * _RATE_STEPS) * (best / _RATE_STEPS)
        if (best := rate[members].max())
        else np.full(len(members), network.capacity.min())
        for members in islands
    ]


def _alike(rates: Sequence[Floats]) -> bool:
    joined = np.concatenate(rates)
    return len(set(map(len, rates))) == 1 and joined.min() > 0.99 * joined.max()


def _able_between(problem: Problem, label: Ints) -> bool:
    """Whether a switch that copies or adds serves more than the ranks of one island."""
    network = problem.network
    links = np.flatnonzero((network.multicast | network.reduces)[network.src])
    switch, served = network.src[links], label[network.dst[links]]
    return bool((served < 0).any() or ((np.diff(switch) == 0) & (np.diff(served) != 0)).any())


def _over_islands(
    problem: Problem, islands: Sequence[Ints], rates: Sequence[Floats], chunks: int, between: bool
) -> _Stages:
    ends = [np.rint(np.cumsum(rate) / rate.sum() * chunks).astype(np.int64) for rate in rates]
    cuts = np.unique(np.concatenate([[0], *ends]))
    gateways = np.stack(
        [members[np.searchsorted(end, cuts[1:])] for members, end in zip(islands, ends, strict=True)], axis=1
    )
    root = _root(problem, islands[0])
    home = np.array([root in members for members in islands])
    # The links of the root's island have the whole buffer to carry as it is.
    serves = home if home.any() and len(islands) <= 2 else ~home
    rate = np.ones(len(problem.network.ids))
    rate[np.concatenate(islands)] = np.concatenate(rates)
    fanout = 1 if between else max(1, len(islands) - 2)
    hub_chunks = _hub_shares(gateways, np.diff(cuts), rate[gateways], serves, fanout)
    bounds = offsets(hub_chunks.ravel())
    row, column = np.divmod(np.flatnonzero(np.diff(bounds)), len(islands))
    within = _joined(
        [
            _moves(members[:, None], members, np.append(0, end[:-1])[:, None], end[:, None])
            for members, end in zip(islands, ends, strict=True)
        ]
    )
    return _stages(gateways[row], gateways[row, column], np.unique(bounds), within, root, home)


def _hub_shares(gateways: Ints, chunks: Ints, rate: Floats, serves: Bools, fanout: int) -> Ints:
    """How many of each row's chunks have each of its gateways as their hub, so that all are equally busy.

    A gateway sends each of its chunks once, and as their hub `fanout` times more.
    """
    share = np.tile(serves, (len(chunks), 1)).astype(float)
    for _ in range(100):
        share *= (chunks / share.sum(axis=1))[:, None]
        busy = np.bincount(gateways.ravel(), (chunks[:, None] + fanout * share).ravel())[gateways] / rate
        share *= np.exp(-busy / busy[:, serves].mean(axis=1, keepdims=True).clip(busy.max() / 4))
    whole = (share * (chunks / share.sum(axis=1))[:, None] + 1e-6).astype(np.int64)
    sent = np.bincount(gateways.ravel(), (chunks[:, None] + fanout * whole).ravel())
    left = chunks - whole.sum(axis=1)
    for turn in range(left.max()):
        for row in np.flatnonzero(left > turn):
            idlest = np.where(serves, (sent[gateways[row]] + fanout) / rate[row], np.inf).argmin()
            whole[row, idlest] += 1
            sent[gateways[row, idlest]] += fanout
    return whole


def _stages(
    gateways: Ints, hub: Ints, bounds: Ints, within: _Moves, root: int | None, home: Bools
) -> _Stages:
    """`gateways[piece, island]`, `hub[piece]`, and whether each island is the root's `home`."""
    start, stop = bounds[:-1], bounds[1:]
    across = _moves(hub[:, None], gateways, start[:, None], stop[:, None])
    gateway = hub if root is None else gateways[:, home.argmax()]
    to_exit = _moves(hub if root is None else root, gateway, start, stop)
    return _Stages(to_exit, _moves(gateway, hub, start, stop), across, within)


def _moves(src: Ints | int, dst: Ints | int, start: Ints | int, stop: Ints | int) -> _Moves:
    """Those of the broadcast columns that move something."""
    moves = _Moves(*(column.ravel() for column in np.broadcast_arrays(src, dst, start, stop)))
    return _only(moves, (moves.src != moves.dst) & (moves.start < moves.stop))


def _only(moves: _Moves, kept: Bools) -> _Moves:
    return _Moves(*(column[kept] for column in moves))


def _joined(parts: Sequence[_Moves]) -> _Moves:
    return _Moves(*map(np.concatenate, zip(*parts, strict=True)))


def _plan(
    problem: Problem, stages: Sequence[_Stages], slices: int, pieces: int, between: bool, shared: bool
) -> Plan:
    to_exit, to_hub, across, within = map(_joined, zip(*stages, strict=True))
    chunk_bytes = problem.size / problem.blocks / slices

    def rounds(*parts: tuple[_Moves, bool]) -> list[Round]:
        return [_round(moves, chunk_bytes, forks) for moves, forks in parts if len(moves.src)]

    if problem.collective is Collective.BROADCAST:
        sent = (to_hub.src.astype(np.int64) << 32) + to_hub.start
        across = _only(across, ~np.isin((across.dst.astype(np.int64) << 32) + across.start, sent))
        within = _only(within, ~np.isin(within.dst, problem.groups[:, problem.root]))
        outward = rounds((to_exit, False), (to_hub, False), (across, between), (within, shared))
        return Plan((), (), outward, slices, pieces)
    outward = inward = rounds((across, between), (within, shared))
    if problem.collective is Collective.REDUCE:
        outward = rounds(*((back._replace(src=back.dst, dst=back.src), False) for back in (to_hub, to_exit)))
    return Plan(inward, (), outward, slices, pieces)


def _round(moves: _Moves, chunk_bytes: float, shared: bool) -> Round:
    """A message for each pair of ranks or, if `shared`, for each move: a sender's run is then a bundle."""
    src, dst, start, stop = moves
    if shared:
        bundle = np.cumsum(np.diff(src, prepend=-1) | np.diff(start, prepend=-1) != 0, dtype=np.int32)
        message = first = np.arange(len(src))
    else:
        _, first, message = np.unique(
            (src.astype(np.int64) << 32) + dst, return_index=True, return_inverse=True
        )
    weight = np.bincount(message, stop - start)
    pairs = Pairs(
        src[first].astype(np.int32), dst[first].astype(np.int32), weight, bundle if shared else None
    )
    return Round(pairs, chunk_bytes, lambda _: Cargo(message, start, stop), 1, shared)
