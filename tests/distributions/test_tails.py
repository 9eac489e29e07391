"""Accuracy where the textbook formula underflows or cancels, against mpmath."""

import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.distributions import icdf, logccdf, logcdf, logp
from tensorlib.random import RandomStream
from tests.distributions.table import assert_uniform
from tests.support import assert_close


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def t_below(x, nu):
    return mp.betainc(nu / 2, 0.5, 0, nu / (nu + x * x), regularized=True) / 2


def falling_integral(density, start, width):
    """mpmath's tolerance is absolute, so the integrand is scaled to start at one."""
    with mp.workdps(30):
        points = mp.linspace(start, start + width, 5)
        return abs(mp.quad(lambda t: density(t) / density(start), points)) * density(start)


def rice(x):
    return x * mp.exp(-(x * x + 4) / 2) * mp.besseli(0, 2 * x)


def binomial(k, n, p):
    return mp.binomial(n, k) * p**k * (1 - p) ** (n - k)


# The log of a probability as a graph of one number, that number, and the probability itself.
# fmt: off
CASES = [
    (lambda v: logp(dist.Bernoulli(logit_p=v), 0), 40, lambda v: sigmoid(-v)),
    (lambda v: logp(dist.Bernoulli(logit_p=v), 1), 40, sigmoid),
    (lambda v: logp(dist.Bernoulli(pt.sigmoid(v)), 0), 800, lambda v: sigmoid(-v)),
    (lambda v: logcdf(dist.Bernoulli(logit_p=v), 0), 40, lambda v: sigmoid(-v)),
    (lambda v: logp(dist.Binomial(5, logit_p=v), 3), 40, lambda v: binomial(3, 5, sigmoid(v))),
    (lambda v: logcdf(dist.Binomial(5, logit_p=v), 1), 40,
     lambda v: binomial(0, 5, sigmoid(v)) + binomial(1, 5, sigmoid(v))),
    (lambda v: logp(dist.Categorical(logit_p=[v, 0]), 1), 800, lambda v: sigmoid(-v)),
    (lambda v: logp(dist.Poisson(pt.exp(v)), 2), -800, lambda v: mp.exp(2 * v - mp.exp(v)) / 2),
    (lambda v: logp(dist.Beta(2, 3), pt.sigmoid(v)), 50,
     lambda v: 12 * sigmoid(v) * sigmoid(-v) ** 2),
    (lambda v: logp(dist.NegativeBinomial(v, 1e13), 3), 2,
     lambda v: mp.binomial(10**13 + 2, 3) * (v / (v + 10**13)) ** 3 / (1 + v / 10**13) ** 10**13),
    (lambda v: logp(dist.StudentT(1e15), v), 2, mp.npdf),
    (lambda v: logp(dist.OrderedLogistic(v, [0, 1]), 1), 60,
     lambda v: sigmoid(1 - v) - sigmoid(-v)),
    (lambda v: logp(dist.OrderedProbit(v, [0, 1]), 1), -45,
     lambda v: mp.ncdf(v) - mp.ncdf(v - 1)),
    (lambda v: logp(dist.TruncatedNormal(lower=v), 30.1), 30,
     lambda v: mp.npdf(30.1) / mp.ncdf(-v)),
    (lambda v: logp(dist.TruncatedNormal(v, lower=-41, upper=-40), -40.5), 1,
     lambda v: mp.npdf(-40.5 - v) / (mp.ncdf(-40 - v) - mp.ncdf(-41 - v))),
    (lambda v: logp(dist.TruncatedNormal(0, 1e17, lower=0, upper=v), 0.5), 2, lambda v: 1 / v),
    (lambda v: logp(dist.TruncatedNormal(3e13, 1e13, lower=0, upper=v), 0.5), 2, lambda v: 1 / v),
    (lambda v: logp(dist.TruncatedNormal(-2, lower=0, upper=v), 0), 0.008,
     lambda v: mp.npdf(2) / (mp.ncdf(v + 2) - mp.ncdf(2))),
    (lambda v: logp(dist.OrderedProbit(0, [0, 1], v), 1), 1e15, lambda v: mp.ncdf(1 / v) - 0.5),
    (lambda v: logp(dist.Truncated(dist.Cauchy(0, 1e17), -1, v), 0.5), 2, lambda v: 1 / (v + 1)),
    (lambda v: logp(dist.Truncated(dist.Pareto(v, 1), 3, 3 + 2**-40), 3) + v, 2,
     lambda v: mp.exp(v) * v / 3 / (1 - (3 / mp.mpf(3 + 2**-40)) ** v)),
    (lambda v: logp(dist.Truncated(dist.Geometric(v / 1e12), 10**12, 10**12 + 1), 10**12) + v,
     2, lambda v: mp.exp(v) / (2 - v / 1e12)),
    (lambda v: logp(dist.Censored(dist.Normal(v), None, 50), 50), 1, lambda v: mp.ncdf(v - 50)),
    (lambda v: logp(dist.NormalMixture([0.5, 0.5], [0, 1]), v), 60,
     lambda v: (mp.npdf(v) + mp.npdf(v - 1)) / 2),
    (lambda v: logp(dist.HurdlePoisson(0.5, v), 2), 1e-20, lambda v: v * v / 4 / mp.expm1(v)),
    (lambda v: logcdf(dist.Normal(), v), 10, mp.ncdf),
    (lambda v: logcdf(dist.HalfNormal(), v), 1e-30, lambda v: mp.erf(v / mp.sqrt(2))),
    (lambda v: logcdf(dist.StudentT(50), v), -1e9, lambda v: t_below(v, 50)),
    (lambda v: logccdf(dist.Cauchy(0, 1), v), 1e30, lambda v: mp.atan(1 / v) / mp.pi),
    (lambda v: logccdf(dist.Gamma(3, 1), v), 2000, lambda v: mp.exp(-v) * (1 + v + v * v / 2)),
    (lambda v: logccdf(dist.Gumbel(0, 1), v), 900, lambda v: -mp.expm1(-mp.exp(-v))),
    (lambda v: logcdf(dist.Weibull(40, 1), v), 1e-10, lambda v: -mp.expm1(-(v**40))),
    (lambda v: logcdf(dist.ExGaussian(nu=2), v), -40,
     lambda v: mp.ncdf(v) - mp.exp(0.125 - v / 2) * mp.ncdf(v - 0.5)),
    (lambda v: logccdf(dist.Wald(1, 400), v), 9,
     lambda v: mp.ncdf(20 * (1 - v) / v**0.5) - mp.exp(800) * mp.ncdf(-20 * (1 + v) / v**0.5)),
    (lambda v: logcdf(dist.SkewNormal(1), v), -30, lambda v: mp.ncdf(v) ** 2),
    (lambda v: logccdf(dist.Rice(2), v), 45, lambda v: falling_integral(rice, v, 1.5)),
]
# fmt: on


def test_values_and_slopes(mode):
    inputs = [pt.dscalar() for _ in CASES]
    values = [build(v) for (build, *_), v in zip(CASES, inputs, strict=True)]
    outputs = [*values, *tl.grad(sum(values), inputs)]
    found = tl.function(inputs, outputs, mode=mode)(*(float(point) for _, point, _ in CASES))
    with mp.workdps(120):
        for index, (_, point, probability) in enumerate(CASES):
            v, h = mp.mpf(point), mp.mpf(point) * 1e-9
            slope = (mp.log(probability(v + h)) - mp.log(probability(v - h))) / (2 * h)
            actual = found[index], found[len(CASES) + index]
            np.testing.assert_allclose(
                actual[0], float(mp.log(probability(v))), 1e-10, err_msg=index
            )
            np.testing.assert_allclose(actual[1], float(slope), 1e-7, err_msg=index)


def test_draws_and_quantiles(mode):
    srng, q = RandomStream(3), pt.dvector("q")
    outputs = [
        dist.TruncatedNormal(lower=30).draw(srng, 500),
        dist.TruncatedNormal(lower=-51, upper=-50).draw(srng, 500),
        dist.Truncated(dist.Exponential(2), lower=600).draw(srng, 500),
        dist.TruncatedNormal(0, 1e17, lower=0, upper=1).draw(srng, 500),
        icdf(dist.Gamma(3, 2), q),
        icdf(dist.StudentT(4), q),
        icdf(dist.Poisson(1e4), q),
    ]
    levels = np.array([1e-100, 1e-12, 0.5, 1 - 2**-40])
    above, between, waits, flat, gamma, t, counts = tl.function([q], outputs, mode=mode)(levels)
    assert_uniform(stats.truncnorm(30, np.inf).cdf(above))
    assert_uniform(stats.truncnorm(-51, -50).cdf(between))
    assert_uniform(stats.expon(600, 0.5).cdf(waits))
    assert_uniform(flat)
    assert_close(gamma, stats.gamma(3, scale=0.5).ppf(levels))
    assert_close(stats.t(4).logcdf(t), np.log(levels))
    assert_close(counts, stats.poisson(1e4).ppf(levels), rtol=0)


@pytest.mark.parametrize("family", ["Normal", "StudentT", "Laplace", "Logistic", "Gumbel", "Moyal"])
def test_any_very_wide_family_is_uniform_on_the_unit_interval(family):
    scales, x = np.array([1e11, 1e13, 1e17, 1e100]), np.array([[0.2], [0.9]])
    leading = [4] if family == "StudentT" else []
    d = dist.Truncated(getattr(dist, family)(*leading, 0.3, scales), 0, 1)
    outputs = [logp(d, x), logcdf(d, x), logccdf(d, x), icdf(d, x)]
    found = tl.function([], outputs, mode="FAST_COMPILE")()
    assert_close(found, np.array([0 * x, np.log(x), np.log1p(-x), x]) + 0 * scales, atol=1e-9)


def test_slopes_where_formulas_change_branch(mode):
    """The slope of a log-CDF is the density over the CDF, at the centre as anywhere else."""
    x = pt.dscalar("x")
    families = [
        dist.StudentT(3),
        dist.Cauchy(0, 2),
        dist.Laplace(0, 2),
        dist.AsymmetricLaplace(2, 0, 1),
        dist.SkewNormal(2),
        dist.SkewNormal(-2),
        dist.VonMises(0, 2),
        dist.Triangular(-1, 2, 0),
    ]
    slopes = [tl.grad(logcdf(d, x), x) for d in families]
    ratios = [pt.exp(logp(d, x) - logcdf(d, x)) for d in families]
    assert_close(*tl.function([x], [pt.stack(slopes), pt.stack(ratios)], mode=mode)(0.0))


def test_an_atom_on_a_bound_is_counted(mode):
    """Continuous families with a mass at one value, inside combinators that meet that value."""
    normal, gamma = stats.norm(0.5), stats.gamma(2)
    tobit = dist.Censored(dist.Normal(0.5), 0, 1)
    kept, mass = dist.Truncated(dist.HurdleGamma(0.7, 2, 1), 0, 3), 0.3 + 0.7 * gamma.cdf(3)
    inflated, hurdle = dist.ZeroInflated(0.7, tobit), dist.Hurdle(0.7, tobit)
    pairs = [
        (logp(kept, 0.0), 0.3 / mass),
        (logp(kept, 1.0), 0.7 * gamma.pdf(1) / mass),
        (logcdf(kept, 0.0), 0.3 / mass),
        (logp(dist.Truncated(tobit, lower=0), 0.2), normal.pdf(0.2)),
        (logp(dist.Censored(tobit, upper=1), 1.0), normal.sf(1)),
        (logp(inflated, 0.0), 0.3 + 0.7 * normal.cdf(0)),
        (logp(hurdle, 0.2), 0.7 * normal.pdf(0.2) / normal.sf(0)),
    ]
    outputs = [pt.stack([x for x, _ in pairs]), kept.draw(RandomStream(1), 2000)]
    logs, draws = tl.function([], outputs, mode=mode)()
    assert_close(np.exp(logs), [expected for _, expected in pairs])
    assert stats.binomtest((draws == 0).sum(), 2000, 0.3 / mass).pvalue > 1e-3
