"""Rewrites keep a value's sign, its zeros and, before a jump or an edge, its every bit."""

import numpy as np
import pytest
from scipy import stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.rewrite.rounding import exact_nodes
from tests.support import assert_close, central_differences

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 5, 30)
Z = np.where(np.arange(30) < 10, 0, RNG.uniform(1, 5, 30))
POINTS = RNG.lognormal(size=(40, 2))


def density_of(formula, mode):
    a, b = pt.dscalars("a", "b")
    return tl.Density(formula(pt, a, b).sum() + 0 * (a + b), [a, b], mode)


def in_a_loop(t, a, b):
    if t is np:
        return np.floor(np.array([1.0, 2.0]) * a / a * np.ones((3, 1)))
    rows = tl.scan(lambda row: row * a / a, pt.ones((3, 100)), return_updates=False)
    return pt.floor(rows[:, :2] * np.array([1.0, 2.0]))


BRITTLE = {
    "floor": lambda t, a, b: t.floor(2 ** np.arange(4.0) * a / a),
    "comparison": lambda t, a, b: t.where(a * X / (a * X + b * Z) >= 1, a, b),
    "cast": lambda t, a, b: (4 * np.ones(3) * a / a).astype("int64") * b,
    "root": lambda t, a, b: t.sqrt(1 - a * X / (a * X + b * Z)),
    "arcsin": lambda t, a, b: t.arcsin(X * a * b / (X * a * b + Z)),
    "tie": lambda t, a, b: t.sign(a * X + -a * np.maximum(X, Z)),
    "loop": in_a_loop,
}


@pytest.mark.parametrize("name", BRITTLE)
def test_a_density_rounds_as_written_before_a_jump_or_an_edge(name, mode):
    density = density_of(BRITTLE[name], mode)
    found = [density.value_and_grad(point)[0] for point in POINTS]
    assert_close(found, [BRITTLE[name](np, *point).sum() for point in POINTS], 1e-12)


def test_a_function_rounds_a_product_before_a_jump(mode):
    x = pt.dvector("x")
    assert tl.function([x], pt.ceil(x * 10 - 1), mode)([0.1]) == np.ceil(0.1 * 10 - 1)


def test_a_share_that_is_exactly_one_stays_a_probability(mode):
    wins = np.random.default_rng(1).binomial(10, X / (X + Z))
    m = tl.Model()
    a, b = m.param("a", dist.Flat()), m.param("b", dist.Flat())
    m.observe("y", dist.Binomial(10, a * X / (a * X + b * Z)), wins)
    density = m.compile(mode)
    expected = [stats.binom.logpmf(wins, 10, a * X / (a * X + b * Z)).sum() for a, b in POINTS]
    assert_close([density.value_and_grad(point)[0] for point in POINTS], expected)


def test_the_terms_of_an_ordinary_likelihood_are_free_to_round():
    x, mu, sigma = pt.dvector("x"), pt.dvector("mu"), pt.exp(pt.dscalar())
    for family in dist.Normal(mu, sigma), dist.Gumbel(mu, sigma):
        logp = dist.logp(family, x).sum()
        assert not [node for node in exact_nodes([logp]) if node.out.ndim]


def test_single_precision_is_not_regrouped_into_overflow(mode):
    scale, gaps = pt.fscalar("scale"), np.array([1e20, 3e20], "float32")
    density = tl.Density(((gaps / scale) ** 2).sum(), [scale], mode)
    assert_close(density.value_and_grad([1e20])[0], 10.0, 1e-6)


SIGNED = [
    lambda t, a, x: t.log(t.exp(a) * x * x),
    lambda t, a, x: t.log(x * t.exp(a) / x),
    lambda t, a, x: t.log(-t.exp(a) * x),
    lambda t, a, x: t.log((t.exp(a) * x)[::-1] * x),
    lambda t, a, x: t.log(t.where(x < 0, x, t.exp(a)) * x),
    lambda t, a, x: t.log(t.exp(a) * x / (x + 2)),
]


def test_the_log_of_a_product_heeds_the_sign_of_every_factor(mode):
    a, x, values = pt.dscalar("a"), pt.dvector("x"), np.array([-2.0, 0.0, 3.0, -0.5, -3.0])
    function = tl.function([a, x], [formula(pt, a, x) for formula in SIGNED], mode)
    with np.errstate(all="ignore"):
        assert_close(function(0.3, values), [formula(np, 0.3, values) for formula in SIGNED])
    assert_close(function(-800.0, [-2.0])[0], [np.log(4) - 800])


def test_negating_an_unsigned_integer_wraps_before_abs(mode):
    u, values = pt.vector("u", dtype="uint8"), np.array([1, 200], "uint8")
    np.testing.assert_array_equal(tl.function([u], abs(-u), mode)(values), abs(-values))


CURVES = {
    "hill": lambda t, k, s: 1 / (1 + (k / Z) ** s),
    "negative_power": lambda t, k, s: 1 / (1 + (Z / k) ** -s),
    "logistic_in_the_log": lambda t, k, s: 1 / (1 + t.exp(-s * (t.log(Z) - t.log(k)))),
    "arrhenius": lambda t, k, s: s * t.exp(-k / Z),
}


@pytest.mark.parametrize("name", CURVES)
def test_a_curve_has_a_gradient_at_a_dose_of_zero(name, mode):
    point = np.array([1.5, 0.7])
    with np.errstate(all="ignore"):
        expected = central_differences(lambda x: CURVES[name](np, *x).sum(), [point], 0)
    assert_close(density_of(CURVES[name], mode).value_and_grad(point)[1], expected, 1e-6)
    k, s = pt.dscalars("k", "s")
    slopes = tl.function([k, s], tl.grad(CURVES[name](pt, k, s).sum(), [k, s]), mode)
    assert_close(slopes(*point), expected, 1e-6)
