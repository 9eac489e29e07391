"""Quantiles of any univariate distribution, found from its tail probabilities."""

import math
from typing import Any, Protocol

from tensorlib import tensor as pt
from tensorlib.distributions.constraints import Range
from tensorlib.distributions.numerics import as_float
from tensorlib.distributions.transforms import Transform, logodds
from tensorlib.graph.basic import Variable
from tensorlib.ops.composite import StopGradient
from tensorlib.ops.scan import loop

_MAX_HALVINGS = 64
# How near in log-probability bisection gets to a continuous quantile.
_CLOSE = 1e-5


class Univariate(Protocol):
    """What this module uses of a `Distribution`, which documents each member."""

    @property
    def bounds(self) -> Range: ...

    def density(self, x: Variable) -> Variable: ...

    def tail(self, x: Variable, upper: bool = False) -> Variable: ...

    def inverse_of_tails(self, log_below: Variable, log_above: Variable) -> Variable: ...

    def short_of(self, x: Variable) -> Variable: ...

    def per_element(self, result: Any, x: Variable) -> Variable: ...


class QuantileTransform(Transform):
    """For a continuous distribution with point masses: the coordinate is the logit of its CDF.

    A whole stretch of coordinates maps to each point mass, so a sampler visits it as often as it
    should. No Jacobian exists there. `log_jac_det` is the term that turns the distribution's own
    log-density into that of the coordinate, which is standard logistic.
    """

    def __init__(self, dist: Univariate) -> None:
        self.dist = dist

    def forward(self, x: Any) -> Variable:
        x, dist = as_float(x), self.dist
        before = dist.short_of(x)  # A point mass goes to the middle of its stretch.
        below = pt.logaddexp(dist.tail(before), dist.tail(x))
        return below - pt.logaddexp(dist.tail(before, upper=True), dist.tail(x, upper=True))

    def backward(self, y: Any) -> Variable:
        y = as_float(y)
        return self.dist.inverse_of_tails(-pt.softplus(-y), -pt.softplus(y))

    def log_jac_det(self, y: Any) -> Variable:
        return logodds.log_jac_det(y) - self.dist.density(self.backward(y))


def solve_quantile(dist: Univariate, log_below: Variable, log_above: Variable) -> Variable:
    """The least value with these log-probabilities at or below it, and above it.

    The smaller of the two is the one solved for, which keeps both tails accurate.
    """
    in_lower_tail, bounds = log_below <= log_above, dist.bounds

    def excess(x: Variable) -> tuple[Variable, Variable]:
        """A function that rises through zero at the quantile, and the tail that it is read from."""
        tail = pt.switch(in_lower_tail, dist.tail(x), dist.tail(x, upper=True))
        return pt.switch(in_lower_tail, tail - log_below, log_above - tail), tail

    def halve(carries: list[Variable], _: Any) -> tuple[list[Variable], list[Variable]]:
        high, step, is_found = carries
        x = _spread(high - step, bounds)
        gap, _ = excess(x)
        # A probability that a step of the CDF meets exactly may have been rounded past it.
        moves = (gap >= (-1e-13 if bounds.integer else 0)) & ~is_found
        high = pt.switch(moves, high - step, high)
        if bounds.integer:
            is_found |= _spread(high, bounds) - _spread(high - step, bounds) <= 1
        else:
            is_found |= moves & (gap < _CLOSE)
        return [high, step / 2, is_found], [is_found.all()]

    # The two sinh in `_spread` take this to just within the range of the integers or the floats.
    reach = pt.constant(4.4 if bounds.integer else 7.25, dtype="float64")
    high = dist.per_element(reach, in_lower_tail)
    starts = [high, reach, pt.zeros_like(high, dtype="bool")]
    (high, *_), _ = loop(halve, _MAX_HALVINGS, starts, stops=True, histories=False)
    x = _spread(StopGradient()(high), bounds)
    if not bounds.integer:
        # Two of Newton's steps finish the root, and give it exact derivatives up to the third.
        for _ in range(2):
            gap, tail = excess(x)
            step = gap * pt.exp(tail - dist.density(x))
            x = x - pt.switch((abs(gap) < 2 * _CLOSE) & (abs(step) < math.inf), step, 0)
    return x.astype(log_below.dtype)


def _spread(y: Variable, bounds: Range) -> Variable:
    """An increasing map onto `bounds`, along which bisection meets ordinary magnitudes first."""
    y = pt.sinh(y)
    if bounds.integer:
        return pt.floor(pt.sinh(y))
    lower, upper = (pt.cast(bound, y.dtype) for bound in (bounds.lower, bounds.upper))
    one_sided = pt.switch(pt.isinf(upper), pt.sinh(y), upper - pt.exp(-y))
    two_sided = pt.switch(pt.isinf(upper), pt.exp(y), (upper - lower) * pt.sigmoid(y))
    return pt.switch(pt.isinf(lower), one_sided, lower + two_sided)
