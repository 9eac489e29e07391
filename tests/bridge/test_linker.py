"""The PyTensor mode "TENSORLIB"."""

import pickle

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

from tensorlib.bridge.linker import TensorlibLinker, register_mode, unregister_mode
from tests.support import assert_close


@pytest.fixture(autouse=True)
def registered():
    register_mode()


def test_functions_update_copy_and_pickle():
    x, total = pt.dvector("x"), pytensor.shared(0.0)
    sums = pytensor.scan(lambda a, b: a + b, [x], [total], return_updates=False)
    outputs = [sums, pytensor.grad(sums.sum(), x)]
    function = pytensor.function([x], outputs, updates={total: sums[-1]}, mode="TENSORLIB")
    assert_close(function([1, 2]), [[1, 3], [2, 1]])
    assert_close(function([1])[0], [4])
    assert_close(function.copy(swap={total: pytensor.shared(10.0)})([1])[0], [11])
    assert_close(pickle.loads(pickle.dumps(function))([1])[0], [5])
    assert total.get_value() == 4


def test_the_mode_can_be_the_default_by_name_until_it_is_unregistered():
    x = pt.dscalar("x")
    with pytensor.config.change_flags(mode="TENSORLIB"):
        double = pytensor.function([x], 2 * x)
        assert isinstance(double.maker.linker, TensorlibLinker)
        unregister_mode()
        assert pytensor.config.mode == "Mode"
        assert double(3.0) == 6
        with pytest.raises(ValueError, match="TENSORLIB"):
            pytensor.config.mode = "TENSORLIB"


def test_a_function_may_have_only_updates():
    count = pytensor.shared(0)
    pytensor.function([], [], updates={count: count + 1}, mode="TENSORLIB")()
    assert count.get_value() == 1


def test_generators_advance_as_numpys():
    rng = pt.random.shared_rng(np.random.default_rng(3))
    following, x = pt.random.normal(size=2, rng=rng, return_next_rng=True)
    function = pytensor.function([], x, updates={rng: following}, mode="TENSORLIB")
    assert_close([function(), function()], np.random.default_rng(3).normal(size=(2, 2)))


def test_indices_are_checked():
    x, at = pt.dvector("x"), pt.lvector("at")
    with pytest.raises(IndexError):
        pytensor.function([x, at], x[at], mode="TENSORLIB")([1.0], [1])


def test_pymc_samples_and_predicts_with_it():
    with pm.Model():
        high = pm.Bernoulli("high", 0.3)
        pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[1.0, 2.0, 3.0])
        pm.Deterministic("twice", 2 * high)
        options = {"backend": "TENSORLIB", "random_seed": 0, "progressbar": False}
        trace = pm.sample(500, tune=200, chains=2, cores=1, **options)
        y = pm.sample_posterior_predictive(trace, **options)["posterior_predictive"]["y"]
    assert_close(
        [trace["posterior"][name].mean() for name in ("mu", "twice")], [1.5, 0.6], atol=0.15
    )
    assert_close([y.mean(), y.var()], [1.5, 1.25], atol=0.2)
