"""Continuous families that are bounded below."""

import math
from typing import Any

from tensorlib import tensor as pt
from tensorlib.distributions import transforms
from tensorlib.distributions.base import Alternative, Distribution, Shape
from tensorlib.distributions.constraints import Range, nonnegative, positive
from tensorlib.distributions.numerics import (
    LOG_2,
    LOG_SQRT_2PI,
    as_float,
    gaussian_reach,
    log_difference,
    log_exponential_cdf,
    log_i0e,
    log_integral,
    log_one_side,
    times_log,
)
from tensorlib.distributions.real_line import (
    LAM,
    TAU,
    Flat,
    Normal,
    log_normal_spread,
    log_t_density,
    log_t_spread,
    t_reach,
)
from tensorlib.graph.basic import Variable as V
from tensorlib.ops.scalar import absorbing_mul
from tensorlib.random import RandomStream
from tensorlib.tensor import exp, log, log1p, sqrt, switch
from tensorlib.tensor.special import (
    erfcx,
    erfinv,
    gammainccinv,
    gammaincinv,
    gammaln,
    i0e,
    i1e,
    log_gammainc,
    log_gammaincc,
    log_ndtr,
)


class HalfFlat(Flat):
    """The improper distribution whose density is 1 for every positive value. It has no draws."""

    support = nonnegative


class HalfNormal(Distribution):
    """The magnitude of a centred normal variable with scale `sigma` or precision `tau`."""

    parameters = {"sigma": positive}
    alternatives = (TAU,)
    defaults = {"sigma": 1}
    support = nonnegative

    @staticmethod
    def log_density(x: V, sigma: V) -> V:
        return -0.5 * (x / sigma) ** 2 - (log(sigma) + (LOG_SQRT_2PI - LOG_2))

    @staticmethod
    def log_cdf(x: V, sigma: V) -> V:
        return log_normal_spread(x / sigma, beyond=False)

    @staticmethod
    def log_ccdf(x: V, sigma: V) -> V:
        return log_normal_spread(x / sigma, beyond=True)

    @staticmethod
    def quantile(q: V, sigma: V) -> V:
        return sigma * math.sqrt(2) * erfinv(q)

    @staticmethod
    def sample(srng: RandomStream, size: Shape, sigma: V) -> V:
        return abs(srng.normal(0.0, sigma, size=size))

    @staticmethod
    def typical(sigma: V) -> V:
        return sigma


class HalfStudentT(Distribution):
    """The magnitude of a centred `StudentT` variable."""

    parameters = {"nu": positive, "sigma": positive}
    alternatives = (LAM,)
    defaults = {"sigma": 1}
    support = nonnegative

    @staticmethod
    def log_density(x: V, nu: V, sigma: V) -> V:
        return log_t_density(x / sigma, nu) - log(sigma / 2)

    @staticmethod
    def log_cdf(x: V, nu: V, sigma: V) -> V:
        return log_t_spread(x / sigma, nu, beyond=False)

    @staticmethod
    def log_ccdf(x: V, nu: V, sigma: V) -> V:
        return log_t_spread(x / sigma, nu, beyond=True)

    @staticmethod
    def quantile(q: V, nu: V, sigma: V) -> V:
        return sigma * t_reach(q, 1 - q, nu)

    @staticmethod
    def sample(srng: RandomStream, size: Shape, nu: V, sigma: V) -> V:
        return abs(srng.t(nu, 0.0, sigma, size=size))

    @staticmethod
    def typical(nu: V, sigma: V) -> V:
        return sigma


class HalfCauchy(Distribution):
    """The magnitude of a centred Cauchy variable with scale `beta`."""

    parameters = {"beta": positive}
    support = nonnegative

    @staticmethod
    def log_density(x: V, beta: V) -> V:
        return -log1p((x / beta) ** 2) - log(beta * (math.pi / 2))

    @staticmethod
    def log_cdf(x: V, beta: V) -> V:
        angle = pt.arctan(switch(x < beta, x / beta, beta / x))
        return log_one_side(x < beta, log(angle * (2 / math.pi)))

    def log_ccdf(self, x: V, beta: V) -> V:
        return self.log_cdf(beta, x)

    @staticmethod
    def quantile(q: V, beta: V) -> V:
        return beta * pt.sin(math.pi / 2 * q) / pt.sin(math.pi / 2 * (1 - q))

    @staticmethod
    def typical(beta: V) -> V:
        return beta


class LogNormal(Distribution):
    """The exponential of a normal variable with mean `mu`, and scale `sigma` or precision `tau`."""

    parameters = Normal.parameters
    alternatives = Normal.alternatives
    defaults = Normal.defaults
    support = positive

    @staticmethod
    def log_density(x: V, mu: V, sigma: V) -> V:
        return Normal.log_density(log(x), mu, sigma) - log(x)

    @staticmethod
    def log_cdf(x: V, mu: V, sigma: V) -> V:
        return Normal.log_cdf(log(x), mu, sigma)

    @staticmethod
    def log_ccdf(x: V, mu: V, sigma: V) -> V:
        return Normal.log_ccdf(log(x), mu, sigma)

    @staticmethod
    def quantile(q: V, mu: V, sigma: V) -> V:
        return exp(Normal.quantile(q, mu, sigma))

    @staticmethod
    def sample(srng: RandomStream, size: Shape, mu: V, sigma: V) -> V:
        return srng.lognormal(mu, sigma, size=size)

    @staticmethod
    def typical(mu: V, sigma: V) -> V:
        return exp(mu + sigma**2 / 2)


class Exponential(Distribution):
    """Exponential distribution with rate `lam` or mean `scale`."""

    parameters = {"lam": positive}
    alternatives = (Alternative(lambda scale: {"lam": 1 / scale}, scale=positive),)
    defaults = {"lam": 1}
    support = nonnegative

    @staticmethod
    def log_density(x: V, lam: V) -> V:
        return log(lam) - lam * x

    @staticmethod
    def log_ccdf(x: V, lam: V) -> V:
        return -lam * x

    @staticmethod
    def quantile(q: V, lam: V) -> V:
        return -log1p(-q) / lam

    @staticmethod
    def sample(srng: RandomStream, size: Shape, lam: V) -> V:
        return srng.exponential(1 / lam, size=size)

    @staticmethod
    def typical(lam: V) -> V:
        return 1 / lam


class Gamma(Distribution):
    """Gamma distribution with shape `alpha` and rate `beta`, or mean `mu` and deviation `sigma`."""

    parameters = {"alpha": positive, "beta": positive}
    alternatives = (
        Alternative(
            lambda mu, sigma: {"alpha": (mu / sigma) ** 2, "beta": mu / sigma**2},
            mu=positive,
            sigma=positive,
        ),
    )
    support = nonnegative

    @staticmethod
    def log_density(x: V, alpha: V, beta: V) -> V:
        return alpha * log(beta) - gammaln(alpha) + times_log(alpha - 1, x) - beta * x

    @staticmethod
    def log_cdf(x: V, alpha: V, beta: V) -> V:
        return log_gammainc(alpha, beta * x)

    @staticmethod
    def log_ccdf(x: V, alpha: V, beta: V) -> V:
        return log_gammaincc(alpha, beta * x)

    @staticmethod
    def quantile(q: V, alpha: V, beta: V) -> V:
        return gammaincinv(alpha, q) / beta

    @staticmethod
    def sample(srng: RandomStream, size: Shape, alpha: V, beta: V) -> V:
        return srng.gamma(alpha, scale=1 / beta, size=size)

    @staticmethod
    def typical(alpha: V, beta: V) -> V:
        return alpha / beta


class ChiSquared(Gamma):
    """Chi-squared distribution with `nu` degrees of freedom."""

    alternatives = (Alternative(lambda nu: {"alpha": nu / 2, "beta": as_float(0.5)}, nu=positive),)

    def __init__(self, nu: Any) -> None:
        super().__init__(nu=nu)


class InverseGamma(Distribution):
    """The reciprocal of `Gamma(alpha, beta)`; or give its own mean `mu` and deviation `sigma`."""

    parameters = {"alpha": positive, "beta": positive}
    alternatives = (
        Alternative(
            lambda mu, sigma: {"alpha": 2 + (mu / sigma) ** 2, "beta": mu + mu**3 / sigma**2},
            mu=positive,
            sigma=positive,
        ),
    )
    defaults = {"beta": 1}
    support = positive

    @staticmethod
    def log_density(x: V, alpha: V, beta: V) -> V:
        return alpha * log(beta) - gammaln(alpha) - (alpha + 1) * log(x) - beta / x

    @staticmethod
    def log_cdf(x: V, alpha: V, beta: V) -> V:
        return log_gammaincc(alpha, beta / x)

    @staticmethod
    def log_ccdf(x: V, alpha: V, beta: V) -> V:
        return log_gammainc(alpha, beta / x)

    @staticmethod
    def quantile(q: V, alpha: V, beta: V) -> V:
        return beta / gammainccinv(alpha, q)

    @staticmethod
    def sample(srng: RandomStream, size: Shape, alpha: V, beta: V) -> V:
        return beta / srng.gamma(alpha, scale=1.0, size=size)

    @staticmethod
    def typical(alpha: V, beta: V) -> V:
        return beta / switch(alpha > 1, alpha - 1, alpha + 1)


class Weibull(Distribution):
    """Weibull distribution with shape `alpha` and scale `beta`."""

    parameters = {"alpha": positive, "beta": positive}
    support = nonnegative

    @staticmethod
    def log_density(x: V, alpha: V, beta: V) -> V:
        log_z = log(x) - log(beta)
        return log(alpha) - log(beta) + absorbing_mul(alpha - 1, log_z) - exp(alpha * log_z)

    @staticmethod
    def log_cdf(x: V, alpha: V, beta: V) -> V:
        return log_exponential_cdf(alpha * log(x / beta))

    @staticmethod
    def log_ccdf(x: V, alpha: V, beta: V) -> V:
        return -((x / beta) ** alpha)

    @staticmethod
    def quantile(q: V, alpha: V, beta: V) -> V:
        return beta * (-log1p(-q)) ** (1 / alpha)

    @staticmethod
    def typical(alpha: V, beta: V) -> V:
        return beta * exp(gammaln(1 + 1 / alpha))


class Pareto(Distribution):
    """Pareto distribution with shape `alpha` and least value `m`."""

    parameters = {"alpha": positive, "m": positive}

    @property
    def support(self) -> Range:
        return Range(self.arguments[1])

    @staticmethod
    def log_density(x: V, alpha: V, m: V) -> V:
        return log(alpha) + alpha * log(m) - (alpha + 1) * log(x)

    @staticmethod
    def log_ccdf(x: V, alpha: V, m: V) -> V:
        return -alpha * log1p((x - m) / m)

    @staticmethod
    def quantile(q: V, alpha: V, m: V) -> V:
        return m * exp(-log1p(-q) / alpha)

    @staticmethod
    def typical(alpha: V, m: V) -> V:
        return m * 2 ** (1 / alpha)


class Wald(Distribution):
    """Inverse Gaussian distribution, shifted right by `alpha`.

    Give two of the mean `mu`, the shape `lam` and their ratio `phi = lam / mu`.
    """

    parameters = {"mu": positive, "lam": positive, "alpha": nonnegative}
    alternatives = (
        Alternative(lambda mu, phi: {"lam": mu * phi}, phi=positive),
        Alternative(lambda lam, phi: {"mu": lam / phi}, phi=positive),
    )
    defaults = {"lam": 1, "alpha": 0}

    def __init__(self, mu: Any = None, lam: Any = None, phi: Any = None, alpha: Any = 0) -> None:
        super().__init__(mu=mu, lam=lam, phi=phi, alpha=alpha)

    @property
    def support(self) -> Range:
        return Range(self.arguments[2], ends="()")

    @property
    def default_transform(self) -> transforms.Transform | None:
        return transforms.between(self.arguments[2], math.inf)

    @staticmethod
    def log_density(x: V, mu: V, lam: V, alpha: V) -> V:
        x = x - alpha
        return 0.5 * log(lam) - LOG_SQRT_2PI - 1.5 * log(x) - lam / (2 * x) * (x / mu - 1) ** 2

    @staticmethod
    def _terms(x: V, mu: V, lam: V) -> tuple[V, V]:
        """A normal score, and the log of what the CDF exceeds that score's probability by."""
        z, mirrored = sqrt(lam / x) * (x / mu - 1), sqrt(lam / x) * (x / mu + 1)
        return z, log(erfcx(mirrored / math.sqrt(2))) - 0.5 * z**2 - LOG_2

    def log_cdf(self, x: V, mu: V, lam: V, alpha: V) -> V:
        z, log_excess = self._terms(x - alpha, mu, lam)
        return pt.logaddexp(log_ndtr(z), log_excess)

    def log_ccdf(self, x: V, mu: V, lam: V, alpha: V) -> V:
        z, log_excess = self._terms(x - alpha, mu, lam)
        return log_difference(log_ndtr(-z), log_excess)

    @staticmethod
    def sample(srng: RandomStream, size: Shape, mu: V, lam: V, alpha: V) -> V:
        return alpha + srng.wald(mu, lam, size=size)

    @staticmethod
    def typical(mu: V, lam: V, alpha: V) -> V:
        return mu + alpha


class Rice(Distribution):
    """The length of a plane normal vector of scale `sigma` whose mean has the length `nu`.

    In place of `nu`, `b` is `nu / sigma`.
    """

    parameters = {"nu": nonnegative, "sigma": positive}
    alternatives = (Alternative(lambda b, sigma: {"nu": b * sigma}, b=nonnegative),)
    defaults = {"sigma": 1}
    support = nonnegative

    @staticmethod
    def _log_standard(z: V, b: V) -> V:
        return log(z) - 0.5 * (z - b) ** 2 + log_i0e(z * b)

    def log_density(self, x: V, nu: V, sigma: V) -> V:
        return self._log_standard(x / sigma, nu / sigma) - log(sigma)

    def _nearer_tail(self, z: V, b: V) -> tuple[V, V]:
        """Whether `z` is below the median, roughly, and the log-probability on that side of it."""
        is_low, reach = z**2 < b**2 + 1.4, gaussian_reach(abs(z - b))
        width = switch(is_low, pt.minimum(z, reach), reach)
        start = switch(is_low, z - width, z)
        return is_low, log_integral(lambda t: self._log_standard(t, b[..., None]), start, width)

    def log_cdf(self, x: V, nu: V, sigma: V) -> V:
        return log_one_side(*self._nearer_tail(x / sigma, nu / sigma))

    def log_ccdf(self, x: V, nu: V, sigma: V) -> V:
        is_low, log_tail = self._nearer_tail(x / sigma, nu / sigma)
        return log_one_side(~is_low, log_tail)

    @staticmethod
    def sample(srng: RandomStream, size: Shape, nu: V, sigma: V) -> V:
        return pt.hypot(srng.normal(nu, sigma, size=size), srng.normal(0.0, sigma, size=size))

    @staticmethod
    def typical(nu: V, sigma: V) -> V:
        # The mean, which is a Laguerre function of order 1/2.
        y = (nu / sigma) ** 2 / 4
        return sigma * math.sqrt(math.pi / 2) * ((1 + 2 * y) * i0e(y) + 2 * y * i1e(y))
