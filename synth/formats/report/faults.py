"""A network's faults, as the page draws and lists them."""

from collections import defaultdict
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from topologies.network import Fault, Network, renumbering

_MOST = 1000  # faults that are listed


class Mark(NamedTuple):
    """A fault's sentence, and its `sign` on the picture. `kind` is "failed", or "slow" for a link that works.

    It is drawn on the `links` of the network with its failed parts, or on its `node`, which is else -1.
    """

    text: str
    kind: str
    sign: str
    links: list[int]
    node: int = -1


def with_failed_parts(network: Network) -> Network:
    """The `network` with its failed nodes and links put back, so that it is drawn in its healthy shape.

    A link that is put back is like the slowest working one at its ends.
    """
    if not network.faults or not len(network.src):
        return network
    faults = network.faults[:_MOST]
    whole = _with_failed_nodes(network, faults)
    numbers = {name: number for number, name in enumerate(whole.ids)}
    ends = [fault.nodes for fault in faults if len(fault.nodes) == 2]
    ends += [(fault.nodes[0], other) for fault in faults if fault.lost for other in fault.lost.neighbours]
    known = {(numbers[a], numbers[b]) for a, b in ends if a != b and a in numbers and b in numbers}
    pairs = np.array(sorted(known | {(b, a) for a, b in known}), np.int32).reshape(-1, 2)
    gone = pairs[whole.find_links(*pairs.T) < 0]

    by_capacity = np.argsort(whole.capacity, kind="stable")
    slowest_place = np.full(len(whole.ids), len(by_capacity) - 1)
    np.minimum.at(slowest_place, whole.src[by_capacity], np.arange(len(by_capacity)))
    like = by_capacity[slowest_place[gone].min(axis=1)]
    src, dst = np.append(whole.src, gone[:, 0]), np.append(whole.dst, gone[:, 1])
    whole = replace(whole.with_links(np.append(np.arange(len(whole.src)), like)), src=src, dst=dst)
    return whole.with_links(np.lexsort((dst, src)))


def _with_failed_nodes(network: Network, faults: tuple[Fault, ...]) -> Network:
    """The `network` with each failed node back in its old place among the nodes, without links."""
    whole, ranks_forward = network, network.forwards[network.ranks].all()
    for (name, *_), _, lost in reversed(faults):
        if lost is None or name in whole.ids:
            continue
        at = min(max(lost.number, 0), len(whole.ids))
        whole = replace(
            whole,
            ids=(*whole.ids[:at], name, *whole.ids[at:]),
            hosts=(*whole.hosts[:at], lost.host, *whole.hosts[at:]),
            is_rank=np.insert(whole.is_rank, at, lost.is_rank),
            forwards=np.insert(whole.forwards, at, ranks_forward or not lost.is_rank),
            multicast=np.insert(whole.multicast, at, False),
            reduces=np.insert(whole.reduces, at, False),
        )
    number = renumbering(network, whole).astype(np.int32)
    return replace(whole, src=number[network.src], dst=number[network.dst])


def fault_marks(network: Network, whole: Network) -> list[Mark]:
    """A mark for each failed node and each damaged link of `network`, in the numbers of `whole`."""
    places: dict[frozenset[str], list[Fault]] = defaultdict(list)
    for fault in network.faults[:_MOST]:
        places[frozenset(fault.nodes)].append(fault)
    drawn, marks = set(whole.ids), []
    for names, faults in places.items():
        if not names <= drawn:  # the file does not tell where a failed node was
            marks.append(Mark(str(faults[0]), "failed", "", []))
        elif len(names) == 1:
            node = whole.node(faults[0].nodes[0])
            links = np.flatnonzero((whole.src == node) | (whole.dst == node)).tolist()
            marks.append(Mark(str(faults[0]), "failed", "failed", links, node))
        else:
            marks.append(_link_mark(network, whole, faults))
    if (more := len(network.faults) - _MOST) > 0:
        marks.append(Mark(f"and {more:,} more", "failed", "", []))
    return marks


def _link_mark(network: Network, whole: Network, faults: list[Fault]) -> Mark:
    """What remains of one link after all its `faults`."""
    a, b = faults[0].nodes
    links, failed = _links(whole, a, b), sum(fault.kept is None for fault in faults)
    working = _links(network, a, b) if a in network.ids and b in network.ids else []
    if not working:
        text = f"all {failed} lanes between {a} and {b} have failed" if failed > 1 else str(Fault((a, b)))
        return Mark(text, "failed", "failed", links) if failed else Mark(str(faults[0]), "slow", "", links)
    texts, signs = [], []
    if failed:
        left = int(network.lanes[working[0]])
        signs.append(f"{left} of {left + failed} lanes")
        texts.append(f"the link between {a} and {b} has {signs[0]} left")
    if shares := [fault.kept for fault in faults if fault.kept is not None]:
        signs.append(f"slow: {100 * prod(shares):.3g}%")
        texts.append(str(Fault((a, b), prod(shares))))
    return Mark("; ".join(texts), "slow", ", ".join(signs), links)


def _links(network: Network, a: str, b: str) -> list[int]:
    """The links between two nodes, by their ids."""
    ends = np.array([network.node(a), network.node(b)])
    return [link for link in network.find_links(ends, ends[::-1]).tolist() if link >= 0]
