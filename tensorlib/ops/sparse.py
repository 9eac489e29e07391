"""Gaussian elimination on a sparse matrix whose pattern is fixed.

Factorising such a matrix and solving with the factor are both long runs of one kind of update on
the stored entries. A *schedule* lists those updates, so one primitive does either, for any pattern.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorlib.graph.basic import Variable
from tensorlib.graph.op import Cotangents, Primitive
from tensorlib.graph.shapes import Shape, StaticShapes
from tensorlib.ops.control import Check
from tensorlib.ops.shape import length

_OUTSIDE = "A schedule reaches outside its arrays."


class Schedule(NamedTuple):
    """Runs of updates `v[targets[start + k]] -= v[a] / v[pivot] * v[b + k]`, in order.

    No entry may be a target once it has been read, nor in the run that reads it. The gradient
    relies on that.

    Attributes:
        runs: A row `(pivot, a, b, start, stop)` for each run. Each starts where the last stopped.
        targets: The entry that each update changes, as int32, which spares the cache.
    """

    runs: np.ndarray
    targets: np.ndarray

    def reach(self) -> np.int64:
        """The least length of a vector that the schedule stays within."""
        pivot, a, b, start, stop = self.runs.T
        is_negative = (self.runs < 0).any() or (self.targets < 0).any()
        if is_negative or (start > stop).any() or (stop > self.targets.size).any():
            raise IndexError(_OUTSIDE)
        return np.r_[pivot + 1, a + 1, b + stop - start, self.targets + 1, 0].max()


@dataclass(frozen=True, eq=False, repr=False)
class Eliminate(Primitive):
    """`Eliminate()(v, runs, targets)` is the vector `v` after a schedule's updates.

    Build it with `eliminate`, which checks that the schedule stays within the vector.
    """

    def extents(self, shapes: StaticShapes, v: Variable, *schedule: Variable) -> Shape:
        return shapes.of(v)

    def evaluate(self, v: np.ndarray, runs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        # Most runs have a few updates, for which lists are ten times quicker than arrays.
        entries, changed = v.tolist(), targets.tolist()
        for pivot, a, b, start, stop in runs.tolist():
            ratio = entries[a] * _reciprocal(entries[pivot])
            for source, target in enumerate(changed[start:stop], b):
                entries[target] -= ratio * entries[source]
        return np.array(entries)

    def vjp(
        self, cotangent: Variable, out: Variable, v: Variable, *schedule: Variable
    ) -> Cotangents:
        return [EliminateAdjoint()(cotangent, out, *schedule), None, None]

    def batch(self, *_: object) -> None:
        return None


@dataclass(frozen=True, eq=False, repr=False)
class EliminateAdjoint(Primitive):
    """The cotangent of the vector given to `Eliminate`, from that of its result `v`."""

    def extents(self, shapes: StaticShapes, g: Variable, v: Variable, *schedule: Variable) -> Shape:
        return (shapes.same(shapes.of(g)[0], shapes.of(v)[0]),)

    def evaluate(
        self, g: np.ndarray, v: np.ndarray, runs: np.ndarray, targets: np.ndarray
    ) -> np.ndarray:
        slopes, entries, changed = g.tolist(), v.tolist(), targets.tolist()
        for pivot, a, b, start, stop in runs[::-1].tolist():
            inverse = _reciprocal(entries[pivot])
            ratio, total = entries[a] * inverse, 0.0
            for source, target in enumerate(changed[start:stop], b):
                total += slopes[target] * entries[source]
                slopes[source] -= slopes[target] * ratio
            slopes[a] -= total * inverse
            slopes[pivot] += total * inverse * ratio
        return np.array(slopes)

    def batch(self, *_: object) -> None:
        return None


def _reciprocal(x: float) -> float:
    return 1 / x if x else math.inf


def eliminate(v: Variable, runs: Variable, targets: Variable, reach: Variable) -> Variable:
    """The float64 vector `v` after the updates of a `Schedule`, whose `reach` is given too."""
    return Eliminate()(Check(IndexError, _OUTSIDE)(v, reach <= length(v, 0)), runs, targets)
