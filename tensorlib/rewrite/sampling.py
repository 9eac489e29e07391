"""Rewrites for a log-density and its gradient alone.

A sampler rejects any point where either is not finite, so these may exchange one non-finite
result for another, which the rules for ordinary functions may not. They may also round otherwise,
but only where `rounding.py` finds that nothing magnifies the difference. A reciprocal or a partial
product can overflow where the formula as written does not, but only past scales of about 1e150.
"""

from tensorlib.graph.basic import Call, Variable
from tensorlib.ops import scalar as s
from tensorlib.ops.elemwise import cast
from tensorlib.ops.reduce import Reduce
from tensorlib.ops.shape import DimShuffle, broadcast, dims
from tensorlib.rewrite.rules import Context, RuleSet, number, rule


@rule(s.sqrt, s.pow)
def flat_at_zero(out: Variable, x: Variable, *exponent: Variable) -> Variable | None:
    """Give a root a slope of zero at zero, where the chain rule would make NaN of an infinite one.

    A sampler meets an exact zero only where no parameter can move it, as with the distance from a
    point to itself, so the true contribution to the gradient is zero.
    """
    power = number(exponent[0]) if exponent else 0.5
    match x:
        case Call(s.switch, (Call(s.eq, (tested, zero)), _, kept)) if tested is kept:
            if number(zero) == 0:
                return None
    return out.op(s.switch(s.eq(x, 0), 0, x), *exponent) if power and 0 < power < 1 else None


def _may_regroup(out: Variable, context: Context) -> bool:
    """Whether the factors or terms of `out` may be combined in another order.

    In single precision a reciprocal or a partial product overflows at sizes that real data reach.
    """
    return out.dtype == "float64" and not context.exact


def _scaled(x: Variable) -> tuple[Variable | None, Variable]:
    """A tensor as a scalar factor, if it has one, and the rest."""
    match x:
        case Call(s.mul, (a, b)) if (a.ndim == 0) != (b.ndim == 0):
            return (a, b) if b.ndim else (b, a)
        case Call(s.neg, (y,)) if y.ndim:
            return cast(-1, x.dtype), y
    return None, x


@rule(s.mul, s.absorbing_mul)
def gather_scalar_factors(
    out: Variable, a: Variable, b: Variable, *, context: Context
) -> Variable | None:
    """Move scalar factors outwards, where the many that the chain rule makes become one."""
    (first, x), (second, y) = _scaled(a), _scaled(b)
    if out.op == s.absorbing_mul:  # A factor that may be zero or NaN has to stay where it is.
        first, x = (first, x) if first is not None and number(first) else (None, a)
        second, y = (second, y) if second is not None and number(second) else (None, b)
    factors = [factor for factor in (first, second) if factor is not None]
    if not factors or not _may_regroup(out, context):
        return None
    factor = factors[0] if len(factors) == 1 else factors[0] * factors[1]
    if out.op == s.mul and not (x.ndim and y.ndim):
        return (factor * x) * y if y.ndim else (factor * y) * x
    return factor * out.op(x, y)


@rule(s.neg, DimShuffle, Reduce)
def scale_afterwards(out: Variable, x: Variable, *, context: Context) -> Variable | None:
    """Move a scalar factor outside a sum, a negation or a transpose, so that it is applied once."""
    factor, rest = _scaled(x)
    if factor is None or not _may_regroup(out, context):
        return None
    if isinstance(out.op, Reduce) and out.op.combiner != "add":
        return None
    return -factor * rest if out.op == s.neg else factor * out.op(rest)


@rule(s.true_div)
def multiply_by_reciprocal(
    out: Variable, a: Variable, b: Variable, *, context: Context
) -> Variable | None:
    """Multiply by a reciprocal, which is quicker than dividing and which the gradient needs too."""
    if context.is_data(b) or number(a) == 1 or not out.ndim or not _may_regroup(out, context):
        return None
    return a * (1 / b)


@rule(Reduce)
def sum_terms_apart(out: Variable, x: Variable, *, context: Context) -> Variable | None:
    """Take a scalar that is added to every term out of the sum, unless it may cancel data."""
    if out.op.combiner != "add" or x.op not in (s.add, s.sub) or not _may_regroup(out, context):
        return None
    tensors = [term for term in x.args if term.ndim]
    if len(tensors) == 2 or any(map(context.is_data, tensors)):
        return None
    return x.op(*(out.op(broadcast(term, dims(x))) for term in x.args))


BEFORE_GRADIENT = RuleSet(flat_at_zero)
AFTER_GRADIENT = RuleSet(
    multiply_by_reciprocal, gather_scalar_factors, scale_afterwards, sum_terms_apart
)
