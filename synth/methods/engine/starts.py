"""The plans from which a search starts: fresh ones, or those of an earlier schedule."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from solvers.negotiation.params import EngineParams
from solvers.negotiation.plan import PlanT
from solvers.negotiation.refinement import SearchTarget
from synth.bounds import Bound
from synth.methods.engine.by_pipeline import PipelineFormulation
from synth.methods.engine.formulation import Formulation
from synth.model.schedule import Schedule


class WarmStart(NamedTuple):
    """Begin from a `schedule` of the same collective, with as many of its slices as leave work for `passes`.

    Where a reduction and a broadcast must overlap, the work grows up to `overlap_work` times to keep two.
    """

    schedule: Schedule
    passes: int
    overlap_work: float = 1.0


def starting_plans(
    proof: Bound,
    params: EngineParams,
    formulation: Formulation[PlanT],
    first: PlanT,
    target: SearchTarget,
    start: WarmStart | None,
) -> tuple[list[PlanT], bool, SearchTarget]:
    """The plans to start from, whether the first iteration is to be thorough, and the target for them."""
    overlaps = must_overlap(proof, params) and not isinstance(formulation, PipelineFormulation)
    if start:
        old, passes, growth = start
        if overlaps:
            two_slices = 2.1 * passes * first.pass_work()
            target = replace(target, work=float(np.clip(two_slices, target.work, growth * target.work)))
        slices = min(old.slices, target.max_slices, target.work / first.pass_work(len(old)) / passes)
        plans = [formulation.warm_plan(first, old, max(1, int(slices)))]
    else:
        plans = list(formulation.starts())
    plans = [plan for plan in plans if plan.steps <= target.max_steps] or [first]
    if steps := overlaps and _overlapping_steps(proof, params, first if start else plans[0], target):
        plans[0] = plans[0].resized(max(plans[0].steps, steps), plans[0].slices)
    elif len(plans) == 1 and target.enough and first.latencies().sum() < params.enough_latency * target.bound:
        # The other core is idle, and there may be no second iteration.
        deeper = min(math.ceil(first.steps * params.step_growth), target.max_steps)
        plans.append(first.resized(deeper, 1))
    return plans, bool(steps), target


def must_overlap(proof: Bound, params: EngineParams) -> bool:
    """Whether an AllReduce that first reduces and then broadcasts would wait for its slowest rank."""
    problem, network = proof.problem, proof.problem.network
    if not problem.pattern.summed_to_all:
        return False
    ends = (np.bincount(end, network.capacity)[problem.groups].min() for end in (network.src, network.dst))
    in_turn = problem.size * (1 - 1 / problem.n) * sum(1 / capacity for capacity in ends)
    return bool(in_turn > params.overlap_loss * proof.terms.bandwidth)


def _overlapping_steps(proof: Bound, params: EngineParams, first: PlanT, target: SearchTarget) -> int:
    """The steps to start with, or 0 if they would cost too much. Only about twice the fewest help."""
    fixed = first.latencies().sum() + 2 * first.steps * proof.problem.costs.overhead
    part, (cheap, affordable) = fixed / target.bound, params.overlap_latency
    gradual = bool(part > cheap and first.pass_work() < 1e7)  # later iterations can add more
    steps = min(int(first.steps * params.overlap_steps[gradual]), target.max_steps)
    return steps if part <= affordable else 0
