"""The time that a rank computes, from the FLOPs and the memory traffic of its kernels.

A kernel takes its FLOPs at a share of the peak, plus its bytes at a share of the memory's bandwidth, plus the
time to start it. So narrow matrices and short microbatches lose efficiency without a constant of their own.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from synth.placement.jobs.frameworks import Framework
from synth.placement.jobs.transformer import Transformer
from synth.placement.planning.device import Device
from synth.placement.planning.memory import held_parameters

KERNEL_SECONDS = 8e-6  # to launch a kernel, fill the GPU and drain it
_OTHER_KERNELS = 8  # in a layer's pass, beside the matrix products: norms, attention, sums and the activation
_ROUTING_KERNELS = 16
# Tensors that are read or written, in the forward and the backward pass.
_RESIDUAL = (11, 17)  # of the hidden width: two norms, and two sums with dropout
_SCORES = (6.5, 9.5)  # of the attention scores, without flash attention: softmax, dropout and their products
_ROUTED = (4, 4)  # of the routed tokens: sorted by expert, and back
_LOGITS = (6, 4)
_FSDP_COPIES = 7  # of the weights: out of two gathers' buffers, and as FP32 gradients into the sum's
_OPTIMIZER_BYTES = 38  # a parameter: Adam's state read and written, the gradient clipped and cleared, a copy
_SECOND_MATRICES = 0.38  # of a Llama layer's products, which torchtitan's selective policy repeats


class Pass(NamedTuple):
    """Seconds for one microbatch."""

    forward: float
    backward: float

    @property
    def both(self) -> float:
        return self.forward + self.backward


class Work(NamedTuple):
    """Seconds for one microbatch in the mean layer, and in the `output` layer with its loss."""

    matrices: Pass
    attention: Pass
    others: Pass
    recomputed: float
    output: float

    @property
    def layer(self) -> Pass:
        """Recomputation is part of the backward pass."""
        forward, backward = map(sum, zip(self.matrices, self.attention, self.others, strict=True))
        return Pass(forward, backward + self.recomputed)


def work(layout: Transformer, device: Device) -> Work:
    """The seconds that `device` computes on one microbatch of `layout`."""
    model, t, tokens = layout.model, layout.degrees.tensor, layout.tokens
    moving = model.element_bytes / (device.memory_bandwidth * device.efficiency.memory)
    own = tokens / t if layout.sequence else tokens
    routed, inner = model.top_k * model.mean.sparse, tokens * model.inner_width(model.mean) / t
    elements = [
        model.hidden * own * (residual + routed * routing) + inner * inner_tensors
        for residual, routing, inner_tensors in zip(
            _RESIDUAL, _ROUTED, (model.matrices, 2 * model.matrices - 1), strict=True
        )
    ]
    starting = KERNEL_SECONDS * (_OTHER_KERNELS + _ROUTING_KERNELS * model.mean.sparse)
    others = Pass(*(moving * count + starting for count in elements))
    if layout.rules is Framework.TORCHTITAN and layout.zero > 1:
        copies = _FSDP_COPIES * moving * held_parameters(layout, model.mean, 1)[0]
        others = Pass(others.forward, others.backward + copies)
    matrices, attention = _matrices(layout, device), _attention(layout, device, moving)
    if layout.recompute == "full":
        recomputed = matrices.forward + attention.forward + others.forward
    elif layout.recompute == "selective" and layout.rules is Framework.TORCHTITAN:
        recomputed = _SECOND_MATRICES * matrices.forward + others.forward
    else:
        recomputed = attention.forward if layout.recompute == "selective" else 0
    words = model.vocabulary / t
    output = _products(
        layout, device, tokens * words * model.hidden, words * model.hidden, tokens * words, 1 if words else 0
    )
    return Work(matrices, attention, others, recomputed, output.both + moving * tokens * words * sum(_LOGITS))


def optimizer_seconds(layout: Transformer, device: Device) -> float:
    """The seconds of the optimizer's step on the mean rank."""
    _, owned = held_parameters(layout, layout.model.mean, layout.model.layers / layout.degrees.pipeline)
    return _OPTIMIZER_BYTES * owned / (device.memory_bandwidth * device.efficiency.memory)


def _matrices(layout: Transformer, device: Device) -> Pass:
    model, (t, _, e, _, _), tokens = layout.model, layout.degrees, layout.tokens
    layer, slices = model.mean, layout.rules.expert_slices(layout.degrees)
    dense, experts = model.parameters_of(layer)
    inner = 2 * (layer.query_width + layer.key_width) + model.matrices * model.inner_width(layer)
    routed = model.top_k * layer.sparse
    return _products(
        layout,
        device,
        tokens * model.active_parameters(layer) / t,
        dense / t + experts / (e * slices),
        tokens * (inner / t + 2 * model.hidden * (2 - layer.sparse + routed * slices / t)),
        4,
    )


def _products(
    layout: Transformer, device: Device, multiplications: float, weights: float, edges: float, kernels: int
) -> Pass:
    """The seconds of linear layers that have `weights` elements, and `edges` in their inputs and outputs.

    The weights stream in while the products run, so their time counts only where tokens are few. The backward
    pass has two products for each, and adds one's result to the stored gradient.
    """
    rate = device.memory_bandwidth * device.efficiency.memory
    product = 2 * multiplications / (device.flops * device.efficiency.matrices)
    around = kernels * KERNEL_SECONDS + layout.model.element_bytes * edges / rate
    forward = around + math.hypot(product, layout.model.element_bytes * weights / rate)
    return Pass(forward, forward + around + math.hypot(product, 2 * layout.gradient_bytes * weights / rate))


def _attention(layout: Transformer, device: Device, moving: float) -> Pass:
    """Flash attention skips the masked half of the scores, and computes them again in the backward pass."""
    model = layout.model
    pairs = layout.tokens * model.sequence / layout.degrees.tensor
    flops, shares = 4 * pairs * model.mean.query_width, device.efficiency
    if model.flash_attention:
        share = shares.attention if layout.rules is Framework.MEGATRON else shares.sdpa
        forward, steps = flops / 2 / (device.flops * share), 2 * KERNEL_SECONDS * (layout.degrees.context - 1)
        return Pass(forward + steps, 2.5 * forward + steps)
    forward, scores = flops / (device.flops * shares.matrices), moving * pairs * model.heads
    return Pass(forward + scores * _SCORES[0], 2 * forward + scores * _SCORES[1])
