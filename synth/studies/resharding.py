"""A resharding's schedule beside the two ways in which programs usually do it."""

from __future__ import annotations

from typing import Any

from solvers.budget import Budget, Progress
from synth.methods.baselines import baselines
from synth.methods.result import Result
from synth.methods.synthesis import solve
from synth.model.limits import default_time_limit, effort, time_limit_or
from synth.model.problem import pose, require_connected, separated
from synth.model.resharding import Resharding
from topologies.network import Network
from topologies.support.fields import require_whole
from topologies.support.units import Quantity


def compare_resharding(
    network: Network,
    resharding: Resharding,
    *,
    time_limit: Quantity | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    **constants: Any,
) -> tuple[Result, dict[str, float]]:
    """The synthesized resharding, and the seconds of "direct" and "gather-first", where they can run.

    To gather first, the source's ranks get the whole tensor by a synthesized schedule among themselves, and
    then send directly. The other arguments are those of `synthesize`.
    """
    problem = pose(network, resharding, **constants)
    require_connected(problem)
    usual, seed = default_time_limit(problem), require_whole("seed", seed, 0)
    seconds = time_limit_or(usual, time_limit)
    budget = Budget(seconds, progress)
    result = solve(problem, budget.share(0.85), seed=seed, effort=effort(seconds, usual))
    others = {name: cost for name, cost in result.baselines.items() if name == "direct"}
    first, second = resharding.gathering_first()
    gathering = pose(network, first, groups=[list(first.ranks)], **constants)
    sending = pose(network, second, **constants)
    if not separated(gathering) and (sends := baselines(sending, Budget(), names=["direct"])):
        gathered = solve(gathering, budget.within(budget.remaining), seed=seed, effort=0.3)
        others["gather-first"] = gathered.cost + sends[0].cost
    return result, others
