"""Posteriors with integers in them, beside closed forms and enumeration."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.integrate import odeint
from tensorlib.sampling import SamplingWarning, plan
from tensorlib.tensor.optimize import root_scalar
from tests.support import assert_close

pytestmark = pytest.mark.filterwarnings("error::tensorlib.sampling.SamplingWarning")


def posterior_of(model, **options):
    trace = tl.sample(model, 2500, 300, seed=1, progressbar=False, **options)
    return {name: x.values.reshape(-1, *x.shape[2:]) for name, x in trace["posterior"].items()}


def assert_frequencies(draws, values, log_weights, atol=0.025):
    assert draws.dtype == "int64"
    flat = draws.reshape(len(draws), -1)
    found = [(flat == value).all(axis=1).mean() for value in values]
    assert_close(found, special.softmax(log_weights), atol=atol)
    assert_close(sum(found), 1)


@pytest.mark.parametrize("reparameterize", [True, False])
def test_a_change_point_with_a_missing_count(reparameterize):
    counts, year = np.array([4, 3, np.nan, 5, 1, 2, 0, 1]), np.arange(8)
    m = tl.Model()
    before = year < m.param("change", dist.DiscreteUniform(0, 7))
    early, late = (m.param(name, dist.Exponential(1)) for name in ("early", "late"))
    m.observe("y", dist.Poisson(pt.switch(before, early, late)), counts, impute=True)
    found = posterior_of(m, reparameterize=reparameterize)

    def gamma(part):
        return 1 + np.nansum(part), 1 + np.isfinite(part).sum()

    halves = np.array([[gamma(counts[:k]), gamma(counts[k:])] for k in year])
    shapes, rates = halves[..., 0], halves[..., 1]
    log_weights = (special.gammaln(shapes) - shapes * np.log(rates)).sum(axis=1)
    assert_frequencies(found["change"], year, log_weights)
    weights, means = special.softmax(log_weights), shapes / rates
    assert_close(found["early"].mean(), weights @ means[:, 0], atol=0.06)
    assert_close(found["y"][:, 2].mean(), weights @ np.where(year > 2, *means.T), atol=0.1)
    assert np.array_equal(found["y"][:, 2:3], found["y_unobserved"])


def test_labels_of_a_mixture():
    y, centres = np.array([-1.2, 0.1, 0.4, 1.5]), np.array([-1.0, 1.0])
    m = tl.Model()
    label = m.param("label", dist.Categorical(m.param("w", dist.Dirichlet([1, 1]))), shape=4)
    m.observe("y", dist.Normal(m.param("mu", dist.Normal(centres, 0.7))[label], 1), y)
    assert plan(m).coordinates["label"] == "summed out"
    labels = np.array(list(itertools.product(range(2), repeat=4)))
    log_weights = [
        special.betaln(1 + z.sum(), 5 - z.sum())
        + stats.multivariate_normal(centres[z], np.eye(4) + 0.49 * (z == z[:, None])).logpdf(y)
        for z in labels
    ]
    assert_frequencies(posterior_of(m)["label"], labels, log_weights)


def test_animals_that_were_never_seen():
    y = np.array([2, 1, 0, 0, 0])
    m = tl.Model()
    present = m.param("present", dist.Bernoulli(m.param("omega", dist.Beta(1, 1))), shape=5)
    m.track("population", present.sum())
    m.observe("y", dist.Binomial(3, present * m.param("chance", dist.Beta(1, 1))), y)
    sizes = np.arange(2, 6)
    ways = np.log(special.comb(3, sizes - 2))
    log_weights = ways + special.betaln(1 + sizes, 6 - sizes) + special.betaln(4, 3 * sizes - 2)
    assert_frequencies(posterior_of(m)["population"], sizes, log_weights)


@pytest.mark.parametrize("mode", ["NUMBA", "C", "JAX"])
def test_spike_and_slab(mode):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12, 3)) + rng.normal(size=(12, 1))
    y = x @ [0.6, 0, 0.2] + rng.normal(size=12)
    m = tl.Model()
    used = m.param("used", dist.Bernoulli(0.4), shape=3)
    m.observe("y", dist.Normal(x @ (used * m.param("slab", dist.Normal(0, 1), shape=3)), 1), y)
    assert plan(m, mode).steps == {"used": "Gibbs"}
    choices = np.array(list(itertools.product(range(2), repeat=3)))
    log_weights = [
        stats.bernoulli(0.4).logpmf(z).sum()
        + stats.multivariate_normal(cov=np.eye(12) + (x * z) @ x.T).logpdf(y)
        for z in choices
    ]
    assert_frequencies(posterior_of(m, mode=mode)["used"], choices, log_weights)


def test_a_hidden_markov_chain():
    y = np.array([-0.8, -1.1, 0.3, 1.2, 0.9])
    m = tl.Model()
    table = m.param("P", dist.Dirichlet(np.array([[3, 1], [1, 3]])))
    state = m.param(
        "state", dist.DiscreteMarkovChain(table, init_dist=dist.Bernoulli(0.3)), shape=5
    )
    m.observe("y", dist.Normal(2 * state - 1, 1), y)
    assert plan(m).coordinates["state"] == "summed out"

    def log_weight(z):
        moves = np.array([[3, 1], [1, 3]]) + np.bincount(2 * z[:-1] + z[1:], minlength=4).reshape(
            2, 2
        )
        emitted = stats.norm(2 * z - 1).logpdf(y).sum()
        return special.betaln(*moves.T).sum() + stats.bernoulli(0.3).logpmf(z[0]) + emitted

    paths = np.array(list(itertools.product(range(2), repeat=5)))
    assert_frequencies(posterior_of(m)["state"], paths, list(map(log_weight, paths)))


def test_populations_that_start_below_their_counts():
    counts = np.array([[30, 34], [3, 1]])
    m = tl.Model()
    sizes = m.param("size", dist.Poisson([10, 5]))
    m.observe("y", dist.Binomial(sizes[:, None], 0.7), counts)
    assert plan(m).steps == {"size": "Metropolis"}
    found, grid = posterior_of(m)["size"], np.arange(80)
    for draws, mean, seen in zip(found.T, [10, 5], counts, strict=True):
        log_weights = stats.poisson(mean).logpmf(grid) + stats.binom.logpmf(
            seen[:, None], grid, 0.7
        ).sum(0)
        assert_frequencies(draws, grid, log_weights)


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_zero_inflated_population_visits_both_of_its_modes(by_hand):
    m = tl.Model()
    if by_hand:
        law = dist.Poisson(60 * m.param("present", dist.Bernoulli(0.7), shape=8))
    else:
        law = dist.ZeroInflatedPoisson(0.7, 60)
    m.observe("y", dist.Binomial(m.param("size", law, shape=8), 0.01), np.zeros(8))
    assert plan(m).steps == {"size": "Metropolis"}
    found, unseen = posterior_of(m)["size"], 0.7 * np.exp(-0.6)
    assert_close((found > 0).mean(), unseen / (unseen + 0.3), atol=0.025)
    assert_close(found[found > 0].mean(), 59.4, atol=0.3)


@pytest.mark.parametrize(
    ("solver", "reparameterize"), [("odeint", True), ("odeint", False), ("root", True)]
)
def test_a_solve_that_fails_for_one_value_rules_out_only_that(solver, reparameterize):
    m, x = tl.Model(), pt.zeros(())
    k, shift = m.param("k", dist.DiscreteUniform(0, 2)), m.param("shift", dist.Normal(0, 1))
    if solver == "odeint":
        mean = odeint(lambda t, y: k * (y - shift) ** 2, 1 + shift, [0.6])[0]
    else:
        equation = 1 / (x - shift) - (1 - 0.6 * k)
        mean = root_scalar(equation, x, "brentq", bracket=[shift + 0.1, shift + 10])[0]
    m.observe("y", dist.Normal(mean, 1), 1.0)
    found = posterior_of(m, reparameterize=reparameterize)["k"]
    assert_frequencies(found, [0, 1], stats.norm([1, 2.5], 2**0.5).logpdf(1))


def test_counts_with_a_fixed_total():
    m = tl.Model()
    counts = m.param("counts", dist.Multinomial(4, [0.2, 0.3, 0.5]))
    m.observe("y", dist.Normal(counts, 1.5), [2.0, 0.0, 1.0])
    splits = np.array([x for x in itertools.product(range(5), repeat=3) if sum(x) == 4])
    prior = stats.multinomial(4, [0.2, 0.3, 0.5]).logpmf(splits)
    log_weights = prior + stats.norm(splits, 1.5).logpdf([2, 0, 1]).sum(axis=1)
    assert_frequencies(posterior_of(m)["counts"], splits, log_weights)


def test_a_leaf_still_keeps_its_parents_valid():
    m = tl.Model()
    m.param("count", dist.Poisson(m.param("rate", dist.Normal(1, 1))))
    assert plan(m).coordinates["count"] == "drawn afterwards"
    with pytest.warns(SamplingWarning, match="diverged"):
        found = posterior_of(m)
    expected = stats.truncnorm(-1, np.inf, 1).mean()
    assert_close([found["rate"].mean(), found["count"].mean()], [expected] * 2, atol=0.07)


def test_a_sum_that_is_too_large_is_not_attempted():
    m = tl.Model()
    change = m.param("change", dist.DiscreteUniform(0, 10**6))
    m.observe("y", dist.Normal(pt.switch(np.arange(1000) < change, 0, 1), 1), np.zeros(1000))
    assert plan(m).steps == {"change": "Metropolis"}
    assert "change     as written   Metropolis" in repr(plan(m))


def test_integers_that_never_move_are_reported():
    m = tl.Model()
    pair = m.param("pair", dist.Poisson(3), shape=2)
    m.potential("tied", pt.switch(pt.eq(pair[0], pair[1]), 0, -np.inf))
    with pytest.warns(SamplingWarning, match="No chain has moved 'pair'"):
        tl.sample(m, 50, 50, seed=1, progressbar=False)


def test_a_start_must_be_whole():
    m = tl.Model()
    m.param("count", dist.Poisson(3))
    with pytest.raises(ValueError, match=r"'count'.*2\.5 is not a whole number"):
        tl.sample(m, initvals={"count": 2.5}, progressbar=False)


@pytest.mark.parametrize("mode", ["NUMBA", "C", "JAX"])
def test_a_black_box_is_sliced(mode):
    design = np.array([[1.0, 0.9], [1.0, 1.1], [0.5, 0.5]])
    black_box = tl.wrap_py([pt.dvector], [pt.dvector])(lambda x: design @ x)
    m, y = tl.Model(), np.array([1.0, 2.0, 0.5])
    offset = m.param("offset", dist.Normal(0, 0.3))
    m.observe(
        "y", dist.Normal(black_box(m.param("x", dist.Normal(0, 1), shape=2)) + offset, 0.5), y
    )
    with pytest.warns(SamplingWarning, match="no gradient in 'x', so slice") as caught:
        trace = tl.sample(m, 300, 100, 2, seed=1, mode=mode, progressbar=False)
    assert sum("slice" in str(each.message) for each in caught) == 1
    whole = np.column_stack([design, np.ones(3)])
    covariance = np.linalg.inv(np.diag([1, 1, 0.3**-2]) + 4 * whole.T @ whole)
    draws = trace["posterior"]["x"].values.reshape(-1, 2)
    assert_close(draws.mean(axis=0), (covariance @ whole.T @ (4 * y))[:2], atol=0.12)
    assert_close(np.cov(draws.T), covariance[:2, :2], atol=0.12)


@pytest.mark.long
def test_ranks_of_a_mixed_kernel_are_uniform():
    """Simulation-based calibration of Gibbs, Metropolis and NUTS together, and a sum."""
    rng, ranks = np.random.default_rng(0), []
    x = rng.normal(size=(6, 3))
    m = tl.Model()
    used = m.param("used", dist.Bernoulli(0.5), shape=3)
    slab = m.param("slab", dist.Normal(0, 1), shape=3)
    count = m.param("count", dist.Poisson(m.param("rate", dist.Gamma(4, 1))))
    wide = m.param("wide", dist.Bernoulli(0.3), shape=6)
    m.observe("y", dist.Normal(x @ (used * slab) + 0.5 * count, 0.7 + wide), np.zeros(6))
    assert plan(m).steps == {"used": "Gibbs", "count": "Metropolis"}
    prior = tl.sample_prior_predictive(m, 400, seed=1)
    for at in range(400):
        m.set_data({"y": prior["prior_predictive"]["y"].values[0, at]})
        with np.testing.suppress_warnings() as quiet:
            quiet.filter(SamplingWarning)
            trace = tl.sample(m, 380, 150, 1, seed=at, thin=20, progressbar=False)
        row = []
        for name, draws in trace["posterior"].items():  # Ties are broken at random.
            both = np.vstack(
                [prior["prior"][name].values[0, at].ravel(), draws.values.reshape(19, -1)]
            )
            both = both + 1e-9 * rng.random(both.shape)
            row += list((both[1:] < both[0]).sum(axis=0))
        ranks.append(row)
    chances = [
        stats.chisquare(np.bincount(r // 2, minlength=10)).pvalue for r in np.transpose(ranks)
    ]
    assert min(chances) > 1e-3 / len(chances)
