"""What a runtime can do: plain sends between ranks, on the fabric's routes and within its own limits."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from solvers.budget import Budget
from synth.checks.msccl.runtimes import MAX_PEERS, RUNTIMES
from synth.methods.baselines import Baseline
from synth.methods.summation_order import rounds_alike
from synth.model.cost import cost
from synth.model.fabric import Fabric
from synth.model.limits import Limits
from synth.model.problem import Problem
from synth.model.schedule import Schedule
from topologies.network import Network
from topologies.support.errors import InputError, quoted


class Capabilities(NamedTuple):
    """The most steps, peers of one rank in each direction, and chunks in a buffer, where there is a limit.

    With `same_bits`, all ranks of an AllReduce must get the same sum to the last bit.
    """

    steps: int | None = None
    peers: int | None = None
    chunks: int | None = None
    unequal_blocks: bool = False
    same_bits: bool = False

    def slices(self, problem: Problem) -> int | None:
        return self.chunks and max(1, self.chunks // problem.pattern.buffer_blocks)


CAPABILITIES = {
    "torch": Capabilities(unequal_blocks=True),
    # The tables of chunks are constants of the compiled program.
    "jax": Capabilities(chunks=2**14),
    # What all three runtimes load. In an AllReduce, a GPU may send and receive each chunk twice and wait as
    # often, and it loads under 4,096 XML elements.
    "msccl": Capabilities(min(one.steps for one in RUNTIMES.values()), MAX_PEERS, 512),
}


@dataclass(frozen=True, eq=False)
class _CarriedBaseline(Baseline):
    """A textbook algorithm on the fabric's routes, which are not those of its planner."""

    schedule: Schedule

    def build(self) -> Schedule:
        return self.schedule


@dataclass(frozen=True, eq=False)
class RuntimeRules:
    """A runtime's capabilities for one `problem`, whose network has no switch trees."""

    problem: Problem
    can: Capabilities

    @classmethod
    def of(cls, runtime: str | Capabilities, problem: Problem) -> RuntimeRules:
        name = str(runtime).strip().lower()
        if (can := runtime if isinstance(runtime, Capabilities) else CAPABILITIES.get(name)) is None:
            raise InputError(f"runtime: {quoted(runtime)} is not one of {', '.join(CAPABILITIES)}")
        if problem.listed and not can.unequal_blocks:
            raise InputError(f"{name} has no call for a {problem.collective}: synthesize it for torch")
        if problem.sizes is not None and not can.unequal_blocks:
            raise InputError(f"{name} needs equal blocks, which rules out {problem.collective}")
        return cls(replace(problem, network=without_switch_trees(problem.network)), can)

    @cached_property
    def fabric(self) -> Fabric:
        return Fabric.of(self.problem.network)

    def tightened(self, limits: Limits) -> Limits:
        """The stricter of the user's limits and the runtime's."""
        pairs = (limits.steps, self.can.steps), (limits.slices, self.can.slices(self.problem))
        return Limits(*(min(filter(None, pair), default=None) for pair in pairs))

    def conformed(self, schedule: Schedule) -> Schedule | None:
        """The schedule on the fabric's routes, or None if it breaks a rule."""
        if self.can.same_bits and not rounds_alike(schedule):
            return None
        schedule = self.fabric.carry(schedule)
        used = np.unique(schedule.way)
        ends = schedule.ways.senders[used], schedule.ways.receivers[used]
        peers = max(np.bincount(end).max(initial=0) for end in ends)
        return schedule if peers <= (self.can.peers or math.inf) else None

    def textbook(self, found: Iterable[Baseline], budget: Budget) -> list[Baseline]:
        """The algorithms that conform, cheapest first: at least one, and more while the budget lasts."""
        kept: list[Baseline] = []
        for one in found:
            if kept and budget.expired:
                break
            if (schedule := self.conformed(one.build())) is not None:
                kept.append(
                    _CarriedBaseline(one.name, cost(schedule), one.planner, one.best, one.plans, schedule)
                )
        return sorted(kept, key=lambda one: (float(f"{one.cost:.9e}"), one.slices, one.steps))


def without_switch_trees(network: Network) -> Network:
    """The network as point-to-point sends find it: no switch multicasts or reduces."""
    never = np.zeros(len(network.ids), np.bool_)
    return replace(network, multicast=never, reduces=never)
