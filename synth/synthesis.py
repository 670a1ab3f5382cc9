"""The main job: try the methods from cheap to dear, and return the cheapest schedule, verified."""

from __future__ import annotations

from dataclasses import replace

from solvers.budget import Budget, Progress
from synth.baselines import NAMES, Baseline, baselines
from synth.bounds import Bound, quick_bound
from synth.engine import REPAIRED
from synth.errors import OutOfTime
from synth.limits import Limits, default_time_limit, require_schedulable, require_whole, time_limit_or
from synth.problem import DEFAULT_GAMMA, DEFAULT_SIZE, Groups, Problem, Sizes, pose, require_connected
from synth.race import Entry, Race
from synth.result import Result
from synth.schedule import Schedule
from synth.verifier import check
from topologies.errors import InputError, quoted, suggestion
from topologies.network import Network
from topologies.units import Quantity

_PIPELINED = "pipelined-"
METHODS = ("engine", *NAMES, *(_PIPELINED + name for name in NAMES))
_PROMISING = 1.4  # times the bound: a pipeline that is dearer is built only if the engine does no better
_MOST_EFFORT = 8.0  # a longer time limit lets the search plan more work, up to this factor


def synthesize(
    network: Network,
    collective: str,
    *,
    size: Quantity = DEFAULT_SIZE,
    sizes: Sizes | None = None,
    root: int = 0,
    groups: Groups | None = None,
    gamma: Quantity = DEFAULT_GAMMA,
    overhead: Quantity = 0.0,
    method: str | None = None,
    max_steps: int | None = None,
    max_slices: int | None = None,
    time_limit: Quantity | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Result:
    """A verified schedule for a collective, and a proof of how near the lower bound it is.

    `size` is one rank's whole buffer, and `sizes` alltoallv's matrix of blocks. `groups` lists the ids of
    ranks that run the collective among themselves, all at once; `root` is a position in a group. `gamma` is
    the time to add a byte, and `overhead` to send a message. Quantities are bytes and seconds, or text with
    a unit. `method` is "engine" or a textbook algorithm; without it all are tried. `progress` is called with
    a line of text now and then. One seed gives one result, unless `time_limit` cuts the search short.

    Raises `InputError` on bad input. If no schedule fits `max_steps`, raises `Impossible` where that is
    proved, and otherwise `OutOfTime`.

    >>> result = synthesize(topologies.load("torus:3x3"), "allgather", size="1GB")
    >>> result.steps, round(result.ratio, 3)
    (2, 1.0)
    """
    problem = pose(
        network, collective, size=size, sizes=sizes, root=root, groups=groups, gamma=gamma, overhead=overhead
    )
    require_connected(problem)
    require_whole("seed", seed, 0)
    usual = default_time_limit(problem)
    seconds = time_limit_or(usual, time_limit)
    return solve(
        problem,
        Budget(seconds, progress),
        method=method,
        max_steps=max_steps,
        max_slices=max_slices,
        seed=seed,
        effort=min(max(1.0, seconds / usual), _MOST_EFFORT),
    )


def solve(
    problem: Problem,
    budget: Budget,
    *,
    method: str | None = None,
    max_steps: int | None = None,
    max_slices: int | None = None,
    seed: int = 0,
    effort: float = 1.0,
    start: Schedule | None = None,
) -> Result:
    """`synthesize` for a problem that is posed and connected.

    `effort` scales the work that the engine plans. It begins from `start`, a schedule of the same collective
    from before a failure, if there is one.
    """
    method, limits = known_method(method), Limits(max_steps, max_slices)
    require_schedulable(problem)
    race = Race(quick_bound(problem), limits, effort)
    if start is not None:
        race.tighten(budget.share(0.2), 0.1)
        race.enter_engine(budget.share(0.7), seed, effort, start)
        if race.best and race.cost <= race.proof.value * (1 + REPAIRED):
            return _verified(race.best, race.proof, [])
    textbook = baselines(problem, budget.share(0.4), max_steps=max_steps)
    allowed = [one for one in textbook if method in (None, one.name, _PIPELINED + one.name) or not one.cost]
    for one in allowed:
        race.enter_baseline(one)
    if method in (None, "engine"):
        _search(race, allowed, budget, seed, exact=method is None and limits != Limits())
    elif race.best is None:
        raise InputError(f"method: {method} cannot do this {problem.collective}{limits}")
    elif method.startswith(_PIPELINED):
        race.enter_pipelined(allowed, budget.share(0.7))
    if race.best is None:
        raise OutOfTime(f"no schedule was found{limits}, and none was proved impossible")
    race.tighten(budget.share(0.5), 0.5)
    return _verified(race.best, race.proof, textbook)


def _search(race: Race, textbook: list[Baseline], budget: Budget, seed: int, exact: bool) -> None:
    """Better the textbook algorithms: by pipelining, by the engine, and under limits by the exact solver."""
    problem, limits = race.proof.problem, race.limits
    if race.best is None and limits.steps is not None:
        from synth.exact.limited import require_steps

        require_steps(problem, limits.steps, budget.share(0.3))
    if not race.settled:
        race.tighten(budget.share(0.2), 0.1)  # the engine steers by the bound's prices
        race.enter_pipelined(textbook, budget.share(0.3), _PROMISING * race.proof.value)
    if not (race.settled or race.searched or (race.best and budget.expired)):
        race.enter_engine(budget.share(0.45 if exact else 0.8), seed, race.effort / (2 if exact else 1))
    if race.cost > _PROMISING * race.proof.value:
        race.enter_pipelined(textbook, budget.share(0.5))
    if exact:
        from synth.exact import improve

        race.tighten(budget.share(0.2), 0.5)
        found = improve(
            problem,
            budget.share(0.85),
            max_steps=limits.steps,
            max_slices=limits.slices,
            start=race.best.build() if race.best else None,
            seed=seed,
            proof=race.proof,
        )
        race.enter("exact", found)


def _verified(entry: Entry, proof: Bound, textbook: list[Baseline]) -> Result:
    schedule = replace(entry.build(), prices=proof.prices)
    verdict = check(schedule)
    if verdict.cost is None:
        raise RuntimeError(f"a bug: {entry.method} made an invalid schedule: {verdict.reason}")
    costs = {one.name: verdict.cost if one.name == entry.method else one.cost for one in textbook}
    return Result(schedule, verdict.cost, entry.method, proof, costs)


def known_method(method: str | None) -> str | None:
    """The method's name as `METHODS` spells it."""
    name = None if method is None else str(method).strip().lower().replace("_", "-")
    if name is not None and name not in METHODS:
        hint = suggestion(name, METHODS) or f"; choose from engine, {', '.join(NAMES)}"
        raise InputError(f"unknown method {quoted(method)}{hint}")
    return name
