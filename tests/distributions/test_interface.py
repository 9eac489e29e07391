"""What the base class promises: parameters, shapes, errors and extension."""

import inspect
import pickle

import numpy as np
import pytest
from scipy import special, stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.distributions import constraints, transforms
from tensorlib.errors import ParameterError, ShapeError
from tensorlib.random import RandomStream
from tests.distributions import multivariate_rows, univariate_rows
from tests.distributions.table import assert_uniform
from tests.support import assert_close

COV = np.array([[2.0, 0.6], [0.6, 1.0]])
CHOL = np.linalg.cholesky(COV)


def value(x, /, **inputs):
    return x.eval(inputs, mode="FAST_COMPILE")


# fmt: off
EQUIVALENTS = [
    (dist.Normal(1, tau=4), dist.Normal(1, 0.5)),
    (dist.HalfNormal(), dist.HalfNormal(1)),
    (dist.StudentT(3, lam=4), dist.StudentT(3, 0, 0.5)),
    (dist.Exponential(scale=4), dist.Exponential(0.25)),
    (dist.Gamma(mu=2, sigma=0.5), dist.Gamma(16, 8)),
    (dist.InverseGamma(mu=2, sigma=1), dist.InverseGamma(6, 10)),
    (dist.Beta(mu=0.25, nu=8), dist.Beta(2, 6)),
    (dist.Beta(mu=0.5, sigma=0.25), dist.Beta(1.5, 1.5)),
    (dist.AsymmetricLaplace(mu=0, b=1, q=0.8), dist.AsymmetricLaplace(2, 0, 1)),
    (dist.Wald(2, phi=3), dist.Wald(2, 6)),
    (dist.Wald(lam=6, phi=3), dist.Wald(2, 6)),
    (dist.Rice(b=3, sigma=2), dist.Rice(6, 2)),
    (dist.NegativeBinomial(p=0.25, n=2), dist.NegativeBinomial(6, 2)),
    (dist.NegativeBinomial(p=0.25, alpha=2), dist.NegativeBinomial(mu=6, n=2)),
    (dist.Binomial(4, logit_p=np.log(3)), dist.Binomial(4, 0.75)),
    (dist.Categorical(logit_p=np.log([1, 3])), dist.Categorical([0.25, 0.75])),
    (dist.MvNormal(chol=CHOL.T, lower=False), dist.MvNormal([0, 0], COV)),
    (dist.MvStudentT(3, COV), dist.MvStudentT(3, tau=np.linalg.inv(COV))),
    (dist.Wishart(3, scale_chol=CHOL), dist.Wishart(3, COV)),
    (dist.Truncated(dist.Normal(0, 2), lower=0), dist.HalfNormal(2)),
    (dist.Truncated(dist.Poisson(3), lower=1), dist.HurdlePoisson(1, 3)),
    (dist.Censored(dist.Poisson(3), upper=1), dist.Bernoulli(-np.expm1(-3))),
    (dist.Mixture([0.25, 0.75], [dist.DiracDelta(0), dist.Poisson(3)]),
     dist.ZeroInflatedPoisson(0.75, 3)),
    (dist.CustomDist(2, dist=lambda rate, size: dist.Gamma(1, rate)), dist.Exponential(2)),
]
# fmt: on


@pytest.mark.parametrize(("d", "same"), EQUIVALENTS, ids=lambda d: d.family)
def test_equivalent_forms(d, same):
    x = value(d.draw(RandomStream(0), 8))
    assert_close(value(dist.logp(d, x)), value(dist.logp(same, x)))


# fmt: off
REFUSALS = [
    (lambda: dist.Normal(0, 1, tau=1), TypeError, "Normal was given mu, sigma, tau"),
    (lambda: dist.Gamma(2, sigma=1), TypeError, r"It takes \(alpha, beta\).*\(mu, sigma\)"),
    (lambda: dist.Gamma(2), TypeError, "Gamma was given alpha"),
    (lambda: dist.Beta(mu=0.5, sigma=0.1, nu=3), TypeError, "Beta was given"),
    (lambda: dist.Normal(scale=1), TypeError, "Normal: .*'scale'"),
    (lambda: dist.Normal("a"), TypeError, "mu must be numeric"),
    (lambda: dist.Normal(dist.Normal()), TypeError, "Model.param"),
    (lambda: dist.Normal().draw(5), TypeError, "needs a RandomStream"),
    (lambda: dist.logp(pt.dscalar(), 1), TypeError, "must be a distribution"),
    (lambda: dist.Normal(0, tau=[1, -4]), ParameterError, r"tau must be .* -4.0 \(at index 1\)"),
    (lambda: dist.Normal(np.nan), ParameterError, "mu must be a number, but is nan"),
    (lambda: dist.Beta(mu=0.5, sigma=0.6), ParameterError, "sigma must be less than .* 0.6"),
    (lambda: dist.Binomial(2.5, 0.5), ParameterError, "n must be a non-negative integer"),
    (lambda: dist.Categorical([0.5, 0.6]), ParameterError, "sum of 1"),
    (lambda: dist.OrderedLogistic(0, [1, 0]), ParameterError, "cutpoints must increase"),
    (lambda: dist.MvNormal(cov=CHOL), ParameterError, "cov must be symmetric"),
    (lambda: dist.MvNormal(chol=COV), ParameterError, "chol must be lower triangular"),
    (lambda: dist.Truncated(dist.Beta(1, 1), 2), ParameterError, "no values from lower"),
    (lambda: dist.Truncated(dist.Beta(1, 1), 1), ParameterError, "no values from lower"),
    (lambda: dist.Truncated(dist.Poisson(1), 0.5), ParameterError, "lower must be an integer"),
    (lambda: dist.AR([0.5], steps=-1), ParameterError, "steps must be"),
    (lambda: dist.Normal([0, 1], [1, 2, 3]), ShapeError, r"\(2,\) and \(3,\) do not broadcast"),
    (lambda: dist.Normal([0, 1]).draw(RandomStream(0), ()), ShapeError, "no room"),
    (lambda: dist.Dirichlet(1), ShapeError, "a needs 1 or more axes"),
    (lambda: dist.logp(dist.Dirichlet([1, 1]), [1.0]), ShapeError, r"must end in \(2,\)"),
    (lambda: dist.MvNormal(np.zeros(3), COV), ShapeError, "mu has the length 3"),
    (lambda: dist.NormalMixture([0.5, 0.5], [0, 1, 2]), ShapeError, "2 weights for 3 components"),
    (lambda: dist.ZeroSumNormal([1, 2]), ShapeError, "sigma must have the length 1"),
    (lambda: dist.GaussianRandomWalk().shape, ShapeError, "give it steps"),
    (lambda: dist.AR(pt.dvector()), ShapeError, "Give ar_order"),
    (lambda: dist.Mixture([0.5, 0.5], [dist.Normal(), dist.Poisson(1)]), ValueError, "discrete"),
    (lambda: dist.Truncated(dist.Dirichlet([1, 1]), 0), NotImplementedError, "multivariate"),
    (lambda: dist.logcdf(dist.Flat(), 0), NotImplementedError, "Flat has no CDF"),
    (lambda: dist.Flat().draw(RandomStream(0)), NotImplementedError, "no way to draw"),
    (lambda: dist.logp(dist.CustomDist(), 0), NotImplementedError, "neither logp nor dist"),
    (lambda: dist.logp(dist.CustomDist(logp=pt.sum), [0, 1]), ShapeError, "one term for each"),
]
# fmt: on


@pytest.mark.parametrize(("action", "error", "message"), REFUSALS)
def test_refusals(action, error, message):
    with pytest.raises(error, match=message):
        action()


def test_signature_lists_every_parameter():
    assert str(inspect.signature(dist.Normal)) == "(mu=0, sigma=1, tau=None)"
    assert list(inspect.signature(dist.Wald).parameters) == ["mu", "lam", "phi", "alpha"]


def test_repr_shows_the_parts():
    d = dist.Truncated(dist.Normal(pt.dscalar("m"), tau=2), lower=0)
    assert repr(d) == "Truncated(Normal(mu=m, tau=2.0), lower=0.0)"


def test_improper_families(mode):
    x = pt.dvector("x")
    outputs = [dist.logp(d, x) for d in (dist.Flat(), dist.HalfFlat())]
    outputs += [d.starting_point(2) for d in (dist.Flat(), dist.HalfFlat())]
    found = tl.function([x], outputs, mode=mode)([-1, 3])
    assert_close(found, [[0, 0], [-np.inf, 0], [0, 0], [1, 1]])


def test_data_outside_the_support(mode):
    """Constants and shared data take another path than a function's inputs."""
    rate, x = pt.dscalar("rate"), np.array([-1, 0, 0.5, 2, np.inf])
    data = tl.shared(x)
    families = dist.Gamma(2, rate), dist.Poisson(rate), dist.Truncated(dist.Gamma(2, rate), 1)
    outputs = [dist.logp(d, y) for d in families for y in (x, data)]
    found = np.array(tl.function([rate], outputs, mode=mode)(3))
    gamma, x = stats.gamma(2, scale=1 / 3), x[:-1]
    kept = np.where(x >= 1, gamma.logpdf(x) - gamma.logsf(1), -np.inf)
    assert_close(
        found[:, :-1], np.repeat([gamma.logpdf(x), stats.poisson(3).logpmf(x), kept], 2, 0)
    )
    assert (found[:, -1] == -np.inf).all()


def test_degenerate_parameters(mode):
    zero = pt.dscalar("zero")
    families = [
        dist.Bernoulli(zero),
        dist.Binomial(3, zero),
        dist.Binomial(zero, 0.5),
        dist.Poisson(zero),
        dist.NegativeBinomial(zero, 2),
        dist.Categorical([1 - zero, zero]),
        dist.ZeroInflatedPoisson(zero, 2),
        dist.DiracDelta(zero),
    ]
    x = np.array([0, 1])
    outputs = [pt.stack([f(d, x) for d in families]) for f in (dist.logp, dist.logcdf)]
    outputs.append(pt.stack([d.draw(RandomStream(0)) for d in families]))
    logp, logcdf, draws = tl.function([zero], outputs, mode=mode)(0)
    assert_close(logp, [[0, -np.inf]] * len(families), atol=1e-15)
    assert_close(logcdf, np.zeros_like(logp), atol=1e-15)
    assert not draws.any()


def test_shapes():
    n = pt.lscalar("n")
    d = dist.MvNormal(np.zeros((4, 1, 2)), np.stack([COV] * 3))
    assert (d.shape, d.event_ndim, d.dtype) == ((4, 3, 2), 1, "float64")
    assert dist.logp(d, np.zeros((5, 1, 1, 2))).type.shape == (5, 4, 3)
    assert dist.logp(dist.Uniform(0, [1, 2]), np.zeros((3, 1))).type.shape == (3, 2)
    assert value(d.draw(RandomStream(0), (n, 4, 3)), n=0).shape == (0, 4, 3, 2)
    assert value(dist.logp(dist.Poisson(2), np.zeros(0, int))).shape == (0,)
    assert dist.Bernoulli([0.5, 0.5]).starting_point((3, 2)).type.shape == (3, 2)


@pytest.mark.parametrize(
    "d",
    [
        dist.ZeroSumNormal(2),
        dist.GaussianRandomWalk(),
        dist.AR([0.5, 0.2]),
        dist.GARCH11(1, 0.2, 0.3, 1),
        dist.Mixture([0.5, 0.5], [dist.ZeroSumNormal(1), dist.ZeroSumNormal(2)]),
    ],
    ids=lambda d: d.family,
)
def test_lengths_come_from_the_shape(d):
    shaped, x = d.with_shape((3, 5)), pt.dmatrix("x")
    assert shaped.shape == (5,)
    draws = value(shaped.draw(RandomStream(0), 3))
    assert_close(value(dist.logp(d, x), x=draws), value(dist.logp(shaped, draws)))


def test_default_transforms():
    halves = [dist.HalfNormal(), dist.Gamma(1, 1)]
    assert dist.Beta(1, 1).default_transform == transforms.logodds
    assert dist.Dirichlet([1, 1]).default_transform == transforms.simplex
    assert dist.VonMises().default_transform == transforms.circular
    assert dist.Mixture([0.5, 0.5], halves).default_transform == transforms.log
    unlike = dist.Mixture([0.5, 0.5], dist.Uniform([0, 2], [1, 3]))
    for d in dist.Normal(), dist.Poisson(1), dist.Censored(dist.Poisson(1), 1):
        assert d.default_transform is None
    assert value(dist.logp(unlike, unlike.starting_point())) == np.log(0.5)
    narrow = dist.TruncatedNormal(lower=1, upper=2)
    for d, centre in (dist.Pareto(1, 2), 3), (narrow, 1.5), (unlike, 1.5):
        assert value(d.default_transform.backward(0)) == centre


@pytest.mark.parametrize("row", [*univariate_rows.ROWS, *multivariate_rows.ROWS], ids=str)
def test_single_precision_stays_single(row):
    with tl.config.change_flags(floatX="float32"):
        d = row.distribution({name: x.astype("float32") for name, x in row.values.items()})
        assert dist.logp(d, d.starting_point()).dtype == "float32"
        assert d.draw(RandomStream(0)).dtype in ("float32", "int64")


def test_pickling():
    d = dist.Truncated(dist.Gamma(mu=2, sigma=pt.dscalar("s")), 1)
    copy = pickle.loads(pickle.dumps(d))
    assert value(dist.logp(copy, 2), s=1) == value(dist.logp(d, 2), s=1)


def test_numerical_quantile_has_second_derivatives():
    q = pt.dscalar("q")
    slope = tl.grad(dist.icdf(dist.Truncated(dist.Exponential(1), 2), q), q)
    assert_close(value(tl.grad(slope, q), q=0.75), 16, rtol=1e-7)


def test_unpacking_a_covariance_factor():
    packed = CHOL[np.tril_indices(2)]
    chol, corr, sds = map(value, dist.LKJCholeskyCov(2, 2, dist.HalfNormal()).unpack(packed))
    assert_close(chol, CHOL)
    assert_close(corr * np.outer(sds, sds), COV)
    assert_close(np.diag(corr), [1, 1])


class Rayleigh(dist.Distribution):
    parameters = {"sigma": constraints.positive}
    support = constraints.nonnegative

    @staticmethod
    def log_density(x, sigma):
        return pt.log(x / sigma**2) - 0.5 * (x / sigma) ** 2

    @staticmethod
    def log_ccdf(x, sigma):
        return -0.5 * (x / sigma) ** 2


def test_a_subclass_gets_everything_from_two_formulas():
    d, reference, x = Rayleigh(2), stats.rayleigh(0, 2), np.array([-1, 0.5, 3])
    assert_close(value(dist.logp(d, x)), reference.logpdf(x))
    assert_close(value(dist.logcdf(d, x)), reference.logcdf(x))
    assert_close(value(dist.icdf(d, 0.3)), reference.ppf(0.3))
    assert_uniform(reference.cdf(value(d.draw(RandomStream(0), 300))))
    assert d.default_transform == transforms.log
    with pytest.raises(ParameterError, match="Rayleigh: sigma must be positive"):
        Rayleigh(0)


def test_custom_vectors():
    d = dist.CustomDist(
        np.array([[1.0, 2, 3], [0, 0, 1]]),
        logp=lambda x, logits: (x * pt.special.log_softmax(logits, -1)).sum(axis=-1),
        random=lambda logits, rng, size: rng.multinomial(1, special.softmax(logits, -1), size),
        support_point=lambda rv, size, logits: rv[..., 0].set(1),
        signature="(n)->(n)",
        dtype="int64",
    )
    assert (d.shape, d.event_ndim) == ((2, 3), 1)
    draw = tl.function([], d.draw(RandomStream(0), (20, 2)), mode="FAST_COMPILE")
    assert (draw().sum(axis=-1) == 1).all()
    assert (draw() != draw()).any()
    expected = special.log_softmax([[1, 2, 3], [0, 0, 1]], -1)[:, 0]
    assert_close(value(dist.logp(d, d.starting_point())), expected)


def test_custom_draws_must_have_the_size_asked_for():
    d = dist.CustomDist(random=lambda rng, size: rng.normal())
    with pytest.raises(ShapeError, match=r"must return the shape \(3,\)"):
        value(d.draw(RandomStream(0), 3))
