"""The table of elementary functions: name, arity, kind, NumPy's version and the derivatives.

A derivative that is a boolean selects: the cotangent passes where it is true, and is exactly zero
elsewhere.
"""

import math
from typing import Any

import numpy as np

from tensorlib.graph.basic import Constant, Variable, constant
from tensorlib.ops.elemwise import Elemwise, row, scipy_special


def _absorbing_mul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(a == 0, a, a * b)


def _log1mexp(x: np.ndarray) -> np.ndarray:
    """Each form is accurate on its side of -log 2 (Mächler, 2012)."""
    return np.where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _pow_partials(out: Variable, x: Variable, p: Variable) -> list[Any]:
    is_number = isinstance(p, Constant) and not p.ndim
    slope = absorbing_mul(p, pow(x, constant(p.data - 1) if is_number else p - 1))  # type: ignore[attr-defined]
    if not isinstance(p, Constant):
        # An exact zero under a fitted exponent below 1 (a week without spend) has no finite slope,
        # and whatever it was computed from has none to pass on: infinity would only give NaN.
        slope = switch(eq(x, 0) & lt(p, 1), 0, slope)
    return [slope, absorbing_mul(out, log(switch(eq(x, 0), 1, x)))]


def _logaddexp_partials(out: Variable, a: Variable, b: Variable) -> list[Any]:
    gap = switch(eq(a, b) & isinf(a), 0, a - b)
    return [sigmoid(gap), sigmoid(-gap)]


def _arctan2_partials(out: Variable, y: Variable, x: Variable) -> list[Any]:
    radius = hypot(y, x)
    return [x / radius / radius, -y / radius / radius]


add = row("add", 2, "number", np.add, lambda out, a, b: [1, 1])
sub = row("sub", 2, "number", np.subtract, lambda out, a, b: [1, -1])
mul = row("mul", 2, "number", np.multiply, lambda out, a, b: [b, a])
true_div = row("true_div", 2, "ratio", np.divide, lambda out, a, b: [1 / b, -out / b])
neg = row("neg", 1, "number", np.negative, lambda out, x: [-1])
pow = row("pow", 2, "number", np.power, _pow_partials)
int_div = row("int_div", 2, "number", np.floor_divide, None)
mod = row("mod", 2, "number", np.mod, lambda out, a, b: [1, -(a // b)])
abs = row("abs", 1, "number", np.abs, lambda out, x: [sign(x)])
sign: Elemwise = row("sign", 1, "number", np.sign, None)
maximum = row("maximum", 2, "number", np.maximum, lambda out, a, b: [~(a < b), a < b])
minimum = row("minimum", 2, "number", np.minimum, lambda out, a, b: [~(a > b), a > b])
switch = row("switch", 3, "select", np.where, lambda out, c, a, b: [None, c, ~c])
# A product in which a zero on the left absorbs anything, even NaN or infinity.
absorbing_mul = row("absorbing_mul", 2, "number", _absorbing_mul, lambda out, a, b: [b, a])
# The operand as a finished float, which no back end may merge with the operation that uses it.
rounded = row("rounded", 1, "float", np.positive, lambda out, x: [1])

floor = row("floor", 1, "float", np.floor, None)
ceil = row("ceil", 1, "float", np.ceil, None)
trunc = row("trunc", 1, "float", np.trunc, None)
rint = row("rint", 1, "float", np.rint, None)

lt = row("lt", 2, "compare", np.less, None)
le = row("le", 2, "compare", np.less_equal, None)
gt = row("gt", 2, "compare", np.greater, None)
ge = row("ge", 2, "compare", np.greater_equal, None)
eq = row("eq", 2, "compare", np.equal, None)
neq = row("neq", 2, "compare", np.not_equal, None)
isnan = row("isnan", 1, "test", np.isnan, None)
isinf = row("isinf", 1, "test", np.isinf, None)

and_ = row("and_", 2, "bits", np.bitwise_and, None)
or_ = row("or_", 2, "bits", np.bitwise_or, None)
xor = row("xor", 2, "bits", np.bitwise_xor, None)
invert = row("invert", 1, "bits", np.invert, None)
left_shift = row("left_shift", 2, "bits", np.left_shift, None)
right_shift = row("right_shift", 2, "bits", np.right_shift, None)

sqrt = row("sqrt", 1, "float", np.sqrt, lambda out, x: [0.5 / out])
exp = row("exp", 1, "float", np.exp, lambda out, x: [out])
exp2 = row("exp2", 1, "float", np.exp2, lambda out, x: [out * math.log(2)])
expm1 = row("expm1", 1, "float", np.expm1, lambda out, x: [exp(x)])
log = row("log", 1, "float", np.log, lambda out, x: [1 / x])
log2 = row("log2", 1, "float", np.log2, lambda out, x: [1 / math.log(2) / x])
log10 = row("log10", 1, "float", np.log10, lambda out, x: [1 / math.log(10) / x])
log1p = row("log1p", 1, "float", np.log1p, lambda out, x: [1 / (1 + x)])
sigmoid: Elemwise = row(
    "sigmoid", 1, "float", scipy_special("expit"), lambda out, x: [out * sigmoid(-x)]
)
softplus = row("softplus", 1, "float", lambda x: np.logaddexp(0, x), lambda out, x: [sigmoid(x)])
log1mexp = row("log1mexp", 1, "float", _log1mexp, lambda out, x: [-1 / expm1(0 - x)])
logaddexp = row("logaddexp", 2, "float", np.logaddexp, _logaddexp_partials)

sin = row("sin", 1, "float", np.sin, lambda out, x: [cos(x)])
cos: Elemwise = row("cos", 1, "float", np.cos, lambda out, x: [-sin(x)])
tan = row("tan", 1, "float", np.tan, lambda out, x: [1 + out * out])
arcsin = row("arcsin", 1, "float", np.arcsin, lambda out, x: [1 / sqrt((1 - x) * (1 + x))])
arccos = row("arccos", 1, "float", np.arccos, lambda out, x: [-1 / sqrt((1 - x) * (1 + x))])
arctan = row("arctan", 1, "float", np.arctan, lambda out, x: [1 / (1 + x * x)])
arctan2 = row("arctan2", 2, "float", np.arctan2, _arctan2_partials)
hypot = row("hypot", 2, "float", np.hypot, lambda out, a, b: [a / out, b / out])
sinh = row("sinh", 1, "float", np.sinh, lambda out, x: [cosh(x)])
cosh: Elemwise = row("cosh", 1, "float", np.cosh, lambda out, x: [sinh(x)])
tanh = row("tanh", 1, "float", np.tanh, lambda out, x: [1 - out * out])
arcsinh = row("arcsinh", 1, "float", np.arcsinh, lambda out, x: [1 / hypot(x, 1)])
arccosh = row("arccosh", 1, "float", np.arccosh, lambda out, x: [1 / (sqrt(x - 1) * sqrt(x + 1))])
arctanh = row("arctanh", 1, "float", np.arctanh, lambda out, x: [1 / ((1 - x) * (1 + x))])

# Their derivatives hold exact zeros that stand for "this operand was not used".
MASKING = frozenset({switch, maximum, minimum, absorbing_mul})
