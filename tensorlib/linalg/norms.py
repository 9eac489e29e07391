"""Norms of vectors and matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable
from tensorlib.linalg.decompositions import svd
from tensorlib.linalg.matrices import as_floats
from tensorlib.ops.elemwise import cast
from tensorlib.ops.reduce import greatest, reduce
from tensorlib.ops.scalar import abs, eq, maximum, neq, sqrt, switch
from tensorlib.ops.shape import expand, shuffle
from tensorlib.tensor.arguments import check_option
from tensorlib.tensor.shape import normalize_axes


def _vector_norm(x: Variable, order: float, axes: Sequence[int]) -> Variable:
    x = abs(x) if x.dtype.startswith("complex") else x
    if order == np.inf:
        return maximum(greatest(abs(x), axes), 0)
    if order == -np.inf:
        return reduce("minimum", abs(x), axes)
    if order in (0, 1):
        return reduce("add", abs(x) if order else cast(neq(x, 0), x.dtype), axes)
    power = np.array(order, x.dtype)
    total = reduce("add", x * x if order == 2 else abs(x) ** power, axes)
    # Like `abs`, a norm gets the gradient 0 at the origin.
    return switch(
        eq(total, 0) & (order > 0), 0, sqrt(total) if order == 2 else total ** (1 / power)
    )


def _matrix_norm(a: Variable, order: Any) -> Variable:
    check_option(
        "norm of a matrix", "ord", order, ["fro", "f", "nuc", 1, -1, 2, -2, np.inf, -np.inf]
    )
    if order in ("fro", "f"):
        return _vector_norm(a, 2, [-2, -1])
    if order in ("nuc", 2, -2):
        sizes = svd(a, compute_uv=False)
    else:
        sizes = _vector_norm(a, 1, [-2 if order in (1, -1) else -1])
    return _vector_norm(sizes, 1 if order == "nuc" else order * np.inf, [-1])


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Variable:
    """The norm of order `ord` of the vectors along one axis, or of the matrices along two.

    By default it is the Euclidean or Frobenius norm, over the last two axes or the only one.
    """
    (x,) = as_floats(x)
    axes = normalize_axes(x, tuple(range(x.ndim))[-2:] if axis is None else axis)
    if len(axes) > 2:
        raise ShapeError(f"norm takes one axis or two, not axis={axis}.")
    ord = float(ord) if ord in ("inf", "-inf") else ord
    if ord is None:
        result = _vector_norm(x, 2, axes)
    elif len(axes) == 2:
        others = [each for each in range(x.ndim) if each not in axes]
        result = _matrix_norm(shuffle(x, [*others, *axes]), ord)
    elif isinstance(ord, str):
        raise ValueError(f"The norm of a vector cannot take ord={ord!r}: use a number.")
    else:
        result = _vector_norm(x, ord, axes)
    return expand(result, axes) if keepdims else result
