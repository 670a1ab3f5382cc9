"""AlltoAll posed as timed paths, and the way back to a schedule."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from solvers.negotiation.paths import PathDemands, PathPlan
from synth.methods.engine.formulation import Draft
from synth.methods.engine.setting import Setting
from synth.methods.engine.warm_start import warm_paths
from synth.model.moves import Moves, assemble
from synth.model.schedule import Schedule
from synth.model.ways import Ways, distinct
from topologies.support.compiled import Floats, Ints, compiled
from topologies.support.filling import filled


class PathFormulation:
    """A path for each chunk of the blocks that the leaders of a folding send."""

    def __init__(self, setting: Setting) -> None:
        self.setting, self.resources = setting, setting.resources
        folding, problem = setting.folding, setting.problem
        senders, first, receiver, amount = setting.blocks
        group = problem.group_of[senders].repeat(np.diff(first))
        self.demands = PathDemands(
            folding.graph(problem.network),
            folding.link_orbit,
            problem.network.latency,
            problem.costs.step_time,
            senders.astype(np.int64),
            first,
            problem.groups[group, receiver].astype(np.int32),
            amount,
        )

    @cached_property
    def first_plan(self) -> PathPlan:
        return min(self._starts, key=lambda plan: plan.steps)

    def starts(self) -> Iterator[PathPlan]:
        return iter(self._starts)

    @cached_property
    def _starts(self) -> list[PathPlan]:
        """The fewest steps over each backbone and over all links, with room for the paths of any of them."""
        backbones = self.setting.backbones
        masks = {links.tobytes(): links for links in (*backbones, np.ones_like(backbones.fast))}
        plans = [PathPlan.unrouted(self.demands, links) for links in masks.values()]
        longest = max(plan.slots.shape[2] for plan in plans)
        return [plan.widened(longest) for plan in {plan.steps: plan for plan in plans}.values()]

    def renewed(
        self, plan: PathPlan, prices: Floats, work: float, seed: int
    ) -> tuple[PathFormulation, PathPlan]:
        """The formulation and `plan` as they are: paths have no candidate routes to renew."""
        return self, plan

    def true_cost(self, plan: PathPlan, counted: float) -> float:
        """The seconds of `plan`. The price table's figure, `counted`, leaves out the messages' overhead."""
        return self.setting.cost(self.schedule(plan)) if self.setting.problem.costs.overhead else counted

    def warm_plan(self, first: PathPlan, old: Schedule, slices: int) -> PathPlan:
        return warm_paths(self.setting.problem, first, old, slices)

    def drafts(self, plan: PathPlan, cost: float) -> list[Draft]:
        return [Draft(cost, plan.steps, plan.slices, partial(self.schedule, plan))]

    def schedule(self, plan: PathPlan) -> Schedule:
        problem, images = self.setting.problem, self.setting.folding.images
        graph, demands = self.demands.graph, self.demands
        route_start, nodes, (block, slice_no, step) = _routes(graph.src, graph.dst, plan.slots, plan.steps)
        examples, route = distinct(route_start, nodes)
        routes, copies = Ways.single(route_start, nodes).select(examples), np.arange(len(images))[:, None]
        ways = Ways.single(
            np.append(routes.route_start[:-1] + copies * len(routes.nodes), len(images) * len(routes.nodes)),
            images.take(routes.nodes, axis=1).ravel(),
        )
        position = problem.position_of[images]
        sender = np.repeat(demands.senders, np.diff(demands.first))
        pair = problem.pattern.block_of(position[:, sender[block]], position[:, demands.receiver[block]])
        chunk = (pair * plan.slices + slice_no).ravel()
        way, step = (route + copies * len(routes)).ravel(), np.tile(step, len(images))
        return assemble(
            problem, plan.slices, ways, Moves(step, way, np.zeros(len(way), bool), chunk, chunk + 1)
        )


@compiled
def _routes(src: Ints, dst: Ints, slots: Ints, steps: int) -> tuple[Ints, Ints, Ints]:
    """Cut the paths where they wait for a later step: the routes, and the block, slice and step of each."""
    links = count = 0
    for block in range(slots.shape[0]):
        for slice_no in range(slots.shape[1]):
            now = -1
            for slot in slots[block, slice_no]:
                if slot >= 0:
                    starts_route = slot % steps != now
                    links, count, now = links + 1, count + starts_route, slot % steps
    route_start, nodes = filled(count + 1, 0, np.int64), np.empty(links + count, np.int32)
    moves, move, end = np.empty((3, count), np.int32), -1, 0
    for block in range(slots.shape[0]):
        for slice_no in range(slots.shape[1]):
            now = -1
            for slot in slots[block, slice_no, ::-1]:
                if slot < 0:
                    continue
                if slot % steps != now:
                    now, move = slot % steps, move + 1
                    moves[0, move], moves[1, move], moves[2, move] = block, slice_no, now
                    nodes[end] = src[slot // steps]
                    end += 1
                nodes[end] = dst[slot // steps]
                route_start[move + 1] = end = end + 1
    return route_start, nodes, moves
