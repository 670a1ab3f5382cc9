"""Slurm's topology.yaml, for the tree and block plugins, as its manual page describes it."""

from collections.abc import Iterator
from typing import Any

from topologies.readers import yaml_text
from topologies.readers.slurm_conf import Entry
from topologies.settings import Settings
from topologies.support.errors import InputError, located, quoted
from topologies.support.fields import Fields
from topologies.support.pasted import line_starting

START = line_starting(r"-[^\S\n]+(?:topology|cluster_default|tree|block)[^\S\n]*:")

_KINDS = ("tree", "block", "flat", "ring", "torus3d")
_KEYS = ("topology", "cluster_default", "enable_one_node_select", *_KINDS)
_AS_IN_CONF = {"switch": "switchname", "children": "switches", "block": "blockname", "nodes": "nodes"}
_MAX_CHARACTERS = 2**20


def entries(text: str, start: int, settings: Settings) -> Iterator[Entry]:
    """The lines of the topology.conf that says the same as the cluster's default topology."""
    listed = yaml_text.parse(text, start, _MAX_CHARACTERS)
    if not isinstance(listed, list):
        raise InputError("expected a list of topologies, each beginning with '- topology: NAME'")
    topology = _chosen([_fields(item, _KEYS).table for item in listed], settings)
    kind = "tree" if "tree" in topology else "block"
    with located(f"{kind} of topology {quoted(topology.get('topology', ''))}"):
        plugin = _fields(topology[kind], ("switches",) if kind == "tree" else ("blocks", "block_sizes"))
        members = plugin.of(list, "switches" if kind == "tree" else "blocks")
    if sizes := plugin.table.get("block_sizes"):
        yield "block_sizes", {"blocksizes": _joined(sizes)}
    keys = ("switch", "children", "nodes") if kind == "tree" else ("block", "nodes")
    for number, member in enumerate(members, 1):
        with located(place := f"{keys[0]} {number}"):
            fields = _fields(member, keys)
            fields.of(str, keys[0])  # it is required
            entry = {_AS_IN_CONF[key]: _joined(value) for key, value in fields.table.items()}
        yield place, entry


def _fields(table: object, known: tuple[str, ...]) -> Fields:
    return Fields(
        {key.lower(): value for key, value in table.items()} if isinstance(table, dict) else table, known
    )


def _chosen(topologies: list[dict[str, Any]], settings: Settings) -> dict[str, Any]:
    usable = [topology for topology in topologies if "tree" in topology or "block" in topology]
    if not usable:
        raise InputError(
            "no topology is a tree or has blocks. A flat one lists no hosts, and for a ring or a torus3d "
            "there are the built-in networks ring and torus"
        )
    default = [
        topology for topology in usable if str(topology.get("cluster_default")).lower() in ("true", "yes")
    ]
    chosen = (default or usable)[0]
    if others := [quoted(topology.get("topology", "")) for topology in topologies if topology is not chosen]:
        why = "the cluster's default" if default else "the first with switches or blocks"
        settings.assume(
            f"the topology is {quoted(chosen.get('topology', ''))}, {why}; left out: {', '.join(others[:8])}"
        )
    return chosen


def _joined(value: object) -> str:
    """A host list, which may be written as a YAML list."""
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise InputError(f"{quoted(value)} is not a list of names, as in node[01-04]")
    return ",".join(str(item) for item in items if item not in ("null", "~"))
