"""Sums and other reductions over named dims. `dim` is one name, several, or `None` for all."""

from collections.abc import Callable
from typing import Any

from tensorlib import tensor as pt
from tensorlib.graph.basic import Variable
from tensorlib.xtensor.alignment import chosen_dims, keeping_dims
from tensorlib.xtensor.type import XTensorVariable, as_xtensor, named

__all__ = ["all", "any", "cumprod", "cumsum", "max", "mean", "min", "prod", "std", "sum", "var"]


def reduced(function: Callable[..., Variable], x: Any, dim: Any, **options: Any) -> XTensorVariable:
    gone = chosen_dims(x := as_xtensor(x), dim)

    def reduce(y: XTensorVariable) -> XTensorVariable:
        values = function(y.values, axis=[*map(y.dims.index, gone)], **options)
        return named(values, [each for each in y.dims if each not in gone])

    return keeping_dims(x, reduce)


def _reduction(function: Any) -> Callable[..., XTensorVariable]:
    def reduction(x: Any, dim: Any = None) -> XTensorVariable:
        return reduced(function, x, dim)

    reduction.__name__ = reduction.__qualname__ = function.__name__
    reduction.__doc__ = "The function of `tensor` with this name, over some dims or over all."
    return reduction


all, any, max, mean, min, prod, sum = map(
    _reduction, (pt.all, pt.any, pt.max, pt.mean, pt.min, pt.prod, pt.sum)
)


def var(x: Any, dim: Any = None, ddof: Any = 0) -> XTensorVariable:
    """The variance over dims, whose divisor is the count less `ddof`."""
    return reduced(pt.var, x, dim, ddof=ddof)


def std(x: Any, dim: Any = None, ddof: Any = 0) -> XTensorVariable:
    """The square root of `var`."""
    return reduced(pt.std, x, dim, ddof=ddof)


def _running(function: Callable[..., Variable], x: Any, dim: Any) -> XTensorVariable:
    x = as_xtensor(x)
    values = x.values.astype({"f": x.dtype, "u": "uint64"}.get(x.dtype[0], "int64"))
    for each in chosen_dims(x, dim):
        values = function(values, x.dims.index(each))
    return named(values, x.dims)


def cumsum(x: Any, dim: Any = None) -> XTensorVariable:
    """The running sum along each of the dims in turn."""
    return _running(pt.cumsum, x, dim)


def cumprod(x: Any, dim: Any = None) -> XTensorVariable:
    """The running product along each of the dims in turn."""
    return _running(pt.cumprod, x, dim)
