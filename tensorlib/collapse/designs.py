"""Sparse designs: a product with a constant matrix that is mostly zeros, as a few gathers."""

import numpy as np

from tensorlib.collapse import rows
from tensorlib.collapse.rows import Data, added
from tensorlib.graph.basic import Call, Variable, constant
from tensorlib.graph.traversal import is_constant
from tensorlib.ops.indexing import Gather
from tensorlib.ops.products import MatMul
from tensorlib.ops.reduce import reduce
from tensorlib.ops.shape import DimShuffle, drop, expand, retype

# A gather and its scatter cost about as much as this many dense columns.
GATHER_COST = 8
# Up to this many, gathers stay separate vectors, which can be merged, joined and put in blocks.
_MOST_APART = 8


def sparse_product(x: Variable, data: Data) -> Variable | None:
    """`design @ b` from the dense columns and each row's other entries, if that halves its cost."""
    match x:
        case Call(DimShuffle(), (Call(MatMul(), (design, b)) as product,)) if x.ndim == 1:
            if product.broadcastable != (False, True) or b in data or x.dtype != "float64":
                return None
        case _:
            return None
    if not is_constant(design) or len(matrix := data[design]) < max(rows.FEWEST_ROWS, 2):
        return None
    is_dense = np.count_nonzero(matrix, axis=0) * GATHER_COST > len(matrix)
    is_kept = (matrix != 0) & ~is_dense
    counts, coefficients = is_kept.sum(axis=1), retype(drop(b, [-1]), matrix.shape[1:])
    most = int(counts.max())
    if not most or 2 * (is_dense.sum() + GATHER_COST * most) > matrix.shape[1]:
        return None

    places = np.arange(most) < counts[:, None]
    indices, values = np.zeros(places.shape, "int64"), np.zeros(places.shape)
    indices[places], values[places] = np.nonzero(is_kept)[1], matrix[is_kept]
    if most > _MOST_APART:
        terms = [reduce("add", constant(values) * Gather()(coefficients, indices), [-1])]
    else:
        pairs = zip(values.T, (Gather()(coefficients, at) for at in indices.T), strict=True)
        terms = [picked if (v == 1).all() else constant(v) * picked for v, picked in pairs]
    if is_dense.any():
        dense = expand(Gather()(coefficients, np.flatnonzero(is_dense)), [-1])
        terms.append(drop(MatMul()(constant(matrix[:, is_dense]), dense), [-1]))
    return added([(1, term) for term in terms])
