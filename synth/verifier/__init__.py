"""Is a schedule valid, and what does it cost? The rules are in docs/model.md.

`routes` checks where transfers go, `replay` what they carry, and `costs` prices the steps.
"""

from dataclasses import dataclass

from synth.schedule import Schedule
from synth.verifier.costs import step_terms
from synth.verifier.faults import Fault
from synth.verifier.replay import replay
from synth.verifier.routes import trace
from synth.verifier.transfers import check_transfers
from topologies.compiled import Floats


@dataclass(frozen=True)
class Verdict:
    """The verifier's answer. `cost` and `bound` are seconds.

    An invalid schedule has a `reason` and no cost. There is a `bound` where the schedule has prices.
    MSCCL XML has no network, and so no cost; its `notes` tell what it computes and which runtimes refuse it.
    """

    valid: bool
    cost: float | None = None
    reason: str | None = None
    bound: float | None = None
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.valid


def check(schedule: Schedule) -> Verdict:
    """Check every rule, and price a schedule that keeps them."""
    traced = trace(schedule.problem, schedule.ways)
    try:
        check_transfers(schedule, traced)
        replay(schedule, traced)
    except Fault as fault:
        return Verdict(False, reason=str(fault))
    return Verdict(True, float(step_terms(schedule, traced).sum()))


def step_costs(schedule: Schedule) -> Floats:
    """Each step's latency, bandwidth, reduction and overhead terms, whether or not the schedule is valid."""
    return step_terms(schedule, trace(schedule.problem, schedule.ways))


def cost(schedule: Schedule) -> float:
    """The schedule's seconds, whether or not it is valid."""
    return float(step_costs(schedule).sum())
