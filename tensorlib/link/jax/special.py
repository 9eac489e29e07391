"""Special functions, computed in double precision to about 1e-12.

Where `jax.scipy.special` lacks one or loses digits, it comes from the formula that its gradient
uses, or is written here. JAX differentiates each by the row's own partial derivatives.
"""

import functools
from collections.abc import Callable
from math import inf, log, nan, pi, sqrt
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.scipy.special import ndtri

from tensorlib.errors import NullTypeGradError
from tensorlib.graph.basic import Variable
from tensorlib.graph.op import NullType
from tensorlib.graph.subgraph import Graph
from tensorlib.graph.types import TensorType
from tensorlib.link.jax.registry import ELEMENTWISE
from tensorlib.link.jax.trace import numpy_semantics, traceable
from tensorlib.ops.elemwise import FUNCTIONS
from tensorlib.ops.special import bessel, gammas, hypergeometric, incomplete
from tensorlib.ops.special.formula import Formula, polynomial

Function = Callable[..., Any]

_TINY = np.finfo("float64").tiny


def _from_graph(build: Callable[..., Variable]) -> Function:
    """An elementwise function of variables, as a function of float64 arrays."""

    @functools.cache
    def compiled(arity: int) -> Function:
        inputs = [TensorType("float64", (None,))() for _ in range(arity)]
        return jax.jit(traceable(Graph(inputs, [build(*inputs)])))

    def function(*operands: Any) -> Array:
        arrays = jnp.broadcast_arrays(*operands)
        return compiled(len(arrays))(*map(jnp.ravel, arrays))[0].reshape(arrays[0].shape)

    return function


def _register(name: str, function: Function) -> None:
    row: Any = FUNCTIONS[name]

    def partial(position: int, *variables: Variable) -> Variable:
        result = row.partials(*variables)[position]
        if isinstance(result.type, NullType):
            raise NullTypeGradError(result.type.why_null)
        return result

    partials = [_from_graph(functools.partial(partial, i)) for i in range(row.arity)]

    @jax.custom_jvp
    @jax.jit
    def lowering(*operands: Array) -> Array:
        wide = jnp.broadcast_arrays(*(x.astype("float64") for x in operands))
        return function(*wide).astype(operands[0].dtype)

    def jvp(operands: Any, tangents: Any) -> tuple[Array, Array]:
        with numpy_semantics():
            out = lowering(*operands)
            pairs = zip(partials, tangents, strict=True)
            terms = [f(out, *operands) * t for f, t in pairs if not isinstance(t, SymbolicZero)]
            return out, sum(terms, jnp.zeros_like(out)).astype(out.dtype)

    lowering.defjvp(jvp, symbolic_zeros=True)
    ELEMENTWISE[name] = lowering


def _is_whole(x: Array) -> Array:
    return x == jnp.floor(x)


def _erfcx(x: Array) -> Array:
    far = polynomial(1 / (2 * x * x), (1, -1, 3, -15, 105, -945, 10395)) / (x * sqrt(pi))
    return jnp.where(x > 25, far, jnp.exp(x * x) * lax.erfc(x))


def _erfcinv(x: Array) -> Array:
    return ndtri(x / 2) / -sqrt(2)


def _erfinv(x: Array) -> Array:
    return jnp.where(abs(x) < 0.5, lax.erf_inv(x), jnp.sign(x) * _erfcinv(1 - abs(x)))


def _log_ndtr(x: Array) -> Array:
    z = abs(x) / sqrt(2)
    return jnp.where(x < 0, jnp.log(_erfcx(z) / 2) - z * z, jnp.log1p(-lax.erfc(z) / 2))


def _ndtri_exp(y: Array) -> Array:
    """Where `exp(y)` underflows, iterate on `z**2 = -y + log(erfcx(z) / 2)`: 3 digits a step."""
    z = jnp.sqrt(-y)
    for _ in range(4):
        z = jnp.sqrt(jnp.log(_erfcx(z) / 2) - y)
    is_high = y > -log(2)
    near = jnp.where(is_high, -1, 1) * ndtri(jnp.where(is_high, -jnp.expm1(y), jnp.exp(y)))
    return jnp.where((y < -700) & (y > -inf), -sqrt(2) * z, near)


def _owens_t(h: Array, a: Array) -> Array:
    """Gauss-Legendre quadrature, after Owen's identity has brought `a` within [0, 1]."""
    h, slope = abs(h), abs(a)
    is_steep, far = slope > 1, jnp.where(h == 0, 0, h * slope)
    height = jnp.where(is_steep, far, h)
    end = jnp.minimum(jnp.minimum(slope, 1 / slope), 9 / height)
    nodes, weights = np.polynomial.legendre.leggauss(28)
    spread = 1 + (end[..., None] * (nodes + 1) / 2) ** 2
    integral = end * (jnp.exp(-(height[..., None] ** 2) * spread / 2) / spread @ weights) / (4 * pi)
    p, q = lax.erfc(h / sqrt(2)) / 2, lax.erfc(far / sqrt(2)) / 2
    return jnp.sign(a) * jnp.where(is_steep, (p + q) / 2 - p * q - integral, integral)


def _logit(p: Array) -> Array:
    return jnp.where(abs(p - 0.5) < 0.2, 2 * jnp.arctanh(2 * p - 1), jnp.log(p / (1 - p)))


def _gammaln(x: Array) -> Array:
    """XLA's has only absolute accuracy, so Taylor series take over at the zeros."""
    at_one = (-np.euler_gamma, pi**2 / 12, -0.4006856343865314, pi**4 / 360)
    at_two = [c + (-1) ** k / (k + 1) for k, c in enumerate(at_one)]
    result = jnp.where(abs(x) < 1e-17, -jnp.log(abs(x)), jnp.where(x == -inf, x, lax.lgamma(x)))
    for gap, coefficients in (x - 1, at_one), (x - 2, at_two):
        result = jnp.where(abs(gap) < 1e-3, gap * polynomial(gap, coefficients), result)
    return result


_gamma_sign = _from_graph(gammas.gamma_sign)
_stirling_error = _from_graph(gammas.stirling_error)


def _gamma(x: Array) -> Array:
    factorials = jnp.asarray(np.cumprod([1.0, *range(1, 171)]))
    value = jnp.where(x == 0, 1 / x, _gamma_sign(x) * jnp.exp(_gammaln(x)))
    whole = jnp.where(x < 0, nan, factorials[jnp.clip(x - 1, 0, 170).astype(int)])
    return jnp.where(_is_whole(x) & (x != 0) & (x < 172), whole, value)


def _digamma(x: Array) -> Array:
    return jnp.where(x == 0, -1 / x, lax.digamma(x))


def _log_poch(z: Array, m: Array) -> Array:
    """Stirling's series avoids the difference of two large logarithms."""
    end = z + m
    large = (z - 0.5) * jnp.log1p(m / z) + m * (jnp.log(end) - 1)
    large += _stirling_error(end) - _stirling_error(z)
    is_large = (jnp.minimum(z, end) >= gammas.ASYMPTOTIC) & (end < inf)
    return jnp.where(is_large, large, _gammaln(end) - _gammaln(z))


def _poch(z: Array, m: Array) -> Array:
    # A whole number of factors can be reflected away from the poles.
    reflects = _is_whole(m) & (jnp.maximum(z, z + m) < 0.5)
    sign = jnp.where(reflects, 1 - 2 * (m % 2), _gamma_sign(z) * _gamma_sign(z + m))
    value = sign * jnp.exp(_log_poch(jnp.where(reflects, 1 - z - m, z), m))
    return jnp.where(m == 0, 1, jnp.where(jnp.isinf(value) & _is_whole(z + m), inf, value))


def _betaln(a: Array, b: Array) -> Array:
    small, large = jnp.minimum(a, b), jnp.maximum(a, b)
    return _gammaln(small) - _log_poch(large, small)


def _invert(log_tail_and_slope: Function, target: Array, start: Array) -> Array:
    """Solve `log_tail(u) = target` by Newton's method, which converges as that is concave.

    Steps into the tail are shortened, since it may fall doubly exponentially.
    """
    limit = 1 - log(_TINY)

    def advance(state: Any) -> Any:
        count, u, busy = state
        log_tail, slope = log_tail_and_slope(u)
        step = (target - log_tail) / slope
        step = jnp.where(log_tail > target, jnp.sign(step) * jnp.log1p(abs(step)), step)
        new = jnp.clip(u + step, 2 - limit, limit - 2)
        return count + 1, jnp.where(busy, new, u), busy & (abs(new - u) > 1e-8)

    first = (0, start, target != -inf)
    _, u, busy = lax.while_loop(lambda state: (state[0] < 1000) & state[2].any(), advance, first)
    return jnp.where(busy, nan, jnp.where(abs(u) == limit - 2, u * inf, u))


_log_gamma_tail = _from_graph(lambda a, x, upper: incomplete.log_gamma_tail(a, x, upper > 0))
_gamma_log_density = _from_graph(functools.partial(gammas.gamma_log_density, of_log=True))
_log_beta_tail = _from_graph(incomplete.log_beta_tail)
_beta_log_density = _from_graph(functools.partial(incomplete.beta_log_density, of_logit=True))


def _gamma_quantile(a: Array, p: Array, upper: bool) -> Array:
    """Solved for the logarithm, in the smaller tail."""
    is_upper, target = (p > 0.5) != upper, jnp.log(jnp.minimum(p, 1 - p))

    def log_tail_and_slope(u: Array) -> tuple[Array, Array]:
        log_tail = _log_gamma_tail(a, jnp.exp(u), is_upper)
        slope = jnp.exp(_gamma_log_density(a, jnp.exp(u)) - log_tail)
        return log_tail, jnp.where(is_upper, -slope, slope)

    x = jnp.exp(_invert(log_tail_and_slope, target, jnp.log(a)))
    return jnp.where(a > 0, jnp.where(target == -inf, jnp.where(is_upper, inf, 0), x), nan)


def _betaincinv(a: Array, b: Array, p: Array) -> Array:
    """Solved for the logit, in the smaller tail."""
    is_upper, target = p > 0.5, jnp.log(jnp.minimum(p, 1 - p))
    a, b = jnp.where(is_upper, b, a), jnp.where(is_upper, a, b)

    def log_tail_and_slope(u: Array) -> tuple[Array, Array]:
        x, y = lax.logistic(u), lax.logistic(-u)
        log_tail = _log_beta_tail(a, b, x, y)
        return log_tail, jnp.exp(_beta_log_density(a, b, x, y) - log_tail)

    u = jnp.where(target == -inf, -inf, _invert(log_tail_and_slope, target, jnp.log(a / b)))
    return jnp.where((a > 0) & (b > 0), lax.logistic(jnp.where(is_upper, -u, u)), nan)


def _first_kind(positive: Function, at_pole: float) -> Function:
    """A Bessel function of the first kind for all `x`, from its values for `x > 0`."""

    def function(v: Array, x: Array) -> Array:
        at_zero = jnp.where(v == 0, 1, jnp.where((v > 0) | _is_whole(v), 0, at_pole + 0 * v))
        sign = jnp.where(x < 0, jnp.where(_is_whole(v), 1 - 2 * (v % 2), nan), 1)
        return jnp.where(x == 0, at_zero, sign * positive(v, abs(x)))

    return function


def _hankel_j(v: Array, x: Array) -> Array:
    """The expansion for large `x` (DLMF 10.17.3)."""

    def add(k: Array, state: Any) -> Any:
        term = state[0] * 1j * ((4 * v * v - (2 * k - 1) ** 2) / (8 * k * x))
        return term, state[1] + term

    first = jnp.exp(1j * x) * jnp.exp(-1j * pi * ((v / 2 + 0.25) % 2))
    return jnp.sqrt(2 / (pi * x)) * lax.fori_loop(1, 24, add, (first, first))[1].real


def _miller_j(v: Array, x: Array) -> Array:
    """Backward recurrence over the orders `fraction + n`, normalised by DLMF 10.23.15."""
    whole = jnp.floor(v)
    fraction, last = v - whole, jnp.minimum(whole, 0)

    def descend(state: Any) -> Any:
        n, above, here, total, found = state
        found = jnp.where(n == whole, here, found)
        summed = (fraction + n) * here + (fraction + n / 2) / (n / 2 + 1) * total
        total = jnp.where(n == 0, here + total, jnp.where((n > 0) & (n % 2 == 0), summed, total))
        below = 2 * (fraction + n) / x * here - above
        scale = jnp.where(n > last, 1 / jnp.maximum(abs(below), abs(here)), 1)
        new = n - 1, here * scale, below * scale, total * scale, found * scale
        return [jnp.where(n >= last, a, b) for a, b in zip(new, state, strict=True)]

    zero, top = jnp.zeros_like(x), jnp.ceil(jnp.maximum(v, x) + 12 * jnp.cbrt(x) + 20)
    first = [top, zero, zero + 1, zero, zero]
    *_, total, found = lax.while_loop(lambda state: (state[0] >= last).any(), descend, first)
    return found / total * (x / 2) ** fraction / jnp.exp(lax.lgamma(fraction + 1))


def _jv(v: Array, x: Array) -> Array:
    mirrored = (v < 0) & _is_whole(v)
    sign, v = jnp.where(mirrored, 1 - 2 * (v % 2), 1), jnp.where(mirrored, -v, v)
    is_far = x > 30 + v * v / 2
    # A NaN order takes no steps. Beyond this limit the steps would take minutes.
    near = _miller_j(jnp.where(~is_far & (abs(v) + x < 1e8), v, nan), x)
    return sign * jnp.where(is_far, _hankel_j(v, x), near)


def _second_kind(formula: Formula) -> Function:
    positive = _from_graph(formula)
    return lambda v, x: jnp.where(x == 0, inf, positive(v, x))


_FUNCTIONS: dict[str, Function] = {
    "erf": lax.erf,
    "erfc": lax.erfc,
    "erfcx": _erfcx,
    "erfinv": _erfinv,
    "erfcinv": _erfcinv,
    "log_ndtr": _log_ndtr,
    "ndtri_exp": _ndtri_exp,
    "owens_t": _owens_t,
    "logit": _logit,
    "gamma": _gamma,
    "gammaln": _gammaln,
    "digamma": _digamma,
    "poch": _poch,
    "betaln": _betaln,
    "gammainc": lambda a, x: jnp.exp(_log_gamma_tail(a, x, False)),
    "gammaincc": lambda a, x: jnp.exp(_log_gamma_tail(a, x, True)),
    "gammaincinv": functools.partial(_gamma_quantile, upper=False),
    "gammainccinv": functools.partial(_gamma_quantile, upper=True),
    "betainc": lambda a, b, x: jnp.exp(_log_beta_tail(a, b, x, 1 - x)),
    "betaincinv": _betaincinv,
    "hyp2f1": _from_graph(hypergeometric.formula),
    "i0e": lax.bessel_i0e,
    "i1e": lax.bessel_i1e,
    "ive": _first_kind(_from_graph(bessel.ive_formula), nan),
    "iv": _first_kind(_from_graph(bessel.iv_formula), inf),
    "kve": _second_kind(bessel.kve_formula),
    "kv": _second_kind(bessel.kv_formula),
    "jv": _first_kind(_jv, inf),
    "j0": lambda x: _FUNCTIONS["jv"](jnp.zeros_like(x), x),
    "j1": lambda x: _FUNCTIONS["jv"](jnp.ones_like(x), x),
}

for _name, _function in _FUNCTIONS.items():
    _register(_name, _function)
