"""Asking for shapes, and changing them."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Call, Constant, Variable, as_variable, constant
from tensorlib.graph.provenance import built_from
from tensorlib.graph.subgraph import is_literal
from tensorlib.ops import shape as ops
from tensorlib.ops.control import Check, verbatim
from tensorlib.ops.elemwise import cast
from tensorlib.ops.scalar import eq, maximum, switch
from tensorlib.ops.shape import Concat, DimShuffle, Length

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "atleast_Nd", "broadcast_arrays", "broadcast_shape",
    "broadcast_to", "concatenate", "expand_dims", "flatten", "join_dims", "matrix_transpose",
    "moveaxis", "ravel", "reshape", "shape", "shape_padaxis", "shape_padleft", "shape_padright",
    "size", "specify_broadcastable", "specify_shape", "split_dims", "squeeze", "stack", "swapaxes",
    "transpose",
]  # fmt: skip


def normalize_axis(x: Variable, axis: Any, ndim: int | None = None) -> int:
    """`axis` as a non-negative position among the axes of `x`, or among `ndim` axes."""
    ndim = x.ndim if ndim is None else ndim
    if isinstance(axis, Variable):
        position = axis.known
    else:
        position = operator.index(axis) if isinstance(axis, SupportsIndex) else None
    if position is None:
        raise TypeError(f"An axis of {x} must be a constant integer, not {axis}.")
    if not -ndim <= position < ndim:
        raise np.exceptions.AxisError(position, ndim, f"For {x}")
    return position % ndim


def is_several(value: Any) -> bool:
    """Whether an argument is a collection of numbers, as opposed to one."""
    return isinstance(value, Sequence) or bool(getattr(value, "ndim", None))


def normalize_axes(x: Variable, axes: Any, ndim: int | None = None) -> tuple[int, ...]:
    """One axis, several or `None` (all of them) as distinct non-negative positions."""
    if axes is None:
        return tuple(range(x.ndim))
    result = tuple(normalize_axis(x, axis, ndim) for axis in (axes if is_several(axes) else [axes]))
    if len(set(result)) < len(result):
        raise ValueError(f"The axes {axes} of {x} name one axis twice.")
    return result


def as_length(value: Any) -> Length:
    """An integer scalar: a Python integer for a constant, and otherwise an int64 variable."""
    x = as_variable(value)
    if x.ndim or x.dtype not in dtypes.INTEGERS:
        raise TypeError(f"A length or a position must be an integer scalar, but {x} is {x.type}.")
    return int(x.data) if isinstance(x, Constant) else cast(x, "int64")


def as_lengths(shape: Any) -> list[Length]:
    """A shape given as an integer, a sequence or a vector of static length."""
    if isinstance(shape, Variable) and shape.ndim:
        return [as_length(x) for x in stacked_scalars(shape) or shape]
    return [as_length(x) for x in (shape if is_several(shape) else [shape])]


def stacked_scalars(x: Variable) -> list[Variable] | None:
    """The elements of an integer vector that was stacked from scalars, as a shape is."""
    if x.dtype != "int64" or x.ndim != 1:
        return None
    if isinstance(x, Constant):
        return [constant(value) for value in x.data] if is_literal(x) else None
    elements = []
    for piece in x.args if isinstance(x.op, Concat) else [x]:
        match piece:
            case Call(DimShuffle(0), (scalar,)) if not scalar.ndim:
                elements.append(scalar)
            case _ if piece is not x and (inner := stacked_scalars(piece)) is not None:
                elements += inner
            case _:
                return None
    return elements


def vector_of(scalars: Sequence[Length]) -> Variable:
    """The inverse of `stacked_scalars`."""
    pieces = [ops.expand(as_variable(x), [0]) for x in scalars]
    return ops.concat(pieces, 0) if pieces else constant(np.empty(0, "int64"))


def shape(x: Any) -> Variable:
    """The lengths of the axes, as an int64 vector."""
    return built_from(vector_of(ops.dims(as_variable(x))), x)


def size(x: Any) -> Variable:
    """The number of elements."""
    return built_from(as_variable(math.prod(ops.dims(as_variable(x)))), x)  # type: ignore[arg-type]


def reshape(x: Any, newshape: Any, ndim: int | None = None) -> Variable:
    """The same elements in another shape, where one length may be -1 for "the rest"."""
    x = as_variable(x)
    if isinstance(newshape, Variable) and newshape.ndim and ndim is not None:
        newshape = specify_shape(newshape, (ndim,))
    given: list[Any] = as_lengths(newshape)
    if given.count(-1) > 1:
        raise ShapeError(f"Only one length of the new shape of {x} can be -1, not {given}.")
    sizes = list(given)
    for axis, wanted in enumerate(given):
        if isinstance(wanted, Variable) and (isinstance(wanted.op, ops.Dim) or -1 in given):
            continue
        if isinstance(wanted, Variable) or wanted == -1:
            rest = math.prod(ops.lengths(x)) // maximum(
                math.prod(given[:axis] + given[axis + 1 :]), 1
            )  # type: ignore[arg-type]
            sizes[axis] = switch(eq(wanted, -1), rest, wanted)
    return built_from(ops.Reshape()(x, *sizes), newshape)


def flatten(x: Any, ndim: int = 1) -> Variable:
    """`x` with its last axes merged, so that `ndim` remain."""
    x = as_variable(x)
    if not 1 <= ndim <= max(x.ndim, 1):
        raise ShapeError(f"{x} has {x.ndim} axes, so it cannot be flattened to {ndim}.")
    sizes: list[Any] = ops.lengths(x)
    return (
        x if ndim == x.ndim else ops.Reshape()(x, *sizes[: ndim - 1], math.prod(sizes[ndim - 1 :]))
    )


def ravel(x: Any) -> Variable:
    """All elements as a vector."""
    return flatten(x)


def dimshuffle(x: Variable, pattern: Sequence[Any]) -> Variable:
    order = [
        None if isinstance(axis, str) and axis == "x" else normalize_axis(x, axis)
        for axis in pattern
    ]
    normalize_axes(x, [axis for axis in order if axis is not None])
    return ops.shuffle(x, order)


def transpose(x: Any, axes: Sequence[int] | None = None) -> Variable:
    """`x` with its axes reversed, or in the order given."""
    x = as_variable(x)
    order = range(x.ndim)[::-1] if axes is None else normalize_axes(x, axes)
    if len(order) != x.ndim:
        raise ShapeError(f"{x} has {x.ndim} axes, and {axes} does not name them all.")
    return ops.shuffle(x, order)


def swapaxes(y: Any, axis1: int, axis2: int) -> Variable:
    """`y` with two axes exchanged."""
    x = as_variable(y)
    order, a, b = list(range(x.ndim)), normalize_axis(x, axis1), normalize_axis(x, axis2)
    order[a], order[b] = b, a
    return ops.shuffle(x, order)


def expand_dims(a: Any, axis: Any) -> Variable:
    """`a` with axes of length 1 at these positions of the result."""
    x = as_variable(a)
    return ops.expand(x, normalize_axes(x, axis, x.ndim + np.size(axis)))


def squeeze(x: Any, axis: Any = None) -> Variable:
    """`x` without the given axes of length 1, or without all that are declared so."""
    x = as_variable(x)
    if not x.ndim and not is_several(axis) and axis in (0, -1):  # NumPy allows this.
        return x
    declared = [position for position, flag in enumerate(x.broadcastable) if flag]
    return ops.drop(x, declared if axis is None else normalize_axes(x, axis))


def specify_shape(x: Any, shape: Any) -> Variable:
    """`x`, checked to have these lengths; static ones join its type.

    `None` leaves one length open, and `...` any number of them.
    """
    x = as_variable(x)
    if shape is None or shape is ...:
        shape = [shape]
    given: Any = shape if isinstance(shape, list | tuple) else as_lengths(shape)
    if ... in given:
        at = given.index(...)
        given = [*given[:at], *[None] * (x.ndim + 1 - len(given)), *given[at + 1 :]]
    if len(given) != x.ndim:
        raise ShapeError(f"{x} has {x.ndim} axes, so its shape cannot be {shape}.")
    static = list(x.type.shape)
    for axis, value in enumerate(given):
        wanted = None if value is None else as_length(value)
        if isinstance(wanted, Variable):
            actual = ops.dims(x)[axis]
            message = (
                f"Axis {axis} of {verbatim(x)} has length {{}}, but was specified to have {{}}."
            )
            x, wanted = (
                Check(ShapeError, message)(x, eq(actual, wanted), actual, wanted),
                wanted.known,
            )
        if wanted is not None:
            static[axis] = wanted
    return ops.retype(x, tuple(static))


def broadcast_to(x: Any, shape: Any) -> Variable:
    """Copies of `x` that fill `shape`."""
    return built_from(ops.broadcast(as_variable(x), as_lengths(shape)), shape)


def concatenate(tensor_list: Sequence[Any], axis: int | None = 0) -> Variable:
    """Tensors joined along an axis that they have."""
    if isinstance(tensor_list, Variable) or not len(tensor_list):
        raise ValueError(f"concatenate needs a list of at least one tensor, not {tensor_list}.")
    xs = [as_variable(x) if axis is not None else ravel(x) for x in tensor_list]
    if scalars := [x for x in xs if not x.ndim]:
        raise ShapeError(f"Cannot concatenate the scalar {scalars[0]}: use x[None], or stack.")
    dtype = dtypes.promote(*{x.dtype for x in xs})
    return ops.concat([cast(x, dtype) for x in xs], normalize_axis(xs[0], axis or 0))


def stack(tensors: Sequence[Any], axis: int = 0) -> Variable:
    """Tensors of one shape joined along a new axis."""
    return concatenate([expand_dims(x, axis) for x in tensors], axis)


def moveaxis(a: Any, source: Any, destination: Any) -> Variable:
    """`a` with some axes in new positions, and the others in their old order."""
    a = as_variable(a)
    sources, places = normalize_axes(a, source), normalize_axes(a, destination)
    if len(sources) != len(places):
        raise ValueError(f"Cannot move the axes {source} of {a} to the places {destination}.")
    order = [axis for axis in range(a.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return ops.shuffle(a, order)


def matrix_transpose(x: Any) -> Variable:
    """`x` with its last two axes exchanged."""
    return swapaxes(x, -1, -2)


def shape_padleft(t: Any, n_ones: int = 1) -> Variable:
    """`t` with new axes in front."""
    return ops.expand(as_variable(t), range(n_ones))


def shape_padright(t: Any, n_ones: int = 1) -> Variable:
    """`t` with new axes at the end."""
    return ops.expand(as_variable(t), range(-n_ones, 0))


def shape_padaxis(t: Any, axis: int) -> Variable:
    """`t` with one new axis."""
    return expand_dims(t, axis)


def atleast_Nd(arry: Any, *, n: int = 1, left: bool = True) -> Variable:
    """`arry` with new axes in front, or at the end, until it has `n`."""
    x = as_variable(arry)
    return (shape_padleft if left else shape_padright)(x, max(n - x.ndim, 0))


atleast_1d, atleast_2d, atleast_3d = (functools.partial(atleast_Nd, n=n) for n in (1, 2, 3))


def specify_broadcastable(x: Any, *axes: int) -> Variable:
    """`x`, with these axes checked and declared to have length 1."""
    x = as_variable(x)
    chosen = normalize_axes(x, axes)
    return specify_shape(x, [1 if axis in chosen else None for axis in range(x.ndim)])


def _broadcast_dims(xs: Sequence[Variable]) -> list[Length]:
    """The lengths of a boolean that has the common shape, so that reading them checks it."""
    masks = [ops.full(ops.dims(x), 0, "bool") for x in xs]
    try:
        return [*ops.dims(functools.reduce(operator.or_, masks, constant(False)))]
    except ShapeError:
        shown = " and ".join(f"{x} with shape {x.type.shape}" for x in xs)
        raise ShapeError(f"Cannot broadcast {shown} together.") from None


def broadcast_shape(*arrays: Any, arrays_are_shapes: bool = False) -> tuple[Variable, ...]:
    """The lengths to which tensors, or shapes, broadcast."""
    if arrays_are_shapes:
        arrays = tuple(broadcast_to(False, each) for each in arrays)
    return tuple(
        built_from(as_variable(n), *arrays) for n in _broadcast_dims([*map(as_variable, arrays)])
    )


def broadcast_arrays(*args: Any) -> tuple[Variable, ...]:
    """The arguments, each broadcast to their common shape."""
    xs = [*map(as_variable, args)]
    sizes = _broadcast_dims(xs)
    static = all(None not in x.type.shape for x in xs)
    sizes = [as_variable(size).known if static else size for size in sizes]  # type: ignore[misc]
    return tuple(built_from(ops.broadcast(x, sizes), *xs) for x in xs)


def join_dims(x: Any, start_axis: int = 0, n_axes: int | None = None) -> Variable:
    """`x` with `n_axes` consecutive axes, by default all from `start_axis` on, merged into one."""
    x = as_variable(x)
    start = start_axis if start_axis == x.ndim else normalize_axis(x, start_axis)
    stop = x.ndim if n_axes is None else start + n_axes
    if not start <= stop <= x.ndim:
        raise ShapeError(f"{x} has {x.ndim} axes, so it has no {n_axes} from {start_axis} on.")
    sizes: list[Any] = ops.lengths(x)
    if stop == start + 1:
        return x
    return ops.Reshape()(x, *sizes[:start], math.prod(sizes[start:stop]), *sizes[stop:])


def split_dims(x: Any, shape: Any, axis: int = 0) -> Variable:
    """`x` with one axis split into several of the given lengths."""
    x = as_variable(x)
    axis, sizes = normalize_axis(x, axis), ops.lengths(x)
    return reshape(x, [*sizes[:axis], *as_lengths(shape), *sizes[axis + 1 :]])
