"""The InfiniBand fabric that `iblinkinfo` prints, in blocks or with --line, as in rdma-core's source."""

import re
from collections import defaultdict
from typing import NamedTuple

from topologies.builder import check_size
from topologies.readers.infiniband import LANE_GBPS, MAX_DESCRIPTION, Subnet
from topologies.settings import Settings
from topologies.support.errors import InputError, located, quoted
from topologies.support.units import counted

START = re.compile(r"\][^\S\n]{0,9}==\([^\n]{0,80}\)==>")

_HEADER = re.compile(r"\s*(?:(?:Switch|Router):?\s+0x(\w+)\s*(.*)|(CA|Router):\s*(.*)):\s*$", re.IGNORECASE)
_END = r"(\d{1,5})\s+(\d{1,4})\[[\s\d]*\]"
_NEAR = re.compile(rf'\s*(?:0x(\w+)\s+)?(?:"(.*)"\s+)?{_END}\s*==\((.*?)==>', re.IGNORECASE)
_FAR = re.compile(rf'\s*(?:0x\w+\s+)?{_END}\s*"(.*)"(.*)', re.IGNORECASE)
_SPEED = re.compile(r"\s*(1|2|4|8|12)X\s+([0-9]{1,4}(?:\.[0-9]+)?)\s*Gbps(\s*\(FDR10)?", re.IGNORECASE)
_SIGNALS = {
    2.5: "SDR",
    5: "DDR",
    10: "QDR",
    14.06: "FDR",
    25.78: "EDR",
    53.13: "HDR",
    106.25: "NDR",
    212.5: "XDR",
}


class _Node(NamedTuple):
    """What has a LID: a switch, or one port of an adapter."""

    guid: str
    description: str
    is_switch: bool | None  # None where no block says


def records(text: str, settings: Settings) -> Subnet:
    nodes: dict[int, _Node] = {}
    far_ends: dict[int, _Node] = {}
    ports: dict[int, set[int]] = defaultdict(set)
    cables, unread, inactive, degraded = [], [], set(), set()
    block: _Node | None = None
    for number, line in enumerate(text.split("\n"), 1):
        if header := _HEADER.match(line[:1000]):
            description = (header[2] or header[4] or "").strip()[:MAX_DESCRIPTION]
            block = _Node(header[1] or "", description, (header[3] or "").upper() != "CA")
        elif near := _NEAR.match(line[:1000]):
            lid, port, state = int(near[3]), int(near[4]), near[5].lower()
            if near[2] is not None:
                block = _Node(near[1] or "", near[2].strip()[:MAX_DESCRIPTION], None)
            elif block is None:
                raise InputError(f"line {number}: a port comes before any line of a Switch or CA")
            block = block._replace(guid=block.guid or near[1] or f"lid{lid}")
            far = _FAR.match(line[near.end() : 1000])
            if "active" not in state or (not far and "not available" in line.lower()):
                inactive |= set() if "down" in state else {(lid, port, number)}
            elif not far:
                raise InputError(f"line {number}: {quoted(line.strip())} lacks its far end: is it cut off?")
            else:
                ends = (lid, port), (int(far[1]), int(far[2]))
                with located(f"line {number}"):
                    cables.append((*ends, _rate(near[5])))
                far_ends[ends[1][0]] = _Node(f"lid{far[1]}", far[3].strip()[:MAX_DESCRIPTION], None)
                ports[ends[1][0]].add(ends[1][1])
                degraded |= {min(ends)} if "could be" in far[4].lower() else set()
            if lid and (block.is_switch is not False or "down" not in state):
                if nodes.setdefault(lid, block).guid != block.guid:
                    raise InputError(f"line {number}: two nodes have the LID {lid}; give one subnet")
                ports[lid].add(port)
            check_size(nodes=len(ports))
        elif block and line.strip():
            if "==" in line:
                raise InputError(f"line {number}: {quoted(line.strip())} is not a whole line of a port")
            unread.append((number, line))
    settings.passed_over(unread)
    if inactive:
        settings.assume(f"left out: {counted(len(inactive), 'port')} with a cable that is not Active")
    if degraded:
        settings.assume(f"{counted(len(degraded), 'cable')} that 'could be' faster kept the present speed")
    if unlisted := far_ends.keys() - nodes.keys():
        settings.assume(f"of {counted(len(unlisted), 'node')}, only the cables to listed nodes are known")
    fabric, names = Subnet({}, {}, {}), {}
    for lid, node in (far_ends | nodes).items():
        guessed = len(ports[lid]) > 1 or node.description.startswith("MF0;")
        is_switch = guessed if node.is_switch is None else node.is_switch
        names[lid] = f"{'S' if is_switch else 'H'}-{node.guid}"
        (fabric.switches if is_switch else fabric.adapters)[names[lid]] = node.description
    for (a, a_port), (b, b_port), rate in cables:
        if not (a and b):
            raise InputError("an Active port has the LID 0")
        fabric.cable((names[a], a_port), (names[b], b_port)).update([rate] if rate else [])
    return fabric


def _rate(state: str) -> float | None:
    """The data rate of a width and a lane's signalling rate, as in 4X 106.25 Gbps."""
    if not (speed := _SPEED.match(state)):
        return None
    known = (name for signal, name in _SIGNALS.items() if abs(float(speed[2]) / signal - 1) < 0.03)
    if not (name := "FDR10" if speed[3] else next(known, None)):
        raise InputError(f"{quoted(speed[2])} Gbps is not the signalling rate of an InfiniBand lane")
    return int(speed[1]) * LANE_GBPS[name] * 1e9 / 8
