"""Formulas that are unstable as written give the right value and slope, against mpmath."""

import mpmath as mp
import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tests.support import assert_close

ROW = np.array([0.0, 1.0, -2.0])


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def log_softmax(x):
    return x * ROW[2] - mp.log(sum(mp.exp(x * w) for w in ROW))


# The graph, the same formula in mpmath, and points at which float64 fails it.
CASES = [
    (lambda x: pt.log(pt.sigmoid(x)), lambda x: mp.log(sigmoid(x)), [-800, 40]),
    (lambda x: pt.log(1 - pt.sigmoid(x)), lambda x: mp.log(1 - sigmoid(x)), [800, -40]),
    (lambda x: pt.log1p(-pt.sigmoid(x)), lambda x: mp.log(1 - sigmoid(x)), [40, 800]),
    (lambda x: pt.log(1 / (1 + pt.exp(-x))), lambda x: mp.log(sigmoid(x)), [-800, 40]),
    (lambda x: pt.log(1 + x), lambda x: mp.log(1 + x), [1e-20, -1e-20]),
    (lambda x: pt.log(1 + pt.exp(x)), lambda x: mp.log(1 + mp.exp(x)), [800, -40]),
    (lambda x: pt.log(1 - pt.exp(x)), lambda x: mp.log(1 - mp.exp(x)), [-1e-20, -40]),
    (lambda x: pt.exp(x) - 1, lambda x: mp.exp(x) - 1, [1e-20, -1e-20]),
    (lambda x: pt.log(3 * pt.exp(x)), lambda x: mp.log(3) + x, [-800, 800]),
    (
        lambda x: pt.log(pt.exp(x) + pt.exp(2 * x)),
        lambda x: mp.log(mp.exp(x) + mp.exp(2 * x)),
        [-800, 800],
    ),
    (
        lambda x: pt.log(pt.exp(x) - pt.exp(x - 2)),
        lambda x: x + mp.log(1 - mp.exp(-2)),
        [-800, 800],
    ),
    (lambda x: pt.log(pt.exp(x * ROW).sum()), lambda x: x * ROW[2] - log_softmax(x), [-800, 800]),
    (lambda x: pt.log(pt.softmax(x * ROW, axis=0)[2]), log_softmax, [800, 300]),
    (lambda x: pt.log(pt.exp(y := x * ROW) / pt.exp(y).sum())[2], log_softmax, [800, 300]),
    (lambda x: pt.log(tl.linalg.det(x * np.eye(3))), lambda x: 3 * mp.log(x), [1e-120, 1e120]),
    (lambda x: pt.log(pt.erfc(x)), lambda x: mp.log(mp.erfc(x)), [30, 100]),
    (lambda x: pt.log(1 + pt.erf(x)), lambda x: mp.log(mp.erfc(-x)), [-30, -8]),
    (lambda x: pt.log(0.5 + 0.5 * pt.erf(x)), lambda x: mp.log(mp.erfc(-x) / 2), [-30, -8]),
    (lambda x: pt.log1p(-pt.ndtr(x)), lambda x: mp.log(mp.ncdf(-x)), [10, 50]),
    (lambda x: pt.log1p(-(1 - pt.exp(-pt.exp(x)))), lambda x: -mp.exp(x), [4, 100]),
    (lambda x: pt.log(1 - pt.exp(-pt.exp(x))), lambda x: mp.log(1 - mp.exp(-mp.exp(x))), [-800, 1]),
    # Parts that are written twice
    (
        lambda x: pt.log(pt.exp(2 * x) / (1 + pt.exp(x * 2))),
        lambda x: mp.log(sigmoid(2 * x)),
        [400, -400],
    ),
    (lambda x: pt.log(pt.exp(x * ROW) / pt.exp(x * ROW).sum())[2], log_softmax, [800, 300]),
    (
        lambda x: pt.log(pt.exp(3 * x) / (pt.exp(x) + pt.exp(3 * x))),
        lambda x: mp.log(sigmoid(2 * x)),
        [-400, 300],
    ),
]


def test_values_and_slopes(mode):
    xs = [pt.dscalar() for _ in CASES]
    values = [build(x) for x, (build, _, _) in zip(xs, CASES, strict=True)]
    function = tl.function(xs, [pt.stack(values), pt.stack(tl.grad(sum(values), xs))], mode=mode)
    for which in 0, 1:
        points = [float(case[2][which]) for case in CASES]
        with mp.workdps(450):
            pairs = [(case[1], mp.mpf(x)) for case, x in zip(CASES, points, strict=True)]
            expected = [[float(mp.diff(f, x, order)) for f, x in pairs] for order in (0, 1)]
        assert_close(function(*points), expected, rtol=1e-11)


def test_the_variable_of_differentiation_is_a_barrier(mode):
    x = pt.dscalar("x")
    p = pt.sigmoid(x)
    slopes = tl.grad(pt.log(p), [p, x])
    assert_close(tl.function([x], slopes, mode=mode)(0.0), [2.0, 0.5])


def test_equal_expressions_stay_distinct_variables(mode):
    x = pt.dscalar("x")
    a, b = pt.exp(x), pt.exp(x)
    slope = tl.grad(pt.log(1 + a) * b, a)
    function = tl.function([x], slope, givens={b: 3.0}, mode=mode)
    assert_close(function(0.0), 1.5)


@pytest.mark.parametrize("root", [pt.sqrt, lambda x: x**0.3], ids=["sqrt", "power"])
def test_a_density_is_flat_where_data_hold_a_root_at_zero(mode, root):
    scale, gaps = pt.dscalar("scale"), np.array([0.0, 1.0])
    _, slope = tl.Density(root(scale * gaps).sum(), [scale], mode=mode).value_and_grad([1.0])
    assert_close(slope, [0.5 if root is pt.sqrt else 0.3])
