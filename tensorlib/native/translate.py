"""Translation of a program's nodes into statements, the first pass of the native back end.

Elementwise ops, reductions and updates become assignments in loop nests. Views, such as slices,
transposes and gathers, produce no statement: they become index arithmetic in their readers. Every
other op becomes a call to its routine. Loop order and layout are left to `layout.py`.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tensorlib.graph.basic import Apply, Constant, Variable
from tensorlib.native.statements import (
    SMALL,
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
    loops_over,
)
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import Cast, Elemwise
from tensorlib.ops.indexing import Flip, Slice, SliceUpdate
from tensorlib.ops.reduce import Reduce
from tensorlib.ops.scalar import switch
from tensorlib.ops.shape import Broadcast, Concat, Dim, DimShuffle, Iota, Retype
from tensorlib.rewrite.lowering import Put, Take, Windows
from tensorlib.rewrite.program import Program

_VIEWS = DimShuffle | Broadcast | Retype | Slice | Flip | Check | Take | Windows | Iota
# Later passes recurse over expressions, so a long chain of ops is cut into statements this deep.
_MAX_NESTING = 12
# A few arrays of this many doubles overflow the second-level cache.
_MIN_STREAMED = 2**16
# With more booleans than this, choosing a value takes longer than loading it.
_MAX_FLAGS = 2

Point = Sequence[Index]


class Translation:
    """Translates a program on construction, into `statements` in the program's order.

    `inputs`, `outputs` and `constants` are the buffers at its boundary. With `prepares`, the work
    on data alone is marked, so that it can be kept between calls.
    """

    def __init__(self, program: Program, prepares: bool) -> None:
        self.program = program
        self.statements: list[Statement] = []
        self.constants: dict[Buffer, Constant] = {}
        self._buffers: dict[Variable, Buffer] = {}
        self._given_variables: dict[Buffer, Variable] = {}
        self._copies: dict[Variable, Buffer] = {}
        self._checks: dict[Variable, Statement] = {}
        # The checks that the expression being built has been read through.
        self._passed_checks: list[Statement] = []
        self._node: Apply | None = None
        self._prepared = set(program.nodes[: program.n_prepared] if prepares else ())
        self._data = set(program.data if prepares else ())
        self._prepares, self._preparing = prepares, False
        extents = {n for shape in program.shapes.values() for n in shape if isinstance(n, Variable)}
        operands = (x for node in program.nodes for x in node.inputs)
        self._uses = Counter([*operands, *program.outputs, *extents])
        self._nested = self._find_nested(self._find_indicators())
        self._inner_reductions = self._find_inner_reductions()
        # The loops that those have added to the reduction being built.
        self._inner_axes: list[Axis] = []

        self.inputs = [self._given(x) for x in program.inputs]
        for node in program.nodes:
            self._node, self._preparing = node, node in self._prepared
            self._translate(node)
        self._preparing = False
        self.outputs = [self._whole(x) for x in program.outputs]

    def _find_nested(self, indicators: set[Variable]) -> set[Variable]:
        """Find the elementwise results that can be inlined into their only user's expression.

        The `indicators` are inlined into all their users, so their own operands must be stored.
        """
        nested, depth = set(indicators), dict[Variable, int]()
        for node in self.program.nodes:
            if not isinstance(node.op, Elemwise | Cast | Reduce):
                continue
            depth[node.out] = 0
            for x in () if node.out in indicators else node.inputs:
                if (
                    isinstance(x.op, Elemwise | Cast)
                    and self._uses[x] == 1
                    and depth[x] < _MAX_NESTING
                    and (x.owner in self._prepared) == (node in self._prepared)
                    and (isinstance(node.op, Reduce) or self._size(x) == self._size(node.out))
                ):
                    nested.add(x)
                    depth[node.out] = max(depth[node.out], depth[x] + 1)
        return nested

    def _find_indicators(self) -> set[Variable]:
        """Find the long floating-point arrays of data that a few booleans decide, such as weights.

        They are inlined wherever they are used. A loop over that many rows waits for memory, and
        the booleans take an eighth of the bytes.
        """
        flags: dict[Variable, int] = {}
        for node in self.program.nodes:
            is_choice = node.op == switch or isinstance(node.op, Cast)
            if not (is_choice and node in self._prepared and node.out.dtype == "float64"):
                continue
            size = math.prod(
                n if isinstance(n, int) else _MIN_STREAMED for n in self._size(node.out)
            )
            flag, *choices = node.inputs
            # A choice that is an array of doubles would have to be read after all.
            count = 1 + sum(flags.get(x, _MAX_FLAGS) for x in choices if self._size(x))
            if flag.dtype == "bool" and size >= _MIN_STREAMED and count <= _MAX_FLAGS:
                flags[node.out] = count
        return set(flags)

    def _find_inner_reductions(self) -> set[Variable]:
        """Find the reductions whose only use is another of the same kind, which can do both."""
        found = set()
        for node in self.program.nodes:
            if isinstance(node.op, Reduce):
                x = node.inputs[0]
                while isinstance(x.op, DimShuffle) and self._uses[x] == 1:
                    x = x.args[0]
                is_alike = isinstance(x.op, Reduce) and x.op.combiner == node.op.combiner
                is_same_phase = (x.owner in self._prepared) == (node in self._prepared)
                if is_alike and is_same_phase and self._uses[x] == 1:
                    found.add(x)
        return found

    def _size(self, x: Variable) -> list[Any]:
        """The lengths of `x` other than 1. If a user has more, inlining would repeat the work."""
        return [n for n in self.program.shapes[x] if n != 1]

    def _is_prepared(self, x: Variable) -> bool:
        """Whether `x` depends on data alone, and is computed only when they change."""
        return (
            x.owner in self._prepared
            or x in self._data
            or (self._prepares and isinstance(x, Constant))
        )

    def _given(self, x: Variable) -> Buffer:
        """Make the buffer of an input, a constant or a routine's result.

        Such an array brings its lengths at run time, so the buffer's shape is a placeholder.
        """
        self._buffers[x] = Buffer(x.dtype, (0,) * x.ndim, self._is_prepared(x))
        self._buffers[x].pin()
        self._given_variables[self._buffers[x]] = x
        return self._buffers[x]

    def _note_lengths(self, buffer: Buffer) -> None:
        """Replace the placeholder shape of data, which the layout pass needs to transpose them."""
        if buffer in self._given_variables and buffer.is_prepared and len(buffer.shape) > 1:
            buffer.shape = self._shape(self._given_variables[buffer])

    def _buffer(self, x: Variable) -> Buffer:
        """The buffer of a variable that has been translated, or of a constant."""
        if x not in self._buffers:
            assert isinstance(x, Constant)
            self.constants[self._given(x)] = x
        return self._buffers[x]

    def _shape(self, x: Variable) -> tuple[int | Buffer, ...]:
        """The lengths of `x`, with a scalar buffer for each that is not static."""
        return tuple(n if isinstance(n, int) else self._whole(n) for n in self.program.shapes[x])

    def _whole(self, x: Variable) -> Buffer:
        """A buffer that holds all of `x`. A view has none of its own, so it is copied into one."""
        if x in self._buffers or not x.owner:
            return self._buffer(x)
        if x not in self._copies:
            outer = self._preparing, self._passed_checks
            self._preparing, self._passed_checks = self._preparing or self._is_prepared(x), []
            self._copies[x] = self._filled(x, x, pinned=True)
            self._preparing, self._passed_checks = outer
        return self._copies[x]

    def _new(self, x: Variable) -> Buffer:
        """Make a buffer for `x`."""
        return Buffer(x.dtype, self._shape(x), self._preparing)

    def _filled(self, like: Variable, x: Variable, pinned: bool = False) -> Buffer:
        """Make a buffer of the shape of `like`, and add a statement that copies `x` into it."""
        buffer = self._new(like)
        if pinned:
            buffer.pin()
        axes, point = loops_over(buffer.shape)
        self._assign(axes, Access(buffer, point), self._element(x, point))
        return buffer

    def _scalar(self, x: Variable | int | Buffer) -> Index:
        """An integer scalar as an index."""
        if isinstance(x, int):
            return Index((), x)
        if isinstance(x, Constant):
            return Index((), int(x.data))
        return Index(((Access(x if isinstance(x, Buffer) else self._whole(x), ()), 1),))

    def _element(self, x: Variable, at: Point) -> Expression:
        """The expression for the element of `x` at a point, which may have extra leading axes."""
        while True:
            static = x.type.shape
            at = [
                Index() if n == 1 else i
                for n, i in zip(static, at[len(at) - x.ndim :], strict=True)
            ]
            if not isinstance(x.op, _VIEWS):
                break
            if isinstance(x.op, Iota):
                return at[0]
            at, x = self._through_view(x, at), x.args[0]
        if isinstance(x, Constant) and x.data.size == 1:
            return Number(x.data.item(), x.dtype)
        if x in self._nested:
            return self._computed(x, at)
        if x in self._inner_reductions:
            return self._reduced_element(x, at)
        return Access(self._buffer(x), tuple(at))

    def _reduced_element(self, x: Variable, at: Point) -> Expression:
        """A term of the reduction `x` at a point. Its loops are added to `_inner_axes`."""
        shape, reduced = self._shape(x.args[0]), x.op.axes
        axes, along = loops_over([n for a, n in enumerate(shape, -len(shape)) if a in reduced])
        self._inner_axes += axes
        kept, summed = iter(at), iter(along)
        point = [next(summed if axis in reduced else kept) for axis in range(-len(shape), 0)]
        return self._element(x.args[0], point)

    def _computed(self, x: Variable, at: Point) -> Compute:
        """The expression that computes the element of an elementwise result from its operands."""
        return Compute(x.op, tuple(self._element(operand, at) for operand in x.args))

    def _through_view(self, x: Variable, at: list[Index]) -> list[Index]:
        """Map a point of the view `x` to the point of its source that it shows."""
        op, (source, *rest) = x.op, x.args
        match op:
            case DimShuffle():
                shown = dict(zip(op.sources(source.ndim), at, strict=True))
                return [shown.get(axis, Index()) for axis in range(-source.ndim, 0)]
            case Slice(axis, step):
                at[axis] = self._scalar(rest[0]).plus(at[axis], step)
            case Flip(axis):
                at[axis] = self._scalar(self._shape(x)[axis]).plus(Index((), -1)).plus(at[axis], -1)
            case Windows():
                last = self._scalar(rest[1]).plus(Index((), -1))
                return [*at[:-2], last.plus(at[-2]).plus(at[-1], -1)]
            case Take():
                depth = x.ndim - source.ndim + len(rest)
                return [*(self._position(index, at[:depth]) for index in rest), *at[depth:]]
            case Check():
                self._passed_checks.append(self._checks[x])
        return at

    def _position(self, index: Variable, at: Point) -> Index:
        """The element of an integer array at a point, as an index."""
        element = self._element(index, at)
        if isinstance(element, Number):
            return Index((), element.value)
        return element if isinstance(element, Index) else Index(((element, 1),))  # type: ignore[arg-type]

    def _translate(self, node: Apply) -> None:
        """Add the statements for one node. Views and inlined nodes have none."""
        op, out = node.op, node.outputs[0] if node.outputs else None
        if isinstance(op, Check):
            self._checks[node.out] = self._routine(node, [self._whole(node.inputs[1])], [])
        elif isinstance(op, Dim):
            self._routine(node, [self._buffers[node.inputs[0]]], node.outputs)
        elif isinstance(op, _VIEWS) or out in self._nested or out in self._inner_reductions:
            pass
        elif out is None or not isinstance(
            op, Elemwise | Cast | Reduce | Concat | SliceUpdate | Put
        ):
            self._routine(node, [self._whole(x) for x in node.inputs], node.outputs)
        elif isinstance(op, SliceUpdate | Put):
            self._update(node, op)
        else:
            self._buffers[out] = buffer = self._new(out)
            if isinstance(op, Reduce):
                axes, point = loops_over(self._shape(node.inputs[0]))
                kept = tuple(i for axis, i in enumerate(point, -len(point)) if axis not in op.axes)
                element = self._element(node.inputs[0], point)
                axes, self._inner_axes = axes + self._inner_axes, []
                self._assign(axes, Access(buffer, kept), element, combiner=op.combiner)
            elif isinstance(op, Concat):
                self._concatenate(buffer, node.inputs, op.axis)
            else:
                axes, point = loops_over(buffer.shape)
                self._assign(axes, Access(buffer, point), self._computed(out, point))

    def _concatenate(self, buffer: Buffer, pieces: Sequence[Variable], axis: int) -> None:
        """Add a statement for each piece, which copies it to its place in `buffer`."""
        sizes = [self._shape(piece)[axis] for piece in pieces]
        starts = itertools.accumulate(map(self._scalar, sizes), Index.plus, initial=Index())
        placed = list(zip(pieces, starts, strict=False))
        if len(buffer.shape) > 1:  # The first piece decides the layout, so narrow ones go last.
            placed.sort(key=lambda pair: (pair[0].type.shape[axis] or SMALL + 1) <= SMALL)
        for piece, start in placed:
            axes, point = loops_over(self._shape(piece))
            place = list(point)
            place[axis] = start.plus(point[axis])
            element = self._element(piece, point)
            self._assign(axes, Access(buffer, tuple(place)), element, is_disjoint=True)

    def _update(self, node: Apply, op: SliceUpdate | Put) -> None:
        """Translate a slice update or a scatter, in place if nothing else uses the old value."""
        x, value, *where = node.inputs
        buffer = self._buffers.get(x)
        if (
            buffer is None
            or buffer in self._given_variables
            or self._uses[x] != 1
            or buffer.is_prepared != self._preparing
        ):
            buffer = self._filled(node.out, x)
        self._buffers[node.out], shape = buffer, list(self._shape(node.out))
        if isinstance(op, SliceUpdate):
            shape[op.axis] = self._extent(where[1])
            axes, point = loops_over(shape)
            place = list(point)
            place[op.axis] = self._scalar(where[0]).plus(point[op.axis], op.step)
        else:
            depth = max(index.ndim for index in where)
            selected: list[int | Buffer] = [1] * depth
            for index in where:
                for axis, n in enumerate(self._shape(index), -index.ndim):
                    selected[axis] = selected[axis] if index.type.shape[axis] == 1 else n
            axes, point = loops_over([*selected, *shape[len(where) :]])
            place = [*(self._position(index, point[:depth]) for index in where), *point[depth:]]
        combiner = ("or_" if x.dtype == "bool" else "add") if op.add else None
        in_order = isinstance(op, Put) and not op.add and any(index.ndim for index in where)
        target, element = Access(buffer, tuple(place)), self._element(value, point)
        self._assign(axes, target, element, combiner=combiner, updates=op.add, in_order=in_order)

    def _extent(self, count: Variable) -> int | Buffer:
        """A count as a loop's length. Equal counts get the same one, so that loops can fuse."""
        merged = self.program.merged[count]
        return merged if isinstance(merged, int) else self._whole(merged)

    def _routine(self, node: Apply, inputs: list[Buffer], outputs: Sequence[Variable]) -> Routine:
        """Add the statement for a node that has code of its own."""
        statement = Routine([], self._preparing, node, inputs, [self._given(x) for x in outputs])
        self.statements.append(statement)
        return statement

    def _assign(self, axes: list[Axis], target: Access, value: Expression, **options: Any) -> None:
        """Add an `Assign`, which waits for the checks that its operands were read through."""
        statement = Assign(axes, self._preparing, self._node, target, value, **options)
        statement.checks, self._passed_checks = self._passed_checks, []
        if not statement.is_prepared:
            for access, _ in statement.reads():
                self._note_lengths(access.buffer)
        self.statements.append(statement)
