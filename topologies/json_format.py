"""The synth-topology JSON format."""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec
import numpy as np

from topologies.builder import Builder, check_size
from topologies.errors import InputError, located, quoted, suggestion
from topologies.files import FilePath, decode_json, write_text
from topologies.network import MAX_LINKS, MAX_NODES, Network
from topologies.units import parse_bandwidth, parse_time

FORMAT = "synth-topology"
_NODE_KEYS = ("id", "kind", "forwards", "host", "multicast", "reduces")
_LINK_KEYS = ("src", "dst", "bandwidth", "latency", "lanes", "duplex")


def save(network: Network, path: FilePath) -> None:
    """Write a network with one node or link on each line."""
    record = to_dict(network)
    nodes, links = (
        ",\n  ".join(msgspec.json.format(msgspec.json.encode(row), indent=0).decode() for row in record[key])
        for key in ("nodes", "links")
    )
    head = f'"format": "{FORMAT}", "version": 1'
    write_text(path, f'{{{head},\n "nodes": [\n  {nodes}],\n "links": [\n  {links}]}}\n')


def to_dict(network: Network) -> dict[str, Any]:
    """The JSON object, without default values. A link that equals its reverse is written once."""
    ids = network.ids
    nodes: list[dict[str, Any]] = []
    for v, name in enumerate(ids):
        extras = {
            "forwards": bool(network.forwards[v] and network.is_rank[v]),
            "host": network.hosts[v],
            "multicast": bool(network.multicast[v]),
            "reduces": bool(network.reduces[v]),
        }
        kind = "rank" if network.is_rank[v] else "switch"
        nodes.append({"id": name, "kind": kind} | {key: value for key, value in extras.items() if value})
    back = network.find_links(network.dst, network.src)
    values = (network.bandwidth, network.latency, network.lanes)
    duplex = np.all([back >= 0, *(column == column[back] for column in values)], axis=0)
    kept = ~duplex | (network.src < network.dst)
    columns = (column[kept].tolist() for column in (network.src, network.dst, *values, duplex))
    links = [
        {"src": ids[src], "dst": ids[dst], "bandwidth": bandwidth, "latency": latency}
        | ({"lanes": lanes} if lanes > 1 else {})
        | ({} if both else {"duplex": False})
        for src, dst, bandwidth, latency, lanes, both in zip(*columns, strict=True)
    ]
    return {"format": FORMAT, "version": 1, "nodes": nodes, "links": links}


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
    required = ("format", "version", "nodes", "links")
    _check_keys(record, required, (*required, "name", "description"))
    if record["version"] != 1 or record["version"] is True:
        raise InputError(
            f"version: {quoted(record['version'])} is not 1, the version that this release reads"
        )
    for key in ("nodes", "links"):
        if not isinstance(record[key], list):
            raise InputError(f"{key}: expected a list, found {quoted(record[key])}")
    check_size(nodes=len(record["nodes"]), links=len(record["links"]))
    builder = Builder()
    for key, add in (("nodes", _add_node), ("links", _add_link)):
        for number, fields in enumerate(record[key]):
            try:
                add(builder, fields)
            except InputError as error:
                raise InputError(f"{key}[{number}]: {error}") from None
    return builder.build(parallel=False)


def _add_node(builder: Builder, fields: Mapping[str, Any]) -> None:
    _check_keys(fields, _NODE_KEYS[:2], _NODE_KEYS)
    forwards, multicast, reduces = (_flag(fields, key, False) for key in ("forwards", "multicast", "reduces"))
    host = fields.get("host")
    if not isinstance(host, str | None):
        raise InputError(f"host: {quoted(host)} must be text")
    if fields["kind"] == "switch":
        builder.switch(fields["id"], multicast=multicast, reduces=reduces)
    elif fields["kind"] != "rank":
        raise InputError(f"kind: {quoted(fields['kind'])} is neither 'rank' nor 'switch'")
    elif multicast or reduces:
        raise InputError(f"multicast and reduces are for switches, and {quoted(fields['id'])} is a rank")
    else:
        builder.rank(fields["id"], forwards=forwards, host=host or None)


def _add_link(builder: Builder, fields: Mapping[str, Any]) -> None:
    _check_keys(fields, _LINK_KEYS[:4], _LINK_KEYS)
    lanes = fields.get("lanes", 1)
    if type(lanes) not in (int, float) or lanes < 1 or lanes % 1:
        raise InputError(f"lanes: {quoted(lanes)} must be a whole number, 1 or more")
    builder.link(
        builder.number(fields["src"]),
        builder.number(fields["dst"]),
        parse_bandwidth(fields["bandwidth"]),
        parse_time(fields["latency"], "latency"),
        int(lanes),
        duplex=_flag(fields, "duplex", True),
    )


def _check_keys(fields: Any, required: Collection[str], known: Collection[str]) -> None:
    if not isinstance(fields, dict):
        raise InputError(f"expected an object with {', '.join(required)}; found {quoted(fields)}")
    for key in fields:
        if key not in known:
            hint = suggestion(str(key), known) or f"; the keys are {', '.join(known)}"
            raise InputError(f"unknown key {quoted(key)}{hint}")
    for key in required:
        if key not in fields:
            raise InputError(f"the key {key!r} is missing")


def _flag(fields: Mapping[str, Any], key: str, default: bool) -> bool:
    value = fields.get(key, default)
    if not isinstance(value, bool):
        raise InputError(f"{key}: {quoted(value)} must be true or false")
    return value
