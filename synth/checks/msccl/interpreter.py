"""Run a program on symbolic data, with FIFOs as short as the runtimes' own.

A threadblock only ever waits for others to get further, so one order of execution finds a deadlock if any
would. Vector clocks, passed on by dependencies and messages, show whether the order could change the data.
"""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator
from functools import partial, reduce

import numpy as np

from synth.checks.msccl.memory import Access, GpuMemory, Value, add
from synth.checks.msccl.program import ACTIONS, Algo, Instruction, Threadblock, place
from synth.checks.msccl.runtimes import DEFAULT_MAX_BYTES, PROTOCOLS, miscounted
from synth.checks.msccl.structure import Fifo
from synth.checks.verifier.faults import BrokenRule
from topologies.support.compiled import Ints

Place = tuple[int, int, int]
Wait = tuple[Hashable, Place, str, tuple[int, int]]  # the event, who waits, why, and the gpu and tb awaited


def interpret(program: Algo, in_place: bool) -> list[GpuMemory]:
    """Each GPU's memory at the end. Raises a `BrokenRule` for a deadlock or a race."""
    return _Machine(program, in_place).run()


def _piece_chunks(program: Algo) -> int:
    """The chunks that go in one piece at the largest size served, where FIFOs fill soonest."""
    largest = DEFAULT_MAX_BYTES if program.max_bytes is None else program.max_bytes
    piece = PROTOCOLS[program.protocol].piece_bytes
    if miscounted(program.collective, program.protocol):
        piece //= 4
    return max(1, piece // -(-largest // program.chunks)) if largest else 1


def _announcements(block: Threadblock) -> tuple[list[int], list[int]]:
    """The number that each announcing step shows, and its index. A nop counts only with a dependency."""
    counted = [s for s, step in enumerate(block.steps) if step.type != "nop" or step.waits]
    shown = [
        (n, s) for n, s in enumerate(counted) if block.steps[s].announces and block.steps[s].type != "nop"
    ]
    return [n for n, _ in shown], [s for _, s in shown]


def _dependencies(program: Algo) -> dict[Place, Place]:
    """The step whose announcement ends each wait."""
    awaited = {}
    for number, gpu in enumerate(program.gpus):
        announced = [_announcements(block) for block in gpu.blocks]
        for index, block in enumerate(gpu.blocks):
            last = max((s for s, step in enumerate(block.steps) if step.type != "nop"), default=-1)
            for s, step in enumerate(block.steps[: last + 1]):
                if step.waits:
                    shown, steps = announced[step.waits[0]]
                    if (first := bisect_left(shown, step.waits[1])) == len(shown):
                        raise BrokenRule(
                            f"deadlock: {place(number, index, s)} waits for {place(number, *step.waits)}, "
                            "which is never announced (hasdep)"
                        )
                    awaited[number, index, s] = number, step.waits[0], steps[first]
    return awaited


class _Machine:
    """Each threadblock is a generator that yields what it waits for."""

    def __init__(self, program: Algo, in_place: bool) -> None:
        self.blocks = {
            (number, index): block
            for number, gpu in enumerate(program.gpus)
            for index, block in enumerate(gpu.blocks)
        }
        self.sender = {
            (gpu, block.send, block.channel): (gpu, tb) for (gpu, tb), block in self.blocks.items()
        }
        self.receiver = {
            (block.recv, gpu, block.channel): (gpu, tb) for (gpu, tb), block in self.blocks.items()
        }
        self.slots, self.piece = PROTOCOLS[program.protocol].slots, _piece_chunks(program)
        self.memories = [GpuMemory(program, gpu, in_place) for gpu in range(len(program.gpus))]
        self.dependencies = _dependencies(program)
        self.listeners = Counter(self.dependencies.values())
        self.announced: dict[Place, Ints] = {}
        self.fifos: dict[Fifo, deque[tuple[list[Value], Ints]]] = defaultdict(deque)
        self.ready = deque(self._threadblock(worker, *key) for worker, key in enumerate(self.blocks))
        self.asleep: dict[Hashable, list[tuple[Iterator[Wait], Wait]]] = defaultdict(list)

    def run(self) -> list[GpuMemory]:
        while self.ready:
            running = self.ready.popleft()
            if wait := next(running, None):
                self.asleep[wait[0]].append((running, wait))
        if self.asleep:
            raise BrokenRule(f"deadlock: {self._circle()}")
        return self.memories

    def _wake(self, event: Hashable) -> None:
        self.ready.extend(running for running, _ in self.asleep.pop(event, ()))

    def _threadblock(self, worker: int, gpu: int, index: int) -> Iterator[Wait]:
        block, clock = self.blocks[gpu, index], np.zeros(len(self.blocks), np.int16)
        for s, step in enumerate(block.steps):
            here = gpu, index, s
            if awaited := self.dependencies.get(here):
                while awaited not in self.announced:
                    yield ("step", awaited), here, f"waits for {place(*awaited)}", awaited[:2]
                np.maximum(clock, self.announced[awaited], out=clock)
                self.listeners[awaited] -= 1
                if not self.listeners[awaited]:
                    del self.announced[awaited]
            for first in range(0, step.chunks if step.type != "nop" else 0, self.piece):
                clock[worker] += 1
                yield from self._piece(block, step, first, Access(worker, int(clock[worker]), here), clock)
            if self.listeners[here]:
                self.announced[here] = clock.copy()
                self._wake(("step", here))

    def _piece(
        self, block: Threadblock, step: Instruction, first: int, access: Access, clock: Ints
    ) -> Iterator[Wait]:
        action, gpu = ACTIONS[step.type], access.place[0]
        inward, outward = (block.recv, gpu, block.channel), (gpu, block.send, block.channel)
        while action.receives and not self.fifos[inward]:
            yield inward, access.place, f"waits for data from gpu {block.recv}", self.sender[inward]
        while action.sends and len(self.fifos[outward]) == self.slots:
            why = f"waits for room in the FIFO to gpu {block.send}, which holds {self.slots} pieces"
            yield outward, access.place, why, self.receiver[outward]
        memory, offsets = self.memories[gpu], range(first, min(first + self.piece, step.chunks))
        terms = []
        if action.receives:
            values, sent_at = self.fifos[inward].popleft()
            np.maximum(clock, sent_at, out=clock)
            terms.append(values)
            self._wake(inward)
        for reads, (name, start) in (action.reads_src, step.src), (action.reads_dst, step.dst):
            if reads:
                terms.append([memory.read((name, start + i), access, clock) for i in offsets])
        sums = [reduce(partial(add, access=access), column) for column in zip(*terms, strict=True)]
        if action.writes:
            for i, value in zip(offsets, sums, strict=True):
                memory.write((step.dst[0], step.dst[1] + i), value, access, clock)
        if action.sends:
            self.fifos[outward].append((sums, clock.copy()))
            self._wake(outward)

    def _circle(self) -> str:
        """Threadblocks that wait for each other."""
        waits = {wait[1][:2]: wait for sleepers in self.asleep.values() for _, wait in sleepers}
        seen: dict[tuple[int, int], str] = {}
        key = min(waits)
        while key not in seen:
            _, here, why, awaited = waits[key]
            seen[key], key = f"{place(*here)} {why}", awaited
        circle = list(seen.values())[list(seen).index(key) :]
        return "; ".join(circle[:4]) + (
            f"; and so on, round {len(circle)} threadblocks" if circle[4:] else ""
        )
