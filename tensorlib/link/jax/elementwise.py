"""JAX lowerings of elementwise functions and casts, with NumPy's results where JAX's differ."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from jax import Array, lax

from tensorlib import dtypes
from tensorlib.link.jax.registry import ELEMENTWISE, LoweringSite, lowers
from tensorlib.ops.elemwise import Cast, Elemwise


@lowers(Elemwise)
def _elemwise(op: Elemwise, site: LoweringSite, *operands: Array) -> Array:
    if op.name == "pow" and operands[0].dtype.kind != "f":
        site.require(operands[1] >= 0 if math.prod(site.shape) else True, ValueError)
        return _integer_power(*jnp.broadcast_arrays(*operands))
    return function_for(op)(*operands)


def function_for(op: Elemwise) -> Callable[..., Array]:
    """The JAX function for an op: from `ELEMENTWISE`, or else JAX's own of the same name."""
    function = (
        ELEMENTWISE.get(op.name)
        or getattr(jnp, op.function.__name__, None)
        or getattr(jax.scipy.special, op.name, None)
    )
    if function is None:
        raise NotImplementedError(f"JAX has no {op}: add one to link/jax/elementwise.py.")
    return function


@lowers(Cast)
def _cast(op: Cast, site: LoweringSite, x: Array) -> Array:
    result = x.astype(op.dtype)
    if x.dtype.kind != "f" or op.dtype not in dtypes.INTEGERS:
        return result
    limits = np.iinfo(op.dtype)
    result = jnp.where(x >= float(limits.max), np.array(limits.max, op.dtype), result)
    result = jnp.where(x <= float(limits.min), np.array(limits.min, op.dtype), result)
    return jnp.where(jnp.isnan(x), 0, result)


def _integer_power(base: Array, exponent: Array) -> Array:
    """Raise to an integer power by squaring. JAX's own reads only six bits of the exponent."""

    def square(_: Any, state: tuple[Array, ...]) -> tuple[Array, ...]:
        result, base, bits = state
        return jnp.where(bits & 1, result * base, result), base * base, bits >> 1

    return lax.fori_loop(0, 8 * base.itemsize, square, (jnp.ones_like(base), base, exponent))[0]


def _int_div(a: Array, b: Array) -> Array:
    return jnp.where(b == 0, a / b if a.dtype.kind == "f" else 0, a // b)


def _log1mexp(x: Array) -> Array:
    return jnp.where(x < -math.log(2), jnp.log1p(-jnp.exp(x)), jnp.log(-jnp.expm1(x)))


def _logarithm(base: float) -> Callable[[Array], Array]:
    """Make a logarithm that is exact at the powers of `base`, as users often round its result."""

    def logarithm(x: Array) -> Array:
        rough = jnp.log(x) / math.log(base)
        whole = jnp.rint(rough)
        is_exact = (base**whole == x) & jnp.isfinite(rough)
        return rough + lax.stop_gradient(jnp.where(is_exact, whole - rough, 0))

    return logarithm


ELEMENTWISE.update(
    int_div=_int_div,
    absorbing_mul=lambda a, b: jnp.where(a == 0, a, a * b),
    # XLA fuses a product with a sum unless something that it cannot drop stands between them.
    rounded=lambda x: jnp.where(jnp.isnan(x), np.nan, x),
    exp2=lambda x: 2.0**x,
    log2=_logarithm(2.0),
    log10=_logarithm(10.0),
    sigmoid=jax.nn.sigmoid,
    softplus=jax.nn.softplus,
    log1mexp=_log1mexp,
)
