"""Convolutions."""

from typing import Any

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops.elemwise import cast
from tensorlib.ops.products import Convolve
from tensorlib.ops.scalar import abs, minimum
from tensorlib.ops.shape import length


def convolve1d(in1: Any, in2: Any, mode: str = "full") -> Variable:
    """The convolution along the last axes, as `scipy.signal.convolve`. Other axes broadcast.

    `mode` is "full", "valid" (where either may be the longer) or "same" (as long as `in1`).
    """
    x, kernel = as_variable(in1), as_variable(in2)
    if not (x.ndim and kernel.ndim):
        raise ShapeError(f"convolve1d cannot take a scalar, as one of {x} and {kernel} is.")
    n, lags = length(x, -1), length(kernel, -1)
    if mode == "full":
        window = 0, n + lags - 1
    elif mode == "valid":
        window = minimum(n, lags) - 1, abs(n - lags) + 1
    elif mode == "same":
        window = (lags - 1) // 2, n
    else:
        raise ValueError(f"The mode of convolve1d is 'full', 'valid' or 'same', not {mode!r}.")
    dtype = dtypes.promote(x.dtype, kernel.dtype)
    working = "int64" if dtype == "bool" else dtype
    return cast(Convolve()(cast(x, working), cast(kernel, working), *window), dtype)
