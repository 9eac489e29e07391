import warnings
from concurrent.futures import ThreadPoolExecutor

import arviz as az
import numpy as np
import pytest
from scipy import stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.sampling import SamplingWarning
from tensorlib.sampling.screens import split_rhat
from tensorlib.sampling.trace import prepare


@pytest.fixture(scope="module")
def regression():
    """A model with collinear predictors, and its exact posterior."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 1)) + 0.05 * rng.normal(size=(60, 5))
    y = x @ np.arange(5.0) + rng.normal(size=60)
    m = tl.Model()
    m.observe("y", dist.Normal(pt.dot(x, m.param("b", dist.Normal(0, 3), shape=5)), 1), y)
    covariance = np.linalg.inv(x.T @ x + np.eye(5) / 9)
    return m, covariance @ x.T @ y, covariance


def assert_normal(trace, mean, covariance):
    draws = np.linalg.solve(
        np.linalg.cholesky(covariance), (trace["posterior"]["b"].values - mean).mT
    )
    for z in draws.transpose(1, 0, 2):
        assert abs(z.mean()) < 4 * az.ess(z, method="mean") ** -0.5
        assert abs((z**2).mean() - 1) < 4 * (az.ess(z**2, method="mean") / 2) ** -0.5


@pytest.mark.parametrize("mode", ["NUMBA", "C", "JAX", "FAST_COMPILE"])
def test_every_mode_finds_the_exact_posterior(regression, quick, mode):
    model, mean, covariance = regression
    trace = quick(model, draws=500, mode=mode)
    assert_normal(trace, mean, covariance)
    assert 0.7 < trace["sample_stats"]["acceptance_rate"].mean() < 0.93
    assert trace["sample_stats"]["n_steps"].mean() < 8
    assert trace["sample_stats"]["diverging"].dtype == bool


def test_correlated_metrics_save_gradients(regression, quick):
    model, mean, covariance = regression
    steps = {}
    for metric in ("diagonal", "low_rank", "dense", "auto"):
        trace = quick(model, draws=1000, metric=metric)
        assert_normal(trace, mean, covariance)
        steps[metric] = int(trace["sample_stats"]["n_steps"].sum())
    assert steps.pop("diagonal") > 3 * max(steps.values())


def test_auto_stays_diagonal_for_independent_parameters(quick, on_transitions):
    m, ranks = tl.Model(), []
    m.param("x", dist.Normal(0, np.geomspace(1e-3, 1e3, 400)))
    on_transitions(lambda cursor, state: ranks.append(state.metric.rank), with_state=True)
    trace = quick(m, chains=1, draws=10)
    assert max(ranks) == 0
    assert trace["sample_stats"]["n_steps"].max() <= 31


@pytest.mark.parametrize("target", [0.6, 0.95])
def test_the_acceptance_rate_meets_its_target(regression, quick, target):
    trace = quick(regression[0], tune=1000, draws=1000, chains=4, target_accept=target)
    assert (
        abs(trace["sample_stats"]["acceptance_rate"].mean() - target) < 0.15 * (1 - target) + 0.02
    )


def test_a_seed_fixes_the_draws(schools, quick, assert_same_draws, on_transitions):
    expected = quick(schools, cores=1)
    with ThreadPoolExecutor(2) as pool:
        for trace in pool.map(lambda cores: quick(schools, cores=cores), [2, 3]):
            assert_same_draws(trace, expected)
    on_transitions(lambda state: None)
    assert_same_draws(quick(schools), expected)
    mu = expected["posterior"]["mu"].values
    assert not np.isin(mu[0], mu[1]).any()
    assert not np.isin(mu, quick(schools, seed=2)["posterior"]["mu"]).any()


def test_each_chain_may_have_its_own_seed(schools, quick):
    first, second, repeated = quick(schools, chains=3, seed=[5, 1, 5])["posterior"]["mu"].values
    np.testing.assert_array_equal(second, quick(schools, chains=1, seed=1)["posterior"]["mu"][0])
    assert not np.isin(first, repeated).any()


def test_without_jitter_chains_start_at_the_initial_point(schools, quick, on_transitions):
    starts = {}
    on_transitions(
        lambda cursor, state: starts.setdefault(cursor.chain, state.position), with_state=True
    )
    quick(schools, jitter=False, reparameterize=False)
    np.testing.assert_array_equal(list(starts.values()), [schools.initial_point()] * 2)


def test_the_trace_tells_how_long_sampling_took(schools, quick):
    trace = quick(schools)
    for group in ("posterior", "sample_stats"):
        assert trace[group].attrs["sampling_time"] > 0
        assert trace[group].attrs["tuning_steps"] == 200


def test_thinning_and_var_names(schools, quick, assert_same_draws, on_transitions):
    expected = quick(schools)
    assert set(quick(schools, var_names=["tau", "theta"])["posterior"].data_vars) == {
        "tau",
        "theta",
    }
    on_transitions(lambda state: None)
    assert_same_draws(quick(schools, thin=11), expected, draw=slice(10, None, 11))


def test_initvals_are_where_chains_start(schools, quick, on_transitions):
    starts = {}
    on_transitions(
        lambda cursor, state: starts.setdefault(cursor.chain, state.position), with_state=True
    )
    quick(schools, initvals=[{"tau": 3.0}, {"tau": 0.5, "mu": 2.0}], reparameterize=False)
    np.testing.assert_allclose([starts[0][1], *starts[1][:2]], [np.log(3), 2, np.log(0.5)])


@pytest.mark.filterwarnings("ignore::tensorlib.sampling.SamplingWarning")
@pytest.mark.parametrize(("low", "high"), [(1.5, np.inf), (-1e-3, 1e-3)])
def test_a_bad_start_is_retried(quick, low, high):
    m = tl.Model()
    x = m.param("x", dist.Normal(0, 1))
    m.potential("walls", pt.switch((x > low) & (x < high), 0.0, -np.inf))
    x = quick(m)["posterior"]["x"].values
    assert low < x.min() < x.max() < high


def test_a_hopeless_start_names_the_term(quick):
    m = tl.Model()
    m.potential("impossible", pt.log(-1 - m.param("x", dist.Normal(0, 1)) ** 2))
    with pytest.raises(ValueError, match=r"(?s)no start.*impossible"):
        quick(m)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"draws": 0}, "draws must be at least 1, not 0"),
        ({"draws": 1e3}, "draws must be an integer"),
        ({"tune": -1}, "tune must be at least 0"),
        ({"chains": 0}, "chains"),
        ({"cores": 0}, "cores"),
        ({"thin": 301}, "thin=301"),
        ({"max_treedepth": 64}, "at most 30"),
        ({"target_accept": 80}, "between 0 and 1, not 80"),
        ({"metric": "diag"}, "'diagonal'"),
        ({"seed": -1}, "seed"),
        ({"executor": "dask"}, "get_executor"),
        ({"initvals": [{}]}, "1 entries for 2 chains"),
        ({"initvals": np.zeros(10)}, "dict"),
        ({"initvals": {"nu": 1.0}}, "nu"),
        ({"var_names": ["nu"]}, "nu"),
        ({"var_names": []}, "empty"),
        ({"seed": [1, -1]}, "seed"),
        ({"callback": 3}, "callback must be a function"),
        ({"keep_warmup": True, "store": "unused"}, "keep_warmup=True.*`store=`"),
    ],
)
def test_bad_arguments_are_named(schools, quick, arguments, message):
    with pytest.raises((TypeError, ValueError, KeyError), match=message):
        quick(schools, **arguments)


def test_a_mistake_in_the_labels_stops_the_chains(schools, quick, on_transitions, monkeypatch):
    def refuse(datasets):
        raise ValueError("bad labels")

    iterations = [0]
    prepare()
    on_transitions(lambda cursor: iterations.append(cursor.iteration))
    monkeypatch.setattr("tensorlib.sampling.trace.as_trace", refuse)
    with pytest.raises(ValueError, match="bad labels"):
        quick(schools, draws=10**7, thin=10**5)
    assert max(iterations) < 10**6


def test_a_trace_too_large_for_its_container_is_refused(schools, quick, monkeypatch):
    monkeypatch.setattr("tensorlib.machine.memory_bytes", lambda: 10**6)
    with pytest.raises(MemoryError, match="store="):
        quick(schools, tune=10**4, keep_warmup=True)


def test_a_trace_too_large_for_memory_is_refused(schools, quick):
    with pytest.raises(MemoryError, match=r"GiB.*store="):
        quick(schools, draws=10**12)


@pytest.mark.filterwarnings("ignore::tensorlib.sampling.SamplingWarning")
@pytest.mark.parametrize("tune", [0, 1, 12])
def test_the_shortest_runs(schools, quick, tune):
    assert quick(schools, tune=tune, draws=1)["posterior"]["theta"].shape == (2, 1, 8)


def messages_of(run):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run()
    return [str(w.message) for w in caught if w.category is SamplingWarning]


def test_a_healthy_run_is_silent(regression, quick, capsys):
    assert messages_of(lambda: quick(regression[0])) == []
    assert capsys.readouterr() == ("", "")
    quick(regression[0], progressbar=True)
    assert "1000/1000" in capsys.readouterr().err


def test_each_trouble_warns_once(regression, quick):
    funnel, modes = tl.Model(), tl.Model()
    funnel.param("x", dist.Normal(0, pt.exp(funnel.param("v", dist.Normal(0, 3)))), shape=3)
    modes.potential("wells", -10 * (modes.param("x", dist.Flat()) ** 2 - 4) ** 2)
    cases = {
        "diverged": lambda: quick(funnel, chains=4, reparameterize=False),
        "maximum tree depth": lambda: quick(regression[0], metric="diagonal", max_treedepth=2),
        "R-hat is above 1.05 for 'x'": lambda: quick(modes, initvals=[{"x": -2.0}, {"x": 2.0}]),
    }
    for expected, run in cases.items():
        assert sum(expected in message for message in messages_of(run)) == 1


def test_split_rhat_matches_arviz(monkeypatch):
    monkeypatch.setattr("tensorlib.sampling.screens._BLOCK_ELEMENTS", 20)
    draws = np.random.default_rng(0).normal(size=(3, 101, 2)).cumsum(1)
    expected = [float(az.rhat(draws[..., i], method="split")) for i in range(2)]
    np.testing.assert_allclose(split_rhat(draws + 1e6, [0, 1, 2], 101), expected)
    assert np.isnan(split_rhat(np.full((3, 50), 0.1), [0, 1, 2], 50))


def test_the_trace_is_labelled_and_complete(schools, quick):
    trace = quick(schools, log_likelihood=True)
    theta, y = trace["posterior"]["theta"], trace["observed_data"]["y"]
    assert theta.dims == trace["log_likelihood"]["y"].dims == ("chain", "draw", "school")
    assert list(theta["school"].values) == list(y["school"].values) == list("ABCDEFGH")
    expected = stats.norm.logpdf(y.values, theta.values, trace["constant_data"]["errors"].values)
    np.testing.assert_allclose(trace["log_likelihood"]["y"], expected)


def test_arviz_reads_plots_and_saves_the_trace(schools, quick, assert_same_draws, tmp_path):
    import matplotlib
    import matplotlib.pyplot as plt

    matplotlib.use("agg")
    trace = quick(schools, log_likelihood=True)
    assert az.summary(trace).loc["theta[A]"].size > 4
    assert az.loo(trace, pointwise=True).pareto_k.size == 8
    az.plot_trace(trace, var_names=["mu"])
    assert any(axes.lines for axes in plt.gcf().axes)
    plt.close("all")
    trace.to_netcdf(str(tmp_path / "trace.nc"))
    assert_same_draws(az.from_netcdf(str(tmp_path / "trace.nc")), trace)


def test_odd_names_reach_the_trace(quick):
    m = tl.Model(coords={"km/h": ("slow", "fast")})
    m.param("a/b", dist.Normal(0, 1), dims="km/h")
    m.param("energy", dist.Normal(0, 1), dims="km/h")
    trace = quick(m)
    assert trace["posterior"]["a\N{DIVISION SLASH}b"].dims[2] == "km\N{DIVISION SLASH}h"
    assert trace["sample_stats"]["energy"].dims == ("chain", "draw")


def test_the_seed_decides_tracked_draws(make_schools, quick, assert_same_draws, on_transitions):
    m = make_schools()
    m.track("noise", tl.random.RandomStream(0).normal())
    density = m.compile()
    expected = quick(density, thin=2)
    assert len(np.unique(expected["posterior"]["noise"])) == 300
    on_transitions(lambda state: None)
    assert_same_draws(quick(density, thin=2, cores=1), expected)
