"""What Megatron-LM and torchtitan accept, and the groups that they form.

The rules are those of NVIDIA/Megatron-LM d98e8a64 and pytorch/torchtitan b5bcd76c. Both number their ranks
with tensor parallelism fastest, then context, data and pipeline parallelism.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from typing import TYPE_CHECKING

from topologies.accelerators import has_bf16
from topologies.support.errors import InputError, quoted, suggestion

if TYPE_CHECKING:
    from synth.placement.jobs.job import Span
    from synth.placement.jobs.transformer import Degrees, Transformer


class Framework(StrEnum):
    MEGATRON = "megatron"
    TORCHTITAN = "torchtitan"

    @classmethod
    def parse(cls, name: object) -> Framework:
        """The framework that a user's `name` means, such as "Megatron-LM"."""
        plain = str(name).strip().lower().replace("_", "-").removesuffix("-lm")
        if plain not in list(cls):
            hint = suggestion(plain, list(cls)) or f"; the frameworks are {' and '.join(cls)}"
            raise InputError(f"unknown framework {quoted(name)}{hint}")
        return cls(plain)

    def expert_slices(self, degrees: Degrees) -> int:
        """The ranks that hold the slices of one expert. torchtitan's expert ranks hold theirs whole."""
        return 1 if self is Framework.TORCHTITAN and degrees.expert > 1 else degrees.tensor

    def spans(self, degrees: Degrees) -> dict[str, Span]:
        """Each kind of group. "dp" sums the dense gradients, and "edp" those of the experts.

        The experts' groups are cut from a pipeline stage anew, without regard to context parallelism.
        """
        t, c, e, p, d = degrees
        stage, slices = t * c * e * d, self.expert_slices(degrees)
        return {
            "tp": ((1, t),),
            "cp": ((t, c),),
            "dp": ((t, stage // t),),
            "ep": ((slices, e),),
            "edp": ((slices * e, stage // (slices * e)),),
            "pp": ((stage, p),),
        }

    def refusal(self, layout: Transformer) -> str | None:
        """Why the framework would not run this layout, if it would not."""
        own = _megatron if self is Framework.MEGATRON else _torchtitan
        return layout.misfit() or next(_either(layout), None) or next(own(layout), None)


def runnable_on(layout: Transformer, accelerator: str | None) -> Transformer:
    """`layout` without flash attention if `accelerator` has none. Raises `InputError` if it cannot run."""
    if has_bf16(accelerator):
        return layout
    if layout.framework is Framework.TORCHTITAN:
        raise InputError(
            f"torchtitan trains in BF16, which the {str(accelerator).upper()} lacks: use --framework megatron"
        )
    return replace(layout, model=replace(layout.model, flash_attention=False))


def _either(layout: Transformer) -> Iterator[str]:
    model, (t, c, _, p, _) = layout.model, layout.degrees
    for key, width in ("heads", model.heads), ("feedforward", model.feedforward):
        if width % t:
            yield f"{key} = {width} is not a multiple of tensor = {t}"
    parts = (2 * c if c > 1 else 1) * (t if layout.sequence else 1)
    if model.sequence % parts:
        yield f"sequence = {model.sequence} does not divide into {parts} parts for context and tensor ranks"
    if c > 1 and not model.flash_attention:
        yield "context parallelism needs flash attention"
    if layout.chunks * p > model.layers + 2:
        yield f"{p} x {layout.chunks} pipeline stages are too many for {model.layers} layers"


def _megatron(layout: Transformer) -> Iterator[str]:
    model, (t, _, _, p, _) = layout.model, layout.degrees
    if model.key_heads % t and t % model.key_heads:
        yield f"the {model.key_heads} key heads are neither a multiple nor a divisor of tensor = {t}"
    if model.experts > 1 and t > 1 and not layout.sequence:
        yield "experts on tensor ranks need sequence parallelism"
    if model.experts > 1 and model.expert_feedforward % t:
        yield f"expert_feedforward = {model.expert_feedforward} is not a multiple of tensor = {t}"
    if layout.chunks > 1 and layout.microbatches % p:
        yield f"interleaving needs a multiple of {p} microbatches, not {layout.microbatches}"
    if layout.zero > 1 and p > 1:
        yield "a pipeline goes with zero = 0 or 1"


def _torchtitan(layout: Transformer) -> Iterator[str]:
    model, (t, c, e, p, _), microbatches = layout.model, layout.degrees, layout.microbatches
    if model.key_heads % t:
        yield f"the {model.key_heads} key heads are not a multiple of tensor = {t}"
    if p > 1 and model.tied and model.vocabulary:
        yield "a pipeline cannot have tied embeddings"
    if layout.chunks == 1 and microbatches < p:
        yield f"{p} pipeline stages need at least as many microbatches, not {microbatches}"
    if layout.chunks > 1 and microbatches % max(1, microbatches // p):
        yield f"{microbatches} interleaved microbatches do not divide into {microbatches // p} rounds"
    if layout.chunks > 2 and layers_per_stage(layout) is None:
        yield f"no number of layers a stage gives {p} x {layout.chunks} stages"
    if layout.zero == 0 and c * e > 1:
        yield "context and expert parallelism need sharded weights"
    if layout.zero not in (0, *((1,) if p > 1 else (2, 3))):
        yield "FSDP acts as zero = 1 in a pipeline, and as 2 or 3 without one"


def layers_per_stage(layout: Transformer) -> int | None:
    """The figure from which torchtitan arrives at this layout's number of stages, if there is one."""
    stages, slots = layout.degrees.pipeline * layout.chunks, layout.model.layers + (2 if layout.uneven else 0)
    each = math.ceil(slots / stages)
    return each if math.ceil(slots / each) == stages else None
