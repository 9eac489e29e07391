"""Initial values in each of PyMC's spellings."""

import numpy as np
import pymc as pm
import pytensor.tensor
import pytest

import tensorlib as tl
from tensorlib import bridge
from tests.support import assert_close


def nested():
    with pm.Model() as model:
        top = pm.Exponential("top", 0.25, initval=3.0)
        pm.Deterministic("double", 2 * pm.Uniform("below", 0, top))
        pm.Normal("free", shape=2)
    return model


def start(model, initvals):
    density = bridge.from_pymc(model).compile("FAST_COMPILE")
    point = density.constrain(density.initial_point(initvals))
    return [point["top"], point["below"], *point["free"]]


SPELLINGS = {
    "variable": (lambda m: {m["top"]: 2.0, m["free"]: [5, 6]}, [2, 1, 5, 6]),
    "transformed_name": (lambda m: {"top_log__": np.log(2)}, [2, 1, 0, 0]),
    "value_variable": (lambda m: {m.rvs_to_values[m["top"]]: np.log(2)}, [2, 1, 0, 0]),
    "bounds_that_move": (lambda m: {"below_interval__": np.log(3), "top": 8}, [8, 6, 0, 0]),
    "the_later_wins": (lambda m: {"top": 5, "top_log__": 0.0}, [1, 0.5, 0, 0]),
    "deterministic": (lambda m: {"double": 100, "free": 1}, [3, 1.5, 1, 1]),
    "support_point": (lambda m: {"top": "support_point"}, [4, 2, 0, 0]),
    "expression": (lambda m: {"free": pytensor.tensor.arange(2) + 1}, [3, 1.5, 1, 2]),
    "none": (lambda m: {"top": None}, [3, 1.5, 0, 0]),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(name):
    initvals, expected = SPELLINGS[name]
    assert_close(start(model := nested(), initvals(model)), expected)


def test_a_start_from_the_prior_follows_its_parents():
    top, below, *free = start(nested(), {"top": 1e-3, "below": "prior", "free": "prior"})
    assert 0 < below < top and not np.isclose(below, top / 2) and len({0, *free}) == 3


@pytest.mark.parametrize(
    ("initvals", "message"),
    [
        ({"top_logodds__": 0.0}, "top_logodds__"),
        ({"top": "moment"}, "'top'.*'prior' or 'support_point', not 'moment'"),
        ({"top_log__": [0.0, 1.0]}, r"'top'.*shape \(2,\)"),
    ],
)
def test_mistakes_are_named(initvals, message):
    with pytest.raises(ValueError, match=message):
        start(nested(), initvals)


@pytest.mark.parametrize("sign", [-1, 1])
def test_sample_and_find_map_stay_in_the_mode_where_they_start(sign):
    with pm.Model() as model:
        scale = pm.LogNormal("scale", 0, 3)
        pm.Normal("y", pm.math.log(scale) ** 2, 0.1, observed=9.0)
    best = tl.find_map(model, {"scale_log__": 3.0 * sign})
    trace = tl.sample(
        model, 20, 50, 1, seed=0, initvals={scale: np.exp(3 * sign)}, progressbar=False
    )
    assert_close(
        np.log([best["scale"], trace["posterior"]["scale"].mean()]), [3 * sign] * 2, atol=0.05
    )
