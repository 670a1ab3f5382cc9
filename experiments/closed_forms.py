"""Can the closed forms for tori and fat trees be reached? One row for each network and collective.

    python experiments/closed_forms.py [--time-limit SECONDS] [WORD ...]

With words, only the networks whose names contain one of them. Times are in blocks per link bandwidth.
"""

import argparse
from collections.abc import Iterator

from measure import print_table

import synth
import topologies
from synth.studies.frontier.points import fraction

TORI = "torus:3x3", "torus:4x4", "torus:5x5", "torus:6x6", "torus:3x3x3", "torus:4x4x4", "torus:5x5x5"
FAT_TREES = "fattree:4", "fattree:6"
COLLECTIVES = "allreduce", "allgather", "alltoall"
HEADER = (
    *("network", "collective", "formula", "proved bound", "best schedule", "steps"),
    *("bandwidth term reached", "latency term reached", "whole bound attainable"),
)


def networks() -> Iterator[tuple[str, topologies.Network]]:
    """Each network whole, and without one link of each kind that leaves it connected."""
    for name in TORI:
        whole = topologies.load(name)
        yield name, whole
        yield f"{name}, link down", whole.without_link("r0", "r1")
    for name in FAT_TREES:
        whole = topologies.load(name)
        yield name, whole
        _, edge, aggregation, core = _way_up(whole)
        yield f"{name}, edge link down", whole.without_link(edge, aggregation)
        yield f"{name}, core link down", whole.without_link(aggregation, core)


def _way_up(network: topologies.Network) -> list[str]:
    """A rank and one switch of each tier above it."""
    tiers = [set(network.ranks.tolist())]
    way = [min(tiers[0])]
    links = list(zip(network.src.tolist(), network.dst.tolist(), strict=True))
    for _ in range(3):
        tiers.append({b for a, b in links if a in tiers[-1]}.difference(*tiers))
        way.append(next(b for a, b in links if a == way[-1] and b in tiers[-1]))
    return [network.ids[node] for node in way]


def row(name: str, network: topologies.Network, collective: str, time_limit: float) -> tuple[object, ...]:
    found = synth.frontier(network, collective, time_limit=time_limit)
    best, bound = found.points[-1], found.bound
    times = bound.closed_form, bound.terms.bandwidth, best.bandwidth
    return (
        name,
        collective,
        *("none" if seconds is None else fraction(seconds / found.block_seconds) for seconds in times),
        best.steps,
        found.bandwidth_attained,
        found.latency_attained,
        found.attainable,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--time-limit", type=float, default=50, help="seconds for each row")
    given = parser.parse_args()
    chosen = [pair for pair in networks() if not given.words or any(word in pair[0] for word in given.words)]
    print_table(HEADER, (row(*pair, kind, given.time_limit) for pair in chosen for kind in COLLECTIVES))


if __name__ == "__main__":
    main()
