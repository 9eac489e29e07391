"""The gamma function and its close relatives."""

from math import factorial, inf, nan, pi
from typing import Any

from tensorlib.graph.basic import Variable
from tensorlib.graph.op import NullType
from tensorlib.ops import scalar as s
from tensorlib.ops.elemwise import Elemwise, row, scipy_special
from tensorlib.ops.reduce import reduce
from tensorlib.ops.shape import expand, iota
from tensorlib.ops.special.formula import Formula, alternating, polynomial, scipy_row

# B2, B4, ..., B14. From `ASYMPTOTIC` on, series in them are accurate to 1e-15.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
ASYMPTOTIC = 10


def stirling_error(x: Variable) -> Variable:
    """`gammaln(x) - (x - 1/2) log(x) + x - log(2 pi) / 2`, for `x >= ASYMPTOTIC`."""
    coefficients = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    inverse = 1 / x
    return polynomial(inverse * inverse, coefficients) * inverse


def gamma_sign(x: Variable) -> Variable:
    return s.switch(x < 0, alternating(s.floor(x)), 1)


def gamma_log_density(a: Variable, x: Variable, of_log: bool = False) -> Variable:
    """Of a standard gamma variable or `of_log` of it, free of cancellation for a large shape."""
    power, scale = (a, a) if of_log else (a - 1, 1 / a)
    is_large, gap = a >= ASYMPTOTIC, x - a
    log_ratio = s.switch(2 * x > a, s.log1p(gap / a), s.log(x / a))
    large = power * log_ratio - gap + s.log(scale / (2 * pi)) / 2 - stirling_error(a)
    small = s.absorbing_mul(power, s.log(x)) - x - gammaln(a)
    return s.switch(s.eq(x, inf), -inf, s.switch(is_large, large, small))


def _trigamma(x: Variable) -> Variable:
    """Reflection, recurrence and the asymptotic series (DLMF 5.15)."""
    positive = s.switch(x < 0, 1 - x, x)
    inverse = 1 / (positive + ASYMPTOTIC)
    total = inverse * (1 + inverse * (0.5 + inverse * polynomial(inverse * inverse, _BERNOULLI)))
    for shift in range(ASYMPTOTIC):
        total += 1 / (positive + shift) ** 2
    return s.switch(x < 0, (pi / s.sin(pi * (x - s.rint(x)))) ** 2 - total, total)


def _hurwitz_zeta(power: Variable, x: Variable) -> Variable:
    """For `x >= 0`, by the Euler-Maclaurin formula (DLMF 25.11.5)."""
    count = 16
    head = reduce("add", (expand(x, [-1]) + iota(count)) ** expand(-power, [-1]), [-1])
    far = x + count
    factor = power / far
    tail: Any = 0.5
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        tail += bernoulli / factorial(2 * k) * factor
        factor *= (power + (2 * k - 1)) * (power + 2 * k) / (far * far)
    return head + far ** (1 - power) * (1 / (power - 1) + tail / far)


def _polygamma(n: Variable, x: Variable) -> Variable:
    sign, fraction = -alternating(n), x - s.floor(x)
    # For a negative `x`, the sum runs over all of x + k, less the terms below `x`.
    everywhere = _hurwitz_zeta(n + 1, fraction) + sign * _hurwitz_zeta(n + 1, s.ceil(x) - x)
    zeta = _hurwitz_zeta(n + 1, s.switch(x < 0, 1 - x, x))
    zeta = s.switch(x < 0, s.switch(s.eq(fraction, 0), inf, everywhere - sign * zeta), zeta)
    result = s.switch(s.eq(n, 0), digamma(x), sign * gamma(n + 1) * zeta)
    return s.switch((n >= 0) & s.eq(n, s.floor(n)), result, nan)


def _trigamma_partials(out: Variable, x: Variable) -> list[Any]:
    return [polygamma(2, x)]


def _polygamma_partials(out: Variable, n: Variable, x: Variable) -> list[Any]:
    why = f"polygamma has no gradient in its order, {n}: wrap that in disconnected_grad."
    return [NullType(why)(), polygamma(n + 1, x)]


def _betaln_partials(out: Variable, a: Variable, b: Variable) -> list[Any]:
    both = digamma(a + b)
    return [digamma(a) - both, digamma(b) - both]


def _poch_partials(out: Variable, z: Variable, m: Variable) -> list[Any]:
    end = digamma(z + m)
    return [out * (end - digamma(z)), out * end]


gamma = scipy_row("gamma", 1, lambda out, x: [out * digamma(x)])
gammaln = scipy_row("gammaln", 1, lambda out, x: [digamma(x)])
digamma: Elemwise = row("digamma", 1, "float", scipy_special("psi"), lambda out, x: [trigamma(x)])
betaln = scipy_row("betaln", 2, _betaln_partials)
poch = scipy_row("poch", 2, _poch_partials)
trigamma: Formula = Formula("trigamma", _trigamma, _trigamma_partials)
polygamma = Formula("polygamma", _polygamma, _polygamma_partials)
