"""Every univariate family, with SciPy's version of it or one built from its definition."""

import math

import numpy as np
from scipy import integrate, interpolate, special, stats

from tensorlib import distributions as dist
from tests.distributions.table import Row


class Defined:
    """The parts of a frozen SciPy distribution that the tests use, from a density and a CDF."""

    def __init__(self, pdf, cdf, lower=-math.inf, upper=math.inf, is_discrete=False):
        self.pdf, self.cdf, self.ends, self.is_discrete = pdf, cdf, (lower, upper), is_discrete

    def support(self):
        return self.ends

    def logpdf(self, x):
        return np.log(self.pdf(x))

    def logcdf(self, x):
        return np.log(self.cdf(x))

    def logsf(self, x):
        with np.errstate(divide="ignore"):
            return np.log1p(-np.minimum(self.cdf(x), 1))

    def ppf(self, q):
        low, high = (np.clip(end, -1e3, 1e3) + 0 * q for end in self.ends)
        low = low - 1e-9
        for _ in range(70):
            middle = (low + high) / 2
            reached = self.cdf(np.maximum(middle, self.ends[0])) >= q
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        high = np.where(high < self.ends[0] + 1e-14, self.ends[0], high)
        return np.round(high) if self.is_discrete else high


def tabulated(pmf, lower=0, upper=math.inf):
    """A distribution of counts, all but 1e-16 of which lie below 250."""
    table = pmf(np.arange(250.0)[:, None]) * np.ones(2)
    totals = np.vstack([np.zeros(2), np.cumsum(table / table.sum(axis=0), axis=0)])
    totals[totals > 1 - 1e-15] = 1

    def cdf(x):
        return totals[np.clip(np.floor(x) + 1, 0, 250).astype(int), [0, 1]]

    return Defined(pmf, cdf, lower, upper, is_discrete=True)


def categories(p):
    last = p.shape[1] - 1
    return tabulated(lambda x: sum((x == k) * p[:, k] for k in range(last + 1)), 0, last)


def ordinal(noise, cutpoints):
    return categories(np.diff(noise.cdf(cutpoints.T).T, prepend=0, append=1))


def inflated(psi, base, upper=math.inf):
    return tabulated(lambda x: (x == 0) * (1 - psi) + psi * base.pmf(x), 0, upper)


def count_hurdle(psi, base):
    return tabulated(lambda x: np.where(x == 0, 1 - psi, psi * base.pmf(x) / base.sf(0)))


def hurdle(psi, base):
    return Defined(
        lambda x: np.where(x == 0, 1 - psi, psi * base.pdf(x)),
        lambda x: (x >= 0) * (1 - psi) + psi * base.cdf(x),
        0,
    )


def mixed(w, *parts):
    return Defined(
        lambda x: sum(w[:, k] * part.pdf(x) for k, part in enumerate(parts)),
        lambda x: sum(w[:, k] * part.cdf(x) for k, part in enumerate(parts)),
        np.min([part.support()[0] * np.ones(2) for part in parts], axis=0),
    )


def truncated(base, lower, upper):
    mass = base.cdf(upper) - base.cdf(lower)
    return Defined(
        lambda x: base.pdf(x) / mass, lambda x: (base.cdf(x) - base.cdf(lower)) / mass, lower, upper
    )


def censored(base, lower, upper):
    return Defined(
        lambda x: np.select([x <= lower, x >= upper], [base.cdf(x), base.sf(x)], base.pdf(x)),
        lambda x: np.select([x < lower, x >= upper], [0, 1], base.cdf(x)),
        lower,
        upper,
    )


def von_mises(mu, kappa):
    base = stats.vonmises(kappa, mu)
    return Defined(base.pdf, lambda x: base.cdf(x) - base.cdf(-np.pi), -np.pi, np.pi)


def logit_normal(mu, sigma):
    base = stats.norm(mu, sigma)
    return Defined(
        lambda x: base.pdf(special.logit(x)) / (x * (1 - x)),
        lambda x: base.cdf(special.logit(x)),
        0,
        1,
    )


def half_t(nu, sigma):
    base = stats.t(nu, 0, sigma)
    return Defined(lambda x: 2 * base.pdf(x), lambda x: 2 * base.cdf(x) - 1, 0)


def broken_line(x_points, pdf_points):
    lines = [
        interpolate.InterpolatedUnivariateSpline(xs, ys / integrate.trapezoid(ys, xs), k=1)
        for xs, ys in zip(x_points, pdf_points, strict=True)
    ]

    def by_member(functions):
        def evaluate(x):
            inside = np.clip(x, x_points[:, 0], x_points[:, -1])
            return np.stack([f(inside[..., at]) for at, f in enumerate(functions)], axis=-1)

        return evaluate

    areas = [line.antiderivative() for line in lines]
    return Defined(by_member(lines), by_member(areas), x_points[:, 0], x_points[:, -1])


def kumaraswamy(a, b):
    return Defined(
        lambda x: a * b * x ** (a - 1) * (1 - x**a) ** (b - 1), lambda x: 1 - (1 - x**a) ** b, 0, 1
    )


def negative_binomial(mu, alpha):
    return stats.nbinom(alpha, alpha / (alpha + mu))


def log_normal(mu, sigma):
    return stats.lognorm(sigma, scale=np.exp(mu))


def gamma(alpha, beta):
    return stats.gamma(alpha, scale=1 / beta)


MU, SIGMA, A, B, P = [0.4, -1.2], [0.7, 2.1], [2.3, 0.8], [1.4, 3.1], [0.33, 0.81]
N, MEANS, W = [7, 12], [1.7, 6.2], [[0.3, 0.7], [0.85, 0.15]]
CUTS, PROBABILITIES = [[-1.0, 0.3, 1.5], [-2.0, -0.6, 0.1]], [[0.2, 0.45, 0.35], [0.6, 0.1, 0.3]]
NORMAL, SHAPES = {"mu": MU, "sigma": SIGMA}, {"alpha": A, "beta": B}
ENDS = {"lower": [0.2, -2.0], "upper": [1.3, 0.5]}
DISPERSED = {"mu": MEANS, "alpha": B}

# fmt: off
ROWS = [
    Row("Normal", NORMAL, "sigma", lambda mu, sigma: stats.norm(mu, sigma)),
    Row("StudentT", {"nu": B, **NORMAL}, "nu sigma", lambda nu, mu, sigma: stats.t(nu, mu, sigma)),
    Row("SkewStudentT", {"a": A, "b": B, **NORMAL}, "a b sigma",
        lambda a, b, mu, sigma: stats.jf_skew_t(a, b, mu, sigma)),
    Row("Cauchy", {"alpha": MU, "beta": B}, "beta", lambda alpha, beta: stats.cauchy(alpha, beta)),
    Row("Laplace", {"mu": MU, "b": B}, "b", lambda mu, b: stats.laplace(mu, b)),
    Row("AsymmetricLaplace", {"kappa": A, "mu": MU, "b": B}, "kappa b",
        lambda kappa, mu, b: stats.laplace_asymmetric(kappa, mu, 1 / b)),
    Row("Logistic", {"mu": MU, "s": B}, "s", lambda mu, s: stats.logistic(mu, s)),
    Row("Gumbel", {"mu": MU, "beta": B}, "beta", lambda mu, beta: stats.gumbel_r(mu, beta)),
    Row("Moyal", NORMAL, "sigma", lambda mu, sigma: stats.moyal(mu, sigma)),
    Row("ExGaussian", {**NORMAL, "nu": A}, "sigma nu",
        lambda mu, sigma, nu: stats.exponnorm(nu / sigma, mu, sigma)),
    Row("SkewNormal", {"alpha": [3.0, -0.6], **NORMAL}, "sigma",
        lambda alpha, mu, sigma: stats.skewnorm(alpha, mu, sigma)),

    Row("HalfNormal", {"sigma": SIGMA}, "sigma", lambda sigma: stats.halfnorm(0, sigma)),
    Row("HalfStudentT", {"nu": B, "sigma": SIGMA}, "nu sigma", half_t),
    Row("HalfCauchy", {"beta": B}, "beta", lambda beta: stats.halfcauchy(0, beta)),
    Row("LogNormal", NORMAL, "sigma", log_normal),
    Row("Exponential", {"lam": A}, "lam", lambda lam: stats.expon(0, 1 / lam)),
    Row("Gamma", SHAPES, "alpha beta", gamma),
    Row("ChiSquared", {"nu": B}, "nu", lambda nu: stats.chi2(nu)),
    Row("InverseGamma", SHAPES, "alpha beta", lambda alpha, beta: stats.invgamma(alpha, 0, beta)),
    Row("Weibull", SHAPES, "alpha beta", lambda alpha, beta: stats.weibull_min(alpha, 0, beta)),
    Row("Pareto", {"alpha": A, "m": B}, "alpha m", lambda alpha, m: stats.pareto(alpha, 0, m)),
    Row("Wald", {"mu": A, "lam": B, "alpha": P}, "mu lam alpha",
        lambda mu, lam, alpha: stats.invgauss(mu / lam, alpha, lam)),
    Row("Rice", {"nu": A, "sigma": SIGMA}, "nu sigma",
        lambda nu, sigma: stats.rice(nu / sigma, 0, sigma)),

    Row("Uniform", ENDS, "upper", lambda lower, upper: stats.uniform(lower, upper - lower)),
    Row("Triangular", {**ENDS, "c": [0.5, 0.1]}, "upper c",
        lambda lower, upper, c: stats.triang((c - lower) / (upper - lower), lower, upper - lower)),
    Row("Interpolated",
        {"x_points": [[-1, 0.2, 0.5, 3], [2, 3, 5, 5.5]],
         "pdf_points": [[0, 2, 2, 0.5], [1, 0.2, 3, 0.4]]},
        "x_points pdf_points", broken_line),
    Row("Beta", SHAPES, "alpha beta", lambda alpha, beta: stats.beta(alpha, beta)),
    Row("Kumaraswamy", {"a": A, "b": B}, "a b", kumaraswamy),
    Row("LogitNormal", NORMAL, "sigma", logit_normal),
    Row("VonMises", {"mu": [0.4, -2.9], "kappa": [30.0, 1.5]}, "kappa", von_mises),

    Row("Bernoulli", {"p": P}, "p", lambda p: stats.bernoulli(p)),
    Row("Bernoulli", {"logit_p": MU}, "", lambda logit_p: stats.bernoulli(special.expit(logit_p))),
    Row("Binomial", {"n": N, "p": P}, "n p", lambda n, p: stats.binom(n, p)),
    Row("BetaBinomial", {**SHAPES, "n": N}, "alpha beta n",
        lambda alpha, beta, n: stats.betabinom(n, alpha, beta)),
    Row("HyperGeometric", {"N": [20, 15], "k": [9, 8], "n": N}, "N k n",
        lambda N, k, n: stats.hypergeom(N, k, n)),
    Row("Poisson", {"mu": MEANS}, "mu", lambda mu: stats.poisson(mu)),
    Row("NegativeBinomial", DISPERSED, "mu alpha", negative_binomial),
    Row("Geometric", {"p": P}, "p", lambda p: stats.geom(p)),
    Row("DiscreteWeibull", {"q": P, "beta": B}, "q beta",
        lambda q, beta: tabulated(lambda x: q ** x**beta - q ** (x + 1) ** beta)),
    Row("DiscreteUniform", {"lower": [-3, 2], "upper": N}, "upper",
        lambda lower, upper: stats.randint(lower, upper + 1)),
    Row("DiracDelta", {"c": N}, "", lambda c: stats.randint(c, c + 1)),
    Row("Categorical", {"p": PROBABILITIES}, "p", categories),
    Row("OrderedLogistic", {"eta": MU, "cutpoints": CUTS}, "",
        lambda eta, cutpoints: ordinal(stats.logistic(eta), cutpoints)),
    Row("OrderedProbit", {"eta": MU, "cutpoints": CUTS, "sigma": SIGMA}, "sigma",
        lambda eta, cutpoints, sigma: ordinal(stats.norm(eta, sigma), cutpoints)),

    Row("TruncatedNormal", {**NORMAL, **ENDS}, "sigma upper",
        lambda mu, sigma, lower, upper: truncated(stats.norm(mu, sigma), lower, upper)),
    Row("Truncated", {**SHAPES, "lower": P}, "alpha",
        lambda alpha, beta, lower: truncated(gamma(alpha, beta), lower, math.inf),
        lambda alpha, beta, lower: dist.Truncated(dist.Gamma(alpha, beta), lower)),
    Row("Truncated", {"p": P, "upper": [4, 5]}, "p upper",
        lambda p, upper: tabulated(
            lambda x: (x >= 2) * (x <= upper) * stats.geom.pmf(x, p) / (1 - p - (1 - p) ** upper),
            2, upper),
        lambda p, upper: dist.Truncated(dist.Geometric(p), 2, upper)),
    Row("Censored", NORMAL, "sigma", lambda mu, sigma: censored(stats.norm(mu, sigma), -1.5, 1.0),
        lambda mu, sigma: dist.Censored(dist.Normal(mu, sigma), -1.5, 1.0)),
    Row("NormalMixture", {"w": W, "mu": [MU, B], "sigma": [SIGMA, A]}, "w sigma",
        lambda w, mu, sigma: mixed(w, *map(stats.norm, mu.T, sigma.T))),
    Row("Mixture", {"w": W, "lam": A, "sigma": SIGMA}, "w lam sigma",
        lambda w, lam, sigma: mixed(w, stats.expon(0, 1 / lam), stats.halfnorm(0, sigma)),
        lambda w, lam, sigma: dist.Mixture(w, [dist.Exponential(lam), dist.HalfNormal(sigma)])),
    Row("ZeroInflated", {"psi": P, "p": P}, "psi p", lambda psi, p: inflated(psi, stats.geom(p)),
        lambda psi, p: dist.ZeroInflated(psi, dist.Geometric(p))),
    Row("ZeroInflatedPoisson", {"psi": P, "mu": MEANS}, "psi mu",
        lambda psi, mu: inflated(psi, stats.poisson(mu))),
    Row("ZeroInflatedBinomial", {"psi": P, "n": N, "p": P}, "psi n p",
        lambda psi, n, p: inflated(psi, stats.binom(n, p), n)),
    Row("ZeroInflatedNegativeBinomial", {"psi": P, **DISPERSED}, "psi mu alpha",
        lambda psi, mu, alpha: inflated(psi, negative_binomial(mu, alpha))),
    Row("Hurdle", {"psi": P, "lam": A}, "psi lam",
        lambda psi, lam: hurdle(psi, stats.expon(0, 1 / lam)),
        lambda psi, lam: dist.Hurdle(psi, dist.Exponential(lam))),
    Row("HurdlePoisson", {"psi": P, "mu": MEANS}, "psi mu",
        lambda psi, mu: count_hurdle(psi, stats.poisson(mu))),
    Row("HurdleNegativeBinomial", {"psi": P, **DISPERSED}, "psi mu alpha",
        lambda psi, mu, alpha: count_hurdle(psi, negative_binomial(mu, alpha))),
    Row("HurdleGamma", {"psi": P, **SHAPES}, "psi alpha beta",
        lambda psi, alpha, beta: hurdle(psi, gamma(alpha, beta))),
    Row("HurdleLogNormal", {"psi": P, **NORMAL}, "psi sigma",
        lambda psi, mu, sigma: hurdle(psi, log_normal(mu, sigma))),
    Row("CustomDist", {"mu": MU}, "", lambda mu: stats.gumbel_l(mu),
        lambda mu: dist.CustomDist(
            mu,
            logp=lambda x, mu: dist.logp(dist.Gumbel(-mu, 1), -x),
            logcdf=lambda x, mu: (-(-(x - mu).exp()).expm1()).log(),
            random=lambda mu, rng, size: -rng.gumbel(-mu, size=size))),
]
# fmt: on
