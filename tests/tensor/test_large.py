"""Operations on inputs that are large enough to take the native modes' faster routes."""

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.graph.traversal import toposort
from tensorlib.ops.control import IfElse
from tests.support import assert_close

assert_equal = np.testing.assert_array_equal


def hard_to_sort(dtype):
    """Lines with ties, with keys that differ in their last bits alone, and with extremes."""
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        limits = np.finfo(dtype)
        odd = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, limits.max, limits.smallest_subnormal]
        close = 1 + limits.eps * rng.integers(0, 3000, 3000)
        lines = [rng.normal(size=3000), rng.choice([*odd, -1.0], 3000), close, -close]
        lines.append(np.where(rng.random(3000) < 0.1, lines[1], close))
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        lines = [rng.integers(low, high, 3000, dtype), rng.integers(0, 9, 3000, dtype)]
        lines.append(np.where(rng.random(3000) < 0.5, high - lines[1], low + lines[1]))
    return np.array([*lines, np.sort(lines[0]), np.sort(lines[1])[::-1]], dtype)


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "uint64", "int16", "uint8"])
def test_order_is_stable_and_exact(mode, dtype):
    x = pt.matrix(dtype=dtype)
    places = [pt.searchsorted(pt.sort(x[1]), x, side) for side in ("left", "right")]
    outputs = [pt.sort(x), pt.argsort(x), pt.argmax(x, 1), pt.argmin(x, 1), *places]
    fn = tl.function([x], outputs, mode=mode)
    for n in [3000] if mode == "JAX" else [1, 2, 33, 1024, 3000]:
        lines = hard_to_sort(dtype)[:, :n]
        if mode == "JAX":  # XLA flushes subnormals to zero.
            lines = np.where((lines > 0) & (lines < 1e-40), 0, lines).astype(dtype)
        ordered, order, largest, least, left, right = fn(lines)
        expected = np.sort(lines, kind="stable")
        assert_equal(ordered, expected, strict=True)
        assert_equal(order, np.argsort(lines, kind="stable"))
        assert_equal([largest, least], [lines.argmax(1), lines.argmin(1)])
        assert_equal(left, np.searchsorted(expected[1], lines, "left"))
        assert_equal(right, np.searchsorted(expected[1], lines, "right"))


def test_sparse_and_dense_masks(mode):
    mask = pt.vector(dtype="bool")
    fn = tl.function([mask], pt.flatnonzero(mask), mode=mode)
    for share in (0, 0.02, 0.5, 1):
        values = np.random.default_rng(0).random(1003) < share
        assert_equal(fn(values), np.flatnonzero(values))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_products_of_transposes(mode, dtype):
    def products(a, b):
        return [a.mT @ b, a @ b.T, a.mT @ a, a @ a.mT, b.T @ b, (b.T @ b).T @ a.mT]

    inputs, rng = [pt.tensor3(dtype=dtype), pt.matrix(dtype=dtype)], np.random.default_rng(0)
    fn = tl.function(inputs, products(*inputs), mode=mode)
    for shape in (130, 110), (5, 3), (0, 4):
        a, b = (rng.integers(-3, 4, each).astype(dtype) for each in [(2, *shape), shape])
        for actual, expected in zip(fn(a, b), products(a, b), strict=True):
            assert_equal(actual, expected, strict=True)


def has_branches(x):
    return any(isinstance(node.op, IfElse) for node in toposort([x]))


def test_einsum_chooses_its_order_by_the_lengths(mode):
    inputs, rng = pt.matrices("a", "b", "c"), np.random.default_rng(0)
    product = pt.einsum("ij,jk,kl->il", *inputs)
    fn = tl.function(inputs, [product, tl.grad((product**2).sum(), inputs[0])], mode=mode)
    # In the wrong order, the first intermediate result alone would take 720 GB.
    for i, j, k, m in (300_000, 2, 300_000, 1), (1, 300_000, 2, 300_000):
        a, b, c = (rng.normal(size=shape) for shape in [(i, j), (j, k), (k, m)])
        expected = np.linalg.multi_dot([a, b, c])
        slope = 2 * np.linalg.multi_dot([expected, c.T, b.T])
        for actual, wanted in zip(fn(a, b, c), [expected, slope], strict=True):
            assert_close(actual, wanted, atol=1e-10 * abs(wanted).max())


def test_einsum_has_one_order_where_one_is_always_best():
    assert has_branches(pt.einsum("ij,jk,kl->il", *pt.matrices("a", "b", "c")))
    assert not has_branches(pt.einsum("ij,jk,k->i", pt.matrix(), pt.matrix(), pt.vector()))
    assert not has_branches(pt.einsum("ij,jk,kl->il", *[pt.matrix(shape=(99, 99))] * 3))


def test_column_major_arguments(mode):
    x, y, at = pt.matrix("x", shape=(None, 150)), pt.tensor3("y"), pt.lscalar("at")
    weights = tl.shared(np.arange(150.0))
    fn = tl.function([x, y, at], [x @ weights, x, y.ravel(), x[at] + y.sum((0, 1))], mode=mode)
    rng = np.random.default_rng(0)
    a, b = (rng.integers(0, 9, shape) * 1.0 for shape in [(300, 150), (20, 15, 150)])
    for orders in "FF", "CF", "CC":
        arguments = [
            np.array(each, order=order) for each, order in zip((a, b), orders, strict=True)
        ]
        results = fn(*arguments, 7)
        expected = [a @ np.arange(150.0), a, b.ravel(), a[7] + b.sum((0, 1))]
        for actual, wanted in zip(results, expected, strict=True):
            assert_equal(actual, wanted, strict=True)
            assert not any(np.shares_memory(actual, each) for each in arguments)
    with pytest.raises(IndexError, match="300"):
        fn(np.asfortranarray(a), b, 300)
    with pytest.raises(TypeError, match="expected shape"):
        fn(a.T, b, 0)


def test_vectors_times_matrices(mode):
    x, u, v, row = pt.matrix(), pt.vector(), pt.vector(), pt.matrix()
    fn = tl.function([x, u, v, row], [u @ x, x.T @ u, v @ x.T, row @ x.T], mode=mode)
    rng = np.random.default_rng(0)
    for m, n in (50, 3), (1, 7), (0, 4), (4, 0):
        a, b, c = (rng.integers(-9, 9, shape) * 1.0 for shape in [(m, n), m, n])
        expected = [b @ a, b @ a, a @ c, [a @ c]]
        for actual, wanted in zip(fn(a, b, c, c[None]), expected, strict=True):
            assert_equal(actual, wanted, strict=True)
    assert np.isnan(fn(np.full((9, 9), np.inf), *np.zeros((2, 9)), np.zeros((1, 9)))[0]).all()


@pytest.mark.parametrize("mode", ["NUMBA", "C"])
@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "uint64", "int32"])
def test_quotients_next_to_whole_numbers(mode, dtype):
    rng = np.random.default_rng(0)
    bits = 8 * np.dtype(dtype).itemsize - 2
    times, divisors = (2 ** rng.uniform(0, bits, 4000) for _ in range(2))
    kept = times * divisors < 2.0**bits
    times, divisors = (np.sort(each[kept]) for each in (times, divisors))
    if dtype[0] != "u":
        times, divisors = (each * rng.choice([-1, 1], len(each)) for each in (times, divisors))
    divisors = divisors[::-1].astype(dtype)
    whole = np.trunc(times).astype(dtype) * divisors
    near = [np.nextafter(whole, 0), np.nextafter(whole, 2 * whole)] if dtype[0] == "f" else []
    a = np.array([whole, whole - 1, whole + 1, *near])
    x, y = pt.matrix(dtype=dtype), pt.vector(dtype=dtype)
    quotient, rest = tl.function([x, y], [x // y, x % y], mode=mode)(a, divisors)
    assert_equal(rest, a % divisors, strict=True)
    exact = abs(a // divisors) < (2.0 ** (np.finfo(dtype).nmant - 2) if near else np.inf)
    assert_equal(quotient[exact], (a // divisors)[exact], strict=True)


def test_reshapes_that_share_memory_keep_their_values(mode):
    def values(m, x):
        doubled, cubed = 2 * x, x**3
        flat = doubled.reshape(-1)
        twice = (x + 1).reshape(-1, 2).reshape(5, -1)
        later = m.cumsum(x.reshape(-1)) + m.cumsum(cubed.reshape(-1)) + m.sort(cubed, None)
        return [flat, doubled, twice, x.reshape(-1), later, flat[::-1] + twice.reshape(-1)]

    x, a = pt.matrix(), np.arange(40_000.0).reshape(200, 200) % 17
    turned = tl.scan(
        lambda y: [y.reshape(-1)[::-1].reshape(y.shape), y.reshape(-1)],
        outputs_info=[x, None],
        n_steps=2,
        return_updates=False,
    )
    fn = tl.function([x], [*values(pt, x), *turned], mode=mode)
    first, _ = fn(a), fn(-a)
    back = a[::-1, ::-1]
    for actual, expected in zip(
        first, [*values(np, a), [back, a], [a.ravel(), back.ravel()]], strict=True
    ):
        assert_equal(actual, expected)
