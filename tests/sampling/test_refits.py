"""`until_ess` and `warm_start`, against ArviZ's diagnostics and a conjugate posterior."""

import arviz as az
import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.sampling import SamplingWarning

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3)) @ [[1, 0.9, 0], [0, 0.3, 0], [0, 0, 5]]
Y = X @ [1.0, -2.0, 0.5] + RNG.normal(size=60)


def regression(rows=60):
    m = tl.Model()
    b = m.param("b", dist.Normal(0, 100), shape=3)
    m.param("rate", dist.Gamma(5, 2))
    m.observe("y", dist.Normal(pt.dot(m.data("x", X[:rows]), b), 1), Y[:rows])
    return m


def fit(model, **options):
    return tl.sample(model, **{"seed": 1, "progressbar": False} | options)


def check_posterior(trace, x, y):
    covariance = np.linalg.inv(x.T @ x + np.eye(3) / 100**2)
    draws = trace["posterior"]["b"].values.reshape(-1, 3) - covariance @ x.T @ y
    white = np.linalg.solve(np.linalg.cholesky(covariance), draws.T)
    np.testing.assert_allclose(white.mean(axis=1), 0, 0, 0.1)
    np.testing.assert_allclose(np.cov(white), np.eye(3), 0, 0.15)


def test_a_run_stops_once_it_has_enough(tmp_path):
    trace = fit(regression(), draws=5000, tune=300, until_ess=1500)
    posterior = trace["posterior"].to_dataset() if hasattr(trace, "children") else trace.posterior
    assert 100 < posterior.sizes["draw"] < 1200
    for method in {"method": "bulk"}, {"method": "tail", "prob": (0.05, 0.95)}:
        assert min(float(x.min()) for x in az.ess(posterior, **method).values()) >= 1500
    assert max(float(x.max()) for x in az.rhat(posterior).values()) <= 1.01

    stored = {"draws": 5000, "tune": 300, "store": tmp_path / "run", "cores": 1}
    fit(regression(), until_ess=500, **stored)
    fit(regression(), until_ess=3000, **stored)
    again = fit(regression(), until_ess=1500, **stored)
    np.testing.assert_array_equal(again["posterior"]["b"], posterior["b"])


def test_running_out_of_draws_warns():
    with pytest.warns(SamplingWarning, match=r"draws=150 .* until_ess=5000 .*'rate' has \d+ and"):
        trace = fit(regression(), draws=150, tune=200, until_ess=5000)
    assert trace["posterior"].sizes["draw"] == 150


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"until_ess": "400"}, "must be a number"),
        ({"until_ess": 0}, "must be positive"),
        ({"until_ess": 400, "var_names": ["b"]}, r"leaves out \['rate'\]"),
        ({"warm_start": {}}, "warm_start.*Expected a trace"),
        ({"warm_start": {}, "initvals": {"rate": 1}}, "give one"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(regression(), **options)


@pytest.fixture(scope="module")
def earlier():
    return fit(regression(50), draws=300, tune=300)


@pytest.mark.parametrize("mode", ["NUMBA", "JAX"])
def test_a_few_more_rows_need_a_short_warm_up(earlier, mode):
    trace = fit(regression(), warm_start=earlier, chains=5, mode=mode)
    assert trace["posterior"].attrs["tuning_steps"] == 100
    assert trace["sample_stats"]["n_steps"].mean() < 8
    check_posterior(trace, X, Y)


@pytest.mark.parametrize(("stretch", "shift"), [(1, 500), (100, 0), (0.01, 0)])
def test_a_posterior_that_has_moved_gets_the_whole_warm_up(earlier, stretch, shift):
    m, x, y = regression(), stretch * X, Y + shift * X[:, 2]
    m.set_data({"x": x, "y": y})
    trace = fit(m, warm_start=earlier)
    assert trace["posterior"].attrs["tuning_steps"] == 1000
    check_posterior(trace, x, y)


def test_a_whitened_hierarchy_starts_warm():
    def counts(rows):
        m, y = tl.Model(), np.random.default_rng(1).poisson(np.arange(200) % 10 + 1)
        a = m.param("a", dist.Normal(1, m.param("s", dist.HalfNormal(1))), shape=10)
        m.observe("y", dist.Poisson(a[m.data("g", np.arange(rows) % 10)].exp()), y[:rows])
        return m

    warm, cold = fit(counts(200), warm_start=fit(counts(180), draws=200)), fit(counts(200))
    assert warm["posterior"].attrs["tuning_steps"] == 100
    for name in "as":
        ours, theirs = (t["posterior"][name].values for t in (warm, cold))
        assert (abs(ours.mean((0, 1)) - theirs.mean((0, 1))) < 0.12 * theirs.std((0, 1))).all()


def test_a_trace_of_other_parameters(earlier):
    m = tl.Model()
    m.param("b", dist.Normal(), shape=4)
    with pytest.warns(SamplingWarning, match=r"not used.*shape \(4,\)"):
        fit(m, draws=20, tune=20, chains=1, warm_start=earlier)
    m.param("c", dist.Normal())
    with pytest.raises(ValueError, match=r"no draws of \['c'\]"):
        fit(m, warm_start=earlier)
