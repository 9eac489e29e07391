"""PyMC models with integer parameters, missing counts and black boxes."""

import itertools

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tensorlib as tl
from tensorlib import bridge
from tensorlib.sampling import SamplingWarning, plan
from tests.support import assert_close

OPTIONS = {"draws": 2000, "tune": 300, "seed": 1, "progressbar": False}


def test_each_family_gets_the_treatment_that_its_bounds_allow():
    with pm.Model(coords={"row": range(2)}) as model:
        integers = [
            pm.Bernoulli("bernoulli", 0.3),
            pm.Binomial("binomial", [2, 3], 0.5),
            pm.BetaBinomial("beta_binomial", n=2, alpha=1, beta=2),
            pm.Categorical("categorical", [0.2, 0.3, 0.5], dims="row"),
            pm.DiscreteUniform("uniform", -1, 2),
            pm.HyperGeometric("hypergeometric", N=6, k=3, n=2),
            pm.OrderedLogistic("ordered", 0.3, [-1, 1], compute_p=False),
            pm.Truncated("truncated", pm.Poisson.dist(2), upper=4),
            pm.Poisson("poisson", 2),
            pm.ZeroInflatedPoisson("inflated", 0.5, 2),
        ]
        for x in integers:
            pm.Normal(f"{x.name}_seen", x, 1.5, observed=np.ones((2,) * x.ndim))
    assert plan(model).steps == {"poisson": "Metropolis", "inflated": "Metropolis"}
    posterior, grid = tl.sample(model, **OPTIONS)["posterior"], np.arange(-1, 20)
    for x in integers:
        values = grid.reshape(-1, *[1] * x.ndim)
        weights = special.softmax(pm.logp(x, values).eval() + stats.norm(1, 1.5).logpdf(values), 0)
        assert posterior[x.name].dtype == "int64"
        means = posterior[x.name].mean(["chain", "draw"]).values
        assert_close(means, np.broadcast_to((weights * values).sum(0), means.shape), atol=0.05)


@pytest.mark.filterwarnings("ignore:Data in y contains missing")
def test_a_missing_count_is_drawn_afterwards_through_pm_sample():
    counts = np.array([3, np.nan, 5, 2])
    with pm.Model() as model:
        pm.Poisson("y", pm.Exponential("rate", 1), observed=counts)
        bridge.register()
        trace = pm.sample(nuts_sampler="tensorlib", random_seed=1, progressbar=False)
    assert plan(model).coordinates["y_unobserved"] == "drawn afterwards"
    assert_close(trace["posterior"]["y"].mean(["chain", "draw"]), [3, 11 / 4, 5, 2], atol=0.12)


@pytest.mark.filterwarnings("ignore:Data in y contains missing")
def test_a_missing_count_of_a_mixture_has_all_its_modes():
    with pm.Model() as model:
        parts = pm.Poisson.dist([20, 300])
        pm.Mixture("y", pm.Dirichlet("w", [1, 1]), parts, observed=[18, np.nan, 310, 25, np.nan])
    assert plan(model).coordinates["y_unobserved"] == "drawn afterwards"
    posterior = tl.sample(model, **OPTIONS)["posterior"]
    large = [(posterior["y_unobserved"] > 100).mean(), posterior["w"][..., 1].mean()]
    assert_close(large, [0.4, 0.4], atol=0.02)


@pytest.mark.filterwarnings("ignore:Data in .* contains missing")
def test_a_variable_that_is_made_of_others_has_their_bounds():
    table = pt.as_tensor([0.0, 2.0, 1.0, -1.0])
    with pm.Model() as model:
        inflated = pm.ZeroInflatedBinomial("inflated", 0.5, 3, 0.5)
        censored = pm.Censored("censored", pm.Poisson.dist(2), None, 3)
        gappy = pm.Truncated("gappy", pm.Poisson.dist(2), upper=3, observed=[1, np.nan])
        pm.Normal("y", table[pt.stack([inflated, censored, gappy[1]])], observed=np.zeros(3))
        pm.Multinomial("shares", 5, [0.1, 0.4, 0.5], observed=[np.nan, np.nan, 2])
    assert set(plan(model).coordinates.values()) == {"summed out"}
    means, counts = tl.sample(model, **OPTIONS)["posterior"].mean(["chain", "draw"]), np.arange(4)
    priors = np.array([[9, 3, 3, 1], [1, 2, 2, np.exp(2) - 5], [1, 2, 2, 4 / 3]])
    weights = priors * stats.norm.pdf(table.data)
    found = [means["inflated"], means["censored"], means["gappy"][1], means["shares"][0]]
    assert_close(found, [*(weights @ counts / weights.sum(1)), 0.6], atol=0.05)


def test_a_leaf_whose_draws_could_give_up_gets_steps():
    with pm.Model() as model:
        pm.Truncated("count", pm.Poisson.dist(pm.LogNormal("rate", -12, 1)), lower=1)
    assert plan(model).steps == {"count": "Metropolis"}


def test_a_hidden_markov_chain_is_summed_out():
    extras = pytest.importorskip("pymc_extras")
    table, y = np.array([[0.8, 0.2], [0.4, 0.6]]), np.array([0.1, 1.2, 0.8, -0.3])
    with pm.Model() as model:
        first = pm.Bernoulli.dist(0.5)
        state = extras.distributions.DiscreteMarkovChain("state", table, init_dist=first, shape=4)
        pm.Normal("y", state, 0.7, observed=y)
    assert plan(model).coordinates["state"] == "summed out"
    paths = np.array(list(itertools.product(range(2), repeat=4)))
    log_weights = np.log(table[paths[:, :-1], paths[:, 1:]]).sum(1)
    weights = special.softmax(log_weights + stats.norm(paths, 0.7).logpdf(y).sum(1))
    means = tl.sample(model, **OPTIONS)["posterior"]["state"].mean(["chain", "draw"])
    assert_close(means, weights @ paths, atol=0.025)


def test_named_dims():
    dims = pytest.importorskip("pymc.dims")
    with pm.Model(coords={"row": range(3), "kind": range(2)}) as model:
        p = dims.as_xtensor(np.array([0.25, 0.75]), dims=("kind",))
        label = dims.Categorical("label", p, core_dims="kind", dims=("row",))
        dims.Normal("y", label, observed=dims.as_xtensor(np.full(3, 0.5), dims=("row",)))
    assert plan(model).coordinates["label"] == "summed out"
    assert_close(tl.sample(model, **OPTIONS)["posterior"]["label"].mean(), 0.75, atol=0.02)


@pytest.mark.filterwarnings("ignore:tensorlib has no translation")
def test_an_op_without_a_gradient_is_sliced():
    double = pytensor.wrap_py([pt.dscalar], [pt.dscalar])(lambda x: np.asarray(2 * x))
    with pm.Model() as model:
        pm.Normal("y", double(pm.Normal("x")), observed=5.0)
    with pytest.warns(SamplingWarning, match="no gradient in 'x'"):
        trace = tl.sample(model, 500, 100, 2, seed=1, progressbar=False)
    assert_close(trace["posterior"]["x"].mean(), 2, atol=0.06)
