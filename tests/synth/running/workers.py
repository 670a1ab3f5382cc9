"""What the tests have each process do."""

import os
import signal
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

from synth import InputError, execute
from synth.running import trial
from synth.running.layout import team


def everything(schedules, pair):
    for schedule in schedules:
        trial.prepared(schedule, 0)
    return lambda: check_everything(schedules, pair)


def check_everything(schedules, pair):
    """Failed assertions end the job. Returns the trials' outcomes and the addresses that gloo listens on."""
    outcomes = [trial.trial(schedule, 999) for schedule in schedules]
    for schedule in schedules:
        for shape, dtype in [((0,), torch.int64), ((3,), torch.bfloat16), ((29, 2), torch.int32)]:
            odd_tensor(schedule, shape, dtype)
    in_a_subgroup(pair)
    refusals(schedules, pair)
    if dist.get_rank() == 5:
        trial.execute = lambda *given, **keywords: execute(*given, **keywords) + 1
    return outcomes, trial.trial(schedules[0], 999), listening()


def odd_tensor(schedule, shape, dtype):
    problem, n = schedule.problem, schedule.problem.n
    processes = team(problem, dist.get_rank())
    me, splits = processes.index(dist.get_rank()), None
    shapes = [shape] * n
    if problem.sizes is not None:
        splits = (problem.sizes % 7).astype(int)
        shapes = [(rows, *shape[1:]) for rows in splits.sum(axis=1)]
    given = [
        torch.randint(9, size, generator=torch.Generator().manual_seed(process)).to(dtype)
        for process, size in zip(processes, shapes, strict=True)
    ]
    expected = {
        "allgather": lambda: torch.cat(given),
        "reducescatter": lambda: sum(given).tensor_split(n)[me],
        "allreduce": lambda: sum(given),
        "alltoall": lambda: torch.cat([one.tensor_split(n)[me] for one in given]),
        "alltoallv": lambda: torch.cat([given[s].split(splits[s].tolist())[me] for s in range(n)]),
        "broadcast": lambda: given[problem.root],
        "reduce": lambda: sum(given) if me == problem.root else given[me],
    }[problem.collective]()
    strided = torch.stack([given[me], given[me]], dim=-1)[..., 0]
    assert torch.equal(execute(schedule, strided, splits=splits), expected), (schedule, shape)
    assert torch.equal(strided, given[me]), "the input changed"


def in_a_subgroup(pair):
    group = dist.new_group([2, 7])
    if dist.get_rank() in (2, 7):
        assert execute(pair, torch.tensor(float(dist.get_rank())), group=group).item() == 9


def refusals(schedules, pair):
    uneven = next(one for one in schedules if one.problem.sizes is not None)
    n = uneven.problem.n
    for schedule, splits, words in [
        (pair, None, "2 ranks, and there are 8 processes"),
        (schedules[0], [[1]], "splits is for alltoallv"),
        (uneven, None, "not whole rows of 4 bytes"),
        (uneven, [[1], [1, 2]], "matrix of whole rows"),
        (uneven, np.ones((n, n)), "an empty block there"),
        (uneven, np.eye(n), "the tensor has 5 rows"),
    ]:
        try:
            execute(schedule, torch.ones(5), splits=splits)
        except InputError as error:
            assert words in str(error), error
        else:
            raise AssertionError(words)


def listening():
    mine = {os.readlink(path) for path in Path("/proc/self/fd").glob("*") if path.exists()}
    rows = [line.split() for path in Path("/proc/net").glob("tcp*") for line in path.read_text().splitlines()]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in mine}


def die():
    return lambda: os.kill(os.getpid(), signal.SIGKILL) if dist.get_rank() == 1 else dist.barrier()
