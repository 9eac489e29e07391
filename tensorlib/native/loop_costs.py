"""Estimates of a loop's code, which decide whether it is unrolled and how wide it is."""

from __future__ import annotations

import functools

from tensorlib.native import elementwise
from tensorlib.native.ir import Type
from tensorlib.native.schedule import Loop
from tensorlib.native.statements import Assign, Compute, Expression, Statement

# The most instructions, roughly, that an unrolled loop may have. Unrolling keeps temporaries in
# registers, but each copy of the body takes time to compile.
_UNROLL_BUDGET = 128
# Loops of two or three, as over a mixture's components, get more: few copies are made, and even a
# body with several transcendental functions (30 instructions each) then stays in registers.
_VERY_SHORT, _VERY_SHORT_BUDGET = 3, 400
# Each addition waits for the one before, and all that uses a sum waits for the last. Joining
# another partial sum costs one more addition, which pays for about this many terms.
_TERMS_PER_SUM, _MAX_PARTIAL_SUMS = 4, 4


def code_size(item: Loop | Statement | Expression) -> int:
    """Roughly how many instructions are written for `item`."""
    if isinstance(item, Loop):
        return sum(map(code_size, item.body)) * (item.axis.extent if unrolls(item) else 1)
    if isinstance(item, Assign):
        return code_size(item.value)
    if isinstance(item, Compute):
        return elementwise.cost(item.op) + sum(map(code_size, item.operands))
    return 1


@functools.lru_cache(256)
def unrolls(loop: Loop) -> bool:
    """Whether a loop is unrolled completely: it is short, and the copies fit the budget."""
    if loop.axis.kind != "inner":
        return False
    budget = _VERY_SHORT_BUDGET if loop.axis.extent <= _VERY_SHORT else _UNROLL_BUDGET
    return loop.axis.extent * sum(map(code_size, loop.body)) <= budget


def partial_sums(reduction: Assign) -> int:
    """Into how many partial sums to split a sum over one unrolled loop, to shorten its latency."""
    last = reduction.loops[-1]
    is_sum = reduction.combiner == "add" and reduction.target.buffer.dtype.startswith("float")
    if not (is_sum and reduction.local_from == last.depth and unrolls(last)):
        return 1
    return max(1, min(last.axis.extent // _TERMS_PER_SUM, _MAX_PARTIAL_SUMS))


@functools.lru_cache(256)
def is_mostly_indexing(loop: Loop) -> bool:
    """Whether a SIMD loop gathers or scatters lane by lane, and has no transcendental function."""
    members = [member for member in loop.members if isinstance(member, Assign)]
    is_indexed = any(
        is_index and access.involves(member.axes[loop.depth])
        for member in members
        for access, is_index in member.reads()
    )
    return is_indexed and all(_is_arithmetic(member.value) for member in members)


@functools.lru_cache(256)
def has_narrow_elements(loop: Loop) -> bool:
    """Whether a SIMD loop only does arithmetic along arrays of at most four bytes an element."""
    for member in loop.members:
        assert isinstance(member, Assign)
        simd = member.axes[loop.depth]
        if member.axes[-1] is not simd or not _is_arithmetic(member.value):
            return False
        moving = [access for access, _ in member.reads() if access.involves(simd)]
        for access in member.target, *moving:
            buffer = access.buffer
            is_along = access.dimension_of(simd) == buffer.fastest_dimension
            is_strided = buffer.in_panels or (access.involves(simd) and not is_along)
            if is_strided or Type(buffer.dtype).itemsize > 4:
                return False
    return True


def _is_arithmetic(expression: Expression) -> bool:
    """Whether each function in an expression is a single instruction."""
    return not isinstance(expression, Compute) or (
        elementwise.cost(expression.op) == 1 and all(map(_is_arithmetic, expression.operands))
    )
