"""Loop order: which axis of a statement is vectorised, and which loops go around and inside it.

Statements fuse only if they order their loops alike. So where they have several long axes, such as
geos and weeks, the choice is made once for all the statements that share arrays along those axes.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence

from tensorlib.native.statements import MAX_INNER, SMALL, Access, Assign, Axis, Buffer

# A shorter axis would leave lanes of an AVX2 register idle, so it is looped over instead.
_MIN_SIMD = 4
_OUTERMOST_FIRST = ("outer", "simd", "inner")
# A long axis inside the SIMD loop makes each temporary along it a tile of that many SIMD values.
# Beyond this many in all, the tiles would crowd others off the stack.
_MAX_TILE_VALUES = 2 * MAX_INNER


def _length(axis: Axis) -> float:
    return axis.extent if isinstance(axis.extent, int) else math.inf


def _long_axes(statement: Assign) -> list[Axis]:
    return [axis for axis in statement.axes if _length(axis) > SMALL]


def _operands(statement: Assign) -> list[Access]:
    """The target, and what is read other than as an index."""
    return [statement.target, *(access for access, is_index in statement.reads() if not is_index)]


class LoopOrder:
    """Chooses the order of loops for `statements`. The `row_major` buffers must end up so.

    A *family* is a set of long axes, of different statements, that run along the same dimensions of
    the arrays which those statements share.
    """

    def __init__(self, statements: Sequence[Assign], row_major: Collection[Buffer]) -> None:
        self._row_major = row_major
        self._parents: dict[Hashable, Hashable] = {}
        nests = [
            s for s in statements if not (s.is_prepared or s.in_order) and len(_long_axes(s)) > 1
        ]
        self._strided = Counter[Hashable]()
        self._transposed = Counter[Hashable]()
        self._members: dict[Hashable, list[tuple[Assign, Axis]]] = defaultdict(list)
        for statement in nests:
            self._join_families(statement)
        for statement in nests:
            for axis in _long_axes(statement):
                self._members[self._family(axis)].append((statement, axis))
            self._count_strided_accesses(statement)
        # The lengths of each axis that is summed over for every lane, and of that SIMD axis.
        self._summed = {
            (axis.extent, simd.extent)
            for statement in nests
            if statement.target.involves(simd := self._best(statement))
            for axis in _long_axes(statement)
            if not statement.target.involves(axis)
        }
        fitting = filter(self._fits_inside, self._members.values())
        self._inside = {axis for members in fitting for _, axis in members}

    def sort(self, statement: Assign) -> None:
        """Set each loop's kind and sort them: long ones outside, the SIMD one, then short ones.

        With the short ones inside, a model's whole treatment of a few rows (every lag, channel or
        component, forwards and backwards) can happen in one pass over the long axis.
        """
        axes, operands = statement.axes, _operands(statement)

        def merit(axis: Axis) -> tuple[object, ...]:
            """Among equals, prefer the axis with more contiguous accesses, and then the last."""
            contiguous = sum(access.is_contiguous_along(axis) for access in operands)
            return _length(axis) > SMALL, self._rank(axis), contiguous, axes.index(axis)

        simd = max((axis for axis in axes if _length(axis) >= _MIN_SIMD), key=merit, default=None)
        span = 1.0
        for axis in reversed(axes):
            may_be_inside = 0 < _length(axis) <= SMALL or axis in self._inside
            if axis is simd:
                axis.kind = "simd"
            elif may_be_inside and span * _length(axis) <= MAX_INNER:
                axis.kind, span = "inner", span * _length(axis)
        statement.axes = sorted(axes, key=lambda axis: _OUTERMOST_FIRST.index(axis.kind))

    def _family(self, key: Hashable) -> Hashable:
        """The representative of an axis, or of a buffer's dimension, by union-find."""
        while (parent := self._parents.get(key, key)) != key:
            self._parents[key] = self._parents.get(parent, parent)
            key = parent
        return key

    def _join_families(self, statement: Assign) -> None:
        """Join each long axis with the dimensions that it steps along, in arrays with several."""
        for access in _operands(statement):
            axes = [axis for axis in _long_axes(statement) if access.involves(axis)]
            for axis in axes if len(axes) > 1 else ():
                for at, index in enumerate(access.index):
                    if (axis, 1) in index.terms:
                        self._parents[self._family(axis)] = self._family((access.buffer, at))

    def _count_strided_accesses(self, statement: Assign) -> None:
        """Count, for each family, the accesses that would go lane by lane or need a transpose."""
        for access in _operands(statement):
            buffer = access.buffer
            for at, index in enumerate(access.index):
                axes = [axis for axis in _long_axes(statement) if index.involves(axis)]
                steady = [axis for axis in axes if (axis, 1) in index.terms]
                self._strided.update(self._family(axis) for axis in axes if axis not in steady)
                if axes and not steady:  # Nor should its writer make this dimension the fastest.
                    self._strided[self._family((buffer, at))] += 1
                if self._is_row_major(buffer) and any(n != 1 for n in buffer.shape[at + 1 :]):
                    counts = self._transposed if buffer.is_prepared else self._strided
                    counts.update(map(self._family, steady))

    def _is_row_major(self, buffer: Buffer) -> bool:
        return buffer.is_pinned or buffer in self._row_major

    def _rank(self, axis: Axis) -> tuple[float, ...]:
        """How well a family suits SIMD: few strided accesses, then length, then few transposes."""
        family = self._family(axis)
        if family not in self._members:
            return ()
        return -self._strided[family], min(_length(axis), MAX_INNER + 1), -self._transposed[family]

    def _best(self, statement: Assign) -> Axis:
        return max(_long_axes(statement), key=self._rank)

    def _fits_inside(self, members: Sequence[tuple[Assign, Axis]]) -> bool:
        """Whether a family of long axes goes inside the SIMD loop, as a wide matrix's columns do.

        That pays if such an axis is summed over for each row: the rows' further work, and the
        product with the transposed matrix, then join the same pass. Every statement must have room.
        """
        tiles = 0.0
        for statement, axis in members:
            simd = self._best(statement)
            if (axis.extent, simd.extent) not in self._summed or _length(simd) <= _length(axis):
                return False
            short = [_length(each) for each in statement.axes if _length(each) <= SMALL]
            if _length(axis) * math.prod(short) > MAX_INNER:
                return False
            full = [x for x in _operands(statement) if x.involves(axis) and x.involves(simd)]
            if any(self._is_row_major(x.buffer) and not x.buffer.is_prepared for x in full):
                return False  # Each of its rows or columns would be a stream of its own.
            tiles += _length(axis) if statement.target in full else 0
        return tiles <= _MAX_TILE_VALUES
