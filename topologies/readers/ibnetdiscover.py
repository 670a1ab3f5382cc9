"""The InfiniBand fabric that `ibnetdiscover` prints."""

import re

from topologies.builder import check_size
from topologies.readers.infiniband import LANE_GBPS, MAX_DESCRIPTION, Subnet
from topologies.settings import Settings
from topologies.support.errors import InputError, quoted
from topologies.support.pasted import line_starting

START = line_starting(r'(Switch|Ca|Hca|Rt)[^\S\n]+\d+[^\S\n]+"([^"\n]+)"(?:[^"\n]*"(.*)")?')

_PORT = re.compile(r'\s*\[([0-9]{1,4})\][^"]*"([^"]+)"\[([0-9]{1,4})\]')
_SPEED = re.compile(r"\b(1|2|4|8|12)x([A-Z]DR(?:10)?)\b", re.IGNORECASE)
_NO_HARDWARE = re.compile(r"\s*(?:$|#|\w+=|(?:Non-)?Chassis|Hostname)", re.IGNORECASE)


def records(text: str, settings: Settings) -> Subnet:
    fabric, guid, unread = Subnet({}, {}, {}), None, []
    for number, line in enumerate(text.split("\n"), 1):
        if record := START.match(line):
            guid = record[2]
            descriptions = fabric.switches if record[1].lower() in ("switch", "rt") else fabric.adapters
            descriptions[guid] = (record[3] or "").strip()[:MAX_DESCRIPTION]
            check_size(nodes=len(fabric.switches) + len(fabric.adapters))
        elif re.match(r"\s*\[[0-9]+\]", line):
            if not (port := _PORT.match(line)) or guid is None:
                raise InputError(f"line {number}: {quoted(line)} is not a whole port line of a Switch or Ca")
            rates = fabric.cable((guid, int(port[1])), (port[2], int(port[3])))
            if speed := _SPEED.search(line.rpartition('"')[2]):
                if speed[2].upper() not in LANE_GBPS:
                    raise InputError(f"line {number}: unknown speed {quoted(speed[0])}")
                rates.add(int(speed[1]) * LANE_GBPS[speed[2].upper()] * 1e9 / 8)
        elif guid and not _NO_HARDWARE.match(line):
            unread.append((number, line))
    settings.passed_over(unread)
    for ends in fabric.cables:
        for guid, _ in ends:
            if guid not in fabric.switches and guid not in fabric.adapters:
                raise InputError(
                    f"a cable leads to {quoted(guid)}, which has no record: is the file cut off?"
                )
    return fabric
