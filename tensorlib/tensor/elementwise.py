"""Functions of each element: arithmetic, comparisons, logic and rounding."""

import functools
import math
from typing import Any

import numpy as np

from tensorlib import dtypes
from tensorlib.graph.basic import Constant, Variable, as_variable
from tensorlib.ops import scalar
from tensorlib.ops.compound import from_parts, parts
from tensorlib.ops.control import Check, verbatim
from tensorlib.ops.elemwise import Elemwise, cast, common_dtype
from tensorlib.ops.scalar import (
    abs,
    and_,
    arccos,
    arccosh,
    arcsin,
    arcsinh,
    arctan,
    arctan2,
    arctanh,
    ceil,
    cos,
    cosh,
    eq,
    exp,
    exp2,
    expm1,
    floor,
    ge,
    gt,
    hypot,
    int_div,
    invert,
    isinf,
    isnan,
    le,
    left_shift,
    log,
    log1mexp,
    log1p,
    log2,
    log10,
    lt,
    maximum,
    minimum,
    mod,
    neg,
    neq,
    or_,
    right_shift,
    sigmoid,
    sign,
    sin,
    sinh,
    softplus,
    sqrt,
    sub,
    switch,
    tan,
    tanh,
    true_div,
    trunc,
    xor,
)  # fmt: skip
from tensorlib.tensor.arguments import as_operand, check_option
from tensorlib.tensor.indexing import nonzero

__all__ = [
    "abs", "absolute", "add", "and_", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2",
    "arctanh", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "cast", "ceil",
    "ceil_intdiv", "clip", "cos", "cosh", "deg2rad", "divmod", "eq", "equal", "exp", "exp2",
    "expm1", "floor", "floor_div", "ge", "greater", "greater_equal", "gt", "hypot", "int_div",
    "invert", "iround", "isclose", "isfinite", "isinf", "isnan", "isneginf", "isposinf", "largest",
    "le", "left_shift", "less", "less_equal", "log", "log1mexp", "log1p", "log1pexp", "log2",
    "log10", "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor", "lt",
    "maximum", "minimum", "mod", "mul", "nan_to_num", "neg", "neq", "not_equal", "or_", "pow",
    "power", "rad2deg", "reciprocal", "right_shift", "round", "round_half_away_from_zero",
    "round_half_to_even", "sgn", "sigmoid", "sign", "sin", "sinh", "smallest", "softplus", "sqr",
    "sqrt", "square", "sub", "switch", "tan", "tanh", "true_div", "trunc", "where", "xor",
]  # fmt: skip


def _fold(function: Elemwise, operands: tuple[Any, ...], name: str | None = None) -> Variable:
    if len(operands) == 2:
        return function(*operands, name=name)
    if not operands:
        raise TypeError(f"{function} needs at least one argument.")
    values = [*map(as_operand, operands)]
    dtype = common_dtype(values)
    *rest, last = (cast(x, dtype) for x in values)
    return function(functools.reduce(function, rest), last, name=name) if rest else last


def add(*terms: Any, name: str | None = None) -> Variable:
    """The sum of any number of terms."""
    return _fold(scalar.add, terms, name)


def mul(*factors: Any, name: str | None = None) -> Variable:
    """The product of any number of factors."""
    return _fold(scalar.mul, factors, name)


def logaddexp(*xs: Any) -> Variable:
    """`log(exp(a) + exp(b) + ...)` without overflow."""
    return _fold(scalar.logaddexp, xs)


def largest(*args: Any) -> Variable:
    """The `maximum` of any number of arguments."""
    return _fold(maximum, args)


def smallest(*args: Any) -> Variable:
    """The `minimum` of any number of arguments."""
    return _fold(minimum, args)


def pow(x: Any, y: Any, name: str | None = None) -> Variable:
    """`x ** y`. As in NumPy, an integer cannot have a negative integer exponent."""
    x, y = as_operand(x), as_operand(y)
    if common_dtype([x, y]) in dtypes.INTEGERS:
        exponent = as_variable(y)
        message = "The integer {x} cannot be raised to the negative power {y}: cast it to a float."
        if isinstance(exponent, Constant):
            if (exponent.data < 0).any():
                raise ValueError(message.format(x=x, y=exponent))
        elif exponent.dtype.startswith("int"):
            y = Check(ValueError, message.format(x=verbatim(x), y="{}"))(y, y >= 0, y)
    return scalar.pow(x, y, name=name)


def square(x: Any) -> Variable:
    """`x * x`."""
    x = as_variable(x)
    return scalar.pow(x, 2) if x.dtype in dtypes.FLOATS else x * x


def reciprocal(x: Any) -> Variable:
    """`1 / x`."""
    x = as_variable(x)
    return 1 / cast(x, dtypes.floating(x.dtype))


def divmod(x: Any, y: Any) -> tuple[Variable, Variable]:
    """`x // y` and `x % y`."""
    return int_div(x, y), mod(x, y)


def ceil_intdiv(a: Any, b: Any) -> Variable:
    """`a / b` rounded up, exactly."""
    return int_div(a, b) + neq(mod(a, b), 0)


def deg2rad(a: Any) -> Variable:
    """Degrees as radians."""
    return mul(a, math.pi / 180)


def rad2deg(a: Any) -> Variable:
    """Radians as degrees."""
    return mul(a, 180 / math.pi)


def logical_and(a: Any, b: Any) -> Variable:
    """Whether both are non-zero."""
    return cast(a, "bool") & cast(b, "bool")


def logical_or(a: Any, b: Any) -> Variable:
    """Whether either is non-zero."""
    return cast(a, "bool") | cast(b, "bool")


def logical_xor(a: Any, b: Any) -> Variable:
    """Whether exactly one is non-zero."""
    return cast(a, "bool") ^ cast(b, "bool")


def logical_not(a: Any) -> Variable:
    """Whether `a` is zero."""
    return ~cast(a, "bool")


def where(cond: Any, ift: Any = None, iff: Any = None) -> Any:
    """`switch(cond, ift, iff)` or, given the condition alone, `nonzero(cond)`."""
    if (ift is None) != (iff is None):
        raise ValueError(f"where needs both branches for the condition {cond}, or neither.")
    return nonzero(cond) if ift is None else switch(cond, ift, iff)


def clip(x: Any, min: Any = None, max: Any = None) -> Variable:
    """`x` limited to an interval. At a bound, the gradient goes to `x`."""
    x = x if min is None else maximum(x, min)
    return as_variable(x) if max is None else minimum(x, max)


def isfinite(a: Any) -> Variable:
    """Whether `a` is neither infinite nor NaN."""
    return ~(isinf(a) | isnan(a))


def isposinf(x: Any) -> Variable:
    """Whether `x` is plus infinity."""
    return eq(x, math.inf)


def isneginf(x: Any) -> Variable:
    """Whether `x` is minus infinity."""
    return eq(x, -math.inf)


def isclose(
    a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Variable:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close to itself alone."""
    a, b = as_operand(a), as_operand(b)
    dtype = common_dtype([a, b])
    a, b = (cast(x, dtype if dtype in dtypes.INEXACT else "float64") for x in (a, b))
    close = ((abs(a - b) <= atol + rtol * abs(b)) & ~isinf(b)) | eq(a, b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def nan_to_num(x: Any, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Variable:
    """`x` with NaN and infinities replaced, the latter by default by the largest floats."""
    x = as_variable(x)
    if x.dtype in dtypes.COMPLEX:
        return from_parts(*(nan_to_num(part, nan, posinf, neginf) for part in parts(x)))
    if x.dtype not in dtypes.FLOATS:
        return x
    limit = float(np.finfo(x.dtype).max)
    result = switch(isnan(x), nan, x)
    result = switch(isposinf(x), limit if posinf is None else posinf, result)
    return cast(switch(isneginf(x), -limit if neginf is None else neginf, result), x.dtype)


def round_half_to_even(a: Any) -> Variable:
    """The nearest whole number; of two, the even one."""
    a = as_variable(a)
    return scalar.rint(a) if a.dtype in dtypes.INEXACT else a


def round_half_away_from_zero(a: Any) -> Variable:
    """The nearest whole number; of two, the one further from zero."""
    a = as_variable(a)
    if a.dtype not in dtypes.INEXACT:
        return a
    whole = trunc(a)
    return switch(abs(a - whole) >= 0.5, whole + sign(a), whole)


def round(a: Any, mode: str | None = None) -> Variable:
    """The nearest whole number. `mode` is "half_to_even", the default, or "half_away_from_zero"."""
    check_option("round", "mode", mode, [None, "half_to_even", "half_away_from_zero"])
    return round_half_away_from_zero(a) if mode == "half_away_from_zero" else round_half_to_even(a)


def iround(a: Any, mode: str | None = None) -> Variable:
    """`round`, as int64."""
    return cast(round(a, mode), "int64")


bitwise_and, bitwise_or, bitwise_xor, bitwise_not = and_, or_, xor, invert
equal, not_equal, less, less_equal, greater, greater_equal = eq, neq, lt, le, gt, ge
absolute, floor_div, log1pexp, power, sgn, sqr = abs, int_div, softplus, pow, sign, square
