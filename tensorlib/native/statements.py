"""The statement form of a program: assignments to buffers inside loop nests, and routine calls.

It lies between the graph and the IR. Loops are still implicit in it, so that they can be reordered
and fused.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

# A static axis up to this long is looped over inside the SIMD loop, or unrolled there. That covers
# the usual numbers of lags, channels and predictors, and leaves rows of data to the SIMD loop.
SMALL = 32
# The most elements that the axes inside a SIMD loop may span together. Each is a SIMD value of one
# or two registers on the stack, so that a temporary is about as large as a first-level cache.
MAX_INNER = 512
# A loop that reads this many columns of data in step outruns the processor's prefetching.
MANY_COLUMNS = 8


@dataclass(eq=False, repr=False)
class Buffer:
    """Storage for one value. A length is an integer, or the scalar buffer that holds it."""

    dtype: str
    shape: tuple[int | Buffer, ...]
    # Whether it depends on data alone, and so is filled once and kept.
    is_prepared: bool = False
    # Its axes from the slowest in memory to the fastest; `None` until the first writer chooses.
    layout: tuple[int, ...] | None = None
    # Whether it must exist whole and in row-major order, as for an output or a routine.
    is_pinned: bool = False
    # Whether its fastest dimension is cut into runs of a SIMD loop's width, and stored run by run:
    # each *panel* holds those rows of every column.
    in_panels: bool = False
    writers: list[Statement] = field(default_factory=list)
    readers: list[Statement] = field(default_factory=list)

    @property
    def fastest_dimension(self) -> int | None:
        """The dimension whose elements are adjacent in memory, once there is a layout."""
        return self.layout[-1] if self.layout else None

    def pin(self) -> None:
        """Keep the buffer whole and row-major."""
        self.is_pinned, self.layout = True, tuple(range(len(self.shape)))


@dataclass(eq=False, repr=False)
class Axis:
    """One loop of a statement. "outer" loops surround the "simd" one; "inner" ones are in it."""

    extent: int | Buffer
    kind: Literal["outer", "simd", "inner"] = "outer"
    # For a triangular loop, the outer one whose counter is its own last value.
    stops_at: Axis | None = None


class Index(NamedTuple):
    """An affine index: a constant plus multiples of loop counters and of integers in buffers."""

    terms: tuple[tuple[Axis | Access, int], ...] = ()
    constant: int = 0

    def plus(self, other: Index, times: int = 1) -> Index:
        """`self + times * other`."""
        scaled = tuple((atom, factor * times) for atom, factor in other.terms)
        return Index(self.terms + scaled, self.constant + other.constant * times)

    def is_just(self, axis: Axis) -> bool:
        """Whether the index is exactly the counter of `axis`."""
        return self == (((axis, 1),), 0)

    def steps_with(self, axis: Axis) -> bool:
        """Whether the counter of `axis` is one of the terms."""
        return any(atom is axis for atom, _ in self.terms)

    def involves(self, axis: Axis) -> bool:
        """Whether the index depends on `axis`, directly or through an integer that it reads."""
        return any(
            atom is axis or (isinstance(atom, Access) and atom.involves(axis))
            for atom, _ in self.terms
        )


@dataclass(eq=False, repr=False)
class Access:
    """One element of a buffer."""

    buffer: Buffer
    index: tuple[Index, ...]

    def involves(self, axis: Axis) -> bool:
        """Whether the element depends on the counter of `axis`."""
        return any(index.involves(axis) for index in self.index)

    def is_contiguous_along(self, axis: Axis) -> bool:
        """Whether `axis` steps along the buffer's fastest dimension."""
        fastest = self.buffer.fastest_dimension
        return fastest is not None and self.index[fastest].steps_with(axis)

    def dimension_of(self, axis: Axis) -> int | None:
        """The dimension whose index is exactly the counter of `axis`, if no other depends on it."""
        found = [at for at, index in enumerate(self.index) if index.involves(axis)]
        return found[0] if len(found) == 1 and self.index[found[0]].is_just(axis) else None


class Number(NamedTuple):
    """A scalar constant in an expression."""

    value: Any
    dtype: str


class Compute(NamedTuple):
    """An elementwise function or a cast, applied to other expressions."""

    op: Any
    operands: tuple[Expression, ...]


Expression = Access | Index | Number | Compute


def loops_over(shape: Sequence[int | Buffer]) -> tuple[list[Axis], tuple[Index, ...]]:
    """A loop for each axis of `shape` whose length is not 1, and the point that the loops visit."""
    axes = [None if n == 1 else Axis(n) for n in shape]
    return [*filter(None, axes)], tuple(Index(((axis, 1),) if axis else ()) for axis in axes)


def accesses(expression: Expression, nested: bool = False) -> Iterator[tuple[Access, bool]]:
    """Every access in an expression, and whether it is part of an index."""
    if isinstance(expression, Compute):
        for operand in expression.operands:
            yield from accesses(operand)
    elif isinstance(expression, Access):
        yield expression, nested
        for index in expression.index:
            yield from accesses(index)
    elif isinstance(expression, Index):
        for atom, _ in expression.terms:
            if isinstance(atom, Access):
                yield from accesses(atom, True)


@dataclass(eq=False, repr=False)
class Statement:
    """One unit of work: an `Assign` or a `Routine`. Later passes fill in the last three fields."""

    # Its loops. The layout pass sorts them, outermost first.
    axes: list[Axis]
    # Whether it depends on data alone, and so runs only when they have changed.
    is_prepared: bool
    # The node that it computes, or a part of.
    node: Any
    # For each statement that must run first, this one's accesses to what that one writes. `None`
    # stands for a dependence that keeps the two out of one loop.
    needs: dict[Statement, list[Access | None]] = field(default_factory=dict, init=False)
    # The buffers that it reads or writes.
    uses: list[Buffer] = field(default_factory=list, init=False)
    # The fused loops around it, outermost first.
    loops: list[Any] = field(default_factory=list, init=False)

    @property
    def writes(self) -> list[Buffer]:
        """The buffers that it writes."""
        raise NotImplementedError

    @property
    def simd_axis(self) -> Axis | None:
        """The loop that is vectorised, if any."""
        return next((axis for axis in self.axes if axis.kind == "simd"), None)


@dataclass(eq=False, repr=False)
class Assign(Statement):
    """`target = value` at each point of `axes`."""

    target: Access
    value: Expression
    # For a reduction, the function that combines values along the axes that the target lacks.
    combiner: Any = None
    # Whether the result is combined with what the target holds, instead of replacing that.
    updates: bool = False
    # Whether several points may overwrite one element, so that the loops must keep their order.
    in_order: bool = False
    # Whether it writes a part of the target that the target's other writers leave alone.
    is_disjoint: bool = False
    # The run-time checks, such as on bounds, that must have passed before it runs.
    checks: list[Statement] = field(default_factory=list)
    # The depth of the loop from which inwards a reduction accumulates in local variables.
    local_from: int | None = None

    @property
    def writes(self) -> list[Buffer]:
        return [self.target.buffer]

    def reads(self) -> list[tuple[Access, bool]]:
        """Every element that it reads, and whether that is used as an index."""
        in_target = (found for index in self.target.index for found in accesses(index))
        return [*accesses(self.value), *in_target]


@dataclass(eq=False, repr=False)
class Routine(Statement):
    """A node that has code of its own, such as a sort, and works on whole row-major buffers."""

    inputs: list[Buffer]
    outputs: list[Buffer]

    @property
    def writes(self) -> list[Buffer]:
        return self.outputs
