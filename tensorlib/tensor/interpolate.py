"""Interpolation between the points of a table."""

from typing import Any

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops.elemwise import cast
from tensorlib.ops.scalar import abs, eq, isnan, maximum, minimum, switch
from tensorlib.ops.shape import length
from tensorlib.tensor.elementwise import isfinite
from tensorlib.tensor.shape import concatenate, specify_shape
from tensorlib.tensor.sorting import argsort, searchsorted

__all__ = ["interp"]


def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Variable:
    """The broken line through the points `(xp, fp)`, where `xp` increases, at `x`.

    Outside them it is `left` or `right`, by default the nearest of `fp`; or it has a `period`.
    """
    x, xp, fp = (cast(as_variable(each), "float64") for each in (x, xp, fp))
    if xp.ndim != 1 or fp.ndim != 1:
        raise ShapeError(f"The table of interp is two vectors, not {xp} and {fp}.")
    fp = specify_shape(fp, [length(xp, 0)])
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
