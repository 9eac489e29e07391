"""Functions of matrices: powers, the exponential, structured products and matrix equations."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlib import dtypes
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.graph.op import Cotangents
from tensorlib.linalg.matrices import (
    as_floats,
    as_matrix,
    float_matrix,
    identity_like,
    iterate_each,
    one_norm,
)
from tensorlib.linalg.solvers import Solve, inv, solve
from tensorlib.ops.composite import Composite, StopGradient
from tensorlib.ops.elemwise import cast
from tensorlib.ops.indexing import window
from tensorlib.ops.linalg import Sylvester, on_diagonal
from tensorlib.ops.scalar import ceil, eq, exp2, log2, switch
from tensorlib.ops.shape import (
    Reshape,
    broadcast,
    common_lengths,
    concat,
    expand,
    full,
    length,
    lengths,
)
from tensorlib.tensor.arguments import check_option
from tensorlib.tensor.products import dot
from tensorlib.tensor.shape import specify_shape

_MAX_SQUARINGS = 40
# Up to this many unknowns, one linear system for them all is quicker than two Schur forms.
_MAX_FLATTENED = 64


def trace(X: Any) -> Variable:
    """The sum of the diagonal."""
    a = as_matrix("trace", X)
    return switch(on_diagonal(a), a, 0).sum(axis=(-2, -1))


def matrix_dot(*args: Any) -> Variable:
    """The `dot` product of all the arguments, which is cheapest from the end that is a vector."""
    xs = [*map(as_variable, args)]
    if [x.ndim for x in xs] == [2] * (len(xs) - 1) + [1]:
        return functools.reduce(lambda vector, matrix: dot(matrix, vector), reversed(xs))
    return functools.reduce(dot, xs)


def matrix_power(M: Any, n: int) -> Variable:
    """`M` multiplied by itself `n` times. `n` is a Python integer; a negative one inverts."""
    if not isinstance(n, int | np.integer):
        raise TypeError(f"matrix_power needs a Python integer, not {n}: for a variable, use scan.")
    a = as_matrix("matrix_power", M, square=True)
    if n < 0:
        return matrix_power(inv(a), -n)
    if n < 2:
        return a if n else broadcast(identity_like(a), lengths(a))
    even = matrix_power(a @ a, n // 2)
    return even @ a if n % 2 else even


def _kron(a: Variable, b: Variable, rank: int) -> Variable:
    """The Kronecker product over the last `rank` axes."""
    product = expand(a, range(1 - 2 * rank, 0, 2)) * expand(b, range(-2 * rank, 0, 2))
    merged = [length(a, axis) * length(b, axis) for axis in range(-rank, 0)]
    return Reshape()(product, *lengths(product)[: product.ndim - 2 * rank], *merged)


def kron(a: Any, b: Any) -> Variable:
    """The Kronecker product. As in NumPy it is over all axes, so none of them is a batch."""
    a, b = as_variable(a), as_variable(b)
    rank = max(a.ndim, b.ndim)
    return _kron(expand(a, range(rank - a.ndim)), expand(b, range(rank - b.ndim)), rank)


def block_diag(*matrices: Any) -> Variable:
    """The matrices along a diagonal, with zeros elsewhere. A vector counts as one row."""
    if not matrices:
        raise ValueError("block_diag needs at least one matrix.")
    blocks = [as_variable(x) for x in matrices]
    dtype, ndim = dtypes.promote(*(x.dtype for x in blocks)), max(2, *(x.ndim for x in blocks))
    blocks = [expand(cast(x, dtype), range(ndim - x.ndim)) for x in blocks]
    batch = common_lengths(blocks, ndim - 2)
    edges = list(itertools.accumulate((length(x, -1) for x in blocks), initial=0))
    bands = []
    for block, start, stop in zip(blocks, edges, edges[1:], strict=False):
        rows = [*batch, length(block, -2)]
        before, after = (full([*rows, width], 0, dtype) for width in (start, edges[-1] - stop))
        bands.append(concat([before, broadcast(block, [*rows, length(block, -1)]), after], -1))
    return concat(bands, -2)


def _pade_exponential(a: Variable) -> Variable:
    """The approximant of degree 13, exact to rounding for norms up to 5.37 (Higham, 2005)."""
    c = [np.array(math.comb(13, k) / math.perm(26, k), a.dtype) for k in range(14)]
    a2 = a @ a
    a4 = a2 @ a2
    a6 = a4 @ a2

    def polynomial(c: list[np.ndarray]) -> Variable:
        high = c[6] * a6 + c[5] * a4 + c[4] * a2
        return a6 @ high + c[3] * a6 + c[2] * a4 + c[1] * a2 + c[0] * identity_like(a)

    even, odd = polynomial(c[::2]), a @ polynomial(c[1::2])
    return Solve()(even - odd, even + odd)


@dataclass(frozen=True, eq=False, repr=False)
class Expm(Composite):
    core = 2

    def expand(self, a: Variable) -> Variable:
        size = one_norm(a)
        halvings = switch(size > 4, ceil(log2(size)) - 2, 0)
        start = [_pade_exponential(a * exp2(-halvings)), halvings]
        result, _ = iterate_each(
            lambda x, left: [x @ x, left - 1], lambda x, left: left > 0, start, _MAX_SQUARINGS
        )
        return switch(halvings <= _MAX_SQUARINGS, result, cast(np.nan, a.dtype))

    def vjp(self, cotangent: Variable, out: Variable, a: Variable) -> Cotangents:
        """The derivative is a corner of the exponential of a block matrix (Mathias, 1996)."""
        size = StopGradient()(one_norm(cotangent))
        size = switch(eq(size, 0), 1, size)  # A large corner would cost squarings, and accuracy.
        top = concat([a.mT, cotangent / size], -1)
        bottom = concat([full(lengths(a), 0, a.dtype), a.mT], -1)
        n = length(a, -1)
        return [size * window(window(self(concat([top, bottom], -2)), -2, 0, n), -1, n, n)]


def expm(a: Any) -> Variable:
    """The matrix exponential. NaN for norms beyond 4e12, where few digits would be right."""
    return Expm()(float_matrix("expm", a, square=True))


def _solve_flattened(operator: Variable, q: Variable) -> Variable:
    """The matrix whose elements, row by row, `operator` maps to those of `q`."""
    *batch, m, n = lengths(q)
    flat = solve(operator, Reshape()(q, *batch, m * n), b_ndim=1)
    return Reshape()(flat, *lengths(flat)[:-1], m, n)


def _is_small(a: Variable, b: Variable) -> bool:
    m, n = a.type.shape[-1], b.type.shape[-1]
    return m is not None and n is not None and m * n <= _MAX_FLATTENED


def solve_discrete_lyapunov(A: Any, Q: Any, method: str = "bilinear") -> Variable:
    """The `X` with `A @ X @ A.T - X + Q = 0`: the stationary covariance of a linear process.

    The `method` "bilinear" turns it into a continuous equation. "direct" solves for all elements of
    `X` at once, which suits up to some dozens of rows.
    """
    check_option("solve_discrete_lyapunov", "method", method, ["bilinear", "direct"])
    a, q = as_floats(*(as_matrix("solve_discrete_lyapunov", x, square=True) for x in (A, Q)))
    if method == "direct" or _is_small(a, a):
        product = _kron(a, a, 2)
        return _solve_flattened(identity_like(product) - product, q)
    inverse = inv(a + identity_like(a))
    return solve_continuous_lyapunov(identity_like(a) - 2 * inverse, -2 * inverse @ q @ inverse.mT)


def solve_sylvester(A: Any, B: Any, Q: Any) -> Variable:
    """The `X` with `A @ X + X @ B = Q`. JAX mode suits up to some dozens of rows and columns."""
    a, b, q = as_floats(*(as_matrix("solve_sylvester", x, square=True) for x in (A, B)), Q)
    q = as_matrix("solve_sylvester", q)
    q = specify_shape(q, [*[None] * (q.ndim - 2), length(a, -1), length(b, -1)])
    if not _is_small(a, b):
        return Sylvester()(a, b, q)
    return _solve_flattened(_kron(a, identity_like(b), 2) + _kron(identity_like(a), b.mT, 2), q)


def solve_continuous_lyapunov(A: Any, Q: Any) -> Variable:
    """The `X` with `A @ X + X @ A.T = Q`."""
    a = as_matrix("solve_continuous_lyapunov", A, square=True)
    return solve_sylvester(a, a.mT, Q)
