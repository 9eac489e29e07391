"""Code generation for a sequence of statements: fuse them, allocate buffers and call routines."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from tensorlib.graph.basic import Apply, Constant, Variable, describe_work
from tensorlib.graph.op import Primitive
from tensorlib.graph.subgraph import is_literal
from tensorlib.native.ir import Builder, Pointer, Type
from tensorlib.native.loops import LoopWriter
from tensorlib.native.memory import Array, Workspace, product
from tensorlib.native.passes import LoweredProgram, lower
from tensorlib.native.pieces import SplitLoop, is_worth_splitting
from tensorlib.native.schedule import Loop, schedule
from tensorlib.native.statements import Assign, Buffer, Routine, Statement
from tensorlib.ops.control import Check, Cond
from tensorlib.ops.shape import Dim, Reshape
from tensorlib.rewrite.program import Program
from tensorlib.rewrite.simplifier import Require

RoutineWriter = Callable[..., Any]

ROUTINES: dict[type, RoutineWriter] = {}


def routine(op_class: type) -> Callable[[RoutineWriter], RoutineWriter]:
    """Register `writer(site, *inputs)`, which gives the op's output `Array`, or a list of them."""
    return lambda writer: ROUTINES.setdefault(op_class, writer)


@dataclass(eq=False, repr=False)
class RoutineSite:
    """The context in which a routine writes the code for one node.

    Arrays that the routine allocates through it, and does not return, are freed afterwards.
    """

    region: Region
    node: Apply
    allocated: list[Array]

    @property
    def op(self) -> Any:
        return self.node.op

    @property
    def b(self) -> Builder:
        return self.region.space.b

    @property
    def space(self) -> Workspace:
        return self.region.space

    def is_used(self, *outputs: Variable) -> bool:
        """Whether anything reads these outputs of the node. If not, they may stay unfilled."""
        program = self.region.program
        operands = (x for node in program.nodes for x in node.inputs)
        return not set(outputs).isdisjoint([*program.outputs, *operands])

    def new(self, dtype: str, shape: Sequence[Any]) -> Array:
        """Allocate an uninitialised row-major array, for an output or as scratch."""
        self.allocated.append(self.space.allocate(dtype, shape))
        return self.allocated[-1]

    def copy_of(self, array: Array) -> Array:
        """Allocate an array and copy `array` into it."""
        result = self.new(array.dtype, array.shape)
        copy_into(result.pointer, array)
        return result

    def batch_shape(self, *parts: tuple[Array, int]) -> list[Any]:
        """The shape to which leading axes broadcast. Each part is an array and its core rank."""
        leads = [array.shape[: len(array.shape) - core] for array, core in parts]
        return [
            next((s[axis] for s in leads if len(s) >= -axis and s[axis].constant != 1), 1)
            for axis in range(-max(map(len, leads)), 0)
        ]

    def run(self, position: int, arguments: Sequence[Array]) -> list[Array]:
        """Write one of the node's inner programs here, and give its results."""
        outer, program = self.region, self.region.program.inner[self.node][position]
        lowered = lower(program, prepares=False)
        inner = Region(outer.space, lowered, outer.constant_at, outer.compact)
        inner.is_repeated = outer.is_repeated or not isinstance(self.op, Cond)
        inner.arrays.update(zip(lowered.inputs, arguments, strict=True))
        inner.write(lowered.statements, kept=lowered.outputs)
        results = [inner.array(buffer) for buffer in lowered.outputs]
        self.allocated += (inner.array(buffer) for buffer in lowered.outputs if buffer.writers)
        return results


def copy_into(target: Pointer, array: Array) -> None:
    """Copy the elements of a row-major array to `target`."""
    if array.shape:
        target.address.builder.copy(target, array.pointer, product(array.shape))
    else:
        target.store(array.item)


class Region:
    """Writes statements of one program into one procedure, and tracks where their buffers are.

    `constant_at` finds the constants that are data, and `inherit` whatever else was made outside.
    """

    inherit: Callable[[Buffer], Array]
    # Whether it is the body of a loop, such as a scan's.
    is_repeated = False

    def __init__(
        self,
        space: Workspace,
        lowered: LoweredProgram,
        constant_at: Callable[[Workspace, Constant], Array],
        compact: bool,
    ) -> None:
        self.space, self.constant_at, self.compact = space, constant_at, compact
        self.program: Program = lowered.program
        self.arrays: dict[Buffer, Array] = {}
        self._constants = lowered.constants
        self._loops = LoopWriter(space, self.array, compact)

    def array(self, buffer: Buffer) -> Array:
        """The storage of a buffer. One from outside is looked up on first use."""
        if buffer not in self.arrays:
            with self.space.b.at_entry():
                constant = self._constants.get(buffer)
                self.arrays[buffer] = (
                    self.inherit(buffer) if constant is None else self._constant(constant)
                )
        return self.arrays[buffer]

    def _constant(self, x: Constant) -> Array:
        """The storage of a constant: a register or the stack for a literal, or else its data."""
        if not is_literal(x):
            return self.constant_at(self.space, x)
        if not x.ndim:
            return Array([], self.space.b.const(x.data.item(), Type(x.dtype)))
        cells = self.space.b.local(x.dtype, x.data.size)
        for at, value in enumerate(x.data.flat):
            cells[at] = value
        return Array([*map(self.space.b.const, x.data.shape)], cells.pointer)

    def write(
        self, statements: Sequence[Statement], kept: Collection[Buffer], lasting: bool = False
    ) -> None:
        """Fuse and write `statements`, freeing each buffer after its last use.

        The `kept` buffers are not freed. With `lasting`, they outlive the procedure too.
        """
        items = [item for segment in _segments(statements) for item in schedule(segment)]
        members = [item.members if isinstance(item, Loop) else [item] for item in items]
        last_use = {
            buffer: at for at, some in enumerate(members) for s in some for buffer in s.uses
        }
        here, own = set(statements), set[Buffer]()
        for at, (item, some) in enumerate(zip(items, members, strict=True)):
            is_timed = lasting and self.space.frame.timers is not None and _is_heavy(item)
            with self.space.timed(_label(item, some)) if is_timed else nullcontext():
                split = self._split(item)
                writer = split.writer if split else self._loops
                for statement in some:
                    fresh = [b for b in statement.writes if b not in own and b.writers[0] in here]
                    own.update(fresh)
                    lasts = [lasting and buffer in kept for buffer in fresh]
                    if isinstance(statement, Routine):
                        source = statement.inputs[0] if statement.inputs else None
                        is_last_use = source in own and last_use[source] == at
                        if not self._reshape_in_place(statement, kept, own, is_last_use):
                            self._routine(statement, lasts)
                    elif isinstance(statement, Assign) and fresh:
                        self._make_room(statement, writer, *lasts)
                if split:
                    split.write()
                elif isinstance(item, Loop) or (isinstance(item, Assign) and not _is_scalar(item)):
                    self._loops.write(item)
            finished = (buffer for s in some for buffer in s.uses if last_use[buffer] == at)
            for buffer in finished:
                if buffer in own and buffer not in kept and buffer in self.arrays:
                    self.space.release(self.arrays[buffer])

    def _split(self, item: Loop | Statement) -> SplitLoop | None:
        """Start writing `item` in pieces for several threads, if it is a loop where that pays."""
        if (
            isinstance(item, Loop)
            and not self.compact
            and is_worth_splitting(item, self.is_repeated)
        ):
            return SplitLoop(item, self.space, self.array)
        return None

    def _make_room(self, statement: Assign, writer: LoopWriter, lasting: bool) -> None:
        """Allocate the target of an assignment. A scalar is computed here, into a register."""
        buffer = statement.target.buffer
        if _is_scalar(statement):
            self.arrays[buffer] = Array([], self._loops.value_of(statement.value))
        elif array := writer.make_room(buffer, lasting, home=self._loops):
            self.arrays[buffer] = array

    def _reshape_in_place(
        self, statement: Routine, kept: Collection[Buffer], own: set[Buffer], is_last_use: bool
    ) -> bool:
        """Let the result of a reshape use its operand's memory, if that is safe.

        It takes over a slot that would now be freed, or borrows memory that outlives the region.
        """
        if not isinstance(statement.node.op, Reshape):
            return False
        (source, *sizes), (result,) = statement.inputs, statement.outputs
        old = self.array(source)
        if not (sizes and old.shape):
            return False
        new = Array([self.array(size).item for size in sizes], old.pointer)
        if source in own and old.slot is not None:
            if not is_last_use or source in kept:
                return False
            new.slot, old.slot = old.slot, None
        elif result in kept:
            return False
        self.arrays[result] = new
        return True

    def _routine(self, statement: Routine, lasting: list[bool]) -> None:
        """Write a routine, and take its results as buffers, copying those that it does not own."""
        site = RoutineSite(self, statement.node, [])
        writer = ROUTINES[type(site.op) if isinstance(site.op, Primitive) else object]
        results = writer(site, *map(self.array, statement.inputs))
        results = [results] if isinstance(results, Array) else results or []
        for buffer, array, lasts in zip(statement.writes, results, lasting, strict=True):
            if not array.shape:
                array = Array([], array.item)
            elif lasts and (array.slot is None or array not in site.allocated):
                array, source = self.space.allocate(array.dtype, array.shape, lasting=True), array
                copy_into(array.pointer, source)
            elif array not in site.allocated:
                array = site.copy_of(array)
            if array in site.allocated:
                site.allocated.remove(array)
            self.arrays[buffer] = array
        for array in site.allocated:
            self.space.release(array)


def _is_scalar(statement: Assign) -> bool:
    """Whether an assignment has no loops and a scalar target, which then needs no memory."""
    buffer = statement.target.buffer
    return not statement.axes and not buffer.shape


def _is_heavy(item: Loop | Statement) -> bool:
    """Whether a profile should time `item`. A check takes less time than reading the clock."""
    return isinstance(item, Loop) or (
        isinstance(item, Routine) and not isinstance(item.node.op, Dim | Check | Require)
    )


def _label(item: Loop | Statement, statements: Sequence[Statement]) -> str:
    """The name of a loop or a routine in a profile."""
    work = describe_work([statement.node for statement in statements if statement.node])
    if isinstance(item, Loop):
        work = f"loop of {item.axis.extent if isinstance(item.axis.extent, int) else 'n'}: {work}"
    return f"(data only) {work}" if statements[0].is_prepared else work


def _segments(statements: Sequence[Statement]) -> list[list[Statement]]:
    """Split the statements after each check on lengths, so that nothing moves ahead of one."""
    segments: list[list[Statement]] = [[]]
    for statement in statements:
        segments[-1].append(statement)
        if isinstance(statement, Routine) and isinstance(statement.node.op, Require):
            segments.append([])
    return segments
