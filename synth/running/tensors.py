"""Carry out a schedule on a user's tensor. This module loads without PyTorch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from synth.checks.verification import valid_schedule
from synth.model.schedule import Schedule
from synth.running.layout import Splits, require_processes
from topologies.support.errors import InputError
from topologies.support.files import FilePath

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup

    from synth.running.executor import Executor, WorkQueue

_GROUPS: WeakKeyDictionary[Any, tuple[WorkQueue, WeakKeyDictionary[Schedule, Executor]]] = WeakKeyDictionary()


def execute(
    schedule: Schedule | FilePath,
    tensor: Tensor,
    *,
    group: ProcessGroup | None = None,
    splits: Splits | None = None,
    op: str = "sum",
    out: Tensor | None = None,
    async_op: bool = False,
) -> Any:
    """The collective's result on `tensor`. Every process of `group` must call this.

    Process i is the i-th of the schedule's ranks, in the network's order. All give the same type and shape,
    of any length: blocks are cut along the first dimension as by `torch.tensor_split`, and joined along it.
    In an alltoallv, `splits[s][d]` is the rows that position s sends to d; by default they hold the bytes of
    the schedule's sizes. After a reduce, all but the root get their own values back.

    In a pattern, allgatherv or reducescatterv, a rank gives the blocks that it holds and gets those that it
    needs, joined in order, and `splits` lists each block's rows. In a gather, only the root gets any rows.

    `op` is "sum", "avg", "min" or "max", or that `ReduceOp`. The result is a new tensor, or else `out`, which
    may share memory with `tensor`. With `async_op`, the call returns a `torch.futures.Future` of the result.

    A `Schedule` is verified on its first use and prepared once for each shape. A file is read each time.
    """
    import torch.distributed as dist

    if not dist.is_initialized():
        raise InputError("call torch.distributed.init_process_group before executing a schedule")
    group = group or dist.group.WORLD
    queue, executor = _executor(schedule, group, tensor)
    call = executor.bind(group, queue, tensor, out, str(getattr(op, "name", op)).lower(), splits)
    if async_op:
        return queue.start(call, tensor.device)
    queue.drain()
    return call()


def _executor(given: Schedule | FilePath, group: ProcessGroup, like: Tensor) -> tuple[WorkQueue, Executor]:
    import torch
    import torch.distributed as dist

    from synth.running.executor import Executor, WorkQueue

    if group not in _GROUPS:
        _GROUPS[group] = WorkQueue(), WeakKeyDictionary()
    queue, executors = _GROUPS[group]
    if isinstance(given, Schedule) and given in executors:
        return queue, executors[given]
    schedule, _ = valid_schedule(given)
    require_processes(schedule.problem, dist.get_world_size(group))
    # With NCCL, every process must join a group's first call, and a step may leave some out.
    dist.all_reduce(torch.zeros(1, device=like.device), group=group)
    executors[schedule] = Executor.of_process(schedule.unfolded("a run"), dist.get_rank(group))
    return queue, executors[schedule]
