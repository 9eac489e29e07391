"""The Cholesky factor and its gradient at each size that has code of its own."""

import numpy as np
import pytest
import scipy.linalg as sl

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import linalg as la
from tensorlib.graph.replace import vectorize_graph
from tests.support import assert_close


def kernel(n, jitter=0.3):
    x = np.random.default_rng(n).uniform(0, 10, n)
    return np.exp(-0.5 * np.subtract.outer(x, x) ** 2) + jitter * np.eye(n)


def folded(symmetric):
    """The gradient in the lower triangle, each of whose elements also stands for its mirror."""
    return np.tril(symmetric) + np.tril(symmetric, -1)


def gaussian(cov, y):
    factor = la.cholesky(cov)
    white = la.solve_triangular(factor, y, lower=True, b_ndim=1)
    return -0.5 * (white**2).sum() - pt.log(pt.diagonal(factor, 0, -2, -1)).sum()


def gaussian_slopes(cov, y):
    weights = np.linalg.solve(cov, y)
    return folded(np.outer(weights, weights) - np.linalg.inv(cov)) / 2


def test_a_gaussians_gradient_at_sizes_around_each_block(mode):
    cov, y = pt.dmatrix("cov"), pt.dvector("y")
    fn = tl.function([cov, y], [la.cholesky(cov), tl.grad(gaussian(cov, y), cov)], mode=mode)
    sizes = {"JAX": [201], "FAST_COMPILE": [1, 19]}.get(mode, [0, 1, *range(11, 51), 1025])
    for n in sizes:
        matrix, values = kernel(n), np.cos(np.arange(n))
        factor, slopes = fn(matrix + np.triu(np.full((n, n), np.nan), 1), values)
        assert_close(factor, np.linalg.cholesky(matrix), atol=1e-12)
        assert_close(slopes, gaussian_slopes(matrix, values), atol=1e-11)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 1e-4)])
def test_a_batch_of_cotangents_for_one_factor(mode, dtype, tolerance):
    """The gradient is the transpose of the forward derivative, which has a closed form."""
    n, rng = 29, np.random.default_rng(0)
    cov, weights = (pt.tensor(dtype=dtype, shape=(n, n)) for _ in range(2))
    batch = pt.tensor(dtype=dtype, shape=(2, n, n))
    slopes = vectorize_graph(tl.grad((weights * la.cholesky(cov)).sum(), cov), {weights: batch})
    cotangents, change = rng.normal(size=(2, n, n)), rng.normal(size=(n, n))
    result = tl.function([cov, batch], slopes, mode=mode)(
        kernel(n).astype(dtype), cotangents.astype(dtype)
    )
    factor, change = np.linalg.cholesky(kernel(n)), change + change.T
    inner = np.linalg.solve(factor, np.linalg.solve(factor, change).T)
    tangent = factor @ (np.tril(inner) - np.diag(inner.diagonal()) / 2)
    assert_close((result * change).sum((1, 2)), (cotangents * tangent).sum((1, 2)), tolerance)


def test_third_derivatives(mode):
    """Along `K + t I`, the log-determinant is the sum of `log(eigenvalue + t)`."""
    t, matrix = pt.dscalar("t"), kernel(5)
    slope = 2 * pt.log(pt.diagonal(la.cholesky(matrix + t * np.eye(5)))).sum()
    for _ in range(3):
        slope = tl.grad(slope, t)
    expected = 2 * ((np.linalg.eigvalsh(matrix) + 0.1) ** -3).sum()
    assert_close(tl.function([t], slope, mode=mode)(0.1), expected)


def test_solves_with_a_transposed_matrix_and_with_many_vectors(mode):
    inputs, outputs, arguments, expected = [], [], [], []
    for n, columns, lower in [
        (5, 1, True),
        (5, 9, False),
        (20, 1, False),
        (20, 3, True),
        (20, 9, True),
    ]:
        a, b, vector = (pt.tensor(shape=shape) for shape in [(n, n), (columns, n), (n,)])
        solved = la.solve_triangular(a, vector, lower=lower, trans="T")
        matrix, rows = kernel(n, 3) + np.tri(n) / n, np.sin(np.arange(n * columns)).reshape(-1, n)
        inputs += a, b
        outputs.append(vectorize_graph(solved, {vector: b}))
        arguments += matrix, rows
        expected.append(sl.solve_triangular(matrix, rows.T, lower=lower, trans="T").T)
    for result, wanted in zip(
        tl.function(inputs, outputs, mode=mode)(*arguments), expected, strict=True
    ):
        assert_close(result, wanted, atol=1e-13)
