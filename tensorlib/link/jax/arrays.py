"""JAX lowerings of the shape, indexing and reduction ops."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tensorlib.errors import ShapeError
from tensorlib.link.base import Failure
from tensorlib.link.jax.registry import LoweringSite, lowers
from tensorlib.ops.indexing import (
    Argsort,
    Flip,
    Gather,
    Scatter,
    SearchSorted,
    Slice,
    SliceUpdate,
    Sort,
)
from tensorlib.ops.reduce import ArgReduce, Cumulative, Reduce
from tensorlib.ops.shape import Broadcast, Concat, DimShuffle, Iota, Reshape, Retype
from tensorlib.rewrite.lowering import Put


@lowers(DimShuffle)
@lowers(Flip)
@lowers(Retype)
def _rearrange(op: DimShuffle | Flip | Retype, site: LoweringSite, x: Array) -> Array:
    return op.evaluate(x)  # These use only the methods that both kinds of array have.


@lowers(Broadcast)
def _broadcast(op: Broadcast, site: LoweringSite, x: Array, *sizes: Array) -> Array:
    return jnp.broadcast_to(x, site.shape)


@lowers(Reshape)
def _reshape(op: Reshape, site: LoweringSite, x: Array, *sizes: Array) -> Array:
    return x.reshape(site.shape)


@lowers(Iota)
def _iota(op: Iota, site: LoweringSite, count: Array) -> Array:
    return lax.iota("int64", *site.shape)


@lowers(Concat)
def _concat(op: Concat, site: LoweringSite, *xs: Array) -> Array:
    return jnp.concatenate(xs, op.axis)


def _covered(op: Slice | SliceUpdate, x: Array, start: Any, count: int) -> tuple[Any, Array]:
    """The lowest position that a slice touches, and `x` from there to the highest."""
    span, axis = (count - 1) * abs(op.step) + 1, op.axis + x.ndim
    if span > x.shape[axis]:  # Another operand's length stands for a count that it cannot equal.
        raise Failure(ShapeError)
    low = start if op.step > 0 else start - (span - 1)
    return low, lax.dynamic_slice_in_dim(x, low, span, axis, allow_negative_indices=False)


def _strides(op: Slice | SliceUpdate) -> tuple[Any, ...]:
    """The index that takes a slice's elements from the range that it covers."""
    return (..., slice(None, None, op.step), *[slice(None)] * (-1 - op.axis))


@lowers(Slice)
def _slice(op: Slice, site: LoweringSite, x: Array, start: Array, _: Array) -> Array:
    if not (count := site.shape[op.axis]):
        return jnp.zeros(site.shape, x.dtype)
    return _covered(op, x, start, count)[1][_strides(op)]


@lowers(SliceUpdate)
def _slice_update(
    op: SliceUpdate, site: LoweringSite, x: Array, y: Array, start: Array, _: Array
) -> Array:
    if not (count := int(site.known[-1])):
        return x
    low, part = _covered(op, x, start, count)
    old = part[_strides(op)]
    new = old + y if op.add else jnp.broadcast_to(y, old.shape)
    part = new[_strides(op)] if abs(op.step) == 1 else part.at[_strides(op)].set(new)
    return lax.dynamic_update_slice_in_dim(x, part, low, op.axis + x.ndim)


def _checked(site: LoweringSite, x: Array, indices: Sequence[Array]) -> tuple[Array, ...]:
    """Check indices, and make negative ones count from the start.

    Those that are known while tracing are checked now, and not at every call.
    """
    positions = []
    for index, known, extent in zip(indices, site.known[-len(indices) :], x.shape, strict=False):
        values: Any = index if known is None else np.asarray(known)
        site.require((values >= -extent) & (values < extent), IndexError)
        where = jnp.where if known is None else np.where
        positions.append(jnp.asarray(where(values < 0, values + extent, values)))
    return tuple(positions)


@lowers(Gather)
def _gather(op: Gather, site: LoweringSite, x: Array, *indices: Array) -> Array:
    key = _checked(site, x, indices)
    if not x.size:
        return jnp.zeros(site.shape, x.dtype)
    return x.at[key].get(mode="clip", wrap_negative_indices=False)


@lowers(Put)
def _add_to_groups(op: Put, site: LoweringSite, x: Array, y: Array, index: Array) -> Array:
    """The scatter of `interleave_group_sum`, the only rule here that makes a `Put`."""
    # After a failed check the call runs on, so indices out of bounds must still be dropped.
    return x.at[index].add(y, mode="drop", wrap_negative_indices=False) if x.size else x


@lowers(Scatter)
def _scatter(op: Scatter, site: LoweringSite, x: Array, y: Array, *indices: Array) -> Array:
    key = _checked(site, x, indices)
    shape = jnp.broadcast_shapes(*(index.shape for index in key))
    if not x.size:
        return x
    if op.add:
        combine = x.at[key].max if x.dtype == bool else x.at[key].add
        return combine(y, mode="drop", wrap_negative_indices=False)
    if math.prod(shape) > 1:
        # XLA keeps any one of several writes to an element, so all but the last are sent outside.
        numbers = jnp.arange(math.prod(shape)).reshape(shape)
        last = jnp.full(x.shape[: len(key)], -1).at[key].max(numbers)
        key = (jnp.where(last[key] == numbers, key[0], len(x)), *key[1:])
    return x.at[key].set(y, mode="drop")


@lowers(Argsort)
def _argsort(op: Argsort, site: LoweringSite, x: Array) -> Array:
    return jnp.argsort(x, stable=True)


@lowers(Sort)
def _sort(op: Sort, site: LoweringSite, x: Array) -> Array:
    return jnp.sort(x, stable=True)


@lowers(SearchSorted)
def _search_sorted(op: SearchSorted, site: LoweringSite, table: Array, values: Array) -> Array:
    return jnp.searchsorted(table, values, op.side)


@lowers(Reduce)
def _reduce(op: Reduce, site: LoweringSite, x: Array) -> Array:
    match op.combiner:
        case "add" | "mul":
            return (jnp.sum if op.combiner == "add" else jnp.prod)(x, op.axes, x.dtype)
        case "and_" | "or_":
            return (jnp.all if op.combiner == "and_" else jnp.any)(x, op.axes)
    extreme = jnp.max if op.combiner == "maximum" else jnp.min
    result = extreme(x, op.axes, initial=-np.inf if op.may_be_empty else None)
    if x.dtype.kind == "f" and site.exact:  # XLA's kernels for large arrays skip NaN.
        return jnp.where(jnp.isnan(x).any(op.axes), np.nan, result)
    return result


@lowers(ArgReduce)
def _arg_reduce(op: ArgReduce, site: LoweringSite, x: Array) -> Array:
    return op.evaluate(x)


@lowers(Cumulative)
def _cumulative(op: Cumulative, site: LoweringSite, x: Array) -> Array:
    accumulate = lax.cumsum if op.combiner == "add" else lax.cumprod
    return accumulate(x, op.axis + x.ndim, op.reverse)
