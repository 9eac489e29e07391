import pickle

import jax.numpy as jnp
import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.graph.replace import vectorize_graph
from tests.support import assert_close

X = np.array([0.1, 0.7, -1.3])


@tl.wrap_jax
def waves(terms, power, label="none"):
    x, picks = terms["x"], terms["picks"]
    return {"total": (jnp.sin(x[picks]) ** power).sum(), "top": x.argmax(), "label": label}


def test_values_derivatives_and_batches(mode):
    x, rows = pt.vector("x", shape=(3,)), pt.matrix("rows", shape=(2, 3))
    result = waves({"x": x, "picks": pt.as_tensor([0, 2])}, 2, label="kept")
    assert (result["label"], result["total"].type.shape) == ("kept", ())
    slope = tl.grad(result["total"], x)
    outputs = [result["top"], slope, tl.grad(slope.sum(), x)]
    outputs.append(vectorize_graph(result["total"], {x: rows}))
    fn = pickle.loads(pickle.dumps(tl.function([x, rows], outputs, mode=mode)))
    used = np.array([1, 0, 1])
    expected = [1, used * np.sin(2 * X), used * 2 * np.cos(2 * X)]
    expected.append(np.sin([X, 2 * X]) ** 2 @ used)
    for ours, theirs in zip(fn(X, [X, 2 * X]), expected, strict=True):
        assert_close(ours, theirs, 1e-13)


def test_a_density_with_data_of_changing_length(mode):
    mu, data = pt.dscalar("mu"), tl.shared(X, "data")
    squares = tl.wrap_jax(lambda mu, y: (y - mu) ** 2)(mu, data)
    density = tl.Density(-squares.sum() / 2, [mu], mode)
    data.set_value(X[:2])
    assert_close(density.value_and_grad([0.5])[1], [(X[:2] - 0.5).sum()])


def test_an_unknown_shape_is_explained():
    with pytest.raises(ValueError, match=r"shape of x to trace sin.*specify_shape"):
        tl.wrap_jax(jnp.sin)(pt.vector("x"))
    with pytest.raises(ValueError, match="shape of data"):
        tl.wrap_jax(allow_eval=False)(jnp.sin)(tl.shared(X, "data"))
