"""Memory layout: the pass between translating a program and fusing its loops.

Each assignment in turn has its loops ordered, by `loop_order.py`. The first assignment to a buffer
lays the buffer out so that the SIMD axis is contiguous. Where a reader needs another layout, the
pass adds a copy: a transposed one of data, which is made only once, or a row-major one for a
routine or an output.
"""

from collections.abc import Sequence

from tensorlib.graph.basic import Apply
from tensorlib.native.elementwise import neutral
from tensorlib.native.loop_order import LoopOrder
from tensorlib.native.statements import (
    MANY_COLUMNS,
    SMALL,
    Access,
    Assign,
    Axis,
    Buffer,
    Expression,
    Number,
    Routine,
    Statement,
    loops_over,
)


def choose_layouts(
    statements: Sequence[Statement], outputs: Sequence[Buffer]
) -> tuple[list[Statement], list[Buffer]]:
    """Order each statement's loops and lay out each buffer, in place.

    Returns the statements with the copies and initialisations that this takes, and the row-major
    buffers that hold the outputs.
    """
    operands = (x for s in statements if isinstance(s, Routine) for x in s.inputs)
    assignments = [s for s in statements if isinstance(s, Assign)]
    layouts = _LayoutPass(LoopOrder(assignments, row_major={*operands, *outputs}))
    for statement in statements:
        if isinstance(statement, Assign):
            layouts.add_assignment(statement)
        elif isinstance(statement, Routine):
            statement.inputs = [layouts.row_major(x, statement.node) for x in statement.inputs]
            layouts.statements.append(statement)
    last_node = statements[-1].node if statements else None
    results = [layouts.row_major(buffer, last_node) for buffer in outputs]
    return layouts.statements, results


class _LayoutPass:
    """The statements that have been dealt with, and the copies made for them."""

    def __init__(self, order: LoopOrder) -> None:
        self._order = order
        self.statements: list[Statement] = []
        self._row_major_copies: dict[Buffer, Buffer] = {}
        self._transposes: dict[tuple[Buffer, int, bool], Buffer] = {}

    def add_assignment(self, statement: Assign) -> None:
        """Order the loops of `statement`, and append it after whatever it turns out to need."""
        target, reads = statement.target, statement.reads()
        if not statement.in_order:
            self._order.sort(statement)
        simd = statement.simd_axis
        if target.buffer.layout is None:
            along = [at for at, index in enumerate(target.index) if simd and index.involves(simd)]
            target.buffer.layout = _with_fastest(target.buffer, along)
        if simd and not statement.is_prepared:
            for access, _ in reads:
                self._read_from_transpose(access, simd, statement.node)
        if statement.combiner:
            self._place_accumulator(statement)
        self.statements.append(statement)

    def row_major(self, buffer: Buffer, node: Apply | None) -> Buffer:
        """`buffer` or, if it has another layout, a copy; either way, kept whole and row-major."""
        if buffer.layout == tuple(range(len(buffer.shape))):
            buffer.pin()
            return buffer
        if buffer not in self._row_major_copies:
            copy = Buffer(buffer.dtype, buffer.shape, buffer.is_prepared)
            copy.pin()
            self._row_major_copies[buffer] = copy
            self._fill(copy, buffer, node)
        return self._row_major_copies[buffer]

    def _fill(self, buffer: Buffer, source: Buffer | Number, node: Apply | None) -> None:
        """Add a statement that sets all of `buffer` to a number, or copies another into it."""
        axes, point = loops_over(buffer.shape)
        value: Expression = Access(source, point) if isinstance(source, Buffer) else source
        self.add_assignment(Assign(axes, buffer.is_prepared, node, Access(buffer, point), value))

    def _read_from_transpose(self, access: Access, simd: Axis, node: Apply | None) -> None:
        """Redirect a strided read of data to a transposed copy, from which it is a SIMD load."""
        buffer = access.buffer
        along = [at for at, index in enumerate(access.index) if index.steps_with(simd)]
        if not buffer.is_prepared or buffer.in_panels or len(along) != 1:
            return
        if not all(isinstance(n, int) or n.is_prepared for n in buffer.shape):
            return
        in_panels = _suits_panels(access, simd, along[0])
        if buffer.fastest_dimension == along[0] and not in_panels:
            return
        if (key := (buffer, along[0], in_panels)) not in self._transposes:
            copy = Buffer(buffer.dtype, buffer.shape, True, _with_fastest(buffer, along))
            copy.in_panels = in_panels
            self._transposes[key] = copy
            self._fill(copy, buffer, node)
        access.buffer = self._transposes[key]

    def _place_accumulator(self, statement: Assign) -> None:
        """Decide from which loop inwards a reduction accumulates in registers or on the stack.

        That is inside the last long loop over the result. If a reduced loop lies outside that one,
        partial results are combined in the target, which must first be set to the neutral value.
        """
        axes, buffer = statement.axes, statement.target.buffer
        reduced = [at for at, axis in enumerate(axes) if not statement.target.involves(axis)]
        long_kept = [
            at for at, axis in enumerate(axes) if at not in reduced and axis.kind != "inner"
        ]
        last_long = max(long_kept, default=-1)
        statement.local_from = next((at for at in reduced if at > last_long), None)
        if reduced and statement.local_from != reduced[0] and not statement.updates:
            statement.updates = True
            start = Number(neutral(statement.combiner, buffer.dtype), buffer.dtype)
            self._fill(buffer, start, statement.node)


def _with_fastest(buffer: Buffer, dimensions: Sequence[int]) -> tuple[int, ...]:
    """A layout for `buffer` that is row-major, except that `dimensions` vary fastest."""
    return (*(at for at in range(len(buffer.shape)) if at not in dimensions), *dimensions)


def _suits_panels(access: Access, simd: Axis, dimension: int) -> bool:
    """Whether a long SIMD loop reads many whole columns of data, in step, along `dimension`."""
    is_long = not isinstance(simd.extent, int) or simd.extent > SMALL
    if not is_long or access.dimension_of(simd) != dimension:
        return False
    columns = 1
    for at, (index, n) in enumerate(zip(access.index, access.buffer.shape, strict=True)):
        if at != dimension and n != 1:
            inner = (x for x, _ in index.terms if isinstance(x, Axis) and x.kind == "inner")
            if not isinstance(n, int) or not any(axis.extent == n for axis in inner):
                return False
            columns *= n
    return columns >= MANY_COLUMNS
