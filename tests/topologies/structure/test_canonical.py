import numpy as np

from topologies import load
from topologies.structure.canonical import reordered


def test_a_reordered_network_keeps_all_that_is_known_of_each_link():
    def links(network):
        values = zip(network.bandwidth, network.latency, network.lanes, network.medium, strict=True)
        ends = ((network.ids[a], network.ids[b]) for a, b in zip(network.src, network.dst, strict=True))
        return dict(zip(ends, values, strict=True))

    network = load("clos:16,radix=8,host=dgx-h100")
    assert len(set(network.medium)) > 1
    order = np.random.default_rng(0).permutation(len(network.ids))
    assert links(reordered(network, order)) == links(network)
