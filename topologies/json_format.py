"""Write the synth-topology JSON format. `topologies.readers.synth_json` reads it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from topologies.support.files import FilePath, write_text

if TYPE_CHECKING:
    from topologies.network import Network

FORMAT = "synth-topology"
MEDIA = ("", "board", "scale-up", "copper", "optics", "long-haul")  # by `Medium`


def save(network: Network, path: FilePath) -> None:
    """Write a network with one node or link on each line."""
    record = to_dict(network, parts=True)
    nodes, links = (
        ",\n  ".join(msgspec.json.format(msgspec.json.encode(row), indent=0).decode() for row in record[key])
        for key in ("nodes", "links")
    )
    head = f'"format": "{FORMAT}", "version": 1'
    if network.accelerator:
        head += f', "accelerator": "{network.accelerator}"'
    write_text(path, f'{{{head},\n "nodes": [\n  {nodes}],\n "links": [\n  {links}]}}\n')


def to_dict(network: Network, *, parts: bool = False) -> dict[str, Any]:
    """The JSON object, without default values. A link that equals its reverse is written once.

    With `parts`, it has the accelerator and the links' media, on which no schedule's cost depends.
    """
    media = network.medium if parts else np.zeros(len(network.src), np.int8)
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
    back = network.reverse_link
    values = (network.bandwidth, network.latency, network.lanes, media)
    duplex = np.all([back >= 0, *(column == column[back] for column in values)], axis=0)
    kept = ~duplex | (network.src < network.dst)
    columns = (column[kept].tolist() for column in (network.src, network.dst, *values, duplex))
    links = [
        {"src": ids[src], "dst": ids[dst], "bandwidth": bandwidth, "latency": latency}
        | ({"lanes": lanes} if lanes > 1 else {})
        | ({"medium": MEDIA[medium]} if medium else {})
        | ({} if both else {"duplex": False})
        for src, dst, bandwidth, latency, lanes, medium, both in zip(*columns, strict=True)
    ]
    accelerator = {"accelerator": network.accelerator} if parts and network.accelerator else {}
    return {"format": FORMAT, "version": 1, **accelerator, "nodes": nodes, "links": links}
