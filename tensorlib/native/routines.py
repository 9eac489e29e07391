"""Routines for ops that do not fuse: checks, reshapes, running totals and masks."""

from tensorlib.errors import ShapeError
from tensorlib.native import elementwise
from tensorlib.native.memory import Array
from tensorlib.native.region import RoutineSite, routine
from tensorlib.ops.control import Check
from tensorlib.ops.indexing import Nonzero
from tensorlib.ops.reduce import Cumulative
from tensorlib.ops.shape import Dim, Reshape
from tensorlib.rewrite.simplifier import Require

# A mask is tested this many elements at a time, so that a sparse one is mostly skipped.
_MASK_BLOCK = 16


@routine(Dim)
def _dim(site: RoutineSite, x: Array) -> Array:
    return Array([], x.shape[site.op.axis])


@routine(Require)
def _require(site: RoutineSite, a: Array, b: Array) -> None:
    site.space.require(
        a.item.eq(b.item) if site.op.relation == "eq" else a.item >= b.item, ShapeError
    )


@routine(Check)
def _check(site: RoutineSite, ok: Array) -> None:
    site.space.require(ok.item, site.op.error)


@routine(Reshape)
def _reshape(site: RoutineSite, x: Array, *sizes: Array) -> Array:
    return Array([size.item for size in sizes], x.pointer)


@routine(Cumulative)
def _cumulative(site: RoutineSite, x: Array) -> Array:
    b, op, out = site.b, site.op, site.new(x.dtype, x.shape)
    n, inner = x.shape[op.axis], x.strides[op.axis]
    with (
        site.space.batches((out, -op.axis), (x, -op.axis)) as (target, source),
        b.loop(inner) as column,
    ):
        total = b.local(x.dtype, initial=elementwise.neutral(op.combiner, x.dtype))
        with b.loop(n) as step:
            at = (n - 1 - step if op.reverse else step) * inner + column
            total.set(elementwise.compute(op.combiner, [total.value, source[at]]))
            target[at] = total.value
    return out


@routine(Nonzero)
def _nonzero(site: RoutineSite, x: Array) -> Array:
    b, out = site.b, site.new("int64", x.shape)
    count = b.local("int64", initial=0)
    for start, used in b.in_lanes(x.shape[0], _MASK_BLOCK):
        is_used = b.across("any", (x.pointer + start).load(_MASK_BLOCK, used))
        with b.when(is_used), b.loop(start + (_MASK_BLOCK if used is None else used), start) as at:
            out.pointer[count.value] = at
            count.set(count.value + x.pointer[at].to("int64"))
    out.shape = [count.value]
    return out
