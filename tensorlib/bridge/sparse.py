"""The rule for sparse matrices, which must be constants, as in Bambi's models and PyMC's `CAR`.

Until it meets a tensor, such a matrix is held as SciPy's.
"""

from typing import Any

import scipy.sparse

from tensorlib import tensor as pt
from tensorlib.bridge.translate import Site, rule
from tensorlib.graph.basic import Constant, Variable, constant
from tensorlib.graph.traversal import graph_inputs
from tensorlib.model.joint import evaluate
from tensorlib.ops.shape import expand, lengths


@rule("SparseTensorType")
def _sparse(site: Site, *inputs: Any) -> Any:
    dense = [x for x in inputs if isinstance(x, Variable)]
    if all(isinstance(x, Constant) for x in graph_inputs(dense)):
        values = [evaluate(x, {}) if isinstance(x, Variable) else x for x in inputs]
        storage = [[None] for _ in site.node.outputs]
        site.op.perform(site.node, values, storage)
        return [value for (value,) in storage]
    if type(site.op).__name__ not in ("Dot", "SparseDot", "StructuredDot"):
        return NotImplemented
    a, b = inputs
    return _product(a, b) if scipy.sparse.issparse(a) else _product(b.T, a.T).T


def _product(matrix: Any, x: Variable) -> Variable:
    (rows, columns), entries = matrix.shape, matrix.tocoo()
    x = pt.specify_shape(x, [columns, *x.type.shape[1:]])
    terms = expand(constant(entries.data), range(1, x.ndim)) * x[entries.col]
    return pt.inc_subtensor(pt.zeros([rows, *lengths(x)[1:]], terms.dtype)[entries.row], terms)
