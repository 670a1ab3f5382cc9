"""Choose the steps and slices by coarse-to-fine refinement: each iteration starts from the last one's plan.

More slices lose less by rounding to whole chunks. More steps let a pipeline fill, at the price of their
latency. Each iteration tries two numbers of steps side by side, and keeps the cheaper.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Generic, NamedTuple, Protocol, Self

import numpy as np

from solvers.budget import Budget
from solvers.negotiation.negotiate import Negotiation, PricedPlan
from solvers.negotiation.params import EngineParams
from solvers.negotiation.plan import Plan, PlanT
from solvers.negotiation.prices import Resources, link_loads
from topologies.support.compiled import Floats


@dataclass(frozen=True)
class SearchTarget:
    """What the search is after, in seconds, and what it may use.

    `bandwidth` and `reduction` are those terms of the lower `bound`, and `least_fixed` its terms for latency
    and messages. To come within `tolerance` of it is good enough. A plan must cost less than `below` to
    be of use. `effort` is already counted in `work`.
    """

    bound: float
    bandwidth: float
    reduction: float
    least_fixed: float
    tolerance: float
    below: float
    max_steps: int
    max_slices: int
    work: float
    effort: float
    enough: float = 0.0  # a cost at which to start no further iteration, for a search that is in a hurry

    @property
    def goal(self) -> float:
        return self.bound * (1 + self.tolerance)

    def excess(self, found: PricedPlan[PlanT]) -> float:
        """The seconds that more steps and slices could save at most."""
        return found.cost - found.fixed - self.bandwidth - self.reduction

    def potential(self, found: PricedPlan[PlanT]) -> float:
        """What refinement may make of a plan: k times the steps cost k times as much, and lose 1 / k."""
        excess = self.excess(found)
        return found.cost - max(0.0, math.sqrt(max(excess, 0)) - math.sqrt(found.fixed)) ** 2


class SearchSpace(Protocol[PlanT]):
    """The routes among which a plan chooses, and the resources that they use."""

    @property
    def resources(self) -> Resources: ...

    def true_cost(self, plan: PlanT, counted: float) -> float:
        """The seconds of a plan, given those that the price table has counted."""

    def renewed(self, plan: PlanT, prices: Floats, work: float, seed: int) -> tuple[Self, PlanT]:
        """The same plan among routes that are cheap at these link prices, if that takes no more work."""


class Outcome(NamedTuple, Generic[PlanT]):
    """A priced plan, and the space that it is from."""

    space: SearchSpace[PlanT]
    found: PricedPlan[PlanT]


@dataclass
class Refinement(Generic[PlanT]):
    """One search within a space, from some `starts` of few slices.

    `kept` has the best plan last, after those that were the best before it and cost little more.
    """

    space: SearchSpace[PlanT]
    starts: Sequence[PlanT]
    target: SearchTarget
    seeds: np.random.Generator
    budget: Budget
    params: EngineParams
    work: float = 0.0
    kept: list[Outcome[PlanT]] = field(default_factory=list)

    @property
    def cost(self) -> float:
        return self.kept[-1].found.cost if self.kept else math.inf

    @property
    def has_charges(self) -> bool:
        """Whether the best plan's latency and messages cost noticeably more than they must."""
        avoidable = self.kept[-1].found.fixed - self.target.least_fixed
        return avoidable > self.params.restart_charges * self.target.bound

    def run(self, thorough: bool, imitating: bool) -> None:
        """Refine the most promising start, and then try other shapes if fixed charges still matter.

        The first iteration is brief unless it is to be `thorough`. Unless `imitating`, chunks copy each
        other's trees only in restarts: that gathers them into few messages, but also makes the trees alike.
        """
        target, params, each = self.target, self.params, max(plan.pass_work() for plan in self.starts)
        params = params if imitating else replace(params, imitation_rate=0.0)
        passes = 1.5 * target.work / each if thorough else min(params.first_work / each, params.draft_passes)
        affordable = max(params.threads, int(target.work / (2 * params.first_passes[0] * each)))
        rivals = [(self.space, plan) for plan in self.starts[:affordable]]
        first = self._iteration(rivals, int(np.clip(passes, *params.first_passes)), None, params)
        self.starts = [one.found.plan for one in first]
        promising = min(first, key=self._outlook)
        long, (least_work, factor) = target.work / target.effort, params.hopeless
        if long > least_work and min(target.potential(one.found) for one in first) > factor * target.below:
            return
        self._while_gaining(self._refinements(promising, params))
        self._while_gaining(self._restarts())

    def _outlook(self, outcome: Outcome[PlanT]) -> float:
        """The lower this is for a start, the better it is to refine."""
        (space, found), params = outcome, self.params
        load = float(link_loads(found.plan, space.resources, params).max())
        return self.target.potential(found) + params.present * found.cost + params.stubborn * load

    def coarser(self) -> Iterator[Outcome[PlanT]]:
        """The best plan with ever fewer slices, negotiated again, for as long as it costs little more."""
        target, params = self.target, self.params
        (space, found), allowed = self.kept[-1], self.work + params.coarsening_work * target.work
        most = self.cost * (1 + params.simpler)
        plainest = min(self.starts, key=lambda plan: (plan.slices, plan.steps))
        while not target.enough:
            steps, slices = found.plan.steps, found.plan.slices
            trivial = params.draft_passes * found.plan.pass_work() < params.trivial_work
            if slices <= params.few_slices[not trivial]:
                return
            counts = [math.ceil(slices * part) for part in params.coarsening]
            rivals = [(space, found.plan.resized(steps, count)) for count in counts]
            if trivial and plainest.steps <= steps:  # an exact fit in few slices is easier to find afresh
                rivals.insert(0, (self.space, plainest.resized(steps, counts[0])))
            if params.draft_passes * rivals[0][1].pass_work() > allowed - self.work or self.budget.expired:
                return
            outcomes = self._iteration(rivals, params.draft_passes, found.multipliers, params)
            if not (near := [one for one in outcomes if one.found.cost <= most]):
                return
            yield from near
            space, found = near[-1]

    def _while_gaining(self, iterations: Iterator[tuple[float, PricedPlan[PlanT]]]) -> None:
        """Iterate until the gains stop paying for their work, or are too small to beat a rival's cost.

        Each iteration comes with the cost that it set out to improve.
        """
        target, params = self.target, self.params
        patience = params.patience
        for before, found in iterations:
            gain, seconds = 1 - found.cost / before, found.work / 1e9 / target.effort
            # A gain must pay for its seconds, and be on course to beat the rival in five iterations.
            noticeable = params.min_gain + params.gap_gain * (1 - target.bound / found.cost)
            wanted = max(noticeable + 2 * params.min_gain * seconds, (1 - target.below / found.cost) / 5)
            quick = seconds < params.quick_seconds and self.cost > params.near * target.bound
            patience -= 0.5 if quick else 1 + params.slow_penalty * seconds
            patience = params.patience if gain > wanted else patience
            if patience <= 0:
                return

    @property
    def _good_enough(self) -> bool:
        return self.cost <= max(self.target.goal, self.target.enough)

    def _refinements(
        self, outcome: Outcome[PlanT], params: EngineParams
    ) -> Iterator[tuple[float, PricedPlan[PlanT]]]:
        """More slices and other numbers of steps, for as long as there is work left and something to gain."""
        target = self.target
        draft, final, growth = params.draft_passes, params.final_passes, 1.0
        best, gain, too_few = outcome.found, 0.0, 0
        while not self._good_enough and target.excess(best) > target.tolerance * target.bound:
            (space, found), left = outcome, target.work - self.work
            if gain > params.overtime[0] and target.effort >= 1 and best.cost < params.rival * target.below:
                left = max(left, params.overtime[1] - self.work)
            if target.enough:
                left = min(left, max(params.hurried_growth * self.work, params.draft_work))
            choices = self._next_steps(found, growth)
            choices[0] = max(choices[0], min(too_few + 1, found.plan.steps - 1))
            space, plan = space.renewed(
                found.plan, found.link_prices, min(found.work + 1e7, left / 4), self._seed()
            )
            per_slice = plan.pass_work(max(choices)) / plan.slices
            affordable = left / per_slice / (final if plan.slices > 4 else draft)
            slices = self._more_slices(space.resources, plan.slices, affordable)
            passes = left / per_slice / slices
            if passes < params.passes[0] or self.budget.expired:
                return
            if passes > draft + 2 * final:  # there is work for a further iteration
                passes = np.clip(min(passes / 12, params.draft_work / per_slice / slices), draft, final)
            rivals = [self._reshaped(space, plan, steps, slices) for steps in choices]
            outcomes = self._iteration(rivals, int(min(passes, params.passes[1])), found.multipliers, params)
            latest = min((one.found for one in outcomes), key=lambda one: one.cost)
            yield best.cost, latest
            gain = 1 - latest.cost / best.cost
            best = min(best, latest, key=lambda one: one.cost)
            # More slices reduce the excess, but not the latency, so the one to refine need not be the best.
            outcome = min(
                outcomes, key=lambda one: one.found.cost - params.curable * target.excess(one.found)
            )
            too_few = max(too_few, choices[0] * (choices[0] < outcome.found.plan.steps))
            growth = params.step_momentum if outcome.found.plan.steps > max(plan.steps, choices[0]) else 1.0

    def _restarts(self) -> Iterator[tuple[float, PricedPlan[PlanT]]]:
        """Iterated local search: the best plan in another shape, beside a fresh start in about its shape.

        Fixed charges make local optima that a negotiation does not leave.
        """
        target, params, seeds = self.target, self.params, self.seeds
        while self.has_charges and not self._good_enough and self.cost < params.rival * target.below:
            space, best = self.kept[-1]
            change = int(seeds.integers(2)) - round(seeds.random() * best.plan.steps / params.many_steps)
            steps = min(best.plan.steps + change, target.max_steps)
            slices = int(np.clip(round(best.plan.slices * 2 ** seeds.uniform(-1, 1.2)), 1, target.max_slices))
            fresh_steps = round(_used_steps(best.plan) * seeds.uniform(0.6, 1.2) + seeds.uniform(-0.5, 1))
            fresh_slices = min(round(slices ** seeds.random() + seeds.random()), target.max_slices)
            rivals = [self._reshaped(space, best.plan, steps, slices), self._fresh(fresh_steps, fresh_slices)]
            work = params.draft_passes * max(plan.pass_work() for _, plan in rivals)
            if work > target.work - self.work or self.budget.expired:
                return
            varied = replace(params, charge_scale=math.exp(seeds.uniform(*np.log(params.charge_range))))
            outcomes = self._iteration(rivals, params.draft_passes, None, varied)
            yield best.cost, min((one.found for one in outcomes), key=lambda one: one.cost)

    def _reshaped(
        self, space: SearchSpace[PlanT], plan: PlanT, steps: int, slices: int
    ) -> tuple[SearchSpace[PlanT], PlanT]:
        """The plan in another shape, or a fresh start if that has too few steps for it."""
        if (
            steps >= self.params.squeeze * plan.steps
            and (resized := plan.resized(steps, slices)).steps == steps
        ):
            return space, resized
        return self._fresh(steps, slices)

    def _fresh(self, steps: int, slices: int) -> tuple[SearchSpace[PlanT], PlanT]:
        """One of the starts that fit in so many steps, or else the shallowest."""
        steps = min(max(steps, min(plan.steps for plan in self.starts)), self.target.max_steps)
        fitting = [plan for plan in self.starts if plan.steps <= steps]
        return self.space, fitting[self.seeds.integers(len(fitting))].resized(steps, slices)

    def _seed(self) -> int:
        return int(self.seeds.integers(2**62))

    def _iteration(
        self,
        rivals: Sequence[tuple[SearchSpace[PlanT], PlanT]],
        passes: int,
        multipliers: Floats | None,
        params: EngineParams,
    ) -> list[Outcome[PlanT]]:
        """Negotiate each of the rivals, and keep what is better than all before it."""
        target = self.target
        trivial = passes * rivals[-1][1].pass_work() < params.trivial_work
        goal = target.bound * (1 + 1e-9) if trivial else target.goal

        def attempt(rival: tuple[SearchSpace[PlanT], PlanT], seed: int) -> PricedPlan[PlanT]:
            space, plan = rival
            found = Negotiation(plan, space.resources, goal, seed, self.budget, params).run(
                passes, multipliers
            )
            cost = space.true_cost(found.plan, found.cost)
            return replace(found, cost=cost, fixed=max(0.0, found.fixed + cost - found.cost))

        with ThreadPoolExecutor(params.threads) as pool:
            results = list(pool.map(attempt, rivals, [self._seed() for _ in rivals]))
        work = max(*(found.work for found in results), sum(found.work for found in results) / params.threads)
        self.work += work
        outcomes = [
            Outcome(space, replace(one, work=work)) for (space, _), one in zip(rivals, results, strict=True)
        ]
        for outcome in outcomes:
            if (cost := outcome.found.cost) < self.cost * (1 - 1e-9):
                most = 0.0 if target.enough else cost * (1 + params.simpler)
                self.kept = [*(one for one in self.kept if one.found.cost <= most), outcome]
        self.budget.report(
            f"the best so far costs {min(self.cost, target.below) / target.bound:.3f} times the bound"
        )
        return outcomes

    def _next_steps(self, found: PricedPlan[PlanT], growth: float) -> list[int]:
        """A pipeline's loss falls about as 1 / steps, so steps pay until their fixed cost is as great."""
        steps, excess = found.plan.steps, self.target.excess(found)
        each = max(found.fixed / steps, 1e-300)
        balanced = math.sqrt(steps * max(excess, 0) / each)
        worthwhile = max(0.85 * balanced, steps + min(excess / each / 3, 1 + steps / 10))
        fewer = min(steps * growth, (steps + worthwhile) / 2) if excess > found.fixed else steps
        if steps >= self.params.many_steps and excess < found.fixed:
            fewer = max(balanced, self.params.squeeze * steps + 1)
        more = min(max(steps * growth * self.params.step_growth, steps + 1), worthwhile)
        if found.fixed - self.target.least_fixed > max(2 * excess, self.params.restart_charges * found.cost):
            used = _used_steps(found.plan)
            fewer, more = used * max(balanced / steps, 0.5), min(more, steps + 1)
        return [min(round(choice), self.target.max_steps) for choice in (fewer, more)]

    def _more_slices(self, resources: Resources, slices: int, affordable: float) -> int:
        """About twice as many, chosen so that the bound's links can be filled with whole chunks."""
        least, most = (slices * factor for factor in self.params.slice_growth)
        most = int(min(max(most, 7 if slices == 1 else 0), self.target.max_slices, affordable))
        if most <= slices:
            return slices
        options = range(min(math.ceil(least), most), most + 1)[:48]
        return min(options, key=lambda option: self._rounding(resources, option) + 0.002 * math.log(option))

    def _rounding(self, resources: Resources, slices: int) -> float:
        """The fraction of the bound that is lost because the priced links carry whole chunks."""
        share, bandwidth = resources.share, self.target.bandwidth
        seconds, kind = np.unique(resources.seconds[: len(share)] / slices, return_inverse=True)
        share = np.bincount(kind, share).astype(float)
        seconds, share = seconds[np.argsort(-share)[:8]], -np.sort(-share)[:8]
        times = ((np.ceil(bandwidth / seconds - 1e-6) + np.arange(2)[:, None]) * seconds).ravel()
        filled = np.floor(times[:, None] / seconds + 1e-6) @ (seconds * share / share.sum())
        return float(times[filled >= bandwidth * (1 - 1e-6)].min() - bandwidth) / self.target.bound


def _used_steps(plan: Plan) -> int:
    return plan.steps - int(np.count_nonzero(plan.latencies() == 0))
