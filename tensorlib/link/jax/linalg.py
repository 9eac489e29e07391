"""Matrix factorisations and triangular solves in JAX."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.lax import linalg

from tensorlib.link.jax.registry import LoweringSite, lowers
from tensorlib.ops.linalg import LU, QR, SVD, Cholesky, Eigh, TriangularSolve


@lowers(Cholesky)
def _cholesky(op: Cholesky, site: LoweringSite, a: Array) -> Array:
    # JAX's own derivative, which users of `jit_fn` get, assumes a symmetric input.
    factor = linalg.cholesky(jnp.tril(a) + jnp.tril(a, -1).mT, symmetrize_input=False)
    return jnp.where(jnp.isfinite(factor).all((-2, -1), keepdims=True), factor, jnp.nan)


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


@lowers(SVD)
def _svd(op: SVD, site: LoweringSite, a: Array) -> list[Array]:
    return list(linalg.svd(a, full_matrices=op.full))
