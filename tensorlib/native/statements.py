"""Statements: assignments to buffers inside loop nests, with every view folded into an index."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

# A static axis up to this long is looped over inside the SIMD loop, or unrolled there.
SMALL = 32
# The most elements that such axes may span together, as each is a SIMD value on the stack.
MAX_INNER = 512


@dataclass(eq=False, repr=False)
class Buffer:
    """The elements of one value. A length is an integer, or the scalar buffer that holds it."""

    dtype: str
    shape: tuple[int | Buffer, ...]
    # Whether it depends on data alone, and so is filled once and kept.
    is_prepared: bool = False
    # Its axes from the slowest in memory to the fastest; `None` until the first writer chooses.
    layout: tuple[int, ...] | None = None
    # Whether it must exist whole and in row-major order, as for an output or a routine.
    is_pinned: bool = False
    writers: list[Statement] = field(default_factory=list)
    readers: list[Statement] = field(default_factory=list)

    def pin(self) -> None:
        self.is_pinned, self.layout = True, tuple(range(len(self.shape)))


@dataclass(eq=False, repr=False)
class Axis:
    """A loop of one statement. Those of kind "outer" surround the SIMD loop, "inner" are in it."""

    extent: int | Buffer
    kind: Literal["outer", "simd", "inner"] = "outer"


class Index(NamedTuple):
    """A constant plus multiples of loop counters and of integers read from buffers."""

    terms: tuple[tuple[Axis | Access, int], ...] = ()
    constant: int = 0

    def plus(self, other: Index, times: int = 1) -> Index:
        scaled = tuple((atom, factor * times) for atom, factor in other.terms)
        return Index(self.terms + scaled, self.constant + other.constant * times)

    def is_just(self, axis: Axis) -> bool:
        return self == (((axis, 1),), 0)

    def involves(self, axis: Axis) -> bool:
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
        return any(index.involves(axis) for index in self.index)

    def dimension_of(self, axis: Axis) -> int | None:
        """The dimension that `axis` alone runs along, if no other one depends on it."""
        found = [at for at, index in enumerate(self.index) if index.involves(axis)]
        return found[0] if len(found) == 1 and self.index[found[0]].is_just(axis) else None


class Number(NamedTuple):
    value: Any
    dtype: str


class Compute(NamedTuple):
    op: Any
    operands: tuple[Expression, ...]


Expression = Access | Index | Number | Compute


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
    """Something to run after all that it `needs`.

    For each of those, the list holds this statement's accesses to what the other writes, with
    `None` for a need that no sharing of loops can meet.
    """

    axes: list[Axis]
    is_prepared: bool
    # The node that it computes, or a part of.
    node: Any
    needs: dict[Statement, list[Access | None]] = field(default_factory=dict, init=False)
    uses: list[Buffer] = field(default_factory=list, init=False)
    writes: list[Buffer] = field(default_factory=list, init=False)
    # The loops around it, outermost first, once it is scheduled.
    loops: list[Any] = field(default_factory=list, init=False)


@dataclass(eq=False, repr=False)
class Assign(Statement):
    """`target = value` at each point of `axes`, with a `combiner` over those that it lacks.

    The combining goes on in registers from the loop at depth `local_from` inwards. With `updates`,
    the result is combined with what the target holds instead of replacing that.
    """

    target: Access
    value: Expression
    combiner: Any = None
    updates: bool = False
    local_from: int | None = None


@dataclass(eq=False, repr=False)
class Routine(Statement):
    """A node that has code of its own, on whole row-major buffers."""

    inputs: list[Buffer]
