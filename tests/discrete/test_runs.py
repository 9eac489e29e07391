"""Seeds, stores, executors and the rest of a run keep their promises in a model with integers."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from scipy import stats

import tensorlib as tl
from tensorlib import distributions as dist
from tensorlib.sampling import SamplingWarning, plan
from tests.support import assert_close

Y = np.array([0.3, 2.1, -0.4, 1.7, 3.0])
OPTIONS = {"draws": 60, "tune": 60, "chains": 2, "seed": 3, "progressbar": False}

pytestmark = pytest.mark.filterwarnings("ignore:R-hat is above", "ignore:.*transitions diverged")


@pytest.fixture(scope="module")
def model():
    m = tl.Model(coords={"row": list("abcde")})
    rate = m.param("rate", dist.Gamma(3, 2))
    count = m.param("count", dist.Poisson(rate))
    flag = m.param("flag", dist.Bernoulli(0.4), dims="row")
    m.param("future", dist.Poisson(rate + flag[0]))
    m.observe("y", dist.Normal(m.track("mean", flag * count, dims="row"), 1), Y, dims="row")
    return m


@pytest.fixture(scope="module")
def trace(model):
    return tl.sample(model, **OPTIONS, log_likelihood=True)


def assert_same(actual, expected):
    for group in ("posterior", "sample_stats"):
        for name, draws in actual[group].items():
            assert draws.dtype == expected[group][name].dtype
            np.testing.assert_array_equal(draws, expected[group][name])


def test_the_plan(model):
    chosen = plan(model)
    assert chosen.coordinates == {
        "rate": "as written",
        "count": "as written",
        "flag": "summed out",
        "future": "drawn afterwards",
    }
    assert chosen.steps == {"count": "Metropolis"}


def test_a_record_is_of_one_draw(model, trace):
    x = {name: draws.values for name, draws in trace["posterior"].items()}
    assert np.array_equal(x["mean"], x["flag"] * x["count"][..., None])
    likelihood = stats.norm(x["mean"]).logpdf(Y)
    assert_close(trace["log_likelihood"]["y"], likelihood)
    assert_close(tl.compute_log_likelihood(model, trace)["log_likelihood"]["y"], likelihood)
    lp = stats.gamma(3, scale=0.5).logpdf(x["rate"]) + np.log(x["rate"])
    lp += stats.poisson(x["rate"]).logpmf(x["count"])
    lp += stats.poisson(x["rate"] + x["flag"][..., 0]).logpmf(x["future"])
    lp += (stats.bernoulli(0.4).logpmf(x["flag"]) + likelihood).sum(-1)
    assert_close(trace["sample_stats"]["lp"], lp)
    predicted = tl.sample_posterior_predictive(model, trace, 1, var_names=["mean"])
    assert np.array_equal(predicted["posterior_predictive"]["mean"], x["mean"])


def test_draws_do_not_depend_on_cores_names_or_the_executor(model, trace):
    assert_same(tl.sample(model, **OPTIONS, cores=1, var_names=["future"]), trace)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        assert_same(tl.sample(model, **OPTIONS, executor=executor), trace)


def test_a_store_resumes_after_ctrl_c(model, trace, tmp_path, monkeypatch):
    def interrupt(chain, iteration, *_):
        if iteration == 70:
            raise KeyboardInterrupt

    monkeypatch.setattr("tensorlib.sampling.segment._SEGMENT_BYTES", 2000)
    with pytest.warns(SamplingWarning, match="interrupted"):
        tl.sample(model, **OPTIONS, store=tmp_path, callback=interrupt)
    assert_same(tl.sample(model, **OPTIONS, store=tmp_path), trace)


def test_a_warm_start_shortens_warm_up(model):
    first = tl.sample(model, seed=1, progressbar=False)
    again = tl.sample(model, seed=2, warm_start=first, progressbar=False)
    assert again["posterior"].attrs["tuning_steps"] == 100
    assert_close(again["posterior"]["count"].mean(), first["posterior"]["count"].mean(), atol=0.1)


def test_an_index_out_of_range_is_an_error_in_the_users_terms():
    m = tl.Model()
    m.observe("y", dist.Normal(m.data("table", np.zeros(6))[m.param("k", dist.Poisson(2))]), 0.0)
    with pytest.raises(IndexError, match=r"table.*out of bounds"):
        tl.sample(m, **OPTIONS)
