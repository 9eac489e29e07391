"""Default transforms cover the support, and draws stay inside it."""

import numpy as np
import pytest
from scipy import special, stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.distributions import constraints, transforms
from tensorlib.random import RandomStream
from tests.distributions import univariate_rows
from tests.distributions.table import assert_uniform
from tests.support import assert_close

HALVES = [0.5, 0.5]


def value(x):
    return x.eval(mode="FAST_COMPILE")


CONTINUOUS = [
    row
    for row in univariate_rows.ROWS
    if not row.distribution(row.values).has_atoms and row.family != "VonMises"
]


@pytest.mark.parametrize("row", CONTINUOUS, ids=str)
def test_the_transform_of_every_family_reaches_both_ends(row):
    d = row.distribution({name: tl.shared(x) for name, x in row.values.items()})
    lower, upper = row.reference(**row.values).support()
    y = np.array([[-40.0] * 2, [40.0] * 2])
    ends = y if d.default_transform is None else value(d.default_transform.backward(y))
    assert_close(
        ends.clip(-40, 40), np.clip([lower + 0 * y[0], upper + 0 * y[0]], -40, 40), atol=1e-12
    )


# fmt: off
COMBINED = [
    (dist.Truncated(dist.Exponential(1), upper=4), 0, 4),
    (dist.Truncated(dist.Beta(1, 1), lower=0.4), 0.4, 1),
    (dist.Truncated(dist.Pareto(1, tl.shared(2.0)), tl.shared(1.0), 5), 2, 5),
    (dist.Truncated(dist.Truncated(dist.Normal(), upper=3), lower=1), 1, 3),
    (dist.Truncated(dist.VonMises(), lower=0), 0, np.pi),
    (dist.Mixture(HALVES, [dist.Exponential(1), dist.TruncatedNormal(lower=0)]), 0, np.inf),
    (dist.Mixture(HALVES, [dist.Beta(2, 2), dist.Uniform(0.5, 3)]), 0, 3),
    (dist.Mixture(HALVES, [dist.Beta(2, 2), dist.Normal()]), -np.inf, np.inf),
    (dist.Mixture(HALVES, dist.Pareto(2, [3, 1])), 1, np.inf),
    (dist.Mixture(HALVES, dist.Wald(1, 1, alpha=[4, 2])), 2, np.inf),
    (dist.Mixture(HALVES, dist.TruncatedNormal(upper=[1, 2])), -np.inf, 2),
    (dist.CustomDist(4, dist=lambda shift, size: dist.Wald(1, 1, alpha=shift)), 4, np.inf),
]
# fmt: on


@pytest.mark.parametrize(("d", "lower", "upper"), COMBINED, ids=lambda x: getattr(x, "family", ""))
def test_the_transform_of_a_combination_reaches_both_ends(d, lower, upper):
    y = np.array([-40.0, 40.0])
    ends = y if d.default_transform is None else np.sort(value(d.default_transform.backward(y)))
    assert_close(ends.clip(-40, 40), np.clip([lower, upper], -40, 40), atol=1e-12)


class Lengths(dist.Distribution):
    support = constraints.Each(constraints.positive)
    event_shape = (3,)

    @staticmethod
    def log_density(x):
        return -x.sum(axis=-1)

    @staticmethod
    def typical():
        return 1


@pytest.mark.parametrize(
    "d",
    [
        dist.RandomWalk(dist.Uniform([1, 2], 3), dist.Exponential(1), steps=3),
        dist.GaussianRandomWalk(init_dist=dist.HalfNormal(), steps=3),
        dist.AR([0.5, 0.1], init_dist=dist.Uniform([0, 5], 6), steps=2),
        dist.LKJCholeskyCov(2, 3, dist.Uniform([0, 1, 2], 3)),
        Lengths(),
    ],
    ids=lambda d: d.family,
)
def test_vectors_with_bounded_parts_have_a_density_at_every_coordinate(d):
    m = tl.Model()
    m.param("x", d)
    density = m.compile("FAST_COMPILE")
    for point in np.random.default_rng(0).normal(0, 2, (10, density.ndim)):
        assert np.isfinite(np.append(*density.value_and_grad(point))).all()


# A distribution, a value, the mass on that value and the mass below it.
# fmt: off
WITH_ATOMS = [
    (dist.Censored(dist.Normal(), upper=2), 2, stats.norm.sf(2), stats.norm.cdf(2)),
    (dist.Censored(dist.Exponential(1), 0.5), 0.5, -np.expm1(-0.5), 0),
    (dist.HurdleLogNormal(0.7), 0, 0.3, 0),
    (dist.Truncated(dist.HurdleLogNormal(0.5), upper=1), 0, 2 / 3, 0),
    (dist.Mixture([0.2, 0.8], [dist.DiracDelta(0.3), dist.Normal(0.3)]), 0.3, 0.2, 0.4),
]
# fmt: on


@pytest.mark.parametrize(
    ("d", "atom", "mass", "below"), WITH_ATOMS, ids=lambda x: getattr(x, "family", "")
)
def test_point_masses_get_their_share_of_the_coordinates(d, atom, mass, below):
    levels = (np.arange(200) + 0.5) / 200
    y, transform = special.logit(levels), d.default_transform
    x = value(transform.backward(y))
    np.testing.assert_array_equal(x == atom, (below < levels) & (levels < below + mass))
    assert_close(value(transform.forward(x))[x != atom], y[x != atom], atol=1e-9)
    assert value(transform.backward(transform.forward(atom))) == atom
    assert_close(value(dist.logp(d, x) + transform.log_jac_det(y)), stats.logistic.logpdf(y))


def test_a_censored_prior_is_sampled_with_its_point_mass():
    m = tl.Model()
    x = m.param("x", dist.Censored(dist.Normal(), lower=0))
    m.observe("y", dist.Normal(x, 1), 0.0)
    trace = tl.sample(m, 4000, chains=1, seed=1, progressbar=False)
    at_zero = (trace["posterior"]["x"] == 0).mean()
    assert abs(at_zero - 1 / (1 + np.sqrt(0.5))) < 0.04


def test_every_angle_has_the_same_finite_weight_over_its_turns():
    y = np.array([-3.0, 0.0, 0.4, 2.0]) + 2 * np.pi * np.arange(-20, 21)[:, None]
    assert_close(np.exp(value(transforms.circular.log_jac_det(y))).sum(axis=0), np.full(4, 10))


def test_an_angle_without_concentration_is_sampled_uniformly():
    m = tl.Model()
    m.param("angle", dist.VonMises(0, 0))
    trace = tl.sample(m, 4000, chains=1, seed=1, progressbar=False)
    assert_uniform(stats.uniform(-np.pi, 2 * np.pi).cdf(trace["posterior"]["angle"][0, ::10]))


def extremes():
    """Families whose plain draws round to an end of the support, overflow, or give NaN."""
    tiny = np.finfo(tl.config.floatX).tiny
    # fmt: off
    return [
        dist.Gamma(1e-3, 1e-3), dist.ChiSquared(1e-3), dist.InverseGamma(1e-3, 1e-3),
        dist.LogNormal(0, 1e3), dist.Weibull(1e-3, 1), dist.Pareto(1e-3, 1),
        dist.Wald(1e-20, 1e-20, alpha=4), dist.Wald(1e10, 1e-10), dist.HalfStudentT(1e-3),
        dist.StudentT(1e-3), dist.SkewStudentT(1e-3, 1e-3), dist.Exponential(tiny),
        dist.Beta(1e-3, 1e-3), dist.Beta(tiny, tiny), dist.Kumaraswamy(1e-3, 1e-3),
        dist.LogitNormal(0, 1e3), dist.Uniform(1, 1 + 1e-6),
        dist.Truncated(dist.LogNormal(0, 1e3), upper=1),
        dist.Mixture(HALVES, dist.Gamma([1e-3, 1e-4], 1)),
        dist.NegativeBinomial(100, tiny), dist.NegativeBinomial(1e18, 0.01),
        dist.Geometric(1e-30), dist.DiscreteWeibull(0.5, 1e-3), dist.BetaBinomial(tiny, tiny, 5),
        dist.Dirichlet(np.full(4, 1e-3)), dist.Dirichlet(np.array([tiny, tiny, 3 * tiny])),
        dist.Dirichlet([1e-3, 5]), dist.DirichletMultinomial(5, np.full(3, tiny)),
        dist.StickBreakingWeights(1e-3, 3), dist.StickBreakingWeights(tiny, 3),
        dist.MvStudentT(1e-3, chol=np.array([[1, 0], [0.5, 1]], tl.config.floatX)),
        dist.Wishart(2.01, np.eye(3, dtype=tl.config.floatX) + 1), dist.LKJCorr(3, 1e-3),
        dist.LKJCholeskyCov(1e-3, 3, dist.Gamma(1e-3, 1)),
    ]
    # fmt: on


@pytest.mark.parametrize("floatX", ["float64", "float32"])
def test_draws_that_underflow_or_overflow_stay_inside_the_support(floatX, mode):
    with tl.config.change_flags(floatX=floatX):
        families, srng = extremes(), RandomStream(0)
        found = tl.function([], [d.draw(srng, 300) for d in families], mode=mode)()
        for d, draws in zip(families, map(np.asarray, found), strict=True):
            assert np.isfinite(draws).all(), d
            outside = d.support.excludes(pt.as_tensor(draws))
            assert outside is None or not value(outside).any(), d
            if d.support is constraints.simplex:
                assert (draws > 0).all(), d
            elif not (d.event_ndim or d.support.integer):
                lower, upper = (value(pt.as_tensor(x)) for x in (d.bounds.lower, d.bounds.upper))
                assert ((lower < draws) & (draws < upper)).all(), d


def test_skew_t_draws_with_tiny_shapes_fall_on_the_right_side():
    draws = value(dist.SkewStudentT(1e-4, 3e-4).draw(RandomStream(0), 2000))
    assert stats.binomtest((draws > 0).sum(), 2000, 0.25).pvalue > 1e-3


def test_draws_from_vague_priors_can_be_parameters(mode):
    srng = RandomStream(1)
    shares = dist.Dirichlet(8 * dist.Dirichlet(np.full(6, 0.05)).draw(srng, 300)).draw(srng)
    noise = dist.Normal(0, tau=dist.Gamma(1e-3, 1e-3).draw(srng, 300)).draw(srng)
    shares, noise = tl.function([], [shares, noise], mode=mode)()
    assert_close(shares.sum(axis=-1), np.ones(300))
    assert np.isfinite(noise).all()
