"""What four processes do that share one GPU over real NCCL. A failed assertion ends the job."""

import os
from functools import partial
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist

import synth
from tests.synth.running import library_calls
from tests.synth.running.backend_checks import (
    NETWORK,
    load_before_forking,
    losses,
    registered,
    start_again,
    with_traceback,
)

GPU = torch.device("cuda", 0)
SLEEP_CYCLES = 10**9  # about half a second


def everything(folder):
    load_before_forking()
    return partial(with_traceback, check, folder)


def check(folder):
    # NCCL refuses two ranks on one GPU of a host, so each process names a host of its own, on loopback.
    os.environ.update(NCCL_HOSTID=f"host{dist.get_rank()}", NCCL_SOCKET_IFNAME="lo", NCCL_NET="Socket")
    torch.cuda.set_device(GPU)
    start_again("nccl", folder)
    expected, backend = losses("cuda"), registered(folder)
    a_schedule_on_a_plain_group()
    start_again("synth", folder, device_id=GPU)
    assert losses("cuda") == pytest.approx(expected, rel=1e-5)
    assert min(backend.scheduled[name] for name in ("allreduce", "reducescatter", "allgather")) >= 3
    group = dist.new_group()
    library_calls.assert_same_results(group, dist.new_group(backend="nccl"), GPU)
    library_calls.assert_averages_do_not_overflow(group, GPU)
    library_calls.assert_calls_run_in_order(group, GPU, partial(hold_up_rank, 0))
    a_first_call_before_the_others_have_come()
    the_callers_stream_goes_on(group)
    a_cuda_graph(group)
    with patch.object(backend, "measure", True):
        dist.all_reduce(x := torch.ones(2**16, device=GPU))
    assert x.unique().tolist() == [4]
    return backend.scheduled


def hold_up_rank(rank):
    if dist.get_rank() == rank:
        torch.cuda._sleep(SLEEP_CYCLES)


def a_schedule_on_a_plain_group():
    schedule = synth.synthesize(NETWORK, "allreduce", runtime="torch").schedule
    x = torch.full((2**18,), float(dist.get_rank()), device=GPU)
    assert synth.execute(schedule, x).unique().tolist() == [6]
    assert synth.execute(schedule, x, op="avg", async_op=True).wait().unique().tolist() == [1.5]


def a_first_call_before_the_others_have_come():
    group, large, small = dist.new_group(), torch.ones(2**10, device=GPU), torch.ones(1, device=GPU)
    if dist.get_rank():
        dist.barrier()
    works = [dist.all_reduce(x, group=group, async_op=True) for x in (large, small)]
    if dist.get_rank() == 0:
        assert not any(work.is_completed() for work in works)
        dist.barrier()
    assert [work.get_future().wait()[0].unique().item() for work in works] == [4, 4]


def the_callers_stream_goes_on(group):
    """Rank 0's input is late. The others compute meanwhile, and may free a call's input at once."""
    x, gathered = torch.zeros(2**10, device=GPU), torch.empty(2**12, device=GPU)
    for late in False, True:  # the first round finds the schedules and loads the kernels
        torch.cuda.synchronize()
        dist.barrier()
        hold_up_rank(0 if late else None)
        works = [dist.all_reduce(x.fill_(1), group=group, async_op=True)]
        works.append(library_calls.all_gather(gathered, torch.full_like(x, 2), group, async_op=True))
        torch.full_like(x, 3)
        if late and dist.get_rank():
            torch.cuda.current_stream().synchronize()
            assert not any(work.is_completed() for work in works)
        assert all(work.wait() for work in works)
        assert (x.unique().tolist(), gathered.unique().tolist()) == ([4], [2])


def a_cuda_graph(group):
    x, graph = torch.ones(2**10, device=GPU), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(x, group=group)
    graph.replay()
    assert x.unique().tolist() == [4]
