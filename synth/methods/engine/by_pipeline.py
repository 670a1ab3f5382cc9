"""Trees packed for the steady state of a pipeline, in which all their steps are under way at once.

The search then needs only one price for each resource. That suits deep trees and large buffers, for which a
timed search would need hundreds of steps.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from solvers.negotiation.prices import PriceTable, Resources
from solvers.negotiation.trees import TreePlan
from solvers.segments import Term
from synth.methods.engine.by_trees import TreeFormulation
from synth.methods.engine.formulation import Draft
from synth.methods.pipelining import PipelineModel, pipelined
from synth.model.limits import Limits
from synth.model.schedule import Schedule
from topologies.support.compiled import Floats

_DEEP = 15  # segments for each step of the trees, from which a pipeline is deep


@dataclass(frozen=True, eq=False)
class PipelineFormulation:
    """The plans of `trees`, each repeated for about `segments` segments within the `limits`."""

    trees: TreeFormulation
    segments: float
    limits: Limits

    @classmethod
    def of(cls, trees: TreeFormulation, limits: Limits) -> PipelineFormulation | None:
        """The steady state of `trees`, or None unless over twice as many segments as they have steps pay."""
        setting, first = trees.hops.setting, next(trees.starts())
        terms, problem = setting.proof.terms, setting.problem
        each = first.latencies().max() + problem.costs.busy_seconds(messages=2)
        segments = math.sqrt(
            first.steps * (terms.bandwidth + terms.reduction) / max(each, 1e-7 * terms.total)
        )
        segments = min(segments, limits.slices or segments, (limits.steps or math.inf) - first.steps)
        return cls(trees, segments, limits) if segments > 2 * first.steps > 0 else None

    @property
    def is_deep(self) -> bool:
        """Whether filling the pipeline takes so little of the time that it likely beats timed trees."""
        return self.segments > _DEEP * next(self.trees.starts()).steps

    @cached_property
    def resources(self) -> Resources:
        """The trees' resources, with latency and overhead multiplied by the segments, which each pay them."""
        once = self.trees.resources
        return once._replace(tiers=once.tiers * self.segments, overhead=once.overhead * self.segments)

    @property
    def first_plan(self) -> TreePlan | None:
        return self.trees.first_plan and replace(self.trees.first_plan, segments=self.segments)

    def starts(self) -> Iterator[TreePlan]:
        return (replace(plan, segments=self.segments) for plan in self.trees.starts())

    def warm_plan(self, first: TreePlan, old: Schedule, slices: int) -> TreePlan:
        return self.trees.warm_plan(first, old, slices)

    def renewed(
        self, plan: TreePlan, prices: Floats, work: float, seed: int
    ) -> tuple[PipelineFormulation, TreePlan]:
        trees, plan = self.trees.renewed(plan, prices, work, seed)
        return replace(self, trees=trees), plan

    def true_cost(self, plan: TreePlan, counted: float) -> float:
        """The seconds of a pipeline of `plan` in equal segments, with the best of a few numbers of them."""
        pipeline = self._pipeline(plan)
        counts = {
            min(max(1, round(self.segments * factor)), pipeline.most_segments(self.limits))
            for factor in (0.4, 0.7, 1)
        }
        return min(pipeline.cost((1,) * count) for count in counts)

    def drafts(self, plan: TreePlan, cost: float) -> Iterator[Draft]:
        setting, pipeline = self.trees.hops.setting, self._pipeline(plan)
        for seconds, sizes in pipeline.choices(self.limits):
            build = partial(self._schedule, plan, sizes)
            if setting.problem.costs.overhead:  # the estimate counts every route in every step
                seconds = setting.cost(build())
            yield Draft(seconds, pipeline.steps + len(sizes) - 1, plan.slices * sum(sizes), build)

    def _schedule(self, plan: TreePlan, sizes: tuple[int, ...]) -> Schedule:
        return pipelined(self.trees.schedule(plan), sizes)

    def _pipeline(self, plan: TreePlan) -> PipelineModel:
        setting, resources = self.trees.hops.setting, self.trees.resources
        problem, timed = setting.problem, replace(plan, segments=0)
        table = PriceTable(resources, plan.steps, plan.slices, setting.params)
        timed.add_loads(table.arrays)
        used = np.flatnonzero(table.arrays.load[: len(resources.seconds)].any(axis=0))
        used = used[::-1] if problem.pattern.inward else used  # a reduction runs the plan backwards
        chunks = table.arrays.load[: len(resources.seconds), used].astype(float)
        links, adders = np.split(chunks / plan.slices, [table.links])
        loads = {"link_seconds": Term.dense(links * resources.seconds[: table.links, None])}
        if len(adders):
            loads["added_bytes"] = Term.dense(adders * setting.block)
        hop = np.unique(plan.hop[plan.hop >= 0])
        routes = np.unique(self.trees.hops.route[hop], return_index=True)[1]
        senders = setting.folding.leader[self.trees.hops.ways.senders[hop[routes]]]
        sending = problem.costs.busy_seconds(messages=np.bincount(senders).max())
        latency = timed.latencies()[used] - problem.costs.step_time + sending
        moves = problem.deliveries * plan.slices * plan.hop.shape[2]
        ranges = (
            min(moves, len(routes) * len(setting.folding.images) * plan.steps)
            if problem.pattern.interchangeable
            else moves
        )
        return PipelineModel(problem, latency, loads, plan.slices, ranges, moves)
