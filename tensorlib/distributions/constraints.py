"""Sets of values. A family declares one for each parameter, and one as its support."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlib import tensor as pt
from tensorlib.distributions import transforms
from tensorlib.distributions.numerics import (
    as_float,
    as_stored,
    last_length,
    rounding_unit,
    source_of_elements,
)
from tensorlib.distributions.symmetry import is_plainly_symmetric
from tensorlib.graph.basic import Variable
from tensorlib.graph.traversal import is_data
from tensorlib.linalg import cholesky
from tensorlib.linalg.matrices import diagonal
from tensorlib.ops.composite import Softmax
from tensorlib.ops.scalar import exp, sigmoid
from tensorlib.pickling import Picklable

__all__ = [
    "Constraint",
    "Each",
    "Range",
    "count",
    "finite",
    "integer",
    "nonnegative",
    "open_unit_interval",
    "positive",
    "positive_definite",
    "real",
    "simplex",
    "unit_interval",
]


class Constraint(Picklable, ABC, group="constraint"):
    """A set of scalars, or of arrays with `event_ndim` axes. `str` describes it in errors."""

    event_ndim = 0
    integer = False
    excludes_nan = False  # Whether `excludes` also finds every NaN.
    remedy = ""  # A sentence that ends the error for a parameter outside the set.

    @abstractmethod
    def excludes(self, x: Variable) -> Variable | None:
        """Where `x` lies outside the set, or `None` if it cannot."""

    def plainly_holds(self, data: np.ndarray) -> bool:
        """A quick test that spares most constants a graph of `excludes`. It may miss members."""
        return False

    @property
    def transform(self) -> transforms.Transform | None:
        """The map from this set to unconstrained space, if it needs one."""
        return None

    def pull_inside(self, draws: Variable) -> Variable:
        """`draws`, with any that rounding took to the edge of the set moved just inside it."""
        return draws

    def restrict(self, log_density: Callable[[Variable], Variable], x: Variable) -> Variable:
        """`log_density(x)` within the set, and -inf outside it."""
        outside = self.excludes(x)
        return log_density(x) if outside is None else pt.switch(outside, -math.inf, log_density(x))


def _is(bound: Any, number: float) -> bool:
    return not isinstance(bound, Variable) and bound == number


def _next_above(x: Variable) -> Variable:
    """The least finite float above `x`, but for subnormal numbers, which JAX takes for zero."""
    limits = np.finfo(x.dtype)
    step = pt.maximum(0.6 * float(limits.eps) * abs(x), limits.tiny)
    return pt.switch(pt.isinf(x), limits.min, x + step)


@dataclass(frozen=True)
class Range(Constraint):
    """The numbers from `lower` to `upper`, which may be symbolic.

    `ends` tells which bounds belong, as in "[)". With `integer`, only whole numbers do.
    """

    lower: Any = -math.inf
    upper: Any = math.inf
    ends: str = "[]"
    integer: bool = False

    def __str__(self) -> str:
        kind = "an integer in" if self.integer else "in"
        interval = f"{kind} {self.ends[0]}{self.lower}, {self.upper}{self.ends[1]}"
        return _DESCRIPTIONS.get(self, interval)

    def excludes(self, x: Variable) -> Variable | None:
        x = as_stored(x)  # A bound such as pi is then rounded as the data were.
        if self._holds_by_construction(x):
            return None
        tests = [pt.neq(x, pt.floor(x))] if self.integer else []
        if self.ends[0] == "(" or not _is(self.lower, -math.inf):
            tests.append(x <= self.lower if self.ends[0] == "(" else x < self.lower)
        if self.ends[1] == ")" or not _is(self.upper, math.inf):
            tests.append(x >= self.upper if self.ends[1] == ")" else x > self.upper)
        return sum(tests[1:], tests[0]) if tests else None  # Adding booleans is `or`.

    def plainly_holds(self, data: np.ndarray) -> bool:
        if self.integer or isinstance(self.lower, Variable) or isinstance(self.upper, Variable):
            return False
        return bool(((self.lower < data) & (data < self.upper)).all())

    def _holds_by_construction(self, x: Variable) -> bool:
        """The formulas see the logarithm behind such a value, even where it rounds to a bound."""
        x = source_of_elements(x)
        if self.integer or not _is(self.lower, 0):
            return False
        return x.op == exp if _is(self.upper, math.inf) else _is(self.upper, 1) and x.op == sigmoid

    @property
    def transform(self) -> transforms.Transform | None:
        if self.integer or (_is(self.lower, -math.inf) and _is(self.upper, math.inf)):
            return None
        if _is(self.lower, 0) and _is(self.upper, math.inf):
            return transforms.log
        if _is(self.lower, 0) and _is(self.upper, 1):
            return transforms.logodds
        return transforms.Interval(self.lower, self.upper)

    def pull_inside(self, draws: Variable) -> Variable:
        if self.integer:
            return draws
        lower, upper = (pt.cast(bound, draws.dtype) for bound in (self.lower, self.upper))
        return pt.clip(draws, _next_above(lower), -_next_above(-upper))

    @property
    def interior(self) -> Variable:
        """A point of the set."""
        lower, upper = as_float(self.lower), as_float(self.upper)
        unbounded = pt.switch(pt.isinf(upper), 0, upper - 1)
        if self.integer:
            return pt.switch(pt.isinf(lower), unbounded, lower)
        bounded = pt.switch(pt.isinf(upper), lower + 1, (lower + upper) / 2)
        return pt.switch(pt.isinf(lower), unbounded, bounded)

    def restrict(self, log_density: Callable[[Variable], Variable], x: Variable) -> Variable:
        outside = self.excludes(x)
        if outside is None or not is_data(outside):
            return super().restrict(log_density, x)
        # For data, a separate term is computed once and leaves no choice in the sampler's loop.
        inside = pt.switch(outside, self.interior.astype(x.dtype), x)
        return log_density(inside) + pt.switch(outside, -math.inf, 0).astype(x.dtype)


@dataclass(frozen=True)
class Each(Constraint):
    """Arrays with `event_ndim` axes, whose elements all belong to `element`."""

    element: Constraint
    event_ndim: int = 1

    def __str__(self) -> str:
        return f"{self.element} in every element"

    @property
    def integer(self) -> bool:  # type: ignore[override]
        return self.element.integer

    def plainly_holds(self, data: np.ndarray) -> bool:
        return self.element.plainly_holds(data)

    @property
    def transform(self) -> transforms.Transform | None:
        return self.element.transform

    def pull_inside(self, draws: Variable) -> Variable:
        return self.element.pull_inside(draws)

    def excludes(self, x: Variable) -> Variable | None:
        outside = self.element.excludes(x)
        return None if outside is None else outside.any(axis=tuple(range(-self.event_ndim, 0)))


def differs(x: Variable, goal: Any, scale: Any = 1) -> Variable:
    """Where `x` misses `goal` by more than rounding explains, in numbers of the size `scale`."""
    return abs(x - goal) > max(1e-6, 1000 * rounding_unit(x)) * scale


class _Simplex(Constraint):
    event_ndim = 1
    transform = transforms.simplex

    def __str__(self) -> str:
        return "non-negative with a sum of 1"

    def excludes(self, x: Variable) -> Variable | None:
        if x.op == Softmax((-1,)):
            return None
        return (x < 0).any(axis=-1) | differs(x.sum(axis=-1), 1)

    def pull_inside(self, draws: Variable) -> Variable:
        return pt.maximum(draws, np.finfo(draws.dtype).tiny)


def _is_far_from_zero(gap: Variable, diagonal: Variable) -> Variable:
    """Whether some element of a matrix is not negligible beside the diagonal of another."""
    scale = 100 * pt.maximum(diagonal[..., None], diagonal[..., None, :])
    return differs(gap, 0, scale).any(axis=(-2, -1))


class _Symmetric(Constraint):
    event_ndim = 2

    def __str__(self) -> str:
        return "symmetric"

    def excludes(self, x: Variable) -> Variable | None:
        if is_plainly_symmetric(x):
            return None
        return differs(x, x.mT, abs(x).max(axis=(-2, -1), keepdims=True)).any(axis=(-2, -1))


class _PositiveDefinite(Constraint):
    event_ndim = 2
    excludes_nan = True
    remedy = "\nIf it is singular only by rounding, as a kernel's often is, add 1e-6 * eye(n)."

    def __str__(self) -> str:
        return "symmetric and positive definite"

    def excludes(self, x: Variable) -> Variable:
        has_factor = (diagonal(cholesky(x)) > 0).all(axis=-1)
        if is_plainly_symmetric(x):  # Only its lower triangle then has to be computed.
            return ~has_factor
        has_nan = pt.isnan(x).any(axis=(-2, -1))
        return ~has_factor | has_nan | _is_far_from_zero(x - x.mT, diagonal(x))

    def pull_inside(self, draws: Variable) -> Variable:
        # The diagonal grows by more than a Cholesky factorisation can lose to rounding.
        limits = np.finfo(draws.dtype)
        margin = 4 * limits.eps * last_length(draws) * diagonal(draws) + limits.tiny
        return draws + margin[..., None] * pt.eye(draws.shape[-1], dtype=draws.dtype)


@dataclass(frozen=True)
class CholeskyFactor(Constraint):
    """Triangular matrices with a positive diagonal."""

    lower: bool = True
    event_ndim = 2

    def __str__(self) -> str:
        return f"{'lower' if self.lower else 'upper'} triangular with a positive diagonal"

    def excludes(self, x: Variable) -> Variable:
        unused = pt.triu(x, 1) if self.lower else pt.tril(x, -1)
        return (diagonal(x) <= 0).any(axis=-1) | _is_far_from_zero(unused, diagonal(x))


@dataclass(frozen=True)
class Satisfying(Constraint):
    """The members of `base` for which `fails` is false, and the transform that goes with them."""

    base: Constraint
    fails: Callable[[Variable], Variable]
    transform: transforms.Transform | None = None

    @property
    def event_ndim(self) -> int:  # type: ignore[override]
        return self.base.event_ndim

    @property
    def integer(self) -> bool:  # type: ignore[override]
        return self.base.integer

    def excludes(self, x: Variable) -> Variable:
        outside = self.base.excludes(x)
        return self.fails(x) if outside is None else outside | self.fails(x)


real = Range()
finite = Range(ends="()")
positive = Range(0, ends="()")
nonnegative = Range(0, ends="[)")
unit_interval = Range(0, 1)
open_unit_interval = Range(0, 1, "()")
integer = Range(ends="()", integer=True)
count = Range(0, ends="[)", integer=True)
simplex = _Simplex()

real_vector = Each(real)
symmetric = _Symmetric()
positive_definite = _PositiveDefinite()

_DESCRIPTIONS = {
    real: "a number",
    finite: "finite",
    positive: "positive and finite",
    nonnegative: "non-negative and finite",
    integer: "an integer",
    count: "a non-negative integer",
}
