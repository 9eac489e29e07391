"""Covariance functions are computed for one triangle, unless something needs the other."""

import numpy as np
import pytest
from scipy import stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.native.passes import lower
from tensorlib.native.rules import lowering_rules
from tensorlib.rewrite.program import optimize
from tests.support import assert_close, central_differences

N = 37
rng = np.random.default_rng(0)
X, Y = rng.normal(size=(N, 5)), rng.normal(size=N)
native_modes = pytest.mark.parametrize("mode", ["NUMBA", "C"])


def from_gaps(f, x, t):
    return t[0] ** 2 * f.exp(-(((x[:, 0, None] - x[:, 0]) / t[1]) ** 2))


def from_products(columns):
    def covariance(f, x, t):
        z = x[:, :columns] * t[:columns]
        sizes = (z**2).sum(axis=1)
        return f.exp(2 * (z @ z.T) - sizes[:, None] - sizes)

    return covariance


KERNELS = {"gaps": from_gaps, "narrow product": from_products(2), "BLAS": from_products(5)}


def model(covariance, also=lambda cov: 0.0):
    m = tl.Model()
    t = m.param("t", dist.Flat(), shape=5)
    cov = covariance(pt, m.data("x", X), t) + pt.diag(pt.exp(t[4] * Y))
    m.observe("y", dist.MvNormal(0, cov), Y)
    m.potential("also", pt.as_tensor(also(cov)))
    return m


def exponentials_are_triangular(density):
    statements = lower(optimize(density._request, lowering_rules(True)), True, True).statements
    loops = [s.simd_axis for s in statements if str(s.node.op) == "exp" and len(s.axes) > 1]
    return {bool(loop.stops_at) for loop in loops}


@pytest.mark.parametrize(
    ("mode", "name", "is_whole"),
    [*(("NUMBA", name, False) for name in KERNELS), ("NUMBA", "gaps", True), ("C", "gaps", False)],
)
def test_a_gaussian_process(mode, name, is_whole):
    def also(cov):
        return cov[0].sum() if is_whole else 0.0

    def reference(t):
        cov = KERNELS[name](np, X, t) + np.diag(np.exp(t[4] * Y))
        return stats.multivariate_normal.logpdf(Y, cov=cov) + also(cov)

    density, point = model(KERNELS[name], also).compile(mode=mode), np.linspace(0.4, 0.9, 5)
    density.value_and_grad(np.full(5, np.nan))  # This is what memory that is skipped then holds.
    value, gradient = density.value_and_grad(point)
    assert_close(value, reference(point))
    assert_close(gradient, central_differences(reference, [point], 0), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", ["narrow product", "BLAS"])
def test_pairs_are_visited_once(name):
    m = tl.Model()
    cov = KERNELS[name](pt, X, m.param("t", dist.Flat(), shape=5)) + np.eye(N)
    m.observe("y", dist.MvNormal(0, cov), Y)
    assert exponentials_are_triangular(m.compile(mode="FAST_COMPILE")) == {True}


@native_modes
def test_what_is_made_of_the_gradient_keeps_its_zeros_and_its_nan(mode):
    cov, other = pt.dmatrix("cov"), pt.dmatrix("other")
    slopes = tl.grad(pt.log(pt.diagonal(tl.linalg.cholesky(cov))).sum(), cov)
    outputs = [2 * slopes, (3 * slopes).T, (-slopes).sum(0), (slopes * other).sum(1), slopes.max(1)]
    fn = tl.function([cov, other], outputs, mode=mode)
    matrix, weights = X @ X.T + np.eye(N), np.ones((N, N))
    weights[0, -1], inverse = np.nan, np.linalg.inv(matrix)
    g = np.tril(inverse) - np.diag(inverse.diagonal()) / 2
    fn(np.full((N, N), np.nan), weights)
    expected = [2 * g, 3 * g.T, -g.sum(0), (g * weights).sum(1), g.max(1)]
    for result, wanted in zip(fn(matrix, weights), expected, strict=True):
        assert_close(result, wanted, atol=1e-12)
