"""Matrix products and convolutions. XLA's own convolution is slow on a CPU, and is not used."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from tensorlib.graph.basic import Constant, Variable
from tensorlib.graph.op import Primitive
from tensorlib.graph.shapes import Shape, StaticShapes
from tensorlib.graph.traversal import graph_inputs
from tensorlib.link.jax.registry import Site, lowers
from tensorlib.ops.products import Convolve, MatMul
from tensorlib.ops.shape import drop, expand, length
from tensorlib.rewrite.rules import RuleSet, rule

# The most lags that are unrolled, and the most copies of a signal that are kept.
_MAX_LAGS = 64


@lowers(MatMul)
def _matmul(op: MatMul, site: Site, a: Array, b: Array) -> Array:
    return a @ b


def _reach(x: Array, start: Array, count: int, lags: int) -> tuple[Array, Array]:
    """What a convolution reads of `x`, padded with zeros, and where that is not padding."""
    n, size = x.shape[-1], count + lags - 1
    padded = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(size, size)])
    first = start - (lags - 1)
    part = lax.dynamic_slice_in_dim(padded, jnp.clip(first, -size, n) + size, size, x.ndim - 1)
    positions = first + jnp.arange(size)
    return part, (positions >= 0) & (positions < n)


@lowers(Convolve)
def _convolve(op: Convolve, site: Site, x: Array, kernel: Array, start: Array, _: Array) -> Array:
    """A loop over the kernel or the window, whichever is shorter."""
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


@dataclass(frozen=True)
class Windows(Primitive):
    """The matrix by which a kernel of `lags` elements is multiplied to convolve it with `x`."""

    n_operands = 1

    def extents(
        self, shapes: StaticShapes, x: Variable, start: Variable, count: Variable, lags: Variable
    ) -> Shape:
        return shapes.of(x)[:-1] + shapes.sizes([count, lags])


@lowers(Windows)
def _windows(op: Windows, site: Site, x: Array, start: Array, *sizes: Array) -> Array:
    count, lags = site.shape[-2:]
    if not (count and lags):
        return jnp.zeros(site.shape, x.dtype)
    signal, _ = _reach(x, start, count, lags)
    return jnp.stack([signal[..., at : at + lags][..., ::-1] for at in range(count)], -2)


def density_rules(data: Collection[Variable]) -> RuleSet:
    """Rewrites that may turn an infinity into NaN, for a density with these `data`."""

    @rule(Convolve)
    def multiply_windows(out: Variable, *inputs: Variable) -> Variable | None:
        """A short kernel's gradient is a few long dot products, with windows that are data."""
        a, b, start, count = inputs
        if out.type.shape[-1] not in range(_MAX_LAGS + 1):
            return None
        for x, other in (a, b), (b, a):
            if all(isinstance(root, Constant) or root in data for root in graph_inputs([x])):
                windows = Windows()(x, start, count, length(other, -1))
                return drop(MatMul()(windows, expand(other, [-1])), [-1])
        return None

    return RuleSet(multiply_windows)
