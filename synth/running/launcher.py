"""Start a gloo job on this machine, and end all of it as soon as one process fails.

The caller starts one supervisor, which imports PyTorch once and forks the ranks. They meet through a file
and talk on loopback, or on an emulated network that the supervisor builds. All of them watch a pipe from the
caller, so none outlives it, and the supervisor then removes the job's files.
"""

import multiprocessing
import os
import pickle
import pkgutil
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from datetime import timedelta
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, cast

from synth.running import namespaces
from synth.running.namespaces import Wiring
from topologies.support.errors import InputError

_CALLER = 0  # the standard input: a pipe that is never written to, and is ready when the caller has gone
_GRACE = 1.0  # seconds in which the other ranks notice a failure, so that its cause can be told from them


class RankFailed(Exception):
    """The job did not end. The message continues a sentence about the process."""

    def __init__(self, process: int, what: str) -> None:
        super().__init__(process, what)
        self.process, self.what = process, what

    def __str__(self) -> str:
        return self.what

    @classmethod
    def of(cls, process: int, error: Exception) -> "RankFailed":
        return cls(process, f"failed: {' '.join(str(error).split())[:300] or type(error).__name__}")


def launch(
    prepare: str, arguments: tuple[Any, ...], processes: int, timeout: float, wiring: Wiring | None = None
) -> Any:
    """Run a job of so many `processes`, and return what process 0 returns. Raises `RankFailed`.

    `prepare` names a function, as "module:name". It is called once with `arguments`, before the fork, and
    returns the function that each process calls. None waits more than `timeout` seconds for another. With
    `wiring`, the processes talk on that network.
    """
    if not hasattr(os, "fork"):
        raise InputError("processes cannot be started on this system; use torchrun")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    python = [*(namespaces.unshare_command() if wiring else ()), sys.executable, "-P", "-c"]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": namespaces.INTERFACE if wiring else loopback,
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    with tempfile.TemporaryDirectory(prefix="synth-run-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        _store(folder / "job", (prepare, arguments, processes, timeout, wiring))
        command = [*python, f"from {__name__} import supervise; supervise()", name]
        # In a session of its own, the supervisor survives a signal to the caller's group, and cleans up.
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, env=environment, start_new_session=True
        ) as supervisor:
            status = supervisor.wait()
        if status:
            raise RankFailed(0, f"lost its supervisor, which {_ending(status)}")
        if (folder / "failure").exists():
            raise _fetch(folder / "failure")
        return _fetch(folder / "result")


def supervise() -> None:
    """The supervisor's whole program."""
    folder = Path(sys.argv[1])
    try:
        _run_job(folder)
    finally:
        if wait([_CALLER], 0):
            shutil.rmtree(folder, ignore_errors=True)


def _run_job(folder: Path) -> None:
    prepare, arguments, processes, timeout, wiring = _fetch(folder / "job")
    try:
        spaces = namespaces.build(wiring) if wiring else [None] * processes
    except OSError as error:
        _store(folder / "failure", InputError(f"the emulated network cannot be built: {error}"))
        return
    import torch.distributed  # noqa: F401

    job = pkgutil.resolve_name(prepare)(*arguments), folder, processes, timeout
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=_rank, args=(process, space, *job)) for process, space in enumerate(spaces)]
    for rank in ranks:
        rank.start()
    running, patience = {rank.sentinel: rank for rank in ranks}, None
    while running and (ended := wait([_CALLER, *running], patience)) and _CALLER not in ended:
        for sentinel in ended:
            rank = running.pop(cast(int, sentinel))
            rank.join()
            patience = _GRACE if rank.exitcode else patience or timeout
    statuses = [rank.exitcode for rank in ranks]
    for rank in running.values():
        rank.kill()
        rank.join()
    if any(status != 0 for status in statuses):
        _store(folder / "failure", _cause(folder, statuses))


def _rank(
    process: int, space: int | None, work: Callable[[], Any], folder: Path, processes: int, timeout: float
) -> None:
    import torch.distributed as dist

    threading.Thread(target=_end_with_caller, daemon=True).start()
    try:
        if space is not None:
            namespaces.enter(space)
        store = dist.FileStore(str(folder / "store"), processes)
        store.set_timeout(timedelta(seconds=timeout))
        dist.init_process_group(
            "gloo", store=store, rank=process, world_size=processes, timeout=timedelta(seconds=timeout)
        )
        result = work()
        dist.barrier()
    except Exception as error:
        _store(folder / f"error{process}", RankFailed.of(process, error))
        os._exit(1)
    if process == 0:
        _store(folder / "result", result)
    os._exit(0)


def _end_with_caller() -> None:
    wait([_CALLER])
    os._exit(1)


def _cause(folder: Path, statuses: list[int | None]) -> RankFailed:
    """A process that died without a word, or the only one that never ended, or else the first error."""
    for process, status in enumerate(statuses):
        if status and not (folder / f"error{process}").exists():
            return RankFailed(process, _ending(status))
    errors = [folder / f"error{process}" for process, status in enumerate(statuses) if status]
    if errors and statuses.count(None) != 1:
        return _fetch(min(errors, key=lambda path: path.stat().st_mtime_ns))
    return RankFailed(statuses.index(None), "stopped answering")


def _ending(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"


def _store(path: Path, value: object) -> None:
    path.write_bytes(pickle.dumps(value))


def _fetch(path: Path) -> Any:
    return pickle.loads(path.read_bytes())
