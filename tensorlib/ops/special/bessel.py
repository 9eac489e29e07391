"""Bessel functions. The formulas hold for any real order and `x >= 0`, to about 1e-13."""

from math import inf, nan, pi
from typing import Any

from tensorlib.graph.basic import Variable
from tensorlib.graph.op import NullType
from tensorlib.ops import scalar as s
from tensorlib.ops.elemwise import Elemwise
from tensorlib.ops.special.formula import (
    Formula,
    alternating,
    continued_fraction,
    scipy_row,
    series,
)


def _magnitude(v: Variable) -> Variable:
    """`abs(v)` with a slope of 1 at zero, which gives even functions their curvature there."""
    return s.switch(v < 0, -v, v)


def _is_regular(v: Variable, x: Variable) -> Variable:
    return (x > 0) & (x + v < inf)


def _trapezoid_terms(n: Variable, step: Variable, steep: Variable, gentle: Variable) -> Any:
    t = n * step
    up, down = s.expm1(t) - t, s.expm1(-t) + t
    return [s.exp(-steep * up - gentle * down) + s.exp(-steep * down - gentle * up)], [], False


def _log_kve(v: Variable, x: Variable) -> Variable:
    """For `v >= 0`: the trapezoid rule, outwards from the peak, on the integral DLMF 10.32.9."""
    radius = s.hypot(v, x)
    step = 0.5 / s.ceil(s.sqrt(radius + 6))
    parameters = [step, (radius + v) / 2, x * (x / (radius + v)) / 2]
    is_regular = _is_regular(v, x)
    (total,) = series(_trapezoid_terms, [s.switch(is_regular, 1, nan)], [], parameters, is_regular)
    return v * (s.arcsinh(v / x) - v / (radius + x)) + s.log(total * step / 2)


def _kve(v: Variable, x: Variable) -> Variable:
    return s.exp(_log_kve(_magnitude(v), x))


def _kv(v: Variable, x: Variable) -> Variable:
    return s.switch(s.eq(x, inf), 0, s.exp(_log_kve(_magnitude(v), x) - x))


def _perron_level(n: Variable, v: Variable, x: Variable) -> tuple[Variable, Variable]:
    return -(2 * (v + n) + 1) * x, 2 * (v + x) + (n + 2)


def _ive(v: Variable, x: Variable, log_scale: Any = 0) -> Variable:
    """From the Wronskian (DLMF 10.28.2), with Perron's fraction for the ratio of two orders."""
    order, whole = _magnitude(v), s.rint(v)
    ratio = x * continued_fraction(
        _perron_level, 2 * order + 2 + x, [order, x], _is_regular(order, x)
    )
    log_k, log_next = _log_kve(order, x), _log_kve(order + 1, x)
    value = s.exp(log_scale - log_next - s.log(x) - s.log1p(ratio * s.exp(log_k - log_next)))
    sine = alternating(whole) * s.sin(pi * (whole - v))
    reflection = s.absorbing_mul(2 / pi * sine, s.exp(log_scale + log_k - 2 * x))
    return s.switch(s.eq(x, 0) & (v > 0), 0, value + s.switch(v < 0, reflection, 0))


def _iv(v: Variable, x: Variable) -> Variable:
    return _ive(v, x, log_scale=x)


iv_formula = Formula("iv_integral", _iv)
kv_formula = Formula("kv_integral", _kv)
ive_formula = Formula("ive_integral", _ive)
kve_formula = Formula("kve_integral", _kve)


def _iv_partials(out: Variable, v: Variable, x: Variable) -> list[Any]:
    return [iv_formula.derivative(0)(v, x), (iv(v - 1, x) + iv(v + 1, x)) / 2]


def _kv_partials(out: Variable, v: Variable, x: Variable) -> list[Any]:
    return [kv_formula.derivative(0)(v, x), -(kv(v - 1, x) + kv(v + 1, x)) / 2]


def _ive_partials(out: Variable, v: Variable, x: Variable) -> list[Any]:
    in_x = (ive(v - 1, x) + ive(v + 1, x)) / 2 - s.sign(x) * out
    return [ive_formula.derivative(0)(v, x), in_x]


def _kve_partials(out: Variable, v: Variable, x: Variable) -> list[Any]:
    return [kve_formula.derivative(0)(v, x), out - (kve(v - 1, x) + kve(v + 1, x)) / 2]


def _jv_partials(out: Variable, v: Variable, x: Variable) -> list[Any]:
    why = f"jv has no gradient in its order, {v}: wrap that in disconnected_grad."
    return [NullType(why)(), (jv(v - 1, x) - jv(v + 1, x)) / 2]


# Not `ive` and `kve` times an exponential: at high orders those leave the range while these do not.
iv = scipy_row("iv", 2, _iv_partials)
kv = scipy_row("kv", 2, _kv_partials)
ive = scipy_row("ive", 2, _ive_partials)
kve = scipy_row("kve", 2, _kve_partials)
jv = scipy_row("jv", 2, _jv_partials)
# Orders 0 and 1 have much quicker algorithms, which the von Mises and Rice densities want.
i0e = scipy_row("i0e", 1, lambda out, x: [i1e(x) - s.sign(x) * out])
i1e: Elemwise = scipy_row("i1e", 1, lambda out, x: [(i0e(x) + ive(2, x)) / 2 - s.sign(x) * out])
j0 = scipy_row("j0", 1, lambda out, x: [-j1(x)])
j1: Elemwise = scipy_row("j1", 1, lambda out, x: [(j0(x) - jv(2, x)) / 2])
