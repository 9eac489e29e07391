"""Products of vectors, matrices and tensors."""

import math
from collections.abc import Sequence
from typing import Any

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops.elemwise import cast
from tensorlib.ops.products import MatMul
from tensorlib.ops.shape import Reshape, drop, expand, full, length, lengths, shuffle
from tensorlib.tensor.reductions import dtype_of_mean, sum
from tensorlib.tensor.shape import atleast_2d, concatenate, normalize_axes, ravel, specify_shape

__all__ = [
    "cov", "dense_dot", "dot", "inner", "matmul", "matvec", "outer", "tensordot", "vecdot",
    "vecmat",
]  # fmt: skip


def matmul(x1: Any, x2: Any, dtype: Any = None) -> Variable:
    """The matrix product over the last axes, where a vector counts as a row or a column."""
    a, b = as_variable(x1), as_variable(x2)
    if not (a.ndim and b.ndim):
        raise ShapeError(f"matmul cannot take a scalar, as one of {a} and {b} is: use `*`.")
    common = dtypes.promote(a.dtype, b.dtype)
    left, right = (cast(x, "int64" if common == "bool" else common) for x in (a, b))
    left = expand(left, [0]) if a.ndim == 1 else left
    right = expand(right, [1]) if b.ndim == 1 else right
    added = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1]
    return cast(drop(MatMul()(left, right), added), dtype or common)


def dot(a: Any, b: Any) -> Variable:
    """NumPy's `dot`: the last axis of `a` against the last but one of `b`."""
    a, b = as_variable(a), as_variable(b)
    if not (a.ndim and b.ndim):
        return a * b
    if b.ndim <= 2 or a.ndim == 1:
        return matmul(a, b)
    return drop(matmul(expand(a, range(a.ndim - 1, a.ndim + b.ndim - 2)), b), [-2])


dense_dot = dot


def outer(x: Any, y: Any) -> Variable:
    """The product of every element of `x` with every element of `y`, as a matrix."""
    return expand(ravel(x), [1]) * ravel(y)


def inner(a: Any, b: Any) -> Variable:
    """The sum of products over the last axes."""
    a, b = as_variable(a), as_variable(b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def matvec(x1: Any, x2: Any, dtype: Any = None) -> Variable:
    """Matrices times vectors, whose leading axes broadcast."""
    return drop(matmul(x1, expand(as_variable(x2), [-1]), dtype), [-1])


def vecmat(x1: Any, x2: Any, dtype: Any = None) -> Variable:
    """Vectors times matrices, whose leading axes broadcast."""
    return drop(matmul(expand(as_variable(x1), [-2]), x2, dtype), [-2])


def vecdot(x1: Any, x2: Any, dtype: Any = None) -> Variable:
    """The dot products of vectors, whose leading axes broadcast."""
    return drop(vecmat(x1, expand(as_variable(x2), [-1]), dtype), [-1])


def contract(a: Variable, b: Variable, batch: int, summed: int) -> Variable:
    """One matrix product of `a`, with axes (batch, own, summed), and `b`, (batch, summed, own)."""
    split = batch + summed
    left: list[Any] = lengths(a)
    # Reshaping would hide lengths that differ but have the same product.
    expected = [None] * batch + left[a.ndim - summed :] + [None] * (b.ndim - split)
    b = specify_shape(b, expected) if summed > 1 else b
    right: list[Any] = lengths(b)
    rows, columns = left[batch : a.ndim - summed], right[split:]
    if summed == 1 and len(rows) <= 1 and len(columns) <= 1:  # Views fuse, and a reshape does not.
        product = matmul(a if rows else expand(a, [-2]), b if columns else expand(b, [-1]))
        return drop(product, [axis for axis, own in ((-2, rows), (-1, columns)) if not own])
    if (len(rows), summed) != (1, 1):
        a = Reshape()(a, *left[:batch], math.prod(rows), math.prod(left[a.ndim - summed :]))
    if (summed, len(columns)) != (1, 1):
        b = Reshape()(b, *right[:batch], math.prod(right[batch:split]), math.prod(columns))
    result = matmul(a, b)
    if len(rows) == len(columns) == 1:
        return result
    return Reshape()(result, *lengths(result)[:batch], *rows, *columns)


def tensordot(a: Any, b: Any, axes: int | Sequence[Any] = 2) -> Variable:
    """The sum of products over paired axes, or over the last `axes` of `a` and first of `b`."""
    a, b = as_variable(a), as_variable(b)
    pairs = axes if isinstance(axes, Sequence) else (range(-axes, 0), range(axes))
    ours, theirs = normalize_axes(a, pairs[0]), normalize_axes(b, pairs[1])
    if len(ours) != len(theirs):
        raise ShapeError(f"The axes {axes} of {a} and {b} do not pair up.")
    a = shuffle(a, [*(axis for axis in range(a.ndim) if axis not in ours), *ours])
    b = shuffle(b, [*theirs, *(axis for axis in range(b.ndim) if axis not in theirs)])
    return contract(a, b, 0, len(ours))


def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
) -> Variable:
    """The covariance matrix of the rows of `m` and `y`, or of their columns, as in NumPy."""
    parts = [as_variable(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in parts):
        raise ShapeError(f"cov takes vectors and matrices, not {parts}.")
    data = concatenate([atleast_2d(x if rowvar else x.T) for x in parts])
    weights = full([length(data, 1)], 1, dtype_of_mean(data))
    for given in (fweights, aweights):
        weights = weights if given is None else weights * given
    total = sum(weights)
    centred = data - expand(matmul(data, weights), [1]) / total
    lost = 1 if aweights is None else sum(weights * aweights) / total
    freedom = total - ((0 if bias else 1) if ddof is None else ddof) * lost
    return (matmul(centred * weights, centred.T) / freedom.clip(0)).squeeze()
