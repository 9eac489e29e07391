"""Quadratic matrix equations, by fast iterations, with implicit gradients."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlib.graph.basic import Variable
from tensorlib.graph.op import Cotangents
from tensorlib.linalg.factors import Eigh
from tensorlib.linalg.functions import solve_discrete_lyapunov, solve_sylvester
from tensorlib.linalg.matrices import (
    as_floats,
    as_matrix,
    float_matrix,
    identity_like,
    iterate_each,
    one_norm,
    refuse_complex,
    with_one_batch,
)
from tensorlib.linalg.solvers import Solve
from tensorlib.ops.composite import Composite
from tensorlib.ops.control import IfElse
from tensorlib.ops.elemwise import cast
from tensorlib.ops.reduce import reduce
from tensorlib.ops.scalar import eq, sqrt, switch
from tensorlib.ops.scan import loop
from tensorlib.ops.shape import broadcast, expand, length, lengths
from tensorlib.tensor.shape import specify_shape

# At the edge of where a solution exists, each step gains just one bit.
_MAX_STEPS = 60


def _scale_of(a: Variable) -> Variable:
    size = one_norm(a)
    return switch(eq(size, 0), 1, size)


def _symmetrised(a: Variable) -> Variable:
    return (a + a.mT) / 2


def _symmetric_root(a: Variable) -> Variable:
    """An eigenvalue that only rounding made negative counts as zero."""
    values, vectors = Eigh()(a)
    values = expand(values, [-2])
    noise = cast(length(a, -1), a.dtype) * np.finfo(a.dtype).eps * one_norm(a)
    return vectors * sqrt(switch((values < 0) & (values >= -noise), 0, values)) @ vectors.mT


def _general_root(a: Variable) -> Variable:
    """By cyclic reduction (Meini, 2004), a stable form of Newton's method."""
    scale, precision = _scale_of(a), float(np.finfo(a.dtype).eps) ** 0.5
    unit, identity = a / scale, identity_like(a)

    def step(change: Variable, total: Variable) -> list[Variable]:
        change = -change @ Solve()(total, change)
        return [change, total + 2 * change]

    start = [identity - unit, 2 * (identity + unit)]
    _, total = iterate_each(step, lambda change, _: one_norm(change) > precision, start, _MAX_STEPS)
    root = total / 4
    is_root = one_norm(root @ root - unit) <= precision
    return switch(is_root, root * sqrt(scale), cast(np.nan, a.dtype))


@dataclass(frozen=True, eq=False, repr=False)
class Sqrtm(Composite):
    core = 2

    def expand(self, a: Variable) -> Variable:
        is_symmetric = eq(one_norm(a - a.mT), 0)
        symmetric = IfElse()(reduce("or_", is_symmetric), _symmetric_root(a), a)
        general = IfElse()(reduce("and_", is_symmetric), a, _general_root(a))
        return broadcast(switch(is_symmetric, symmetric, general), lengths(a))

    def vjp(self, cotangent: Variable, out: Variable, a: Variable) -> Cotangents:
        return [solve_sylvester(out.mT, out.mT, cotangent)]


def sqrtm(A: Any) -> Variable:
    """The principal square root: the `X` with `X @ X = A` and no eigenvalue left of zero.

    It is NaN where there is no real one, as for a matrix with a negative eigenvalue.
    """
    return Sqrtm()(float_matrix("sqrtm", A, square=True))


def _feedback(x: Variable, a: Variable, b: Variable, r: Variable) -> tuple[Variable, ...]:
    """For the cost `x`: the weight of a control, the optimal gain, and the closed loop."""
    weight = r + b.mT @ x @ b
    gain = Solve()(weight, b.mT @ x @ a)
    return weight, gain, a - b @ gain


def _doubled(a: Variable, g: Variable, h: Variable) -> list[Variable]:
    """Two runs of the recursion `x -> h + a.T @ x @ inv(I + g @ x) @ a`, in that same form."""
    mixed = identity_like(a) + g @ h
    ahead = Solve()(mixed, a)
    return [a @ ahead, g + a @ Solve()(mixed, g) @ a.mT, h + a.mT @ h @ ahead]


@dataclass(frozen=True, eq=False, repr=False)
class DiscreteRiccati(Composite):
    """By structure-preserving doubling (Chu, Fan, Lin and Wang, 2004), for symmetric `q` and `r`.

    It solves for the difference from a positive definite guess, so that `r` may be singular and `q`
    need not weigh every unstable mode. A second round mends the digits that this cancels.
    """

    core = 2

    def expand(self, *matrices: Variable) -> Variable:
        a, b, q, r = with_one_batch(*matrices)
        eps, nan = float(np.finfo(a.dtype).eps), cast(np.nan, a.dtype)

        def residual(x: Variable) -> Variable:
            return _symmetrised(q + a.mT @ x @ _feedback(x, a, b, r)[2] - x)

        def improve(guess: list[Variable], _: list[Variable]) -> Any:
            (x,) = guess
            weight, _gain, closed = _feedback(x, a, b, r)
            start = [closed, b @ Solve()(weight, b.mT), residual(x)]
            power, _g, change = iterate_each(
                _doubled, lambda power, *_: one_norm(power) > eps, start, _MAX_STEPS
            )
            return [switch(one_norm(power) <= eps, x + _symmetrised(change), nan)], []

        (x,), _ = loop(improve, 2, [_scale_of(q) * identity_like(q)])
        terms = _scale_of(q) + one_norm(x) * (1 + one_norm(a) ** 2)
        return switch(one_norm(residual(x)) <= eps**0.5 * terms, x, nan)

    def vjp(self, cotangent: Variable, out: Variable, *matrices: Variable) -> Cotangents:
        """Kao and Hennequin (2020), arXiv:2011.11430."""
        a, b, _, r = matrices
        _, gain, closed = _feedback(out, a, b, r)
        q_bar = solve_discrete_lyapunov(closed, _symmetrised(cotangent))
        a_bar = 2 * out @ closed @ q_bar
        return [a_bar, -a_bar @ gain.mT, q_bar, gain @ q_bar @ gain.mT]


def solve_discrete_are(A: Any, B: Any, Q: Any, R: Any) -> Variable:
    """The stabilising solution of the discrete algebraic Riccati equation, or NaN if it has none.

    That is the `X` with `X = Q + A.T X A - A.T X B inv(R + B.T X B) B.T X A`, such as the steady
    covariance of a Kalman filter. The symmetric parts of `Q` and `R` are used.
    """
    name = "solve_discrete_are"
    refuse_complex(name, A, B, Q, R)
    a, q, r = (as_matrix(name, x, square=True) for x in (A, Q, R))
    a, b, q, r = as_floats(a, as_matrix(name, B), q, r)
    n, k = length(a, -1), length(r, -1)
    b, q = (specify_shape(x, [..., n, width]) for x, width in ((b, k), (q, n)))
    return DiscreteRiccati()(a, b, _symmetrised(q), _symmetrised(r))
