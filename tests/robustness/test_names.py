"""Names, labels and messages are text: they reach errors unchanged, and never reach code."""

import io
import pickle

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib import random
from tensorlib.compile import OpFromGraph
from tensorlib.errors import ShapeError
from tensorlib.raise_op import Assert
from tensorlib.signal import geometric_adstock
from tests.support import assert_close

AWKWARD = "MARK \"'\\\n*/ ; %s %(x)d {} {0} {x} }{ $x \0 é 漢 🎲 \u202e \ud800"


def test_names_compile_and_stay_out_of_the_code(mode):
    x, i = pt.dvector(AWKWARD), pt.lscalar(AWKWARD + "i")
    data = tl.shared(np.ones(2), AWKWARD + "data")
    double = OpFromGraph([x], [2 * x], name=AWKWARD)
    steps = tl.scan(pt.neg, sequences=[double(x)], name=AWKWARD, return_updates=False)
    y = Assert(AWKWARD)(steps + data + pt.constant(1.0, AWKWARD), x > 0)[i]
    y.name = AWKWARD + "y"
    f = pickle.loads(pickle.dumps(tl.function([x, i], {AWKWARD: y}, mode, name=AWKWARD)))
    assert f(**{AWKWARD: [1.0, 2.0], AWKWARD + "i": 1}) == {AWKWARD: -2}
    assert mode == "FAST_COMPILE" or "MARK" not in f.source
    for arguments, error in [
        (([1.0, -1.0], 0), AssertionError),
        (([1.0, 1.0], 2), IndexError),
        (([1.0, 1.0, 1.0], 0), ShapeError),
        (([[1.0]], 0), TypeError),
    ]:
        with pytest.raises(error) as caught:
            f(*arguments)
        assert AWKWARD in str(caught.value)
    tl.dprint(y, file=(text := io.StringIO()))
    assert "MARK" in text.getvalue()


# Each fails a check whose message holds both the name of `x` and the values found.
CHECKED = {
    "specify_shape": lambda x: pt.specify_shape(x, (5,)),
    "mask": lambda x: x[pt.tile(x, 2) > 0],
    "bincount": lambda x: pt.bincount(named_like(x.astype("int64"), x)),
    "repeat": lambda x: pt.repeat(x, named_like(x.astype("int64"), x)),
    "split": lambda x: pt.split(x, [1, 1], 2)[0],
    "pad": lambda x: pt.pad(x, x[1].astype("int64")),
    "power": lambda x: named_like(x.astype("int64"), x) ** x.astype("int64"),
    "choose": lambda x: pt.choose(named_like(x.astype("int64") * 9, x), [x, x]),
    "square": lambda x: tl.linalg.det(named_like(pt.tile(x, (x.shape[0] + 1, 1)), x)),
    "solve": lambda x: tl.linalg.solve(pt.eye(x.shape[0] + 1), x),
    "adstock": lambda x: geometric_adstock(pt.ones(4), named_like(x[1], x), l_max=2),
    "draw": lambda x: random.normal(0, x),
    "distribution": lambda x: dist.logp(dist.Normal(0, x), 0.0),
}


def named_like(y, x):
    return y.copy(x.name)


@pytest.mark.parametrize("name", CHECKED)
def test_a_name_is_not_mistaken_for_a_place_to_show_a_value(name):
    def message(label):
        x = pt.vector(label)
        with pytest.raises((ValueError, IndexError, AssertionError)) as caught:
            CHECKED[name](x).eval({x: [1.0, -7.0, 2.0]}, mode="FAST_COMPILE")
        return str(caught.value)

    plain, awkward = map(message, ["PLAIN", AWKWARD])
    assert awkward == plain.replace("PLAIN", AWKWARD)


def test_a_model_keeps_its_names_dims_and_labels(mode):
    dim, labels = AWKWARD + "dim", [AWKWARD + "a", AWKWARD + "b"]
    # A trace is a tree of paths, in which "/" has a meaning.
    name, dim = AWKWARD.replace("/", ""), dim.replace("/", "")
    model = tl.Model(coords={dim: labels})
    mean = model.param(name, dist.Normal(0, 1), dims=dim)
    scale = model.data(name + "scale", np.ones(2), dims=dim)
    model.observe(name + "y", dist.Normal(mean, scale), np.array([1.0, 2.0]), dims=dim)
    density = model.compile(mode)
    assert_close(density.value_and_grad(np.zeros(2))[1], [1, 2])
    assert mode == "FAST_COMPILE" or "MARK" not in density.source
    assert len(density.digest()) == 64
    assert "MARK" in density.explain(np.zeros(2))
    if mode == "NUMBA":
        trace = tl.sample(density, draws=300, tune=200, chains=2, seed=1, progressbar=False)
        assert trace.posterior[name].coords[dim].values.tolist() == labels
