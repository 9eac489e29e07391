"""Lowering rules of the native back end, which rewrite ops into forms that can share loops.

Narrow matrix products and short convolutions become reductions, and bounds checks become nodes.
"""

import math

from tensorlib import dtypes
from tensorlib.graph.basic import Variable
from tensorlib.native.convolution import FastConvolve
from tensorlib.native.products import blas_product, combination_of_rows
from tensorlib.native.sparse import sparse_product
from tensorlib.native.statements import SMALL
from tensorlib.ops.indexing import Flip, Gather, Scatter, flip
from tensorlib.ops.products import Convolve, MatMul
from tensorlib.ops.reduce import reduce
from tensorlib.ops.scalar import absorbing_mul
from tensorlib.ops.shape import DimShuffle, dims, expand, full, length, lengths
from tensorlib.rewrite.lowering import (
    Put,
    Take,
    checked_index,
    convolution_windows,
    interleave_group_sum,
)
from tensorlib.rewrite.matrices import solve_without_transposing
from tensorlib.rewrite.rules import Context, RuleSet, rule

# Beyond this, a kernel is long enough that multiplying its padding would be felt.
_MAX_LAGS = 256
# BLAS first copies its operands into blocks, which pays only if each element is used often. So a
# product is a reduction if its shortest side, or its second shortest, is at most this long.
_MAX_SHORTEST_SIDE, _MAX_SECOND_SIDE = 3, SMALL // 2
# A loop reads the rows of a narrow argument lane by lane. Beyond this many, BLAS is quicker.
_MAX_LOOPED_ARGUMENT = 256


@rule(Gather)
def check_gather(out: Variable, x: Variable, *indices: Variable) -> Variable:
    """Make the bounds checks separate nodes, so that those on data run only once."""
    return Take()(x, *map(checked_index, indices, lengths(x)))


@rule(Scatter)
def check_scatter(out: Variable, x: Variable, values: Variable, *indices: Variable) -> Variable:
    """Make the bounds checks separate nodes, as for a gather."""
    return Put(out.op.add)(x, values, *map(checked_index, indices, lengths(x)))


def _sides(out: Variable, a: Variable, b: Variable) -> list[float]:
    """The three lengths of a matrix product, from the shortest on. An unknown one is infinite."""
    inner = a.type.shape[-1] if b.type.shape[-2] is None else b.type.shape[-2]
    return sorted(math.inf if n is None else n for n in (*out.type.shape[-2:], inner))


@rule(MatMul)
def product_with_argument(
    out: Variable, a: Variable, b: Variable, *, context: Context
) -> Variable | None:
    """Give BLAS a product with a large argument, which cannot be laid out to suit a loop."""

    def is_large_argument(x: Variable) -> bool:
        source = x.args[0] if isinstance(x.op, DimShuffle) else x
        is_long = any(n is None or n > _MAX_LOOPED_ARGUMENT for n in x.type.shape[-2:])
        return is_long and not source.owner and not context.is_data(source)

    if out.dtype not in dtypes.FLOATS:
        return None
    if _sides(out, a, b)[0] > _MAX_SHORTEST_SIDE:
        return blas_product(a, b) if is_large_argument(a) or is_large_argument(b) else None
    matrix = b if a.type.shape[-2] == 1 else a
    return combination_of_rows(a, b) if is_large_argument(matrix) else None


@rule(MatMul)
def narrow_product(out: Variable, a: Variable, b: Variable) -> Variable:
    """Write a narrow or integer product as a sum, which can share its neighbours' loop.

    Any other goes to BLAS.
    """
    shortest, second, _ = _sides(out, a, b)
    if out.dtype in dtypes.FLOATS and shortest > _MAX_SHORTEST_SIDE and second > _MAX_SECOND_SIDE:
        return blas_product(a, b)
    return reduce("add", expand(a, [-1]) * expand(b, [-3]), [-2])


def _short_convolution(out: Variable, exact: bool) -> Variable | None:
    """The convolution as a sum over lags, if its kernel or its result is short enough."""
    x, kernel, start, count = out.args
    n, lags, window = (
        math.inf if n is None else n for n in (y.type.shape[-1] for y in (x, kernel, out))
    )
    if n < lags and n <= _MAX_LAGS and window > SMALL:
        x, kernel, lags = kernel, x, n
    if min(lags, window) > _MAX_LAGS:
        return None
    width = dims(kernel)[-1]
    terms = convolution_windows(x, start, count, width) * expand(kernel, [-2])
    if exact and out.dtype in dtypes.FLOATS:  # An infinite weight must not meet the padding.
        ones = full([length(x, -1)], 1, x.dtype)
        is_inside = flip(ones) if x.op == Flip(-1) else ones
        terms = absorbing_mul(convolution_windows(is_inside, start, count, width), terms)
    return reduce("add", terms, [-1])


def lowering_rules(inexact: bool) -> RuleSet:
    """The back end's rules. For an `inexact` request, they may turn an infinity into NaN."""

    @rule(Convolve)
    def short_convolution(out: Variable, *inputs: Variable, context: Context) -> Variable | None:
        """Write a short convolution as a sum, which can share its neighbours' loop over time.

        A long one may take an FFT, unless a later operation would magnify its rounding.
        """
        if (short := _short_convolution(out, exact=not inexact)) is not None:
            return short
        return None if context.exact or out.dtype not in dtypes.FLOATS else FastConvolve()(*inputs)

    return RuleSet(
        check_gather,
        sparse_product,
        interleave_group_sum,
        check_scatter,
        product_with_argument,
        narrow_product,
        short_convolution,
        solve_without_transposing,
    )
