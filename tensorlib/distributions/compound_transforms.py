"""Default transforms of the families whose support depends on the distributions inside them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlib import tensor as pt
from tensorlib.distributions.numerics import as_float
from tensorlib.distributions.transforms import (
    CholeskyCovPacked,
    Transform,
    pack_triangle,
    unpack_triangle,
)
from tensorlib.graph.basic import Variable


@dataclass(frozen=True)
class SeriesTransform(Transform):
    """For a series along the last axis whose start, or whose steps, are bounded.

    `of_start` transforms the first `start_length` values, and `of_steps` the differences from
    there on. Both work element by element, and `None` leaves those values as they are.
    """

    start_length: int
    of_start: Transform | None
    of_steps: Transform | None

    def _split(self, series: Any) -> tuple[Variable, Variable]:
        series = as_float(series)
        return series[..., : self.start_length], series[..., self.start_length :]

    def forward(self, x: Any) -> Variable:
        start, later = self._split(x)
        if self.of_steps:
            later = self.of_steps.forward(later - as_float(x)[..., self.start_length - 1 : -1])
        if self.of_start:
            start = self.of_start.forward(start)
        return pt.concatenate([start, later], axis=-1)

    def backward(self, y: Any) -> Variable:
        start, later = self._split(y)
        if self.of_start:
            start = self.of_start.backward(start)
        if self.of_steps:
            later = start[..., -1:] + pt.cumsum(self.of_steps.backward(later), axis=-1)
        return pt.concatenate([start, later], axis=-1)

    def log_jac_det(self, y: Any) -> Variable:
        parts = zip((self.of_start, self.of_steps), self._split(y), strict=True)
        first, *others = (each.log_jac_det(part).sum(axis=-1) for each, part in parts if each)
        return sum(others, first)


@dataclass(frozen=True)
class BoundedRowLengths(Transform):
    """For a packed `n` by `n` Cholesky factor whose rows have bounded lengths.

    `CholeskyCovPacked` gives rows of any length. The logarithm of that length is the coordinate
    from which `of_lengths` gives the length that the row is scaled to.
    """

    n: int
    of_lengths: Transform

    def _lengths(self, packed: Variable) -> Variable:
        return pt.sqrt((unpack_triangle(packed, self.n) ** 2).sum(axis=-1))

    def _scaled(self, packed: Variable, factors: Variable) -> Variable:
        return pack_triangle(unpack_triangle(packed, self.n) * factors[..., None], self.n)

    def forward(self, x: Any) -> Variable:
        x = as_float(x)
        lengths = self._lengths(x)
        free = self._scaled(x, pt.exp(self.of_lengths.forward(lengths)) / lengths)
        return CholeskyCovPacked(self.n).forward(free)

    def backward(self, y: Any) -> Variable:
        free = CholeskyCovPacked(self.n).backward(y)
        lengths = self._lengths(free)
        return self._scaled(free, self.of_lengths.backward(pt.log(lengths)) / lengths)

    def log_jac_det(self, y: Any) -> Variable:
        packing = CholeskyCovPacked(self.n)
        log_free = pt.log(self._lengths(packing.backward(y)))
        along_row = self.of_lengths.log_jac_det(log_free) - log_free
        # Row k is also stretched in the k directions across it.
        log_stretch = pt.log(self.of_lengths.backward(log_free)) - log_free
        across_row = np.arange(self.n, dtype=log_free.dtype) * log_stretch
        return packing.log_jac_det(y) + (along_row + across_row).sum(axis=-1)
