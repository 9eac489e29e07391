"""What operators and the functions of `tensor` do with a sparse operand."""

import warnings
from typing import Any

from tensorlib import tensor as pt
from tensorlib.graph.basic import Constant, Variable
from tensorlib.graph.op import Op, Primitive
from tensorlib.ops import scalar as s
from tensorlib.ops.compound import Rule, parts
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import Cast, Elemwise
from tensorlib.ops.products import MatMul
from tensorlib.ops.reduce import Reduce
from tensorlib.ops.shape import Broadcast, Dim, DimShuffle, Retype
from tensorlib.sparse.basic import as_format, dense_from_sparse, remove0, sp_ones_like, transpose
from tensorlib.sparse.entries import (
    Entries,
    fitting,
    format_of,
    is_sparse,
    same_positions,
    totals,
    values_like,
    with_data,
)
from tensorlib.sparse.math import product

# Functions that are zero where all their operands are.
_KEEP_ZERO = {
    *(s.neg, s.abs, s.sign, s.sqrt, s.ceil, s.floor, s.rint, s.trunc, s.expm1, s.log1p, s.isnan),
    *(s.sin, s.sinh, s.tan, s.tanh, s.arcsin, s.arcsinh, s.arctan, s.arctanh, s.isinf),
    *(s.add, s.sub, s.or_, s.maximum, s.minimum, s.lt, s.gt, s.neq),
}


def _dense(x: Variable) -> Variable:
    return dense_from_sparse(x) if is_sparse(x) else x


def _on_union(op: Elemwise, x: Variable, y: Variable) -> Variable:
    """A function of two sparse matrices, at the positions that either of them stores."""
    union = x
    if not same_positions(x, y):
        ours, theirs = Entries.of(x), Entries.of(y)
        _, rows, columns = map(pt.concatenate, zip(ours[:3], theirs[:3], strict=True))
        union = Entries(rows, rows, columns, ours.m, ours.n).summed(format_of(x))
    return with_data(union, op(values_like(x, union), values_like(y, union)))


def _elementwise(op: Elemwise, *inputs: Variable) -> Variable | None:
    x, y = inputs[0], inputs[-1]
    if op in (s.mul, s.and_) and x.ndim <= 2 and y.ndim <= 2:
        x, y = inputs if is_sparse(x) else inputs[::-1]
        if is_sparse(y) and not same_positions(x, y):
            in_both = pt.flatnonzero(values_like(sp_ones_like(y), x))
            x = Entries.of(x).picked(in_both).matrix(format_of(x))
        return with_data(x, op(Entries.of(x).data, values_like(y, x)))
    is_positive_power = op == s.pow and isinstance(y, Constant) and not y.ndim and y.data > 0
    if is_positive_power or (op == s.true_div and not is_sparse(y) and y.ndim <= 2):
        return with_data(x, op(Entries.of(x).data, values_like(y, x)))
    if op in _KEEP_ZERO and all(map(is_sparse, inputs)):
        if op.arity == 1:
            return with_data(x, op(Entries.of(x).data))
        return remove0(_on_union(op, x, y)) if op.kind == "compare" else _on_union(op, x, y)
    if op in (s.add, s.sub) or op.kind == "compare":
        result = op(*map(_dense, inputs))
        return as_format(result, format_of(x)) if all(map(is_sparse, inputs)) else result
    return None


def _sum(op: Reduce, x: Variable) -> Variable | None:
    if op.combiner != "add":
        return None
    own = Entries.of(x).T if op.axes == (-2,) else Entries.of(x)
    return totals([own.m], own.data, own.rows) if len(op.axes) == 1 else own.data.sum(dtype=x.dtype)


def _with_lengths(x: Variable, *sizes: Any) -> Variable:
    """`x`, checked to have these lengths. `None` is one that is not known beforehand."""
    own, actual = Entries.of(x), parts(x)[3:]
    for size, length in zip(sizes, actual, strict=True):
        if size is not None:
            own = own._replace(data=fitting(own.data, length, size, x, pt.as_tensor(size)))
    m, n = (length if size is None else size for size, length in zip(sizes, actual, strict=True))
    return own._replace(m=m, n=n).matrix(format_of(x))


def _broadcast(op: Broadcast, x: Variable, *sizes: Variable) -> Variable | None:
    return _with_lengths(x, *sizes) if len(sizes) == 2 and not any(x.broadcastable) else None


def _check(op: Check, x: Variable, *others: Variable) -> Variable | None:
    return None if any(map(is_sparse, others)) else with_data(x, op(Entries.of(x).data, *others))


def _as_dense(op: Op, *inputs: Variable) -> Any:
    """As in PyTensor, what has no sparse form takes the dense matrix, with a warning."""
    if not (isinstance(op, Primitive) and any(map(is_sparse, inputs))):
        return None
    names = ", ".join(str(x) for x in inputs if is_sparse(x))
    message = f"{op} has no sparse form, so {names} will be converted to dense. If that is meant, "
    warnings.warn(message + "write .toarray().", stacklevel=2)
    return op(*map(_dense, inputs))


RULES: dict[Any, Rule] = {
    Dim: lambda op, x: parts(x)[op.axis],
    DimShuffle: lambda op, x: transpose(x) if op.order == (-1, -2) else None,
    Retype: lambda op, x: _with_lengths(x, *op.shape),
    Broadcast: _broadcast,
    Check: _check,
    Cast: lambda op, x: with_data(x, op(Entries.of(x).data)),
    Elemwise: _elementwise,
    Reduce: _sum,
    MatMul: lambda op, x, y: product(x, y),
    Op: _as_dense,
}
