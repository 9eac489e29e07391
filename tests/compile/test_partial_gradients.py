"""Gradients that are taken, or replaced, for a part of a graph."""

import numpy as np

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.gradient import subgraph_grad
from tests.support import assert_close


def test_a_pullback_for_one_input_and_a_shared_variable_among_the_inputs():
    (x, y), z = pt.dscalars("xy"), tl.shared(4.0, "z")
    rules = [None, lambda inputs, outputs, cotangents: 10 * cotangents[0], None]
    op = tl.OpFromGraph([x, y, z], [x * x + y * z], pullback=rules, strict=True)
    slopes = tl.grad(2 * op(y, x, z), [x, y, z])
    assert_close(tl.function([x, y], slopes, mode="FAST_COMPILE")(2, 3), [20, 12, 4])


def test_gradients_layer_by_layer():
    a, b = pt.dscalars("ab")
    hidden = pt.sin(a)
    (b_bar,), (hidden_bar,) = subgraph_grad([b], [hidden], cost=hidden * b)
    found = subgraph_grad([a], [], {hidden: hidden_bar}, a * a, details=True)
    fn = tl.function([a, b], [b_bar, *(x for part in found for x in part)], mode="FAST_COMPILE")
    assert_close(fn(1, 3), [np.sin(1), 3 * np.cos(1) + 2, 3 * np.cos(1), 2])
