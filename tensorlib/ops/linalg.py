"""Matrix factorisations and triangular solves, over the last two axes of float tensors.

`LU`, `QR`, `Eigh`, `Eig`, `Schur` and `SVD` are LAPACK's routines as they come: they need finite
input, and have no gradient. `tensorlib.linalg` adds both, and the signs, once for every linker.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Apply, Variable
from tensorlib.graph.op import Cotangents, Primitive
from tensorlib.graph.shapes import Extent, Shape, StaticShapes
from tensorlib.ops.scalar import eq, switch
from tensorlib.ops.shape import DimShuffle, iota, length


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
    masks = True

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
        return [CholeskyAdjoint()(out, cotangent)]


@dataclass(frozen=True, eq=False, repr=False)
class CholeskyAdjoint(Primitive):
    """The cotangent of a matrix, from its Cholesky factor `L` and the cotangent `G` of that.

    It is the symmetric `S` with `tril(S @ L) = tril(G)`, folded onto the lower triangle: zero above
    the diagonal and halved on it. Substitution finds `S` in twice the work of the factorisation, so
    the gradient of a Gaussian's log-density costs no more than inverting its covariance. Only the
    lower triangles are read, and leading axes broadcast.
    """

    core = 2

    def extents(self, shapes: StaticShapes, factor: Variable, cotangent: Variable) -> Shape:
        n = shapes.same(_squares(shapes, factor)[1], _squares(shapes, cotangent)[1])
        return (*shapes.broadcast(factor, cotangent, core=2), n, n)

    def evaluate(self, factor: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
        """The closed form of Murray (2016), arXiv:1602.07527."""
        upper, solve = np.tril(factor).mT, TriangularSolve(lower=False).evaluate
        inner = np.tril(upper @ np.tril(cotangent))
        whole = solve(upper, solve(upper, inner + np.tril(inner, -1).mT).mT)
        return np.tril(whole) * (1 - np.eye(factor.shape[-1], dtype=factor.dtype) / 2)

    def vjp(self, cotangent: Variable, out: Variable, factor: Variable, _: Variable) -> Cotangents:
        """The map from `G` is the transpose of the factorisation's forward derivative."""
        solve, change = TriangularSolve(lower=True), _half_lower(cotangent)
        whitened = solve(factor, solve(factor, change + change.mT).mT)
        tangent = triangle(factor, lower=True) @ _half_lower(whitened)
        return [triangle(-((out + out.mT) @ tangent), lower=True), tangent]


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

    def batch(self, node: Apply, operands: list[Variable], rank: int) -> Any:
        """Many vectors for one matrix become the columns of one system."""
        (out,) = super().batch(node, operands, rank)
        a, b = out.args
        if b.ndim < 3 or b.type.shape[-1] != 1 or (a.ndim > 2 and a.type.shape[-3] != 1):
            return [out]
        exchange = DimShuffle(3, (-1, -2, -3))
        return [exchange(self(a, exchange(b)))]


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
class Eig(Primitive):
    """The real and imaginary parts of a matrix's eigenvalues, and then of its eigenvectors.

    Each vector is a column of length 1, whose largest element is real.
    """

    core = 2

    def dtypes(self, a: Variable) -> list[str]:
        return [a.dtype] * 4

    def extents(self, shapes: StaticShapes, a: Variable) -> list[Shape]:
        batch, n = _squares(shapes, a)
        return [(*batch, n), (*batch, n), (*batch, n, n), (*batch, n, n)]

    def evaluate(self, a: np.ndarray) -> list[np.ndarray]:
        values, vectors = np.linalg.eig(a)
        return [values.real, values.imag, vectors.real, vectors.imag]


@dataclass(frozen=True, eq=False, repr=False)
class Schur(Primitive):
    """`T, Z` with `Z @ T @ Z.T = a` and `Z` orthogonal: the real Schur form.

    `T` is upper triangular, but for a block `[[x, b], [c, x]]` for each complex pair of values.
    """

    core = 2

    def dtypes(self, a: Variable) -> list[str]:
        return [a.dtype] * 2

    def extents(self, shapes: StaticShapes, a: Variable) -> list[Shape]:
        batch, n = _squares(shapes, a)
        return [(*batch, n, n)] * 2

    def evaluate(self, a: np.ndarray) -> list[np.ndarray]:
        from scipy.linalg import schur

        form, vectors = np.empty_like(a), np.empty_like(a)
        for at in _positions(a):
            form[at], vectors[at] = schur(a[at])
        return [form, vectors]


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


@dataclass(frozen=True, eq=False, repr=False)
class Sylvester(Primitive):
    """The `x` with `a @ x + x @ b = q`, by the method of Bartels and Stewart.

    Leading axes broadcast. It is all NaN unless `a` and `b` are finite and the solution is unique.
    """

    core = 2

    def extents(self, shapes: StaticShapes, a: Variable, b: Variable, q: Variable) -> Shape:
        sides = zip(_matrices(shapes, q)[1:], (a, b), strict=True)
        m, n = (shapes.same(side, _squares(shapes, x)[1]) for side, x in sides)
        return (*shapes.broadcast(a, b, q, core=2), m, n)

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        from scipy.linalg import schur

        batch = np.broadcast_shapes(*(x.shape[:-2] for x in operands))
        a, b, q = (np.broadcast_to(x, batch + x.shape[-2:]) for x in operands)
        result = np.full(q.shape, np.nan, q.dtype)
        for at in _positions(result):
            if np.isfinite(a[at]).all() and np.isfinite(b[at]).all():
                (s, u), (t, v) = schur(a[at]), schur(b[at])
                y, scale, failed = _routine("lapack", "trsyl", q)(s, t, u.T @ q[at] @ v)
                result[at] = np.nan if failed else u @ y @ v.T / scale
        return result

    def vjp(self, cotangent: Variable, out: Variable, *operands: Variable) -> Cotangents:
        a, b, _ = operands
        adjoint = self(a.mT, b.mT, cotangent)
        return [-adjoint @ out.mT, -out.mT @ adjoint, adjoint]
