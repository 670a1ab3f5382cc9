"""Verify a schedule or a file, and recompute the bound that its prices prove."""

from dataclasses import replace

from synth.schedule import Schedule
from synth.schedule_file import MAX_BYTES, parse_schedule
from synth.verifier import Verdict, check
from topologies.files import FilePath, read_bytes


def verify(schedule: Schedule | FilePath) -> Verdict:
    """Check a schedule or a synth-schedule file against every rule of the model, with no solver.

    The cost and the bound are recomputed. A file that cannot be read as a schedule raises `InputError`.
    """
    if not isinstance(schedule, Schedule):
        schedule = parse_schedule(read_bytes(schedule, MAX_BYTES), schedule)
    verdict = check(schedule)
    if not verdict.valid or schedule.prices is None:
        return verdict
    from synth.certificate import terms

    return replace(verdict, bound=float(terms(schedule.problem, schedule.prices).total))
