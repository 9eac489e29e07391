"""What a PyMC user does with a model: sample, predict, change the data."""

import inspect
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytest
from pymc.step_methods.compound import Competence
from scipy import stats

import tensorlib as tl
from benchmarks.pymc_models import MODELS
from tensorlib import bridge
from tensorlib.errors import ShapeError
from tensorlib.model.joint import evaluate
from tensorlib.model.model import as_joint
from tests.support import assert_close

SETTINGS = {"draws": 500, "tune": 300, "chains": 2, "seed": 0, "progressbar": False}
GROUPS, Y = np.array([0, 1, 1, 0, 1]), np.array([1.0, -2.0, -1.0, 2.0, -3.0])


def groups():
    """The posterior of each mean is normal."""
    days = pd.date_range("2024-01-01", periods=5)
    with pm.Model(coords={"group": ["a", "b"], "day": days}) as model:
        mean = pm.Normal("mean", dims="group")
        fitted = pm.Deterministic("fitted", mean[pm.Data("g", GROUPS, dims="day")], dims="day")
        pm.Normal("y", fitted, observed=pm.Data("seen", Y, dims="day"), dims="day")
    return model


@pytest.fixture(scope="module")
def trace():
    return tl.sample(groups(), **SETTINGS, log_likelihood=True)


def test_the_trace_has_the_posterior_with_pymcs_names_and_labels(trace):
    posterior = trace["posterior"]
    assert set(posterior.data_vars) == {"mean", "fitted"}
    assert_close(
        posterior["mean"].mean(("chain", "draw")).sel(group=["a", "b"]), [1, -1.5], atol=0.1
    )
    assert_close(posterior["fitted"].sel(day="2024-01-02"), posterior["mean"].sel(group="b"))
    assert_close(trace["log_likelihood"]["y"], stats.norm.logpdf(Y, posterior["fitted"]))
    assert_close(trace["observed_data"]["y"], Y)
    assert list(trace["constant_data"].data_vars) == ["g"]


def test_both_libraries_predict_from_the_trace_at_new_data(trace):
    model = groups()
    pm.set_data({"g": [1, 1, 0]}, model, coords={"day": [7, 8, 9]})
    theirs = pm.sample_posterior_predictive(
        trace, model, predictions=True, progressbar=False, random_seed=0
    )
    ours = tl.sample_posterior_predictive(model, trace, seed=0)
    for y in (theirs["predictions"]["y"], ours["posterior_predictive"]["y"]):
        assert list(y["day"]) == [7, 8, 9]
        assert_close(y.mean(("chain", "draw")), [-1.5, -1.5, 1], atol=0.2)
        assert_close(y.var(("chain", "draw")), [1.25, 1.25, 4 / 3], atol=0.25)


def test_set_data_is_seen_without_compiling(mode):
    model = groups()
    density = (ours := bridge.from_pymc(model)).compile(mode)
    for setter, g in [
        (lambda *a, **k: pm.set_data(*a, model, **k), [0, 0, 1]),
        (ours.set_data, [1]),
    ]:
        setter({"g": g, "seen": Y[: len(g)]}, coords={"day": range(len(g))})
        x = np.array([0.3, -0.4])
        expected = stats.norm.logpdf(x).sum() + stats.norm.logpdf(Y[: len(g)], x[g]).sum()
        assert_close(density.value_and_grad(x)[0], expected)
        assert list(density.coords["day"]) == list(range(len(g)))


def test_translating_again_after_set_data_finds_the_cached_code(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORLIB_CACHE_DIR", str(tmp_path))
    model, files = groups(), []
    for rows in (4, 3):
        pm.set_data({"g": GROUPS[:rows], "seen": Y[:rows]}, model, coords={"day": range(rows)})
        bridge.from_pymc(model).compile().value_and_grad([0, 0])
        files.append(set(tmp_path.rglob("*")))
    assert files[0] and files[0] == files[1]


def test_an_unseen_group_is_an_error(mode):
    density = bridge.from_pymc(model := groups()).compile(mode)
    pm.set_data({"g": [0, 1, 2, 0, 1]}, model)
    with pytest.raises(IndexError, match="2"):
        density.value_and_grad([0, 0])


def test_data_that_resize_a_parameter_need_a_new_translation():
    with pm.Model() as model:
        x = pm.Data("x", np.zeros(3))
        pm.Normal("latent", x)
    density = bridge.from_pymc(model).compile()
    pm.set_data({"x": np.zeros(4)}, model)
    with pytest.raises(ShapeError, match=r"'latent' from \(3,\) to \(4,\)"):
        density.value_and_grad(np.zeros(3))
    assert bridge.from_pymc(model).compile().ndim == 4


def test_transforms_and_initial_values():
    with pm.Model() as model:
        top = pm.Exponential("top", 1, initval=4.0)
        pm.Uniform("below", 0, top)
        pm.Dirichlet("shares", np.ones(3), initval=[0.2, 0.3, 0.5])
    density = bridge.from_pymc(model).compile()
    start = density.constrain(density.initial_point())
    assert_close([start["top"], start["below"], *start["shares"]], [4, 2, 0.2, 0.3, 0.5])
    assert_close(density.constrain(density.initial_point({"top": 1.0}))["below"], 0.5)
    x = np.array([0.1, -0.7, 0.4, 1.2])
    assert_close(density.unconstrain(density.constrain(x)), x)


def test_find_map_leaves_out_the_jacobian():
    with pm.Model() as model:
        pm.Gamma("x", 5, 2)
    assert_close(tl.find_map(model)["x"], 2.0, rtol=1e-4)


def test_an_invalid_parameter_rejects_the_point_and_is_named(mode):
    with pm.Model() as model:
        pm.Normal("y", 0, pm.Normal("sigma"), observed=[1.0, 2.0])
    ours = bridge.from_pymc(model)
    assert ours.compile(mode).value_and_grad([-1.0])[0] == -np.inf
    with pytest.raises(ValueError, match="'y' needs sigma > 0"):
        ours.check({"sigma": -1.0})


def test_imputed_values_are_sampled_and_joined_with_the_observed():
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        pm.MvNormal("y", [0, 0], [[1, 0.9], [0.9, 1]], observed=np.array([2.0, np.nan]))
    y = tl.sample(model, **SETTINGS)["posterior"]["y"]
    assert_close(y.mean(("chain", "draw")), [2, 1.8], atol=0.1)
    prior = tl.sample_prior_predictive(model, 2000, seed=0)["prior"]["y"][0]
    assert_close(np.corrcoef(prior.T)[0, 1], 0.9, atol=0.03)


@pytest.mark.filterwarnings("error:tensorlib has no translation")
def test_prior_draws_follow_their_distributions():
    with pm.Model() as model:
        first = pm.Normal("first", 1, 3, observed=0.0)
        pm.Normal("second", first, 4)
        pm.TruncatedNormal("cut", 1, 2, lower=0)
        pm.Truncated("rejected", pm.Gamma.dist(2, 1), lower=1)
        pm.Beta("beta", 2, 5)
        pm.HalfCauchy("half", 2)
        pm.Wald("wald", mu=2, lam=3, alpha=1)
        pm.Moyal("moyal", 1, 2)
        pm.Rice("rice", b=1, sigma=2)
        pm.SkewNormal("skew", mu=1, sigma=2, alpha=3)
        pm.SkewStudentT("skew_t", a=2, b=3, mu=1, sigma=2)
        pm.Interpolated("tent", np.array([-1.0, 0, 1, 3, 4]), np.array([0.0, 0, 2, 0, 0]))
        pm.Deterministic("stick", pm.StickBreakingWeights("sticks", 3, K=2)[0])
        pm.Deterministic("rest", model["sticks"][2] + model["sticks"][1])
        pm.Deterministic("last", pm.AR("ar", [0.5], init_dist=pm.Normal.dist(), steps=2)[-1])
    draws = tl.sample_prior_predictive(model, 2000, seed=0)
    expected = {
        "second": stats.norm(1, 5).cdf,
        "cut": stats.truncnorm(-0.5, np.inf, 1, 2).cdf,
        "rejected": lambda x: 1 - stats.gamma(2).sf(x) / stats.gamma(2).sf(1),
        "beta": stats.beta(2, 5).cdf,
        "half": stats.halfcauchy(0, 2).cdf,
        "wald": stats.invgauss(2 / 3, 1, 3).cdf,
        "moyal": stats.moyal(1, 2).cdf,
        "rice": stats.rice(1, 0, 2).cdf,
        "skew": stats.skewnorm(3, 1, 2).cdf,
        "skew_t": stats.jf_skew_t(2, 3, 1, 2).cdf,
        "tent": stats.triang(1 / 3, 0, 3).cdf,
        "stick": stats.beta(1, 3).cdf,
        "rest": stats.beta(3, 1).cdf,
        "last": stats.norm(0, np.sqrt(1 + 1 / 4 + 1 / 16)).cdf,
    }
    for name, cdf in expected.items():
        assert stats.kstest(draws["prior"][name][0], cdf).pvalue > 1e-4, name


@pytest.mark.filterwarnings("error:tensorlib has no translation")
@pytest.mark.parametrize(
    "name",
    ["mmm_geometric_logistic", "pm_lkj_mvnormal", "pm_mixture", "pm_garch", "pm_dims_hierarchical"],
)
def test_prior_draws_have_the_shapes_and_dims_of_pymcs(name):
    model = MODELS[name]()
    ours, theirs = (
        tl.sample_prior_predictive(model, 3, seed=0),
        pm.sample_prior_predictive(3, model),
    )
    for group in ("prior", "prior_predictive", "observed_data", "constant_data"):
        for key, x in (theirs[group].data_vars if group in theirs else {}).items():
            assert ours[group][key].sizes == x.sizes
            assert ours[group][key].coords.equals(x.coords)


def test_a_deterministic_loses_a_dim_that_does_not_fit_it():
    with pm.Model(coords={"grade": list("abc"), "cut": [0, 1]}) as model:
        pm.Deterministic("p", 2 * pm.Normal("x", dims="cut"), dims="grade")
    density = bridge.from_pymc(model).compile()
    assert density.dims["p"] == (None,)
    assert_close(density.constrain([1, 2])["p"], [2, 4])


def test_a_pickled_density_needs_no_pymc():
    density = bridge.from_pymc(groups()).compile()
    script = (
        "import pickle, sys; print(pickle.load(sys.stdin.buffer).value_and_grad([1, 2])[0]); "
        "assert 'pytensor' not in sys.modules"
    )
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(density))
    assert_close(float(output), density.value_and_grad([1, 2])[0])


def test_a_pickled_model_has_data_of_its_own():
    copy = pickle.loads(pickle.dumps(bridge.from_pymc(model := groups())))
    copy.set_data({"seen": np.zeros(5)})
    assert_close(copy.compile().value_and_grad([0, 0])[0], 7 * stats.norm.logpdf(0))
    assert_close(model["seen"].get_value(), Y)


def test_a_deterministic_with_draws_of_its_own_is_left_out():
    with pm.Model() as model:
        x, noise = pm.Normal("x"), pm.Normal.dist(pm.Data("means", np.zeros(2)))
        pm.Deterministic("noisy", x + noise)
        pm.Deterministic("measured", x + (2 * noise).shape[0])
    with pytest.warns(UserWarning, match=r"\['noisy'\] make random draws"):
        density = bridge.from_pymc(model).compile()
    assert density.constrain([1.0]) == {"x": 1, "measured": 3}


def test_starts_from_the_prior_do_not_depend_on_pymcs_generators():
    def start():
        with pm.Model() as model:
            pm.Normal("a", initval="prior")
            pm.Normal("b", initval="prior")
        return list(bridge.from_pymc(model).compile("FAST_COMPILE").initial_point())

    assert (first := start()) == start() and len({0, *first}) == 3


def test_a_model_may_waive_its_checks_and_scale_its_likelihood():
    with pm.Model(check_bounds=False) as model:
        weights = pm.math.stack([pm.Flat("w"), 0.5])
        pm.Potential("p", 2 * pm.logp(pm.Categorical.dist(weights), 0))
        pm.Normal("y", observed=[1.0], total_size=3)
    logp, _ = bridge.from_pymc(model).compile().value_and_grad([0.9])
    assert_close(logp, 2 * np.log(0.9) + 3 * stats.norm.logpdf(1))


def test_refusals():
    with pm.Model() as model:
        pm.Normal("y", pm.Poisson("count", 3), observed=1.0)
    with pytest.raises(TypeError, match=r"'count'.* discrete"):
        bridge.from_pymc(model).compile()
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=pm.Minibatch(Y, batch_size=2), total_size=5)
    with pytest.raises(TypeError, match=r"'y'.* is random"):
        bridge.from_pymc(model)
    with pytest.raises(TypeError, match=r"takes a pymc\.Model, not dict"):
        bridge.from_pymc({})


def test_a_variable_that_pymc_gives_to_another_step_is_refused(monkeypatch):
    class Trees(pm.Metropolis):
        @staticmethod
        def competence(var, has_grad):
            return Competence.IDEAL if var.name == "forest" else Competence.INCOMPATIBLE

    monkeypatch.setattr(pm.step_methods, "STEP_METHODS", [*pm.step_methods.STEP_METHODS, Trees])
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("forest"), pm.HalfNormal("noise"), observed=Y)
    with pytest.raises(TypeError, match="PyMC samples 'forest' with Trees, not with NUTS"):
        tl.sample(model)


def likelihood_outside_its_support():
    rate = pm.HalfNormal("rate")
    pm.Gamma("y", 2, rate, observed=[1.0, -1.0])  # At fault.


def logarithm_of_a_negative_number():
    mean = pm.math.log(pm.Normal("x") - 5)  # PyMC rebuilds this formula, and forgets its line.
    pm.Normal("y", mean, observed=Y)  # At fault.


def invalid_parameter():
    scale = pm.Normal("scale", -3)
    pm.Normal("y", 0, scale, observed=Y)  # At fault.


def index_out_of_range():
    mean = pm.Normal("mean", shape=2)[pm.Data("g", GROUPS + 1)]  # At fault.
    pm.Normal("y", mean, observed=Y)


def infinite_potential():
    x = pm.Normal("x")
    pm.Potential("barrier", pm.math.log(x))  # At fault.


def variable_with_dims():
    rate = pmd.HalfNormal("rate")
    seen = pmd.as_xtensor(Y, dims=("day",))
    pmd.Gamma("y", 2, rate, observed=seen)  # At fault.


@pytest.mark.parametrize(
    "declare",
    [
        likelihood_outside_its_support,
        logarithm_of_a_negative_number,
        invalid_parameter,
        index_out_of_range,
        infinite_potential,
        variable_with_dims,
    ],
)
def test_an_error_points_to_the_line_that_built_the_faulty_term(declare):
    with pm.Model(coords={"day": range(5)}) as model:
        declare()
    lines, first = inspect.getsourcelines(declare)
    (number,) = (first + at for at, line in enumerate(lines) if "At fault" in line)
    with pytest.raises(ValueError, match=rf"test_model\.py, line {number}\b"):
        bridge.from_pymc(model).check()


def test_variables_keep_their_families_arguments_and_transforms():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), pm.Gamma("scale", 2, 4), observed=[0.5])
    mu, scale, y = as_joint(model).variables.values()
    assert [v.law.family for v in (mu, scale, y)] == ["Flat", "Gamma", "Normal"]
    assert (mu.transform, scale.transform) == (None, "Log")
    assert {name: x.eval() for name, x in scale.law.arguments.items()} == {"alpha": 2, "beta": 4}
    assert evaluate(y.law.arguments["sigma"], {scale.value: np.array(3.0)}) == 3


def test_many_like_terms_are_batched():
    rng = np.random.default_rng(0)
    data = [rng.normal(size=(2, 2 + i)) for i in range(22)]

    def compiled(groups):
        with pm.Model() as model:
            slope = pm.Normal("slope")
            for i, (x, y) in enumerate(groups):
                mean = pm.Normal(f"a{i}") + slope * x
                pm.Normal(f"y{i}", mean, pm.HalfNormal(f"s{i}"), observed=y)
        return bridge.from_pymc(model).compile()

    fewer, density = compiled(data[:17]), compiled(data)
    assert len({len(tl.dprint(x, file="str").splitlines()) for x in (fewer, density)}) == 1
    point = rng.normal(size=density.ndim)
    expected = stats.norm.logpdf(point[0])
    for (x, y), (a, log_s) in zip(data, point[1:].reshape(-1, 2), strict=True):
        expected += stats.norm.logpdf(a) + stats.halfnorm.logpdf(np.exp(log_s)) + log_s
        expected += stats.norm.logpdf(y, a + point[0] * x, np.exp(log_s)).sum()
    assert_close(density.value_and_grad(point)[0], expected)
