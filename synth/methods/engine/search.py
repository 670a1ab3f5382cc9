"""The general engine: fold the problem by symmetry, search for timed trees or paths, and unfold.

The search is negotiated-congestion routing with augmented-Lagrangian prices, in `solvers.negotiation`.
docs/internals/architecture.md follows it through one small network.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from solvers.budget import Budget
from solvers.negotiation.negotiate import Negotiation
from solvers.negotiation.params import EngineParams
from solvers.negotiation.plan import PlanT
from solvers.negotiation.refinement import Outcome, Refinement, SearchTarget
from solvers.steiner.negotiate import SteinerSearch
from solvers.steiner.params import SteinerParams
from synth.bounds import Bound
from synth.methods.engine.by_paths import PathFormulation
from synth.methods.engine.by_pipeline import PipelineFormulation
from synth.methods.engine.by_relays import RelayFormulation
from synth.methods.engine.by_steiner_trees import SteinerFormulation
from synth.methods.engine.by_trees import TreeFormulation, tree_formulations
from synth.methods.engine.folding import Folding
from synth.methods.engine.formulation import Draft, Formulation
from synth.methods.engine.hops import Hops
from synth.methods.engine.routes import CandidateRoutes
from synth.methods.engine.setting import Setting
from synth.methods.engine.starts import WarmStart, must_overlap, starting_plans
from synth.model.blocks import BlockPattern
from synth.model.limits import Limits, default_time_limit
from synth.model.problem import Problem
from synth.model.schedule import Schedule
from synth.model.symmetry import problem_free_group
from synth.model.ways import RouteFunction

PARAMS = EngineParams()
STEINER_PARAMS = SteinerParams()


def tolerance(problem: Problem, folds: int = 1, params: EngineParams = PARAMS) -> float:
    """How far above the bound a search may stop. The last 1% of a large one is not worth its time."""
    return params.tolerance[problem.deliveries >= params.large_deliveries * min(folds, 16)]


@dataclass
class Engine:
    """One search. It steers by the prices of `proof`, and `effort` scales the work that it plans.

    With `routes`, there are no other routes and no switch trees. `drafts` gathers what the search finds.
    """

    proof: Bound
    limits: Limits
    budget: Budget
    effort: float = 1.0
    seed: int = 0
    params: EngineParams = PARAMS
    routes: RouteFunction | None = None
    drafts: list[Draft] = field(default_factory=list)
    _has_charges: bool = False
    _winner: Refinement | None = None
    _tried: dict[TreeFormulation | PipelineFormulation, float] = field(default_factory=dict)

    def search(self, below: float = math.inf, start: WarmStart | None = None) -> None:
        """Try the formulations of the problem in turn, until one is good or the work is spent."""
        problem, params = self.proof.problem, self.params
        if problem.listed:
            self._search_listed(problem.listed, below, start)
            return
        setting = self._setting(folded=not self.routes)  # given routes need not share the network's symmetry
        target = self._target(setting, below)
        if target.tolerance > params.tolerance[0] and self.effort <= 1 and not start:
            target = replace(target, enough=params.enough * target.bound)
        trees = tree_formulations(setting, target.max_steps, needed=below == math.inf)
        if problem.pattern.unicast:
            if not self.routes:
                target = replace(self._try([PathFormulation(setting)], target, start), work=target.work)
            few = problem.deliveries <= params.relay_blocks * len(setting.folding.images)
            if self.routes or (few and self._charged(target)):
                self._try(map(RelayFormulation, trees), target, None)
            return
        if (quick := next(trees, None)) is None:
            return
        reserve = params.reserve_work * target.work * (not setting.is_large)
        pipeline = None if start else PipelineFormulation.of(quick, self.limits)
        overlaps = must_overlap(self.proof, params) or problem.collective.rooted
        if pipeline and overlaps and (pipeline.is_deep or (setting.is_large and quick.packed_load)):
            target, pipeline = self._try_pipeline(pipeline, target), None
        target = self._try([quick], target, start)
        if pipeline and not self._is_good(target):
            target = self._try_pipeline(pipeline, target)
        if not self._is_good(target) or not quick.hops.forking:
            target = self._try(trees, replace(target, work=max(target.work, reserve)), start)
        if not start:
            self._try_again(replace(target, work=reserve))

    def _search_listed(self, pattern: BlockPattern, below: float, start: WarmStart | None) -> None:
        """A list of blocks has one formulation, whose slices are fine from the start."""
        setting, params, limits = self._setting(folded=False), STEINER_PARAMS, self.limits
        trees = SteinerFormulation(setting, pattern, params)
        spaces, seconds = trees.spaces(), params.seconds * default_time_limit(setting.problem) / 25
        steps = max([params.max_steps, *(space.fewest_steps for space in spaces[:1])])
        target = replace(
            self._target(setting, below),
            max_steps=min(limits.steps or steps, steps),
            max_slices=min(limits.slices or params.slices, params.slices),
            work=self.effort * 1e9 * seconds,
        )
        search = SteinerSearch(
            trees.resources, target, np.random.default_rng(self.seed), self.budget.share(0.95), params
        )
        if start and spaces and (plan := trees.warm_plan(spaces[0], start.schedule)):
            search.repair(plan)
        else:
            search.run(spaces)
        launch = setting.problem.costs.launch_time
        self.drafts += [
            one._replace(cost=one.cost + launch) for one in trees.drafts(search.found, self.budget)
        ]

    def shave(self, build: Callable[[], Schedule]) -> bool:
        """If the problem is too large for `search`, reroute a schedule's busiest links, and say so."""
        problem = self.proof.problem
        if not problem.pattern.unicast or problem.deliveries < self.params.large_deliveries:
            return False
        setting = self._setting(folded=True)
        paths, target = PathFormulation(setting), self._target(setting, math.inf)
        if self.params.full_passes * paths.first_plan.pass_work() <= target.work / min(self.effort, 1):
            return False
        if self.budget.allows(self.params.shaving_seconds * problem.deliveries):
            plan = paths.warm_plan(paths.first_plan, build(), 1)
            goal = max(target.goal, self.params.enough * target.bound * (self.effort <= 1))
            negotiation = Negotiation(plan, paths.resources, goal, self.seed, self.budget, self.params)
            negotiation.shave(target.work)
            cost = paths.true_cost(negotiation.best, negotiation.cost) + problem.costs.launch_time
            self.drafts += paths.drafts(negotiation.best, cost)
        return True

    def improve(self, schedule: Schedule, cost: float) -> None:
        """Search from a schedule of this very problem, with its own routes as the first candidates.

        Where messages and latency matter, a regular pattern is hard to find by local changes alone.
        """
        problem, params, setting = self.proof.problem, self.params, self._setting(folded=False)
        target = self._target(setting, min([cost, *(draft.cost for draft in self.drafts)]))
        if self._charged(target) and problem.deliveries * schedule.slices <= params.improved_chunks:
            passing = bool(problem.network.forwards[problem.groups].any())
            routes = CandidateRoutes.of(setting.folding, schedule)
            trees = TreeFormulation(
                Hops(setting, routes, passing, schedule.ways.way_start[-1] > len(schedule.ways))
            )
            target = replace(target, work=target.work * params.improving_work)
            start = WarmStart(schedule, params.first_passes[0])
            if problem.pattern.unicast:
                self._try([RelayFormulation(trees)], target, start)
            else:
                self._try([trees], target, start)

    def coarsen(self) -> None:
        """Add drafts that cost little more than the best, with fewer slices."""
        if self._winner:
            self._keep(self._winner.coarser())

    def _keep(self, outcomes: Iterable[Outcome[PlanT]]) -> None:
        launch = self.proof.problem.costs.launch_time
        for space, found in outcomes:
            drafts = cast(Formulation[PlanT], space).drafts(found.plan, found.cost)
            self.drafts += [draft._replace(cost=draft.cost + launch) for draft in drafts]

    def _try_again(self, target: SearchTarget) -> None:
        """Multi-start: search the better formulations afresh, with other weights on the fixed charges.

        Their prices can lock a plan into its first messages and short routes, before its load is balanced.
        """
        params = self.params
        left = min(params.further_starts[0] * target.work, params.further_starts[1] * self.effort)
        for number, scale in enumerate(params.charge_scales):
            ranked = sorted(self._tried.items(), key=lambda pair: pair[1])
            for trees, found in ranked[:1] if number else ranked:
                charged = trees.resources.senders or (len(trees.resources.tiers) and not number)
                rough = isinstance(trees, TreeFormulation) and trees.hops.has_tree_messages
                hopeful = rough or found < params.rival * target.below
                if charged and hopeful and left > 0 and target.below > params.near * target.bound:
                    after = self._try([trees], target, None, scale)
                    left -= target.work - after.work
                    target = replace(target, below=after.below)

    def _try_pipeline(self, pipeline: PipelineFormulation, target: SearchTarget) -> SearchTarget:
        """The steady state has some work of its own, so it can follow a timed search that has spent all."""
        work = self.params.pipeline_work * self._target(pipeline.trees.hops.setting, 0.0).work
        return replace(self._try([pipeline], replace(target, work=work), None), work=target.work)

    def _try(
        self,
        formulations: Iterable[Formulation[PlanT]],
        target: SearchTarget,
        start: WarmStart | None,
        charge_scale: float | None = None,
    ) -> SearchTarget:
        """Search until a formulation is good. Returns the target with the cost to beat and the work left."""
        formulations = iter(formulations)
        while (
            target.below > max(target.goal, target.enough * bool(self.drafts))
            and target.work > 0
            and (formulation := next(formulations, None))
        ):
            if (first := formulation.first_plan) is None or first.steps > target.max_steps:
                continue
            if target.below < math.inf and not self.budget.allows(3e-9 * first.pass_work()):
                break  # no time for the few passes that it takes to beat a rival
            starts, thorough, target = starting_plans(
                self.proof, self.params, formulation, first, target, start
            )
            params, seeds = self.params, np.random.default_rng(self.seed)
            if charge_scale is not None:  # a further start
                params = replace(params, charge_scale=charge_scale)
                seeds = np.random.default_rng([self.seed, len(self.drafts)])
            refinement = Refinement(formulation, starts, target, seeds, self.budget, params)
            refinement.run(thorough, imitating=bool(formulation.resources.senders and params.charge_scale))
            if isinstance(formulation, TreeFormulation | PipelineFormulation):
                self._tried[formulation] = min(refinement.cost, self._tried.get(formulation, math.inf))
            self._has_charges |= refinement.has_charges
            self._keep(refinement.kept)
            if refinement.cost < target.below:
                self._winner = refinement
            left = target.work - refinement.work if refinement.work < 0.9 * target.work else 0.0
            target = replace(target, below=min(target.below, refinement.cost), work=left)
            if self._is_good(target):
                break
        return target

    def _setting(self, *, folded: bool) -> Setting:
        problem, searching = self.proof.problem, self.budget.share(0.5)
        images = (
            problem_free_group(problem, lambda: searching.expired)
            if folded
            else np.arange(len(problem.network.ids), dtype=np.int32)[None]
        )
        shared = self.proof, self.params, self.seed, self.routes, self.budget, self.limits, self.effort
        return Setting(Folding(problem, images), *shared)

    def _target(self, setting: Setting, below: float) -> SearchTarget:
        """The search leaves out the launch time, which no plan changes."""
        proof, problem, params, limits = self.proof, self.proof.problem, self.params, self.limits
        folds = len(setting.folding.images)
        steps = min(params.max_cells * folds // len(problem.network.src), params.max_steps)
        seconds = (problem.groups.size * problem.n / params.work_ranks**2) ** 1.5
        seconds = np.clip(
            seconds, params.least_work[self.effort >= 1], params.most_work * default_time_limit(problem)
        )
        return SearchTarget(
            bound=setting.bound,
            bandwidth=proof.terms.bandwidth,
            reduction=proof.terms.reduction,
            least_fixed=proof.terms.latency + proof.terms.overhead,
            tolerance=tolerance(problem, folds, params),
            below=below - problem.costs.launch_time,
            max_steps=min(limits.steps or steps, steps),
            max_slices=setting.max_slices,
            work=self.effort * 1e9 * float(seconds),
            effort=self.effort,
        )

    def _is_good(self, target: SearchTarget) -> bool:
        tiny = self.proof.problem.deliveries <= self.params.tiny_deliveries
        return target.below <= self.params.good[not tiny] * target.bound

    def _charged(self, target: SearchTarget) -> bool:
        """Whether the best so far leaves room for a gain, and a plan has paid much in fixed charges."""
        return self._has_charges and target.below > (1 + self.params.min_gain) * target.goal
