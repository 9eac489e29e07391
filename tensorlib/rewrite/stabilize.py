"""Rewrites of formulas that overflow, underflow or cancel as written.

They run before differentiation, since the derivative of an unstable formula is unstable too. A rule
looks only a few operations deep, which covers the links and mixtures that people write and keeps
the work linear in the size of the graph.
"""

import dataclasses
import math
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

from tensorlib import dtypes
from tensorlib.graph.basic import Apply, Call, Constant, Variable
from tensorlib.graph.op import insert_axes
from tensorlib.graph.replace import transform
from tensorlib.graph.subgraph import Graph
from tensorlib.graph.traversal import ancestors, is_data
from tensorlib.linalg.solvers import Det, SLogDet
from tensorlib.ops import scalar as s
from tensorlib.ops.composite import Composite, Identity, LogSoftmax, LogSumExp, Softmax
from tensorlib.ops.compound import Pack, Part
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import Cast, cast
from tensorlib.ops.indexing import Flip, Gather, Slice
from tensorlib.ops.products import Convolve
from tensorlib.ops.reduce import Reduce
from tensorlib.ops.reverse import backpropagate
from tensorlib.ops.scan import Scan
from tensorlib.ops.shape import Broadcast, DimShuffle, Reshape, Retype, broadcast, dims
from tensorlib.ops.special import normal
from tensorlib.rewrite.engine import Rewriter
from tensorlib.rewrite.rules import Context, RuleSet, is_scalar, number, rule, same_expression

# Each picks or repeats elements of its first input, so it commutes with any elementwise function.
_REARRANGING = DimShuffle | Broadcast | Reshape | Retype | Slice | Flip | Gather | Check


def _ranked(x: Variable, out: Variable) -> Variable:
    """`x` with the leading axes that `out` had from a constant which has been dropped."""
    return insert_axes(x, 0, out.ndim - x.ndim)


def _beside_one(x: Variable) -> Variable | None:
    """`y`, if `x` is `1 + y`."""
    match x:
        case Call(s.add, (one, y)) if is_scalar(one, 1):
            return y
        case Call(s.add, (y, one)) if is_scalar(one, 1):
            return y
    return None


def _log_of_nonnegative(x: Variable, depth: int = 6) -> Variable | None:
    """`log(x)` without computing `x`, for an `x` whose form shows that it cannot be negative."""
    if depth <= 0:
        return None

    def logs(*operands: Variable) -> list[Any]:
        found = [_log_of_nonnegative(y, depth - 2) for y in operands]
        return [] if None in found else found

    match x:
        case Call(s.exp, (y,)):
            return y
        case Call(s.sigmoid, (y,)):
            return -s.softplus(-y)
        case Call(normal.erfc, (y,)):
            return s.switch(y < 1, s.log1p(-normal.erf(y)), s.log(normal.erfcx(y)) - y * y)
        case Call(Softmax(axes), (y,)):
            return LogSoftmax(axes)(y)
        case Call(Reduce("add", axes), (y,)):
            log = _log_of_nonnegative(y, depth - 1)
            return None if log is None else LogSumExp(axes)(log)
        case Call(s.add, (a, b)) if pair := logs(a, b):
            return s.logaddexp(*pair)
        case Call(s.mul | s.true_div as op, (a, b)) if pair := logs(a, b):
            return (s.add if op == s.mul else s.sub)(*pair)
        case Call(s.switch, (flag, a, b)) if pair := logs(a, b):
            return s.switch(flag, *pair)
        case Call(op, (y, *others)) if _keeps_values(x):
            log = _log_of_nonnegative(y, depth - 1)
            return None if log is None else op(log, *others)
    return None


def _keeps_values(x: Variable) -> bool:
    """Whether `x` only picks, repeats or rounds the elements of its first operand."""
    is_float_cast = isinstance(x.op, Cast) and x.args[0].dtype in dtypes.FLOATS
    return is_float_cast or isinstance(x.op, _REARRANGING)


class _SignedLog(NamedTuple):
    """A value as `sign * exp(log_size)`. A `sign` of `None` is 1."""

    log_size: Variable
    sign: Variable | None

    @classmethod
    def of(cls, x: Variable) -> "_SignedLog":
        if (value := number(x)) is not None and value > 0:
            return cls(s.log(x), None)
        return cls(s.log(s.abs(x)), s.sign(x))


def _signed_log(x: Variable, depth: int = 6) -> _SignedLog | None:
    """`x` on the log scale, if some factor of it has a logarithm that can be had directly.

    The other factors may have either sign, and an even number of them may be negative.
    """
    if (log := _log_of_nonnegative(x, depth)) is not None:
        return _SignedLog(log, None)
    if depth <= 0:
        return None
    if _keeps_values(x):
        if not (inner := _signed_log(x.args[0], depth - 1)):
            return None
        log, sign = (None if part is None else x.op(part, *x.args[1:]) for part in inner)
        return _SignedLog(log, sign)  # type: ignore[arg-type]
    if x.op not in (s.mul, s.true_div, s.switch):
        return None
    found = [_signed_log(y, depth - 2) for y in x.args[-2:]]
    if not any(found):
        return None
    a, b = (part or _SignedLog.of(y) for part, y in zip(found, x.args[-2:], strict=True))
    choose = partial(s.switch, x.args[0])
    log = {s.mul: s.add, s.true_div: s.sub}.get(x.op, choose)(a.log_size, b.log_size)
    if a.sign is None and b.sign is None:
        return _SignedLog(log, None)
    first, second = (cast(1, x.dtype) if part.sign is None else part.sign for part in (a, b))
    if x.op == s.true_div:  # A divisor of zero leaves the sign of the numerator.
        sign = s.switch(second < 0, -first, first)
    else:
        sign = first * second if x.op == s.mul else choose(first, second)
    # Whatever rearranges the value next must find both parts in its shape.
    return _SignedLog(
        log, sign if sign.broadcastable == x.broadcastable else broadcast(sign, dims(x))
    )


@rule(s.log)
def log_without_underflow(out: Variable, x: Variable) -> Variable | None:
    """Take the log of a product, sum or link on the log scale, as it underflows near exp(-745)."""
    if not (found := _signed_log(x)):
        return None
    if found.sign is None:
        return found.log_size
    # As a separate term, this is computed once where the signed factors are data.
    return found.log_size + s.switch(found.sign < 0, cast(math.nan, out.dtype), 0)


@rule(s.log)
def log_near_one(out: Variable, x: Variable) -> Variable | None:
    """Use `log1p` or `log1mexp`, since adding a small number to 1 rounds it away."""
    if (y := _beside_one(x)) is not None:
        return _ranked(s.log1p(y), out)
    match x:
        case Call(s.sub, (one, y)) if is_scalar(one, 1):
            return _ranked(s.log1p(-y), out)
        case Call(s.neg, (Call(s.expm1, (y,)),)):
            return s.log1mexp(y)
    return None


@rule(s.log)
def log_of_difference_of_exponentials(out: Variable, x: Variable) -> Variable | None:
    """Rewrite `log(exp(a) - exp(b))`, whose terms may underflow. Both may be exactly zero."""
    match x:
        case Call(s.sub, (Call(s.exp, (a,)), Call(s.exp, (b,)))):
            return a + s.log1mexp(s.switch(s.eq(b, -float("inf")), b, b - a))
    return None


@rule(s.log)
def log_of_determinant(out: Variable, x: Variable) -> Variable | None:
    """Use `slogdet`, since a product of many pivots overflows or underflows."""
    match x:
        case Call(Det(), (matrix,)):
            sign, log_size = SLogDet()(matrix)
            return log_size + s.log(sign)
        case Call(s.abs, (Call(Det(), (matrix,)),)):
            return SLogDet()(matrix)[1]
    return None


@rule(s.log1p)
def log1p_of_exponential(out: Variable, x: Variable) -> Variable | None:
    """Use `softplus`, `log1mexp` or a complement, where the operand overflows or rounds to -1."""
    match x:
        case Call(s.exp, (y,)):
            return s.softplus(y)
        case Call(s.neg, (Call(s.exp, (y,)),)):
            return s.log1mexp(y)
        case Call(s.neg, (y,)) if (complement := _complement(y)) is not None:
            return s.log(complement)
    return None


@rule(s.log1mexp)
def log_of_complementary_log_log(out: Variable, x: Variable) -> Variable | None:
    """`log(1 - exp(-exp(y)))` is `y` long before `exp(y)` underflows, and 0 before it overflows."""
    match x:
        case Call(s.neg, (Call(s.exp, (y,)),)) if y.op != s.minimum:
            return s.switch(y < -40, y, s.log1mexp(-s.exp(s.minimum(y, 40))))
    return None


def _complement(x: Variable, depth: int = 4) -> Variable | None:
    """`1 - x` without the subtraction, for the inverse links, which round to 1 in their tails."""
    match x:
        case Call(s.sigmoid, (y,)):
            return s.sigmoid(-y)
        case Call(s.sub, (one, y)) if is_scalar(one, 1):
            return _ranked(y, x)
        case Call(s.neg, (Call(s.expm1, (y,)),)):
            return s.exp(y)
        case Call(op, (y, *others)) if depth and _keeps_values(x):
            inner = _complement(y, depth - 1)
            return None if inner is None else op(inner, *others)
    match _half_of(x):
        case Call(normal.erfc, (y,)):
            return _ranked(normal.erfc(-y) / 2, x)
    return None


def _half_of(x: Variable) -> Variable | None:
    """`y`, if `x` is `y / 2`."""
    match x:
        case Call(s.true_div, (y, two)) if is_scalar(two, 2):
            return y
        case Call(s.mul, (y, half)) if is_scalar(half, 0.5):
            return y
        case Call(s.mul, (half, y)) if is_scalar(half, 0.5):
            return y
    return None


@rule(s.sub)
def difference_from_one(out: Variable, a: Variable, b: Variable) -> Variable | None:
    """Rewrite `1 - p` and `exp(x) - 1`, which cancel where the other operand is near 1."""
    if is_scalar(a, 1) and (complement := _complement(b)) is not None:
        return _ranked(complement, out)
    if is_scalar(a, 1) and b.op == normal.erf:
        return _ranked(normal.erfc(b.args[0]), out)
    if is_scalar(b, 1) and a.op == s.exp:
        return _ranked(s.expm1(a.args[0]), out)
    return None


@rule(s.add)
def normal_cdf_written_out(out: Variable, a: Variable, b: Variable) -> Variable | None:
    """Use `erfc` for `1 + erf(x)` and `0.5 + erf(x) / 2`, which cancel in the left tail."""
    for offset, term in (a, b), (b, a):
        if is_scalar(offset, 1) and term.op == normal.erf:
            return _ranked(normal.erfc(-term.args[0]), out)
        match _half_of(term):
            case Call(normal.erf, (y,)) if is_scalar(offset, 0.5):
                return _ranked(normal.erfc(-y) / 2, out)
    return None


@rule(s.true_div)
def logistic_written_out(out: Variable, a: Variable, b: Variable) -> Variable | None:
    """Use `sigmoid` for `1 / (1 + exp(-x))` and `exp(x) / (1 + exp(x))`, which overflow."""
    match _beside_one(b):
        case Call(s.exp, (y,)) if is_scalar(a, 1):
            return _ranked(s.sigmoid(-y), out)
        case Call(s.exp, (y,)) as power if same_expression(a, power):
            return _ranked(s.sigmoid(y), out)
    return None


@rule(s.true_div)
def share_of_exponentials(out: Variable, a: Variable, b: Variable) -> Variable | None:
    """Use `sigmoid` for `exp(x) / (exp(x) + exp(y))`, which gives inf / inf or 0 / 0."""
    if a.op == s.exp and b.op == s.add:
        for own, other in b.args, b.args[::-1]:
            if other.op == s.exp and same_expression(a, own):
                return s.sigmoid(a.args[0] - other.args[0])
    return None


@rule(s.true_div)
def softmax_written_out(out: Variable, a: Variable, b: Variable) -> Variable | None:
    """Use `softmax` for `exp(x) / exp(x).sum(keepdims=True)`, which gives inf / inf."""
    total = b.args[0] if isinstance(b.op, DimShuffle) else b
    match a, total:
        case Call(s.exp, (x,)), Call(Reduce("add", axes), (terms,)) if same_expression(a, terms):
            kept = iter(range(-total.ndim, 0))
            expected = [None if axis in axes else next(kept) for axis in range(-x.ndim, 0)]
            actual = range(-b.ndim, 0) if total is b else b.op.sources(total.ndim)
            if [None] * (x.ndim - b.ndim) + list(actual) == expected:
                return Softmax(axes)(x)
    return None


@rule(Slice)
def window_of_convolution(
    out: Variable, x: Variable, start: Variable, count: Variable
) -> Variable | None:
    """Compute only the slice of a convolution that is kept, so its gradient needs no padding."""
    match x:
        case Call(Convolve(), (signal, kernel, first, _)) if out.op == Slice(-1, 1):
            return Convolve()(signal, kernel, first + start, count)
    return None


@rule(Part)
def part_of_compound(out: Variable, x: Variable) -> Variable | None:
    """Take a part from where it was packed, so that other rules see a real formula."""
    return out.op.expand(x) if isinstance(x.op, Pack) else None


@rule(DimShuffle)
def transposes_that_cancel(out: Variable, x: Variable) -> Variable | None:
    """Named tensors put such pairs between steps, where they would hide a formula."""
    if isinstance(x.op, DimShuffle) and x.args[0].ndim == x.ndim == out.ndim:
        first, second = x.op.sources(x.ndim), out.op.sources(x.ndim)
        if [None if axis is None else first[axis] for axis in second] == [*range(-x.ndim, 0)]:
            return x.args[0]
    return None


STABILIZE = RuleSet(
    transposes_that_cancel,
    part_of_compound,
    log_without_underflow,
    log_near_one,
    log_of_difference_of_exponentials,
    log_of_determinant,
    log1p_of_exponential,
    log_of_complementary_log_log,
    difference_from_one,
    normal_cdf_written_out,
    logistic_written_out,
    share_of_exponentials,
    softmax_written_out,
    window_of_convolution,
)


class Stabilizer(Rewriter):
    """Makes stabilised copies of graphs, in which no rule has looked through the `barriers`.

    Equal nodes stay apart, since a gradient may be wanted in one of them alone.
    """

    def __init__(self, rules: RuleSet = STABILIZE, barriers: Collection[Variable] = ()) -> None:
        super().__init__(rules, Context(is_data, exact=False))
        self.barriers = barriers
        self.copies.update((x, Identity()(x)) for x in barriers if isinstance(x, Constant))

    def copy_of(self, x: Variable) -> Variable:
        return self.copies.get(x, x)

    def rebuild(self, node: Apply, inputs: list[Variable]) -> list[Variable]:
        op, outputs = node.op, node.outputs
        if isinstance(op, Scan):
            body = Graph(op.body.inputs, Stabilizer(self.rules)(op.body.outputs))
            outputs = dataclasses.replace(op, body=body).make_node(*inputs).outputs
        elif inputs != node.inputs:
            outputs = op.rebuild_node(node, inputs)
        if isinstance(op, Composite) and not op.has_gradient_rule:
            return self(op.expansion(inputs))
        return self.apply_rules(outputs)

    def finish(self, old: Variable, new: Variable) -> Variable:
        copy = Identity()(new) if old in self.barriers else new
        self.copies[copy] = copy  # Later walks stop at a finished variable.
        return copy


def differentiate(
    seeds: Sequence[tuple[Variable, Variable]],
    wrt: Sequence[Variable],
    constants: Collection[Variable] = (),
) -> list[Variable | None]:
    """`backpropagate` through the stabilised graph, expressed in the variables of the given one."""
    outputs = [x for x, _ in seeds]
    stabilize = Stabilizer(barriers={*wrt, *constants})
    stable_seeds = list(zip(stabilize(outputs), (cotangent for _, cotangent in seeds), strict=True))
    copies = stabilize.copies
    found = backpropagate(
        stable_seeds, [copies.get(x, x) for x in wrt], {copies.get(x, x) for x in constants}
    )
    # Going back to the user's variables keeps them replaceable, and differentiable in turn.
    theirs = list(ancestors(outputs))
    originals = {copies[x]: x for x in theirs if x in copies}
    originals.update((x, x) for x in theirs)
    restored = iter(transform([g for g in found if g is not None], originals))
    return [None if g is None else next(restored) for g in found]
