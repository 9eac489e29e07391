"""Combinators that confine a univariate distribution to an interval."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorlib import tensor as pt
from tensorlib.distributions.base import Distribution, Shape
from tensorlib.distributions.constraints import Range, real
from tensorlib.distributions.intervals import log_probability_between
from tensorlib.distributions.numerics import as_float, as_stored, constant_value
from tensorlib.distributions.real_line import Normal
from tensorlib.distributions.transforms import Transform, between
from tensorlib.graph.basic import Variable as V
from tensorlib.random import RandomStream
from tensorlib.tensor import switch


def _is_unbounded(end: V) -> bool:
    known = constant_value(pt.isinf(end))
    return known is not None and bool(known.all())


def _tighter(choose: Callable[[V, V], V], given: V, own: V) -> V:
    """The tighter of two bounds. If one is plainly infinite, no choice is left for run time."""
    if _is_unbounded(own):
        return given
    return own if _is_unbounded(given) else choose(given, own)


class _Confined(Distribution):
    parameters = {"lower": real, "upper": real}
    defaults = {"lower": -math.inf, "upper": math.inf}

    def __init__(self, dist: Distribution, lower: Any = None, upper: Any = None) -> None:
        super().__init__(lower, upper)
        self.dist = self.include(dist, "dist")
        own, (lower, upper) = dist.bounds, self.arguments
        self.batch_shape = self.join_shapes([self.batch_shape, dist.batch_shape])
        self.has_lower, self.has_upper = not _is_unbounded(lower), not _is_unbounded(upper)
        is_ordered = lower <= upper if own.integer else lower < upper
        self.require(
            is_ordered, "lower must be less than upper, but they are {} and {}", lower, upper
        )
        if own.integer:
            for name, end in zip(self.parameters, self.arguments, strict=True):
                self.require(
                    pt.eq(end, pt.floor(end)), f"{name} must be an integer, but is {{}}", end
                )
        self.short_of_lower = dist.short_of(lower)
        first, last = (pt.clip(as_float(end), lower, upper) for end in (own.lower, own.upper))
        self.support = Range(first, last, integer=own.integer)


class Truncated(_Confined):
    """`dist`, given that its value is from `lower` to `upper`, both included.

    Draws invert the CDF, so none is ever rejected and `max_n_steps` has no effect.
    """

    def __init__(
        self, dist: Distribution, lower: Any = None, upper: Any = None, max_n_steps: int = 10_000
    ) -> None:
        super().__init__(dist, lower, upper)
        (lower, upper), own = self.arguments, dist.bounds
        reaches = pt.le if dist.has_atoms else pt.lt
        overlaps = reaches(lower, own.upper) & reaches(own.lower, upper)
        self.require(overlaps, "dist has no values from lower to upper, {} to {}", lower, upper)
        if self.has_lower and self.has_upper:
            self.log_mass = log_probability_between(dist, self.short_of_lower, upper)
        elif self.has_lower:
            self.log_mass = dist.tail(self.short_of_lower, upper=True)
        else:
            self.log_mass = dist.tail(upper)

    @property
    def default_transform(self) -> Transform | None:
        if self.support.integer or not (self.has_lower or self.has_upper):
            return self.dist.default_transform
        if self.has_atoms:
            return super().default_transform
        (lower, upper), own = self.arguments, self.dist.bounds
        return between(
            _tighter(pt.maximum, lower, as_float(own.lower)),
            _tighter(pt.minimum, upper, as_float(own.upper)),
        )

    def density(self, x: V) -> V:
        lower, upper = self.arguments
        kept = Range(lower if self.has_lower else -math.inf, upper if self.has_upper else math.inf)
        return kept.restrict(lambda y: self.dist.density(y) - self.log_mass, x)

    def log_cdf(self, x: V, lower: V, upper: V) -> V:
        return log_probability_between(self.dist, self.short_of_lower, x) - self.log_mass

    def log_ccdf(self, x: V, lower: V, upper: V) -> V:
        return log_probability_between(self.dist, x, upper) - self.log_mass

    def inverse_of_tails(self, log_below: V, log_above: V) -> V:
        lower, upper = self.arguments
        cut_below = self.dist.tail(self.short_of_lower)
        cut_above = self.dist.tail(upper, upper=True)
        x = self.dist.inverse_of_tails(
            pt.logaddexp(cut_below, log_below + self.log_mass),
            pt.logaddexp(cut_above, log_above + self.log_mass),
        )
        if self.has_lower and self.has_upper and not self.has_atoms:
            # A mass this small is rounded away in the sums above.
            is_slight = self.log_mass - pt.minimum(cut_below, cut_above) < math.log(1e-6)
            is_flat, nearly_uniform = self._flat_quantile(pt.exp(log_below))
            x = switch(is_slight & is_flat, nearly_uniform, x)
        return pt.clip(x, lower, upper)

    def _flat_quantile(self, q: V) -> tuple[V, V]:
        """Whether the density is nearly constant, and if so the quantile of its linear part."""
        lower, upper = self.arguments
        first, last = self.density(lower), self.density(upper)
        log_width = pt.log(upper - lower)
        is_flat = pt.maximum(abs(first + log_width), abs(last + log_width)) < 1e-4
        return is_flat, lower + (upper - lower) * q * (1 + (last - first) * (1 - q) / 2)

    def typical(self, lower: V, upper: V) -> V:
        own = self.dist.starting_point()
        return switch((own > lower) & (own < upper), own, self.support.interior)


class TruncatedNormal(Truncated):
    """A normal variable, given that it is from `lower` to `upper`."""

    def __init__(
        self,
        mu: Any = 0,
        sigma: Any = None,
        *,
        tau: Any = None,
        lower: Any = None,
        upper: Any = None,
    ) -> None:
        super().__init__(Normal(mu, sigma, tau), lower, upper)


def _snapped(x: V, bounds: Sequence[V]) -> V:
    """`x`, moved onto a bound where the two differ only because one was stored as float32."""
    result = x
    for bound in bounds:
        if as_stored(x).dtype != as_stored(bound).dtype:
            result = switch(pt.eq(x.astype("float32"), bound.astype("float32")), bound, result)
    return result


class Censored(_Confined):
    """A draw from `dist`, moved to `lower` or `upper` if it lies beyond."""

    has_atoms = True

    def density(self, x: V) -> V:
        (lower, upper), dist = self.arguments, self.dist
        x = _snapped(x, self.arguments)
        result = dist.density(x)
        if self.has_upper:
            beyond = dist.tail(dist.short_of(upper), upper=True)
            result = switch(x >= upper, switch(x > upper, -math.inf, beyond), result)
        if self.has_lower:
            beyond = switch(lower < upper, dist.tail(lower), 0)
            result = switch(x <= lower, switch(x < lower, -math.inf, beyond), result)
        return result

    def tail(self, x: V, upper: bool = False) -> V:
        first, last = (0, -math.inf) if upper else (-math.inf, 0)
        within = switch(x < self.arguments[0], first, self.dist.tail(x, upper))
        return switch(x >= self.arguments[1], last, within)

    def quantile(self, q: V, lower: V, upper: V) -> V:
        return pt.clip(self.dist.inverse(q), lower, upper)

    def inverse_of_tails(self, log_below: V, log_above: V) -> V:
        return pt.clip(self.dist.inverse_of_tails(log_below, log_above), *self.arguments)

    def sample(self, srng: RandomStream, size: Shape, lower: V, upper: V) -> V:
        return pt.clip(self.dist.draw(srng, size), lower, upper)

    def typical(self, lower: V, upper: V) -> V:
        return pt.clip(self.dist.starting_point(), lower, upper)
