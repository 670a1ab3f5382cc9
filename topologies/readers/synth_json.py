"""Read the synth-topology JSON format."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from topologies.accelerators import ACCELERATORS
from topologies.builder import NetworkBuilder, check_size
from topologies.json_format import FORMAT, MEDIA
from topologies.network import MAX_LINKS, MAX_NODES, Network
from topologies.support.errors import InputError, located, quoted
from topologies.support.fields import Fields
from topologies.support.files import FilePath, decode_json
from topologies.support.units import parse_bandwidth, parse_time

_NODE_KEYS = ("id", "kind", "forwards", "host", "multicast", "reduces")
_LINK_KEYS = ("src", "dst", "bandwidth", "latency", "lanes", "duplex", "medium")


def from_dict(record: Any, where: FilePath) -> Network:
    """The network of a decoded JSON object. Messages start with `where`."""
    with located(where):
        return _parse(record)


def read(text: str) -> Network:
    """The network of a JSON text."""
    room = MAX_NODES + MAX_LINKS
    if text.count("{") + text.count("[") > room or text.count(",") > room * len(_LINK_KEYS):
        raise InputError(f"past the limit of {MAX_NODES:,} nodes and {MAX_LINKS:,} links")
    return _parse(decode_json(text))


def _parse(record: Any) -> Network:
    if isinstance(record, dict) and record.get("format", FORMAT) != FORMAT:
        raise InputError(f"format: expected {FORMAT!r}, found {quoted(record['format'])}")
    file = Fields(record, ("format", "version", "nodes", "links", "name", "description", "accelerator"))
    file.get("format")  # it is required
    if (version := file.get("version")) != 1 or version is True:
        raise InputError(f"version: {quoted(version)} is not 1, the version that this release reads")
    check_size(nodes=len(file.of(list, "nodes")), links=len(file.of(list, "links")))
    builder = NetworkBuilder()
    for key, add, known in ("nodes", _add_node, _NODE_KEYS), ("links", _add_link, _LINK_KEYS):
        for number, entry in enumerate(record[key]):
            try:
                add(builder, Fields(entry, known))
            except InputError as error:
                raise InputError(f"{key}[{number}]: {error}") from None
    return replace(
        builder.build(parallel=False), accelerator=_word(file, "accelerator", ACCELERATORS) or None
    )


def _word(table: Fields, key: str, known: Collection[str]) -> str:
    """One of the known words, in any letter case, or "" if there is none."""
    if table.table.get(key) is None:
        return ""
    if (word := table.of(str, key).strip().lower()) and word not in known:
        raise InputError(f"{key}: {quoted(table.get(key))} is not one of {', '.join(filter(None, known))}")
    return word


def _add_node(builder: NetworkBuilder, node: Fields) -> None:
    name, kind, host = node.get("id"), node.get("kind"), node.table.get("host")
    forwards, multicast, reduces = (node.of(bool, key, False) for key in ("forwards", "multicast", "reduces"))
    if not isinstance(host, str | None):
        raise InputError(f"host: {quoted(host)} must be text")
    if kind == "switch":
        builder.switch(name, multicast=multicast, reduces=reduces)
    elif kind != "rank":
        raise InputError(f"kind: {quoted(kind)} is neither 'rank' nor 'switch'")
    elif multicast or reduces:
        raise InputError(f"multicast and reduces are for switches, and {quoted(name)} is a rank")
    else:
        builder.rank(name, forwards=forwards, host=host or None)


def _add_link(builder: NetworkBuilder, link: Fields) -> None:
    builder.link(
        builder.number(link.get("src")),
        builder.number(link.get("dst")),
        parse_bandwidth(link.get("bandwidth")),
        parse_time(link.get("latency"), "latency"),
        link.whole("lanes", 1),
        duplex=link.of(bool, "duplex", True),
        medium=MEDIA.index(_word(link, "medium", MEDIA)),
    )
