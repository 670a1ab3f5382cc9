"""The network YAML of ASTRA-sim's analytical backend."""

import math
from collections.abc import Callable

import numpy as np

from topologies.builder import NetworkBuilder, check_size
from topologies.network import Network
from topologies.readers import yaml_text
from topologies.settings import Settings, whole
from topologies.support.errors import InputError, quoted, suggestion
from topologies.support.pasted import line_starting
from topologies.support.units import parse_bandwidth, parse_time

START = line_starting(r"(?:topology|npus_count)[^\S\n]*:")

_KEYS = ("topology", "npus_count", "bandwidth", "latency")
_FIRST_KEY = line_starting(r"\w+ *:\s")
_MAX_CHARACTERS = 65_536


def read(text: str, settings: Settings) -> Network:
    """Each dimension joins the ranks that differ in it alone, and the first varies fastest."""
    fields = _fields(text)
    kinds = [kind.lower() for kind in fields["topology"]]
    sides = [whole(count, "npus_count") for count in fields["npus_count"]]
    rates = [_quantity(value, "bandwidth", "GiB/s", parse_bandwidth) for value in fields["bandwidth"]]
    latencies = [_quantity(value, "latency", "ns", parse_time) for value in fields["latency"]]
    forwards = any(kind == "ring" and side > 2 for kind, side in zip(kinds, sides, strict=True))
    check_size(ranks=min(math.prod(sides), 10**18))
    builder = NetworkBuilder()
    ranks = builder.ranks(math.prod(sides), forwards=forwards)
    stride = 1
    for axis, (kind, side, rate, latency) in enumerate(zip(kinds, sides, rates, latencies, strict=True)):
        groups = ranks.reshape(-1, side, stride).transpose(0, 2, 1).reshape(-1, side)
        stride *= side
        if kind == "switch":
            builder.links(groups, builder.switches(f"switch{axis}.", len(groups))[:, None], rate, latency)
        elif kind == "ring" and side > 2:
            builder.links(groups, np.roll(groups, 1, axis=1), rate, latency)
        elif kind in ("ring", "fullyconnected"):
            check_size(links=len(ranks) * (side - 1))
            a, b = np.triu_indices(side, 1)
            builder.links(groups[:, a], groups[:, b], rate, latency)
        else:
            raise InputError(
                f"topology: {quoted(fields['topology'][axis])} is not Ring, Switch or FullyConnected"
            )
    settings.assume("as in ASTRA-sim, GB/s is 2^30 bytes a second, and a Ring of 2 is one link")
    if "forwards" not in settings.options:
        settings.assume("ranks forward, as in a torus" if forwards else "ranks do not forward (--forwards)")
    return builder.build()


def _quantity(value: str, key: str, unit: str, parse: Callable[[str, str], float]) -> float:
    try:
        return parse(f"{float(value)}{unit}", key)
    except ValueError:
        raise InputError(f"{key}: {quoted(value)} must be a positive, finite number of {unit}") from None


def _fields(text: str) -> dict[str, list[str]]:
    record = yaml_text.parse(
        text, first.start() if (first := _FIRST_KEY.search(text)) else 0, _MAX_CHARACTERS
    )
    if not isinstance(record, dict):
        raise InputError(f"expected the keys {', '.join(_KEYS)}")
    fields = {key.lower(): [value] if isinstance(value, str) else value for key, value in record.items()}
    for key in fields:
        if key not in _KEYS:
            raise InputError(f"unknown key {quoted(key)}{suggestion(key, _KEYS)}")
    for key in _KEYS:
        if key not in fields:
            raise InputError(f"the key {key!r} is missing")
        values = fields[key]
        if not isinstance(values, list) or not values or not all(isinstance(value, str) for value in values):
            raise InputError(f"{key}: {quoted(values)} is not a list with one value for each dimension")
        if len(values) != len(fields["topology"]):
            raise InputError(
                f"{key}: {quoted(values)} does not match the {len(fields['topology'])} dimensions of topology"
            )
    return fields
