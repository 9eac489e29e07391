"""A multiple of a matrix of data is factorised once, and only where that changes no result."""

import numpy as np
import pytest
from scipy import stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.linalg import cholesky
from tensorlib.rewrite.program import optimize
from tests.support import assert_close, central_differences

N = 19
K = np.exp(-abs(np.subtract.outer(np.arange(N), np.arange(N))) / 3)
Y = np.sin(np.arange(N))


def factorisations_in_each_call(density):
    program = optimize(density._request)
    return [node.op for node in program.nodes[program.n_prepared :] if "cholesky" in str(node.op)]


def test_a_scaled_covariance_follows_new_data(mode):
    def reference(t, matrix):
        latent = np.linalg.cholesky(matrix / np.exp(t[1])) @ (t[2] * Y)
        return stats.multivariate_normal.logpdf(Y, latent, 2 * t[0] ** 2 * matrix)

    m = tl.Model()
    t, matrix = m.param("t", dist.Flat(), shape=3), m.data("matrix", K)
    latent = cholesky(matrix / pt.exp(t[1])) @ (t[2] * Y)
    m.observe("y", dist.MvNormal(latent, 2 * t[0] ** 2 * matrix), Y)
    density, point = m.compile(mode=mode), np.array([-0.7, 0.4, 0.3])
    assert not factorisations_in_each_call(density)
    for values in K, K @ K:
        m.set_data({"matrix": values})
        value, gradient = density.value_and_grad(point)
        assert_close(value, reference(point, values))
        assert_close(gradient, central_differences(reference, [point, values], 0), rtol=1e-6)
    assert density.value_and_grad([0.0, 0.4, 0.3])[0] == -np.inf


@pytest.mark.parametrize(
    ("covariance", "scale"),
    [
        (lambda t: t * -K, -2.0),
        (lambda t: t**2 * K + np.eye(N), 0.5),
        (lambda t: (t * K) @ (t * K), -2.0),
        (lambda t: (t**2 * K) * (t**2 * K) / 3, 0.5),
        (lambda t: (t * Y[:, None] + 2) * K * (t * Y + 2), 0.5),
    ],
)
def test_other_forms_keep_their_values(covariance, scale):
    def reference(t):
        return np.sin(Y @ np.linalg.cholesky(covariance(t))).sum()

    t = pt.dscalar("t")
    density = tl.Density(pt.sin(Y @ cholesky(covariance(t))).sum(), [t], mode="FAST_COMPILE")
    value, (slope,) = density.value_and_grad([scale])
    assert_close(value, reference(scale))
    assert_close(slope, central_differences(reference, [scale], 0), rtol=1e-6)
