"""Rewrites into the forms that fuse: products as reductions, and index checks as nodes."""

import math
from dataclasses import dataclass
from typing import Any

from tensorlib import dtypes
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.graph.op import Primitive
from tensorlib.graph.shapes import Shape, StaticShapes
from tensorlib.native.statements import SMALL
from tensorlib.ops.control import Check
from tensorlib.ops.indexing import Flip, Gather, Scatter, Slice, SliceUpdate, flip
from tensorlib.ops.products import Convolve, MatMul
from tensorlib.ops.reduce import reduce
from tensorlib.ops.scalar import absorbing_mul, maximum, minimum, switch
from tensorlib.ops.shape import DimShuffle, Iota, dims, expand, full, iota, length, lengths
from tensorlib.rewrite.rules import RuleSet, rule

# Beyond this, a kernel is long enough that multiplying its padding would be felt.
_MAX_LAGS = 256
_COPIES, _MAX_INTERLEAVED = 4, 2048


@dataclass(frozen=True)
class Take(Gather):
    """A `Gather` whose indices are known to be non-negative and within bounds."""


@dataclass(frozen=True)
class Put(Scatter):
    """A `Scatter` whose indices are known to be non-negative and within bounds."""


@dataclass(frozen=True)
class _SpreadPut(Put):
    """A `Put` that `interleave_totals` has dealt with."""


@dataclass(frozen=True)
class Windows(Primitive):
    """A view with `out[..., t, lag] = x[..., t + lags - 1 - lag]`, for `count` values of t."""

    n_operands = 1

    def extents(self, shapes: StaticShapes, x: Variable, count: Variable, lags: Variable) -> Shape:
        return (*shapes.of(x)[:-1], shapes.value(count), shapes.value(lags))


def _in_bounds(index: Variable, size: Any) -> Variable:
    counted = index.args[0] if isinstance(index.op, DimShuffle) else index
    if isinstance(counted.op, Iota):  # It stays a plain loop counter.
        return Check(IndexError)(index, counted.args[0] <= size)
    return Check(IndexError)(
        switch(index < 0, index + size, index), (index >= -size) & (index < size)
    )


@rule(Gather, Scatter)
def check_indices(out: Variable, x: Variable, *rest: Variable) -> Variable:
    """As separate nodes, the checks on indices that are data run once."""
    values = rest[: isinstance(out.op, Scatter)]
    indices = map(_in_bounds, rest[len(values) :], lengths(x))
    return (Put(out.op.add) if values else Take())(x, *values, *indices)


@rule(Put)
def interleave_totals(
    out: Variable, x: Variable, values: Variable, *indices: Variable
) -> Variable | None:
    """Data sorted by group add to one total many times running, each time waiting for the last.

    With several copies of the totals, taken in turn, neighbouring additions are independent.
    """
    groups, rows = x.type.shape[0], indices[0].type.shape
    if not out.op.add or x.ndim != 1 or len(rows) != 1 or x.dtype not in dtypes.FLOATS:
        return None
    if groups is None or groups > _MAX_INTERLEAVED or (rows[0] or math.inf) < 2 * _COPIES * groups:
        return None
    spread = indices[0] + groups * (iota(length(indices[0], 0)) & (_COPIES - 1))
    totals = _SpreadPut(True)(full([_COPIES * groups], 0, x.dtype), values, spread)
    return sum((Slice(-1)(totals, groups * copy, groups) for copy in range(_COPIES)), x)


@rule(MatMul)
def narrow_product(out: Variable, a: Variable, b: Variable) -> Variable | None:
    """BLAS pays only where elements are reused many times; a reduction shares its loop."""
    inner = a.type.shape[-1] if b.type.shape[-2] is None else b.type.shape[-2]
    sizes = sorted(math.inf if n is None else n for n in (*out.type.shape[-2:], inner))
    if out.dtype in dtypes.FLOATS and sizes[0] > 3 and sizes[1] > SMALL // 2:
        return None
    return reduce("add", expand(a, [-1]) * expand(b, [-3]), [-2])


def _padded(x: Variable, first: Any, count: Any) -> Variable:
    """`count` elements of the last axis from `first` on, with zeros beyond its ends."""
    n = length(x, -1)
    if x.op == Flip(-1):  # So that loops read forwards, and share the unflipped operand's padding.
        return flip(_padded(x.args[0], n - first - count, count))
    start = minimum(maximum(first, 0), n)
    kept = maximum(minimum(first + count, n) - start, 0)
    inside = Slice(-1)(x, start, kept)
    if kept.known is not None and kept.known == as_variable(count).known:
        return inside
    zeros = full([*lengths(x)[:-1], count], 0, x.dtype)
    return SliceUpdate(-1, 1, False)(zeros, inside, minimum(maximum(-first, 0), count), kept)


def _short_convolution(out: Variable, exact: bool) -> Variable | None:
    x, kernel, start, count = out.args
    n, lags, window = (
        math.inf if n is None else n for n in (y.type.shape[-1] for y in (x, kernel, out))
    )
    if n < lags and n <= _MAX_LAGS and window > SMALL:
        x, kernel, lags = kernel, x, n
    if min(lags, window) > _MAX_LAGS:
        return None
    width = dims(kernel)[-1]

    def windows(y: Variable) -> Variable:
        padded = _padded(y, start - width + 1, maximum(count + width - 1, 0))
        return Windows()(padded, count, width)

    terms = windows(x) * expand(kernel, [-2])
    if exact and out.dtype in dtypes.FLOATS:  # An infinite weight must not meet the padding.
        ones = full([length(x, -1)], 1, x.dtype)
        terms = absorbing_mul(windows(flip(ones) if x.op == Flip(-1) else ones), terms)
    return reduce("add", terms, [-1])


def lowering_rules(density: bool) -> RuleSet:
    @rule(Convolve)
    def short_convolution(out: Variable, *inputs: Variable) -> Variable | None:
        """A reduction over a few lags unrolls, and shares its neighbours' loop over time."""
        return _short_convolution(out, exact=not density)

    return RuleSet(check_indices, interleave_totals, narrow_product, short_convolution)
