"""The PyTensor mode "TENSORLIB"."""

import pickle

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytensor.xtensor as px
import pytest
from pymc.logprob.utils import ParameterValueError

from tensorlib import bridge
from tensorlib.bridge import linker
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


def test_a_copy_advances_only_its_own_generator():
    first, second = (pt.random.shared_rng(np.random.default_rng(seed)) for seed in (3, 4))
    following, x = pt.random.normal(rng=first, return_next_rng=True)
    function = pytensor.function([], [x, following], updates={first: following}, mode="TENSORLIB")
    other, frozen = function.copy(swap={first: second}), function.copy(delete_updates=True)
    (draw, after), expected = function(), np.random.default_rng(3).normal(size=2)
    assert_close([other()[0], other()[0]], np.random.default_rng(4).normal(size=2))
    assert_close([draw, frozen()[0], frozen()[0], function()[0]], expected[[0, 1, 1, 1]])
    assert_close(after.normal(), expected[1])


def test_xtensors_align_by_their_dims():
    a, b = px.xtensor("a", dims=("row", "column")), px.xtensor("b", dims=("column",), dtype="int8")
    joined = px.concat([b, a.transpose() * b], "row").transpose("row", "column")
    function = pytensor.function([a, b], [joined, px.concat([a, b], "new")], mode="TENSORLIB")
    table, line = np.arange(6.0).reshape(2, 3), np.array([1, 2, 3], "int8")
    results = function(table, line)
    assert_close(results[0], [line, *(table * line)])
    assert_close(results[1], [table, [line, line]])


def test_indices_are_checked():
    x, at = pt.dvector("x"), pt.lvector("at")
    with pytest.raises(IndexError):
        pytensor.function([x, at], x[at], mode="TENSORLIB")([1.0], [1])


def test_a_copy_is_not_compiled_again(monkeypatch):
    x, offset = pt.dvector("x"), pytensor.shared(1.0)
    function = pytensor.function([x], x * [2, 3] + offset, mode="TENSORLIB")
    other = pytensor.function([x], x * [4, 5] + offset, mode="TENSORLIB")
    monkeypatch.delattr(linker, "function")
    assert_close(function.copy(swap={offset: pytensor.shared(10.0)})([1, 1]), [12, 13])
    assert_close([function([1, 1]), other.copy()([1, 1])], [[3, 4], [5, 6]])


def _logp_in_a_loop(scale):
    terms = pytensor.scan(
        lambda x, s: pm.logp(pm.Normal.dist(0, s), x),
        [pt.zeros(1)],
        non_sequences=[scale],
        return_updates=False,
    )
    return terms.sum()


@pytest.mark.parametrize("build", [lambda s: pm.logp(pm.Normal.dist(0, s), 0), _logp_in_a_loop])
def test_an_invalid_parameter_raises_unless_pymc_compiles(build):
    scale = pt.dscalar("scale")
    logp = build(scale)
    strict = pytensor.function([scale], logp, mode="TENSORLIB")
    lenient = pm.compile([scale], logp, mode="TENSORLIB")
    for remake in (lambda f: f, lambda f: f.copy(), lambda f: pickle.loads(pickle.dumps(f))):
        assert_close(remake(strict)(1.0), -np.log(2 * np.pi) / 2)
        assert remake(lenient)(-2.0) == -np.inf
        with pytest.raises(ParameterValueError, match="sigma > 0"):
            remake(strict)(-2.0)


def test_a_translated_probability_with_an_invalid_parameter_is_not_zero():
    scale = pt.dscalar("scale")
    logcdf = pm.logcdf(pm.Normal.dist(0, scale), 0.5)
    at = {bridge.from_pytensor(scale): -2.0}
    assert bridge.from_pytensor(logcdf).eval(at) == -np.inf
    with pytest.raises(ParameterValueError):
        bridge.from_pytensor(pt.exp(logcdf)).eval(at)


def test_the_inverse_of_unique_is_a_vector():
    grid = pt.lmatrix("grid")
    inverse = pytensor.function([grid], pt.unique(grid, return_inverse=True)[1], mode="TENSORLIB")
    assert_close(inverse([[7, 4, 7], [4, 9, 7]]), [1, 0, 1, 0, 2, 1])


def test_choices_may_be_a_tuple():
    which, low, high = pt.lvector("which"), pt.dvector("low"), pt.dvector("high")
    pick = pytensor.function([which, low, high], pt.choose(which, (low, high)), mode="TENSORLIB")
    assert_close(pick([1, 0], [1, 2], [8, 9]), [8, 2])
    assert_close(pick([1, 0], [1], [8, 9]), [8, 1])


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


def test_an_error_names_the_line_that_built_the_operation():
    x = pytensor.tensor.dvector("x")
    third = x[3]
    with pytest.raises(IndexError, match=r"test_linker\.py"):
        pytensor.function([x], third, mode="TENSORLIB")([1.0])
