"""Parameters that are added to curves, against closed forms and numerical Jacobians."""

import numpy as np
import pytest
from scipy import stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.sampling.planning import choose_target
from tests.support import assert_close, central_differences


@pytest.mark.parametrize("is_centred", [True, False])
def test_log_normal_slopes_are_whitened_with_their_intercepts(is_centred):
    rng = np.random.default_rng(1)
    spend = 5 + rng.random((6, 50))  # So that a slope and its intercept are all but collinear.
    y = 1 + rng.lognormal(0, 0.3, (6, 1)) * spend + rng.normal(0, 0.002, spend.shape)
    m = tl.Model()
    s, a = m.param("s", dist.HalfNormal(1)), m.param("a", dist.Normal(0, 3), shape=6)
    b = m.param("b", dist.Normal(0, s if is_centred else 1), shape=6)
    slopes = (b if is_centred else s * b).exp()
    m.observe("y", dist.Normal(a[:, None] + slopes[:, None] * spend, 0.002), y)

    target = choose_target(m, "FAST_COMPILE", True)
    position = np.r_[-1.0, 0.3 * rng.normal(size=12)]
    logp, gradient = target.density.value_and_grad(position)
    assert_close(gradient[1:], -position[1:], 0, 0.3)
    moves = 1e-3 * np.eye(13)
    columns = [target.to_model(position + h) - target.to_model(position - h) for h in moves]
    as_written = m.compile("FAST_COMPILE").value_and_grad(target.to_model(position))[0]
    assert_close(logp, as_written + np.linalg.slogdet(np.array(columns) / 2e-3)[1], 0, 1e-4)


@pytest.mark.parametrize("is_pooled", [True, False])
def test_an_intercept_follows_the_curves_wherever_they_go(is_pooled, mode):
    rng = np.random.default_rng(2)
    spend, y = 1 + rng.random((4, 30)), 2 + rng.normal(0, 0.1, (4, 30))
    m = tl.Model()
    s, rate = m.param("s", dist.HalfNormal(1)), m.param("rate", dist.Gamma(3, 1))
    b = m.param("b", dist.LogNormal(0, s), shape=4)
    a = m.param("a", dist.Normal(0, s if is_pooled else 3), shape=4)
    m.observe("y", dist.Normal(a[:, None] + b[:, None] * pt.tanh(rate * spend), 0.1), y)
    target = choose_target(m, mode, True)

    for position in rng.normal(size=(3, 10)):
        point, u = target.to_model(position), position[6:]
        curves = np.exp(point[2:6, None]) * np.tanh(np.exp(point[1]) * spend)
        precision = 30 / 0.1**2 + (np.exp(point[0]) if is_pooled else 3) ** -2
        mean = (y - curves).sum(axis=1) / 0.1**2 / precision
        assert_close(point[6:], mean + u / np.sqrt(precision), 1e-9)
        assert_close(target.density.value_and_grad(position)[1][6:], -u, 1e-6)
        assert_close(target.from_model(point), position, 1e-7)


def test_a_walk_beside_a_curve_is_summed_out():
    rng = np.random.default_rng(3)
    doses, y, m = rng.random(12), rng.normal(size=12), tl.Model()
    s, rate = m.param("s", dist.HalfNormal(1)), m.param("rate", dist.Exponential(1))
    level = (s * m.param("steps", dist.Normal(), shape=12)).cumsum()
    m.observe("y", dist.Normal(level - pt.tanh(rate * doses), 0.5), y)
    density = choose_target(m, "FAST_COMPILE", True).density

    def expected(s, rate):
        covariance = s**2 * np.minimum.outer(*[np.arange(1, 13)] * 2) + 0.25 * np.eye(12)
        marginal = stats.multivariate_normal(-np.tanh(rate * doses), covariance)
        return marginal.logpdf(y) - s**2 / 2 - rate + np.log(s * rate)

    points = rng.normal(size=(3, 2))
    found = [density.value_and_grad(point)[0] for point in points]
    assert_close(np.diff(found), np.diff([expected(*np.exp(point)) for point in points]), 1e-9)


def test_effects_beside_a_curve_become_about_standard_normal_under_counts():
    rng = np.random.default_rng(4)
    doses, m = rng.random((5, 40)), tl.Model()
    y = rng.poisson(100 * np.exp(rng.normal(size=(5, 1)) + np.tanh(2 * doses)))
    s, rate = m.param("s", dist.HalfNormal(1)), m.param("rate", dist.Exponential(1))
    a = m.param("a", dist.Normal(0, s), shape=5)
    m.observe("y", dist.Poisson(100 * pt.exp(a[:, None] + pt.tanh(rate * doses))), y)
    position = np.r_[0.0, np.log(2.1), rng.normal(size=5)]
    gradient = choose_target(m, "FAST_COMPILE", True).density.value_and_grad(position)[1]
    assert_close(gradient[2:], -position[2:], 0, 0.1)


def test_rows_of_a_new_length_compile_nothing(monkeypatch):
    rng, m = np.random.default_rng(5), tl.Model()
    doses = m.data("doses", rng.random((40, 6)))
    curves = pt.tanh(doses * m.param("rate", dist.HalfNormal(), shape=6)).sum(axis=1)
    m.observe("y", dist.Normal(m.param("a", dist.Normal()) + curves, 0.5), rng.normal(size=40))
    choose_target(m, "NUMBA", True)
    m.set_data({"doses": rng.random((47, 6)), "y": rng.normal(size=47)})
    monkeypatch.setattr("tensorlib.link.numba.NumbaExecutable.compile", None)
    assert choose_target(m, "NUMBA", True).is_marginal


def test_large_curves_are_computed_again_for_the_gradient(monkeypatch, mode):
    rng, m = np.random.default_rng(6), tl.Model()
    spend, y = rng.random((4, 30)), rng.normal(size=(4, 30))
    b = m.param("b", dist.LogNormal(0, m.param("s", dist.HalfNormal(1))), shape=4)
    curves = b[:, None] * pt.tanh(m.param("rate", dist.Gamma(3, 1)) * spend)
    m.observe("y", dist.Normal(m.param("a", dist.Normal(), shape=4)[:, None] + curves, 0.5), y)
    stored, position = choose_target(m, "FAST_COMPILE", True).density, rng.normal(size=10)
    monkeypatch.setattr("tensorlib.coordinates.recompute._LARGE", 100)
    density = choose_target(m, mode, True).density

    logp, gradient = density.value_and_grad(position)
    assert density.work > stored.work
    assert_close(logp, stored.value_and_grad(position)[0], 1e-6)
    slopes = central_differences(lambda x: density.value_and_grad(x)[0], [position], 0)
    assert_close(gradient, slopes, 1e-5, 1e-5)
