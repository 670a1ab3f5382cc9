"""The network and the demands as the compiled passes see them, and the scratch memory of one tree.

A copy spreads from its holders on *side* 0. A sum gathers at a root on side 1, which is spreading backwards
in time on the reversed network, and then spreads on side 0. On either side, *slot* 0 is the start and slot s
the s-th step. A *vector* has a cost for each slot.
"""

from typing import Any, NamedTuple

import numpy as np

from solvers.negotiation.simd import WIDTH
from topologies.support.compiled import Bools, Floats, Ints

NEVER = np.float32(1e20)
ROOT, DETACHED, ABSENT = -1, -2, -3  # in place of a parent


class Graph(NamedTuple):
    """The network, as seen from each side of a tree.

    The links `link[side, start[side, v]:start[side, v + 1]]` lead from node v towards the root. A route's
    *tier* is the sum of its links' `rise`, up to `tiers - 1`, and stands for its latency. No route is above
    the tier `cap`. `depth[g, p, q]` is the fewest routes within that cap from position p of group g to
    position q.
    """

    start: Ints
    link: Ints
    upper: Ints  # [side, link]: the end that is nearer to the root
    rise: Ints
    forwards: Bools
    forks: Bools  # [side, node]: a switch tree may branch here
    group: Ints
    position: Ints
    reducer: Ints  # by node, the row of the price table or -1
    first_tier: int  # the row of tier 0
    tiers: int
    cap: int
    depth: Ints


class SteinerDemands(NamedTuple):
    """The data that must move. Blocks with the same holders and wanters are one demand.

    Demand d has the nodes `ends[first[k, d]:first[k, d + 1]]`: holders for k = 0, and wanters for k = 1. It
    is a sum if `adds[d]`, and otherwise a copy. `amount[d]` is its size in the price table's chunks.
    """

    first: Ints
    ends: Ints
    adds: Bools
    amount: Floats


class Tree(NamedTuple):
    """The tree of one demand. Its *items* are its ranks, and the switches at which it forks.

    Each side has `room` items: one for each node, and then the forks. An item gets the data from its parent
    over `route[item, :length[item]]`, no later than in slot `limit`. A fork's children share its slot.
    """

    room: int
    steps: int
    node: Ints
    parent: Ints
    child: Ints  # the first, or -1
    sibling: Ints
    next_fork: Ints  # from a switch to its forks, one after another
    route: Ints
    length: Ints
    tier: Ints
    pays: Bools  # the parent adds what this item sends
    needed: Bools
    limit: Ints
    slot: Ints
    order: Ints
    stack: Ints
    roots: Ints  # their number, then the items
    edge: Floats  # the route's cost
    below: Floats  # the subtree's cost, by the item's slot
    message: Floats  # the least of `edge` plus `below`, by the parent's slot
    regret: Floats  # what the whole tree costs more than it must, by the item's slot
    offer: Floats  # the least regret, by the slot of a new child
    known: Ints  # the `clock` at which `regret` and `offer` were worked out
    clock: Ints  # the number of the present search, and the work so far
    gate: Floats  # a vector of zeros and one of `NEVER`, from which masks are loaded
    valid: Floats  # `NEVER` in the slots that are no steps
    spare: Floats  # room to shift a vector, and three more


class Labels(NamedTuple):
    """By node and layer: what it costs from there to the item that is being attached.

    Layer k is within a route whose rest is of tier k or less. The last layer is a stop at a rank.
    """

    cost: Floats
    touched: Ints
    queue: Ints
    queued: Bools
    path: Ints
    stops: Bools


def scratch(graph: Graph, steps: int) -> tuple[Tree, Labels]:
    """The memory in which a pass builds one tree after another, for a plan of `steps` steps."""
    nodes, width = len(graph.group), (steps // WIDTH + 1) * WIDTH
    room, states = nodes + graph.depth.shape[1] + 1, nodes * (graph.tiers + 1)

    def ints(value: int = -1) -> Ints:
        return np.full(2 * room + 1, value, np.int64)

    node, slots = ints(), np.arange(width)
    node[: 2 * room] = np.tile(np.arange(room), 2)
    numbers = "child", "sibling", "next_fork", "length", "tier", "slot", "order", "stack", "roots", "known"
    columns: dict[str, Any] = {name: ints() for name in numbers}
    columns |= {name: np.zeros(2 * room, np.bool_) for name in ("pays", "needed")}
    columns |= {
        name: np.empty((2 * room, width), np.float32)
        for name in ("edge", "below", "message", "regret", "offer")
    }
    tree = Tree(
        room,
        steps,
        node=node,
        parent=ints(ABSENT),
        route=np.empty((2 * room, nodes), np.int32),
        limit=ints(steps),
        clock=np.zeros(2, np.int64),
        gate=np.repeat(np.array([0, NEVER], np.float32), width),
        valid=np.where((slots > 0) & (slots <= steps), 0, NEVER).astype(np.float32),
        spare=np.full((5, width), NEVER, np.float32),
        **columns,
    )
    labels = Labels(
        np.empty((states, width), np.float32),
        np.full(nodes, -1, np.int64),
        np.empty(states + 1, np.int64),
        np.zeros(states, np.bool_),
        np.empty(4 * nodes, np.int64),
        np.empty(4 * nodes, np.bool_),
    )
    return tree, labels
