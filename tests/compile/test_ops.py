"""Operations that users write: `wrap_py`, and subclasses of `Op`."""

import pickle

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.gradient import NullTypeGradError, grad_not_implemented, grad_undefined
from tensorlib.graph import Apply, Op, vectorize_graph
from tests.support import assert_close

X = np.array([0.5, -1.0, 2.0])


@tl.wrap_py([pt.dvector], [pt.dvector, pt.lscalar])
def positives(x):
    if np.isnan(x).any():
        raise KeyError("the user's own error")
    return x[x > 0], (x > 0).sum()


class Power(Op):
    __props__ = ("exponent",)

    def __init__(self, exponent):
        self.exponent = exponent

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, output_storage):
        inputs[0] **= self.exponent  # Its own copy.
        output_storage[0][0] = inputs[0]

    def grad(self, inputs, output_grads):
        return [output_grads[0] * self.exponent * Power(self.exponent - 1)(inputs[0])]


class NativeExp(Op):
    itypes = otypes = (pt.dvector,)

    def __init__(self):
        self.calls = 0

    def perform(self, node, inputs, output_storage):
        self.calls += 1
        output_storage[0][0] = np.exp(inputs[0])

    def L_op(self, inputs, outputs, output_grads):
        return [output_grads[0] * outputs[0]]

    def numba_function(self, node):
        return lambda x: np.exp(x)

    def jax_function(self, node):
        import jax.numpy as jnp

        return jnp.exp


def test_a_wrapped_function_runs_pickles_and_raises_its_own_errors(mode):
    x = pt.dvector("x")
    kept, count = positives(x)
    fn = tl.function([x], [2 * kept, count], mode=mode)
    for compiled in fn, pickle.loads(pickle.dumps(fn)):
        doubled, number = compiled(X)
        assert_close(doubled, [1, 4])
        assert number == 2
    with pytest.raises(KeyError, match="the user's own error"):
        fn([np.nan])


def test_an_op_is_differentiated_batched_and_looped_over(mode):
    x, rows = pt.dvector("x"), pt.dmatrix("rows")
    slope = tl.grad(Power(3)(x).sum(), x)
    looped, _ = tl.scan(Power(2), outputs_info=x, n_steps=2)
    outputs = [slope, tl.grad(slope.sum(), x), vectorize_graph(slope, {x: rows})[1], looped[-1], x]
    results = tl.function([x, rows], outputs, mode=mode)(X, [X, 2 * X])
    assert_close(results, [3 * X**2, 6 * X, 12 * X**2, X**4, X])


def test_a_native_version_keeps_python_out(mode):
    x, op = pt.dvector("x"), NativeExp()
    fn = tl.function([x], tl.grad(op(2 * x).sum(), x), mode=mode)
    assert_close(fn(X), 2 * np.exp(2 * X))
    assert mode == "C" or op.calls == (mode == "FAST_COMPILE")


def test_an_op_in_a_density(mode):
    x = pt.tensor("x", shape=(3,))
    logp, gradient = tl.Density(-Power(4)(x).sum(), [x], mode).value_and_grad(X)
    assert_close([logp, *gradient], [-(X**4).sum(), *(-4 * X**3)])


def test_a_bad_output_is_refused(mode):
    x = pt.dvector("x")
    fn = tl.function([x], tl.as_op(pt.dvector, pt.dvector)(np.sum)(x) + 1, mode=mode)
    with pytest.raises(TypeError, match=r"sum\.perform stored a bad output"):
        fn(X)


@pytest.mark.parametrize("missing", [grad_undefined, grad_not_implemented])
def test_missing_gradients_say_why(missing):
    class Rough(NativeExp):
        def L_op(self, inputs, outputs, output_grads):
            return [missing(self, 0, inputs[0], "It jumps.")]

    x = pt.dvector("x")
    with pytest.raises(NullTypeGradError, match=r"Rough.*input 0, x.*It jumps"):
        tl.grad(Rough()(x).sum(), x)
    with pytest.raises(NullTypeGradError, match="positives has no gradient"):
        tl.grad(positives(x)[0].sum(), x)
