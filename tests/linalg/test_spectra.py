"""Hard cases of eigenvalues, roots, Riccati equations, least squares and tridiagonal systems."""

import pickle

import numpy as np
import pytest
import scipy.linalg as sl

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import linalg as la
from tensorlib.errors import ShapeError
from tensorlib.gradient import hessian_vector_product
from tensorlib.graph.subgraph import Graph, fingerprint
from tests.support import assert_close

REFERENCE = "FAST_COMPILE"
EIGENVALUE_TESTS = {
    "lhp": lambda w: w.real < 0,
    "rhp": lambda w: w.real >= 0,
    "iuc": lambda w: abs(w) <= 1,
    "ouc": lambda w: abs(w) > 1,
}


def test_lapacks_own_results_for_batches_and_empty_matrices(mode):
    a = pt.dtensor3("a")
    fn = tl.function([a], [*la.eig(a), *la.schur(a)], mode=mode)
    stack = np.random.default_rng(0).normal(size=(3, 5, 5))
    stack[1], stack[2, 0, 0] = np.roll(np.eye(5), 1, 0), np.nan
    values, vectors, *factors = fn(stack)
    assert_close(stack[:2] @ vectors[:2], vectors[:2] * values[:2, None], atol=1e-13)
    pairs = zip([values, vectors, *factors], [*sl.eig(stack[0]), *sl.schur(stack[0])], strict=True)
    for ours, theirs in pairs:
        assert_close(ours[0], theirs, atol=1e-12)
        assert np.isnan(ours[2]).all()
    assert [x.size for x in fn(np.zeros((2, 0, 0)))] == [0] * 4


@pytest.mark.parametrize("sort", EIGENVALUE_TESTS)
def test_sorted_forms(sort):
    a, rng = pt.dmatrix("a"), np.random.default_rng(1)
    fn = tl.function([a], [*la.schur(a, sort=sort), *la.schur(a, "complex", sort)], mode=REFERENCE)
    repeats = sl.block_diag([[2, 1], [0, 2]], [[0, -3], [3, 0]], np.diag([-0.5, 2, -0.5]))
    for value in rng.normal(size=(30, 30)) / 4, repeats:
        results = fn(value)
        for form, vectors, width in (*results[:2], 2), (*results[2:], 1):
            assert_close(vectors @ form @ vectors.conj().T, value, atol=1e-12)
            assert_close(vectors @ vectors.conj().T, np.eye(len(value)), atol=1e-13)
            assert not np.tril(form, -width).any()
        chosen, count = EIGENVALUE_TESTS[sort](form.diagonal()), sl.schur(value, sort=sort)[2]
        assert chosen.tolist() == [True] * count + [False] * (len(value) - count)


def test_roots_that_are_singular_badly_scaled_or_not_real(mode):
    a, rng = pt.dtensor3("a"), np.random.default_rng(2)
    thin, basis = rng.normal(size=(3, 2)), rng.normal(size=(3, 3))
    roots = [np.zeros((3, 3)), np.diag([0, 1e-9, 1e6]), np.eye(3) + np.eye(3, k=1)]
    roots += [1e40 * sl.block_diag([[0.1, -2], [2, 0.1]], 1)]
    rootless = [np.diag([1, -1, 2]), np.eye(3, k=1), basis * [1, -2, 3] @ sl.inv(basis)]
    singular = [thin @ thin.T, np.triu(np.ones((3, 3))) * [0, 1, 1]]
    results = la.sqrtm(a).eval({a: [*(x @ x for x in roots), *rootless, *singular]}, mode=mode)
    assert_close(results[:4], roots, 1e-11, 1e-15)
    assert np.isnan(results[4:7]).all()
    assert_close(results[7:] @ results[7:], singular, atol=1e-13)


def test_riccati_equations_that_plain_doubling_cannot_solve():
    inputs = pt.dmatrices("abqr")
    fn = tl.function(inputs, la.solve_discrete_are(*inputs), mode=REFERENCE)
    a, b, one = np.array([[0.5, 1], [0, 1.5]]), np.array([[0.3], [1.0]]), np.eye(1)
    solvable = {
        "singular r": (a, b, np.eye(2), 0 * one),
        "singular a": (np.eye(2, k=1), b, np.eye(2), one),
        "an unstable mode that q ignores": (a, b, np.zeros((2, 2)), one),
        "tiny q": (a, b, 1e-12 * np.eye(2), one),
        "huge r": (a / 2, b, np.eye(2), 1e10 * one),
        "a slow trend": (np.array([[1, 0], [1, 1.0]]), np.eye(2, 1), np.diag([0, 1e-8]), one),
    }
    for values in solvable.values():
        expected = sl.solve_discrete_are(*values)
        assert_close(fn(*values), expected, 1e-7, 1e-10 * abs(expected).max())
    for scalars in (2, 0, 1, 1), (1, 0, 1, 1), (0.9, 1, -1, 1):
        assert np.isnan(fn(*(x * one for x in scalars))).all()
    with pytest.raises(ShapeError, match="Axis 0 of b has length 1"):
        fn(a, one, np.eye(2), one)


def test_least_squares_without_full_rank_and_in_batches():
    a, b, rng = pt.dmatrix("a"), pt.dvector("b"), np.random.default_rng(3)
    fn = tl.function([a, b], la.lstsq(a, b), mode=REFERENCE)
    for value in rng.normal(size=(5, 2)) @ rng.normal(size=(2, 3)), np.zeros((5, 2)), np.eye(5):
        y = rng.normal(size=5)
        for ours, theirs in zip(fn(value, y), np.linalg.lstsq(value, y), strict=True):
            assert_close(ours, theirs, atol=1e-13)
    powers = np.vander(np.linspace(0, 1, 40), 14)
    assert_close(powers @ fn(powers, powers.sum(1))[0], powers.sum(1), 1e-13)
    stack = rng.normal(size=(2, 5, 3))
    for at, ours in enumerate(tl.function([], la.lstsq(stack, y), mode=REFERENCE)()):
        assert_close(ours, [np.linalg.lstsq(x, y)[at] for x in stack])


def test_tridiagonal_systems_that_need_pivots_or_have_few_rows(mode):
    a, b, rng = pt.dtensor3("a"), pt.dmatrix("b"), np.random.default_rng(4)
    outputs = [la.solve(a, b, assume_a="tridiagonal", transposed=flag) for flag in (False, True)]
    fn = tl.function([a, b], outputs, mode=mode)
    for n in [0, 4] if mode == "JAX" else [0, 1, 2, 4]:
        stack = np.triu(np.tril(rng.normal(size=(2, n, n)), 1), -1)
        stack[0] *= 1 - np.eye(n) * (n > 1)
        y = rng.normal(size=(n, 3))
        assert_close(fn(stack, y), [np.linalg.solve(x, y) for x in (stack, stack.mT)], atol=1e-12)


def test_a_tridiagonal_system_too_large_to_be_dense():
    diagonals = np.random.default_rng(5).normal(size=(4, 10**6))
    factors = sl.lapack.dgttrf(diagonals[0, 1:], diagonals[1], diagonals[2, 1:])[:5]
    solution = la.tridiagonal_lu_solve(factors, diagonals[3], b_ndim=1).eval(mode="NUMBA")
    assert_close(solution, sl.lapack.dgttrs(*factors, diagonals[3])[0], 1e-6, 1e-6)
    with pytest.raises(ShapeError, match="999999 and 999998"):
        la.tridiagonal_lu_solve([factors[0], *factors[:4]], diagonals[3]).eval()


def test_complex_systems_undo_an_eigendecomposition():
    a = pt.dmatrix("a")
    values, vectors = la.eig(a)
    scaled, value = vectors * values, np.random.default_rng(6).normal(size=(4, 4))
    outputs = [scaled @ la.inv(vectors), la.solve(vectors, scaled.T, transposed=True).T]
    assert_close(tl.function([a], outputs, mode=REFERENCE)(value), [value, value], atol=1e-13)
    with pytest.raises(TypeError, match="sqrtm needs real numbers, but z is complex128"):
        la.sqrtm(pt.zmatrix("z"))


def test_a_function_of_a_matrix_has_its_second_derivative_where_eigenvalues_repeat(mode):
    a, rng = pt.dtensor3("a"), np.random.default_rng(0)
    weights, direction = (x + x.T for x in rng.normal(size=(2, 3, 3)))
    values, vectors = la.eigh((a + a.mT) / 2)
    cost = ((vectors * pt.exp(values)[:, None]) @ vectors.mT * weights).sum()
    spectra = np.array([[1, 2, 2], [0, 0, 1], [0, 0, 0], [1, 1, 1], [1, 1 + 1e-7, 2], [1, 2, 3]])
    bases = np.linalg.qr(rng.normal(size=(6, 3, 3)))[0]
    stack = bases * spectra[:, None] @ bases.mT
    product = hessian_vector_product(cost, a, np.broadcast_to(direction, stack.shape))
    above, below = (
        np.array([sl.expm_frechet(x + step * direction, weights)[1] for x in stack])
        for step in (1e-5, -1e-5)
    )
    expected = (above - below) / 2e-5
    errors = abs(product.eval({a: stack}, mode=mode) - expected).max(axis=(1, 2))
    assert (errors < 1e-4 * abs(expected).max(axis=(1, 2))).all()


def test_a_smooth_kernel_with_little_noise_has_its_second_derivative_through_eigh():
    scale, x = pt.dscalar("scale"), np.linspace(0, 3, 100)
    squares, y = (x[:, None] - x) ** 2, np.random.default_rng(0).normal(np.sin(x), 0.1)
    values, vectors = la.eigh(pt.exp(-squares / scale))
    cost = ((y @ vectors) ** 2 / (values + 1e-3) + pt.log(values + 1e-3)).sum()

    def slope(at):
        kernel = np.exp(-squares / at)
        inverse = np.linalg.inv(kernel + 1e-3 * np.eye(100))
        return ((inverse - np.outer(inverse @ y, inverse @ y)) * kernel * squares / at**2).sum()

    outputs = [tl.Rop(cost, scale, 1.0), tl.grad(tl.grad(cost, scale), scale)]
    expected = [slope(2), (slope(2.001) - slope(1.999)) / 0.002]
    assert_close(tl.function([scale], outputs, mode=REFERENCE)(2), expected, 1e-5)


def test_a_vector_whose_value_nearly_repeats_keeps_its_own_curvature():
    """It turns by the angle `t / gap`, so the square of its first element is `1 - (t / gap)**2`."""
    t, gap = pt.dscalar("t"), 2.0**-20
    _, vectors = la.eigh(np.diag([1, 1 + gap]) + t * (1 - np.eye(2)))
    curvature = tl.grad(tl.grad(vectors[0, 0] ** 2, t), t)
    assert_close(curvature.eval({t: 0}, mode=REFERENCE), -2 / gap**2)


def test_graphs_pickle_and_have_a_cache_key():
    a = pt.dmatrix("a")
    outputs = [abs(la.eig(a)[0]), la.schur(a, sort="iuc")[0], la.sqrtm(a), la.lstsq(a, a)[0]]
    outputs += [la.solve_discrete_are(a, a, a, a), la.solve(a, a, assume_a="tridiagonal")]
    graph = Graph([a], outputs)
    key = fingerprint(graph)[0]
    assert key
    assert fingerprint(pickle.loads(pickle.dumps(graph)))[0] == key
