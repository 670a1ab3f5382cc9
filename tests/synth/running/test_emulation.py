import json
import os
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from click.testing import CliRunner

from synth import InputError, synthesize
from synth.cli import main
from synth.running import namespaces
from synth.running.emulation import emulation
from topologies import load

pytestmark = pytest.mark.usefixtures("brief_searches")


@pytest.fixture
def allowed():
    if find_spec("torch") is None:
        pytest.skip("the torch extra is not installed")
    try:
        namespaces.unshare_command()
    except InputError as error:
        pytest.skip(str(error))


@pytest.fixture
def path(tmp_path):
    """GPUs that do not forward, switches, and a failed link."""
    network = load("boxes:2x2")
    network = network.without_link("r0", network.ids[network.dst[0]])
    synthesize(network, "allreduce", method="ring").schedule.save(tmp_path / "s.json")
    return str(tmp_path / "s.json")


def test_an_emulated_run_is_correct_and_leaves_the_machine_alone(allowed, path):
    before = Path("/proc/net/route").read_text(), os.listdir("/sys/class/net")
    result = CliRunner().invoke(main, ["run", path, "--emulate", "--size=1MB", "--slowdown=1000", "--json"])
    found = json.loads(result.stdout)
    assert (result.exit_code, found["correct"], found["slowdown"]) == (0, True, 1000)
    assert 0 < found["bound"] <= found["textbook_predicted"] <= found["predicted"]
    # However busy the machine is, shaped links cannot be much quicker than their rates.
    assert (
        min(found[key] for key in ("seconds", "textbook_seconds", "library_seconds")) > 0.7 * found["bound"]
    )
    assert (Path("/proc/net/route").read_text(), os.listdir("/sys/class/net")) == before


def test_a_killed_run_leaves_no_process_and_no_file(allowed, tmp_path):
    program = (
        "from synth.running.launcher import launch, Wiring\n"
        "wiring = Wiring({(0, 1): 1e6}, [0, 1], [[-1, 0], [1, -1]])\n"
        "launch('tests.synth.running.workers:linger', (), 2, 600, wiring)"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, env=environment, start_new_session=True
    ) as caller:
        assert caller.stdout.readline() == b"started\n"
        assert list(tmp_path.glob("synth-run-*"))
        os.killpg(caller.pid, signal.SIGKILL)
        assert caller.stdout.read() == b""  # the pipe ends when the last process that holds it does
    assert not list(tmp_path.glob("synth-run-*"))


def test_the_predictions_on_a_ring_less_a_link():
    """On a line of 4, gloo's ring loads each link once, and its AlltoAll the middle link 4 times."""
    line = load("ring:4,bandwidth=1GB/s").without_link("r0", "r3")
    for collective, megabytes in ("allgather", 3), ("allreduce", 6), ("alltoall", 4):
        plan = emulation(synthesize(line, collective, method="direct").schedule, 4e6, 100)
        assert plan.library_predicted == pytest.approx(megabytes / 10)
        assert plan.predicted == pytest.approx(0.8 if collective == "allreduce" else 0.4)
        assert set(plan.wiring.rates.values()) == {1e7}


def test_a_switch_tree_is_priced_as_separate_sends():
    schedule = synthesize(
        load("switch:4,multicast,bandwidth=1GB/s"), "broadcast", method="in-network"
    ).schedule
    plan = emulation(schedule, 1e6, 1)
    assert plan.predicted > 1.4 * emulation(plan.textbook_schedule, 1e6, 1).bound
    assert "--for torch" in plan.notes[0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--slowdown=5", "--emulate"),
        ("--emulate --slowdown=0", "above 0"),
        ("--emulate --slowdown=nan", "above 0"),
        ("--emulate --slowdown=1e12", "past the limit"),
    ],
)
def test_bad_options_exit_2(allowed, path, options, words):
    result = CliRunner().invoke(main, ["run", path, *options.split()])
    assert result.exit_code == 2
    assert words in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems are refused sooner")
def test_a_system_that_cannot_emulate_says_why(monkeypatch):
    monkeypatch.setattr(namespaces.shutil, "which", lambda name, path: None if name == "tc" else name)
    with pytest.raises(InputError, match="install the package iproute2"):
        namespaces.unshare_command()
    monkeypatch.setattr(namespaces.shutil, "which", lambda name, path: "false")
    with pytest.raises(InputError, match="needs user namespaces"):
        namespaces.unshare_command()
