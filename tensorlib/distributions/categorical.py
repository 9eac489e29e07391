"""Families that pick one of several categories, numbered from zero."""

import math
from abc import abstractmethod

from tensorlib import tensor as pt
from tensorlib.distributions.base import Alternative, Distribution, Shape
from tensorlib.distributions.constraints import Range, positive, real, real_vector, simplex
from tensorlib.distributions.intervals import log_probability_between
from tensorlib.distributions.numerics import (
    last_length,
    log_flat_at_zero,
    log_weighted_sum,
    look_up,
)
from tensorlib.distributions.real_line import Logistic, Normal
from tensorlib.graph.basic import Variable as V
from tensorlib.ops.shape import iota, length
from tensorlib.random import RandomStream
from tensorlib.tensor import softplus, switch
from tensorlib.tensor.special import softmax


def _category_numbers(table: V) -> V:
    return iota(length(table, -1))


def _log_share(p: V, counted: V) -> V:
    return log_weighted_sum(p, switch(counted, 0, -math.inf).astype(p.dtype))


class Categorical(Distribution):
    """A category with the probabilities on the last axis of `p`, or of `softmax(logit_p)`."""

    parameters = {"p": simplex}
    alternatives = (Alternative(lambda logit_p: {"p": softmax(logit_p, -1)}, logit_p=real_vector),)

    @property
    def support(self) -> Range:
        return Range(0, last_length(self.arguments[0]) - 1, integer=True)

    @staticmethod
    def log_density(x: V, p: V) -> V:
        return look_up(log_flat_at_zero(p), x)

    @staticmethod
    def log_cdf(x: V, p: V) -> V:
        return _log_share(p, _category_numbers(p) <= x[..., None])

    @staticmethod
    def log_ccdf(x: V, p: V) -> V:
        return _log_share(p, _category_numbers(p) > x[..., None])

    @staticmethod
    def sample(srng: RandomStream, size: Shape, p: V) -> V:
        return srng.categorical(p, size=size)

    @staticmethod
    def typical(p: V) -> V:
        return p.argmax(axis=-1)


def require_sorted(dist: Distribution, cutpoints: V) -> None:
    is_sorted = (cutpoints[..., 1:] >= cutpoints[..., :-1]).all(axis=-1)
    dist.require(is_sorted, "cutpoints must increase, but are {}", cutpoints)


def log_logistic_between(below: V, above: V, eta: V) -> V:
    """The log-probability that `eta` plus standard logistic noise lies between two bounds."""
    return pt.log1mexp(below - above) - softplus(below - eta) - softplus(eta - above)


class _Ordinal(Distribution):
    """The number of `cutpoints` that lie below a `latent` variable, `eta` plus noise."""

    @property
    @abstractmethod
    def latent(self) -> Distribution: ...

    @property
    def support(self) -> Range:
        return Range(0, last_length(self.arguments[1]), integer=True)

    def check_relations(self, eta: V, cutpoints: V, *scale: V) -> None:
        require_sorted(self, cutpoints)

    @staticmethod
    def _edges(x: V, cutpoints: V) -> tuple[V, V]:
        """The cutpoints below and above the category `x`."""
        below = switch(x > 0, look_up(cutpoints, x - 1), -math.inf)
        return below, switch(x < last_length(cutpoints), look_up(cutpoints, x), math.inf)

    def log_density(self, x: V, eta: V, cutpoints: V, *scale: V) -> V:
        return log_probability_between(self.latent, *self._edges(x, cutpoints))

    def log_cdf(self, x: V, eta: V, cutpoints: V, *scale: V) -> V:
        return self.latent.tail(look_up(cutpoints, x))

    def log_ccdf(self, x: V, eta: V, cutpoints: V, *scale: V) -> V:
        return self.latent.tail(look_up(cutpoints, x), upper=True)

    def sample(self, srng: RandomStream, size: Shape, eta: V, cutpoints: V, *scale: V) -> V:
        return (cutpoints < self.latent.draw(srng, size)[..., None]).sum(axis=-1)

    @staticmethod
    def typical(eta: V, cutpoints: V, *scale: V) -> V:
        return (cutpoints < eta[..., None]).sum(axis=-1)


class OrderedLogistic(_Ordinal):
    """The number of `cutpoints` below `eta` plus standard logistic noise."""

    parameters = {"eta": real, "cutpoints": real_vector}

    @property
    def latent(self) -> Distribution:
        return Logistic(self.arguments[0])

    def log_density(self, x: V, eta: V, cutpoints: V, *scale: V) -> V:
        return log_logistic_between(*self._edges(x, cutpoints), eta)


class OrderedProbit(_Ordinal):
    """The number of `cutpoints` below `eta` plus normal noise of scale `sigma`."""

    parameters = {"eta": real, "cutpoints": real_vector, "sigma": positive}
    defaults = {"sigma": 1}

    @property
    def latent(self) -> Distribution:
        return Normal(self.arguments[0], self.arguments[2])
