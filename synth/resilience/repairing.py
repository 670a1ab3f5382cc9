"""The schedule to switch to: mapped from a sweep's folder, or searched for from the healthy one."""

from __future__ import annotations

import os
from dataclasses import replace

import numpy as np

from solvers.budget import Budget, Progress
from synth.bounds import Bound, quick_bound
from synth.certificate import bandwidth_term, terms
from synth.errors import InvalidSchedule
from synth.limits import default_time_limit, require_whole, time_limit_or
from synth.problem import Problem, require_connected
from synth.resilience.classes import carrying
from synth.resilience.failure import Failure, carried_prices, damaged
from synth.resilience.journal import HEALTHY, Journal, fingerprint
from synth.resilience.mapping import mapped
from synth.resilience.rerouting import rerouted
from synth.result import Result
from synth.schedule import Schedule
from synth.synthesis import solve
from synth.validity import valid_schedule
from synth.verifier import check, cost
from topologies.errors import InputError, quoted
from topologies.files import FilePath
from topologies.network import renumbering
from topologies.units import Quantity

_EFFORT = 0.15  # of a synthesis from nothing
_FAIR = 1.04  # times the healthy schedule's ratio to its bound
_GOOD_ENOUGH = 1.005  # times the bound: rerouting that comes so near needs no search


def repair(
    healthy: Schedule | FilePath,
    failure: Failure,
    *,
    time_limit: Quantity | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Result:
    """A verified schedule for the network after `failure`, which never costs more than rerouting.

    `healthy` is a schedule, its file, or the folder of a sweep. If the folder has a schedule for the class of
    this failure, that one is mapped onto it, with no search, and the result's `method` is "mapped". A failure
    that separates two ranks is an `InputError`.

    >>> healthy = synthesize(topologies.load("torus:3x3"), "allgather", size="1GB")
    >>> round(repair(healthy.schedule, Failure(links=[("r0", "r1")])).cost / healthy.cost, 2)
    1.33
    """
    if not isinstance(failure, Failure):
        raise InputError(
            f"failure: {quoted(failure)} is not a Failure, such as Failure(links=[('r0', 'r1')])"
        )
    require_whole("seed", seed, 0)
    seconds = time_limit_or(None, time_limit)
    journal = Journal(healthy) if not isinstance(healthy, Schedule) and os.path.isdir(healthy) else None
    schedule, _ = valid_schedule(journal.folder / HEALTHY if journal else healthy)
    problem = damaged(schedule.problem, failure)
    require_connected(problem)
    if journal and (found := _looked_up(journal, schedule.problem, failure, problem)):
        return found
    usual = default_time_limit(problem)
    effort = _EFFORT * max(1.0, (seconds or usual) / usual)
    return repaired(schedule, problem, Budget(seconds or usual, progress), seed, min(effort, 1.0))[0]


def repaired(
    healthy: Schedule, problem: Problem, budget: Budget, seed: int, effort: float
) -> tuple[Result, float | None]:
    """The best schedule for a damaged problem that is connected, and the cost of merely rerouting.

    A search of little `effort` that falls short goes on with more. Else the order of a sweep's cases would
    show where it did, and not what the failures cost.
    """
    detour, proof = rerouted(healthy, problem), _carried_bound(healthy, problem)
    results = [Result(*detour, "rerouted", proof, {})] if detour else []
    if not results or results[0].ratio > _GOOD_ENOUGH:
        results.append(solve(problem, budget, seed=seed, effort=effort, start=healthy))
        if effort < 2 * _EFFORT and not budget.expired and _falls_short(results[-1], healthy):
            more = max(_EFFORT, 2 * effort)
            results.append(solve(problem, budget, seed=seed, effort=more, start=results[-1].schedule))
        proof = max(*(result.proof for result in results[::-1]), proof, key=lambda one: one.value)
    best = min(results, key=lambda result: result.cost)
    best = replace(best, schedule=replace(best.schedule, prices=proof.prices), proof=proof)
    return best, detour[1] if detour else None


def _falls_short(result: Result, healthy: Schedule) -> bool:
    """Whether a result is much further from its bound than the healthy schedule is from its own."""
    if result.ratio <= _FAIR or healthy.prices is None:
        return result.ratio > _FAIR
    return result.ratio * terms(healthy.problem, healthy.prices).total > _FAIR * cost(healthy)


def _carried_bound(healthy: Schedule, problem: Problem) -> Bound:
    """The better of a cut and the healthy prices, by which no failure of a link shows a lower bound."""
    proof = quick_bound(problem)
    if proof.tight or healthy.prices is None:
        return proof
    old, new = healthy.problem.network, problem.network
    prices = carried_prices(healthy.prices, old, new, renumbering(old, new))
    found = proof.terms._replace(bandwidth=bandwidth_term(problem, prices))
    return Bound(problem, found, prices, False) if found.total > proof.value else proof


def _looked_up(journal: Journal, healthy: Problem, failure: Failure, problem: Problem) -> Result | None:
    identity = np.arange(len(healthy.network.ids))
    for solved, figures in journal.finished.items():
        automorphism = identity if solved == failure else carrying(healthy, solved, failure)
        if automorphism is None or figures.file is None:
            continue
        kept = journal.schedule(figures.file)
        if fingerprint(kept.problem) != fingerprint(damaged(healthy, solved)):
            raise InputError(
                f"{journal.folder / figures.file}: is not the schedule for {quoted(str(solved))}"
            )
        schedule = mapped(kept, healthy.network, automorphism, problem)
        verdict = check(schedule)
        if verdict.cost is None:
            raise InvalidSchedule(f"{journal.folder / figures.file}: {verdict.reason}")
        prices = np.zeros(len(problem.network.src)) if schedule.prices is None else schedule.prices
        return Result(
            schedule, verdict.cost, "mapped", Bound(problem, terms(problem, prices), prices, False), {}
        )
    return None
