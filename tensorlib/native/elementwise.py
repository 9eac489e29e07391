"""Each elementwise function in the IR, with NumPy's results at the edges."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlib.native import symbols, vecmath
from tensorlib.native.ir import Value
from tensorlib.ops.elemwise import Cast, Elemwise

# Below this, doubles hold every integer, and no rounded quotient of two passes another integer.
_WHOLE_DOUBLES = 2.0**52


def _extreme(a: Value, b: Value, choose: Callable[[Value, Value], Value]) -> Value:
    """The maximum or minimum by `choose`, with NaN propagated as NumPy does."""
    return a.builder.select(a.ne(a), a, choose(a, b)) if a.type.is_float else choose(a, b)


def _sign(x: Value) -> Value:
    below = x if x.type.dtype[0] == "u" else x.builder.select(x < 0, -1, x)
    return x.builder.select(x > 0, 1, below)


def _float_remainder(x: Value, y: Value) -> Value:
    """`x` less a whole multiple of `y`, exactly, and smaller than `y`. Its sign may be either."""
    b = x.builder

    def by_library() -> Value:
        return b.apply(symbols.libc("fmod"), x, y)

    if not b.has_fma:
        return by_library()
    times = b.unary("trunc", x / y)
    is_usual = (abs(times) < _WHOLE_DOUBLES) & (abs(y) < math.inf)
    return vecmath.unless(~is_usual, b.fma(-times, y, x), by_library)


def _truncated_quotient(x: Value, y: Value) -> Value:
    """`x / y` as in C, for a divisor other than 0 and -1. Only floats have a SIMD division."""
    b, dtype = x.builder, x.type.dtype
    if x.type.lanes == y.type.lanes == 1:
        return x // y
    dividend = x.to("float64")
    is_huge = abs(dividend) >= _WHOLE_DOUBLES
    quotient = (b.select(is_huge, 0.0, dividend) / y.to("float64")).to(dtype)
    return quotient if x.type.itemsize < 8 else vecmath.unless(is_huge, quotient, lambda: x // y)


def _divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """The quotient rounded down, and a remainder with the divisor's sign."""
    b, dtype = x.builder, x.type.dtype
    if x.type.is_float:
        rest = _float_remainder(x.to("float64"), y.to("float64")).to(dtype)
        quotient, by_zero = b.unary("rint", (x - rest) / y), x / y
    else:
        # The processor traps on these two divisors.
        negates = y.eq(-1) if dtype[0] == "i" else y.ne(y)
        safe = b.select(y.eq(0) | negates, 1, y)
        quotient = _truncated_quotient(x, safe)
        rest, quotient, by_zero = x - quotient * safe, b.select(negates, -x, quotient), y
    wraps = rest.ne(0) & ((rest < 0) ^ (y < 0))
    quotient = b.select(y.eq(0), by_zero, b.select(wraps, quotient - 1, quotient))
    return quotient, b.select(wraps, rest + y, rest)


def _integer_power(x: Value, exponent: Value) -> Value:
    """Raise to an integer power by repeated squaring."""
    b, kind = x.builder, max(x.type, exponent.type)
    result, square, left = (b.local(kind, initial=start) for start in (1, x, exponent))
    with b.loop(8 * kind.itemsize):
        result.set(b.select((left.value & 1).ne(0), result.value * square.value, result.value))
        square.set(square.value * square.value)
        left.set(left.value >> 1)
        with b.when(~b.across("any", left.value.ne(0))):
            b.leave_loop()
    return result.value


def _shift(x: Value, by: Value, shift: Callable[[Value, Any], Value]) -> Value:
    """Shift bits. A count that is negative or too large shifts all of them out, as in NumPy."""
    b, top = x.builder, 8 * x.type.itemsize - 1
    fits = (by >= 0) & (by <= top)
    return b.select(fits, shift(x, b.select(fits, by, 0)), shift(shift(x, top), 1))


def _unary(name: str) -> Callable[[Value], Value]:
    return lambda x: x.builder.unary(name, x)


# These work in the operands' own dtype.
_EXACT: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "invert")},
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "and_", "or_", "xor")},
    **{name: _unary(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint")},
    "true_div": operator.truediv,
    "rounded": lambda x: x,
    "int_div": lambda a, b: _divmod(a, b)[0],
    "mod": lambda a, b: _divmod(a, b)[1],
    "eq": Value.eq,
    "neq": Value.ne,
    "sign": _sign,
    "maximum": lambda a, b: _extreme(a, b, a.builder.max),
    "minimum": lambda a, b: _extreme(a, b, a.builder.min),
    "switch": lambda flag, a, b: flag.builder.select(flag, a, b),
    "absorbing_mul": lambda a, b: a.builder.select(a.eq(0), 0, a * b),
    "isnan": lambda x: x.ne(x),
    "isinf": lambda x: abs(x).eq(math.inf),
    "left_shift": lambda x, by: _shift(x, by, operator.lshift),
    "right_shift": lambda x, by: _shift(x, by, operator.rshift),
}

# Most others work in float64: as SIMD code where `vecmath` has them, and otherwise lane by lane, by
# the C library's function or the one of the same name in `scipy.special`.
_SIMD = frozenset(
    {"exp", "expm1", "log", "log1p", "tanh", "sigmoid", "softplus", "logaddexp", "log1mexp", "pow"}
    | {"exp2", "log2", "log10", "sin", "cos", "tan", "sinh", "cosh", "gammaln", "digamma", "erf"}
    | {"arcsin", "arccos", "arctan", "arctan2", "arcsinh", "arccosh", "arctanh"}
)


def compute(op: Elemwise | Cast | str, operands: Sequence[Value]) -> Value:
    """Write the code for an elementwise op, or for the function of that name."""
    if isinstance(op, Cast):
        return _cast(operands[0], op.dtype)
    name, first = str(op), operands[0]
    if name in _EXACT:
        return _EXACT[name](*operands)
    if name == "pow" and not first.type.is_float:
        return _integer_power(*operands)
    if name in vecmath.IN_SINGLE_PRECISION and first.type.lanes > 1:
        return getattr(vecmath, name)(first)
    doubles = [x.to("float64") for x in operands]
    if name in _SIMD:
        return getattr(vecmath, name)(*doubles).to(first.type.dtype)
    if name == "hypot":
        return first.builder.apply(symbols.libc(name), *doubles).to(first.type.dtype)
    # The flag is never read, but on Windows the callee may write to its place on the stack.
    flag = first.builder.const(0, doubles[0].type)
    return first.builder.apply(symbols.special(name), *doubles, flag).to(first.type.dtype)


def cost(op: Elemwise | Cast) -> int:
    """Roughly how many instructions `compute` writes."""
    return 1 if isinstance(op, Cast) or op.name in _EXACT else 30


def _cast(x: Value, dtype: str) -> Value:
    """Convert to `dtype`. Floats saturate at an integer type's limits, and NaN becomes 0."""
    if not x.type.is_float or dtype[0] in "fb":
        return x.to(dtype)
    b, limits = x.builder, np.iinfo(dtype)
    above, below = x >= float(limits.max), x <= float(limits.min)
    inside = b.select(above | below | x.ne(x), 0, x).to(dtype)
    return b.select(above, limits.max, b.select(below, limits.min, inside))


def neutral(combiner: str, dtype: str) -> Any:
    """The value that a reduction starts from."""
    if combiner not in ("maximum", "minimum"):
        return int(combiner in ("mul", "and_"))
    low, high = (
        (-math.inf, math.inf) if dtype[0] == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return low if combiner == "maximum" else high
