"""A covariance is checked for symmetry, unless its formula proves it."""

import numpy as np
import pytest

import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.distributions.symmetry import is_plainly_symmetric
from tensorlib.errors import ParameterError

rng = np.random.default_rng(0)
t, v, w, a = pt.dscalar("t"), pt.dvector("v"), pt.dvector("w"), pt.dmatrix("a")
batch, small = pt.dtensor3("batch"), pt.vector("small", dtype="uint8")
X = rng.normal(size=4)
GAPS = np.subtract.outer(X, X)
VALUES = {t: 0.7, v: X, w: X**2, a: rng.normal(size=(4, 4)), batch: rng.normal(size=(4, 4, 4))}
VALUES[small] = np.arange(4, dtype="uint8")

SYMMETRIC = [
    t * pt.exp(-((GAPS / t) ** 2)) + t * np.eye(4),
    pt.exp(-abs(v[:, None] - v) / t) + pt.diag(w) + pt.eye(v.shape[0]),
    pt.sin((X[:, None] / t - X[None, :] / t) * 3) ** 2,
    pt.square(a[:, 0][:, None] - a[:, 0]),
    (((a[:, None] - a[None]) / v) ** 2).sum(-1),
    (a**2).sum(1)[:, None] - 2 * (a @ a.T) + (a**2).sum(1),
    pt.minimum(v[:, None], v) * pt.outer(w, w),
    batch @ batch.mT + (a + a.T),
    (t * GAPS) * pt.tanh(v[:, None] - v),
]
ASYMMETRIC = [
    a,
    pt.exp(t * GAPS),
    (t * GAPS) ** 3,
    t * (GAPS + 1) ** 2,
    t * np.tri(4),
    abs(v[:, None] - w),
    pt.square(a[:, 0][:, None] - a[:, 1]),
    (v[:, None] - v + t) ** 2,
    v[:, None] / v,
    a @ a,
    a @ (a * v[:, None]).T,
    a - a.T,
    pt.eye(4, k=1) * t,
    pt.switch(pt.eye(4, dtype="bool"), t, v),
    pt.switch(pt.eq(v[:, None] - v, 0), t, v),
    abs((small[:, None] - small).astype("float64")),
    pt.maximum(v[:, None] - v, 0),
    batch + batch.transpose(1, 0, 2),
    batch.sum(0) + batch.sum(1).T,
    t * rng.normal(size=(4, 4, 4)),
]


@pytest.mark.parametrize("matrix", SYMMETRIC + ASYMMETRIC, ids=lambda _: "")
def test_the_proof_agrees_with_the_values(matrix):
    values = matrix.eval(VALUES, mode="FAST_COMPILE", on_unused_input="ignore")
    assert is_plainly_symmetric(matrix) == np.allclose(values, values.mT)


@pytest.mark.parametrize("upper", [0.5, np.nan])
def test_an_unproved_covariance_is_still_checked(upper):
    logp = dist.logp(dist.MvNormal(0, t * a), np.zeros(2))
    with pytest.raises(ParameterError, match="symmetric and positive definite"):
        logp.eval({t: 1.0, a: np.array([[1, upper], [0, 1]])}, mode="FAST_COMPILE")


def test_nan_in_a_proved_covariance_is_refused():
    logp = dist.logp(dist.MvNormal(0, pt.outer(v, v) + np.eye(2)), np.zeros(2))
    with pytest.raises(ParameterError, match="symmetric and positive definite"):
        logp.eval({v: np.array([1, np.nan])}, mode="FAST_COMPILE")
