"""Matrix products and convolutions."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from tensorlib.link.jax.registry import Site, lowers
from tensorlib.ops.products import Convolve, MatMul

_MAX_UNROLLED = 32


@lowers(MatMul)
def _matmul(op: MatMul, site: Site, a: Array, b: Array) -> Array:
    return a @ b


def _shifted(x: Array, start: Any, count: int) -> tuple[Array, Array]:
    """`count` elements from `start` on, and which of them lie within `x`."""
    n, positions = x.shape[-1], start + jnp.arange(count)
    padded = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(count, count)])
    part = lax.dynamic_slice_in_dim(padded, jnp.clip(start, -count, n) + count, count, x.ndim - 1)
    return part, (positions >= 0) & (positions < n)


@lowers(Convolve)
def _convolve(op: Convolve, site: Site, x: Array, kernel: Array, start: Array, _: Array) -> Array:
    """A loop over the kernel or the window, whichever is shorter.

    XLA's convolution is slow on a CPU, and its padding would turn an infinite weight into NaN.
    """
    if x.shape[-1] < kernel.shape[-1]:
        x, kernel = kernel, x
    lags, count = kernel.shape[-1], site.shape[-1]
    zeros = jnp.zeros(site.shape, x.dtype)
    if not (lags and zeros.size):
        return zeros

    def add_lag(lag: Any, total: Array) -> Array:
        part, inside = _shifted(x, start - lag, count)
        return total + jnp.where(inside, part * kernel[..., lag, None], 0)

    def element(at: Array) -> Array:
        part, inside = _shifted(x, start + at - (lags - 1), lags)
        return jnp.where(inside, part * kernel[..., ::-1], 0).sum(-1, x.dtype)

    if count < lags:
        return jnp.moveaxis(lax.map(element, jnp.arange(count)), 0, -1)
    return lax.fori_loop(0, lags, add_lag, zeros, unroll=min(lags, _MAX_UNROLLED))
