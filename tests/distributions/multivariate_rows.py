"""Every family of vectors, matrices and series.

A reference takes one set of parameters. It gives the log-density of a value, and a function that
turns an array of draws into columns which must each be uniform.
"""

import numpy as np
from scipy import special, stats

from tensorlib import distributions as dist
from tests.distributions.table import Row, randomized_cdf


def whitened(x, mu, cov):
    return np.linalg.solve(np.linalg.cholesky(cov), (x - mu)[..., None])[..., 0]


def normal(mu, cov):
    def uniforms(x):
        z = whitened(x, mu, cov)
        return np.c_[stats.norm.cdf(z), stats.chi2.cdf((z**2).sum(axis=-1), len(cov))]

    return stats.multivariate_normal(mu + np.zeros(len(cov)), cov).logpdf, uniforms


def student(nu, mu, scale):
    def uniforms(x):
        z = whitened(x, mu, scale)
        return np.c_[stats.t.cdf(z, nu), stats.f.cdf((z**2).mean(axis=-1), len(mu), nu)]

    return stats.multivariate_t(mu, scale, nu).logpdf, uniforms


def matrix_normal(mu, rowcov, colchol):
    logpdf, uniforms = normal(mu.ravel(), np.kron(rowcov, colchol @ colchol.T))
    return lambda x: logpdf(x.ravel()), lambda x: uniforms(x.reshape(len(x), -1))


def dirichlet(a):
    return stats.dirichlet(a).logpdf, stats.beta(a, a.sum() - a).cdf


def sticks(alpha):
    def left(x):
        return 1 - (np.cumsum(x, axis=-1) - x)[..., :-1]

    share = stats.beta(1, alpha)
    return (
        lambda x: (share.logpdf(x[:-1] / left(x)) - np.log(left(x))).sum(),
        lambda x: share.cdf(x[:, :-1] / left(x)),
    )


def counts(joint, marginal):
    return joint.logpmf, lambda x: randomized_cdf(marginal.cdf, x, x - 1)


def zero_sum(sigma):
    """Orthonormal coordinates within the subspace are independent normals."""
    basis = np.kron(*(np.linalg.svd(np.ones((1, n)))[2][1:] for n in (2, 3)))
    each = stats.norm(0, sigma.item())
    return lambda x: each.logpdf(basis @ x.ravel()).sum(), lambda x: each.cdf(
        x.reshape(-1, 6) @ basis.T
    )


def wishart(nu, V):
    def uniforms(x):
        directions = np.array([[1.0, 0, 0], [0, 0, 1], [1, -2, 1]])
        forms = [np.einsum("ki,...ij,kj->...k", directions, y, directions) for y in (x, V)]
        return stats.chi2.cdf(forms[0] / forms[1], nu)

    return stats.wishart(nu, V).logpdf, uniforms


def log_lkj(corr, eta):
    """Lewandowski, Kurowicka and Joe (2009), for three rows."""
    shapes = eta + np.array([0.5, 0])
    log_volume = ([2, 1] * ((2 * shapes - 1) * np.log(2) + special.betaln(shapes, shapes))).sum()
    return (eta - 1) * np.linalg.slogdet(corr)[1] - log_volume


def correlation_uniforms(corr, eta):
    return stats.beta(eta + 0.5, eta + 0.5, -1, 2).cdf(corr[:, *np.tril_indices(3, -1)])


def lkj(eta):
    return (
        lambda x: log_lkj(x @ x.T, eta) + np.log(x[1, 1]),
        lambda x: correlation_uniforms(x @ x.mT, eta),
    )


def lkj_covariance(eta, lam):
    def parts(x):
        chol = np.zeros((*x.shape[:-1], 3, 3))
        chol[..., *np.tril_indices(3)] = x
        sds = np.linalg.norm(chol, axis=-1)
        return chol, sds, chol @ chol.mT / sds[..., None] / sds[..., None, :]

    def logpdf(x):
        # From the factor to the covariance, then to the deviations and correlations.
        chol, sds, corr = parts(x)
        log_jacobian = ([3, 2, 1] * np.log(np.diag(chol)) - 3 * np.log(sds)).sum()
        return log_lkj(corr, eta) + stats.expon(0, 1 / lam).logpdf(sds).sum() + log_jacobian

    def uniforms(x):
        _, sds, corr = parts(x)
        return np.c_[correlation_uniforms(corr, eta), stats.expon(0, 1 / lam).cdf(sds)]

    return logpdf, uniforms


def independent(law, residuals):
    """A series whose `residuals`, scaled as they say, are independent draws from `law`."""

    def logpdf(x):
        errors, scales = residuals(x[None])
        return (law.logpdf(errors / scales) - np.log(scales)).sum()

    return logpdf, lambda x: law.cdf(np.divide(*residuals(x)))


def walk(law, mu, sigma, first):
    scales = np.r_[first, np.full(4, sigma)]
    return independent(law, lambda x: (np.c_[x[:, 0], np.diff(x) - mu], scales))


def vector_walk(innovation):
    (first, first_uniforms), (later, later_uniforms) = normal(0, 100 * np.eye(3)), innovation
    return (
        lambda x: first(x[0]) + later(np.diff(x, axis=0)).sum(),
        lambda x: np.c_[first_uniforms(x[:, 0]), later_uniforms(x[:, 2] - x[:, 1])],
    )


def autoregression(rho, sigma):
    def residuals(x):
        later = x[:, 2:] - rho[0] - rho[1] * x[:, 1:-1] - rho[2] * x[:, :-2]
        return np.c_[x[:, :2] - [1, -1], later], np.r_[2, 2, np.full(3, sigma)]

    return independent(stats.norm, residuals)


def garch(omega, alpha_1, beta_1, initial_vol):
    def residuals(x):
        variances = [np.full(len(x), initial_vol**2)]
        for value in x.T[:-1]:
            variances.append(omega + alpha_1 * value**2 + beta_1 * variances[-1])
        return x, np.sqrt(variances).T

    return independent(stats.norm, residuals)


def mean_reversion(x, rate, level):
    return rate * (level - x), (1 + x**2) ** 0.25


def diffusion(dt, rate):
    def residuals(x):
        last = x[:, :-1]
        later = x[:, 1:] - last - dt * rate * (0.5 - last)
        return np.c_[x[:, 0], later], np.c_[np.full(len(x), 2), (dt**2 * (1 + last**2)) ** 0.25]

    return independent(stats.norm, residuals)


def car(mu, W, alpha, tau):
    return normal(mu, np.linalg.inv(tau * (np.diag(W.sum(axis=1)) - alpha * W)))


def on_grid(mu, sigma):
    return normal(mu, np.kron(*GRID) + sigma**2 * np.eye(4))


def ordered_counts(eta, cutpoints, n):
    p = np.diff(special.expit(cutpoints - eta), prepend=0, append=1)
    return counts(stats.multinomial(n, p), stats.binom(n, p))


def dirichlet_mixture(w, a):
    return (
        lambda x: np.log(sum(wk * stats.dirichlet(ak).pdf(x) for wk, ak in zip(w, a, strict=True))),
        lambda x: sum(wk * dirichlet(ak)[1](x) for wk, ak in zip(w, a, strict=True)),
    )


CHOL = np.array(
    [[[1.2, 0, 0], [0.5, 0.8, 0], [-0.4, 0.3, 1.5]], [[0.6, 0, 0], [-1, 2, 0], [0.2, 0.9, 1]]]
)
COV, MU = CHOL @ CHOL.mT, [[0.3, -1.0, 2.0], [1.5, 0.2, -0.7]]
A, P = [[2.0, 1.3, 4.5], [3.0, 6.0, 1.8]], [[0.2, 0.45, 0.35], [0.6, 0.1, 0.3]]
NU, SIGMA, N = [4.5, 7.0], [0.7, 2.1], [7, 12]
CHAIN = np.array([[0, 1, 0], [1, 0, 3], [0, 3, 0]])
GRID = [np.array([[2, 1], [1, 3]]), np.array([[1, -1], [-1, 4]])]

# fmt: off
ROWS = [
    Row("MvNormal", {"mu": MU, "cov": COV}, "cov", normal),
    Row("MvNormal", {"mu": MU, "tau": COV}, "tau", lambda mu, tau: normal(mu, np.linalg.inv(tau))),
    Row("MvStudentT", {"nu": NU, "mu": MU, "chol": CHOL}, "nu chol",
        lambda nu, mu, chol: student(nu, mu, chol @ chol.T)),
    Row("MatrixNormal", {"mu": COV[:, :2], "rowcov": COV[:, :2, :2], "colchol": CHOL},
        "rowcov colchol", matrix_normal),
    Row("Dirichlet", {"a": A}, "a", dirichlet),
    Row("StickBreakingWeights", {"alpha": NU}, "alpha", sticks,
        lambda alpha: dist.StickBreakingWeights(alpha, K=3)),
    Row("Multinomial", {"n": N, "p": P}, "n p",
        lambda n, p: counts(stats.multinomial(n, p), stats.binom(n, p))),
    Row("DirichletMultinomial", {"n": N, "a": A}, "n a",
        lambda n, a: counts(stats.dirichlet_multinomial(a, n), stats.betabinom(n, a, a.sum() - a))),
    Row("OrderedMultinomial", {"eta": SIGMA, "cutpoints": np.sort(MU), "n": N}, "n",
        ordered_counts),
    Row("CAR", {"mu": MU, "alpha": [0.9, -0.4], "tau": SIGMA}, "alpha tau",
        lambda **given: car(W=CHAIN, **given), lambda **given: dist.CAR(W=CHAIN, **given)),
    Row("CAR", {"mu": MU, "W": abs(COV), "alpha": [0.9, -0.4], "tau": SIGMA}, "W", car),
    Row("KroneckerNormal", {"mu": [[0.3], [-1.0]], "sigma": SIGMA}, "sigma", on_grid,
        lambda mu, sigma: dist.KroneckerNormal(mu, GRID, sigma=sigma)),
    Row("ZeroSumNormal", {"sigma": [[[0.7]], [[2.1]]]}, "sigma", zero_sum,
        lambda sigma: dist.ZeroSumNormal(sigma, n_zerosum_axes=2, support_shape=(2, 3))),
    Row("Wishart", {"nu": NU, "V": COV}, "nu V", wishart),
    Row("LKJCorr", {"eta": SIGMA}, "eta", lkj, lambda eta: dist.LKJCorr(3, eta)),
    Row("LKJCholeskyCov", {"eta": NU, "lam": [[0.7], [2.1]]}, "eta lam", lkj_covariance,
        lambda eta, lam: dist.LKJCholeskyCov(eta, 3, dist.Exponential(lam))),
    Row("Mixture", {"w": P, "a": abs(COV) + 1}, "w a", dirichlet_mixture,
        lambda w, a: dist.Mixture(w, dist.Dirichlet(a))),
    Row("RandomWalk", {"b": SIGMA}, "b", lambda b: walk(stats.laplace, 0.5, b, 3),
        lambda b: dist.RandomWalk(dist.Laplace(0, 3), dist.Laplace(0.5, b), steps=4)),
    Row("GaussianRandomWalk", {"mu": NU, "sigma": SIGMA}, "sigma",
        lambda mu, sigma: walk(stats.norm, mu, sigma, 100),
        lambda mu, sigma: dist.GaussianRandomWalk(mu, sigma, steps=4)),
    Row("MvGaussianRandomWalk", {"mu": MU, "cov": COV}, "cov",
        lambda mu, cov: vector_walk(normal(mu, cov)),
        lambda mu, cov: dist.MvGaussianRandomWalk(mu, cov, steps=2)),
    Row("MvStudentTRandomWalk", {"nu": NU, "mu": MU, "scale": COV}, "nu scale",
        lambda nu, mu, scale: vector_walk(student(nu, mu, scale)),
        lambda nu, mu, scale: dist.MvStudentTRandomWalk(nu, mu, scale, steps=2)),
    Row("AR", {"rho": P, "sigma": SIGMA}, "sigma", autoregression,
        lambda rho, sigma: dist.AR(
            rho, sigma, init_dist=dist.Normal([1, -1], 2), steps=3, constant=True)),
    Row("GARCH11",
        {"omega": SIGMA, "alpha_1": [0.3, 0.1], "beta_1": [0.4, 0.8], "initial_vol": NU},
        "omega alpha_1 beta_1 initial_vol", garch,
        lambda **parameters: dist.GARCH11(**parameters, steps=4)),
    Row("EulerMaruyama", {"dt": [0.1, 0.3], "rate": SIGMA}, "dt", diffusion,
        lambda dt, rate: dist.EulerMaruyama(
            dt, mean_reversion, (rate, 0.5), dist.Normal(0, 2), steps=4)),
]
# fmt: on
