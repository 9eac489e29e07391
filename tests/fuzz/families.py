"""The families and combinators of random models, each beside SciPy's version of it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.stats
from scipy import special

import tensorlib.tensor as pt
from tensorlib import distributions as dist


class Family(NamedTuple):
    """`domains` names the kind of expression that each parameter takes, and `support` a draw's."""

    support: str
    domains: str
    ours: Callable
    theirs: Callable


class Frozen:
    """A SciPy family with its arguments. SciPy's own freezing takes most of a model's time."""

    def __init__(self, family, *arguments, **named):
        self.family, self.arguments, self.named = family, arguments, named

    def __getattr__(self, name):
        method = getattr(self.family, name)
        return lambda *values: method(*values, *self.arguments, **self.named)


class Stats:
    def __getattr__(self, name):
        return partial(Frozen, getattr(scipy.stats, name))


stats = Stats()


def log_density(frozen, x):
    return frozen.logpmf(x) if hasattr(frozen, "logpmf") else frozen.logpdf(x)


class Truncated:
    def __init__(self, base, lower, upper):
        self.base, self.lower, self.upper = base, lower, upper
        self.below, self.mass = base.cdf(lower), base.cdf(upper) - base.cdf(lower)

    def logpdf(self, x):
        inside = (x >= self.lower) & (x <= self.upper)
        log_mass = np.log(np.where(self.mass > 1e-5, self.mass, np.nan))  # Or else it cancels.
        return np.where(inside, self.base.logpdf(x) - log_mass, -np.inf)

    def ppf(self, q):
        return self.base.ppf(self.below + q * self.mass)


class Censored:
    def __init__(self, base, lower, upper):
        self.base, self.lower, self.upper = base, lower, upper

    def logpdf(self, x):
        ends = [self.base.logcdf(x), self.base.logsf(x)]
        return np.select([x <= self.lower, x >= self.upper], ends, self.base.logpdf(x))

    def ppf(self, q):
        return np.clip(self.base.ppf(q), self.lower, self.upper)


class Mixed:
    """`first` with probability `weight`, and otherwise `second`."""

    def __init__(self, weight, first, second):
        self.weight, self.parts = weight, (first, second)

    def logpdf(self, x):
        first, second = (log_density(part, x) for part in self.parts)
        return np.logaddexp(np.log(self.weight) + first, np.log1p(-self.weight) + second)

    def ppf(self, q):
        return np.where(q * 1e3 % 1 < self.weight, *(part.ppf(q) for part in self.parts))


class Counts:
    """SciPy's quantile of a count whose mean is at an end of its range may lie outside it."""

    def __init__(self, base):
        self.base, self.logpmf = base, base.logpmf

    def ppf(self, q):
        return np.where(self.base.var() > 0, self.base.ppf(q), self.base.mean())


def normal_mixture(w, a, b, sigma):
    return dist.Mixture(pt.stack([w, 1 - w], -1), [dist.Normal(a, sigma), dist.Normal(b, 1)])


def gamma(alpha, beta):
    return stats.gamma(alpha, scale=1 / beta)


def ordinal(eta):
    class Ordinal:
        def logpmf(self, x):
            edges = np.array([-np.inf, -0.5, 1.0, np.inf])
            low, high = edges[x.astype(int)] - eta, edges[x.astype(int) + 1] - eta
            return special.log_expit(high) + special.log_expit(-low) + np.log(-np.expm1(low - high))

        def ppf(self, q):
            return np.searchsorted([-0.5, 1.0], eta + special.logit(q))

    return Ordinal()


# fmt: off
CONTINUOUS = [
    *[Family("real", "real positive", dist.Normal, stats.norm)] * 4,
    Family("real", "positive real positive",
           lambda nu, mu, sigma: dist.StudentT(nu, mu=mu, sigma=sigma), stats.t),
    Family("real", "real positive", dist.Cauchy, stats.cauchy),
    Family("real", "real positive", dist.Laplace, stats.laplace),
    Family("real", "real positive", dist.Logistic, stats.logistic),
    Family("real", "real positive", dist.Gumbel, stats.gumbel_r),
    Family("real", "real real positive",
           lambda a, mu, sigma: dist.SkewNormal(alpha=a, mu=mu, sigma=sigma), stats.skewnorm),
    Family("real", "unit real real positive", normal_mixture,
           lambda w, a, b, sigma: Mixed(w, stats.norm(a, sigma), stats.norm(b, 1))),
    Family("real", "real positive", lambda mu, s: dist.TruncatedNormal(mu, s, lower=-1, upper=2),
           lambda mu, s: Truncated(stats.norm(mu, s), -1, 2)),
    Family("real", "real positive", lambda low, width: dist.Uniform(low - 3, low + width),
           lambda low, width: stats.uniform(low - 3, width + 3)),
    Family("positive", "positive", dist.HalfNormal, lambda sigma: stats.halfnorm(0, sigma)),
    Family("positive", "positive", dist.HalfCauchy, lambda beta: stats.halfcauchy(0, beta)),
    Family("positive", "positive", dist.Exponential, lambda lam: stats.expon(0, 1 / lam)),
    Family("positive", "real positive", dist.LogNormal,
           lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu))),
    Family("positive", "positive positive", dist.Gamma, gamma),
    Family("positive", "positive positive", dist.InverseGamma,
           lambda a, b: stats.invgamma(a, 0, b)),
    Family("positive", "positive positive", dist.Weibull, lambda a, b: stats.weibull_min(a, 0, b)),
    Family("positive", "positive", lambda lam: dist.Truncated(dist.Exponential(lam), upper=4),
           lambda lam: Truncated(stats.expon(0, 1 / lam), 0, 4)),
    Family("positive", "positive", lambda b: dist.Truncated(dist.Gamma(2, b), lower=0.3),
           lambda b: Truncated(gamma(2, b), 0.3, np.inf)),
    *[Family("unit", "positive positive", dist.Beta, stats.beta)] * 2,
    Family("unit", "", lambda: dist.Uniform(0, 1), stats.uniform),
]

ONLY_OBSERVED = [
    *[Family("count", "probability", dist.Bernoulli, lambda p: Counts(stats.bernoulli(p)))] * 3,
    *[Family("count", "probability", lambda p: dist.Binomial(7, p),
             lambda p: Counts(stats.binom(7, p)))] * 4,
    *[Family("count", "rate", dist.Poisson, lambda mu: Counts(stats.poisson(mu)))] * 4,
    Family("count", "real", lambda z: dist.Bernoulli(logit_p=z),
           lambda z: stats.bernoulli(special.expit(z))),
    Family("count", "unit", dist.Geometric, stats.geom),
    Family("count", "positive positive", dist.NegativeBinomial,
           lambda mu, alpha: stats.nbinom(alpha, alpha / (alpha + mu))),
    Family("count", "positive positive", lambda a, b: dist.BetaBinomial(a, b, 6),
           lambda a, b: stats.betabinom(6, a, b)),
    Family("count", "unit positive", dist.ZeroInflatedPoisson,
           lambda psi, mu: Mixed(psi, stats.poisson(mu), stats.randint(0, 1))),
    Family("count", "real", lambda eta: dist.OrderedLogistic(eta, np.array([-0.5, 1.0])), ordinal),
    Family("real", "real positive", lambda mu, s: dist.Censored(dist.Normal(mu, s), -0.5, 1),
           lambda mu, s: Censored(stats.norm(mu, s), -0.5, 1)),
    Family("positive", "positive positive", lambda a, b: dist.Censored(dist.Weibull(a, b), None, 1),
           lambda a, b: Censored(stats.weibull_min(a, 0, b), -np.inf, 1)),
]
# fmt: on
