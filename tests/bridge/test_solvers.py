"""PyMC's differential equations and PyTensor's optimisers, beside their own SciPy calls."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.ode import DifferentialEquation
from pytensor.tensor import optimize

import tensorlib as tl
from tensorlib import bridge
from tests.support import assert_close

pytestmark = pytest.mark.filterwarnings("error:tensorlib has no translation")


def both(inputs, outputs, *values):
    """The results of our linker, and PyTensor's own."""
    bridge.register()
    try:
        ours = pytensor.function(inputs, outputs, mode="TENSORLIB")(*values)
    finally:
        bridge.unregister()
    return zip(ours, pytensor.function(inputs, outputs)(*values), strict=True)


def chain(y, t, p):
    return [-p[0] * y[0] + pt.sin(t), p[0] * y[0] - p[1] * y[1]]


def test_a_differential_equation_and_its_sensitivities_even_if_stiff():
    y0, theta = pt.dvector("y0"), pt.dvector("theta")
    equation = DifferentialEquation(chain, [0.5, 1, 2], n_states=2, n_theta=2, t0=0.25)
    outputs = [*equation(y0, theta, return_sens=True), pytensor.grad(equation(y0, theta).sum(), y0)]
    for ours, theirs in both([y0, theta], outputs, [1, 0.5], [1e7, 0.7]):
        assert_close(ours, theirs, 1e-5, 1e-7)


def test_a_model_with_a_differential_equation():
    times = np.arange(1, 5) / 2
    equation = DifferentialEquation(lambda y, t, p: -p[0] * y[0], times, n_states=1, n_theta=1)
    with pm.Model() as model:
        rate, start = pm.Normal("rate"), pm.Normal("start")
        pm.Normal("y", equation([start], [rate])[:, 0], observed=times)
    value, gradient = bridge.from_pymc(model).compile().value_and_grad([0.5, 2])
    curve = 2 * np.exp(-0.5 * times)
    residual = times - curve
    assert_close(value, -(residual @ residual + 4.25 + 6 * np.log(2 * np.pi)) / 2, 1e-6)
    assert_close(gradient, [-residual @ (times * curve) - 0.5, residual @ curve / 2 - 2], 1e-6)


def test_optimisers():
    x, v, a = pt.dscalar("x"), pt.dvector("v"), pt.dscalar("a")
    bowl = (pt.exp(v) - a * v).sum() + (v[0] - v[1] - 1) ** 2
    found = [
        optimize.minimize(bowl, v, "L-BFGS-B", optimizer_kwargs={"tol": 1e-12}),
        optimize.root(v**3 + v[::-1] / 2 - a * np.arange(1, 3), v),
        optimize.minimize_scalar(pt.exp(x) - a * x, x),
        optimize.root_scalar(x**3 - a, x),
        optimize.root_scalar(x**2 - a, x, "brentq", bracket=[-2 * a, 0]),
    ]
    outputs = [y for best, ok in found for y in (best, ok, pytensor.grad(best.sum(), a))]
    for ours, theirs in both([x, v, a], outputs, 1.0, [1, 1.5], 2.5):
        assert_close(ours, theirs, 1e-6)


def test_a_method_without_gradients_is_left_to_scipy():
    v = pt.dvector("v")
    best, _ = optimize.minimize(abs(v - 2).sum(), v, "Nelder-Mead", jac=False)
    with pytest.warns(UserWarning, match="no translation of the op MinimizeOp"):
        ours, best = bridge.from_pytensor([v, best])
    assert_close(tl.function([ours], best)([1, 1]), [2, 2], 1e-3)
