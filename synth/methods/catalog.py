"""The methods of the portfolio. Each takes the portfolio and a budget, and yields candidates."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

from solvers.budget import Budget
from solvers.negotiation.params import EngineParams
from synth.methods.baselines import NAMES, Baseline, baselines
from synth.methods.engine import PARAMS, Engine
from synth.methods.engine.formulation import Draft
from synth.methods.engine.starts import WarmStart
from synth.methods.pipelining import PIPELINED, pipelined_baselines
from synth.methods.portfolio import Candidate, Portfolio
from topologies.support.errors import InputError, quoted, suggestion

METHODS = ("engine", *NAMES, *(PIPELINED + name for name in NAMES))


def known_method(method: str | None) -> str | None:
    """The method's name as `METHODS` spells it."""
    name = None if method is None else str(method).strip().lower().replace("_", "-")
    if name is not None and name not in METHODS:
        hint = suggestion(name, METHODS) or f"; choose from engine, {', '.join(NAMES)}"
        raise InputError(f"unknown method {quoted(method)}{hint}")
    return name


def textbook(portfolio: Portfolio, budget: Budget) -> Iterator[Candidate]:
    """The textbook algorithms. All are priced for comparison, even where the user asked for one method."""
    portfolio.textbook = baselines(portfolio.problem, budget, max_steps=portfolio.limits.steps)
    if portfolio.runtime:
        portfolio.textbook = portfolio.runtime.textbook(portfolio.textbook, budget)
    return map(Candidate.priced, _allowed(portfolio))


def pipelined(portfolio: Portfolio, budget: Budget, below: float = math.inf) -> Iterator[Candidate]:
    """The best pipeline of the algorithms that `textbook` has priced."""
    below = min(below, portfolio.to_beat)
    make, limits = partial(pipelined_baselines, _allowed(portfolio), budget, below=below), portfolio.limits
    for found in portfolio.runtime.pipelines(make, limits) if portfolio.runtime else make(limits):
        yield Candidate.of(*found)


def engine(
    portfolio: Portfolio,
    budget: Budget,
    part: float = 1.0,
    params: EngineParams = PARAMS,
    start: WarmStart | None = None,
) -> Iterator[Candidate]:
    """The general engine, with this part of the portfolio's effort.

    Unless it is given a `start`, it also starts from the best textbook schedule, so it never does worse.
    """
    proof, limits = portfolio.proof, portfolio.limits
    limits = portfolio.runtime.for_engine(limits) if portfolio.runtime else limits
    if not proof.terms.bandwidth:
        return
    search = Engine(proof, limits, budget, part * portfolio.effort, portfolio.seed, params, portfolio.routes)
    usable = [one for one in portfolio.textbook if limits.allow(one.steps, one.slices)]
    usable = usable if params.from_textbook and not (start or portfolio.routes) else []
    if not (usable and search.shave(usable[0].build)):
        search.search(portfolio.to_beat, start)
    if usable:
        best, own = usable[0], min((draft.cost for draft in search.drafts), default=math.inf)
        few = proof.problem.deliveries <= params.improved_chunks and not proof.problem.listed
        if best.cost < params.from_textbook * own and few:
            search.improve(best.build(), best.cost)
        if portfolio.only == "engine" and best.cost < own:
            search.drafts.append(Draft(best.cost, best.steps, best.slices, best.build))
    if not start:
        search.coarsen()
    yield from (Candidate("engine", *draft) for draft in search.drafts)


def exact(portfolio: Portfolio, budget: Budget) -> Iterator[Candidate]:
    """The exact solver, which improves on the best schedule so far where the network is small."""
    from synth.methods.exact import improve  # OR-Tools takes a second to load

    found = improve(
        portfolio.problem,
        budget,
        max_steps=portfolio.limits.steps,
        max_slices=portfolio.limits.slices,
        start=portfolio.best.build() if portfolio.best else None,
        seed=portfolio.seed,
        proof=portfolio.proof,
    )
    if found is not None:
        yield Candidate.of("exact", found)


def _allowed(portfolio: Portfolio) -> list[Baseline]:
    only = portfolio.only
    return [
        one for one in portfolio.textbook if only in (None, one.name, PIPELINED + one.name) or not one.steps
    ]
