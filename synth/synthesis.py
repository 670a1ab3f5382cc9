"""The main job: try the methods from cheap to dear, and return the cheapest schedule, verified."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral

from solvers.budget import Budget, Progress
from synth import engine
from synth.baselines import NAMES, Baseline, baselines
from synth.bounds import Bound, best_bound, quick_bound
from synth.engine import Limits
from synth.errors import OutOfTime
from synth.problem import DEFAULT_GAMMA, DEFAULT_SIZE, Groups, Problem, Sizes, pose, require_connected
from synth.result import Result
from synth.schedule import Schedule
from synth.verifier import check, cost
from topologies.errors import InputError, quoted, suggestion
from topologies.network import Network
from topologies.units import Quantity, parse_time

METHODS = ("engine", *NAMES)
MAX_DELIVERIES = 8192**2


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
    _require_whole("seed", seed, 0)
    usual = default_time_limit(problem)
    seconds = usual if time_limit is None else parse_time(time_limit, "time limit", zero=False)
    return solve(
        problem,
        Budget(seconds, progress),
        method=method,
        max_steps=max_steps,
        max_slices=max_slices,
        seed=seed,
        effort=max(1.0, seconds / usual),
    )


def default_time_limit(problem: Problem) -> float:
    """25 seconds up to 512 ranks, and 10 more for each doubling."""
    return 25.0 + 10 * math.log2(max(1.0, problem.groups.size / 512))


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
    method = _known_method(method)
    limits = _limits(problem, max_steps, max_slices)
    proof = quick_bound(problem)
    textbook = baselines(problem, budget.share(0.4), max_steps=max_steps)
    race = _Race(limits)
    for one in textbook:
        if method in (None, one.name) or not one.cost:
            race.enter_baseline(one)
    if method in NAMES and race.best is None:
        raise InputError(f"method: {method} cannot do this {problem.collective}{_within(limits)}")

    def unsettled() -> bool:
        return race.cost > proof.value * (1 + engine.tolerance(problem))

    if unsettled() and not proof.tight:
        proof = best_bound(problem, budget.share(0.3), proof)
    if method in (None, "engine") and unsettled():
        race.enter("engine", engine.search(proof, limits, effort, seed, budget.share(0.9), start))
    if race.best is None:
        raise OutOfTime(f"no schedule was found{_within(limits)}, and none was proved impossible")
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


def _limits(problem: Problem, max_steps: int | None, max_slices: int | None) -> Limits:
    deliveries = problem.groups.size * (1 if problem.collective.rooted else problem.n)
    if deliveries > MAX_DELIVERIES:
        raise InputError(
            f"{problem.collective} among {problem.n} ranks delivers {deliveries:,} blocks, past the limit of "
            f"{MAX_DELIVERIES:,} for a schedule; its bound can still be computed"
        )
    for name, limit in ("max steps", max_steps), ("max slices", max_slices):
        if limit is not None:
            _require_whole(name, limit, 1)
    return Limits(max_steps, max_slices)


def _require_whole(name: str, value: int, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise InputError(f"{name}: {quoted(value)} is not a whole number of at least {least}")


def _within(limits: Limits) -> str:
    given = [f"{count} {unit}" for unit, count in vars(limits).items() if count]
    return f" within {' and '.join(given)}" if given else ""
