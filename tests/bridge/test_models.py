"""Whole models against PyTensor's log-density and gradient."""

import functools
import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import sparse

import tensorlib as tl
from benchmarks.pymc_models import MODELS
from tensorlib import bridge
from tensorlib.graph.traversal import ancestors
from tests.support import assert_close, central_differences

pytestmark = pytest.mark.filterwarnings("error:tensorlib has no translation")


def families():
    """Many distributions and transforms at once, since compiling is what takes time."""
    rng = np.random.default_rng(0)
    counts, unit = rng.poisson(3, 12), rng.uniform(0.1, 0.9, 12)
    with pm.Model() as model:
        mu, scale, p = pm.Cauchy("mu", 0, 1), pm.HalfStudentT("scale", 4), pm.Beta("p", 2, 3)
        pm.VonMises("angle", mu, scale)
        pm.Triangular("peak", lower=mu - 1, c=mu, upper=mu + scale)
        pm.Pareto("tail", 3, scale)
        pm.GaussianRandomWalk("walk", mu, scale, init_dist=pm.Normal.dist(), steps=4)
        pm.Interpolated("learnt", np.linspace(-3, 4, 12), unit, shape=3)
        pm.HalfFlat("flat", initval=2.0)
        cuts = pm.Normal("cuts", [-1, 1], transform=pm.distributions.transforms.ordered)
        pm.OrderedProbit("grade", mu, cuts, observed=counts % 3)
        pm.ZeroInflatedNegativeBinomial("zinb", p, mu=scale, alpha=2 * scale, observed=counts)
        pm.HurdleGamma("hurdle", p, alpha=scale, beta=1, observed=counts * unit)
        pm.BetaBinomial("hits", alpha=scale, beta=p, n=20, observed=counts)
        pm.Censored("censored", pm.Normal.dist(mu, scale), 0.3, None, observed=unit.clip(0.3))
        pm.SkewNormal("skew", mu=mu, sigma=scale, alpha=p, observed=unit)
        pm.Rice("rice", nu=scale, sigma=p, observed=unit)
        pm.CustomDist(
            "custom",
            mu,
            dist=lambda m, size: pt.exp(pm.Laplace.dist(m, 1, size=size)),
            observed=unit,
        )
        pm.Potential("penalty", -((mu - p) ** 2))
    return model


def matrices():
    rng = np.random.default_rng(0)
    rows, x = rng.normal(size=(6, 3)), np.linspace(0, 1, 8)[:, None]
    gaps = rows.copy()
    gaps[0, 1] = gaps[3, 2] = np.nan
    with pm.Model() as model:
        scale, mu = pm.Gamma("scale", 3, 2), pm.Normal("mu", shape=3)
        cov = scale * pt.eye(3) + pt.outer(mu, mu)
        pm.MvStudentT("t", nu=3 + scale, mu=mu, scale=cov, observed=rows)
        pm.MvNormal("precise", mu, tau=cov, observed=rows)
        pm.MvNormal("gaps", mu, cov, observed=gaps)
        pm.MatrixNormal("matrix", pt.zeros((6, 3)), rowcov=np.eye(6), colcov=cov, observed=rows)
        pm.DirichletMultinomial("counts", 6, pt.exp(mu), observed=[[1, 2, 3], [0, 0, 6]])
        pm.StickBreakingWeights("sticks", scale, K=3)
        neighbours = np.eye(3, k=1) + np.eye(3, k=-1)
        pm.CAR("car", mu, neighbours, 0.5, scale)
        pm.CAR("sparse", mu, sparse.csr_matrix(neighbours), pt.sigmoid(mu[0]), scale)
        pm.LKJCorr("corr", n=3, eta=2)
        kernel = pm.gp.cov.ExpQuad(1, scale)
        pm.Normal("y", pm.gp.HSGP([4], c=2, cov_func=kernel).prior("f", x), observed=x[:, 0])
    return model


BUILDERS = MODELS | {"families": families, "matrices": matrices}


@functools.cache
def case(name):
    """The translated model, and points with PyTensor's values there. The first is its start."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model, rng = BUILDERS[name](), np.random.default_rng(0)
        start, rows = model.initial_point(), []
        outputs = [model.logp(), model.dlogp()]
        reference = model.compile_fn(outputs, inputs=model.value_vars, on_unused_input="ignore")
        for jitter in (0, 0.3, 0.6):
            point = {
                x.name: start[x.name] + rng.uniform(-jitter, jitter, start[x.name].shape)
                for x in model.value_vars
            }
            rows.append((np.concatenate([x.ravel() for x in point.values()]), *reference(point)))
    return bridge.from_pymc(model), rows


@pytest.mark.parametrize("name", BUILDERS)
def test_density_matches_pytensor(name):
    """One test takes all modes, so that parallel workers do not each compute the reference."""
    model, rows = case(name)
    for mode in ("NUMBA", "C", "JAX"):
        density = model.compile(mode)
        assert_close(density.initial_point(), rows[0][0], atol=1e-12)
        for x, logp, gradient in rows:
            ours, slopes = density.value_and_grad(x)
            assert_close(ours, logp, rtol=1e-9)
            sound = np.isfinite(gradient)
            floor = 1e-11 * np.abs(gradient[sound]).max()
            assert_close(slopes[sound], gradient[sound], rtol=1e-8, atol=floor)
            if not sound.all():
                expected = central_differences(lambda y, d=density: d.value_and_grad(y)[0], [x], 0)
                assert_close(slopes[~sound], expected[~sound], rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("wrap", [np.asarray, functools.partial(pm.Data, "seen")])
def test_a_bound_is_not_normalised_once_for_each_observation(wrap):
    with pm.Model() as model:
        base = pm.Gamma.dist(pm.HalfFlat("shape"), 1)
        pm.Truncated("y", base, lower=0.5, upper=4, observed=wrap(np.linspace(1, 3, 50)))
    graph = ancestors([bridge.from_pymc(model).logp()])
    assert [x.type.shape for x in graph if x.op == tl.tensor.gammainc(1.0, 1.0).op] == [(), ()]


@pytest.mark.parametrize(
    ("observe", "at", "logp", "slope"),
    [
        (lambda x: pm.Bernoulli("y", logit_p=x, observed=[0]), 40, -40, -1),
        (lambda x: pm.Binomial("y", 5, logit_p=x, observed=[2]), 40, np.log(10) - 120, -3),
        (lambda x: pm.Categorical("y", logit_p=pt.stack([x, 0, 0]), observed=1), 800, -800, -1),
        (
            lambda x: pm.Categorical("y", logit_p=x * np.eye(3)[[0, 0]], observed=[1, 0]),
            800,
            -800,
            -1,
        ),
        (
            lambda x: pm.Multinomial("y", 1, pm.math.softmax(x * np.eye(2)[0]), observed=[0, 1]),
            800,
            -800,
            -1,
        ),
        (lambda x: pm.Poisson("y", pt.exp(x), observed=[1]), -800, -800, 1),
    ],
)
def test_naive_formulas_are_stabilised(observe, at, logp, slope, mode):
    with pm.Model() as model:
        observe(pm.Flat("x"))
    value, gradient = bridge.from_pymc(model).compile(mode).value_and_grad([at])
    assert_close([value, *gradient], [logp, slope])
