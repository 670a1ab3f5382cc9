"""The lower bound that link prices prove. It takes shortest paths and spanning trees, and no solver."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from synth.checks.certificate.coupling import with_coupling
from synth.checks.certificate.coupling.node_sets import NodeSets
from synth.checks.certificate.separate import Terms, four_terms
from synth.model.problem import Problem
from topologies.network import Network
from topologies.support.compiled import Floats
from topologies.support.errors import InputError, located, quoted


class Price(msgspec.Struct, gc=False):
    """One link's price, as files have it."""

    src: str
    dst: str
    price: float


@dataclass(frozen=True, eq=False)
class LinkPrices:
    """The certificate of a lower bound: a finite price of 0 or more for each link of the network.

    With `node_sets`, it also proves the coupling term.
    """

    prices: Floats
    node_sets: NodeSets | None = None

    @classmethod
    def read(cls, network: Network, entries: Sequence[Price]) -> LinkPrices:
        """The prices of a file's `entries` on `network`. A link that is left out is free."""
        with located("prices"):
            ends = np.array(
                [(network.node(entry.src), network.node(entry.dst)) for entry in entries], np.int64
            )
        prices = np.full(len(network.src), np.nan)
        for number, link in enumerate(network.find_links(*ends.reshape(-1, 2).T).tolist()):
            entry = entries[number]
            if link < 0 or prices[link] >= 0 or entry.price < 0:
                what = "does not exist" if link < 0 else "is priced twice"
                what = f"has the negative price {entry.price}" if entry.price < 0 else what
                where = f"the link from {quoted(entry.src)} to {quoted(entry.dst)}"
                raise InputError(f"prices[{number}]: {where} {what}")
            prices[link] = entry.price
        return cls(np.nan_to_num(prices))

    def by_link(self, network: Network) -> dict[tuple[str, str], float]:
        """The price of each link that has one, by the ids of its sender and receiver."""
        priced = np.flatnonzero(self.prices)
        columns = (column[priced].tolist() for column in (network.src, network.dst, self.prices))
        return {(network.ids[src], network.ids[dst]): price for src, dst, price in zip(*columns, strict=True)}

    def entries(self, network: Network) -> list[dict[str, object]]:
        """The prices as files have them."""
        return [{"src": a, "dst": b, "price": price} for (a, b), price in self.by_link(network).items()]

    def bound(self, problem: Problem) -> float:
        """The seconds that the certificate proves for `problem`, computed anew."""
        return float(terms(problem, self.prices, self.node_sets).total)

    def fields(self, problem: Problem) -> dict[str, object]:
        """The keys that the certificate adds to the file of a schedule of `problem`."""
        return {"bound": self.bound(problem)} | self.record(problem.network)

    def record(self, network: Network) -> dict[str, object]:
        """The certificate as files have it."""
        record: dict[str, object] = {"prices": self.entries(network)}
        return record if self.node_sets is None else record | {"coupling": self.node_sets.entry(network)}


def terms(problem: Problem, prices: Floats, node_sets: NodeSets | None = None) -> Terms:
    """The seconds of each term of the bound that the link `prices` and `node_sets` prove for `problem`."""
    return with_coupling(problem, four_terms(problem, prices), prices, node_sets)
