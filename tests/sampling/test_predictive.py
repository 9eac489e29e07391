import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import tensorlib as tl
from tensorlib import distributions as dist
from tensorlib.distributions import transforms
from tensorlib.sampling import SamplingWarning, compute_log_likelihood
from tensorlib.sampling.trace import build_trace
from tests.support import assert_close

PYTHON = {"mode": "FAST_COMPILE"}


@pytest.fixture
def line():
    m = tl.Model(coords={"week": [1, 2, 3], "part": ["level", "slope"]})
    x = m.data("x", [0.0, 1.0, 2.0], dims="week")
    beta = m.param("beta", dist.Normal([5, -1], 2), dims="part")
    sigma = m.param("sigma", dist.HalfNormal(3))
    mu = m.track("mu", beta[0] + beta[1] * x, dims="week")
    m.observe("y", dist.Normal(mu, sigma), [5.0, 4.0, 3.0], dims="week")
    return m


@pytest.fixture
def trace():
    rng = np.random.default_rng(0)
    draws = {"beta": rng.normal(size=(2, 150, 2)), "sigma": rng.uniform(0.1, 9, (2, 150))}
    coords = {"chain": [1, 3], "part": ["level", "slope"]}
    return build_trace({"posterior": draws}, {"beta": ["part"]}, coords)


def assert_follows(draws, law):
    assert len(np.unique(draws)) == draws.size
    assert stats.kstest(np.ravel(draws), law.cdf).pvalue > 1e-4


def test_prior_draws_follow_the_model(mode, line):
    result = tl.sample_prior_predictive(line, 400, seed=1, mode=mode)
    prior, y = result["prior"], result["prior_predictive"]["y"]
    assert y.dims == ("chain", "draw", "week") and y.shape == (1, 400, 3)
    beta = prior["beta"].values
    assert_follows(beta - [5, -1], stats.norm(0, 2))
    assert_follows(prior["sigma"].values, stats.halfnorm(0, 3))
    assert_close(prior["mu"].values, beta[..., :1] + beta[..., 1:] * np.arange(3), atol=1e-12)
    assert_follows(((y - prior["mu"]) / prior["sigma"]).values, stats.norm())
    assert_close(result["observed_data"]["y"].values, [5, 4, 3])
    assert_close(result["constant_data"]["x"].values, [0, 1, 2])


def test_predictions_for_new_weeks(mode, line, trace):
    line.set_data({"x": [10.0, 11.0]}, coords={"week": [7, 8]})
    result = tl.sample_posterior_predictive(line, trace, 2, var_names=["y", "mu"], mode=mode)
    predicted, posterior = result["posterior_predictive"], trace["posterior"]
    assert (list(predicted["week"]), list(predicted["chain"])) == ([7, 8], [1, 3])
    beta = posterior["beta"].values
    assert_close(predicted["mu"].values, beta[..., :1] + beta[..., 1:] * [10, 11], atol=1e-12)
    assert_follows(((predicted["y"] - predicted["mu"]) / posterior["sigma"]).values, stats.norm())
    with pytest.raises(KeyError):
        result["observed_data"]


def test_a_seed_decides_the_draws_whatever_the_order_of_axes(line, trace):
    def draws(trace, seed):
        result = tl.sample_posterior_predictive(line, trace, seed, **PYTHON)
        return result["posterior_predictive"]["y"].values

    posterior = xr.Dataset(dict(trace["posterior"].data_vars))
    assert_close(draws(trace, 1), draws(posterior.transpose().isel(part=[1, 0]), 1))
    assert not np.isin(draws(trace, 1), draws(trace, 2)).any()


def test_draws_feed_later_variables_and_fill_the_observed_shape(mode):
    m = tl.Model(coords={"day": range(4)})
    state = m.param("state", dist.Bernoulli(0.5))
    visits = m.observe("visits", dist.Poisson(1 + 50 * state), [1, 2, 3, 4], dims="day")
    m.observe("sales", dist.Binomial(visits, 0.9), [0, 0, 0, 0], dims="day")
    m.observe("mix", dist.Multinomial(5, [0.2, 0.3, 0.5]), [[1, 2, 2], [5, 0, 0]])
    m.set_data({}, coords={"day": range(6)})
    result = tl.sample_prior_predictive(m, 60, seed=0, mode=mode)
    drawn, busy = result["prior_predictive"], result["prior"]["state"] == 1
    assert drawn["sales"].shape == (1, 60, 6) and drawn["sales"].dtype == "int64"
    assert (drawn["sales"] <= drawn["visits"]).all()
    assert ((drawn["sales"].min("day") > 15) == busy).all()
    assert_close(drawn["mix"].values.sum(axis=-1), np.full((1, 60, 2), 5))


def test_a_tracked_draw_is_new_each_time(line, trace):
    line.track("noise", tl.random.RandomStream(0).normal(line["sigma"]) - line["sigma"])
    result = tl.sample_posterior_predictive(line, trace, var_names="noise", **PYTHON)
    assert_follows(result["posterior_predictive"]["noise"].values, stats.norm())


def test_what_prior_draws_ignore_is_reported():
    m = tl.Model()
    m.potential("pull", -m.param("x", dist.Normal(0, 1), shape=2, transform=transforms.ordered))
    with pytest.warns(SamplingWarning, match="transform of 'x', the potential 'pull'"):
        tl.sample_prior_predictive(m, 20, seed=0, **PYTHON)


def test_only_what_is_asked_for_is_drawn(line):
    line.param("flat", dist.Flat())
    with pytest.raises(NotImplementedError, match=r"'flat'.*Flat"):
        tl.sample_prior_predictive(line, 2, **PYTHON)
    result = tl.sample_prior_predictive(line, 2, var_names="mu", **PYTHON)
    assert list(result["prior"].data_vars) == ["mu"]


def test_a_trace_that_does_not_fit_is_refused(line, trace):
    posterior = xr.Dataset(dict(trace["posterior"].data_vars))
    for given, message in [
        (posterior.drop_vars("sigma"), "no draws of the parameter 'sigma'"),
        (posterior.isel(part=[0]), r"'beta' has shape \(2,\)"),
        (posterior.isel(chain=0), "chain and draw axes"),
        (None, "Expected a trace"),
    ]:
        with pytest.raises(ValueError, match=message):
            tl.sample_posterior_predictive(line, given, **PYTHON)


def test_data_left_at_their_old_length_are_not_put_beside_predictions():
    m = tl.Model(coords={"week": range(3)})
    x, sales = (m.data(name, np.ones(3), dims="week") for name in ("x", "sales"))
    mu = m.param("mu", dist.Normal(0, 1)) * x
    m.observe("y", dist.Normal(mu, 1), sales / 2, dims="week")
    m.set_data({"x": np.ones(5)}, coords={"week": range(5)})
    posterior = build_trace({"posterior": {"mu": np.zeros((1, 4))}}, {}, {})
    predicted = tl.sample_posterior_predictive(m, posterior, seed=0)
    assert predicted["posterior_predictive"]["y"].shape == (1, 4, 5)
    assert list(predicted["constant_data"].data_vars) == ["x"]


def test_observations_are_not_given_the_labels_of_other_rows(line, trace):
    def shown(data, weeks):
        line.set_data(data, coords={"week": weeks})
        result = tl.sample_posterior_predictive(line, trace, **PYTHON)
        return "observed_data" in result

    assert not shown({"x": [7.0, 8, 9]}, [7, 8, 9])
    assert shown({"x": [0.0, 1, 2]}, [1, 2, 3])
    assert shown({"x": [7.0, 8, 9], "y": [0.0, 0, 0]}, [7, 8, 9])
    assert shown({}, ["a", "b", "c"])


def test_a_new_parameter_is_drawn_given_the_trace(line, trace):
    spread = line.param("spread", dist.HalfNormal(line["sigma"]))
    line.track("shifted", 1 + line.param("effect", dist.Normal(line["beta"][0], spread), shape=2))
    with pytest.raises(ValueError, match=r"new=\['spread'\]"):
        tl.sample_posterior_predictive(line, trace, new="effect", **PYTHON)
    result = tl.sample_posterior_predictive(line, trace, 1, new=["effect", "spread"], **PYTHON)
    drawn, posterior = result["posterior_predictive"], trace["posterior"]
    assert set(drawn.data_vars) == {"effect", "spread", "y"}
    assert_follows((drawn["spread"] / posterior["sigma"]).values, stats.halfnorm())
    scores = (drawn["effect"] - posterior["beta"].sel(part="level")) / drawn["spread"]
    assert_follows(scores.values, stats.norm())


def test_the_seed_decides_tracked_draws(mode, line, trace):
    srng = tl.random.RandomStream(0)
    line.track("noise", tl.tensor.stack([srng.normal(), srng.normal()]))
    results = (
        tl.sample_posterior_predictive(line, trace, seed, var_names="noise", mode=mode)
        for seed in (1, 1, 2)
    )
    first, again, other = (result["posterior_predictive"]["noise"].values for result in results)
    assert_close(first, again)
    assert_follows(np.stack([first, other]), stats.norm())


def test_extracted_draws_count_as_one_chain(line, trace):
    some = az.extract(trace, num_samples=20)
    result = tl.sample_posterior_predictive(line, some, var_names="mu", **PYTHON)
    level = some["beta"].sel(part="level").values
    assert_close(result["posterior_predictive"]["mu"].values[0, :, 0], level)


def test_log_likelihood_after_sampling(mode, line, trace):
    line.observe("z", dist.Normal(line["y"], 1), [4.0, 4.0, 4.0], dims="week")
    trace["log_likelihood"] = compute_log_likelihood(line, trace, mode=mode)["log_likelihood"]
    beta, sigma = (trace["posterior"][name].values for name in ("beta", "sigma"))
    law = stats.norm(beta[..., :1] + beta[..., 1:] * np.arange(3), sigma[..., None])
    assert trace["log_likelihood"]["y"].dims == ("chain", "draw", "week")
    assert_close(trace["log_likelihood"]["y"].values, law.logpdf([5, 4, 3]))
    assert_close(trace["log_likelihood"]["z"].values[1, 7], stats.norm.logpdf([1, 0, 1]))


def test_an_error_names_the_variable(line, trace):
    line.observe("k", dist.Poisson(tl.tensor.exp(100 * line["sigma"])), [1, 2])
    with pytest.raises(ValueError, match=r"(?s)In 'k'.*priors"):
        tl.sample_prior_predictive(line, seed=1, **PYTHON)
    line.track("scaled", line["mu"] * np.ones(3))
    line.set_data({"x": [1.0, 2.0]}, coords={"week": [4, 5]})
    with pytest.raises(ValueError, match=r"(?s)In 'scaled'.*Model.data"):
        tl.sample_posterior_predictive(line, trace, var_names=["y", "scaled"], **PYTHON)


@pytest.mark.filterwarnings("ignore::tensorlib.sampling.SamplingWarning")
def test_one_seed_gives_each_function_its_own_draws():
    m = tl.Model()
    m.observe("y", dist.Normal(m.param("mu", dist.Normal()), 1), 0.0)
    m.track("noise", tl.random.RandomStream(0).normal())
    prior = tl.sample_prior_predictive(m, 400, seed=3)["prior"]
    fitted = tl.sample(m, 400, 50, 1, seed=3, progressbar=False)["posterior"]
    predicted = tl.sample_posterior_predictive(m, prior, 3, var_names=["y", "noise"])
    predicted = predicted["posterior_predictive"]
    noises = [prior["mu"], predicted["y"] - prior["mu"]]
    noises += [each["noise"] for each in (prior, fitted, predicted)]
    assert_close(np.corrcoef([x.values.ravel() for x in noises]), np.eye(5), atol=0.2)


def test_log_likelihood_of_vectors_has_the_dims_of_the_rows(line, trace):
    seen = np.arange(6.0).reshape(3, 2)
    line.observe("pairs", dist.MvNormal(line["beta"], np.eye(2)), seen, dims=("week", "part"))
    line.observe("one", dist.MvNormal(line["beta"], np.eye(2)), seen[0], dims="part")
    terms = compute_log_likelihood(line, trace, **PYTHON)["log_likelihood"]
    expected = stats.norm(trace["posterior"]["beta"].values[0, 0]).logpdf(seen).sum(-1)
    assert terms["pairs"].dims == ("chain", "draw", "week")
    assert_close(terms["pairs"].values[0, 0], expected)
    assert_close(terms["one"].values[0, 0], expected[0])


def test_calls_may_be_written_as_for_pymc(line, trace):
    ours = tl.sample_posterior_predictive(line, trace, 1, **PYTHON)["posterior_predictive"]
    theirs = tl.sample_posterior_predictive(trace, line, random_seed=1, **PYTHON)
    assert theirs["posterior_predictive"].equals(ours)
    assert tl.sample_prior_predictive(samples=3, model=line, **PYTHON)["prior"].sizes["draw"] == 3
    assert "y" in compute_log_likelihood(trace, model=line, **PYTHON)["log_likelihood"]
    for name, advice in [("predictions", "posterior_predictive"), ("extend_inferencedata", "copy")]:
        with pytest.raises(TypeError, match=advice):
            tl.sample_posterior_predictive(trace, model=line, **{name: True})
