"""Alternate pricing and passes for a number of steps, and choose that number."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from solvers.budget import Budget
from solvers.negotiation.params import EngineParams
from solvers.negotiation.prices import PriceTable, Resources
from solvers.negotiation.target import SearchTarget
from solvers.steiner.params import SteinerParams
from solvers.steiner.plan import SteinerPlan, SteinerSpace
from solvers.steiner.shifting import Rates
from solvers.steiner.tables import Tree, scratch
from topologies.support.compiled import Floats, Ints


class PricedTrees(NamedTuple):
    """A `plan`, its `cost` and the `fixed` part of that in seconds, and its last `multipliers`.

    The fixed part is the steps' latency, which does not depend on the data's size.
    """

    plan: SteinerPlan
    cost: float
    fixed: float
    multipliers: Floats | None = None


@dataclass
class SteinerSearch:
    """A search for timed Steiner trees. `kept` gathers the best plan of each negotiation.

    `work` is what the search has spent so far, in units of about a nanosecond of one core.
    """

    resources: Resources
    target: SearchTarget
    seeds: np.random.Generator
    budget: Budget
    params: SteinerParams
    work: float = 0.0
    kept: list[PricedTrees] = field(default_factory=list)

    @property
    def cost(self) -> float:
        return min((priced.cost for priced in self.kept), default=math.inf)

    def run(self, spaces: Sequence[SteinerSpace]) -> None:
        """Draft and deepen a plan in each of the `spaces`, and polish the cheapest.

        A large search has work for one negotiation only. It takes the last space that has few enough steps.
        """
        params, drafts = self.params, []
        spaces = [space for space in spaces if space.fewest_steps <= self.target.max_steps]
        if spaces and spaces[-1].ends.sum() * len(spaces[-1].latency) > params.large * self.target.effort:
            drafts, spaces = list(filter(None, [self._first(spaces[-1], self._large_steps(spaces[-1]))])), []
        for space in spaces:
            if self.cost <= params.good * self.target.bound or (self.kept and self.budget.expired):
                break
            if first := self._first(space, space.fewest_steps):
                part = 1 / (1 + len(spaces))
                drafts.append(self._deepened(first, self._left * part, self.budget.share(part)))
        if drafts and not self._over:
            best = min(drafts, key=_cost)
            self._shortened(self._negotiated(best, params.final_passes, self._left, self.budget))

    def repair(self, plan: SteinerPlan) -> None:
        """Polish a plan that was good before its network changed."""
        start = PricedTrees(plan.resliced(self.target.max_slices), math.inf, 0.0)
        self._negotiated(start, self.params.final_passes, self._left, self.budget)

    def _shortened(self, best: PricedTrees) -> None:
        """Start afresh with a step fewer than `best`, for as long as a step's latency is most of the loss."""
        params, target, space = self.params, self.target, best.plan.space
        while not self._over and (used := int(np.count_nonzero(best.plan.latencies()))) > space.fewest_steps:
            excess = target.excess(best.cost, best.fixed)
            if excess > best.fixed / used or not (first := self._first(space, used - 1)):
                return
            shorter = self._negotiated(first, params.final_passes, self._left, self.budget)
            if shorter.cost >= best.cost:
                return
            best = shorter

    def _deepened(self, best: PricedTrees, work: float, budget: Budget) -> PricedTrees:
        """The cheapest plan from adding steps to `best`, while they gain and `work` and `budget` last."""
        params, allowed, misses, latest = self.params, self.work + work, 0, best
        while not self._over and self.work < allowed and misses < 2 and not budget.expired:
            latest = latest._replace(plan=latest.plan.retimed(self._next_steps(latest), self.seeds))
            latest = self._negotiated(latest, params.draft_passes, work / 2, self.budget.share(0.3))
            misses = 0 if latest.cost < best.cost * (1 - params.step_gain) else misses + 1
            best = min(best, latest, key=_cost)
        return best

    @property
    def _left(self) -> float:
        return self.target.work - self.work

    @property
    def _over(self) -> bool:
        return self.cost <= self.target.goal or self._left <= 0 or self.budget.expired

    def _next_steps(self, priced: PricedTrees) -> int:
        """The steps to try after `priced`: nearer to those at which latency and pipeline fill cost alike."""
        used = int(np.count_nonzero(priced.plan.latencies()))
        balanced = self.target.balanced_steps(priced.cost, priced.fixed, used)
        steps = min(max(round(0.85 * balanced), used + 1), round(used * self.params.step_growth) + 1)
        return min(max(steps, priced.plan.space.fewest_steps), self.target.max_steps)

    def _large_steps(self, space: SteinerSpace) -> int:
        """The steps of a search that has work for only one negotiation."""
        fewest, (growth, usual) = space.fewest_steps, self.params.large_steps
        each = max(float(self.resources.tiers[space.graph.cap]), 1e-300)
        balanced = 0.5 * math.sqrt(fewest * self.target.bandwidth / each)
        return min(max(round(min(balanced, max(growth * fewest, usual))), fewest), self.target.max_steps)

    def _table(self, steps: int) -> PriceTable:
        return PriceTable(self.resources, steps, 1, EngineParams(base_cost=self.params.base_cost))

    def _first(self, space: SteinerSpace, steps: int) -> PricedTrees | None:
        """A plan of `steps` with one tree for each demand, or None if a demand gets no tree.

        The largest demand is routed first, and each avoids the load of those before it.
        """
        table, plan = self._table(steps), SteinerPlan.empty(space, steps, self.target.max_slices)
        rows, typical = len(table.weight), 0.1 * self.target.bandwidth / table.unit / steps
        table.arrays.slope[:rows] = table.weight**2 / typical
        table.arrays.base_cost[:rows] = table.weight
        table.arrays.base_cost[rows:] = self.resources.tiers / table.unit / space.demands.amount.sum()
        tables, offers = scratch(space.graph, steps), np.ones(len(space.ends), np.int64)
        first = plan.rerouted(table.arrays, tables, offers, Rates(1.0, 1e-3), self.seeds)
        self.work += _work(tables[0])
        if first is None:
            return None
        fixed = float(first.latencies().sum())
        self.kept.append(PricedTrees(first, table.busy() + fixed, fixed))
        return self.kept[-1]

    def _negotiated(self, start: PricedTrees, passes: int, work: float, budget: Budget) -> PricedTrees:
        """The cheapest plan within `passes` passes from `start`, or fewer if `work` or `budget` runs out.

        Over the passes the prices stiffen and latency is shared less.
        """
        params, plan, steps = self.params, start.plan, start.plan.steps
        table, part = self._table(steps), min(1.0, 2e4 / plan.space.ends.sum())
        plan.add_loads(table.arrays)
        table.initialize(start.multipliers)
        tables, fixed = scratch(plan.space.graph, steps), float(plan.latencies().sum())
        best, spent, seconds = PricedTrees(plan, table.busy() + fixed, fixed), 0.0, budget.remaining
        rates = Rates(params.fresh, float(table.arrays.base_cost[: table.links].min()))
        for number in range(passes):
            hurry = 1 - budget.remaining / seconds if 0 < seconds < math.inf else 0.0
            if spent >= work or best.cost <= self.target.goal or budget.expired:
                break
            ramp = max(number / (passes - 1), spent / work, hurry if hurry > 0.6 else 0.0)
            slope, rate, sharing = (
                a * (b / a) ** ramp for a, b in (params.slope, params.rate, params.sharing)
            )
            table.params = replace(table.params, slope=(slope, slope))
            table.reprice(0.0, rate)
            self._share_latency(table, plan, sharing)
            plan = plan.rerouted(table.arrays, tables, self._offers(plan, part), rates, self.seeds) or plan
            effort = _work(tables[0]) + (number + 1) * (table.work + 3e5) - spent
            spent, part = spent + effort, min(1.0, max(part * work / params.least_passes / effort, part / 2))
            if (busy := table.busy()) + 0.8 * best.fixed < best.cost:
                fixed = float(plan.latencies().sum())
                best = min(best, PricedTrees(plan, busy + fixed, fixed), key=_cost)
        self.work += spent
        self.kept.append(best._replace(multipliers=table.multiplier))
        ratio = min(self.cost, self.target.below) / self.target.bound
        self.budget.report(f"the best so far costs {ratio:.3f} times the bound")
        return self.kept[-1]

    def _offers(self, plan: SteinerPlan, part: float) -> Ints:
        """How many new trees each demand is offered, in a pass that is the fraction `part` of a full one."""
        amount = plan.space.demands.amount
        wanted = np.minimum(1 + self.params.offers * amount / amount.sum(), plan.slices)
        return (part * wanted + self.seeds.random(len(amount))).astype(np.int64)

    def _share_latency(self, table: PriceTable, plan: SteinerPlan, sharing: float) -> None:
        """Price each tier by dynamic slope scaling, so that a step gives up long routes that carry little.

        A route expects the fraction `sharing` of a typical step's load to share its latency.
        """
        rows = slice(plan.space.graph.first_tier, None)
        users = np.cumsum(table.arrays.load[rows][::-1].clip(0), axis=0)[::-1]
        newcomers = sharing * users[0].mean()
        rise = np.diff(self.resources.tiers, prepend=0)[:, None] / table.unit
        price = np.cumsum(rise * newcomers / (users + newcomers) ** 2, axis=0)
        table.arrays.price[rows] = self.params.charge_scale * price


def _cost(priced: PricedTrees) -> float:
    return priced.cost


def _work(tree: Tree) -> float:
    """The work spent on `tree`, in about nanoseconds. Its clock counts operations on vectors."""
    return float(tree.clock[1] * (24 + len(tree.valid) / 4))
