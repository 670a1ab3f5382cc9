"""The memory of the fullest rank. Activations are counted as in Korthikanti et al. (arXiv 2205.05198)."""

from __future__ import annotations

from typing import NamedTuple

from synth.placement.jobs.frameworks import Framework
from synth.placement.jobs.model import Layer
from synth.placement.jobs.transformer import Transformer

RESERVE = 0.06  # of a device's memory: the CUDA context, NCCL's buffers and the allocator's slack
_FP32 = 4
_GATHERED_LAYERS = 2  # under ZeRO-3: the one in use, and the next
_LOGIT_BYTES = {Framework.MEGATRON: 6, Framework.TORCHTITAN: 12}  # the logit, and copies of it in FP32


class Memory(NamedTuple):
    """Bytes. `embeddings` has the weights, gradients and optimizer state of the vocabulary's tables.

    `buffers` are those in which a pipeline receives activations and their gradients.
    `workspace` is held for a moment only, as while one layer is recomputed, and is no part of the `total`.
    """

    weights: float
    gradients: float
    optimizer: float
    embeddings: float
    activations: float
    buffers: float
    workspace: float

    @property
    def total(self) -> float:
        return sum(self[:-1])

    @property
    def needed(self) -> float:
        """The least memory of a device that this fits in."""
        return sum(self) / (1 - RESERVE)


def memory(layout: Transformer) -> Memory:
    """The bytes on the fullest pipeline rank of `layout`."""
    # Of ranks with like layers, an earlier one has more microbatches in flight. The two ends are special.
    first_alike = {layers: rank for rank, layers in reversed(list(enumerate(layout.rank_layers))[1:])}
    ranks = {0, *first_alike.values(), layout.degrees.pipeline - 1}
    return max((_of_rank(layout, rank) for rank in ranks), key=sum)


def held_parameters(layout: Transformer, layer: Layer, count: float) -> tuple[float, float]:
    """The parameters of `count` such layers that a rank computes with, and those that it updates."""
    (t, c, e, _, d), (dense, experts) = layout.degrees, layout.model.parameters_of(layer)
    whole = count * (dense / t + experts / (e * layout.rules.expert_slices(layout.degrees)))
    return whole, count * (dense + experts) / (t * c * e * d) if layout.zero else whole


def _of_rank(layout: Transformer, rank: int) -> Memory:
    model, (t, c, e, p, d), v = layout.model, layout.degrees, layout.chunks
    (layers, mean, _), is_last = layout.rank_layers[rank], rank == p - 1
    whole, owned = held_parameters(layout, mean, layers)
    gathered = min(held_parameters(layout, model.largest, 1)[0], whole)
    table_count = 0 if 0 < rank < p - 1 else 2 if p == 1 and not model.tied else 1
    tables = table_count * model.vocabulary * model.hidden / t
    embeddings = _state(layout, tables, tables / (c * e * d if layout.zero else 1), tables / _GATHERED_LAYERS)
    # The stages that have run forward and not yet backward, in the 1F1B schedule or the interleaved one.
    in_flight = min(layout.microbatches * v, p - rank if v == 1 else (v + 1) * p - 2 * rank - 1)
    activations = _stored(layout, mean)[0] * in_flight * layers / v
    if is_last:
        activations += _LOGIT_BYTES[layout.rules] * layout.tokens * model.vocabulary / t
    state, workspace = _state(layout, whole, owned, gathered), _stored(layout, model.largest)[1]
    return Memory(*state, sum(embeddings), activations, _receive_buffers(layout, rank), workspace)


def _receive_buffers(layout: Transformer, rank: int) -> float:
    """The bytes that torch.distributed.pipelining, and so torchtitan, keeps on a pipeline rank to receive in.

    Each stage has two buffers for every microbatch of the iteration, for its input and its output's gradient.
    The first stage lacks the one, and the last stage the other. Megatron allocates them as it goes.
    """
    t, p = layout.degrees.tensor, layout.degrees.pipeline
    if layout.rules is not Framework.TORCHTITAN or p == 1:
        return 0.0
    buffers = 2 * layout.chunks - (1 if rank in (0, p - 1) else 0)
    return buffers * layout.microbatches * layout.activation_bytes / (t if layout.sequence else 1)


def _state(layout: Transformer, whole: float, owned: float, layer: float) -> tuple[float, float, float]:
    """The bytes of weights, gradients and Adam's state, which has FP32 weights unless those are in use.

    A rank computes with `whole` parameters, updates `owned`, and gathers `layer` at a time.
    """
    zero, width, gradient = layout.zero, layout.model.element_bytes, layout.gradient_bytes
    shard = 0 if layout.rules is Framework.TORCHTITAN else owned  # its shards are the FP32 weights themselves
    return (
        width * (whole if zero < 3 else min(whole, shard + _GATHERED_LAYERS * layer)),
        gradient * (whole if zero < 2 else min(whole, owned + layer)),
        _FP32 * (3 if width < _FP32 else 2) * owned,
    )


def _stored(layout: Transformer, layer: Layer) -> tuple[float, float]:
    """The bytes that one microbatch leaves in `layer`, and the further ones while that is recomputed."""
    model, t, tokens, width = layout.model, layout.degrees.tensor, layout.tokens, layout.model.element_bytes
    titan, routed = layout.rules is Framework.TORCHTITAN, model.top_k * layer.sparse
    hidden = tokens * model.hidden / (t if layout.sequence else 1)
    queries = tokens * layer.query_width / t
    keys = tokens * layer.key_width / min(t, model.key_heads)
    inner = tokens * model.inner_width(layer) / t
    scores = 0 if model.flash_attention else tokens * model.sequence * model.heads / t
    scores *= 2 * width + 1 if model.dropout else width  # dropout keeps its output and a mask of bytes
    masks = 2 * hidden if model.dropout else 0
    # torchtitan keeps what it gathered: each block's whole input, and the keys of all context ranks.
    inputs = 2 * hidden + 2 * (tokens * model.hidden if titan else hidden)
    experts = routed * (hidden + tokens * model.hidden * layout.rules.expert_slices(layout.degrees) / t)
    attention = 2 * queries + 2 * keys * (layout.degrees.context if titan else 1)
    inner_tensors = 4 if titan and model.gated else model.matrices
    everything = width * (inputs + attention + experts + inner * inner_tensors) + masks + scores
    if layout.recompute == "full":
        kept = width * hidden
    elif layout.recompute == "selective":
        kept = width * (2 * hidden + 2 * queries + keys + inner + experts) if titan else everything - scores
    else:
        kept = everything
    return kept, everything - kept
