"""Sums, extremes and other reductions over axes."""

import math
from typing import Any

from tensorlib import dtypes
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops.composite import LogSumExp
from tensorlib.ops.elemwise import cast
from tensorlib.ops.reduce import Combiner, reduce
from tensorlib.ops.shape import expand, length
from tensorlib.tensor.shape import normalize_axes


def _reduce(combiner: Combiner, x: Variable, axis: Any, keepdims: bool) -> Variable:
    axes = normalize_axes(x, axis)
    result = reduce(combiner, x, axes)
    return expand(result, axes) if keepdims else result


def _accumulate(
    combiner: Combiner, x: Any, axis: Any, dtype: Any, keepdims: bool, acc_dtype: Any
) -> Variable:
    """Small dtypes accumulate in 64 bits, so that integers do not wrap nor float32 drift."""
    x = as_variable(x)
    wide = {"f": "float64", "u": "uint64"}.get(x.dtype[0], "int64")
    dtype = dtypes.canonical(dtype or (x.dtype if wide == "float64" else wide))
    working = acc_dtype or ("float64" if dtype in dtypes.FLOATS else wide)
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
    count = math.prod(length(x, each) for each in normalize_axes(x, axis))  # type: ignore[misc]
    result = sum(x, axis, "float64", keepdims, acc_dtype) / count
    return cast(result, dtype or (x.dtype if x.dtype in dtypes.FLOATS else "float64"))


def max(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """The largest element over axes, or NaN if there is one."""
    x = as_variable(x)
    return _reduce("or_" if x.dtype == "bool" else "maximum", x, axis, keepdims)


def min(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """The smallest element over axes, or NaN if there is one."""
    x = as_variable(x)
    return _reduce("and_" if x.dtype == "bool" else "minimum", x, axis, keepdims)


def all(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """Whether every element over the axes is true."""
    return _reduce("and_", cast(x, "bool"), axis, keepdims)


def any(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """Whether some element over the axes is true."""
    return _reduce("or_", cast(x, "bool"), axis, keepdims)


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """`log(sum(exp(x)))` over axes, without overflow."""
    x = as_variable(x)
    axes = normalize_axes(x, axis)
    op = LogSumExp(tuple(sorted(each - x.ndim for each in axes)))
    result = op(cast(x, dtypes.floating(x.dtype)))
    return expand(result, axes) if keepdims else result
