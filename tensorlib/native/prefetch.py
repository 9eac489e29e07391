"""Software prefetching: which reads of large data ask for later elements, and how far ahead.

The processor prefetches a few plain streams by itself. It falls behind where a SIMD loop with much
arithmetic reads many columns in step.
"""

import math

from tensorlib.native.ir import Type, Value
from tensorlib.native.memory import Array, product
from tensorlib.native.schedule import Loop
from tensorlib.native.statements import MANY_COLUMNS, Access, Assign, Axis

CACHE_LINE = 64
# Smaller data stay in the second-level cache or near it, where prefetching measured slower.
_MIN_BYTES = 2 * 2**20
# Reading this far ahead in panels covers the latency of main memory. Wider panels measured slower
# with prefetching than without.
_PANELS_AHEAD_BYTES = 12 * 1024
# Columns that lie apart are short as a rule, such as one geo's weeks, so those of the outer loop's
# next turn are asked for. If they would not stay in the cache, it is a few lines further down each.
_MAX_TURN_BYTES, _COLUMN_AHEAD_BYTES = 256 * 1024, 8 * CACHE_LINE


def distance_ahead(access: Access, array: Array, loop: Loop) -> Value | int | None:
    """How many elements beyond a contiguous read in the SIMD `loop` to prefetch, if any."""
    buffer, itemsize = access.buffer, Type(access.buffer.dtype).itemsize
    inner = [
        atom
        for at, index in enumerate(access.index)
        for atom, _ in index.terms
        if at != buffer.fastest_dimension and isinstance(atom, Axis) and atom.kind == "inner"
    ]
    columns = math.prod(axis.extent for axis in inner if isinstance(axis.extent, int))
    if not buffer.is_prepared or columns < MANY_COLUMNS:
        return None
    size = product(array.shape).constant
    first = next(reader for reader in buffer.readers if loop in reader.loops)
    assert isinstance(first, Assign)
    if (access, False) not in first.reads() or (size is not None and size * itemsize < _MIN_BYTES):
        return None
    if array.panel:
        panel = columns * array.panel
        return _PANELS_AHEAD_BYTES // (panel * itemsize) * panel or None
    down = _COLUMN_AHEAD_BYTES // itemsize
    outer = access.dimension_of(first.axes[loop.depth - 1]) if loop.depth else None
    if outer is None:
        return down
    turn = array.strides[outer]
    return turn.builder.select(turn * itemsize <= _MAX_TURN_BYTES, turn, down)
