"""A schedule as tasks for the event loop.

A transfer is handed to the network (`overhead`, then `step_time`), crosses its links, and is added (`gamma`).
It crosses them as one flow, or as one flow a link where nodes store the whole message. With T transfers and
S steps, tasks 0:T hand over, T:2T add, 2T:2T + S + 1 are the barriers, and the rest are flows. The resources
are the links, then each node's sending, then each node's adding. Nothing starts before `launch_time`.
"""

import numpy as np

from synth.model.cost import transfer_bytes
from synth.model.schedule import Schedule
from synth.simulator.dependencies import dependencies
from synth.simulator.flows import Tasks, run
from synth.simulator.traffic import WayLinks, ends, hops, run_numbers, runs
from topologies.support.compiled import Bools, Floats, Ints, offsets
from topologies.support.errors import InputError

MAX_HOPS = 20_000_000
MAX_TRACED = 2_000_000
_GRAIN = 1e-3  # of the time that the busiest link works in an average step


def require_within_limit(schedule: Schedule, *, traced: bool) -> None:
    ways = schedule.ways
    if traced and len(schedule.way) > MAX_TRACED:
        raise InputError(f"trace: {len(schedule.way):,} transfers are past the limit of {MAX_TRACED:,}")
    count = int((np.diff(ways.route_start[ways.way_start]) - np.diff(ways.way_start))[schedule.way].sum())
    if count > MAX_HOPS:
        raise InputError(f"the transfers cross {count:,} links, past the simulator's limit of {MAX_HOPS:,}")


def timeline(schedule: Schedule, packet: float, barrier: bool) -> tuple[Floats, Floats]:
    """When each transfer starts and ends. A node stores `packet` bytes before it forwards: 0 cuts through."""
    tasks, first_flow = _tasks(schedule, packet, barrier)
    began, done = run(tasks)
    count, problem = len(schedule.way), schedule.problem
    left = np.minimum.reduceat(began, first_flow)
    starts = began[:count] if problem.costs.overhead or problem.costs.step_time else left
    return starts + problem.costs.launch_time, done[count : 2 * count] + problem.costs.launch_time


def _tasks(schedule: Schedule, packet: float, barrier: bool) -> tuple[Tasks, Ints]:
    """The tasks, and each transfer's first flow."""
    problem, network = schedule.problem, schedule.problem.network
    count, steps, links, nodes = len(schedule.way), len(schedule), len(network.src), len(network.ids)
    size, table = transfer_bytes(schedule), hops(schedule)
    trees = np.diff(schedule.ways.way_start)[schedule.way] > 1
    on_links = size / np.where(trees, problem.costs.tree_efficiency, 1)
    stored = (size <= packet) & (packet > 0)
    hop_start, places = runs(table.start, schedule.way)
    crossed, hop_transfer = table.links[places], run_numbers(hop_start)
    opens = stored[hop_transfer]
    opens[hop_start[:-1]] = True
    first_hop = np.flatnonzero(opens)
    transfer = hop_transfer[first_hop]

    send, add, gate = np.arange(count), count + np.arange(count), 2 * count + np.arange(steps + 1)
    flow = gate[-1] + 1 + np.arange(len(transfer))
    first_flow = gate[-1] + 1 + np.searchsorted(transfer, send)
    edges = [(transfer, flow), (flow, add[transfer]), _hop_order(schedule, table, send[stored], first_flow)]
    if barrier:
        step = run_numbers(schedule.step_start)
        edges += [(gate[step], send), (add, gate[step + 1]), (gate[:-1], gate[1:])]
        queue = np.concatenate([send, add, gate, flow])
    else:
        earlier, later, sends = dependencies(schedule)
        edges.append((add[earlier], np.where(sends, later, add[later])))
        leader = _first_on_connection(schedule, table, stored)
        queue = np.concatenate([leader, add, gate, flow + (first_flow[leader] - first_flow)[transfer]])

    (sender_start, senders), (receiver_start, receivers) = ends(schedule)
    whole_way = _way_delays(schedule, table, packet if packet < np.inf else 0.0)[schedule.way[transfer]]
    idle = np.zeros(steps + 1, np.int64)
    use_counts = [np.diff(sender_start), np.diff(receiver_start), idle, np.diff(first_hop, append=len(opens))]
    amounts = [
        np.full(count, problem.costs.overhead),
        problem.costs.busy_seconds(added_bytes=np.where(schedule.reduces, size, 0.0)),
        idle,
        on_links[transfer],
    ]
    delay = np.where(stored[transfer], network.latency[crossed[first_hop]], whole_way)
    busy = np.bincount(crossed, on_links[hop_transfer], links) / network.capacity
    tasks = Tasks(
        amount=np.concatenate(amounts),
        delay=np.concatenate([np.full(count, problem.costs.step_time), np.zeros(count + steps + 1), delay]),
        queue=queue,
        use_start=offsets(np.concatenate(use_counts)),
        uses=np.concatenate([links + senders, links + nodes + receivers, crossed]),
        before=np.concatenate([before for before, _ in edges]),
        after=np.concatenate([after for _, after in edges]),
        capacity=np.append(network.capacity, np.ones(2 * nodes)),
        grain=_GRAIN * float(busy.max(initial=0.0)) / max(steps, 1),
    )
    return tasks, first_flow


def _way_delays(schedule: Schedule, table: WayLinks, packet: float) -> Floats:
    """The latency of each way's longest route, with one packet's time on every link of it but the slowest."""
    network, first = schedule.problem.network, schedule.ways.route_start[:-1]
    first = first - np.arange(len(first))
    links = table.links[table.place]
    storing = packet / network.capacity[links]
    filling = np.add.reduceat(storing, first) - np.maximum.reduceat(storing, first)
    routes = np.add.reduceat(network.latency[links], first) + filling
    return np.maximum.reduceat(routes, schedule.ways.way_start[:-1])


def _hop_order(schedule: Schedule, table: WayLinks, transfers: Ints, first_flow: Ints) -> tuple[Ints, Ints]:
    """The pairs of flows, one link each, that follow one another on a route of these transfers."""
    joints = np.flatnonzero(table.route[:-1] == table.route[1:])
    joint_start = np.searchsorted(table.route[joints], schedule.ways.way_start)
    way = schedule.way[transfers]
    start, chosen = runs(joint_start, way)
    shift = (first_flow[transfers] - table.start[way])[run_numbers(start)]
    return table.place[joints[chosen]] + shift, table.place[joints[chosen] + 1] + shift


def _first_on_connection(schedule: Schedule, table: WayLinks, stored: Bools) -> Ints:
    """For each transfer, the first one with the same flows. Those of one step are separate connections."""
    tags = np.random.default_rng(0).integers(0, 2**64, len(schedule.problem.network.src), np.uint64)
    _, path = np.unique(np.add.reduceat(tags[table.links], table.start[:-1]), return_inverse=True)
    path = 2 * path[schedule.way] + stored
    key = path * len(schedule) + run_numbers(schedule.step_start)
    order = np.argsort(key, kind="stable")
    repeat = np.empty_like(order)
    repeat[order] = np.arange(len(key)) - np.searchsorted(key[order], key[order])
    _, first, connection = np.unique(path * len(key) + repeat, return_index=True, return_inverse=True)
    return first[connection]
