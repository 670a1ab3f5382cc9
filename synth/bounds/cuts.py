"""Prices that need no solver: 1 on the links across a cut or between the parts of a partition."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from solvers.graph.cuts import narrowest_cut
from synth.checks.certificate.listed import Shapes
from synth.checks.certificate.routes import Arcs, Routes
from synth.checks.certificate.sparse import is_large
from synth.model.blocks import BlockPattern
from synth.model.problem import Problem
from synth.model.symmetry import problem_symmetry
from topologies.network import Network
from topologies.structure.common import components
from topologies.support.compiled import Bools, Floats, Ints

_SPEEDS = 8  # the most link speeds at which the network is split into islands
_BISECTIONS = 256
_LISTED_WORK = 2_000_000  # deliveries × bisections, for a list of blocks
_GROUPS = 8  # the most groups that get a max-flow of their own


class Cut(NamedTuple):
    """Links to price, and the bandwidth term that they are expected to prove."""

    estimate: float
    links: Bools


def candidates(problem: Problem) -> list[Cut]:
    """Cuts worth pricing, the most promising first."""
    pattern, network = problem.pattern, problem.network
    found = []
    scattered = _scattered(problem)
    if not scattered:
        sides = (False, True) if pattern.summed_to_all else (pattern.summed,)
        found += [_narrowest(problem, group, side) for group in problem.groups[:_GROUPS] for side in sides]
    if not cut_is_optimal(problem):
        for parts in partitions(network):
            found += _around_parts(problem, parts)
            if pattern.summed_to_all:
                found.append(_between_parts(problem, parts))
        if scattered or len(problem.groups) > 1:
            sides_tried = _LISTED_WORK // problem.deliveries if problem.listed else None
            found += [
                cut
                for side in islice(_bisections(network), sides_tried)
                for cut in _around_parts(problem, side)
            ]
        if scattered:
            found.append(Cut(math.inf, np.ones(len(network.src), bool)))
    return sorted((cut for cut in found if cut.estimate > 0), key=lambda cut: -cut.estimate)


def cut_is_optimal(problem: Problem) -> bool:
    """Whether trees can be packed up to the narrowest cut.

    They can for one group if no node outside it can send more than it receives (Edmonds' theorem on disjoint
    arborescences, as Bang-Jensen, Frank and Jackson extended it to inner nodes).
    """
    pattern, network = problem.pattern, problem.network
    if len(problem.groups) > 1 or _scattered(problem) or pattern.summed_to_all:
        return False
    usable = _usable(network, problem.groups[0])
    received, sent = (
        np.bincount(ends[usable], network.capacity[usable], len(network.ids))[problem.group_of < 0]
        for ends in ((network.src, network.dst) if pattern.summed else (network.dst, network.src))
    )
    return bool((sent <= received * (1 + 1e-9)).all())


def equally_narrow(problem: Problem, links: Bools, hosts: Ints) -> Ints:
    """For each link: 0 if it is one of these, from 1 up the number of a cut that ties with them, or else -1.

    If the links lead into or out of one part of a partition, such as `hosts`, another part ties if as many
    bytes must cross as many links of the same capacity.
    """
    network = problem.network
    for number, parts in enumerate(chain([np.arange(len(hosts)), hosts], partitions(network))):
        crossing = parts[network.src] != parts[network.dst]
        if (links & ~crossing).any():
            continue
        for side, part in enumerate((parts[network.dst], parts[network.src])):
            own = part[links.argmax()]
            around = crossing & (part == own)
            # Among several groups, a rank has links that its own group cannot use.
            some = number == 0 and len(problem.groups) > 1
            if (links & ~around).any() or not (some or np.array_equal(links, around)):
                continue
            demand = _demands(problem, parts)[side]
            like = crossing & np.isin(network.capacity, network.capacity[links]) if some else crossing
            sums = (np.bincount(part, weights, len(demand)) for weights in (like, like * network.capacity))
            ties = np.all([np.isclose(values, values[own], 1e-9, 0) for values in (demand, *sums)], axis=0)
            ties[own] = False
            return np.where(links, 0, np.where(like & ties[part], np.cumsum(ties)[part], -1))
    return np.where(links, 0, -1)


def _scattered(problem: Problem) -> bool:
    """Whether the blocks follow anything but spanning trees, all from their roots or all to them."""
    if not problem.listed:
        return problem.pattern.unicast
    shapes = Shapes.of(problem.listed)
    spanning = shapes.spanning_in if problem.listed.summed else shapes.spanning_out
    return len(spanning) != len(problem.listed.moving)


def _usable(network: Network, group: Ints) -> Bools:
    """The links that a group's data can take."""
    passable = network.forwards.copy()
    passable[group] = True
    return passable[network.src] & passable[network.dst]


def _narrowest(problem: Problem, group: Ints, backwards: bool) -> Cut:
    """The best cut for one group's trees. AllReduce is no easier than a broadcast or a reduce."""
    network, usable = problem.network, _usable(problem.network, group)
    tail, head = (network.dst, network.src) if backwards else (network.src, network.dst)
    supply = np.zeros(len(network.ids))
    if blocks := problem.listed:
        roots = (blocks.lacking if backwards else blocks.holders).take(blocks.moving).first
        supply[group] = np.bincount(roots, blocks.lengths[blocks.moving], problem.n)
    else:
        owners = group[:1] if problem.pattern.summed_to_all else group[problem.pattern.owners]
        supply[owners] = problem.size / len(owners)
    sinks = group
    if is_large(problem):  # the last rank of each orbit stands for all of it
        sinks = group[::-1][
            np.unique(problem_symmetry(problem).node_orbits[group[::-1]], return_index=True)[1]
        ]
    inside = narrowest_cut(tail[usable], head[usable], network.capacity[usable], supply, sinks)
    links = usable & inside[head] & ~inside[tail]
    return Cut(supply[~inside].sum() / network.capacity[links].sum(), links)


def partitions(network: Network) -> Iterator[Ints]:
    """Single nodes, what hangs below each tier of switches, and the islands that the faster links join."""
    tier = np.maximum(network.height[network.src], network.height[network.dst])
    speeds = np.unique(network.capacity)[1:]
    kept = [tier < level for level in range(min(int(tier.max()), _SPEEDS) + 1)]
    kept += [network.capacity >= speed for speed in speeds[:: 1 + len(speeds) // _SPEEDS]]
    for links in kept:
        yield components(len(network.ids), network.src[links], network.dst[links])


def _bisections(network: Network) -> Iterator[Ints]:
    """For a link between ranks, the nodes that are nearer to one end than to the other: on a grid, a plane.

    Links are tried until each has been cut twice, since a failure bends the planes of the links in its line.
    """
    nodes, hops = np.arange(len(network.ids)), np.ones(len(network.src))
    routes = Routes(Arcs.of(network), np.ones(len(nodes), bool), np.empty(0, np.int64))
    direct = np.flatnonzero(network.is_rank[network.src] & network.is_rank[network.dst])
    order = np.random.default_rng(0).permutation(direct)
    cut = np.zeros(len(hops), int)
    for _ in range(min(_BISECTIONS, len(order))):
        link = order[np.argmin(cut[order])]
        if cut[link] >= 2:
            return
        near, far = routes.cheapest(hops, np.array([network.src[link], network.dst[link]]), nodes)
        side = near < far
        cut += side[network.src] != side[network.dst]
        yield side.astype(int)


def _around_parts(problem: Problem, parts: Ints) -> list[Cut]:
    """The narrowest way into one part, and out of one."""
    network, found = problem.network, []
    crossing = parts[network.src] != parts[network.dst]
    for ends, demand in zip((network.dst, network.src), _demands(problem, parts), strict=True):
        capacity = np.bincount(parts[ends], network.capacity * crossing, len(demand))
        seconds = np.divide(demand, capacity, out=np.zeros(len(demand)), where=capacity > 0)
        found.append(Cut(seconds.max(), crossing & (parts[ends] == seconds.argmax())))
    return found


def _demands(problem: Problem, parts: Ints) -> tuple[Floats, Floats]:
    """The bytes that must enter each part, and those that must leave it."""
    pattern, n, count = problem.pattern, problem.n, int(parts.max()) + 1
    if problem.listed:
        each = [listed_demands(problem.listed, labels, count) for labels in parts[problem.groups]]
        entering, leaving = np.sum(each, axis=0)
        return entering, leaving
    if pattern.sizes is not None:
        entering, leaving = np.zeros((2, count))
        for labels in parts[problem.groups]:
            apart = pattern.sizes * (labels[:, None] != labels)
            entering += np.bincount(labels, apart.sum(axis=0), count)
            leaving += np.bincount(labels, apart.sum(axis=1), count)
        return entering, leaving
    group, part, inside = _presence(problem, parts)
    into: Ints
    out_of: Ints
    if pattern.unicast:
        into = out_of = inside * (n - inside)
    elif pattern.summed_to_all:
        into = out_of = n * (inside < n)
    else:
        owned = parts[problem.groups[group, pattern.root]] == part if pattern.interchangeable else inside
        into, out_of = pattern.block_count - owned, owned * (inside < n)
    entering, leaving = (
        np.bincount(part, blocks, count) * pattern.block_bytes[0] for blocks in (into, out_of)
    )
    return (leaving, entering) if pattern.summed else (entering, leaving)


def listed_demands(pattern: BlockPattern, labels: Ints, count: int) -> Floats:
    """The bytes that enter and leave each part, where a group's positions lie in the parts `labels`."""
    held, wanted = (
        np.unique(ends.block * count + labels[ends.members]) for ends in (pattern.holders, pattern.lacking)
    )
    holding, wanting = (np.bincount(keys // count, minlength=len(pattern)) for keys in (held, wanted))
    block = wanted // count
    enters = ~np.isin(wanted, held) | (pattern.adds & (holding > 1))[block]
    entering = np.bincount(wanted % count, pattern.lengths[block] * enters, count)
    block = held // count
    leaves = (pattern.adds | (holding == 1))[block] & (wanting[block] > np.isin(held, wanted))
    return np.array([entering, np.bincount(held % count, pattern.lengths[block] * leaves, count)])


def _between_parts(problem: Problem, parts: Ints) -> Cut:
    """An AllReduce whose group lies in k parts enters them 2(k - 1) times in all."""
    network = problem.network
    _, part, inside = _presence(problem, parts)
    links = (parts[network.src] != parts[network.dst]) & np.isin(parts[network.dst], part[inside < problem.n])
    entries = 2 * (len(part) - len(problem.groups))
    return Cut(entries and entries * problem.size / network.capacity[links].sum(), links)


def _presence(problem: Problem, parts: Ints) -> tuple[Ints, Ints, Ints]:
    """Each group, part and number of the group's ranks in that part, where there are any."""
    keys = np.arange(len(problem.groups))[:, None] * len(parts) + parts[problem.groups]
    pairs, inside = np.unique(keys, return_counts=True)
    return pairs // len(parts), pairs % len(parts), inside
