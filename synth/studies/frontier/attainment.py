"""Does any schedule cost exactly the lower bound?

It would attain each term, and the latency term can be split among steps in only a few ways. For each split
the LP either attains the other terms, or its prices show that the bandwidth term is higher.
"""

import math

from solvers.budget import Budget
from synth.checks.step_bound import StepBound
from synth.methods.exact.column_generation import Caps, TimedPacking
from synth.methods.exact.solver import OPTIMAL, ExactSolver
from synth.studies.frontier.archive import ParetoArchive


def decide_attainment(solver: ExactSolver, archive: ParetoArchive, budget: Budget) -> None:
    """Add to the archive a schedule at the bound, or a bound for every split, as far as time allows."""
    splits, complete = solver.latencies.splits
    proofs: list[StepBound] = []
    # The likeliest split comes first: trees gain by stopping at every rank, and paths by stopping at none.
    for caps in reversed(splits) if solver.problem.pattern.unicast else splits:
        if archive.attains("total") or budget.expired:
            return
        budget.report(f"whether the bound is attainable in {len(caps)} steps")
        proof = solver.packer.proof(caps)
        open_ = proof.bandwidth <= archive.ceiling
        if open_ and not solver.packer.tractable(len(caps)):
            return
        if (open_ or not archive.attains("latency")) and solver.packer.tractable(len(caps)):
            proof = _examine(solver, archive, caps, budget, in_full=not proofs)
        proofs.append(proof)
    archive.splits = proofs if complete else None


def _examine(
    solver: ExactSolver, archive: ParetoArchive, caps: Caps, budget: Budget, *, in_full: bool
) -> StepBound:
    """Unless asked to solve it in full, stop the LP as soon as its prices rule the split out."""
    packing = solver.packer.pack(caps, budget.share(0.8), ceiling=math.inf if in_full else archive.ceiling)
    proof = solver.packer.proof(caps, packing)
    if packing and not in_full and proof.bandwidth <= archive.ceiling < packing.value:
        return _examine(solver, archive, caps, budget, in_full=True)
    if packing and (in_full or packing.value <= archive.ceiling or not archive.attains("latency")):
        _add_schedules(solver, archive, packing, budget)
    return proof


def _add_schedules(
    solver: ExactSolver, archive: ParetoArchive, packing: TimedPacking, budget: Budget
) -> None:
    """Where the bandwidth term is attained, try for the reduction and overhead terms too."""
    archive.add(solver.schedule_of(packing, None, budget))
    if archive.attains("total") or packing.value > archive.bound.terms.bandwidth * (1 + OPTIMAL):
        return
    archive.add(solver.balanced(packing, None, budget.share(0.5)))
    if solver.problem.costs.overhead and not archive.attains("total"):
        best = archive.least["total"].schedule
        archive.add(solver.cheaper(packing.caps, 2, packing.value, best, budget.share(0.3)))
