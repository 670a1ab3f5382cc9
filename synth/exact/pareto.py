"""The search for the frontier of steps against bandwidth, and for a schedule that attains the bound."""

from __future__ import annotations

import math
from collections.abc import Iterator

from solvers.budget import Budget, Progress
from synth.bounds import Bound, best_bound
from synth.certificate.timed import fewest_steps
from synth.exact.findings import Findings
from synth.exact.generation import EQUAL, Packing
from synth.exact.latency import quicken
from synth.exact.limited import no_sum, require_steps
from synth.exact.packing import Packer
from synth.exact.points import Frontier
from synth.exact.proofs import MOST_LINKS, MOST_RANKS, MOST_STEPS, StepBound, small
from synth.exact.starts import resized, starts
from synth.exact.workbench import OPTIMAL, Workbench, bandwidth
from synth.limits import Limits, default_time_limit, require_schedulable, require_whole
from synth.problem import DEFAULT_GAMMA, DEFAULT_SIZE, Groups, Sizes, pose, require_connected
from topologies.errors import InputError
from topologies.network import Network
from topologies.units import Quantity, parse_time

_EVERY_STEP_UP_TO = 12
_VISITS = 8
_NEAR = 0.002  # past the first steps, a point this near the steady bound is the last


def frontier(
    network: Network,
    collective: str,
    *,
    size: Quantity = DEFAULT_SIZE,
    sizes: Sizes | None = None,
    root: int = 0,
    groups: Groups | None = None,
    gamma: Quantity = DEFAULT_GAMMA,
    overhead: Quantity = 0.0,
    max_steps: int | None = None,
    max_slices: int | None = None,
    time_limit: Quantity | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Frontier:
    """The least bandwidth term for each number of steps, and whether any schedule attains the lower bound.

    The arguments are those of `synthesize`. What cannot be proved in time is "best found" or "unknown".

    >>> found = frontier(topologies.load("dgx1"), "allgather")
    >>> [(point.steps, round(point.bandwidth / found.block_seconds, 3)) for point in found.points], found.attainable
    ([(2, 1.5), (3, 1.167)], 'no')
    """
    problem = pose(
        network, collective, size=size, sizes=sizes, root=root, groups=groups, gamma=gamma, overhead=overhead
    )
    require_connected(problem)
    require_whole("seed", seed, 0)
    require_schedulable(problem)
    limits = Limits(max_steps, max_slices)
    usual = 2 * default_time_limit(problem)
    budget = Budget(
        usual if time_limit is None else parse_time(time_limit, "time limit", zero=False), progress
    )
    return _Survey(best_bound(problem, budget.share(0.2)), limits, seed).run(budget)


def step_bound(
    network: Network,
    collective: str,
    *,
    steps: int,
    size: Quantity = DEFAULT_SIZE,
    sizes: Sizes | None = None,
    root: int = 0,
    groups: Groups | None = None,
    time_limit: Quantity | None = None,
    seed: int = 0,
) -> StepBound:
    """The least bandwidth term that a schedule of at most `steps` steps can have, by prices for each link and step.

    Raises `Impossible` if there is no such schedule. When time runs out, the best bound so far is returned.

    >>> step_bound(topologies.load("dgx1"), "allgather", steps=2, size="200MB").bandwidth
    0.0015
    """
    problem = pose(network, collective, size=size, sizes=sizes, root=root, groups=groups)
    require_connected(problem)
    require_whole("steps", steps, 1)
    require_whole("seed", seed, 0)
    if not small(problem) or steps > MOST_STEPS:
        raise InputError(
            f"a bound for K steps takes at most {MOST_RANKS} ranks, {MOST_LINKS} links and {MOST_STEPS} steps"
        )
    budget = Budget(25.0 if time_limit is None else parse_time(time_limit, "time limit", zero=False))
    require_steps(problem, steps, budget.share(0.3))
    bound, unlimited = best_bound(problem, budget.share(0.2)), (math.inf,) * steps
    if not bound.terms.bandwidth:
        return StepBound(problem, bound.prices[None].repeat(steps, axis=0), unlimited)
    packer = Packer(bound, seed)
    return packer.proof(unlimited, packer.pack(unlimited, budget.share(0.9)))


class _Survey:
    """Both ends of the frontier first, then the question of the bound, then each number of steps in turn."""

    def __init__(self, bound: Bound, limits: Limits, seed: int) -> None:
        self.problem, self.limits, self.seed = bound.problem, limits, seed
        self.found = Findings(bound, fewest_steps(self.problem), limits.steps, limits.slices)
        self.bench = Workbench(bound, seed) if small(self.problem) and self.found.fewest_steps else None
        self.effort = 0.05 if self.problem.groups.size <= 16 else 0.3
        self.longest_start = 0.0

    def run(self, budget: Budget) -> Frontier:
        found = self.found
        self._start(found.bound, Limits(), budget, 0.15)
        if not found.fewest_steps:
            return found.frontier()
        heavy = resized(found.bound, 1e4)
        if not found.attains("latency"):
            self._start(resized(found.bound, 1e-4), Limits(), budget, 0.1)
        if not found.attains("bandwidth"):
            self._start(heavy, self.limits, budget, 0.15)
        if self.bench:
            self._attain(self.bench, budget.share(0.4))
        for steps in self._step_counts(budget):
            budget.report(f"the frontier at {steps} steps")
            if not self._finished(steps):
                self._start(heavy, Limits(steps, self.limits.slices), budget, 0.1 if self.bench else 0.3)
            if self.bench and steps <= MOST_STEPS and not self._finished(steps):
                self._solve(self.bench, steps, budget.share(0.4))
        return found.frontier()

    def _start(self, bound: Bound, limits: Limits, budget: Budget, share: float) -> None:
        """Verifying and building take time too, so none begins that an earlier one shows cannot end."""
        before = budget.remaining
        if self.found.least and before <= self.longest_start:
            return
        for schedule in starts(bound, limits, self.effort, self.seed, budget.share(share)):
            self.found.add(schedule)
            if self.bench and len(schedule) <= MOST_STEPS:
                self.bench.packer.offer(schedule)
        self.longest_start = max(self.longest_start, (before - budget.remaining) - before * share)

    def _step_counts(self, budget: Budget) -> Iterator[int]:
        """Every number up to a dozen, then half as many again each time, up to the most that any schedule uses."""
        found = self.found
        last = self.limits.steps or max(found.least["bandwidth"].steps, _EVERY_STEP_UP_TO)
        while found.fewest_steps < last and no_sum(self.problem, found.fewest_steps, budget.share(0.1)):
            found.fewest_steps += 1
        steps = found.fewest_steps
        while steps <= last and not budget.expired and not self._finished(steps - 1):
            yield steps
            dense = steps < (_EVERY_STEP_UP_TO if self.bench else found.fewest_steps + 3)
            steps = steps + 1 if dense or steps == last else min(last, steps + (steps + 1) // 2)

    def _finished(self, steps: int) -> bool:
        """Whether so many steps already do as well as any number could."""
        best = self.found.best_within(steps)
        near = _NEAR if steps > _EVERY_STEP_UP_TO or not self.bench else EQUAL
        return best is not None and best.terms.bandwidth <= self.found.bound.terms.bandwidth * (1 + near)

    def _solve(self, bench: Workbench, steps: int, budget: Budget) -> None:
        """The LP for so many steps, at the least latency that is found; then the integer program, if slices are few."""
        found, most_slices, unlimited = self.found, self.limits.slices, (math.inf,) * steps
        first = bench.packer.pack(unlimited, budget.share(0.5 if most_slices else 0.8))
        proof = bench.packer.proof(unlimited, first)
        found.add_proof(proof)
        fewer = found.best_within(steps - 1)
        if first and (fewer is None or first.value < fewer.terms.bandwidth * (1 - EQUAL)):
            seeds, ceiling = bench.latencies.even(steps), first.value * (1 + EQUAL)
            packing = quicken(
                bench.packer,
                bench.latencies,
                first,
                seeds,
                lambda _: ceiling,
                _VISITS,
                budget.share(0.5),
                adding=False,
            )
            found.add(bench.realize(packing, most_slices, budget))
        if most_slices:
            best = found.best_within(steps)
            schedule, proved = bench.sliced(
                unlimited, most_slices, proof.bandwidth, best and best.schedule, budget
            )
            if schedule:
                found.add(schedule)
                found.sliced |= {steps: bandwidth(schedule)} if proved else {}

    def _attain(self, bench: Workbench, budget: Budget) -> None:
        """For each split of the latency bound among steps, attain the other terms or prove that nothing does."""
        found, packer = self.found, bench.packer
        splits, complete = bench.latencies.tight()
        proofs = []
        for caps in splits:
            if budget.expired or found.attains("total"):
                return
            budget.report(f"whether the bound is attainable in {len(caps)} steps")
            proof = packer.proof(caps)
            if proof.bandwidth <= found.ceiling or not found.attains("latency"):
                # The split with the most steps has the shortest routes and the best chance: it is solved in full.
                packing = packer.pack(caps, budget.share(0.7), ceiling=found.ceiling if proofs else math.inf)
                proof = packer.proof(caps, packing)
                if packing and proofs and proof.bandwidth <= found.ceiling < packing.value:
                    packing = packer.pack(caps, budget.share(0.5)) or packing
                    proof = packer.proof(caps, packing)
                if packing and (not proofs or packing.value <= found.ceiling):
                    self._witness(bench, packing, budget)
            proofs.append(proof)
        found.splits = proofs if complete else None

    def _witness(self, bench: Workbench, packing: Packing, budget: Budget) -> None:
        """Where the bandwidth term is attained, the reduction and overhead terms must be too."""
        found = self.found
        found.add(bench.realize(packing, None, budget))
        if found.attains("total") or packing.value > found.bound.terms.bandwidth * (1 + OPTIMAL):
            return
        if self.problem.collective.adds and (
            added := bench.packer.pack(packing.caps, budget.share(0.5), adding=True)
        ):
            found.add(bench.realize(added, None, budget, adding=True))
        if self.problem.overhead and not found.attains("total"):
            cheapest = bench.cheaper(
                packing.caps, 2, packing.value, found.least["total"].schedule, budget.share(0.3)
            )
            if cheapest:
                found.add(cheapest)
