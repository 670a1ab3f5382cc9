"""The programs of nccl-tests: the collectives, and three more that NCCL makes of sends."""

import numpy as np

from synth.model.collective import Collective
from topologies.support.compiled import Floats, Ints

MORE_PROGRAMS = ("sendrecv", "gather", "scatter")
BY_SENDS = ("alltoall", "alltoallv", *MORE_PROGRAMS)


def parse_program(name: str) -> str:
    """Accepts AllReduce, all-reduce and all_reduce alike."""
    plain = str(name).strip().lower().replace("-", "").replace("_", "")
    return plain if plain in MORE_PROGRAMS else str(Collective.parse(name))


def bus_factor(program: str, ranks: int) -> float:
    """Bus bandwidth over algorithm bandwidth, as nccl-tests defines them."""
    if program in MORE_PROGRAMS:
        return 1.0 if program == "sendrecv" else (ranks - 1) / ranks
    return Collective(program).bus_factor(ranks)


def messages(program: str, ranks: int, root: int) -> tuple[Ints, Ints, Floats]:
    """For one of `MORE_PROGRAMS`: each message's sender, receiver and share of the buffer."""
    everyone, roots = np.arange(ranks), np.full(ranks, root)
    if program == "sendrecv":
        return everyone, np.roll(everyone, -1), np.ones(ranks)
    src, dst = (everyone, roots) if program == "gather" else (roots, everyone)
    return src, dst, np.full(ranks, 1 / ranks)
