"""Values too large to hold are computed on demand. A small `trace_bytes` makes all of them so."""

import copy
import pickle
import sys
import tracemalloc
import warnings

import arviz as az
import dask
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import tensorlib as tl
from tensorlib import distributions as dist
from tensorlib.random import RandomStream
from tensorlib.sampling.lazy_array import from_blocks
from tensorlib.sampling.on_demand import is_lazy, too_large

pytestmark = pytest.mark.filterwarnings("ignore::tensorlib.sampling.SamplingWarning")

X = np.linspace(1, 3, 60).reshape(12, 5)  # A mean near zero would have no relative accuracy.
Y = 0.5 + 2 * X + np.cos(np.arange(60)).reshape(12, 5)
RUN = {"draws": 50, "tune": 50, "chains": 2, "seed": 1, "progressbar": False}
DRAWS = ("chain", "draw")
LIMIT = 40_000  # One variable of 48,000 bytes is then 100 blocks, or 6 slabs.


@pytest.fixture(autouse=True)
def small_limit():
    with tl.config.change_flags(trace_bytes=LIMIT):
        yield


def regression(x=X, y=Y):
    m = tl.Model(coords={"week": range(len(x)), "geo": [f"g{i}" for i in range(x.shape[1])]})
    x = m.data("x", x, dims=("week", "geo"))
    a, b = m.param("a", dist.Normal(0, 3)), m.param("b", dist.HalfNormal(3))
    mu = m.track("mu", a + b * x, dims=("week", "geo"))
    m.track("total", mu.sum())
    m.observe("y", dist.Normal(mu, 0.7), m.data("seen", y, dims=("week", "geo")), ("week", "geo"))
    return m


def mean_of(posterior, x=X):
    a, b = (posterior[name].to_numpy()[..., None, None] for name in "ab")
    return a + b * x


def held(function, *args, **kwargs):
    with tl.config.change_flags(trace_bytes=2**30):
        return function(*args, **kwargs)


@pytest.fixture(scope="module")
def fit():
    """A trace, made before its model's data and the draws of a copy of it were changed."""
    model = regression()
    with tl.config.change_flags(trace_bytes=LIMIT), warnings.catch_warnings():
        warnings.simplefilter("ignore", tl.sampling.SamplingWarning)
        trace = tl.sample(model, log_likelihood=True, **RUN)
    model.set_data({"x": 3 * X[:7], "seen": Y[:7]}, coords={"week": range(7)})
    return trace


def test_only_large_values_are_lazy_and_later_data_do_not_change_them(fit):
    posterior, likelihood = fit["posterior"], fit["log_likelihood"]["y"]
    assert [name for name in posterior.data_vars if is_lazy(posterior[name])] == ["mu"]
    assert is_lazy(likelihood) and type(posterior["total"].data) is np.ndarray
    np.testing.assert_allclose(posterior["mu"], mean_of(posterior), rtol=1e-12)
    np.testing.assert_allclose(likelihood, stats.norm(mean_of(posterior), 0.7).logpdf(Y), 1e-12)


def test_a_small_trace_is_plain_numpy():
    trace = held(tl.sample, regression(), log_likelihood=True, **RUN)
    arrays = [*trace["posterior"].data_vars.values(), trace["log_likelihood"]["y"]]
    assert {type(x.data) for x in arrays} == {np.ndarray}


def test_without_dask_values_are_held_and_a_warning_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "dask", None)
    with pytest.warns(UserWarning, match="pip install dask"):
        assert too_large({"mu": 10 * LIMIT}) == []


def test_changing_the_draws_in_place_does_not_change_them(fit, mode):
    posterior = xr.Dataset({name: fit["posterior"][name].copy() for name in "ab"})
    found = tl.sample_posterior_predictive(regression(), posterior, var_names="mu", mode=mode)
    posterior["b"].data[:] = 0
    mu = found["posterior_predictive"]["mu"]
    assert is_lazy(mu)
    np.testing.assert_allclose(mu, mean_of(fit["posterior"]), rtol=1e-10, atol=1e-12)


WEIGHTS = xr.DataArray([1.0, 2, 3, 4, 5], dims="geo")
SUMMARIES = {
    "mean": lambda x: x.mean(DRAWS),
    "sum": lambda x: x.sum(["week", "geo"]),
    "deviation": lambda x: (x - x.mean(DRAWS)).std(DRAWS, ddof=1),
    "scaled": lambda x: (WEIGHTS * np.exp(-x) / 2).max("draw"),
    "share": lambda x: (x.where(x > 0) > 1).mean(DRAWS),
    "one number": lambda x: x.sel(chain=1, draw=4, week=3, geo="g1"),
    "median": lambda x: x.stack(sample=DRAWS).median("sample"),
    "median of everything": lambda x: x.median(),
    "quantiles": lambda x: x.quantile([0.05, 0.95], DRAWS),
    "quantile": lambda x: x.transpose("geo", ...).quantile(0.3, "draw", method="lower"),
    "dot": lambda x: xr.dot(x, WEIGHTS, dim=["geo", "week"]),
    "groups": lambda x: x.groupby(x.week % 2).sum().mean(DRAWS),
    "joined": lambda x: xr.concat([x, -2 * x], "part").cumsum("week").min(DRAWS),
    "hdi": lambda x: az.hdi(x.to_dataset())["mu"],
    "ess": lambda x: az.ess(x.to_dataset())["mu"],
    "vectorized": lambda x: xr.apply_ufunc(
        np.ptp, x, input_core_dims=[list(DRAWS)], vectorize=True
    ),
}
LAZY_RESULTS = {
    "one element": lambda x: x.sel(week=3, geo="g1"),
    "one draw": lambda x: pickle.loads(pickle.dumps(x.isel(chain=1, draw=-1))),
    "copy": lambda x: copy.deepcopy(x),
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "reordered": lambda x: x.isel(geo=[4, 0, 2], draw=slice(None, None, -1)).astype("float32"),
    "sorted": lambda x: xr.apply_ufunc(
        np.sort,
        x * WEIGHTS,
        input_core_dims=[["draw"]],
        output_core_dims=[["draw"]],
        dask="parallelized",
    ),
    "without core dims": lambda x: xr.apply_ufunc(np.hypot, x, WEIGHTS),
}


@pytest.mark.parametrize("name", SUMMARIES | LAZY_RESULTS)
def test_an_analysis_gives_what_it_does_in_numpy(fit, name):
    analysis, mu = (SUMMARIES | LAZY_RESULTS)[name], fit["posterior"]["mu"]
    result, expected = analysis(mu), analysis(mu.copy(data=mean_of(fit["posterior"])))
    assert is_lazy(result) if name in LAZY_RESULTS else type(result.data) is np.ndarray
    xr.testing.assert_allclose(result.compute(), expected, rtol=1e-6)


def test_all_and_any_stop_at_a_first_block_that_settles_them():
    values, calls = np.arange(6000.0).reshape(2, 50, 60), []

    def block(*slices):
        calls.append(slices)
        return values[slices]

    x = xr.DataArray(from_blocks(block, values.shape, (1, 25), values.dtype))[:, :, 7]
    assert not x.isnull().all() and (x > 0).any() and len(calls) == 2
    assert (x > 5000).any() and not (x < 5000).all() and (x > 0).all() and not (x < 0).any()


def test_a_function_that_mixes_the_elements_is_refused(fit):
    with pytest.raises(ValueError, match=r"piece by piece.*load"):
        xr.apply_ufunc(np.ravel, fit["posterior"]["mu"], dask="parallelized")
    with pytest.raises(ValueError, match=r"chunked array.*load"):
        xr.apply_ufunc(np.cumsum, fit["posterior"]["mu"], kwargs={"axis": 1})


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_loo_and_summary_are_those_of_a_held_trace(fit):
    whole = held(tl.sample, regression(), log_likelihood=True, **RUN)
    tl.config.trace_bytes = 3 * LIMIT  # Two slabs, and fewer passes.
    ours, theirs = az.loo(fit, pointwise=True), az.loo(whole, pointwise=True)
    pointwise = "loo_i" if hasattr(ours, "loo_i") else "elpd_i"
    for name in (pointwise, "pareto_k", "se"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-7)
    np.testing.assert_allclose(*(az.summary(x, round_to="none") for x in (fit, whole)), rtol=1e-7)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("kind", ["netcdf", "zarr"])
def test_a_saved_trace_holds_the_values(fit, kind, tmp_path):
    tree = fit if isinstance(fit, xr.DataTree) else fit.to_datatree()
    path = str(tmp_path / "trace")
    fit.to_netcdf(path) if kind == "netcdf" else tree.to_zarr(path)
    with xr.open_datatree(path, engine="h5netcdf" if kind == "netcdf" else kind) as saved:
        np.testing.assert_allclose(saved["posterior"]["mu"], mean_of(fit["posterior"]), 1e-12)


def test_values_follow_the_parameters_that_were_summed_out(make_schools):
    tl.config.trace_bytes = 10_000
    posterior = tl.sample(make_schools(), **RUN)["posterior"]
    assert is_lazy(posterior["theta"])
    expected = posterior["mu"] + posterior["tau"] * posterior["z"]
    np.testing.assert_allclose(posterior["theta"], expected, rtol=1e-12)


def test_a_large_variable_in_a_store_is_read_in_blocks(fit, tmp_path):
    posterior = tl.sample(regression(), store=tmp_path / "run", **RUN)["posterior"]
    assert is_lazy(posterior["mu"]) and not is_lazy(posterior["a"])
    np.testing.assert_allclose(posterior["mu"], mean_of(fit["posterior"]), rtol=1e-12)


def test_options_of_a_run_give_the_values_that_they_do_when_held():
    model, seen = tl.Model(), []
    a = model.param("a", dist.Normal(0, 1))
    srng = RandomStream(3)
    other, noise = srng.uniform(), srng.normal(a, 1, size=200)
    for name, value in {"other": other, "noise": noise, "sum": noise.sum(), "twice": 2 * a}.items():
        model.track(name, value)
    options = RUN | {"thin": 3, "keep_warmup": True, "var_names": ["sum", "other", "noise"]}
    whole = held(tl.sample, model, **options)
    for extra in ({}, {"callback": lambda *draw: seen.append(draw[3]["noise"].shape)}):
        trace = tl.sample(model, **options, **extra)
        for group in ("posterior", "warmup_posterior"):
            assert list(trace[group].data_vars) == options["var_names"]
            assert is_lazy(trace[group]["noise"]) and not is_lazy(trace[group]["sum"])
            for name in options["var_names"]:
                np.testing.assert_allclose(trace[group][name], whole[group][name], rtol=1e-12)
    assert seen == [(200,)] * 2 * (50 + 16)


def test_predictions_are_lazy_repeatable_and_distributed_as_the_model_says(fit):
    model = regression()
    found = tl.sample_posterior_predictive(model, fit, seed=2, var_names=["y", "mu"])
    likelihood = tl.compute_log_likelihood(model, fit)["log_likelihood"]["y"]
    model.set_data({"x": 0 * X, "seen": 0 * Y})
    y, mu = found["posterior_predictive"]["y"], mean_of(fit["posterior"])
    assert is_lazy(y) and is_lazy(likelihood)
    np.testing.assert_allclose(likelihood, stats.norm(mu, 0.7).logpdf(Y), rtol=1e-12)
    np.testing.assert_array_equal(y.isel(draw=[7, 30]), y.to_numpy()[:, [7, 30]])
    errors = (y.to_numpy() - mu).ravel()
    assert len(set(errors)) == errors.size
    assert stats.kstest(errors, stats.norm(0, 0.7).cdf).pvalue > 0.001


def test_lazy_prior_draws_belong_to_the_held_ones():
    trace = tl.sample_prior_predictive(regression(), draws=100, seed=3)
    prior, y = trace["prior"], trace["prior_predictive"]["y"]
    assert is_lazy(prior["mu"]) and is_lazy(y) and not is_lazy(prior["a"])
    np.testing.assert_allclose(prior["mu"], mean_of(prior), rtol=1e-10)
    assert stats.kstest((y.to_numpy() - mean_of(prior)).ravel(), stats.norm(0, 0.7).cdf)[1] > 0.001


def test_a_trace_of_many_gigabytes_is_neither_refused_nor_computed():
    model = tl.Model()
    a = model.param("a", dist.Normal(0, 1))
    model.track("grid", a * model.data("x", np.arange(2.0**20)))
    posterior = held(tl.sample, model, **RUN | {"draws": 1000})["posterior"]
    assert posterior["grid"].nbytes > 2**33
    assert posterior["grid"][1, -1, 5].item() == 5 * posterior["a"][1, -1].item()


def test_memory_stays_far_below_the_size_of_the_values(tmp_path, monkeypatch):
    monkeypatch.setattr("tensorlib.machine.processors", lambda: 2)
    x = np.linspace(-1, 1, 5000).reshape(1000, 5)
    tl.config.trace_bytes = 2**26
    mu = tl.sample(regression(x, np.sin(9 * x)), **RUN | {"draws": 1000})["posterior"]["mu"]
    xr.Dataset({"mu": mu[0, 0]}).to_netcdf(tmp_path / "mu.nc", engine="h5netcdf")  # It compiles.
    tracemalloc.start()
    try:
        with dask.config.set(num_workers=2):
            (mu * WEIGHTS).sum(DRAWS)
            xr.Dataset({"mu": mu}).to_netcdf(tmp_path / "mu.nc", engine="h5netcdf")
        xr.apply_ufunc(
            np.ptp, mu, input_core_dims=[["draw"]], kwargs={"axis": -1}, dask="parallelized"
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < mu.nbytes / 2


@pytest.mark.parametrize("value", [-1, "much", None, np.inf])
def test_the_limit_is_a_number_of_bytes(value):
    with pytest.raises(ValueError, match=r"trace_bytes.*number of bytes"):
        tl.config.trace_bytes = value
