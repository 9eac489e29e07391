import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import gradient as g
from tests.support import assert_close

X, U = np.array([0.5, -1.0, 2.0]), np.array([1.0, 3.0, -2.0])
A = np.arange(6.0).reshape(2, 3) / 5


def check(mode, inputs, values, cases):
    results = tl.function(inputs, [graph for graph, _ in cases], mode=mode)(*values)
    for result, (_, expected) in zip(results, cases, strict=True):
        assert_close(result, expected, atol=1e-14)


@pytest.mark.parametrize("vectorize", [False, True])
def test_jacobian(mode, vectorize):
    x, other = pt.dvector("x"), pt.dmatrix("other")

    def jacobian(y, wrt=x, **options):
        return g.jacobian(y, wrt, vectorize=vectorize, **options)

    cases = [
        (jacobian(pt.sin(A @ x)), np.cos(A @ X)[:, None] * A),
        (jacobian(A * x**2), A[:, :, None] * np.diag(2 * X)),
        (jacobian(x.prod()), X.prod() / X),
        (jacobian(x[:0]), np.zeros((0, 3))),
        (jacobian(pt.sqrt(x + 1)), np.diag([0.5 / 1.5**0.5, np.inf, 0.5 / 3**0.5])),
        (jacobian(x, [x, other], disconnected_inputs="ignore")[1], np.zeros((3, 2, 3))),
    ]
    check(mode, [x, other], [X, A], cases)


def test_products_with_jacobians_and_hessians(mode):
    x, u = pt.dvector("x"), pt.dvector("u")
    y, cost = pt.sin(A @ x), (x**3).sum() + x[0] * x[1]
    jacobian = np.cos(A @ X)[:, None] * A
    hessian = np.diag(6 * X) + np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]])
    running = tl.scan(lambda a, b: a * b, x, 1.0, return_updates=False)
    cases = [
        (g.pushforward(y, x, u), jacobian @ U),
        (g.Rop([y, x.sum()], [x], [u])[1], U.sum()),
        (g.Rop(running, x, u), X.cumprod() * (U / X).cumsum()),
        (g.Rop(pt.switch(x > 0, pt.log(x), x), x, u), np.where(X > 0, U / X, U)),
        (g.pullback(y, x, u[:2]), U[:2] @ jacobian),
        (g.Lop([y, y], x, [u[:2], u[:2]]), 2 * U[:2] @ jacobian),
        (g.hessian(cost, x), hessian),
        (g.hessian(x.sum(), [x])[0], np.zeros((3, 3))),
        (g.hessian_vector_product(cost, x, u), hessian @ U),
    ]
    check(mode, [x, u], [X, U], cases)


def test_changing_what_flows_back(mode):
    x = pt.dvector("x")
    square = x**2
    cases = [
        (g.grad((x * g.zero_grad(x)).sum(), x), X),
        (g.grad((x * g.disconnected_grad(x)).sum(), x), X),
        (g.grad((g.grad_clip(x, -1, 2) ** 2).sum(), x), np.clip(2 * X, -1, 2)),
        (g.grad((g.grad_scale(x, 0.1) ** 2).sum(), x), 0.2 * X),
        (g.grad((x * square).sum(), x, consider_constant=[square]), X**2),
        (g.grad(None, x, known_grads={square: U}), 2 * X * U),
        (g.grad_clip(x, 0, 0) + g.undefined_grad(x), 2 * X),
    ]
    check(mode, [x], [X], cases)


def test_gradients_that_do_not_exist():
    x, y = pt.dscalar("x"), pt.dscalar("y")
    with pytest.raises(g.DisconnectedInputError, match="does not depend on x"):
        g.grad(g.disconnected_grad(x), x)
    with pytest.raises(g.DisconnectedInputError, match="disconnected_outputs"):
        g.Rop(y * 2, x, 1.0)
    with pytest.warns(UserWarning, match="does not depend on x"):
        assert g.grad(y, x, disconnected_inputs="warn", return_disconnected="None") is None
    with pytest.raises(g.NullTypeGradError, match="undefined_grad"):
        g.grad(g.undefined_grad(x), x)
    with pytest.raises(ValueError, match="cannot have shape"):
        g.Rop(x * 2, x, U)


def test_a_vector_of_the_wrong_length_is_refused(mode):
    x, u = pt.dvector("x"), pt.dvector("u")
    with pytest.raises(ValueError, match="must be equal"):
        tl.function([x, u], g.Lop(x + 1, x, u), mode=mode)(X, U[:2])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_verify_grad_tells_right_from_wrong(dtype):
    options = {"pt": [X.astype(dtype), U.astype(dtype)], "mode": "FAST_COMPILE"}
    options["rng"] = np.random.default_rng(0)
    g.verify_grad(lambda a, b: pt.tanh(a) * b, **options)
    with pytest.raises(g.GradientError, match=r"element \(0,\) of argument 1"):
        g.verify_grad(lambda a, b: pt.tanh(a) * g.grad_scale(b, 1.1), **options)
    with pytest.raises(g.GradientError, match="nan"):
        g.verify_grad(lambda a, b: pt.sqrt(a) * b, **options)
