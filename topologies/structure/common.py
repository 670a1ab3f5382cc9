"""What both searches for structure need."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from topologies.network import Network
from topologies.support.compiled import Ints

_Found = TypeVar("_Found")


def once_per_network(find: Callable[[Network], _Found]) -> Callable[[Network], _Found]:
    """Remember the answer for as long as the network lives."""
    known: WeakKeyDictionary[Network, _Found] = WeakKeyDictionary()

    @wraps(find)
    def remembered(network: Network) -> _Found:
        if network not in known:
            known[network] = find(network)
        return known[network]

    return remembered


def components(count: int, a: Ints, b: Ints) -> Ints:
    """For each of `count` items, the least item that the pairs (a, b) join it to."""
    least = np.arange(count)
    while (apart := a != b).any():
        a, b = a[apart], b[apart]
        np.minimum.at(least, np.maximum(a, b), np.minimum(a, b))
        while ((further := least[least]) != least).any():
            least = further
        a, b = least[a], least[b]
    return least


def renumbered(labels: Ints) -> Ints:
    """The classes of `labels`, numbered from 0 without gaps."""
    return np.unique(labels, return_inverse=True)[1]
