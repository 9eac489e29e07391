"""Rewrites of formulas that overflow, underflow or cancel as written.

They run before differentiation as well as after it, since the derivative of an unstable formula is
unstable too.
"""

import dataclasses
from collections.abc import Collection, Sequence

from tensorlib import dtypes
from tensorlib.graph.basic import Apply, Call, Constant, Variable
from tensorlib.graph.op import insert_axes
from tensorlib.graph.replace import stand_in, transform
from tensorlib.graph.subgraph import Graph
from tensorlib.graph.traversal import ancestors
from tensorlib.linalg.solvers import Det, SLogDet
from tensorlib.ops import scalar as s
from tensorlib.ops.composite import Composite, Identity, LogSoftmax, LogSumExp, Softmax
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import Cast
from tensorlib.ops.indexing import Flip, Gather, Slice
from tensorlib.ops.products import Convolve
from tensorlib.ops.reduce import Reduce
from tensorlib.ops.reverse import backpropagate
from tensorlib.ops.scan import Scan
from tensorlib.ops.shape import Broadcast, DimShuffle, Reshape, Retype
from tensorlib.ops.special import normal
from tensorlib.rewrite.rules import RuleSet, is_scalar, rule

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


def _exact_log(x: Variable, depth: int = 6, summed: bool = False) -> Variable | None:
    """The logarithm of `x`, if it can be had without computing `x`, which may underflow.

    A term that is `summed` must be surely non-negative. Elsewhere that gives NaN either way.
    """
    if depth <= 0:
        return None

    def logs(a: Variable, b: Variable, strict: bool) -> list[Variable] | None:
        found = [_exact_log(y, depth - 2, strict) for y in (a, b)]
        if found.count(None) > (0 if strict else 1):
            return None
        return [s.log(y) if log is None else log for y, log in zip((a, b), found, strict=True)]

    match x:
        case Call(s.exp, (y,)):
            return y
        case Call(s.sigmoid, (y,)):
            return -s.softplus(-y)
        case Call(normal.erfc, (y,)):
            return s.switch(y < 1, s.log1p(-normal.erf(y)), s.log(normal.erfcx(y)) - y * y)
        case Call(Softmax(axes), (y,)):
            return LogSoftmax(axes)(y)
        case Call(Reduce("add", axes), (y,)) if (log := _exact_log(y, depth - 1, True)) is not None:
            return LogSumExp(axes)(log)
        case Call(s.add, (a, b)) if pair := logs(a, b, True):
            return s.logaddexp(*pair)
        case Call(s.mul | s.true_div as op, (a, b)) if pair := logs(a, b, summed):
            return (s.add if op == s.mul else s.sub)(*pair)
        case Call(s.switch, (flag, a, b)) if pair := logs(a, b, summed):
            return s.switch(flag, *pair)
        case Call(op, (y, *others)) if isinstance(op, _REARRANGING) or (
            isinstance(op, Cast) and y.dtype in dtypes.FLOATS
        ):
            log = _exact_log(y, depth - 1, summed)
            return None if log is None else op(log, *others)
    return None


@rule(s.log)
def log_without_underflow(out: Variable, x: Variable) -> Variable | None:
    """Probabilities underflow near exp(-745), while their logarithms are still finite."""
    return _exact_log(x)


@rule(s.log)
def log_near_one(out: Variable, x: Variable) -> Variable | None:
    """Adding a small number to 1 rounds it away."""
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
    """Both may underflow. If the second is exactly zero, the gap between them may be NaN."""
    match x:
        case Call(s.sub, (Call(s.exp, (a,)), Call(s.exp, (b,)))):
            return a + s.log1mexp(s.switch(s.eq(b, -float("inf")), b, b - a))
    return None


@rule(s.log)
def log_of_determinant(out: Variable, x: Variable) -> Variable | None:
    """A product of many pivots overflows or underflows."""
    match x:
        case Call(Det(), (matrix,)):
            sign, log_size = SLogDet()(matrix)
            return log_size + s.log(sign)
        case Call(s.abs, (Call(Det(), (matrix,)),)):
            return SLogDet()(matrix)[1]
    return None


@rule(s.log1p)
def log1p_of_exponential(out: Variable, x: Variable) -> Variable | None:
    """The exponential overflows, or rounds to 1, long before the result stops being useful."""
    match x:
        case Call(s.exp, (y,)):
            return s.softplus(y)
        case Call(s.neg, (Call(s.exp, (y,)),)):
            return s.log1mexp(y)
        case Call(s.neg, (y,)) if (complement := _complement(y)) is not None:
            return s.log(complement)
    return None


def _complement(x: Variable, depth: int = 4) -> Variable | None:
    """`1 - x` for a sigmoid, which rounds to 1 from 37 on."""
    match x:
        case Call(s.sigmoid, (y,)):
            return s.sigmoid(-y)
        case Call(op, (y, *others)) if depth and isinstance(op, _REARRANGING):
            inner = _complement(y, depth - 1)
            return None if inner is None else op(inner, *others)
    return None


@rule(s.sub)
def difference_from_one(out: Variable, a: Variable, b: Variable) -> Variable | None:
    """It cancels where the other operand is near 1."""
    if is_scalar(a, 1) and (complement := _complement(b)) is not None:
        return _ranked(complement, out)
    if is_scalar(b, 1) and a.op == s.exp:
        return _ranked(s.expm1(a.args[0]), out)
    return None


@rule(s.true_div)
def logistic_written_out(out: Variable, a: Variable, b: Variable) -> Variable | None:
    """`1 / (1 + exp(-x))` and `exp(x) / (1 + exp(x))` give inf / inf, or a gradient that does."""
    match _beside_one(b):
        case Call(s.exp, (y,)) if is_scalar(a, 1):
            return _ranked(s.sigmoid(-y), out)
        case Call(s.exp, (y,)) if a.op == s.exp and a.args[0] is y:
            return _ranked(s.sigmoid(y), out)
    return None


@rule(s.true_div)
def softmax_written_out(out: Variable, a: Variable, b: Variable) -> Variable | None:
    """`exp(x) / exp(x).sum(keepdims=True)` gives inf / inf."""
    total = b.args[0] if isinstance(b.op, DimShuffle) else b
    match a, total:
        case Call(s.exp, (x,)), Call(Reduce("add", axes), (Call(s.exp, (y,)),)) if x is y:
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
    """Only the elements kept are computed, and the gradient needs no padding."""
    match x:
        case Call(Convolve(), (signal, kernel, first, _)) if out.op == Slice(-1, 1):
            return Convolve()(signal, kernel, first + start, count)
    return None


STABILIZE = RuleSet(
    log_without_underflow,
    log_near_one,
    log_of_difference_of_exponentials,
    log_of_determinant,
    log1p_of_exponential,
    difference_from_one,
    logistic_written_out,
    softmax_written_out,
    window_of_convolution,
)


class Stabilizer:
    """Makes stabilised copies of graphs, in which no rule has looked through the `barriers`."""

    def __init__(self, rules: RuleSet = STABILIZE, barriers: Collection[Variable] = ()) -> None:
        self.rules, self.barriers = rules, barriers
        self.copies: dict[Variable, Variable] = {
            x: Identity()(x) for x in barriers if isinstance(x, Constant)
        }

    def __call__(self, outputs: Sequence[Variable]) -> list[Variable]:
        return transform(outputs, self.copies, self._build)

    def _build(self, node: Apply, inputs: list[Variable]) -> list[Variable]:
        op, outputs = node.op, node.outputs
        if isinstance(op, Scan):
            body = Graph(op.body.inputs, Stabilizer(self.rules)(op.body.outputs))
            outputs = dataclasses.replace(op, body=body).make_node(*inputs).outputs
        elif inputs != node.inputs:
            outputs = op.rebuild_node(node, inputs)
        if isinstance(op, Composite) and not op.has_gradient_rule:
            outputs = self(op.expansion(inputs))
        elif len(outputs) == 1 and (better := self.rules.apply(outputs[0])) is not None:
            outputs = self([better])
        outputs = [
            Identity()(stand_in(new, old)) if old in self.barriers else new
            for old, new in zip(node.outputs, outputs, strict=True)
        ]
        # A finished variable maps to itself, which stops later walks there.
        self.copies.update((new, new) for new in outputs if new not in node.outputs)
        return outputs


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
