"""The product of a vector and a sparse matrix that is data, summed row by row in registers.

As a gather and a scatter, each term would be added to memory, and the additions of a long row would
wait for each other. The entries are sorted by row once, so the gradient takes the same routine.
"""

from dataclasses import dataclass

from tensorlib import dtypes
from tensorlib.graph.basic import Call, Variable
from tensorlib.graph.op import Primitive
from tensorlib.graph.shapes import Shape, StaticShapes
from tensorlib.native.ir import Type
from tensorlib.native.memory import Array
from tensorlib.native.region import RoutineSite, routine
from tensorlib.ops import scalar as s
from tensorlib.ops.elemwise import Cast
from tensorlib.ops.indexing import Argsort, Scatter, SearchSorted
from tensorlib.ops.shape import concat, dims, full, iota
from tensorlib.rewrite.lowering import Take, checked_index
from tensorlib.rewrite.rules import Context, rule

# Terms taken at once. More would waste work on short rows, and long ones wait for memory anyway.
_LANES = 4


@dataclass(frozen=True, eq=False, repr=False)
class SparseProduct(Primitive):
    """For each of `count` rows, the sum of `x[columns[k]] * weights[k]` between two `starts`.

    The int32 columns have been checked, and the entries are followed by `_LANES` of padding. If
    `absorbing`, a zero in `x` absorbs any weight.
    """

    absorbing: bool

    def extents(self, shapes: StaticShapes, *inputs: Variable) -> Shape:
        return shapes.sizes(inputs[-1:])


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
    order = Argsort()(rows := checked_index(rows, count))
    starts = SearchSorted("left")(Take()(rows, order), iota(count + 1))
    columns, weights = (
        concat([Take()(y, order), full([_LANES], 0, y.dtype)], 0)
        for y in (columns.astype("int32"), weights)
    )
    return base + SparseProduct(terms.op == s.absorbing_mul)(x, weights, columns, starts, count)


@routine(SparseProduct)
def _sparse_product(
    site: RoutineSite, x: Array, weights: Array, columns: Array, starts: Array, count: Array
) -> Array:
    b, out = site.b, site.new(x.dtype, [count.item])
    site.space.require(x.shape[0] < 2**31, MemoryError)  # Or else int32 has cut a column short.
    with b.loop(count.item) as row:
        stop, sums = starts.pointer[row + 1], b.local(Type(x.dtype, _LANES), initial=0)
        with b.loop(stop, starts.pointer[row], _LANES) as first:
            positions = [(columns.pointer + first)[lane].to("int64") for lane in range(_LANES)]
            picked = b.pack([x.pointer[at] for at in positions])
            is_used = b.lane_numbers(_LANES) < stop - first
            is_used = is_used & picked.ne(0) if site.op.absorbing else is_used
            terms = picked * (weights.pointer + first).load(_LANES)
            sums.set(sums.value + b.select(is_used, terms, 0.0))
        out.pointer[row] = b.across("sum", sums.value)
    return out
