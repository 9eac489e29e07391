"""Families of vectors."""

import math
from typing import Any

from tensorlib import tensor as pt
from tensorlib.distributions.base import Alternative, Distribution, OpenEnded, Shape, as_shape
from tensorlib.distributions.categorical import log_logistic_between, require_sorted
from tensorlib.distributions.constraints import (
    CholeskyFactor,
    Constraint,
    Each,
    Satisfying,
    count,
    differs,
    positive,
    positive_definite,
    real,
    real_vector,
    simplex,
)
from tensorlib.distributions.numerics import (
    LOG_SQRT_2PI,
    as_float,
    last_length,
    log_rising_ratio,
    times_log,
)
from tensorlib.distributions.transforms import ZeroSumTransform
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable as V
from tensorlib.linalg import cholesky, inv, solve_triangular
from tensorlib.linalg.matrices import diagonal
from tensorlib.ops.scalar import absorbing_mul
from tensorlib.ops.shape import drop, iota, length, lengths
from tensorlib.random import RandomStream
from tensorlib.tensor import log, log1p, sqrt
from tensorlib.tensor.special import gammaln


def log_diagonal(factor: V) -> V:
    """Half the log-determinant of the matrix that has this Cholesky factor."""
    return log(diagonal(factor)).sum(axis=-1)


def as_vector(mu: Any) -> V:
    """A mean, of which a scalar stands for every element."""
    mu = as_float(mu)
    return mu if mu.ndim else mu[None]


def factor_of(name: str, chol: str = "chol") -> Alternative:
    """The covariance matrix `name`, in place of its Cholesky factor."""
    way = Alternative(lambda **given: {chol: cholesky(given[name])}, **{name: positive_definite})
    way.needs = [name]
    return way


class _Elliptical(Distribution):
    """A family whose last two parameters are a centre and the Cholesky factor of a scale."""

    def __init__(self, lower: bool, **given: Any) -> None:
        if given["chol"] is not None and not lower:
            given["chol"] = as_float(given["chol"]).mT
        super().__init__(mu=as_vector(given.pop("mu")), **given)

    def check_relations(self, *arguments: V) -> None:
        mu, chol = arguments[-2:]
        if None not in (sizes := (mu.type.shape[-1], *chol.type.shape[-2:])) and (
            sizes[0] not in (1, sizes[1]) or sizes[1] != sizes[2]
        ):
            raise ShapeError(
                f"{self.family}: mu has the length {sizes[0]}, so its matrix cannot have "
                f"the shape {sizes[1:]}."
            )

    @property
    def event_shape(self) -> Shape:
        mu, chol = self.arguments[-2:]
        return (length(chol if mu.type.shape[-1] in (1, None) else mu, -1),)

    def _distance(self, x: V, mu: V, chol: V) -> tuple[V, V]:
        """The squared Mahalanobis distance, and half the log-determinant of the scale."""
        if "tau" in self.given:
            root = cholesky(self.given["tau"])
            return (pt.vecmat(x - mu, root) ** 2).sum(axis=-1), -log_diagonal(root)
        z = solve_triangular(chol, x - mu, lower=True, b_ndim=1)
        return (z**2).sum(axis=-1), log_diagonal(chol)

    def _centred_normal(self, srng: RandomStream, size: Shape, chol: V) -> V:
        return pt.matvec(chol, srng.normal(0.0, 1.0, size=(*size, *self.event_shape)))

    def typical(self, *arguments: V) -> V:
        return arguments[-2]


_PRECISION = Alternative(lambda tau: {"chol": cholesky(inv(tau))}, tau=positive_definite)


class MvNormal(_Elliptical):
    """Multivariate normal with mean `mu`, and covariance `cov` or precision `tau`.

    Or give the covariance's Cholesky factor `chol`, which is `lower` or upper triangular.
    """

    parameters = {"mu": real_vector, "chol": CholeskyFactor()}
    alternatives = (factor_of("cov"), _PRECISION)
    support = real_vector

    def __init__(
        self, mu: Any = 0, cov: Any = None, *, tau: Any = None, chol: Any = None, lower: bool = True
    ) -> None:
        super().__init__(lower, mu=mu, cov=cov, tau=tau, chol=chol)

    def log_density(self, x: V, mu: V, chol: V) -> V:
        distance, log_scale = self._distance(x, mu, chol)
        return -0.5 * distance - (log_scale + last_length(x) * LOG_SQRT_2PI)

    def sample(self, srng: RandomStream, size: Shape, mu: V, chol: V) -> V:
        return mu + self._centred_normal(srng, size, chol)


class MvStudentT(_Elliptical):
    """Multivariate Student's t with `nu` degrees of freedom and centre `mu`.

    Give the matrix `scale` (or `Sigma`), its inverse `tau`, or its Cholesky factor `chol`.
    """

    parameters = {"nu": positive, "mu": real_vector, "chol": CholeskyFactor()}
    alternatives = (factor_of("scale"), factor_of("Sigma"), _PRECISION)
    support = real_vector

    def __init__(
        self,
        nu: Any,
        Sigma: Any = None,
        mu: Any = 0,
        scale: Any = None,
        tau: Any = None,
        chol: Any = None,
        lower: bool = True,
    ) -> None:
        super().__init__(lower, nu=nu, Sigma=Sigma, mu=mu, scale=scale, tau=tau, chol=chol)

    def log_density(self, x: V, nu: V, mu: V, chol: V) -> V:
        (distance, log_scale), n = self._distance(x, mu, chol), last_length(x)
        constant = log_rising_ratio(nu / 2, n / 2) - n * LOG_SQRT_2PI - log_scale
        return constant - (nu + n) / 2 * log1p(distance / nu)

    def sample(self, srng: RandomStream, size: Shape, nu: V, mu: V, chol: V) -> V:
        spread = sqrt(nu / srng.chisquare(nu, size=size))
        return mu + spread[..., None] * self._centred_normal(srng, size, chol)


class Dirichlet(Distribution):
    """Dirichlet distribution with the concentrations on the last axis of `a`."""

    parameters = {"a": Each(positive)}
    support = simplex

    @property
    def event_shape(self) -> Shape:
        return (length(self.arguments[0], -1),)

    @staticmethod
    def log_density(x: V, a: V) -> V:
        return times_log(a - 1, x).sum(axis=-1) + (
            gammaln(a.sum(axis=-1)) - gammaln(a).sum(axis=-1)
        )

    @staticmethod
    def sample(srng: RandomStream, size: Shape, a: V) -> V:
        return srng.dirichlet(a, size=size)

    @staticmethod
    def typical(a: V) -> V:
        return a / a.sum(axis=-1, keepdims=True)


class StickBreakingWeights(Distribution):
    """The `K + 1` pieces left by breaking a `Beta(1, alpha)` share off a stick, `K` times."""

    parameters = {"alpha": positive}
    support = simplex

    def __init__(self, alpha: Any, K: Any) -> None:
        super().__init__(alpha)
        self.K = self.admit_length("K", K, least=1)

    @property
    def event_shape(self) -> Shape:
        return (self.K + 1,)

    @staticmethod
    def log_density(x: V, alpha: V) -> V:
        remaining = pt.cumsum(x[..., ::-1], axis=-1)[..., 1:]
        breaks = last_length(remaining)
        return breaks * log(alpha) + times_log(alpha - 1, x[..., -1]) - log(remaining).sum(axis=-1)

    def _pieces(self, log_kept: V) -> V:
        """The weights, from the log of the share that each break leaves, and one to be ignored."""
        log_before = pt.cumsum(log_kept, axis=-1) - log_kept
        return pt.exp(log_before) * pt.switch(iota(self.K + 1) < self.K, -pt.expm1(log_kept), 1)

    def sample(self, srng: RandomStream, size: Shape, alpha: V) -> V:
        log_kept = -srng.exponential(1 / alpha[..., None], size=(*size, self.K + 1))
        # Nothing is left either way, and the running sum stays finite.
        return self._pieces(pt.maximum(log_kept, -1000))

    def typical(self, alpha: V) -> V:
        return self._pieces(-log1p(1 / alpha[..., None]) * pt.ones(self.event_shape, alpha.dtype))


class _Counts(Distribution):
    """Counts that sum to the first parameter, with categories weighted by the second."""

    @property
    def support(self) -> Constraint:
        return Satisfying(Each(count), lambda x: pt.neq(x.sum(axis=-1), self.arguments[0]))

    @property
    def event_shape(self) -> Shape:
        return (length(self.arguments[1], -1),)

    @staticmethod
    def _log_orderings(x: V, n: V) -> V:
        return gammaln(n + 1) - gammaln(x + 1).sum(axis=-1)

    @staticmethod
    def typical(n: V, weights: V) -> V:
        # Rounding the running total, not each count, keeps the sum at n.
        totals = pt.cumsum(weights, axis=-1)
        totals = pt.round(n[..., None] * totals / totals[..., -1:])
        return pt.concatenate([totals[..., :1], pt.diff(totals, axis=-1)], axis=-1)


class Multinomial(_Counts):
    """How often each category comes up in `n` trials, with the probabilities `p`."""

    parameters = {"n": count, "p": simplex}

    def log_density(self, x: V, n: V, p: V) -> V:
        return times_log(x, p).sum(axis=-1) + self._log_orderings(x, n)

    @staticmethod
    def sample(srng: RandomStream, size: Shape, n: V, p: V) -> V:
        return srng.multinomial(n.astype("int64"), p, size=size)


class DirichletMultinomial(_Counts):
    """`Multinomial` counts whose probabilities are drawn from `Dirichlet(a)`."""

    parameters = {"n": count, "a": Each(positive)}

    def log_density(self, x: V, n: V, a: V) -> V:
        total = a.sum(axis=-1)
        each = log_rising_ratio(a, x) + x * log(a / total[..., None])
        return each.sum(axis=-1) - log_rising_ratio(total, n) + self._log_orderings(x, n)

    @staticmethod
    def sample(srng: RandomStream, size: Shape, n: V, a: V) -> V:
        return Multinomial.sample(srng, size, n, srng.dirichlet(a, size=size))


class OrderedMultinomial(_Counts):
    """How often each category comes up in `n` draws from `OrderedLogistic(eta, cutpoints)`."""

    parameters = {"n": count, "eta": real, "cutpoints": real_vector}

    def __init__(self, eta: Any, cutpoints: Any, n: Any) -> None:
        super().__init__(eta=eta, cutpoints=cutpoints, n=n)

    def check_relations(self, n: V, eta: V, cutpoints: V) -> None:
        require_sorted(self, cutpoints)

    @property
    def event_shape(self) -> Shape:
        return (length(self.arguments[2], -1) + 1,)

    @staticmethod
    def _log_probabilities(eta: V, cutpoints: V) -> V:
        end = pt.full([*lengths(cutpoints)[:-1], 1], math.inf, dtype=cutpoints.dtype)
        edges = pt.concatenate([-end, cutpoints, end], axis=-1)
        return log_logistic_between(edges[..., :-1], edges[..., 1:], eta[..., None])

    def log_density(self, x: V, n: V, eta: V, cutpoints: V) -> V:
        terms = absorbing_mul(x, self._log_probabilities(eta, cutpoints))
        return terms.sum(axis=-1) + self._log_orderings(x, n)

    def sample(self, srng: RandomStream, size: Shape, n: V, eta: V, cutpoints: V) -> V:
        return Multinomial.sample(srng, size, n, pt.exp(self._log_probabilities(eta, cutpoints)))

    def typical(self, n: V, eta: V, cutpoints: V) -> V:  # type: ignore[override]
        return super().typical(n, pt.exp(self._log_probabilities(eta, cutpoints)))


class ZeroSumNormal(OpenEnded):
    """Normal variables of scale `sigma`, given that they sum to zero along each of the last axes.

    There are `n_zerosum_axes` of those. Their lengths are `support_shape`, or the variable's own.
    `sigma` must not vary along them.
    """

    parameters = {"sigma": positive}

    def __init__(
        self, sigma: Any = 1.0, n_zerosum_axes: int | None = None, support_shape: Any = None
    ) -> None:
        ndim = 1 if n_zerosum_axes is None else n_zerosum_axes
        if not isinstance(ndim, int) or ndim < 1:
            raise ValueError(f"ZeroSumNormal: n_zerosum_axes must be 1 or more, but is {ndim!r}.")
        self.axes, sigma = tuple(range(-ndim, 0)), as_float(sigma)
        shared_axes = self.axes[max(ndim - sigma.ndim, 0) :]
        if any(sigma.type.shape[axis] != 1 for axis in shared_axes):
            raise ShapeError(
                f"ZeroSumNormal: sigma must have the length 1 on the last {ndim} axes, which sum "
                f"to zero, but has the shape {sigma.type.shape}."
            )
        super().__init__(drop(sigma, shared_axes))
        self.event_lengths = None if support_shape is None else as_shape(support_shape)
        if self.event_lengths is not None and len(self.event_lengths) != ndim:
            raise ShapeError(
                f"ZeroSumNormal: support_shape needs {ndim} lengths, but is {support_shape}."
            )

    @property
    def support(self) -> Satisfying:
        arrays = Each(real, len(self.axes))
        return Satisfying(arrays, self._has_net_sum, ZeroSumTransform(self.axes))

    def _has_net_sum(self, x: V) -> V:
        scale = abs(x).sum(axis=self.axes, keepdims=True)
        flags = [differs(x.sum(axis=axis, keepdims=True), 0, scale) for axis in self.axes]
        return pt.stack([flag.any(axis=self.axes) for flag in flags]).any(axis=0)

    def log_density(self, x: V, sigma: V) -> V:
        free = as_float(math.prod(length(x, axis) - 1 for axis in self.axes))  # type: ignore[misc]
        return -0.5 * (x**2).sum(axis=self.axes) / sigma**2 - free * (log(sigma) + LOG_SQRT_2PI)

    def sample(self, srng: RandomStream, size: Shape, sigma: V) -> V:
        sigma = pt.shape_padright(sigma, len(self.axes))
        x = srng.normal(0.0, sigma, size=(*size, *self.event_shape))
        for axis in self.axes:
            x = x - x.mean(axis=axis, keepdims=True)
        return x

    @staticmethod
    def typical(sigma: V) -> V:
        return as_float(0)
