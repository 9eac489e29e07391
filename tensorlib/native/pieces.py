"""Parallel loops: a large loop becomes a procedure that runs one *piece* of its range.

Pieces write disjoint parts of their results, or partial results of their own, which are combined in
order afterwards. Their number and bounds depend on lengths alone, so the results are the same to
the last bit however many threads run them.
"""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from tensorlib.native import elementwise
from tensorlib.native.ir import INDEX, POINTER, Pointer, Type, Value
from tensorlib.native.loop_costs import code_size
from tensorlib.native.loops import LoopWriter
from tensorlib.native.memory import Array, Workspace, product
from tensorlib.native.schedule import Loop
from tensorlib.native.statements import Access, Assign, Axis, Buffer
from tensorlib.native.threads import COMMON_TEAM, MAX_PIECES, RUN_PIECES

# Work is counted in SIMD operations on one element, of which some 60 take a nanosecond. The least
# in a piece is then 20 us, beside which handing it to another core costs a few percent.
_MIN_PIECE_WORK = 2**20
# An access that goes lane by lane, in those units.
_INDEXED_WORK = 16
# Clearing and combining an element of a partial result costs some 8 units. Each piece has enough
# work to make that a few percent too.
_PARTIAL_WORK = 256
# A loop of unknown length with less work than this for each element mostly waits for memory. More
# cores would gain it little, and every such function would compile slower.
_MIN_ELEMENT_WORK = 12
# Pieces of a SIMD loop begin at multiples of this, and each piece's own arrays have a multiple of
# this many elements. Whatever the dtype, no two pieces then share a SIMD value or a cache line.
_ALIGNMENT = 64
_EXPONENT_BITS = 0x7FF << 52

Extents = tuple[int | Buffer, ...]


def is_worth_splitting(loop: Loop, is_repeated: bool) -> bool:
    """Whether an outermost loop can be cut into pieces, and may be large enough for that to pay.

    A loop that `is_repeated`, as in a scan, is usually short, so it must be known to be large.
    """
    members = _assignments(loop)
    if loop.axis.kind == "inner":
        return False
    if not all(member.combiner or _writes_apart(member) for member in members):
        return False
    work = _work(loop)
    if all(isinstance(n, int) for extents in work for n in extents):
        return _static_work(work) >= 2 * _MIN_PIECE_WORK
    # A product with a matrix has little work for each element, but writes next to nothing.
    is_product = any(
        member.combiner and sum(axis.kind != "inner" for axis in member.axes) > 1
        for member in members
    )
    return not is_repeated and (is_product or _static_work(work) >= _MIN_ELEMENT_WORK)


def _assignments(loop: Loop) -> list[Assign]:
    return [member for member in loop.members if isinstance(member, Assign)]


def _writes_apart(statement: Assign) -> bool:
    """Whether different turns of a statement's outermost loop write different elements."""

    def moves(atom: Axis | Access) -> bool:
        return isinstance(atom, Axis) or any(map(atom.involves, statement.axes))

    return any(
        [atom for atom, _ in index.terms if moves(atom)] == statement.axes[:1]
        for index in statement.target.index
    )


def _work(loop: Loop) -> Counter[Extents]:
    """The work for each element, by the lengths of the loops around it."""
    work = Counter[Extents]()
    for member in _assignments(loop):
        indexed = sum(is_index and bool(access.index) for access, is_index in member.reads())
        extents = tuple(axis.extent for axis in member.axes)
        work[extents] += code_size(member) + _INDEXED_WORK * indexed
    return work


def _static_work(work: Counter[Extents]) -> int:
    """The total work, if each length that is not known were 1."""
    return sum(
        each * math.prod(n for n in extents if isinstance(n, int)) for extents, each in work.items()
    )


class SplitLoop:
    """Writes a loop as a procedure for one piece, and the code in `outer` that runs all pieces.

    `array` gives the storage of a buffer in `outer`. The loop's own buffers that need no memory are
    given to `writer`, before `write` is called.
    """

    def __init__(self, loop: Loop, outer: Workspace, array: Callable[[Buffer], Array]) -> None:
        self._loop, self._outer, self._outer_array = loop, outer, array
        self._inner = outer.subroutine("piece", [POINTER, INDEX, INDEX])
        self._context, self._piece, self._scratch = self._inner.b.parameters
        # The values of `outer` that a piece is given. The frame comes first, as `subroutine` asks.
        self._passed: dict[Value, Value] = {outer.frame_address: self._inner.frame_address}
        self._arrays: dict[Buffer, Array] = {}
        self._temporaries: list[Array] = []
        self.writer = LoopWriter(self._inner, self._array, compact=False)

    def write(self) -> None:
        """Write the procedure, the call that runs it for each piece, and the combining."""
        b, inner = self._outer.b, self._inner.b
        shared = [member for member in _assignments(self._loop) if not _writes_apart(member)]
        pieces = self._count_pieces(shared)
        for buffer in dict.fromkeys(x for member in self._loop.members for x in member.writes):
            self._give_scratch(buffer, pieces)
        partials = [self._give_partials(member, pieces) for member in shared]
        self.writer.write(self._loop, self._bounds(self._pass(pieces)))
        self._inner.finish(0)

        context = b.local("int64", len(self._passed)).pointer
        for at, value in enumerate(self._passed):
            Pointer((context + at).address, value.type.dtype).store(value)
        with b.when(pieces.eq(1)):
            b.call(inner.procedure.name, INDEX, context, b.const(0), b.const(0))
        with b.when(pieces > 1):
            procedure = b.procedure_address(inner.procedure.name)
            b.call(RUN_PIECES, INDEX, procedure, context, pieces, b.address_of(COMMON_TEAM))
            if shared:
                with b.loop(pieces) as piece:
                    for member, copies in zip(shared, partials, strict=True):
                        self._combine(member, copies, piece)
        for array in self._temporaries:
            self._outer.release(array)

    def _extent(self, extent: int | Buffer) -> Value:
        b = self._outer.b
        return b.const(extent) if isinstance(extent, int) else self._outer_array(extent).item

    @property
    def _step(self) -> int:
        """Pieces begin at multiples of this."""
        return _ALIGNMENT if self._loop.axis.kind == "simd" else 1

    def _count_pieces(self, shared: list[Assign]) -> Value:
        """As many pieces as have enough work: a power of two, for an even share among threads."""
        b = self._outer.b
        work = sum(
            product([self._extent(n).to("float64") for n in extents]) * float(each)
            for extents, each in _work(self._loop).items()
        )
        elements = sum((self._size(member.target.buffer) for member in shared), b.const(0))
        most = work / (elements.to("float64") * _PARTIAL_WORK + _MIN_PIECE_WORK)
        power = (b.min(most, float(MAX_PIECES)).bits_as("int64") & _EXPONENT_BITS).bits_as(
            "float64"
        )
        steps = self._extent(self._loop.axis.extent) // self._step
        return b.max(b.min(power.to("int64"), steps), 1)

    def _bounds(self, pieces: Value) -> tuple[Value, Value]:
        """Where the current piece begins and ends. The last one may end beyond the loop."""
        extent = self._pass(self._extent(self._loop.axis.extent))
        steps = self._inner.b.round_up(extent, self._step) // self._step
        start, stop = (steps * (self._piece + end) // pieces * self._step for end in (0, 1))
        return start, stop

    def _size(self, buffer: Buffer) -> Value:
        return self._outer.b.coerce(product(self._outer_array(buffer).shape), INDEX)

    def _pass(self, value: Value) -> Value:
        """A scalar of the outer procedure, inside the piece's."""
        b = self._inner.b
        if value.op == "const":
            return b.const(value.detail, value.type)
        if value not in self._passed:
            with b.at_entry():
                word = Pointer(self._context, "int64") + len(self._passed)
                self._passed[value] = Pointer(word.address, value.type.dtype).load()
        return self._passed[value]

    def _array(self, buffer: Buffer) -> Array:
        """The storage of a buffer, inside the piece's procedure."""
        if buffer not in self._arrays:
            self._arrays[buffer] = self._pass_array(self._outer_array(buffer))
        return self._arrays[buffer]

    def _pass_array(self, array: Array) -> Array:
        place: Any = array.place
        place = (
            Pointer(self._pass(place.address), place.dtype)
            if isinstance(place, Pointer)
            else self._pass(place)
        )
        return dataclasses.replace(array, shape=[*map(self._pass, array.shape)], place=place)

    def _copies(self, buffer: Buffer, pieces: Value) -> Array:
        """Allocate a row for each piece that can hold `buffer`; none if there is just one piece."""
        b = self._outer.b
        shape = [b.select(pieces > 1, pieces, 0), b.round_up(self._size(buffer), _ALIGNMENT)]
        self._temporaries.append(self._outer.allocate(buffer.dtype, shape))
        return self._temporaries[-1]

    def _redirect(self, buffer: Buffer, copies: Array, row: Value) -> Pointer:
        """Have pieces use a row of `copies` in place of `buffer`, where there are any."""
        array, rows = self._array(buffer), self._pass_array(copies)
        own = rows.pointer + row * rows.shape[1]
        address = self._inner.b.select(rows.shape[0] > 0, own.address, array.pointer.address)
        array.place = Pointer(address, buffer.dtype)
        return array.place

    def _give_scratch(self, buffer: Buffer, pieces: Value) -> None:
        """Give each thread its own memory for a buffer that is reused in each turn of the loop."""
        if not self.writer.holds(buffer) and self._outer_array(buffer).contracted:
            self._redirect(buffer, self._copies(buffer, pieces), self._scratch)

    def _give_partials(self, statement: Assign, pieces: Value) -> Array:
        """Give each piece its own copy of the target of a reduction or a scatter."""
        b, buffer = self._inner.b, statement.target.buffer
        copies = self._copies(buffer, pieces)
        own, lanes = self._redirect(buffer, copies, self._piece), self._inner.lanes
        if statement.updates:
            neutral = elementwise.neutral(statement.combiner, buffer.dtype)
            count, size = map(self._pass, copies.shape)
            with b.loop(b.select(count > 0, size, 0), step=lanes) as at:
                (own + at).store(b.const(neutral, Type(buffer.dtype, lanes)))
        return copies

    def _combine(self, statement: Assign, copies: Array, piece: Value) -> None:
        """Combine one piece's partial result into the statement's target."""
        b, buffer = self._outer.b, statement.target.buffer
        target, partial = (
            self._outer_array(buffer).pointer,
            copies.pointer + piece * copies.shape[1],
        )
        size = self._size(buffer)
        lanes = 1 if size.constant == 1 else self._outer.lanes
        for at, used in b.in_lanes(size, lanes, compact=True):
            old, new = ((x + at).load(lanes, used) for x in (target, partial))
            total = elementwise.compute(statement.combiner, [old, new])
            (target + at).store(
                total if statement.updates else b.select(piece > 0, total, new), used
            )
