"""Rewrites of matrix algebra: diagonals, and factorisations that the data alone decide."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorlib.graph.basic import Apply, Call, Variable
from tensorlib.graph.replace import stand_in, transform
from tensorlib.graph.traversal import toposort
from tensorlib.ops import scalar as s
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import cast
from tensorlib.ops.indexing import Gather, Scatter
from tensorlib.ops.linalg import Cholesky, TriangularSolve, on_diagonal
from tensorlib.ops.products import MatMul
from tensorlib.ops.reduce import Reduce
from tensorlib.ops.shape import Broadcast, Dim, DimShuffle, Iota, Retype, drop
from tensorlib.rewrite.rounding import nonnegative_values
from tensorlib.rewrite.rules import RuleSet, number, rule

# A pass over a matrix with at most this many rows shares a loop with its neighbours, and is as
# quick as fetching the diagonal element by element.
_SMALL_ROWS = 16


@rule(Reduce)
def read_diagonal(out: Variable, x: Variable) -> Variable | None:
    """Fetch a large matrix's diagonal, instead of adding up a copy that is zero elsewhere."""
    match out.op, x:
        case Reduce("add", (-2,)), Call(s.switch, (Call(s.eq, (rows, columns)), a, zero)):
            is_column = rows.op == DimShuffle(1, (-1, None)) and rows.args[0] is columns
            is_square = a.ndim == 2 and 1 not in a.type.shape and not zero.ndim
            if is_column and is_square and isinstance(columns.op, Iota) and number(zero) == 0:
                is_small = (columns.type.shape[0] or math.inf) <= _SMALL_ROWS
                return None if is_small else Gather()(a, columns, columns)
    return None


@rule(Scatter)
def select_diagonal(out: Variable, x: Variable, values: Variable, *at: Variable) -> Variable | None:
    """Make a diagonal matrix by a choice for each element, which needs no storage of its own."""
    match x, at:
        case Call(Broadcast(), (zero, rows, columns)), (Call(Iota(), (n,)) as first, second):
            if first is second and rows is columns is n and number(zero) == 0 and not out.op.add:
                return s.switch(on_diagonal(x), values, x)
    return None


MATRICES = RuleSet(read_diagonal, select_diagonal)


@dataclass(frozen=True, eq=False, repr=False)
class TransposedSolve(TriangularSolve):
    """A `TriangularSolve` that is given the transpose of its matrix. `lower` is of the matrix."""


@rule(TriangularSolve)
def solve_without_transposing(out: Variable, a: Variable, b: Variable) -> Variable | None:
    """Read a transposed matrix where it is, as a copy takes longer than solving for a vector."""
    swapped = (*range(-a.ndim, -2), -1, -2)
    if (
        isinstance(a.op, DimShuffle)
        and a.args[0].ndim == a.ndim
        and a.op.sources(a.ndim) == swapped
    ):
        return TransposedSolve(out.op.lower, out.op.unit)(a.args[0], b)
    return None


class _Multiple(NamedTuple):
    """A scalar that varies, times data; or either alone. `is_factor` marks a Cholesky factor."""

    scale: Variable | None
    data: Variable | None
    is_factor: bool = False


def hoist_factors(outputs: Sequence[Variable], varying: Sequence[Variable]) -> list[Variable]:
    """Factorise a positive multiple of a matrix of data only once: `chol(s K) = sqrt(s) chol(K)`.

    The scalar is then moved past the solves, products and diagonals that use the factor, so that
    the gradient needs no matrix either. This comes before differentiation, and changes rounding.
    """
    if not any(isinstance(node.op, Cholesky) for node in toposort(outputs)):
        return list(outputs)
    moving, multiples = set(varying), dict[Variable, _Multiple]()

    def parts(x: Variable) -> _Multiple | None:
        if x not in moving:
            return _Multiple(None, x)
        if all(x.broadcastable):
            return _Multiple(drop(x, range(x.ndim)), None)
        return multiples.get(x)

    def build(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if moving.isdisjoint(inputs) or isinstance(node.op, Dim):
            return None
        results = node.outputs if inputs == node.inputs else node.op.rebuild_node(node, inputs)
        out = results[0]
        if out.dtype == "float64" and out.ndim:
            operands = [parts(x) for x in inputs]
            found = _as_multiple(out, operands)
            if found and found.data is not None and found.data.ndim == out.ndim:
                results = [stand_in(found.data * found.scale, out)] if found.is_factor else results
                multiples[results[0]] = found
            elif (better := _without_scale(out, operands)) is not None:
                results = [stand_in(better, out)]
        moving.update(results)
        return results

    return transform(outputs, {}, build)


def _times(a: Variable | None, b: Variable | None) -> Variable | None:
    return b if a is None else a if b is None else a * b


def _over(a: Variable | None, b: Variable | None) -> Variable | None:
    return a if b is None else (1 if a is None else a) / b


def _as_multiple(out: Variable, operands: list[_Multiple | None]) -> _Multiple | None:
    """`out` as a scalar times data, if its operands are such and its op keeps that form."""
    match out.op, operands:
        case s.mul, (_Multiple() as a, _Multiple() as b):
            return _Multiple(_times(a.scale, b.scale), _times(a.data, b.data))
        case s.true_div, (_Multiple() as a, _Multiple() as b):
            return _Multiple(_over(a.scale, b.scale), _over(a.data, b.data))
        case MatMul(), (_Multiple(a, Variable() as left), _Multiple(b, Variable() as right)):
            return _Multiple(_times(a, b), left @ right)
        case Cholesky(), (_Multiple(Variable() as scale, Variable() as data),):
            if _is_nonnegative(scale):
                root = s.sqrt(s.switch(scale > 0, scale, cast(math.nan, scale.dtype)))
                return _Multiple(root, Cholesky()(data), is_factor=True)
        case s.switch, (_Multiple(None, flag), _Multiple(_, Variable() as data) as kept, _):
            if number(out.args[2]) == 0:
                return kept._replace(data=s.switch(flag, data, out.args[2]))
        case DimShuffle() | Retype() | Check() | Gather() | Reduce("add"), (
            _Multiple(Variable(), Variable() as data) as first,
            *others,
        ) if all(other and other.scale is None for other in others):
            return first._replace(data=out.op(data, *out.args[1:]))
    return None


def _without_scale(out: Variable, operands: list[_Multiple | None]) -> Variable | None:
    """A solve or a product with a multiple of a factor, in terms of the factor alone."""
    match out.op, operands:
        case TriangularSolve(unit=False), (_Multiple(scale, factor, True), _):
            return out.op(factor, out.args[1]) / scale
        case MatMul(), (_Multiple(scale, factor, True), _):
            return scale * out.op(factor, out.args[1])
        case MatMul(), (_, _Multiple(scale, factor, True)):
            return scale * out.op(out.args[0], factor)
    return None


def _is_nonnegative(x: Variable) -> bool:
    return x in nonnegative_values(toposort([x]))
