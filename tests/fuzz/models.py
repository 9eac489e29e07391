"""Random models, each of which can be built in tensorlib and scored by SciPy alone."""

import random
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

import tensorlib as tl
from tensorlib import distributions as dist
from tensorlib.distributions import transforms
from tests.fuzz.families import CONTINUOUS, ONLY_OBSERVED, Family, Frozen, log_density
from tests.fuzz.formulas import BY_DOMAIN, GRAPH, NUMPY, Language

GROUPS = 3
LARGEST = 1e4  # Of a typical value. Beyond it, a normalising constant is itself mostly rounding.
CONCENTRATION = np.array([1.5, 0.8, 3.0])
COVARIANCE = np.array([[1.0, 0.6, 0.0], [0.6, 2.0, -0.5], [0.0, -0.5, 1.0]])


class Vector(NamedTuple):
    """A prior for the vector of group effects that no scalar family gives."""

    family: Family
    typical: Any
    transform: Any = "default"


class Walk:
    def __init__(self, sigma):
        self.sigma = sigma

    def logpdf(self, x):
        return stats.norm.logpdf(x[0]) + stats.norm.logpdf(np.diff(x), 0, self.sigma).sum()


class ZeroSum(Walk):
    def logpdf(self, x):
        return stats.norm.logpdf(x, 0, self.sigma).sum() - stats.norm.logpdf(0, 0, self.sigma)


class Correlated(Walk):
    def logpdf(self, x):
        standard = stats.multivariate_normal.logpdf(x / self.sigma, cov=COVARIANCE)
        return standard - GROUPS * np.log(self.sigma)


class Simplex:
    def logpdf(self, x):
        return stats.dirichlet.logpdf(x / x.sum(), CONCENTRATION) if (x > 0).all() else np.nan


def random_walk(sigma):
    return dist.GaussianRandomWalk(0, sigma, init_dist=dist.Normal())


def correlated(sigma):
    return dist.MvNormal(np.zeros(GROUPS), chol=sigma * np.linalg.cholesky(COVARIANCE))


def scaled_covariance(sigma):
    return dist.MvNormal(np.zeros(GROUPS), cov=sigma**2 * COVARIANCE)


VECTORS = [
    Vector(Family("real", "positive", random_walk, Walk), [0.3, -0.4, 0.5]),
    Vector(Family("real", "positive", dist.ZeroSumNormal, ZeroSum), [0.3, -0.8, 0.5]),
    Vector(Family("real", "positive", correlated, Correlated), [0.3, -0.4, 0.9]),
    Vector(Family("real", "positive", scaled_covariance, Correlated), [0.3, -0.4, 0.9]),
    Vector(Family("unit", "", lambda: dist.Dirichlet(CONCENTRATION), Simplex), [0.2, 0.3, 0.5]),
    Vector(Family("real", "real positive", dist.Normal, partial(Frozen, stats.norm)), [-1, 0.2, 1],
           transforms.ordered),
]  # fmt: skip


class Declaration(NamedTuple):
    """A parameter with a typical `value`, or an observed variable with its own."""

    family: Family
    arguments: list
    value: np.ndarray
    transform: Any = "default"


class RandomModel:
    """Data hold zeros, ties and negative numbers, and formulas repeat their parts."""

    def __init__(self, seed):
        self.seed, self.random, self.numpy = seed, random.Random(seed), np.random.default_rng(seed)
        self.rows = self.random.choice([2, 5, 8, 13, 40])
        self.parameters, self.observed, self.columns = {}, {}, []
        self._reusable, self._depth = [], 0
        families = CONTINUOUS + ONLY_OBSERVED
        if seed % 10 == 2:  # These are compared with their twins, so they get links.
            families = [f for f in families if {"unit", "probability"} & set(f.domains.split())]
        while len(self.observed) < (2 if seed % 7 == 0 else 1):
            self._observe(self.random.choice(families))
        self.changeable = {at for at in range(len(self.columns)) if self.chance(0.4)}

    def __repr__(self):
        return f"RandomModel({self.seed})"

    def chance(self, probability):
        return self.random.random() < probability

    def parameter(self, support, grouped=False):
        """The formula for a new or an earlier parameter."""
        earlier = [formula for kind, formula in self._reusable if kind == (support, grouped)]
        if earlier and self.chance(0.4 if len(self.parameters) < 6 else 1):
            return self.random.choice(earlier)
        if grouped and self.chance(0.4):
            family, value, transform = self.random.choice(VECTORS)
            declared = Declaration(
                family, self._hyperparameters(family), np.array(value), transform
            )
        else:
            family = self.random.choice([f for f in CONTINUOUS if f.support == support])
            arguments = self._hyperparameters(family)
            quantiles = self.numpy.uniform(0.3, 0.7, (GROUPS,) if grouped else ())
            declared = Declaration(
                family, arguments, self._frozen(family, arguments).ppf(quantiles)
            )
        if not abs(declared.value).max() < LARGEST:
            return self.parameter(support, grouped)
        name = f"p{len(self.parameters)}"
        self.parameters[name] = declared
        self._reusable.append(((support, grouped), lambda t: t.parameters[name]))
        return self._reusable[-1][1]

    def _hyperparameters(self, family):
        self._depth += 1
        numbers = {"real": [0.0, 0.0, -0.7, 1.0], "positive": [1.0, 1.0, 2.0, 1.3], "unit": [0.4]}
        arguments = [
            self.parameter(domain)
            if self._depth < 3 and self.chance(0.35)
            else _number(self.random.choice(numbers[domain]))
            for domain in family.domains.split()
        ]
        self._depth -= 1
        return arguments

    def column(self, kind, wide=False):
        shape = (self.rows, GROUPS) if wide else (self.rows,)
        sizes = self.numpy.choice(self.numpy.uniform(0.4, 2.5, 5), shape)  # So that there are ties.
        signs, zeros = self.numpy.choice([-1, 1], shape), self.numpy.random(shape) < 0.3
        values = {
            "sizes": sizes,
            "dose": np.where(zeros, 0, sizes),
            "signed": np.where(zeros, 0, sizes * signs),
            "away_from_zero": sizes * signs,
            "powers_of_two": self.numpy.choice([1.0, 2.0, 4.0], shape),
        }
        return self._data(values[kind])

    def groups(self):
        return self._data(self.numpy.integers(GROUPS, size=self.rows))

    def _data(self, values):
        at = len(self.columns)
        self.columns.append(values)
        return lambda t: t.data(at)

    def _observe(self, family):
        arguments = [BY_DOMAIN[domain](self) for domain in family.domains.split()]
        with np.errstate(all="ignore"):
            frozen = self._frozen(family, arguments)
            values = np.asarray(frozen.ppf(self.numpy.uniform(0.05, 0.95, self.rows)), "float64")
            is_usable = (
                np.isfinite(log_density(frozen, values)).all() and abs(values).max() < LARGEST
            )
        if arguments and is_usable:
            self.observed[f"y{len(self.observed)}"] = Declaration(family, arguments, values)

    def _in_numpy(self, values, dtype="float64"):
        def data(at):
            return self.columns[at].astype(dtype if self.columns[at].dtype.kind == "f" else "int64")

        return Language(NUMPY, {name: np.asarray(x, dtype) for name, x in values.items()}, data)

    def _frozen(self, family, arguments):
        t = self._in_numpy(self.typical)
        with np.errstate(all="ignore"):
            return family.theirs(*map(t, arguments))

    @property
    def typical(self):
        return {name: declared.value for name, declared in self.parameters.items()}

    def scipy_terms(self, values, dtype="float64", nudge=0.0):
        """Each variable's log-density, with formulas computed in `dtype` and then nudged."""
        t, terms = self._in_numpy(values, dtype), {}
        with np.errstate(all="ignore"):
            for name, (family, arguments, value, _) in (self.parameters | self.observed).items():
                given = [np.float64(t(formula)) * (1 + nudge) for formula in arguments]
                terms[name] = log_density(family.theirs(*given), values.get(name, value))
        return terms

    def build(self, names_parts=True):
        """The tensorlib model. Without `names_parts`, each part is written out where it is used."""
        model = tl.Model()
        shared = {at: model.data(f"x{at}", self.columns[at]) for at in sorted(self.changeable)}

        def data(at):
            return shared[at] if at in shared else GRAPH.constant(self.columns[at])

        t = Language(GRAPH, {}, data, names_parts)
        for name, (family, arguments, value, transform) in self.parameters.items():
            prior = family.ours(*map(t, arguments))
            t.parameters[name] = model.param(name, prior, value.shape, None, transform, value)
        for name, (family, arguments, value, _) in self.observed.items():
            model.observe(name, family.ours(*map(t, arguments)), value)
        return model


def _number(value):
    return lambda t: value
