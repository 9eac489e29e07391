"""Rules for PyTensor's scalar ops, alone and applied to each element."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorlib import dtypes
from tensorlib import tensor as pt
from tensorlib.bridge.inner import batched
from tensorlib.bridge.tensors import extents
from tensorlib.bridge.translate import Site, inline, look_up, rule
from tensorlib.graph.basic import Constant, Variable, constant
from tensorlib.ops.elemwise import Cast, cast
from tensorlib.ops.scan import loop
from tensorlib.ops.shape import Broadcast, DimShuffle, broadcast, expand, shuffle
from tensorlib.ops.special.formula import polynomial


def _rounding(function: Callable[[Variable], Variable]) -> Callable[[Variable], Variable]:
    return lambda x: function(x) if x.dtype in dtypes.INEXACT else x


def _chained(function: Callable[..., Variable]) -> Callable[..., Variable]:
    return lambda *xs: functools.reduce(function, xs)


# tensorlib's functions for these have their names, in lower case.
_SAME_NAME = """
    Angle Complex Conj Imag Real
    Abs Add ArcCos ArcCosh ArcSin ArcSinh ArcTan ArcTan2 ArcTanh BetaInc BetaIncInv Cos Cosh EQ Erf
    Erfc Erfcinv Erfcx Erfinv Exp Exp2 Expm1 Gamma GammaInc GammaIncC GammaIncCInv GammaIncInv
    GammaLn GE GT Hyp2F1 I0 I0e I1 I1e Invert IsInf IsNan Ive J0 J1 Jv Kve LE Log Log10 Log1mexp
    Log1p Log2 LT Mod Mul Neg NEQ Owens_t PolyGamma Pow Psi Reciprocal Sigmoid Sign Sin Sinh
    Softplus Sqr Sqrt Sub Switch Tan Tanh
"""

FUNCTIONS: dict[str, Callable[..., Variable]] = {
    **{name: getattr(pt, name.lower()) for name in _SAME_NAME.split()},
    **dict.fromkeys(["Cast", "Identity"], lambda x: x),
    "ComplexFromPolar": pt.complex_from_polar,
    "AND": _chained(pt.and_),
    "OR": _chained(pt.or_),
    "XOR": _chained(pt.xor),
    "Maximum": _chained(pt.maximum),
    "Minimum": _chained(pt.minimum),
    "Ceil": _rounding(pt.ceil),
    "Floor": _rounding(pt.floor),
    "Trunc": _rounding(pt.trunc),
    "RoundHalfToEven": _rounding(pt.round_half_to_even),
    "RoundHalfAwayFromZero": _rounding(pt.round_half_away_from_zero),
    "Clip": lambda x, low, high: pt.switch(x < low, low, pt.switch(x > high, high, x)),
    "IntDiv": pt.int_div,
    "MulWithoutZeros": lambda a, b: pt.switch(pt.eq(a, 0), b, pt.switch(pt.eq(b, 0), a, a * b)),
    "NdtriExp": pt.ndtri_exp,
    "TriGamma": pt.tri_gamma,
    "TrueDiv": pt.true_div,
}


def _unpadded(x: Variable) -> Variable:
    """`x` without the leading axes that PyTensor adds for broadcasting, and we do not need."""
    if isinstance(x, Constant) and x.data.size == 1:
        return constant(x.data.reshape(()))
    if not isinstance(x.op, DimShuffle):
        return x
    order = list(x.op.sources(x.args[0].ndim))
    while order and order[0] is None:
        del order[0]
    return shuffle(x.args[0], order) if len(order) < x.ndim else x


def _as(x: Variable, dtype: str) -> Variable:
    """Rewrites recognise a number more surely than its cast."""
    if isinstance(x, Constant) and not x.ndim:
        return constant(Cast(dtype).evaluate(x.data))
    return cast(x, dtype)


def _second(model: Variable, x: Variable) -> Variable:
    """The model's lengths are all that is read of it."""
    pairs = itertools.zip_longest(extents(model)[::-1], extents(x)[::-1], fillvalue=1)
    return broadcast(_unpadded(x), [own if n == 1 else n for n, own in pairs][::-1])


def _once(function: Callable[..., Variable], operands: Sequence[Variable]) -> Variable:
    """`function(*operands)`, computed, and so differentiated, once for elements that repeat.

    PyMC repeats a bound for each observation, and then takes a costly function of it.
    """
    repeated = [x for x in operands if isinstance(x.op, Broadcast)]
    # Lengths that may differ have to meet in one op, which checks them.
    if repeated and all(extents(x) == extents(repeated[0]) for x in repeated):
        result = function(*(x.args[0] if x in repeated else x for x in operands))
        whole = _second(repeated[0], result)
        if whole.broadcastable.count(False) > result.broadcastable.count(False):
            return whole
    return function(*operands)


@rule("ScalarOp", "Elemwise")
def _elementwise(site: Site, *inputs: Variable) -> Any:
    op = getattr(site.op, "scalar_op", site.op)
    if type(op).__name__ == "Second":
        return _second(*inputs)
    if hasattr(op, "fgraph"):
        run = _scalar_loop if hasattr(op, "is_while") else lambda op, xs: inline(op.fgraph, xs)
        return batched(functools.partial(run, op), inputs, [0] * len(inputs))
    if (function := look_up(FUNCTIONS, op)) is None:
        return NotImplemented
    # PyTensor computes in the dtype of the result, but for conditions and comparisons.
    # Nor does it for functions between complex and real numbers.
    is_mixed = function in (pt.complex, pt.complex_from_polar) or (
        site.dtype not in dtypes.COMPLEX and inputs[-1].dtype in dtypes.COMPLEX
    )
    kept = len(inputs) if site.dtype == "bool" or is_mixed else function is pt.switch

    def compute(*operands: Variable) -> Variable:
        given = function(*operands[:kept], *(_as(x, site.dtype) for x in operands[kept:]))
        return cast(given, site.dtype)

    result = _once(compute, list(map(_unpadded, inputs)))
    return expand(result, range(inputs[0].ndim - result.ndim))


def _scalar_loop(op: Any, inputs: list[Variable]) -> list[Variable]:
    """A loop that may stop early carries its flag too, which is its last output."""
    steps, *operands = inputs
    count = len(op.fgraph.outputs) - (1 if op.is_while else 0)

    def step(carries: list[Variable], _: list[Variable]) -> Any:
        results = inline(op.fgraph, [*carries[:count], *operands[count:]])
        return results, results[count:]

    starts = [*operands[:count], *([constant(False)] if op.is_while else [])]
    return loop(step, cast(steps, "int64"), starts, stops=op.is_while)[0]


@rule("SplineWrapper")
def _spline(site: Site, x: Variable) -> Any:
    """The density of PyMC's `Interpolated`, or its slope: a polynomial from each knot on."""
    spline, knots = site.op.spline, site.op.spline.get_knots()
    if spline.ext != 1:  # SciPy's code for a spline that is zero beyond its knots.
        return NotImplemented
    at = pt.searchsorted(knots[1:-1], x, "right")
    orders = range(len(spline.get_coeffs()) - len(knots) + 2)
    terms: Any = [constant(spline(knots[:-1], n) / math.factorial(n))[at] for n in orders]
    inside = polynomial(x - constant(knots)[at], terms)
    return pt.switch((x < knots[0]) | (x > knots[-1]), 0, inside)


@rule("LogAddExp", "XLogY", "XLog1PY")
def _stable_formula(site: Site, *inputs: Variable) -> Variable:
    function = getattr(pt, type(site.op).__name__.lower())
    return function(*(_as(x, site.dtype) for x in inputs))
