"""The profile that a schedule's file was priced with, which the page needs for NCCL's time."""

from dataclasses import replace

import msgspec

from synth.model.profile import TIMES, Profile
from synth.model.schedule import Schedule
from topologies.json_format import to_dict
from topologies.readers.synth_json import from_dict
from topologies.support.errors import InputError


def with_recorded_profile(schedule: Schedule) -> Schedule:
    """The `schedule` with the profile and the nominal network of its `origin` back in its problem.

    They count only if they lead to the schedule's network, which an edited or repaired file has changed.
    """
    problem, origin = schedule.problem, schedule.origin
    if problem.costs.profile or not origin.profile or not origin.nominal:
        return schedule
    try:
        profile = msgspec.convert(origin.profile, Profile)
        nominal = origin.describing(from_dict(origin.nominal, "origin"))
    except (msgspec.ValidationError, InputError):
        return schedule
    times = {name: getattr(problem.costs, name) for name in TIMES}
    costs = replace(problem.costs, profile=replace(profile, **times), nominal=nominal)
    stored = to_dict(problem.network)
    if all(to_dict(costs.priced(nominal, by_sends=by_sends)) != stored for by_sends in (False, True)):
        return schedule
    return replace(schedule, problem=replace(problem, costs=costs))
