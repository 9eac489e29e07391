"""What the linear algebra functions share: checking arguments, and parts of batched matrices."""

from typing import Any

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops.control import verbatim
from tensorlib.ops.elemwise import cast
from tensorlib.ops.indexing import Gather
from tensorlib.ops.linalg import offsets, on_diagonal
from tensorlib.ops.reduce import reduce
from tensorlib.ops.scalar import eq, minimum, switch
from tensorlib.ops.shape import Length, iota, length, lengths
from tensorlib.tensor.arguments import require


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


def float_matrix(function: str, a: Any, square: bool = False) -> Variable:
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
