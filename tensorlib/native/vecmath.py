"""Transcendental functions of float64 values in the IR, branch-free so that loops stay SIMD.

Each is within 4 ulp over its whole domain (absolutely so, near a zero), and right for NaN,
infinities and subnormals. Functions of one argument share their steps, since the builder merges
equal instructions: a sigmoid beside a softplus costs no second exponential. A single value is
cheaper to hand to the C library.
"""

import functools
import math
from collections.abc import Callable, Sequence

from tensorlib.native import coefficients
from tensorlib.native.ir import Value
from tensorlib.native.symbols import libc

# The first part of log 2 ends in zero bits, so its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_SQRT_HALF_BITS, _ONE_BITS = 0x3FE6A09E667F3BCD, 0x3FF0000000000000
_SIGN_BIT = 1 << 63

MathFunction = Callable[..., Value]


def _scalars_by(name: str) -> Callable[[MathFunction], MathFunction]:
    """Decorate a SIMD function so that scalars go to the C library's function `name`."""

    def decorate(simd: MathFunction) -> MathFunction:
        @functools.wraps(simd)
        def function(*args: Value) -> Value:
            is_scalar = all(x.type.lanes == 1 for x in args)
            return args[0].builder.apply(libc(name), *args) if is_scalar else simd(*args)

        return function

    return decorate


def _polynomial(x: Value, terms: Sequence[float]) -> Value:
    """Evaluate a polynomial by Horner's rule, on even and odd terms apart to halve the latency."""
    fma, square = x.builder.fma, x * x
    even, odd = (
        functools.reduce(lambda total, term: fma(total, square, term), terms[first::2][::-1])  # type: ignore[arg-type, return-value]
        for first in (0, 1)
    )
    return fma(odd, x, even)


def _with_sign_of(magnitude: Value, x: Value) -> Value:
    return (magnitude.bits_as("uint64") | (x.bits_as("uint64") & _SIGN_BIT)).bits_as("float64")


def _exp_parts(x: Value, low: Value | None = None) -> tuple[Value, Value, Value]:
    """Split `exp(x + low)` as `(1 + rest) * a * b`. Two powers of two let it be subnormal."""
    b = x.builder
    may_be_positive = not (x.op == "neg" and x.args[0].op == "abs")
    x = b.max(-746.0, b.min(710.0, x) if may_be_positive else x)
    # Adding this leaves the nearest integer, with twice the exponent's bias, in the lowest bits.
    shift = 1.5 * 2**52 + 2046
    shifted = b.fma(x, 1 / math.log(2), shift)
    k = shifted - shift
    r = b.fma(k, -_LN2_LOW, b.fma(k, -_LN2_HIGH, x))
    r = r if low is None else r + low
    both = shifted.bits_as("uint64")
    half = both >> 1
    first, second = ((bits << 52).bits_as("float64") for bits in (half, both - half))
    return b.fma(r * r, _polynomial(r, coefficients.EXP), r), first, second


@_scalars_by("exp")
def exp(x: Value, low: Value | None = None) -> Value:
    rest, first, second = _exp_parts(x, low)
    return x.builder.fma(rest, first, first) * second


@_scalars_by("expm1")
def expm1(x: Value) -> Value:
    rest, first, second = _exp_parts(x)
    scale = first * second
    return x.builder.select(x > 40.0, exp(x), x.builder.fma(rest, scale, scale - 1))


@_scalars_by("tanh")
def tanh(x: Value) -> Value:
    shrunk = expm1(-abs(x + x))
    return _with_sign_of(abs(shrunk) / (shrunk + 2), x)


def _log_parts(x: Value) -> tuple[Value, Value]:
    """Split a positive `x` as `(1 + f) * 2**k`, with `1 + f` between the roots of 1/2 and of 2."""
    b, tiny = x.builder, x < 2.0**-1022
    bits = b.select(tiny, x * 2.0**54, x).bits_as("uint64") + (_ONE_BITS - _SQRT_HALF_BITS)
    f = ((bits & (2**52 - 1)) + _SQRT_HALF_BITS).bits_as("float64") - 1
    biased = ((bits >> 52) | 0x4330000000000000).bits_as("float64")
    return f, biased - b.select(tiny, 2.0**52 + 1023 + 54, 2.0**52 + 1023)


def _log_kernel(f: Value, k: Value) -> Value:
    """`log((1 + f) * 2**k)`, for the parts that `_log_parts` gives.

    `log(1 + f)` is `2 atanh(s)` for `s = f / (2 + f)`, and `2 s` is `f - s f`.
    """
    b, s = f.builder, f / (2 + f)
    z = s * s
    correction = b.fma(z, _polynomial(z, coefficients.LOG), -f)
    return b.fma(k, math.log(2), b.fma(s, correction, f))


def _log_edges(x: Value, inside: Value) -> Value:
    """The logarithm of `x`: `inside` where `x` is positive and finite, and the edge cases else."""
    b = x.builder
    not_positive = b.select(x.eq(0), -math.inf, math.nan)
    return b.select(x > 0, b.select(x < math.inf, inside, x), not_positive)


@_scalars_by("log")
def log(x: Value) -> Value:
    return _log_edges(x, _log_kernel(*_log_parts(x)))


@_scalars_by("log1p")
def log1p(x: Value) -> Value:
    rounded = 1 + x
    return _log_edges(rounded, _log_kernel(*_log_parts(rounded)) + (x - (rounded - 1)) / rounded)


@_scalars_by("log1p")
def _log1p_of_fraction(x: Value) -> Value:
    """`log1p` for `x` between 0 and 1, which has no edge cases and only two exponents."""
    b, halved = x.builder, x > math.sqrt(2) - 1
    return _log_kernel(b.select(halved, b.fma(x, 0.5, -0.5), x), b.select(halved, 1.0, 0.0))


def sigmoid(x: Value) -> Value:
    small = exp(-abs(x))
    return x.builder.select(x < 0, small, 1.0) * (1 / (1 + small))


def softplus(x: Value) -> Value:
    return x.builder.max(0.0, x) + _log1p_of_fraction(exp(-abs(x)))


def logaddexp(x: Value, y: Value) -> Value:
    b = x.builder
    gap = b.select(x.eq(y), 0.0, x - y)  # Equal infinities have no difference.
    return b.max(x, y) + _log1p_of_fraction(exp(-abs(gap)))


def log1mexp(x: Value) -> Value:
    return x.builder.select(x < -math.log(2), log1p(-exp(x)), log(-expm1(x)))


def _exact_product(x: Value, y: Value) -> tuple[Value, Value]:
    """The product and its rounding error; without an FMA, by splitting in halves (Dekker, 1971)."""
    product = x * y
    if x.builder.has_fma:
        return product, x.builder.fma(x, y, -product)
    x1, y1 = (((z.bits_as("uint64") + 2**26) & (2**64 - 2**27)).bits_as("float64") for z in (x, y))
    x2, y2 = x - x1, y - y1
    return product, x1 * y1 - product + x1 * y2 + x2 * y1 + x2 * y2


def _exact_sum(larger: Value, smaller: Value) -> tuple[Value, Value]:
    """The sum and its rounding error (Dekker's fast two-sum)."""
    total = larger + smaller
    return total, larger - total + smaller


def _long_log(x: Value) -> tuple[Value, Value]:
    """The logarithm as a sum of two doubles, good to 63 bits, since `pow` magnifies its error."""
    b = x.builder
    f, k = _log_parts(x)
    divisor, divisor_low = _exact_sum(b.coerce(2.0, f.type), f)
    inverse = 1 / divisor
    s = f * inverse
    back, back_low = _exact_product(s, divisor)
    s_low = b.fma(-s, divisor_low, f - back - back_low) * inverse
    z, z_low = _exact_product(s, s)
    cube, cube_low = _exact_product(z, s)
    cubic, cubic_low = _exact_product(cube, b.coerce(2 / 3, f.type))
    cubic_low = b.fma(
        b.fma(z_low, s, cube_low), 2 / 3, b.fma(cube, 3.700743415417188e-17, cubic_low)
    )
    rest = b.fma(cube * z, _polynomial(z, coefficients.LOG_TAIL), cubic_low)
    rest = b.fma(s_low, b.fma(b.fma(z, z, z), 2.0, 2.0), rest)
    series, series_low = _exact_sum(s + s, cubic)
    total, total_low = _exact_sum(k * _LN2_HIGH, series)
    return _exact_sum(total, b.fma(k, _LN2_LOW, rest) + series_low + total_low)


@_scalars_by("pow")
def pow(x: Value, y: Value) -> Value:
    b, size = x.builder, abs(x)
    high, low = _long_log(size)
    product, error = _exact_product(_log_edges(size, high), y)
    result = exp(product, b.select(abs(product) < 746.0, b.fma(low, y, error), 0.0))
    is_whole, half = b.unary("trunc", y).eq(y), 0.5 * y
    result = b.select(
        is_whole & b.unary("trunc", half).ne(half) & (abs(y) >= 1), _with_sign_of(result, x), result
    )
    result = b.select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, result)
    return b.select(y.eq(0) | x.eq(1) | (size.eq(1) & abs(y).eq(math.inf)), 1.0, result)


def _unless_negative(x: Value, usual: Value, rare: Callable[[], Value]) -> Value:
    """`usual`, with `rare()` where `x` is negative: computed only if some lane is."""
    b = x.builder
    result = b.local(usual.type, initial=usual)
    with b.when(b.across("any", x < 0)):
        result.set(b.select(x < 0, rare(), usual))
    return result.value


@_scalars_by("lgamma")
def gammaln(x: Value) -> Value:
    """The log-gamma function, by Stirling's series from 7.5 on.

    Below that, the recurrence leads to a polynomial around 2.
    """
    b, large = x.builder, x >= 7.5
    nearest = b.unary("rint", x)
    t = x - nearest
    factors = b.select(nearest < 2, abs(x) * b.select(nearest < 1, 1 + x, 1.0), 1.0)
    for step in range(2, 7):
        factors = factors * b.select(nearest > step, t + step, 1.0)
    logarithm, inverse = log(b.select(large, x, factors)), 1 / x
    small = b.fma(
        t, _polynomial(t, coefficients.LOG_GAMMA), b.select(nearest < 2, -logarithm, logarithm)
    )
    series = b.fma(
        inverse, _polynomial(inverse * inverse, coefficients.STIRLING), 0.4189385332046727
    )
    usual = b.select(large, b.fma(x - 0.5, logarithm - 1, series), small)
    return _unless_negative(
        x, usual, lambda: b.select(x > -math.inf, b.apply(libc("lgamma"), x), x)
    )


def _digamma_of_positive(x: Value) -> Value:
    b = x.builder
    nearest, inverse = b.unary("rint", x), 1 / x
    t = x - nearest
    steps = b.select(nearest < 1, -1.0, b.select(nearest > 6, 1.0, 0.0)) / (
        t + b.select(nearest < 1, 1.0, 6.0)
    )
    for step in range(5, 1, -1):
        steps = steps + b.select(nearest > step, 1 / (t + step), 0.0)
    small = _polynomial(t, coefficients.DIGAMMA) + steps - b.select(nearest < 2, inverse, 0.0)
    series = b.fma(inverse, _polynomial(inverse * inverse, coefficients.DIGAMMA_TAIL), 0.5)
    return b.select(x >= 7.5, b.fma(-inverse, series, log(x)), small)


def digamma(x: Value) -> Value:
    """The digamma function, by the method of `gammaln`. Negative arguments are reflected."""
    b = x.builder
    positive = _digamma_of_positive(b.select(x < 0, 1 - x, x))

    def reflected() -> Value:
        t = x - b.unary("rint", x)
        steep = abs(t) < 0.25  # The tangent is accurate only away from its pole.
        tangent = b.apply(libc("tan"), math.pi * b.select(steep, t, _with_sign_of(0.5 - abs(t), t)))
        cotangent = b.select(steep, math.pi / tangent, math.pi * tangent)
        return b.select(t.eq(0), math.nan, positive - cotangent)

    return _unless_negative(x, positive, reflected)


@_scalars_by("erf")
def erf(x: Value) -> Value:
    b, size = x.builder, x.builder.min(6.0, abs(x))
    near = b.fma(size, _polynomial(size * size, coefficients.ERF), size)
    scaled = _polynomial(1 / (size + 2) - 0.25, coefficients.ERFC)
    return _with_sign_of(b.select(size < 1, near, b.fma(-exp(-(size * size)), scaled, 1.0)), x)
