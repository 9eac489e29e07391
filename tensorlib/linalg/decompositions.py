"""Matrices as products of simpler ones."""

from typing import Any

from numpy.linalg import LinAlgError

from tensorlib.graph.basic import Variable, as_variable
from tensorlib.linalg.factors import LU, QR, SVD, Eigh
from tensorlib.linalg.matrices import (
    as_floats,
    as_matrix,
    diagonal,
    float_matrix,
    identity_like,
    symmetric,
    take_rows,
)
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import cast
from tensorlib.ops.indexing import Argsort
from tensorlib.ops.linalg import Cholesky, TriangularSolve, triangle
from tensorlib.ops.reduce import reduce
from tensorlib.tensor.arguments import check_option


def cholesky(
    x: Any,
    lower: bool = True,
    *,
    check_finite: bool = True,
    overwrite_a: bool = False,
    on_error: str = "nan",
) -> Variable:
    """The lower factor `L` with `L @ L.T = x`, or its transpose. Only that triangle of `x` is read.

    A matrix that is not positive definite gives NaN, or an error if `on_error` is "raise".
    """
    check_option("cholesky", "on_error", on_error, ["nan", "raise"])
    a = float_matrix("cholesky", x, square=True)
    factor = Cholesky()(a if lower else a.mT)
    if on_error == "raise":
        message = f"cholesky: {as_variable(x)} is not positive definite: add to its diagonal"
        factor = Check(LinAlgError, message)(factor, reduce("and_", diagonal(factor) > 0, [-1]))
    return factor if lower else factor.mT


def lu(
    a: Any,
    permute_l: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
    overwrite_a: bool = False,
) -> tuple[Variable, ...]:
    """`P, L, U` with `P @ L @ U = a`, for a square matrix.

    With `permute_l` the result is `P @ L, U`. With `p_indices`, `P` is the vector for which
    `L[P] @ U = a`.
    """
    if permute_l and p_indices:
        raise ValueError("lu gives no permutation with permute_l=True: leave out p_indices.")
    packed, _, order = LU()(float_matrix("lu", a, square=True))
    identity, rows = identity_like(packed), Argsort()(order)
    lower, upper = triangle(packed, lower=True, strict=True) + identity, triangle(packed, False)
    if permute_l:
        return take_rows(lower, rows), upper
    return cast(rows, "int32") if p_indices else take_rows(identity, rows), lower, upper


def lu_factor(
    a: Any, *, check_finite: bool = True, overwrite_a: bool = False
) -> tuple[Variable, Variable]:
    """`L` and `U` in one matrix, and the row that each step swapped in: what `lu_solve` takes."""
    packed, swaps, _ = LU()(float_matrix("lu_factor", a, square=True))
    return packed, cast(swaps, "int32")


def qr(
    A: Any,
    mode: str = "full",
    overwrite_a: bool = False,
    pivoting: bool = False,
    lwork: int | None = None,
) -> Any:
    """`Q, R` with `Q @ R = A`, `Q` orthogonal and `R` upper triangular, in SciPy's signs.

    `Q` is square in mode "full" and no wider than `A` in mode "economic". Mode "r" gives `R` alone.
    """
    check_option("qr", "mode", mode, ["full", "economic", "r", "complete", "reduced"])
    check_option("qr", "pivoting", pivoting, [False])
    q, r = QR(full=mode not in ("economic", "reduced"))(float_matrix("qr", A))
    return r if mode == "r" else (q, r)


def eigh(
    a: Any, b: Any = None, lower: bool = True, UPLO: str | None = None, driver: str = "evr"
) -> tuple[Variable, Variable]:
    """Ascending eigenvalues `w` and eigenvectors `v`, with `a @ v = b @ v * w`.

    `a` is symmetric and `b`, by default the identity, positive definite; one triangle of each is
    read. Without `b`, the largest element of each eigenvector is positive.
    """
    check_option("eigh", "UPLO", UPLO, [None, "L", "U"])
    lower = lower if UPLO is None else UPLO == "L"
    if b is None:
        values, vectors = Eigh()(symmetric(float_matrix("eigh", a, square=True), lower))
        return values, vectors
    a, b = as_floats(as_matrix("eigh", a, square=True), as_matrix("eigh", b, square=True))
    factor, whiten = Cholesky()(b if lower else b.mT), TriangularSolve(lower=True)
    values, vectors = eigh(whiten(factor, whiten(factor, symmetric(a, lower)).mT))
    return values, TriangularSolve(lower=False)(factor.mT, vectors)


def eigvalsh(a: Any, b: Any = None, lower: bool = True) -> Variable:
    """The eigenvalues that `eigh` gives."""
    return eigh(a, b, lower)[0]


def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """`U, s, Vh` with `U @ diag(s) @ Vh = a` and `s` descending, or without `compute_uv` only `s`.

    The largest element of each column of `U` is positive.
    """
    u, s, vh = SVD(full=bool(full_matrices and compute_uv))(float_matrix("svd", a))
    return (u, s, vh) if compute_uv else s
