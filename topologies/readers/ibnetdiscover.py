"""The InfiniBand fabric that `ibnetdiscover` prints."""

import re
from collections import Counter

from topologies.builder import Builder, check_size
from topologies.errors import InputError, quoted
from topologies.network import Network
from topologies.pasted import line_starting
from topologies.readers.hostlist import natural
from topologies.settings import Settings

START = line_starting(r'(Switch|Ca|Hca|Rt)[^\S\n]+\d+[^\S\n]+"([^"\n]+)"(?:[^"\n]*"(.*)")?')

_PORT = re.compile(r'\s*\[([0-9]{1,4})\][^"]*"([^"]+)"\[([0-9]{1,4})\]')
_SPEED = re.compile(r"\b(1|2|4|8|12)x([A-Z]DR(?:10)?)\b", re.IGNORECASE)
_LANE_GBPS = {
    **{"SDR": 2, "DDR": 4, "QDR": 8, "FDR10": 10, "FDR": 14.0625 * 64 / 66},
    **{"EDR": 25, "HDR": 50, "NDR": 100, "XDR": 200},
}
_HOST = re.compile(r"(?!MT\d)([^\s,]+)(?:\s+(HCA[-\w]*|[a-z][-\w]*\d\w*))?")
_MAX_DESCRIPTION = 200  # a device holds 64 bytes, and a node name map may give more

End = tuple[str, int]


def read(text: str, settings: Settings, *, for_hosts: bool) -> Network:
    """The fabric, with a rank for each adapter. `for_hosts` leaves out adapters of no known host."""
    switches, adapters, cables = _records(text)
    if sharp := [guid for guid, description in adapters.items() if "aggregation node" in description.lower()]:
        settings.assume(f"{len(sharp)} Aggregation Nodes (SHARP) are not hosts, and no switch reduces")
        for guid in sharp:
            del adapters[guid]
    named = _host_names(adapters)
    builder, numbers = Builder(), {}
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
        loops += a == b
        if a != b and a in numbers and b in numbers:
            rate = min(rates) if rates else settings.unstated_bandwidth("cables with no stated speed")
            builder.link(numbers[a], numbers[b], rate, latency)
    if loops:
        settings.assume(f"{loops} cables that loop back into their own switch are left out")
    if disputed := sum(len(rates) > 1 for rates in cables.values()):
        settings.assume(f"{disputed} cables whose ends report different speeds run at the slower one")
    return builder.build()


def _records(text: str) -> tuple[dict[str, str], dict[str, str], dict[tuple[End, End], set[float]]]:
    """The descriptions of switches and of adapters by GUID, and the rates read at each cable's ends."""
    switches: dict[str, str] = {}
    adapters: dict[str, str] = {}
    cables: dict[tuple[End, End], set[float]] = {}
    guid = None
    for number, line in enumerate(text.split("\n"), 1):
        if record := START.match(line):
            guid = record[2]
            descriptions = switches if record[1].lower() in ("switch", "rt") else adapters
            descriptions[guid] = (record[3] or "").strip()[:_MAX_DESCRIPTION]
            check_size(nodes=len(switches) + len(adapters))
        elif re.match(r"\s*\[[0-9]+\]", line):
            if not (port := _PORT.match(line)) or guid is None:
                raise InputError(f"line {number}: {quoted(line)} is not a whole port line of a Switch or Ca")
            near, far = (guid, int(port[1])), (port[2], int(port[3]))
            rates = cables.setdefault((min(near, far), max(near, far)), set())
            if speed := _SPEED.search(line.rpartition('"')[2]):
                if speed[2].upper() not in _LANE_GBPS:
                    raise InputError(f"line {number}: unknown speed {quoted(speed[0])}")
                rates.add(int(speed[1]) * _LANE_GBPS[speed[2].upper()] * 1e9 / 8)
    for ends in cables:
        for guid, _ in ends:
            if guid not in switches and guid not in adapters:
                raise InputError(
                    f"a cable leads to {quoted(guid)}, which has no record: is the file cut off?"
                )
    return switches, adapters, cables


def _host_names(adapters: dict[str, str]) -> dict[str, tuple[str, str]]:
    """Host and device from descriptions like `node7 mlx5_0`. A name whose devices repeat is no host's."""
    found = {
        guid: (match[1], match[2] or "")
        for guid, text in adapters.items()
        if (match := _HOST.fullmatch(text))
    }
    shared = {host for (host, _), count in Counter(found.values()).items() if count > 1}
    return {guid: names for guid, names in found.items() if names[0] not in shared}


def _switch_name(description: str) -> str:
    """A managed switch describes itself as `MF0;name:model/U1`."""
    managed = re.fullmatch(r"MF\d+;([^:]+):[^/]*(?:/U1|(/.*))?", description)
    return re.sub(r"[\s,]+", "_", managed[1] + (managed[2] or "") if managed else description)
