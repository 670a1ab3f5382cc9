"""The verdict on an MSCCL XML file, ours or anyone's."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from synth.checks.msccl.interpreter import interpret
from synth.checks.msccl.memory import GpuMemory, Sum
from synth.checks.msccl.program import Algo, buffer_blocks, place
from synth.checks.msccl.reader import parse_program
from synth.checks.msccl.runtimes import RUNTIMES, miscounted, misfit, passed_limit
from synth.checks.msccl.structure import check_structure
from synth.checks.verifier import Verdict
from synth.checks.verifier.faults import BrokenRule
from synth.model.collective import Who
from synth.model.pattern import EVERYONE
from topologies.support.errors import InputError
from topologies.support.pasted import cleaned

MAX_THREADBLOCKS = 16_384  # of all GPUs: the clocks take their square
MAX_CHUNK_STEPS = 20_000_000

_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_UNPARSED = re.compile(r"\t|<\?|(?:^|>)[ \r\n]*[^< \r\n]|='|= | =|\"[\r\n]")


def judge(text: str) -> Verdict:
    """A program is valid if it always ends with the right data, and is within some runtime's limits."""
    program = parse_program(cleaned(text.removeprefix("\ufeff")))
    passed = {name: passed_limit(program, runtime) for name, runtime in RUNTIMES.items()}
    if all(passed.values()):
        return Verdict(False, reason=f"no runtime can load it: {passed['microsoft']}")
    _require_size(program)
    try:
        check_structure(program)
        notes = [note for in_place in program.placements for note in _outcome(program, in_place)]
    except BrokenRule as fault:
        return Verdict(False, reason=str(fault))
    for name, runtime in RUNTIMES.items():
        if why := passed[name] or misfit(program, runtime):
            notes.append(f"the {name} runtime refuses it: {why}")
    if miscounted(program.collective, program.protocol):
        notes.append(f"with Simple, every runtime's {program.collective} works only within one host")
    if _UNPARSED.search(_COMMENT.sub("", text)):
        notes.append(
            "the runtimes' parser refuses its layout: a declaration, tabs, broken tags or stray text"
        )
    return Verdict(True, notes=tuple(notes))


def _require_size(program: Algo) -> None:
    blocks = [block for gpu in program.gpus for block in gpu.blocks]
    moved = sum(step.chunks for block in blocks for step in block.steps if step.type != "nop")
    for what, count, limit in (
        ("threadblocks in all", len(blocks), MAX_THREADBLOCKS),
        ("chunks in all steps and buffers", moved + program.chunks * len(program.gpus), MAX_CHUNK_STEPS),
    ):
        if count > limit:
            raise InputError(f"{count:,} {what} are past the limit of {limit:,} for verifying MSCCL XML")


def _outcome(program: Algo, in_place: bool) -> Iterator[str]:
    """Run the program one way, and yield what is worth knowing of a correct run."""
    how = "in place" if in_place else "out of place"
    try:
        memories = interpret(program, in_place)
        root = _check_results(program, memories)
    except BrokenRule as fault:
        raise BrokenRule(f"{fault} ({how})") from None
    rooted = f", whose root is always gpu {root}" if program.collective.rooted else ""
    yield f"a correct {program.collective} on {len(memories)} GPUs, {how}{rooted}"
    if not in_place and any(memory.overwrites_input() for memory in memories):
        yield "out of place, it overwrites its input"


def _check_results(program: Algo, memories: list[GpuMemory]) -> int:
    """Returns the root. The file names none, so it is taken from the first chunk of the result."""
    firsts = [next(memory.outputs())[0] for memory in memories]
    weights = [value.gpus if isinstance(value, Sum) else 0 for value in firsts]
    if program.pattern.wanted_by is Who.ROOT:
        root = max(range(len(weights)), key=lambda gpu: weights[gpu].bit_count())
        memories = [memories[root]]
    else:
        root = max(max(weights, key=weights.count).bit_length() - 1, 0)
    for memory in memories:
        pairs = zip(memory.outputs(), _wanted(program, memory.gpu, root), strict=True)
        for offset, ((value, writer), wanted) in enumerate(pairs):
            if value != wanted:
                last = f"{place(*writer.place)} is the last to write" if writer else "no step writes"
                raise BrokenRule(
                    f"wrong result: o[{offset}] of gpu {memory.gpu} ends as {value}, not as {wanted}; "
                    f"{last} it"
                )
    return root


def _wanted(program: Algo, gpu: int, root: int) -> Iterator[Sum]:
    """What each chunk of a GPU's output must hold. Interchangeable blocks count as one."""
    pattern = replace(program.pattern, root=root)
    blocks = buffer_blocks(pattern, "o", gpu)[: 1 if pattern.interchangeable else None]
    size = program.chunks if pattern.interchangeable else program.chunks // pattern.n
    for block, holder in zip(blocks, pattern.holder(np.array(blocks)).tolist(), strict=True):
        first = size * buffer_blocks(pattern, "i", holder).index(block)
        gpus = (1 << pattern.n) - 1 if holder == EVERYONE else 1 << holder
        yield from (Sum(chunk, gpus) for chunk in range(first, first + size))
