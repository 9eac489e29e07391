"""Ordering, adding, merging and joining named dims."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorlib import tensor as pt
from tensorlib.errors import ShapeError
from tensorlib.ops import shape as ops
from tensorlib.ops.elemwise import common_dtype
from tensorlib.tensor.shape import as_length, normalize_axes
from tensorlib.xtensor.alignment import (
    aligned,
    arranged,
    by_dim,
    check_dims,
    chosen_dims,
    dim_lengths,
)
from tensorlib.xtensor.type import XTensorVariable, as_dims, as_xtensor, named

__all__ = [
    "broadcast", "concat", "expand_dims", "full_like", "ones_like", "squeeze", "stack", "transpose",
    "unstack", "zeros_like",
]  # fmt: skip


def transpose(x: Any, *dim: Any, missing_dims: str = "raise") -> XTensorVariable:
    """`x` with its dims in this order, where `...` is all the others. By default they reverse."""
    x = as_xtensor(x)
    check_dims(x, [each for each in dim if each is not ...], missing_dims)
    order = [each for each in dim if each is ... or each in x.dims] if dim else [*x.dims[::-1]]
    if ... in order:
        at = order.index(...)
        order[at : at + 1] = [each for each in x.dims if each not in order]
    if len(order) != x.ndim or set(order) != set(x.dims):
        raise ValueError(f"{dim} must name each dim of {x}, {x.dims}, once; one `...` is the rest.")
    return x if tuple(order) == x.dims else named(arranged(x, order), order)


def squeeze(x: Any, dim: Any = None, drop: Any = None, axis: Any = None) -> XTensorVariable:
    """`x` without these dims of length 1, or without all that are declared so.

    `axis` gives them by position instead. There are no coords to `drop`.
    """
    x = as_xtensor(x)
    if dim is not None and axis is not None:
        raise ValueError(f"squeeze takes a dim or an axis, but got both {dim!r} and {axis}.")
    if dim is not None:
        axis = [*map(x.dims.index, chosen_dims(x, dim))]
    elif axis is None:
        axis = [at for at, flag in enumerate(x.values.broadcastable) if flag]
    axes = normalize_axes(x.values, axis)
    return named(ops.drop(x.values, axes), [d for at, d in enumerate(x.dims) if at not in axes])


def _new_length(size: Any) -> ops.Length:
    if isinstance(size, list | tuple | range) or (isinstance(size, np.ndarray) and size.ndim):
        warnings.warn("A named tensor has no coords: only their number is used.", stacklevel=4)
        return len(size)
    return as_length(size)


def expand_dims(x: Any, dim: Any = None, axis: Any = None, **dim_kwargs: Any) -> XTensorVariable:
    """`x` repeated along new dims: names, for a length of 1, or a length for each name.

    They come first, or at the positions `axis` of the result.
    """
    x, new = as_xtensor(x), by_dim("expand_dims", dim, dim_kwargs)
    new = new if isinstance(new, Mapping) else dict.fromkeys(as_dims(new), 1)
    sizes = [*map(_new_length, new.values())]
    values = ops.expand(x.values, range(len(new)))
    if sizes != [1] * len(new):
        values = ops.broadcast(values, [*sizes, *ops.lengths(x.values)])
    result = named(values, (*new, *x.dims))
    if axis is None:
        return result
    if len(places := normalize_axes(values, axis)) != len(new):
        raise ValueError(f"expand_dims needs an axis for each of {list(new)}, but got {axis}.")
    at, others = dict(zip(places, new, strict=True)), iter(x.dims)
    return transpose(result, *(at[i] if i in at else next(others) for i in range(result.ndim)))


def stack(x: Any, dim: Any = None, **dims: Sequence[str]) -> XTensorVariable:
    """`x` with each new dim, at the end, in place of the dims that are listed for it."""
    x = as_xtensor(x)
    for new, merged in by_dim("stack", dim, dims).items():
        if isinstance(merged, str):
            raise TypeError(f"stack needs a list of dims for {new!r}, not the string {merged!r}.")
        x = transpose(x, ..., *merged)
        kept = x.dims[: x.ndim - len(merged)]
        x = named(pt.join_dims(x.values, len(kept)), (*kept, new))
    return x


def unstack(x: Any, dim: Any = None, **dims: Mapping[str, Any]) -> XTensorVariable:
    """`x` with each of these dims split into new ones at the end, given their names and lengths."""
    x = as_xtensor(x)
    for old, parts in by_dim("unstack", dim, dims).items():
        x = transpose(x, ..., old)
        x = named(pt.split_dims(x.values, [*parts.values()], -1), (*x.dims[:-1], *parts))
    return x


def broadcast(*args: Any, exclude: Any = None) -> tuple[XTensorVariable, ...]:
    """The arguments, each with all the dims of any of them. Those in `exclude` stay, at the end."""
    excluded = () if exclude is None else as_dims(exclude)
    xs, dims = aligned(args, excluded)
    sizes, results = dim_lengths(xs, dims), []
    for x in xs:
        own = [dim for dim in excluded if dim in x.dims]
        values = ops.broadcast(arranged(x, [*dims, *own]), [*sizes, *dim_lengths([x], own)])
        results.append(named(values, (*dims, *own)))
    return tuple(results)


def concat(xtensors: Sequence[Any], dim: str) -> XTensorVariable:
    """Tensors joined along `dim`, in which one that lacks it has length 1. Other dims broadcast."""
    given = list(xtensors)
    if not given:
        raise ValueError(f"concat needs at least one tensor to join along {dim!r}.")
    xs, others = aligned(given, [dim])
    # Python's numbers adapt to the dtypes beside them.
    dtype = common_dtype(
        [a if type(a) in (int, float) else x.values for a, x in zip(given, xs, strict=True)]
    )
    dims = tuple(dict.fromkeys(each for x in xs for each in x.dims))
    dims = dims if dim in dims else (dim, *dims)
    sizes, parts = dict(zip(others, dim_lengths(xs, others), strict=True)), []
    for x in xs:
        values = arranged(x, dims).astype(dtype)
        sizes[dim] = dim_lengths([x], [dim])[0] if dim in x.dims else 1
        parts.append(
            values if x.ndim == len(dims) else ops.broadcast(values, [sizes[d] for d in dims])
        )
    return named(ops.concat(parts, dims.index(dim)), dims)


def full_like(x: Any, fill_value: Any, dtype: Any = None) -> XTensorVariable:
    """The dims and lengths of `x` filled with a scalar, by default in the dtype of `x`."""
    x = as_xtensor(x)
    if getattr(fill_value, "ndim", 0):
        raise ShapeError(f"fill_value must be a scalar, unlike {fill_value}: use broadcast_like.")
    return named(pt.full_like(x.values, fill_value, dtype or x.dtype), x.dims)


def ones_like(x: Any, dtype: Any = None) -> XTensorVariable:
    """`full_like` with ones."""
    return full_like(x, 1, dtype)


def zeros_like(x: Any, dtype: Any = None) -> XTensorVariable:
    """`full_like` with zeros."""
    return full_like(x, 0, dtype)
