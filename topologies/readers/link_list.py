"""Nodes and links described by labelled values, as the columns of a CSV file or a graph's attributes are."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache

from topologies.builder import NetworkBuilder
from topologies.readers import hostlist
from topologies.settings import Settings, truth, whole
from topologies.support.errors import InputError, quoted
from topologies.support.units import parse_bandwidth, parse_time

_END = "(?:node|device|name|id)?"
_LABELS = {
    "src_kind": "(?:src|source|from)_?(?:kind|type)",
    "dst_kind": "(?:dst|dest|destination|target|to)_?(?:kind|type)",
    "src": f"(?:src|source|from)_?{_END}|(?:node_?)?a|node_?1|u",
    "dst": f"(?:dst|dest|destination|target|to)_?{_END}|(?:node_?)?b|node_?2|v",
    "bandwidth": "(?:link_?)?(?:bandwidth|bw|speed|rate|capacity)",
    "latency": "(?:link_?)?(?:latency|delay)",
    "lanes": "lanes?|count|cables",
    "duplex": "duplex|bidirectional",
    "kind": "kind",
    **{key: key for key in ("host", "forwards", "multicast", "reduces")},
}
_SWITCH_NAME = re.compile(
    r"(?<![a-z])(?:(?:nv|pcie?|ib)?(?:switch|sw|leaf|spine)|tor|rail|edge|agg|aggregation|core|router)(?![a-z])",
    re.IGNORECASE,
)


@lru_cache(maxsize=1024)
def meaning(label: str) -> tuple[str, str]:
    """The field that a label names, or "", and the unit in it: `Speed (Gbps)` is bandwidth in Gbps."""
    words = re.sub(r"[-\s_()\[\]#]+", "_", unicodedata.normalize("NFKC", label[:100])).strip("_")
    for key, pattern in _LABELS.items():
        unit = "(?:_(?:in_)?(.+))?" if key in ("bandwidth", "latency") else "()"
        if match := re.fullmatch(f"(?:{pattern}){unit}", words, re.IGNORECASE):
            return key, re.sub("_(per_)?s(ec(ond)?)?$", "/s", match[1] or "")
    return "", ""


def add_nodes(builder: NetworkBuilder, settings: Settings, nodes: Mapping[str, Mapping[str, str]]) -> None:
    """Add nodes by their fields. Where none has a kind, the option or the names tell which are switches."""
    pattern = settings.get("switches")
    guess = pattern is None and not any("kind" in fields for fields in nodes.values())
    is_switch = _SWITCH_NAME.search if guess else hostlist.matcher(pattern or "")
    switches = []
    for name, fields in nodes.items():
        kind = "switch" if is_switch(name) else fields.get("kind", "rank").lower()
        forwards, multicast, reduces = (
            truth(fields.get(key, "no"), f"{key} of {quoted(name)}")
            for key in ("forwards", "multicast", "reduces")
        )
        if kind == "switch":
            builder.switch(name, multicast=multicast, reduces=reduces)
            switches.append(name)
        elif kind in ("rank", "gpu", "tpu", "host"):
            builder.rank(name, forwards=forwards, host=fields.get("host"))
        else:
            raise InputError(f"kind of {quoted(name)}: {quoted(kind)} is neither 'rank' nor 'switch'")
    if pattern and not switches:
        raise InputError(f"switches: {quoted(pattern)} matches no node")
    if guess:
        some = (
            f"{len(switches)} nodes, such as {switches[0]}, are switches by their names" if switches else ""
        )
        settings.assume(f"{some or 'every node is a rank'} (--switches)")
    if "forwards" not in settings.options and not any("forwards" in fields for fields in nodes.values()):
        settings.assume("ranks do not forward (--forwards)")


def add_link(
    builder: NetworkBuilder, settings: Settings, a: str, b: str, fields: Mapping[str, str], duplex: bool
) -> None:
    if "bandwidth" not in fields:
        bandwidth = settings.unstated_bandwidth("links with no stated bandwidth")
    elif (bandwidth := parse_bandwidth(fields["bandwidth"])) < 1e6:
        settings.assume(
            "a bandwidth with no unit is bytes a second; write 400Gbps, or a header bandwidth_Gbps"
        )
    if "latency" not in fields:
        latency = settings.unstated_latency()
    elif (latency := parse_time(fields["latency"], "latency")) >= 0.1:
        settings.assume("a latency with no unit is seconds; write 1us, or a header latency_us")
    lanes = whole(fields.get("lanes", "1"), "lanes")
    duplex = truth(fields["duplex"], "duplex") if "duplex" in fields else duplex
    builder.link(builder.numbers[a], builder.numbers[b], bandwidth, latency, lanes, duplex=duplex)
