"""From a plan to its exact cost, and to its schedule."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from synth.assemble import assemble
from synth.baselines.rounds import Plan, Round
from synth.baselines.router import Router
from synth.problem import Problem
from synth.schedule import Schedule, Ways
from topologies.compiled import offsets, spans


class Step(NamedTuple):
    """A round as it runs."""

    round: Round
    router: Router
    backwards: bool
    adds: bool


class Planner:
    """Prices and builds the plans of one problem. Each pattern is routed once."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @cached_property
    def forward(self) -> Router:
        return Router(self.problem, self.problem.network)

    @cached_property
    def backward(self) -> Router:
        network, turned = self.problem.network, self.problem.network.reversed()
        columns = ("src", "dst", "capacity", "latency", "multicast")
        same = all(np.array_equal(getattr(network, name), getattr(turned, name)) for name in columns)
        return self.forward if same else Router(self.problem, turned)

    def steps(self, plan: Plan) -> list[Step] | None:
        """The plan in the order that it runs, with relays, or None if it cannot run on this network."""
        inward = self.backward.routable(plan.inward, plan.slices) if plan.inward else plan.inward
        outward = self.forward.routable(plan.outward, plan.slices) if plan.outward else plan.outward
        if inward is None or outward is None:
            return None
        if plan.swaps and (inward is not plan.inward or outward is not plan.outward):
            return None  # a relay has no room for a second partial sum
        return [
            *(Step(one, self.backward, True, True) for one in reversed(inward)),
            *(Step(one, self.forward, False, True) for one in plan.swaps),
            *(Step(one, self.forward, False, False) for one in outward),
        ]

    def cost(self, steps: Sequence[Step] | None, below: float = math.inf) -> float:
        """The model's cost; infinite if the steps cannot run, or once it is seen not to be `below`."""
        if steps is None:
            return math.inf
        total = 0.0
        for one, router, backwards, adds in steps:
            load = router.load(one)
            seconds, sent, received, sends, receipts = load.peaks
            added = (sent if backwards else received) * adds
            total += one.turns * (
                load.latency
                + one.scale * (seconds + self.problem.gamma * added)
                + self.problem.overhead * (receipts if backwards else sends)
            )
            if total >= below:
                return math.inf
        return total

    def build(self, steps: Sequence[Step], slices: int) -> Schedule:
        tables, moves = [Ways.of([])], [(np.empty(0, np.int32),) * 4]
        adding: list[bool] = []
        for one, router, backwards, adds in steps:
            ways, way = router.ways(one)
            first = sum(map(len, tables))
            tables.append(_turned(ways) if backwards else ways)
            for turn in range(one.turns)[:: -1 if backwards else 1]:
                message, start, stop = one.cargo(turn)
                kept = np.flatnonzero(way[message] >= 0)
                kept = kept[np.argsort(start[kept], kind="stable")]
                step = np.full(len(kept), len(adding), np.int32)
                moves.append((step, (way + first).astype(np.int32)[message[kept]], start[kept], stop[kept]))
                adding.append(adds)
        step, way, start, stop = map(np.concatenate, zip(*moves, strict=True))
        return assemble(
            self.problem, slices, _joined(tables), step, way, np.array(adding, bool)[step], start, stop
        )


def _turned(ways: Ways) -> Ways:
    lengths = np.diff(ways.route_start)
    return Ways(ways.way_start, ways.route_start, ways.nodes[-spans(1 - ways.route_start[1:], lengths)])


def _joined(tables: Sequence[Ways]) -> Ways:
    return Ways(
        offsets(np.concatenate([np.diff(ways.way_start) for ways in tables])),
        offsets(np.concatenate([np.diff(ways.route_start) for ways in tables])),
        np.concatenate([ways.nodes for ways in tables]),
    )
