"""LAPACK's factorisations with gradients, fixed signs, and NaN for input that is not finite.

The gradient rules follow Seeger et al. (2017), arXiv:1710.08717, and Townsend (2016),
"Differentiating the singular value decomposition".
"""

import functools
from dataclasses import dataclass

import numpy as np

from tensorlib import dtypes
from tensorlib.graph.basic import Variable
from tensorlib.graph.op import Cotangents, Primitive
from tensorlib.linalg.matrices import identity_like, shorter_side, symmetric, take_rows
from tensorlib.ops import linalg as ops
from tensorlib.ops.composite import Composite
from tensorlib.ops.elemwise import cast
from tensorlib.ops.indexing import Argsort, SliceUpdate, window
from tensorlib.ops.linalg import TriangularSolve, on_diagonal, triangle
from tensorlib.ops.reduce import Reduce, reduce
from tensorlib.ops.reverse import zero_cotangent
from tensorlib.ops.scalar import abs, absorbing_mul, add, switch
from tensorlib.ops.shape import Length, concat, dims, expand, full, iota, length


def _guarded(op: Primitive, a: Variable) -> list[Variable]:
    """LAPACK may never return from a NaN, so it gets the identity instead of such a matrix."""
    finite = reduce("and_", abs(a) < np.inf, [-2, -1])
    outputs = op(switch(expand(finite, [-2, -1]), a, identity_like(a)))
    return [
        switch(expand(finite, range(finite.ndim, x.ndim)), x, cast(np.nan, x.dtype))
        if x.dtype in dtypes.FLOATS
        else x
        for x in outputs
    ]


def _leading_signs(columns: Variable) -> Variable:
    """The sign of each column's largest element: of the first, where rounding would decide."""
    sizes = abs(columns)
    largest = expand(Reduce("maximum", (-2,), may_be_empty=True)(sizes), [-2])
    earliness = cast(-iota(length(columns, -2), 1), columns.dtype)
    candidates = switch(sizes >= largest * cast(0.999, columns.dtype), earliness, -np.inf)
    first = expand(Reduce("maximum", (-2,), may_be_empty=True)(candidates), [-2])
    negative = reduce("or_", (candidates >= first) & (columns < 0), [-2])
    return cast(switch(negative, -1, 1), columns.dtype)


def _split(x: Variable, axis: int, k: Length) -> tuple[Variable, Variable]:
    return window(x, axis, 0, k), window(x, axis, k, length(x, axis) - k)


def _leading_columns(
    basis: Variable, cotangent: Variable | None, k: Length, is_full: bool
) -> tuple[Variable, Variable | None]:
    """The first `k` columns of an orthogonal basis, and a cotangent that accounts for the rest.

    Only the span of the rest is defined, so they turn just enough to stay orthogonal.
    """
    if not is_full:
        return basis, cotangent
    leading, rest = _split(basis, -1, k)
    if cotangent is None:
        return leading, None
    own, others = _split(cotangent, -1, k)
    return leading, own - rest @ (others.mT @ leading)


def _over_gaps(numerator: Variable, values: Variable) -> Variable:
    """Element `i, j` over `values[j] - values[i]`. Repeats among unused vectors do no harm."""
    gaps = expand(values, [-2]) - expand(values, [-1])
    inside = on_diagonal(gaps)
    return absorbing_mul(switch(inside, 0, numerator), 1 / switch(inside, 1, gaps))


@dataclass(frozen=True)
class LU(Composite):
    core = 2

    def expand(self, a: Variable) -> list[Variable]:
        return _guarded(ops.LU(), a)

    def vjp(self, cotangents: list[Variable], outputs: list[Variable], a: Variable) -> Cotangents:
        (packed, _, order), cotangent = outputs, cotangents[0]
        lower = triangle(packed, lower=True, strict=True) + identity_like(packed)
        inner = triangle(lower.mT @ triangle(cotangent, True, strict=True), True, strict=True)
        inner += triangle(triangle(cotangent, False) @ triangle(packed, False).mT, False)
        left = TriangularSolve(lower=False, unit=True)(packed.mT, inner)
        return [take_rows(TriangularSolve(lower=False)(packed, left.mT).mT, Argsort()(order))]


@dataclass(frozen=True)
class QR(Composite):
    full: bool

    core = 2

    def expand(self, a: Variable) -> list[Variable]:
        return _guarded(ops.QR(self.full), a)

    def vjp(self, cotangents: Cotangents, outputs: list[Variable], a: Variable) -> Cotangents:
        """A wide matrix is a square one, which decides `Q`, and columns that `Q` only rotates."""
        k, (q, r), (q_bar, r_bar) = shorter_side(a), outputs, cotangents
        q, q_bar = _leading_columns(q, q_bar, k, self.full)
        r_bar = window(zero_cotangent(r) if r_bar is None else triangle(r_bar, False), -2, 0, k)
        square = window(window(r, -2, 0, k), -1, 0, k)
        square_bar, rest_bar = _split(r_bar, -1, k)
        rotated = _split(a, -1, k)[1] @ rest_bar.mT
        q_bar = rotated if q_bar is None else q_bar + rotated
        inner = q_bar + q @ symmetric(square @ square_bar.mT - q_bar.mT @ q, lower=True)
        return [concat([TriangularSolve(lower=False)(square, inner.mT).mT, q @ rest_bar], -1)]


@dataclass(frozen=True)
class Eigh(Composite):
    """For a matrix that is symmetric by construction."""

    core = 2

    def expand(self, a: Variable) -> list[Variable]:
        values, vectors = _guarded(ops.Eigh(), a)
        return [values, vectors * expand(_leading_signs(vectors), [-2])]

    def vjp(self, cotangents: Cotangents, outputs: list[Variable], a: Variable) -> Cotangents:
        (values, vectors), (values_bar, vectors_bar), terms = outputs, cotangents, []
        if values_bar is not None:
            terms.append(vectors * expand(values_bar, [-2]))
        if vectors_bar is not None:
            terms.append(vectors @ _over_gaps(vectors.mT @ vectors_bar, values))
        return [functools.reduce(add, terms) @ vectors.mT]


def _through_left_vectors(u: Variable, u_bar: Variable, s: Variable, v: Variable) -> Variable:
    """The cotangent of `u @ diag(s) @ v.T` that comes from that of `u`."""
    inner, scale = u.mT @ u_bar, expand(s, [-2])
    turned = _over_gaps(inner, s * s)
    outside = absorbing_mul(u_bar - u @ inner, 1 / scale)
    return (u @ ((turned + turned.mT) * scale) + outside) @ v.mT


@dataclass(frozen=True)
class SVD(Composite):
    full: bool

    core = 2

    def expand(self, a: Variable) -> list[Variable]:
        u, s, vh = _guarded(ops.SVD(self.full), a)
        left = right = _leading_signs(u)
        if self.full:  # Rows of `vh` beyond the singular values have no partner to follow.
            k = shorter_side(a)
            right = SliceUpdate(-1, 1, False)(_leading_signs(vh.mT), window(left, -1, 0, k), 0, k)
        return [u * expand(left, [-2]), s, vh * expand(right, [-1])]

    def vjp(self, cotangents: Cotangents, outputs: list[Variable], a: Variable) -> Cotangents:
        k, (u, s, vh), (u_bar, s_bar, vh_bar) = shorter_side(a), outputs, cotangents
        u, u_bar = _leading_columns(u, u_bar, k, self.full)
        v, v_bar = _leading_columns(vh.mT, None if vh_bar is None else vh_bar.mT, k, self.full)
        total = full(dims(a), 0, a.dtype)
        if s_bar is not None:
            total += (u * expand(s_bar, [-2])) @ v.mT
        if u_bar is not None:
            total += _through_left_vectors(u, u_bar, s, v)
        if v_bar is not None:
            total += _through_left_vectors(v, v_bar, s, u).mT
        return [total]
