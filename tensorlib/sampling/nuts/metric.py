"""Metrics estimated from draws and their gradients.

The estimators minimise the Fisher divergence between the rescaled posterior and a standard normal
(Seyboldt, Carlson and Carpenter, arXiv:2603.18845). The solution is the geometric mean of the
draws' covariance and the inverse of the gradients' covariance. For a normal posterior it is exact
as soon as the draws span the space, however badly they have mixed.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

__all__ = [
    "DRAWS_FOR_EACH",
    "Metric",
    "diagonal_metric",
    "initial_metric",
    "lag_correlations",
    "low_rank_metric",
    "truncate",
    "widen_slowest",
    "with_dense_block",
]

_RIDGE = 1e-5  # Keeps the covariances invertible where the draws do not span the subspace.
# A variance within this factor of one is not worth a direction.
_NEGLIGIBLE = 1.25
# A coordinate with more than this share in a metric's directions is left to those.
_MOST_LEVERAGE = 0.2
# The factor by which widening the slowest coordinates may shorten the step. The others lose little.
_SHORTER_STEPS = 1.05
# A coordinate joins a dense block if it is this many times as wide as it is given all the others,
# and if that leaves this many draws for each of the block's dimensions.
_CORRELATED, DRAWS_FOR_EACH = 1.5, 3


class Metric(NamedTuple):
    """A guess at the posterior's covariance, the inverse of the mass matrix.

    Once divided by `scale`, the posterior has the given `variances` along the orthonormal rows of
    `directions`, and unit variance across them.
    """

    scale: np.ndarray
    directions: np.ndarray
    variances: np.ndarray

    @classmethod
    def diagonal(cls, scale: np.ndarray) -> Metric:
        """The metric with no direction singled out."""
        return cls(scale, np.empty((0, scale.size)), np.empty(0))

    @property
    def rank(self) -> int:
        """The number of directions."""
        return self.variances.size

    def first(self, rank: int) -> Metric:
        """The metric with no more than its first `rank` directions."""
        return Metric(self.scale, self.directions[:rank], self.variances[:rank])

    def stretched(self, rows: np.ndarray, power: float) -> np.ndarray:
        """`rows`, multiplied along each direction by a `power` of its variance."""
        return rows + (rows @ self.directions.T * (self.variances**power - 1)) @ self.directions

    def on(self, is_kept: np.ndarray) -> Metric:
        """The metric of some coordinates, in which all the directions lie."""
        return Metric(self.scale[is_kept], self.directions[:, is_kept], self.variances)

    def padded(self, is_kept: np.ndarray) -> Metric:
        """The inverse of `on`. The other coordinates get a scale of zero, and so never move."""
        scale, directions = np.zeros(is_kept.size), np.zeros((self.rank, is_kept.size))
        scale[is_kept], directions[:, is_kept] = self.scale, self.directions
        return Metric(scale, directions, self.variances)

    def mean_square(self, gradients: np.ndarray) -> float:
        """That of the elements of some gradients, in coordinates where the metric is a sphere."""
        return float((self.stretched(gradients * self.scale, 0.5)[:, self.scale > 0] ** 2).mean())


def initial_metric(gradient: np.ndarray) -> Metric:
    """A first guess from one gradient: the steeper a coordinate, the narrower."""
    return Metric.diagonal(np.maximum(np.abs(gradient), 1.0) ** -0.5)


def diagonal_metric(positions: np.ndarray, gradients: np.ndarray, previous: Metric) -> Metric:
    """The best scale for each coordinate; `previous` supplies those the draws say nothing about."""
    with np.errstate(all="ignore"):
        # Measured from the first row, a constant column has no variance even from rounding.
        spreads = [(rows - rows[0]).var(axis=0) for rows in (positions, gradients)]
        scale = (spreads[0] / spreads[1]) ** 0.25
    return Metric.diagonal(np.where((scale > 1e-100) & (scale < 1e100), scale, previous.scale))


def low_rank_metric(
    positions: np.ndarray, gradients: np.ndarray, diagonal: Metric, max_rank: int
) -> Metric:
    """`diagonal`, corrected along the directions where it is furthest off, the worst first."""
    count, ndim = positions.shape
    rank = min(max_rank, ndim, (count - 1) // 2)
    if rank < 1:
        return diagonal
    with np.errstate(all="ignore"):
        x, g = _standardised(positions, gradients, diagonal.scale)
        # Where the scale is right a draw and its gradient cancel, so their sum lies in the
        # subspace that needs correcting, even when there are far fewer draws than dimensions.
        basis = _principal_axes(x + g, rank) if rank < ndim else np.eye(ndim)
        return _corrected(diagonal, x, g, basis) or diagonal


def with_dense_block(positions: np.ndarray, gradients: np.ndarray, metric: Metric) -> Metric | None:
    """`metric`, corrected in full among the few coordinates that it leaves correlated, if any.

    They are mostly the parameters that many groups share. A direction among them alone needs far
    fewer draws than one that may pass through every group's parameters too.
    """
    with np.errstate(all="ignore"):
        x, g = _standardised(positions, gradients, metric.scale)
        # This is 1 for a coordinate that is independent of the others, and grows with correlation.
        widths = metric.stretched(x, -0.5).std(axis=0) * metric.stretched(g, 0.5).std(axis=0)
        room = max(len(x) // DRAWS_FOR_EACH - metric.rank, 0)
        block = np.argsort(-np.nan_to_num(widths))[: min(room, np.sum(widths > _CORRELATED))]
        if block.size < 2:
            return None
        axes = np.arange(x.shape[1])[:, None] == block
        return _corrected(metric, x, g, np.linalg.qr(np.c_[axes, metric.directions.T])[0])


def _standardised(
    positions: np.ndarray, gradients: np.ndarray, scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    x, g = (rows - rows.mean(axis=0) for rows in (positions, gradients))
    return x / scale, g * scale


def _corrected(metric: Metric, x: np.ndarray, g: np.ndarray, basis: np.ndarray) -> Metric | None:
    """The scales of `metric`, with the best directions in the span of the columns of `basis`."""
    count, ndim = x.shape
    x, g, ridge = x @ basis, g @ basis, _RIDGE * np.eye(basis.shape[1])
    # The plain geometric mean is too narrow for a skewed posterior, whose long tail then mixes
    # slowly. Lean towards the draws as far as there are enough of them to be trusted.
    lean = 0.25 * max(0.0, 1 - 2 * ndim / count)
    try:
        covariance = _blend(x.T @ x / count + ridge, g.T @ g / count + ridge, lean)
        variances, axes = np.linalg.eigh(covariance)
    except np.linalg.LinAlgError:
        return None  # Draws from far out in the tails can be singular to working precision.
    if not (np.isfinite(variances).all() and variances[0] > 1e-14 * variances[-1]):
        return None
    misfit = np.abs(np.log(variances))
    kept = np.argsort(-misfit)[: np.sum(misfit > np.log(_NEGLIGIBLE))]
    return Metric(metric.scale, axes[:, kept].T @ basis.T, variances[kept])


def truncate(metric: Metric, draws_each: float, step_cost: float, direction_cost: float) -> Metric:
    """Keep as many of the first directions as save more in steps than they add to each step.

    On a normal posterior with variances v, a draw takes about sqrt(max v) * sum(v**-2)**(1/4)
    steps. A direction that is kept has its v turned into one. There were `draws_each` draws for
    each dimension that was searched.
    """
    ndim, ranks = metric.scale.size, np.arange(metric.rank + 1)
    # With few draws for its dimensions, a metric stays this far off whatever its rank.
    noise = (1 + draws_each**-0.5) ** 2
    left = np.append(metric.variances, 1.0)[::-1]
    widest = np.maximum.accumulate(np.maximum(left, noise))[::-1]
    stiffness = ndim * noise + np.cumsum(left**-2 - 1)[::-1]
    rank = np.argmin(widest**0.5 * stiffness**0.25 * (step_cost + ranks * direction_cost))
    return metric.first(int(rank))


def lag_correlations(positions: np.ndarray) -> np.ndarray:
    """The correlation of each coordinate from one draw to the next; 1 where it is stuck."""
    with np.errstate(all="ignore"):
        jumps = (np.diff(positions, axis=0) ** 2).mean(axis=0) / positions.var(axis=0)
    return 1 - np.nan_to_num(jumps, posinf=0) / 2


def widen_slowest(metric: Metric, positions: np.ndarray, gradients: np.ndarray) -> Metric:
    """Let the few coordinates that mix worst, mostly a hierarchy's scales, take longer steps.

    Trajectories turn when most coordinates do, so one that is `w` times as wide as those moves by
    a random walk, and needs `w**2` times the draws. A larger scale makes it stiffer instead, but
    the step size follows the fourth root of all the stiffness together, which a few hardly change.
    """
    with np.errstate(all="ignore"):
        # A long tail slows a coordinate more than its variance says, and shows in its correlation.
        slowness = 1 + np.maximum(lag_correlations(positions), 0)
        widths = slowness * positions.std(axis=0) / metric.scale
        stiffness = (gradients.std(axis=0) * metric.scale) ** 4
    # Rescaling a coordinate would turn the metric's directions away from those that it corrects.
    is_free = (metric.directions**2).sum(axis=0) < _MOST_LEVERAGE
    is_free &= np.isfinite(widths * stiffness)
    widths, stiffness = widths[is_free], stiffness[is_free]
    if not widths.size or not (usual := np.median(widths)) < widths.max() or usual == 0:
        return metric
    caps = np.geomspace(usual, widths.max(), 16)
    factors = np.maximum(1, widths / caps[:, None])
    step_costs = (factors**4 @ stiffness / stiffness.sum()) ** 0.25
    scale = metric.scale.copy()
    scale[is_free] *= factors[np.argmax(step_costs <= _SHORTER_STEPS)]
    return metric._replace(scale=scale)


def _principal_axes(rows: np.ndarray, count: int) -> np.ndarray:
    """Orthonormal columns near the first principal axes of `rows`, by subspace iteration."""
    axes = rows[np.linspace(0, len(rows) - 1, count).astype(int)].T
    for _ in range(2):
        axes = np.linalg.qr(rows.T @ (rows @ axes))[0]
    return axes


def _blend(draws: np.ndarray, gradients: np.ndarray, lean: float) -> np.ndarray:
    """The geometric mean of one covariance and the inverse of the other.

    It is widened where the draws spread further than a normal with such gradients would: not at
    all for a `lean` of 0, and to the draws' own covariance for 1/2.
    """
    root = np.linalg.cholesky(gradients)
    values, vectors = np.linalg.eigh(root.T @ draws @ root)
    half = np.linalg.solve(root.T, vectors * values**0.25 * np.maximum(values, 1) ** (lean / 2))
    return half @ half.T
