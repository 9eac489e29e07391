"""Memory allocation for compiled code: registers, the stack, and the caller's arena.

The arena consists of *slots* in the caller's frame: a pointer and a capacity each. A slot grows
when a call needs more than any before it, so lengths may depend on values, and in the steady state
nothing is allocated. Buffers whose lifetimes do not overlap share a slot.
"""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from tensorlib.native.interface import Frame
from tensorlib.native.ir import DOUBLE, INDEX, POINTER, Builder, Pointer, Procedure, Type, Value
from tensorlib.native.symbols import Symbol, cpython

# An array up to this size goes on the stack, which spares it the call that reserves arena memory.
# For a larger one, that call is small beside the work of filling it.
_MAX_STACK_ARRAY_BYTES = 2048
# What one procedure may put on the stack, in arrays and in tiles of SIMD values. The 320 KiB in all
# fit in the 512 KiB that macOS gives a thread.
_MAX_STACK_BYTES = 64 * 1024
_MAX_TILE_BYTES = 256 * 1024


@dataclass(eq=False)
class Array:
    """An array in generated code: elements in memory, or one scalar in a register.

    It is row-major unless it has a `layout`.
    """

    shape: Sequence[Value]
    place: Pointer | Value
    slot: int | None = None
    layout: Sequence[int] | None = None
    # Axes of which only the current element is kept.
    contracted: Collection[int] = ()
    # The rows in each panel, if it is stored in panels. Its `strides` are then those within one.
    panel: int = 0

    @property
    def dtype(self) -> str:
        return self.place.dtype if isinstance(self.place, Pointer) else self.place.type.dtype

    @property
    def item(self) -> Value:
        """The first element."""
        return self.place[0] if isinstance(self.place, Pointer) else self.place

    @property
    def pointer(self) -> Pointer:
        """The address of the elements. For a scalar in a register, that of a copy."""
        if isinstance(self.place, Pointer):
            return self.place
        return self.place.builder.by_reference(self.place, self.dtype)

    @property
    def columns(self) -> Any:
        """The number of elements in each row of an array that is stored in panels."""
        assert self.layout
        return product([self.shape[axis] for axis in self.layout[:-1]])

    @property
    def strides(self) -> list[Any]:
        """The stride of each axis, in elements; 0 for a contracted axis."""
        strides: list[Any] = [0] * len(self.shape)
        stride: Any = 1
        for at, axis in enumerate(reversed(self.layout or range(len(self.shape)))):
            if axis not in self.contracted:
                extent = self.panel if self.panel and at == 0 else self.shape[axis]
                strides[axis], stride = stride, stride * extent
        return strides


def product(extents: Sequence[Any]) -> Any:
    """The product of lengths, which may be integers or IR values."""
    return functools.reduce(operator.mul, extents, 1)


class Workspace:
    """Gives one procedure its memory, its outside functions and its way to fail, via the frame."""

    def __init__(
        self, builder: Builder, frame: Frame, address: Value, lanes: int, module: list[Procedure]
    ) -> None:
        self.b, self.frame, self.frame_address, self.lanes = builder, frame, address, lanes
        # The rows in a panel: the lanes of the widest SIMD loop.
        self.panel = 2 * lanes
        self._module = module
        self._free: list[int] = []
        self._stack_bytes = 0
        self.tile_room = _MAX_TILE_BYTES // (8 * lanes)  # In registers.
        builder.address_of = functools.cache(self._address_of)

    def finish(self, result: object) -> str:
        """End the procedure by returning `result`, add it to the module, and give its name."""
        self.b.finish(result)
        self._module.append(self.b.procedure)
        return self.b.procedure.name

    def subroutine(self, name: str, parameters: Sequence[Type]) -> Workspace:
        """Start another procedure. Its first parameter must point to the address of the frame."""
        b = Builder(f"{name}{len(self._module)}", parameters, INDEX, self.b.has_fma, False)
        address = Pointer(b.parameters[0], "ptr").load()
        return Workspace(b, self.frame, address, self.lanes, self._module)

    def shared(
        self, name: str, write: Callable[[Workspace, Sequence[Value]], None], *args: Value
    ) -> None:
        """Call a procedure that cannot fail. On its first use, `write` writes its body."""
        if all(procedure.name != name for procedure in self._module):
            b = Builder(name, [POINTER, *(x.type for x in args)], INDEX, self.b.has_fma, False)
            space = Workspace(b, self.frame, b.parameters[0], self.lanes, self._module)
            write(space, b.parameters[1:])
            space.finish(0)
        self.b.call(name, INDEX, self.frame_address, *args)

    def word(self, position: int, dtype: str = "int64") -> Pointer:
        """A pointer to a word of the frame."""
        return Pointer((Pointer(self.frame_address, "int64") + position).address, dtype)

    def _address_of(self, symbol: Symbol) -> Value:
        """Load the address of an outside function from the frame, where the caller puts it."""
        if symbol not in self.frame.symbols:
            self.frame.symbols[symbol] = self.frame.words(1)
        with self.b.at_entry():
            return self.word(self.frame.symbols[symbol], "ptr").load()

    def require(self, ok: Value, error: type[Exception]) -> None:
        """End the call with `error` unless `ok`."""
        if ok.constant != 1:
            with self.b.when(~ok):
                self.b.finish(self.frame.status(error))

    def take_slot(self) -> int:
        """A slot of the arena that is not in use."""
        if not self._free:
            self.frame.slots.append(self.frame.words(2))
            return self.frame.slots[-1]
        return self._free.pop()

    def release(self, array: Array) -> None:
        """Let later arrays reuse the memory of this one."""
        if array.slot is not None:
            self._free.append(array.slot)
            array.slot = None

    def reserve(self, slot: int, dtype: str, shape: Sequence[Value]) -> Pointer:
        """Grow `slot` to hold an array, and give its memory. A float size cannot wrap around."""
        size = (
            self.b.coerce(product([n.to("float64") for n in shape]), DOUBLE) * Type(dtype).itemsize
        )
        address = self.b.call("reserve", POINTER, self.word(slot), size, self.frame_address)
        self.require(address.bits_as("int64").ne(0), MemoryError)
        return Pointer(address, dtype)

    def allocate(self, dtype: str, shape: Sequence[Any], lasting: bool = False) -> Array:
        """Allocate an uninitialised array: on the stack if it is small and not `lasting`."""
        extents = [self.b.coerce(n, INDEX) for n in shape]
        count = math.prod(math.inf if n.constant is None else n.constant for n in extents)
        size = count * Type(dtype).itemsize
        if (
            not lasting
            and 0 <= size <= _MAX_STACK_ARRAY_BYTES
            and self._stack_bytes < _MAX_STACK_BYTES
        ):
            self._stack_bytes += int(size)
            return Array(extents, self.b.local(dtype, int(count)).pointer)
        slot = self.take_slot()
        return Array(extents, self.reserve(slot, dtype, extents), slot)

    def describe(self, array: Array, position: int) -> None:
        """Write an array's address and lengths to the frame."""
        self.word(position, "ptr").store(array.pointer.address)
        for at, extent in enumerate(array.shape, position + 1):
            self.word(at).store(extent)

    def described(self, position: int, dtype: str, static: Sequence[int | None]) -> Array:
        """The array whose address and lengths are in the frame."""
        shape = [
            self.word(at).load() if n is None else self.b.const(n)
            for at, n in enumerate(static, position + 1)
        ]
        return Array(shape, Pointer(self.word(position, "ptr").load(), dtype))

    @contextmanager
    def timed(self, label: str) -> Iterator[None]:
        """Add the time of the code written inside to a timer of the frame."""

        def nanoseconds() -> Value:
            """Read the clock of `time.perf_counter`, which every system has."""
            if sys.version_info < (3, 13):
                return self.b.call(cpython("_PyTime_GetPerfCounter"), INDEX)
            now = self.b.local("int64").pointer
            self.b.call(cpython("PyTime_PerfCounterRaw"), None, now)
            return now.load()

        assert self.frame.timers is not None
        position, start = self.frame.words(1), nanoseconds()
        self.frame.timers[position] = label
        yield
        self.word(position).store(self.word(position).load() + nanoseconds() - start)

    @contextmanager
    def batches(self, *parts: tuple[Array, int]) -> Iterator[list[Pointer]]:
        """Loop over broadcast leading axes, and yield a pointer to the core of each array.

        Each part is an array and its core rank. The first array's leading axes are the full batch.
        """
        pointers = [array.pointer for array, _ in parts]
        whole, core = parts[0]
        rank = len(whole.shape) - core
        with ExitStack() as loops:
            for axis in range(-rank, 0):
                position = loops.enter_context(self.b.loop(whole.shape[axis - core]))
                for i, (array, own) in enumerate(parts):
                    if len(array.shape) >= own - axis and array.shape[axis - own].constant != 1:
                        pointers[i] += position * array.strides[axis - own]
            yield pointers
