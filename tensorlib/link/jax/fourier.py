"""Fourier transforms, by XLA's."""

import jax.numpy as jnp
from jax import Array

from tensorlib.link.jax.registry import LoweringSite, lowers
from tensorlib.ops.fourier import Fourier


@lowers(Fourier)
def _fourier(op: Fourier, site: LoweringSite, x: Array, count: Array) -> Array:
    size = site.shape[-1 if op.kind == "irfft" else -2]
    return op.transform(jnp, jnp.asarray(x), size).astype(x.dtype)
