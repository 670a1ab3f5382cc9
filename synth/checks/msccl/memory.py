"""The GPUs' buffers while a program is interpreted: what each chunk holds, and who has touched it."""

from collections.abc import Iterator
from typing import NamedTuple

from synth.checks.msccl.program import Algo, Cell, buffer_chunks, place
from synth.checks.verifier.faults import BrokenRule
from synth.model.collective import Who
from topologies.support.compiled import Ints


class Sum(NamedTuple):
    """The sum of one input chunk over the GPUs whose bits are set."""

    chunk: int
    gpus: int

    def __str__(self) -> str:
        gpus = [str(gpu) for gpu in range(self.gpus.bit_length()) if self.gpus >> gpu & 1]
        listed = ", ".join(gpus if len(gpus) <= 8 else [*gpus[:7], f"... ({len(gpus)} in all)"])
        return f"input chunk {self.chunk} {'summed over gpus' if gpus[1:] else 'of gpu'} {listed}"


Value = Sum | str  # text tells why the data is of no use


class Access(NamedTuple):
    """One piece of one step: `tick` counts the pieces of the threadblock `worker`, across all GPUs."""

    worker: int
    tick: int
    place: tuple[int, int, int]


def add(a: Value, b: Value, access: Access) -> Value:
    if isinstance(a, str) or isinstance(b, str):
        return a if isinstance(a, str) else b
    if a.chunk != b.chunk:
        return f"a sum of input chunks {a.chunk} and {b.chunk}, made by {place(*access.place)}"
    if twice := a.gpus & b.gpus:
        return f"a sum in which {place(*access.place)} counts gpu {twice.bit_length() - 1} twice"
    return Sum(a.chunk, a.gpus | b.gpus)


class _Chunk:
    """A value, the access that wrote it, and each threadblock's latest read of it."""

    __slots__ = ("readers", "value", "writer")

    def __init__(self, value: Value, writer: Access | None) -> None:
        self.value, self.writer = value, writer
        self.readers: dict[int, Access] = {}


class GpuMemory:
    """One GPU's buffers. A `clock` has the latest tick of each threadblock that is known to be over."""

    def __init__(self, program: Algo, gpu: int, in_place: bool) -> None:
        self.gpu = gpu
        self.lengths = buffer_chunks(program.pattern, program.chunks)
        self._chunks: dict[Cell, _Chunk] = {}
        # In place, the shorter buffer is this GPU's block of the longer one.
        inner, outer = "io" if program.pattern.held_by is Who.COLUMN else "oi"
        shift = gpu * self.lengths[inner] if self.lengths[inner] < program.chunks else 0
        self._starts = {name: (name, 0) for name in "ios"} | ({inner: (outer, shift)} if in_place else {})

    def read(self, cell: Cell, access: Access, clock: Ints) -> Value:
        chunk = self._at(cell)
        self._require_after(chunk.writer, "writes", access, "reads", cell, clock)
        chunk.readers[access.worker] = access
        return chunk.value

    def write(self, cell: Cell, value: Value, access: Access, clock: Ints) -> None:
        chunk = self._at(cell)
        self._require_after(chunk.writer, "writes", access, "writes", cell, clock)
        for reader in chunk.readers.values():
            self._require_after(reader, "reads", access, "writes", cell, clock)
        chunk.value, chunk.writer = value, access
        chunk.readers.clear()

    def outputs(self) -> Iterator[tuple[Value, Access | None]]:
        for offset in range(self.lengths["o"]):
            chunk = self._at(("o", offset))
            yield chunk.value, chunk.writer

    def overwrites_input(self) -> bool:
        return any(name == "i" and chunk.writer for (name, _), chunk in self._chunks.items())

    def _at(self, cell: Cell) -> _Chunk:
        name, start = self._starts[cell[0]]
        if (chunk := self._chunks.get(key := (name, start + cell[1]))) is None:
            home, first = self._starts["i"]
            given = name == home and 0 <= key[1] - first < self.lengths["i"]
            value = Sum(key[1] - first, 1 << self.gpu) if given else "data that was never written"
            chunk = self._chunks[key] = _Chunk(value, None)
        return chunk

    @staticmethod
    def _require_after(
        earlier: Access | None, did: str, access: Access, does: str, cell: Cell, clock: Ints
    ) -> None:
        if earlier and earlier.worker != access.worker and clock[earlier.worker] < earlier.tick:
            raise BrokenRule(
                f"race: {place(*access.place)} {does} {cell[0]}[{cell[1]}], which {place(*earlier.place)} "
                f"{did}, and nothing orders the two"
            )
