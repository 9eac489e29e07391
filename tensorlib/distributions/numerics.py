"""Pieces of arithmetic that the families share."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlib import dtypes
from tensorlib import tensor as pt
from tensorlib.graph.basic import Call, Constant, Variable, as_variable, constant
from tensorlib.graph.subgraph import Graph
from tensorlib.graph.traversal import ancestors, is_constant
from tensorlib.ops import scalar as s
from tensorlib.ops.composite import Softmax, StopGradient
from tensorlib.ops.elemwise import Cast
from tensorlib.ops.indexing import Gather, Slice
from tensorlib.ops.scalar import absorbing_mul
from tensorlib.ops.shape import Broadcast, Concat, DimShuffle, Retype, iota, length
from tensorlib.settings import config
from tensorlib.tensor.special import gammaln, i0e, log_betainc

LOG_2 = math.log(2)
LOG_PI = math.log(math.pi)
LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def as_float(x: Any) -> Variable:
    """`x` as a variable, with integers and booleans converted to `config.floatX`."""
    x = as_variable(x)
    if x.dtype in dtypes.FLOATS:
        return x
    return constant(x, dtype=config.floatX) if isinstance(x, Constant) else x.astype(config.floatX)


def widened(x: Any) -> Variable:
    """`x` as a float variable with at least the precision of `config.floatX`.

    Terms of data alone, such as `gammaln(count + 1)`, would otherwise keep the data's precision.
    """
    x = as_float(x)
    return x.astype(dtypes.promote(x.dtype, config.floatX))


def as_stored(x: Variable) -> Variable:
    """`x` as it was before `widened`."""
    is_widened = x.op == Cast("float64") and x.args[0].dtype == "float32"
    return x.args[0] if is_widened else x


def rounding_unit(x: Variable) -> float:
    """The machine epsilon of the least precise float that `x` is computed from."""
    return max(float(np.finfo(y.dtype).eps) for y in ancestors([x]) if y.dtype in dtypes.FLOATS)


def last_length(x: Variable) -> Variable:
    """The length of the last axis, in the dtype of `x`."""
    return pt.cast(length(x, -1), x.dtype)


def constant_value(x: Variable) -> np.ndarray | None:
    """The value of `x`, if constants alone decide it."""
    return Graph([], [x]).evaluate([])[0] if is_constant(x) else None


def look_up(table: Variable, x: Variable) -> Variable:
    """The entry at `x` on the last axis of `table`. For an `x` out of range, any value."""
    if table.ndim == 1:
        return table[pt.clip(x.astype("int64"), 0, length(table, -1) - 1)]
    return pt.switch(pt.eq(x[..., None], iota(length(table, -1))), table, 0).sum(axis=-1)


def times_log(weight: Variable, x: Variable) -> Variable:
    """`weight * log(x)`, which is 0 for a weight of 0, in the form that rewrites stabilise."""
    return absorbing_mul(weight, pt.log(x))


def times_log_complement(weight: Variable, x: Variable) -> Variable:
    """The same for `weight * log(1 - x)`."""
    return absorbing_mul(weight, pt.log1p(-x))


def source_of_elements(x: Variable) -> Variable:
    """The variable whose elements `x` only picks or repeats."""
    while isinstance(x.op, DimShuffle | Gather | Slice | Broadcast | Retype):
        x = x.args[0]
    return x


def is_never_zero(x: Variable) -> bool:
    """Whether `x` is positive by construction, so that its logarithm is safe to differentiate."""
    match source_of_elements(as_stored(x)):
        case Call(s.exp | s.sigmoid | Softmax()):
            return True
        case Call(s.sub, (Constant() as one, p)):
            return one.ndim == 0 and one.data == 1 and source_of_elements(p).op == s.sigmoid
        case Call(Concat(), parts):
            return all(map(is_never_zero, parts))
    return False


def log_flat_at_zero(x: Variable) -> Variable:
    """`log(x)` with no slope at zero, where an infinite one would give NaN even if unused."""
    return pt.log(x if is_never_zero(x) else pt.switch(pt.eq(x, 0), 0, x))


def log_weighted_sum(weights: Variable, log_terms: Variable) -> Variable:
    """`log(sum(weights * exp(log_terms)))` on the last axis, with a slope in weights of zero."""
    if is_never_zero(weights) or isinstance(weights, Constant):
        return pt.logsumexp(pt.log(weights) + log_terms, axis=-1)
    peak = pt.switch(weights > 0, log_terms, -math.inf).max(axis=-1)
    peak = StopGradient()(pt.switch(pt.isinf(peak), 0, peak))
    terms = absorbing_mul(weights, pt.exp(log_terms - peak[..., None]))
    return peak + log_flat_at_zero(terms.sum(axis=-1))


def log_i0e(x: Variable) -> Variable:
    """`log(i0e(x))` for `x >= 0`. At zero, where `i0e` has a corner, the slope is the right one."""
    return pt.log(i0e(x)) - pt.switch(pt.eq(x, 0), x, 0)


def log_difference(log_a: Variable, log_b: Variable) -> Variable:
    """`log(a - b)`, which is -inf where rounding has made `b` the larger."""
    return pt.switch(log_b >= log_a, -math.inf, log_a + pt.log1mexp(log_b - log_a))


def log_one_side(is_tail: Variable, log_tail: Variable) -> Variable:
    """`log_tail` where `is_tail`, and elsewhere the log of the remaining probability."""
    return pt.switch(is_tail, log_tail, pt.log1mexp(log_tail))


def log_exponential_cdf(log_x: Variable) -> Variable:
    """`log(1 - exp(-x))`, finite where `x` itself would underflow."""
    return pt.switch(log_x < -40, log_x, pt.log1mexp(-pt.exp(log_x)))


def magnitude(x: Variable) -> Variable:
    """`abs(x)` with a slope of -1 at zero, for formulas that take `x <= 0` as one branch."""
    return pt.switch(x <= 0, -x, x)


@functools.cache
def gauss_legendre() -> tuple[np.ndarray, np.ndarray]:
    """The nodes, and the logarithms of the weights, for an integral from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(40)
    return (nodes + 1) / 2, np.log(weights / 2)


def log_integral(
    log_integrand: Callable[[Variable], Variable], start: Variable, width: Variable
) -> Variable:
    """The log of the integral from `start` on, by Gauss-Legendre quadrature on a last axis.

    It is good to about 1e-13 for a smooth integrand that falls by up to exp(-45) on the way.
    """
    nodes, log_weights = (x.astype(width.dtype) for x in gauss_legendre())
    points = start[..., None] + width[..., None] * nodes
    return pt.log(width) + pt.logsumexp(log_integrand(points) + log_weights, axis=-1)


def gaussian_reach(distance: Variable) -> Variable:
    """How far beyond `distance` from its mean a standard normal density falls by exp(-45)."""
    return 90 / (pt.sqrt(distance**2 + 90) + distance)


def log_beta_tail(a: Variable, b: Variable, x: Variable, y: Variable, upper: bool) -> Variable:
    """The log-probability of `Beta(a, b)` below or, with `upper`, above `x = 1 - y`.

    Only the smaller tail is computed, so that no result rests on an `x` that has rounded to one.
    """
    is_low = x * (b + 1) <= y * (a + 1)
    a, b, x = (pt.switch(is_low, *pair) for pair in [(a, b), (b, a), (x, y)])
    log_smaller = log_betainc(a, b, x)
    # The log of an empty tail has lost its slope in `x`, which is `b` if `a` is one, or else zero.
    log_larger = pt.switch(pt.eq(x, 0), pt.switch(pt.eq(a, 1), -b * x, 0), pt.log1mexp(log_smaller))
    return pt.switch(is_low ^ upper, log_smaller, log_larger)


def log_choose(n: Variable, k: Variable) -> Variable:
    """The log of the binomial coefficient."""
    return log_rising_ratio(n - k + 1, k) + k * pt.log(n - k + 1) - gammaln(k + 1)


def log_rising_ratio(a: Variable, x: Variable | float) -> Variable:
    """`log(gamma(a + x) / (gamma(a) * a**x))`, which tends to zero as `a` grows."""
    # From 1e4 on, one correction of Stirling's series is good to 1e-14, and the other form is not.
    series = (a + x - 0.5) * pt.log1p(x / a) - x - x / (12 * a * (a + x))
    return pt.switch(a > 1e4, series, gammaln(a + x) - gammaln(a) - x * pt.log(a))
