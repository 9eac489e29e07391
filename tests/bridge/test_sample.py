"""`pymc.sample(nuts_sampler="tensorlib")`: each argument, and the trace."""

import inspect
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

from tensorlib import bridge
from tensorlib.bridge import arguments
from tensorlib.sampling import SamplingWarning
from tests.support import assert_close

Y = np.array([1.0, -2.0, -1.0, 2.0, -3.0])


@pytest.fixture(autouse=True, scope="module")
def registered(pytensor_in_python):
    bridge.register()
    yield
    bridge.unregister()


@pytest.fixture(scope="module")
def model():
    coords = {"group": ["a", "b"], "day": pd.date_range("2024-01-01", periods=5)}
    with pm.Model(coords=coords) as model:
        seen = pm.Data("seen", Y, dims="day")
        mean = pm.Normal("mean", 0, seen.std(), dims="group")
        fitted = pm.Deterministic("fitted", mean[pm.Data("g", [0, 1, 1, 0, 1], dims="day")])
        pm.Normal("y", fitted, pm.Gamma("scale", 5.1, 5.1), observed=seen, dims="day")
        pm.Normal("extra", mean[0], observed=1.5)
    return model


def fit(model, **options):
    defaults = {"draws": 30, "tune": 50, "chains": 2, "random_seed": 0, "quiet": True}
    return pm.sample(model=model, **{"nuts_sampler": "tensorlib"} | defaults | options)


def test_the_trace_is_laid_out_as_pymcs_own(model):
    wishes = {"include_transformed": True, "log_likelihood": True, "log_prior": True}
    options = {"draws": 5, "tune": 4, "discard_tuned_samples": False, "idata_kwargs": wishes}
    ours = fit(model, **options)
    with pytest.warns(FutureWarning, match="log_likelihood"):
        theirs = fit(model, **options, nuts_sampler="pymc", cores=1)
    assert set(ours.children) == set(theirs.children)
    for group in ours.children:
        if "sample_stats" in group:
            assert set(ours[group].data_vars) <= set(theirs[group].data_vars)
            continue
        assert set(ours[group].data_vars) == set(theirs[group].data_vars), group
        for name, x in theirs[group].data_vars.items():
            if name != "extra":  # PyMC gives an axis to a single observation.
                assert ours[group][name].sizes == x.sizes and ours[group][name].dtype == x.dtype
                assert ours[group][name].coords.equals(x.coords)
    for group in ("posterior", "sample_stats"):
        assert ours[group].attrs["tuning_steps"] == 4 and ours[group].attrs["sampling_time"] > 0

    posterior = ours["posterior"]
    assert_close(posterior["scale_log__"], np.log(posterior["scale"]))
    assert_close(
        ours["log_prior"]["scale"], stats.gamma(5.1, scale=1 / 5.1).logpdf(posterior["scale"])
    )
    assert_close(ours["log_likelihood"]["extra"], stats.norm.logpdf(1.5, posterior["mean"][..., 0]))


def test_pymc_and_arviz_read_the_trace(model, tmp_path):
    trace = fit(model, draws=300, tune=300, var_names=["mean", "scale"])
    assert set(trace["posterior"].data_vars) == {"mean", "scale"}
    predicted = pm.sample_posterior_predictive(trace, model, progressbar=False, random_seed=0)
    # Were the data missing from the trace, PyMC would draw the means from their prior.
    means = trace["posterior"]["mean"].mean(("chain", "draw")).values
    y = predicted["posterior_predictive"]["y"]
    assert_close(y.mean(("chain", "draw")), means[[0, 1, 1, 0, 1]], atol=0.2)
    pm.compute_log_likelihood(trace, model=model, progressbar=False)
    assert np.isfinite(az.loo(trace, var_name="y").elpd)
    assert az.summary(trace)["r_hat"].astype(float).max() < 1.05
    assert az.bfmi(trace)["energy"].min() > 0.3
    assert not pm.stats.convergence.warn_treedepth(trace)


@pytest.mark.parametrize(
    "seed", [lambda n: n, lambda n: [n, 7], lambda n: np.arange(n, n + 3), np.random.default_rng]
)
def test_a_seed_decides_the_draws(model, seed):
    first, again, other = (fit(model, random_seed=seed(n))["posterior"]["scale"] for n in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)
    assert not np.array_equal(*first)


def first_draws(**options):
    """Where each chain starts, in a density so narrow that the first steps fail."""
    with pm.Model() as model:
        x = pm.LogNormal("x", initval=2.0)
        pm.Potential("ridges", 1e9 * pm.math.cos(1e5 * x))
    trace = fit(model, **{"draws": 1, "tune": 1, "discard_tuned_samples": False} | options)
    return trace["warmup_posterior"]["x"].values[:, 0]


def test_init_and_initvals_decide_the_starts():
    assert_close(first_draws(init="adapt_diag"), [2, 2], atol=1e-3)
    assert np.abs(first_draws(init="jitter+adapt_diag") - 2).min() > 0.01
    assert_close(first_draws(initvals=[{"x_log__": 0.0}, {"x": 5}]), [1, 5], atol=1e-3)
    drawn = first_draws(initvals={"x": "prior"})
    assert abs(drawn[0] - drawn[1]) > 0.01
    assert_close(first_draws(initvals={"x": "prior"}), drawn)


@pytest.mark.parametrize(
    "options",
    [
        {"nuts": {"max_treedepth": 1}},
        {"nuts": {"maxdepth": 1}},
        {"nuts_sampler_kwargs": {"max_treedepth": 1}},
        {"max_treedepth": 1},
    ],
)
def test_the_samplers_options_in_each_spelling(model, options):
    assert fit(model, **options)["sample_stats"]["n_steps"].max() == 1


def test_our_own_options_and_target_accept(model):
    nuts = {"thin": 3, "metric": "dense"}
    careful, bold = (fit(model, nuts=nuts, target_accept=rate) for rate in (0.99, 0.5))
    assert careful["posterior"].sizes["draw"] == 10 and nuts == {"thin": 3, "metric": "dense"}
    assert careful["sample_stats"]["step_size"].max() < bold["sample_stats"]["step_size"].min()


def test_idata_kwargs_label_and_choose(model):
    wishes = {
        "dims": {"fitted": ["row"]},
        "coords": {"row": list("vwxyz"), "group": ["north", "south"]},
        "log_likelihood": ["extra"],
        "log_prior": ["mean"],
    }
    trace = fit(model, var_names=["fitted"], idata_kwargs=wishes)
    assert list(trace["posterior"].data_vars) == ["fitted"]
    assert list(trace["log_likelihood"].data_vars) == ["extra"]
    means = trace["posterior"]["fitted"].sel(row=["v", "w"])
    assert_close(trace["log_prior"]["mean"], stats.norm.logpdf(means, 0, Y.std()))


def test_a_callback_gets_pymcs_trace_and_draw(model):
    calls = []

    def callback(trace, draw):
        assert len(trace) == draw.draw_idx + 1 and trace.chain == draw.chain
        assert_close(trace.point(len(trace) - 1)["scale"], np.exp(draw.point["scale_log__"]))
        calls.append(draw)

    trace = fit(model, callback=callback, var_names=["mean"])
    assert list(trace["posterior"].data_vars) == ["mean"]
    draws = [draw for draw in calls if draw.chain == 1]
    assert [draw.tuning for draw in draws] == [True] * 50 + [False] * 30
    assert [draw.is_last for draw in draws] == [False] * 79 + [True]
    assert_close([draw.point["mean"] for draw in draws[50:]], trace["posterior"]["mean"][1])
    sizes = [draw.stats[0]["tree_size"] for draw in draws[50:]]
    assert_close(sizes, trace["sample_stats"]["n_steps"][1])


@pytest.mark.parametrize(("last", "kept"), [(59, 10), (10, 0)])
def test_a_callback_can_stop_the_run_and_even_a_quiet_one_says_so(model, last, kept):
    def callback(trace, draw):
        if draw.draw_idx == last:
            raise KeyboardInterrupt

    with pytest.warns(SamplingWarning, match="interrupted"):
        trace = fit(model, callback=callback, chains=1, idata_kwargs={"log_prior": True})
    assert trace["posterior"].sizes["draw"] == kept


def test_quiet_and_compute_convergence_checks(model, capfd):
    shallow = {"max_treedepth": 1}
    with warnings.catch_warnings(action="error", category=SamplingWarning):
        fit(model, nuts=shallow)
        assert capfd.readouterr() == ("", "")
        fit(model, nuts=shallow, quiet=False, compute_convergence_checks=False)
        assert capfd.readouterr().err
        with pytest.raises(SamplingWarning):
            fit(model, nuts=shallow, quiet=False, progressbar=False)


def test_the_number_of_chains_is_pymcs(model):
    assert fit(model, chains=None, cores=3)["posterior"].sizes["chain"] == 3
    expected = max(2, min(4, pm.sampling.parallel._cpu_count()))
    assert fit(model, chains=None)["posterior"].sizes["chain"] == expected


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"step": object()}, "`step`"),
        ({"trace": object()}, "`trace`"),
        ({"return_inferencedata": False}, "`return_inferencedata`"),
        ({"init": "advi"}, "init='advi'"),
        ({"draws": 0}, "draws=0"),
        ({"nuts": {"step_scale": 0.1}}, "`step_scale`.*max_treedepth, metric"),
        ({"nuts": {"seed": 1}}, "`seed`"),
        ({"tuen": 10}, "`tuen`"),
        ({"target_accept": 0.9, "nuts": {"target_accept": 0.8}}, "`target_accept` is given twice"),
        ({"compile_kwargs": {"profile": True}}, "'profile'.*`compile_kwargs`"),
        ({"idata_kwargs": {"sample_dims": ["sample"]}}, "'sample_dims'.*`idata_kwargs`"),
        ({"idata_kwargs": {"log_likelihood": ["mean"]}}, "no observed variable 'mean'"),
        ({"idata_kwargs": {"coords": {"group": ["a"]}}}, "'group'"),
        ({"var_names": ["maen"]}, "'maen'"),
        ({"initvals": [{}]}, "initvals has 1 entries for 2 chains"),
        ({"random_seed": -1}, "random_seed"),
    ],
)
def test_refusals_name_the_argument_before_anything_is_drawn(model, options, name):
    with pytest.raises(ValueError, match=name):
        fit(model, **options, callback=lambda trace, draw: pytest.fail("It sampled."))


def test_arguments_without_effect_are_named(model):
    with pytest.warns(UserWarning, match="ignores `mp_ctx`: chains run as threads"):
        fit(model, mp_ctx="spawn")


def test_every_argument_of_this_pymc_is_provided_for():
    refused = {"step", "trace", "return_inferencedata"}
    handled = {*arguments.ARGUMENTS, *arguments.WITHOUT_EFFECT, "nuts_sampler_kwargs", "kwargs"}
    assert set(inspect.signature(pm.sample).parameters) == handled | refused
