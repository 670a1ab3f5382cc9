"""Execute schedules through torch.distributed, which is loaded only where a process has work for it.

`rank_program` compiles a schedule and `executor` runs it. `trial` compares it with PyTorch's own collective,
on processes that `launcher` starts, and `emulation` and `namespaces` give those processes a network.
"""

import os
from dataclasses import replace

from synth.checks.verification import valid_schedule
from synth.model.schedule import Schedule
from synth.running.launcher import RankFailed, launch
from synth.running.layout import members
from synth.running.namespaces import unshare_command
from synth.running.results import Run
from synth.running.versions import require_tested
from topologies.support.errors import InputError, quoted
from topologies.support.files import FilePath
from topologies.support.units import Quantity, format_size, parse_size, parse_time

MAX_PROCESSES = 128
USUAL_SIZE = 4e6
EMULATED_SIZE = 8e6
# Copies of the buffer in a process: the input, scratch memory, and the inputs and results of both calls.
_COPIES = 8
_TRIAL = "synth.running.trial:prepared"


def run(
    schedule: Schedule | FilePath,
    *,
    size: Quantity | None = None,
    backend: str = "gloo",
    timeout: Quantity = 60.0,
    emulate: bool = False,
    slowdown: float | None = None,
) -> Run:
    """Execute `schedule` on random data, a process for each rank, and compare with PyTorch's collective.

    Under torchrun every process calls this, and joins with PyTorch's `backend`. Otherwise the processes are
    started here, with gloo on loopback. `size` is the buffer's bytes: by default the schedule's, up to 4 MB.
    No process waits longer than `timeout` seconds for another.

    With `emulate`, they talk on a copy of the schedule's network that is built from Linux network namespaces,
    and `size` defaults to 8 MB. Its links are `slowdown` times slower: by default, enough for this machine.
    """
    schedule = valid_schedule(schedule)[0].unfolded("a run")
    problem, processes = schedule.problem, schedule.problem.groups.size
    usual = EMULATED_SIZE if emulate else min(problem.size, USUAL_SIZE)
    size = usual if size is None else parse_size(size)
    timeout = min(parse_time(timeout, "timeout", zero=False), 1e6)
    require_tested("torch")
    if slowdown is not None and not emulate:
        raise InputError("slowdown is for an emulated network: give --emulate too")
    if emulate and under_torchrun():
        raise InputError("an emulated network starts its own processes: run it without torchrun")
    try:
        if under_torchrun():
            from synth.running.trial import trial_under_torchrun

            return Run.of(trial_under_torchrun(schedule, size, backend.lower(), timeout), processes, size)
        _require_room(processes, size, backend.lower())
        if emulate:
            return _emulated(schedule, size, timeout, slowdown)
        return Run.of(launch(_TRIAL, ([schedule], size), processes, timeout), processes, size)
    except RankFailed as failure:
        name = quoted(problem.network.ids[members(problem)[failure.process]])
        return Run(False, None, processes, size, f"rank {name}, process {failure.process}, {failure}")


def _emulated(schedule: Schedule, size: float, timeout: float, slowdown: float | None) -> Run:
    from synth.running.emulation import emulation

    unshare_command()  # refuses before any work is done
    plan, processes = emulation(schedule, size, slowdown), schedule.problem.groups.size
    timeout += max(plan.predicted, plan.textbook_predicted, plan.library_predicted)
    outcome = launch(_TRIAL, ([schedule, plan.textbook_schedule], size), processes, timeout, plan.wiring)
    return replace(
        Run.of(outcome, processes, size),
        slowdown=plan.slowdown,
        predicted=plan.predicted,
        bound=plan.bound,
        textbook=plan.textbook,
        textbook_seconds=outcome.seconds[1],
        textbook_predicted=plan.textbook_predicted,
        library_predicted=plan.library_predicted,
        notes=plan.notes,
    )


def under_torchrun() -> bool:
    """Whether the environment describes a job that this process is a rank of."""
    return all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"))


def _require_room(processes: int, size: float, backend: str) -> None:
    if backend != "gloo":
        raise InputError(f"backend: {quoted(backend)} needs torchrun; processes started here use gloo")
    if processes > MAX_PROCESSES:
        raise InputError(
            f"{processes} ranks are past the limit of {MAX_PROCESSES} processes started here; use torchrun"
        )
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if size > (most := memory / processes / _COPIES):
        raise InputError(
            f"size: {format_size(size)} is past the limit of {format_size(most)}, "
            f"which this machine's memory sets for {processes} processes"
        )
