"""Read a schedule one step at a time, so that only its columns stay in memory.

What cannot be held as a `Schedule` is bad input. Whether a schedule keeps the rules is for the verifier.
"""

from array import array
from codecs import BOM_UTF8
from difflib import get_close_matches
from itertools import chain
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Raw

from synth.problem import Collective, Problem, pose
from synth.schedule import Schedule, Ways
from topologies.compiled import Floats, offsets
from topologies.errors import InputError, located, quoted
from topologies.files import FilePath, parse_json, read_bytes
from topologies.json_format import from_dict
from topologies.network import Network

FORMAT, VERSION = "synth-schedule", 1
MAX_BYTES = 4 * 2**30
MAX_CHUNKS = 2**62

_POSED = ("size", "sizes", "root", "groups", "gamma", "overhead")
_KEYS = ("format", "version", "topology", "collective", "slices", "steps", "prices", *_POSED)
_Chunk = Annotated[int, msgspec.Meta(ge=-MAX_CHUNKS, le=MAX_CHUNKS)]


class _Transfer(msgspec.Struct, gc=False):
    op: Literal["copy", "reduce"]
    chunks: list[tuple[_Chunk, _Chunk]]
    route: Raw = Raw()
    routes: Raw = Raw()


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
            raise InputError(f"slices: {quoted(slices)} makes more chunks than the limit of 2^62")
        prices = _field(fields, "prices", list[_Price] | None) if "prices" in fields else None
        columns = _steps(problem.network, _field(fields, "steps", list[Raw]))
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


def _steps(network: Network, steps: list[Raw]) -> tuple[Any, ...]:
    """The columns of a schedule, from `ways` to `ranges`."""
    ways = _WayTable(network)
    per_step, way, reduces, per_transfer, ranges = array("q"), array("i"), array("b"), array("q"), array("q")
    for number, text in enumerate(steps):
        step = _transfers(text, number)
        per_step.append(len(step))
        try:
            for transfer in step:
                way.append(ways.number(transfer))
        except InputError as error:
            raise InputError(f"step {number}, transfer {len(way) - len(reduces)}: {error}") from None
        reduces.extend([transfer.op == "reduce" for transfer in step])
        per_transfer.extend([len(transfer.chunks) for transfer in step])
        ranges.extend(chain.from_iterable(chain.from_iterable(transfer.chunks for transfer in step)))
    return (
        Ways(offsets(np.asarray(ways.routes)), offsets(np.asarray(ways.lengths)), np.asarray(ways.nodes)),
        offsets(np.asarray(per_step)),
        np.asarray(way),
        np.asarray(reduces).view(np.bool_),
        offsets(np.asarray(per_transfer)),
        np.frombuffer(ranges, np.int64).reshape(-1, 2),
    )


def _transfers(text: Raw, step: int) -> list[_Transfer]:
    try:
        return parse_json(text, f"step {step}", list[_Transfer])
    except InputError:
        for number, one in enumerate(parse_json(text, f"step {step}", list[Raw])):
            try:
                parse_json(one, f"step {step}, transfer {number}", _Transfer)
            except InputError as error:
                raise InputError(f"{error}, in {_shown(one)}") from None
        raise


def _shown(text: Raw) -> str:
    return quoted(" ".join(bytes(text)[:1000].decode(errors="replace").split()), 120)


class _WayTable:
    """Numbers the ways of a file. The text of each is decoded once."""

    def __init__(self, network: Network) -> None:
        self.routes, self.lengths, self.nodes = array("q"), array("q"), array("i")
        self._network = network
        self._node = {name: number for number, name in enumerate(network.ids)}
        self._known: dict[bytes, int] = {}

    def number(self, transfer: _Transfer) -> int:
        route, routes = transfer.route, transfer.routes
        if bool(route) == bool(routes):
            raise InputError("it needs one of the keys 'route' and 'routes', and not both")
        text = b"[%b]" % route if route else bytes(routes)
        way = self._known.get(text)
        if way is None:
            self._add(text, transfer)
            way = self._known[text] = len(self._known)
        return way

    def _add(self, text: bytes, transfer: _Transfer) -> None:
        try:
            routes = _ROUTES.decode(text)
        except (msgspec.DecodeError, UnicodeDecodeError):
            if transfer.route:
                raise InputError(f"route: {_shown(transfer.route)} is not a list of node ids") from None
            raise InputError(
                f"routes: {_shown(transfer.routes)} is not a list of lists of node ids"
            ) from None
        self.routes.append(len(routes))
        for route in routes:
            self.lengths.append(len(route))
            try:
                self.nodes.extend(map(self._node.__getitem__, route))
            except KeyError as unknown:
                self._network.node(unknown.args[0])  # raises the error that names it


_ROUTES = msgspec.json.Decoder(list[list[str]])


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
