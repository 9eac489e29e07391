"""Gradients that PyTensor took, run by tensorlib."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special

from tensorlib import bridge
from tensorlib.bridge.gradients import with_stable_gradients
from tensorlib.bridge.linker import register_mode
from tests.support import assert_close


def log_sigmoid(z):
    return pt.log(pt.sigmoid(z))


def in_a_loop(z):
    return pytensor.scan(log_sigmoid, [z], return_updates=False)


STABLE = {
    "log_sigmoid": (log_sigmoid, [-900], [1]),
    "log_one_minus": (lambda z: pt.log(1 - pt.sigmoid(z)), [900], [-1]),
    "softplus": (lambda z: pt.log(1 + pt.exp(z)), [900], [1]),
    "logistic": (lambda z: 1 / (1 + pt.exp(-z)), [-900], [0]),
    "logsumexp": (lambda z: pt.log(pt.exp(z).sum()), [1, 900], [0, 1]),
    "log_erfc": (lambda z: pt.log(pt.erfc(z)), [28], -2 / np.pi**0.5 / special.erfcx([28])),
    "x_log_x": (lambda z: pt.special.xlogy(z, z), [0], [-np.inf]),
    "untaken_branch": (lambda z: pt.switch(z > 0, pt.sqrt(z), 0), [-1, 0, 4], [0, 0, 0.25]),
    "bernoulli": (lambda z: pm.logp(pm.Bernoulli.dist(logit_p=z), 0), [900], [-1]),
    "in_a_loop": (in_a_loop, [-900], [1]),
    "in_an_op": (lambda z: pytensor.OpFromGraph([z], [log_sigmoid(z)])(z), [-900], [1]),
}


@pytest.fixture(autouse=True)
def registered():
    register_mode()


@pytest.mark.parametrize("name", STABLE)
def test_a_gradient_is_stable(name):
    formula, point, expected = STABLE[name]
    z = pt.dvector("z")
    slope = pytensor.function([z], pytensor.grad(formula(z).sum(), z), mode="TENSORLIB")
    assert_close(slope(point), expected, rtol=1e-6)


def test_other_derivatives_are_stable():
    z, seed = pt.dvector("z"), pt.dvector("seed")
    pulled = pytensor.gradient.pullback(log_sigmoid(z), z, seed)
    assert_close(pytensor.function([z, seed], pulled, mode="TENSORLIB")([-900], [2]), [2])
    jacobian = pytensor.gradient.jacobian(log_sigmoid(z), z)
    assert_close(pytensor.function([z], jacobian, mode="TENSORLIB")([-900]), [[1]])
    with pytensor.config.change_flags(traceback__limit=0):
        ours, slope = bridge.from_pytensor([z, pytensor.grad(log_sigmoid(z).sum(), z)])
    assert_close(slope.eval({ours: [-900]}), [1])


@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_smooth_kernel_has_the_gradient_of_its_density_through_eigh(batch):
    scale, x = pt.dscalar("scale"), np.linspace(0, 3, 30)
    squares, y = (x[:, None] - x) ** 2, np.random.default_rng(0).normal(np.sin(x), 0.5)
    values, vectors = pt.linalg.eigh(pt.exp(-squares / scale) * np.ones((*batch, 1, 1)))
    cost = ((y[:, None] * vectors).sum(-2) ** 2 / (values + 0.25)).sum(-1).mean()
    slope = pytensor.function([scale], pytensor.grad(cost, scale), mode="TENSORLIB")
    for at in (0.5, 2.0, 9.0):
        kernel = np.exp(-squares / at)
        solved = np.linalg.solve(kernel + 0.25 * np.eye(30), y)
        assert_close(slope(at), -solved @ (kernel * squares / at**2) @ solved, rtol=1e-6)


def test_the_curvature_through_eigh_is_that_of_finite_differences():
    shift, rng = pt.dscalar("shift"), np.random.default_rng(0)
    start, direction, weights = rng.normal(size=(3, 4, 4))
    vectors = pt.linalg.eigh(start + shift * direction)[1]
    slope = pytensor.grad(cost := (vectors**2 * weights).sum(), shift)
    at = pytensor.function([shift], [cost, slope, pytensor.grad(slope, shift)], mode="TENSORLIB")
    assert_close(at(0.0)[1:], np.subtract(at(1e-6), at(-1e-6))[:2] / 2e-6, rtol=1e-6)


def test_a_graph_without_a_gradient_is_not_rewritten():
    outputs = [log_sigmoid(pt.dvector("z"))]
    assert with_stable_gradients(outputs) is outputs


def test_indices_in_a_gradient_are_checked():
    z, at = pt.dvector("z"), pt.lvector("at")
    slope = pytensor.function([z, at], pytensor.grad(z[at].sum(), z), mode="TENSORLIB")
    with pytest.raises(IndexError):
        slope([1.0], [1])


@pytest.mark.parametrize("steps", [2, 9])
def test_a_truncated_gradient_is_pytensors(steps):
    drive, start, rate = pt.dmatrix("drive"), pt.dmatrix("start"), pt.dscalar("rate")
    path, squares = pytensor.scan(
        lambda push, older, old, rate: (rate * old - older / 4 + push, old * push),
        sequences=[drive],
        outputs_info=[{"initial": start, "taps": [-2, -1]}, None],
        non_sequences=[rate],
        truncate_gradient=steps,
        return_updates=False,
    )
    inputs, rng = [drive, start, rate], np.random.default_rng(0)
    slopes = pytensor.grad(path[-1].sum() + squares.sum(), inputs)
    point = rng.normal(size=(5, 3)), rng.normal(size=(2, 3)), 0.5
    ours, theirs = (pytensor.function(inputs, slopes, mode=m)(*point) for m in ("TENSORLIB", None))
    for pair in zip(ours, theirs, strict=True):
        assert_close(*pair)
