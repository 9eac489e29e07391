"""The rule for PyTensor's sparse matrices.

A constant one, as in Bambi's models and PyMC's `CAR`, is held as SciPy's until it meets a variable.
"""

from collections.abc import Callable
from typing import Any

from tensorlib import sparse
from tensorlib import tensor as pt
from tensorlib.bridge.roots import type_of
from tensorlib.bridge.translate import Site, look_up, rule
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.graph.traversal import is_constant
from tensorlib.model.joint import evaluate
from tensorlib.ops.shape import length
from tensorlib.sparse.basic import as_format
from tensorlib.sparse.entries import is_sparse, values_like


def _structured_dot_gradient(format: str) -> Callable[..., Variable]:
    """The gradient of `a @ b` in the values of `a`, from its indices and the cotangent `g`."""

    def gradient(op: Any, indices: Variable, indptr: Variable, *factors: Variable) -> Variable:
        b, g = (sparse.dense_from_sparse(x) if is_sparse(x) else x for x in factors)
        ones = pt.ones_like(indices, g.dtype)
        pattern = sparse.CSM(format)(ones, indices, indptr, [length(g, 0), length(b, 0)])
        return sparse.csm_data(sparse.sampling_dot(g, b, pattern))

    return gradient


def _csm_gradient(op: Any, *arrays: Variable) -> Variable:
    """The values of one matrix at the positions of another. Either format gives the same."""
    sizes = [length(arrays[2], 0) - 1, arrays[3].max()]
    x, g = (sparse.CSR(*arrays[at : at + 3], shape=sizes) for at in (0, 4))  # type: ignore[misc]
    return values_like(g, x)


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda op, *inputs: function(*inputs)


_PAIRED: dict[str, Callable[..., Any]] = {
    **{"Equal": pt.eq, "NotEqual": pt.neq, "LessThan": pt.lt, "GreaterThan": pt.gt},
    **{"LessEqual": pt.le, "GreaterEqual": pt.ge, "Add": pt.add, "Multiply": pt.mul},
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        f"{name}Sparse{other}": function
        for name, function in _PAIRED.items()
        for other in ("Sparse", "Dense")
    },
    **dict.fromkeys(["Cast", "SparseFromDense", "DeepCopyOp", "ViewOp"], lambda x: x),
    **dict.fromkeys(["Dot", "SparseDot", "StructuredDot", "TrueDot"], pt.matmul),
    **dict.fromkeys(["GetItemScalar", "GetItem2Lists"], sparse.get_item_2lists),
    "AddSparseSparseData": sparse.structured_add,
    "ColScaleCSC": sparse.col_scale,
    "ConstructSparseFromList": lambda shape, values, at: sparse.construct_sparse_from_list(
        pt.zeros([shape[0], shape[1]]), values, at
    ),
    "CSMProperties": sparse.csm_properties,
    "DenseFromSparse": sparse.dense_from_sparse,
    "Diag": sparse.diag,
    "EnsureSortedIndices": sparse.ensure_sorted_indices,
    "GetItem2d": lambda x, *bounds: x[slice(*bounds[:3]), slice(*bounds[3:])],
    "GetItemList": sparse.get_item_list,
    "HStack": lambda *blocks: sparse.hstack(blocks),
    "MultiplySparseDenseVector": pt.mul,
    "Remove0": sparse.remove0,
    "RowScaleCSC": sparse.row_scale,
    "SamplingDot": sparse.sampling_dot,
    "Shape": pt.shape,
    "SparseBlockDiagonal": sparse.block_diag,
    "StructuredAddSparseDenseVector": sparse.structured_add_s_v,
    "Transpose": sparse.transpose,
    "Usmm": sparse.usmm,
    "VStack": lambda *blocks: sparse.vstack(blocks),
}
# Each takes PyTensor's op and our inputs. The result's format and dtype are seen to afterwards.
_OPS: dict[str, Callable[..., Any]] = {
    **{name: _plain(function) for name, function in _FUNCTIONS.items()},
    "CSM": lambda op, *arrays: sparse.CSM(op.format)(*arrays),
    "Shape_i": lambda op, x: x.shape[op.i],
    "SpSum": lambda op, x: sparse.sp_sum(x, op.axis),
    "CSMGrad": _csm_gradient,
    "StructuredDotGradCSC": _structured_dot_gradient("csc"),
    "StructuredDotGradCSR": _structured_dot_gradient("csr"),
}


def _conformed(ours: Variable, theirs: Any) -> Variable:
    kind = type_of(theirs)
    if isinstance(kind, sparse.SparseTensorType):
        return as_format(ours, kind.format).astype(kind.dtype)
    return sparse.dense_from_sparse(ours) if is_sparse(ours) else ours


@rule("SparseTensorType", "CSMGrad", "StructuredDotGradCSC", "StructuredDotGradCSR")
def _sparse(site: Site, *inputs: Any) -> Any:
    variables = [x for x in inputs if isinstance(x, Variable)]
    if all(map(is_constant, variables)):
        values = [evaluate(x, {}) if isinstance(x, Variable) else x for x in inputs]
        storage = [[None] for _ in site.node.outputs]
        site.op.perform(site.node, values, storage)
        return [value for (value,) in storage]
    if (function := look_up(_OPS, site.op)) is None:
        return NotImplemented
    results = function(site.op, *(x if x is None else as_variable(x) for x in inputs))
    results = results if isinstance(results, list) else [results]
    return list(map(_conformed, results, site.node.outputs))
