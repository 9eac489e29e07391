"""Products, sums and elementwise functions of sparse matrices."""

from collections.abc import Callable
from typing import Any

from tensorlib import tensor as pt
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops.shape import broadcast, drop, expand, iota, length, lengths, move
from tensorlib.sparse.basic import as_format, dense_from_sparse
from tensorlib.sparse.entries import (
    Entries,
    fitting,
    format_of,
    gather,
    is_sparse,
    totals,
    values_like,
    with_data,
)
from tensorlib.sparse.variable import as_sparse_variable
from tensorlib.tensor.elementwise import add, eq, ge, gt, le, lt, mul, neq, sub

__all__ = [
    "abs", "add", "add_s_s_data", "arcsin", "arcsinh", "arctan", "arctanh", "ceil", "conj",
    "conjugate", "deg2rad", "dot", "eq", "expm1", "floor", "ge", "gt", "le", "log1p", "lt", "mul",
    "mul_s_v", "multiply", "neg", "neq", "rad2deg", "rint", "sampling_dot", "sign", "sin", "sinh",
    "sp_sum", "sqr", "sqrt", "structured_add", "structured_add_s_v", "structured_dot",
    "structured_exp", "structured_log", "structured_maximum", "structured_minimum",
    "structured_pow", "structured_sigmoid", "sub", "subtract", "tan", "tanh", "true_dot", "trunc",
    "usmm",
]  # fmt: skip


def product(x: Variable, y: Variable) -> Variable:
    """`x @ y` for matrices of one dtype, which is sparse if both are."""
    if not is_sparse(x):
        return product(y.T, x.mT).mT
    own = Entries.of(x)
    if is_sparse(y) or y.type.shape[-2] is not None:
        columns = fitting(own.columns, own.n, length(y, -2), x, y)
    else:  # The compiler learns that the lengths are equal, and so checks data's indices once.
        columns, y = own.columns, broadcast(y, [*lengths(y)[:-2], own.n, length(y, -1)])
    if is_sparse(y):
        places, found = Entries.of(as_format(y, "csr")).in_rows(columns)
        data, rows = gather(own.data, places) * found.data, gather(own.rows, places)
        return Entries(data, rows, found.columns, own.m, found.n).summed(format_of(x))
    # With a vector, this is what `native/sparse.py` has a routine for.
    is_vector = y.broadcastable[-1]
    lines = move(y, y.ndim - 2, 1, 0)
    lines = drop(lines, [-1]) if is_vector else lines
    terms = expand(own.data, range(1, lines.ndim)) * gather(lines, columns)
    result = totals([own.m, *lengths(lines)[1:]], terms, own.rows)
    return move(expand(result, [-1]) if is_vector else result, 0, 1, y.ndim - 2)


def structured_dot(x: Any, y: Any) -> Variable:
    """`x @ y`, which is sparse if both are and otherwise dense."""
    return pt.matmul(x, y)


def dot(x: Any, y: Any) -> Variable:
    """`x @ y`, as a dense tensor."""
    result = pt.matmul(x, y)
    return dense_from_sparse(result) if is_sparse(result) else result


def stored_in_full(x: Variable, format: str = "csr") -> Variable:
    """A dense matrix as a sparse one that stores its zeros too, which so keep their gradients."""
    m, n = lengths(x := pt.specify_shape(x, [None, None]))
    rows, columns = (at.ravel() for at in pt.broadcast_arrays(iota(m, 1), iota(n)))
    return as_format(Entries(x.ravel(), rows, columns, m, n).matrix("csr"), format)


def true_dot(x: Any, y: Any, grad_preserves_dense: bool = True) -> Variable:
    """`x @ y`, as a sparse matrix."""
    x, y = as_variable(x), as_variable(y)
    result = pt.matmul(x, y)
    return result if is_sparse(result) else as_format(result, format_of(x if is_sparse(x) else y))


def usmm(alpha: Any, x: Any, y: Any, z: Any) -> Variable:
    """`alpha * dot(x, y) + z`."""
    return dot(x, y) * alpha + z


def sampling_dot(x: Any, y: Any, p: Any) -> Variable:
    """`p * (x @ y.T)` for dense `x` and `y`, computed only at the positions that `p` stores."""
    x, y, p = as_variable(x), as_variable(y), as_sparse_variable(p)
    own = Entries.of(p)
    left = gather(x, fitting(own.rows, own.m, length(x, 0), p, x))
    right = gather(y, fitting(own.columns, own.n, length(y, 0), p, y))
    return with_data(p, own.data * pt.vecdot(left, right))


def sp_sum(x: Any, axis: int | None = None, sparse_grad: bool = False) -> Variable:
    """The dense sum over an axis, or over both. `sparse_grad` has no effect."""
    return pt.sum(as_sparse_variable(x), axis)


def _on_stored(function: Any) -> Callable[..., Variable]:
    """`function` of the stored values and, if it takes two operands, of `y` at their positions."""

    def apply(x: Any, *y: Any) -> Variable:
        x = as_sparse_variable(x)
        others = [z if type(z) in (int, float) else values_like(as_variable(z), x) for z in y]
        return with_data(x, function(Entries.of(x).data, *others))

    name = getattr(function, "__name__", function)
    apply.__doc__ = f"`tensor.{name}` of the stored values. Other elements stay zero."
    return apply


abs, neg, sign, sqr, sqrt = map(_on_stored, (pt.abs, pt.neg, pt.sign, pt.sqr, pt.sqrt))
sin, sinh, tan, tanh = map(_on_stored, (pt.sin, pt.sinh, pt.tan, pt.tanh))
arcsin, arcsinh, arctan, arctanh = map(_on_stored, (pt.arcsin, pt.arcsinh, pt.arctan, pt.arctanh))
ceil, floor, rint, trunc = map(_on_stored, (pt.ceil, pt.floor, pt.round, pt.trunc))
deg2rad, rad2deg, expm1, log1p = map(_on_stored, (pt.deg2rad, pt.rad2deg, pt.expm1, pt.log1p))
structured_exp, structured_log, structured_pow = map(_on_stored, (pt.exp, pt.log, pt.pow))
structured_maximum, structured_minimum = map(_on_stored, (pt.maximum, pt.minimum))
structured_add, structured_sigmoid, conjugate = map(_on_stored, (pt.add, pt.sigmoid, pt.conj))
add_s_s_data, conj, mul_s_v, multiply, subtract = structured_add, conjugate, mul, mul, sub


def structured_add_s_v(x: Any, y: Any) -> Variable:
    """`x` with the vector `y` added to each row, where `x` is not zero."""
    x = as_sparse_variable(x)
    data = Entries.of(x).data
    return with_data(x, data + pt.switch(pt.neq(data, 0), values_like(as_variable(y), x), 0))
