"""Making tensors from values."""

from typing import Any

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable, as_variable, constant
from tensorlib.ops import shape as ops
from tensorlib.ops.composite import Identity
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import cast
from tensorlib.ops.scalar import ceil, maximum, neq
from tensorlib.settings import config
from tensorlib.tensor.shape import as_lengths


def as_tensor_variable(
    x: Any, name: str | None = None, ndim: int | None = None, dtype: Any = None
) -> Variable:
    """`x` as a variable; `ndim` adds or drops leading axes of length 1."""
    result = as_variable(x)
    if result is not x and not result.owner:
        return constant(x, name, ndim, dtype)
    if ndim is not None:
        extra = result.ndim - ndim
        if not all(result.broadcastable[: max(extra, 0)]):
            raise ShapeError(
                f"{result} has shape {result.type.shape}, so it cannot have {ndim} axes."
            )
        result = ops.expand(ops.drop(result, range(extra)), range(-extra))
    return result if dtype is None else cast(result, dtype)


def identity(x: Any) -> Variable:
    """A distinct variable with the same value."""
    return Identity()(x)


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Variable:
    """A tensor filled with a value."""
    value = as_variable(fill_value) if dtype is None else cast(fill_value, dtype)
    return ops.broadcast(value, as_lengths(shape))


def zeros(shape: Any, dtype: Any = None) -> Variable:
    """A tensor of zeros."""
    return full(shape, 0, dtypes.canonical(dtype))


def ones(shape: Any, dtype: Any = None) -> Variable:
    """A tensor of ones."""
    return full(shape, 1, dtypes.canonical(dtype))


def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Variable:
    """A tensor with the shape of `a`, and by default its dtype, filled with a value."""
    a = as_variable(a)
    return full(ops.dims(a), fill_value, dtype or a.dtype)


def zeros_like(model: Any, dtype: Any = None) -> Variable:
    """Zeros with the shape of `model`, and by default its dtype."""
    return full_like(model, 0, dtype)


def ones_like(model: Any, dtype: Any = None) -> Variable:
    """Ones with the shape of `model`, and by default its dtype."""
    return full_like(model, 1, dtype)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Variable:
    """Values from `start` in steps of `step`, up to but without `stop`."""
    start, stop, step = map(as_variable, (0, start, step) if stop is None else (start, stop, step))
    if start.ndim or stop.ndim or step.ndim:
        raise TypeError(f"arange needs scalars, but got {start}, {stop} and {step}.")
    is_exact = all(x.dtype not in dtypes.FLOATS for x in (start, stop, step))
    start, stop, step = (cast(x, "int64" if is_exact else "float64") for x in (start, stop, step))
    if not step.known:
        step = Check(ValueError, "The step of arange cannot be zero.")(step, neq(step, 0))
    count = -((start - stop) // step) if is_exact else cast(ceil((stop - start) / step), "int64")
    values = start + step * ops.iota(maximum(count, 0))
    return cast(values, dtype or ("int64" if is_exact else config.floatX))
