"""Triangular loops: the pass that stops a loop over a matrix's columns at the diagonal.

A Cholesky factorisation reads only the lower triangle, and its gradient is zero in the upper one.
So a covariance function, and the chain rule through it, need only half of the pairs of points.
Two analyses find the statements concerned: one forwards, for what is zero above the diagonal, and
one backwards, for what is never read there.
"""

import math
from collections.abc import Sequence

from tensorlib.native.statements import (
    Access,
    Assign,
    Axis,
    Buffer,
    Compute,
    Expression,
    Index,
    Number,
    Routine,
    Statement,
)
from tensorlib.ops import scalar as s
from tensorlib.ops.linalg import Cholesky, CholeskyAdjoint


def shorten_loops(
    statements: Sequence[Statement], outputs: Sequence[Buffer], inexact: bool
) -> list[Statement]:
    """Set `stops_at` on the SIMD loops that may be triangular, once the loops are ordered.

    Returns the statements, with any that then have to supply the zeros. If `inexact`, zero times
    anything counts as zero.
    """
    if not any(map(_reads_lower_triangles, statements)):
        return list(statements)
    vanishing = _vanishing_statements(statements, inexact)
    needed_whole, backwards = set(outputs), []
    for statement in reversed(statements):
        backwards.append(statement)
        if isinstance(statement, Routine):
            needed_whole.update(() if _reads_lower_triangles(statement) else statement.inputs)
            continue
        assert isinstance(statement, Assign)
        target, column = statement.target, statement.simd_axis
        if column and target.buffer not in needed_whole and (row := _row_of_target(statement)):
            column.stops_at = row
        elif column and (row := vanishing.get(statement)):
            if statement.combiner == "add" and (statement.updates or not target.involves(column)):
                column.stops_at = row
            elif _sets_all(statement):
                backwards.append(_cleared(statement))
                column.stops_at = row
        accesses = [access for access, _ in statement.reads()] + [target] * statement.updates
        needed_whole.update(x.buffer for x in accesses if not _stays_in_lower_triangle(x, column))
    return backwards[::-1]


def _reads_lower_triangles(statement: Statement) -> bool:
    return isinstance(statement, Routine) and isinstance(
        statement.node.op, Cholesky | CholeskyAdjoint
    )


def _is_element(access: Access, row: Axis, column: Axis) -> bool:
    """Whether the last two indices are exactly these counters, which no other index uses."""
    rank = len(access.index)
    return (access.dimension_of(row), access.dimension_of(column)) == (rank - 2, rank - 1)


def _possible_rows(statement: Assign) -> list[Axis]:
    """The loops around the SIMD one. With a short one inside it, there would be little to save."""
    return [axis for axis in statement.axes if axis.kind == "outer"] if statement.simd_axis else []


def _row_of_target(statement: Assign) -> Axis | None:
    """The loop over the rows of a matrix that is written with SIMD along its columns."""
    column = statement.simd_axis
    rows = _possible_rows(statement)
    return next(
        (row for row in rows if column and _is_element(statement.target, row, column)), None
    )


def _stays_in_lower_triangle(access: Access, column: Axis | None) -> bool:
    """Whether an access is to the diagonal, or to the current element of a triangular loop."""
    if len(access.index) > 1 and access.index[-2] == access.index[-1]:
        return True
    return bool(column and column.stops_at and _is_element(access, column.stops_at, column))


def _vanishing_statements(statements: Sequence[Statement], inexact: bool) -> dict[Statement, Axis]:
    """The statements whose value is zero where the SIMD counter passes another, with that one."""
    triangular: set[Buffer] = set()
    found: dict[Statement, Axis] = {}

    def vanishes(x: Expression, row: Axis, column: Axis) -> bool:
        match x:
            case Number(value, _):
                return bool(value == 0)
            case Access():
                return x.buffer in triangular and _is_element(x, row, column)
            case Compute(s.add | s.sub | s.neg | s.rounded | s.switch, operands):
                return all(vanishes(term, row, column) for term in operands[-2:])
            case Compute(s.absorbing_mul, (factor, _)) if vanishes(factor, row, column):
                return True
            case Compute(s.mul | s.absorbing_mul, (a, b)):
                return any(
                    (inexact or (isinstance(other, Number) and math.isfinite(other.value)))
                    and vanishes(factor, row, column)
                    for factor, other in ((a, b), (b, a))
                )
        return False

    for statement in statements:
        if isinstance(statement, Routine):
            if isinstance(statement.node.op, CholeskyAdjoint):
                triangular.update(statement.outputs)
            continue
        assert isinstance(statement, Assign)
        target, column, is_triangular = statement.target, statement.simd_axis, False
        # A mere zero, as when a total is cleared, is not worth a triangular loop.
        if column and any(access.buffer in triangular for access, _ in statement.reads()):
            for row in _possible_rows(statement):
                if vanishes(statement.value, row, column):
                    found[statement] = row
                    is_triangular = _is_element(target, row, column) and _sets_all(statement)
        (triangular.add if is_triangular else triangular.discard)(target.buffer)
    return found


def _sets_all(statement: Assign) -> bool:
    """Whether an assignment gives every element of its target, and from the value alone."""
    target = statement.target
    covered = {target.dimension_of(axis): axis.extent for axis in statement.axes}
    is_plain = not statement.combiner and not statement.is_disjoint
    return is_plain and all(covered.get(at, 1) == n for at, n in enumerate(target.buffer.shape))


def _cleared(statement: Assign) -> Assign:
    """An assignment of zero to all that `statement` writes, in loops of the same order."""
    buffer = statement.target.buffer
    axes = [Axis(axis.extent, axis.kind) for axis in statement.axes]
    along = dict(zip(map(statement.target.dimension_of, statement.axes), axes, strict=True))
    point = tuple(
        Index(((along[at], 1),) if at in along else ()) for at in range(len(buffer.shape))
    )
    zero = Number(0, buffer.dtype)
    return Assign(axes, statement.is_prepared, statement.node, Access(buffer, point), zero)
