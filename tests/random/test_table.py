"""Every distribution: against NumPy's draws, against SciPy's law, and with bad parameters."""
# ruff: noqa: E501

import functools
from typing import Any, NamedTuple

import numpy as np
import pytest
from scipy import stats

import tensorlib as tl
from tensorlib import random
from tensorlib.errors import ParameterError
from tests.support import MODES, assert_close

N = 3000
P = np.array([0.1, 0.0, 0.2, 0.3, 0.4])
MEAN, COV = np.array([1.0, -2.0]), np.array([[2.0, -0.9], [-0.9, 1.0]])
ITEMS = np.array([5.0, 7.0, 8.0, 11.0, 12.0])


class Row(NamedTuple):
    name: str
    parameters: dict
    # The law of one draw or, for a vector, of each of its elements.
    law: Any
    # How NumPy draws it, where that is not the method of the same name.
    numpy: Any = None
    options: dict = {}  # noqa: RUF012
    # Values outside the domain, besides NaN and minus infinity.
    invalid: dict = {}  # noqa: RUF012


def among(values, p=None):
    return stats.rv_discrete(
        values=(values, np.full(len(values), 1 / len(values)) if p is None else p)
    )


def repeated(sample):
    return lambda g: np.array([sample(g) for _ in range(N)])


def normal_vectors(method):
    laws = [stats.norm(m, v**0.5) for m, v in zip(MEAN, COV.diagonal(), strict=True)]
    return Row(
        "multivariate_normal",
        {"mean": MEAN, "cov": COV},
        laws,
        lambda g: g.multivariate_normal(MEAN, COV, N, method=method),
        {"method": method},
        {"cov": [[1.0, 2.0], [2.0, 1.0]] if method != "eigh" else [[1.0, 0.5], [0.0, 1.0]]},
    )


# fmt: off
TABLE = [
    Row("bernoulli", {"p": 0.3}, stats.bernoulli(0.3), lambda g: g.binomial(1, 0.3, N), invalid={"p": 1.5}),
    Row("beta", {"alpha": 0.4, "beta": 2.5}, stats.beta(0.4, 2.5), invalid={"alpha": 0.0, "beta": np.inf}),
    Row("betabinom", {"n": 9, "a": 2.0, "b": 3.0}, stats.betabinom(9, 2, 3), lambda g: g.binomial(9, g.beta(2, 3, N)), invalid={"n": -1}),
    Row("binomial", {"n": 200.0, "p": 0.7}, stats.binom(200, 0.7), lambda g: g.binomial(200, 0.7, N), invalid={"n": 2.5}),
    Row("categorical", {"p": P}, among(range(5), P), lambda g: g.choice(5, N, p=P), invalid={"p": P * 2}),
    Row("cauchy", {"loc": -4.0, "scale": 3.0}, stats.cauchy(-4, 3), lambda g: -4 + 3 * g.standard_cauchy(N)),
    Row("chisquare", {"df": 3.0}, stats.chi2(3)),
    Row("choice", {"a": 7}, stats.randint(0, 7), invalid={"a": 0}),
    Row("choice", {"p": P}, among(ITEMS, P), lambda g: g.choice(ITEMS, N, p=P), {"a": ITEMS}, {"p": [0.5, 0.5]}),
    Row("choice", {"a": 10**12}, stats.uniform(0, 10**12), options={"replace": False}, invalid={"a": N - 1}),
    Row("choice", {"a": 4000}, stats.randint(0, 4000), options={"replace": False}),
    Row("choice", {"a": 20000}, stats.randint(0, 20000), options={"replace": False}),
    Row("dirichlet", {"alphas": [0.5, 2.0, 4.0]}, [stats.beta(a, 6.5 - a) for a in (0.5, 2, 4)], invalid={"alphas": [0.0, 0.0, 0.0]}),
    Row("exponential", {"scale": 2.0}, stats.expon(0, 2), invalid={"scale": -1.0}),
    Row("f", {"dfnum": 3.0, "dfden": 7.0}, stats.f(3, 7)),
    Row("gamma", {"shape": 0.3, "scale": 2.0}, stats.gamma(0.3, 0, 2), invalid={"shape": np.inf}),
    Row("gamma", {"shape": 6.0, "rate": 4.0}, stats.gamma(6, 0, 0.25), lambda g: g.gamma(6, 0.25, N), invalid={"rate": 0.0}),
    Row("gengamma", {"alpha": 3.0, "p": 2.0, "lambd": 4.0}, stats.gengamma(1.5, 2, 0, 4), lambda g: 4 * g.gamma(1.5, 1, N) ** 0.5),
    Row("geometric", {"p": 0.2}, stats.geom(0.2), invalid={"p": 0.0}),
    Row("gumbel", {"loc": 1.0, "scale": 2.0}, stats.gumbel_r(1, 2)),
    Row("halfcauchy", {"loc": 1.0, "scale": 2.0}, stats.halfcauchy(1, 2), lambda g: 1 + 2 * abs(g.standard_cauchy(N))),
    Row("halfnormal", {"loc": 1.0, "scale": 2.0}, stats.halfnorm(1, 2), lambda g: 1 + 2 * abs(g.normal(size=N))),
    Row("hypergeometric", {"ngood": 30, "nbad": 50, "nsample": 25}, stats.hypergeom(80, 30, 25), invalid={"nsample": 81, "ngood": 10**9}),
    Row("integers", {"low": -3, "high": 8}, stats.randint(-3, 8), invalid={"low": 8}),
    Row("integers", {"low": -(2**63), "high": 2**62}, stats.uniform(-(2.0**63), 3 * 2.0**62), options={"endpoint": True}),
    Row("invgamma", {"shape": 3.0, "scale": 2.0}, stats.invgamma(3, 0, 2), lambda g: 2 / g.gamma(3, 1, N)),
    Row("laplace", {"loc": 1.0, "scale": 2.0}, stats.laplace(1, 2)),
    Row("logistic", {"loc": 1.0, "scale": 2.0}, stats.logistic(1, 2)),
    Row("lognormal", {"mean": 1.0, "sigma": 0.5}, stats.lognorm(0.5, 0, np.e)),
    Row("logseries", {"p": 0.8}, stats.logser(0.8), invalid={"p": 1.0}),
    Row("multinomial", {"n": 40, "p": P}, [stats.binom(40, p) for p in P], invalid={"p": P / 2}),
    Row("multivariate_hypergeometric", {"colors": [9, 0, 20, 14], "nsample": 30}, [stats.hypergeom(43, c, 30) for c in (9, 0, 20, 14)], invalid={"nsample": 44, "colors": [-1, 0, 40, 3]}),
    *map(normal_vectors, ["cholesky", "svd", "eigh"]),
    Row("nbinom", {"n": 2.5, "p": 0.1}, stats.nbinom(2.5, 0.1), lambda g: g.negative_binomial(2.5, 0.1, N)),
    Row("negative_binomial", {"n": 3.0, "p": 0.6}, stats.nbinom(3, 0.6), invalid={"p": 1e-300}),
    Row("noncentral_chisquare", {"df": 0.7, "nonc": 4.0}, stats.ncx2(0.7, 4), invalid={"nonc": 1e300}),
    Row("noncentral_f", {"dfnum": 3.0, "dfden": 8.0, "nonc": 2.0}, stats.ncf(3, 8, 2)),
    Row("normal", {"loc": 1.0, "scale": 2.0}, stats.norm(1, 2), invalid={"scale": -1.0}),
    Row("pareto", {"b": 3.0, "scale": 2.0}, stats.pareto(3, 0, 2), lambda g: 2 * (1 + g.pareto(3, N))),
    Row("permutation", {}, [among(ITEMS)] * 5, repeated(lambda g: g.permutation(ITEMS)), {"x": ITEMS}),
    Row("permuted", {}, [among(ITEMS)] * 5, repeated(lambda g: g.permuted(ITEMS)), {"x": ITEMS}),
    Row("poisson", {"lam": 3.5}, stats.poisson(3.5), invalid={"lam": 1e19}),
    Row("power", {"a": 2.5}, stats.powerlaw(2.5)),
    Row("random", {}, stats.uniform()),
    Row("rayleigh", {"scale": 2.0}, stats.rayleigh(0, 2)),
    Row("standard_cauchy", {}, stats.cauchy()),
    Row("standard_exponential", {}, stats.expon()),
    Row("standard_gamma", {"shape": 1.0}, stats.gamma(1)),
    Row("standard_normal", {}, stats.norm()),
    Row("standard_t", {"df": 2.5}, stats.t(2.5)),
    Row("t", {"df": 4.0, "loc": 1.0, "scale": 2.0}, stats.t(4, 1, 2), lambda g: 1 + 2 * g.standard_t(4, N)),
    Row("triangular", {"left": -1.0, "mode": 0.0, "right": 3.0}, stats.triang(0.25, -1, 4), invalid={"mode": 4.0}),
    Row("truncexpon", {"b": 1.5, "loc": 1.0, "scale": 2.0}, stats.truncexpon(1.5, 1, 2), lambda g: stats.truncexpon(1.5, 1, 2).ppf(g.random(N))),
    Row("uniform", {"low": -1.0, "high": 3.0}, stats.uniform(-1, 4), invalid={"high": -2.0}),
    Row("vonmises", {"mu": 0.0, "kappa": 1.5}, stats.vonmises(1.5), invalid={"kappa": np.inf}),
    Row("wald", {"mean": 2.0, "scale": 3.0}, stats.invgauss(2 / 3, 0, 3)),
    Row("weibull", {"shape": 1.5}, stats.weibull_min(1.5)),
    Row("zipf", {"a": 3.0}, stats.zipf(3), invalid={"a": 1.0}),
]
# fmt: on

rows = pytest.mark.parametrize("index", range(len(TABLE)), ids=[row.name for row in TABLE])


class Compiled(NamedTuple):
    function: Any
    generators: list
    parameters: list
    draws: list
    following: list


@functools.cache
def compiled(mode):
    """One function for the whole table, with the results of its first call."""
    generators = [random.shared_rng(seed=index) for index in range(len(TABLE))]
    parameters = [{k: tl.shared(np.array(v)) for k, v in row.parameters.items()} for row in TABLE]
    pairs = [
        getattr(random, row.name)(**given, **row.options, size=N, rng=rng, return_next_rng=True)
        for row, given, rng in zip(TABLE, parameters, generators, strict=True)
    ]
    updates = [(rng, following) for rng, (following, _) in zip(generators, pairs, strict=True)]
    function = tl.function([], [x for _, x in pairs], updates=updates, mode=mode)
    return Compiled(
        function, generators, parameters, function(), [x.get_value() for x in generators]
    )


def fit(draws, law):
    """The p-value of the draws' quantiles, which are spread over the steps of a discrete law."""
    upper = lower = law.cdf(draws.astype("float64"))
    if hasattr(law, "pmf"):
        lower = upper - law.pmf(draws)
        assert (lower < upper).all()
    jitter = np.random.default_rng(123456).random(draws.shape)
    return stats.kstest(lower + jitter * (upper - lower), "uniform").pvalue


def test_every_public_name_has_a_row():
    assert {row.name for row in TABLE} == set(random.basic.__all__)


def test_every_distribution_of_numpy_is_offered():
    methods = {name for name in dir(np.random.Generator) if not name.startswith("_")}
    assert methods - set(random.__all__) == {"bit_generator", "bytes", "shuffle", "spawn"}


@rows
@pytest.mark.parametrize("mode", [mode for mode in MODES if mode != "JAX"])
def test_draws_and_next_state_are_numpys(index, mode):
    row, generator, made = TABLE[index], np.random.default_rng(index), compiled(mode)
    if row.numpy:
        assert_close(made.draws[index], row.numpy(generator), rtol=1e-12, atol=1e-13)
    else:
        expected = getattr(generator, row.name)(*row.parameters.values(), size=N, **row.options)
        if row.name == "dirichlet":  # The order of a sum is the linker's choice.
            assert_close(made.draws[index], expected, rtol=1e-15)
        else:
            np.testing.assert_array_equal(made.draws[index], expected, strict=True)
    assert made.following[index].bit_generator.state == generator.bit_generator.state


@rows
@pytest.mark.parametrize("mode", ["FAST_COMPILE", "JAX"])
def test_draws_follow_the_law(index, mode):
    draws, law = np.asarray(compiled(mode).draws[index]), TABLE[index].law
    laws = law if isinstance(law, list) else [law]
    assert draws.shape == ((N, len(law)) if laws is law else (N,))
    for column, marginal in zip(draws.reshape(N, -1).T, laws, strict=True):
        assert fit(column, marginal) > 1e-4
    if TABLE[index].options.get("replace") is False:
        assert np.unique(draws).size == N


@rows
def test_each_invalid_parameter_is_named(index):
    row = TABLE[index]
    cases = list(row.invalid.items())
    for name, value in row.parameters.items():
        cases += [(name, np.full(np.shape(value), bad)) for bad in (np.nan, -np.inf)]
    for name, bad in cases:
        x = getattr(random, row.name)(**row.parameters | {name: bad}, **row.options, size=N)
        with pytest.raises(
            ParameterError, match=rf"In {row.name[0]}\w*, .*\b({name}|items)\b.* is "
        ):
            x.eval(mode="FAST_COMPILE")


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, -1.0, 0.0, 1e300, None])
def test_invalid_parameters_never_hang_or_advance_a_generator(bad, mode):
    """All are spoilt at once, because JAX runs every sampler before it reports a failure."""
    made = compiled(mode)
    before = [x.get_value().bit_generator.state for x in made.generators]
    for row, parameters in zip(TABLE, made.parameters, strict=True):
        for name, x in parameters.items():
            value = np.array(row.parameters[name])
            if bad is None:
                value = np.array(row.invalid.get(name, value))
            else:
                value.fill(bad if x.dtype == "float64" else -7)
            x.set_value(value)
    with pytest.raises(ParameterError):
        made.function()
    assert [x.get_value().bit_generator.state for x in made.generators] == before


# Each line is one draw with a batch of parameters, from the ends of the samplers' ranges.
EXTREMES = [
    (random.poisson, stats.poisson, [[0.0, 0.01, 9.9, 10.0, 77.7, 1e5]]),
    (random.poisson, lambda lam: stats.norm(lam, lam**0.5), [[1e9, 1e13]]),
    (random.binomial, stats.binom, [[0, 5, 5, 10**15, 10**6], [0.5, 0.0, 1.0, 2e-15, 0.4]]),
    (random.geometric, stats.geom, [[0.9, 0.5, 1e-6]]),
    (random.standard_gamma, stats.gamma, [[0.02, 0.99, 1.01, 1e12]]),
    (random.vonmises, lambda mu, kappa: stats.vonmises(kappa), [[0.0] * 4, [1e-9, 0.1, 40, 1e12]]),
    (random.wald, lambda m, s: stats.invgauss(m / s, 0, s), [[1e-3, 1e3], [1.0, 1.0]]),
    (
        random.hypergeometric,
        lambda good, bad, taken: stats.hypergeom(good + bad, good, taken),
        [[1, 5, 3, 40, 2000], [1, 0, 900, 2, 5000], [1, 3, 50, 39, 800]],
    ),
]


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "JAX"])
def test_batches_of_extreme_parameters_follow_their_laws(mode):
    stream = random.RandomStream(2)
    outputs = [stream.gen(sample, *batch, size=(N, len(batch[0]))) for sample, _, batch in EXTREMES]
    for draws, (sample, law, batch) in zip(
        tl.function([], outputs, mode=mode)(), EXTREMES, strict=True
    ):
        for column, *parameters in zip(np.asarray(draws).T, *batch, strict=True):
            assert fit(column, law(*parameters)) > 1e-4, (sample, parameters)
