"""Every answer says whether the time limit cut it short."""

import inspect
import json

import pytest
from click.testing import CliRunner

import synth
from synth.cli import main
from synth.model.search_result import SearchResult

JOB = '[[dimension]]\nname = "dp"\nsize = 4\ntraffic = [{ collective = "allgather", size = "1GB" }]'


@pytest.mark.parametrize(
    "command",
    [
        "schedule ring:5 allgather",
        "schedule ring:5 allgather --size 1KB..10KB",
        "bound mesh:2x3 alltoall",
        "frontier ring:4 allgather",
        "failures ring:5 allgather",
        "repair healthy.json --fail r0,r1",
        "place ring:4 job.toml",
        "place ring:4 job.toml --shapes",
        "compare ring:5 --collective allgather",
        "predict mesh:2x3 alltoall",
        "price alltoall.json --network mesh:2x3 --slow r0,r1=0.3",
    ],
)
def test_only_a_run_that_lacks_time_is_cut_short(command, tmp_path, monkeypatch):
    def run(words):
        result = CliRunner().invoke(main, words.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.toml").write_text(JOB)
    run("schedule torus:3x3 allgather -o healthy.json")
    run("schedule mesh:2x3 alltoall --method direct -o alltoall.json")
    assert json.loads(run(f"{command} --json"))["cut_short"] is False
    assert json.loads(run(f"{command} --json --time-limit 1ns"))["cut_short"] is True
    assert "time limit cut the work short" in run(f"{command} --time-limit 1ns")


def test_every_search_returns_a_result_that_can_tell():
    searches = "synthesize size_ranges bound frontier step_bound failures repair goodput compare"
    searches += " price predict fit place plan write_report"
    for name in searches.split():
        returned = inspect.get_annotations(getattr(synth, name), eval_str=True)["return"]
        assert issubclass(returned, SearchResult), name
