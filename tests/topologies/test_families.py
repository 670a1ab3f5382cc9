import networkx
import numpy as np
import pytest

from tests.dumps import assumed, cables, counts, direct_lanes, neighbours, speeds
from topologies import InputError, load, to_networkx
from topologies.families.catalog import FAMILIES


@pytest.mark.parametrize("name", FAMILIES)
def test_every_listed_example_is_connected_and_duplex(name):
    network = load(f"{name}:{FAMILIES[name].example}")
    links = cables(network)
    assert network.split() is None
    assert all(links[b, a] == values for (a, b), values in links.items())
    assert [network.ids[node] for node in network.ranks] == [f"r{i}" for i in range(len(network.ranks))]


@pytest.mark.parametrize(
    ("text", "expected", "diameter"),
    [
        ("ring:8", (8, 0, 8), 4),
        ("mesh:3x4", (12, 0, 17), 5),
        ("torus:3x4x5", (60, 0, 180), 5),
        ("torus:1x5", (5, 0, 5), 2),
        ("twisted:4x4x8", (128, 0, 384), 6),
        ("hypercube:4", (16, 0, 32), 4),
        ("fullmesh:5", (5, 0, 10), 1),
        ("switch:6", (6, 1, 6), 2),
        ("leafspine:3x4", (12, 7, 24), 4),
        ("leafspine:3x4,ranks=7,spines=2", (7, 4, 11), 4),
        ("fattree:4", (16, 20, 48), 6),
        ("fattree:4,ranks=3", (3, 4, 7), 4),
        ("rail:3x2", (6, 6, 14), 4),
        ("boxes:2x4", (8, 3, 16), 4),
        ("dragonfly:3x2x2", (12, 6, 18), 5),
        ("pods:3x3,pods=2", (18, 3, 56), 4),
        ("dgx-h100:2", (16, 11, 40), 4),
        ("nvl72", (72, 1, 72), 2),
        ("mi300x", (8, 0, 28), 1),
        ("ring:1", (1, 0, 0), 0),
    ],
)
def test_shapes(text, expected, diameter):
    network = load(text)
    assert counts(network) == expected
    assert networkx.diameter(to_networkx(network)) == diameter


def test_defaults_and_the_order_of_coordinates():
    network = load("torus:3x4")
    assert neighbours(network, "r0") == {"r1", "r3", "r4", "r8"}
    assert speeds(network) == {(5e10, 1e-6): 24} and network.forwards.all()
    assert speeds(load("Torus:3X4", bandwidth="100Gbps", latency="2us")) == {(12.5e9, 2e-6): 24}


def test_a_wrapped_side_of_two_has_two_lanes():
    assert direct_lanes(load("torus:2x2")) == {"01": 2, "02": 2, "13": 2, "23": 2}
    assert direct_lanes(load("mesh:2")) == {"01": 1}


@pytest.mark.parametrize(("shape", "reached"), [((4, 4, 8), (0, 0, 4)), ((4, 8, 8), (0, 4, 4))])
def test_where_a_twisted_torus_wraps(shape, reached):
    text = "x".join(map(str, shape))
    a, b = (f"r{np.ravel_multi_index(point, shape)}" for point in ((3, 0, 0), reached))
    assert b in neighbours(load(f"twisted:{text}"), a)
    assert cables(load(f"tpu-v4:{text},twisted")).keys() == cables(load(f"twisted:{text}")).keys()


@pytest.mark.parametrize(
    ("text", "like", "rate", "hosts"),
    [
        ("tpu-v4:4x4x8", "torus:4x4x8", 45e9, 32),
        ("tpu-v4:2x2x4", "mesh:2x2x4", 45e9, 4),
        ("tpu-v5p:4x4x4", "torus:4x4x4", 90e9, 16),
        ("tpu-v5p:2x4x4", "mesh:2x4x4", 90e9, 8),
        ("tpu-v5e:8x8", "mesh:8x8", 45e9, 8),
        ("tpu-v5e:2x4", "mesh:2x4", 45e9, 1),
        ("tpu-v6e:16x16", "torus:16x16", 90e9, 32),
    ],
)
def test_tpus_wrap_as_the_real_ones_do(text, like, rate, hosts):
    network = load(text)
    assert cables(network) == cables(load(like, bandwidth=rate))
    assert len(set(network.hosts)) == hosts and network.forwards.all()


def test_a_flat_tpu_wraps_only_its_axis_of_sixteen():
    assert neighbours(load("tpu-v5e:8x16"), "r0") == {"r1", "r15", "r16"}


def test_dgx1():
    network = load("dgx1")
    double, single = "01 04 13 23 26 45 57 67", "02 03 12 15 37 46 47 56"
    assert direct_lanes(network) == dict.fromkeys(double.split(), 2) | dict.fromkeys(single.split(), 1)
    assert set(network.bandwidth) == {25e9} and not network.forwards.any()


@pytest.mark.parametrize(
    ("text", "inside", "nic", "in_switch"),
    [
        ("dgx-a100:3", 300e9, 25e9, False),
        ("dgx-h100:3", 450e9, 50e9, True),
        ("dgx-b200:3", 900e9, 50e9, True),
    ],
)
def test_gpu_k_of_every_host_joins_rail_k_under_a_spine_that_does_not_block(text, inside, nic, in_switch):
    network = load(text)
    links = cables(network)
    assert neighbours(network, "rail5") == {"r5", "r13", "r21", "spine"}
    assert links["r13", "rail5"] == (1, nic, 1e-6) and links["rail5", "spine"] == (3, nic, 1e-6)
    assert np.prod(links["r13", "nvswitch1"][:2]) == inside
    assert network.reduces.sum() == network.multicast.sum() == 3 * in_switch
    assert network.hosts[13] == "host1" and not network.forwards[network.ranks].any()


@pytest.mark.parametrize(
    ("text", "leaf"), [("fattree:6", "edge0"), ("leafspine:4x6", "leaf0"), ("rail:5x2", "rail0")]
)
@pytest.mark.parametrize(("option", "ratio"), [("1", 1), ("3", 3), ("3:2", 1.5)])
def test_oversubscription_is_bandwidth_down_over_bandwidth_up(text, leaf, option, ratio):
    network = load(f"{text},oversubscription={option}")
    out = network.src == network.node(leaf)
    down = network.is_rank[network.dst]
    assert network.capacity[out & down].sum() / network.capacity[out & ~down].sum() == pytest.approx(ratio)


def test_a_dragonfly_joins_every_pair_of_groups_and_loads_routers_equally():
    network = load("dragonfly:5x2x1,uplink=100Gbps")
    ends = [(int(a[6:]), int(b[6:])) for (a, b), values in cables(network).items() if values[1] == 12.5e9]
    assert len({(a // 2, b // 2) for a, b in ends}) == 20
    assert set(np.bincount([a for a, _ in ends])) == {2}


def test_a_random_graph_is_regular_and_follows_its_seed():
    network = load("random:20,degree=3,seed=1")
    assert set(np.bincount(network.src, network.lanes)) == {3}
    assert cables(network) == cables(load("random:20,degree=3,seed=1")) != cables(load("random:20,degree=3"))


def test_abilities_can_be_set():
    assert load("switch:4,multicast").multicast.tolist() == [False] * 4 + [True]
    assert not load("dgx-h100,reduces=no").reduces.any()
    assert not load("torus:3x3", forwards=False).forwards.any() and load("dgx1", forwards=True).forwards.all()


def test_an_option_with_no_effect_is_reported():
    assert assumed(load("ring:4", gpu="h100"), "--gpu has no effect")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("tours:4x4", "did you mean 'torus'"),
        ("torus", "expected a shape"),
        ("torus:4x0", "'0' must be a whole number"),
        ("torus:4x-4", "'-4'"),
        ("torus:4,4", "unknown option '4'"),
        ("ring:4x4", "expected a shape as in ring:8"),
        ("fattree:5", "even"),
        ("fattree:4,ranks=17", "room for 16"),
        ("fattree:4,oversubscripton=2", "did you mean 'oversubscription'"),
        ("fattree:4,oversubscription=0.5", "'0.5'"),
        ("twisted:4x4x4", "k and 2k"),
        ("tpu-v4:2x2x4,twisted", "whole 4x4x4 cubes"),
        ("random:5,degree=3", "must be even"),
        ("ring:4,bandwidth=fast", "'fast'"),
    ],
)
def test_a_bad_name(text, words):
    with pytest.raises(InputError, match=words):
        load(text)


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"{name}:{10**12}"
            for name in ("ring", "hypercube", "switch", "fattree", "random", "dgx1", "nvl72")
        ),
        *(f"{name}:{10**9}x{10**9}" for name in ("torus", "leafspine", "rail", "boxes", "pods", "tpu-v5e")),
        *(
            "fullmesh:10000",
            "dragonfly:9000x1x1",
            "dragonfly:2x8000x1",
            "tpu-v4:16x16x32",
            "ring:" + "9" * 5000,
        ),
        *(f"pods:2,pods={10**15}", f"leafspine:2x2,spines={10**15}", f"dragonfly:2x1x1,cables={10**15}"),
        *("leafspine:8000x2,spines=40000", f"random:4,degree={10**15}", "mesh:" + "x".join("1" * 40)),
    ],
    ids=lambda text: text[:40],
)
def test_past_the_limit(text):
    with pytest.raises(InputError, match="limit"):
        load(text)
