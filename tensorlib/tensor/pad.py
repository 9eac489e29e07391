"""Extending a tensor at its edges."""

from typing import Any

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops.control import verbatim
from tensorlib.ops.elemwise import cast
from tensorlib.ops.scalar import floor, maximum, minimum
from tensorlib.ops.shape import Length, broadcast, concat, iota, length, lengths
from tensorlib.tensor import reductions
from tensorlib.tensor.arguments import check_option, require
from tensorlib.tensor.elementwise import round
from tensorlib.tensor.indexing import along
from tensorlib.tensor.shape import as_length, is_several
from tensorlib.tensor.sort import median

__all__ = ["pad"]

_STATISTICS: dict[str, Any] = {
    "maximum": reductions.max,
    "minimum": reductions.min,
    "mean": reductions.mean,
    "median": median,
}
# For each mode, the one option that it takes.
_OPTIONS = {
    "constant": "constant_values",
    "edge": None,
    "wrap": None,
    "reflect": "reflect_type",
    "symmetric": "reflect_type",
    "linear_ramp": "end_values",
    **dict.fromkeys(_STATISTICS, "stat_length"),
}


def _pairs(x: Variable, given: Any) -> list[list[Any]]:
    """For each axis, a value for before and one for after; `given` broadcasts to that."""

    def items(value: Any, count: int) -> list[Any]:
        values = list(value) if is_several(value) else [value]
        if len(values) not in (1, count):
            raise ShapeError(f"{given} does not give a pair for each of the {x.ndim} axes of {x}.")
        return values * (count // len(values))

    if isinstance(given, Variable) and given.ndim and None in given.type.shape:
        given = given.reshape((x.ndim, 2)[-given.ndim :])
    is_nested = given is not None and as_variable(given).ndim == 2
    return [items(pair, 2) for pair in items(given if is_nested else [given], x.ndim)]


def _sources(mode: str, n: Length, at: Variable) -> Variable:
    """Which elements the positions `at`, outside an axis of length `n`, copy."""
    if mode == "edge":
        return at.clip(0, n - 1)
    if mode == "wrap":
        return at % maximum(n, 1)
    period = maximum(2 * n - 2 if mode == "reflect" else 2 * n, 1)
    return minimum(at % period, (-at if mode == "reflect" else -1 - at) % period)


def _margin(x: Variable, axis: int, mode: str, width: Length, option: Any, after: bool) -> Variable:
    if _OPTIONS[mode] in (None, "reflect_type"):
        n = length(x, axis)
        return along(x, axis, _sources(mode, n, iota(width) + (n if after else -width)))
    if mode == "constant":
        values = cast(0 if option is None else option, x.dtype)
    elif mode == "linear_ramp":
        end, edge = 0 if option is None else option, along(x, axis, [-1 if after else 0])
        steps = iota(width, x.ndim - 1 - axis)
        values = end + (width - 1 - steps if after else steps) * (
            (cast(edge, "float64") - end) / maximum(width, 1)
        )
        values = values if x.dtype in dtypes.INEXACT else floor(values)
    else:
        n = length(x, axis)
        count = n if option is None else minimum(as_length(option), n)
        part = along(x, axis, slice(n - count, n) if after else slice(count))
        values = _STATISTICS[mode](part, axis, keepdims=True)
        values = values if x.dtype in dtypes.INEXACT else round(values)
    sizes = lengths(x)
    sizes[axis] = width
    return broadcast(cast(values, x.dtype), sizes)


def pad(x: Any, pad_width: Any, mode: str = "constant", **options: Any) -> Variable:
    """NumPy's `pad`, with its options `constant_values`, `end_values` and `stat_length`.

    `mode` is "constant", "edge", "wrap", "reflect", "symmetric", "linear_ramp", "maximum",
    "minimum", "mean" or "median".
    """
    x = as_variable(x)
    check_option("pad", "mode", mode, _OPTIONS)
    option = options.pop(_OPTIONS[mode] or "", None)
    if unknown := [name for name, value in options.items() if value is not None]:
        raise ValueError(f"The mode {mode!r} of pad does not take {unknown}.")
    copies = _OPTIONS[mode] in (None, "reflect_type")
    if copies:
        check_option("pad", "reflect_type", option, [None, "even"])
    widths, values = _pairs(x, pad_width), _pairs(x, None if copies else option)
    for axis, (first, last) in enumerate(values):
        before, after = (_width(x, each) for each in widths[axis])
        if before == after == 0:
            continue
        head = _margin(x, axis, mode, before, first, after=False)
        x = concat([head, x, _margin(x, axis, mode, after, last, after=True)], axis)
    return x


def _width(x: Variable, given: Any) -> Length:
    width, message = as_length(given), f"Cannot pad {verbatim(x)} by the negative width {{}}."
    known = as_variable(width).known
    return require(width if known is None else known, width >= 0, ValueError, message, width)
