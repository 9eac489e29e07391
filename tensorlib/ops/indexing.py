"""Reading and writing parts of a tensor, and finding positions in one."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Apply, Variable
from tensorlib.graph.elements import first_true
from tensorlib.graph.op import Cotangents, Primitive, insert_axes, is_batched
from tensorlib.graph.shapes import Shape, StaticShapes
from tensorlib.ops.scalar import eq, switch
from tensorlib.ops.shape import (
    Length,
    Reshape,
    broadcast,
    common_lengths,
    dims,
    full,
    iota,
    length,
    lengths,
    move,
    with_full_batch,
)


def _key(axis: int, step: int, start: Any, count: Any) -> tuple[Any, ...]:
    stop = int(start) + step * int(count)
    window = slice(int(start), stop if stop >= 0 else None, step) if count else slice(0)
    return (..., window, *[slice(None)] * (-1 - axis))


def _with_length(shape: Shape, axis: int, extent: Any) -> Shape:
    return (*shape[:axis], extent, *shape[axis:][1:])


@dataclass(frozen=True, eq=False, repr=False)
class Slice(Primitive):
    """`count` elements of an axis from `start` on. Whoever builds it keeps them within the axis."""

    axis: int
    step: int = 1

    n_operands = 1
    masks = True

    def extents(self, shapes: StaticShapes, x: Variable, start: Variable, count: Variable) -> Shape:
        return _with_length(shapes.of(x), self.axis, shapes.value(count))

    def evaluate(self, x: np.ndarray, start: np.ndarray, count: np.ndarray) -> np.ndarray:
        return x[_key(self.axis, self.step, start, count)]

    def vjp(self, cotangent: Variable, out: Variable, x: Variable, *where: Variable) -> Cotangents:
        zeros = full(dims(x), 0, cotangent.dtype)
        return [SliceUpdate(self.axis, self.step, True)(zeros, cotangent, *where), None, None]


def window(x: Variable, axis: int, start: Length, count: Length, step: int = 1) -> Variable:
    if step == 1 and type(start) is int and start == 0 and count == x.type.shape[axis]:
        return x
    return Slice(axis % x.ndim - x.ndim, step)(x, start, count)


@dataclass(frozen=True, eq=False, repr=False)
class Flip(Primitive):
    """An axis in reverse order."""

    axis: int

    def extents(self, shapes: StaticShapes, x: Variable) -> Shape:
        return shapes.of(x)

    def evaluate(self, x: Any) -> Any:
        return x[(..., slice(None, None, -1), *[slice(None)] * (-1 - self.axis))]

    def vjp(self, cotangent: Variable, out: Variable, x: Variable) -> Cotangents:
        return [self(cotangent)]


def flip(x: Variable, axis: int = -1) -> Variable:
    return Flip(axis % x.ndim - x.ndim)(x)


@dataclass(frozen=True, eq=False, repr=False)
class SliceUpdate(Primitive):
    """A copy of `x` with `y` written over, or added to, the part that `Slice` would read."""

    axis: int
    step: int
    add: bool

    n_operands = 2
    masks = True

    def extents(
        self, shapes: StaticShapes, x: Variable, y: Variable, start: Variable, count: Variable
    ) -> Shape:
        shapes.fit(y, _with_length(shapes.of(x), self.axis, shapes.value(count)))
        return shapes.of(x)

    def evaluate(self, x: np.ndarray, y: np.ndarray, start: Any, count: Any) -> np.ndarray:
        result, key = x.copy(), _key(self.axis, self.step, start, count)
        result[key] = result[key] + y if self.add else y
        return result

    def vjp(self, cotangent: Variable, out: Variable, *inputs: Variable) -> Cotangents:
        where, zero = inputs[2:], full((), 0, cotangent.dtype)
        rest = cotangent if self.add else self(cotangent, zero, *where)
        return [rest, Slice(self.axis, self.step)(cotangent, *where), None, None]

    def batch(self, node: Apply, operands: list[Variable], rank: int, *where: Variable) -> Any:
        x, y = with_full_batch(node, operands, rank)
        return [self(x, insert_axes(y, rank, x.ndim - y.ndim), *where)]


def _selection(shapes: StaticShapes, x: Variable, indices: tuple[Variable, ...]) -> Shape:
    return shapes.broadcast(*indices) + shapes.of(x)[len(indices) :]


def _checked(x: np.ndarray, indices: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    """NumPy overlooks a bad index when nothing is selected; compiled code does not."""
    for index, extent in zip(indices, x.shape, strict=False):
        if (outside := (index < -extent) | (index >= extent)).any():
            at = ", ".join(map(str, first_true(outside)))
            where = f" (element {at} of the indices)" if at else ""
            raise IndexError(
                f"index {index[outside][0]}{where} is out of bounds for an axis of length {extent}"
            )
    return indices


def _batch_indices(node: Apply, x: Variable, indices: list[Variable], rank: int) -> list[Variable]:
    """Indices into `x`, batched or not, that put the batch axes first in the selection."""
    before = node.inputs[-len(indices) :]
    depth = max(index.ndim for index in before)
    aligned = [
        insert_axes(new, rank, depth - old.ndim) if new.ndim > old.ndim else new
        for old, new in zip(before, indices, strict=True)
    ]
    own = range(x.ndim - node.inputs[0].ndim)
    return [*(iota(length(x, axis), rank - 1 - axis + depth) for axis in own), *aligned]


@dataclass(frozen=True, eq=False, repr=False)
class Gather(Primitive):
    """NumPy's `x[i, j, ...]` for int64 arrays that index the leading axes."""

    masks = True

    def __str__(self) -> str:
        return "index"

    def extents(self, shapes: StaticShapes, x: Variable, *indices: Variable) -> Shape:
        return _selection(shapes, x, indices)

    def evaluate(self, x: np.ndarray, *indices: np.ndarray) -> np.ndarray:
        return x[_checked(x, indices)]

    def vjp(
        self, cotangent: Variable, out: Variable, x: Variable, *indices: Variable
    ) -> Cotangents:
        zeros = full(dims(x), 0, cotangent.dtype)
        return [Scatter(True)(zeros, cotangent, *indices), *[None] * len(indices)]

    def batch(self, node: Apply, operands: list[Variable], rank: int) -> Any:
        x, *indices = operands
        if any(is_batched(node, operands)[1:]):
            return [self(x, *_batch_indices(node, x, indices, rank))]
        picked = self(move(x, 0, rank, len(indices)), *indices)
        return [move(picked, max(index.ndim for index in indices), rank, 0)]


@dataclass(frozen=True, eq=False, repr=False)
class Scatter(Primitive):
    """A copy of `x` with `y` added to, or written over, the part that `Gather` would read.

    Of several writes to one element, the last one stays.
    """

    add: bool

    masks = True

    def __str__(self) -> str:
        return "inc_subtensor" if self.add else "set_subtensor"

    def extents(self, shapes: StaticShapes, x: Variable, y: Variable, *indices: Variable) -> Shape:
        shapes.fit(y, _selection(shapes, x, indices))
        return shapes.of(x)

    def evaluate(self, x: np.ndarray, y: np.ndarray, *indices: np.ndarray) -> np.ndarray:
        result, key = x.copy(), _checked(x, indices)
        if self.add:
            np.add.at(result, key, np.broadcast_to(y, result[key].shape))
        else:
            result[key] = y
        return result

    def vjp(self, cotangent: Variable, out: Variable, *inputs: Variable) -> Cotangents:
        x, _, *indices = inputs
        picked, none = Gather()(cotangent, *indices), [None] * len(indices)
        if self.add:
            return [cotangent, picked, *none]
        # Number the writes and repeat them, to learn which ones stayed.
        count = picked.ndim - (x.ndim - len(indices))
        shape = lengths(picked)[:count]
        numbers = Reshape()(iota(math.prod(shape)), *shape)  # type: ignore[arg-type]
        last = self(full(lengths(x)[: len(indices)], -1, "int64"), numbers, *indices)
        stayed = insert_axes(eq(Gather()(last, *indices), numbers), count, picked.ndim - count)
        rest = self(cotangent, full((), 0, cotangent.dtype), *indices)
        return [rest, switch(stayed, picked, 0), *none]

    def batch(self, node: Apply, operands: list[Variable], rank: int) -> Any:
        flags = is_batched(node, operands)
        batch = common_lengths([x for x, flag in zip(operands, flags, strict=True) if flag], rank)
        x, y, *indices = operands
        x = broadcast(x, [*batch, *lengths(x)[rank if flags[0] else 0 :]])
        indices = _batch_indices(node, x, indices, rank)
        if flags[1]:
            selected = max(index.ndim for index in indices) + x.ndim - len(indices)
            y = insert_axes(y, rank, selected - y.ndim)
        return [self(x, y, *indices)]


@dataclass(frozen=True, eq=False, repr=False)
class Nonzero(Primitive):
    """The positions at which a boolean vector is true."""

    def dtypes(self, x: Variable) -> str:
        return "int64"

    def extents(self, shapes: StaticShapes, x: Variable) -> Shape:
        return (None,)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.flatnonzero(x)

    def batch(self, node: Apply, operands: list[Variable], rank: int) -> Any:
        raise ShapeError(
            f"Cannot batch over the mask {node.inputs[0]}, as each batch member may select a "
            "different number of elements: use switch instead."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Argsort(Primitive):
    """The positions that sort the last axis. The sort is stable and puts NaN last."""

    def dtypes(self, x: Variable) -> str:
        return "int64"

    def extents(self, shapes: StaticShapes, x: Variable) -> Shape:
        return shapes.of(x)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.argsort(x, kind="stable")


@dataclass(frozen=True, eq=False, repr=False)
class Sort(Primitive):
    """The elements of the last axis, in the order that `Argsort` gives."""

    masks = True

    def extents(self, shapes: StaticShapes, x: Variable) -> Shape:
        return shapes.of(x)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.sort(x, kind="stable")

    def vjp(self, cotangent: Variable, out: Variable, x: Variable) -> Cotangents:
        lines = [iota(length(x, axis), x.ndim - 1 - axis) for axis in range(x.ndim - 1)]
        zeros = full(dims(x), 0, cotangent.dtype)
        return [Scatter(True)(zeros, cotangent, *lines, Argsort()(x))]


@dataclass(frozen=True, eq=False, repr=False)
class SearchSorted(Primitive):
    """Where each of `values` belongs in the sorted vector `table`, of the same dtype."""

    side: Literal["left", "right"]

    def dtypes(self, table: Variable, values: Variable) -> str:
        return "int64"

    def extents(self, shapes: StaticShapes, table: Variable, values: Variable) -> Shape:
        return shapes.of(values)

    def evaluate(self, table: np.ndarray, values: np.ndarray) -> Any:
        return np.searchsorted(table, values, self.side)

    def batch(self, node: Apply, operands: list[Variable], rank: int) -> Any:
        return None if is_batched(node, operands)[0] else [self(*operands)]
