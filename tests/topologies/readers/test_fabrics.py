"""Slurm, ibnetdiscover, ASTRA-sim and SimAI."""

import pytest

from tests.dumps import (
    ASTRA_SIM,
    INFINIBAND,
    SIMAI,
    SLURM_BLOCKS,
    SLURM_TREE,
    assumed,
    cables,
    counts,
    loaded,
    neighbours,
    speeds,
)
from topologies import InputError
from topologies.readers import hostlist


def test_host_lists():
    assert hostlist.expand("n[08-10,3],r[1-2]u[1-2]x login") == [
        *("n08", "n09", "n10", "n3", "r1u1x", "r1u2x", "r2u1x", "r2u2x", "login")
    ]


def test_a_slurm_tree_has_a_rank_for_each_host_and_uplinks_that_do_not_block(tmp_path):
    network = loaded(tmp_path, SLURM_TREE)
    assert neighbours(network, "leaf2") == {"node04", "node06", "login", "top"}
    assert cables(network)["leaf2", "top"] == (3, 5e10, 1e-6) and network.hosts[0] == "node01"
    assert assumed(network, "(--oversubscription)") and assumed(network, "each host is one rank")
    thin = loaded(tmp_path, SLURM_TREE, oversubscription=3, bandwidth="100Gbps")
    assert cables(thin)["leaf2", "top"] == (1, 12.5e9, 1e-6)


def test_a_leaf_shares_its_uplinks_among_its_spines(tmp_path):
    links = cables(loaded(tmp_path, SLURM_TREE + "SwitchName=top2 Switches=leaf1,leaf2"))
    assert links["leaf1", "top"] == links["leaf1", "top2"] == (2, 37.5e9, 1e-6)


@pytest.mark.parametrize(
    "text",
    [
        SLURM_TREE.replace("SwitchName=", "switchname = ").replace("Nodes", "NODES"),
        SLURM_TREE.replace("],login", "],\\\n  login LinkSpeed=900  # a comment"),
        SLURM_TREE.replace("top", "top Level=1 LinkSpeed=1 Nodes=node[01-04,06],login"),
    ],
    ids=["letter case", "continued", "scontrol"],
)
def test_other_spellings_of_a_slurm_tree(tmp_path, text):
    assert cables(loaded(tmp_path, text)) == cables(loaded(tmp_path, SLURM_TREE))


def test_slurm_blocks_join_by_their_sizes(tmp_path):
    network = loaded(tmp_path, SLURM_BLOCKS)
    assert counts(network) == (8, 7, 14) and neighbours(network, "blocks4.1") == {"b3", "b4", "root"}


def test_leaves_without_a_root_name_the_cause_and_the_ways_out(tmp_path):
    text = SLURM_TREE.replace("SwitchName=top", "#")
    with pytest.raises(InputError, match=r"2 separate parts, at the switches 'leaf1', 'leaf2'.*--add-root"):
        loaded(tmp_path, text)
    assert counts(loaded(tmp_path, text, add_root=True)) == (6, 3, 8)
    assert counts(loaded(tmp_path, text, only_hosts="node[01-03]")) == (3, 1, 3)


def test_infiniband(tmp_path):
    network = loaded(tmp_path, INFINIBAND)
    assert network.ids == ("alpha/mlx5_0", "alpha/mlx5_1", "beta/mlx5_0", "beta/mlx5_1", "east", "west")
    assert network.hosts[:4] == ("alpha", "alpha", "beta", "beta")
    assert cables(network)["east", "west"][0] == 2 and speeds(network) == {(25e9, 1e-6): 5, (12.5e9, 1e-6): 1}


def test_a_cable_runs_at_its_slower_end(tmp_path):
    network = loaded(tmp_path, INFINIBAND.replace("lid 3 4xHDR", "lid 3 1xSDR"))
    assert cables(network)["alpha/mlx5_0", "east"][1] == 2.5e8 and assumed(network, "different speeds")


def test_an_aggregation_node_is_no_rank(tmp_path):
    network = loaded(tmp_path, INFINIBAND.replace("beta mlx5_1", "Mellanox Technologies Aggregation Node"))
    assert len(network.ranks) == 3


def test_astra_sims_first_dimension_varies_fastest(tmp_path):
    network = loaded(tmp_path, ASTRA_SIM)
    assert neighbours(network, "r0") == {"r1", "r2", "r4", "switch2.0"}
    assert neighbours(network, "switch2.0") == {"r0", "r6"}
    assert speeds(network) == {(100 * 2**30, 1e-7): 6, (50 * 2**30, 5e-7): 12, (25 * 2**30, 2e-6): 12}


def test_simai(tmp_path):
    network = loaded(tmp_path, SIMAI)
    assert network.ids[3:] == ("r3", "nvswitch4", "nvswitch5", "switch6")
    assert network.hosts[:4] == ("host0", "host0", "host1", "host1")
    assert speeds(network) == {(3e11, 25e-9): 4, (25e9, 1e-6): 4}


@pytest.mark.parametrize(
    ("text", "old", "new", "words"),
    [
        (SLURM_TREE, "leaf[1-2]", "leaf[1-3]", "'leaf3', which no SwitchName defines"),
        (SLURM_TREE, "leaf[1-2]", "leaf[1-2],top", "'top' is below itself"),
        (SLURM_TREE, "Nodes=node[01", "Node=node[01", "line 3: .*'Node'; did you mean 'Nodes'"),
        (SLURM_TREE, "[01-03]", "[03-01]", "'03-01'"),
        (SLURM_TREE, "[01-03]", "[01-03", "brackets"),
        (SLURM_TREE, "=leaf2", "=leaf1", "'leaf1' is defined twice"),
        (SLURM_TREE, "# two leaves", "Include /etc/more.conf", "Include is not followed"),
        (INFINIBAND, 'Ca\t1 "H-4"', 'Ca\t1 "H-5"', "'H-4', which has no record"),
        (INFINIBAND, "4xEDR", "4xZDR", "unknown speed '4xZDR'"),
        (ASTRA_SIM, "50.0", "tbd", "bandwidth: 'tbd'"),
        (ASTRA_SIM, "500", "-500", "latency: '-500'"),
        (ASTRA_SIM, "2, 3, 2", "2, 3", "npus_count: .* 3 dimensions"),
        (ASTRA_SIM, "Ring", "Star", "'Star'"),
        (ASTRA_SIM, "latency", "latncy", "did you mean 'latency'"),
        (SIMAI, "3 6 200Gbps 0.001ms 0\n", "", "7 links are listed, and the first line promises 8"),
        (SIMAI, "3 6 200", "3 9 200", "line 10: unknown node '9'"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_file(tmp_path, text, old, new, words):
    with pytest.raises(InputError, match=words):
        loaded(tmp_path, text.replace(old, new))
