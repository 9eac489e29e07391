"""Interpolation between the points of a table."""

from collections.abc import Callable
from typing import Any

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops.elemwise import cast
from tensorlib.ops.scalar import abs, eq, isnan, maximum, minimum, switch
from tensorlib.ops.shape import length
from tensorlib.tensor.arguments import check_option
from tensorlib.tensor.elementwise import isfinite
from tensorlib.tensor.shape import concatenate, specify_shape
from tensorlib.tensor.sort import argsort, searchsorted

__all__ = ["interp", "interpolate1d"]


def _table(xs: Any, ys: Any) -> tuple[Variable, Variable]:
    xs, ys = as_variable(xs), as_variable(ys)
    if xs.ndim != 1 or ys.ndim != 1:
        raise ShapeError(f"A table to interpolate in is two vectors, not {xs} and {ys}.")
    dtype = dtypes.floating(dtypes.promote(xs.dtype, ys.dtype))
    return cast(xs, dtype), specify_shape(cast(ys, dtype), [length(xs, 0)])


def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Variable:
    """The broken line through the points `(xp, fp)`, where `xp` increases, at `x`.

    Outside them it is `left` or `right`, by default the nearest of `fp`; or it has a `period`.
    """
    xp, fp = _table(xp, fp)
    x = as_variable(x)
    if period is not None:
        period, left, right = abs(period), None, None
        x, order = x % period, argsort(xp % period)
        xp, fp = (xp % period)[order], fp[order]
        xp = concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = concatenate([fp[-1:], fp, fp[:1]])
    passed = searchsorted(xp, x, "right")
    below, above = maximum(passed - 1, 0), minimum(passed, length(xp, 0) - 1)
    slope = (fp[above] - fp[below]) / (xp[above] - xp[below])
    is_flat = eq(below, above) | (eq(x, xp[below]) & ~isfinite(slope))
    result = switch(is_flat, fp[below], fp[below] + slope * (x - xp[below]))
    if left is not None:
        result = switch(x < xp[0], left, result)
    if right is not None:
        result = switch(x > xp[-1], right, result)
    return switch(isnan(x), x, result)


# The value between two points, given theirs and the fraction of the way from the first.
_BETWEEN: dict[str, Callable[..., Variable]] = {
    "linear": lambda first, last, fraction: first + fraction * (last - first),
    "nearest": lambda first, last, fraction: switch(fraction <= 0.5, first, last),
    "first": lambda first, last, fraction: switch(fraction > 1, last, first),
    "last": lambda first, last, fraction: switch(fraction <= 0, first, last),
    "mean": lambda first, last, fraction: (first + last) / 2,
}


def interpolate1d(
    x: Any,
    y: Any,
    method: str = "linear",
    left_pad: Any = None,
    right_pad: Any = None,
    extrapolate: bool = True,
) -> Callable[[Any], Variable]:
    """A function through the points `(x, y)`, which may come in any order.

    Between two of them it is "linear", or takes the "nearest", the "first", the "last" or their
    "mean". Without `extrapolate`, it is `left_pad` and `right_pad` outside, or else the end values.
    """
    check_option("interpolate1d", "method", method, _BETWEEN)
    x, y = _table(x, y)
    order = argsort(x)
    x, y = x[order], y[order]

    def interpolated(points: Any) -> Variable:
        points = as_variable(points)
        last = searchsorted(x, points).clip(1, length(x, 0) - 1)
        fraction = (points - x[last - 1]) / (x[last] - x[last - 1])
        result = _BETWEEN[method](y[last - 1], y[last], fraction)
        if not extrapolate:
            result = switch(points < x[0], y[0] if left_pad is None else left_pad, result)
            result = switch(points > x[-1], y[-1] if right_pad is None else right_pad, result)
        return switch(isnan(points), points, result)

    return interpolated
