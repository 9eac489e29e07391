"""NumPy's indexing, expressed as slices of single axes and one gather."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Constant, Variable, as_variable, constant
from tensorlib.graph.provenance import built_from
from tensorlib.ops import scalar
from tensorlib.ops.composite import Identity
from tensorlib.ops.control import Check, verbatim
from tensorlib.ops.elemwise import Elemwise, cast
from tensorlib.ops.indexing import Gather, Nonzero, Scatter, Slice, SliceUpdate, flip
from tensorlib.ops.shape import Dim, Length, broadcast, dims, drop, expand, iota, length, shuffle
from tensorlib.tensor.arguments import check_option, require
from tensorlib.tensor.shape import (
    as_length,
    as_lengths,
    broadcast_arrays,
    normalize_axis,
    ravel,
    specify_shape,
    stacked_scalars,
    vector_of,
)
from tensorlib.tensor.stretching import stretch_like, stretch_together

__all__ = [
    "choose", "compress", "flatnonzero", "inc_subtensor", "nonzero", "nonzero_values",
    "ravel_multi_index", "set_subtensor", "take", "take_along_axis", "unravel_index",
]  # fmt: skip


class _Step(NamedTuple):
    """One stage of an indexing: how to read a part, and how to put a changed part back."""

    read: Callable[[Variable], Variable]
    write: Callable[[Variable, Variable, bool], Variable]
    selects: bool = True


def _rearrangement(forth: Callable[..., Variable], back: Callable[..., Variable]) -> _Step:
    return _Step(forth, lambda whole, part, add: back(part), selects=False)


def _permutation(order: list[int]) -> _Step:
    inverse = np.argsort(order).tolist() if order else []
    return _rearrangement(lambda x: shuffle(x, order), lambda x: shuffle(x, inverse))


def _window(axis: int, step: int, start: Length, count: Length) -> _Step:
    return _Step(
        lambda x: Slice(axis, step)(x, start, count),
        lambda whole, part, add: SliceUpdate(axis, step, add)(whole, part, start, count),
    )


def _gather(indices: list[Variable]) -> _Step:
    return _Step(
        lambda x: Gather()(x, *indices),
        lambda whole, part, add: Scatter(add)(whole, part, *indices),
    )


def _bounds(key: slice, n: Any, step: Any) -> tuple[Length, Length]:
    """The first position and the count, clipped to an axis of length `n` as Python does."""
    start, stop = (None if x is None else as_length(x) for x in (key.start, key.stop))
    if not any(isinstance(x, Variable) for x in (start, stop, step, n)):
        positions = range(n)[start:stop:step]  # type: ignore[index, misc]
        return positions.start if positions else 0, len(positions)

    def choose(flag: Any, a: Any, b: Any) -> Any:
        return scalar.switch(flag, a, b) if isinstance(flag, Variable) else a if flag else b

    forward = step > 0
    low, high = choose(forward, 0, -1), choose(forward, n, n - 1)

    def clip(at: Any, default: Any) -> Any:
        if at is None:
            return default
        return choose(at < 0, scalar.maximum(at + n, low), scalar.minimum(at, high))

    first, last = clip(start, choose(forward, low, high)), clip(stop, choose(forward, high, low))
    return first, scalar.maximum(last - first if step == 1 else -((first - last) // step), 0)


def _slice_steps(x: Variable, axis: int, key: slice) -> list[_Step]:
    step = 1 if key.step is None else as_length(key.step)
    if step == 0:
        raise ValueError(f"The step of a slice of {x} cannot be zero.")
    if key.start is None and key.stop is None and step in (1, -1):
        reverse = _rearrangement(lambda y: flip(y, axis), lambda y: flip(y, axis))
        return [] if step == 1 else [reverse]
    if not isinstance(step, Variable):
        return [_window(axis - x.ndim, step, *_bounds(key, length(x, axis), step))]
    step = Check(ValueError, "The step of a slice cannot be zero.")(step, scalar.neq(step, 0))
    first, count = _bounds(key, length(x, axis), step)
    order = [axis, *range(axis), *range(axis + 1, x.ndim)]
    back = _permutation(np.argsort(order).tolist())
    return [_permutation(order), _gather([first + step * iota(count)]), back]


def nonzero(a: Any, return_matrix: bool = False) -> Any:
    """The positions of the elements that are not zero, as one vector for each axis."""
    a = as_variable(a)
    if not a.ndim:
        raise ValueError(f"nonzero needs at least one axis, but {a} is a scalar.")
    if isinstance(a, Constant):
        positions: list[Variable] = [*map(constant, np.nonzero(a.data))]
    else:
        positions = [Nonzero()(ravel(cast(a, "bool")))]
        for axis in range(a.ndim - 1, 0, -1):
            positions[:1] = positions[0] // length(a, axis), positions[0] % length(a, axis)
    return as_variable(positions) if return_matrix else tuple(positions)


def _as_positions(given: Any) -> Variable:
    """An empty list has no elements to show that it holds integers."""
    is_empty_list = isinstance(given, list | tuple) and not given
    return constant(given, dtype="int64") if is_empty_list else as_variable(given)


def _entry(x: Variable, key: Any) -> Any:
    if key is None or key is ... or isinstance(key, slice):
        return key
    index = _as_positions(key)
    if index.dtype in dtypes.FLOATS:
        raise IndexError(
            f"An index into {x} must be integer or boolean, but {index} is {index.dtype}."
        )
    return index if index.dtype == "bool" else as_indices(index)


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Variable) and entry.dtype == "bool"


def _plan(x: Variable, key: Any) -> list[_Step]:
    entries = [_entry(x, item) for item in (key if isinstance(key, tuple) else [key])]
    arrays = [at for at, entry in enumerate(entries) if isinstance(entry, Variable)]
    adjacent = not arrays or arrays[-1] - arrays[0] < len(arrays)
    used = sum(e.ndim if _is_mask(e) else e is not None and e is not ... for e in entries)
    if used > x.ndim or entries.count(...) > 1:
        raise IndexError(f"{x} has {x.ndim} axes, which is too few for the index {key}.")
    at = entries.index(...) if ... in entries else len(entries)
    entries[at : at + 1] = [slice(None)] * (x.ndim - used)

    # From here on there is one entry for each axis of `x` with the new axes added.
    keys: list[Any] = []
    added: list[int] = []
    for entry in entries:
        if entry is None or (_is_mask(entry) and not entry.ndim):
            added.append(len(keys))
            keys.append(slice(None) if entry is None else flatnonzero(entry))
        elif _is_mask(entry):
            keys += _mask_positions(x, len(keys) - len(added), entry)
        else:
            keys.append(entry)
    steps = [_rearrangement(lambda y: expand(y, added), lambda y: drop(y, added))]
    x = expand(x, added)
    indices = {axis: entry for axis, entry in enumerate(keys) if isinstance(entry, Variable)}
    depth = max((index.ndim for index in indices.values()), default=0)
    fixed = {axis: p for axis, i in indices.items() if (p := _position(x, axis, i)) is not None}
    for axis, entry in enumerate(keys):
        if isinstance(entry, slice):
            steps += _slice_steps(x, axis, entry)
    if len(fixed) == len(indices):
        steps += [_window(axis - x.ndim, 1, at, 1) for axis, at in fixed.items()]
        return [*steps, _rearrangement(lambda y: drop(y, [*fixed]), lambda y: expand(y, [*fixed]))]

    others = [axis for axis in range(x.ndim) if axis not in indices]
    steps += [_permutation([*indices, *others]), _gather(stretch_together([*indices.values()]))]
    # NumPy puts the axes of adjacent index arrays in their place, and those of others first.
    before, rest = min(indices) if adjacent else 0, range(depth, depth + len(others))
    return [*steps, _permutation([*rest[:before], *range(depth), *rest[before:]])]


def _position(x: Variable, axis: int, index: Variable) -> int | None:
    """A constant index into a static axis, checked and made non-negative."""
    size = x.type.shape[axis]
    if size is None or not isinstance(index, Constant) or index.known is None:
        return None
    if not -size <= index.known < size:
        raise IndexError(f"Index {index.known} is out of bounds for {x}, of shape {x.type.shape}.")
    return index.known % size


def _mask_positions(x: Variable, axis: int, mask: Variable) -> list[Variable]:
    message = f"The mask {verbatim(mask)} has length {{}} where {verbatim(x)} has {{}}."
    positions = list(nonzero(mask))
    for offset in range(mask.ndim):
        own, wanted = length(mask, offset), length(x, axis + offset)
        fits = scalar.eq(own, wanted)
        positions[offset] = require(positions[offset], fits, IndexError, message, own, wanted)
    return positions


def index(x: Variable, key: Any) -> Variable:
    """`x[key]`."""
    result = _part_of_shape(x, key)
    if result is None:
        result = x
        for step in _plan(x, key):
            result = step.read(result)
    else:
        result = built_from(result, x)
    if result is x or result.indexed_from:
        result = Identity()(result)
    result.indexed_from = (x, key)
    return result


def _part_of_shape(x: Variable, key: Any) -> Variable | None:
    """Elements of a stacked integer vector, taken directly so that static lengths stay known."""
    parts = (key.start, key.stop, key.step) if isinstance(key, slice) else [key]
    if key is None or not all(part is None or type(part) is int for part in parts):
        return None
    scalars = stacked_scalars(x)
    if scalars is None or (type(key) is int and not -len(scalars) <= key < len(scalars)):
        return None
    if isinstance(key, slice):
        return vector_of(scalars[key])
    chosen = scalars[key]
    # A copy, since the result is about to be marked as a part of this particular vector.
    if isinstance(chosen, Constant):
        return constant(chosen)
    return chosen.op(*chosen.args) if isinstance(chosen.op, Dim | Elemwise) else Identity()(chosen)


def _is_one_index_vector(key: Any) -> bool:
    """PyTensor's only form of update whose value does not broadcast a run-time length of 1."""
    first, *others = key if isinstance(key, tuple) and key else [key]
    if others or first is None or first is ... or isinstance(first, slice | tuple):
        return False
    positions = _as_positions(first)
    return positions.ndim == 1 and not _is_mask(positions)


def _update(part: Variable, value: Any, add: bool) -> Variable:
    if not getattr(part, "indexed_from", None):
        raise TypeError(f"{part} must be the result of indexing, such as x[1:], to be updated.")
    x, key = part.indexed_from  # type: ignore[misc]
    new = cast(value, x.dtype)
    if new.ndim > part.ndim:
        new = drop(new, range(new.ndim - part.ndim))
    if not _is_one_index_vector(key):
        new = stretch_like(new, part)
    new = broadcast(new, dims(part))
    steps, wholes = _plan(x, key), [x]
    for step in steps[:-1]:
        wholes.append(step.read(wholes[-1]))
    pending = add  # The innermost selection adds; the ones around it put its result back.
    for step, whole in zip(reversed(steps), reversed(wholes), strict=True):
        new = step.write(whole, new, pending)
        pending &= not step.selects
    if any(step.selects for step in steps):
        return new
    # Though wholly overwritten, `x` stays in the graph, so that its gradient is zero and no error.
    return x + new if add else scalar.switch(True, new, x)


def set_subtensor(
    x: Variable, y: Any, inplace: bool = False, tolerate_inplace_aliasing: bool = False
) -> Variable:
    """For `x = whole[key]`, a copy of `whole` in which that part is `y`."""
    return _update(x, y, add=False)


def inc_subtensor(
    x: Variable,
    y: Any,
    inplace: bool = False,
    set_instead_of_inc: bool = False,
    tolerate_inplace_aliasing: bool = False,
    ignore_duplicates: bool = False,
) -> Variable:
    """For `x = whole[key]`, a copy of `whole` with `y` added to that part.

    An element that is indexed several times gets every addition, unless `ignore_duplicates`.
    """
    if set_instead_of_inc or ignore_duplicates:
        return set_subtensor(x, y if set_instead_of_inc else x + y)
    return _update(x, y, add=True)


def along(x: Variable, axis: int, key: Any) -> Variable:
    """`x` indexed by `key` in one axis."""
    return x[(*[slice(None)] * (axis % x.ndim), key)]


def on_axis(x: Any, axis: Any) -> tuple[Variable, int]:
    """A tensor and a non-negative axis, where `None` is the only axis of the flattened tensor."""
    x = as_variable(x)
    return (ravel(x), 0) if axis is None else (x, normalize_axis(x, axis))


def _confined(indices: Variable, count: Length, mode: str) -> Variable:
    """Indices that "wrap" around or "clip" to `range(count)`, or with "raise" stay as they are."""
    check_option("Indexing", "mode", mode, ["raise", "wrap", "clip"])
    if mode == "raise":
        return indices
    return indices % count if mode == "wrap" else indices.clip(0, count - 1)


def as_indices(indices: Any) -> Variable:
    """Integers or booleans as int64."""
    result = _as_positions(indices)
    if result.dtype in dtypes.FLOATS:
        raise TypeError(f"Expected integers, but {result} is {result.dtype}: cast it to int64.")
    # The limit keeps a huge index from wrapping around to a valid one.
    return cast(scalar.minimum(result, 2**63 - 1) if result.dtype == "uint64" else result, "int64")


def take(a: Any, indices: Any, axis: int | None = None, mode: str | None = "raise") -> Variable:
    """The elements at `indices` in one axis. `mode` may also be "wrap" or "clip"."""
    a, axis = on_axis(a, axis)
    return along(a, axis, _confined(as_indices(indices), length(a, axis), mode or "raise"))


def take_along_axis(arr: Any, indices: Any, axis: int | None = 0) -> Variable:
    """From each line of `arr` along `axis`, the elements that the same line of `indices` names."""
    (arr, axis), indices = on_axis(arr, axis), as_indices(indices)
    if indices.ndim != arr.ndim:
        raise ShapeError(f"The indices {indices} must have {arr.ndim} axes, as {arr} has.")
    key = [iota(length(arr, each), arr.ndim - 1 - each) for each in range(arr.ndim)]
    key[axis] = indices
    return arr[tuple(key)]


def flatnonzero(a: Any) -> Variable:
    """The positions of the elements that are not zero, in the flattened tensor."""
    a = as_variable(a)
    return constant(np.flatnonzero(a.data)) if isinstance(a, Constant) else nonzero(ravel(a))[0]


def nonzero_values(a: Any) -> Variable:
    """The elements that are not zero, as a vector."""
    return ravel(a)[flatnonzero(a)]


def compress(condition: Any, x: Any, axis: int | None = None) -> Variable:
    """The parts of `x` along `axis` at which the vector `condition` is true."""
    return take(x, flatnonzero(condition), axis)


def _in_range(indices: Variable, count: Length, what: str) -> Variable:
    message = f"{verbatim(indices)} holds {{}}, which is not among the {{}} {what}."
    return Check(ValueError, message)(indices, (indices >= 0) & (indices < count), indices, count)


def choose(a: Any, choices: Any, mode: str = "raise") -> Variable:
    """At each position, the element of the choice that `a` names there."""
    if isinstance(choices, list | tuple):
        choices = broadcast_arrays(*stretch_together([*map(as_variable, choices)]))
    a, choices = as_indices(a), as_variable(choices)
    count = length(choices, 0)
    a = _in_range(a, count, "choices") if mode == "raise" else _confined(a, count, mode)
    rest = [iota(length(choices, axis), -1 - axis) for axis in range(1 - choices.ndim, 0)]
    return choices[(a, *rest)]


def _in_order(items: Sequence[Any], order: str) -> Sequence[Any]:
    check_option("Indexing", "order", order, ["C", "F"])
    return items if order == "C" else items[::-1]


def unravel_index(indices: Any, dims: Any, order: str = "C") -> tuple[Variable, ...]:
    """Positions in a flattened tensor of shape `dims`, as one position for each axis."""
    sizes: Any = _in_order(as_lengths(dims), order)
    rest = _in_range(as_indices(indices), math.prod(sizes), "positions")
    positions = []
    for size in reversed(sizes):
        rest, position = divmod(rest, size)
        positions.append(position)
    return tuple(_in_order(positions[::-1], order))


def ravel_multi_index(
    multi_index: Any, dims: Any, mode: str = "raise", order: str = "C"
) -> Variable:
    """The inverse of `unravel_index`. `mode` may also be "wrap" or "clip"."""
    parts = stretch_together([*map(as_indices, multi_index)])
    if isinstance(dims, Variable) and dims.type.shape == (None,):
        dims = specify_shape(dims, [len(parts)])
    sizes = as_lengths(dims)
    if len(sizes) != len(parts):
        raise ShapeError(f"The shape {dims} needs {len(sizes)} indices, not {multi_index}.")
    flat = constant(0)
    for at, size in _in_order([*zip(parts, sizes, strict=True)], order):
        at = _in_range(at, size, "positions") if mode == "raise" else _confined(at, size, mode)
        flat = flat * size + at
    return flat
