"""Algebraic simplifications. `SIMPLIFY` keeps every NaN and infinity where NumPy would put it."""

import math
from typing import Any

from tensorlib import dtypes
from tensorlib.graph.basic import Call, Constant, Variable
from tensorlib.graph.subgraph import is_literal
from tensorlib.ops import scalar as s
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import Cast, Elemwise, cast
from tensorlib.ops.indexing import Flip, Gather, Scatter, Slice, SliceUpdate
from tensorlib.ops.reduce import Reduce, reduce
from tensorlib.ops.shape import (
    Broadcast,
    Concat,
    DimShuffle,
    Reshape,
    broadcast,
    dims,
    drop,
    expand,
    shuffle,
)
from tensorlib.rewrite.rules import Context, RuleSet, number, rule


def _like(x: Variable, out: Variable) -> Variable:
    """`x`, repeated where it lacks axes that `out` has."""
    return x if x.broadcastable == out.broadcastable else broadcast(x, dims(out))


@rule(Elemwise, Cast)
def compute_before_broadcasting(out: Variable, *xs: Variable) -> Variable | None:
    """Apply an elementwise function before a broadcast, so that repeats are computed once."""
    if not any(isinstance(x.op, Broadcast) for x in xs):
        return None
    return _like(out.op(*(x.args[0] if isinstance(x.op, Broadcast) else x for x in xs)), out)


@rule(s.add, s.sub, s.mul, s.true_div, s.and_, s.or_)
def neutral_operand(out: Variable, a: Variable, b: Variable) -> Variable | None:
    """Drop `x + 0`, `x * 1` and the like, of which gradients are full."""
    if out.op in (s.and_, s.or_) and out.dtype != "bool":
        return None
    neutral = int(out.op in (s.mul, s.true_div, s.and_))
    commutes = out.op not in (s.sub, s.true_div)
    for x, y in [(a, b), (b, a)] if commutes else [(a, b)]:
        if number(y) == neutral:
            return _like(x, out)
        if number(y) == -1 and out.op == s.mul:
            return _like(-x, out)
    return None


@rule(s.neg, s.add, s.sub, s.abs)
def absorb_negation(out: Variable, *xs: Variable) -> Variable | None:
    """Fold a negation into the sum, difference or absolute value that uses it."""
    match out:
        case Call(s.neg, (Call(s.neg, (x,)),)):
            return x
        case Call(s.abs, (Call(s.neg, (x,)),)) if not x.dtype.startswith("uint"):  # Those wrap.
            return s.abs(x)
        case Call(s.add, (a, Call(s.neg, (b,)))) | Call(s.add, (Call(s.neg, (b,)), a)):
            return a - b
        case Call(s.sub, (a, Call(s.neg, (b,)))):
            return a + b
    return None


@rule(s.sub)
def cancel_integers(out: Variable, a: Variable, b: Variable) -> Variable | None:
    """Reduce `a - a` and `a - (a - c)`, so that equal lengths and positions are seen to be so."""
    if out.ndim or out.dtype not in dtypes.INTEGERS:
        return None
    if a is b:
        return cast(0, out.dtype)
    return b.args[1] if b.op == s.sub and b.args[0] is a else None


@rule(s.add, s.sub)
def round_products_first(
    out: Variable, a: Variable, b: Variable, *, context: Context
) -> Variable | None:
    """Keep a back end from fusing a product with a sum whose every bit matters."""
    if not context.exact or out.dtype not in dtypes.FLOATS or s.mul not in (a.op, b.op):
        return None
    return out.op(*(s.rounded(x) if x.op == s.mul else x for x in (a, b)))


@rule(s.absorbing_mul)
def nothing_to_absorb(out: Variable, a: Variable, b: Variable) -> Variable | None:
    """Use a plain product where a constant factor rules out zero times NaN or infinity."""
    if number(a) == 0:
        return _like(a, out)
    factor = number(b)
    return (
        a * b if number(a) is not None or (factor is not None and math.isfinite(factor)) else None
    )


@rule(s.switch)
def settled_switch(out: Variable, flag: Variable, a: Variable, b: Variable) -> Variable | None:
    """Drop a switch whose condition is constant or whose branches are equal."""
    if number(flag) is not None or a is b:
        return _like(a if number(flag) else b, out)
    return s.switch(flag.args[0], b, a) if flag.op == s.invert else None


@rule(s.pow)
def small_power(out: Variable, x: Variable, exponent: Variable) -> Variable | None:
    """Write small powers as products or roots, which are far quicker and within two roundings."""
    power = number(exponent)
    if power in (0, 1):
        return _like(x if power else cast(1, x.dtype), out)
    if power in (2, 3, 4):
        square = x * x
        return _like({2: square, 3: square * x, 4: square * square}[power], out)
    if power in (0.5, -1) and x.dtype in dtypes.FLOATS:
        return _like(s.sqrt(x) if power == 0.5 else 1 / x, out)
    return None


@rule(Broadcast)
def redundant_broadcast(out: Variable, x: Variable, *sizes: Variable) -> Variable | None:
    """Drop a broadcast that repeats nothing, and merge two in a row."""
    if isinstance(x.op, Broadcast):
        return out.op(x.args[0], *sizes)
    padded = (True,) * (out.ndim - x.ndim) + x.broadcastable
    return expand(x, range(out.ndim - x.ndim)) if padded == out.broadcastable else None


@rule(DimShuffle)
def merge_shuffles(out: Variable, x: Variable) -> Variable | None:
    """Merge two transposes, and move a broadcast outside one, where other rules can see it."""
    order = out.op.sources(x.ndim)
    if isinstance(x.op, DimShuffle):
        first = x.op.sources(x.args[0].ndim)
        return shuffle(x.args[0], [None if axis is None else first[axis] for axis in order])
    if isinstance(x.op, Broadcast):
        small = x.args[0]
        kept = [None if axis is None or axis < -small.ndim else axis for axis in order]
        return broadcast(shuffle(small, kept) if small.ndim else small, dims(out))
    return None


@rule(Slice, Flip, Reshape)
def part_of_uniform_tensor(out: Variable, x: Variable, *where: Variable) -> Variable | None:
    """Turn a part of a broadcast scalar into a smaller broadcast, and cancel two flips."""
    if isinstance(x.op, Broadcast) and not x.args[0].ndim:
        return broadcast(x.args[0], dims(out))
    return x.args[0] if isinstance(x.op, Flip) and x.op == out.op else None


@rule(Slice)
def slice_of_pieces(
    out: Variable, x: Variable, start: Variable, count: Variable
) -> Variable | None:
    """Slice one piece of a concatenation directly, so that the others need not be computed."""
    axis = out.op.axis
    if out.op.step != 1 or start.known is None or count.known is None:
        return None
    if count.known == x.type.shape[axis]:
        return x
    first = start.known
    for piece in x.args if x.op == Concat(axis) else ():
        size = piece.type.shape[axis]
        if size is None or first < 0:
            break
        if first + count.known <= size:
            return out.op(piece, first, count)
        first -= size
    return None


@rule(Reshape)
def reshape_of_unit_axes(out: Variable, x: Variable, *sizes: Variable) -> Variable | None:
    """Turn a reshape that only adds or drops axes of length 1 into a view, which fuses."""
    before, after = ([n for n in y.type.shape if n != 1] for y in (x, out))
    if before != after or before.count(None) > 1 or 0 in before:
        return None
    bare = drop(x, [axis for axis, n in enumerate(x.type.shape) if n == 1])
    return expand(bare, [axis for axis, n in enumerate(out.type.shape) if n == 1])


@rule(Reduce)
def reduce_without_repeats(out: Variable, x: Variable) -> Variable | None:
    """Drop a reduction over axes of length 1, and turn the sum of a broadcast into a product."""
    combiner, axes = out.op.combiner, out.op.axes
    if all(x.type.shape[axis] == 1 for axis in axes):
        return drop(x, axes)
    if combiner != "add" or not isinstance(x.op, Broadcast):
        return None
    small = expand(x.args[0], range(x.ndim - x.args[0].ndim))
    copies: Any = math.prod(dims(x)[axis] for axis in axes if small.type.shape[axis] == 1)  # type: ignore[misc]
    return _like(s.absorbing_mul(cast(copies, x.dtype), reduce("add", small, axes)), out)


@rule(Check)
def bare_check(out: Variable, x: Variable, ok: Variable, *shown: Variable) -> Variable | None:
    """Reduce a check to one flag. Its message comes from running the original graph."""
    if isinstance(ok, Constant) and is_literal(ok) and ok.data.all():
        return x
    return out.op(x, reduce("and_", ok)) if shown or ok.ndim else None


@rule(Reduce)
def check_after_reducing(out: Variable, x: Variable) -> Variable | None:
    """Move a check after a reduction, which can then share a loop with its operand."""
    return x.op(out.op(x.args[0]), *x.args[1:]) if isinstance(x.op, Check) else None


@rule(s.add)
def accumulate_in_place(out: Variable, a: Variable, b: Variable) -> Variable | None:
    """Scatter into a running total instead of into zeros, as gradients of several reads do."""
    for total, update in (a, b), (b, a):
        adds = isinstance(update.op, Scatter | SliceUpdate) and update.op.add
        if adds and number(update.args[0]) == 0 and update.broadcastable == out.broadcastable:
            return update.op(_like(total, out), *update.args[1:])
    return None


@rule(Gather)
def constant_position(
    out: Variable, x: Variable, index: Variable, *more: Variable
) -> Variable | None:
    """Turn a constant index within a static length into a slice, which needs no check."""
    size = x.type.shape[0]
    if index.known is None or size is None or not -size <= index.known < size or more:
        return None
    return drop(Slice(-x.ndim)(x, index.known % size, 1), [0])


SIMPLIFY = RuleSet(
    compute_before_broadcasting,
    neutral_operand,
    absorb_negation,
    cancel_integers,
    round_products_first,
    nothing_to_absorb,
    settled_switch,
    small_power,
    redundant_broadcast,
    merge_shuffles,
    part_of_uniform_tensor,
    slice_of_pieces,
    reshape_of_unit_axes,
    reduce_without_repeats,
    bare_check,
    check_after_reducing,
    accumulate_in_place,
    constant_position,
)
