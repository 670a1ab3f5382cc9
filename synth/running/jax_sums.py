"""Give a scheduled sum what `psum`'s result has: the same bits on all devices, its type and its transpose."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Axes = tuple[Hashable, ...]


def with_same_bits(total: Array, axes: Axes) -> Array:
    """Make devices agree whose sums, `total`, were rounded differently. `axes` are in the mesh's order.

    Each device keeps one part of its own sum, and gets the others by Bruck's AllGather.
    """
    devices, me = lax.axis_size(axes), lax.axis_index(axes)
    parts = jnp.pad(total.ravel(), (0, -total.size % devices)).reshape(devices, -1)[me][None]
    while (held := len(parts)) < devices:
        pairs = [(device, (device - held) % devices) for device in range(devices)]
        parts = jnp.concatenate([parts, lax.ppermute(parts[: devices - held], axes, pairs)])
    return jnp.roll(parts, me, axis=0).ravel()[: total.size].reshape(total.shape)


def as_psum(addend: Array, total: Array, axes: Axes) -> Array:
    """`total`, declared to be `psum(addend, axes)`. Both vary along `axes`, and the result does not.

    Under `check_vma`, JAX takes whatever comes from `ppermute` to vary between devices. A gradient would
    then count each device's copy of the sum, and be n times too large. No public cast leads back to an
    invariant type, so this primitive does. As with `psum`, its transpose needs no communication.
    """
    return _AS_PSUM.bind(addend, total, axes=axes)


def _result_type(addend: Any, total: Any, *, axes: Axes) -> Any:
    axis_type = addend.manual_axis_type
    return addend.update(manual_axis_type=axis_type.update(varying=axis_type.varying - set(axes)))


def _transposed(cotangent: Array, addend: Any, total: Any, *, axes: Axes) -> list[Array | None]:
    return [lax.pcast(cotangent, axes, to="varying"), None]


def _batched(operands: Sequence[Array], dimensions: Sequence[int | None], *, axes: Axes) -> tuple[Array, int]:
    pairs = list(zip(operands, dimensions, strict=True))
    size = next(operand.shape[dimension] for operand, dimension in pairs if dimension is not None)
    addend, total = (batching.bdim_at_front(operand, dimension, size) for operand, dimension in pairs)
    return as_psum(addend, total, axes), 0


def varying_axes(x: Array) -> frozenset[Hashable]:
    """The mesh axes along which JAX takes `x` to differ between devices. Without `check_vma`, none."""
    return jax.typeof(x).manual_axis_type.varying


_AS_PSUM = Primitive("as_psum")
_AS_PSUM.def_abstract_eval(_result_type)
_AS_PSUM.def_impl(lambda addend, total, axes: total)
mlir.register_lowering(_AS_PSUM, lambda context, addend, total, axes: [total])
ad.deflinear2(_AS_PSUM, _transposed)
batching.primitive_batchers[_AS_PSUM] = _batched
