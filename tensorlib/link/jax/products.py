"""JAX lowerings of matrix products and convolutions. XLA's own convolution is slow on a CPU."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from tensorlib.graph.basic import Variable
from tensorlib.link.jax.registry import LoweringSite, lowers
from tensorlib.ops.products import Convolve, MatMul
from tensorlib.ops.shape import dims, drop, expand
from tensorlib.rewrite.lowering import Windows, convolution_windows
from tensorlib.rewrite.rules import Context, RuleSet, rule

# The most lags that are unrolled, and the most copies of a signal that are kept as windows. XLA's
# time to compile and the windows' memory both grow with it; it covers a year of weekly lags.
_MAX_LAGS = 64


@lowers(MatMul)
def _matmul(op: MatMul, site: LoweringSite, a: Array, b: Array) -> Array:
    return a @ b


def _reach(x: Array, start: Array, count: int, lags: int) -> tuple[Array, Array]:
    """The part of `x` that a convolution reads, padded with zeros, and a mask of what is real."""
    n, size = x.shape[-1], count + lags - 1
    padded = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(size, size)])
    first = start - (lags - 1)
    part = lax.dynamic_slice_in_dim(padded, jnp.clip(first, -size, n) + size, size, x.ndim - 1)
    positions = first + jnp.arange(size)
    return part, (positions >= 0) & (positions < n)


@lowers(Convolve)
def _convolve(
    op: Convolve, site: LoweringSite, x: Array, kernel: Array, start: Array, _: Array
) -> Array:
    """Convolve by a loop over the kernel or over the result, whichever is shorter."""
    if x.shape[-1] < kernel.shape[-1]:
        x, kernel = kernel, x
    lags, count = kernel.shape[-1], site.shape[-1]
    total = jnp.zeros(site.shape, x.dtype)
    if not (lags and total.size):
        return total
    signal, inside = _reach(x, start, count, lags)
    weights = kernel[..., ::-1]

    def terms(at: Any, size: int, factor: Array) -> Array:
        part, counts = (lax.dynamic_slice_in_dim(y, at, size, y.ndim - 1) for y in (signal, inside))
        # Padding must not make NaN of an infinite weight.
        return jnp.where(counts, part * factor, 0) if site.exact else part * factor

    def add_lag(lag: Any, total: Array) -> Array:
        return total + terms(lag, count, weights[..., lag, None])

    if count < lags:
        rows = lax.map(lambda at: terms(at, lags, weights).sum(-1, x.dtype), jnp.arange(count))
        return jnp.moveaxis(rows, 0, -1)
    if lags > _MAX_LAGS:
        return lax.fori_loop(0, lags, add_lag, total, unroll=8)
    for lag in range(lags):
        total = add_lag(lag, total)
    return total


@lowers(Windows)
def _windows(op: Windows, site: LoweringSite, x: Array, *sizes: Array) -> Array:
    count, lags = site.shape[-2:]
    if not (count and lags):
        return jnp.zeros(site.shape, x.dtype)
    return jnp.stack([x[..., at : at + lags][..., ::-1] for at in range(count)], -2)


@rule(Convolve)
def multiply_windows(out: Variable, *inputs: Variable, context: Context) -> Variable | None:
    """Write a short convolution with data as a product with windows that are made only once.

    A short kernel's gradient is such a convolution, and becomes a few long dot products.
    """
    a, b, start, count = inputs
    if out.type.shape[-1] not in range(_MAX_LAGS + 1):
        return None
    for x, other in (a, b), (b, a):
        if context.is_data(x) and context.is_data(start):
            windows = convolution_windows(x, start, count, dims(other)[-1])
            return drop(MatMul()(windows, expand(other, [-1])), [-1])
    return None


# These may turn an infinity into NaN, so they are for inexact requests alone.
INEXACT_RULES = RuleSet(multiply_windows)
