"""Inputs that an output was built from, although its value does not depend on them."""

import pickle

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.errors import MissingInputError, ShapeError, UnusedInputError
from tests.support import assert_close

CONSTANT = {
    "slope": (lambda a: tl.grad(3 * a + 1, a), 3),
    "curvature": (lambda a: tl.grad(tl.grad(a * a, a), a), 2),
    "hessian": (lambda a: tl.gradient.hessian(a * a, a), 2),
    "jacobian": (lambda a: tl.gradient.jacobian(a * np.ones(2), a), [1, 1]),
    "pushforward": (lambda a: tl.pushforward(3 * a, a, 2.0), 6),
    "disconnected": (lambda a: tl.grad(pt.constant(1.0), a, disconnected_inputs="ignore"), 0),
    "ones_like": (lambda a: pt.ones_like(a) + 1, 2),
    "fill": (lambda a: pt.fill(a, 4.0), 4),
    "size": (lambda a: a.size, 1),
    "zeros_of_its_shape": (lambda a: pt.zeros(a.shape), 0),
    "identity_like": (lambda a: pt.identity_like(a * np.ones((2, 2))), np.eye(2)),
}


@pytest.mark.parametrize("name", CONSTANT)
def test_such_an_input_is_not_unused(name):
    (build, expected), (a, b) = CONSTANT[name], pt.dscalars("a", "b")
    assert_close(tl.function([a], build(a), mode="FAST_COMPILE")(0.25), expected)
    assert_close(tl.function([b], build(a), givens={a: b}, mode="FAST_COMPILE")(0.25), expected)
    with pytest.raises(UnusedInputError, match=r"\[b\]"):
        tl.function([a, b], build(a))


def test_it_may_be_left_out_and_is_not_pickled():
    slope = tl.grad(3 * (a := pt.dscalar("forgotten")), a)
    assert slope.eval() == 3
    assert b"forgotten" not in pickle.dumps(slope)


def test_a_pullback_needs_only_what_it_depends_on(mode):
    weights, row, seed = pt.dmatrix("weights"), pt.dvector("row"), pt.dvector("seed")
    pulled = tl.pullback(row @ weights, weights, seed)
    assert_close(tl.function([row, seed], pulled, mode=mode)([1, 2], [3, 4]), [[3, 4], [6, 8]])
    with pytest.raises(ShapeError):
        tl.function([row, seed, weights], pulled, mode=mode)([1, 2], [3, 4], np.ones((2, 3)))
    with pytest.raises(MissingInputError, match="for row:"):
        tl.function([seed], pulled)
