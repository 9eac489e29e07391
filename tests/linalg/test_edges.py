"""Broadcasting, empty and singular matrices, and the errors for bad arguments."""

import numpy as np
import pytest
import scipy.linalg as sl

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import linalg as la
from tensorlib.errors import ShapeError
from tests.support import assert_close, central_differences


def positive_definite(rng, *shape):
    x = rng.normal(size=(*shape, shape[-1]))
    return x @ x.mT + np.eye(shape[-1])


def test_pytensors_module_paths():
    assert pt.linalg.cholesky is pt.slinalg.cholesky is la.cholesky
    assert pt.nlinalg.matrix_inverse is la.inv


def test_batch_axes_broadcast_and_gradients_sum_over_them(mode):
    rng = np.random.default_rng(0)
    values = [positive_definite(rng, 2, 1, 3), rng.normal(size=(4, 3)), rng.normal(size=(3, 3))]
    a, b, c = pt.tensor(shape=(None, 1, None, None)), pt.dmatrix(), pt.dmatrix()
    outputs = [
        la.solve(a, b, b_ndim=1),
        la.cho_solve((la.cholesky(a), True), b, b_ndim=1),
        la.solve(c, b, b_ndim=1),
        la.solve(c, a),
        la.block_diag(a, c),
    ]
    cost = sum(pt.sin(x).sum() for x in outputs)
    fn = tl.function([a, b, c], [cost, *tl.grad(cost, [a, b, c]), *outputs], mode=mode)
    results, (av, bv, cv) = fn(*values), values
    solved = np.linalg.solve(av, bv[..., None])[..., 0]
    blocks = np.array([[sl.block_diag(x[0], cv)] for x in av])
    expected = [solved, solved, np.linalg.solve(cv, bv.T).T, np.linalg.solve(cv, av), blocks]
    for ours, theirs in zip(results[4:], expected, strict=True):
        assert_close(ours, theirs)
    for index in range(3):
        slopes = central_differences(lambda *xs: fn(*xs)[0], values, index)
        assert_close(results[1 + index], slopes, rtol=1e-5, atol=1e-6)


def test_empty_matrices_and_batches(mode):
    a, b = pt.dtensor3("a"), pt.dtensor3("b")
    square = [la.cholesky(a), la.inv(a), la.expm(a), *la.lu(a), la.eigh(a)[1]]
    others = [la.det(a), la.slogdet(a)[1], la.solve(a, b), la.pinv(b), *la.qr(b), *la.svd(b)]
    fn = tl.function([a, b], square + others, mode=mode)
    for batch, n, k in [(2, 0, 3), (0, 3, 2), (2, 3, 0)]:
        av, bv = np.tile(np.eye(n), (batch, 1, 1)), np.ones((batch, n, k))
        *squares, det, log_det, solved, pinv, q, r, u, s, vh = fn(av, bv)
        assert {x.shape for x in squares} == {av.shape}
        assert (det.tolist(), log_det.tolist()) == ([1] * batch, [0] * batch)
        assert (solved.shape, pinv.shape, r.shape) == (bv.shape, bv.mT.shape, bv.shape)
        assert s.shape == (batch, min(n, k))
        for basis, size in [(q, n), (u, n), (vh, k)]:
            assert_close(basis, np.tile(np.eye(size), (batch, 1, 1)))


@pytest.mark.parametrize("n", [3, 40])
def test_a_bad_matrix_spoils_only_its_own_results(mode, n):
    good = positive_definite(np.random.default_rng(0), n)
    stack = np.stack([good] * 5)
    stack[1, -1, -1], stack[2, -1, 0], stack[3, 1, 1] = -1, np.nan, np.inf
    stack[4, 0, -1] = np.nan  # In the triangle that is not read.
    a = pt.dtensor3("a")
    outputs = [la.cholesky(a), la.eigvalsh(a), la.svd(a)[0], la.qr(a)[0], la.det(a)]
    factor, values, *others = tl.function([a], outputs, mode=mode)(stack)
    assert np.isnan(factor[1:4]).all() and np.isnan(values[2:4]).all()
    assert_close(factor[[0, 4]], [np.linalg.cholesky(good)] * 2)
    assert_close(values[4], np.linalg.eigvalsh(good))
    for result in others:
        assert np.isfinite(result[:2]).all() and np.isnan(result[2:]).all()


@pytest.mark.parametrize("mode", ["NUMBA", "C"])
def test_static_sizes_on_both_sides_of_each_native_threshold(mode):
    rng = np.random.default_rng(0)
    values = [positive_definite(rng, n) for n in (1, 12, 13, 16, 17)]
    inputs = [pt.tensor(shape=x.shape) for x in values]
    outputs = [la.solve_triangular(la.cholesky(a), a[:, :5], lower=True) for a in inputs]
    for result, x in zip(tl.function(inputs, outputs, mode=mode)(*values), values, strict=True):
        assert_close(result, np.linalg.cholesky(x).T[:, :5], atol=1e-12)


@pytest.mark.parametrize("mode", ["JAX"])
def test_jax_can_differentiate_the_compiled_function(mode):
    import jax

    a, value = pt.tensor(shape=(3, 3)), positive_definite(np.random.default_rng(0), 3)
    fn = tl.function([a], la.expm(-4 * a).sum() + la.cholesky(a).sum(), mode=mode)
    with jax.enable_x64(True):
        slopes = jax.jit(jax.grad(lambda x: jax.tree.leaves(fn.jit_fn(x))[0]))(value)
    assert_close(slopes, central_differences(fn, [value], 0), rtol=1e-6, atol=1e-8)


def test_singular_matrices(mode):
    a, value = pt.dmatrix("a"), np.outer([1.0, 2, 4], [1, 2, 4])
    top = la.eigh(a)[1][:, -1]
    outputs = [*la.slogdet(a), la.det(a), la.pinv(a), la.inv(a), top[0], tl.grad(top[0], a)]
    fn = tl.function([a], outputs, mode=mode)
    sign, log_det, det, pinv, inverse, _, slopes = fn(value)
    assert (sign, log_det, det) == (0, -np.inf, 0)
    assert_close(pinv, value / 21**2)
    assert not np.isfinite(inverse).any()
    # The repeated eigenvalues are not those of the vector in use.
    assert_close(slopes, central_differences(lambda x: fn(x)[5], [value], 0), atol=1e-8)


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "NUMBA"])
def test_vectors_of_values_that_differ_by_rounding_have_no_gradient(mode):
    a, rng = pt.dmatrix("a"), np.random.default_rng(0)
    (u, s, _), weights = la.svd(a), rng.normal(size=(3, 3))
    results = la.eigh(a)[1], (u * pt.sqrt(s)) @ u.T
    fn = tl.function([a], [tl.grad((x * weights).sum(), a) for x in results], mode=mode)
    for basis in np.linalg.qr(rng.normal(size=(5, 3, 3)))[0]:
        assert all(np.isnan(slopes).any() for slopes in fn(basis * [1, 2, 2] @ basis.T))


def test_a_function_of_a_matrix_has_its_gradient_where_eigenvalues_repeat(mode):
    a, rng = pt.dtensor3("a"), np.random.default_rng(0)
    (values, vectors), weights = la.eigh((a + a.mT) / 2), rng.normal(size=(3, 3))
    exponential = (vectors * pt.exp(values)[:, None]) @ vectors.mT
    fn = tl.function([a], tl.grad((exponential * weights).sum(), a), mode=mode)
    spectra = np.array([[1, 2, 2], [0, 0, 1], [0, 0, 0], [1, 1, 1], [1, 1 + 1e-12, 2], [1, 2, 3]])
    bases = np.linalg.qr(rng.normal(size=(6, 3, 3)))[0]
    stack = bases * spectra[:, None] @ bases.mT
    expected = [sl.expm_frechet(x, (weights + weights.T) / 2)[1] for x in stack]
    assert_close(fn(stack), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("jitter", [0, 1e-6, 0.3])
def test_a_smooth_kernel_has_the_gradient_of_its_density_through_eigh(jitter):
    scale, x = pt.dscalar("scale"), np.linspace(0, 3, 30)
    squares, y = (x[:, None] - x) ** 2, np.random.default_rng(0).normal(np.sin(x), 0.5)
    values, vectors = la.eigh(pt.exp(-squares / scale) + jitter * np.eye(30))
    cost = ((y @ vectors) ** 2 / (values + 0.25) + pt.log(values + 0.25)).sum()
    fn = tl.function([scale], tl.grad(cost, scale))
    for at in (0.5, 2.0, 9.0):
        kernel = np.exp(-squares / at)
        inverse = np.linalg.inv(kernel + (jitter + 0.25) * np.eye(30))
        expected = (inverse - np.outer(inverse @ y, inverse @ y)) * kernel * squares / at**2
        assert_close(fn(at), expected.sum(), rtol=1e-7)


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "NUMBA"])
def test_gradients_of_full_bases_where_a_reflection_is_skipped(mode):
    """LAPACK leaves a column alone that has only zeros below the diagonal, so `Q` jumps there."""
    rng, a = np.random.default_rng(0), pt.dmatrix("a")
    weights, q, u = rng.normal(size=(5, 5)), la.qr(a)[0], la.svd(a)[0]
    costs = [(x * weights).sum() for x in (q, u, q[:, 2:] @ q[:, 2:].T, q[:, :2] @ q[:, :2].T)]
    fn = tl.function([a], [*costs, *(tl.grad(cost, a) for cost in costs)], mode=mode)

    def slopes(at, value):
        return fn(value)[4 + at], central_differences(lambda x: fn(x)[at], [value], 0)

    value = rng.normal(size=(5, 2))
    assert_close(*slopes(1, value), rtol=1e-6, atol=1e-8)
    value[1:, 0] = 0
    assert_close(*(x[:, 1] for x in slopes(0, value)), rtol=1e-6, atol=1e-8)
    for at in (2, 3):  # The spans do not jump.
        assert_close(*slopes(at, value), rtol=1e-6, atol=1e-8)
        assert_close(*slopes(at, np.eye(5, 2)), rtol=1e-6, atol=1e-8)


def test_signs_do_not_depend_on_rounding(mode):
    a = pt.dmatrix("a")
    vectors, u = tl.function([a], [la.eigh(a)[1], la.svd(a)[0]], mode=mode)([[2.0, 1], [1, 2]])
    assert_close(vectors, np.array([[1, 1], [-1, 1]]) / np.sqrt(2))
    assert_close(u, np.array([[1, 1], [1, -1]]) / np.sqrt(2))


def test_exponentials_of_very_different_sizes_in_one_batch(mode):
    a, rates = pt.dtensor3("a"), np.array([[-1.0, 1], [2, -2]])
    stack = np.array([0, 1e-9, 1, 40, 1e4])[:, None, None] * rates
    fn = tl.function([a], la.expm(a), mode=mode)
    assert_close(fn(stack), sl.expm(stack), rtol=1e-10)
    assert np.isnan(fn(stack * 1e13)[2:]).all()


def test_norm_has_no_slope_at_the_origin():
    x = pt.dvector("x")
    slopes = tl.grad(la.norm(x) + la.norm(x, 3), x).eval({x: [0, 0]}, mode="FAST_COMPILE")
    assert slopes.tolist() == [0, 0]


def test_integers_become_floats():
    assert_close(la.solve([[2, 0], [0, 4]], [1, 1]).eval(mode="FAST_COMPILE"), [0.5, 0.25])


def test_errors_while_running(mode):
    a, b, pivots = pt.dmatrix("cov"), pt.dvector("b"), pt.ivector("pivots")
    fn = tl.function([a], la.cholesky(a, on_error="raise"), mode=mode)
    with pytest.raises(np.linalg.LinAlgError, match="cov is not positive definite"):
        fn(-np.eye(2))
    with pytest.raises(ShapeError, match="square matrix, but cov is 2 by 3"):
        fn(np.ones((2, 3)))
    fn = tl.function([a, b, pivots], la.lu_solve((a, pivots), b), mode=mode)
    for rows in (1, 3):
        with pytest.raises(ShapeError, match=f"2 rows, but the right-hand side b has {rows}"):
            fn(np.eye(2), np.ones(rows), [0, 1])
    with pytest.raises(IndexError, match="pivot 7"):
        fn(np.eye(2), np.ones(2), [7, 1])


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda a: la.cholesky(a[0]), ShapeError, "cholesky needs a matrix"),
        (lambda a: la.inv(pt.tensor("w", shape=(2, 3))), ShapeError, "w is 2 by 3"),
        (lambda a: la.solve(a, 1.0), ShapeError, "a vector or a matrix"),
        (lambda a: la.solve(np.eye(2), np.ones(3)), ShapeError, "has 2 rows, but.*has 3"),
        (lambda a: la.solve(a, a, assume_a="spd"), ValueError, "assume_a='spd'.*'pos'"),
        (lambda a: la.qr(a, pivoting=True), ValueError, "pivoting=True"),
        (lambda a: la.tensorinv(a, 3), ShapeError, "2 axes of a, not 3"),
        (lambda a: la.norm(a, 3), ValueError, "ord=3"),
        (lambda a: la.norm(a[0], "fro"), ValueError, "ord='fro'"),
        (lambda a: la.matrix_power(a, 0.5), TypeError, "Python integer"),
    ],
)
def test_errors_while_building(build, error, message):
    with pytest.raises(error, match=message):
        build(pt.dmatrix("a"))
