"""Sorting, searching and counting."""

import math
from typing import Any

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import cast
from tensorlib.ops.indexing import Argsort, Scatter, SearchSorted, Sort
from tensorlib.ops.reduce import greatest
from tensorlib.ops.scalar import eq, isinf, isnan, maximum, minimum, neq, switch
from tensorlib.ops.scan import loop
from tensorlib.ops.shape import expand, full, iota, length, lengths
from tensorlib.tensor.arguments import check_option
from tensorlib.tensor.indexing import along, as_indices, flatnonzero, on_axis
from tensorlib.tensor.rearrange import diff
from tensorlib.tensor.reductions import as_lines, dtype_of_mean
from tensorlib.tensor.shape import as_length, concatenate, join_dims, moveaxis, normalize_axes

__all__ = [
    "argsort", "bincount", "inverse_permutation", "median", "quantile", "searchsorted", "sort",
    "unique",
]  # fmt: skip


def _comparable(x: Variable) -> Variable:
    return cast(x, "int8") if x.dtype == "bool" else x


def _along_axis(op: Argsort | Sort, a: Variable, axis: int | None, order: None) -> Variable:
    a, axis = on_axis(a, axis)
    if order is not None:
        raise ValueError(f"{a} has no fields, so it cannot be sorted in the order {order!r}.")
    return moveaxis(op(moveaxis(_comparable(a), axis, -1)), -1, axis)


def argsort(
    a: Any, axis: int | None = -1, kind: Any = None, order: None = None, stable: Any = None
) -> Variable:
    """The positions that sort an axis. Whatever `kind` is, the sort is stable, with NaN last."""
    return _along_axis(Argsort(), as_variable(a), axis, order)


def sort(
    a: Any, axis: int | None = -1, kind: Any = None, order: None = None, stable: Any = None
) -> Variable:
    """`a` in ascending order along an axis, with NaN last."""
    a = as_variable(a)
    return cast(_along_axis(Sort(), a, axis, order), a.dtype)


def inverse_permutation(perm: Any) -> Variable:
    """The permutations that undo those in the last axis of `perm`."""
    return cast(argsort(perm), as_variable(perm).dtype)


def searchsorted(x: Any, v: Any, side: Any = "left", sorter: Any = None) -> Variable:
    """Where each of `v` belongs in the vector `x`, which is sorted, or which `sorter` sorts."""
    x, v = as_variable(x), as_variable(v)
    if x.ndim != 1:
        raise ShapeError(f"searchsorted looks in a vector, but {x} has shape {x.type.shape}.")
    check_option("searchsorted", "side", side, ["left", "right"])
    dtype = dtypes.promote(x.dtype, v.dtype)
    table = x if sorter is None else x[sorter]
    return SearchSorted(side)(_comparable(cast(table, dtype)), _comparable(cast(v, dtype)))


def quantile(a: Any, q: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """The quantiles `q` over axes, by linear interpolation. The axes of `q` come first."""
    a, q = as_variable(a), cast(q, "float64")
    q = Check(ValueError, "A quantile lies between 0 and 1, not at {}.")(q, (q >= 0) & (q <= 1), q)
    axes = normalize_axes(a, axis)
    ordered = moveaxis(sort(as_lines(cast(a, dtype_of_mean(a)), axes)), -1, 0)
    last = maximum(length(ordered, 0) - 1, 0)
    # With no elements, this NaN is the one that every position reads.
    ordered = concatenate([ordered, full([1, *lengths(ordered)[1:]], math.nan, ordered.dtype)])
    below = cast(q * last, "int64")
    fraction = expand(cast(q * last - below, ordered.dtype), range(1 - ordered.ndim, 0))
    low, high = ordered[below], ordered[minimum(below + 1, last)]
    between = switch(eq(fraction, 0) & isinf(high), low, (1 - fraction) * low + fraction * high)
    result = switch(isnan(ordered[last]), ordered[last], between)
    return expand(result, [q.ndim + each for each in axes]) if keepdims else result


def median(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """The middle value over axes, or the mean of the two middle ones."""
    return quantile(x, 0.5, axis, keepdims)


def _row_order(rows: Variable) -> Variable:
    """The order of a dictionary: stable sorts by each column, from the last to the first."""

    def step(carries: list[Variable], columns: list[Variable]) -> Any:
        (order,) = carries
        return [order[argsort(columns[0][order])]], []

    (order,), _ = loop(step, length(rows, 1), [iota(length(rows, 0))], [rows.T], True)
    return order


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    """The distinct elements, or parts along `axis`, in order. All NaNs count as one value.

    On request, also where each first occurs, which one each original is, and how often each occurs.
    """
    original = as_variable(ar)
    x, position = on_axis(original, axis)
    n = length(x, position)
    rows = x if x.ndim == 1 else join_dims(moveaxis(x, position, 0), 1)
    order = argsort(x) if x.ndim == 1 else _row_order(rows)
    # Sorting the values themselves is quicker, if nothing else needs their order.
    by_value = x.ndim == 1 and not (return_index or return_inverse)
    ordered = sort(x) if by_value else rows[order]
    ours, previous = ordered[1:], ordered[:-1]
    differs = neq(ours, previous) & ~(isnan(ours) & isnan(previous))
    first = full([minimum(n, 1)], True, "bool")
    is_first = concatenate([first, differs if x.ndim == 1 else differs.any(1)])
    starts = flatnonzero(is_first)
    results = [ordered[starts] if by_value else along(x, position, order[starts])]
    if return_index:
        results.append(order[starts])
    if return_inverse:
        inverse = Scatter(add=False)(full([n], 0, "int64"), is_first.cumsum() - 1, order)
        results.append(inverse.reshape(lengths(original)) if axis is None else inverse)
    if return_counts:
        results.append(diff(concatenate([starts, [n]])))
    return results if len(results) > 1 else results[0]


def bincount(
    x: Any, weights: Any = None, minlength: Any = None, assert_nonneg: bool = False
) -> Variable:
    """How often each integer from 0 up occurs in a vector, or the sum of its weights.

    A negative integer is always an error, whatever `assert_nonneg` is.
    """
    x = as_indices(x)
    if x.ndim != 1:
        raise ShapeError(f"bincount takes a vector, but {x} has shape {x.type.shape}.")
    largest = greatest(cast(x, "float64"))
    x = Check(ValueError, f"bincount cannot count the negative value {{}} in {x}.")(x, x >= 0, x)
    needed = cast(maximum(largest + 1, 0), "int64")
    count = needed if minlength is None else maximum(needed, as_length(minlength))
    amounts = as_variable(1 if weights is None else weights)
    return full([count], 0, amounts.sum().dtype)[x].inc(amounts)
