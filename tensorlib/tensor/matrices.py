"""Diagonals and triangles."""

import functools
from typing import Any

import numpy as np

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable, as_variable, constant
from tensorlib.graph.provenance import built_from
from tensorlib.ops.elemwise import cast
from tensorlib.ops.scalar import abs, eq, maximum, minimum, switch
from tensorlib.ops.shape import Length, full, iota, length, lengths
from tensorlib.tensor.indexing import nonzero
from tensorlib.tensor.shape import as_length, moveaxis

__all__ = [
    "diag", "diagonal", "eye", "fill_diagonal", "fill_diagonal_offset", "identity_like", "trace",
    "tri", "tril", "tril_indices", "tril_indices_from", "triu", "triu_indices", "triu_indices_from",
]  # fmt: skip


def _offsets(rows: Any, columns: Any) -> Variable:
    """For each element of a matrix, the diagonal that it lies on."""
    rows = as_length(rows)
    return iota(rows if columns is None else as_length(columns)) - iota(rows, 1)


def _matrix_lengths(x: Variable) -> list[Length]:
    if x.ndim < 2:
        raise ShapeError(f"{x} has shape {x.type.shape}, but must have at least two axes.")
    return lengths(x)[-2:]


def _offsets_in(m: Variable) -> Variable:
    """As in NumPy, a vector stands for the square matrix with that in every row."""
    return _offsets(length(m, 0), None) if m.ndim == 1 else _offsets(*_matrix_lengths(m))


def eye(n: Any, m: Any = None, k: Any = 0, dtype: Any = None) -> Variable:
    """An `n` by `m` matrix with ones on diagonal `k`."""
    return cast(eq(_offsets(n, m), as_length(k)), dtype)


def identity_like(x: Any, dtype: Any = None) -> Variable:
    """`eye` with the shape of the matrix `x`, and by default its dtype."""
    x = as_variable(x)
    n, m = _matrix_lengths(x)
    return built_from(eye(n, m, dtype=dtype or x.dtype), x)


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Variable:
    """An `N` by `M` matrix with ones on and below diagonal `k`."""
    return cast(_offsets(N, M) <= as_length(k), dtype)


def tril(m: Any, k: Any = 0) -> Variable:
    """Matrices with zeros above diagonal `k`."""
    m = as_variable(m)
    return switch(_offsets_in(m) <= as_length(k), m, cast(0, m.dtype))


def triu(m: Any, k: Any = 0) -> Variable:
    """Matrices with zeros below diagonal `k`."""
    m = as_variable(m)
    return switch(_offsets_in(m) >= as_length(k), m, cast(0, m.dtype))


def _triangle_indices(n: Any, k: Any, m: Any, lower: bool) -> tuple[Variable, Variable]:
    sizes = [as_length(x) for x in (n, k, n if m is None else m)]
    known: list[Any] = [as_variable(size).known for size in sizes]
    if None not in known:
        rows, columns = (np.tril_indices if lower else np.triu_indices)(*known)
        return constant(rows), constant(columns)
    offsets = _offsets(n, m)
    return nonzero(offsets <= sizes[1] if lower else offsets >= sizes[1])


def tril_indices(n: Any, k: Any = 0, m: Any = None) -> tuple[Variable, Variable]:
    """The rows and columns of the elements that `tril` keeps in an `n` by `m` matrix."""
    return _triangle_indices(n, k, m, lower=True)


def triu_indices(n: Any, k: Any = 0, m: Any = None) -> tuple[Variable, Variable]:
    """The rows and columns of the elements that `triu` keeps in an `n` by `m` matrix."""
    return _triangle_indices(n, k, m, lower=False)


def tril_indices_from(a: Any, k: Any = 0) -> tuple[Variable, Variable]:
    """`tril_indices` for the shape of `a`."""
    n, m = _matrix_lengths(as_variable(a))
    rows, columns = tril_indices(n, k, m)
    return built_from(rows, a), built_from(columns, a)


def triu_indices_from(a: Any, k: Any = 0) -> tuple[Variable, Variable]:
    """`triu_indices` for the shape of `a`."""
    n, m = _matrix_lengths(as_variable(a))
    rows, columns = triu_indices(n, k, m)
    return built_from(rows, a), built_from(columns, a)


def _diagonal_indices(rows: Length, columns: Length, offset: Any) -> tuple[Variable, Variable]:
    offset = as_length(offset)
    if offset == 0:
        positions = iota(minimum(rows, columns))
        return positions, positions
    top, left = maximum(-offset, 0), maximum(offset, 0)
    positions = iota(maximum(minimum(rows - top, columns - left), 0))
    return top + positions, left + positions


def diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    """The diagonal of two axes, as the last axis. A positive `offset` is above the main one."""
    a = moveaxis(a, (axis1, axis2), (-2, -1))
    return a[(..., *_diagonal_indices(length(a, -2), length(a, -1), offset))]


def trace(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    """The sum of `diagonal`."""
    return diagonal(a, offset, axis1, axis2).sum(-1)


def diag(v: Any, k: Any = 0) -> Variable:
    """Diagonal `k` of a matrix, or the square matrix that has a vector there."""
    v = as_variable(v)
    if v.ndim not in (1, 2):
        raise ShapeError(f"diag takes a vector or a matrix, but {v} has shape {v.type.shape}.")
    if v.ndim == 2:
        return diagonal(v, k)
    if as_length(k) == 0:
        return switch(eye(length(v, 0), dtype="bool"), v, cast(0, v.dtype))
    n = length(v, 0) + abs(as_length(k))
    return fill_diagonal_offset(full([n, n], 0, v.dtype), v, k)


def fill_diagonal(a: Any, val: Any) -> Variable:
    """A copy of `a` with `val` wherever the positions in all axes are equal."""
    a = as_variable(a)
    _matrix_lengths(a)
    return a[(iota(functools.reduce(minimum, lengths(a))),) * a.ndim].set(val)


def fill_diagonal_offset(a: Any, val: Any, offset: Any) -> Variable:
    """A copy of the matrices `a` with `val` on a diagonal."""
    a = as_variable(a)
    rows, columns = _matrix_lengths(a)
    return a[(..., *_diagonal_indices(rows, columns, offset))].set(val)
