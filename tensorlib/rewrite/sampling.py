"""Rewrites for a log-density and its gradient alone.

A sampler rejects any point where either is not finite, so these may exchange one non-finite
result for another, which the rules for ordinary functions may not.
"""

from tensorlib.graph.basic import Call, Variable
from tensorlib.ops import scalar as s
from tensorlib.rewrite.rules import RuleSet, number, rule


@rule(s.sqrt, s.pow)
def flat_at_zero(out: Variable, x: Variable, *exponent: Variable) -> Variable | None:
    """A root's slope at zero is infinite, and the chain rule makes NaN of it.

    A sampler meets an exact zero only where no parameter can move it, as with the distance from a
    point to itself, so the true contribution to the gradient is zero.
    """
    power = number(exponent[0]) if exponent else 0.5
    match x:
        case Call(s.switch, (Call(s.eq), _, _)):
            return None
    return out.op(s.switch(s.eq(x, 0), 0, x), *exponent) if power and 0 < power < 1 else None


BEFORE_GRADIENT = RuleSet(flat_at_zero)
AFTER_GRADIENT = RuleSet()
