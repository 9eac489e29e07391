"""Least squares by the singular value decomposition."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.graph.op import Cotangents
from tensorlib.linalg.factors import SVD
from tensorlib.linalg.matrices import as_floats, as_matrix, refuse_complex, solve_system
from tensorlib.ops.composite import Composite
from tensorlib.ops.elemwise import cast
from tensorlib.ops.indexing import window
from tensorlib.ops.scalar import eq, maximum, minimum, neq, switch
from tensorlib.ops.shape import expand, length


def _is_dropped(s: Variable, rcond: Variable) -> Variable:
    return s <= expand(rcond * s[..., :1].sum(axis=-1), [-1])


@dataclass(frozen=True, eq=False, repr=False)
class Lstsq(Composite):
    """`pinv(a) @ b` or `pinv(a.T) @ b`, without singular values up to `rcond` of the largest."""

    transposed: bool = False

    core = (2, 2, 0)

    def expand(self, a: Variable, b: Variable, rcond: Variable) -> Variable:
        u, s, vh = SVD(full=False)(a)
        left, right = (u, vh) if self.transposed else (vh.mT, u.mT)
        return left @ (expand(switch(_is_dropped(s, rcond), 0, 1 / s), [-1]) * (right @ b))

    def vjp(self, cotangent: Variable, out: Variable, *inputs: Variable) -> Cotangents:
        """Golub and Pereyra (1973), which is exact where the dropped singular values are zero."""
        a, b, rcond = inputs
        other, matrix = Lstsq(not self.transposed), a.mT if self.transposed else a
        back = other(a, cotangent, rcond)
        slope = (b - matrix @ out) @ self(a, back, rcond).mT - back @ out.mT
        slope += other(a, out, rcond) @ (cotangent - matrix.mT @ back).mT
        slope = slope.mT if self.transposed else slope
        return [slope + _through_truncation(a, rcond, slope), back, None]


def _through_truncation(a: Variable, rcond: Variable, cotangent: Variable) -> Variable:
    """What a cotangent of the truncated `a` gains as kept and dropped vectors turn together."""
    u, s, vh = SVD(full=False)(a)
    inner, dropped = u.mT @ cotangent @ vh.mT, _is_dropped(s, rcond)
    is_mixed = neq(expand(dropped, [-1]), expand(dropped, [-2]))
    small, large = (pick(expand(s, [-1]), expand(s, [-2])) for pick in (minimum, maximum))
    ratio = switch(is_mixed, small / large, 0)
    return u @ (ratio * (ratio * inner + inner.mT) / (1 - ratio * ratio)) @ vh


def lstsq(x: Any, y: Any, rcond: Any = None) -> list[Variable]:
    """The shortest `w` that minimises `|x @ w - y|`, squared residuals, rank and singular values.

    Singular values up to `rcond` times the largest count as zero; by default, those within rounding
    of it. As in NumPy, the residuals have an element for each column of `y`, or none unless `x` has
    full rank and more rows than columns. A batch always has them all.
    """
    refuse_complex("lstsq", x, y)
    a, b = as_floats(as_matrix("lstsq", x), y)
    m, n, eps = length(a, -2), length(a, -1), np.finfo(a.dtype).eps
    rcond = cast(maximum(m, n), a.dtype) * eps if rcond is None else as_variable(rcond)
    if rcond.ndim:
        raise ShapeError(f"lstsq needs a scalar rcond, but {rcond} has shape {rcond.type.shape}.")
    rcond = cast(switch(rcond < 0, eps / 2, rcond), a.dtype)  # As LAPACK takes a negative one.

    solution = solve_system("lstsq", lambda a, b: Lstsq()(a, b, rcond), a, b, None)
    singular_values = SVD(full=False)(a)[1]
    rank = (~_is_dropped(singular_values, rcond)).sum(axis=-1)
    columns, targets = (expand(z, [-1]) if b.ndim == 1 else z for z in (solution, b))
    residuals = ((targets - a @ columns) ** 2).sum(axis=-2)
    if residuals.ndim == 1:
        count = switch(eq(rank, n) & (m > n), length(residuals, 0), 0)
        residuals = window(residuals, 0, 0, cast(count, "int64"))
    return [solution, residuals, cast(rank, "int32"), singular_values]
