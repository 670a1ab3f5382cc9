"""Verify a schedule or a file, and recompute the bound that its prices prove."""

import math
import re
from dataclasses import replace

from synth.checks.schedule_reader import MAX_BYTES, load_schedule, parse_schedule
from synth.checks.verifier import Verdict, check
from synth.model.errors import InvalidSchedule
from synth.model.schedule import Schedule
from topologies.support.errors import InputError, located
from topologies.support.files import FilePath, read_bytes
from topologies.support.units import format_time

_XML = re.compile(rb"[^<{\"]{0,4096}<")  # a tag comes before anything of JSON's
_STEP_BOUND = re.compile(rb'"format"\s*:\s*"synth-step-bound"')


def verify(schedule: Schedule | FilePath) -> Verdict:
    """Check a `schedule` or a synth-schedule file against every rule of the model, with no solver.

    The cost and the bound are recomputed, in seconds. A file of MSCCL XML is interpreted instead, for wrong
    results, deadlocks and races, and a frontier's proof is worked out anew. Any other file raises
    `InputError`.
    """
    if not isinstance(schedule, Schedule):
        content = read_bytes(schedule, MAX_BYTES)
        if _XML.match(content):
            return _verify_xml(content, schedule)
        if _STEP_BOUND.search(content):
            return _verify_step_bound(schedule)
        schedule = parse_schedule(content, schedule)
    verdict = check(schedule)
    if not verdict.valid or schedule.certificate is None:
        return verdict
    return replace(verdict, bound=schedule.certificate.bound(schedule.problem))


def valid_schedule(given: Schedule | FilePath) -> tuple[Schedule, float]:
    """The schedule that is `given` or in that file, and its cost in seconds. Raises `InvalidSchedule`."""
    schedule = given if isinstance(given, Schedule) else load_schedule(given)
    verdict = check(schedule)
    if verdict.cost is None:
        raise InvalidSchedule(verdict.reason)
    return schedule, verdict.cost


def _verify_xml(content: bytes, where: FilePath) -> Verdict:
    from synth.checks.msccl import reader
    from synth.checks.msccl.judge import judge

    with located(where):
        if len(content) > reader.MAX_BYTES:
            raise InputError(f"larger than the limit of {reader.MAX_BYTES // 2**20} MiB for XML")
        return judge(content.decode(errors="replace"))


def _verify_step_bound(path: FilePath) -> Verdict:
    from synth.checks.step_bound import load_step_bound

    proof = load_step_bound(path)
    which = f"no schedule of at most {proof.steps} steps"
    if any(map(math.isfinite, proof.latencies)):
        which += " within the file's max_latency"
    what = (
        "exists"
        if math.isinf(proof.bandwidth)
        else f"has a bandwidth term below {format_time(proof.bandwidth)}"
    )
    return Verdict(True, notes=(f"the prices prove that {which} {what}",))
