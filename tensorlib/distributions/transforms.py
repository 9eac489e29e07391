"""One-to-one maps between a distribution's support and unconstrained space.

The unconstrained coordinates are PyMC's, so that densities can be compared point by point.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlib import tensor as pt
from tensorlib.distributions.numerics import as_float, constant_value, last_length
from tensorlib.graph.basic import Variable
from tensorlib.linalg import cholesky
from tensorlib.ops.composite import LogSoftmax, Softmax
from tensorlib.pickling import Picklable

__all__ = [
    "Chain",
    "CholeskyCorrTransform",
    "CholeskyCovPacked",
    "CholeskyCovTransform",
    "Interval",
    "Transform",
    "ZeroSumTransform",
    "circular",
    "log",
    "logodds",
    "ordered",
    "simplex",
]


class Transform(Picklable, ABC, group="transform"):
    """A map from constrained values `x` to unconstrained values `y`, and back."""

    @abstractmethod
    def forward(self, x: Any) -> Variable:
        """The unconstrained coordinates of `x`."""

    @abstractmethod
    def backward(self, y: Any) -> Variable:
        """The constrained value at the coordinates `y`."""

    @abstractmethod
    def log_jac_det(self, y: Any) -> Variable:
        """The log-determinant of the Jacobian of `backward`, one term per independent part."""


@dataclass(frozen=True)
class Log(Transform):
    """For positive values."""

    def forward(self, x: Any) -> Variable:
        return pt.log(as_float(x))

    def backward(self, y: Any) -> Variable:
        return pt.exp(as_float(y))

    def log_jac_det(self, y: Any) -> Variable:
        return as_float(y)


@dataclass(frozen=True)
class LogOdds(Transform):
    """For values between 0 and 1."""

    def forward(self, x: Any) -> Variable:
        x = as_float(x)
        return pt.log(x) - pt.log1p(-x)

    def backward(self, y: Any) -> Variable:
        return pt.sigmoid(as_float(y))

    def log_jac_det(self, y: Any) -> Variable:
        y = as_float(y)
        return -pt.softplus(y) - pt.softplus(-y)


class Interval(Transform):
    """For values between `lower` and `upper`, which may be symbolic, infinite or `None`."""

    def __init__(self, lower: Any = None, upper: Any = None) -> None:
        self.lower = as_float(-math.inf if lower is None else lower)
        self.upper = as_float(math.inf if upper is None else upper)
        ordered = constant_value(self.lower < self.upper)
        if ordered is not None and not ordered.all():
            raise ValueError(f"Interval: lower ({lower}) must be less than upper ({upper}).")

    def __repr__(self) -> str:
        return f"Interval({self.lower}, {self.upper})"

    def _by_bounds(self, both: Variable, low: Variable, high: Variable, no: Variable) -> Variable:
        """The formula for the bounds that are finite."""
        return _if_finite(
            self.lower, _if_finite(self.upper, both, low), _if_finite(self.upper, high, no)
        )

    def forward(self, x: Any) -> Variable:
        x = as_float(x)
        above, below = pt.log(x - self.lower), pt.log(self.upper - x)
        return self._by_bounds(above - below, above, below, x)

    def backward(self, y: Any) -> Variable:
        y, lower, upper = as_float(y), self.lower, self.upper
        # Measuring from the nearer bound keeps rounding from carrying the value past either.
        gap = (upper - lower) * pt.sigmoid(pt.switch(y > 0, -y, y))
        between = pt.switch(y > 0, upper - gap, lower + gap)
        return self._by_bounds(between, lower + pt.exp(y), upper - pt.exp(y), y)

    def log_jac_det(self, y: Any) -> Variable:
        y = as_float(y)
        between = pt.log(self.upper - self.lower) + logodds.log_jac_det(y)
        return self._by_bounds(between, y, y, pt.zeros_like(y))


def between(lower: Any, upper: Any) -> Transform | None:
    """The simplest transform for values between bounds that may be variables."""
    ends = [constant_value(as_float(end)) for end in (lower, upper)]
    plain = {(-math.inf, math.inf): None, (0, math.inf): log, (0, 1): logodds}
    for plain_ends, transform in plain.items():
        if all(np.all(end == goal) for end, goal in zip(ends, plain_ends, strict=True)):
            return transform
    lower, upper = (
        end if known is None else known for end, known in zip((lower, upper), ends, strict=True)
    )
    return Interval(lower, upper)


def _if_finite(bound: Variable, finite: Variable, infinite: Variable) -> Variable:
    known = constant_value(pt.isinf(bound))
    if known is None or known.any() != known.all():
        return pt.switch(pt.isinf(bound), infinite, finite)
    return infinite if known.any() else finite


@dataclass(frozen=True)
class Circular(Transform):
    """For angles: the real line is wound onto the interval from -pi to pi.

    A density that repeats for ever cannot be sampled, so `log_jac_det` fades out five turns to each
    side of zero. Over the coordinates of any one angle these weights sum to exactly ten, which
    leaves the distribution of the angle as it is.
    """

    def forward(self, x: Any) -> Variable:
        return as_float(x)

    def backward(self, y: Any) -> Variable:
        y = as_float(y)
        return pt.arctan2(pt.sin(y), pt.cos(y))

    def log_jac_det(self, y: Any) -> Variable:
        y, reach = as_float(y), 10 * math.pi
        return -pt.softplus(y - reach) - pt.softplus(-y - reach)


def _vector(x: Any, transform: str) -> Variable:
    x = as_float(x)
    if not x.ndim:
        raise ValueError(f"The {transform} transform needs a vector, but {x} is a scalar.")
    return x


@dataclass(frozen=True)
class Ordered(Transform):
    """For values that increase along the last axis: the first, then the logs of the gaps."""

    def forward(self, x: Any) -> Variable:
        x = _vector(x, "ordered")
        return pt.concatenate([x[..., :1], pt.log(x[..., 1:] - x[..., :-1])], axis=-1)

    def backward(self, y: Any) -> Variable:
        y = _vector(y, "ordered")
        return pt.cumsum(pt.concatenate([y[..., :1], pt.exp(y[..., 1:])], axis=-1), axis=-1)

    def log_jac_det(self, y: Any) -> Variable:
        return _vector(y, "ordered")[..., 1:].sum(axis=-1)


@dataclass(frozen=True)
class Simplex(Transform):
    """For positive values that sum to one along the last axis: centred logs, less the last."""

    @staticmethod
    def _logits(y: Any) -> Variable:
        y = _vector(y, "simplex")
        return pt.concatenate([y, -y.sum(axis=-1, keepdims=True)], axis=-1)

    def forward(self, x: Any) -> Variable:
        logs = pt.log(_vector(x, "simplex"))
        return logs[..., :-1] - logs.mean(axis=-1, keepdims=True)

    def backward(self, y: Any) -> Variable:
        return Softmax((-1,))(self._logits(y))

    def log_jac_det(self, y: Any) -> Variable:
        logits = self._logits(y)
        return pt.log(last_length(logits)) + LogSoftmax((-1,))(logits).sum(axis=-1)


@dataclass
class ZeroSumTransform(Transform):
    """For values that sum to zero along each of `zerosum_axes`.

    A reflection takes them to values whose last element is zero, so lengths are preserved.
    """

    zerosum_axes: Sequence[int] = (-1,)

    def __post_init__(self) -> None:
        self.zerosum_axes = tuple(self.zerosum_axes)

    def forward(self, x: Any) -> Variable:
        x = _vector(x, "zero-sum")
        for axis in self.zerosum_axes:
            x = pt.swapaxes(x, axis, -1)
            x = x[..., :-1] - x[..., -1:] / (pt.sqrt(last_length(x)) + 1)
            x = pt.swapaxes(x, axis, -1)
        return x

    def backward(self, y: Any) -> Variable:
        y = _vector(y, "zero-sum")
        for axis in self.zerosum_axes:
            y = pt.swapaxes(y, axis, -1)
            root = pt.sqrt(last_length(y) + 1)
            last = -y.sum(axis=-1, keepdims=True) / root
            y = pt.swapaxes(pt.concatenate([y + last / (root + 1), last], axis=-1), axis, -1)
        return y

    def log_jac_det(self, y: Any) -> Variable:
        return pt.zeros_like(as_float(y).sum(axis=self.zerosum_axes))


def pack_triangle(matrix: Variable, n: int) -> Variable:
    """The elements on and below the diagonal, row by row."""
    return matrix[..., *np.tril_indices(n)]


def unpack_triangle(packed: Variable, n: int) -> Variable:
    """The lower triangular matrix that `pack_triangle` would turn into `packed`."""
    return _scattered(packed, n, *np.tril_indices(n))


def _scattered(values: Variable, n: int, rows: np.ndarray, columns: np.ndarray) -> Variable:
    positions = np.full((n, n), -1)
    positions[rows, columns] = np.arange(len(rows))
    values = pt.specify_shape(values, [*[None] * (values.ndim - 1), len(rows)])
    return pt.switch(positions >= 0, values[..., positions], 0)


@dataclass(frozen=True)
class CholeskyCovPacked(Transform):
    """For the lower triangle of an `n` by `n` Cholesky factor, packed row by row."""

    n: int

    @property
    def _on_diagonal(self) -> np.ndarray:
        return np.equal(*np.tril_indices(self.n))

    def forward(self, x: Any) -> Variable:
        x = as_float(x)
        return pt.switch(self._on_diagonal, pt.log(x), x)

    def backward(self, y: Any) -> Variable:
        y = as_float(y)
        return pt.switch(self._on_diagonal, pt.exp(y), y)

    def log_jac_det(self, y: Any) -> Variable:
        return pt.switch(self._on_diagonal, as_float(y), 0).sum(axis=-1)


@dataclass(frozen=True)
class CholeskyCovTransform(Transform):
    """For `n` by `n` covariance matrices: `CholeskyCovPacked` of their Cholesky factors."""

    n: int

    def forward(self, x: Any) -> Variable:
        factor = cholesky(as_float(x))
        return CholeskyCovPacked(self.n).forward(pack_triangle(factor, self.n))

    def backward(self, y: Any) -> Variable:
        factor = unpack_triangle(CholeskyCovPacked(self.n).backward(y), self.n)
        return factor @ factor.mT

    def log_jac_det(self, y: Any) -> Variable:
        y, (rows, columns) = as_float(y), np.tril_indices(self.n)
        powers = np.where(rows == columns, self.n + 1 - rows, 0).astype(y.dtype)
        return self.n * math.log(2) + (powers * y).sum(axis=-1)


@dataclass(frozen=True)
class CholeskyCorrTransform(Transform):
    """For Cholesky factors of `n` by `n` correlation matrices: each row over its diagonal."""

    n: int

    @property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and column of each coordinate. They spiral, from the last row inwards."""
        rows, columns = np.tril_indices(self.n, -1)
        numbers = np.arange(len(rows))
        spiral = np.r_[numbers[self.n - 1 :], numbers[::-1]].reshape(self.n - 1, self.n - 1)
        order = np.argsort(spiral[rows - 1, columns])
        return rows[order], columns[order]

    def _rows(self, y: Any) -> Variable:
        y = as_float(y)
        return _scattered(y, self.n, *self._places) + np.eye(self.n, dtype=y.dtype)

    def forward(self, x: Any) -> Variable:
        x = as_float(x)
        rows, columns = self._places
        return x[..., rows, columns] / x[..., rows, rows]

    def backward(self, y: Any) -> Variable:
        rows = self._rows(y)
        return rows / pt.sqrt((rows**2).sum(axis=-1, keepdims=True))

    def log_jac_det(self, y: Any) -> Variable:
        rows = self._rows(y)
        powers = np.arange(2, self.n + 2, dtype=rows.dtype)
        return -0.5 * (powers * pt.log((rows**2).sum(axis=-1))).sum(axis=-1)


class Chain(Transform):
    """Several transforms, whose `forward` maps apply in the order given."""

    def __init__(self, transform_list: Sequence[Transform]) -> None:
        self.transform_list = tuple(transform_list)
        if not transform_list or not all(isinstance(t, Transform) for t in self.transform_list):
            raise TypeError(f"Chain needs a list of one or more transforms, not {transform_list}.")

    def forward(self, x: Any) -> Variable:
        for transform in self.transform_list:
            x = transform.forward(x)
        return x

    def backward(self, y: Any) -> Variable:
        for transform in reversed(self.transform_list):
            y = transform.backward(y)
        return y

    def log_jac_det(self, y: Any) -> Variable:
        terms = []
        for transform in reversed(self.transform_list):
            terms.append(transform.log_jac_det(y))
            y = transform.backward(y)
        ndim = min(term.ndim for term in terms)
        first, *others = (term.sum(axis=tuple(range(ndim, term.ndim))) for term in terms)
        return sum(others, first)


log = Log()
logodds = LogOdds()
circular = Circular()
ordered = Ordered()
simplex = Simplex()
