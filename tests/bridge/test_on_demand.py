"""PyMC's and pymc-marketing's own functions on values that are computed on demand."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import tensorlib as tl
from tensorlib import bridge
from tensorlib.sampling.on_demand import is_lazy

X = np.linspace(-1, 1, 60)
Y = 0.5 + 2 * X + np.cos(np.arange(60))
RUN = {"draws": 50, "tune": 50, "chains": 2, "random_seed": 1, "quiet": True}


@pytest.fixture(autouse=True)
def registered():
    bridge.register(default=True)
    with tl.config.change_flags(trace_bytes=40_000):
        yield
    bridge.unregister()


def regression():
    with pm.Model(coords={"row": range(60)}) as model:
        a, b = pm.Normal("a", 0, 3), pm.HalfNormal("b", 3)
        mu = pm.Deterministic("mu", a + b * pm.Data("x", X, dims="row"), dims="row")
        pm.Deterministic("total", mu.sum())
        pm.Normal("y", mu, 0.7, observed=Y, dims="row")
    return model


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize("afterwards", [False, True])
def test_deterministics_and_likelihoods_are_lazy_and_outlive_new_data(afterwards):
    with regression():
        if afterwards:
            trace = pm.sample(var_names=["a", "b"], **RUN)
            pm.compute_deterministics(trace, extend_dataset=True, progressbar=False)
            pm.compute_log_likelihood(trace, progressbar=False)
        else:
            trace = pm.sample(idata_kwargs={"log_likelihood": True}, **RUN)
        pm.set_data({"x": 0 * X})
    posterior, likelihood = trace["posterior"], trace["log_likelihood"]["y"]
    assert is_lazy(posterior["mu"]) and is_lazy(likelihood) and not is_lazy(posterior["total"])
    mu = posterior["a"] + posterior["b"] * xr.DataArray(X, {"row": np.arange(60)})
    xr.testing.assert_allclose(posterior["mu"].compute(), mu)
    xr.testing.assert_allclose(posterior["total"], mu.sum("row"))
    np.testing.assert_allclose(likelihood, stats.norm(mu, 0.7).logpdf(Y), rtol=1e-7)
    tl.config.trace_bytes = 120_000
    ours, theirs = (az.loo(x, pointwise=True) for x in (trace, trace.compute()))
    assert is_lazy(ours.log_weights)
    for name in ("elpd_i", "pareto_k", "log_weights"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-9)


def test_small_results_and_other_samplers_traces_are_left_to_pymc():
    with regression():
        trace = pm.sample(var_names=["a", "b"], **RUN)
        assert not is_lazy(
            pm.compute_deterministics(trace.sel(draw=[0, 1, 2]), progressbar=False)["mu"]
        )
        trace["posterior"].attrs["inference_library"] = "pymc"
        assert not is_lazy(pm.compute_deterministics(trace, progressbar=False)["mu"])


def test_predictions_from_a_lazy_trace_are_those_from_a_held_one():
    with regression():
        trace = pm.sample(**RUN)
        options = {"var_names": ["y", "mu"], "random_seed": 2, "progressbar": False}
        ours, theirs = (
            pm.sample_posterior_predictive(x, **options)["posterior_predictive"].to_dataset()
            for x in (trace, trace.compute())
        )
    assert is_lazy(trace["posterior"]["mu"])
    xr.testing.assert_equal(ours, theirs)


def test_mmm_fit_leaves_contributions_lazy_for_plots_and_files(tmp_path):
    from pymc_marketing.mmm import MMM, GeometricAdstock, LogisticSaturation

    rng, channels = np.random.default_rng(0), ["tv", "radio"]
    table = pd.DataFrame(rng.gamma(2, 1, (60, 2)), columns=channels)
    table["week"] = pd.date_range("2024-01-01", periods=60, freq="7D")
    sales = pd.Series(1 + np.tanh(table[channels]).sum(axis=1) + rng.normal(0, 0.1, 60), name="y")
    mmm = MMM(
        date_column="week",
        channel_columns=channels,
        adstock=GeometricAdstock(l_max=3),
        saturation=LogisticSaturation(),
    )
    tl.config.trace_bytes = 90_000
    mmm.fit(table, sales, **RUN)
    assert is_lazy(mmm.idata["posterior"]["channel_contribution"])
    with tl.config.change_flags(trace_bytes=2**30):
        expected = pm.compute_deterministics(mmm.idata, model=mmm.model, progressbar=False)
    expected = expected["channel_contribution"]

    mmm.plot_suite = "new"
    _, axes = mmm.plot.decomposition.contributions_over_time(["channels"], original_scale=False)
    lines = [line.get_ydata() for line in np.ravel(axes)[0].lines]
    np.testing.assert_allclose(lines, expected.mean(["chain", "draw"]).T, rtol=1e-9)
    mmm.save(str(tmp_path / "mmm.nc"))
    with xr.open_datatree(tmp_path / "mmm.nc") as saved:
        np.testing.assert_allclose(saved["posterior"]["channel_contribution"], expected, rtol=1e-9)
