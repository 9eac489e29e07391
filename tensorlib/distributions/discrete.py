"""Families of integers, and `DiracDelta`."""

import math
from typing import Any

from tensorlib import dtypes
from tensorlib import tensor as pt
from tensorlib.distributions.base import Alternative, Distribution, Shape
from tensorlib.distributions.constraints import (
    Range,
    count,
    integer,
    nonnegative,
    open_unit_interval,
    positive,
    real,
    unit_interval,
)
from tensorlib.distributions.numerics import (
    as_float,
    log_beta_tail,
    log_choose,
    log_rising_ratio,
    times_log,
    times_log_complement,
)
from tensorlib.graph.basic import Variable as V
from tensorlib.graph.basic import as_variable
from tensorlib.ops.shape import iota
from tensorlib.random import RandomStream
from tensorlib.random.domains import MAX_RATE
from tensorlib.tensor import floor, log, log1p, softplus, switch
from tensorlib.tensor.special import gammaln, log_gammainc, log_gammaincc

LOGIT_P = Alternative(lambda logit_p: {"p": pt.sigmoid(logit_p)}, logit_p=real)
_NONZERO_PROBABILITY = Range(0, 1, "(]")


class Bernoulli(Distribution):
    """One with the probability `p`, or with the log-odds `logit_p`, and otherwise zero."""

    parameters = {"p": unit_interval}
    alternatives = (LOGIT_P,)
    support = Range(0, 1, integer=True)

    def log_density(self, x: V, p: V) -> V:
        if "logit_p" in self.given:
            return -softplus((1 - 2 * x) * self.given["logit_p"])
        return switch(x > 0, log(p), log1p(-p))

    @staticmethod
    def log_cdf(x: V, p: V) -> V:
        return log1p(-p)

    @staticmethod
    def log_ccdf(x: V, p: V) -> V:
        return log(p)

    @staticmethod
    def quantile(q: V, p: V) -> V:
        return (q > 1 - p).astype(q.dtype)

    @staticmethod
    def sample(srng: RandomStream, size: Shape, p: V) -> V:
        return srng.bernoulli(p, size=size)

    @staticmethod
    def typical(p: V) -> V:
        return p >= 0.5


class Binomial(Distribution):
    """The successes in `n` trials, each with the probability `p` or the log-odds `logit_p`."""

    parameters = {"n": count, "p": unit_interval}
    alternatives = (LOGIT_P,)

    @property
    def support(self) -> Range:
        return Range(0, self.arguments[0], integer=True)

    @staticmethod
    def log_density(x: V, n: V, p: V) -> V:
        return times_log(x, p) + times_log_complement(n - x, p) + log_choose(n, x)

    @staticmethod
    def log_cdf(x: V, n: V, p: V) -> V:
        return log_beta_tail(x + 1, n - x, p, 1 - p, upper=True)

    @staticmethod
    def log_ccdf(x: V, n: V, p: V) -> V:
        return log_beta_tail(x + 1, n - x, p, 1 - p, upper=False)

    @staticmethod
    def sample(srng: RandomStream, size: Shape, n: V, p: V) -> V:
        return srng.binomial(n.astype("int64"), p, size=size)

    @staticmethod
    def typical(n: V, p: V) -> V:
        return pt.round(n * p)


class _Enumerated(Distribution):
    """A family with finitely many values from 0 up, whose CDF is a sum over all of them."""

    def _log_total(self, x: V, upper: bool) -> V:
        most = self.bounds.upper.max().astype("int64")
        values = as_float(iota(most + 1, trailing=max(x.ndim, len(self.batch_shape))))
        counted = values > x if upper else values <= x
        return pt.logsumexp(switch(counted, self.density(values), -math.inf), axis=0)

    def log_cdf(self, x: V, *arguments: V) -> V:
        return self._log_total(x, upper=False)

    def log_ccdf(self, x: V, *arguments: V) -> V:
        return self._log_total(x, upper=True)


class BetaBinomial(_Enumerated):
    """The successes in `n` trials that share a probability drawn from `Beta(alpha, beta)`."""

    parameters = {"alpha": positive, "beta": positive, "n": count}

    @property
    def support(self) -> Range:
        return Range(0, self.arguments[2], integer=True)

    @staticmethod
    def log_density(x: V, alpha: V, beta: V, n: V) -> V:
        total = alpha + beta
        binomial = x * log(alpha / total) + (n - x) * log(beta / total) + log_choose(n, x)
        spread = log_rising_ratio(alpha, x) + log_rising_ratio(beta, n - x)
        return binomial + spread - log_rising_ratio(total, n)

    @staticmethod
    def sample(srng: RandomStream, size: Shape, alpha: V, beta: V, n: V) -> V:
        return Binomial.sample(srng, size, n, srng.beta(alpha, beta, size=size))

    @staticmethod
    def typical(alpha: V, beta: V, n: V) -> V:
        return pt.round(n * alpha / (alpha + beta))


class HyperGeometric(_Enumerated):
    """The successes among `n` items taken, without replacement, from `N` that hold `k`."""

    parameters = {"N": count, "k": count, "n": count}

    @property
    def support(self) -> Range:
        N, k, n = self.arguments
        return Range(pt.maximum(n + k - N, 0), pt.minimum(k, n), integer=True)

    def check_relations(self, N: V, k: V, n: V) -> None:
        self.require(k <= N, "k must be at most N, but they are {} and {}", k, N)
        self.require(n <= N, "n must be at most N, but they are {} and {}", n, N)

    @staticmethod
    def log_density(x: V, N: V, k: V, n: V) -> V:
        return log_choose(k, x) + log_choose(N - k, n - x) - log_choose(N, n)

    @staticmethod
    def sample(srng: RandomStream, size: Shape, N: V, k: V, n: V) -> V:
        return srng.hypergeometric(*(x.astype("int64") for x in (k, N - k, n)), size=size)

    @staticmethod
    def typical(N: V, k: V, n: V) -> V:
        return floor((n + 1) * (k + 1) / (N + 2))


class Poisson(Distribution):
    """Poisson distribution with mean `mu`."""

    parameters = {"mu": nonnegative}
    support = count

    @staticmethod
    def log_density(x: V, mu: V) -> V:
        return times_log(x, mu) - mu - gammaln(x + 1)

    @staticmethod
    def log_cdf(x: V, mu: V) -> V:
        return log_gammaincc(x + 1, mu)

    @staticmethod
    def log_ccdf(x: V, mu: V) -> V:
        return log_gammainc(x + 1, mu)

    @staticmethod
    def sample(srng: RandomStream, size: Shape, mu: V) -> V:
        return srng.poisson(mu, size=size)

    @staticmethod
    def typical(mu: V) -> V:
        return floor(mu)


class NegativeBinomial(Distribution):
    """A count with mean `mu` and variance `mu + mu**2 / alpha`.

    Equally, the failures before the `n`-th success, of probability `p`; `n` is `alpha`.
    """

    parameters = {"mu": nonnegative, "alpha": positive}
    alternatives = (
        Alternative(lambda n: {"alpha": n}, n=positive),
        Alternative(lambda p, alpha: {"mu": alpha * (1 - p) / p}, p=_NONZERO_PROBABILITY),
    )
    support = count

    def __init__(self, mu: Any = None, alpha: Any = None, p: Any = None, n: Any = None) -> None:
        super().__init__(mu=mu, alpha=alpha, p=p, n=n)

    @staticmethod
    def log_density(x: V, mu: V, alpha: V) -> V:
        # No term grows with alpha, so the Poisson limit is reached without cancellation.
        growth = log_rising_ratio(alpha, x) - (alpha + x) * log1p(mu / alpha)
        return times_log(x, mu) + growth - gammaln(x + 1)

    @staticmethod
    def log_cdf(x: V, mu: V, alpha: V) -> V:
        return log_beta_tail(alpha, x + 1, alpha / (alpha + mu), mu / (alpha + mu), upper=False)

    @staticmethod
    def log_ccdf(x: V, mu: V, alpha: V) -> V:
        return log_beta_tail(alpha, x + 1, alpha / (alpha + mu), mu / (alpha + mu), upper=True)

    @staticmethod
    def sample(srng: RandomStream, size: Shape, mu: V, alpha: V) -> V:
        rate = mu * (srng.gamma(alpha, scale=1.0, size=size, dtype="float64") / alpha)
        # A rare rate beyond int64 saturates, while a mean beyond it is still refused.
        return srng.poisson(pt.minimum(rate, pt.maximum(mu.astype("float64"), MAX_RATE)), size=size)

    @staticmethod
    def typical(mu: V, alpha: V) -> V:
        return floor(mu)


class Geometric(Distribution):
    """The number of trials up to the first success, of probability `p`."""

    parameters = {"p": _NONZERO_PROBABILITY}
    support = Range(1, ends="[)", integer=True)

    @staticmethod
    def log_density(x: V, p: V) -> V:
        return log(p) + times_log_complement(x - 1, p)

    @staticmethod
    def log_cdf(x: V, p: V) -> V:
        # Going through the logarithm of 1 - p would lose the slope where that is zero.
        return switch(pt.eq(p, 1), -((1 - p) ** x), pt.log1mexp(x * log1p(-p)))

    @staticmethod
    def log_ccdf(x: V, p: V) -> V:
        return x * log1p(-p)

    @staticmethod
    def sample(srng: RandomStream, size: Shape, p: V) -> V:
        return srng.geometric(p, size=size)

    @staticmethod
    def typical(p: V) -> V:
        return pt.round(1 / p)


class DiscreteWeibull(Distribution):
    """A count that reaches `x` with the probability `q ** (x ** beta)`."""

    parameters = {"q": open_unit_interval, "beta": positive}
    support = count

    @staticmethod
    def log_density(x: V, q: V, beta: V) -> V:
        return x**beta * log(q) + pt.log1mexp(((x + 1) ** beta - x**beta) * log(q))

    @staticmethod
    def log_ccdf(x: V, q: V, beta: V) -> V:
        return (x + 1) ** beta * log(q)

    @staticmethod
    def sample(srng: RandomStream, size: Shape, q: V, beta: V) -> V:
        return floor(srng.exponential(-1 / log(q), size=size) ** (1 / beta))

    @staticmethod
    def typical(q: V, beta: V) -> V:
        return pt.maximum(floor((math.log(0.5) / log(q)) ** (1 / beta) - 1), 0)


class DiscreteUniform(Distribution):
    """Equally likely integers from `lower` to `upper`, both included."""

    parameters = {"lower": integer, "upper": integer}

    @property
    def support(self) -> Range:
        lower, upper = self.arguments
        return Range(lower, upper, integer=True)

    def check_relations(self, lower: V, upper: V) -> None:
        self.require(
            lower <= upper, "lower must be at most upper, but they are {} and {}", lower, upper
        )

    @staticmethod
    def log_density(x: V, lower: V, upper: V) -> V:
        return -log(upper - lower + 1)

    @staticmethod
    def log_cdf(x: V, lower: V, upper: V) -> V:
        return -log1p((upper - x) / (x - lower + 1))

    @staticmethod
    def sample(srng: RandomStream, size: Shape, lower: V, upper: V) -> V:
        return srng.integers(lower.astype("int64"), upper.astype("int64") + 1, size=size)

    @staticmethod
    def typical(lower: V, upper: V) -> V:
        return floor((lower + upper) / 2)


class DiracDelta(Distribution):
    """The value `c`, with certainty. It counts as discrete if `c` has an integer dtype."""

    parameters = {"c": real}
    has_atoms = True

    def __init__(self, c: Any) -> None:
        super().__init__(c)
        c, is_integer = self.arguments[0], as_variable(c).dtype not in dtypes.FLOATS
        self.support = Range(c, c, integer=is_integer)

    @staticmethod
    def log_density(x: V, c: V) -> V:
        return x - c  # Zero, unless x is NaN.

    log_cdf = log_density

    @staticmethod
    def quantile(q: V, c: V) -> V:
        return c

    def inverse_of_tails(self, log_below: V, log_above: V) -> V:
        return self.arguments[0] + pt.zeros_like(log_below)

    @staticmethod
    def typical(c: V) -> V:
        return c
