"""The collectives that spread or add, posed as timed trees, and the way back to a schedule."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from solvers.search.hops import sample_routes
from solvers.search.trees import Hops, Trees
from synth.assemble import assemble
from synth.engine.folding import Folding
from synth.engine.unfolding import joined, unfolded
from synth.schedule import Schedule, Ways
from topologies.compiled import Bools, Floats, Ints, offsets, spans

_QUOTA = 128  # candidate routes into each rank
_MOST_ROUTES = 2_000_000


@dataclass(frozen=True)
class Routes:
    """Candidate hops in the order of `Hops`. On a side that adds they run from receiver to sender."""

    owner: Ints  # the number that `Hops` gives the hop's end
    start: Ints
    nodes: Ints
    adds: Bools

    @classmethod
    def sample(cls, folding: Folding, passing: bool, quota: int, seed: int) -> Routes:
        """Routes into the leaders, and their images into the other ranks."""
        problem = folding.problem
        members = problem.groups.ravel()
        leaders = np.sort(folding.leaders(members))
        kinds = [False] * problem.collective.spreads + [True] * problem.collective.adds
        sides = []
        for side, adds in enumerate(kinds):
            network = problem.network.reversed() if adds else problem.network
            owner, start, links = sample_routes(
                folding.graph(network), leaders, problem.n, quota, passing, seed
            )
            nodes = np.insert(network.dst[links], start[:-1], network.src[links[start[:-1]]])
            start = start + np.arange(len(start))
            first = np.searchsorted(owner, np.arange(len(leaders) + 1))
            model = np.searchsorted(leaders, folding.leader[members])
            counts = np.diff(first)[model]
            route, member = spans(first[model], counts), np.repeat(np.arange(len(members)), counts)
            lengths = np.diff(start)[route]
            element = np.repeat(folding.element[members[member]], lengths)
            moved = folding.images[element, nodes[spans(start[route], lengths)]]
            sides.append((side * len(members) + member, lengths, moved, np.full(len(route), adds)))
        owner, lengths, nodes, adding = map(np.concatenate, zip(*sides, strict=True))
        return cls(owner, offsets(lengths), nodes, adding)

    def only(self, kept: Ints) -> Routes:
        lengths = np.diff(self.start)[kept]
        return Routes(
            self.owner[kept], offsets(lengths), self.nodes[spans(self.start[kept], lengths)], self.adds[kept]
        )


class TreeModel:
    """The hops of a problem over some routes."""

    def __init__(self, folding: Folding, routes: Routes) -> None:
        self.folding, self.routes = folding, routes
        problem = folding.problem
        network, nodes = problem.network, routes.nodes
        self.block = float(problem.block_bytes[0])
        self.sides = problem.collective.spreads + problem.collective.adds
        lengths = np.diff(routes.start) - 1
        self.route = np.repeat(np.arange(len(lengths)), lengths)  # of each entry of `links`
        at = spans(routes.start[:-1], lengths)
        backwards = routes.adds[self.route]
        self.links = network.find_links(nodes[at + backwards], nodes[at + ~backwards])
        self.latency: Floats = np.bincount(self.route, network.latency[self.links]).astype(float)

        last_switch = nodes[routes.start[1:] - 2]
        forks = (lengths > 1) & np.where(
            routes.adds, network.reduces[last_switch], network.multicast[last_switch]
        )
        trunk = np.full(len(lengths), -1, np.int32)
        payer, paying = (
            self.route,
            np.arange(len(lengths)),
        )  # the entries of `Hops` that hold links, and adders
        if forks.any():
            stems = np.full((forks.sum(), lengths.max() + 1), -1)
            stems[np.arange(stems.shape[1]) < lengths[forks, None]] = nodes[at[forks[self.route]]]
            stems[:, -1] = routes.adds[forks]
            _, example, number = np.unique(stems, axis=0, return_index=True, return_inverse=True)
            trunk[forks] = len(lengths) + number.ravel()
            paying = np.where(forks, -1, paying)
            paying[np.flatnonzero(forks)[example]] = len(lengths) + np.arange(len(example))
            payer = np.where(at + 2 == routes.start[1:][self.route], self.route, paying[self.route])
        uses = folding.link_orbit[self.links]
        if problem.gamma and problem.collective.adds:
            payer = np.append(payer, paying[routes.adds])
            uses = np.append(uses, folding.adder[nodes[routes.start[:-1][routes.adds]]])
        order = np.argsort(payer, kind="stable")[np.count_nonzero(payer < 0) :]
        self.hops = Hops(
            np.searchsorted(routes.owner, np.arange(self.sides * problem.groups.size + 1)).astype(np.int32),
            problem.position_of[nodes[routes.start[:-1]]],
            trunk,
            offsets(np.bincount(payer[order])).astype(np.int32),
            uses[order],
            self.latency,
        )

    @cached_property
    def first_plan(self) -> Trees | None:
        """None if the routes do not connect the ranks."""
        problem = self.folding.problem
        owners = problem.groups[:, problem.root] if problem.collective.rooted else problem.groups.ravel()
        owners = self.folding.leaders(owners)
        roots = problem.group_of[owners] * problem.n + problem.position_of[owners]
        return Trees.shallowest(self.hops, roots.astype(np.int64), self.sides, problem.n)

    def schedule(self, trees: Trees) -> Schedule:
        folding, routes, problem = self.folding, self.routes, self.folding.problem
        step, hop, chunk = unfolded(folding, trees)
        adds = routes.adds[hop]
        if problem.collective.adds:
            step = np.where(adds, trees.steps - 1 - step, step)
        lengths = np.diff(routes.start)
        at = np.arange(len(routes.nodes))
        turned = np.repeat(routes.start[:-1] + routes.start[1:] - 1, lengths) - at
        nodes = routes.nodes[np.where(np.repeat(routes.adds, lengths), turned, at)].astype(np.int32)
        ways = Ways(np.arange(len(lengths) + 1), routes.start, nodes)
        if (forked := self.hops.trunk[hop] >= 0).any():
            ways, hop, kept = joined(ways, self.hops.trunk, np.flatnonzero(forked), step, hop, chunk)
            step, hop, adds, chunk = step[kept], hop[kept], adds[kept], chunk[kept]
        return assemble(problem, trees.slices, ways, step, hop, adds, chunk, chunk + 1)


def tree_models(folding: Folding, prices: Floats, most_steps: int, seed: int) -> Iterator[TreeModel]:
    """A model of the quickest routes that can do the job, then one of all routes if there are slower ones.

    A step's latency is that of its slowest route, which the search does not price: so it is left to a race.
    Quick routes pass through no rank of their own group, which needs the chunk anyway.
    """
    problem = folding.problem
    passable = bool(problem.network.forwards[problem.groups].any())
    model = _sampled(folding, False, math.inf if passable else most_steps, seed)
    quick = _quickest(model, prices)
    yield quick
    if passable:
        yield _sampled(folding, True, most_steps, seed)
    elif quick is not model:
        yield model


def _sampled(folding: Folding, passing: bool, most_steps: float, seed: int) -> TreeModel:
    """Enough routes to connect the ranks and, if not too many are needed, to do so in `most_steps`."""
    quota, problem = _QUOTA, folding.problem
    while True:
        model = TreeModel(folding, Routes.sample(folding, passing, quota, seed))
        quota *= 4
        plenty = quota > 64 * problem.n or quota * problem.groups.size > _MOST_ROUTES
        if model.first_plan and (model.first_plan.steps <= most_steps or plenty):
            return model


def _quickest(model: TreeModel, prices: Floats) -> TreeModel:
    """The routes up to a low latency that still connect the ranks and use every priced link."""
    quickest = np.full(len(prices), np.inf)
    np.minimum.at(quickest, model.links, model.latency[model.route])
    needed = quickest[(prices > 0) & np.isfinite(quickest)].max(initial=0.0)
    caps = np.unique(model.latency[model.latency >= needed])
    for cap in caps[np.unique(np.geomspace(1, len(caps), 6).astype(int)) - 1]:
        if (kept := model.latency <= cap * (1 + 1e-9)).all():
            break
        if (quick := TreeModel(model.folding, model.routes.only(np.flatnonzero(kept)))).first_plan:
            return quick
    return model
