"""Before PyTorch 2.14, two of its functions go by a group's class or name. Make them serve `SynthGroup`."""

import sys
from collections.abc import Callable
from datetime import timedelta
from functools import cache, wraps
from typing import Any

import torch.distributed as dist

from synth.running.backend.group import SynthGroup
from synth.running.versions import release_of


@cache
def adapt_older_torch() -> None:
    """Wrap `batch_isend_irecv` and `monitored_barrier`, once. They treat all other groups as before."""
    if release_of("torch") < (2, 14):
        _replace(dist.batch_isend_irecv, _batched)
        _replace(dist.monitored_barrier, _monitored)


def _batched(original: Callable[..., Any], p2p_op_list: list[dist.P2POp]) -> list[dist.Work]:
    """PyTorch batches for no subclass of `ProcessGroup`, and on NCCL an unbatched exchange deadlocks."""
    dist.distributed_c10d._check_p2p_op_list(p2p_op_list)
    group, device = p2p_op_list[0].group, p2p_op_list[0].tensor.device
    if not (isinstance(group, SynthGroup) and group._library._get_backend(device).supports_coalescing):
        return list(original(p2p_op_list))
    with dist._coalescing_manager(group, device, async_ops=True) as batch:
        original(p2p_op_list)
    return list(batch.works)


def _monitored(
    original: Callable[..., Any],
    group: dist.ProcessGroup | None = None,
    timeout: timedelta | float | None = None,
    wait_all_ranks: bool = False,
) -> None:
    """PyTorch refuses every backend that is not named "gloo"."""
    if isinstance(chosen := group or dist.group.WORLD, SynthGroup):
        limit = timedelta(seconds=timeout) if isinstance(timeout, float) else timeout
        chosen.monitored_barrier(limit or dist.default_pg_timeout, wait_all_ranks)
    else:
        original(group, timeout, wait_all_ranks)


def _replace(original: Callable[..., Any], wrapper: Callable[..., Any]) -> None:
    """Put `wrapper` around `original` in every module that has imported it."""
    replacement = wraps(original)(lambda *arguments, **keywords: wrapper(original, *arguments, **keywords))
    for module in list(sys.modules.values()):
        for name, value in list(getattr(module, "__dict__", {}).items()):
            if value is original:
                setattr(module, name, replacement)
