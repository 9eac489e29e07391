"""Complex arithmetic, written in real and imaginary parts.

Gradients are those of these real formulas. Results agree with NumPy's for finite operands, and have
its branch cuts; where an operand is infinite, a part may be NaN instead.
"""

import math
from collections.abc import Callable
from typing import Any

from tensorlib import dtypes
from tensorlib.graph.basic import Constant, Variable, constant
from tensorlib.ops import scalar as s
from tensorlib.ops.composite import StopGradient
from tensorlib.ops.compound import Rule, UnsupportedValueError, from_parts, parts
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import Cast, Elemwise, cast
from tensorlib.ops.indexing import Flip, Gather, Scatter, Slice, SliceUpdate, window
from tensorlib.ops.products import Convolve, MatMul
from tensorlib.ops.reduce import Cumulative, Reduce
from tensorlib.ops.scan import loop
from tensorlib.ops.shape import (
    Broadcast,
    Concat,
    Dim,
    DimShuffle,
    Reshape,
    Retype,
    concat,
    drop,
    full,
    length,
    lengths,
    move,
)

# NumPy, too, multiplies out whole powers below this, which is exact for small whole numbers.
_MAX_MULTIPLIED_POWER = 100


def _linear(op: Any, *inputs: Variable) -> Variable:
    """An op that treats the real and the imaginary parts alike, and keeps them apart."""
    split = [parts(x) for x in inputs]
    real = op(*(own[0] for own in split))
    if isinstance(op, Check) and not inputs[0].type.is_compound:
        return real
    return from_parts(real, op(*(own[-1] for own in split)))


def _bilinear(op: Any, x: Variable, y: Variable, *others: Variable) -> Variable:
    (a, b), (c, d) = parts(x), parts(y)
    return from_parts(op(a, c, *others) - op(b, d, *others), op(a, d, *others) + op(b, c, *others))


def _times_i(z: Variable, sign: int = 1) -> Variable:
    """`1j * z` or `-1j * z`, which keeps the signs of zeros."""
    a, b = parts(z)
    return from_parts(-b, a) if sign > 0 else from_parts(b, -a)


def _is_zero(z: Variable) -> Variable:
    a, b = parts(z)
    return s.eq(a, 0) & s.eq(b, 0)


def _abs(z: Variable) -> Variable:
    """As for a real number, the slope at zero is taken to be zero."""
    (a, b), is_zero = parts(z), _is_zero(z)
    return s.switch(is_zero, 0, s.hypot(s.switch(is_zero, 1, a), b))


def _sign(z: Variable) -> Variable:
    (a, b), size = parts(z), s.switch(_is_zero(z), math.inf, _abs(z))
    return from_parts(a / size, b / size)


def _divide(x: Variable, y: Variable) -> Variable:
    """The divisor is scaled first, so that its square neither overflows nor underflows."""
    (a, b), (c, d) = parts(x), parts(y)
    scale = StopGradient()(s.maximum(abs(c), abs(d)))
    u, v = c / scale, d / scale
    size = c * u + d * v
    return from_parts((a * u + b * v) / size, (b * u - a * v) / size)


def _exp(z: Variable) -> Variable:
    a, b = parts(z)
    size = s.exp(a)
    return from_parts(size * s.cos(b), s.absorbing_mul(s.sin(b), size))


def _expm1(z: Variable) -> Variable:
    a, b = parts(z)
    return from_parts(s.expm1(a) * s.cos(b) - 2 * s.sin(b / 2) ** 2, s.exp(a) * s.sin(b))


def _log(z: Variable, base: float = math.e) -> Variable:
    a, b = parts(z)
    return from_parts(s.log(s.hypot(a, b)) / math.log(base), s.arctan2(b, a) / math.log(base))


def _log1p(z: Variable) -> Variable:
    a, b = parts(z)
    near_zero = s.log1p(a * (2 + a) + b * b) / 2
    real = s.switch(abs(a) + abs(b) < 0.5, near_zero, s.log(s.hypot(1 + a, b)))
    return from_parts(real, s.arctan2(b, 1 + a))


def _sqrt(z: Variable) -> Variable:
    """The larger part of the root comes from a sum of positive terms, and the other from it."""
    a, b = parts(z)
    is_left, is_below = a < 0, (b < 0) | (1 / b < 0)
    large = s.sqrt(s.switch(is_left, -a, a) / 2 + s.hypot(a, b) / 2)
    small = b / (2 * s.switch(_is_zero(z), 1, large))
    left = [s.switch(is_below, -part, part) for part in (small, large)]
    return from_parts(s.switch(is_left, left[0], large), s.switch(is_left, left[1], small))


def _pow(z: Variable, p: Variable) -> Variable:
    if isinstance(p, Constant) and not p.ndim:
        number = complex(p.data)
        if number.real.is_integer() and not number.imag and abs(number) < _MAX_MULTIPLIED_POWER:
            return _whole_power(z, int(number.real))
    is_zero = _is_zero(z)
    at_zero = s.switch(_is_zero(p), 1, s.switch(parts(p)[0] > 0, 0, cast(math.nan, z.dtype)))
    return s.switch(is_zero, at_zero, _exp(p * _log(s.switch(is_zero, 1, z))))


def _whole_power(z: Variable, n: int) -> Variable:
    if n < 0:
        return 1 / _whole_power(z, -n)
    if n < 2:
        return s.switch(bool(n), z, 1)
    half = _whole_power(z, n // 2)
    return half * half * z if n % 2 else half * half


def _sinh(z: Variable) -> Variable:
    a, b = parts(z)
    return from_parts(s.sinh(a) * s.cos(b), s.cosh(a) * s.sin(b))


def _cosh(z: Variable) -> Variable:
    a, b = parts(z)
    return from_parts(s.cosh(a) * s.cos(b), s.sinh(a) * s.sin(b))


def _tanh(z: Variable) -> Variable:
    """The addition formula, none of whose terms overflows."""
    a, b = parts(z)
    t, u = s.tanh(a), s.tan(b)
    return from_parts(t, u) / from_parts(1, t * u)


def _roots(z: Variable) -> list[Variable]:
    """The parts of `sqrt(1 - z)` and `sqrt(1 + z)`.

    The inverse functions follow from those without cancellation (Kahan, "Branch cuts for complex
    elementary functions", 1987).
    """
    a, b = parts(z)
    return [*parts(_sqrt(from_parts(1 - a, -b))), *parts(_sqrt(from_parts(1 + a, b)))]


def _arcsin(z: Variable) -> Variable:
    a, b, c, d = _roots(z)
    return from_parts(s.arctan2(parts(z)[0], a * c - b * d), s.arcsinh(a * d - b * c))


def _arccos(z: Variable) -> Variable:
    a, b, c, d = _roots(z)
    return from_parts(2 * s.arctan2(a, c), s.arcsinh(b * c - a * d))


def _arccosh(z: Variable) -> Variable:
    x, y = parts(z)
    (a, b), (c, d) = (parts(_sqrt(from_parts(x + shift, y))) for shift in (-1, 1))
    return from_parts(s.arcsinh(a * c + b * d), 2 * s.arctan2(b, c))


def _arctanh(z: Variable) -> Variable:
    (a, b), (c, d) = parts(_log1p(z)), parts(_log1p(-z))
    return from_parts((a - c) / 2, (b - d) / 2)


def _either(op: Elemwise) -> Callable[..., Variable]:
    """A test that holds if it does for the real or for the imaginary parts."""
    return lambda *zs: s.or_(*(op(*same) for same in zip(*map(parts, zs), strict=True)))


_FUNCTIONS: dict[Elemwise, Callable[..., Variable]] = {
    s.mul: lambda x, y: _bilinear(s.mul, x, y),
    s.true_div: _divide,
    s.pow: _pow,
    s.abs: _abs,
    s.sign: _sign,
    s.sqrt: _sqrt,
    s.exp: _exp,
    s.exp2: lambda z: _exp(z * math.log(2)),
    s.expm1: _expm1,
    s.sigmoid: lambda z: 1 / (1 + _exp(-z)),
    s.log: _log,
    s.log2: lambda z: _log(z, 2),
    s.log10: lambda z: _log(z, 10),
    s.log1p: _log1p,
    s.sinh: _sinh,
    s.cosh: _cosh,
    s.tanh: _tanh,
    s.sin: lambda z: _times_i(_sinh(_times_i(z)), -1),
    s.cos: lambda z: _cosh(_times_i(z)),
    s.tan: lambda z: _times_i(_tanh(_times_i(z)), -1),
    s.arcsin: _arcsin,
    s.arccos: _arccos,
    s.arctan: lambda z: _times_i(_arctanh(_times_i(z)), -1),
    s.arcsinh: lambda z: _times_i(_arcsin(_times_i(z)), -1),
    s.arccosh: _arccosh,
    s.arctanh: _arctanh,
    s.eq: lambda x, y: ~s.neq(x, y),
    **{op: _either(op) for op in (s.neq, s.isnan, s.isinf)},
}


def _elementwise(op: Elemwise, *inputs: Variable) -> Variable | None:
    if op in (s.add, s.sub, s.neg, s.switch, s.rint):
        return _linear(op, *inputs)
    return _FUNCTIONS[op](*inputs) if op in _FUNCTIONS else None


def _cast(op: Cast, x: Variable) -> Variable:
    if op.dtype in dtypes.COMPLEX:
        if isinstance(x, Constant) and not x.ndim:
            return constant(x, dtype=op.dtype)
        real, *imag = (cast(part, dtypes.real(op.dtype)) for part in parts(x))
        return from_parts(real, imag[0] if imag else 0)
    if op.dtype == "bool":
        return ~_is_zero(x)
    raise UnsupportedValueError(
        f"{x} is complex, and as {op.dtype} it would lose its imaginary part. This operation needs "
        "real numbers: take tensor.real, tensor.imag, tensor.angle or abs first."
    )


def _running_product(z: Variable, axis: int, reverse: bool = False) -> Variable:
    rows = move(z, axis % z.ndim, 1, 0)
    ones = full(lengths(rows)[1:], 1, z.dtype)

    def step(carries: list[Variable], slices: list[Variable]) -> Any:
        product = carries[0] * slices[0]
        return [product], [product]

    _, (stack,) = loop(step, length(rows, 0), [ones], [rows], reverse)
    return move(stack, 0, 1, axis % z.ndim)


def _cumulative(op: Cumulative, z: Variable) -> Variable:
    return _linear(op, z) if op.combiner == "add" else _running_product(z, op.axis, op.reverse)


def _reduce(op: Reduce, z: Variable) -> Variable | None:
    if op.combiner != "mul":
        return _linear(op, z) if op.combiner == "add" else None
    for axis in op.axes:
        shape = lengths(z)
        count, shape[axis] = shape[axis], 1
        products = _running_product(concat([full(shape, 1, z.dtype), z], axis), axis)
        z = drop(window(products, axis, count, 1), [axis])
    return z


RULES: dict[Any, Rule] = {
    **dict.fromkeys((Broadcast, Concat, DimShuffle, Reshape, Retype, Check), _linear),
    **dict.fromkeys((Slice, SliceUpdate, Flip, Gather, Scatter), _linear),
    **dict.fromkeys((MatMul, Convolve), _bilinear),
    Dim: lambda op, z: op(parts(z)[0]),
    Elemwise: _elementwise,
    Cast: _cast,
    Reduce: _reduce,
    Cumulative: _cumulative,
}
