"""The language in which an op states its output lengths, and which of its inputs' must agree.

An op states this once, in `extents`. Three readers interpret it: `StaticShapes` while a graph is
built, the compiler's symbolic one, and `ActualShapes` when an error has to be explained.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable

# An integer, `None` where only running the op can tell, or the compiler's integer variable.
Extent = Any
Shape = tuple[Extent, ...]


class StaticShapes:
    """Lengths as far as types know them. Subclasses know more."""

    def of(self, x: Variable) -> Shape:
        return x.type.shape

    def value(self, scalar: Variable) -> Extent:
        return scalar.known

    def same(self, a: Extent, b: Extent) -> Extent:
        """Require two lengths to be equal, and return that length."""
        if a is not None and b is not None and a != b:
            raise ShapeError(f"lengths {a} and {b} must be equal")
        return b if a is None else a

    def at_least(self, extent: Extent, least: int) -> Extent:
        """Require a length of `least` or more, and return it."""
        if extent is not None and extent < least:
            raise ShapeError(f"a length is {extent}, but must be at least {least}")
        return extent

    def total(self, extents: Sequence[Extent]) -> Extent:
        return None if None in extents else sum(extents)

    def product(self, extents: Sequence[Extent]) -> Extent:
        return None if None in extents else math.prod(extents)

    def least(self, a: Extent, b: Extent) -> Extent:
        return None if a is None or b is None else min(a, b)

    def sizes(self, scalars: Sequence[Variable]) -> Shape:
        """The lengths that integer inputs give."""
        return tuple(self.at_least(self.value(scalar), 0) for scalar in scalars)

    def stretch(self, a: Extent, b: Extent) -> Extent:
        """`same`, at a place where a declared length of 1 would have been broadcast."""
        return self.same(a, b)

    def broadcast(self, *xs: Variable, core: int | Sequence[int] = 0) -> Shape:
        """The common shape of all but the last `core` axes of each of `xs`."""
        cores = [core] * len(xs) if isinstance(core, int) else core
        common: dict[int, Extent] = {}
        rank = 0
        for x, kept in zip(xs, cores, strict=True):
            static, shape = x.type.shape, self.of(x)
            lead = len(static) - kept
            if lead < 0:
                raise ShapeError(f"{x} has {x.ndim} axes, but needs at least {kept}")
            rank = max(rank, lead)
            for axis in range(lead):
                if static[axis] != 1:
                    at = axis - lead
                    common[at] = (
                        self.stretch(common[at], shape[axis]) if at in common else shape[axis]
                    )
        return tuple([common.get(at, 1) for at in range(-rank, 0)])

    def fit(self, x: Variable, shape: Shape) -> Shape:
        """Require that `x` broadcasts to `shape`, and return that."""
        extra = len(shape) - x.ndim
        if extra < 0:
            raise ShapeError(f"{x} has {x.ndim} axes, too many to broadcast to {len(shape)}")
        pairs = zip(x.type.shape, self.of(x), shape[extra:], strict=True)
        return shape[:extra] + tuple(
            goal if static == 1 else self.stretch(own, goal) for static, own, goal in pairs
        )


class ActualShapes(StaticShapes):
    """The lengths of the values at hand."""

    def __init__(self, values: Mapping[Variable, np.ndarray]) -> None:
        self.values = values

    def of(self, x: Variable) -> Shape:
        return np.shape(self.values[x])

    def value(self, scalar: Variable) -> Extent:
        return int(self.values[scalar])

    def stretch(self, a: Extent, b: Extent) -> Extent:
        if a != b and 1 in (a, b):
            raise ShapeError(
                f"lengths {a} and {b} must be equal, as only an axis that is declared to have "
                "length 1 broadcasts: declare it with specify_shape or tensor(shape=...)"
            )
        return self.same(a, b)
