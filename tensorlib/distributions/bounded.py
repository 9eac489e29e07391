"""Continuous families on an interval."""

import math

import numpy as np

from tensorlib import tensor as pt
from tensorlib.distributions import transforms
from tensorlib.distributions.base import Alternative, Distribution, Shape
from tensorlib.distributions.constraints import (
    Range,
    finite,
    nonnegative,
    open_unit_interval,
    positive,
    unit_interval,
)
from tensorlib.distributions.numerics import (
    log_beta_tail,
    log_exponential_cdf,
    log_i0e,
    log_integral,
    times_log,
    times_log_complement,
)
from tensorlib.distributions.real_line import Normal
from tensorlib.graph.basic import Variable as V
from tensorlib.ops.composite import StopGradient
from tensorlib.ops.scalar import absorbing_mul
from tensorlib.random import RandomStream
from tensorlib.tensor import exp, log, log1p, sqrt, switch
from tensorlib.tensor.special import betaincinv, betaln, gammaln


class Uniform(Distribution):
    """Uniform distribution from `lower` to `upper`."""

    parameters = {"lower": finite, "upper": finite}
    defaults = {"lower": 0, "upper": 1}

    @property
    def support(self) -> Range:
        lower, upper = self.arguments
        return Range(lower, upper)

    def check_relations(self, lower: V, upper: V) -> None:
        self.require(
            lower < upper, "lower must be less than upper, but they are {} and {}", lower, upper
        )

    @staticmethod
    def log_density(x: V, lower: V, upper: V) -> V:
        return 0 * x - log(upper - lower)  # NaN stays NaN.

    @staticmethod
    def log_cdf(x: V, lower: V, upper: V) -> V:
        return -log1p((upper - x) / (x - lower))

    def log_ccdf(self, x: V, lower: V, upper: V) -> V:
        return self.log_cdf(x, upper, lower)

    @staticmethod
    def quantile(q: V, lower: V, upper: V) -> V:
        return lower + q * (upper - lower)


class Triangular(Distribution):
    """Triangular distribution from `lower` to `upper`, with its peak at `c`."""

    parameters = {"lower": finite, "upper": finite, "c": finite}
    defaults = {"lower": 0, "upper": 1, "c": 0.5}

    @property
    def support(self) -> Range:
        lower, upper, _ = self.arguments
        return Range(lower, upper)

    def check_relations(self, lower: V, upper: V, c: V) -> None:
        self.require(
            lower < upper, "lower must be less than upper, but they are {} and {}", lower, upper
        )
        self.require((lower <= c) & (c <= upper), "c must be from lower to upper, but is {}", c)

    @staticmethod
    def log_density(x: V, lower: V, upper: V, c: V) -> V:
        end = switch((x < c) | pt.eq(c, upper), lower, upper)
        return log((x - end) / (c - end)) - log((upper - lower) / 2)

    @staticmethod
    def log_cdf(x: V, lower: V, upper: V, c: V) -> V:
        rising = 2 * log(x - lower) - log(c - lower)
        falling = log((c - lower) + (x - c) * (1 + (upper - x) / (upper - c)))
        return switch(x < c, rising, falling) - log(upper - lower)

    def log_ccdf(self, x: V, lower: V, upper: V, c: V) -> V:
        return self.log_cdf(-x, -upper, -lower, -c)

    @staticmethod
    def quantile(q: V, lower: V, upper: V, c: V) -> V:
        rising = lower + sqrt(q * (upper - lower) * (c - lower))
        return switch(rising < c, rising, upper - sqrt((1 - q) * (upper - lower) * (upper - c)))

    @staticmethod
    def typical(lower: V, upper: V, c: V) -> V:
        return (lower + upper + c) / 3


def _beta_shapes(mu: V, nu: V) -> dict[str, V]:
    return {"alpha": mu * nu, "beta": (1 - mu) * nu}


class Beta(Distribution):
    """Beta distribution with shapes `alpha` and `beta`.

    Or give the mean `mu`, with the deviation `sigma` or the sample size `nu = alpha + beta`.
    """

    parameters = {"alpha": positive, "beta": positive}
    alternatives = (
        Alternative(
            lambda mu, sigma: _beta_shapes(mu, mu * (1 - mu) / sigma**2 - 1),
            mu=open_unit_interval,
            sigma=positive,
        ),
        Alternative(_beta_shapes, mu=open_unit_interval, nu=positive),
    )
    support = unit_interval

    def check_relations(self, alpha: V, beta: V) -> None:
        if "sigma" in self.given:
            mu, sigma = self.given["mu"], self.given["sigma"]
            message = "sigma must be less than sqrt(mu * (1 - mu)), but is {} where mu is {}"
            self.require(alpha > 0, message, sigma, mu)

    @staticmethod
    def log_density(x: V, alpha: V, beta: V) -> V:
        log_norm = gammaln(alpha + beta) - gammaln(alpha) - gammaln(beta)
        return times_log(alpha - 1, x) + times_log_complement(beta - 1, x) + log_norm

    @staticmethod
    def log_cdf(x: V, alpha: V, beta: V) -> V:
        return log_beta_tail(alpha, beta, x, 1 - x, upper=False)

    @staticmethod
    def log_ccdf(x: V, alpha: V, beta: V) -> V:
        return log_beta_tail(alpha, beta, x, 1 - x, upper=True)

    @staticmethod
    def quantile(q: V, alpha: V, beta: V) -> V:
        return betaincinv(alpha, beta, q)

    @staticmethod
    def sample(srng: RandomStream, size: Shape, alpha: V, beta: V) -> V:
        return srng.beta(alpha, beta, size=size)

    @staticmethod
    def typical(alpha: V, beta: V) -> V:
        return alpha / (alpha + beta)


class Kumaraswamy(Distribution):
    """Kumaraswamy distribution with shapes `a` and `b`."""

    parameters = {"a": positive, "b": positive}
    support = unit_interval

    @staticmethod
    def log_density(x: V, a: V, b: V) -> V:
        return log(a * b) + times_log(a - 1, x) + absorbing_mul(b - 1, pt.log1mexp(a * log(x)))

    def log_cdf(self, x: V, a: V, b: V) -> V:
        log_power = a * log(x)
        log_hazard = switch(log_power < -40, log_power, log(-pt.log1mexp(log_power)))
        return log_exponential_cdf(log(b) + log_hazard)

    @staticmethod
    def log_ccdf(x: V, a: V, b: V) -> V:
        return b * pt.log1mexp(a * log(x))

    @staticmethod
    def quantile(q: V, a: V, b: V) -> V:
        return exp(pt.log1mexp(log1p(-q) / b) / a)

    @staticmethod
    def typical(a: V, b: V) -> V:
        return b * exp(betaln(1 + 1 / a, b))


class LogitNormal(Distribution):
    """The sigmoid of a normal variable with mean `mu`, and scale `sigma` or precision `tau`."""

    parameters = Normal.parameters
    alternatives = Normal.alternatives
    defaults = Normal.defaults
    support = open_unit_interval

    @staticmethod
    def log_density(x: V, mu: V, sigma: V) -> V:
        return Normal.log_density(transforms.logodds.forward(x), mu, sigma) - log(x) - log1p(-x)

    @staticmethod
    def log_cdf(x: V, mu: V, sigma: V) -> V:
        return Normal.log_cdf(transforms.logodds.forward(x), mu, sigma)

    @staticmethod
    def log_ccdf(x: V, mu: V, sigma: V) -> V:
        return Normal.log_ccdf(transforms.logodds.forward(x), mu, sigma)

    @staticmethod
    def quantile(q: V, mu: V, sigma: V) -> V:
        return pt.sigmoid(Normal.quantile(q, mu, sigma))

    @staticmethod
    def typical(mu: V, sigma: V) -> V:
        return pt.sigmoid(mu)


def _wrapped(angle: V) -> V:
    return transforms.circular.backward(angle)


class VonMises(Distribution):
    """Von Mises distribution of angles from -pi to pi, with mean `mu` and concentration `kappa`."""

    parameters = {"mu": finite, "kappa": nonnegative}
    defaults = {"mu": 0, "kappa": 1}
    support = Range(-math.pi, math.pi)
    default_transform = transforms.circular

    @staticmethod
    def log_density(x: V, mu: V | float, kappa: V) -> V:
        return -2 * kappa * pt.sin((x - mu) / 2) ** 2 - (log_i0e(kappa) + math.log(2 * math.pi))

    def log_cdf(self, x: V, mu: V, kappa: V) -> V:
        # Along each half turn the density is monotonic, so each is integrated from its high end.
        turns = math.pi * np.arange(-2, 2, dtype=x.dtype)
        peaks = 2 * math.pi * np.array([-1, 0, 0, 1], dtype=x.dtype)
        sides = np.array([1, -1, 1, -1], dtype=x.dtype)
        mu, kappa = _wrapped(mu)[..., None], kappa[..., None]
        first, last = (
            sides * (pt.clip(end - mu, turns, turns + math.pi) - peaks)
            for end in (-math.pi, x[..., None])
        )
        near, far = switch(sides > 0, first, last), switch(sides > 0, last, first)
        negligible = pt.arccos(pt.maximum(pt.cos(near) - 45 / kappa, -1))
        far = switch(far <= negligible + 1e-6, far, StopGradient()(negligible))
        pieces = log_integral(lambda t: self.log_density(t, 0, kappa[..., None]), near, far - near)
        return pt.logsumexp(pieces, axis=-1)

    def log_ccdf(self, x: V, mu: V, kappa: V) -> V:
        return self.log_cdf(-x, -mu, kappa)

    @staticmethod
    def sample(srng: RandomStream, size: Shape, mu: V, kappa: V) -> V:
        return srng.vonmises(mu, kappa, size=size)

    @staticmethod
    def typical(mu: V, kappa: V) -> V:
        return _wrapped(mu)
