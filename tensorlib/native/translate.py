"""From a program's nodes to statements."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tensorlib.graph.basic import Apply, Constant, Variable
from tensorlib.native.elementwise import neutral
from tensorlib.native.rules import Put, Take, Windows
from tensorlib.native.statements import (
    MAX_INNER,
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
    accesses,
)
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import Cast, Elemwise
from tensorlib.ops.indexing import Flip, Slice, SliceUpdate
from tensorlib.ops.reduce import Reduce
from tensorlib.ops.shape import Broadcast, Concat, Dim, DimShuffle, Iota, Retype
from tensorlib.rewrite.program import Program

_VIEWS = DimShuffle | Broadcast | Retype | Slice | Flip | Check | Take | Windows | Iota
_MAX_NESTING = 12
_MIN_SIMD = 4

Point = Sequence[Index]


class Translation:
    """The statements of a program, in its order, and the buffers at its boundary.

    With `prepares`, the work on data alone is marked so that it can be kept between calls.
    """

    def __init__(self, program: Program, prepares: bool) -> None:
        self.program = program
        self.statements: list[Statement] = []
        self.constants: dict[Buffer, Constant] = {}
        self._buffers: dict[Variable, Buffer] = {}
        self._holders: dict[Buffer, Variable] = {}
        self._copies: dict[Any, Buffer] = {}
        self._checks: dict[Variable, Statement] = {}
        self._passed: list[Statement] = []
        self._node: Apply | None = None
        self._prepared = set(program.nodes[: program.n_prepared] if prepares else ())
        self._data = set(program.data if prepares else ())
        self._prepares, self._preparing = prepares, False
        extents = {n for shape in program.shapes.values() for n in shape if isinstance(n, Variable)}
        operands = (x for node in program.nodes for x in node.inputs)
        self._uses = Counter([*operands, *program.outputs, *extents])
        self._nested = self._find_nested()

        self.inputs = [self._given(x) for x in program.inputs]
        for node in program.nodes:
            self._node, self._preparing = node, node in self._prepared
            self._translate(node)
        self._preparing = False
        self.outputs = [self._whole(x) for x in program.outputs]

    def _find_nested(self) -> set[Variable]:
        """The elementwise results that are written into the expression of their only user."""
        nested, depth = set(), dict[Variable, int]()
        for node in self.program.nodes:
            if not isinstance(node.op, Elemwise | Cast | Reduce):
                continue
            depth[node.out] = 0
            for x in node.inputs:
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

    def _size(self, x: Variable) -> list[Any]:
        return [n for n in self.program.shapes[x] if n != 1]

    def _is_prepared(self, x: Variable) -> bool:
        return (
            x.owner in self._prepared
            or x in self._data
            or (self._prepares and isinstance(x, Constant))
        )

    def _given(self, x: Variable) -> Buffer:
        """The buffer of a value that comes with its own lengths."""
        self._buffers[x] = Buffer(x.dtype, (0,) * x.ndim, self._is_prepared(x))
        self._buffers[x].pin()
        self._holders[self._buffers[x]] = x
        return self._buffers[x]

    def _buffer(self, x: Variable) -> Buffer:
        if x not in self._buffers:
            assert isinstance(x, Constant)
            self.constants[self._given(x)] = x
        return self._buffers[x]

    def _shape(self, x: Variable) -> tuple[int | Buffer, ...]:
        return tuple(n if isinstance(n, int) else self._whole(n) for n in self.program.shapes[x])

    def _whole(self, x: Variable) -> Buffer:
        """A row-major buffer that holds `x`."""
        buffer = self._buffer(x) if x in self._buffers or not x.owner else self._copies.get(x)
        if buffer is None or buffer.layout != tuple(range(x.ndim)):
            if x not in self._copies:
                outer = self._preparing, self._passed
                self._preparing, self._passed = self._preparing or self._is_prepared(x), []
                self._copies[x] = self._filled(x, x, pinned=True)
                self._preparing, self._passed = outer
            buffer = self._copies[x]
        buffer.pin()
        return buffer

    def _new(self, x: Variable) -> Buffer:
        return Buffer(x.dtype, self._shape(x), self._preparing)

    def _filled(self, like: Variable, x: Variable, pinned: bool = False) -> Buffer:
        buffer = self._new(like)
        if pinned:
            buffer.pin()
        axes, point = _loops(buffer.shape)
        self._assign(axes, Access(buffer, point), self._element(x, point))
        return buffer

    def _scalar(self, x: Variable | int | Buffer) -> Index:
        if isinstance(x, int):
            return Index((), x)
        if isinstance(x, Constant):
            return Index((), int(x.data))
        return Index(((Access(x if isinstance(x, Buffer) else self._whole(x), ()), 1),))

    def _element(self, x: Variable, at: Point) -> Expression:
        """The element of `x` at a point, which may have more axes and be broadcast."""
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
        return Access(self._buffer(x), tuple(at))

    def _computed(self, x: Variable, at: Point) -> Compute:
        return Compute(x.op, tuple(self._element(operand, at) for operand in x.args))

    def _through_view(self, x: Variable, at: list[Index]) -> list[Index]:
        """The point in the first operand of the view `x` that it shows at `at`."""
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
                self._passed.append(self._checks[x])
        return at

    def _position(self, index: Variable, at: Point) -> Index:
        element = self._element(index, at)
        if isinstance(element, Number):
            return Index((), element.value)
        return element if isinstance(element, Index) else Index(((element, 1),))  # type: ignore[arg-type]

    def _translate(self, node: Apply) -> None:
        op, out = node.op, node.outputs[0] if node.outputs else None
        if isinstance(op, Check):
            self._checks[node.out] = self._routine(node, [self._whole(node.inputs[1])], [])
        elif isinstance(op, Dim):
            self._routine(node, [self._buffers[node.inputs[0]]], node.outputs)
        elif isinstance(op, _VIEWS) or out in self._nested:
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
                axes, point = _loops(self._shape(node.inputs[0]))
                kept = tuple(i for axis, i in enumerate(point, -len(point)) if axis not in op.axes)
                self._assign(
                    axes, Access(buffer, kept), self._element(node.inputs[0], point), op.combiner
                )
            elif isinstance(op, Concat):
                self._concatenate(buffer, node.inputs, op.axis)
            else:
                axes, point = _loops(buffer.shape)
                self._assign(axes, Access(buffer, point), self._computed(out, point))

    def _concatenate(self, buffer: Buffer, pieces: Sequence[Variable], axis: int) -> None:
        start = Index()
        for piece in pieces:
            shape = self._shape(piece)
            axes, point = _loops(shape)
            place = list(point)
            place[axis] = start.plus(point[axis])
            self._assign(
                axes, Access(buffer, tuple(place)), self._element(piece, point), disjoint=True
            )
            start = start.plus(self._scalar(shape[axis]))

    def _update(self, node: Apply, op: SliceUpdate | Put) -> None:
        x, value, *where = node.inputs
        buffer = self._buffers.get(x)
        is_spare = buffer and buffer.writers and all(isinstance(w, Assign) for w in buffer.writers)
        if not (
            buffer and is_spare and self._uses[x] == 1 and buffer.is_prepared == self._preparing
        ):
            buffer = self._filled(node.out, x)
        self._buffers[node.out], shape = buffer, list(self._shape(node.out))
        if isinstance(op, SliceUpdate):
            shape[op.axis] = self._extent(where[1])
            axes, point = _loops(shape)
            place = list(point)
            place[op.axis] = self._scalar(where[0]).plus(point[op.axis], op.step)
        else:
            depth = max(index.ndim for index in where)
            selected: list[int | Buffer] = [1] * depth
            for index in where:
                for axis, n in enumerate(self._shape(index), -index.ndim):
                    selected[axis] = selected[axis] if index.type.shape[axis] == 1 else n
            axes, point = _loops([*selected, *shape[len(where) :]])
            place = [*(self._position(index, point[:depth]) for index in where), *point[depth:]]
        combiner = ("or_" if x.dtype == "bool" else "add") if op.add else None
        in_order = isinstance(op, Put) and not op.add and any(index.ndim for index in where)
        target, element = Access(buffer, tuple(place)), self._element(value, point)
        self._assign(axes, target, element, combiner, updates=op.add, in_order=in_order)

    def _extent(self, count: Variable) -> int | Buffer:
        """A length given as an operand, in the form that lets loops over it be shared."""
        merged = self.program.merged[count]
        return merged if isinstance(merged, int) else self._whole(merged)

    def _routine(self, node: Apply, inputs: list[Buffer], outputs: Sequence[Variable]) -> Routine:
        buffers = [self._given(x) for x in outputs]
        statement = Routine([], self._preparing, node, inputs)
        self._add(statement, [(buffer, None) for buffer in inputs], buffers)
        return statement

    def _assign(
        self,
        axes: list[Axis],
        target: Access,
        value: Expression,
        combiner: str | None = None,
        updates: bool = False,
        in_order: bool = False,
        disjoint: bool = False,
    ) -> None:
        buffer, read = target.buffer, [*accesses(value), *list(accesses(target))[1:]]
        if not in_order:
            axes = _arrange(axes, [target, *(access for access, nested in read if not nested)])
        simd = next((axis for axis in axes if axis.kind == "simd"), None)
        if buffer.layout is None:
            fastest = [at for at, index in enumerate(target.index) if simd and index.involves(simd)]
            buffer.layout = tuple(sorted(range(len(buffer.shape)), key=fastest.__contains__))
        if simd and not self._preparing:
            for access, _ in read:
                self._lay_out_along(access, simd)

        local_from = None
        if combiner:
            reduced = [at for at, axis in enumerate(axes) if not target.involves(axis)]
            walls = [
                at for at, axis in enumerate(axes) if at not in reduced and axis.kind != "inner"
            ]
            local_from = next((at for at in reduced if at > max(walls, default=-1)), None)
            if reduced and local_from != reduced[0] and not updates:
                passed, self._passed, updates = self._passed, [], True
                fill_axes, point = _loops(buffer.shape)
                self._assign(
                    fill_axes,
                    Access(buffer, point),
                    Number(neutral(combiner, buffer.dtype), buffer.dtype),
                )
                self._passed = passed
        statement = Assign(
            axes, self._preparing, self._node, target, value, combiner, updates, local_from
        )
        extents = [
            n for n in (*buffer.shape, *(axis.extent for axis in axes)) if isinstance(n, Buffer)
        ]
        needs = [(access.buffer, None if nested else access) for access, nested in read]
        needs += [(extent, None) for extent in extents] + [(buffer, target)] * (not disjoint)
        for check in self._passed:
            statement.needs[check] = [None]
        self._passed = []
        self._add(statement, needs, [buffer])

    def _lay_out_along(self, access: Access, simd: Axis) -> None:
        """Point an access to data at a transposed copy, made once, in which SIMD loads work."""
        buffer = access.buffer
        along = [
            at for at, index in enumerate(access.index) if any(a is simd for a, _ in index.terms)
        ]
        if not buffer.is_prepared or len(along) != 1 or buffer.layout[-1] == along[0]:  # type: ignore[index]
            return
        if (buffer, along[0]) not in self._copies:
            if not buffer.writers or isinstance(buffer.writers[0], Routine):
                buffer.shape = self._shape(self._holders[buffer])
            if not all(isinstance(n, int) or n.is_prepared for n in buffer.shape):
                return
            order = tuple(sorted(range(len(buffer.shape)), key=along.__contains__))
            self._copies[buffer, along[0]] = copy = Buffer(buffer.dtype, buffer.shape, True, order)
            axes, point = _loops(buffer.shape)
            passed, self._passed, self._preparing = self._passed, [], True
            self._assign(axes, Access(copy, point), Access(buffer, point))
            self._passed, self._preparing = passed, False
        access.buffer = self._copies[buffer, along[0]]

    def _add(
        self, statement: Statement, needs: list[tuple[Buffer, Any]], written: list[Buffer]
    ) -> None:
        for buffer, access in needs:
            for writer in buffer.writers:
                statement.needs.setdefault(writer, []).append(access)
        statement.writes = written
        statement.uses = list(dict.fromkeys([*(buffer for buffer, _ in needs), *written]))
        for buffer in statement.uses:
            (buffer.writers if buffer in written else buffer.readers).append(statement)
        self.statements.append(statement)


def _loops(shape: Sequence[int | Buffer]) -> tuple[list[Axis], tuple[Index, ...]]:
    """Loops over the axes of `shape` that need one, and the point that they visit."""
    axes = [None if n == 1 else Axis(n) for n in shape]
    return [*filter(None, axes)], tuple(Index(((axis, 1),) if axis else ()) for axis in axes)


def _arrange(axes: list[Axis], touched: Sequence[Access]) -> list[Axis]:
    """The loops in their order: long ones outside, then the SIMD one, then the small ones.

    With the small ones inside, a model's whole treatment of a few rows (every lag, channel or
    component, forwards and backwards) can happen in one pass over the long axis.
    """

    def size(axis: Axis) -> float:
        return axis.extent if isinstance(axis.extent, int) else math.inf

    def merit(axis: Axis) -> tuple[Any, ...]:
        fastest = [a.index[a.buffer.layout[-1]] for a in touched if a.buffer.layout]
        contiguous = sum(any(atom is axis for atom, _ in index.terms) for index in fastest)
        return size(axis) > SMALL, contiguous, axes.index(axis)

    simd = max((axis for axis in axes if size(axis) >= _MIN_SIMD), key=merit, default=None)
    span = 1.0
    for axis in reversed(axes):
        if axis is simd:
            axis.kind = "simd"
        elif 0 < size(axis) <= SMALL and span * size(axis) <= MAX_INNER:
            axis.kind, span = "inner", span * size(axis)
    return sorted(axes, key=lambda axis: ("outer", "simd", "inner").index(axis.kind))
