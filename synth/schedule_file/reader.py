"""Read a schedule.

What cannot be held as a `Schedule` is bad input. Whether a schedule keeps the rules is for the verifier.
"""

from codecs import BOM_UTF8
from difflib import get_close_matches
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from synth.problem import Collective, Problem, pose
from synth.schedule import Schedule
from synth.schedule_file.steps import MAX_CHUNKS, read_steps
from topologies.compiled import Floats
from topologies.errors import InputError, located, quoted
from topologies.files import FilePath, parse_json, read_bytes
from topologies.json_format import from_dict
from topologies.network import Network

FORMAT, VERSION = "synth-schedule", 1
MAX_BYTES = 4 * 2**30

_POSED = ("size", "sizes", "root", "groups", "gamma", "overhead")
_KEYS = ("format", "version", "topology", "collective", "slices", "steps", "prices", *_POSED)


class _Price(msgspec.Struct, gc=False):
    src: str
    dst: str
    price: float


def load_schedule(path: FilePath) -> Schedule:
    """Read a synth-schedule file, which may be gzipped. `verify` says whether the schedule is valid."""
    return parse_schedule(read_bytes(path, MAX_BYTES), path)


def parse_schedule(content: bytes, where: FilePath) -> Schedule:
    """The schedule in a file's content. Errors begin with `where`."""
    fields = parse_json(content.removeprefix(BOM_UTF8), where, dict[str, Raw])
    with located(where):
        problem = _problem(fields)
        slices = _field(fields, "slices")
        if type(slices) is not int or slices < 1:
            raise InputError(f"slices: {quoted(slices)} is not a whole number from 1 up")
        if slices * problem.blocks > MAX_CHUNKS:
            raise InputError(f"slices: {quoted(slices)} makes more chunks than the limit of 10^18")
        prices = _field(fields, "prices", list[_Price] | None) if "prices" in fields else None
        columns = read_steps(problem.network, _field(fields, "steps", list[Raw]))
        return Schedule(
            problem, slices, *columns, None if prices is None else _prices(problem.network, prices)
        )


def _field(fields: dict[str, Raw], key: str, shape: Any = Any) -> Any:
    if key not in fields:
        raise InputError(f"the key {key!r} is missing")
    return parse_json(fields[key], key, shape)


def _problem(fields: dict[str, Raw]) -> Problem:
    if "format" in fields and (found := _field(fields, "format")) != FORMAT:
        raise InputError(f"format: {quoted(found)} is not {FORMAT!r}")
    # Further keys are allowed, but a misspelt one would let a default change the answer unseen.
    absent = [key for key in _KEYS if key not in fields]
    for key in fields:
        if key not in _KEYS and (meant := get_close_matches(key[:100].lower(), absent, 1, 0.8)):
            raise InputError(f"unknown key {quoted(key)}; did you mean {meant[0]!r}?")
    _field(fields, "format")
    if (version := _field(fields, "version")) != VERSION or isinstance(version, bool):
        raise InputError(f"version: this release reads version {VERSION}, not {quoted(version)}")
    kind = Collective.parse(_field(fields, "collective", str))
    needed = "sizes" if kind is Collective.ALLTOALLV else "size"
    posed = {key: _field(fields, key) for key in _POSED if key in fields or key == needed}
    return pose(from_dict(_field(fields, "topology"), "topology"), kind, **posed)


def _prices(network: Network, entries: list[_Price]) -> Floats:
    with located("prices"):
        ends = np.array([(network.node(entry.src), network.node(entry.dst)) for entry in entries], np.int64)
    prices = np.full(len(network.src), np.nan)
    for number, link in enumerate(network.find_links(*ends.reshape(-1, 2).T).tolist()):
        entry = entries[number]
        if link < 0 or prices[link] >= 0 or entry.price < 0:
            what = "does not exist" if link < 0 else "is priced twice"
            what = f"has the negative price {entry.price}" if entry.price < 0 else what
            raise InputError(
                f"prices[{number}]: the link from {quoted(entry.src)} to {quoted(entry.dst)} {what}"
            )
        prices[link] = entry.price
    return np.nan_to_num(prices)
