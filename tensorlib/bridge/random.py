"""The rule for PyTensor's and PyMC's random variables."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlib import distributions as dist
from tensorlib import random
from tensorlib import tensor as pt
from tensorlib.bridge.foreign import foreign
from tensorlib.bridge.translate import Site, look_up, rule
from tensorlib.graph.basic import Variable
from tensorlib.ops.shape import Length, broadcast, common_lengths, drop, lengths, retype
from tensorlib.tensor.shape import as_length, as_lengths


class _Threaded(random.RandomStream):
    """Draws that pass one generator along."""

    def __init__(self, generator: Variable) -> None:
        self.generator = generator

    def gen(self, distribution: Callable[..., Any], *args: Any, **kwargs: Any) -> Variable:
        self.generator, values = distribution(
            *args, rng=self.generator, return_next_rng=True, **kwargs
        )
        return values


# `draw(op, stream, size, *parameters)`
DrawRule = Callable[..., Any]


def _function(name: str) -> DrawRule:
    return lambda op, stream, size, *parameters: getattr(stream, name)(*parameters, size=size)


def _family(family: Any, *names: str) -> DrawRule:
    def draw(op: Any, stream: _Threaded, size: list[Length], *parameters: Variable) -> Variable:
        return family(**dict(zip(names, parameters, strict=True))).draw(stream, size)

    return draw


def _open_beta(op: Any, stream: _Threaded, size: list[Length], a: Any, b: Any) -> Variable:
    zero, one = np.array([0, 1], op.dtype)
    return stream.beta(a, b, size=size).clip(np.nextafter(zero, one), np.nextafter(one, zero))


def _permutation(op: Any, stream: _Threaded, size: list[Length], x: Variable) -> Any:
    batch = x.ndim - op.ndims_params[0]
    if any(n != 1 for n in x.type.shape[:batch]):
        return NotImplemented
    return stream.permutation(drop(x, range(batch)), size=size)


def _choice(op: Any, stream: _Threaded, size: list[Length], a: Variable, *rest: Variable) -> Any:
    *p, shape = rest
    return NotImplemented if size else stream.choice(a, as_lengths(shape), False, *p)


def _matrix_normal(
    op: Any, stream: _Threaded, size: list[Length], mean: Variable, rows: Any, columns: Any
) -> Variable:
    noise = stream.normal(size=[*size, lengths(rows)[-1], lengths(columns)[-1]])
    return mean + rows @ noise @ pt.matrix_transpose(columns)


def _stick_breaking(
    op: Any, stream: _Threaded, size: list[Length], alpha: Variable, breaks: Variable
) -> Variable:
    count = as_length(drop(breaks, range(breaks.ndim)))
    shares = stream.beta(1, alpha[..., None], size=[*size, count])
    whole = pt.ones([*size, 1])
    remaining = pt.concatenate([whole, pt.cumprod(1 - shares, -1)], -1)
    return remaining * pt.concatenate([shares, whole], -1)


def _interpolated(op: Any, stream: _Threaded, size: list[Length], *tables: Variable) -> Variable:
    """The density is linear between two points, so inverting its integral solves a quadratic."""
    x, pdf, cdf = (drop(table, range(table.ndim - 1)) for table in tables)
    mass = stream.uniform(size=size)
    at = pt.searchsorted(cdf[1:-1], mass, "right")
    excess, slope = mass - cdf[at], (pt.diff(pdf) / pt.diff(x))[at]
    density = pt.sqrt(pt.maximum(pdf[at] ** 2 + 2 * slope * excess, 0))
    return x[at] + 2 * excess / (pdf[at] + density)


# tensorlib's functions for these have their names, in lower case, and the same parameters.
_SAME_NAME = """
    Bernoulli Beta Binomial Categorical Cauchy Dirichlet Exponential GenGamma Geometric Gumbel
    HalfCauchy HalfNormal HyperGeometric Integers InvGamma Laplace Logistic LogNormal Multinomial
    Normal Pareto Poisson Triangular Uniform VonMises Weibull
"""

_DRAWS: dict[str, DrawRule] = {
    **{f"{name}RV": _function(name.lower()) for name in _SAME_NAME.split()},
    "BetaBinomialRV": _function("betabinom"),
    "NegBinomialRV": _function("negative_binomial"),
    "StudentTRV": _function("t"),
    "TruncExponentialRV": _function("truncexpon"),
    "GammaRV": lambda op, stream, size, shape, scale: stream.gamma(shape, scale=scale, size=size),
    "MvNormalRV": lambda op, stream, size, mean, cov: stream.multivariate_normal(
        mean, cov, size=size, method=op.method
    ),
    # PyMC's has a shift that PyTensor's has not.
    "WaldRV": lambda op, stream, size, mean, scale, shift=0: (
        stream.wald(mean, scale, size=size) + shift
    ),
    "PermutationRV": _permutation,
    "ChoiceWithoutReplacement": _choice,
    "BetaClippedRV": _open_beta,
    "DiscreteUniformRV": _family(dist.DiscreteUniform, "lower", "upper"),
    "InterpolatedRV": _interpolated,
    "MatrixNormalRV": _matrix_normal,
    "MoyalRV": _family(dist.Moyal, "mu", "sigma"),
    "RiceRV": _family(dist.Rice, "b", "sigma"),
    "SkewNormalRV": _family(dist.SkewNormal, "mu", "sigma", "alpha"),
    "SkewStudentTRV": _family(dist.SkewStudentT, "a", "b", "mu", "sigma"),
    "StickBreakingWeightsRV": _stick_breaking,
    "TruncatedNormalRV": _family(dist.TruncatedNormal, "mu", "sigma", "lower", "upper"),
}


@rule("RandomVariable")
def _random_variable(site: Site, generator: Variable, size: Any, *parameters: Variable) -> Any:
    op, stream = site.op, _Threaded(generator)
    rank = site.node.outputs[1].type.ndim - op.ndim_supp
    batch = common_lengths(parameters, rank) if size is None else as_lengths(size)
    draw = look_up(_DRAWS, op)
    values = draw(op, stream, batch, *parameters) if draw else NotImplemented
    if values is not NotImplemented:
        return stream.generator, values
    generator, values = foreign(site, generator, size, *parameters)
    # Said apart from the op, the lengths can be read without a draw, which a flat prior refuses.
    static = [n if isinstance(n, int) else None for n in batch]
    values = retype(values, (*static, *values.type.shape[rank:]))
    return generator, broadcast(values, [*batch, *lengths(values)[rank:]])
