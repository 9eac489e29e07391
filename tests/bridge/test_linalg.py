"""Spectral and structured linear algebra, and JAX functions, against PyTensor's own results."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

import tensorlib as tl
from tensorlib.bridge import from_pytensor
from tests.support import assert_close, central_differences

pytestmark = pytest.mark.filterwarnings("error:tensorlib has no translation")

la, a = pt.linalg, pt.dmatrix("a")
VALUE = np.random.default_rng(0).normal(size=(4, 4))


def theirs(outputs):
    return pytensor.function([a], outputs, mode=pytensor.Mode("py", None))


def ours(outputs):
    return tl.function([from_pytensor(a)], from_pytensor(outputs), mode="FAST_COMPILE")


def test_nothing_is_left_to_python():
    factors = la.tridiagonal_lu_factor(pt.stack([a, a.T]))
    outputs = [*la.schur(a), *la.lstsq(a[:, :2], a[:, 2:], -1), *factors, *la.eig(a)]
    outputs.append(la.tridiagonal_lu_solve(factors, a[0], b_ndim=1, transposed=True))
    outputs.append(la.solve_discrete_are(a, a[:, :2], a @ a.T, pt.eye(2)))
    if hasattr(la, "sqrtm"):  # From PyTensor 3.4 on.
        outputs.append(la.sqrtm(a + 4 * pt.eye(4)))
    for result, expected in zip(ours(outputs)(VALUE), theirs(outputs)(VALUE), strict=True):
        assert_close(result, expected, atol=1e-12)


def test_the_gradient_of_a_riccati_equation():
    cost = la.solve_discrete_are(a / 2, a[:, :2], a @ a.T, pt.eye(2)).sum()
    slope = tl.grad(from_pytensor(cost), from_pytensor(a))
    result = slope.eval({from_pytensor(a): VALUE}, mode="FAST_COMPILE")
    assert_close(result, central_differences(theirs(cost), [VALUE], 0), 1e-6)
