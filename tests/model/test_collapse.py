"""Algebra on the data gives the plain sum, which SciPy computes row by row, for any data."""

import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
from scipy import special, stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.errors import ShapeError
from tensorlib.ifelse import ifelse

N, GROUPS = 6000, 30


def table(seed=0, n=N, repeats=True):
    rng = np.random.default_rng(seed)
    dose = rng.integers(3, size=n) * 0.5 if repeats else rng.random(n)
    return {
        "g": rng.integers(GROUPS, size=n),
        "dose": dose,
        "x": rng.normal(size=(n, 3)),
        "real": rng.normal(size=n),
        "size": rng.gamma(2, size=n),
        "count": rng.poisson(2, n),
        "flag": rng.integers(2, size=n),
    }


def linear(t, p):
    return p["a"][t["g"]] + p["b"][0] * t["dose"]


def censored(t, p):
    law = stats.gamma(p["s"], scale=np.exp(-t["x"] @ p["b"]))
    return np.where(t["size"] >= 5, law.logsf(5), law.logpdf(t["size"]))


def multivariate_normal(x, mean, covariance):
    return [stats.multivariate_normal(mean, covariance).logpdf(x).sum()] if len(x) else []


# The rows' terms as a graph and by SciPy, and what is to be done to them.
CASES = {
    "regression": (
        lambda t, p: dist.logp(dist.Normal(p["a"][0] + t["x"] @ p["b"], p["s"]), t["real"]),
        lambda t, p: stats.norm.logpdf(t["real"], p["a"][0] + t["x"] @ p["b"], p["s"]),
        "compressed to 4",
    ),
    "mixed model with known errors": (
        lambda t, p: dist.logp(dist.Normal(linear(t, p) + t["x"] @ p["b"], t["size"]), t["real"]),
        lambda t, p: stats.norm.logpdf(t["real"], linear(t, p) + t["x"] @ p["b"], t["size"]),
        "compressed to 34",
    ),
    "slopes and scales by group": (
        lambda t, p: dist.logp(
            dist.Normal(p["a"][t["g"]] * t["dose"] - 2, p["a"].exp()[t["g"]]), t["real"]
        ),
        lambda t, p: stats.norm.logpdf(
            t["real"], p["a"][t["g"]] * t["dose"] - 2, np.exp(p["a"])[t["g"]]
        ),
        "compressed to 90",
    ),
    "log-normal": (
        lambda t, p: dist.logp(dist.LogNormal(linear(t, p), p["s"]), t["size"]),
        lambda t, p: stats.lognorm.logpdf(t["size"], p["s"], scale=np.exp(linear(t, p))),
        "compressed",
    ),
    "counts": (
        lambda t, p: dist.logp(dist.Poisson(linear(t, p).exp()), t["count"]),
        lambda t, p: stats.poisson.logpmf(t["count"], np.exp(linear(t, p))),
        "merged into 90",
    ),
    "a choice by the outcome": (
        lambda t, p: pt.switch(t["flag"], -pt.softplus(-linear(t, p)), -pt.softplus(linear(t, p))),
        lambda t, p: stats.bernoulli.logpmf(t["flag"], special.expit(linear(t, p))),
        "merged into 90",
    ),
    "independent gammas": (
        lambda t, p: dist.logp(dist.Gamma(p["s"], p["b"][0].exp()), t["size"]),
        lambda t, p: stats.gamma.logpdf(t["size"], p["s"], scale=np.exp(-p["b"][0])),
        "merged into 1",
    ),
    "a curve of doses that may be zero": (
        lambda t, p: t["real"] * pt.sigmoid(p["s"] * pt.log(t["dose"]) - p["b"][0]),
        lambda t, p: t["real"] * t["dose"] ** p["s"] / (t["dose"] ** p["s"] + np.exp(p["b"][0])),
        "merged into 3",
    ),
    "categories": (
        lambda t, p: dist.logp(dist.Categorical(logit_p=linear(t, p)[:, None] * p["b"]), t["flag"]),
        lambda t, p: np.choose(t["flag"], special.log_softmax(linear(t, p) * p["b"][:, None], 0)),
        "merged into 180",
    ),
    "one entry of each row": (
        lambda t, p: pt.sigmoid(linear(t, p)[:, None] - p["b"])[pt.arange(t["g"].size), t["flag"]],
        lambda t, p: special.expit(linear(t, p) - p["b"][t["flag"]]),
        "merged into 180",
    ),
    "a matrix of observations": (
        lambda t, p: dist.logp(dist.Normal(linear(t, p)[:, None] + p["b"], p["b"].exp()), t["x"]),
        lambda t, p: stats.norm.logpdf(t["x"], linear(t, p)[:, None] + p["b"], np.exp(p["b"])).flat,
        "18,000 rows of squares are compressed to 270",
    ),
    "multivariate": (
        lambda t, p: dist.logp(dist.MvNormal(p["b"], p["s"] * np.eye(3) + 1), t["x"]),
        lambda t, p: multivariate_normal(t["x"], p["b"], p["s"] * np.eye(3) + 1),
        "6,000 rows of squares are compressed to 4",
    ),
    "weighted": (
        lambda t, p: t["count"] * dist.logp(dist.Normal(t["x"] @ p["b"], p["s"]), t["real"]),
        lambda t, p: t["count"] * stats.norm.logpdf(t["real"], t["x"] @ p["b"], p["s"]),
        "compressed to 3",
    ),
    "masked": (
        lambda t, p: dist.logp(dist.Normal(t["x"] @ p["b"], p["s"]), t["real"])[t["flag"] > 0],
        lambda t, p: stats.norm.logpdf(t["real"], t["x"] @ p["b"], p["s"])[t["flag"] > 0],
        "compressed to 3",
    ),
    "censored": (
        lambda t, p: dist.logp(
            dist.Censored(dist.Gamma(p["s"], (t["x"] @ p["b"]).exp()), None, 5),
            pt.minimum(t["size"], 5),
        ),
        censored,
        "split",
    ),
}


def build(terms, data, fixed=False):
    m = tl.Model()
    columns = {k: pt.constant(v) if fixed else m.data(k, v) for k, v in data.items()}
    shapes = {"a": GROUPS, "b": 3}
    parameters = {name: m.param(name, dist.Flat(), shape=n) for name, n in shapes.items()}
    parameters["s"] = m.param("s", dist.Flat()).exp()
    m.potential("rows", terms(columns, parameters))
    return m


def check(density, terms, data):
    def plain(x):
        return math.fsum(terms(data, {"a": x[:GROUPS], "b": x[GROUPS:-1], "s": np.exp(x[-1])}))

    x, move = np.random.default_rng(1).uniform(-0.5, 0.5, (2, density.ndim))
    logp, gradient = density.value_and_grad(x)
    np.testing.assert_allclose(logp, plain(x), 1e-12)
    slope = (plain(x + 1e-5 * move) - plain(x - 1e-5 * move)) / 2e-5
    np.testing.assert_allclose(gradient @ move, slope, 1e-6)


def what_was_done(model):
    return str(tl.sampling.plan(model, "FAST_COMPILE", reparameterize=False))


# The rewrites know no mode, so the other modes take one case of each.
RUNS = [(name, "NUMBA") for name in CASES] + [
    (name, mode) for name in ("log-normal", "a choice by the outcome") for mode in ("C", "JAX")
]


@pytest.mark.parametrize(("name", "mode"), RUNS)
def test_a_shortened_sum_is_the_plain_one_for_any_data(name, mode):
    ours, theirs, note = CASES[name]
    m = build(ours, table())
    density = m.compile(mode)
    assert note in what_was_done(m)
    check(density, theirs, table())
    sizes = [700] if mode == "JAX" else [700, 3, 1, 0]  # It traces again for each length.
    for n in sizes:
        m.set_data(data := table(n, n, repeats=False))
        check(density, theirs, data)


def test_work_does_not_grow_with_rows_that_merge():
    ours = CASES["counts"][0]
    few, many = (build(ours, table(n=n), fixed=True).compile() for n in (3000, 30000))
    assert few.work == many.work


def test_rows_that_all_differ_are_left_alone():
    assert "merged" not in what_was_done(build(CASES["counts"][0], table(repeats=False)))


def exact_regression(y, design, coefficients, sigma):
    """The log-density and its slope in the coefficients, in exact rational arithmetic."""
    exact = np.vectorize(Fraction, [object])
    residual = exact(y) - exact(design) @ exact(coefficients)
    logp = -float(residual @ residual) / 2 / sigma**2 - y.size * np.log(2 * np.pi * sigma**2) / 2
    return logp, (exact(design).T @ residual).astype(float) / sigma**2


@pytest.mark.parametrize("hardship", ["large mean", "collinear", "almost perfect", "by group"])
def test_a_quadratic_form_keeps_its_digits(hardship):
    rng = np.random.default_rng(2)
    g, x = rng.integers(4, size=600), rng.normal(size=(600, 3))
    design, truth, noise = np.c_[np.ones(600), x], np.array([1.0, 2, -3, 4]), 1.0
    if hardship == "large mean":
        truth[0] = 1e5
    elif hardship == "collinear":
        design[:, 2:] = design[:, :2] + [0, 1e-9] * x[:, 1:]
    elif hardship == "almost perfect":
        noise = 1e-4
    else:
        design, truth = np.eye(4)[g], truth + 1e10
    y, point = design @ truth + noise * rng.normal(size=600), truth + 0.1 * noise
    m = tl.Model()
    b = m.param("b", dist.Flat(), shape=4)
    m.observe("y", dist.Normal(b[g] if hardship == "by group" else pt.dot(design, b), noise), y)
    assert "compressed" in what_was_done(m)
    (logp, slope), expected = (
        m.compile().value_and_grad(point),
        exact_regression(y, design, point, noise),
    )
    np.testing.assert_allclose(logp, expected[0], 1e-10)
    np.testing.assert_allclose(slope, expected[1], 0, 1e-10 * abs(expected[1]).max())


def test_a_multivariate_regression_keeps_its_digits():
    rng, mixing = np.random.default_rng(5), np.array([[1.0, 0], [3, 1]])
    design, truth = np.c_[np.ones(600), rng.normal(size=600)], np.array([[1e5, -1e5], [2, 3]])
    y, point = design @ truth + rng.normal(size=(600, 2)), truth + 0.1
    m = tl.Model()
    b = m.param("b", dist.Flat(), shape=(2, 2))
    m.observe("y", dist.MvNormal(b[0] + pt.dot(design[:, 1:], b[1:]), chol=mixing), y)
    assert "compressed to 4" in what_was_done(m)
    exact = np.vectorize(Fraction, [object])
    whitened = (exact(y) - exact(design) @ exact(point)) @ np.array([[1, -3], [0, 1]])
    expected = -float((whitened**2).sum()) / 2 - 600 * np.log(2 * np.pi)
    np.testing.assert_allclose(m.compile().value_and_grad(point.ravel())[0], expected, 1e-10)


def test_nested_and_crossed_effects_in_blocks(mode):
    rng = np.random.default_rng(3)
    data = table(repeats=False) | {"other": np.sort(rng.integers(GROUPS, size=N))}

    def terms(t, p):
        mean = p["a"][t["g"]] + p["b"][t["g"] % 3] - p["a"][t["other"]] + p["s"] * t["dose"]
        return -(((t["real"] - mean) ** 2 + 1) ** 0.7)

    density = build(terms, data, fixed=True).compile(mode)
    check(density, terms, data)
    assert density.work < 0.95 * build(terms, data).compile("FAST_COMPILE").work


@pytest.mark.parametrize("per_row", [2, 9])
def test_a_sparse_design(per_row):
    rng = np.random.default_rng(4)
    design = np.zeros((600, 300))
    np.put_along_axis(design, rng.integers(300, size=(600, per_row)), rng.random((600, 1)), 1)
    design[:, 7], y, point = 1, rng.poisson(1, 600), rng.normal(0, 0.3, 300)
    m = tl.Model()
    m.observe("y", dist.Poisson(pt.dot(design, m.param("b", dist.Flat(), shape=300)).exp()), y)
    assert "sparse" in what_was_done(m)
    (logp, slope), rate = m.compile().value_and_grad(point), np.exp(design @ point)
    np.testing.assert_allclose(logp, stats.poisson.logpmf(y, rate).sum(), 1e-12)
    np.testing.assert_allclose(slope, design.T @ (y - rate), 0, 1e-11)


def counts_model():
    data, m = table(), tl.Model()
    rate = m.param("a", dist.Normal(), shape=GROUPS).exp()[m.data("g", data["g"])]
    m.observe("y", dist.Poisson(rate), data["count"])
    return m, data


def test_pointwise_likelihoods_and_pickles_keep_every_row():
    (m, data), point = counts_model(), np.linspace(-1, 1, GROUPS)
    density = pickle.loads(pickle.dumps(m.compile()))
    expected = stats.poisson.logpmf(data["count"], np.exp(point[data["g"]]))
    np.testing.assert_allclose(density.log_likelihood(point)["y"], expected, 1e-12)
    total = expected.sum() + stats.norm.logpdf(point).sum()
    np.testing.assert_allclose(density.value_and_grad(point)[0], total, 1e-12)


def test_bad_data_are_still_reported():
    data, a, point = table(), pt.tensor("a", shape=(GROUPS,)), np.zeros(GROUPS)
    g, y = tl.shared(data["g"], "g"), tl.shared(data["count"], "y")
    density = tl.Density(dist.logp(dist.Poisson(a.exp()[g]), y).sum(), [a])
    assert density.work < N
    g.set_value(np.r_[data["g"][1:], GROUPS])
    with pytest.raises(IndexError, match=f"index {GROUPS} .element {N - 1} "):
        density.value_and_grad(point)
    for length in N - 1, N + 1:
        g.set_value(np.zeros(length, int))
        with pytest.raises(ShapeError, match=str(length)):
            density.value_and_grad(point)
    g.set_value(data["g"])
    y.set_value(np.r_[-1, data["count"][1:]])
    assert density.value_and_grad(point)[0] == -np.inf


def gaussian(mean):
    return (
        lambda t, p: dist.logp(dist.Normal(mean(t, p), p["s"]), t["real"]),
        lambda t, p: stats.norm.logpdf(t["real"], mean(t, p), p["s"]),
    )


@pytest.mark.parametrize(
    "mean",
    [
        lambda t, p: p["a"][t["g"]] + p["b"][0] * (t["g"] / 7),
        lambda t, p: p["a"][t["g"]] + p["b"][0] * (t["g"] / 7) + p["b"][1] * t["size"],
        lambda t, p: p["a"][t["g"]] * t["size"] + p["b"][0] * t["size"],
    ],
    ids=["covariate of the group", "with one of the row", "slope and its deviations"],
)
def test_a_column_that_the_groups_explain_costs_no_digits(mean):
    (ours, theirs), data = gaussian(mean), table(n=600)
    m = build(ours, data)
    assert "compressed" in what_was_done(m)
    check(m.compile("FAST_COMPILE"), theirs, data)


@pytest.mark.parametrize("at_first", [True, False])
def test_an_infinite_residual_gives_minus_infinity(at_first):
    (ours, theirs), good, bad = gaussian(linear), table(n=600), table(n=600)
    bad["real"][5] = np.inf
    m = build(ours, bad if at_first else good)
    density = m.compile("FAST_COMPILE")
    m.set_data(bad)
    assert density.value_and_grad(np.zeros(density.ndim))[0] == -np.inf
    m.set_data(good)
    check(density, theirs, good)


def test_weights_may_become_negative():
    (ours, theirs, _), data = CASES["weighted"], table(n=600)
    m = build(ours, data)
    density = m.compile("FAST_COMPILE")
    m.set_data(data := data | {"count": data["count"] - 1})
    check(density, theirs, data)


def test_a_few_selected_rows_are_computed_alone():
    def terms(t, p):
        return ((t["x"] @ p["b"])[t["size"] > 4] ** 2 + p["s"]) ** 0.3

    density = build(terms, data := table()).compile("FAST_COMPILE")
    check(density, terms, data)
    every_row = build(terms, data | {"size": data["size"] + 4}).compile("FAST_COMPILE")
    assert density.work < 0.15 * every_row.work


def test_a_selection_out_of_bounds_is_reported():
    data, b = table(n=600), pt.tensor("b", shape=(3,))
    chosen = tl.shared(np.arange(600), "chosen")
    density = tl.Density(((pt.dot(data["x"], b)[chosen] - data["real"]) ** 2).sum(), [b])
    assert density.work < 600
    chosen.set_value(np.arange(1, 601))
    with pytest.raises(IndexError, match="index 600"):
        density.value_and_grad(np.zeros(3))


def test_blocks_do_not_turn_minus_infinity_into_nan():
    def terms(t, p):
        return pt.log(pt.maximum(p["a"][t["g"]] * t["size"], 0))

    density = build(terms, table(), fixed=True).compile("FAST_COMPILE")
    assert density.value_and_grad(-np.ones(density.ndim))[0] == -np.inf


def test_a_gradient_is_scaled_or_clipped_in_each_row():
    data, a, point = table(n=600), pt.tensor("a", shape=(GROUPS,)), np.linspace(-1, 1, GROUPS)
    g, y = data["g"], data["count"]
    for mean, slopes in [
        (tl.gradient.grad_scale(a[g], 3), 6 * (point[g] - y)),
        (tl.gradient.grad_clip(a[g], -1, 1), np.clip(2 * (point[g] - y), -1, 1)),
    ]:
        density = tl.Density(((mean - y) ** 2).sum(), [a], "FAST_COMPILE")
        np.testing.assert_allclose(density.value_and_grad(point)[1], np.bincount(g, slopes), 1e-12)


def test_new_data_need_not_suit_a_branch_that_they_do_not_take():
    a, y = pt.dscalar("a"), tl.shared(np.arange(600.0), "y")
    logp = ifelse(y.shape[0] > 100, -((y - y[99] - a) ** 2).sum(), 3 * a)
    density = tl.Density(logp, [a], "FAST_COMPILE")
    y.set_value(np.zeros(5))
    assert density.value_and_grad([2.0])[0] == 6


@pytest.mark.parametrize(
    "step", [lambda x, p: x - p["b"][0] * x / 50, lambda x, p: x + x], ids=["decay", "doubling"]
)
def test_an_unrolled_recurrence_compiles(step):
    def mean(t, p):
        x = p["a"][t["g"]] * t["dose"]
        for _ in range(40):
            x = step(x, p)
        return x

    (ours, theirs), data = gaussian(mean), table(n=600)
    check(build(ours, data).compile("FAST_COMPILE"), theirs, data)
