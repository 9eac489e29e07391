"""The example's language derives the right density from a generative graph, and samples it."""

import importlib

import numpy as np
import pytest
from scipy import stats

import tensorlib as tl
from tensorlib.random import RandomStream
from tests.support import assert_close


@pytest.fixture
def ppl(monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath / "examples")
    return importlib.import_module("tiny_ppl")


def test_the_log_density_is_scipys(ppl, mode):
    stream, counts = RandomStream(1), np.array([0, 3, 1])
    spread = stream.gen(ppl.half_student_t, 3, 2, name="spread")
    rates = stream.exponential(spread, size=3, name="rates")
    observed = {stream.poisson(2 * rates): counts, stream.normal(spread, 3): 0.5}
    logp, inputs, _ = ppl.joint_log_density(observed)
    a, b = 0.3, np.array([-1.0, 0.2, 0.7])
    expected = np.log(2) + stats.t(3, 0, 2).logpdf(np.exp(a)) + a
    expected += (stats.expon(0, np.exp(a)).logpdf(np.exp(b)) + b).sum()
    expected += stats.poisson(2 * np.exp(b)).logpmf(counts).sum()
    expected += stats.norm(np.exp(a), 3).logpdf(0.5)
    assert_close(tl.function(inputs, logp, mode)(a, b), expected)


def test_eight_schools_has_the_posterior_that_quadrature_gives(ppl):
    mu, tau = np.meshgrid(np.linspace(-25, 30, 221), np.arange(0.05, 60, 0.1))
    spread = np.hypot(tau[..., None], ppl.ERRORS)
    weights = stats.norm(mu[..., None], spread).pdf(ppl.EFFECTS).prod(-1)
    weights *= stats.norm(0, 5).pdf(mu) * stats.t(4, 0, 5).pdf(tau)
    first = mu + (ppl.EFFECTS[0] - mu) * (tau / spread[..., 0]) ** 2

    y, tracked = ppl.eight_schools(seed=1)
    found = ppl.sample_posterior({y: ppl.EFFECTS}, tracked, seed=1)
    means = [found["mu"].mean(), found["tau"].mean(), found["theta"][:, 0].mean()]
    assert_close(means, [np.average(x, weights=weights) for x in (mu, tau, first)], atol=0.35)

    prior = ppl.sample_prior(tracked, 500)["tau"]
    assert stats.kstest(prior, lambda x: 2 * stats.t(4, 0, 5).cdf(x) - 1).pvalue > 1e-3
