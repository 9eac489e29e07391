"""Lowering rules and ops that the native and JAX back ends share: group sums and windows."""

from dataclasses import dataclass

import numpy as np

from tensorlib import dtypes
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.graph.op import Primitive
from tensorlib.graph.shapes import Shape, StaticShapes
from tensorlib.ops.control import Check
from tensorlib.ops.indexing import Flip, Gather, Scatter, Slice, SliceUpdate, flip
from tensorlib.ops.scalar import maximum, minimum, switch
from tensorlib.ops.shape import DimShuffle, Iota, Length, full, iota, length, lengths
from tensorlib.rewrite.rules import rule

# Copies of the totals in a group sum: about as many additions as a processor starts while one
# addition to memory finishes. It is a power of two, so that a mask picks the copy.
_COPIES = 4
# With more groups, the copies (64 KiB in float64) would crowd the first-level cache.
_MAX_GROUPS = 2048
# With fewer rows a group, clearing and adding up the copies costs more than the waiting did.
_MIN_ROWS_PER_GROUP = 2 * _COPIES


class Take(Gather):
    """A `Gather` whose indices are known to be non-negative and within bounds."""


class Put(Scatter):
    """A `Scatter` whose indices are known to be non-negative and within bounds."""


def checked_index(index: Variable, size: Length | Variable) -> Variable:
    """`index` with negative entries counted from the end, behind a check of its bounds."""
    counted = index.args[0] if isinstance(index.op, DimShuffle) else index
    if isinstance(counted.op, Iota):  # It stays a plain loop counter.
        return Check(IndexError)(index, counted.args[0] <= size)
    return Check(IndexError)(
        switch(index < 0, index + size, index), (index >= -size) & (index < size)
    )


@rule(Scatter)
def interleave_group_sum(
    out: Variable, x: Variable, values: Variable, *indices: Variable
) -> Variable | None:
    """Sum rows by group into several copies of the totals, taken in turn, and add up the copies.

    Data sorted by group add to one total many times running, and each addition has to wait for the
    one before. With copies, neighbouring additions are independent.
    """
    if not out.op.add or x.ndim != 1 or indices[0].ndim != 1 or x.dtype not in dtypes.FLOATS:
        return None
    (groups,), (rows,) = x.type.shape, indices[0].type.shape
    if groups is None or groups > _MAX_GROUPS or (rows and rows < _MIN_ROWS_PER_GROUP * groups):
        return None
    index = checked_index(indices[0], groups)
    spread = index + groups * (iota(length(index, 0)) & (_COPIES - 1))
    totals = Put(True)(full([_COPIES * groups], 0, x.dtype), values, spread)
    return sum((Slice(-1)(totals, groups * copy, groups) for copy in range(_COPIES)), x)


@dataclass(frozen=True, eq=False, repr=False)
class Windows(Primitive):
    """`count` sliding windows, each reversed: `out[..., t, lag] = x[..., t + lags - 1 - lag]`."""

    n_operands = 1

    def extents(self, shapes: StaticShapes, x: Variable, count: Variable, lags: Variable) -> Shape:
        return (*shapes.of(x)[:-1], shapes.value(count), shapes.value(lags))

    def evaluate(self, x: np.ndarray, count: np.ndarray, lags: np.ndarray) -> np.ndarray:
        return x[..., np.arange(int(count))[:, None] + np.arange(int(lags))[::-1]]


def convolution_windows(x: Variable, start: Variable, count: Variable, lags: Variable) -> Variable:
    """The matrix whose product with a kernel of length `lags` is `Convolve()(x, kernel, ...)`.

    Its rows are the `count` positions of the full convolution from `start` on.
    """
    return Windows()(_padded(x, start, count, lags), count, lags)


def _padded(x: Variable, position: Variable, windows: Variable, lags: Variable) -> Variable:
    """What some `windows` from a `position` on read of the last axis, with zeros beyond it."""
    n = length(x, -1)
    if x.op == Flip(-1):  # So that loops read forwards, and share the unflipped operand's padding.
        return flip(_padded(x.args[0], n - 1 - position, lags, windows))
    first, count = position - lags + 1, maximum(windows + lags - 1, 0)
    start = minimum(maximum(first, 0), n)
    kept = maximum(minimum(first + count, n) - start, 0)
    inside = Slice(-1)(x, start, kept)
    if kept.known is not None and kept.known == as_variable(count).known:
        return inside
    zeros = full([*lengths(x)[:-1], count], 0, x.dtype)
    return SliceUpdate(-1, 1, False)(zeros, inside, minimum(maximum(-first, 0), count), kept)
