"""Sampling models that solve differential equations."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.integrate import odeint
from tests.support import assert_close

TIMES = np.array([0.5, 1.0, 2.0])
SETTINGS = {"draws": 500, "tune": 300, "chains": 2, "seed": 1, "progressbar": False}


def test_a_hierarchical_model_has_the_posterior_of_its_closed_form(tmp_path):
    """The state rises as `inflow * (1 - exp(-t))`, so the posterior is Gaussian."""
    curve = -np.expm1(-TIMES)
    y = np.outer(curve, [0.5, 1, 2, 3]) + np.random.default_rng(0).normal(0, 0.5, (3, 4))
    m = tl.Model()
    inflow = m.param("inflow", dist.Normal(m.param("mean", dist.Normal(0, 2)), 1), shape=4)
    level = m.track("level", odeint(lambda t, x: inflow - x, np.zeros(4), TIMES))
    m.observe("y", dist.Normal(level, 0.5), y)
    trace = tl.sample(m, **SETTINGS)

    covariance = np.linalg.inv(np.linalg.inv(4 + np.eye(4)) + 4 * (curve @ curve) * np.eye(4))
    draws = trace["posterior"]["inflow"].values
    assert_close(draws.mean((0, 1)), covariance @ (4 * curve @ y), atol=0.06)
    assert_close(draws.std((0, 1)), np.sqrt(covariance.diagonal()), 0.1)
    assert_close(trace["posterior"]["level"], draws[:, :, None] * curve[:, None], 1e-5, 1e-7)

    brief = SETTINGS | {"reparameterize": False, "draws": 200}
    with ThreadPoolExecutor(2) as pool:
        stored = tl.sample(
            pickle.loads(pickle.dumps(m)), store=tmp_path / "run", executor=pool, **brief
        )
    assert_close(stored["posterior"]["inflow"], tl.sample(m, **brief)["posterior"]["inflow"], 0)


def test_a_sampler_keeps_out_of_where_the_solution_blows_up():
    """The solution is `1 / (1 - k * t)`, which reaches time 1 only if `k` is below 1."""
    m = tl.Model()
    k = m.param("k", dist.Normal(0, 1))
    m.potential("flat", pt.minimum(odeint(lambda t, y: k * y**2, 1, [1])[0], 0))
    with pytest.warns(UserWarning, match="not finite a short way off in 'k'"):
        draws = tl.sample(m, **SETTINGS)["posterior"]["k"]
    assert draws.max() < 1
    assert abs(draws.mean() - stats.truncnorm(-np.inf, 1).mean()) < 0.2
