"""Linear algebra over named dims. All other dims are a batch."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tensorlib import linalg
from tensorlib.xtensor.alignment import along_core_dims
from tensorlib.xtensor.type import XTensorVariable, as_dims, as_xtensor

__all__ = ["cholesky", "solve"]


def cholesky(
    x: Any, lower: bool = True, *, check_finite: bool = True, dims: Sequence[str]
) -> XTensorVariable:
    """The Cholesky factor of the matrices whose rows and columns are the two `dims`."""
    core = as_dims(dims, 2, "a matrix")
    return along_core_dims(partial(linalg.cholesky, lower=lower), [x], [core], core)


def solve(
    a: Any,
    b: Any,
    dims: Sequence[str],
    assume_a: str = "gen",
    lower: bool = False,
    check_finite: bool = True,
) -> XTensorVariable:
    """`linalg.solve`, where `dims` are the two of `a` and, if `b` holds matrices, its other one.

    As in PyTensor, the rows of `a` are the dim that `b` lacks, and the result has that dim.
    """
    a, b, dims = as_xtensor(a), as_xtensor(b), as_dims(dims)
    rows = [dim for dim in dims if dim in a.dims and dim not in b.dims]
    columns = [dim for dim in dims if dim in a.dims and dim in b.dims]
    others = [dim for dim in dims if dim not in a.dims]
    if len(rows) != 1 or len(columns) != 1 or len(others) > 1:
        raise ValueError(
            f"solve needs a dim of {a} alone, one that it shares with {b}, and perhaps one of the "
            f"latter alone. They have {a.dims} and {b.dims}, so dims={dims} will not do."
        )
    function = partial(linalg.solve, assume_a=assume_a, lower=lower, b_ndim=1 + len(others))
    cores = [(*rows, *columns), (*columns, *others)]
    return along_core_dims(function, [a, b], cores, (*rows, *others))
