"""Matrix factorisations and triangular solves, over the last two axes of float tensors.

`LU`, `QR`, `Eigh` and `SVD` are LAPACK's routines as they come: they need finite input, and have
no gradient. `tensorlib.linalg.factors` adds both, and the signs, once for every linker.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable
from tensorlib.graph.op import Cotangents, Primitive
from tensorlib.graph.shapes import Extent, Shape, StaticShapes
from tensorlib.ops.scalar import eq, switch
from tensorlib.ops.shape import iota, length


def offsets(a: Variable) -> tuple[Variable, Variable]:
    """The row and the column of each element, to be broadcast against the matrices `a`."""
    return iota(length(a, -2), 1), iota(length(a, -1))


def on_diagonal(a: Variable) -> Variable:
    return eq(*offsets(a))


def triangle(a: Variable, lower: bool, strict: bool = False) -> Variable:
    """`a` with zeros in the other triangle and, if `strict`, on the diagonal."""
    major, minor = offsets(a)[:: 1 if lower else -1]
    return switch(major > minor if strict else major >= minor, a, 0)


def _half_lower(a: Variable) -> Variable:
    return switch(on_diagonal(a), a / 2, triangle(a, lower=True))


def _matrices(shapes: StaticShapes, a: Variable) -> tuple[Shape, Extent, Extent]:
    if a.ndim < 2:
        raise ShapeError("it needs a matrix, which has at least 2 axes")
    *batch, rows, columns = shapes.of(a)
    return tuple(batch), rows, columns


def _squares(shapes: StaticShapes, a: Variable) -> tuple[Shape, Extent]:
    batch, rows, columns = _matrices(shapes, a)
    try:
        return batch, shapes.same(rows, columns)
    except ShapeError:
        raise ShapeError(f"it needs a square matrix, not {rows} by {columns}") from None


def _routine(kind: str, name: str, a: np.ndarray) -> Callable[..., Any]:
    from scipy import linalg

    return getattr(linalg, f"get_{kind}_funcs")(name, dtype=a.dtype)


def _positions(a: np.ndarray) -> Any:
    """The index of each matrix of `a` that has elements."""
    return np.ndindex(a.shape[:-2]) if a.size else ()


@dataclass(frozen=True, eq=False, repr=False)
class Cholesky(Primitive):
    """The lower factor, from the lower triangle. All NaN unless that is positive definite."""

    core = 2

    def extents(self, shapes: StaticShapes, a: Variable) -> Shape:
        batch, n = _squares(shapes, a)
        return (*batch, n, n)

    def evaluate(self, a: np.ndarray) -> np.ndarray:
        result, potrf = np.empty_like(a), _routine("lapack", "potrf", a)
        for at in _positions(a):
            factor, failed = potrf(a[at], lower=True)
            result[at] = np.nan if failed or not np.isfinite(factor.diagonal()).all() else factor
        return result

    def vjp(self, cotangent: Variable, out: Variable, a: Variable) -> Cotangents:
        """Murray (2016), arXiv:1602.07527, folded onto the triangle that was read."""
        solve = TriangularSolve(lower=False)
        inner = _half_lower(out.mT @ triangle(cotangent, lower=True))
        whole = solve(out.mT, solve(out.mT, inner).mT)
        return [_half_lower(whole + whole.mT)]


@dataclass(frozen=True, eq=False, repr=False)
class TriangularSolve(Primitive):
    """The matrix `x` with `a @ x = b`. Leading axes broadcast.

    Only one triangle of `a` is read, without the diagonal if that is `unit`. A zero on the diagonal
    divides like any other number.
    """

    lower: bool
    unit: bool = False

    core = 2

    def __str__(self) -> str:
        return "solve"

    def extents(self, shapes: StaticShapes, a: Variable, b: Variable) -> Shape:
        batch = shapes.broadcast(a, b, core=2)
        _, rows, columns = _matrices(shapes, b)
        return (*batch, shapes.same(_squares(shapes, a)[1], rows), columns)

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
        result, trsm = np.empty(b.shape, b.dtype), _routine("blas", "trsm", a)
        for at in _positions(b):
            result[at] = trsm(1, a[at], b[at], lower=self.lower, diag=self.unit)
        return result

    def vjp(self, cotangent: Variable, out: Variable, a: Variable, b: Variable) -> Cotangents:
        back = TriangularSolve(not self.lower, self.unit)(a.mT, cotangent)
        return [triangle(-(back @ out.mT), self.lower, strict=self.unit), back]


@dataclass(frozen=True, eq=False, repr=False)
class LU(Primitive):
    """`packed, swaps, order` for a square matrix, such that `a[order] = L @ U`.

    `packed` holds `U` and, below it, `L` without its unit diagonal. Step `i` exchanged rows `i` and
    `swaps[i]`.
    """

    core = 2

    def dtypes(self, a: Variable) -> list[str]:
        return [a.dtype, "int64", "int64"]

    def extents(self, shapes: StaticShapes, a: Variable) -> list[Shape]:
        batch, n = _squares(shapes, a)
        return [(*batch, n, n), (*batch, n), (*batch, n)]

    def evaluate(self, a: np.ndarray) -> list[np.ndarray]:
        packed, swaps = np.empty_like(a), np.empty(a.shape[:-1], "int64")
        order, getrf = np.empty_like(swaps), _routine("lapack", "getrf", a)
        for at in _positions(a):
            packed[at], swaps[at], _ = getrf(a[at])
            rows = list(range(a.shape[-1]))
            for i, j in enumerate(swaps[at]):
                rows[i], rows[j] = rows[j], rows[i]
            order[at] = rows
        return [packed, swaps, order]


@dataclass(frozen=True, eq=False, repr=False)
class QR(Primitive):
    """`Q, R` by Householder reflections. `Q` is square if `full`, else no wider than the input."""

    full: bool

    core = 2

    def dtypes(self, a: Variable) -> list[str]:
        return [a.dtype] * 2

    def extents(self, shapes: StaticShapes, a: Variable) -> list[Shape]:
        batch, m, n = _matrices(shapes, a)
        k = m if self.full else shapes.least(m, n)
        return [(*batch, m, k), (*batch, k, n)]

    def evaluate(self, a: np.ndarray) -> list[np.ndarray]:
        return list(np.linalg.qr(a, "complete" if self.full else "reduced"))


@dataclass(frozen=True, eq=False, repr=False)
class Eigh(Primitive):
    """The ascending eigenvalues of a symmetric matrix, and its eigenvectors as columns."""

    core = 2

    def dtypes(self, a: Variable) -> list[str]:
        return [a.dtype] * 2

    def extents(self, shapes: StaticShapes, a: Variable) -> list[Shape]:
        batch, n = _squares(shapes, a)
        return [(*batch, n), (*batch, n, n)]

    def evaluate(self, a: np.ndarray) -> list[np.ndarray]:
        return list(np.linalg.eigh(a))


@dataclass(frozen=True, eq=False, repr=False)
class SVD(Primitive):
    """`U, s, Vh` with `s` descending. `U` and `Vh` are square if `full`.

    `linalg.svd` completes the bases itself, for their gradients' sake; stored graphs may be `full`.
    """

    full: bool

    core = 2

    def dtypes(self, a: Variable) -> list[str]:
        return [a.dtype] * 3

    def extents(self, shapes: StaticShapes, a: Variable) -> list[Shape]:
        batch, m, n = _matrices(shapes, a)
        k = shapes.least(m, n)
        return [(*batch, m, m if self.full else k), (*batch, k), (*batch, n if self.full else k, n)]

    def evaluate(self, a: np.ndarray) -> list[np.ndarray]:
        return list(np.linalg.svd(a, self.full))
