"""Products of vectors, matrices and tensors."""

from typing import Any

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops.elemwise import cast
from tensorlib.ops.products import MatMul
from tensorlib.ops.shape import drop, expand


def matmul(x1: Any, x2: Any, dtype: Any = None) -> Variable:
    """The matrix product over the last axes, where a vector counts as a row or a column."""
    a, b = as_variable(x1), as_variable(x2)
    if not (a.ndim and b.ndim):
        raise ShapeError(f"matmul cannot take a scalar, as one of {a} and {b} is: use `*`.")
    common = dtypes.promote(a.dtype, b.dtype)
    left, right = (cast(x, "int64" if common == "bool" else common) for x in (a, b))
    result = MatMul()(expand(left, [0] * (a.ndim == 1)), expand(right, [1] * (b.ndim == 1)))
    return cast(drop(result, [-2] * (a.ndim == 1) + [-1] * (b.ndim == 1)), dtype or common)


def dot(a: Any, b: Any) -> Variable:
    """NumPy's `dot`: the last axis of `a` against the last but one of `b`."""
    a, b = as_variable(a), as_variable(b)
    if not (a.ndim and b.ndim):
        return a * b
    if b.ndim <= 2 or a.ndim == 1:
        return matmul(a, b)
    return drop(matmul(expand(a, range(a.ndim - 1, a.ndim + b.ndim - 2)), b), [-2])
