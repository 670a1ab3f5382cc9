"""A job on a pool of free ranks: its phases, and the problem of each under a placement."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from synth.checks.certificate import terms
from synth.model.costs import Costs
from synth.model.pattern import Pattern
from synth.model.problem import Problem
from synth.placement.jobs import Job, Traffic
from synth.placement.pool import RankPool
from topologies.support.compiled import Floats, Ints


class Stage(NamedTuple):
    """A phase before it is placed. `groups` holds job ranks."""

    dimension: int
    traffic: Traffic
    groups: Ints
    pattern: Pattern


@dataclass(frozen=True, eq=False)
class Task:
    """A placement is a row of slots, one for each job rank."""

    pool: RankPool
    job: Job
    costs: Costs
    seed: int

    @cached_property
    def stages(self) -> list[Stage]:
        """The phases in which data moves."""
        stages = []
        for number, dimension in enumerate(self.job.dimensions):
            for traffic in dimension.traffic:
                groups = self.job.groups_of(number, traffic)
                pattern = traffic.pattern(groups.shape[1])
                if traffic.count and pattern.receivers.any():
                    stages.append(Stage(number, traffic, groups, pattern))
        return stages

    @cached_property
    def counts(self) -> Floats:
        return np.array([stage.traffic.count for stage in self.stages], float)

    @cached_property
    def heaviest_first(self) -> list[int]:
        dimensions = self.job.dimensions
        return sorted(range(len(dimensions)), key=lambda number: -dimensions[number].weight)

    def problem(self, stage: Stage, slots: Ints) -> Problem:
        groups = self.pool.origin[slots[stage.groups]].astype(np.int32)
        return Problem(self.pool.original, stage.pattern, groups, self.costs)

    @cached_property
    def fixed(self) -> Floats:
        """For each stage, what a run costs in any placement: reduction, overhead, one step and the launch."""
        slots, prices = np.arange(self.job.ranks), np.zeros(len(self.pool.network.src))
        problems = [self.problem(stage, slots) for stage in self.stages]
        once = [problem.costs.step_time + problem.costs.launch_time for problem in problems]
        bounds = (terms(replace(problem, groups=problem.groups[:1]), prices) for problem in problems)
        return np.array([bound.reduction + bound.overhead for bound in bounds], float) + once

    def signatures(self, stage: Stage, slots: Ints) -> Ints:
        """For each row of slots, a hash that is equal where the stage has the same groups."""
        salt = np.random.default_rng(0).integers(
            2**64, size=len(self.pool) + stage.pattern.n, dtype=np.uint64
        )
        weights = salt[len(self.pool) :] | np.uint64(1) if stage.traffic.ordered else np.uint64(1)
        sums = (salt[slots[:, stage.groups]] * weights).sum(axis=2)
        return ((sums ^ sums >> np.uint64(29)) * (sums | np.uint64(1))).sum(axis=1)
