"""A run against a network's bound, and the network scaled to what the run measured."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from synth.bounds import Bound
from synth.bounds.bottleneck import priced_links
from synth.model.cluster import Cluster
from synth.nccl.ceiling import cut_seconds
from synth.nccl.fitting.result import Fit
from synth.nccl.model.programs import bus_factor
from topologies.network import Network
from topologies.support.compiled import Ints


def without_in_switch(network: Network) -> Network:
    """The network with switches that only forward."""
    never = np.zeros(len(network.ids), bool)
    return replace(network, multicast=never, reduces=never)


def compared(found: Fit, prove: Callable[[bool], Bound], notes: list[str]) -> Fit:
    """The fit with its bounds. `prove` gives that of the largest size, with or without in-switch operations.

    One proof serves all sizes, as each term is constant or grows with size. Hardware overlaps the terms of
    the cost, so only each term alone is sure to bound it.
    """
    proof = prove(True)
    size, terms, network = found.points[-1].size, proof.terms, proof.problem.network
    moved = bus_factor(found.collective, found.ranks) * size
    ceiling = plain = moved / terms.bandwidth
    if network.multicast.any() or network.reduces.any():
        plain = min(ceiling, moved / prove(False).terms.bandwidth)
    fixed, per_byte = max(terms.latency, _runtime(proof)), max(terms.bandwidth, terms.reduction) / size
    return replace(
        found,
        points=tuple(point._replace(bound=max(fixed, per_byte * point.size)) for point in found.points),
        ceiling=ceiling,
        plain_ceiling=plain,
        bottleneck=priced_links(proof.problem, proof.prices, terms.bandwidth),
        scaled=_calibrated(found, proof, moved, notes),
    )


def compared_by_cuts(found: Fit, cluster: Cluster, groups: Ints, root: int) -> Fit:
    """The same with the quick ceiling of the GPUs' and hosts' links, for very large runs or many."""
    plain = Cluster(without_in_switch(cluster.network))
    per_byte, plain_per_byte = (cut_seconds(one, found.collective, groups, root) for one in (cluster, plain))
    factor = bus_factor(found.collective, found.ranks)
    return replace(
        found,
        points=tuple(point._replace(bound=per_byte * point.size) for point in found.points),
        ceiling=factor / per_byte,
        plain_ceiling=factor / plain_per_byte,
        bottleneck="the links of the GPUs and of the hosts; the uplinks were not examined",
    )


def _runtime(proof: Bound) -> float:
    """The least that a runtime takes for its messages, one step and the launch."""
    return proof.terms.overhead + proof.problem.costs.step_time + proof.problem.costs.launch_time


def _ceiling(proof: Bound) -> float:
    """Hardware overlaps the terms of the cost, so only the bandwidth term alone is sure to bound it."""
    return proof.problem.bus_factor * proof.problem.size / proof.terms.bandwidth


def _calibrated(found: Fit, proof: Bound, moved: float, notes: list[str]) -> Network | None:
    """The network whose four terms give the fitted line. One factor scales bandwidths, another latencies."""
    problem, terms = proof.problem, proof.terms
    if found.busbw is None:
        return None
    if (on_links := moved / found.busbw - terms.reduction) <= 0:
        notes.append("gamma alone takes longer than the run, so a calibrated network needs --gamma 0")
        return None
    network, latency = problem.network, problem.network.latency
    if found.latency is not None and terms.latency:
        latency = latency * max(found.latency - _runtime(proof), 0) / terms.latency
    elif found.latency is not None:
        notes.append("the network has no latency to scale, so the calibrated one has none either")
    bandwidth = network.bandwidth * terms.bandwidth / on_links
    return replace(network, bandwidth=bandwidth, latency=latency, name=f"{network.name}, calibrated")
