"""Operations that rearrange elements or report lengths."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Apply, Variable, as_variable, constant
from tensorlib.graph.op import Cotangents, Primitive, is_batched
from tensorlib.graph.retype import Retype as Retype
from tensorlib.graph.retype import retype as retype
from tensorlib.graph.shapes import Shape, StaticShapes

Length = int | Variable


@dataclass(frozen=True, eq=False, repr=False)
class Dim(Primitive):
    """The length of an axis."""

    axis: int

    def dtypes(self, x: Variable) -> str:
        return "int64"

    def extents(self, shapes: StaticShapes, x: Variable) -> Shape:
        return ()

    def known(self, *inputs: Variable) -> int | None:
        return inputs[0].type.shape[self.axis]

    def evaluate(self, x: np.ndarray) -> int:
        return x.shape[self.axis]


def length(x: Variable, axis: int) -> Length:
    """The length of an axis: a Python integer if it is static."""
    static = x.type.shape[axis]
    return Dim(axis % x.ndim - x.ndim)(x) if static is None else static


def lengths(x: Variable) -> list[Length]:
    return [length(x, axis) for axis in range(x.ndim)]


def dims(x: Variable) -> list[Variable]:
    """The lengths as variables, which keep the checks on `x` alive when its value is not used."""
    return [Dim(axis)(x) for axis in range(-x.ndim, 0)]


@dataclass(frozen=True, eq=False, repr=False)
class DimShuffle(Primitive):
    """The last `ndim` axes in a new order. `None` adds an axis; those left out have length 1."""

    ndim: int
    order: tuple[int | None, ...]

    def __str__(self) -> str:
        return "dimshuffle"

    def sources(self, ndim: int) -> tuple[int | None, ...]:
        """For each output axis, the negative input axis that it shows."""
        return (*range(-ndim, -self.ndim), *self.order)

    def extents(self, shapes: StaticShapes, x: Variable) -> Shape:
        shape = shapes.of(x)
        for axis in set(range(-self.ndim, 0)).difference(self.order):
            shapes.same(shape[axis], 1)
        return tuple(1 if axis is None else shape[axis] for axis in self.sources(x.ndim))

    def evaluate(self, x: Any) -> Any:
        sources = self.sources(x.ndim)
        kept = [axis for axis in sources if axis is not None]
        dropped = [axis for axis in range(-x.ndim, 0) if axis not in kept]
        shape = [1 if axis is None else x.shape[axis] for axis in sources]
        return x.transpose([axis + x.ndim for axis in kept + dropped]).reshape(shape)

    def vjp(self, cotangent: Variable, out: Variable, x: Variable) -> Cotangents:
        sources = self.sources(x.ndim)
        back = [sources.index(axis) if axis in sources else None for axis in range(-x.ndim, 0)]
        return [shuffle(cotangent, back)]


def shuffle(x: Variable, order: Sequence[int | None]) -> Variable:
    """`x` with its axes in `order`, where `None` is a new one."""
    axes = tuple(None if axis is None else axis % x.ndim - x.ndim for axis in order)
    return x if axes == tuple(range(-x.ndim, 0)) else DimShuffle(x.ndim, axes)(x)


def expand(x: Variable, axes: Sequence[int]) -> Variable:
    """`x` with new axes at these positions of the result."""
    ndim, old = x.ndim + len(axes), iter(range(x.ndim))
    new = {axis % ndim for axis in axes}
    return shuffle(x, [None if axis in new else next(old) for axis in range(ndim)])


def drop(x: Variable, axes: Sequence[int]) -> Variable:
    """`x` without these axes, which have length 1."""
    gone = {axis % x.ndim for axis in axes}
    return shuffle(x, [axis for axis in range(x.ndim) if axis not in gone])


def move(x: Variable, start: int, count: int, to: int) -> Variable:
    """`x` with `count` axes from `start` on moved so that the first is at position `to`."""
    block = range(start, start + count)
    rest = [axis for axis in range(x.ndim) if axis not in block]
    return shuffle(x, [*rest[:to], *block, *rest[to:]])


@dataclass(frozen=True, eq=False, repr=False)
class Broadcast(Primitive):
    """Copies of the first input that fill the shape which the others give."""

    n_operands = 1

    def extents(self, shapes: StaticShapes, x: Variable, *sizes: Variable) -> Shape:
        return shapes.fit(x, shapes.sizes(sizes))

    def evaluate(self, x: np.ndarray, *sizes: np.ndarray) -> np.ndarray:
        return np.broadcast_to(x, tuple(map(int, sizes)))

    def vjp(self, cotangent: Variable, out: Variable, x: Variable, *sizes: Variable) -> Cotangents:
        return [cotangent, *[None] * len(sizes)]

    def batch(self, node: Apply, operands: list[Variable], rank: int, *sizes: Variable) -> Any:
        (x,) = operands
        padded = expand(x, range(rank, rank + len(sizes) - node.inputs[0].ndim))
        return [broadcast(padded, [*lengths(x)[:rank], *sizes])]


def broadcast(x: Variable, sizes: Sequence[Length]) -> Variable:
    if all(type(size) is int for size in sizes) and x.type.shape == tuple(sizes):
        return x
    return Broadcast()(x, *sizes)


def full(sizes: Sequence[Length], value: float, dtype: str) -> Variable:
    return broadcast(constant(value, dtype=dtype), sizes)


def common_lengths(xs: Sequence[Variable], rank: int) -> list[Length]:
    """The lengths to which the first `rank` axes of `xs` broadcast."""
    return [
        next((length(x, axis) for x in xs if x.type.shape[axis] != 1), 1) for axis in range(rank)
    ]


def with_full_batch(node: Apply, inputs: Sequence[Variable], rank: int) -> list[Variable]:
    """`inputs`, all with the same `rank` batch axes: for ops that do not broadcast."""
    flags = is_batched(node, inputs)
    batch = common_lengths([x for x, flag in zip(inputs, flags, strict=True) if flag], rank)
    return [
        broadcast(x, [*batch, *lengths(x)[rank if flag else 0 :]])
        for x, flag in zip(inputs, flags, strict=True)
    ]


@dataclass(frozen=True, eq=False, repr=False)
class Reshape(Primitive):
    """The same elements, in row-major order, in the shape which the other inputs give."""

    n_operands = 1

    def extents(self, shapes: StaticShapes, x: Variable, *sizes: Variable) -> Shape:
        shape = shapes.sizes(sizes)
        try:
            shapes.same(shapes.product(shapes.of(x)), shapes.product(shape))
        except ShapeError:
            raise ShapeError(f"its elements do not fill the shape {shape}") from None
        return shape

    def evaluate(self, x: Any, *sizes: np.ndarray) -> Any:
        return x.reshape(tuple(map(int, sizes)))

    def vjp(self, cotangent: Variable, out: Variable, x: Variable, *sizes: Variable) -> Cotangents:
        return [self(cotangent, *lengths(x)), *[None] * len(sizes)]

    def batch(self, node: Apply, operands: list[Variable], rank: int, *sizes: Variable) -> Any:
        return [self(operands[0], *lengths(operands[0])[:rank], *sizes)]


@dataclass(frozen=True, eq=False, repr=False)
class Iota(Primitive):
    """The integers from 0 up to the input."""

    n_operands = 0

    def extents(self, shapes: StaticShapes, count: Variable) -> Shape:
        return shapes.sizes([count])

    def evaluate(self, count: np.ndarray) -> np.ndarray:
        if count > 2**62:  # NumPy's count would overflow, and leave an empty array.
            raise MemoryError(f"An array of {count} integers does not fit in memory.")
        return np.arange(int(count))


def iota(count: Length, trailing: int = 0) -> Variable:
    """`arange(count)`, followed by `trailing` axes of length 1."""
    return expand(Iota()(count), range(1, 1 + trailing))


@dataclass(frozen=True, eq=False, repr=False)
class Concat(Primitive):
    """Inputs of one dtype and rank, joined along an axis."""

    axis: int

    def extents(self, shapes: StaticShapes, *xs: Variable) -> Shape:
        if len({x.ndim for x in xs}) > 1:
            raise ShapeError("they must have the same number of axes")
        shape = list(shapes.of(xs[0]))
        for x in xs[1:]:
            for axis, extent in enumerate(shapes.of(x), -x.ndim):
                if axis != self.axis:
                    shape[axis] = shapes.same(shape[axis], extent)
        shape[self.axis] = shapes.total([shapes.of(x)[self.axis] for x in xs])
        return tuple(shape)

    def evaluate(self, *xs: np.ndarray) -> np.ndarray:
        return np.concatenate(xs, self.axis)

    def vjp(self, cotangent: Variable, out: Variable, *xs: Variable) -> Cotangents:
        from tensorlib.ops.indexing import window  # That module is built on this one.

        start: Length = 0
        pieces = []
        for x in xs:
            count = length(x, self.axis)
            pieces.append(window(cotangent, self.axis, start, count))
            start = start + count
        return pieces

    def batch(self, node: Apply, operands: list[Variable], rank: int) -> Any:
        return [self(*with_full_batch(node, operands, rank))]


def concat(xs: Sequence[Any], axis: int) -> Variable:
    first = as_variable(xs[0])
    return first if len(xs) == 1 else Concat(axis % first.ndim - first.ndim)(*xs)
