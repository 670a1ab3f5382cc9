"""CSV and GraphML."""

import networkx
import pytest

from tests.dumps import GRAPHML, LINKS, assumed, cables, counts, loaded
from topologies import InputError, load, to_networkx
from topologies.json_format import to_dict

EXPECTED = {("gpu0", "leaf0"): (1, 5e10, 1e-6), ("gpu1", "leaf0"): (2, 12.5e9, 1.5e-6)}


@pytest.mark.parametrize(
    "text",
    [
        LINKS,
        LINKS.partition("\n")[2],
        "Our lab, March\n\n" + LINKS.replace("\n", ",\n,,,\n"),
        LINKS.replace(",", "\t").replace("src", "SRC"),
        LINKS.replace(",", "   "),
        "sep=;\n" + LINKS.replace(",", ";").replace(".", ","),
        "|"
        + LINKS.replace(",", " | ").replace("\n", "|\n|---|---|---|---|---|\n|", 1).replace("1\n", "1|\n|"),
        'Note,Lanes,From,To,Speed (Gbps),latency_ns\n"a, b",,gpu0,leaf0,400,"1,000"\n,2,gpu1,leaf0,100,1500',
        "source,target,bandwidth,latency,lanes\ngpu0,leaf0,5e10,1e-6,1\ngpu1,leaf0,12500000000,1.5E-06,2.0",
        "src,dst,bw（Gbps）,delay us,count\ngpu0,leaf0,４００,1,1\ngpu1,leaf0,100,1.5,2",
        LINKS + "leaf0,gpu0,400Gbps,1us,1",
    ],
    ids=range(11),
)
def test_a_table_as_people_save_it(tmp_path, text):
    network = loaded(tmp_path, text)
    assert cables(network) == EXPECTED | {(b, a): values for (a, b), values in EXPECTED.items()}
    assert counts(network) == (2, 1, 2) and assumed(network, "such as leaf0, are switches by their names")


def test_which_nodes_are_switches(tmp_path):
    assert counts(loaded(tmp_path, "src,dst\nx,hub\ny,hub")) == (3, 0, 2)
    assert counts(loaded(tmp_path, "src,dst\nx,hub\ny,hub", switches="h*")) == (2, 1, 2)
    assert counts(loaded(tmp_path, "src,dst,dst_kind\nleaf,hub,Switch\ny,hub,")) == (2, 1, 2)


def test_one_way_rows(tmp_path):
    network = loaded(tmp_path, "src,dst,bandwidth,duplex\nx,y,1GB/s,no\ny,x,2GB/s,FALSE")
    assert network.bandwidth.tolist() == [1e9, 2e9]


def test_a_number_with_no_unit_that_looks_wrong_is_reported(tmp_path):
    network = loaded(tmp_path, "src,dst,bandwidth,latency\nx,y,400,1")
    assert assumed(network, "no unit is bytes a second") and assumed(network, "no unit is seconds")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (LINKS.replace("latency", "latancy"), "unknown column 'latancy'"),
        (LINKS.replace("lanes", "speed"), "'bandwidth' and 'speed' are both bandwidth"),
        (LINKS.replace("12.5", "12,5"), "line 3: .* more cells"),
        (LINKS.replace("400Gbps", "n/a"), "line 2: bandwidth: 'n/a'"),
        (LINKS.replace("gpu1", ""), "line 3: .* has no src"),
        (LINKS.replace("gpu1", "gpu0\0"), "control character"),
        (LINKS + "leaf0,gpu0,100Gbps,1us,1", "given twice"),
        ("src;dst;bandwidth_Gbps\nx;y;1.600", "'1.600' is ambiguous"),
        ("a,b\nb,c\nc,a", "'a' is both a column and a node"),
        (GRAPHML.replace('source="y"', 'source="z"'), "unknown node 'z'"),
        (GRAPHML.replace('key="b"', 'key="c"'), "not valid GraphML"),
        (GRAPHML.replace("100Gbps", "100 furlongs"), "the edge from 'x' to 'hub': bandwidth"),
    ],
    ids=range(12),
)
def test_a_bad_list(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        loaded(tmp_path, text)


@pytest.mark.parametrize("text", [GRAPHML, GRAPHML.replace("xmlns=", "other=")], ids=["namespace", "none"])
def test_graphml(tmp_path, text):
    network = loaded(tmp_path, text, bandwidth="200Gbps")
    assert counts(network) == (2, 1, 2)
    assert cables(network)["hub", "x"][1] == 12.5e9 and cables(network)["hub", "y"][1] == 25e9


def test_graphml_of_a_networkx_grid(tmp_path):
    networkx.write_graphml(networkx.grid_2d_graph(2, 2), tmp_path / "graph")
    assert list(load(tmp_path / "graph").ids) == ["0_0", "0_1", "1_0", "1_1"]


def test_graphml_that_networkx_wrote(tmp_path):
    network = load("dgx-h100:2")
    networkx.write_graphml(to_networkx(network), tmp_path / "graph")
    assert to_dict(load(tmp_path / "graph")) == to_dict(network)
