"""A matrix of terms as one vector, in which each element is a row that the other rewrites can read.

What was broadcast is indexed instead: a mean for each column becomes `mean[column]`.
"""

import math

import numpy as np

from tensorlib.collapse import rows
from tensorlib.collapse.rows import Data, data_length, is_elementwise
from tensorlib.collapse.summaries import POSITIONS, Summary
from tensorlib.graph.basic import Variable, as_variable, constant, on_behalf_of
from tensorlib.ops.composite import LengthCheck
from tensorlib.ops.control import Check
from tensorlib.ops.indexing import Gather
from tensorlib.ops.products import MatMul
from tensorlib.ops.reduce import reduce
from tensorlib.ops.shape import Broadcast, DimShuffle, Retype, broadcast, length

# Densities and their predictors nest a few dozen levels. Anything deeper is indexed as it stands.
_DEPTH = 50
# Bounds on the memory: the elements need indices, and a design matrix is repeated for each column.
_MOST_ELEMENTS, _LARGEST_DESIGN = 2**22, 2**24

Position = tuple[Variable, ...]


def flattened(x: Variable, data: Data) -> Variable | None:
    """The elements of `x` in row-major order, if data tell their number and it suits."""
    sizes = [data_length(x, axis, data) for axis in range(-x.ndim, 0)]
    if any(size is None for size in sizes):
        return None
    count = math.prod([int(data[as_variable(size)]) for size in sizes])
    if not rows.FEWEST_ROWS <= count <= _MOST_ELEMENTS:
        return None
    positions = tuple(Summary(_positions, (POSITIONS,) * x.ndim)(*sizes))
    elements = _Elements(data, count).at(x, positions, _DEPTH)
    return elements if elements.ndim else broadcast(elements, [length(positions[0], 0)])


def _positions(*sizes: np.ndarray) -> list[np.ndarray]:
    return [along.ravel() for along in np.indices([int(size) for size in sizes], "int64")]


class _Elements:
    """Computes values at `count` positions, each given by a vector for every axis."""

    def __init__(self, data: Data, count: int) -> None:
        self._data, self._count, self._zero = data, count, constant(0, dtype="int64")
        self._known: dict[tuple[Variable, Position], Variable] = {}

    def at(self, x: Variable, where: Position, depth: int) -> Variable:
        """`x[where]`, or a scalar if `x` is one. `where` may have further leading axes."""
        if not x.ndim:
            return x
        pairs = zip(x.broadcastable, where[-x.ndim :], strict=True)
        where = tuple(self._zero if is_unit else index for is_unit, index in pairs)
        if (x, where) not in self._known:
            found = None
            if depth and x.owner and x not in self._data:
                with on_behalf_of(x.owner):
                    found = self._from_operands(x, where, depth - 1)
            self._known[x, where] = Gather()(x, *where) if found is None else found
        return self._known[x, where]

    def _from_operands(self, x: Variable, where: Position, depth: int) -> Variable | None:
        op, (first, *rest) = x.op, x.args
        if is_elementwise(op):
            return op(*(self.at(operand, where, depth) for operand in x.args))
        if isinstance(op, Broadcast | LengthCheck | Retype):
            return self.at(first, where, depth)
        if isinstance(op, Check):
            return op(self.at(first, where, depth), *rest)
        if isinstance(op, DimShuffle):
            shown = dict(zip(op.sources(first.ndim), where, strict=True))
            inner = tuple(shown.get(axis, self._zero) for axis in range(-first.ndim, 0))
            return self.at(first, inner, depth)
        if isinstance(op, Gather):
            selected = x.ndim - first.ndim + len(rest)
            indices = (self.at(index, where[:selected], depth) for index in rest)
            return op(first, *indices, *where[selected:])
        if isinstance(op, MatMul) and x.ndim == 2 and any(y in self._data for y in x.args):
            width = first.type.shape[-1] or rest[0].type.shape[-2]
            if width and width * self._count <= _LARGEST_DESIGN:
                row, column = Gather()(first, where[0]), Gather()(rest[0].mT, where[1])
                return reduce("add", row * column, [-1])
        return None
