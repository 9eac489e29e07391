"""Sums, extremes and other reductions over axes."""

import math
from typing import Any, Literal

from tensorlib import dtypes
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops.composite import LogSumExp
from tensorlib.ops.compound import parts
from tensorlib.ops.elemwise import cast
from tensorlib.ops.reduce import ArgReduce, Combiner, Cumulative, reduce
from tensorlib.ops.scalar import maximum, sqrt
from tensorlib.ops.shape import broadcast, concat, expand, length, lengths
from tensorlib.tensor.elementwise import isclose, square
from tensorlib.tensor.indexing import on_axis
from tensorlib.tensor.shape import join_dims, moveaxis, normalize_axes

__all__ = [
    "all", "allclose", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum", "logsumexp",
    "max", "max_and_argmax", "mean", "min", "prod", "ptp", "std", "sum", "var",
]  # fmt: skip


def _axes(x: Variable, axis: Any) -> tuple[int, ...]:
    """As in NumPy, reducing a scalar over its "first" or "last" axis leaves it as it is."""
    return () if not x.ndim and type(axis) is int and axis in (0, -1) else normalize_axes(x, axis)


def _reduce(combiner: Combiner, x: Variable, axis: Any, keepdims: bool) -> Variable:
    axes = _axes(x, axis)
    result = reduce(combiner, x, axes)
    return expand(result, axes) if keepdims else result


def _accumulate(
    combiner: Combiner, x: Any, axis: Any, dtype: Any, keepdims: bool, acc_dtype: Any
) -> Variable:
    """Small dtypes accumulate in 64 bits, so that integers do not wrap nor float32 drift."""
    x = as_variable(x)
    wide = {"f": "float64", "c": "complex128", "u": "uint64"}.get(x.dtype[0], "int64")
    dtype = dtypes.canonical(dtype or (x.dtype if wide in dtypes.INEXACT else wide))
    working = acc_dtype or (dtypes.promote(dtype, "float64") if dtype in dtypes.INEXACT else wide)
    return cast(_reduce(combiner, cast(x, working), axis, keepdims), dtype)


def sum(
    input: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, acc_dtype: Any = None
) -> Variable:
    """The sum over axes."""
    return _accumulate("add", input, axis, dtype, keepdims, acc_dtype)


def prod(
    input: Any,
    axis: Any = None,
    dtype: Any = None,
    keepdims: bool = False,
    acc_dtype: Any = None,
    no_zeros_in_input: bool = False,
) -> Variable:
    """The product over axes. Its gradient is right with zeros, promised absent or not."""
    return _accumulate("mul", input, axis, dtype, keepdims, acc_dtype)


def mean(
    input: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, acc_dtype: Any = None
) -> Variable:
    """The mean over axes."""
    x = as_variable(input)
    result = sum(x, axis, dtypes.promote(x.dtype, "float64"), keepdims, acc_dtype) / _count(x, axis)
    return cast(result, dtype or dtype_of_mean(x))


def _count(x: Variable, axis: Any) -> Any:
    return math.prod(length(x, each) for each in _axes(x, axis))  # type: ignore[misc]


def dtype_of_mean(x: Variable) -> str:
    return x.dtype if x.dtype in dtypes.INEXACT else "float64"


def var(
    input: Any, axis: Any = None, ddof: Any = 0, keepdims: bool = False, corrected: bool = False
) -> Variable:
    """The variance over axes, whose divisor is the count less `ddof`.

    `corrected` removes the effect of the mean's rounding error (the corrected two-pass algorithm).
    """
    x = as_variable(input)
    if x.dtype in dtypes.COMPLEX:
        real, imag = (var(part, axis, ddof, keepdims, corrected) for part in parts(x))
        return real + imag
    deviations, count = x - mean(x, axis, "float64", keepdims=True), _count(x, axis)
    total = sum(square(deviations), axis, keepdims=keepdims)
    if corrected:
        total -= square(sum(deviations, axis, keepdims=keepdims)) / count
    return cast(total / maximum(count - ddof, 0), dtype_of_mean(x))


def std(
    input: Any, axis: Any = None, ddof: Any = 0, keepdims: bool = False, corrected: bool = False
) -> Variable:
    """The square root of `var`."""
    return sqrt(var(input, axis, ddof, keepdims, corrected))


def as_lines(x: Variable, axes: tuple[int, ...]) -> Variable:
    """`x` with `axes` merged into one last axis."""
    start = x.ndim - len(axes)
    return join_dims(moveaxis(x, sorted(axes), range(start, x.ndim)), start)


def _extreme(combiner: Combiner, x: Any, axis: Any, keepdims: bool, initial: Any) -> Variable:
    x = as_variable(x)
    if isinstance(axis, float) or getattr(axis, "dtype", None) in dtypes.FLOATS:
        raise TypeError(f"{axis} is not an axis of {x}. To compare two tensors, use {combiner}.")
    if x.dtype == "bool":
        combiner = "or_" if combiner == "maximum" else "and_"
    if initial is None:
        return _reduce(combiner, x, axis, keepdims)
    axes = _axes(x, axis)
    lines = as_lines(x, axes)
    first = broadcast(cast(initial, x.dtype), [*lengths(lines)[:-1], 1])
    result = reduce(combiner, concat([first, lines], -1), [-1])
    return expand(result, axes) if keepdims else result


def max(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Variable:
    """The largest of `initial` and the elements over axes, or NaN if there is one."""
    return _extreme("maximum", x, axis, keepdims, initial)


def min(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Variable:
    """The smallest of `initial` and the elements over axes, or NaN if there is one."""
    return _extreme("minimum", x, axis, keepdims, initial)


def all(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """Whether every element over the axes is true."""
    return _reduce("and_", cast(x, "bool"), axis, keepdims)


def any(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """Whether some element over the axes is true."""
    return _reduce("or_", cast(x, "bool"), axis, keepdims)


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """`log(sum(exp(x)))` over axes, without overflow."""
    x = as_variable(x)
    axes = _axes(x, axis)
    op = LogSumExp(tuple(sorted(each - x.ndim for each in axes)))
    result = op(cast(x, dtypes.floating(x.dtype)))
    return expand(result, axes) if keepdims else result


def ptp(a: Any, axis: Any = None) -> Variable:
    """The range of the values over axes."""
    return max(a, axis) - min(a, axis)


def _arg_extreme(op: ArgReduce, x: Any, axis: Any, keepdims: bool) -> Variable:
    x = as_variable(x)
    axes = _axes(x, axis)
    result = op(as_lines(cast(x, "int8") if x.dtype == "bool" else x, axes))
    return expand(result, axes) if keepdims else result


def argmax(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """The first position of `max`. Several axes count as one flattened axis."""
    return _arg_extreme(ArgReduce("maximum"), x, axis, keepdims)


def argmin(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """The first position of `min`. Several axes count as one flattened axis."""
    return _arg_extreme(ArgReduce("minimum"), x, axis, keepdims)


def max_and_argmax(a: Any, axis: Any = None, keepdims: bool = False) -> list[Variable]:
    """Both `max` and `argmax`."""
    return [max(a, axis, keepdims), argmax(a, axis, keepdims)]


def count_nonzero(a: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """How many elements over the axes are not zero."""
    return sum(cast(a, "bool"), axis, keepdims=keepdims)


def allclose(
    a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Variable:
    """Whether `isclose` holds everywhere."""
    return all(isclose(a, b, rtol, atol, equal_nan))


def _running(combiner: Literal["add", "mul"], x: Any, axis: Any) -> Variable:
    x, axis = on_axis(x, axis)
    return Cumulative(combiner, axis - x.ndim)(cast(x, "int64") if x.dtype == "bool" else x)


def cumsum(x: Any, axis: int | None = None) -> Variable:
    """The running sum along an axis, or of the flattened tensor."""
    return _running("add", x, axis)


def cumprod(x: Any, axis: int | None = None) -> Variable:
    """The running product along an axis, or of the flattened tensor."""
    return _running("mul", x, axis)
