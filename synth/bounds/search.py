"""The search for the best link prices: cuts first, then the packing LP."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from solvers.budget import Budget
from solvers.prices import EXACT, PriceSearch
from synth.bounds.cuts import candidates, cut_is_optimal
from synth.bounds.proof import Bound
from synth.bounds.usage import Usage
from synth.certificate import bandwidth_term, terms
from synth.problem import Problem

TOLERANCE = 0.01  # the gap to the LP's optimum within which a bound is tight
_NEAR = 0.002  # the gap that is sought while work is cheap

# Work is counted, not timed, so that results repeat. A unit is about a nanosecond.
_CHEAP, _MOST = 4e8, 1.2e10
_FIRST_ROUNDS = 32  # what it usually takes to get anywhere

_SMALL_NODES = 40
_SMALL_LP = 128, 2500  # the most link orbits, and orbits × commodities, for the simplex method
_SIMPLEX_ROUNDS = 200


def quick_bound(problem: Problem) -> Bound:
    """The best bound that a cut or a partition proves."""
    moves = problem.n > 1 and (
        problem.sizes is None or (problem.sizes > np.diag(problem.sizes.diagonal())).any()
    )
    if not moves:
        prices = np.zeros(len(problem.network.src))
        return Bound(problem, terms(problem, prices), prices, True)
    first, *others = candidates(problem)
    prices = first.links.astype(float)
    found = terms(problem, prices)
    for cut in others:
        if cut.estimate > found.bandwidth * (1 + 1e-9):
            proved = bandwidth_term(problem, cut.links.astype(float))
            if proved > found.bandwidth:
                prices, found = cut.links.astype(float), found._replace(bandwidth=proved)
    return Bound(problem, found, prices, cut_is_optimal(problem))


def best_bound(
    problem: Problem,
    budget: Budget,
    start: Bound | None = None,
    reached: float | None = None,
    *,
    effort: float = 1.0,
) -> Bound:
    """Improve on `start` by the LP, unless the cost that a schedule has `reached` shows that there is no room.

    `effort` scales the most work that is spent on a large problem.
    """
    start = start or quick_bound(problem)
    if start.tight:
        return start
    lower = start.terms.bandwidth
    upper = math.inf if reached is None else reached - (start.value - lower)
    small = len(problem.network.ids) <= _SMALL_NODES
    if upper <= lower * (1 + (EXACT if small else _NEAR)):
        return replace(start, tight=True)
    if budget.expired:
        return start
    usage = Usage(problem)
    if upper <= lower * (1 + _goal(usage.work * _FIRST_ROUNDS, effort)) and not small:
        return replace(start, tight=True)
    search = PriceSearch(usage.loads, usage.capacity, lower, upper)
    _approach(search, usage.work + search.mixture.work / 4, effort, budget)
    orbits = len(usage.capacity)
    if (small or search.shares is not None) and np.less_equal(
        (orbits, orbits * usage.commodities), _SMALL_LP
    ).all():
        search.finish(min(_SIMPLEX_ROUNDS, int(_CHEAP / usage.work)), budget)
    if search.shares is not None:
        prices = usage.prices(search.shares)
        if (proved := bandwidth_term(problem, prices)) > lower * (1 + EXACT):
            start = Bound(problem, start.terms._replace(bandwidth=proved), prices, False)
    return replace(start, tight=bool(search.gap <= TOLERANCE))


def _goal(work: float, effort: float) -> float:
    """The gap at which to stop, if it takes this work to go on."""
    return max(_NEAR, TOLERANCE * min(1, 4 * work / (_MOST * effort)))


def _approach(search: PriceSearch, work: float, effort: float, budget: Budget) -> None:
    """Run rounds of so much work each, until the gap is small or work or time is used up."""
    while search.gap > _goal(search.rounds * work, effort) and not budget.expired:
        if (search.rounds + 4) * work * 1.25 > _MOST * effort:
            break
        search.reweigh()
        if search.rounds >= 16 and search.rounds.bit_count() == 1:
            search.round_off()
        budget.report(f"bound within {search.gap:.1%} of the LP's optimum")
    if search.rounds and search.gap > EXACT and not budget.expired:
        search.round_off()
