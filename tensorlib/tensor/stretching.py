"""Broadcasting of an axis that only turns out to have length 1 when the graph runs.

Indexing does this, as PyTensor's does. The axis is read through a gather, whose gradient is right
whether or not it repeats an element. That is left out where the lengths are evidently equal.
"""

from collections.abc import Sequence

from tensorlib.graph.basic import Variable, as_variable, equal_computations
from tensorlib.graph.shapes import Extent, Shape, StaticShapes
from tensorlib.ops.indexing import Gather
from tensorlib.ops.scalar import eq, minimum, switch
from tensorlib.ops.shape import Dim, Length, iota, length, move

# Following a length further back would make a long chain of updates take quadratic time to build.
_MAX_STEPS = 32


class _LengthSources(StaticShapes):
    """Reads an op's `extents` to learn which input each length of its output comes from."""

    def of(self, x: Variable) -> Shape:
        return tuple(length(x, axis) for axis in range(x.ndim))

    def value(self, scalar: Variable) -> Extent:
        return scalar if scalar.known is None else scalar.known

    def same(self, a: Extent, b: Extent) -> Extent:
        return a

    def at_least(self, extent: Extent, least: int) -> Extent:
        return extent

    def total(self, extents: Sequence[Extent]) -> Extent:
        return None

    product = total

    def least(self, a: Extent, b: Extent) -> Extent:
        return None


def _source(n: Length) -> Variable:
    """The length `n`, taken from the earliest variable that is known to have it."""
    n = as_variable(n)
    for _ in range(_MAX_STEPS):
        if not isinstance(n.op, Dim) or (node := n.args[0].owner) is None:
            break
        shapes = node.op.extents_node(node, _LengthSources())
        if (earlier := shapes[node.outputs.index(n.args[0])][n.op.axis]) is None:
            break
        n = as_variable(earlier)
    return n


def _evidently_equal(a: Length, b: Length) -> bool:
    return equal_computations([_source(a)], [_source(b)])


def _stretch_axis(x: Variable, axis: int, wanted: Length) -> Variable:
    """Any other length than 1 stays as it is, for the op that uses the result to check."""
    own = length(x, axis)
    if not isinstance(own, Variable) or wanted == 1 or _evidently_equal(own, wanted):
        return x
    positions = minimum(iota(switch(eq(own, 1), wanted, own)), own - 1)
    position = axis % x.ndim
    return move(Gather()(move(x, position, 1, 0), positions), 0, 1, position)


def stretch_like(x: Variable, model: Variable) -> Variable:
    """`x`, repeated to the lengths of `model` in the axes that turn out to have length 1."""
    for axis in range(-x.ndim, 0):
        x = _stretch_axis(x, axis, length(model, axis))
    return x


def stretch_together(arrays: Sequence[Variable]) -> list[Variable]:
    """`arrays`, each repeated to the others' lengths in the axes that turn out to have length 1."""
    results = list(arrays)
    for axis in range(-max((x.ndim for x in arrays), default=0), 0):
        sizes = [length(x, axis) for x in arrays if x.ndim >= -axis and not x.broadcastable[axis]]
        if len(sizes) > 1:
            common = _common_length(sizes)
            results = [_stretch_axis(x, axis, common) if x.ndim >= -axis else x for x in results]
    return results


def _common_length(sizes: Sequence[Length]) -> Length:
    """One of `sizes` that is not 1, if there is any."""
    if static := [n for n in sizes if isinstance(n, int)]:
        return static[0]
    common = sizes[0]
    for n in sizes[1:]:
        if not _evidently_equal(common, n):
            common = switch(eq(common, 1), n, common)
    return common
