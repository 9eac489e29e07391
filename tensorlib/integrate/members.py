"""Finding an axis of the state along which the equations are independent, such as one of subjects.

Its *members* can share the columns of their sensitivities, and have a Jacobian each. The work then
grows with their number, where it would grow with its square or its cube.
"""

import math
from collections import defaultdict
from typing import Any

from tensorlib import dtypes
from tensorlib import tensor as pt
from tensorlib.graph.basic import Apply, Variable
from tensorlib.graph.subgraph import Graph
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import Cast, Elemwise
from tensorlib.ops.indexing import Flip, Gather, Scatter, Slice, SliceUpdate
from tensorlib.ops.products import MatMul
from tensorlib.ops.reduce import Reduce
from tensorlib.ops.shape import (
    Broadcast,
    Concat,
    DimShuffle,
    Length,
    Reshape,
    Retype,
    expand,
    iota,
    lengths,
    move,
)

# The axis of a tensor's members. With `None`, any of its elements may affect any member.
Axis = int | None


def member_axes(slopes: Graph) -> list[Axis]:
    """The axis for each input of an `Ode`'s `slopes` after the time, counted from the left."""
    operands, shape = slopes.inputs[1:], slopes.outputs[0].type.shape
    for axis in sorted(range(len(shape)), key=lambda axis: -(shape[axis] or math.inf)):
        uses: dict[Variable, set[Axis]] = defaultdict(set)
        for x in slopes.outputs:
            uses[x].add(axis - x.ndim)
        for node in reversed(slopes.nodes):
            for used in {a for x in node.outputs if x.dtype in dtypes.FLOATS for a in uses[x]}:
                for position, x in enumerate(node.inputs):
                    uses[x].add(None if used is None else _source(node, position, used))
        if all(uses[y] <= {axis - y.ndim} for y in operands[: len(slopes.outputs)]):
            found = [next(iter(uses[x])) if len(uses[x]) == 1 else None for x in operands]
            axes = [None if a is None else a + x.ndim for a, x in zip(found, operands, strict=True)]
            return [*[axis] * len(slopes.outputs), *axes[len(slopes.outputs) :]]
    return [None] * len(operands)


def _source(node: Apply, position: int, axis: int) -> Axis:
    """The axis of an input that maps one to one to the negative `axis` of the result."""
    op, x = node.op, node.inputs[position]
    source: Axis = None
    match op:
        case Elemwise() | Cast() | Retype() | Broadcast() | Check():
            source = axis
        case DimShuffle():
            source = op.sources(x.ndim)[axis]
        case Slice() | SliceUpdate() | Flip() | Concat() if op.axis != axis:
            source = axis
        case Reduce():
            source = [a for a in range(-x.ndim, 0) if a not in op.axes][axis]
        case Gather() | Scatter():
            n_indices = len(node.inputs) - (1 if isinstance(op, Gather) else 2)
            source = axis if -axis <= node.inputs[0].ndim - n_indices else None
        case MatMul() if axis != -1 - position:
            source = axis
    return (
        source if source is not None and -source <= x.ndim and x.type.shape[source] != 1 else None
    )


def member_size(x: Variable, axis: Axis) -> Any:
    """The number of elements that `x` has for each member."""
    return math.prod(n for at, n in enumerate(lengths(x)) if at != axis)  # type: ignore[misc]


def in_own_columns(values: Variable, axis: Axis, first: Length, width: Length) -> Variable:
    """Add an axis of `width` columns, where each of a member's values has one, from `first` on."""
    shape = [1 if at == axis else n for at, n in enumerate(lengths(values))]
    own = Reshape()(iota(member_size(values, axis)), *shape) + first
    return pt.switch(pt.eq(expand(own, [-1]), iota(width)), expand(values, [-1]), 0)


def as_matrices(x: Variable, ndim: int, axis: Axis) -> Variable:
    """A matrix for each member, whose rows are the first `ndim` axes and its columns the others."""
    sizes: list[Any] = lengths(x := x if axis is None else move(x, axis, 1, 0))
    lead = 0 if axis is None else 1
    return Reshape()(x, *sizes[:lead], math.prod(sizes[lead:ndim]), math.prod(sizes[ndim:]))


def restored(flat: Variable, like: Variable, axis: Axis) -> Variable:
    """The elements of `flat`, which has any members first, in the shape of `like`."""
    if axis is None:
        return Reshape()(flat, *lengths(like))
    return move(Reshape()(flat, *lengths(move(like, axis, 1, 0))), 0, 1, axis)
