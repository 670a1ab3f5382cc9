"""The schedules and proofs found so far, and what may be concluded from them."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from synth.bounds import Bound
from synth.checks.certificate import Terms
from synth.checks.step_bound import StepBound
from synth.methods.exact.column_generation import EQUAL
from synth.methods.exact.solver import OPTIMAL
from synth.methods.result import verified
from synth.model.cost import total_costs
from synth.model.limits import Limits
from synth.model.schedule import Schedule
from synth.studies.frontier.points import ANY_SLICING, BEST_FOUND, THESE_SLICES, Answer, Frontier, Point
from topologies.support.units import counted, format_time

_TIGHT = 0.01  # a tight bound is this near the best that prices can prove


class Entry(NamedTuple):
    schedule: Schedule
    terms: Terms

    @property
    def steps(self) -> int:
        return len(self.schedule)


class ParetoArchive:
    """The schedules that no other dominates, the best in each term, and the bounds for K steps."""

    def __init__(self, bound: Bound, fewest_steps: int, limits: Limits) -> None:
        self.bound, self.fewest_steps, self.limits = bound, fewest_steps, limits
        self.pareto: list[Entry] = []  # within the limits, fewest steps first
        self.least: dict[str, Entry] = {}  # the record in total cost, latency and bandwidth, within no limits
        self.proofs: list[StepBound] = []
        self.sliced: dict[int, float] = {}  # by steps: the optimum within the limit on slices
        self.splits: list[StepBound] | None = None  # for every split of the latency bound among steps

    def add(self, schedule: Schedule | None) -> None:
        """Verify and keep a schedule that sets a record. It may have been made for another size."""
        if schedule is None:
            return
        schedule = replace(schedule, problem=self.bound.problem)
        entry = Entry(schedule, Terms(*total_costs(schedule).tolist()))
        records = [name for name in ("total", "latency", "bandwidth") if self._sets_record(entry, name)]
        allowed = self.limits.allow(entry.steps, schedule.slices)
        is_point = allowed and not any(_dominates(other, entry) for other in self.pareto)
        if records or is_point:
            verified(schedule, "frontier", self.bound, {})
        self.least |= dict.fromkeys(records, entry)
        if is_point:
            others = [other for other in self.pareto if not _dominates(entry, other)]
            self.pareto = sorted([*others, entry], key=lambda entry: entry.steps)

    def _sets_record(self, entry: Entry, name: str) -> bool:
        if (held := self.least.get(name)) is None:
            return True
        new, old = getattr(entry.terms, name), getattr(held.terms, name)
        return entry.steps < held.steps if math.isclose(new, old, rel_tol=EQUAL / 5) else new < old

    def add_proof(self, proof: StepBound) -> None:
        """Keep a bound for K steps. Its prices, added up over the steps, may also raise the steady bound."""
        self.proofs.append(proof)
        self.bound = self.bound.raised(proof.prices.sum(axis=0), EQUAL)

    def best_within(self, steps: float) -> Entry | None:
        return next((entry for entry in reversed(self.pareto) if entry.steps <= steps), None)

    def attains(self, name: str) -> bool:
        """Whether a verified schedule meets the bound's "total", "latency" or "bandwidth"."""
        return getattr(self.least[name].terms, name) <= getattr(self.bound.terms, name) * (1 + EQUAL)

    @property
    def ceiling(self) -> float:
        """A bandwidth term above this exceeds every bound that steady prices could prove."""
        proved = self.bound.terms.bandwidth * (1 + _TIGHT) if self.bound.tight else math.inf
        return min(self.least["bandwidth"].terms.bandwidth, proved) * (1 + OPTIMAL)

    def frontier(self) -> Frontier:
        refuted = self.splits is not None and all(proof.bandwidth > self.ceiling for proof in self.splits)
        attainable: Answer = "yes" if self.attains("total") else "no" if refuted else "unknown"
        lines = [
            (entry.terms.latency + entry.terms.overhead, entry.terms.bandwidth + entry.terms.reduction)
            for entry in self.pareto
        ]
        ranges = winning_ranges(lines, self.bound.problem.size)
        return Frontier(
            tuple(map(self._point, self.pareto, ranges)),
            self.bound,
            self.fewest_steps,
            attainable,
            "yes" if self.attains("latency") else "no" if self.splits == [] else "unknown",
            "yes" if self.attains("bandwidth") else "unknown",
            self._reason(attainable),
            self._priced(self.least["total"]) if attainable == "yes" else None,
            tuple(self.splits or ()) if attainable == "no" else (),
        )

    def _point(self, entry: Entry, wins: tuple[float, float] | None) -> Point:
        terms, floor = entry.terms, self.bound.terms.bandwidth
        proofs = [
            proof
            for proof in self.proofs
            if proof.steps >= entry.steps and proof.bandwidth > floor * (1 + EQUAL)
        ]
        proof = max(proofs, key=lambda proof: proof.bandwidth * (1 - EQUAL * proof.steps), default=None)
        floor = proof.bandwidth if proof else floor
        sliced = max((least for steps, least in self.sliced.items() if steps >= entry.steps), default=0.0)
        reached = terms.bandwidth / (1 + OPTIMAL)
        status = ANY_SLICING if reached <= floor else THESE_SLICES if reached <= sliced else BEST_FOUND
        return Point(
            self._priced(entry), terms.total, terms.latency, terms.bandwidth, floor, status, wins, proof
        )

    def _priced(self, entry: Entry) -> Schedule:
        return replace(entry.schedule, certificate=self.bound.certificate)

    def _reason(self, attainable: Answer) -> str:
        best, bound = self.least["total"], self.bound
        if attainable == "yes":
            return f"A verified schedule of {counted(best.steps, 'step')} costs exactly the bound."
        if attainable == "unknown":
            excess = best.terms.total / bound.value - 1
            return f"The best schedule found is {100 * excess:.3g}% above the bound, and no proof was found."
        if not self.splits:
            return "No schedule attains the latency term: no split of it among steps lets all data arrive."
        least = min(proof.bandwidth for proof in self.splits)
        steps = max(proof.steps for proof in self.splits)
        return (
            f"A schedule that attains the latency term has at most {counted(steps, 'step')}, "
            f"and prices show that its bandwidth term is then at least {format_time(least)}."
        )


def _dominates(a: Entry, b: Entry) -> bool:
    """Of two that are equal in steps and bandwidth, the cheaper does, and then the one with fewer slices."""
    if a.steps > b.steps or a.terms.bandwidth > b.terms.bandwidth * (1 + EQUAL):
        return False
    if a.steps < b.steps or a.terms.bandwidth < b.terms.bandwidth * (1 - EQUAL):
        return True
    if math.isclose(a.terms.total, b.terms.total, rel_tol=EQUAL):
        return a.schedule.slices <= b.schedule.slices
    return a.terms.total < b.terms.total


def winning_ranges(lines: list[tuple[float, float]], size: float) -> list[tuple[float, float] | None]:
    """For each cost `fixed + growing × x / size`, the range of x in which it is the least, if any."""
    ranges: list[tuple[float, float] | None] = []
    for number, (fixed, growing) in enumerate(lines):
        low, high = 0.0, math.inf
        for other, (other_fixed, other_growing) in enumerate(lines):
            extra = 0.0 if math.isclose(fixed, other_fixed, rel_tol=EQUAL) else fixed - other_fixed
            if math.isclose(growing, other_growing, rel_tol=1e-12):
                high = 0.0 if extra > 0 or (not extra and other < number) else high
            elif growing < other_growing:
                low = max(low, size * extra / (other_growing - growing))
            else:
                high = min(high, size * extra / (other_growing - growing))
        ranges.append((low, high) if high > low * (1 + EQUAL) else None)
    return ranges
