"""Roots and minima beside SciPy's, and their gradients beside differences of SciPy's."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from scipy import optimize as scipy_optimize

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.graph import vectorize_graph
from tensorlib.tensor import optimize
from tensorlib.xtensor import xtensor
from tests.support import assert_close, central_differences

P = np.array([1.3, 0.7])
TIGHT = {
    "root": {"tol": 1e-13},
    "root_scalar": {"xtol": 1e-14},
    "minimize": {"tol": 1e-14, "jac": "cs"},
    "minimize_scalar": {"tol": 1e-12},
}


class Row(NamedTuple):
    """`function(xp, x, p)` works in NumPy and in tensorlib, and `options(p)` likewise."""

    solver: str
    function: Callable
    start: object
    options: Callable = lambda p: {}

    def ours(self, x, p):
        options = self.options(p)
        if self.solver == "minimize" and "bounds" in options:
            options["optimizer_kwargs"] = {"bounds": options.pop("bounds")}
        return getattr(optimize, self.solver)(self.function(pt, x, p), x, **options)

    def scipys(self, p):
        options = self.options(p) | TIGHT[self.solver]
        options.pop("use_vectorized_jac", None)
        if options.get("method") == "bounded":
            options["options"] = {"xatol": options.pop("tol")}
        if self.solver != "minimize_scalar":
            options["x0"] = self.start
        if self.solver == "root_scalar":
            options.setdefault("method", "secant")
        found = getattr(scipy_optimize, self.solver)(lambda x: self.function(np, x, p), **options)
        return np.reshape(
            found.root if self.solver == "root_scalar" else found.x, np.shape(self.start)
        )


def rosenbrock(xp, x, p):
    return (10 * (x[1:] - p[1] * x[:-1] ** 2) ** 2 + (p[0] - x[:-1]) ** 2).sum()


def system(xp, x, p):
    return xp.stack([x[0] * xp.cos(x[1]) - 3 * p[0], x[0] * x[1] - x[1] - 5 * p[1]])


def cubic(xp, x, p):
    return x**3 + p[1] * x - 4 * p[0]


def valley(xp, x, p):
    return xp.exp(p[1] * x) - 9 * p[0] * x


ROWS = [
    Row("root", system, [1.0, 0.5]),
    Row(
        "root", lambda xp, x, p: xp.arctan(x - p), [9.0, -5], lambda p: {"use_vectorized_jac": True}
    ),
    Row("root_scalar", cubic, 1.0),
    Row("root_scalar", cubic, 1.0, lambda p: {"method": "newton"}),
    Row("root_scalar", cubic, 1.0, lambda p: {"method": "brentq", "bracket": [0, 9 * p[0]]}),
    Row("minimize", rosenbrock, [-1.2, 1, 0]),
    Row(
        "minimize",
        rosenbrock,
        [0.5, 1, 0],
        lambda p: {"method": "L-BFGS-B", "bounds": [(None, p[1]), (-5, 5), (0, None)]},
    ),
    Row("minimize_scalar", valley, 0.0),
    Row("minimize_scalar", valley, 0.0, lambda p: {"method": "bounded", "bounds": [0, 2 * p[0]]}),
]


@functools.cache
def expected(row):
    row = ROWS[row]
    return row.scipys(P), central_differences(lambda p: np.sin(row.scipys(p)).sum(), [P], 0, 1e-3)


def test_solutions_and_gradients(mode):
    p, xs = pt.dvector("p"), [pt.tensor(shape=[None] * np.ndim(row.start)) for row in ROWS]
    found = [row.ours(x, p) for row, x in zip(ROWS, xs, strict=True)]
    outputs = [y for x, ok in found for y in (x, ok, tl.grad(pt.sin(x).sum(), p))]
    results = tl.function([p, *xs], outputs, mode)(P, *(row.start for row in ROWS))
    for at in range(len(ROWS)):
        solution, success, gradient = results[3 * at : 3 * at + 3]
        assert success.dtype == bool and success, at
        assert_close(solution, expected(at)[0], 1e-6)
        assert_close(gradient, expected(at)[1], 1e-3, 1e-4)


def test_batches_and_second_derivatives(mode):
    x, a, many = pt.dscalar("x"), pt.dscalar("a"), pt.dmatrix("many")
    root, _ = optimize.root_scalar(x**2 - a, x)
    least, _ = optimize.minimize(pt.exp(x) - a * x, x)
    outputs = [root, least, *(tl.grad(tl.grad(y, a), a) for y in (root, least))]
    values = np.array([[0.5, 2.0, 3.0], [4.0, 9.0, 1.5]])
    results = tl.function([x, many], vectorize_graph(outputs, {a: many}), mode)(1.0, values)
    exact = [values**0.5, np.log(values), -(values**-1.5) / 4, -(values**-2)]
    assert_close(results, exact, 1e-8)


def bracketed(f, x):
    return optimize.root_scalar(f, x, "brentq", bracket=(-1, 2))


FLAGS = [
    (optimize.root, lambda x: x**2 + 1, 0.7, False),
    (optimize.root, lambda x: abs(x - 1) ** 0.5 + 1, 3.0, False),
    (optimize.root, lambda x: pt.exp(x), 0.0, False),
    (optimize.root, lambda x: pt.log(x), -1.0, False),
    (optimize.root, lambda x: x**2 - 2, 0.0, True),
    (optimize.root, lambda x: (x - 1) ** 3, 0.0, True),
    (optimize.root, lambda x: 1e30 * pt.expm1(x), 1.0, True),
    (optimize.root_scalar, lambda x: x**2 + 1, 0.0, False),
    (optimize.root_scalar, lambda x: pt.exp(x), 0.0, False),
    (optimize.root_scalar, lambda x: 1e-30 * (x - 0.1), 5.0, True),
    (optimize.root_scalar, lambda x: x**2, 1.0, True),
    (bracketed, lambda x: 1 / (x - 0.3), 0.0, False),
    (bracketed, lambda x: pt.switch(x > 0.3, 1.0, -0.1), 0.0, False),
    (bracketed, lambda x: x + 2, 0.0, False),
    (bracketed, lambda x: x + 1, 0.0, True),
    (optimize.minimize, pt.cos, 0.0, False),
    (optimize.minimize, lambda x: 2 * x, 0.0, False),
    (optimize.minimize, lambda x: x - pt.log(x), -1.0, False),
    (optimize.minimize, lambda x: x - pt.log(x), 50.0, True),
    (optimize.minimize, lambda x: 1e9 + (x - 2) ** 4, 0.0, True),
    (optimize.minimize_scalar, lambda x: -x, 0.0, False),
    (optimize.minimize_scalar, lambda x: abs(x - 7.5), 0.0, True),
]


def test_the_flag_is_true_only_at_a_solution():
    xs = [pt.dscalar() for _ in FLAGS]
    flags = [solver(f(x), x)[1] for (solver, f, *_), x in zip(FLAGS, xs, strict=True)]
    found = tl.function(xs, flags)(*(row[2] for row in FLAGS))
    assert dict(enumerate(map(bool, found))) == dict(enumerate(row[3] for row in FLAGS))


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B"])
def test_an_ill_conditioned_regression(method):
    rng = np.random.default_rng(0)
    design, y = rng.normal(size=(200, 30)) * np.geomspace(0.1, 30, 30), rng.normal(size=200)
    b = pt.dvector("b")
    found, success = tl.function([b], optimize.minimize(((design @ b - y) ** 2).sum(), b, method))(
        np.zeros(30)
    )
    assert success
    assert_close(found, np.linalg.lstsq(design, y)[0], atol=1e-6)


def test_several_unknowns_of_any_shape_and_single_precision():
    a, b, x = pt.dmatrix("a"), pt.dscalar("b"), pt.fvector("x")
    target = np.arange(6.0).reshape(2, 3)
    (best_a, best_b), _ = optimize.minimize(((a - b * target) ** 2).sum() + (b - 2) ** 2, [a, b])
    cut, flag = optimize.minimize(
        rosenbrock(pt, x, (1, 1)), x, optimizer_kwargs={"options": {"maxiter": 2}}
    )
    single = [*optimize.root(x**2 - 2, x), *optimize.minimize((pt.cosh(x - 2)).sum(), x)]
    f = tl.function([a, b, x], [best_a, best_b, cut, flag, *single])
    found = f(np.zeros((2, 3)), 0, [3, 1])
    assert_close(found[0], 2 * target, atol=1e-9)
    assert_close(found[1], 2.0)
    assert not found[3] and found[5] and found[7] and found[4].dtype == found[6].dtype == "float32"
    assert_close([found[4], found[6]], [[2**0.5] * 2, [2, 2]], 1e-4)


x, v = pt.dscalar("x"), pt.tensor("v", shape=(2,))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: optimize.minimize(v, v), ValueError, "needs a scalar, but v"),
        (lambda: optimize.minimize(x, v), ValueError, "does not depend on v"),
        (lambda: optimize.minimize(x, 1.0), TypeError, "variable of floats"),
        (lambda: optimize.minimize(x, xtensor(dims=["a"])), TypeError, "pass its `values`"),
        (lambda: optimize.minimize(x, x, "best"), ValueError, "method='best'"),
        (
            lambda: optimize.minimize(x, x, optimizer_kwargs={"constraints": [{}]}),
            NotImplementedError,
            "constraints",
        ),
        (lambda: optimize.root(v.sum(), v), ValueError, "has 1 for 2"),
        (lambda: optimize.root_scalar(x, x, "brentq"), ValueError, "bracket"),
        (lambda: optimize.root_scalar(x, x, "brentq", bracket=[1]), ValueError, "has 1 points"),
        (lambda: optimize.minimize_scalar(x, x, bounds=(0, 1)), ValueError, "use 'bounded'"),
    ],
)
def test_bad_arguments(call, error, text):
    with pytest.raises(error, match=text):
        call()
