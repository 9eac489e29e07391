"""Matrix equations whose lengths are large or unknown, which take Schur forms."""

import numpy as np
import pytest
import scipy.linalg as sl

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import linalg as la
from tests.support import assert_close, central_differences

RNG = np.random.default_rng(0)


def test_batches_and_gradients(mode):
    a, b, q = pt.tensor3("a"), pt.matrix("b"), pt.matrix("q")
    x = la.solve_sylvester(a, b, q)
    fn = tl.function([a, b, q], [x, *tl.grad((x**2).sum(), [a, b, q])], mode=mode)

    def solutions(a, b, q):
        return np.array([sl.solve_sylvester(each, b, q) for each in a])

    values = [RNG.normal(size=shape) for shape in [(2, 4, 4), (3, 3), (4, 3)]]
    values[1] += 5 * np.eye(3)
    actual, *slopes = fn(*values)
    assert_close(actual, solutions(*values), atol=1e-13)
    for at, slope in enumerate(slopes):
        expected = central_differences(lambda *xs: (solutions(*xs) ** 2).sum(), values, at)
        assert_close(slope, expected, 1e-6, 1e-8)


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "NUMBA", "C"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 1e-3)])
def test_large_empty_and_singular_equations(mode, dtype, tolerance):
    a, q = pt.matrix(dtype=dtype), pt.matrix(dtype=dtype)
    outputs = [
        la.solve_discrete_lyapunov(a, q),
        la.solve_continuous_lyapunov(a - pt.identity_like(a), q),
    ]
    fn = tl.function([a, q], outputs, mode=mode)
    for n in 60, 0:
        transition, noise = (RNG.normal(size=(n, n)).astype(dtype) / 12 for _ in range(2))
        x, y = fn(transition, noise)
        assert_close(x - transition @ x @ transition.T, noise, atol=tolerance)
        assert_close(transition @ y + y @ transition.T - 2 * y, noise, atol=tolerance)
    for bad in np.eye(3, dtype=dtype), np.full((3, 3), np.inf, dtype):
        assert np.isnan(fn(bad, np.eye(3, dtype=dtype))).all()
