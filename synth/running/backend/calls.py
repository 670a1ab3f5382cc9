"""Tell which calls of a process group a schedule can serve. All ranks must get the same answer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed._functional_collectives import AsyncCollectiveTensor

from synth.running.backend.schedules import CallKind
from synth.running.executor import OPERATIONS

SCHEDULED_METHODS = {
    "allreduce": "allreduce",
    "broadcast": "broadcast",
    "all_gather_single": "allgather",
    "all_gather_single_coalesced": "allgather",  # DTensor's calls come this way, with one tensor
    "reduce_scatter_single": "reducescatter",
    "reduce_scatter_single_coalesced": "reducescatter",
    "all_to_all_single": "alltoall",
    # Their names before PyTorch 2.13:
    "_allgather_base": "allgather",
    "allgather_into_tensor_coalesced": "allgather",
    "_reduce_scatter_base": "reducescatter",
    "reduce_scatter_tensor_coalesced": "reducescatter",
    "alltoall_base": "alltoall",
}
"""The collective of each method of `ProcessGroup` that may run on a schedule."""

_FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
_INTEGERS = torch.int32, torch.int64


class Call(NamedTuple):
    """A `collective` from `input` to `output`, which may be one tensor. `op` is a name in `OPERATIONS`."""

    collective: str
    output: Tensor
    input: Tensor
    op: str
    root: int

    @property
    def kind(self) -> CallKind:
        return CallKind.of(self.collective, max(self.output.nbytes, self.input.nbytes), self.root)


def schedulable(method: str, arguments: Sequence[Any], ranks: int, min_size: float) -> Call | None:
    """The call of `method` with `arguments` in a group of `ranks`, or None if it is one for the library.

    Those are the calls below `min_size` bytes, those that no schedule does, and those that it should refuse.
    """
    collective, tensors, options = SCHEDULED_METHODS.get(method), list(tensors_in(arguments)), None
    if collective is None or len(tensors) != (1 if collective in ("allreduce", "broadcast") else 2):
        return None
    if ranks == 1 or not all(map(_is_plain, tensors)) or max(tensor.nbytes for tensor in tensors) < min_size:
        return None
    for argument in arguments[len(tensors) :]:
        if hasattr(argument, "asyncOp"):
            options = argument
        elif not isinstance(argument, list) or argument:
            return None  # split sizes, or a rare form of the call with its options spelled out
    output, given = tensors[0], tensors[-1]
    op = _operation(options, given.dtype) if collective in ("allreduce", "reducescatter") else "sum"
    root = getattr(options, "rootRank", 0)
    has_timeout = options is not None and options.timeout.total_seconds() > 0
    if op is None or has_timeout or not 0 <= root < ranks:
        return None
    if (output.dtype, output.device) != (given.dtype, given.device):
        return None
    return (
        Call(collective, output, given, op, root) if _shapes_fit(collective, output, given, ranks) else None
    )


def tensors_in(arguments: Sequence[Any]) -> Iterator[Tensor]:
    """The tensors among `arguments`, and in their lists, in order."""
    for argument in arguments:
        if isinstance(argument, Tensor):
            yield argument
        elif isinstance(argument, list | tuple):
            yield from tensors_in(argument)


def awaited(argument: Any) -> Any:
    """`argument` with each pending result of a functional collective waited for, as PyTorch's calls do."""
    if isinstance(argument, list | tuple):
        return [awaited(item) for item in argument]
    return argument.trigger_wait() if isinstance(argument, AsyncCollectiveTensor) else argument


def _is_plain(tensor: Tensor) -> bool:
    """Whether it is dense, and is no subclass, such as a fake tensor, that handles operators itself."""
    dispatches = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return tensor.layout == torch.strided and not dispatches and not tensor.is_quantized


def _shapes_fit(collective: str, output: Tensor, given: Tensor, ranks: int) -> bool:
    if collective == "allgather":
        return bool(output.numel() == given.numel() * ranks)
    if collective == "reducescatter":
        return bool(output.numel() * ranks == given.numel())
    if collective == "alltoall":
        return output.numel() == given.numel() and given.ndim > 0 and len(given) % ranks == 0
    return True


def _operation(options: Any, dtype: torch.dtype) -> str | None:
    """The executor's name for the reduction in `options`, or None if it has none for this type."""
    name = "sum" if options is None else options.reduceOp.op.name.lower()
    supported = dtype in _FLOATS or (dtype in _INTEGERS and name != "avg")
    return name if name in OPERATIONS and supported else None
