"""Continuous families on the whole real line."""

import math

import numpy as np

from tensorlib import tensor as pt
from tensorlib.distributions.base import Alternative, Distribution, Shape
from tensorlib.distributions.constraints import finite, open_unit_interval, positive, real
from tensorlib.distributions.numerics import (
    LOG_2,
    LOG_PI,
    LOG_SQRT_2PI,
    gaussian_reach,
    log_beta_tail,
    log_difference,
    log_exponential_cdf,
    log_integral,
    log_one_side,
    log_rising_ratio,
    magnitude,
)
from tensorlib.graph.basic import Variable as V
from tensorlib.random import RandomStream
from tensorlib.tensor import exp, log, log1p, softplus, sqrt, switch
from tensorlib.tensor.special import (
    betaincinv,
    betaln,
    erf,
    erfcinv,
    erfcx,
    log_ndtr,
    ndtri,
    ndtri_exp,
)

TAU = Alternative(lambda tau: {"sigma": 1 / sqrt(tau)}, tau=positive)
LAM = Alternative(lambda lam: {"sigma": 1 / sqrt(lam)}, lam=positive)


class Flat(Distribution):
    """The improper distribution whose density is 1 everywhere. It has no draws."""

    @staticmethod
    def log_density(x: V) -> V:
        return pt.zeros_like(x)


class Normal(Distribution):
    """Normal distribution with mean `mu`, and standard deviation `sigma` or precision `tau`."""

    parameters = {"mu": real, "sigma": positive}
    alternatives = (TAU,)
    defaults = {"mu": 0, "sigma": 1}

    @staticmethod
    def log_density(x: V, mu: V, sigma: V) -> V:
        return -0.5 * ((x - mu) / sigma) ** 2 - (log(sigma) + LOG_SQRT_2PI)

    @staticmethod
    def log_cdf(x: V, mu: V, sigma: V) -> V:
        return log_ndtr((x - mu) / sigma)

    @staticmethod
    def log_ccdf(x: V, mu: V, sigma: V) -> V:
        return log_ndtr((mu - x) / sigma)

    @staticmethod
    def quantile(q: V, mu: V, sigma: V) -> V:
        return mu + sigma * ndtri(q)

    def inverse_of_tails(self, log_below: V, log_above: V) -> V:
        mu, sigma = self.arguments
        is_low = log_below <= log_above
        z = ndtri_exp(switch(is_low, log_below, log_above))
        return mu + sigma * switch(is_low, z, -z)

    @staticmethod
    def sample(srng: RandomStream, size: Shape, mu: V, sigma: V) -> V:
        return srng.normal(mu, sigma, size=size)

    @staticmethod
    def typical(mu: V, sigma: V) -> V:
        return mu


def log_normal_spread(z: V, beyond: bool) -> V:
    """The log-probability that a standard normal variable is within, or `beyond`, `z` of zero."""
    within, outer = log(erf(z / math.sqrt(2))), log_ndtr(-z) + LOG_2
    if beyond:
        return switch(z < 0.5, log1p(-erf(z / math.sqrt(2))), outer)
    return switch(z < 0.5, within, pt.log1mexp(outer))


def log_t_density(z: V, nu: V) -> V:
    return -0.5 * (nu + 1) * log1p(z**2 / nu) + (log_rising_ratio(nu / 2, 0.5) - LOG_SQRT_2PI)


def log_t_spread(z: V, nu: V, beyond: bool) -> V:
    """The log-probability that a standard t variable is within, or `beyond`, `z` of zero."""
    inner, outer = z**2 / (nu + z**2), nu / (nu + z**2)
    return log_beta_tail(pt.cast(0.5, nu.dtype), nu / 2, inner, outer, upper=beyond)


def t_reach(within: V, beyond: V, nu: V) -> V:
    """The distance from zero that splits a standard t variable's probability in this way."""
    return sqrt(nu * beta_odds(pt.cast(0.5, nu.dtype), nu / 2, within, beyond))


def beta_odds(a: V, b: V, below: V, above: V) -> V:
    """`x / (1 - x)` at the quantile of `Beta(a, b)` that has these probabilities on its sides."""
    x, y = betaincinv(a, b, below), betaincinv(b, a, above)
    # The smaller probability is the more exact, unless it leads to a result very near one.
    from_below = switch(below < above, x < 0.999, y >= 0.999)
    return switch(from_below, x / (1 - x), (1 - y) / y)


class StudentT(Distribution):
    """Student's t with `nu` degrees of freedom, location `mu`, and scale `sigma` or `lam**-0.5`."""

    parameters = {"nu": positive, "mu": real, "sigma": positive}
    alternatives = (LAM,)
    defaults = {"mu": 0, "sigma": 1}

    @staticmethod
    def log_density(x: V, nu: V, mu: V, sigma: V) -> V:
        return log_t_density((x - mu) / sigma, nu) - log(sigma)

    @staticmethod
    def _log_tail(z: V, nu: V, upper: bool) -> V:
        away = log_one_side((z <= 0) ^ upper, log_t_spread(z, nu, beyond=True) - LOG_2)
        # At the centre, the square inside that formula hides the slope.
        central = log(0.5 + (-z if upper else z) * exp(log_t_density(z, nu)))
        return switch(abs(z) < 1e-6, central, away)

    def log_cdf(self, x: V, nu: V, mu: V, sigma: V) -> V:
        return self._log_tail((x - mu) / sigma, nu, upper=False)

    def log_ccdf(self, x: V, nu: V, mu: V, sigma: V) -> V:
        return self._log_tail((x - mu) / sigma, nu, upper=True)

    @staticmethod
    def quantile(q: V, nu: V, mu: V, sigma: V) -> V:
        away = pt.sign(q - 0.5) * t_reach(abs(2 * q - 1), 2 * pt.minimum(q, 1 - q), nu)
        central = (q - 0.5) * exp(-log_t_density(pt.zeros_like(nu), nu))
        return mu + sigma * switch(abs(central) < 1e-6, central, away)

    @staticmethod
    def sample(srng: RandomStream, size: Shape, nu: V, mu: V, sigma: V) -> V:
        return srng.t(nu, mu, sigma, size=size)

    @staticmethod
    def typical(nu: V, mu: V, sigma: V) -> V:
        return mu


def _log_gamma_draws(srng: RandomStream, size: Shape, shape: V) -> V:
    """Logarithms of standard gamma draws, which for a small shape often underflow."""
    draws = srng.gamma(shape, scale=1.0, size=size)
    # Near zero the CDF is a power, so the logarithm falls short of a bound by an exponential draw.
    least = np.finfo(draws.dtype).tiny
    shortfall = pt.minimum(srng.exponential(size=size) / shape, 1 / least)
    return switch(draws > least, log(draws), math.log(least) - shortfall)


class SkewStudentT(Distribution):
    """Jones and Faddy's skew t, whose left and right tails thin as `a` and `b` grow."""

    parameters = {"a": positive, "b": positive, "mu": real, "sigma": positive}
    alternatives = (LAM,)
    defaults = {"mu": 0, "sigma": 1}

    @staticmethod
    def _logit(x: V, a: V, b: V, mu: V, sigma: V) -> V:
        """The log-odds of the beta variable that `x` is a function of."""
        return 2 * pt.arcsinh((x - mu) / (sigma * sqrt(a + b)))

    def log_density(self, x: V, a: V, b: V, mu: V, sigma: V) -> V:
        y = self._logit(x, a, b, mu, sigma)
        scale = betaln(a, b) + 0.5 * log(a + b) + log(sigma) - 2 * LOG_2
        return -(a + 0.5) * softplus(-y) - (b + 0.5) * softplus(y) - scale

    def log_cdf(self, x: V, a: V, b: V, mu: V, sigma: V) -> V:
        y = self._logit(x, a, b, mu, sigma)
        return log_beta_tail(a, b, pt.sigmoid(y), pt.sigmoid(-y), upper=False)

    def log_ccdf(self, x: V, a: V, b: V, mu: V, sigma: V) -> V:
        y = self._logit(x, a, b, mu, sigma)
        return log_beta_tail(a, b, pt.sigmoid(y), pt.sigmoid(-y), upper=True)

    @staticmethod
    def quantile(q: V, a: V, b: V, mu: V, sigma: V) -> V:
        return mu + sigma * sqrt(a + b) * pt.sinh(log(beta_odds(a, b, q, 1 - q)) / 2)

    @staticmethod
    def sample(srng: RandomStream, size: Shape, a: V, b: V, mu: V, sigma: V) -> V:
        log_odds = _log_gamma_draws(srng, size, a) - _log_gamma_draws(srng, size, b)
        return mu + sigma * sqrt(a + b) * pt.sinh(log_odds / 2)

    @staticmethod
    def typical(a: V, b: V, mu: V, sigma: V) -> V:
        return mu


class Cauchy(Distribution):
    """Cauchy distribution with location `alpha` and scale `beta`."""

    parameters = {"alpha": real, "beta": positive}

    @staticmethod
    def log_density(x: V, alpha: V, beta: V) -> V:
        return -log1p(((x - alpha) / beta) ** 2) - (log(beta) + LOG_PI)

    @staticmethod
    def log_cdf(x: V, alpha: V, beta: V) -> V:
        return log_one_side(x <= alpha, log(pt.arctan2(beta, magnitude(x - alpha))) - LOG_PI)

    def log_ccdf(self, x: V, alpha: V, beta: V) -> V:
        return self.log_cdf(-x, -alpha, beta)

    @staticmethod
    def quantile(q: V, alpha: V, beta: V) -> V:
        return alpha + switch(q < 0.5, -beta, beta) / pt.tan(math.pi * switch(q < 0.5, q, 1 - q))

    @staticmethod
    def typical(alpha: V, beta: V) -> V:
        return alpha


class Laplace(Distribution):
    """Laplace distribution with location `mu` and scale `b`."""

    parameters = {"mu": real, "b": positive}

    @staticmethod
    def log_density(x: V, mu: V, b: V) -> V:
        return -abs(x - mu) / b - log(2 * b)

    @staticmethod
    def log_cdf(x: V, mu: V, b: V) -> V:
        return log_one_side(x <= mu, -magnitude(x - mu) / b - LOG_2)

    def log_ccdf(self, x: V, mu: V, b: V) -> V:
        return self.log_cdf(-x, -mu, b)

    @staticmethod
    def quantile(q: V, mu: V, b: V) -> V:
        return mu + b * switch(q < 0.5, log(2 * q), -log(2 * (1 - q)))

    @staticmethod
    def typical(mu: V, b: V) -> V:
        return mu


class AsymmetricLaplace(Distribution):
    """Laplace distribution with the rates `b / kappa` below `mu` and `b * kappa` above it.

    In place of `kappa`, `q` is the probability below `mu`.
    """

    parameters = {"kappa": positive, "mu": real, "b": positive}
    alternatives = (Alternative(lambda q: {"kappa": sqrt(q / (1 - q))}, q=open_unit_interval),)

    @staticmethod
    def log_density(x: V, kappa: V, mu: V, b: V) -> V:
        return (x - mu) * switch(x <= mu, b / kappa, -b * kappa) + log(b / (kappa + 1 / kappa))

    @staticmethod
    def log_cdf(x: V, kappa: V, mu: V, b: V) -> V:
        steepness = switch(x <= mu, 1 / kappa, kappa)
        return log_one_side(x <= mu, -magnitude(x - mu) * b * steepness - log1p(steepness**2))

    def log_ccdf(self, x: V, kappa: V, mu: V, b: V) -> V:
        return self.log_cdf(-x, 1 / kappa, -mu, b)

    @staticmethod
    def quantile(q: V, kappa: V, mu: V, b: V) -> V:
        below = log(q) + log1p(1 / kappa**2)
        return mu + switch(below < 0, kappa * below, -(log1p(-q) + log1p(kappa**2)) / kappa) / b

    @staticmethod
    def typical(kappa: V, mu: V, b: V) -> V:
        return mu - (kappa - 1 / kappa) / b


class Logistic(Distribution):
    """Logistic distribution with location `mu` and scale `s`."""

    parameters = {"mu": real, "s": positive}
    defaults = {"mu": 0, "s": 1}

    @staticmethod
    def log_density(x: V, mu: V, s: V) -> V:
        z = magnitude((x - mu) / s)
        return -z - 2 * softplus(-z) - log(s)

    @staticmethod
    def log_cdf(x: V, mu: V, s: V) -> V:
        return -softplus((mu - x) / s)

    @staticmethod
    def log_ccdf(x: V, mu: V, s: V) -> V:
        return -softplus((x - mu) / s)

    @staticmethod
    def quantile(q: V, mu: V, s: V) -> V:
        return mu + s * (log(q) - log1p(-q))

    @staticmethod
    def typical(mu: V, s: V) -> V:
        return mu


class Gumbel(Distribution):
    """Gumbel distribution of maxima, with location `mu` and scale `beta`."""

    parameters = {"mu": real, "beta": positive}
    support = finite

    @staticmethod
    def log_density(x: V, mu: V, beta: V) -> V:
        z = (mu - x) / beta
        return z - exp(z) - log(beta)

    @staticmethod
    def log_cdf(x: V, mu: V, beta: V) -> V:
        return -exp((mu - x) / beta)

    @staticmethod
    def log_ccdf(x: V, mu: V, beta: V) -> V:
        return log_exponential_cdf((mu - x) / beta)

    @staticmethod
    def quantile(q: V, mu: V, beta: V) -> V:
        return mu - beta * log(-log(q))

    @staticmethod
    def typical(mu: V, beta: V) -> V:
        return mu + beta * np.euler_gamma


class Moyal(Distribution):
    """Moyal distribution with location `mu` and scale `sigma`."""

    parameters = {"mu": real, "sigma": positive}
    defaults = {"mu": 0, "sigma": 1}
    support = finite

    @staticmethod
    def log_density(x: V, mu: V, sigma: V) -> V:
        z = (mu - x) / sigma
        return 0.5 * (z - exp(z)) - (log(sigma) + LOG_SQRT_2PI)

    @staticmethod
    def log_cdf(x: V, mu: V, sigma: V) -> V:
        return log_normal_spread(exp((mu - x) / (2 * sigma)), beyond=True)

    @staticmethod
    def log_ccdf(x: V, mu: V, sigma: V) -> V:
        return log_normal_spread(exp((mu - x) / (2 * sigma)), beyond=False)

    @staticmethod
    def quantile(q: V, mu: V, sigma: V) -> V:
        return mu - sigma * (2 * log(erfcinv(q)) + LOG_2)

    @staticmethod
    def typical(mu: V, sigma: V) -> V:
        return mu + sigma * (np.euler_gamma + LOG_2)


class ExGaussian(Distribution):
    """The sum of a normal variable (`mu`, `sigma`) and an exponential one with mean `nu`."""

    parameters = {"mu": real, "sigma": positive, "nu": positive}
    defaults = {"mu": 0, "sigma": 1}

    @staticmethod
    def _log_lag(x: V, mu: V, sigma: V, nu: V) -> V:
        """The log-probability that the normal part is below `x` and the sum is above it."""
        z, rate = (x - mu) / sigma, sigma / nu
        left = log(erfcx((rate - z) / math.sqrt(2))) - 0.5 * z**2 - LOG_2
        return switch(z < rate, left, rate * (rate / 2 - z) + log_ndtr(z - rate))

    def log_density(self, x: V, mu: V, sigma: V, nu: V) -> V:
        return self._log_lag(x, mu, sigma, nu) - log(nu)

    def log_cdf(self, x: V, mu: V, sigma: V, nu: V) -> V:
        return log_difference(log_ndtr((x - mu) / sigma), self._log_lag(x, mu, sigma, nu))

    def log_ccdf(self, x: V, mu: V, sigma: V, nu: V) -> V:
        return pt.logaddexp(log_ndtr((mu - x) / sigma), self._log_lag(x, mu, sigma, nu))

    @staticmethod
    def sample(srng: RandomStream, size: Shape, mu: V, sigma: V, nu: V) -> V:
        return srng.normal(mu, sigma, size=size) + srng.exponential(nu, size=size)

    @staticmethod
    def typical(mu: V, sigma: V, nu: V) -> V:
        return mu + nu


class SkewNormal(Distribution):
    """Skew normal with shape `alpha`, location `mu`, and scale `sigma` or `tau**-0.5`."""

    parameters = {"alpha": real, "mu": real, "sigma": positive}
    alternatives = (TAU,)
    defaults = {"alpha": 1, "mu": 0, "sigma": 1}
    support = finite

    @staticmethod
    def log_density(x: V, alpha: V, mu: V, sigma: V) -> V:
        return Normal.log_density(x, mu, sigma) + log_ndtr(alpha * (x - mu) / sigma) + LOG_2

    @staticmethod
    def log_cdf(x: V, alpha: V, mu: V, sigma: V) -> V:
        z = (x - mu) / sigma
        distance, skew = magnitude(z), magnitude(alpha)
        steepness = sqrt(1 + skew**2)
        # Only the light tail needs integrating: with the heavy one, it makes two normal tails.
        light = (LOG_2 - LOG_SQRT_2PI) + log_integral(
            lambda t: log_ndtr(-skew[..., None] * t) - 0.5 * t**2,
            distance,
            gaussian_reach(distance * steepness) / steepness,
        )
        heavy = log_difference(log_normal_spread(distance, beyond=True), light)
        past_centre = pt.logaddexp(log_normal_spread(distance, beyond=False), light)
        leaning_right = switch(z <= 0, light, switch(heavy < -1, pt.log1mexp(heavy), past_centre))
        return switch(alpha > 0, leaning_right, switch(z <= 0, heavy, pt.log1mexp(light)))

    def log_ccdf(self, x: V, alpha: V, mu: V, sigma: V) -> V:
        return self.log_cdf(-x, -alpha, -mu, sigma)

    @staticmethod
    def sample(srng: RandomStream, size: Shape, alpha: V, mu: V, sigma: V) -> V:
        folded, plain = (srng.normal(0.0, 1.0, size=size) for _ in range(2))
        return mu + sigma * (alpha * abs(folded) + plain) / sqrt(1 + alpha**2)

    @staticmethod
    def typical(alpha: V, mu: V, sigma: V) -> V:
        return mu + sigma * math.sqrt(2 / math.pi) * alpha / sqrt(1 + alpha**2)
