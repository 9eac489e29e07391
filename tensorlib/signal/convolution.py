"""Convolutions."""

from typing import Any

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops.elemwise import cast
from tensorlib.ops.products import Convolve
from tensorlib.ops.scalar import abs, minimum, switch
from tensorlib.ops.shape import Length, expand, iota, length
from tensorlib.tensor.arguments import check_option
from tensorlib.tensor.pad import pad

_PAD_MODES = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}


def _operands(in1: Any, in2: Any, ndim: int) -> tuple[Variable, Variable, str]:
    """Both in one numeric dtype, and the dtype of the result."""
    x, kernel = as_variable(in1), as_variable(in2)
    if min(x.ndim, kernel.ndim) < ndim:
        raise ShapeError(
            f"convolve{ndim}d needs {ndim} or more axes, but {x} has shape {x.type.shape} and "
            f"{kernel} has shape {kernel.type.shape}."
        )
    dtype = dtypes.promote(x.dtype, kernel.dtype)
    working = "int64" if dtype == "bool" else dtype
    return cast(x, working), cast(kernel, working), dtype


def _window(mode: Any, n: Length, lags: Length) -> tuple[Length, Length]:
    """The start and the length of the part of the full convolution that `mode` keeps."""
    if isinstance(mode, Variable | bool) and as_variable(mode).type == as_variable(True).type:
        full, valid = _window("full", n, lags), _window("valid", n, lags)
        return switch(mode, full[0], valid[0]), switch(mode, full[1], valid[1])
    if mode == "full":
        return 0, n + lags - 1
    if mode == "valid":
        return minimum(n, lags) - 1, abs(n - lags) + 1
    if mode == "same":
        return (lags - 1) // 2, n
    raise ValueError(
        f"The mode of a convolution is 'full', 'valid', 'same' or a boolean scalar, not {mode!r}."
    )


def convolve1d(in1: Any, in2: Any, mode: Any = "full") -> Variable:
    """The convolution along the last axes, as `scipy.signal.convolve`. Other axes broadcast.

    `mode` is "full", "valid" (where either may be the longer) or "same" (as long as `in1`). A
    boolean scalar variable chooses at run time: "full" if it is true, and otherwise "valid".

    Numba and C modes use an FFT for long kernels. Each result is then within 1e-11 of the sum of
    its terms' sizes, and NaN or an infinity reaches only the results that it is a term of.
    """
    x, kernel, dtype = _operands(in1, in2, 1)
    return cast(Convolve()(x, kernel, *_window(mode, length(x, -1), length(kernel, -1))), dtype)


def convolve2d(
    in1: Any,
    in2: Any,
    mode: Any = "full",
    boundary: str = "fill",
    fillvalue: Any = 0,
    method: str = "auto",
) -> Variable:
    """The convolution over the last two axes, as `scipy.signal.convolve2d`. Others broadcast.

    `mode` is as in `convolve1d`. Beyond its edges `in1` is `fillvalue`, or `boundary` has it "wrap"
    around or be mirrored ("symm"). Whatever `method` is, it sums one `convolve1d` for each row of
    the kernel.
    """
    x, kernel, dtype = _operands(in1, in2, 2)
    check_option("convolve2d", "boundary", boundary, _PAD_MODES)
    check_option("convolve2d", "method", method, ["auto", "direct", "fft"])
    height, width = length(kernel, -2), length(kernel, -1)
    top, rows = _window(mode, length(x, -2), height)
    left, columns = _window(mode, length(x, -1), width)
    margins = [(0, 0)] * (x.ndim - 2) + [(height - 1,) * 2, (width - 1,) * 2]
    filling = fillvalue if boundary == "fill" else None
    padded = pad(x, margins, _PAD_MODES[boundary], constant_values=filling)
    if mode != "full" and mode != "same":
        # A valid window reaches past `in1` only if `in2` is the larger, and then it must see zeros.
        padded = switch(mode != "valid" and mode, padded, pad(x, margins))
    # Each row of the result sums one convolution for each row of the kernel.
    sources = padded[..., top + height - 1 + iota(rows, 1) - iota(height), :]
    terms = Convolve()(sources, expand(kernel, [-3]), left + width - 1, columns)
    return cast(terms.sum(-2), dtype)
