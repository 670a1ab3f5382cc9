"""What the page's script reads: the network as JSON, and in it the transfers as gzipped JSON."""

import base64
import gzip
import json
from collections import Counter

import msgspec
import numpy as np

from synth.formats.report.faults import fault_marks, with_failed_links
from synth.formats.report.layout import layout
from synth.model.collective import Listed, Who
from synth.model.cost import step_costs, transfer_bytes
from synth.model.problem import Problem
from synth.model.schedule import Schedule
from topologies.network import Network
from topologies.support.compiled import Floats
from topologies.support.errors import InputError

MAX_ITEMS = 20_000_000
MAX_LINKS = 500_000
MAX_RANGES = 2_000_000  # beyond this, only the first chunks can be followed


def page_data(schedule: Schedule, prices: Floats) -> str:
    """JSON that is safe inside a script element."""
    problem, network = schedule.problem, schedule.problem.network
    for what, count, limit in (
        ("links", len(network.src), MAX_LINKS),
        ("transfers and hops", len(schedule.way) + len(schedule.ways.nodes), MAX_ITEMS),
    ):
        if count > limit:
            raise InputError(f"{count:,} {what} are past a report's limit of {limit:,}")
    drawn = with_failed_links(network)
    points, bends, stubs = layout(drawn)
    working = network.find_links(drawn.src, drawn.dst)  # -1 picks the zero that is appended
    followed = problem.pattern.block_count * schedule.slices
    if len(schedule.ranges) > MAX_RANGES:
        followed = max(int(np.partition(schedule.ranges[:, 0], MAX_RANGES)[MAX_RANGES]), 1)
    columns = {
        "isRank": network.is_rank,
        "x": points.real.round(5),
        "y": points.imag.round(5),
        "src": drawn.src,
        "dst": drawn.dst,
        "capacity": np.append(network.capacity, 0)[working],
        "latency": np.append(network.latency, 0)[working],
        "bend": bends,
        "stubX": stubs.real.round(5),
        "stubY": stubs.imag.round(5),
        "price": np.append(prices, 0)[working],
        "groups": problem.groups,
        "terms": step_costs(schedule),
    }
    data = {name: column.tolist() for name, column in columns.items()} | {
        "ids": network.ids,
        **_host_names(network),
        "faults": fault_marks(drawn),
        "kind": _kind(problem),
        "blocks": problem.pattern.block_count,
        "slices": schedule.slices,
        "launch": problem.costs.launch_time,
        "followed": followed,
        "transfers": _transfers(schedule, followed),
    }
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def _kind(problem: Problem) -> str:
    """How a block is chosen."""
    pattern, n = problem.pattern, problem.n
    if problem.collective is Listed.PATTERN:
        return "numbered"
    if pattern.block_count == 1:
        return "one"
    return "pairs" if pattern.held_by is Who.ROW else "ranks" if pattern.block_count == n else "numbered"


def _host_names(network: Network) -> dict[str, list[object]]:
    """The host of each GPU among several hosts, and how much of each id only repeats its host's name."""
    several = len(set(network.hosts) - {None}) > 1 and not network.forwards[network.ranks].any()
    ranks = Counter(network.hosts) if several else {}
    named = {host for host, count in ranks.items() if host and count > 1}
    heads = (name.partition("/") for name in network.ids)
    return {
        "hosts": [host if host in named else "" for host in network.hosts],
        "prefix": [len(head) + 1 if rest and head in named else 0 for head, _, rest in heads],
    }


def _transfers(schedule: Schedule, followed: int) -> str:
    """Runs are given by their lengths, and rising columns by their differences, which pack far better."""
    ways, kept = schedule.ways, schedule.ranges[:, 0] < followed
    ranges = schedule.ranges[kept]
    columns = {
        "stepLengths": np.diff(schedule.step_start),
        "wayLengths": np.diff(ways.way_start),
        "routeLengths": np.diff(ways.route_start),
        "nodes": ways.nodes,
        "wayChanges": np.diff(schedule.way, prepend=0),
        "reduces": schedule.reduces.astype(np.int8),
        "bytes": transfer_bytes(schedule),
        "rangeCounts": np.diff(np.append(0, np.cumsum(kept))[schedule.range_start]),
        "firstChanges": np.diff(ranges[:, 0], prepend=0),
        "rangeLengths": ranges[:, 1] - ranges[:, 0],
    }
    text = msgspec.json.encode({name: column.tolist() for name, column in columns.items()})
    return base64.b64encode(gzip.compress(text, compresslevel=4, mtime=0)).decode()
