"""The public functions: the frontier of steps against bandwidth, and the bound for K steps."""

from __future__ import annotations

import math
from dataclasses import replace

from solvers.budget import Budget, Progress
from synth.bounds import best_bound
from synth.checks.step_bound import MOST_LINKS, MOST_RANKS, MOST_STEPS, StepBound, small
from synth.methods.exact.limited import require_steps
from synth.methods.exact.packing import Packer
from synth.model.collective import Collective
from synth.model.costs import Costs
from synth.model.limits import Limits, default_time_limit, require_schedulable, time_limit_or
from synth.model.problem import DEFAULT_SIZE, Groups, Sizes, pose, require_connected
from synth.model.profile import Profile
from synth.studies.frontier.points import Frontier
from synth.studies.frontier.search import FrontierSearch
from topologies.network import Network
from topologies.support.errors import InputError
from topologies.support.fields import require_whole
from topologies.support.files import FilePath
from topologies.support.units import Quantity


def frontier(
    network: Network,
    collective: str,
    *,
    size: Quantity = DEFAULT_SIZE,
    sizes: Sizes | None = None,
    root: int = 0,
    groups: Groups | None = None,
    gamma: Quantity | None = None,
    overhead: Quantity | None = None,
    step_time: Quantity | None = None,
    launch_time: Quantity | None = None,
    profile: Profile | FilePath | None = None,
    max_steps: int | None = None,
    max_slices: int | None = None,
    time_limit: Quantity | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Frontier:
    """The least bandwidth term for each number of steps, and whether any schedule attains the lower bound.

    The arguments are those of `synthesize`. What cannot be proved in time is "best found" or "unknown".

    >>> found = frontier(topologies.load("dgx1"), "allgather")
    >>> [(point.steps, point.status) for point in found.points], found.attainable
    ([(2, 'optimal for any slicing'), (3, 'optimal for any slicing')], 'no')
    """
    costs = Costs.of(network, gamma, overhead, step_time, launch_time, profile)
    problem = pose(
        network, Collective.parse(collective), size=size, sizes=sizes, root=root, groups=groups, costs=costs
    )
    require_connected(problem)
    require_whole("seed", seed, 0)
    require_schedulable(problem)
    limits = Limits(max_steps, max_slices)
    budget = Budget(time_limit_or(2 * default_time_limit(problem), time_limit), progress)
    found = FrontierSearch(best_bound(problem, budget.share(0.2)).uncoupled(), limits, seed).run(budget)
    return replace(found, cut_short=budget.cut_short)


def step_bound(
    network: Network,
    collective: str,
    *,
    steps: int,
    size: Quantity = DEFAULT_SIZE,
    sizes: Sizes | None = None,
    root: int = 0,
    groups: Groups | None = None,
    time_limit: Quantity | None = None,
    seed: int = 0,
) -> StepBound:
    """A bound on the bandwidth term of schedules of at most `steps` steps, by a price for each link and step.

    Raises `Impossible` if there is no such schedule. When time runs out, the best bound so far is returned.

    >>> step_bound(topologies.load("dgx1"), "allgather", steps=2, size="200MB").bandwidth
    0.0015
    """
    problem = pose(network, Collective.parse(collective), size=size, sizes=sizes, root=root, groups=groups)
    require_connected(problem)
    require_whole("steps", steps, 1)
    require_whole("seed", seed, 0)
    if not small(problem) or steps > MOST_STEPS:
        raise InputError(
            f"a bound for K steps takes at most {MOST_RANKS} ranks, {MOST_LINKS} links and {MOST_STEPS} steps"
        )
    budget = Budget(time_limit_or(25.0, time_limit))
    require_steps(problem, steps, budget.share(0.3))
    bound, unlimited = best_bound(problem, budget.share(0.2)), (math.inf,) * steps
    if bound.terms.bandwidth:
        packer = Packer(bound, seed)
        proof = packer.proof(unlimited, packer.pack(unlimited, budget.share(0.9)))
    else:
        proof = StepBound(problem, bound.prices[None].repeat(steps, axis=0), unlimited)
    return replace(proof, cut_short=budget.cut_short)
