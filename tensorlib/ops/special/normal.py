"""The error function and its relatives, and the quantiles of the normal and the logistic."""

from math import pi, sqrt
from typing import Any

from tensorlib.graph.basic import Variable
from tensorlib.ops.scalar import absorbing_mul, exp, switch
from tensorlib.ops.special.formula import polynomial, scipy_row

_ERF_SLOPE = 2 / sqrt(pi)


def _erfcx_partials(out: Variable, x: Variable) -> list[Any]:
    """The exact form cancels for large `x`, where the asymptotic series is good to 1e-14."""
    inverse = 1 / (2 * x * x)
    far = -_ERF_SLOPE * inverse * polynomial(inverse, (1, -3, 15, -105, 945, -10395))
    return [switch(x > 30, far, 2 * x * out - _ERF_SLOPE)]


def _log_ndtr_slope(x: Variable, log_p: Variable) -> Variable:
    """The density over the distribution function, both of which underflow on the left."""
    right = exp(-x * x / 2 - log_p) / sqrt(2 * pi)
    return switch(x > 0, right, sqrt(2 / pi) / erfcx(-x / sqrt(2)))


def _owens_t_partials(out: Variable, h: Variable, a: Variable) -> list[Any]:
    spread = 1 + a * a
    in_h = -exp(-h * h / 2) * erf(absorbing_mul(h, a) / sqrt(2)) / sqrt(8 * pi)
    return [in_h, exp(-absorbing_mul(h * h, spread) / 2) / (2 * pi * spread)]


erf = scipy_row("erf", 1, lambda out, x: [_ERF_SLOPE * exp(-x * x)])
erfc = scipy_row("erfc", 1, lambda out, x: [-_ERF_SLOPE * exp(-x * x)])
erfcx = scipy_row("erfcx", 1, _erfcx_partials)
erfinv = scipy_row("erfinv", 1, lambda out, x: [exp(out * out) / _ERF_SLOPE])
erfcinv = scipy_row("erfcinv", 1, lambda out, x: [exp(out * out) / -_ERF_SLOPE])
log_ndtr = scipy_row("log_ndtr", 1, lambda out, x: [_log_ndtr_slope(x, out)])
ndtri_exp = scipy_row("ndtri_exp", 1, lambda out, log_p: [1 / _log_ndtr_slope(out, log_p)])
owens_t = scipy_row("owens_t", 2, _owens_t_partials)
logit = scipy_row("logit", 1, lambda out, p: [1 / (p * (1 - p))])
