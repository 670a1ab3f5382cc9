import json
import os
import re
import socket
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import synth
from synth.cli import main
from synth.running import runs as running
from synth.running import versions
from synth.running.launcher import RankFailed, launch
from tests.reference import transfer
from tests.schedules import COLLECTIVES, loaded, random_file
from topologies import load

pytestmark = pytest.mark.usefixtures("brief_searches")

needs_torch = pytest.mark.skipif(find_spec("torch") is None, reason="the torch extra is not installed")
WORKERS = "tests.synth.running.workers"
PATIENCE = 600


def exchange():
    """An allreduce whose two ranks send and add the same chunks in one step."""
    step = [transfer([route], "reduce", [(0, 2)]) for route in (["r0", "r1"], ["r1", "r0"])]
    return random_file(0, "allreduce", load("ring:2"), group_count=1) | {"slices": 1, "steps": [step]}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "s.json").write_text(json.dumps(exchange()))
    return str(tmp_path / "s.json")


def synth_run(*arguments):
    return CliRunner().invoke(main, ["run", *arguments, "--json"])


@needs_torch
def test_all_collectives_on_eight_processes():
    """With shuffled groups, relays, switch trees and lengths that nothing divides."""
    networks = [(load("leafspine:4x2,multicast,reduces"), 1), (load("ring:8"), 2)]
    schedules = [
        loaded(random_file(seed, collective, network, group_count=groups))
        for seed, collective in enumerate(COLLECTIVES)
        for network, groups in networks
    ]
    assert any(len(one.ways) < len(one.ways.route_start) - 1 for one in schedules)
    outcomes, spoilt, addresses = launch(
        f"{WORKERS}:everything", (schedules, loaded(exchange())), 8, PATIENCE
    )
    assert [outcome.wrong for outcome in outcomes] == [None] * 14
    assert spoilt.wrong == "the data at rank 'r5' differs from PyTorch's result"
    if sys.platform == "linux":
        assert addresses == {"0100007F"}


@needs_torch
def test_a_dead_rank_ends_the_job_and_is_named():
    with pytest.raises(RankFailed, match="killed by signal 9") as caught:
        launch(f"{WORKERS}:die", (), 3, PATIENCE)
    assert caught.value.process == 1


@needs_torch
def test_under_torchrun_only_the_first_process_speaks(path):
    """The test plays torchrun's agent, whose own store would listen on every address."""
    from torch.distributed import TCPStore

    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
    environment = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(store.port),
        "WORLD_SIZE": "2",
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    command = [sys.executable, "-m", "synth", "run", path, "--json", "--size", "1KB", "--timeout", "10min"]
    ranks = [subprocess.Popen(command, env=environment | {"RANK": r}, stdout=subprocess.PIPE) for r in "01"]
    first, second = (rank.communicate()[0] for rank in ranks)
    assert [rank.returncode for rank in ranks] == [0, 0]
    found = json.loads(first)
    assert min(found.pop("seconds"), found.pop("library_seconds")) > 0
    assert found == {"correct": True, "processes": 2, "size": 1000}
    assert not second


@needs_torch
def test_the_command_exits_5_when_a_rank_dies(path, monkeypatch):
    def dying(*_):
        raise RankFailed(1, "was killed by signal 9")

    monkeypatch.setattr(running, "launch", dying)
    result = synth_run(path)
    assert result.exit_code == 5
    assert json.loads(result.stdout)["correct"] is False
    assert "rank 'r1', process 1, was killed" in result.stderr


def test_an_invalid_schedule_is_not_run(tmp_path):
    (tmp_path / "s.json").write_text(json.dumps(exchange() | {"steps": []}))
    result = synth_run(str(tmp_path / "s.json"))
    assert result.exit_code == 1
    assert json.loads(result.stdout)["correct"] is False


@needs_torch
@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--size=1PB", "limit"),
        ("--size=-1", "'-1'"),
        ("--timeout=0", "timeout"),
        ("--backend=nccl", "torchrun"),
    ],
)
def test_bad_options_exit_2(path, option, words):
    result = synth_run(path, option)
    assert result.exit_code == 2
    assert words in result.stderr


def test_without_pytorch_the_extra_is_named(path, monkeypatch):
    monkeypatch.setattr(versions, "find_spec", lambda name: None)
    result = synth_run(path)
    assert result.exit_code == 2
    assert "collective-synth[torch]" in result.stderr


@pytest.mark.parametrize("version", ["0.9.2", "2.6.0+cu124", "2.10.0", "2.15.0a0+git1"])
def test_untested_releases_are_refused_by_name(path, version, monkeypatch):
    monkeypatch.setattr(versions, "find_spec", lambda name: True)
    monkeypatch.setattr(versions, "import_module", lambda name: SimpleNamespace(__version__=version))
    for package, call in (
        ("torch", lambda: synth.run(path)),
        ("torch", lambda: synth.execute(path, None)),
        ("torch", lambda: synth.register_backend("ring:4")),
        ("jax", lambda: synth.execute_jax(path, None, "x")),
    ):
        with pytest.raises(synth.InputError, match=re.escape(f"{package} {version} is not supported")):
            call()


def test_the_extras_declare_the_tested_releases():
    project = tomllib.loads((Path(synth.__file__).parents[1] / "pyproject.toml").read_text())["project"]
    for package, (oldest, newest) in versions.TESTED.items():
        declared = f"{package}>={oldest[0]}.{oldest[1]},<{newest[0]}.{newest[1] + 1}"
        assert project["optional-dependencies"][package] == [declared]
