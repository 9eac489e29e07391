"""The sampler's coordinates are exact, against closed forms, quadrature and calibration."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from scipy import integrate, special, stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.coordinates import sparsity
from tensorlib.distributions import transforms
from tensorlib.sampling import SamplingWarning, plan, planning
from tensorlib.sampling.planning import choose_target
from tests.coordinates import blocks
from tests.coordinates.blocks import BLOCKS, N, Y, build
from tests.support import assert_close

each_block = pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.__name__)
COUNTS = np.random.default_rng(1).poisson(30 * np.exp(Y))
SCORES, ERRORS = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])


def counts(mean):
    return dist.Poisson(30 * pt.exp(mean)), COUNTS


def fit(model, draws=1000, chains=2, seed=1, **options):
    return tl.sample(model, draws, 300, chains, seed=seed, progressbar=False, **options)


def schools():
    m = tl.Model()
    mu, tau = m.param("mu", dist.Normal(0, 5)), m.param("tau", dist.HalfCauchy(5))
    m.observe("y", dist.Normal(m.param("theta", dist.Normal(mu, tau), shape=8), ERRORS), SCORES)
    return m


@each_block
def test_a_linear_gaussian_model_is_summed_out_to_its_closed_form(block):
    target = choose_target(build(block), "FAST_COMPILE", True)
    # The check that values sum to zero might rule some out, so those are only whitened.
    u = np.zeros(3 if block is blocks.zero_sum else 0)

    def expected(s):
        likelihood = stats.multivariate_normal(cov=BLOCKS[block](s) + 0.25 * np.eye(N)).logpdf(Y)
        return likelihood + stats.halfnorm.logpdf(s) + np.log(s)

    scales = [0.003, 0.4, 2.5]
    found = [target.density.value_and_grad([np.log(s), *u])[0] for s in scales]
    assert_close(np.diff(found), np.diff([expected(s) for s in scales]), 1e-8)


@each_block
def test_a_block_under_counts_becomes_about_standard_normal(block):
    target = choose_target(build(block, counts), "FAST_COMPILE", True)
    position = np.r_[0.0, 0.5 * np.random.default_rng(0).normal(size=target.density.ndim - 1)]
    assert_close(target.density.value_and_grad(position)[1][1:], -position[1:], 0, 0.5)


def test_what_is_summed_out_is_drawn_from_its_conditional(mode):
    trace = fit(build(blocks.walk), 400, 1, mode=mode, log_likelihood=True)
    s, h = (trace["posterior"][name].values[0] for name in ("s", "h"))
    priors = np.array([BLOCKS[blocks.walk](each) for each in s])
    factors = np.linalg.cholesky(np.linalg.inv(priors) + 4 * np.eye(N))
    means = np.linalg.solve(factors @ factors.mT, 4 * Y)
    assert stats.kstest(np.einsum("dij,di->dj", factors, h - means).ravel(), "norm").pvalue > 0.001

    pointwise = stats.norm(h, 0.5).logpdf(Y)
    lp = stats.halfnorm.logpdf(s) + np.log(s) + pointwise.sum(axis=1)
    lp += stats.norm(0, s[:, None]).logpdf(np.diff(h, prepend=0)).sum(axis=1)
    assert_close(trace["log_likelihood"]["y"].values[0], pointwise)
    assert_close(trace["sample_stats"]["lp"].values[0], lp)


@pytest.mark.filterwarnings("ignore:R-hat")
def test_a_whitened_trace_has_the_models_own_log_density(mode):
    trace = fit(model := build(blocks.centred, counts), 20, 1, mode=mode)
    s, mu, a = (trace["posterior"][name].values[0] for name in ("s", "mu", "a"))
    lp = stats.halfnorm.logpdf(s) + np.log(s) + stats.norm(0, 2).logpdf(mu)
    lp += stats.norm(mu[:, None], s[:, None]).logpdf(a).sum(axis=1)
    lp += stats.poisson(30 * np.exp(a[:, blocks.GROUP])).logpmf(COUNTS).sum(axis=1)
    assert_close(trace["sample_stats"]["lp"].values[0], lp)
    assert plan(model, mode).coordinates == {"s": "as written", "mu": "whitened", "a": "whitened"}


def test_the_neck_of_the_centred_eight_schools_has_its_mass():
    def density(tau):
        marginal = stats.multivariate_normal(cov=25 + np.diag(tau**2 + ERRORS**2))
        return marginal.pdf(SCORES) * stats.halfcauchy(0, 5).pdf(tau) * 1e14

    expected = integrate.quad(density, 0, 0.5)[0] / integrate.quad(density, 0, 500, points=[20])[0]
    tau = fit(schools(), 10_000)["posterior"]["tau"].values
    assert abs((tau < 0.5).mean() - expected) < 0.015  # Four standard errors.


def test_the_tails_of_neals_funnel():
    m = tl.Model()
    m.param("x", dist.Normal(0, pt.exp(m.param("v", dist.Normal(0, 3)) / 2)), shape=9)
    posterior = fit(m, 10_000)["posterior"]
    assert abs((posterior["v"] < -6).mean() - stats.norm.cdf(-2)) < 0.008
    beyond = integrate.quad(
        lambda v: stats.norm(0, 3).pdf(v) * special.ndtr(-10 / np.exp(v / 2)), -20, 30
    )
    assert abs((posterior["x"] > 10).mean() - beyond[0]) < 0.006


def test_a_long_series_is_whitened_even_at_a_fixed_scale():
    m = tl.Model()
    h = m.param("h", dist.GaussianRandomWalk(0, 0.01, init_dist=dist.Normal()), shape=100)
    m.observe("y", dist.Normal(h, 1), np.zeros(100))
    position = np.linspace(-1, 1, 100)
    gradient = choose_target(m, "FAST_COMPILE", True).density.value_and_grad(position)[1]
    assert_close(gradient, -position, 1e-6)


def test_a_gaussian_log_precision_is_a_scale_and_not_latent():
    m = tl.Model()
    v, x = m.param("v", dist.Normal()), m.param("x", dist.Flat(), shape=5)
    m.potential("prior", 2.5 * v - 0.5 * pt.exp(v) * (x**2).sum())
    assert plan(m, "FAST_COMPILE").coordinates == {"v": "as written", "x": "summed out"}


@pytest.mark.parametrize(
    ("prior", "how"),
    [
        (dist.Laplace(0, 1), "whitened"),
        (dist.Cauchy(0, 1), "whitened"),
        (dist.Uniform(-9, 9), "as written"),
    ],
    ids=str,
)
def test_effects_with_other_priors_stay_in_place_as_their_scale_vanishes(prior, how):
    m = tl.Model()
    s, z = m.param("s", dist.HalfNormal(1)), m.param("z", prior, shape=4, transform=None)
    m.observe("y", dist.Normal(s * z[blocks.GROUP], 0.3), 4 * Y)
    assert plan(m).coordinates["z"] == how
    target = choose_target(m, "NUMBA", True)
    for log_scale in -30, -8, -4:
        assert abs(target.to_model(np.r_[log_scale, np.ones(4)])[1:]).max() < 30


def test_the_neck_of_a_hierarchy_of_laplace_effects_has_its_mass():
    def density(s):
        z = np.linspace(-12, 12, 4801)[:, None]
        each = stats.laplace.pdf(z) * stats.norm(s * z, 1).pdf(Y[:5])
        return np.trapezoid(each, z, axis=0).prod() * stats.halfnorm.pdf(s)

    m = tl.Model()
    s = m.param("s", dist.HalfNormal(1))
    m.observe("y", dist.Normal(s * m.param("z", dist.Laplace(0, 1), shape=5), 1), Y[:5])
    expected = integrate.quad(density, 0, 0.05)[0] / integrate.quad(density, 0, 6)[0]
    assert abs((fit(m, 10_000)["posterior"]["s"] < 0.05).mean() - expected) < 0.02


def test_blocks_that_multiply_each_other_stay_as_written():
    m = tl.Model()
    s = m.param("s", dist.HalfNormal(1), shape=2)
    a, b = m.param("a", dist.Normal(0, s[0]), shape=4), m.param("b", dist.Normal(1, s[1]), shape=3)
    m.observe("y", dist.Normal(a[blocks.GROUP] * b[blocks.OTHER], 1), Y)
    assert set(plan(m, "FAST_COMPILE").coordinates.values()) == {"as written"}


def test_the_mean_of_effects_that_are_not_latent_is_left_alone():
    m = tl.Model()
    centre, scale = m.param("centre", dist.Normal()), m.param("scale", dist.HalfNormal())
    m.param(
        "effects",
        dist.Normal(centre, scale),
        shape=3,
        transform=transforms.ordered,
        initval=[0, 1, 2],
    )
    assert set(plan(m, "FAST_COMPILE").coordinates.values()) == {"as written"}


def test_a_scale_may_read_the_length_of_what_it_scales():
    m = tl.Model()
    s, z = m.param("s", dist.HalfNormal()), m.param("z", dist.Normal(), shape=N)
    picked = z[m.data("rows", np.arange(N))]
    m.observe("y", dist.Normal(pt.exp(s / picked.shape[0]) * picked, 0.5), Y)
    assert plan(m, "FAST_COMPILE").coordinates["z"] == "summed out"


def test_log_normal_effects_are_whitened_on_the_log_scale():
    m = tl.Model()
    rates = m.param("rate", dist.LogNormal(3, m.param("s", dist.HalfNormal(1))), shape=N)
    m.observe("y", dist.Poisson(rates), COUNTS)
    target = choose_target(m, "FAST_COMPILE", True)
    position = np.r_[0.0, np.linspace(-0.5, 0.5, N)]
    assert_close(target.density.value_and_grad(position)[1][1:], -position[1:], 0, 0.15)


@pytest.mark.parametrize(
    "restrict",
    [
        lambda m, a: m.potential("bound", pt.switch(a[0] > -50, 0, -np.inf)),
        lambda m, a: m.potential("bound", pt.switch(a[0] > -50, a[1] ** 2 / 100, -np.inf)),
        lambda m, a: m.potential("step", pt.floor(a[0] / 100 + 0.5)),
        lambda m, a: m.potential("tilt", a[0] * m["s"]),
        lambda m, a: m.observe("z", dist.Normal(pt.switch(m["s"] > 500, a[0], 0), 1), 1.0),
        lambda m, a: m.observe("z", dist.Normal(a[(m["s"] / 9).astype("int64")], 1), 1.0),
        lambda m, a: m.observe("z", dist.Normal(0, a[0] + 50), 1.0),
    ],
)
def test_a_block_that_is_only_nearly_gaussian_is_not_summed_out(restrict):
    model = build(blocks.centred)
    restrict(model, model["a"])
    assert "summed out" not in plan(model, "FAST_COMPILE").coordinates.values()


def test_a_block_is_not_summed_out_where_that_would_lose_digits():
    m = tl.Model()
    a = m.param("a", dist.Normal(m.param("mu", dist.Flat()), m.param("s", dist.HalfNormal(1))), 4)
    m.observe("y", dist.Normal(a[blocks.GROUP], 1e3), 1e11 + 1e3 * Y)
    assert plan(m, "FAST_COMPILE").coordinates["a"] == "whitened"


def test_the_linear_part_beside_curves_is_summed_out():
    rng = np.random.default_rng(0)
    x, doses, y = rng.normal(size=(40, 2)), rng.random((40, 6)), rng.normal(size=40)
    m = tl.Model()
    curves = pt.tanh(doses * m.param("rate", dist.Normal(), shape=6)).sum(axis=1)
    mean = (
        m.param("a", dist.Normal(1, 2)) + curves + pt.dot(x, m.param("b", dist.Normal(), shape=2))
    )
    m.observe("y", dist.Normal(mean, 0.5), y)
    density = choose_target(m, "NUMBA", True).density

    def expected(rate):
        marginal = stats.multivariate_normal(cov=4 + x @ x.T + 0.25 * np.eye(40))
        return marginal.logpdf(y - 1 - np.tanh(doses * rate).sum(axis=1)) - rate @ rate / 2

    points = rng.normal(size=(3, 6))
    found = [density.value_and_grad(rate)[0] for rate in points]
    assert_close(np.diff(found), np.diff([expected(rate) for rate in points]), 1e-9)
    slopes = [(expected(points[0] + h) - expected(points[0] - h)) / 2e-6 for h in 1e-6 * np.eye(6)]
    assert_close(density.value_and_grad(points[0])[1], slopes, 1e-6, 1e-6)


def test_a_linear_regression_with_positive_slopes_stays_as_written():
    m, x = tl.Model(), np.random.default_rng(0).normal(size=(40, 7))
    mean = m.param("a", dist.Normal()) + pt.dot(x, m.param("b", dist.HalfNormal(), shape=7))
    m.observe("y", dist.Normal(mean, 0.5), x[:, 0])
    assert plan(m, "FAST_COMPILE").coordinates["a"] == "as written"


def test_costly_couplings_are_left_out_and_the_draws_stay_right(monkeypatch):
    exact = fit(model := build(blocks.crossed), 4000)["posterior"]["mean"]
    monkeypatch.setattr(sparsity, "_ALWAYS_AFFORDABLE", 0)
    monkeypatch.setattr(sparsity, "_TIMES_THE_GRADIENT", 0)
    assert "'a' are whitened apart" in str(plan(model))
    found = fit(model, 4000)["posterior"]["mean"]
    assert_close(found.mean(("chain", "draw")), exact.mean(("chain", "draw")), 0, 0.03)
    assert_close(found.std(("chain", "draw")), exact.std(("chain", "draw")), 0.08)


def test_the_plan_says_what_is_done_and_why():
    assert str(plan(schools())).splitlines()[1:3] == [
        "mu         summed out   an exact draw, given the others",
        "tau        as written   NUTS",
    ]
    assert set(plan(schools(), reparameterize=False).coordinates.values()) == {"as written"}
    m = tl.Model()
    noise = dist.Normal(m.param("b", dist.Normal()), m.param("s", dist.HalfNormal()))
    m.observe("y", dist.Truncated(noise, lower=-9), Y)
    assert "No Gaussian parameter" in plan(m).reason


def test_a_fault_in_the_analysis_is_reported_and_costs_only_speed(monkeypatch):
    monkeypatch.setattr(sparsity, "factorise", None)
    with pytest.warns(SamplingWarning, match="in its own coordinates"):
        assert not planning.choose_target(schools(), "NUMBA", True).is_reparameterized


def test_new_data_are_followed_without_compiling(monkeypatch):
    from tensorlib.link.numba import NumbaExecutable

    model = build(blocks.centred, counts)
    before = fit(model, 200)["posterior"]["mu"].mean()
    model.set_data({"y": 20 * COUNTS})
    monkeypatch.setattr(NumbaExecutable, "compile", None)
    assert abs(fit(model, 200)["posterior"]["mu"].mean() - before - np.log(20)) < 0.4


@pytest.mark.parametrize("likelihood", [None, counts])
def test_a_seed_gives_the_same_draws_however_the_run_is_made(likelihood, tmp_path):
    def interrupt(chain, iteration, *draw):
        if iteration == 340:
            raise KeyboardInterrupt

    model = build(blocks.walk, likelihood)
    expected = fit(model, 100, cores=1)["posterior"]["h"].values
    with pytest.warns(SamplingWarning, match="interrupted"):
        fit(model, 100, store=tmp_path, callback=interrupt)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        for options in {"cores": 2}, {"store": tmp_path}, {"executor": pool}:
            found = fit(model, 100, **options)["posterior"]["h"].values
            np.testing.assert_array_equal(found, expected)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::tensorlib.sampling.SamplingWarning")
@pytest.mark.parametrize(
    "block", [b for b in BLOCKS if "field" not in b.__name__], ids=lambda b: b.__name__
)
def test_simulation_based_calibration(block):
    """The rank of the truth among draws from the posterior of its data is uniform."""
    model = build(block, lambda mean: (dist.Binomial(20, logit_p=mean), np.ones(N)))
    prior = tl.sample_prior_predictive(model, runs := 100, seed=0)
    ranks = []
    for run in range(runs):
        model.set_data({"y": prior["prior_predictive"]["y"].values[0, run]})
        posterior = fit(model, 495, 1, seed=run, thin=5)["posterior"]
        below = [posterior[k].values[0] < prior["prior"][k].values[0, run] for k in ("s", "mean")]
        ranks.append([below[0].sum(), below[1][:, 0].sum()])
    for column in np.transpose(ranks):
        assert stats.kstest((column + 0.5) / 100, "uniform").pvalue > 0.001


@pytest.mark.parametrize("is_bound", [True, False])
def test_a_term_that_counts_elements_keeps_them_from_being_summed_out(is_bound):
    m = schools()
    theta = m["theta"]
    count = theta[theta > 40].shape[0]
    m.potential("few", pt.switch(count >= 8, -np.inf, 0) if is_bound else -1.0 * (count >= 8))
    assert plan(m, "FAST_COMPILE").coordinates["theta"] == "whitened"
