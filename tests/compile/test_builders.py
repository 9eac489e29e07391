import pickle

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.compile.builders import OpFromGraph
from tensorlib.errors import MissingInputError, NullTypeGradError
from tensorlib.graph import vectorize_graph
from tests.support import assert_close

X = np.array([0.5, -1.2, 2.7])


def test_a_graph_is_reused_nested_batched_and_pickled(mode):
    a, b, scale = pt.dvector("a"), pt.dscalar("b"), tl.shared(2.0, "scale")
    inner = OpFromGraph([a, b], [scale * a**b, a.sum()], name="power")
    outer = OpFromGraph([a], [inner(inner(a, 2)[0], 1)[0]], inline=True)
    x, rows = pt.dvector("x"), pt.dmatrix("rows")
    y = outer(x)
    outputs = [y, *tl.grad(y.sum(), [x, scale]), vectorize_graph(inner(x, 2)[1], {x: rows})]
    fn = tl.function([x, rows], outputs, mode=mode)
    scale.set_value(3.0)
    expected = [9 * X**2, 18 * X, 6 * X @ X, [X.sum(), -X.sum()]]
    for compiled in fn, pickle.loads(pickle.dumps(fn)):
        for result, value in zip(compiled(X, [X, -X]), expected, strict=True):
            assert_close(result, value)


def test_an_override_replaces_the_gradient(mode):
    a, out, cotangent = pt.dvector("a"), pt.dvector("out"), pt.dvector("cotangent")
    by_function = OpFromGraph([a], [pt.floor(a)], pullback=lambda xs, ys, gs: [gs[0] * xs[0]])
    rule = OpFromGraph([a, out, cotangent], [cotangent * out])
    by_graph = OpFromGraph([a], [pt.floor(a)], lop_overrides=rule)
    x, rows = pt.dvector("x"), pt.dmatrix("rows")
    batched = vectorize_graph(by_function(x), {x: rows})
    outputs = [tl.grad(op(x).sum(), x) for op in (by_function, by_graph)]
    outputs.append(tl.grad(batched.sum(), rows)[1])
    assert_close(tl.function([x, rows], outputs, mode=mode)(X, [X, -X]), [X, np.floor(X), -X])


def test_densities_that_differ_in_an_override_share_no_code(mode):
    x = pt.dscalar("x")
    for factor in 2.0, 3.0:
        op = OpFromGraph([x], [x * x], pullback=lambda xs, ys, gs, k=factor: [k * gs[0]])
        assert_close(tl.Density(op(x), [x], mode).value_and_grad([5.0])[1], [factor])


def test_mistakes_are_explained():
    x, y, scale = pt.dscalar("x"), pt.dscalar("y"), tl.shared(1.0, "scale")
    with pytest.raises(MissingInputError, match=r"\[y\]"):
        OpFromGraph([x], [x + y])
    with pytest.raises(MissingInputError, match=r"\[scale\]"):
        OpFromGraph([x], [x * scale], strict=True)
    with pytest.raises(TypeError, match="takes 1 inputs, but got 2"):
        OpFromGraph([x], [-x])(x, y)
    with pytest.raises(TypeError, match="shape"):
        OpFromGraph([x], [-x])(pt.dvector())
    with pytest.raises(TypeError, match="grad_overrides"):
        OpFromGraph([x], [-x], grad_overrides=print)
    with pytest.raises(NullTypeGradError, match="explicit input"):
        tl.grad(OpFromGraph([x], [x * scale], pullback=lambda xs, ys, gs: gs)(y), scale)
