"""Joining, splitting, repeating and shifting."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Constant, Variable, as_variable
from tensorlib.ops import indexing as ops
from tensorlib.ops.control import Check, verbatim
from tensorlib.ops.scalar import eq, maximum, neq
from tensorlib.ops.shape import Length, Reshape, broadcast, expand, full, iota, length, lengths
from tensorlib.tensor.arguments import require
from tensorlib.tensor.indexing import along, as_indices, on_axis
from tensorlib.tensor.shape import (
    as_length,
    as_lengths,
    atleast_1d,
    atleast_2d,
    atleast_Nd,
    broadcast_shape,
    concatenate,
    join_dims,
    normalize_axes,
    normalize_axis,
    specify_shape,
    split_dims,
    stack,
)

__all__ = [
    "append", "column_stack", "concat_with_broadcast", "diff", "flip", "horizontal_stack", "hstack",
    "join", "pack", "repeat", "roll", "split", "stacklists", "tile", "unpack", "vertical_stack",
    "vstack",
]  # fmt: skip


def join(axis: int, *tensors_list: Any) -> Variable:
    """`concatenate`, with the axis first."""
    return concatenate(tensors_list, axis)


def append(arr: Any, values: Any, axis: int | None = None) -> Variable:
    """`arr` followed by `values`, both flattened unless there is an axis."""
    return concatenate([arr, values], axis)


def hstack(tup: Sequence[Any]) -> Variable:
    """Tensors joined along their second axis, or vectors along their only one."""
    xs = [*map(atleast_1d, tup)]
    return concatenate(xs, 1 if any(x.ndim > 1 for x in xs) else 0)


def vstack(tup: Sequence[Any]) -> Variable:
    """Tensors joined along their first axis, where a vector is a row."""
    return concatenate([*map(atleast_2d, tup)])


def column_stack(tup: Sequence[Any]) -> Variable:
    """Tensors joined along their second axis, where a vector is a column."""
    return concatenate([atleast_2d(x, left=False) for x in tup], 1)


def horizontal_stack(*args: Any) -> Variable:
    """Matrices side by side."""
    return concatenate(args, 1)


def vertical_stack(*args: Any) -> Variable:
    """Matrices one above the other."""
    return concatenate(args, 0)


def stacklists(arg: Any) -> Variable:
    """Nested lists of tensors as one tensor."""
    return stack([*map(stacklists, arg)]) if isinstance(arg, list | tuple) else as_variable(arg)


def concat_with_broadcast(tensor_list: Sequence[Any], axis: int = 0) -> Variable:
    """`concatenate`, after broadcasting the other axes."""
    xs = [*map(as_variable, tensor_list)]
    if len({x.ndim for x in xs}) != 1:
        raise ShapeError(f"{xs} must be at least one tensor, all with the same number of axes.")
    axis = normalize_axis(xs[0], axis)
    others = [[*lengths(x)[:axis], *lengths(x)[axis + 1 :]] for x in xs]
    common = broadcast_shape(*others, arrays_are_shapes=True)
    whole = [broadcast(x, [*common[:axis], length(x, axis), *common[axis:]]) for x in xs]
    return concatenate(whole, axis)


def split(x: Any, splits_size: Any, n_splits: int | None = None, axis: int = 0) -> list[Variable]:
    """Consecutive pieces of the given lengths. `n_splits` counts them, if their type does not."""
    x = as_variable(x)
    if n_splits is not None:
        splits_size = specify_shape(splits_size, [n_splits])
    axis, sizes = normalize_axis(x, axis), as_lengths(splits_size)
    whole = length(x, axis)
    fits = eq(sum(sizes), whole)
    for size in sizes:
        fits &= size >= 0
    message = f"Cannot split {verbatim(x)}, of length {{}}, into pieces of lengths {{}}."
    # The positions pass through the check, so that nothing is read before it.
    start = require(0, fits, ShapeError, message, whole, sizes)
    pieces = []
    for size in sizes:
        pieces.append(ops.window(x, axis, start, size))
        start = start + size
    return pieces


def _kept(x: Variable, keep_axes: Any) -> tuple[int, int]:
    """How many leading and trailing axes `keep_axes` names."""
    axes = sorted([] if keep_axes is None else np.atleast_1d(keep_axes).tolist())
    before, after = sum(axis >= 0 for axis in axes), sum(axis < 0 for axis in axes)
    if axes != [*range(-after, before)] or len(axes) > x.ndim:
        raise ValueError(f"keep_axes must be the first and last axes of {x}, not {keep_axes}.")
    return before, after


def pack(*tensors: Any, keep_axes: Any = None) -> tuple[Variable, list[Variable]]:
    """Tensors flattened and joined, but for `keep_axes`; and the shapes that `unpack` needs."""
    pieces, shapes, before = [], [], 0
    for x in map(as_variable, tensors):
        before, after = _kept(x, keep_axes)
        pieces.append(join_dims(x, before, x.ndim - before - after))
        shapes.append(x.shape[before : x.ndim - after])
    return concatenate(pieces, before), shapes


def unpack(
    packed_input: Any, packed_shapes: Sequence[Any], keep_axes: Any = None
) -> list[Variable]:
    """The inverse of `pack`."""
    x = as_variable(packed_input)
    axis, _ = _kept(x, keep_axes)
    shapes: list[Any] = [*map(as_lengths, packed_shapes)]
    pieces = split(x, [math.prod(shape) for shape in shapes], axis=axis)
    return [split_dims(piece, shape, axis) for piece, shape in zip(pieces, shapes, strict=True)]


def flip(arr: Any, axis: Any = None) -> Variable:
    """`arr` reversed along some axes, by default all."""
    x = as_variable(arr)
    for each in normalize_axes(x, axis):
        x = ops.flip(x, each)
    return x


def roll(x: Any, shift: Any, axis: Any = None) -> Variable:
    """`x` shifted along axes, or as if flattened; what leaves at one end enters at the other."""
    x = as_variable(x)
    if axis is None:
        return Reshape()(roll(x.ravel(), shift, 0), *lengths(x))
    shifts, axes = as_lengths(shift), as_lengths(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError(f"The shifts {shift} of {x} do not pair up with the axes {axis}.")
    for index in range(max(len(shifts), len(axes))):
        each = normalize_axis(x, axes[index % len(axes)])
        x = _roll_axis(x, shifts[index % len(shifts)], each)
    return x


def _roll_axis(x: Variable, shift: Length, axis: int) -> Variable:
    n: Any = length(x, axis)
    moved = shift % (max(n, 1) if isinstance(n, int) else maximum(n, 1))
    if isinstance(shift, Variable):  # No length may depend on it, as JAX mode fixes them all.
        return along(x, axis, iota(n) - moved)
    pieces = ops.window(x, axis, n - moved, moved), ops.window(x, axis, 0, n - moved)
    return concatenate(pieces, axis)


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Variable:
    """Each element along `axis` repeated: all equally often, or each as often as a vector says."""
    (a, axis), repeats = on_axis(a, axis), as_indices(repeats)
    if repeats.ndim > 1:
        raise ShapeError(f"The repeats {repeats} must be a scalar or a vector.")
    sizes = lengths(a)
    if all(repeats.broadcastable):
        count = as_length(repeats.squeeze())
        copies = broadcast(expand(a, [axis + 1]), [*sizes[: axis + 1], count, *sizes[axis + 1 :]])
        return join_dims(copies, axis, 2)
    if isinstance(repeats, Constant):
        a = specify_shape(a, [repeats.data.size if i == axis else None for i in range(a.ndim)])
        return along(a, axis, np.repeat(np.arange(repeats.data.size), repeats.data))
    message = f"The repeats {verbatim(repeats)} cannot be negative, but one is {{}}."
    counts = Check(ValueError, message)(
        specify_shape(repeats, [sizes[axis]]), repeats >= 0, repeats
    )
    # Each position of the result reads the element after all those whose copies have ended.
    total = counts.sum()
    endings = ops.Scatter(add=True)(full([total + 1], 0, "int64"), 1, counts.cumsum())
    return along(a, axis, ops.window(endings, 0, 0, total).cumsum())


def tile(A: Any, reps: Any) -> Variable:
    """`A` repeated whole, `reps[i]` times along axis `i`, both counted from the right."""
    counts = as_lengths(reps)
    x = atleast_Nd(A, n=len(counts))
    pairs: list[Any] = [*zip([1] * (x.ndim - len(counts)) + counts, lengths(x), strict=True)]
    copies = broadcast(expand(x, range(0, 2 * x.ndim, 2)), [n for pair in pairs for n in pair])
    return Reshape()(copies, *(count * size for count, size in pairs))


def diff(x: Any, n: int = 1, axis: int = -1) -> Variable:
    """The differences between neighbours along an axis, taken `n` times."""
    x, axis = on_axis(x, axis)
    if n < 0:
        raise ValueError(f"The order of the differences of {x} cannot be negative, as {n} is.")
    for _ in range(n):
        later, earlier = along(x, axis, slice(1, None)), along(x, axis, slice(-1))
        x = neq(later, earlier) if x.dtype == "bool" else later - earlier
    return x
