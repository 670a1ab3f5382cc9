"""Turn a schedule into MSCCL XML that a chosen runtime loads."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from synth.checks.msccl.judge import judge
from synth.checks.msccl.program import Algo, buffer_chunks
from synth.checks.msccl.runtimes import PROTOCOLS, RUNTIMES, Runtime, miscounted, misfit, passed_limit
from synth.checks.verification import valid_schedule
from synth.formats.msccl.buffers import Buffers
from synth.formats.msccl.pricing import cost_as_sends, has_trees
from synth.formats.msccl.room import (
    require_cuttable,
    require_offsets,
    require_room,
    way_out,
)
from synth.formats.msccl.threadblocks import deal
from synth.formats.msccl.writer import to_xml
from synth.model.collective import Collective
from synth.model.cost import cost
from synth.model.layout import sorted_by_journey
from synth.model.messages import messages
from synth.model.moves import piece_cuts
from synth.model.problem import Problem
from synth.model.schedule import Schedule
from topologies.support.errors import InputError, quoted
from topologies.support.fields import require_whole
from topologies.support.files import FilePath, write_text
from topologies.support.outputs import require_apart
from topologies.support.units import Quantity, format_time, parse_size

_MAX_BYTES = 2**47  # times the scratch chunks, this stays within the runtimes' 64 bits
_ROUNDED_CHUNKS = 4096  # in a buffer
_ROUNDING_LOSS = 1.05


@dataclass(frozen=True)
class Export:
    """The file serves buffers of `min_size` to `max_size` bytes whose elements are a multiple of `chunks`.

    `threadblocks` and `steps` are the most on one GPU and in one threadblock. `cost` is the model's, in
    seconds, for the schedule as it was written: recut, and with a send for each route of a switch tree.
    """

    runtime: str
    in_place: bool
    min_size: int
    max_size: int
    chunks: int
    channels: int
    threadblocks: int
    steps: int
    cost: float
    notes: tuple[str, ...]
    protocol: str = "Simple"


def export(
    schedule: Schedule | FilePath,
    path: FilePath,
    *,
    to: str = "msccl",
    runtime: str = "azure",
    protocol: str = "Simple",
    in_place: bool | None = None,
    min_size: Quantity | None = None,
    max_size: Quantity | None = None,
    slices: int | None = None,
    channels: int = 1,
    group: int = 0,
) -> Export:
    """Write one group's part of a schedule as MSCCL XML, which is verified first.

    `runtime` is "azure", "microsoft" or "rccl". Allreduce, broadcast and reduce are in place by default. The
    sizes default to half and twice the schedule's. `slices` recuts each block into that many chunks, and
    `channels` is the fewest threadblocks that share one pair's traffic. A broadcast or reduce across
    hosts gets the `protocol` LL in place of Simple, with which it would hang.

    Raises `InputError`, with the limit and a way out, if the schedule does not fit the runtime.
    """
    require_apart(schedule, path)
    _known("to", to, ["msccl"])
    runtime, protocol = _known("runtime", runtime, RUNTIMES), _known("protocol", protocol, PROTOCOLS)
    given, given_cost = valid_schedule(schedule)
    problem, target = given.problem, RUNTIMES[runtime]
    require_whole("group", group, 0, len(problem.groups) - 1)
    require_whole("channels", channels, 1, target.channels)
    require_whole("slices", 1 if slices is None else slices, 1)
    sizes = _size_range(problem, min_size, max_size)
    in_place = problem.pattern.interchangeable if in_place is None else bool(in_place)
    schedule = _cut(given, given_cost, slices)
    require_room(schedule, group, runtime)
    hosts = {problem.network.hosts[node] for node in problem.groups[group].tolist()}
    asked, protocol = (
        protocol,
        "LL" if miscounted(Collective(problem.collective), protocol) and len(hosts) > 1 else protocol,
    )
    program = _program(schedule, group, target, protocol, in_place, channels, sizes)
    if why := misfit(program, target):
        raise InputError(f"the {runtime} runtime would refuse the file, as {why}. Export with --out-of-place")
    if passed := passed_limit(program, target):
        ways_out = "; or ".join(_ways_out(program, schedule, channels))
        raise InputError(f"the schedule does not fit the {runtime} runtime: {passed}. To fix it, {ways_out}")
    text = to_xml(program)
    try:
        verdict = judge(text)
    except InputError as error:
        remedy = way_out(schedule.slices)
        raise InputError(f"the schedule cannot be exported: {error}. To fix it, {remedy}") from None
    if not verdict:
        raise RuntimeError(f"a bug: the exported program is invalid: {verdict.reason}")
    write_text(path, text)
    blocks = max(len(gpu.blocks) for gpu in program.gpus)
    steps = max((len(block.steps) for gpu in program.gpus for block in gpu.blocks), default=0)
    notes = tuple(_notes(schedule, program, group))
    if protocol != asked:
        notes += (
            f"the protocol is LL, which carries half the bandwidth, since with Simple a {problem.collective} "
            "across hosts hangs in every runtime; --protocol LL128 is faster where the hardware allows it",
        )
    if slices is None and schedule.slices != given.slices:
        change = f"which changes the cost by {cost(schedule) / (given_cost or 1) - 1:+.1%}"
        notes += (f"its {given.slices:,} slices were rounded to {schedule.slices:,} (--slices), {change}",)
    counts = program.chunks, program.channels, blocks, steps
    return Export(runtime, in_place, *sizes, *counts, cost_as_sends(schedule), notes, protocol)


def _cut(schedule: Schedule, seconds: float, slices: int | None) -> Schedule:
    """Unless told otherwise, round slices that are fine only to express a few unequal shares."""
    require_cuttable(schedule)
    problem = schedule.problem
    coarse = 2 ** int(math.log2(_ROUNDED_CHUNKS / problem.pattern.buffer_blocks))
    if (
        slices is None
        and schedule.slices > coarse
        and len(piece_cuts(schedule)) <= coarse * problem.pattern.block_count
    ):
        rounded = sorted_by_journey(schedule, coarse)
        if cost(rounded) <= _ROUNDING_LOSS * seconds:
            return rounded
    require_offsets(problem, slices or schedule.slices)
    return sorted_by_journey(schedule, slices or schedule.slices)


def _program(
    schedule: Schedule,
    group: int,
    runtime: Runtime,
    protocol: str,
    in_place: bool,
    channels: int,
    sizes: tuple[int, int],
) -> Algo:
    problem, kind = schedule.problem, Collective(schedule.problem.collective)
    chunks, max_bytes = problem.pattern.buffer_blocks * schedule.slices, sizes[1] + (not runtime.inclusive)
    moves = Buffers(problem.pattern, schedule.slices, in_place).moves(
        messages(schedule, problem.groups[group])
    )
    gpus = deal(moves, problem.n, buffer_chunks(problem.pattern, chunks), channels, runtime.steps)
    channels = 1 + max((block.channel for gpu in gpus for block in gpu.blocks), default=0)
    attributes = {
        "name": f"synth_{kind}" + (f"_root{problem.root}" if kind.rooted else ""),
        "proto": protocol,
        "nchannels": channels,
        "nchunksperloop": chunks,
        "ngpus": problem.n,
        "coll": runtime.spelling(kind),
        "inplace": int(in_place),
        "outofplace": int(not in_place),
        "minBytes": sizes[0],
        "maxBytes": max_bytes,
    }
    header = {key: str(value) for key, value in attributes.items()}
    return Algo(header, kind, protocol, channels, chunks, [in_place], max_bytes, gpus)


def _ways_out(program: Algo, schedule: Schedule, channels: int) -> Iterator[str]:
    if channels > 1:
        yield "export with fewer --channels"
    for name, runtime in RUNTIMES.items():
        if not passed_limit(program, runtime):
            yield f"export with --runtime {name}"
    yield way_out(schedule.slices)


def _notes(schedule: Schedule, program: Algo, group: int) -> Iterator[str]:
    problem, chunks = schedule.problem, program.chunks
    if chunks & (chunks - 1):
        note = (
            f"the runtime silently passes over this file unless {chunks} divides the buffer's element count"
        )
        if (blocks := chunks // schedule.slices) & (blocks - 1) == 0:
            finer = min(2 ** (schedule.slices.bit_length() + 2), max(1, 1024 // blocks))
            note += f"; for powers of two, export with --slices {finer}"
        yield note
    if problem.collective.rooted:
        yield f"the runtime ignores a call's root: load this file only where it is always {problem.root}"
    if len(problem.groups) > 1:
        yield f"this is group {group} of {len(problem.groups)}; --group chooses another"
    if miscounted(Collective(problem.collective), program.protocol) and not any(problem.network.hosts):
        yield f"with Simple, a {problem.collective} works only within a host; across hosts use --protocol LL"
    if has_trees(schedule):
        yield (
            "MSCCL cannot use a switch's multicast or additions: each tree became separate sends, which "
            f"the cost counts. With the trees it was {format_time(cost(schedule))}; "
            "synthesize with --for msccl to plan without them"
        )


def _size_range(problem: Problem, least: Quantity | None, most: Quantity | None) -> tuple[int, int]:
    low = None if least is None else parse_size(least, "min size", zero=True)
    high = max(2 * problem.size, 2 * (low or 0)) if most is None else parse_size(most, "max size")
    low = min(problem.size, high) / 2 if low is None else low
    if low > high:
        raise InputError(f"min size: {quoted(least)} is above the max size, {quoted(most)}")
    if high > _MAX_BYTES:
        raise InputError(f"max size: {high:g} bytes is past the limit of 128 TiB; give a lower --max-size")
    return math.floor(low), math.ceil(high)


def _known(what: str, name: str, known: Collection[str]) -> str:
    for one in known:
        if one.lower() == str(name).strip().lower():
            return one
    raise InputError(f"{what}: {quoted(name)} is not one of {', '.join(known)}")
