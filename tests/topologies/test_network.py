import networkx
import pytest
from hypothesis import given

from tests.dumps import assumed, cables, counts, direct_lanes
from tests.networks import networks
from topologies import InputError, from_networkx, load, to_networkx
from topologies.json_format import to_dict


def test_a_link_failure_takes_one_lane_both_ways_and_leaves_the_original():
    whole = load("ring:2")
    less = whole.without_link("r1", "r0")
    assert less.lanes.tolist() == [1, 1] and whole.lanes.tolist() == [2, 2]
    assert less.split() is None and less.without_link("r0", "r1").split() == ("r0", "r1")


def test_a_node_failure_takes_its_links():
    whole = load("rail:2x2")
    for name in ("r1", "rail0"):
        less = whole.without_node(name)
        assert cables(less) == {ends: values for ends, values in cables(whole).items() if name not in ends}
    assert whole.without_node("r1").hosts[:3] == ("host0", "host1", "host1")


def test_a_slow_link_keeps_a_fraction_both_ways():
    links = cables(load("ring:3").with_slow_link("r0", "r1", 0.25))
    assert [links[ends][1] for ends in (("r0", "r1"), ("r1", "r0"), ("r1", "r2"))] == [12.5e9, 12.5e9, 5e10]


def test_failures_that_cannot_be():
    ring = load("ring:4")
    with pytest.raises(InputError, match="no link between 'r0' and 'r2'"):
        ring.without_link("r0", "r2")
    with pytest.raises(InputError, match="unknown node 'R1'; did you mean 'r1'"):
        ring.without_node("R1")
    for fraction in (0, -1, 2, float("nan")):
        with pytest.raises(InputError, match="fraction"):
            ring.with_slow_link("r0", "r1", fraction)


@given(networks())
def test_through_networkx_and_back(network):
    assert to_dict(from_networkx(to_networkx(network))) == to_dict(network)


def test_a_bare_graph_gets_the_defaults_as_assumptions():
    network = from_networkx(networkx.grid_2d_graph(2, 3), latency="2us")
    assert counts(network) == (6, 0, 7) and cables(network)["0_0", "0_1"] == (1, 5e10, 2e-6)
    assert assumed(network, "no stated bandwidth: 50 GB/s") and assumed(network, "ranks do not forward")


def test_parallel_edges_are_lanes():
    assert direct_lanes(from_networkx(networkx.MultiGraph([(0, 1), (1, 0), (1, 2)]))) == {"01": 2, "12": 1}


def test_a_bad_graph():
    with pytest.raises(InputError, match="the edge from 0 to 1: bandwidth: '-3'"):
        from_networkx(networkx.Graph([(0, 1, {"bandwidth": -3})]))
    with pytest.raises(InputError, match="two nodes have the id '1'"):
        from_networkx(networkx.Graph([(1, "1")]))
