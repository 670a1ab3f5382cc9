"""Schedules to start from, by the engine and the textbook algorithms. A large network gets no others."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from solvers.budget import Budget
from synth.bounds import Bound
from synth.methods.catalog import engine, pipelined, textbook
from synth.methods.portfolio import Options, Portfolio, Stage
from synth.model.limits import Limits
from synth.model.schedule import Schedule

_STAGES = (
    Stage("textbook", lambda _: True, 0.4, textbook),
    Stage("any pipeline", lambda _: True, 0.3, pipelined),
    Stage("engine", lambda _: True, 1.0, engine),
)


def resized(bound: Bound, weight: float) -> Bound:
    """The same problem's bound at the size where its bandwidth term is `weight` times its latency term."""
    factor = weight * bound.terms.latency / bound.terms.bandwidth if bound.terms.latency else 1.0
    bound = bound.scaled(factor)
    problem = replace(
        bound.problem,
        costs=replace(bound.problem.costs, gamma=0.0, overhead=0.0, step_time=0.0, launch_time=0.0),
    )
    return replace(
        bound, problem=problem, terms=bound.terms._replace(reduction=0.0, overhead=0.0)
    ).uncoupled()


def starts(bound: Bound, limits: Limits, effort: float, seed: int, budget: Budget) -> Iterator[Schedule]:
    """Each method's cheapest schedule within the limits, until one is near enough to the bound."""
    portfolio = Portfolio(bound, Options(limits, seed=seed, effort=effort), min_gain=0.0)
    for stage in _STAGES:
        before = portfolio.best
        portfolio.run([stage], budget)
        if portfolio.best and portfolio.best is not before:
            yield portfolio.best.build()
        if portfolio.settled or budget.expired:
            return
