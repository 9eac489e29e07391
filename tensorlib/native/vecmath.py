"""Transcendental functions of float64 values in the IR, branch-free so that loops stay SIMD.

Each is within 4 ulp over its whole domain (absolutely so, near a zero), and right for NaN,
infinities and subnormals. Functions of one argument share their steps, since the builder merges
equal instructions: a sigmoid beside a softplus costs no second exponential. A single value is
cheaper to hand to the C library. The functions in `IN_SINGLE_PRECISION` take float32 lanes too.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorlib.native import coefficients
from tensorlib.native.ir import Value
from tensorlib.native.symbols import libc

# The first part of log 2 ends in zero bits, so its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_SQRT_HALF_BITS, _ONE_BITS = 0x3FE6A09E667F3BCD, 0x3FF0000000000000
# Pi / 2 in parts of 33 bits, whose products with an integer below `_MAX_ANGLE` are exact.
_HALF_PI = 1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32
_MAX_ANGLE = 2.0**20

IN_SINGLE_PRECISION = frozenset({"exp", "expm1", "tanh", "sigmoid"})

MathFunction = Callable[..., Value]


class _Format(NamedTuple):
    """A float's bits, and the constants of the exponential at its precision."""

    integer: str
    sign_bit: int
    fraction_bits: int
    # Adding this leaves the nearest integer, with twice the exponent's bias, in the lowest bits.
    shift: float
    # Beyond these, the exponential is zero or infinite.
    limits: tuple[float, float]
    ln2: tuple[float, float]
    terms: Sequence[float]


_FORMATS = {
    "float64": _Format(
        "uint64",
        1 << 63,
        52,
        1.5 * 2**52 + 2046,
        (-746, 711),
        (_LN2_HIGH, _LN2_LOW),
        coefficients.EXP,
    ),
    "float32": _Format(
        "uint32",
        1 << 31,
        23,
        1.5 * 2**23 + 254,
        (-105, 90),
        (355 / 512, math.log(2) - 355 / 512),
        coefficients.EXP[:6],
    ),
}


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


def _sign_bit(x: Value) -> Value:
    kind = _FORMATS[x.type.dtype]
    return x.bits_as(kind.integer) & kind.sign_bit


def _with_sign_of(magnitude: Value, x: Value) -> Value:
    sign = _sign_bit(x)
    return (magnitude.bits_as(sign.type.dtype) | sign).bits_as(x.type.dtype)


def _odd_polynomial(x: Value, square: Value, terms: Sequence[float]) -> Value:
    """`x`, plus its cube times a polynomial in its `square`."""
    return x.builder.fma(x * square, _polynomial(square, terms), x)


def _times_sign_of(value: Value, x: Value) -> Value:
    return (value.bits_as("uint64") ^ _sign_bit(x)).bits_as("float64")


def unless(is_rare: Value, usual: Value, rare: Callable[[], Value]) -> Value:
    """`usual`, with `rare()` where `is_rare` holds: computed only if it does in some lane."""
    b = usual.builder
    result = b.local(usual.type, initial=usual)
    with b.when(b.across("any", is_rare)):
        result.set(b.select(is_rare, rare(), usual))
    return result.value


def _scaled_exp(r: Value, shifted: Value) -> tuple[Value, Value, Value]:
    """`exp(r) * 2**k` as `(1 + rest) * a * b`, for a small `r` and `k` plus the shift."""
    kind = _FORMATS[dtype := r.type.dtype]
    both = shifted.bits_as(kind.integer)
    half = both >> 1
    first, second = ((bits << kind.fraction_bits).bits_as(dtype) for bits in (half, both - half))
    return r.builder.fma(r * r, _polynomial(r, kind.terms), r), first, second


def _exp_parts(x: Value, low: Value | None = None) -> tuple[Value, Value, Value]:
    """Split `exp(x + low)` as `(1 + rest) * a * b`. Two powers of two let it be subnormal."""
    b, kind = x.builder, _FORMATS[x.type.dtype]
    may_be_positive = not (x.op == "neg" and x.args[0].op == "abs")
    x = b.max(kind.limits[0], b.min(kind.limits[1], x) if may_be_positive else x)
    shifted = b.fma(x, 1 / math.log(2), kind.shift)
    k = shifted - kind.shift
    r = b.fma(k, -kind.ln2[1], b.fma(k, -kind.ln2[0], x))
    return _scaled_exp(r if low is None else r + low, shifted)


@_scalars_by("exp")
def exp(x: Value, low: Value | None = None) -> Value:
    rest, first, second = _exp_parts(x, low)
    return x.builder.fma(rest, first, first) * second


@_scalars_by("exp2")
def exp2(x: Value) -> Value:
    b, shift = x.builder, _FORMATS["float64"].shift
    x = b.max(-1076.0, b.min(1025.0, x))
    shifted = x + shift
    rest, first, second = _scaled_exp((x - (shifted - shift)) * math.log(2), shifted)
    return b.fma(rest, first, first) * second


@_scalars_by("expm1")
def expm1(x: Value) -> Value:
    rest, first, second = _exp_parts(x)
    scale = first * second
    return x.builder.select(x > 40.0, exp(x), x.builder.fma(rest, scale, scale - 1))


@_scalars_by("tanh")
def tanh(x: Value) -> Value:
    shrunk = expm1(-abs(x + x))
    return _with_sign_of(abs(shrunk) / (shrunk + 2), x)


def _half_exp(x: Value) -> Value:
    """`exp(x) / 2`, which is finite a little longer than `exp(x)`."""
    rest, first, second = _exp_parts(x)
    return x.builder.fma(rest, first, first) * (second * 0.5)


@_scalars_by("sinh")
def sinh(x: Value) -> Value:
    size = abs(x)
    half, near = _half_exp(size), _odd_polynomial(size, size * size, coefficients.SINH)
    return _with_sign_of(x.builder.select(size < 1, near, half - 0.25 / half), x)


@_scalars_by("cosh")
def cosh(x: Value) -> Value:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def _log_parts(x: Value) -> tuple[Value, Value]:
    """Split a positive `x` as `(1 + f) * 2**k`, with `1 + f` between the roots of 1/2 and of 2."""
    b, tiny = x.builder, x < 2.0**-1022
    bits = b.select(tiny, x * 2.0**54, x).bits_as("uint64") + (_ONE_BITS - _SQRT_HALF_BITS)
    f = ((bits & (2**52 - 1)) + _SQRT_HALF_BITS).bits_as("float64") - 1
    biased = ((bits >> 52) | 0x4330000000000000).bits_as("float64")
    return f, biased - b.select(tiny, 2.0**52 + 1023 + 54, 2.0**52 + 1023)


def _log_series(f: Value) -> tuple[Value, Value]:
    """Two numbers whose product is `log(1 + f) - f`, for the `f` that `_log_parts` gives.

    `log(1 + f)` is `2 atanh(s)` for `s = f / (2 + f)`, and `2 s` is `f - s f`.
    """
    s = f / (2 + f)
    z = s * s
    return s, f.builder.fma(z, _polynomial(z, coefficients.LOG), -f)


def _log_kernel(f: Value, k: Value) -> Value:
    """`log((1 + f) * 2**k)`, for the parts that `_log_parts` gives."""
    return f.builder.fma(k, math.log(2), f.builder.fma(*_log_series(f), f))


def _log_edges(x: Value, inside: Value) -> Value:
    """The logarithm of `x`: `inside` where `x` is positive and finite, and the edge cases else."""
    b = x.builder
    not_positive = b.select(x.eq(0), -math.inf, math.nan)
    return b.select(x > 0, b.select(x < math.inf, inside, x), not_positive)


@_scalars_by("log")
def log(x: Value) -> Value:
    return _log_edges(x, _log_kernel(*_log_parts(x)))


@_scalars_by("log2")
def log2(x: Value) -> Value:
    b, (f, k) = x.builder, _log_parts(x)
    return _log_edges(x, b.fma(b.fma(*_log_series(f), f), 1 / math.log(2), k))


@_scalars_by("log10")
def log10(x: Value) -> Value:
    """The logarithm to base 10, with enough spare bits to be exact at the powers of ten."""
    b, (f, k) = x.builder, _log_parts(x)
    per_nat, per_bit, per_bit_low = 0.4342944819032518, 0.30102999566361177, 3.694239077158931e-13
    product, product_low = _exact_product(f, b.coerce(per_nat, f.type))
    total, total_low = _exact_sum(k * per_bit, product)  # That product is exact, with 40 bits.
    s, correction = _log_series(f)
    rest = b.fma(s * correction, per_nat, b.fma(k, per_bit_low, product_low + total_low))
    return _log_edges(x, total + rest)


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


def _inverse_hyperbolic(x: Value, excess: Value) -> Value:
    """`log(1 + excess)`; or `log(2 x)` where that is as good, since `excess` may overflow."""
    b, large = x.builder, x > 2.0**28
    return log1p(b.select(large, x - 1, excess)) + b.select(large, math.log(2), 0.0)


@_scalars_by("asinh")
def arcsinh(x: Value) -> Value:
    size, square = abs(x), x * x
    excess = size + square / (1 + x.builder.unary("sqrt", 1 + square))
    return _with_sign_of(_inverse_hyperbolic(size, excess), x)


@_scalars_by("acosh")
def arccosh(x: Value) -> Value:
    b, t = x.builder, x - 1
    return b.select(x < 1, math.nan, _inverse_hyperbolic(x, t + b.unary("sqrt", t * (x + 1))))


@_scalars_by("atanh")
def arctanh(x: Value) -> Value:
    size = abs(x)
    return _with_sign_of(0.5 * log1p((size + size) / (1 - size)), x)


def _quarter_turns(size: Value) -> tuple[Value, Value, Value]:
    """For `size = k pi / 2 + r`, an integer that ends in the bits of `k`, `sin(r)` and `cos(r)`."""
    b, shift = size.builder, 1.5 * 2**52
    shifted = b.fma(size, 2 / math.pi, shift)
    r = functools.reduce(lambda rest, part: b.fma(shifted - shift, -part, rest), _HALF_PI, size)
    z = r * r
    cosine = b.fma(z, _polynomial(z, coefficients.COS), 1.0)
    return shifted.bits_as("uint64"), _odd_polynomial(r, z, coefficients.SIN), cosine


def _turned_sine(turns: Value, sine: Value, cosine: Value) -> Value:
    """The sine of an angle plus some quarter turns."""
    chosen = sine.builder.select((turns & 1).eq(0), sine, cosine)
    return _times_sign_of(chosen, (turns << 62).bits_as("float64"))


def _unless_large(name: str, x: Value, usual: Value) -> Value:
    """`usual`, or the C library's function `name` for an angle that needs more bits of pi."""
    return unless(abs(x) > _MAX_ANGLE, usual, lambda: x.builder.apply(libc(name), x))


@_scalars_by("sin")
def sin(x: Value) -> Value:
    return _unless_large("sin", x, _times_sign_of(_turned_sine(*_quarter_turns(abs(x))), x))


@_scalars_by("cos")
def cos(x: Value) -> Value:
    turns, sine, cosine = _quarter_turns(abs(x))
    return _unless_large("cos", x, _turned_sine(turns + 1, sine, cosine))


@_scalars_by("tan")
def tan(x: Value) -> Value:
    b, (turns, sine, cosine) = x.builder, _quarter_turns(abs(x))
    even = (turns & 1).eq(0)
    ratio = b.select(even, sine, -cosine) / b.select(even, cosine, sine)
    return _unless_large("tan", x, _times_sign_of(ratio, x))


def _first_quadrant(is_steep: Value, slope: Value) -> Value:
    """The angle of a `slope` from 0 to 1, measured from the other axis where it `is_steep`."""
    angle = _odd_polynomial(slope, slope * slope, coefficients.ARCTAN)
    return slope.builder.select(is_steep, math.pi / 2 - angle, angle)


@_scalars_by("atan")
def arctan(x: Value) -> Value:
    size = abs(x)
    return _with_sign_of(_first_quadrant(size > 1, x.builder.min(1 / size, size)), x)


@_scalars_by("atan2")
def arctan2(y: Value, x: Value) -> Value:
    b, rise, run = x.builder, abs(y), abs(x)
    is_steep = rise > run
    slope = b.select(is_steep, run, rise) / b.select(is_steep, rise, run)
    # Two zeros, or two infinities, have no quotient.
    slope = b.select(rise.eq(run), b.select(run.eq(0), 0.0, 1.0), slope)
    angle = _first_quadrant(is_steep, slope)
    return _times_sign_of(b.select(x.bits_as("int64") < 0, math.pi - angle, angle), y)


def _reduced_arcsin(size: Value) -> Value:
    """`arcsin(size)` up to 1/2, and beyond that `arccos(size) / 2`."""
    b, is_near = size.builder, size <= 0.5
    square = b.select(is_near, size * size, b.fma(size, -0.5, 0.5))
    root = b.select(is_near, size, b.unary("sqrt", square))
    return _odd_polynomial(root, square, coefficients.ARCSIN)


@_scalars_by("asin")
def arcsin(x: Value) -> Value:
    b, angle = x.builder, _reduced_arcsin(abs(x))
    return _with_sign_of(b.select(abs(x) <= 0.5, angle, b.fma(angle, -2.0, math.pi / 2)), x)


@_scalars_by("acos")
def arccos(x: Value) -> Value:
    b, angle = x.builder, _with_sign_of(_reduced_arcsin(abs(x)), x)
    far = b.fma(angle, 2.0, b.select(x < 0, math.pi, 0.0))
    return b.select(abs(x) <= 0.5, math.pi / 2 - angle, far)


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
    return unless(x < 0, usual, lambda: b.select(x > -math.inf, b.apply(libc("lgamma"), x), x))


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

    return unless(x < 0, positive, reflected)


@_scalars_by("erf")
def erf(x: Value) -> Value:
    b, size = x.builder, x.builder.min(6.0, abs(x))
    near = b.fma(size, _polynomial(size * size, coefficients.ERF), size)
    scaled = _polynomial(1 / (size + 2) - 0.25, coefficients.ERFC)
    return _with_sign_of(b.select(size < 1, near, b.fma(-exp(-(size * size)), scaled, 1.0)), x)
