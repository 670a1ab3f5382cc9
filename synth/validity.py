"""The way in for whatever uses a schedule: nothing runs on one that the verifier refuses."""

from synth.errors import InvalidSchedule
from synth.schedule import Schedule
from synth.schedule_file import load_schedule
from synth.verifier import check
from topologies.files import FilePath


def valid_schedule(given: Schedule | FilePath) -> tuple[Schedule, float]:
    """The schedule, or the one in a file, and its cost."""
    schedule = given if isinstance(given, Schedule) else load_schedule(given)
    verdict = check(schedule)
    if verdict.cost is None:
        raise InvalidSchedule(verdict.reason)
    return schedule, verdict.cost
