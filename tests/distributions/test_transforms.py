"""Transforms: their inverses, their Jacobians and their coordinates."""

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.distributions import transforms as tr
from tensorlib.distributions.compound_transforms import BoundedRowLengths, SeriesTransform
from tests.support import assert_close


def everything(x):
    return x


def all_but_last(x):
    return x[..., :-1]


def subspace_coordinates(x):
    first, second = (np.linalg.svd(np.ones((1, n)))[2][1:] for n in x.shape[-2:])
    return first @ x @ second.T


# A transform, the shape of its coordinates, and the elements that determine a constrained value.
CASES = {
    "log": (tr.log, (3,), everything),
    "logodds": (tr.logodds, (3,), everything),
    "circular": (tr.circular, (3,), everything),
    "ordered": (tr.ordered, (4,), everything),
    "simplex": (tr.simplex, (3,), all_but_last),
    "interval": (tr.Interval(-1, 2.5), (3,), everything),
    "above": (tr.Interval(-1, None), (3,), everything),
    "below": (tr.Interval(None, 2), (3,), everything),
    "each-kind": (tr.Interval([0, 1, -np.inf, -np.inf], [1, np.inf, 2, np.inf]), (4,), everything),
    "zero-sum": (tr.ZeroSumTransform([-2, -1]), (2, 3), subspace_coordinates),
    "packed": (tr.CholeskyCovPacked(3), (6,), everything),
    "covariance": (tr.CholeskyCovTransform(3), (6,), lambda x: x[..., *np.tril_indices(3)]),
    "correlation": (tr.CholeskyCorrTransform(4), (6,), lambda x: x[..., *np.tril_indices(4, -1)]),
    "walk": (SeriesTransform(1, tr.Interval(1, 2), tr.log), (4,), everything),
    "start": (SeriesTransform(2, tr.logodds, None), (4,), everything),
    "rows": (BoundedRowLengths(3, tr.Interval(0.5, 2)), (6,), everything),
    "chain": (tr.Chain([tr.logodds, tr.ordered]), (3,), everything),
}


def test_inverses_and_jacobians(mode):
    rng, step = np.random.default_rng(0), 1e-6
    inputs, points, outputs = [], [], []
    for transform, shape, _ in CASES.values():
        y = pt.tensor(shape=(None, *shape), dtype="float64")
        x = transform.backward(y)
        assert None not in x.type.shape[1:]
        assert transform.forward(x).type.shape == y.type.shape
        # A point, then its neighbours on either side along each coordinate.
        moves = step * np.eye(np.prod(shape)).reshape(-1, *shape)
        points.append(rng.uniform(-1, 1, shape) + np.concatenate([0 * moves[:1], moves, -moves]))
        inputs.append(y)
        outputs += [x, transform.forward(x), transform.log_jac_det(y)]
    results = iter(tl.function(inputs, outputs, mode=mode)(*points))
    for (name, (*_, free)), y in zip(CASES.items(), points, strict=True):
        x, again, log_jac_det = next(results), next(results), next(results)
        assert_close(again, y, atol=1e-12)
        above, below = free(x[1:]).reshape(2, y[0].size, -1)
        expected = np.linalg.slogdet((above - below) / (2 * step))[1]
        assert log_jac_det[0].sum() == pytest.approx(expected, abs=1e-7), name


def test_symbolic_bounds_may_be_infinite(mode):
    lower, upper, y = pt.dvectors("lower", "upper", "y")
    x = tr.Interval(lower, upper).backward(y)
    outputs = [x, *tl.grad(x.sum(), [lower, upper, y])]
    found = tl.function([lower, upper, y], outputs, mode=mode)(
        [1, 1, -np.inf, -np.inf], [3, np.inf, 3, np.inf], np.zeros(4)
    )
    assert_close(found, [[2, 2, 2, 0], [0.5, 1, 0, 0], [0.5, 0, 1, 0], [0.5, 1, -1, 1]])


def test_interval_stays_within_its_bounds():
    x = tr.Interval(-0.1, 0.2).backward(np.array([-800.0, 800.0]))
    assert x.eval(mode="FAST_COMPILE").tolist() == [-0.1, 0.2]


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (tr.simplex, np.exp([0.1, 0.5, -0.3, -0.3]) / np.exp([0.1, 0.5, -0.3, -0.3]).sum()),
        (tr.ordered, np.cumsum([0.1, np.exp(0.5), np.exp(-0.3)])),
        (tr.ZeroSumTransform(), [0.05, 0.45, -0.35, -0.15]),
        (tr.CholeskyCovPacked(2), [np.exp(0.1), 0.5, np.exp(-0.3)]),
        (
            tr.CholeskyCorrTransform(3),
            [[1, 0, 0], [-0.3, 1, 0], [0.5, 0.1, 1]] / np.sqrt([[1], [1.09], [1.26]]),
        ),
    ],
)
def test_coordinates_are_those_of_pymc(transform, expected):
    assert_close(transform.backward([0.1, 0.5, -0.3]).eval(mode="FAST_COMPILE"), expected)


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"lower \(2\) must be less than upper \(1\)"):
        tr.Interval(2, 1)
    with pytest.raises(ValueError, match="ordered transform needs a vector, but y is a scalar"):
        tr.ordered.backward(pt.dscalar("y"))
    with pytest.raises(TypeError, match="one or more transforms"):
        tr.Chain([])
