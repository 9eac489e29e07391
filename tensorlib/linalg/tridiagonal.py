"""Tridiagonal systems in linear time, by elimination with LAPACK's pivots and in its format."""

from collections.abc import Callable, Sequence
from typing import Any

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.linalg.matrices import as_floats, as_matrix, solve_system, with_one_batch
from tensorlib.ops.elemwise import cast
from tensorlib.ops.indexing import window
from tensorlib.ops.scalar import abs, eq, maximum, switch
from tensorlib.ops.scan import loop
from tensorlib.ops.shape import Length, Reshape, concat, expand, full, iota, length, lengths, move
from tensorlib.tensor.matrices import diagonal
from tensorlib.tensor.shape import specify_shape


def _shifted(x: Variable, n: Length, by: int = 0) -> Variable:
    """`n` rows of `x`, moved down `by` places. Zeros stand for the rows that it does not have."""
    zeros = full([*lengths(x)[:-2], 2, length(x, -1)], 0, x.dtype)
    return window(concat([zeros, x, zeros], -2), -2, 2 - by, n)


def _first_row(x: Variable) -> Variable:
    return _shifted(x, 1)[..., 0, :]


def _sweep(
    step: Callable[..., Any], starts: list[Variable], rows: list[Variable], reverse: bool = False
) -> tuple[list[Variable], list[Variable]]:
    """Loop `step(*state, *row)` over rows of matrices. Its results are shaped like the first."""
    sequences = [move(x, x.ndim - 2, 1, 0) for x in rows]
    finals, stacks = loop(
        lambda state, row: step(*state, *row), length(rows[0], -2), starts, sequences, reverse
    )
    # Without a step, a loop does not know the lengths of what it would have given.
    return finals, [move(Reshape()(x, *lengths(sequences[0])), 0, 1, x.ndim - 2) for x in stacks]


def _eliminate(first: Variable, second: Variable, *next_row: Variable) -> Any:
    """Of the row that is left over and the next, the one with the larger head becomes a pivot."""
    swaps = abs(first) < abs(next_row[0])
    pairs = list(zip((first, second, 0), next_row, strict=True))
    pivot = [switch(swaps, new, old) for old, new in pairs]
    other = [switch(swaps, old, new) for old, new in pairs]
    multiple = other[0] / switch(eq(pivot[0], 0), 1, pivot[0])
    return [other[k] - multiple * pivot[k] for k in (1, 2)], [multiple, *pivot, swaps]


def tridiagonal_lu_factor(a: Any) -> tuple[Variable, ...]:
    """`dl, d, du, du2, ipiv`: the LU factors of the middle three diagonals of `a`, as by `gttrf`.

    They are the multipliers of `L`, three diagonals of `U`, and pivots that count from 1.
    """
    (a,) = as_floats(as_matrix("tridiagonal_lu_factor", a, square=True))
    return factorise_diagonals(*(diagonal(a, k, -2, -1) for k in (-1, 0, 1)))


def factorise_diagonals(*diagonals: Variable) -> tuple[Variable, ...]:
    """`tridiagonal_lu_factor`, from the lower, main and upper diagonals of one batch."""
    n = length(diagonals[1], -1)
    below, main, above = (expand(x, [-1]) for x in diagonals)
    rows = [_shifted(below, n), _shifted(main, n, -1), _shifted(above, n, -1)]
    _, columns = _sweep(_eliminate, [_first_row(main), _first_row(above)], rows)
    dl, d, du, du2, swaps = (x[..., 0] for x in columns)
    return dl[..., :-1], d, du[..., :-1], du2[..., :-2], cast(iota(n) + 1 + swaps, "int32")


def _substituted(b: Variable, diagonals: list[Variable], reverse: bool) -> Variable:
    """The solution of a triangular system that has a main diagonal and the two next to it."""

    def step(last: Variable, older: Variable, value: Variable, *weights: Variable) -> Any:
        solved = (value - weights[2] * older - weights[1] * last) / weights[0]
        return [solved, last], [solved]

    zeros = _first_row(b).zeros_like()
    return _sweep(step, [zeros, zeros], [b, *diagonals], reverse)[1][0]


def _forwards(kept: Variable, value: Variable, multiple: Variable, swaps: Variable) -> Any:
    top, other = switch(swaps, value, kept), switch(swaps, kept, value)
    return [other - multiple * top], [top]


def _backwards(kept: Variable, value: Variable, multiple: Variable, swaps: Variable) -> Any:
    reduced = value - multiple * kept
    return [switch(swaps, kept, reduced)], [switch(swaps, reduced, kept)]


def tridiagonal_lu_solve(
    a_diagonals: Sequence[Any], b: Any, *, b_ndim: int | None = None, transposed: bool = False
) -> Variable:
    """The `x` with `a @ x = b`, or if `transposed` `a.T @ x = b`, given `tridiagonal_lu_factor(a)`.

    `b_ndim` is as for `solve`.
    """
    factors = [as_variable(x) for x in a_diagonals]
    if len(factors) != 5 or not all(x.ndim for x in factors):
        raise ShapeError(
            f"tridiagonal_lu_solve needs the five vectors of tridiagonal_lu_factor, not {factors}."
        )
    *factors[:4], b = as_floats(*factors[:4], b)
    n = length(factors[1], -1)
    dl, d, du, du2, pivots = (
        expand(specify_shape(x, [..., maximum(n - fewer, 0)]), [-1])
        for x, fewer in zip(factors, (1, 0, 1, 2, 0), strict=True)
    )
    lower = [_shifted(dl, n), pivots > iota(n, 1) + 1]

    def solver(d: Variable, b: Variable) -> Variable:
        b = with_one_batch(b, d, dl, du, du2, pivots)[0]
        if not transposed:
            _, (halfway,) = _sweep(_forwards, [_first_row(b)], [_shifted(b, n, -1), *lower])
            return _substituted(halfway, [d, _shifted(du, n), _shifted(du2, n)], reverse=True)
        halfway = _substituted(b, [d, _shifted(du, n, 1), _shifted(du2, n, 2)], reverse=False)
        start = _first_row(b).zeros_like()
        (first,), (rest,) = _sweep(_backwards, [start], [halfway, *lower], reverse=True)
        return window(concat([expand(first, [-2]), rest], -2), -2, 0, n)

    batch_ndim = max(x.ndim for x in factors) - 1
    return solve_system("solve", solver, expand(d, range(batch_ndim + 2 - d.ndim)), b, b_ndim)
