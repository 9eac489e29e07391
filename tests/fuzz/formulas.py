"""The formulas of random models: predictors, links, shares and ratios, as modellers write them.

A formula is a function of a `Language`, so the same text gives a graph and its value in NumPy.
Each function here takes the `RandomModel` and returns a formula with one value for each row.
"""

import numpy as np
from scipy import special

import tensorlib.tensor as pt


class Language:
    """`t(formula)` is a formula's value, and `t.exp` and the like are functions of such values.

    With `names_parts`, a formula that is used twice is built once.
    """

    def __init__(self, functions, parameters, data, names_parts=True):
        self.functions, self.parameters, self.data = functions, parameters, data
        self.built = {} if names_parts else None

    def __call__(self, formula):
        if self.built is None:
            return formula(self)
        if formula not in self.built:
            self.built[formula] = formula(self)
        return self.built[formula]

    def __getattr__(self, name):
        return getattr(self.functions, name)


class InNumPy:
    """NumPy, with the functions that it leaves to SciPy. They keep long doubles near 1."""

    def __getattr__(self, name):
        return getattr(np, name)

    def sigmoid(self, x):
        return special.expit(x)

    def softplus(self, x):
        return np.logaddexp(0, x)

    def erf(self, x):
        return np.sign(x) * (1 - special.erfc(np.abs(np.float64(x))).astype(np.result_type(x)))

    def ndtr(self, x):
        tail = special.ndtr(-np.abs(np.float64(x))).astype(np.result_type(x))
        return np.where(x < 0, tail, 1 - tail)


NUMPY, GRAPH = InNumPy(), pt


def choose(m, *makers):
    return m.random.choice(makers)(m)


def effect(m):
    """A scalar, or the effect of each row's group."""
    if m.chance(0.6):
        return m.parameter("real")
    each, group = m.parameter("real", grouped=True), m.groups()
    if m.chance(0.5):
        return lambda t: t(each)[t(group)]
    scale = m.parameter("positive")
    return lambda t: (t(scale) * t(each))[t(group)]


def slope(m):
    b, x = effect(m), m.column("signed")
    return lambda t: t(b) * t(x)


def design(m):
    b, x = m.parameter("real", grouped=True), m.column("signed", wide=True)
    return lambda t: t(x) @ t(b) / 2


def curve_and_level(m):
    """A curve of scaled group effects, beside an intercept."""
    each, group, x = m.parameter("real", grouped=True), m.groups(), m.column("sizes")
    scale, level = m.parameter("positive"), m.parameter("real", grouped=True)
    return lambda t: t.tanh(t(scale) * t(each))[t(group)] * t(x) + t(level)[t(group)]


def ratio(m):
    x, scale, centre = m.column("signed"), m.parameter("positive"), m.parameter("real")
    return lambda t: (t(x) - t(centre)) / t(scale)


def steps(m):
    """A quotient that is exactly a whole number, and so lies right on a jump."""
    x, a, b = m.column("powers_of_two"), m.parameter("positive"), m.parameter("real")
    if m.chance(0.5):
        return lambda t: t(b) * t.floor(t(x) * t(a) / t(a)) / 2
    return lambda t: t.where(t(a) * t(x) / t(a) >= t(x), t(b), -1.0)


def regrouped(m):
    """Two products that are equal, unless the factors of one are multiplied in another order."""
    x, a, c, b = m.column("sizes"), *map(m.parameter, ("positive", "positive", "real"))
    return lambda t: t.where(t(a) * t(x) * t(c) >= abs(t(a) * t(x)) * t(c), t(b), -1.0)


def hinge(m):
    """A slope that sets in beyond a threshold, which is a parameter."""
    x, b, threshold = m.column("sizes"), effect(m), m.parameter("positive")
    return lambda t: t.where(t(x) > t(threshold), t(b) * (t(x) - t(threshold)), 0.0)


def tie(m):
    """A difference that is exactly zero, unless one product is rounded and the other is not."""
    x, z, a, b = m.column("sizes"), m.column("dose"), m.parameter("real"), m.parameter("real")
    return lambda t: t(b) + t.where(t(a) * t(x) + -t(a) * t.maximum(t(x), t(z)) < 0, 0.0, 1.0)


def log_of_product(m):
    """Two factors of one sign, either sign, beside a positive one."""
    a, b, x = m.parameter("real"), m.parameter("real"), m.column("away_from_zero")
    factor = m.random.choice([x, lambda t: t(x) * (0.5 + t(b) ** 2)])
    return m.random.choice(
        [
            lambda t: t.log(t.exp(t(a)) * t(factor) * t(factor)) / 3,
            lambda t: t.log(t(factor) * t.sigmoid(t(a)) / t(x)),
            lambda t: t.log(-t.exp(t(a)) * -abs(t(factor))),
            lambda t: t.log(t(x) * t.where(t(x) < 0, -2.0, t.exp(t(a)))),
        ]
    )


def saturation(m):
    """Curves of a dose that is often zero."""
    x, half, power = m.column("dose"), m.parameter("positive"), m.parameter("positive")
    return m.random.choice(
        [
            lambda t: 1 / (1 + (t(half) / t(x)) ** t(power)),
            lambda t: 1 / (1 + (t(x) / t(half)) ** -t(power)),
            lambda t: t(x) ** t(power) / (t(x) ** t(power) + t(half) ** t(power)),
            lambda t: t.sigmoid(t(power) * (t.log(t(x)) - t.log(t(half)))),
            lambda t: t.exp(t(power) * t.log(t(x) * t(half)) / 4),
            lambda t: t.exp(-t(half) / t(x)),
            lambda t: t(x) / (t(x) + t(half)),
            lambda t: (1 - t.exp(-t(half) * t(x))) / (1 + t.exp(-t(half) * t(x))),
            lambda t: t.sqrt(t(half) * t(x)),
        ]
    )


def real(m):
    kinds = [effect, effect, slope, slope, design, ratio, steps, tie, log_of_product, saturation]
    kinds += {7: [curve_and_level] * 4, 8: [regrouped] * 3, 9: [hinge]}.get(m.seed % 10, [])
    terms = [choose(m, *kinds) for _ in range(m.random.randint(1, 2))]
    if len(terms) == 1:
        return terms[0]
    a, b = terms
    return m.random.choice([lambda t: t(a) + t(b), lambda t: t(a) - t(b), lambda t: t(a) * t(b)])


def positive(m):
    if m.chance(0.55):
        return m.parameter("positive")
    z, scale = real(m), m.parameter("positive")
    return m.random.choice(
        [
            lambda t: t.exp(t(z) / 2),
            lambda t: t.softplus(t(z)),
            lambda t: t.log(1 + t.exp(t(z))),
            lambda t: t(scale) * t.exp(t(z) / 4),
            lambda t: t.sqrt(t(scale) + t(z) * t(z)),
            lambda t: t(scale) / (1 + abs(t(z))),
        ]
    )


def rate(m):
    """Positive, or zero where there was no exposure."""
    if m.chance(0.4):
        return positive(m)
    z, sign, exposure = real(m), m.column("away_from_zero"), m.column("dose")
    return m.random.choice(
        [
            lambda t: t(exposure) * t.exp(t(z) / 2),
            lambda t: t.exp(t(z) / 2) * t(sign) * t(sign),
            lambda t: t.exp(t(z) / 2) / t(sign) * (t(sign) * t(exposure)),
        ]
    )


def unit(m):
    """The inverse links, by name and written out."""
    if m.chance(0.2):
        return m.parameter("unit")
    z, other = real(m), m.parameter("real")
    odds, squared_odds = (lambda t: t.exp(t(z))), (lambda t: t.exp(2 * t(z)))
    return m.random.choice(
        [
            lambda t: t.sigmoid(t(z)),
            lambda t: 1 - t.sigmoid(t(z)),
            lambda t: 1 / (1 + t.exp(-t(z))),
            lambda t: t(odds) / (1 + t(odds)),
            lambda t: t(squared_odds) / (t(squared_odds) + 1),
            lambda t: t(odds) / (t.exp(t(other)) + t(odds)),
            lambda t: 1 - t.exp(-t.exp(t(z) / 2)),
            lambda t: t.exp(-t.exp(-t(z) / 2)),
            lambda t: t.ndtr(t(z) / 2),
            lambda t: 0.5 * (1 + t.erf(t(z) / 3)),
        ]
    )


def probability(m):
    """In the unit interval, and perhaps exactly at an end of it."""
    if m.chance(0.55):
        return unit(m)
    a, b = m.parameter("positive"), m.parameter("positive")
    x, z = m.column("sizes"), m.column("dose")
    share = lambda t: t(a) * t(x) / (t(a) * t(x) + t(b) * t(z))  # noqa: E731
    return m.random.choice(
        [
            share,
            share,
            lambda t: 1 - t(share),
            lambda t: t(x) * t(a) * t(b) / (t(x) * t(a) * t(b) + t(z)),
            lambda t: t(z) * t(a) / (t(z) * t(a) + t(x)),
        ]
    )


BY_DOMAIN = {maker.__name__: maker for maker in (real, positive, rate, unit, probability)}
