"""Quantiles of any univariate distribution, found from its tail probabilities."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from tensorlib import tensor as pt
from tensorlib.distributions.constraints import Range
from tensorlib.graph.basic import Variable
from tensorlib.ops.composite import StopGradient
from tensorlib.ops.scan import loop

if TYPE_CHECKING:
    from tensorlib.distributions.base import Distribution

_HALVINGS = 64


def solve_quantile(dist: Distribution, log_below: Variable, log_above: Variable) -> Variable:
    """The least value with these log-probabilities at or below it, and above it.

    The smaller of the two is the one solved for, which keeps both tails accurate.
    """
    in_lower_tail = log_below <= log_above

    def excess(x: Variable) -> tuple[Variable, Variable]:
        """A function that rises through zero at the quantile, and the tail that it is read from."""
        tail = pt.switch(in_lower_tail, dist.tail(x), dist.tail(x, upper=True))
        return pt.switch(in_lower_tail, tail - log_below, log_above - tail), tail

    def halve(carries: list[Variable], _: Any) -> tuple[list[Variable], list[Variable]]:
        high, step = carries
        gap, _ = excess(_spread(high - step, dist.bounds))
        # A probability that a step of the CDF meets exactly may have been rounded past it.
        reached = gap >= (-1e-13 if dist.support.integer else 0)
        return [pt.switch(reached, high - step, high), step / 2], []

    # The two sinh in `_spread` take this to just within the range of the floats or the integers.
    reach = pt.constant(4.4 if dist.support.integer else 7.25, dtype="float64")
    start = dist.per_element(reach, in_lower_tail)
    (high, _), _ = loop(halve, _HALVINGS, [start, reach], histories=False)
    x = _spread(StopGradient()(high), dist.bounds)
    if not dist.support.integer:
        # Newton's steps leave the root in place, and two give it exact derivatives to third order.
        for _ in range(2):
            gap, tail = excess(x)
            step = gap * pt.exp(tail - dist.density(x))
            x = x - pt.switch((abs(gap) < 1e-6) & (abs(step) < math.inf), step, 0)
    return x


def _spread(y: Variable, bounds: Range) -> Variable:
    """An increasing map onto `bounds`, along which bisection meets ordinary magnitudes first."""
    y = pt.sinh(y)
    if bounds.integer:
        return pt.floor(pt.sinh(y))
    lower, upper = (pt.cast(bound, y.dtype) for bound in (bounds.lower, bounds.upper))
    one_sided = pt.switch(pt.isinf(upper), pt.sinh(y), upper - pt.exp(-y))
    two_sided = pt.switch(pt.isinf(upper), pt.exp(y), (upper - lower) * pt.sigmoid(y))
    return pt.switch(pt.isinf(lower), one_sided, lower + two_sided)
