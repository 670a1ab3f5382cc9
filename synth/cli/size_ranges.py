"""`synth schedule --size A..B`: the best schedule for each range of sizes."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from synth.cli.options import protect
from synth.cli.output import emit, progress, table
from synth.nccl.gain import gain_text

if TYPE_CHECKING:
    from synth.studies.size_ranges import SizeRange, SizeRanges, TextbookRange
    from topologies.network import Network


def protect_numbered(output: str) -> None:
    """Declare the files of all the ranges, before any input is read."""
    folder, name = os.path.split(output)
    protect(folder or ".", ("synth-schedule",), (_numbered(glob.escape(name), "[0-9]*"),))


def show(
    network: Network,
    collective: str,
    spec: dict[str, Any],
    *,
    as_json: bool,
    output: str | None,
    **search: Any,
) -> None:
    """Print the ranges. With `output`, write each one's schedule under that name with its number."""
    from synth.studies.size_ranges import size_ranges
    from topologies.support.errors import InputError

    spec = dict(spec)
    if spec.pop("sizes") is not None:
        raise InputError("--sizes gives a matrix of sizes, which cannot go with a range in --size")
    found = size_ranges(network, collective, **spec, **search, progress=progress())
    files = [output and _numbered(output, number) for number, _ in enumerate(found.ranges, 1)]
    for one, file in zip(found.ranges, files, strict=True):
        if file:
            one.result.schedule.save(file)
    record = {
        "ranges": list(map(_record, found.ranges, files)),
        "textbook": list(map(asdict, found.textbook)),
        "crossovers": list(map(asdict, found.crossovers)),
        "cut_short": found.cut_short,
    }
    emit(as_json, record, lambda: _summary(found, files))


def _numbered(output: str, number: int | str) -> str:
    """best.json.gz as best-1.json.gz."""
    path = Path(output)
    ending = "".join(path.suffixes[-2 if path.suffix.lower() == ".gz" else -1 :])
    return str(path.with_name(f"{path.name.removesuffix(ending)}-{number}{ending}"))


def _record(one: SizeRange, file: str | None) -> dict[str, Any]:
    record = {key: getattr(one, key) for key in ("start", "stop", "method", "fixed", "per_byte", "ratio")}
    result = one.result
    at_stop: dict[str, Any] = {
        "cost": result.cost,
        "bound": result.bound,
        "baselines": dict(result.baselines),
    }
    at_stop |= {"nccl": result.nccl and result.nccl._asdict(), "gain": result.gain}
    return record | {"steps": result.steps, "slices": result.schedule.slices, **at_stop, "file": file}


def _summary(found: SizeRanges, files: Sequence[str | None]) -> Iterator[str]:
    from topologies.support.units import format_size, format_time

    def sizes(one: SizeRange | TextbookRange) -> str:
        return f"{format_size(one.start)} to {format_size(one.stop)}"

    rows = [
        (
            *(sizes(one), one.method, one.result.steps, one.result.schedule.slices),
            f"{format_time(one.cost(one.start))} to {format_time(one.result.cost)}",
            *(f"{one.ratio:.3f}", file or ""),
        )
        for one, file in zip(found.ranges, files, strict=True)
    ]
    header = (
        "size",
        "best schedule, verified",
        "steps",
        "slices",
        "cost",
        "worst ratio",
        "file" if files[0] else "",
    )
    yield from table([header, *rows])
    gains = [
        (format_size(one.stop), format_time(nccl.seconds), nccl.algorithm, gain_text(one.result.gain))
        for one in found.ranges
        if (nccl := one.result.nccl) and one.result.gain
    ]
    if gains:
        yield ""
        yield from table([("size", "NCCL", "its algorithm", "gain over NCCL"), *gains])
    if found.textbook:
        usual = [(sizes(one), one.name, "{:.2f}× to {:.2f}×".format(*one.slowdown)) for one in found.textbook]
        yield ""
        yield from table([("size", "best textbook algorithm", "of ours"), *usual])
    yield "\nCrossovers, where a textbook algorithm is 1% from the best:" + (
        "" if found.crossovers else " none"
    )
    yield from table(
        (format_size(one.size), f"{one.baseline} {'falls behind' if one.falls_behind else 'catches up'}")
        for one in found.crossovers
    )
