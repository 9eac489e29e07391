"""What can be told about a variable's value while the graph is being built."""

from typing import Any

import numpy as np

from tensorlib.errors import NotScalarConstantError
from tensorlib.graph.basic import Constant, Variable, as_variable
from tensorlib.ops.composite import Identity
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import Cast, Elemwise
from tensorlib.ops.indexing import Flip, Gather, Slice
from tensorlib.ops.shape import Broadcast, DimShuffle, Reshape, Retype

__all__ = [
    "get_scalar_constant_value",
    "get_underlying_scalar_constant_value",
    "get_vector_length",
    "is_flat",
    "slice_at_axis",
]

# Every element of their output is an element of their first input.
_COPYING = (Broadcast, Check, DimShuffle, Flip, Gather, Identity, Reshape, Retype, Slice)


def _uniform_value(x: Variable, depth: int, elemwise: bool) -> np.ndarray | None:
    if x.known is not None:
        return np.asarray(x.known, x.dtype)
    if isinstance(x, Constant):
        values = np.unique(x.data)
        return values.reshape(()) if values.size == 1 else None
    if depth > 0 and isinstance(x.op, _COPYING):
        return _uniform_value(x.args[0], depth - 1, elemwise)
    if depth > 0 and elemwise and isinstance(x.op, Elemwise | Cast):
        operands: list[Any] = [_uniform_value(arg, depth - 1, elemwise) for arg in x.args]
        if all(operand is not None for operand in operands):
            with np.errstate(all="ignore"):
                return np.asarray(x.op.evaluate(*operands), x.dtype)
    return None


def get_underlying_scalar_constant_value(
    v: Any,
    *,
    elemwise: bool = True,
    only_process_constants: bool = False,
    max_recur: int = 10,
    raise_not_constant: bool = True,
) -> Any:
    """The one value that fills `v`, looking through at most `max_recur` operations.

    If there is none, raise `NotScalarConstantError` or, without `raise_not_constant`, return `v`.
    """
    value = _uniform_value(as_variable(v), 0 if only_process_constants else max_recur, elemwise)
    if value is None and raise_not_constant:
        raise NotScalarConstantError(f"{v} is not known to hold one constant value.")
    return v if value is None else value


def get_scalar_constant_value(
    v: Any,
    elemwise: bool = True,
    only_process_constants: bool = False,
    max_recur: int = 10,
    raise_not_constant: bool = True,
) -> Any:
    """`get_underlying_scalar_constant_value`, for a variable that must be a scalar."""
    if as_variable(v).ndim:
        raise NotScalarConstantError(f"{v} is not a scalar.")
    return get_underlying_scalar_constant_value(
        v,
        elemwise=elemwise,
        only_process_constants=only_process_constants,
        max_recur=max_recur,
        raise_not_constant=raise_not_constant,
    )


def get_vector_length(v: Any) -> int:
    """The static length of a vector."""
    v = as_variable(v)
    if v.ndim != 1:
        raise TypeError(f"{v} has shape {v.type.shape}, so it is not a vector.")
    if v.type.shape[0] is None:
        raise ValueError(f"The length of {v} is not known: declare it with specify_shape.")
    return v.type.shape[0]


def is_flat(var: Any, ndim: int = 1) -> bool:
    """Whether `var` has `ndim` axes."""
    return as_variable(var).ndim == ndim


def slice_at_axis(sl: slice, axis: int) -> tuple[Any, ...]:
    """The index that applies `sl` to one axis, and takes all of the others."""
    if axis < 0:
        return (..., sl, *[slice(None)] * (-1 - axis))
    return (*[slice(None)] * axis, sl, ...)
