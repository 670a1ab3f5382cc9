import json

import pytest
from click.testing import CliRunner

from synth.cli import main
from tests.dumps import JSON, SLURM_TREE, cables, saved
from topologies import load
from topologies.families.catalog import FAMILIES


def run(*arguments):
    return CliRunner().invoke(main, ["topology", *map(str, arguments)])


def test_counts_and_assumptions(tmp_path):
    result = run(saved(tmp_path, SLURM_TREE), "--host", "fullmesh:2", "--json")
    answer = json.loads(result.stdout)
    assert [answer[key] for key in ("ranks", "switches", "links", "hosts")] == [12, 3, 40, 6]
    assert answer["assumptions"] and all(text in result.stderr for text in answer["assumptions"])


def test_the_summary_and_the_list():
    assert "torus:4x4: ranks 16, links 64" in run("torus:4x4").stdout
    assert all(f"{name}:" in run("--list").stdout for name in FAMILIES)


def test_failures_are_applied_to_the_saved_network(tmp_path):
    damage = ["--fail", "r0, r1", "--fail", "r4,r5", "--fail-node", "r15", "--slow", "r2,r3=0.5"]
    assert run("torus:4x4", *damage, "-o", tmp_path / "out.json.gz").exit_code == 0
    expected = load("torus:4x4").without_link("r0", "r1").without_link("r4", "r5").without_node("r15")
    again = load(tmp_path / "out.json.gz")
    assert cables(again) == cables(expected.with_slow_link("r2", "r3", 0.5)) and again.forwards.all()


def test_a_split_network_is_reported_and_no_collective_runs_across_it():
    assert "split, as between ranks r0 and r2" in run("mesh:4", "--fail", "r1,r2").stderr
    result = CliRunner().invoke(main, ["bound", "mesh:4", "allgather", "--fail", "r1,r2"])
    assert result.exit_code == 2 and "from rank 'r0' to rank 'r2'" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("ring:4 --fail r0,r2", "--fail 'r0,r2': there is no link"),
        ("ring:4 --fail r0,r1 --fail r0,r1", "--fail 'r0,r1': there is no link"),
        ("ring:4 --fail r0", "--fail 'r0': expected two"),
        ("ring:4 --fail-node r9", "--fail-node 'r9': unknown node"),
        ("ring:2 --fail-node r0 --fail-node r1", "--fail-node 'r1': no rank remains"),
        ("ring:4 --slow r0,r1=2", "--slow 'r0,r1=2'"),
        ("ring:4 --slow r0,r1", "--slow 'r0,r1'"),
        ("ring:4 --bandwidth -1Gbps", "bandwidth: '-1Gbps'"),
        ("ring:4 --latency 1fortnight", "latency: unknown unit in '1fortnight'"),
        ("torus:1000x1000x1000", "limit"),
        ("absent.json", "'absent.json' is neither a file nor a built-in"),
        ("cut.json", "cut.json: not valid JSON"),
    ],
)
def test_bad_input_exits_2_and_leaves_the_output_file(tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, JSON[:-20], "cut.json")
    output = saved(tmp_path, "as it was")
    result = run(*arguments.split(), "-o", output)
    assert result.exit_code == 2 and words in result.stderr and not result.stdout
    assert output.read_text() == "as it was"
