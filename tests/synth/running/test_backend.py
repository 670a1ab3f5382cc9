import re
from importlib.util import find_spec

import pytest

from synth import synthesize
from synth.methods import synthesis
from synth.methods.summation_order import rounds_alike
from synth.running.backend.schedules import CallKind, ScheduleCache
from synth.running.launcher import launch
from tests.reference import transfer
from tests.schedules import loaded, random_file
from topologies import load

pytestmark = pytest.mark.usefixtures("brief_searches")


@pytest.mark.skipif(find_spec("torch") is None, reason="the torch extra is not installed")
def test_on_four_processes(tmp_path):
    scheduled = launch("tests.synth.running.backend_checks:everything", (tmp_path,), 4, 600)
    assert set(scheduled) == {"allreduce", "allgather", "reducescatter", "alltoall", "broadcast"}


def test_on_four_processes_that_share_a_gpu(tmp_path):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("there is no GPU")
    scheduled = launch("tests.synth.running.cuda_checks:everything", (tmp_path,), 4, 600)
    assert set(scheduled) == {"allreduce", "allgather", "reducescatter", "alltoall", "broadcast"}


def test_every_method_that_communicates_is_overridden():
    dist = pytest.importorskip("torch.distributed")
    from synth.running.backend.group import SynthGroup

    methods = vars(dist.ProcessGroup).items()
    names = {name for name, method in methods if re.search(r"-> \S*Work\n", method.__doc__ or "")}
    assert "allgather" in names and names - {"reconfigure"} <= vars(SynthGroup).keys()


def test_a_schedule_is_synthesized_once_unless_its_file_is_damaged(tmp_path, monkeypatch):
    calls, solve = [], synthesis.solve
    monkeypatch.setattr(synthesis, "solve", lambda *a, **k: calls.append(k) or solve(*a, **k))
    ring = load("ring:3")

    def ask(size, network=ring):
        assert ScheduleCache.at(tmp_path, 0, 5).schedules(
            network, list(ring.ids), CallKind.of("allgather", size, 0), True
        )
        return len(calls)

    assert [ask(2**20), ask(2**22 - 1), ask(2**22), ask(2**20, ring.without_link("r0", "r1"))] == [1, 1, 2, 3]
    for path in tmp_path.iterdir():
        path.write_text("half a file")
    assert [ask(2**20), ask(2**20)] == [4, 4]


def test_a_group_without_routes_is_left_to_the_library(tmp_path, caplog):
    cache = ScheduleCache.at(tmp_path, 0, 5)
    assert cache.schedules(load("dgx1"), ["r0", "r5"], CallKind("allreduce", 8, 0), True) == []
    assert "no route" in caplog.text


def test_a_small_allreduce_gets_schedules_that_keep_replicas_identical(tmp_path):
    torus = load("torus:3x3")
    quickest = synthesize(torus, "allreduce", size=2**21, overhead=50e-6, runtime="torch", time_limit=1)
    found = ScheduleCache.at(tmp_path, 50e-6, 5).schedules(
        torus, list(torus.ids), CallKind("allreduce", 2**21, 0), True
    )
    assert not rounds_alike(quickest.schedule)
    assert [rounds_alike(schedule) for schedule in found] == [True, True]


def test_sums_in_different_orders_are_found():
    network = load("fullmesh:4")
    everyone = [transfer([[a, b]], "reduce", [(0, 4)]) for a in network.ids for b in network.ids if a != b]
    doubling = [
        [transfer([[f"r{a}", f"r{a ^ bit}"]], "reduce", [(0, 4)]) for a in range(4)] for bit in (1, 2)
    ]
    shifting = [
        [transfer([[f"r{a}", f"r{(a + by) % 4}"]], "reduce", [(0, 4)]) for a in range(4)] for by in (1, 2)
    ]
    file = random_file(0, "allreduce", network, group_count=1)
    found = [
        rounds_alike(loaded(file | {"slices": 1, "steps": steps}))
        for steps in ([everyone], doubling, shifting)
    ]
    assert found == [False, True, False]
    assert rounds_alike(loaded(file))
