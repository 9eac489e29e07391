"""Code generation for a whole request, as procedures in the IR.

`run(frame)` does a call, after the work on data if that is out of date. A density also gets
`density`, with the C signature that samplers call.
"""

import math
import mmap
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tensorlib.errors import ParameterError
from tensorlib.graph.basic import Constant
from tensorlib.graph.subgraph import merge_key
from tensorlib.native import (  # noqa: F401  (They register routines.)
    control,
    elimination,
    fourier,
    linalg,
    random,
    routines,
    sorting,
)
from tensorlib.native.interface import Frame, Interface
from tensorlib.native.ir import (
    DOUBLE,
    INDEX,
    POINTER,
    Builder,
    Pointer,
    Procedure,
    Type,
    Value,
    prune,
)
from tensorlib.native.memory import Array, Workspace
from tensorlib.native.passes import lower
from tensorlib.native.region import Region, copy_into
from tensorlib.native.rules import lowering_rules
from tensorlib.native.statements import Buffer, Statement
from tensorlib.native.symbols import libc
from tensorlib.native.target import Target
from tensorlib.native.verify import is_verifying, verify_procedures
from tensorlib.rewrite.program import optimize
from tensorlib.rewrite.request import CompileRequest

# Compilers take more than linear time in the size of a procedure, so large programs get several.
_STATEMENTS_PER_PROCEDURE = 400
# A cache line, so that no aligned SIMD load straddles two.
_ALIGNMENT = 64
# From this size on, memory asks for huge pages where the system has them, as NumPy's does. Touching
# it for the first time is then several times quicker.
_MIN_HUGE_BYTES = 2.0**22


class Module:
    """Compiles a request on construction, into IR `procedures` and their `interface`."""

    def __init__(
        self, request: CompileRequest, constants: Sequence[Constant], target: Target
    ) -> None:
        self._target, self._numbers = target, {merge_key(x): at for at, x in enumerate(constants)}
        program = optimize(request, lowering_rules(request.inexact))
        self._lowered = lower(program, prepares=True, inexact=request.inexact)
        frame = Frame(timers={} if request.profile else None)
        self.procedures: list[Procedure] = []
        self.interface = Interface(
            frame,
            [x.ndim for x in program.inputs],
            [(x.dtype, x.ndim) for x in program.outputs],
        )
        self.program = program
        # Where each buffer that crosses between procedures is described, and its static shape.
        self._described: dict[Buffer, tuple[int, Sequence[int | None]]] = {
            buffer: (frame.words(1 + x.ndim), x.type.shape)
            for x, buffer in zip(program.inputs, self._lowered.inputs, strict=True)
        }
        self._results = [frame.words(1 + x.ndim) for x in program.outputs]
        self._returned = Counter(self._lowered.outputs)
        self._write_reserve()
        self._write_run()
        if request.c_entry:
            self._write_density()
        for procedure in self.procedures:
            prune(procedure.body, set())
        if is_verifying():
            verify_procedures(self.procedures)

    def _start_procedure(
        self, name: str, parameters: list[Type], result: Type = INDEX, exported: bool = False
    ) -> Workspace:
        """Start a procedure whose last parameter is the frame."""
        b = Builder(name, [*parameters, POINTER], result, self._target.has_fma, exported)
        frame, lanes = self.interface.frame, self._target.lanes
        return Workspace(b, frame, b.parameters[-1], lanes, self.procedures)

    def _write_reserve(self) -> None:
        """Write `reserve(slot, bytes, frame)`, which grows an arena slot and gives its memory.

        The slot holds what `malloc` gave, and the memory starts at the first aligned address in
        that. On Windows, the C library's own aligned memory could not be given to `free`.
        """
        space = self._start_procedure("reserve", [POINTER, DOUBLE], POINTER)
        b, (slot, size, _) = space.b, space.b.parameters
        memory, capacity = Pointer(slot, "ptr"), Pointer(slot, "float64") + 1
        with b.when(size >= capacity.load()):
            b.call(libc("free"), None, memory.load())
            rounded = (b.min(size, 2.0**62).to("int64") + _ALIGNMENT) & -_ALIGNMENT
            fresh = b.call(libc("malloc"), POINTER, rounded + _ALIGNMENT)
            memory.store(fresh)
            if hasattr(mmap, "MADV_HUGEPAGE"):
                with b.when((size >= _MIN_HUGE_BYTES) & fresh.bits_as("int64").ne(0)):
                    skipped = _bytes_to_boundary(fresh, mmap.PAGESIZE)
                    advice = b.const(mmap.MADV_HUGEPAGE, Type("int32"))
                    start = Pointer(fresh, "uint8") + skipped
                    b.call(libc("madvise"), None, start, rounded - skipped, advice)
            capacity.store(b.select(fresh.bits_as("int64").eq(0), 0.0, rounded.to("float64")))
        held = memory.load()
        space.finish((Pointer(held, "uint8") + _bytes_to_boundary(held, _ALIGNMENT)).address)

    def _constant_at(self, space: Workspace, x: Constant) -> Array:
        """The storage of a constant that is data, whose address the caller puts in the frame."""
        if merge_key(x) not in self._numbers:
            word = space.frame.words(1)
            self.interface.embedded[word] = x.data
            return space.described(word, x.dtype, x.type.shape)
        words, number = self.interface.constants, self._numbers[merge_key(x)]
        if number not in words:
            words[number] = space.frame.words(1)
        return space.described(words[number], x.dtype, x.type.shape)

    def _region(self, space: Workspace, compact: bool) -> Region:
        """A region that finds the buffers of earlier procedures through the frame."""

        def inherit(buffer: Buffer) -> Array:
            place, static = self._described[buffer]
            array = space.described(place, buffer.dtype, static)
            array.layout, array.panel = buffer.layout, space.panel if buffer.in_panels else 0
            return array if static else Array([], array.item)

        region = Region(space, self._lowered, self._constant_at, compact)
        region.inherit = inherit
        return region

    def _publish(self, space: Workspace, array: Array, place: int) -> None:
        """Describe an array in the frame at `place`, for a later procedure or for the caller."""
        if not array.shape:
            home = space.word(space.frame.words(1), array.dtype)
            home.store(array.item)
            array = Array([], home)
        space.describe(array, place)

    def _write_part(self, statements: list[Statement], results: Sequence[int] = ()) -> str:
        """Write a procedure that runs `statements` and describes the outputs at `results`."""
        space, here = self._start_procedure(f"part{len(self.procedures)}", []), set(statements)
        region = self._region(space, compact=bool(statements) and statements[0].is_prepared)
        made = [b for s in statements for b in s.uses if b.writers and b.writers[0] is s]
        leaving = {
            b for b in made if b in self._returned or not here.issuperset(b.writers + b.readers)
        }
        region.write(statements, kept=leaving, lasting=True)
        for buffer in made:
            if buffer in leaving and not results:
                array, place = region.array(buffer), space.frame.words(1 + len(buffer.shape))
                self._publish(space, array, place)
                self._described[buffer] = place, [n.constant for n in array.shape]
        for position in results:
            buffer = self._lowered.outputs[position]
            array = region.array(buffer)
            if array.slot is not None and self._returned[buffer] == 1:
                self.interface.own_slots[position] = array.slot
            if array.shape and buffer in self._lowered.constants:  # It may be on the stack.
                array, source = space.allocate(array.dtype, array.shape, lasting=True), array
                copy_into(array.pointer, source)
            self._publish(space, array, self._results[position])
        return space.finish(0)

    def _write_run(self) -> None:
        """Write the parts, and `run`, which calls them in order until one fails."""
        statements, outputs = self._lowered.statements, self._lowered.outputs
        prepared = _in_parts([s for s in statements if s.is_prepared])
        *varying, last = _in_parts([s for s in statements if not s.is_prepared]) or [[]]
        names = [self._write_part(part) for part in prepared + varying]
        # The last part describes the outputs that it makes, and as many others as one part may.
        made = {b for s in last for b in s.writes if b.writers[0] is s}
        own = [at for at, buffer in enumerate(outputs) if buffer in made]
        some, *more = _in_parts([at for at, b in enumerate(outputs) if b not in made]) or [[]]
        names.append(self._write_part(last, own + some))
        names += (self._write_part([], results) for results in more)
        space = self._start_procedure("run", [], exported=True)
        b = space.b

        def call_each(procedures: list[str]) -> None:
            for name in procedures:
                status = b.call(name, INDEX, b.parameters[0])
                with b.when(status.ne(0)):
                    b.finish(status)

        with b.when(space.word(0).load().eq(0)):
            call_each(names[: len(prepared)])
            space.word(0).store(1)
        call_each(names[len(prepared) :])
        space.finish(0)

    def _write_density(self) -> None:
        """Write `density`, which wraps `run` in the C signature and flags non-finite results."""
        space = self._start_procedure("density", [INDEX, POINTER, POINTER, POINTER], exported=True)
        b, (count, point, *results, frame) = space.b, space.b.parameters
        gradient, logp = (Pointer(address, "float64") for address in results)
        size = b.const(self._lowered.program.inputs[0].type.shape[0])
        logp.store(-math.inf)
        with b.when(count.ne(size)):
            b.finish(-1)
        space.word(1, "ptr").store(point)
        status = b.call("run", INDEX, frame)
        with b.when(status.ne(0)):
            b.finish(b.select(status.eq(space.frame.status(ParameterError)), 1, -1))
        value, slopes = (space.described(place, "float64", []) for place in self._results)
        logp.store(value.item)
        lanes = space.lanes
        is_bad = b.local(Type("bool", lanes), initial=~(abs(value.item) < math.inf))
        for at, used in b.in_lanes(size, lanes):
            some = (slopes.pointer + at).load(lanes, used)
            (gradient + at).store(some, used)
            is_bad.set(is_bad.value | ~(abs(some) < math.inf))
        space.finish(b.across("any", is_bad.value).to("int64"))


def _bytes_to_boundary(address: Value, alignment: int) -> Value:
    """How far `address` is from the next multiple of `alignment`, a power of two."""
    return -address.bits_as("int64") & (alignment - 1)


def _in_parts(items: list[Any]) -> list[list[Any]]:
    """Split `items` into lists of as many as one procedure takes."""
    size = _STATEMENTS_PER_PROCEDURE
    return [items[first : first + size] for first in range(0, len(items), size)]
