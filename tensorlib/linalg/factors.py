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
from tensorlib.graph.replace import transform
from tensorlib.graph.traversal import toposort
from tensorlib.linalg.matrices import identity_like, shorter_side, symmetric, take_rows
from tensorlib.ops import linalg as ops
from tensorlib.ops.composite import Composite, StopGradient
from tensorlib.ops.control import IfElse
from tensorlib.ops.elemwise import cast
from tensorlib.ops.indexing import Argsort, window
from tensorlib.ops.linalg import TriangularSolve, offsets, on_diagonal, triangle
from tensorlib.ops.reduce import greatest, reduce
from tensorlib.ops.reverse import filled_with_zeros, zero_cotangent
from tensorlib.ops.scalar import abs, absorbing_mul, add, eq, isnan, lt, maximum, sign, switch
from tensorlib.ops.shape import Length, Reshape, concat, dims, expand, full, iota, length, lengths


def guarded(op: Primitive, a: Variable) -> list[Variable]:
    """LAPACK may never return from a NaN, so it gets the identity instead of such a matrix."""
    finite = reduce("and_", abs(a) < np.inf, [-2, -1])
    outputs = op(switch(expand(finite, [-2, -1]), a, identity_like(a)))
    return [
        switch(expand(finite, range(finite.ndim, x.ndim)), x, cast(np.nan, x.dtype))
        if x.dtype in dtypes.FLOATS
        else x
        for x in outputs
    ]


def leading_elements(columns: Variable) -> Variable:
    """Whether each element is its column's largest: the first, where rounding would decide."""
    sizes = abs(columns)
    largest = expand(greatest(sizes, [-2]), [-2])
    earliness = cast(-iota(length(columns, -2), 1), columns.dtype)
    candidates = switch(sizes >= largest * cast(0.999, columns.dtype), earliness, -np.inf)
    return candidates >= expand(greatest(candidates, [-2]), [-2])


def _leading_signs(columns: Variable) -> Variable:
    negative = reduce("or_", leading_elements(columns) & (columns < 0), [-2])
    return cast(switch(negative, -1, 1), columns.dtype)


def _split(x: Variable, axis: int, k: Length) -> tuple[Variable, Variable]:
    return window(x, axis, 0, k), window(x, axis, k, length(x, axis) - k)


def _through_extra_columns(leading: Variable, rest: Variable, rest_bar: Variable) -> Variable:
    """The cotangent of the leading columns of Householder's `Q` that comes from that of the rest.

    The rest turn to stay orthogonal, and also spin within their span. As a product of `k`
    reflections, `Q - I` has rank `k` at most: its other columns are its leading ones times
    `ratio.T`, and differentiating that gives the spin. The rank drops where LAPACK skips a
    reflection, for a column with only zeros below the diagonal; hence the pseudo-inverse.
    """
    top, bottom = _split(leading, -2, length(leading, -1))
    ratio = bottom @ Pinv()(top - identity_like(top))
    spin = (rest.mT @ (rest_bar @ ratio) - rest_bar.mT @ (rest @ ratio)) / 2
    return rest @ (spin - rest_bar.mT @ leading) + concat([-ratio.mT @ spin, spin], -2)


def _over_gaps(numerator: Variable, values: Variable) -> Variable:
    """Element `i, j` over `values[j] - values[i]`. Repeats among unused vectors do no harm.

    A gap that is only rounding error gives NaN, where dividing would give a plausible wrong number.
    """
    gaps = expand(values, [-2]) - expand(values, [-1])
    noise = 32 * np.finfo(values.dtype).eps * abs(expand(values, [-1]))
    inside, inverse = on_diagonal(gaps), switch(abs(gaps) <= noise, np.nan, 1 / gaps)
    return absorbing_mul(switch(inside, 0, numerator), switch(inside, 1, inverse))


def _turning_rates(values: Variable, vectors: Variable, vectors_bar: Variable) -> Variable:
    """The cotangent of a symmetric matrix that comes from its eigenvectors, in their basis.

    A cost such as a function of the matrix does not care which vectors stand for a repeated
    eigenvalue. Its entry for such a pair is 0 / 0, and the limit is found by evaluating
    `vectors_bar` again with the eigenvalues moved slightly apart.
    """

    def skew_part(cotangent: Variable) -> Variable:
        inner = vectors.mT @ cotangent
        return (inner - inner.mT) / 2

    skew = skew_part(vectors_bar)
    rates = _over_gaps(skew, values)
    if _has_eigh_between([values], [vectors_bar]):
        return rates
    precision = float(np.finfo(values.dtype).eps) ** 0.5
    largest = expand(_largest_size(values, -1), [-1])
    step = StopGradient()(precision * switch(largest > 0, largest, 1))
    spread = values + step * cast(iota(length(values, -1)), values.dtype)
    limits = _over_gaps(skew_part(*transform([vectors_bar], {values: spread})), spread)
    sizes = _largest_size(vectors_bar, -2)
    cancels = abs(skew) <= precision * (expand(sizes, [-1]) + expand(sizes, [-2]))
    is_close = abs(expand(values, [-1]) - expand(values, [-2])) <= expand(step, [-1])
    return switch(cancels & is_close, limits, rates)


def _largest_size(x: Variable, axis: int) -> Variable:
    return greatest(abs(x), [axis])


def _has_eigh_between(sources: list[Variable], results: list[Variable]) -> bool:
    """In a chain of decompositions, each would copy the later ones, and so double the graph."""
    reached = set(sources)
    for node in toposort(results, blockers={*sources[0].owner.outputs}):  # type: ignore[union-attr]
        if not reached.isdisjoint(node.inputs):
            if isinstance(node.op, Eigh):
                return True
            reached.update(node.outputs)
    return False


@dataclass(frozen=True, eq=False, repr=False)
class LU(Composite, pickled_as="linalg.LU"):
    core = 2

    def expand(self, a: Variable) -> list[Variable]:
        return guarded(ops.LU(), a)

    def vjp(self, cotangents: list[Variable], outputs: list[Variable], a: Variable) -> Cotangents:
        (packed, _, order), cotangent = outputs, cotangents[0]
        lower = triangle(packed, lower=True, strict=True) + identity_like(packed)
        inner = triangle(lower.mT @ triangle(cotangent, True, strict=True), True, strict=True)
        inner += triangle(triangle(cotangent, False) @ triangle(packed, False).mT, False)
        left = TriangularSolve(lower=False, unit=True)(packed.mT, inner)
        return [take_rows(TriangularSolve(lower=False)(packed, left.mT).mT, Argsort()(order))]


@dataclass(frozen=True, eq=False, repr=False)
class QR(Composite, pickled_as="linalg.QR"):
    full: bool

    core = 2

    def expand(self, a: Variable) -> list[Variable]:
        return guarded(ops.QR(self.full), a)

    def vjp(self, cotangents: Cotangents, outputs: list[Variable], a: Variable) -> Cotangents:
        """A wide matrix is a square one, which decides `Q`, and columns that `Q` only rotates."""
        k, (q, r), (q_bar, r_bar) = shorter_side(a), outputs, cotangents
        if self.full:
            q, extra = _split(q, -1, k)
            if q_bar is not None:
                q_bar, extra_bar = _split(q_bar, -1, k)
                both = q_bar + _through_extra_columns(q, extra, extra_bar)
                q_bar = IfElse()(lt(k, length(a, -2)), both, q_bar)
        r_bar = window(zero_cotangent(r) if r_bar is None else triangle(r_bar, False), -2, 0, k)
        square = window(window(r, -2, 0, k), -1, 0, k)
        square_bar, rest_bar = _split(r_bar, -1, k)
        rotated = _split(a, -1, k)[1] @ rest_bar.mT
        q_bar = rotated if q_bar is None else q_bar + rotated
        inner = q_bar + q @ symmetric(square @ square_bar.mT - q_bar.mT @ q, lower=True)
        return [concat([TriangularSolve(lower=False)(square, inner.mT).mT, q @ rest_bar], -1)]


@dataclass(frozen=True, eq=False, repr=False)
class Eigh(Composite, pickled_as="linalg.Eigh"):
    """For a matrix that is symmetric by construction."""

    core = 2

    def expand(self, a: Variable) -> list[Variable]:
        values, vectors = guarded(ops.Eigh(), a)
        return [values, vectors * expand(_leading_signs(vectors), [-2])]

    def vjp(self, cotangents: Cotangents, outputs: list[Variable], a: Variable) -> Cotangents:
        (values, vectors), (values_bar, vectors_bar) = outputs, cotangents
        if vectors_bar is None:
            return [_from_eigenbasis(vectors, values_bar, None)]
        slope = _from_eigenbasis(vectors, values_bar, _turning_rates(values, vectors, vectors_bar))
        bars = filled_with_zeros(cotangents, outputs)
        if _has_eigh_between([values, vectors], bars):
            return [slope]
        return [WithSlopeOf()(slope, _slope_nearby(a, values, vectors, bars))]


def _from_eigenbasis(
    vectors: Variable, values_bar: Variable | None, rates: Variable | None
) -> Variable:
    terms = [] if values_bar is None else [vectors * expand(values_bar, [-2])]
    return functools.reduce(add, terms if rates is None else [*terms, vectors @ rates]) @ vectors.mT


def _parting_shifts(values: Variable, vectors: Variable, bars: list[Variable]) -> Variable:
    """How far to move repeated eigenvalues apart for a second derivative.

    It divides by a gap twice, so it needs wider ones than `_turning_rates` makes. A trial shows how
    much the cotangents `bars` change, which limits the width. It also mixes the close vectors, so
    nothing moves for a cost that tells those apart.
    """
    precision = float(np.finfo(values.dtype).eps) ** (1 / 3)
    largest = expand(_largest_size(values, -1), [-1])
    step = precision * switch(largest > 0, largest, 1)
    gaps = expand(values, [-1]) - expand(values, [-2])
    row, column = offsets(gaps)
    sides = cast(switch(abs(gaps) <= expand(step, [-1]), sign(row - column), 0), values.dtype)
    trial, mixing = reduce("add", sides, [-1]) * step / 2, QR(False)(identity_like(gaps) + sides)[0]

    def change(old: Variable, new: Variable) -> Variable:
        return absorbing_mul(_largest_size(new - old, -2), 1 / _largest_size(old, -2))

    (moved,) = transform(bars[:1], {values: values + trial})
    (mixed,) = transform(bars[1:], {values: values + trial, vectors: vectors @ mixing})
    changes = maximum(
        change(expand(bars[0], [-2]), expand(moved, [-2])), change(bars[1] @ mixing, mixed)
    )
    excess = expand(_largest_size(changes, -1), [-1]) / (10 * precision)
    return switch(excess < precision**-0.5, trial / maximum(excess, 1), 0)


def _slope_nearby(
    a: Variable, values: Variable, vectors: Variable, bars: list[Variable]
) -> Variable:
    """The cotangent of `a` at a matrix close by, whose repeated eigenvalues are further apart."""
    shifts = expand(_parting_shifts(values, vectors, bars), [-2])
    moved, turned = Eigh()(a + StopGradient()((vectors * shifts) @ vectors.mT))
    values_bar, vectors_bar = transform(bars, {values: moved, vectors: turned})
    return _from_eigenbasis(turned, values_bar, _turning_rates(moved, turned, vectors_bar))


@dataclass(frozen=True, eq=False, repr=False)
class WithSlopeOf(Composite):
    """The first input, with the derivative of the second; or with NaN, where it is NaN itself."""

    def expand(self, x: Variable, other: Variable) -> Variable:
        return x

    def vjp(self, cotangent: Variable, out: Variable, *inputs: Variable) -> Cotangents:
        return [None, switch(isnan(out), cast(np.nan, out.dtype), cotangent)]


def _through_left_vectors(u: Variable, u_bar: Variable, s: Variable, v: Variable) -> Variable:
    """The cotangent of `u @ diag(s) @ v.T` that comes from that of `u`."""
    inner, scale = u.mT @ u_bar, expand(s, [-2])
    turned = _over_gaps(inner, s * s)
    outside = absorbing_mul(u_bar - u @ inner, 1 / scale)
    return (u @ ((turned + turned.mT) * scale) + outside) @ v.mT


def _completed(columns: Variable) -> Variable:
    """Orthonormal columns, followed by those that make them a square basis."""
    n, k = length(columns, -2), length(columns, -1)
    if n == k:
        return columns
    extra = _split(QR(full=True)(columns)[0], -1, k)[1]
    whole = concat([columns, extra * expand(_leading_signs(extra), [-2])], -1)
    return Reshape()(whole, *lengths(columns)[:-1], n)


@dataclass(frozen=True, eq=False, repr=False)
class SVD(Composite, pickled_as="linalg.SVD"):
    """LAPACK's extra columns depend on its algorithm, so `full` takes those of a `QR` instead."""

    full: bool

    core = 2

    @property
    def has_gradient_rule(self) -> bool:
        return not self.full

    def expand(self, a: Variable) -> list[Variable]:
        if self.full:
            u, s, vh = SVD(full=False)(a)
            return [_completed(u), s, _completed(vh.mT).mT]
        u, s, vh = guarded(ops.SVD(full=False), a)
        signs = _leading_signs(u)
        return [u * expand(signs, [-2]), s, vh * expand(signs, [-1])]

    def vjp(self, cotangents: Cotangents, outputs: list[Variable], a: Variable) -> Cotangents:
        (u, s, vh), (u_bar, s_bar, vh_bar) = outputs, cotangents
        total = full(dims(a), 0, a.dtype)
        if s_bar is not None:
            total += (u * expand(s_bar, [-2])) @ vh
        if u_bar is not None:
            total += _through_left_vectors(u, u_bar, s, vh.mT)
        if vh_bar is not None:
            total += _through_left_vectors(vh.mT, vh_bar.mT, s, u).mT
        return [total]


@dataclass(frozen=True, eq=False, repr=False)
class Pinv(Composite):
    core = 2

    def expand(self, a: Variable) -> Variable:
        u, s, vh = SVD(full=False)(a)
        largest = reduce("add", switch(eq(iota(length(s, -1)), 0), s, 0), [-1])
        noise = cast(maximum(length(a, -2), length(a, -1)), a.dtype) * np.finfo(a.dtype).eps
        inverted = switch(s <= expand(largest * noise, [-1]), 0, 1 / s)
        return vh.mT @ (expand(inverted, [-1]) * u.mT)

    def vjp(self, cotangent: Variable, out: Variable, a: Variable) -> Cotangents:
        """Golub and Pereyra (1973), for changes that keep the rank."""
        left, right = cotangent.mT @ (out @ out.mT), (out.mT @ out) @ cotangent.mT
        inside = out.mT @ cotangent @ out.mT
        return [left - a @ (out @ left) + right - (right @ out) @ a - inside]
