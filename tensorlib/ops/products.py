"""Sums of products: matrix multiplication and convolution."""

from dataclasses import dataclass

import numpy as np

from tensorlib.graph.basic import Variable
from tensorlib.graph.op import Cotangents, Primitive
from tensorlib.graph.shapes import Shape, StaticShapes
from tensorlib.ops.indexing import flip
from tensorlib.ops.shape import length


@dataclass(frozen=True, eq=False, repr=False)
class MatMul(Primitive):
    """The product of matrices of one numeric dtype. Leading axes broadcast."""

    core = 2

    def __str__(self) -> str:
        return "matmul"

    def extents(self, shapes: StaticShapes, a: Variable, b: Variable) -> Shape:
        batch = shapes.broadcast(a, b, core=2)
        shapes.same(shapes.of(a)[-1], shapes.of(b)[-2])
        return (*batch, shapes.of(a)[-2], shapes.of(b)[-1])

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a @ b

    def vjp(self, cotangent: Variable, out: Variable, a: Variable, b: Variable) -> Cotangents:
        return [self(cotangent, b.mT), self(a.mT, cotangent)]


@dataclass(frozen=True, eq=False, repr=False)
class Convolve(Primitive):
    """`count` elements, from `start` on, of the full convolution along the last axes.

    Any window will do: beyond its ends the convolution is zero. So every mode is one op, and both
    gradients are that op again. Leading axes broadcast.
    """

    n_operands = 2
    core = 1

    def extents(
        self, shapes: StaticShapes, x: Variable, kernel: Variable, start: Variable, count: Variable
    ) -> Shape:
        return shapes.broadcast(x, kernel, core=1) + shapes.sizes([count])

    def evaluate(
        self, x: np.ndarray, kernel: np.ndarray, start: np.ndarray, count: np.ndarray
    ) -> np.ndarray:
        first, size = int(start), int(count)
        if x.shape[-1] < kernel.shape[-1]:
            x, kernel = kernel, x
        result = np.zeros((*np.broadcast_shapes(x.shape[:-1], kernel.shape[:-1]), size), x.dtype)
        n, lags = x.shape[-1], kernel.shape[-1]
        # Loop over whichever is shorter, the window or the kernel.
        for at in range(first, first + size) if size < lags else ():
            low, high = max(at - n + 1, 0), min(at + 1, lags)
            if low < high:
                terms = x[..., at - high + 1 : at - low + 1][..., ::-1] * kernel[..., low:high]
                result[..., at - first] = terms.sum(-1, dtype=x.dtype)
        for lag in range(lags) if size >= lags else ():
            low, high = max(lag, first), min(lag + n, first + size)
            if low < high:
                terms = x[..., low - lag : high - lag] * kernel[..., lag, None]
                result[..., low - first : high - first] += terms
        return result

    def vjp(self, cotangent: Variable, out: Variable, *inputs: Variable) -> Cotangents:
        x, kernel, start, _ = inputs
        n, lags = length(x, -1), length(kernel, -1)
        return [
            self(cotangent, flip(kernel), lags - 1 - start, n),
            self(flip(x), cotangent, n - 1 - start, lags),
            None,
            None,
        ]
