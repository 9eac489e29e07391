"""What the linear algebra functions share: checking arguments, and parts of batched matrices."""

from collections.abc import Callable
from typing import Any

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops.compound import UnsupportedValueError
from tensorlib.ops.control import IfElse, verbatim
from tensorlib.ops.elemwise import cast
from tensorlib.ops.indexing import Gather
from tensorlib.ops.linalg import offsets, on_diagonal
from tensorlib.ops.reduce import greatest, reduce
from tensorlib.ops.scalar import abs, eq, minimum, switch
from tensorlib.ops.scan import loop
from tensorlib.ops.shape import (
    Length,
    broadcast,
    common_lengths,
    drop,
    expand,
    iota,
    length,
    lengths,
)
from tensorlib.tensor.arguments import check_option, require


def as_matrix(function: str, a: Any, square: bool = False) -> Variable:
    a = as_variable(a)
    if a.ndim < 2:
        raise ShapeError(f"{function} needs a matrix, but {a} has shape {a.type.shape}.")
    if not square:
        return a
    rows, columns = lengths(a)[-2:]
    message = f"{function} needs a square matrix, but {verbatim(a)} is {{}} by {{}}."
    return require(a, eq(rows, columns), ShapeError, message, rows, columns)


def as_floats(*values: Any) -> list[Variable]:
    """The values in the one float dtype that holds them all."""
    variables = [as_variable(x) for x in values]
    dtype = dtypes.floating(dtypes.promote(*(x.dtype for x in variables)))
    return [cast(x, dtype) for x in variables]


def refuse_complex(function: str, *values: Any) -> None:
    for x in map(as_variable, values):
        if x.dtype in dtypes.COMPLEX:
            raise UnsupportedValueError(
                f"{function} needs real numbers, but {x} is {x.dtype}. A complex matrix acts as "
                "the real one [[re, -im], [im, re]]."
            )


def float_matrix(function: str, a: Any, square: bool = False) -> Variable:
    a = as_variable(a)
    refuse_complex(function, a)
    return as_floats(as_matrix(function, a, square))[0]


def shorter_side(a: Variable) -> Length:
    m, n = length(a, -2), length(a, -1)
    return min(m, n) if isinstance(m, int) and isinstance(n, int) else minimum(m, n)


def identity_like(a: Variable) -> Variable:
    """One identity matrix, to be broadcast against `a`."""
    return cast(on_diagonal(a), a.dtype)


def diagonal(a: Variable) -> Variable:
    """The diagonals of square matrices."""
    return reduce("add", switch(on_diagonal(a), a, 0), [-2])


def symmetric(a: Variable, lower: bool) -> Variable:
    """The symmetric matrices that one triangle of `a` stands for."""
    row, column = offsets(a)
    return switch(row >= column if lower else row <= column, a, a.mT)


def take_rows(a: Variable, order: Variable) -> Variable:
    """The rows of each matrix in the order that a vector gives. Leading axes broadcast."""
    batch = lengths(a)[:-2]
    return Gather()(a, *(iota(n, len(batch) - axis) for axis, n in enumerate(batch)), order)


def one_norm(a: Variable) -> Variable:
    """The largest sum of sizes in a column, with two axes of length 1."""
    sums = reduce("add", abs(a), [-2])
    return expand(greatest(sums, [-1]), [-2, -1])


def with_one_batch(*matrices: Variable) -> list[Variable]:
    """The matrices with their leading axes broadcast against each other."""
    ndim = max(x.ndim for x in matrices)
    padded = [expand(x, range(ndim - x.ndim)) for x in matrices]
    batch = common_lengths(padded, ndim - 2)
    return [broadcast(x, [*batch, *lengths(x)[-2:]]) if batch else x for x in padded]


def iterate_each(
    step: Callable[..., list[Variable]],
    goes_on: Callable[..., Variable],
    starts: list[Variable],
    limit: int,
) -> list[Variable]:
    """Apply `step` to the state of each member of a batch while `goes_on`, at most `limit` times.

    A fixed count, of which most steps are skipped, lets JAX differentiate the loop too.
    """

    def body(state: list[Variable], _: list[Variable]) -> Any:
        flags = goes_on(*state)
        moved = [switch(flags, new, old) for new, old in zip(step(*state), state, strict=True)]
        return IfElse()(reduce("or_", flags), *moved, *state, return_list=True), []

    return loop(body, limit, starts)[0]


def solve_system(
    function: str, solver: Callable[..., Variable], a: Variable, b: Any, b_ndim: int | None
) -> Variable:
    """`solver(a, b)` for float matrices, where `b` may also hold vectors."""
    b = as_variable(b)
    check_option(function, "b_ndim", b_ndim, [None, 1, 2])
    if b.ndim < (b_ndim or 1):
        kind = "a matrix" if b_ndim == 2 else "a vector or a matrix"
        raise ShapeError(f"{function} needs {kind} on the right, but {b} has {b.ndim} axes.")
    holds_matrices = (b_ndim or b.ndim) > 1
    message = (
        f"{function}: the matrix has {{}} rows, but the right-hand side {verbatim(b)} has {{}}."
    )
    rows = length(a, -2), length(b, -2 if holds_matrices else -1)
    a, b = as_floats(a, require(b, eq(*rows), ShapeError, message, *rows))
    if holds_matrices:
        return solver(a, b)
    if a.ndim == 2 and b.ndim > 1:  # Many vectors for one matrix are one system.
        return solver(a, b.mT).mT
    return drop(solver(a, expand(b, [-1])), [-1])
