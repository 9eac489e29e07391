"""Linear systems, inverses and determinants."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.graph.op import Cotangents
from tensorlib.linalg.factors import LU, Pinv
from tensorlib.linalg.matrices import (
    as_floats,
    as_matrix,
    diagonal,
    float_matrix,
    identity_like,
    solve_system,
    symmetric,
    take_rows,
)
from tensorlib.linalg.tridiagonal import tridiagonal_lu_factor, tridiagonal_lu_solve
from tensorlib.ops.composite import Composite
from tensorlib.ops.compound import from_parts, parts
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import cast
from tensorlib.ops.indexing import Argsort, window
from tensorlib.ops.linalg import Cholesky, TriangularSolve
from tensorlib.ops.reduce import reduce
from tensorlib.ops.scalar import abs, eq, log, neq, sign, switch
from tensorlib.ops.scan import loop
from tensorlib.ops.shape import Reshape, broadcast, concat, expand, iota, length, lengths, move
from tensorlib.tensor.arguments import check_option
from tensorlib.tensor.indexing import as_indices
from tensorlib.tensor.shape import join_dims, moveaxis, specify_shape


def _with_cholesky(lower: Variable, b: Variable) -> Variable:
    return TriangularSolve(lower=False)(lower.mT, TriangularSolve(lower=True)(lower, b))


def _with_lu(packed: Variable, order: Variable, b: Variable, transposed: bool) -> Variable:
    if transposed:
        halfway = TriangularSolve(lower=True)(packed.mT, b)
        shuffled = TriangularSolve(lower=False, unit=True)(packed.mT, halfway)
        return take_rows(shuffled, Argsort()(order))
    halfway = TriangularSolve(lower=True, unit=True)(packed, take_rows(b, order))
    return TriangularSolve(lower=False)(packed, halfway)


@dataclass(frozen=True, eq=False, repr=False)
class Solve(Composite):
    """`inv(a) @ b`. Its gradient solves with the transpose, and so shares the factorisation."""

    positive: bool = False
    transposed: bool = False

    core = 2

    def expand(self, a: Variable, b: Variable) -> Variable:
        if self.positive:
            return _with_cholesky(Cholesky()(a), b)
        packed, _, order = LU()(a)
        return _with_lu(packed, order, b, self.transposed)

    def vjp(self, cotangent: Variable, out: Variable, a: Variable, b: Variable) -> Cotangents:
        back = Solve(self.positive, not self.transposed)(a, cotangent)
        return [-(out @ back.mT if self.transposed else back @ out.mT), back]


def _general_solve(a: Variable, b: Variable, transposed: bool = False) -> Variable:
    """`Solve`, which takes a complex system as a real one of twice the size."""
    if a.dtype not in dtypes.COMPLEX:
        return Solve(transposed=transposed)(a, b)
    (real, imag), n = parts(a.mT if transposed else a), length(a, -1)
    doubled = concat([concat([real, -imag], -1), concat([imag, real], -1)], -2)
    both = Solve()(doubled, concat(parts(b), -2))
    return from_parts(window(both, -2, 0, n), window(both, -2, n, n))


def solve_triangular(
    a: Any,
    b: Any,
    *,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    check_finite: bool = True,
    b_ndim: int | None = None,
) -> Variable:
    """The `x` with `a @ x = b`, or with `trans` `a.T @ x = b`, reading one triangle of `a`."""
    check_option("solve_triangular", "trans", trans, [0, 1, 2, "N", "T", "C"])
    a = as_matrix("solve_triangular", a, square=True)
    if trans not in (0, "N"):
        a, lower = a.mT, not lower
    op = TriangularSolve(bool(lower), bool(unit_diagonal))
    return solve_system("solve_triangular", op, a, b, b_ndim)


_STRUCTURES = {
    **dict.fromkeys(["gen", "general"], "general"),
    **dict.fromkeys(["sym", "symmetric", "her", "hermitian"], "symmetric"),
    **dict.fromkeys(["pos", "positive definite"], "positive"),
    **{name: name for name in ["diagonal", "tridiagonal", "lower triangular", "upper triangular"]},
    "banded": "general",
}


def solve(
    a: Any,
    b: Any,
    *,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str = "gen",
    transposed: bool = False,
    b_ndim: int | None = None,
) -> Variable:
    """The `x` with `a @ x = b`, or if `transposed` with `a.T @ x = b`.

    `assume_a` names a structure as in SciPy, and elements that it implies are not read: "sym" and
    "pos" read the triangle that `lower` names. `b_ndim` says whether `b` holds vectors (1) or
    matrices (2); by default only a `b` with one axis is a vector.
    """
    check_option("solve", "assume_a", assume_a.lower(), _STRUCTURES)
    structure = _STRUCTURES[assume_a.lower()]
    if structure.endswith("triangular"):
        is_lower = structure.startswith("lower")
        return solve_triangular(a, b, trans=int(transposed), lower=is_lower, b_ndim=b_ndim)
    a = as_matrix("solve", a, square=True)
    if structure == "diagonal":
        return solve_system("solve", lambda a, b: b / expand(diagonal(a), [-1]), a, b, b_ndim)
    if structure == "tridiagonal":
        factors = tridiagonal_lu_factor(as_floats(a, b)[0])
        return tridiagonal_lu_solve(factors, b, b_ndim=b_ndim, transposed=transposed)
    if structure == "general":
        return solve_system(
            "solve", partial(_general_solve, transposed=bool(transposed)), a, b, b_ndim
        )
    op = Solve(structure == "positive", bool(transposed))
    return solve_system("solve", op, symmetric(a, lower), b, b_ndim)


def cho_solve(
    c_and_lower: tuple[Any, bool], b: Any, *, check_finite: bool = True, b_ndim: int | None = None
) -> Variable:
    """The `x` with `a @ x = b`, given a Cholesky factor of `a` and whether it is the lower one."""
    factor = as_matrix("cho_solve", c_and_lower[0], square=True)
    return solve_system(
        "cho_solve", _with_cholesky, factor if c_and_lower[1] else factor.mT, b, b_ndim
    )


def pivot_to_permutation(p: Any, inverse: bool = False) -> Variable:
    """For the pivots `p` of `lu_factor(a)`, the vector `P` with `L[P] @ U = a`.

    With `inverse`, `a[P] = L @ U`: the order left by swapping rows `i` and `p[i]` for each `i`.
    """
    swaps = as_indices(p)
    if not swaps.ndim:
        raise ShapeError(
            f"The pivots of an LU factorisation are a vector, but {swaps} is a scalar."
        )
    n = length(swaps, -1)
    message = "The pivot {} names no row; pass the pivots that lu_factor gave"
    swaps = Check(IndexError, message)(swaps, (swaps >= 0) & (swaps < n), swaps)

    def swap(carries: list[Variable], slices: list[Variable]) -> Any:
        (row,), i, j = carries, slices[0], expand(slices[1], [-1])
        return [switch(eq(row, i), j, switch(eq(row, j), i, row))], []

    steps = [iota(n), move(swaps, swaps.ndim - 1, 1, 0)]
    return loop(swap, n, [broadcast(iota(n), lengths(swaps))], steps, reverse=bool(inverse))[0][0]


def lu_solve(
    LU_and_pivots: tuple[Any, Any],
    b: Any,
    trans: bool = False,
    b_ndim: int | None = None,
    check_finite: bool = True,
    overwrite_b: bool = False,
) -> Variable:
    """The `x` with `a @ x = b`, or with `trans` `a.T @ x = b`, given `lu_factor(a)`."""
    packed, swaps = as_matrix("lu_solve", LU_and_pivots[0], square=True), LU_and_pivots[1]
    order = pivot_to_permutation(
        specify_shape(cast(swaps, "int64"), lengths(packed)[:-1]), inverse=True
    )
    return solve_system("lu_solve", lambda a, b: _with_lu(a, order, b, trans), packed, b, b_ndim)


def _inverse(a: Variable) -> Variable:
    return _general_solve(a, identity_like(a))


def inv(a: Any) -> Variable:
    """The inverse. Where it would multiply something, `solve` is faster and more accurate."""
    return _inverse(*as_floats(as_matrix("inv", a, square=True)))


def tensorinv(a: Any, ind: int = 2) -> Variable:
    """The inverse under `tensordot`, where the first `ind` axes of `a` number a matrix's rows."""
    a = as_variable(a)
    if not 0 < ind <= a.ndim:
        raise ShapeError(f"tensorinv needs ind from 1 to the {a.ndim} axes of {a}, not {ind}.")
    rows, columns = lengths(a)[:ind], lengths(a)[ind:]
    return Reshape()(inv(join_dims(join_dims(a, ind), 0, ind)), *columns, *rows)


def tensorsolve(a: Any, b: Any, axes: Sequence[int] | None = None) -> Variable:
    """The `x` with `tensordot(a, x, x.ndim) = b`, after the `axes` of `a` have moved to the end."""
    a, b = as_variable(a), as_variable(b)
    if axes is not None:
        a = moveaxis(a, axes, range(-len(axes), 0))
    b = specify_shape(b, lengths(a)[: b.ndim])
    flat = solve(join_dims(join_dims(a, b.ndim), 0, b.ndim), b.ravel())
    return Reshape()(flat, *lengths(a)[b.ndim :])


def pinv(x: Any, hermitian: bool = False) -> Variable:
    """The pseudo-inverse. Singular values within rounding of zero count as zero.

    If `hermitian`, only the lower triangle is read.
    """
    a = float_matrix("pinv", x, square=hermitian)
    return Pinv()(symmetric(a, lower=True) if hermitian else a)


def _signed_pivots(a: Variable) -> Variable:
    """Numbers whose product is the determinant."""
    packed, swaps, _ = LU()(a)
    pivots = diagonal(packed)
    return switch(neq(swaps, iota(length(swaps, -1))), -pivots, pivots)


@dataclass(frozen=True, eq=False, repr=False)
class Det(Composite):
    core = 2

    def expand(self, a: Variable) -> Variable:
        return reduce("mul", _signed_pivots(a), [-1])

    def vjp(self, cotangent: Variable, out: Variable, a: Variable) -> Cotangents:
        return [expand(cotangent * out, [-2, -1]) * _inverse(a).mT]


@dataclass(frozen=True, eq=False, repr=False)
class SLogDet(Composite):
    core = 2

    def expand(self, a: Variable) -> list[Variable]:
        pivots = _signed_pivots(a)
        return [reduce("mul", sign(pivots), [-1]), reduce("add", log(abs(pivots)), [-1])]

    def vjp(self, cotangents: Cotangents, outputs: list[Variable], a: Variable) -> Cotangents:
        return [None if cotangents[1] is None else expand(cotangents[1], [-2, -1]) * _inverse(a).mT]


def det(a: Any) -> Variable:
    """The determinant. Those of large matrices overflow or underflow: see `slogdet`."""
    return Det()(float_matrix("det", a, square=True))


def slogdet(x: Any) -> tuple[Variable, Variable]:
    """The sign of the determinant and the logarithm of its size: 0 and `-inf` if singular."""
    direction, log_size = SLogDet()(float_matrix("slogdet", x, square=True))
    return direction, log_size
