"""Making tensors from values."""

import math
from typing import Any

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Constant, Variable, as_variable, constant
from tensorlib.graph.provenance import built_from
from tensorlib.ops import shape as ops
from tensorlib.ops.composite import Identity
from tensorlib.ops.elemwise import cast, common_dtype
from tensorlib.ops.scalar import ceil, eq, log, maximum, neq, switch
from tensorlib.settings import config
from tensorlib.tensor.arguments import as_operand, check_option, require
from tensorlib.tensor.introspection import get_underlying_scalar_constant_value
from tensorlib.tensor.shape import as_length, as_lengths, broadcast_arrays, moveaxis

__all__ = [
    "alloc", "arange", "as_tensor", "as_tensor_variable", "bartlett", "constant", "empty",
    "empty_like", "fill", "full", "full_like", "geomspace", "identity", "linspace", "logspace",
    "meshgrid", "mgrid", "ogrid", "ones", "ones_like", "second", "tensor_copy", "zeros",
    "zeros_like",
]  # fmt: skip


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
    return built_from(ops.broadcast(value, as_lengths(shape)), shape)


def zeros(shape: Any, dtype: Any = None) -> Variable:
    """A tensor of zeros."""
    return full(shape, 0, dtypes.canonical(dtype))


def ones(shape: Any, dtype: Any = None) -> Variable:
    """A tensor of ones."""
    return full(shape, 1, dtypes.canonical(dtype))


def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Variable:
    """The shape of `a` filled with a value, by default in a dtype that holds both."""
    a = as_variable(a)
    value = as_operand(fill_value)
    return built_from(full(ops.dims(a), value, dtype or common_dtype([a, value])), a)


def zeros_like(model: Any, dtype: Any = None, opt: bool = False) -> Variable:
    """Zeros with the shape of `model`, and by default its dtype. `opt` has no effect."""
    return full_like(model, False, dtype)


def ones_like(model: Any, dtype: Any = None, opt: bool = False) -> Variable:
    """Ones with the shape of `model`, and by default its dtype. `opt` has no effect."""
    return full_like(model, True, dtype)


def _count(start: Variable, stop: Variable, step: Variable) -> Any:
    """How many steps from `start` stay short of `stop`; static if all three are constant."""
    first, last, stride = (
        get_underlying_scalar_constant_value(x, raise_not_constant=False)
        for x in (start, stop, step)
    )
    is_moving = neq(step, 0) if stride is step else stride != 0
    stride = require(stride, is_moving, ValueError, "The step of arange cannot be zero.")
    if step.dtype == "int64":
        return -((start - stop) // stride)
    steps = (last - first) / stride
    return cast(ceil(steps), "int64") if isinstance(steps, Variable) else math.ceil(steps)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Variable:
    """Values from `start` in steps of `step`, up to but without `stop`."""
    # A Python float keeps its precision whatever `floatX` is, since the length depends on it.
    start, stop, step = (
        cast(x, "float64") if type(x) is float else as_variable(x)
        for x in ((0, start, step) if stop is None else (start, stop, step))
    )
    if start.ndim or stop.ndim or step.ndim:
        raise TypeError(f"arange needs scalars, but got {start}, {stop} and {step}.")
    is_exact = all(x.dtype not in dtypes.FLOATS for x in (start, stop, step))
    start, stop, step = (cast(x, "int64" if is_exact else "float64") for x in (start, stop, step))
    count = _count(start, stop, step)
    values = start + step * ops.iota(maximum(count, 0))
    return cast(values, dtype or ("int64" if is_exact else config.floatX))


def alloc(value: Any, *shape: Any) -> Variable:
    """`full`, with the lengths as separate arguments."""
    return full(shape, value)


def fill(a: Any, b: Any) -> Variable:
    """`b`, broadcast against `a`."""
    return broadcast_arrays(a, b)[1]


def empty(shape: Any, dtype: Any = None) -> Variable:
    """A tensor whose values are about to be set."""
    return zeros(shape, dtype)


def empty_like(prototype: Any, dtype: Any = None) -> Variable:
    """`empty` with the shape of `prototype`, and by default its dtype."""
    return zeros_like(prototype, dtype)


def _whole_count(num: Any) -> ops.Length:
    """A number of points, which may be held as a float."""
    count = as_variable(num)
    if count.dtype in dtypes.FLOATS:
        whole, message = cast(count, "int64"), "The number of points must be whole, not {}."
        if isinstance(count, Constant) and not count.ndim and float(count.data).is_integer():
            return int(count.data)
        count = require(whole, eq(whole, count), ValueError, message, count)
    return as_length(count)


def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    """`num` evenly spaced values along a new axis, and with `retstep` their spacing."""
    start, stop = broadcast_arrays(cast(start, "float64"), cast(stop, "float64"))
    num = _whole_count(num)
    intervals = maximum(num - 1 if endpoint else num, 1)
    positions, step = ops.iota(num, start.ndim), (stop - start) / intervals
    values = switch(eq(positions, intervals), stop, start + positions * step)
    dtype = dtypes.canonical(dtype)
    values = cast(values.floor() if dtype in dtypes.INTEGERS else values, dtype)
    values = moveaxis(values, 0, axis)
    return (values, cast(step, dtypes.floating(dtype))) if retstep else values


def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    base: Any = 10.0,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
) -> Variable:
    """`base` to the power of `linspace(start, stop, num)`."""
    start, stop, base = broadcast_arrays(start, stop, base)
    exponents = linspace(start, stop, num, endpoint, dtype="float64")
    return moveaxis(cast(base**exponents, dtype), 0, axis)


def geomspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    base: Any = 10.0,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
) -> Variable:
    """`num` values in a geometric progression, on which `base` has no effect."""
    start, stop = cast(start, "float64"), cast(stop, "float64")
    growth = linspace(0, log(stop / start), num, endpoint, dtype="float64").exp()
    return moveaxis(cast(start * growth, dtype), 0, axis)


def bartlett(M: Any) -> Variable:
    """The triangular window of `M` points, which rises from 0 to 1 and falls again."""
    count = maximum(as_length(M), 0)
    return cast(1 - abs(2 * ops.iota(count) - (count - 1)) / maximum(count - 1, 1), config.floatX)


def meshgrid(*xi: Any, indexing: str = "xy", sparse: bool = False) -> tuple[Variable, ...]:
    """Coordinate tensors from coordinate vectors; "xy" swaps the first two axes of "ij"."""
    check_option("meshgrid", "indexing", indexing, ["xy", "ij"])
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    grids = tuple(
        ops.shuffle(as_variable(x).ravel(), [0 if axis == own else None for axis in range(len(xi))])
        for x, own in zip(xi, axes, strict=True)
    )
    return grids if sparse else broadcast_arrays(*grids)


class _Grid:
    """Indexed with slices, gives the `meshgrid` of their ranges: `mgrid` full, `ogrid` sparse."""

    def __init__(self, sparse: bool) -> None:
        self.sparse = sparse

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            start, step = 0 if key.start is None else key.start, 1 if key.step is None else key.step
            return arange(start, key.stop, step)
        return list(meshgrid(*(self[each] for each in key), indexing="ij", sparse=self.sparse))


mgrid, ogrid = _Grid(sparse=False), _Grid(sparse=True)
as_tensor, second, tensor_copy = as_tensor_variable, fill, identity
