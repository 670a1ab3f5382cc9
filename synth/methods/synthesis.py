"""The main job: run the methods from the quickest to the slowest, and return the cheapest schedule."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from solvers.budget import Budget, Progress
from synth.bounds import Bound, quick_bound
from synth.methods.catalog import engine, exact, known_method, pipelined, textbook
from synth.methods.engine import PARAMS
from synth.methods.engine.backbone import Backbones, subnetwork
from synth.methods.folded.choice import folded_result, is_worth_folding
from synth.methods.pipelining import PIPELINED
from synth.methods.portfolio import Candidate, Portfolio
from synth.methods.rebalancing import rebalanced
from synth.methods.result import Result, verified
from synth.methods.runtimes import Capabilities, RuntimeRules
from synth.model.collective import Collective
from synth.model.costs import Costs
from synth.model.equivalent import Equivalent, equivalent, evened, in_groups
from synth.model.limits import (
    Limits,
    default_time_limit,
    effort,
    finishing_seconds,
    require_schedulable,
    time_limit_or,
)
from synth.model.pattern_reader import CollectiveLike
from synth.model.problem import (
    DEFAULT_SIZE,
    Groups,
    Problem,
    Sizes,
    pose,
    require_connected,
)
from synth.model.profile import Profile
from synth.model.schedule import Schedule
from topologies.network import Network
from topologies.support.errors import InputError
from topologies.support.fields import require_whole
from topologies.support.files import FilePath
from topologies.support.units import Quantity

_SHORTCUT_LOSS = 0.01  # the most that slower or longer links may cost a schedule, by being there
_AS_GOOD = 0.015  # above the bound: beyond this, a pattern is also solved as a built-in collective
_MANY_RANKS = 100  # from here on, uneven shards are evened out before the search for a list is tried
_LENDING_EFFORT = 0.2  # of the search that evens them out, whose schedule is a small part of the cost
_PROMISING = 1.4  # times the bound: a pipeline that costs more is built only if the engine does no better


def synthesize(
    network: Network,
    collective: CollectiveLike,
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
    runtime: str | None = None,
    method: str | None = None,
    max_steps: int | None = None,
    max_slices: int | None = None,
    folded: bool | None = None,
    time_limit: Quantity | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Result:
    """A verified schedule for a collective, and a proof of how near the lower bound it is.

    `collective` is a name, a pattern, or a pattern's file. `size` is one rank's whole buffer, and `sizes` the
    matrix of blocks of an alltoallv, or their list for allgatherv and reducescatterv. `groups` lists the ids
    of ranks that run the collective among themselves, all at once; `root` is a position in a group. `gamma`
    is the time to add a byte, and `overhead` to send a message; `step_time` is added for each step, and
    `launch_time` once. Quantities are bytes and seconds, or text with a unit. `method` is "engine" or a
    textbook algorithm; without it all are tried. `progress` is called with a line of text now and then. One
    seed gives one result, unless `time_limit` cuts the search short.

    `profile` is "nccl", a profile's file or a `Profile`. It makes the constants and the links' speeds
    realistic, and gives the result NCCL's time. A constant that is given as text, or is not the default,
    takes the place of the profile's.

    `runtime` is "torch", "jax" or "msccl". It allows only what that can do: no switch trees, the fabric's own
    route between two ranks, and its limits.

    From 4,096 ranks (2,897 for AllReduce), the schedule of a symmetric problem is folded: it holds one rank's
    transfers and a few permutations. `folded` demands or forbids that at any size.

    Raises `InputError` on bad input. If no schedule fits `max_steps`, raises `Impossible` where that is
    proved, and otherwise `OutOfTime`.

    >>> result = synthesize(topologies.load("torus:3x3"), "allgather", size="1GB")
    >>> result.steps, round(result.ratio, 3)
    (2, 1.0)
    """
    costs = Costs.of(network, gamma, overhead, step_time, launch_time, profile)
    problem = pose(network, collective, size=size, sizes=sizes, root=root, groups=groups, costs=costs)
    require_connected(problem)
    require_whole("seed", seed, 0)
    usual = default_time_limit(problem)
    seconds = time_limit_or(usual, time_limit)
    return solve(
        problem,
        Budget(seconds, progress),
        runtime=runtime,
        method=method,
        max_steps=max_steps,
        max_slices=max_slices,
        folded=folded,
        seed=seed,
        effort=effort(seconds, usual),
    )


def solve(
    problem: Problem,
    budget: Budget,
    *,
    runtime: str | Capabilities | None = None,
    method: str | None = None,
    max_steps: int | None = None,
    max_slices: int | None = None,
    folded: bool | None = None,
    seed: int = 0,
    effort: float = 1.0,
) -> Result:
    """`synthesize` for a problem that is posed and connected. `effort` scales the work that is planned."""
    method, limits = known_method(method), Limits(max_steps, max_slices)
    if folded and (runtime or method):
        raise InputError("a folded schedule has its own method, and keeps no runtime's rules")

    def unfolded(proof: Bound) -> Result:
        return run_portfolio(Portfolio(proof, limits, seed, effort, method), budget)

    foldable = folded or (folded is None and not (runtime or method) and is_worth_folding(problem))
    if foldable and (found := folded_result(problem, limits, budget, seed, None if folded else unfolded)):
        return found
    require_schedulable(problem)
    if runtime is not None:
        RuntimeRules.of(runtime, problem)  # which refuses what the runtime cannot do
    same, free = equivalent(problem), runtime is None and method is None and limits == Limits()
    if same and (max_slices or same.stretch) >= same.stretch and not (free and _few_paths(same)):
        slices = max_slices and max_slices // same.stretch
        search = {
            "runtime": runtime,
            "method": method,
            "max_steps": max_steps,
            "seed": seed,
            "effort": effort,
        }
        found = solve(same.problem, budget, max_slices=slices, folded=False, **search)  # type: ignore[arg-type]
        return _translated(found, same, problem)
    if runtime is not None:
        rules = RuntimeRules.of(runtime, problem, max_slices)
        portfolio = Portfolio(
            quick_bound(rules.problem),
            rules.tightened(limits),
            seed,
            effort,
            method,
            routes=rules.fabric.routes,
            runtime=rules,
        )
        return run_portfolio(portfolio, budget)
    return unfolded(quick_bound(problem))


def _few_paths(same: Equivalent) -> bool:
    """An AlltoAll(v) with few blocks needs them sliced finely, which the search for a list does sooner."""
    return same.problem.collective is Collective.ALLTOALLV and len(same.listed) <= 2 * same.problem.n


def _translated(found: Result, same: Equivalent, problem: Problem) -> Result:
    """The result for a built-in collective, as that of the pattern which amounts to it."""
    problem = replace(problem, network=found.proof.problem.network)
    schedule, proof = same.translated(found.schedule, problem), found.proof.restated(problem)
    return replace(verified(schedule, found.method, proof, found.baselines), cut_short=found.cut_short)


def run_portfolio(portfolio: Portfolio, whole: Budget, *, use_engine: bool = True) -> Result:
    """Give each method its share of the time that is left, unless the best is already near the bound."""
    budget = whole.less(finishing_seconds(portfolio.problem))
    portfolio.run(textbook, budget.share(0.4))
    if portfolio.only in (None, "engine"):
        _search(portfolio, budget, use_engine)
    elif portfolio.best is None:
        raise InputError(
            f"method: {portfolio.only} cannot do this {portfolio.problem.collective}{portfolio.limits}"
        )
    elif portfolio.only.startswith(PIPELINED):
        portfolio.run(pipelined, budget.share(0.7))
    if portfolio.best:
        portfolio.tighten(budget.share(0.5), 0.5)
    return replace(portfolio.result(), cut_short=whole.cut_short)


def _search(portfolio: Portfolio, budget: Budget, use_engine: bool) -> None:
    """Beat the textbook algorithms: by pipelining, by the engine, and under limits by the exact solver."""
    limits = portfolio.limits
    limited = portfolio.only is None and limits != Limits() and not (portfolio.runtime and portfolio.best)
    limited &= not portfolio.problem.listed  # the exact solver takes no list of blocks
    free = use_engine and limits == Limits()
    if free and not portfolio.settled:
        portfolio.run(partial(_as_built_in, same=in_groups(portfolio.problem)), budget.share(0.5))
    if portfolio.best is None and limits.steps is not None:
        from synth.methods.exact.limited import require_steps

        require_steps(portfolio.problem, limits.steps, budget.share(0.3))
    many = portfolio.problem.n >= _MANY_RANKS and evened(portfolio.problem) is not None
    if free and many and not portfolio.settled:
        portfolio.run(_evened_out, budget.share(0.6))
        use_engine = portfolio.cost > portfolio.proof.value * PARAMS.enough
    _improve(portfolio, budget, use_engine * (0.5 if limited else 1.0), 0.45 if limited else 0.8)
    if (
        free
        and portfolio.problem.listed
        and not many
        and portfolio.cost > portfolio.proof.value * (1 + _AS_GOOD)
    ):
        portfolio.run(partial(_as_built_in, same=equivalent(portfolio.problem)), budget.share(0.8))
        portfolio.run(_evened_out, budget.share(0.8))
    if use_engine and not (portfolio.settled or portfolio.routes):
        portfolio.run(_on_backbone, budget.share(0.4 if limited else 0.8))
    if limited:
        portfolio.tighten(budget.share(0.2), 0.5)
        portfolio.run(exact, budget.share(0.85))


def _improve(portfolio: Portfolio, budget: Budget, effort: float, time: float) -> None:
    """Pipelines, and the engine with these parts of the effort and of the time."""
    if not portfolio.settled:
        portfolio.tighten(budget.share(0.2), 0.1)  # the engine steers by the bound's prices
        portfolio.run(partial(pipelined, below=_PROMISING * portfolio.proof.value), budget.share(0.3))
    setting_up = 0.5 * finishing_seconds(portfolio.problem)  # about what the engine needs before it can stop
    if effort and not portfolio.settled and (portfolio.best is None or budget.allows(setting_up)):
        portfolio.run(partial(engine, part=effort), budget.share(time))
    if portfolio.cost > _PROMISING * portfolio.proof.value:
        portfolio.run(pipelined, budget.share(0.5))


def _as_built_in(portfolio: Portfolio, budget: Budget, same: Equivalent | None) -> Iterator[Candidate]:
    """The schedule of a built-in collective that does a pattern's job, if there is one."""
    if same and not (portfolio.best and budget.expired):
        found = _solve_alike(portfolio, same.problem, budget)
        yield Candidate.of(found.method, same.translated(found.schedule, portfolio.problem))


def _evened_out(portfolio: Portfolio, budget: Budget) -> Iterator[Candidate]:
    """For uneven shards, the even collective's schedule: as it is, and after the shards are evened out."""
    if (same := evened(problem := portfolio.problem)) and not (portfolio.best and budget.expired):
        even = _solve_alike(portfolio, same.problem, budget.share(0.6))
        yield Candidate.of(even.method, same.translated(even.schedule, problem))

        def lending(sends: Problem) -> Schedule:
            return _solve_alike(portfolio, sends, budget.within(budget.remaining), _LENDING_EFFORT).schedule

        if found := rebalanced(problem, same, even.schedule, lending):
            yield Candidate.of(even.method, found)


def _solve_alike(portfolio: Portfolio, problem: Problem, budget: Budget, effort: float = 1.0) -> Result:
    """Another problem under the portfolio's options, with this part of its effort."""
    return solve(
        problem,
        budget,
        runtime=portfolio.runtime.can if portfolio.runtime else None,
        method=portfolio.only,
        seed=portfolio.seed,
        effort=effort * portfolio.effort,
    )


def _on_backbone(portfolio: Portfolio, budget: Budget) -> Iterator[Candidate]:
    """The same methods without the slower and longer links, so that adding links never does much harm."""
    problem = portfolio.problem
    links = Backbones.of(problem, PARAMS.backbone_slack).fast
    if links.all() or (portfolio.best and budget.expired):
        return
    proof = quick_bound(replace(problem, network=subnetwork(problem.network, links)))
    if portfolio.cost <= proof.value * (1 + _SHORTCUT_LOSS) or (portfolio.best and budget.expired):
        return
    inner = Portfolio(proof, portfolio.limits, portfolio.seed, portfolio.effort, portfolio.only)
    quiet = budget.within(budget.remaining)
    inner.tighten(quiet.share(0.2), 0.1)
    if portfolio.cost > inner.proof.value * (1 + _SHORTCUT_LOSS):
        inner.run(textbook, quiet.share(0.4))
        _improve(inner, quiet, 1.0, 0.9)
        yield from (one.on(problem) for one in inner.candidates)
