"""Operations that combine the elements along axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tensorlib.graph.basic import Variable
from tensorlib.graph.op import Cotangents, Primitive
from tensorlib.graph.shapes import Shape, StaticShapes
from tensorlib.ops.elemwise import FUNCTIONS, cast
from tensorlib.ops.indexing import window
from tensorlib.ops.scalar import eq, isnan, switch
from tensorlib.ops.shape import (
    Reshape,
    broadcast,
    concat,
    dims,
    expand,
    full,
    length,
    lengths,
    move,
)

Combiner = Literal["add", "mul", "maximum", "minimum", "and_", "or_"]

_NAMES = {
    "add": "sum",
    "mul": "prod",
    "maximum": "max",
    "minimum": "min",
    "and_": "all",
    "or_": "any",
}


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Primitive):
    """Axes collapsed by an elementwise function, in the input's dtype.

    Booleans are reduced by `and_` and `or_`, and nothing else is. The extreme of no elements is an
    error, except for a maximum of floats that `may_be_empty`, which is minus infinity.
    """

    combiner: Combiner
    axes: tuple[int, ...]
    may_be_empty: bool = False

    def __str__(self) -> str:
        return _NAMES[self.combiner]

    @property
    def masks(self) -> bool:  # type: ignore[override]
        return self.combiner in ("maximum", "minimum")

    def extents(self, shapes: StaticShapes, x: Variable) -> Shape:
        shape = shapes.of(x)
        if self.combiner in ("maximum", "minimum") and not self.may_be_empty:
            for axis in self.axes:
                shapes.at_least(shape[axis], 1)
        return tuple(extent for axis, extent in enumerate(shape, -x.ndim) if axis not in self.axes)

    def evaluate(self, x: np.ndarray) -> Any:
        ufunc: Any = FUNCTIONS[self.combiner].function
        initial = {"initial": -np.inf} if self.may_be_empty else {}
        return ufunc.reduce(x, axis=self.axes, dtype=x.dtype, **initial)

    def vjp(self, cotangent: Variable, out: Variable, x: Variable) -> Cotangents:
        spread = expand(cotangent, self.axes)
        if self.combiner == "add":
            return [broadcast(spread if cotangent.ndim else cotangent, dims(x))]
        if self.combiner == "mul":
            return [spread * _product_of_others(x, self.axes)]
        # Ties share equally, which is what central differences give for two.
        winners = eq(x, expand(out, self.axes)) | isnan(x)
        count = expand(reduce("add", cast(winners, x.dtype), self.axes), self.axes)
        return [switch(winners, spread / count, 0)]


def reduce(combiner: Combiner, x: Variable, axes: Sequence[int] | None = None) -> Variable:
    negative = _from_the_right(x, axes)
    return Reduce(combiner, negative)(x) if negative else x


def greatest(x: Variable, axes: Sequence[int] | None = None) -> Variable:
    """The maximum of floats, which is minus infinity, and no error, where there are none."""
    negative = _from_the_right(x, axes)
    return Reduce("maximum", negative, may_be_empty=True)(x) if negative else x


def _from_the_right(x: Variable, axes: Sequence[int] | None) -> tuple[int, ...]:
    chosen = range(x.ndim) if axes is None else axes
    return tuple(sorted(axis % x.ndim - x.ndim for axis in chosen))


def _product_of_others(x: Variable, axes: Sequence[int]) -> Variable:
    """Without division, so that zeros and underflow do no harm."""
    result = None
    for axis in axes:
        factor = _product_before(x, axis, reverse=False) * _product_before(x, axis, reverse=True)
        result = factor if result is None else result * factor
        x = expand(reduce("mul", x, [axis]), [axis])
    assert result is not None
    return result


def _shifted(x: Variable, axis: int, reverse: bool, fill: float) -> Variable:
    """Each element's predecessor along `axis`, in the given direction."""
    shape = lengths(x)
    shape[axis] = 1
    edge = full(shape, fill, x.dtype)
    joined = concat([x, edge] if reverse else [edge, x], axis)
    return window(joined, axis, 1 if reverse else 0, length(x, axis))


def _product_before(x: Variable, axis: int, reverse: bool) -> Variable:
    return _shifted(Cumulative("mul", axis, reverse)(x), axis, reverse, 1)


@dataclass(frozen=True, eq=False, repr=False)
class ArgReduce(Primitive):
    """The first position of the extreme, or of a NaN, in the last axis."""

    combiner: Literal["maximum", "minimum"]

    def __str__(self) -> str:
        return f"arg{_NAMES[self.combiner]}"

    def dtypes(self, x: Variable) -> str:
        return "int64"

    def extents(self, shapes: StaticShapes, x: Variable) -> Shape:
        shapes.at_least(shapes.of(x)[-1], 1)
        return shapes.of(x)[:-1]

    def evaluate(self, x: Any) -> Any:
        return x.argmax(-1) if self.combiner == "maximum" else x.argmin(-1)


@dataclass(frozen=True, eq=False, repr=False)
class Cumulative(Primitive):
    """The running sum or product along an axis, in the input's dtype, which is not bool."""

    combiner: Literal["add", "mul"]
    axis: int
    reverse: bool = False

    def __str__(self) -> str:
        return f"cum{_NAMES[self.combiner]}"

    def extents(self, shapes: StaticShapes, x: Variable) -> Shape:
        return shapes.of(x)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        ufunc: Any = FUNCTIONS[self.combiner].function
        if not self.reverse:
            return ufunc.accumulate(x, self.axis, x.dtype)
        return np.flip(ufunc.accumulate(np.flip(x, self.axis), self.axis, x.dtype), self.axis)

    def vjp(self, cotangent: Variable, out: Variable, x: Variable) -> Cotangents:
        if self.combiner == "add":
            return [Cumulative("add", self.axis, not self.reverse)(cotangent)]
        from tensorlib.ops.scan import loop  # That module is built on this one.

        # An element's gradient is the product before it, times the cotangents from it on, each
        # weighted by the factors in between. A recurrence gives those sums without dividing.
        def step(carries: list[Variable], slices: list[Variable]) -> Any:
            total = slices[0] + carries[0]
            return [total * slices[1]], [total]

        position = self.axis + x.ndim
        sequences = [move(value, position, 1, 0) for value in (cotangent, x)]
        start = full(lengths(sequences[1])[1:], 0, x.dtype)
        _, (totals,) = loop(step, length(x, self.axis), [start], sequences, not self.reverse)
        totals = move(Reshape()(totals, *lengths(sequences[1])), 0, 1, position)
        return [totals * _shifted(out, self.axis, self.reverse, 1)]
