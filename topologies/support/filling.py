"""`np.full` for kernels, which compiles in a fraction of the time."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable
from numpy.typing import NDArray


def filled(shape: int | tuple[int, ...], value: float, dtype: type) -> NDArray[Any]:
    """A new array of one value.

    For `np.full` or `np.zeros`, numba compiles three functions of its own for each type. This needs only
    `np.empty`, and a loop that is written straight into the caller.
    """
    return np.full(shape, value, dtype)


def _empty(context: Any, shape: Any, dtype: Any) -> tuple[Any, Any]:
    """The type of `np.empty`, and its signature for these arguments."""
    function = context.resolve_value_type(np.empty)
    return function, context.resolve_function_type(function, (types.unliteral(shape), dtype), {})


@type_callable(filled)
def _typing(context: Any) -> Any:
    return lambda shape, value, dtype: _empty(context, shape, dtype)[1].return_type


@lower_builtin(filled, types.Any, types.Any, types.Any)
def _lowering(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (shape, value, dtype), kind = signature.args, signature.return_type
    function, allocation = _empty(context.typing_context, shape, dtype)
    size = context.cast(builder, arguments[0], shape, allocation.args[0])
    array = context.get_function(function, allocation)(builder, (size, arguments[2]))
    fields = context.make_array(kind)(context, builder, array)
    item = context.cast(builder, arguments[1], value, kind.dtype)
    with cgutils.for_range(builder, fields.nitems) as loop:
        context.pack_value(builder, kind.dtype, item, builder.gep(fields.data, [loop.index]))
    return array
