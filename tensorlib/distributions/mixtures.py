"""Mixtures, among them the zero-inflated and hurdle families."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorlib import tensor as pt
from tensorlib.distributions.base import Distribution, Shape
from tensorlib.distributions.constraints import Each, Range, simplex, unit_interval
from tensorlib.distributions.discrete import Binomial, NegativeBinomial, Poisson
from tensorlib.distributions.half_line import Gamma, LogNormal
from tensorlib.distributions.numerics import (
    as_float,
    is_never_zero,
    log_difference,
    log_weighted_sum,
)
from tensorlib.distributions.real_line import Normal
from tensorlib.distributions.transforms import Interval, Transform, between
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable as V
from tensorlib.ops.composite import StopGradient
from tensorlib.ops.scalar import absorbing_mul
from tensorlib.ops.shape import Length, expand, iota, length
from tensorlib.random import RandomStream
from tensorlib.tensor import log, log1p, switch


class Mixture(Distribution):
    """A draw from one of `comp_dists`, chosen with the probabilities along the last axis of `w`.

    `comp_dists` is a list of distributions, or one whose last batch axis runs over the components.
    """

    parameters = {"w": simplex}

    def __init__(self, w: Any, comp_dists: Distribution | Sequence[Distribution]) -> None:
        super().__init__(w)
        listed = comp_dists if isinstance(comp_dists, list | tuple) else [comp_dists]
        self.comp_dists = [self.include(d, "each component") for d in listed]
        if len({(d.event_ndim, d.support.integer) for d in self.comp_dists}) != 1:
            raise ValueError(
                f"{self.family}: the components must be all discrete or all continuous, with "
                f"equally many event axes, but are {self.comp_dists}."
            )
        first, weights = self.comp_dists[0], length(self.arguments[0], -1)
        batch = self.join_shapes(d.batch_shape for d in self.comp_dists)
        self.is_batched = len(listed) == 1 and batch != ()
        batch, count = (batch[:-1], batch[-1]) if self.is_batched else (batch, len(listed))
        if isinstance(count, int) and isinstance(weights, int) and count != weights:
            raise ShapeError(f"{self.family}: w has {weights} weights for {count} components.")
        self.count = weights if isinstance(weights, int) else count
        self.batch_shape = self.join_shapes([self.batch_shape, batch])
        is_integer = first.support.integer
        if first.event_ndim:
            self.support = Each(Range(integer=is_integer), first.event_ndim)
        else:
            lower, upper = self._ends("lower"), self._ends("upper")
            self.support = Range(lower.min(axis=-1), upper.max(axis=-1), integer=is_integer)

    @property
    def event_shape(self) -> Shape:
        return self.comp_dists[0].event_shape

    def with_shape(self, shape: Sequence[Length]) -> Distribution:
        shaped = [d.with_shape(shape) for d in self.comp_dists]
        return self if shaped == self.comp_dists else Mixture(self.arguments[0], shaped)

    @property
    def default_transform(self) -> Transform | None:
        """The one that the components share, or else that of the range which holds them all."""
        if self.has_atoms:
            return super().default_transform
        first, *others = (d.default_transform for d in self.comp_dists)
        # The bounds of an `Interval` may run along the axis of the components.
        if not isinstance(first, Interval) and all(other == first for other in others):
            return first
        return None if self.event_ndim else between(self.bounds.lower, self.bounds.upper)

    def _ends(self, side: str) -> V:
        """The "lower" or "upper" bound of each component, along the last axis."""
        return pt.atleast_1d(self._stacked(lambda d: getattr(d.bounds, side)))

    def _stacked(self, result: Callable[[Distribution], Any], event_ndim: int = 0) -> V:
        """A result for each component, on the axis before the last `event_ndim`."""
        results = [as_float(result(d)) for d in self.comp_dists]
        if self.is_batched:
            return results[0]
        return pt.stack(pt.broadcast_arrays(*results), axis=-1 - event_ndim)

    def _averaged(self, log_result: Callable[[Distribution, V], V], x: V) -> V:
        x = expand(x, [-1 - self.event_ndim]) if self.is_batched else x
        terms = self._stacked(lambda d: d.per_element(log_result(d, x), x))
        return log_weighted_sum(self.arguments[0], terms)

    def density(self, x: V) -> V:
        return self._averaged(lambda d, y: d.density(y), x)

    def tail(self, x: V, upper: bool = False) -> V:
        return self._averaged(lambda d, y: d.tail(y, upper), x)

    def inverse_of_tails(self, log_below: V, log_above: V) -> V:
        x = super().inverse_of_tails(log_below, log_above)
        if self.support.integer or not self.has_atoms:
            return x
        # Point masses lie on the components' bounds, which bisection finds only to rounding.
        for ends in self._ends("lower"), self._ends("upper"):
            is_near = abs(ends - x[..., None]) <= 1e-13 * (1 + abs(x[..., None]))
            x = switch(is_near.any(axis=-1), switch(is_near, ends, -math.inf).max(axis=-1), x)
        return x

    def _weighted(self, weights: V, values: Callable[[Distribution, Shape], V], size: Shape) -> V:
        """The sum over components of `weights` times their `values`."""
        size = (*size, self.count) if self.is_batched else size
        stacked = self._stacked(lambda d: values(d, size), self.event_ndim)
        weights = pt.shape_padright(weights.astype(stacked.dtype), self.event_ndim)
        return absorbing_mul(weights, stacked).sum(axis=-1 - self.event_ndim)

    def sample(self, srng: RandomStream, size: Shape, w: V) -> V:
        chosen = pt.eq(srng.categorical(w, size=size)[..., None], iota(self.count))
        return self._weighted(chosen, lambda d, size: d.draw(srng, size), size)

    def typical(self, w: V) -> V:
        heaviest = pt.eq(w.argmax(axis=-1)[..., None], iota(self.count))
        mean, safe = (
            self._weighted(weights, Distribution.starting_point, self.batch_shape)
            for weights in (w, heaviest)
        )
        mean = pt.round(mean) if self.support.integer else mean
        return switch(
            pt.shape_padright(self.density(mean) > -math.inf, self.event_ndim), mean, safe
        )


class NormalMixture(Mixture):
    """A mixture of normals, whose components run along the last axis of every parameter."""

    def __init__(self, w: Any, mu: Any, sigma: Any = None, tau: Any = None) -> None:
        super().__init__(w, Normal(mu, sigma, tau))


def _log_zero_or(psi: V, log_p: V) -> V:
    """`log(1 - psi + psi * p)`: `log_weighted_sum` for two terms, without stacking them."""
    if is_never_zero(psi):
        return pt.logaddexp(log1p(-psi), log(psi) + log_p)
    rest = 1 - psi  # Once stabilised, it may be positive where `psi` has rounded to 1.
    peak = StopGradient()(switch((rest > 0) | pt.isinf(log_p), 0, log_p))
    return peak + log(absorbing_mul(rest, pt.exp(-peak)) + psi * pt.exp(log_p - peak))


class ZeroInflated(Distribution):
    """A draw from the count distribution `dist` with the probability `psi`, and otherwise zero."""

    parameters = {"psi": unit_interval}
    has_atoms = True

    def __init__(self, psi: Any, dist: Distribution) -> None:
        super().__init__(psi)
        self.dist = self.include(dist, "dist")
        self.batch_shape = self.join_shapes([self.batch_shape, dist.batch_shape])
        self.support = Range(0, dist.bounds.upper, integer=dist.support.integer)
        lowest = as_float(dist.bounds.lower)
        self.require(lowest >= 0, "dist must not take negative values, but starts at {}", lowest)

    def _renormalized(self, log_probability: V) -> V:
        """A log-probability of positive values under `dist`, given that its draw is kept."""
        return log_probability

    @property
    def _log_own_zero(self) -> V:
        """The log-probability that `dist`, which has atoms, gives zero."""
        return (self.dist.density if self.support.integer else self.dist.tail)(as_float(0))

    def _log_zero(self, psi: V) -> V:
        if not self.dist.has_atoms:
            return log1p(-psi)
        return _log_zero_or(psi, self._log_own_zero)

    def _log_kept_below(self, x: V) -> V:
        """The log-probability that a draw of `dist` which is kept is at or below `x`."""
        return self.dist.tail(x)

    def density(self, x: V) -> V:
        positive = log(self.arguments[0]) + self._renormalized(self.dist.density(x))
        return switch(pt.eq(x, 0), self._log_zero(*self.arguments), positive)

    def tail(self, x: V, upper: bool = False) -> V:
        (psi,) = self.arguments
        log_above = pt.minimum(log(psi) + self._renormalized(self.dist.tail(x, upper=True)), 0)
        if upper:
            return switch(x < 0, 0, log_above)
        # The upper tail serves unless it is nearly everything, or is empty and so has no slope.
        from_above = (log_above < -0.01) & (log_above > -math.inf)
        from_below = _log_zero_or(psi, self._log_kept_below(x))
        return switch(x < 0, -math.inf, switch(from_above, pt.log1mexp(log_above), from_below))

    def inverse(self, q: V) -> V:
        if self.dist.has_atoms:
            return super().inverse(q)
        (psi,) = self.arguments
        is_zero = q <= 1 - psi
        return switch(is_zero, 0, self.dist.inverse(switch(is_zero, 0.5, (q - (1 - psi)) / psi)))

    def inverse_of_tails(self, log_below: V, log_above: V) -> V:
        is_zero = log_below <= self._log_zero(*self.arguments)
        log_above = switch(is_zero, -1, log_above - self._renormalized(log(self.arguments[0])))
        return switch(is_zero, 0, self.dist.inverse_of_tails(pt.log1mexp(log_above), log_above))

    def sample(self, srng: RandomStream, size: Shape, psi: V) -> V:
        return switch(srng.bernoulli(psi, size=size), self.dist.draw(srng, size), 0)

    def typical(self, psi: V) -> V:
        mean = psi * self.dist.starting_point()
        mean = pt.round(mean) if self.support.integer else mean
        fallback = switch(psi < 1, 0, pt.maximum(self.dist.starting_point(), 1))
        return switch(self.density(mean) > -math.inf, mean, fallback)


class Hurdle(ZeroInflated):
    """A positive draw from `dist` with the probability `psi`, and otherwise zero."""

    def _renormalized(self, log_probability: V) -> V:
        if not self.dist.has_atoms:
            return log_probability
        return log_probability - pt.log1mexp(self._log_own_zero)

    def _log_zero(self, psi: V) -> V:
        return log1p(-psi)

    def _log_kept_below(self, x: V) -> V:
        return self._renormalized(log_difference(self.dist.tail(x), self.dist.tail(as_float(0))))

    def sample(self, srng: RandomStream, size: Shape, psi: V) -> V:
        if self.dist.has_atoms:
            return self.draw_by_inversion(srng, size)
        return super().sample(srng, size, psi)


class ZeroInflatedPoisson(ZeroInflated):
    """`Poisson(mu)` with the probability `psi`, and otherwise zero."""

    def __init__(self, psi: Any, mu: Any) -> None:
        super().__init__(psi, Poisson(mu))


class ZeroInflatedBinomial(ZeroInflated):
    """`Binomial(n, p)` with the probability `psi`, and otherwise zero."""

    def __init__(self, psi: Any, n: Any, p: Any) -> None:
        super().__init__(psi, Binomial(n, p))


class ZeroInflatedNegativeBinomial(ZeroInflated):
    """A `NegativeBinomial` count with the probability `psi`, and otherwise zero."""

    def __init__(
        self, psi: Any, mu: Any = None, alpha: Any = None, p: Any = None, n: Any = None
    ) -> None:
        super().__init__(psi, NegativeBinomial(mu, alpha, p, n))


class HurdlePoisson(Hurdle):
    """A positive `Poisson(mu)` count with the probability `psi`, and otherwise zero."""

    def __init__(self, psi: Any, mu: Any) -> None:
        super().__init__(psi, Poisson(mu))


class HurdleNegativeBinomial(Hurdle):
    """A positive `NegativeBinomial` count with the probability `psi`, and otherwise zero."""

    def __init__(
        self, psi: Any, mu: Any = None, alpha: Any = None, p: Any = None, n: Any = None
    ) -> None:
        super().__init__(psi, NegativeBinomial(mu, alpha, p, n))


class HurdleGamma(Hurdle):
    """A `Gamma` variable with the probability `psi`, and otherwise zero."""

    def __init__(
        self, psi: Any, alpha: Any = None, beta: Any = None, mu: Any = None, sigma: Any = None
    ) -> None:
        super().__init__(psi, Gamma(alpha, beta, mu, sigma))


class HurdleLogNormal(Hurdle):
    """A `LogNormal` variable with the probability `psi`, and otherwise zero."""

    def __init__(self, psi: Any, mu: Any = 0, sigma: Any = None, tau: Any = None) -> None:
        super().__init__(psi, LogNormal(mu, sigma, tau))
