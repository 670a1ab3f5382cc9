"""Relay steps, for ranks that no route joins because the ranks between them do not forward."""

from collections.abc import Callable, Sequence

import numpy as np

from synth.methods.baselines.rounds import Pairs, Payload, Round
from synth.model.problem import Problem
from topologies.support.compiled import Ints, spans


def relayed(
    problem: Problem, rounds: Sequence[Round], slices: int, next_stop: Callable[[Ints, Ints], Ints]
) -> list[Round] | None:
    """Each round as one round for each leg of its longest journey, or None if a `next_stop` is -1.

    A relay keeps what passes, and is not sent it again. So each broadcast chunk still follows a tree,
    and the rounds may run backwards to reduce: a relay then adds its own value once, on the way.
    """
    chunks, broadcasts = problem.pattern.block_count * slices, not problem.pattern.unicast
    row = (problem.group_of.astype(np.int64) * problem.n + problem.position_of) * chunks
    claim = np.zeros(problem.groups.size * chunks if broadcasts else 0, np.int32)  # 0 until the chunk is held
    legs = []
    for round_ in rounds:
        src, dst, _ = round_.traffic.messages()
        for turn in range(round_.turns):
            message, start, stop = round_.payload(turn).listed()
            message, chunk = np.repeat(message, stop - start), spans(start, stop - start)
            here = src
            if broadcasts:
                claim[row[src][message] + chunk] = 1
            while len(message):
                there = np.where(here == dst, dst, next_stop(here, dst)).astype(np.int32)
                if there.min() < 0:
                    return None
                new = np.arange(len(message))
                if broadcasts:
                    cell = row[there][message] + chunk
                    new = new[claim[cell] == 0]
                    claim[cell[new]] = new + 1
                    new = new[claim[cell[new]] == new + 1]
                if len(new):
                    legs.append(_leg(problem, slices, here, there, message[new], chunk[new]))
                onward = (there != dst)[message]
                here, message, chunk = there, message[onward], chunk[onward]
    return legs


def _leg(problem: Problem, slices: int, src: Ints, dst: Ints, message: Ints, chunk: Ints) -> Round:
    """The round that takes each chunk along its message, with one message for each pair of ranks."""
    nodes = len(problem.network.ids)
    used = np.flatnonzero(np.bincount(message))
    merged = np.empty(len(src), np.int32)
    pairs, merged[used] = np.unique(src[used].astype(np.int64) * nodes + dst[used], return_inverse=True)
    message = merged[message]
    weight = np.bincount(message, problem.pattern.block_bytes[chunk // slices]).astype(float, copy=False)
    traffic = Pairs((pairs // nodes).astype(np.int32), (pairs % nodes).astype(np.int32), weight)
    return Round(traffic, 1 / slices, lambda _: Payload(message, chunk, chunk + 1))
