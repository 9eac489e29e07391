"""Linear Gaussian models of each kind of block, with the covariance of their observations."""

import numpy as np
from scipy import linalg

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist

N = 12
RNG = np.random.default_rng(0)
Y, X = RNG.normal(size=(2, N))
GROUP, OTHER = np.arange(N) // 3, np.arange(N) % 3
SAME_GROUP, SAME_OTHER = (np.equal.outer(index, index) for index in (GROUP, OTHER))
STEPS = np.tri(N)
CORRELATION = np.array([[1, 0.6], [0.6, 1]])
LOCAL = RNG.uniform(0.5, 2, N)
RING = np.arange(N), (np.arange(N) + 1) % N


def centred(m, s):
    return m.param("a", dist.Normal(m.param("mu", dist.Normal(0, 2)), s), shape=4)[GROUP]


def non_centred(m, s):
    return (m.param("mu", dist.Normal(0, 2)) + s * m.param("z", dist.Normal(), shape=4))[GROUP]


def nested(m, s):
    return m.param("row", dist.Normal(m.param("a", dist.Normal(0, s), shape=4)[GROUP], 2 * s))


def crossed(m, s):
    a, b = m.param("a", dist.Normal(0, s), shape=4), m.param("b", dist.Normal(0, tau=s), shape=3)
    return a[GROUP] + b[OTHER]


def correlated(m, s):
    ab = m.param("ab", dist.MvNormal(np.zeros(2), cov=s**2 * CORRELATION), shape=(4, 2))
    return ab[GROUP, 0] + ab[GROUP, 1] * X


def correlated_non_centred(m, s):
    ab = m.param("z", dist.Normal(), shape=(4, 2)) @ tl.linalg.cholesky(s**2 * CORRELATION).T
    return (ab[GROUP] * np.c_[np.ones(N), X]).sum(axis=1)


def zero_sum(m, s):
    return m.param("a", dist.ZeroSumNormal(s), shape=4)[GROUP]


def walk(m, s):
    return m.param("h", dist.GaussianRandomWalk(0, s, init_dist=dist.Normal(0, s)), shape=N)


def walk_non_centred(m, s):
    return pt.cumsum(s * m.param("z", dist.Normal(), shape=N))


def autoregression(m, s):
    return m.param("h", dist.AR([0.7], s, init_dist=dist.Normal(0, s)), shape=N)


def field(m, s):
    h = m.param("h", dist.Normal(), shape=N)
    m.potential("neighbours", -0.5 * ((h[RING[0]] - h[RING[1]]) ** 2).sum())
    return s * h


def field_with_a_precision(m, s):
    h = m.param("h", dist.Flat(), shape=N)
    gaps = h[RING[0]] - h[RING[1]]
    m.potential("prior", -0.5 * (h @ h + gaps @ gaps) / s**2 - N * pt.log(s))
    return h


def kernel(s):
    return (np if np.isscalar(s) else pt).exp(-(np.subtract.outer(X, X) ** 2) / s) + 0.1 * np.eye(N)


def process(m, s):
    return tl.linalg.cholesky(kernel(s)) @ m.param("z", dist.Normal(), shape=N)


def scale_mixture(m, s):
    return np.diag(X) @ m.param("b", dist.Normal(0, s * LOCAL))


def slopes(s):
    design = np.c_[np.ones(N), X]
    return s**2 * SAME_GROUP * (design @ CORRELATION @ design.T)


DIFFERENCES = np.eye(N)[RING[0]] - np.eye(N)[RING[1]]
DECAY = linalg.toeplitz(0.7 ** np.arange(N), np.zeros(N))

# Each builds a mean from a scale `s`, and comes with the covariance of that mean.
BLOCKS = {
    centred: lambda s: 4 + s**2 * SAME_GROUP,
    non_centred: lambda s: 4 + s**2 * SAME_GROUP,
    nested: lambda s: s**2 * (SAME_GROUP + 4 * np.eye(N)),
    crossed: lambda s: s**2 * SAME_GROUP + SAME_OTHER / s,
    correlated: slopes,
    correlated_non_centred: slopes,
    zero_sum: lambda s: s**2 * (SAME_GROUP - 1 / 4),
    walk: lambda s: s**2 * STEPS @ STEPS.T,
    walk_non_centred: lambda s: s**2 * STEPS @ STEPS.T,
    autoregression: lambda s: s**2 * DECAY @ DECAY.T,
    field: lambda s: s**2 * np.linalg.inv(np.eye(N) + DIFFERENCES.T @ DIFFERENCES),
    field_with_a_precision: lambda s: BLOCKS[field](s),
    process: kernel,
    scale_mixture: lambda s: np.diag((s * LOCAL * X) ** 2),
}


def build(block, likelihood=None):
    m = tl.Model()
    mean = m.track("mean", block(m, m.param("s", dist.HalfNormal(1))))
    m.observe("y", *(likelihood(mean) if likelihood else (dist.Normal(mean, 0.5), Y)))
    return m
