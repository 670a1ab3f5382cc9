"""The streams of an accelerator, played by lists of what each must finish first."""

import threading
from contextlib import contextmanager
from datetime import timedelta
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")
from synth.running import call_queue, work  # noqa: E402

DEVICE = torch.device("xpu", 1)


class Stream:
    def __init__(self, device=DEVICE):
        self.kernels = []

    def record_event(self):
        return SimpleNamespace(kernels=list(self.kernels), query=lambda: False)

    def wait_event(self, event):
        self.kernels += [kernel for kernel in event.kernels if kernel not in self.kernels]

    wait_stream = wait_event


class Accelerator(threading.local):
    """What `torch.cuda` offers. Each thread has a current stream."""

    Stream = Stream

    def __init__(self):
        self.current = Stream()

    def current_stream(self, device):
        return self.current

    def set_device(self, device):
        assert device == DEVICE

    @contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        yield
        self.current = before

    def launch(self, kernel):
        self.current.kernels.append(kernel)
        return work.IssuedWork([], DEVICE)


@pytest.fixture
def accelerator(monkeypatch):
    accelerator = Accelerator()
    monkeypatch.setattr(torch, "get_device_module", lambda device: accelerator)
    monkeypatch.setattr(work, "_future_on", lambda device: torch.futures.Future())
    return accelerator


@pytest.mark.parametrize("blocks", [False, True])
def test_an_asynchronous_call_runs_beside_the_callers_stream(accelerator, blocks):
    queue, streams = call_queue.CallQueue(DEVICE), []
    tensor = SimpleNamespace(data=SimpleNamespace(record_stream=streams.append))
    accelerator.launch("input")
    handle = queue.start(lambda: accelerator.launch("collective"), [], [tensor], blocks)
    accelerator.launch("compute")
    assert handle.get_future().wait() == []
    assert [stream.kernels for stream in streams] == [["input", "collective"]]
    with pytest.raises(RuntimeError, match="timed out"):
        handle.wait(timedelta(milliseconds=5))
    assert accelerator.current.kernels == ["input", "compute"] and not handle.is_completed()
    handle.wait()
    assert accelerator.current.kernels == ["input", "compute", "collective"]


def test_no_call_of_any_group_overtakes_one_that_blocks(accelerator):
    first, second = call_queue.CallQueue(DEVICE), call_queue.CallQueue(DEVICE)
    found_schedule, launched = threading.Event(), []

    def launch(kernel):
        launched.append(kernel)
        return accelerator.launch(kernel)

    first.start(lambda: found_schedule.wait(60) and launch("scheduled"), [], [], blocks=True)
    second.start_library_call(lambda: launch("other group"), [])
    assert launched == []
    found_schedule.set()
    first.run(lambda: launch("synchronous"))
    assert launched == ["scheduled", "other group", "synchronous"]
    assert accelerator.current.kernels == ["scheduled", "synchronous"]
