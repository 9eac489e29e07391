"""Adstock: how the effect of spending carries over to other periods.

The conventions are those of PyMC-Marketing. Each function convolves `x` along `axis` with `l_max`
weights, which sum to one if `normalize`. The parameters broadcast against the other axes of `x`,
and axes that they add come first. `mode` puts the weights "After" the spending, "Before" it, or
around it ("Overlap").
"""

from typing import Any

from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops.elemwise import cast
from tensorlib.ops.indexing import window
from tensorlib.ops.scalar import eq, exp, log, switch
from tensorlib.ops.shape import expand, iota, length
from tensorlib.signal.convolution import convolve1d
from tensorlib.signal.parameters import checked, in_one_float
from tensorlib.tensor.arguments import check_option, require
from tensorlib.tensor.shape import as_length, moveaxis, normalize_axis


def _prepared(x: Any, l_max: Any, *parameters: Any) -> list[Variable]:
    """`x`, the lags and the parameters in one float dtype."""
    x, *values = in_one_float(as_variable(x), *parameters)
    count = as_length(l_max)
    count = require(
        count, count >= 1, ValueError, "Adstock needs l_max of at least 1, not {}.", count
    )
    return [x, cast(iota(count), x.dtype), *values]


def _per_lag(value: Variable, ok: Variable, requirement: str) -> Variable:
    """The checked parameter, with a last axis for the lags."""
    return expand(checked(value, ok, f"Adstock's {requirement}"), [-1])


def _retention(alpha: Variable) -> Variable:
    return _per_lag(alpha, (alpha >= 0) & (alpha <= 1), "alpha must lie between 0 and 1")


def _carry_over(x: Variable, weights: Variable, normalize: bool, axis: int, mode: str) -> Variable:
    lags = length(weights, -1)
    starts = {"After": 0, "Before": lags - 1, "Overlap": (lags - 1) // 2}
    check_option("Adstock", "mode", mode, starts)
    if normalize:
        weights = weights / weights.sum(-1, keepdims=True)
    axis = normalize_axis(x, axis) - x.ndim
    full = convolve1d(moveaxis(x, axis, -1), weights)
    return moveaxis(window(full, -1, starts[mode], length(x, axis)), -1, axis)


def geometric_adstock(
    x: Any,
    alpha: Any = 0.0,
    l_max: Any = 12,
    normalize: bool = False,
    axis: int = 0,
    mode: str = "After",
) -> Variable:
    """Carry-over with the weights `alpha ** lag`, for a retention `alpha` between 0 and 1."""
    x, lags, alpha = _prepared(x, l_max, alpha)
    return _carry_over(x, _retention(alpha) ** lags, normalize, axis, mode)


def delayed_adstock(
    x: Any,
    alpha: Any = 0.0,
    theta: Any = 0,
    l_max: Any = 12,
    normalize: bool = False,
    axis: int = 0,
    mode: str = "After",
) -> Variable:
    """Carry-over with the weights `alpha ** (lag - theta) ** 2`, which peak at lag `theta`."""
    x, lags, alpha, theta = _prepared(x, l_max, alpha, theta)
    exponents = (lags - expand(theta, [-1])) ** 2
    if normalize:  # A largest weight of 1 keeps their sum from vanishing along with `alpha`.
        exponents -= exponents.min(-1, keepdims=True)
    return _carry_over(x, _retention(alpha) ** exponents, normalize, axis, mode)


def weibull_adstock(
    x: Any,
    lam: Any = 1,
    k: Any = 1,
    l_max: Any = 12,
    axis: int = 0,
    mode: str = "After",
    type: str = "PDF",
    normalize: bool = False,
) -> Variable:
    """Carry-over shaped by the Weibull distribution of scale `lam` and shape `k`.

    With `type` "PDF", the weights are its density at `lag + 1`, rescaled to span 0 to 1. With
    "CDF", they are 1 and then the running product of its survival function at 1, 2 and so on.
    """
    check_option("weibull_adstock", "type", type, ["PDF", "CDF"])
    x, lags, lam, k = _prepared(x, l_max, lam, k)
    lam = _per_lag(lam, lam > 0, "lam must be positive")
    k = _per_lag(k, k > 0, "k must be positive")
    if type == "PDF":
        log_time = log((lags + 1) / lam)
        # Rescaling removes any constant factor, so the peak can be 1 and never underflow.
        log_density = (k - 1) * log_time - exp(k * log_time)
        density = exp(log_density - log_density.max(-1, keepdims=True))
        least = density.min(-1, keepdims=True)
        weights = switch(eq(least, 1), 1, (density - least) / (1 - least))
    else:
        weights = exp(-switch(eq(lags, 0), 0, (lags / lam) ** k).cumsum(-1))
    return _carry_over(x, weights, normalize, axis, mode)
