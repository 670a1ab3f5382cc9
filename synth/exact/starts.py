"""Schedules to start from, by the engine and the textbook algorithms. A large network gets no others."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from solvers.budget import Budget
from synth import engine
from synth.baselines import baselines
from synth.bounds import Bound
from synth.limits import Limits
from synth.pipeline import pipelined_baselines
from synth.schedule import Schedule
from synth.verifier import cost


def resized(bound: Bound, weight: float) -> Bound:
    """The same problem's bound at the size where its bandwidth term is `weight` times its latency term."""
    problem, terms = bound.problem, bound.terms
    factor = weight * terms.latency / terms.bandwidth if terms.latency else 1.0
    sizes = None if problem.sizes is None else problem.sizes * factor
    problem = replace(problem, size=problem.size * factor, sizes=sizes, gamma=0.0, overhead=0.0)
    return replace(
        bound,
        problem=problem,
        terms=terms._replace(bandwidth=terms.bandwidth * factor, reduction=0.0, overhead=0.0),
    )


def starts(bound: Bound, limits: Limits, effort: float, seed: int, budget: Budget) -> Iterator[Schedule]:
    """Each method's cheapest schedule within the limits, until one is near enough to the bound."""
    goal, least = bound.value * (1 + engine.tolerance(bound.problem)), float("inf")
    textbook = baselines(bound.problem, budget.share(0.4), max_steps=limits.steps)
    if one := next((one for one in textbook if limits.allow(one.steps, one.slices)), None):
        least = one.cost
        yield one.build()
    if least > goal and not budget.expired:
        found = pipelined_baselines(textbook, budget.share(0.3), least, limits.steps, limits.slices)
        if found:
            least = cost(found[1])
            yield found[1]
    if (
        least > goal
        and not budget.expired
        and (searched := engine.search(bound, limits, budget, below=least, effort=effort, seed=seed))
    ):
        yield searched
