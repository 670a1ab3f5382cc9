"""A network's failed and slow links, as the page draws and lists them."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np

from topologies.network import Fault, Network
from topologies.support.errors import InputError

_MOST = 1000  # that are listed


def with_failed_links(network: Network) -> Network:
    """The network with each link that has lost all its lanes put back, like the slowest one at its ends."""
    pairs = {ends for fault in network.faults[:_MOST] for ends in _directions(network, fault)}
    src, dst = np.array(sorted(pairs), np.int32).reshape(-1, 2).T
    gone = network.find_links(src, dst) < 0
    if not gone.any() or not len(network.src):
        return network
    like = [
        np.where(np.isin(network.src, ends), network.capacity, np.inf).argmin()
        for ends in zip(src[gone], dst[gone], strict=True)
    ]
    whole = network.with_links(np.append(np.arange(len(network.src)), like))
    whole = replace(whole, src=np.append(network.src, src[gone]), dst=np.append(network.dst, dst[gone]))
    return whole.with_links(np.lexsort((whole.dst, whole.src)))


def fault_marks(network: Network) -> list[dict[str, object]]:
    """Each fault's sentence, its sign on the picture, and its links in a network that has them all."""
    marks: list[dict[str, object]] = []
    for fault, count in Counter(network.faults[:_MOST]).items():
        links = network.find_links(*np.array(_directions(network, fault), np.int32).reshape(-1, 2).T)
        kind = "failed" if fault.kept is None else "slow"
        sign = "failed" if fault.kept is None else f"slow: {100 * fault.kept:.3g}%"
        text = str(fault) + (f" ({count} times)" if count > 1 else "")
        marks.append({"text": text, "kind": kind, "sign": sign, "links": links[links >= 0].tolist()})
    if (more := len(network.faults) - _MOST) > 0:
        marks.append({"text": f"and {more:,} more", "kind": "failed", "links": []})
    return marks


def _directions(network: Network, fault: Fault) -> list[tuple[int, int]]:
    """None for a failed node, or a link that has since lost one of its ends."""
    with suppress(InputError):
        if len(ends := [network.node(name) for name in fault.nodes]) == 2 and ends[0] != ends[1]:
            return [(ends[0], ends[1]), (ends[1], ends[0])]
    return []
