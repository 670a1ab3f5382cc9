"""The main job: try the methods from cheap to dear, and return the cheapest schedule, verified."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from solvers.budget import Budget, Progress
from synth import engine
from synth.baselines import NAMES, Baseline, baselines
from synth.bounds import Bound, best_bound, quick_bound
from synth.errors import OutOfTime
from synth.limits import Limits, default_time_limit, require_schedulable, require_whole
from synth.pipeline import pipelined_baselines
from synth.problem import DEFAULT_GAMMA, DEFAULT_SIZE, Groups, Problem, Sizes, pose, require_connected
from synth.result import Result
from synth.schedule import Schedule
from synth.verifier import check, cost
from topologies.errors import InputError, quoted, suggestion
from topologies.network import Network
from topologies.units import Quantity, parse_time

METHODS = ("engine", *NAMES)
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
    seconds = usual if time_limit is None else parse_time(time_limit, "time limit", zero=False)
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
    method, limits = _known_method(method), Limits(max_steps, max_slices)
    require_schedulable(problem)
    proof = quick_bound(problem)
    textbook = baselines(problem, budget.share(0.4), max_steps=max_steps)
    race = _Race(limits)
    for one in textbook:
        if method in (None, one.name) or not one.cost:
            race.enter_baseline(one)

    def unsettled() -> bool:
        return race.cost > proof.value * (1 + engine.tolerance(problem))

    if unsettled():  # the engine steers by the bound's prices
        proof = best_bound(problem, budget.share(0.2), proof, race.cost, effort=0.1 * effort)
    if method is None and unsettled():
        piped = pipelined_baselines(textbook, budget.share(0.3), race.bar, max_steps, max_slices)
        if piped is not None:
            race.enter(*piped)
    if method in (None, "engine") and unsettled():
        share = budget.share(0.8)
        race.enter(
            "engine",
            engine.search(proof, limits, share, below=race.bar, effort=effort, seed=seed, start=start),
        )
    proof = best_bound(problem, budget.share(0.5), proof, race.cost, effort=0.5 * effort)
    if race.best is None and method in NAMES:
        raise InputError(f"method: {method} cannot do this {problem.collective}{limits}")
    if race.best is None:
        raise OutOfTime(f"no schedule was found{limits}, and none was proved impossible")
    return _verified(race.best, proof, textbook)


@dataclass(frozen=True)
class _Entry:
    method: str
    cost: float
    build: Callable[[], Schedule]


@dataclass
class _Race:
    """The cheapest entry so far that keeps the limits. Of equal ones the first stays: it is the simplest."""

    limits: Limits
    best: _Entry | None = None

    @property
    def cost(self) -> float:
        return self.best.cost if self.best else math.inf

    @property
    def bar(self) -> float:
        """What a more intricate schedule has to beat."""
        return self.cost * (1 - engine.GAIN)

    def enter_baseline(self, one: Baseline) -> None:
        self._consider(_Entry(one.name, one.cost, one.build), one.steps, one.slices)

    def enter(self, method: str, schedule: Schedule | None) -> None:
        if schedule is not None:
            self._consider(_Entry(method, cost(schedule), lambda: schedule), len(schedule), schedule.slices)

    def _consider(self, entry: _Entry, steps: int, slices: int) -> None:
        if self.limits.allow(steps, slices) and entry.cost < self.cost * (1 - 1e-12):
            self.best = entry


def _verified(entry: _Entry, proof: Bound, textbook: list[Baseline]) -> Result:
    schedule = replace(entry.build(), prices=proof.prices)
    verdict = check(schedule)
    if verdict.cost is None:
        raise RuntimeError(f"a bug: {entry.method} made an invalid schedule: {verdict.reason}")
    costs = {one.name: verdict.cost if one.name == entry.method else one.cost for one in textbook}
    return Result(schedule, verdict.cost, entry.method, proof, costs)


def _known_method(method: str | None) -> str | None:
    name = None if method is None else str(method).strip().lower().replace("_", "-")
    if name is not None and name not in METHODS:
        hint = suggestion(name, METHODS) or f"; choose from {', '.join(METHODS)}"
        raise InputError(f"unknown method {quoted(method)}{hint}")
    return name
