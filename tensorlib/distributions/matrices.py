"""Families of matrices."""

import math
from typing import Any

import numpy as np

from tensorlib import tensor as pt
from tensorlib.distributions import transforms
from tensorlib.distributions.base import Distribution, Shape
from tensorlib.distributions.compound_transforms import BoundedRowLengths
from tensorlib.distributions.constraints import (
    CholeskyFactor,
    Constraint,
    Each,
    Satisfying,
    differs,
    positive,
    positive_definite,
    real,
    real_vector,
)
from tensorlib.distributions.multivariate import factor_of, log_diagonal
from tensorlib.distributions.numerics import LOG_2, LOG_PI, LOG_SQRT_2PI, as_float, last_length
from tensorlib.distributions.transforms import pack_triangle, unpack_triangle
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable as V
from tensorlib.linalg import cholesky, solve_triangular
from tensorlib.linalg.matrices import diagonal
from tensorlib.ops.shape import Length, iota, length
from tensorlib.random import RandomStream
from tensorlib.tensor import log, sqrt
from tensorlib.tensor.special import gammaln


def _whitened(chol: V, x: V) -> V:
    return solve_triangular(chol, x, lower=True, b_ndim=2)


def _bartlett_factor(srng: RandomStream, size: Shape, n: Length, freedom: V) -> V:
    """Standard normals below a diagonal of chi variables with these degrees of `freedom`."""
    squares = positive.pull_inside(srng.chisquare(freedom, size=(*size, n)))
    below = pt.tril(srng.normal(0.0, 1.0, size=(*size, n, n)), -1)
    return below + sqrt(squares)[..., None] * pt.eye(n)


def _row_lengths(x: V) -> V:
    return sqrt((x**2).sum(axis=-1))


class MatrixNormal(Distribution):
    """A normal matrix with mean `mu` and a covariance among its rows and among its columns.

    Give `rowcov` or its Cholesky factor `rowchol`, and likewise `colcov` or `colchol`.
    """

    parameters = {"mu": Each(real, 2), "rowchol": CholeskyFactor(), "colchol": CholeskyFactor()}
    alternatives = (factor_of("rowcov", "rowchol"), factor_of("colcov", "colchol"))
    support = Each(real, 2)

    def __init__(
        self,
        mu: Any,
        rowcov: Any = None,
        rowchol: Any = None,
        colcov: Any = None,
        colchol: Any = None,
    ) -> None:
        mu = pt.atleast_2d(mu)
        super().__init__(mu=mu, rowcov=rowcov, rowchol=rowchol, colcov=colcov, colchol=colchol)

    @property
    def event_shape(self) -> Shape:
        return tuple(length(chol, -1) for chol in self.arguments[1:])

    @staticmethod
    def log_density(x: V, mu: V, rowchol: V, colchol: V) -> V:
        z = _whitened(colchol, _whitened(rowchol, x - mu).mT)
        rows, columns = last_length(rowchol), last_length(colchol)
        log_scale = columns * log_diagonal(rowchol) + rows * log_diagonal(colchol)
        return -0.5 * (z**2).sum(axis=(-2, -1)) - (log_scale + rows * columns * LOG_SQRT_2PI)

    def sample(self, srng: RandomStream, size: Shape, mu: V, rowchol: V, colchol: V) -> V:
        return mu + rowchol @ srng.normal(0.0, 1.0, size=(*size, *self.event_shape)) @ colchol.mT

    @staticmethod
    def typical(mu: V, rowchol: V, colchol: V) -> V:
        return mu


class Wishart(Distribution):
    """Wishart distribution with `nu` degrees of freedom and the scale matrix `V`.

    In place of `V`, `scale_chol` is its Cholesky factor.
    """

    parameters = {"nu": positive, "scale_chol": CholeskyFactor()}
    alternatives = (factor_of("V", "scale_chol"),)
    support = positive_definite

    def __init__(self, nu: Any, V: Any = None, scale_chol: Any = None) -> None:
        super().__init__(nu=nu, V=V, scale_chol=scale_chol)

    def check_relations(self, nu: V, scale_chol: V) -> None:
        least = as_float(self.event_shape[0] - 1)
        self.require(nu > least, "nu must exceed {}, the rows less one, but is {}", least, nu)

    @property
    def event_shape(self) -> Shape:
        return (length(self.arguments[1], -1),) * 2

    @property
    def default_transform(self) -> transforms.Transform:
        return transforms.CholeskyCovTransform(
            _static(self.event_shape[0], "Wishart: the size of V")
        )

    def log_density(self, x: V, nu: V, scale_chol: V) -> V:
        root, n = cholesky(x), last_length(x)
        halves = (nu[..., None] - iota(self.event_shape[0]).astype(nu.dtype)) / 2
        log_gamma = n * (n - 1) / 4 * LOG_PI + gammaln(halves).sum(axis=-1)
        constant = nu * (log_diagonal(scale_chol) + n / 2 * LOG_2) + log_gamma
        trace = (_whitened(scale_chol, root) ** 2).sum(axis=(-2, -1))
        return (nu - n - 1) * log_diagonal(root) - trace / 2 - constant

    def sample(self, srng: RandomStream, size: Shape, nu: V, scale_chol: V) -> V:
        n = self.event_shape[0]
        root = scale_chol @ _bartlett_factor(srng, size, n, nu[..., None] - iota(n))
        return root @ root.mT

    @staticmethod
    def typical(nu: V, scale_chol: V) -> V:
        return nu[..., None, None] * (scale_chol @ scale_chol.mT)


def _static(n: Length, subject: str) -> int:
    if not isinstance(n, int):
        raise ShapeError(f"{subject} must be known while the graph is built, but is {n}.")
    return n


class LKJCorr(Distribution):
    """The Cholesky factor of an `n` by `n` correlation matrix `C`.

    The density of `C` is proportional to `det(C) ** (eta - 1)` (Lewandowski, Kurowicka and Joe).
    """

    parameters = {"eta": positive}

    def __init__(self, n: Any, eta: Any) -> None:
        super().__init__(eta)
        self.n = _static(self.admit_length("n", n, least=2), f"{self.family}: n")

    @property
    def support(self) -> Constraint:
        return Satisfying(
            CholeskyFactor(),
            lambda x: differs(_row_lengths(x), 1).any(axis=-1),
            transforms.CholeskyCorrTransform(self.n),
        )

    @property
    def event_shape(self) -> Shape:
        return (self.n, self.n)

    def _shapes(self, eta: V) -> V:
        """The rows are independent, and the square of each diagonal element is a beta variable."""
        return eta[..., None] + np.arange(self.n - 1, -1, -1, dtype=eta.dtype) / 2

    def log_density(self, x: V, eta: V) -> V:
        shapes, halves = self._shapes(eta), np.arange(self.n, dtype=eta.dtype) / 2
        log_volumes = halves * LOG_PI + gammaln(shapes) - gammaln(shapes + halves)
        terms = 2 * (shapes - 1) * log(diagonal(x))
        return terms[..., 1:].sum(axis=-1) - log_volumes.sum(axis=-1)

    def sample(self, srng: RandomStream, size: Shape, eta: V) -> V:
        rows = _bartlett_factor(srng, size, self.n, 2 * self._shapes(eta))
        return rows / _row_lengths(rows)[..., None]

    def typical(self, eta: V) -> V:
        return pt.eye(self.n)


class LKJCholeskyCov(Distribution):
    """The Cholesky factor of an `n` by `n` covariance matrix, packed row by row into a vector.

    The correlations are `LKJCorr(n, eta)`, and the standard deviations are drawn from `sd_dist`.
    `unpack` turns a value into matrices.
    """

    parameters = {"eta": positive}

    def __init__(self, eta: Any, n: Any, sd_dist: Distribution, compute_corr: bool = True) -> None:
        super().__init__(eta)
        self.n = _static(self.admit_length("n", n, least=2), f"{self.family}: n")
        self.compute_corr, self.correlations = compute_corr, LKJCorr(self.n, *self.arguments)
        self.sd_dist = self.include(sd_dist, "sd_dist").with_shape([self.n])
        if sd_dist.event_ndim > 1 or sd_dist.support.integer:
            raise ValueError(
                f"{self.family}: sd_dist must give real scalars or vectors: {sd_dist}."
            )
        batch = self.join_shapes([self.sd_dist.shape, [self.n]])[:-1]
        self.batch_shape = self.join_shapes([self.batch_shape, batch])

    @property
    def support(self) -> Constraint:
        return Satisfying(
            real_vector,
            lambda x: (diagonal(unpack_triangle(x, self.n)) <= 0).any(axis=-1),
            transforms.CholeskyCovPacked(self.n),
        )

    @property
    def event_shape(self) -> Shape:
        return (math.comb(self.n + 1, 2),)

    @property
    def default_transform(self) -> transforms.Transform | None:
        if self.sd_dist.event_ndim or self.sd_dist.has_atoms:
            return self.support.transform
        bounds = self.sd_dist.bounds
        of_sds = transforms.between(pt.maximum(as_float(bounds.lower), 0), bounds.upper)
        if of_sds is None or of_sds == transforms.log:
            return self.support.transform
        return BoundedRowLengths(self.n, of_sds)

    def unpack(self, packed: Any) -> V | tuple[V, V, V]:
        """The Cholesky factor; with `compute_corr`, also the correlations and the deviations."""
        chol = unpack_triangle(as_float(packed), self.n)
        sds = _row_lengths(chol)
        rows = chol / sds[..., None]
        return (chol, rows @ rows.mT, sds) if self.compute_corr else chol

    def log_density(self, x: V, eta: V) -> V:
        chol = unpack_triangle(x, self.n)
        sds = _row_lengths(chol)
        rows = chol / sds[..., None]
        powers = np.arange(self.n, dtype=x.dtype)
        log_jacobian = log_diagonal(rows) - (powers * log(sds)).sum(axis=-1)
        log_parts = self.correlations.log_density(rows, eta) + self.sd_dist.vector_density(sds)
        return log_parts + log_jacobian

    def sample(self, srng: RandomStream, size: Shape, eta: V) -> V:
        sds = self.sd_dist.draw(srng, size if self.sd_dist.event_ndim else (*size, self.n))
        chol = abs(sds)[..., None] * self.correlations.sample(srng, size, eta)
        least = math.sqrt(np.finfo(chol.dtype).tiny)  # Its square is still positive.
        chol = pt.switch(np.eye(self.n, dtype=bool), pt.maximum(chol, least), chol)
        return pack_triangle(chol, self.n)

    def typical(self, eta: V) -> V:
        sds = pt.atleast_1d(self.sd_dist.starting_point())
        return pack_triangle(pt.switch(sds > 0, sds, 1)[..., None] * pt.eye(self.n), self.n)
