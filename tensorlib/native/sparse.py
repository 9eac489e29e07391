"""The product of a vector and a sparse matrix that is data, summed row by row in registers.

As a gather and a scatter, each term would be added to memory, and the additions of a long row would
wait for each other. The entries are sorted by row once, so the gradient takes the same routine.
"""

from dataclasses import dataclass

from tensorlib import dtypes
from tensorlib.graph.basic import Call, Variable, constant
from tensorlib.graph.op import Primitive
from tensorlib.graph.shapes import Shape, StaticShapes
from tensorlib.native.ir import Type, Value
from tensorlib.native.memory import Array
from tensorlib.native.region import RoutineSite, routine
from tensorlib.ops import scalar as s
from tensorlib.ops.elemwise import Cast
from tensorlib.ops.indexing import Argsort, Scatter
from tensorlib.ops.reduce import Cumulative
from tensorlib.ops.shape import concat, dims, full
from tensorlib.rewrite.lowering import Put, Take, checked_index
from tensorlib.rewrite.rules import Context, rule

# Terms taken at once. More would waste work on short rows, and long ones wait for memory anyway.
_LANES = 4


@dataclass(frozen=True, eq=False, repr=False)
class SparseProduct(Primitive):
    """For each of `rows` in turn, the sum of `x[columns[k]] * weights[k]` up to its one of `ends`.

    All positions are int32. `rows` is a permutation, the columns have been checked, and `_LANES` of
    padding follow the entries. If `absorbing`, a zero in `x` absorbs any weight.
    """

    absorbing: bool

    def extents(self, shapes: StaticShapes, *inputs: Variable) -> Shape:
        return shapes.of(inputs[-1])


@rule(Scatter)
def sparse_product(
    out: Variable, base: Variable, terms: Variable, *indices: Variable, context: Context
) -> Variable | None:
    """Give the routine a weighted gather that is scattered by int32 indices, as `sparse` has."""
    match terms, indices:
        case Call(s.mul | s.absorbing_mul, (picked, weights)), (Call(Cast(), (given,)) as rows,):
            if terms.op == s.mul and context.is_data(picked):
                picked, weights = weights, picked
        case _:
            return None
    if not (out.op.add and isinstance(picked.op, Take) and len(picked.args) == 2):
        return None
    x, columns = picked.args
    entries = rows, columns, weights
    if context.is_data(x) or not all(map(context.is_data, entries)):
        return None
    are_vectors = all(y.broadcastable == (False,) for y in (base, x, *entries))
    if not (are_vectors and given.dtype == "int32" and out.dtype in dtypes.FLOATS):
        return None
    (count,) = dims(base)
    rows = checked_index(rows, count)
    sizes = Put(True)(full([count], 0, "int64"), constant(1), rows)
    # Rows that take as many steps follow each other, so that the processor foresees each one's end.
    steps = (sizes + (_LANES - 1)) // _LANES
    turns, order = Argsort()(steps), Argsort()(Take()(steps, rows) * count + rows)
    ends = Cumulative("add", -1)(Take()(sizes, turns))
    columns, weights = (
        concat([Take()(y, order), full([_LANES], 0, y.dtype)], 0)
        for y in (columns.astype("int32"), weights)
    )
    op = SparseProduct(absorbing=terms.op == s.absorbing_mul)
    return base + op(x, weights, columns, ends.astype("int32"), turns.astype("int32"))


@routine(SparseProduct)
def _sparse_product(
    site: RoutineSite, x: Array, weights: Array, columns: Array, ends: Array, rows: Array
) -> Array:
    b, out = site.b, site.new(x.dtype, rows.shape)
    # Or else int32 has cut a position short.
    site.space.require(
        b.max(b.max(x.shape[0], weights.shape[0]), rows.shape[0]) < 2**31, MemoryError
    )

    def terms(first: Value) -> Value:
        positions = [(columns.pointer + first)[lane].to("int64") for lane in range(_LANES)]
        picked = b.pack([x.pointer[at] for at in positions])
        products = picked * (weights.pointer + first).load(_LANES)
        return b.select(picked.eq(0), 0.0, products) if site.op.absorbing else products

    at = b.local("int64", initial=0)
    with b.loop(rows.shape[0]) as turn:
        start, stop = at.value, ends.pointer[turn].to("int64")
        sums = b.local(Type(x.dtype, _LANES), initial=0)
        with b.when(start < stop):
            last = start + ((stop - start - 1) & -_LANES)
            sums.set(b.select(b.lane_numbers(_LANES) < stop - last, terms(last), 0.0))
            with b.loop(last, start, _LANES) as first:
                sums.set(sums.value + terms(first))
        out.pointer[rows.pointer[turn].to("int64")] = b.across("sum", sums.value)
        at.set(stop)
    return out
