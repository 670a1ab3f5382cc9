"""From the nodes and cables that an InfiniBand tool lists to a network."""

import re
from collections import Counter
from typing import NamedTuple

from topologies.builder import NetworkBuilder
from topologies.network import Network
from topologies.readers.hostlist import natural
from topologies.settings import Settings

LANE_GBPS = {
    **{"SDR": 2, "DDR": 4, "QDR": 8, "FDR10": 10, "FDR": 14.0625 * 64 / 66},
    **{"EDR": 25, "HDR": 50, "NDR": 100, "XDR": 200},
}
MAX_DESCRIPTION = 200  # a device holds 64 bytes, and a node name map may give more

_HOST = re.compile(r"(?!MT\d)([^\s,]+)(?:\s+(HCA[-\w]*|[a-z][-\w]*\d\w*))?")

End = tuple[str, int]  # a GUID and a port


class Subnet(NamedTuple):
    """The descriptions of switches and of adapters by GUID, and the rates read at each cable's ends."""

    switches: dict[str, str]
    adapters: dict[str, str]
    cables: dict[tuple[End, End], set[float]]

    def cable(self, a: End, b: End) -> set[float]:
        """The rates of a cable, which is added if it is new."""
        return self.cables.setdefault((min(a, b), max(a, b)), set())


def build(fabric: Subnet, settings: Settings, *, for_hosts: bool) -> Network:
    """The network with a rank for each adapter. `for_hosts` leaves out adapters of no known host."""
    switches, adapters, cables = fabric
    if sharp := [guid for guid, description in adapters.items() if "aggregation node" in description.lower()]:
        settings.assume(f"{len(sharp)} Aggregation Nodes (SHARP) are not hosts, and no switch reduces")
        for guid in sharp:
            del adapters[guid]
    named = _host_names(adapters)
    builder, numbers = NetworkBuilder(), {}
    for guid, (host, device) in sorted(named.items(), key=lambda item: [natural(name) for name in item[1]]):
        numbers[guid] = builder.rank(f"{host}/{device}" if device else host, host=host)
    if for_hosts and 0 < len(named) < len(adapters):
        settings.assume(f"{len(adapters) - len(named)} adapters whose description names no host are left out")
    else:
        numbers |= {guid: builder.rank(guid) for guid in adapters if guid not in named}
    if not for_hosts:
        settings.assume("each InfiniBand adapter is one rank (--host)")
    names = {guid: _switch_name(description) for guid, description in switches.items()}
    taken = Counter([*names.values(), *builder.numbers, ""])
    numbers |= {guid: builder.switch(name if taken[name] == 1 else guid) for guid, name in names.items()}
    latency, loops = settings.unstated_latency(), 0
    for ((a, _), (b, _)), rates in cables.items():
        if a == b:
            loops += 1
        elif a in numbers and b in numbers:
            rate = min(rates) if rates else settings.unstated_bandwidth("cables with no stated speed")
            builder.link(numbers[a], numbers[b], rate, latency)
    if loops:
        settings.assume(f"{loops} cables that loop back into their own switch are left out")
    if disputed := sum(len(rates) > 1 for rates in cables.values()):
        settings.assume(f"{disputed} cables whose ends report different speeds run at the slower one")
    return builder.build()


def _host_names(adapters: dict[str, str]) -> dict[str, tuple[str, str]]:
    """Host and device from descriptions like `node7 mlx5_0`. A name whose devices repeat is no host's."""
    parsed = {
        guid: (match[1], match[2] or "")
        for guid, text in adapters.items()
        if (match := _HOST.fullmatch(text))
    }
    shared = {host for (host, _), count in Counter(parsed.values()).items() if count > 1}
    return {guid: names for guid, names in parsed.items() if names[0] not in shared}


def _switch_name(description: str) -> str:
    """A managed switch describes itself as `MF0;name:model/U1`."""
    managed = re.fullmatch(r"MF\d+;([^:]+):[^/]*(?:/U1|(/.*))?", description)
    return re.sub(r"[\s,]+", "_", managed[1] + (managed[2] or "") if managed else description)
