"""Other people's methods of inference, with "TENSORLIB" as PyTensor's default mode."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import linalg, stats

from tensorlib.bridge.linker import register_mode
from tests.support import assert_close

pytestmark = pytest.mark.filterwarnings("error:tensorlib has no translation")

QUIET = {"progressbar": False, "random_seed": 0}

# A regression with standard normal priors and noise, whose posterior is normal.
_rng = np.random.default_rng(0)
X = _rng.normal(size=(60, 2))
Y = _rng.normal(X @ [1.0, -0.5])
COVARIANCE = np.linalg.inv(X.T @ X + np.eye(2))
MEAN, SD = COVARIANCE @ X.T @ Y, np.sqrt(COVARIANCE.diagonal())


@pytest.fixture(autouse=True)
def default_mode():
    register_mode()
    with pytensor.config.change_flags(mode="TENSORLIB"):
        yield


def regression(batch_size=None):
    with pm.Model() as model:
        x, y = pm.Minibatch(X, Y, batch_size=batch_size) if batch_size else (X, Y)
        mu = pt.dot(x, pm.Normal("b", shape=2))
        pm.Normal("y", mu, observed=y, total_size=len(Y) if batch_size else None)
    return model


def assert_posterior(trace, tolerance):
    """The error in the mean and the spread is within `tolerance` standard deviations."""
    draws = trace["posterior"]["b"].values.reshape(-1, 2)
    assert_close((draws.mean(0) - MEAN) / SD, [0, 0], atol=tolerance)
    assert_close(draws.std(0) / SD, [1, 1], atol=tolerance)


@pytest.mark.parametrize(("method", "batch_size"), [("advi", 20), ("fullrank_advi", None)])
def test_variational_inference(method, batch_size):
    with regression(batch_size):
        steps = pm.adam(learning_rate=0.002)
        fitted = pm.fit(8000, method, obj_optimizer=steps, **QUIET)
        assert_posterior(fitted.sample(1000, random_seed=0), 0.3)


def test_sequential_monte_carlo_finds_the_evidence():
    with regression():
        trace = pm.sample_smc(1000, chains=2, cores=1, compute_convergence_checks=False, **QUIET)
    assert_posterior(trace, 0.15)
    estimates = np.hstack(trace["sample_stats"]["log_marginal_likelihood"].values.ravel())
    evidence = stats.multivariate_normal(cov=X @ X.T + np.eye(len(Y))).logpdf(Y)
    assert_close(np.nanmean(estimates.astype(float)), evidence, atol=0.3)


def test_the_mode_and_the_curvature_of_a_posterior():
    with regression():
        found = pm.find_MAP(progressbar=False)
        assert_close(found["b"], MEAN, atol=1e-4)
        assert_close(pm.find_hessian(found, negate_output=False), -np.linalg.inv(COVARIANCE))
    with pm.Model():
        pm.Poisson("counts", pm.Gamma("rate", 3, 2), observed=[4, 0, 7])
        assert_close(pm.find_MAP(progressbar=False)["rate"], (3 + 11 - 1) / (2 + 3), rtol=1e-4)


def test_pathfinder():
    extras = pytest.importorskip("pymc_extras")
    with regression():
        assert_posterior(extras.fit_pathfinder(num_paths=2, parallel=False, **QUIET), 0.2)


def test_the_laplace_approximation():
    extras = pytest.importorskip("pymc_extras")
    with regression():
        trace = extras.fit_laplace("trust-ncg", draws=2000, **QUIET)
    assert_close(trace["fit"]["mean_vector"].values, MEAN, atol=1e-5)
    assert_close(trace["fit"]["covariance_matrix"].values, COVARIANCE, rtol=1e-6)
    assert_posterior(trace, 0.1)


@pytest.mark.filterwarnings("ignore:No time index")
def test_a_state_space_model_has_the_density_of_its_autoregression():
    statespace = pytest.importorskip("pymc_extras.statespace")
    series = statespace.BayesianSARIMAX(order=(1, 0, 0), verbose=False)
    with pm.Model(coords=series.coords) as model:
        pm.Flat("ar_params", dims="lag_ar")
        pm.Flat("sigma_state")
        series.build_statespace_graph(Y[:, None])

    def exact(rate, scale):
        covariance = linalg.toeplitz(rate ** np.arange(len(Y))) * scale**2 / (1 - rate**2)
        return stats.multivariate_normal(cov=covariance).logpdf(Y)

    at = model.logp_dlogp_function(ravel_inputs=True)
    at.set_extra_values({})
    logp, slopes = at(np.array([0.6, 1.3]))
    assert_close(logp, exact(0.6, 1.3), rtol=1e-6)
    differences = [exact(0.6 + a, 1.3 + b) - exact(0.6 - a, 1.3 - b) for a, b in 1e-5 * np.eye(2)]
    assert_close(slopes, np.array(differences) / 2e-5, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:tensorlib has no translation of the op BART")
def test_regression_trees_find_a_step():
    bart = pytest.importorskip("pymc_bart")
    x = np.linspace(-1, 1, 80)[:, None]
    y = np.random.default_rng(0).normal(2.0 * (x[:, 0] > 0), 0.2)
    with pm.Model():
        pm.Normal("y", bart.BART("mu", x, y, m=10), pm.HalfNormal("sigma"), observed=y)
        trace = pm.sample(100, tune=200, chains=1, compute_convergence_checks=False, **QUIET)
        predicted = pm.sample_posterior_predictive(trace, **QUIET)["posterior_predictive"]["y"]
    for draws in (trace["posterior"]["mu"].values, predicted.values):
        assert_close([draws[..., :35].mean(), draws[..., 45:].mean()], [0, 2], atol=0.15)
    assert 0.1 < trace["posterior"]["sigma"].mean() < 0.35
