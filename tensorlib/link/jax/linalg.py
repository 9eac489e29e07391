"""Matrix factorisations and triangular solves in JAX."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.lax import linalg

from tensorlib.link.jax.registry import LoweringSite, lowers
from tensorlib.ops.linalg import (
    LU,
    QR,
    SVD,
    Cholesky,
    CholeskyAdjoint,
    Eig,
    Eigh,
    Schur,
    Sylvester,
    TriangularSolve,
)

# The gradient of a Cholesky factor is found block by block, which takes a fifth of the arithmetic
# of its closed form. Each block adds to XLA's time to compile, and smaller ones gain nothing.
_MIN_BLOCK_ROWS, _MAX_HALVINGS = 100, 3


@lowers(Cholesky)
def _cholesky(op: Cholesky, site: LoweringSite, a: Array) -> Array:
    # JAX's own derivative, which users of `jit_fn` get, assumes a symmetric input.
    factor = linalg.cholesky(jnp.tril(a) + jnp.tril(a, -1).mT, symmetrize_input=False)
    return jnp.where(jnp.isfinite(factor).all((-2, -1), keepdims=True), factor, jnp.nan)


def _symmetric_adjoint(factor: Array, cotangent: Array, halvings: int) -> Array:
    """The symmetric `s` with `tril(s @ factor) = tril(cotangent)`."""

    def over(a: Array, b: Array) -> Array:
        return linalg.triangular_solve(b, a, left_side=False, lower=True)

    half = factor.shape[-1] // 2
    if half < _MIN_BLOCK_ROWS or not halvings:
        inner = jnp.tril(jnp.tril(factor).mT @ jnp.tril(cotangent))
        return over(over(inner + jnp.tril(inner, -1).mT, factor).mT, factor)
    pivots, weights = factor[..., :half, :half], factor[..., half:, :half]
    last = _symmetric_adjoint(factor[..., half:, half:], cotangent[..., half:, half:], halvings - 1)
    side = over(cotangent[..., half:, :half] - last @ weights, pivots)
    rest = cotangent[..., :half, :half] - side.mT @ weights
    return jnp.block([[_symmetric_adjoint(pivots, rest, halvings - 1), side.mT], [side, last]])


@lowers(CholeskyAdjoint)
def _cholesky_adjoint(op: CholeskyAdjoint, site: LoweringSite, *operands: Array) -> Array:
    factor, cotangent = (jnp.broadcast_to(x, site.shape) for x in operands)
    whole = _symmetric_adjoint(factor, cotangent, _MAX_HALVINGS)
    return jnp.where(jnp.eye(site.shape[-1], dtype=bool), whole / 2, jnp.tril(whole))


@lowers(TriangularSolve)
def _triangular_solve(op: TriangularSolve, site: LoweringSite, a: Array, b: Array) -> Array:
    a, b = (jnp.broadcast_to(x, site.shape[:-2] + x.shape[-2:]) for x in (a, b))
    return linalg.triangular_solve(a, b, left_side=True, lower=op.lower, unit_diagonal=op.unit)


@lowers(LU)
def _lu(op: LU, site: LoweringSite, a: Array) -> list[Any]:
    return list(linalg.lu(a))


@lowers(QR)
def _qr(op: QR, site: LoweringSite, a: Array) -> list[Array]:
    return list(linalg.qr(a, full_matrices=op.full))


@lowers(Eigh)
def _eigh(op: Eigh, site: LoweringSite, a: Array) -> list[Array]:
    vectors, values = linalg.eigh(a)
    return [values, vectors]


@lowers(Eig)
def _eig(op: Eig, site: LoweringSite, a: Array) -> list[Array]:
    values, vectors = jnp.linalg.eig(a) if a.size else (jnp.zeros(a.shape[:-1]), a)
    return [values.real, values.imag, vectors.real, vectors.imag]


@lowers(Schur)
def _schur(op: Schur, site: LoweringSite, a: Array) -> list[Array]:
    return list(linalg.schur(a)) if a.size else [a, a]


@lowers(SVD)
def _svd(op: SVD, site: LoweringSite, a: Array) -> list[Array]:
    return list(linalg.svd(a, full_matrices=op.full))


@lowers(Sylvester)
def _sylvester(op: Sylvester, site: LoweringSite, a: Array, b: Array, q: Array) -> Array:
    """Solve for all elements at once. JAX's Schur form has no derivative, and needs a CPU."""

    def solve(a: Array, b: Array, q: Array) -> Array:
        left, right = (jnp.eye(n, dtype=q.dtype) for n in q.shape)
        operator = jnp.kron(a, right) + jnp.kron(left, b.T)
        return jnp.linalg.solve(operator, q.ravel()).reshape(q.shape)

    return jnp.vectorize(solve, signature="(m,m),(n,n),(m,n)->(m,n)")(a, b, q)
