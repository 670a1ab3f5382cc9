"""From a plan to its exact cost, and to its schedule."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from solvers.segments import Term
from synth.methods.baselines.building import Step, schedule_of
from synth.methods.baselines.rounds import Round, RoundPlan, Shifts
from synth.methods.baselines.router import Router, Use
from synth.model.problem import Problem
from synth.model.schedule import Schedule
from synth.model.ways import Ways
from topologies.support.compiled import Floats, Ints


class RoutedRound(NamedTuple):
    """A round as it runs."""

    round: Round
    router: Router
    backwards: bool
    reduces: bool


class Routed(NamedTuple):
    """A plan as it runs."""

    steps: Sequence[RoutedRound] = ()
    slices: int = 1
    pieces: int = 0

    @property
    def length(self) -> int:
        """The steps of its schedule."""
        return sum(step.round.turns for step in self.steps)


class Planner:
    """Prices and builds the plans of one problem. The traffic of a round is routed only once."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @cached_property
    def forward(self) -> Router:
        return Router(self.problem, self.problem.network)

    @cached_property
    def backward(self) -> Router:
        network, reverse = self.problem.network, self.problem.network.reversed()
        columns = ("src", "dst", "capacity", "latency", "multicast")
        same = all(np.array_equal(getattr(network, name), getattr(reverse, name)) for name in columns)
        return self.forward if same else Router(self.problem, reverse)

    def routed(self, plan: RoundPlan) -> Routed | None:
        """The plan in the order that it runs, with relays, or None if it cannot run on this network."""
        inward = self.backward.routable(plan.inward, plan.slices) if plan.inward else plan.inward
        outward = self.forward.routable(plan.outward, plan.slices) if plan.outward else plan.outward
        if inward is None or outward is None or not self.forward.connects(plan.exchanges):
            return None
        if plan.exchanges and (inward is not plan.inward or outward is not plan.outward):
            return None  # a relay has no room for a second partial sum
        steps = [
            *(RoutedRound(one, self.backward, True, True) for one in reversed(inward)),
            *(RoutedRound(one, self.forward, False, True) for one in plan.exchanges),
            *(RoutedRound(one, self.forward, False, False) for one in outward),
        ]
        return Routed(steps, plan.slices, plan.pieces or self.problem.pattern.block_count * plan.slices)

    def cost(self, plan: Routed | None, below: float = math.inf) -> float:
        """The model's cost; infinite if the plan cannot run, or once it is seen not to be `below`."""
        if plan is None:
            return math.inf
        total = self.problem.costs.launch_time
        for step in _heaviest_first(plan):
            latency, uses = self._uses(step)
            total += step.round.turns * (latency + sum(use.peak * factor for use, factor in uses))
            if total >= below:
                return math.inf
        return total

    def line(self, plan: Routed) -> tuple[float, float]:
        """The seconds that do not depend on the size, and those that are in proportion to it."""
        fixed, scaled = self.problem.costs.launch_time, 0.0
        for step in plan.steps:
            latency, uses = self._uses(step)
            bandwidth, reduction, overhead = (use.peak * factor for use, factor in uses)
            fixed += step.round.turns * (latency + overhead)
            scaled += step.round.turns * (bandwidth + reduction)
        return fixed, scaled

    def floor(self, plan: Routed, below: float) -> float:
        """No pipeline of the plan costs less, without `launch_time`. The sum stops at `below`."""
        network = self.problem.network
        busy = [np.zeros(len(network.src)), np.zeros(len(network.ids)), np.zeros(len(network.ids))]
        latencies, peaks = 0.0, [0.0] * 3
        for step in _heaviest_first(plan):
            latency, uses = self._uses(step)
            latencies += step.round.turns * latency
            for term, (where, seconds) in enumerate(self._seconds(step, uses)):
                busy[term][where] += step.round.turns * seconds
                peaks[term] = busy[term][where].max(initial=peaks[term])
            if latencies + sum(peaks) >= below:
                break
        return latencies + sum(peaks)

    def profile(self, plan: Routed) -> tuple[Floats, list[Term]]:
        """Each step's latency with `step_time`, and the other three terms by link or rank."""
        turns = np.array([step.round.turns for step in plan.steps])
        latency, uses = zip(*map(self._uses, plan.steps), strict=True)
        seconds = zip(*map(self._seconds, plan.steps, uses), strict=True)
        terms = [Term.of(s, turns, scaled) for s, scaled in zip(seconds, (True, True, False), strict=True)]
        return np.repeat(latency, turns), terms

    def _uses(self, step: RoutedRound) -> tuple[float, list[tuple[Use, float]]]:
        """A step's latency with `step_time`, and for each other term a use with its factor to seconds."""
        load, scale = step.router.load(step.round), step.round.scale
        # A round that has any switch tree is priced as if all its transfers were trees.
        trees = step.round.multicast and load.transfers[0].amount.sum() < load.routes
        return load.latency + self.problem.costs.step_time * bool(load.routes), [
            (load.seconds, scale / self.problem.costs.tree_efficiency if trees else scale),
            (load.weight[not step.backwards], scale * self.problem.costs.gamma * step.reduces),
            (load.transfers[step.backwards], self.problem.costs.overhead),
        ]

    def _seconds(self, step: RoutedRound, uses: Sequence[tuple[Use, float]]) -> list[tuple[Ints, Floats]]:
        """For each term, the problem's links or nodes and their seconds."""
        (links, seconds), *others = ((use.where, use.amount * factor) for use, factor in uses)
        # On the reversed network, links in order of (dst, src) are the problem's own in order of (src, dst).
        return [(links if step.backwards else self.forward.by_head[links], seconds), *others]

    def direct_floor(self) -> float:
        """No step in which every rank sends a block to every other costs less."""
        problem = self.problem
        fixed = problem.costs.overhead * (problem.n - 1) + problem.costs.step_time + problem.costs.launch_time
        return problem.size / problem.n * self.forward.all_pairs_floor + fixed

    def build(self, plan: Routed) -> Schedule:
        tables, steps, first = [Ways.of([])], [], 0
        for one, router, backwards, reduces in plan.steps:
            ways, way = router.ways(one)
            tables.append(ways.reversed() if backwards else ways)
            taken = np.where(way < 0, -1, way + first)
            turns = range(one.turns)[:: -1 if backwards else 1]
            steps += [Step(one.payload(turn), taken, reduces) for turn in turns]
            first += len(ways)
        axes = [step.round.traffic.axis for step in plan.steps if isinstance(step.round.traffic, Shifts)]
        return schedule_of(self.problem, plan.slices, Ways.concatenate(tables), steps, axes)


def _heaviest_first(plan: Routed) -> list[RoutedRound]:
    return sorted(plan.steps, key=lambda step: -step.round.scale)
