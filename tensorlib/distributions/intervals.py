"""The probability of an interval, accurate even where the CDF hardly changes across it."""

import math

import numpy as np

from tensorlib import tensor as pt
from tensorlib.distributions.base import Distribution
from tensorlib.distributions.numerics import LOG_2, LOG_SQRT_2PI, gauss_legendre, log_difference
from tensorlib.distributions.real_line import Normal
from tensorlib.graph.basic import Variable as V
from tensorlib.ops.control import IfElse
from tensorlib.ops.shape import retype
from tensorlib.tensor import switch


def log_probability_between(dist: Distribution, lower: V, upper: V) -> V:
    """The log-probability of `lower < x <= upper`."""
    if type(dist) is Normal:
        return _log_normal_probability(lower, upper, *dist.arguments)
    # The probability is a difference of two tails, on whichever side cancels less.
    below = dist.tail(lower)
    is_low = below < -LOG_2
    larger = switch(is_low, dist.tail(upper), dist.tail(lower, upper=True))
    smaller = switch(is_low, below, dist.tail(upper, upper=True))
    difference = log_difference(larger, smaller)
    if not (dist.log_density or dist.parts):
        return difference
    eps = float(np.finfo(difference.dtype).eps)
    cancels = (larger - smaller < eps**0.25) & (lower < upper)
    total = _log_total_density(dist, lower, upper)
    # Quadrature may miss a narrow peak, so it only settles the digits that the difference lost.
    disagreement = abs(pt.exp(total - larger) - pt.exp(difference - larger))
    agrees = disagreement < 1000 * eps * (1 + abs(larger))
    settled = retype(switch(cancels & agrees, total, difference), difference.type.shape)
    return IfElse()(cancels.any(), settled.astype(difference.dtype), difference)


def _log_total_density(dist: Distribution, lower: V, upper: V) -> V:
    """The log of the density's integral by quadrature, or of its sum over the first 40 counts."""
    # The points run along a new first axis, which the parameters' own axes cannot meet.
    ndim = max(lower.ndim, upper.ndim, len(dist.batch_shape))
    nodes, log_weights = (x.reshape(-1, *[1] * ndim).astype(upper.dtype) for x in gauss_legendre())
    if dist.support.integer:
        counts = pt.floor(lower) + np.ones_like(nodes).cumsum(axis=0)
        return pt.logsumexp(switch(counts <= upper, dist.density(counts), -math.inf), axis=0)
    width = upper - lower
    return pt.log(width) + pt.logsumexp(dist.density(lower + width * nodes) + log_weights, axis=0)


def _log_normal_probability(lower: V, upper: V, mu: V, sigma: V) -> V:
    """By symmetry two lower tails suffice, and a narrow interval has a short series."""
    is_high = lower - mu > mu - upper
    standard = Normal()
    first, last = switch(is_high, mu - upper, lower - mu), switch(is_high, mu - lower, upper - mu)
    wide = log_difference(standard.tail(last / sigma), standard.tail(first / sigma))
    # The density's Taylor series about the middle, integrated. The next term is below 1e-14.
    width, middle = (upper - lower) / sigma, (first + last) / (2 * sigma)
    w2, m2 = width**2, middle**2
    correction = w2 * ((m2 - 1) / 24 + w2 * (m2 * (m2 - 6) + 3) / 1920)
    narrow = pt.log(width * (1 + correction)) - m2 / 2 - LOG_SQRT_2PI
    return switch((width > 0) & (w2 * (1 + m2) < 4e-4), narrow, wide)
