"""Copies of a network at several sites, joined by long and slow links."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING

import numpy as np

from topologies.builder import NetworkBuilder, check_size
from topologies.families.spec import Spec
from topologies.network import Medium, Network
from topologies.support.errors import InputError, quoted
from topologies.support.units import format_bandwidth, format_time

if TYPE_CHECKING:
    from topologies.support.compiled import Ints

OPTIONS = ("sites", "wan", "distance")
_FIBRE_SECONDS = 5e-6  # for a kilometre: light in glass
_RANKS_FOR_A_CABLE = 32


def at_sites(site: Network, border: Ints, spec: Spec) -> Network:
    """Each border node is linked to its twin at every other site, and they share `wan` equally."""
    if (count := spec.count("sites", 1)) == 1:
        if "sites" not in spec.options and (idle := spec.options.keys() & OPTIONS):
            raise InputError(f"{min(idle)} is for the links between sites: add sites=2")
        return site
    check_size(ranks=count * len(site.ranks), nodes=count * len(site.ids))
    check_size(links=count * (len(site.src) + (count - 1) * len(border)))
    builder, prefixes = NetworkBuilder(), [f"site{number}-" for number in range(count)]
    names = [prefix + name for prefix in prefixes for name in site.ids]
    hosts = [host and prefix + host for prefix in prefixes for host in site.hosts]
    twins = builder.copies(site, names, hosts)[:, border]
    wan = spec.rate("wan", len(site.ranks) * spec.bandwidth / _RANKS_FOR_A_CABLE)
    kilometres = _kilometres(spec.get("distance") or "100km")
    latency, share = spec.latency + kilometres * _FIBRE_SECONDS, wan / len(border)
    lanes = min(math.ceil(share / spec.bandwidth * (1 - 1e-9)), 1_000_000)
    a, b = np.triu_indices(count, 1)
    builder.links(twins[a], twins[b], share / lanes, latency, lanes, medium=Medium.LONG_HAUL)
    spec.assume(
        f"each pair of the {count} sites shares {format_bandwidth(wan)} (option wan) over {kilometres:g} km, "
        f"which take {format_time(latency)} (option distance)"
    )
    return builder.build()


def _kilometres(text: str) -> float:
    if not (match := re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]{1,9})?)\s*(km|m)", text.lower())):
        raise InputError(f"distance: {quoted(text)} must be a length with a unit, as in 80km or 500m")
    return float(match[1]) / (1000 if match[2] == "m" else 1)
