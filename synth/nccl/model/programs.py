"""The programs of nccl-tests: the collectives, and three more that NCCL makes of sends."""

import numpy as np

from synth.model.blocks import BlockPattern
from synth.model.collective import NAMED, Collective, Listed
from topologies.support.compiled import Floats, Ints

MORE_PROGRAMS = ("sendrecv", "gather", "scatter")
BY_SENDS = ("alltoall", "alltoallv", *MORE_PROGRAMS)


def parse_program(name: str) -> str:
    """Accepts AllReduce, all-reduce and all_reduce alike."""
    plain = str(name).strip().lower().replace("-", "").replace("_", "")
    return plain if plain in MORE_PROGRAMS else str(Collective.parse(name))


def bus_factor(program: str, ranks: int) -> float:
    """Bus bandwidth over algorithm bandwidth, as nccl-tests defines them."""
    return NAMED[program].bus_factor(ranks)


def messages(program: str, ranks: int, root: int) -> tuple[Ints, Ints, Floats]:
    """For one of `MORE_PROGRAMS`: each message's sender, receiver and share of the buffer."""
    kind = Listed(program)
    shares = np.full(ranks, 1 / ranks if kind.rooted else 1.0)
    blocks = BlockPattern.named(kind, [str(position) for position in range(ranks)], shares, root)
    return blocks.holders.first, blocks.wanters.first, shares
