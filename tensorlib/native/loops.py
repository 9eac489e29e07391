"""Code generation for fused loops: vectorisation, unrolling, addressing and reductions."""

from __future__ import annotations

import functools
import math
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorlib.native import elementwise
from tensorlib.native.ir import INDEX, Local, Pointer, Type, Value
from tensorlib.native.loop_costs import (
    code_size,
    has_narrow_elements,
    is_mostly_indexing,
    partial_sums,
    unrolls,
)
from tensorlib.native.memory import Array, Workspace
from tensorlib.native.prefetch import CACHE_LINE, distance_ahead
from tensorlib.native.schedule import Loop, contracted_dimensions
from tensorlib.native.statements import (
    MAX_INNER,
    Access,
    Assign,
    Axis,
    Buffer,
    Compute,
    Expression,
    Index,
    Number,
    Statement,
)
from tensorlib.ops import scalar

# A short SIMD loop gets a separate masked tail only if its body has at most this many instructions.
# Masking every iteration adds little to a longer body, and a second copy doubles its compile time.
_TAIL_BUDGET = 16
# An accumulator of up to this many SIMD values fits in half of AVX2's 16 registers. It can stay
# there only if it is indexed by constants, so the loops that clear and store it are unrolled.
_MAX_REGISTER_TOTALS = 8
# A SIMD loop over at least this many registers' worth runs two at a time, to hide latencies.
# In a shorter one, the lanes that the wider tail wastes would outweigh that.
_LONG_LOOP = 8
# A loop that gathers or scatters holds an index for each lane, and more would not fit in registers.
_MAX_INDEXED_LANES = 8

Bounds = tuple[Value, Value]


@dataclass(eq=False, repr=False)
class _Lanes:
    """The SIMD loop being written. `count` of its `width` lanes are in use, or all if `None`."""

    loop: Loop
    width: int
    count: Value | None


class _Tile(NamedTuple):
    """A small array of SIMD values on the stack: a contracted buffer, or an accumulator."""

    cells: Local
    strides: dict[Any, int]
    # For a single sum, how many partial sums it has, to which the terms go in turn.
    chains: int = 1


def _strides(extents: dict[Any, Any]) -> tuple[dict[Any, int], int]:
    """Row-major strides for these extents, and the number of elements."""
    strides, size = {}, 1
    for key, extent in reversed(extents.items()):
        strides[key], size = size, size * extent
    return strides, size


def _is_product(expression: Expression) -> bool:
    return isinstance(expression, Compute) and expression.op == scalar.mul


class LoopWriter:
    """Writes assignments, and the loops around them, as IR.

    `array` gives the storage of a buffer that exists already. With `compact`, loops are neither
    unrolled nor given a separate tail. That suits work which runs once, where the time to compile
    matters more than the time to run.
    """

    def __init__(self, space: Workspace, array: Callable[[Buffer], Array], compact: bool) -> None:
        self.space, self.b, self._array, self._compact = space, space.b, array, compact
        self._counters: dict[Axis, Value] = {}
        self._lanes: _Lanes | None = None
        self._registers: dict[Buffer, Value | None] = {}
        self._tiles: dict[Buffer | Statement, _Tile] = {}
        self._loaded: ChainMap[Any, Value] = ChainMap()

    def make_room(self, buffer: Buffer, lasting: bool, home: LoopWriter) -> Array | None:
        """Allocate a buffer that is about to be written; `None` if registers or a tile hold it.

        Memory is allocated by `home`, which is this writer or that of the calling procedure.
        """
        max_tile = min(MAX_INNER, max(self.space.tile_room // 2, 1))
        gone = {} if lasting else contracted_dimensions(buffer, max_tile)
        rest = {at: n for at, n in enumerate(buffer.shape) if at not in gone}
        if gone and all(n == 1 for n in rest.values()) and len(buffer.writers) == 1:
            self._registers[buffer] = None
            return None
        if simd := next((loop for loop in gone.values() if loop.axis.kind == "simd"), None):
            strides, size = _strides(rest)
            width = self._width(simd)
            self.space.tile_room -= size * width // self.space.lanes
            self._tiles[buffer] = _Tile(self.b.local(Type(buffer.dtype, width), size), strides)
            return None
        return home._allocate(buffer, gone, lasting)

    def holds(self, buffer: Buffer) -> bool:
        """Whether registers or a tile hold a buffer."""
        return buffer in self._registers or buffer in self._tiles

    def _allocate(self, buffer: Buffer, gone: Collection[int], lasting: bool) -> Array:
        """Allocate memory for all of a buffer but the dimensions that are `gone`."""
        shape = [self._extent(1 if at in gone else n) for at, n in enumerate(buffer.shape)]
        panel = self.space.panel if buffer.in_panels else 0
        if panel and (rows := buffer.fastest_dimension) is not None:
            shape[rows] = self.b.round_up(shape[rows], panel)
        array = self.space.allocate(buffer.dtype, shape, lasting)
        array.layout, array.contracted, array.panel = buffer.layout, gone, panel
        return array

    def _extent(self, extent: int | Buffer) -> Value:
        return self.b.const(extent) if isinstance(extent, int) else self._array(extent).item

    def _is_long(self, loop: Loop) -> bool:
        """Whether a SIMD loop is worth a wider body and a separate tail."""
        extent = loop.axis.extent
        is_short = isinstance(extent, int) and extent < _LONG_LOOP * self.space.lanes
        return not (is_short or self._compact)

    def _width(self, loop: Loop) -> int:
        """The lanes of a SIMD loop: one register's, or about two registers' for a long loop."""
        lanes = self.space.lanes
        if not self._is_long(loop) or (2 * lanes > _MAX_INDEXED_LANES and is_mostly_indexing(loop)):
            return lanes
        return 4 * lanes if has_narrow_elements(loop) else 2 * lanes

    def write(self, item: Loop | Statement, bounds: Bounds | None = None) -> None:
        """Write an assignment, or a loop with all that it holds; only within `bounds`, if given."""
        if isinstance(item, Assign):
            self._assign(item)
            return
        assert isinstance(item, Loop)
        starting = [s for s in item.members if isinstance(s, Assign) and s.local_from == item.depth]
        for statement in starting:
            self._start_total(statement)
        for counter in self._turns(item, bounds):
            self._counters.update((member.axes[item.depth], counter) for member in item.members)
            self._loaded = self._loaded.new_child()
            for part in item.body:
                self.write(part)
            self._loaded = self._loaded.parents
        for statement in starting:
            self._finish_total(statement)

    def _turns(self, loop: Loop, bounds: Bounds | None) -> Iterator[Value]:
        """Open a loop, and yield its counter once for each copy of the body to be written."""
        extent = self._extent(loop.axis.extent)
        if loop.axis.stops_at:
            extent = self.b.min(self._counters[loop.axis.stops_at] + 1, extent)
        if loop.axis.kind == "simd":
            width = self._width(loop)
            compact = self._compact or (not self._is_long(loop) and code_size(loop) > _TAIL_BUDGET)
            turns = (
                self.b.in_lanes_between(extent, width, *bounds)
                if bounds
                else self.b.in_lanes(extent, width, compact)
            )
            for counter, count in turns:
                self._lanes = _Lanes(loop, width, count)
                yield counter
            self._lanes = None
        elif unrolls(loop) and not self._compact:
            yield from map(self.b.const, range(extent.constant))
        else:
            start, stop = bounds or (0, extent)
            with self.b.loop(stop, start) as counter:
                yield counter

    def value_of(self, expression: Expression, simd: Axis | None = None) -> Value:
        """Write the code that evaluates an expression, with a lane for each value of `simd`."""
        match expression:
            case Number(value, dtype):
                return self.b.const(value, Type(dtype))
            case Access():
                return self._read(expression, simd)
            case Index():
                return self._index(expression, simd)
            case Compute(scalar.add, (x, y)) if _is_product(x) or _is_product(y):
                x, y = (y, x) if _is_product(y) else (x, y)
                return self._multiply_add(x, self.value_of(y, simd), simd)
            # With a product on both sides, rounding only one would keep equal ones from cancelling.
            case Compute(scalar.sub, (x, y)) if _is_product(x) and not _is_product(y):
                return self._multiply_add(x, -self.value_of(y, simd), simd)
            case Compute(scalar.sub, (x, y)) if _is_product(y) and not _is_product(x):
                left, right = (self.value_of(factor, simd) for factor in y.operands)  # type: ignore[union-attr]
                return self.b.fma(-left, right, self.value_of(x, simd))
        return elementwise.compute(
            expression.op, [self.value_of(x, simd) for x in expression.operands]
        )

    def _multiply_add(self, term: Any, addend: Value, simd: Axis | None) -> Value:
        """`term + addend` as a fused multiply-add, where `term` is a product."""
        left, right = (self.value_of(factor, simd) for factor in term.operands)
        return self.b.fma(left, right, addend)

    def _index(self, index: Index, simd: Axis | None) -> Value:
        """The value of an index."""
        total = self.b.const(index.constant)
        for atom, factor in index.terms:
            term = self._read(atom, simd) if isinstance(atom, Access) else self._counters[atom]
            if atom is simd and self._lanes:
                term = term + self.b.lane_numbers(self._lanes.width)
            total = total + term * factor
        return total

    def _terms(self, access: Access, strides: Any, lane: tuple[Axis, Value] | None) -> list[Value]:
        """The terms of an element's offset, outermost first, so that their sums can be hoisted."""
        fixed, parts = self.b.const(0), []
        for at, index in enumerate(access.index):
            stride = self.b.coerce(strides[at], INDEX)
            if index.constant:
                parts.append(stride * index.constant)
            for atom, factor in index.terms:
                step = stride if factor == 1 else stride * factor
                if isinstance(atom, Access):
                    parts.append(self._read_lane(atom, lane) * step)
                    continue
                parts.append(self._counters[atom] * step)
                if lane and atom is lane[0]:
                    parts.append(lane[1] * step)
        for part in parts:
            fixed = fixed + part if part.op == "const" else fixed
        moving = [part for part in parts if part.op != "const"]
        return [*sorted(moving, key=lambda part: part.block.depth), fixed]

    def _address(self, access: Access, lane: tuple[Axis, Value] | None = None) -> Pointer:
        """The address of an element in memory, for the first lane or the given one."""
        array = self._array(access.buffer)
        start = array.pointer
        if array.panel and (rows := access.buffer.fastest_dimension) is not None:
            # The strides count each earlier row once, so skip those rows of the other columns.
            start += (self._index(access.index[rows], None) & -array.panel) * (array.columns - 1)
        return functools.reduce(Pointer.__add__, self._terms(access, array.strides, lane), start)

    def _cell(self, access: Access) -> tuple[Local, Value]:
        """The tile that holds an element, and its position there."""
        tile = self._tiles[access.buffer]
        strides = [tile.strides.get(at, 0) for at in range(len(access.index))]
        return tile.cells, functools.reduce(Value.__add__, self._terms(access, strides, None))

    def _load(self, pointer: Pointer, width: int = 1, count: Value | None = None) -> Value:
        """Load from memory, or reuse an equal load from the same iteration."""
        key = (pointer.address, width, count)
        if self._loaded.maps[1:] and key in self._loaded:
            return self._loaded[key]
        self._loaded[key] = value = pointer.load(width, count)
        return value

    def _read_lane(self, access: Access, lane: tuple[Axis, Value] | None) -> Value:
        """Read one scalar element, for the first lane or the given one."""
        array = self._array(access.buffer)
        return (
            array.place
            if isinstance(array.place, Value)
            else self._load(self._address(access, lane))
        )

    def _is_contiguous(self, access: Access, simd: Axis) -> bool:
        """Whether consecutive lanes access consecutive addresses."""
        step = self.b.const(0)
        for index, stride in zip(access.index, self._array(access.buffer).strides, strict=True):
            for atom, factor in index.terms:
                if isinstance(atom, Access) and atom.involves(simd):
                    return False
                step = step + stride * factor if atom is simd else step
        return step.constant == 1

    def _each_lane(self, simd: Axis) -> list[tuple[Axis, Value]]:
        """Each lane's offset along `simd`. Unused lanes repeat the last one, to stay in bounds."""
        assert self._lanes
        width, count = self._lanes.width, self._lanes.count
        return [
            (simd, self.b.const(at) if count is None or not at else self.b.min(at, count - 1))
            for at in range(width)
        ]

    def _read(self, access: Access, simd: Axis | None) -> Value:
        """Read an element from a register, a tile or memory, by a SIMD load or lane by lane."""
        if (value := self._registers.get(access.buffer)) is not None:
            return value
        if access.buffer in self._tiles:
            cells, at = self._cell(access)
            if (cells, at) not in self._loaded:
                self._loaded[cells, at] = cells[at]
            return self._loaded[cells, at]
        if not (simd and self._lanes and access.involves(simd)):
            return self._read_lane(access, None)
        if self._is_contiguous(access, simd):
            self._prefetch(access, simd)
            return self._load(self._address(access), self._lanes.width, self._lanes.count)
        return self.b.pack([self._read_lane(access, lane) for lane in self._each_lane(simd)])

    def _prefetch(self, access: Access, simd: Axis) -> None:
        """Ask for what a contiguous read will need later. In a window, the first lag does so."""
        assert self._lanes
        along = next(index for index in access.index if index.steps_with(simd))
        lags = (atom for atom, _ in along.terms if isinstance(atom, Axis) and atom is not simd)
        if self._lanes.count is not None or any(self._counters[x].constant != 0 for x in lags):
            return
        distance = distance_ahead(access, self._array(access.buffer), self._lanes.loop)
        if distance is not None:
            ahead, itemsize = self._address(access) + distance, Type(access.buffer.dtype).itemsize
            for lane in range(0, self._lanes.width, CACHE_LINE // itemsize):
                (ahead + lane).prefetch()

    def _masked(self, value: Value, fill: Any, lanes: range | None = None) -> Value:
        """`value`, with `fill` beyond the end of the loop. It may span only some of the `lanes`."""
        if not self._lanes or self._lanes.count is None:
            return value
        lanes = lanes or range(self._lanes.width)
        is_used = self.b.lane_numbers(len(lanes)) < self._lanes.count - lanes.start
        return self.b.select(is_used, value, fill)

    def _store(self, statement: Assign, value: Value) -> None:
        """Write `value` to a statement's target, combined with the old one if it updates."""
        target, buffer = statement.target, statement.target.buffer
        simd = statement.simd_axis if self._lanes else None

        def combined(old: Callable[[], Value], new: Value) -> Value:
            # With the old value first, LLVM would make a slow masked store of a maximum.
            return (
                elementwise.compute(statement.combiner, [new, old()]) if statement.updates else new
            )

        if buffer in self._registers:
            self._registers[buffer] = value
        elif buffer in self._tiles:
            cells, at = self._cell(target)
            cells[at] = combined(lambda: cells[at], value)
        elif not (simd and self._lanes):
            pointer = self._address(target)
            pointer.store(combined(pointer.load, value))
        elif self._is_contiguous(target, simd):
            pointer, width, count = self._address(target), self._lanes.width, self._lanes.count
            value = self.b.coerce(value, Type(buffer.dtype, width))
            pointer.store(combined(lambda: pointer.load(width, count), value), count)
            if len(buffer.writers) == 1:  # A load would have to wait long for a masked store.
                self._loaded[pointer.address, width, count] = value
        else:
            lanes = list(enumerate(self._each_lane(simd)))
            if statement.updates:
                value = self._masked(value, elementwise.neutral(statement.combiner, buffer.dtype))
            # Backwards, so that the last lane in use overwrites those beyond it.
            for number, lane in reversed(lanes):
                pointer = self._address(target, lane)
                pointer.store(combined(pointer.load, value.lane(number)))

    def _assign(self, statement: Assign) -> None:
        """Write one iteration of an assignment, to its target or to its accumulator."""
        simd, combiner = statement.simd_axis, statement.combiner
        if statement.local_from is None or combiner is None:
            self._store(statement, self.value_of(statement.value, simd))
            return
        cells, at = self._total_cell(statement)
        total, width, value = cells[at], cells.type.lanes, statement.value
        is_fused = isinstance(value, Compute) and combiner == "add" and _is_product(value)
        operands = [self.value_of(x, simd) for x in (value.operands if is_fused else [value])]  # type: ignore[union-attr]
        # An accumulator that is narrower than the loop takes one part of the lanes after another.
        for part in range(self._lanes.width // width if self._lanes else 1):
            some = [x.part(part, width) for x in operands]
            grown = (
                self.b.fma(some[0], some[1], total)
                if is_fused
                else elementwise.compute(combiner, [total, *some])
            )
            if simd and not statement.target.involves(simd):
                grown = self._masked(grown, total, range(part * width, (part + 1) * width))
            total = grown
        cells[at] = total

    def _total_cell(self, statement: Assign) -> tuple[Local, Value]:
        """A reduction's accumulator, and the position in it for the current iteration."""
        tile = self._tiles[statement]
        if tile.chains > 1:
            term = self._counters[statement.axes[-1]].constant
            return tile.cells, self.b.const(term % tile.chains)
        offsets = (self._counters[axis] * stride for axis, stride in tile.strides.items())
        return tile.cells, sum(offsets, self.b.const(0))

    def _kept_points(self, statement: Assign) -> Iterator[None]:
        """Write loops over the elements of a reduction's accumulator, yielding inside them."""
        loops = [
            loop
            for loop in statement.loops
            if statement.axes[loop.depth] in self._tiles[statement].strides
        ]
        size = math.prod(loop.axis.extent for loop in loops)
        unroll = all(map(unrolls, loops)) and size <= _MAX_REGISTER_TOTALS

        def visit(rest: Sequence[Loop]) -> Iterator[None]:
            if not rest:
                yield
                return
            axis: Any = statement.axes[rest[0].depth]
            if unroll:
                for position in range(axis.extent):
                    self._counters[axis] = self.b.const(position)
                    yield from visit(rest[1:])
            else:
                with self.b.loop(axis.extent) as self._counters[axis]:
                    yield from visit(rest[1:])

        return visit(loops)

    def _start_total(self, statement: Assign) -> None:
        """Create a reduction's accumulator, filled with the neutral value."""
        dtype, inside = statement.target.buffer.dtype, statement.axes[statement.local_from :]
        strides, size = _strides(
            {axis: axis.extent for axis in inside if statement.target.involves(axis)}
        )
        width = self._total_width(statement, size)
        if (chains := 1 if self._compact else partial_sums(statement)) > 1:
            cells = self.b.local(Type(dtype, width), chains)
            for chain in range(chains):
                cells[chain] = 0
            self._tiles[statement] = _Tile(cells, {}, chains)
            return
        self._tiles[statement] = _Tile(self.b.local(Type(dtype, width), size), strides)
        for _ in self._kept_points(statement):
            cells, at = self._total_cell(statement)
            cells[at] = elementwise.neutral(statement.combiner, dtype)

    def _total_width(self, statement: Assign, size: int) -> int:
        """The lanes of each of the `size` values in a reduction's accumulator.

        One register is enough for a sum across lanes if other work fills the time between its
        additions. That halves the registers, or the loads and stores, that such sums take.
        """
        loop = next((loop for loop in statement.loops if loop.axis.kind == "simd"), None)
        if loop is None:
            return 1
        simd, *inner = statement.axes[loop.depth :]
        is_spaced = (
            all(map(statement.target.involves, inner)) and size * code_size(loop) > _TAIL_BUDGET
        )
        is_narrow = is_spaced and not statement.target.involves(simd)
        return self.space.lanes if is_narrow else self._width(loop)

    def _finish_total(self, statement: Assign) -> None:
        """Store a reduction's accumulator to its target, combining the lanes if need be."""
        if (tile := self._tiles[statement]).chains > 1:
            sums = [tile.cells[chain] for chain in range(tile.chains)]
            self._store(statement, functools.reduce(Value.__add__, sums))
            return
        for _ in self._kept_points(statement):
            cells, at = self._total_cell(statement)
            self._loaded = self._loaded.new_child()
            self._store(
                statement, cells[at] if self._lanes else self._across(statement.combiner, cells[at])
            )
            self._loaded = self._loaded.parents

    def _across(self, combiner: Any, value: Value) -> Value:
        """Reduce the lanes of a SIMD value to one scalar."""
        if combiner == "add" and value.type.is_float:
            return self.b.across("sum", value)
        if combiner in ("and_", "or_"):
            return (
                self.b.across("any", value) if combiner == "or_" else ~self.b.across("any", ~value)
            )
        lanes = map(value.lane, range(value.type.lanes))
        return functools.reduce(lambda a, b: elementwise.compute(combiner, [a, b]), lanes)
