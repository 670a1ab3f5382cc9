"""AlltoAll posed as paths over candidate routes, for when messages and latency matter or routes are given."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from solvers.negotiation.prices import Resources
from solvers.negotiation.relays import RelayDemands, RelayPlan
from synth.methods.engine.by_trees import TreeFormulation
from synth.methods.engine.formulation import Draft
from synth.methods.engine.warm_start import kept_moves
from synth.model.moves import Moves, assemble
from synth.model.schedule import Schedule
from topologies.support.compiled import Floats


@dataclass(frozen=True, eq=False)
class RelayFormulation:
    """A path for each chunk, over the hops of a `TreeFormulation`, whose trees also give the first paths."""

    trees: TreeFormulation

    @property
    def resources(self) -> Resources:
        return self.trees.resources

    @cached_property
    def _demands(self) -> RelayDemands:
        setting = self.trees.hops.setting
        problem, (senders, first, receiver, amount) = setting.problem, setting.blocks
        numbers = (problem.group_of[senders] * problem.n + problem.position_of[senders]).astype(np.int64)
        return RelayDemands(numbers, first, receiver, amount, problem.n, len(self.resources.seconds))

    @cached_property
    def first_plan(self) -> RelayPlan | None:
        trees = self.trees.first_plan
        return RelayPlan.along(trees, self._demands) if trees else None

    def starts(self) -> Iterator[RelayPlan]:
        return (RelayPlan.along(trees, self._demands) for trees in self.trees.shallow_starts())

    def warm_plan(self, first: RelayPlan, old: Schedule, slices: int) -> RelayPlan:
        """A plan of `slices` slices in which each chunk keeps the relays and steps that it has in `old`.

        `old` must be a schedule of this very problem.
        """
        table, demands, problem = first.hops, self._demands, old.problem
        n, number = problem.n, problem.group_of * problem.n + problem.position_of
        sender = demands.senders.repeat(np.diff(demands.first))
        target = np.full((len(problem.groups), problem.pattern.block_count), -1)
        target[sender // n, problem.pattern.block_of(sender % n, demands.receiver)] = np.arange(len(sender))
        moves, between = kept_moves(old, target, slices), np.full((problem.groups.size, n), -1, np.int32)
        between[np.arange(len(between)).repeat(np.diff(table.first)), table.source] = np.arange(
            len(table.source)
        )
        ends = number[old.ways.receivers[moves.route]], problem.position_of[old.ways.senders[moves.route]]
        hop = np.full((len(sender), slices, len(old)), -1, np.int32)
        hop[moves.block, moves.slice_no, moves.step] = between[ends]
        return replace(first, hop=hop)

    def renewed(
        self, plan: RelayPlan, prices: Floats, work: float, seed: int
    ) -> tuple[RelayFormulation, RelayPlan]:
        hops, hop = self.trees.hops.renewed(plan.hop, prices, work, seed)
        return RelayFormulation(TreeFormulation(hops)), replace(plan, hops=hops.table, hop=hop)

    def true_cost(self, plan: RelayPlan, counted: float) -> float:
        hops = self.trees.hops
        return counted if hops.priced_exactly else hops.setting.cost(self.schedule(plan))

    def drafts(self, plan: RelayPlan, cost: float) -> list[Draft]:
        return [Draft(cost, plan.steps, plan.slices, partial(self.schedule, plan))]

    def schedule(self, plan: RelayPlan) -> Schedule:
        hops, demands = self.trees.hops, self._demands
        problem, images = hops.setting.problem, hops.setting.folding.images
        block, slice_no, step = np.nonzero(plan.hop >= 0)
        hop, members = plan.hop[block, slice_no, step], problem.groups.ravel()
        number = (problem.group_of * problem.n + problem.position_of)[images.take(members, axis=1)]
        sender = demands.senders.repeat(np.diff(demands.first))[block]
        receiver = sender - sender % problem.n + demands.receiver[block]
        pair = problem.pattern.block_of(number[:, sender] % problem.n, number[:, receiver] % problem.n)
        end = np.searchsorted(hops.table.first, hop, side="right") - 1
        way = (hops.table.first[number[:, end]] + hop - hops.table.first[end]).ravel()
        chunk = (pair * plan.slices + slice_no).ravel()
        moves = Moves(np.tile(step, len(images)), way, np.zeros(len(way), bool), chunk, chunk + 1)
        return assemble(problem, plan.slices, hops.ways, moves.take(np.argsort(chunk, kind="stable")))
