"""What the table of families does not reach: maps, grids, tables and differential equations."""

import numpy as np
import pytest
from scipy import sparse, stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.errors import ParameterError, ShapeError
from tensorlib.graph import vectorize_graph
from tensorlib.random import RandomStream
from tests.support import assert_close, central_differences

# A triangle, and a pair that is apart from it.
MAP = np.zeros((5, 5))
MAP[[0, 0, 1, 3], [1, 2, 2, 4]] = 1
MAP += MAP.T
X = np.array([0.3, -0.5, 0.1, 0.9, -0.7])


def value(x):
    return x.eval(mode="FAST_COMPILE")


def test_icar_is_a_singular_normal_with_a_soft_zero_sum(mode):
    laplacian = np.diag(MAP.sum(axis=1)) - MAP

    def reference(point):
        x, cov = point[:5], point[5] ** 2 * np.linalg.pinv(laplacian)
        levelled = laplacian @ np.linalg.pinv(laplacian) @ x
        field = stats.multivariate_normal(cov=cov, allow_singular=True).logpdf(levelled)
        # The Laplacian's other eigenvalues are 3, 3 and 2.
        left_out = 0.5 * np.log(18) - 1.5 * np.log(2 * np.pi)
        return field - left_out + stats.norm.logpdf(x.sum(), 0, 0.05)

    x, sigma, point = pt.tensor("x", shape=(5,)), pt.dscalar("sigma"), np.append(X, 1.7)
    logp = dist.logp(dist.ICAR(sparse.csr_array(MAP), sigma, 0.01), x)
    result, gradient = tl.Density(logp, [x, sigma], mode=mode).value_and_grad(point)
    assert_close(result, reference(point))
    assert_close(gradient, central_differences(reference, [point], 0), rtol=1e-6)


def test_icar_has_no_draws():
    with pytest.raises(NotImplementedError, match="ICAR has no way to draw"):
        dist.ICAR(MAP).draw(RandomStream(0))


def test_three_ways_to_give_a_grid_of_three_axes():
    covs = [np.eye(2) + 0.5, np.diag([1.0, 2, 3]) + 0.2, np.array([[2.0, -1], [-1, 1]])]
    x = np.sin(np.arange(24)).reshape(2, 12)
    expected = stats.multivariate_normal(cov=np.kron(np.kron(*covs[:2]), covs[2])).logpdf(x - 1)
    ways = {"covs": np.array, "chols": np.linalg.cholesky, "evds": np.linalg.eigh}
    for name, convert in ways.items():
        d = dist.KroneckerNormal(1, **{name: [*map(convert, covs)]})
        assert_close(value(dist.logp(d, x)), expected)


def test_a_grid_with_repeated_and_vanishing_eigenvalues_has_derivatives_and_batches():
    y, gaps = np.cos(np.arange(60)), np.subtract.outer(*[np.linspace(0, 1, 10)] * 2)

    def covs(f, t):
        return [t[0] * np.eye(3) + t[1], f.exp(-((gaps * t[2]) ** 2)), np.eye(2) * t[0]]

    def reference(t):
        a, b, c = covs(np, t)
        cov = np.kron(np.kron(a, b), c) + t[3] ** 2 * np.eye(60)
        return stats.multivariate_normal.logpdf(y, cov=cov)

    t, points = pt.tensor("t", shape=(4,)), np.array([[0.8, 0.3, 1.0, 0.5], [1, 0, 0.4, 0.9]])
    slopes = tl.grad(dist.logp(dist.KroneckerNormal(0, covs(pt, t), sigma=t[3]), y), t)
    results = [slopes, tl.grad(slopes.sum(), t)]
    gradients, curvatures = map(value, vectorize_graph(results, {t: points}))
    for point, gradient, curvature in zip(points, gradients, curvatures, strict=True):
        assert_close(gradient, central_differences(reference, [point], 0), rtol=1e-6)
        above, below = (central_differences(reference, [point + h], 0, 1e-4) for h in (1e-4, -1e-4))
        assert_close(curvature, (above - below) / 2e-4, rtol=1e-4)


def test_the_gradient_in_a_grids_matrices(mode):
    y, first, second = np.cos(np.arange(6)), np.eye(2) + 1, np.diag([1.0, 2, 3]) - 0.2

    def reference(t):
        cov = np.kron(first * t[0], second + t[1]) + 0.25 * np.eye(6)
        return stats.multivariate_normal.logpdf(y, cov=cov)

    t, point = pt.tensor("t", shape=(2,)), np.array([0.7, 0.4])
    logp = dist.logp(dist.KroneckerNormal(0, [first * t[0], second + t[1]], sigma=0.5), y)
    result, gradient = tl.Density(logp, [t], mode=mode).value_and_grad(point)
    assert_close(result, reference(point))
    assert_close(gradient, central_differences(reference, [point], 0), rtol=1e-6)


def test_a_table_with_a_gap():
    d = dist.Interpolated([0, 1, 2, 3, 4], [2, 0, 0, 0, 2])
    assert_close(value(dist.logp(d, [0, 0.5, 2, 4, 5])), [0, -np.log(2), -np.inf, 0, -np.inf])
    assert_close(value(dist.icdf(d, [0.375, 0.5, 0.625])), [0.5, 1, 3.5])
    assert_close(value(dist.logccdf(d, 4 - 2.0**-30)), np.log(2.0**-30 - 2.0**-61))
    assert np.isfinite(value(dist.logp(d, d.starting_point())))


def test_ordered_counts_far_in_a_tail():
    assert_close(value(dist.logp(dist.OrderedMultinomial(800, [0, 0, 1], 2), [2, 0, 0, 0])), -1600)


def test_a_diffusion_starts_within_the_bounds_of_its_first_value():
    m = tl.Model()
    start = dist.Uniform([1, 5], 6)
    m.param("x", dist.EulerMaruyama(0.1, lambda x: (-x, 2), (), start), shape=(2, 4))
    density = m.compile("FAST_COMPILE")
    assert np.isfinite(density.value_and_grad(np.full(8, -3.0))[0])


def scored(sde_fn):
    return value(dist.logp(dist.EulerMaruyama(0.1, sde_fn, ()), X))


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: dist.CAR(0, np.triu(MAP) + 1, 0.5, 1), ParameterError, "W must be symmetric"),
        (lambda: dist.CAR(0, MAP[:4, :4], 0.5, 1), ParameterError, "needs a neighbour.*index 3"),
        (lambda: dist.CAR(X[:3], MAP, 0.5, 1), ShapeError, "mu must have the length 5"),
        (lambda: dist.ICAR(MAP[:4]), ShapeError, "ICAR needs a square matrix"),
        (lambda: dist.ICAR(pt.dmatrix("w")), TypeError, "W must be one fixed matrix"),
        (lambda: dist.KroneckerNormal(0, MAP), TypeError, "as a list"),
        (lambda: dist.KroneckerNormal(0, [MAP], [MAP]), TypeError, "one of covs, chols and evds"),
        (lambda: dist.KroneckerNormal(0, [MAP]), ParameterError, "eigenvalue -1.*larger sigma"),
        (lambda: dist.KroneckerNormal(0, [np.tri(2)]), ParameterError, r"covs\[0\] must be symm"),
        (lambda: dist.Interpolated([0, 1], [1, 1, 1]), ShapeError, "but have 2 and 3"),
        (lambda: dist.Interpolated([0, 1], [0, 0]), ParameterError, "must enclose an area"),
        (lambda: dist.OrderedMultinomial(0, [1, 0], 3), ParameterError, "must increase"),
        (lambda: scored(lambda x: x), TypeError, "the drift and the diffusion"),
        (lambda: scored(lambda x: (0, x)), ParameterError, "must be positive, but is -0.5"),
    ],
)
def test_bad_arguments(build, error, message):
    with pytest.raises(error, match=message):
        build()
