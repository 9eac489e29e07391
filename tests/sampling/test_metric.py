import numpy as np
import pytest

import tensorlib as tl
from tensorlib import distributions as dist
from tensorlib.sampling.nuts.adaptation import WindowAdaptation
from tensorlib.sampling.nuts.metric import (
    Metric,
    diagonal_metric,
    low_rank_metric,
    truncate,
    widen_slowest,
)
from tensorlib.sampling.nuts.warmup import Warmup
from tensorlib.sampling.settings import Settings


def covariance_of(metric):
    inner = metric.directions.T * (metric.variances - 1) @ metric.directions
    return np.outer(metric.scale, metric.scale) * (np.eye(metric.scale.size) + inner)


def normal_draws(covariance, count):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((count, len(covariance))) @ np.linalg.cholesky(covariance).T
    return x, -np.linalg.solve(covariance, x.T).T


def test_three_draws_give_the_scales_of_an_independent_normal():
    scale = np.array([1e-6, 1.0, 1e8])
    x, g = normal_draws(np.diag(scale**2), 3)
    np.testing.assert_allclose(diagonal_metric(x, g, Metric.diagonal(np.ones(3))).scale, scale)


def test_one_slow_coordinate_among_many_gets_its_own_spread_as_its_scale():
    noise = np.random.default_rng(0).normal(size=(401, 2000))
    positions = 0.96 * noise[1:] - 0.28 * noise[:-1]  # Successive draws of NUTS are antithetic.
    gradients = -positions * np.r_[3, np.ones(1999)]  # As steep as if it were a third as wide.
    before = diagonal_metric(positions, gradients, Metric.diagonal(np.ones(2000)))
    after = widen_slowest(before, positions, gradients)
    np.testing.assert_allclose(before.scale[0], 3**-0.5)
    np.testing.assert_allclose(after.scale, 1, 0.15)


@pytest.mark.parametrize("is_correlated", [False, True])
def test_warm_up_rests_only_when_it_has_nothing_to_learn(is_correlated):
    m, widths = tl.Model(), np.geomspace(0.1, 10, 2000)
    x = m.param("x", dist.Normal(0, widths))
    if is_correlated:
        m.potential("sum", -0.5 * (x / widths).sum() ** 2)
    trace = tl.sample(m, 300, chains=1, seed=1, keep_warmup=True, progressbar=False)
    steps = trace["warmup_sample_stats"]["n_steps"].values[0]
    assert (steps[400:850] == 1).all() != is_correlated
    assert steps[850:].mean() > 7
    assert abs((trace["posterior"]["x"].values / widths).var() - 1) < 0.02


def test_a_stuck_chain_keeps_its_scales():
    still, previous = np.ones((20, 3)), Metric.diagonal(np.array([1.0, 2.0, 3.0]))
    metric = low_rank_metric(still, still, diagonal_metric(still, still, previous), 3)
    np.testing.assert_array_equal(covariance_of(metric), np.diag([1, 4, 9]))


def test_directions_are_found_with_fewer_draws_than_dimensions():
    directions = np.linalg.qr(np.random.default_rng(1).standard_normal((300, 3)))[0].T
    truth = Metric(np.ones(300), directions, np.array([1e-3, 400.0, 0.05]))
    x, g = normal_draws(covariance_of(truth), 40)
    metric = low_rank_metric(x, g, Metric.diagonal(truth.scale), 10)
    np.testing.assert_allclose(metric.variances, truth.variances, rtol=0.05)
    np.testing.assert_allclose(np.abs(metric.directions @ directions.T), np.eye(3), atol=0.01)


def test_full_rank_whitens_a_correlated_normal():
    root = np.random.default_rng(2).standard_normal((8, 8)) * np.geomspace(0.01, 10, 8)
    x, g = normal_draws(root @ root.T, 2000)
    metric = low_rank_metric(x, g, diagonal_metric(x, g, Metric.diagonal(np.ones(8))), 8)
    left = np.linalg.eigvals(np.linalg.solve(covariance_of(metric), root @ root.T)).real
    assert 0.7 < left.min() < left.max() < 1.4


@pytest.mark.parametrize(("direction_cost", "rank"), [(0.0, 4), (0.3, 2), (100.0, 0)])
def test_only_directions_that_pay_are_kept(direction_cost, rank):
    metric = Metric(np.ones(100), np.eye(100)[:4], np.array([1e-3, 50.0, 1.3, 0.8]))
    assert truncate(metric, 10**6, 1.0, direction_cost).rank == rank


@pytest.mark.parametrize("tune", [0, 1, 11, 12, 100, 1000])
def test_the_schedule_stops_at_the_end_of_warm_up(tune):
    warmup = Warmup(Settings(5, tune, 1, 1, 10, 0.8, "auto", None, False), 3, 1.0)
    stops = [0]
    while stops[-1] < tune + 5:
        stops.append(warmup.next_stop(stops[-1]))
    assert stops[-2:] == [tune, tune + 5]
    assert warmup.limits(tune).max_depth == 10


def test_a_large_model_is_tuned_from_a_short_history(
    quick, assert_same_draws, on_transitions, monkeypatch
):
    """The budget is made small, so that 50 parameters keep every fifth draw, as 20,000 do."""
    monkeypatch.setattr("tensorlib.sampling.nuts.warmup._HISTORY_ELEMENTS", 5200)
    m, scale = tl.Model(), np.geomspace(0.01, 100, 50)
    m.param("x", dist.Logistic(0, scale), shape=50)
    density, rows, remember = m.compile(), [], WindowAdaptation._remember

    def counted(*arguments):
        state = remember(*arguments)
        rows.append(state.history.shape[1] + state.recent.shape[1])
        return state

    expected = quick(density, tune=1000)
    assert expected["sample_stats"]["n_steps"].mean() < 16
    monkeypatch.setattr(WindowAdaptation, "_remember", counted)
    on_transitions(lambda cursor: None)
    assert_same_draws(quick(density, tune=1000), expected)
    assert 100 <= max(rows) < 130
    assert rows[-1] == 0


def test_correlated_pairs_are_found_among_more_dimensions_than_draws():
    """The other coordinates are logistic, so that their draws and gradients do not cancel."""
    pairs = np.kron(np.eye(10), [[1, 0.93], [0.93, 1]])
    (x, g), others = normal_draws(pairs, 200), np.random.default_rng(1).logistic(size=(200, 580))
    warmup = Warmup(Settings(5, 1000, 1, 1, 10, 0.8, "auto", None, False), 600, 1e6)
    first = Metric.diagonal(np.ones(600))
    metric = warmup.estimate(np.c_[x, others], np.c_[g, -np.tanh(others / 2)], first).metric
    left = np.linalg.eigvals(np.linalg.solve(covariance_of(metric)[:20, :20], pairs)).real
    assert left.max() / left.min() < 4  # It is 28 with scales alone.
