"""Normal families with a structured covariance: on maps of neighbouring regions, and on grids."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlib import tensor as pt
from tensorlib.distributions.base import Distribution, Shape
from tensorlib.distributions.constraints import (
    CholeskyFactor,
    Each,
    Range,
    nonnegative,
    positive,
    real_vector,
    symmetric,
)
from tensorlib.distributions.multivariate import as_vector
from tensorlib.distributions.numerics import LOG_SQRT_2PI, constant_value, last_length
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable as V
from tensorlib.graph.basic import constant
from tensorlib.linalg import cholesky, eigvalsh, matrices, solve_triangular
from tensorlib.linalg.kronecker import KroneckerSolve, kronecker_eigh, kronecker_matvec
from tensorlib.ops.shape import length, lengths
from tensorlib.random import RandomStream
from tensorlib.tensor import log, sqrt


def _check_mean(dist: Distribution, mu: V) -> None:
    (size,) = dist.event_shape
    if isinstance(size, int) and mu.type.shape[-1] not in (None, 1, size):
        raise ShapeError(
            f"{dist.family}: mu must have the length {size} or 1, but has {mu.type.shape[-1]}."
        )


class _OnGraph(Distribution):
    """A value for each node of a graph, whose edges have their weights in the matrix `W`."""

    support = real_vector
    W: V

    def __init__(self, W: Any, **others: Any) -> None:
        super().__init__(W=W.toarray() if hasattr(W, "toarray") else W, **others)
        self.admit("W", matrices.as_matrix(self.family, self.W, square=True), symmetric)

    @property
    def event_shape(self) -> Shape:
        return (length(self.W, -1),)

    def _roughness(self, x: V) -> V:
        """The sum over the edges of the weight times the squared difference."""
        weights = constant_value(self.W)
        if weights is None or weights.ndim > 2:
            return (self.W * (x[..., None] - x[..., None, :]) ** 2).sum(axis=(-2, -1)) / 2
        first, second = np.nonzero(np.tril(weights, -1))
        return (weights[first, second] * (x[..., first] - x[..., second]) ** 2).sum(axis=-1)


class CAR(_OnGraph):
    """Conditional autoregression: normal, with mean `mu` and the precision `tau * (D - alpha * W)`.

    `W` is a symmetric matrix of neighbours' weights, dense or one of SciPy's sparse ones, and `D`
    has its row sums on the diagonal. `alpha`, between -1 and 1, is the spatial dependence.
    """

    parameters = {
        "mu": real_vector,
        "W": Each(nonnegative, 2),
        "alpha": Range(-1, 1, "()"),
        "tau": positive,
    }

    def __init__(self, mu: Any, W: Any, alpha: Any, tau: Any) -> None:
        super().__init__(W, mu=as_vector(mu), alpha=alpha, tau=tau)

    def check_relations(self, mu: V, W: V, alpha: V, tau: V) -> None:
        _check_mean(self, mu)
        degrees = W.sum(axis=-1)
        message = "every region needs a neighbour, or a prior of its own, but a row of W sums to {}"
        self.require(degrees > 0, message, degrees)

    def log_density(self, x: V, mu: V, W: V, alpha: V, tau: V) -> V:
        degrees, gap = W.sum(axis=-1), x - mu
        spectrum = eigvalsh(W / sqrt(degrees[..., None] * degrees[..., None, :]))
        if (known := constant_value(spectrum)) is not None:  # Or else each chain would find it.
            spectrum = constant(known)
        log_det = pt.log1p(-alpha[..., None] * spectrum).sum(axis=-1)
        distance = (1 - alpha) * (degrees * gap**2).sum(axis=-1) + alpha * self._roughness(gap)
        fixed = (0.5 * log(degrees) - LOG_SQRT_2PI).sum(axis=-1)
        return 0.5 * (last_length(x) * log(tau) + log_det - tau * distance) + fixed

    def sample(self, srng: RandomStream, size: Shape, mu: V, W: V, alpha: V, tau: V) -> V:
        degrees = W.sum(axis=-1, keepdims=True) * matrices.identity_like(W)
        factor = cholesky(degrees - alpha[..., None, None] * W)
        noise = srng.normal(0.0, 1.0, size=(*size, *self.event_shape))
        field = solve_triangular(factor, noise, trans="T", lower=True, b_ndim=1)
        return mu + field / sqrt(tau)[..., None]

    @staticmethod
    def typical(mu: V, *others: V) -> V:
        return mu


class ICAR(_OnGraph):
    """Intrinsic conditional autoregression: neighbours differ by normal amounts of scale `sigma`.

    `W` is a fixed, symmetric matrix of neighbours' weights, dense or one of SciPy's sparse ones.
    The mean of the values is normal, of scale `zero_sum_stdev`. The density leaves out a factor
    that depends on `W` alone, and there are no draws.
    """

    parameters = {"W": Each(nonnegative, 2), "sigma": positive, "zero_sum_stdev": positive}

    def __init__(self, W: Any, sigma: Any = 1, zero_sum_stdev: Any = 0.001) -> None:
        from scipy.sparse.csgraph import connected_components  # SciPy is slow to import.

        super().__init__(W, sigma=sigma, zero_sum_stdev=zero_sum_stdev)
        weights = constant_value(self.W)
        if weights is None or weights.ndim > 2:
            raise TypeError(f"ICAR: W must be one fixed matrix, such as an array, not {self.W}.")
        # The differences leave free the level of each connected part of the map.
        self.rank = len(weights) - int(connected_components(weights > 0, directed=False)[0])

    def log_density(self, x: V, W: V, sigma: V, zero_sum_stdev: V) -> V:
        spread = zero_sum_stdev * last_length(x)
        total = -0.5 * (x.sum(axis=-1) / spread) ** 2 - (log(spread) + LOG_SQRT_2PI)
        return -0.5 * self._roughness(x) / sigma**2 - self.rank * log(sigma) + total

    @staticmethod
    def typical(W: V, *others: V) -> V:
        return pt.cast(0, W.dtype)


class KroneckerNormal(Distribution):
    """Multivariate normal with mean `mu`, and the covariance `kron(*covs) + sigma**2 * I`.

    This is a Gaussian process on a grid, whose last axis varies fastest, plus noise. In place of
    the list `covs`, give their lower Cholesky factors `chols`, or pairs `evds` of eigenvalues and
    eigenvectors. With noise, the matrices may be singular.
    """

    parameters = {"mu": real_vector, "sigma": nonnegative}
    defaults = {"sigma": 0}
    support = real_vector

    def __init__(
        self, mu: Any, covs: Any = None, chols: Any = None, evds: Any = None, sigma: Any = None
    ) -> None:
        super().__init__(as_vector(mu), sigma)
        lists = {"covs": covs, "chols": chols, "evds": evds}
        given = {name: items for name, items in lists.items() if items is not None}
        if len(given) != 1 or not all(isinstance(x, Sequence) and x for x in given.values()):
            raise TypeError(
                "KroneckerNormal needs one of covs, chols and evds, as a list with an entry for "
                f"each axis of the grid, but was given {given or 'none'}."
            )
        ((name, items),) = given.items()
        self.covs = matrices.as_floats(*(self._covariance(name, *x) for x in enumerate(items)))
        batches = (lengths(cov)[:-2] for cov in self.covs)
        self.batch_shape = self.join_shapes([self.batch_shape, *batches])
        _check_mean(self, self.arguments[0])
        least = self._spectrum(self.arguments[1])[0].min(axis=-1)
        message = f"with these {name} the covariance has the eigenvalue {{}}: give a larger sigma"
        self.require(least > 0, message, least)

    def _covariance(self, name: str, at: int, item: Any) -> V:
        """The symmetric matrix that one entry of the list `name` stands for."""
        label = f"{name}[{at}]"
        if name == "evds":
            values = self.admit(f"{label}[0]", item[0], real_vector)
            vectors = self.admit(f"{label}[1]", item[1], Each(Range(), 2))
            return (vectors * values[..., None, :]) @ vectors.mT
        matrix = matrices.as_matrix(f"KroneckerNormal: {label}", item, square=True)
        if name == "chols":
            factor = self.admit(label, matrix, CholeskyFactor())
            return factor @ factor.mT
        return matrices.symmetric(self.admit(label, matrix, symmetric), lower=True)

    @property
    def event_shape(self) -> Shape:
        return (math.prod(length(cov, -1) for cov in self.covs),)  # type: ignore[misc]

    def _spectrum(self, sigma: V) -> tuple[V, list[V]]:
        values, vectors = kronecker_eigh(self.covs)
        return values + sigma[..., None] ** 2, vectors

    def log_density(self, x: V, mu: V, sigma: V) -> V:
        gap = x - mu
        weights = KroneckerSolve(len(self.covs))(*matrices.as_floats(gap, sigma**2, *self.covs))
        log_det = log(self._spectrum(sigma)[0]).sum(axis=-1)
        return -0.5 * ((gap * weights).sum(axis=-1) + log_det) - last_length(x) * LOG_SQRT_2PI

    def sample(self, srng: RandomStream, size: Shape, mu: V, sigma: V) -> V:
        values, vectors = self._spectrum(sigma)
        noise = srng.normal(0.0, 1.0, size=(*size, *self.event_shape))
        return mu + kronecker_matvec(vectors, sqrt(values) * noise)

    @staticmethod
    def typical(mu: V, sigma: V) -> V:
        return mu
