"""Analysis of which values determine array lengths.

XLA needs every length while it traces, so NumPy computes those values on the host.
"""

from tensorlib import dtypes
from tensorlib.graph.basic import Apply, Variable
from tensorlib.graph.op import Primitive
from tensorlib.graph.subgraph import is_literal
from tensorlib.ops.control import Check, Cond
from tensorlib.ops.elemwise import Cast, Elemwise
from tensorlib.ops.indexing import Flip, Gather, Nonzero, Scatter, Slice, SliceUpdate
from tensorlib.ops.reduce import Reduce
from tensorlib.ops.scan import Scan
from tensorlib.ops.shape import Broadcast, Concat, Dim, DimShuffle, Reshape, Retype
from tensorlib.rewrite.program import Program
from tensorlib.rewrite.simplifier import Require

_ARITHMETIC = Elemwise | Cast | Check | Reduce | Broadcast | Concat | DimShuffle | Reshape | Retype
_INDEXING = Slice | SliceUpdate | Flip | Gather | Scatter
# NumPy's limit on the number of axes, so no longer vector can be a shape.
_MAX_RANK = 64


def _could_be_a_shape(x: Variable) -> bool:
    """Whether `x` is a scalar, or an integer vector that is short enough to be a shape."""
    is_short = x.ndim == 1 and x.type.shape[0] in range(_MAX_RANK + 1)
    return not x.ndim or (is_short and x.dtype not in dtypes.FLOATS)


def _is_shape_arithmetic(node: Apply) -> bool:
    """Whether a node is a simple op on such values, and so cheap to run in NumPy."""
    variables = (*node.inputs, *node.outputs)
    return isinstance(node.op, _ARITHMETIC | _INDEXING) and all(map(_could_be_a_shape, variables))


class Sizes:
    """For each node of a program, the values that must be known before it can be traced.

    `fixed` variables follow from shapes and literals, so tracing finds them. `deciding` ones are
    lengths, or what lengths are computed from. NumPy computes both kinds, in the nodes `on_host`.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        self.inner = {node: [*map(Sizes, inner)] for node, inner in program.inner.items()}
        self.needs = {node: self._needs(node) for node in program.nodes}
        self.fixed = set(filter(is_literal, program.shapes))
        self.on_host: set[Apply] = set()
        for node in program.nodes:
            if isinstance(node.op, Dim) or (
                _is_shape_arithmetic(node) and self.fixed.issuperset(node.inputs)
            ):
                self.fixed.add(node.out)
                self.on_host.add(node)
        self.deciding = {x for needed in self.needs.values() for x in needed}
        for node in reversed(program.nodes):
            is_open_check = isinstance(node.op, Require) and not self.fixed.issuperset(node.inputs)
            if is_open_check or (_is_shape_arithmetic(node) and node.out in self.deciding):
                self.deciding.update(node.inputs)
                self.on_host.add(node)

    def reads_stacks(self, node: Apply) -> bool:
        """Whether anything uses the stacked outputs of a `Scan`, or their lengths."""
        stacks = set(node.outputs[node.op.n_carries :])  # type: ignore[attr-defined]
        for other in self.program.nodes:
            if not stacks.isdisjoint(other.inputs):
                if not isinstance(other.op, Dim):
                    return True
                stacks.add(other.out)
        return not stacks.isdisjoint(self.program.outputs)

    def _needs(self, node: Apply) -> list[Variable]:
        """The variables that must have concrete values for `node` to be traced."""
        op = node.op
        if isinstance(op, Scan):
            (body,) = self.inner[node]
            inner, outer = op.split(body.program.inputs), op.split(node.inputs[1:])
            pairs = zip(inner.constants, outer.constants, strict=True)
            counts_rows = op.emitted and not (op.stops or op.n_sequences)
            steps = node.inputs[:1] if counts_rows else []
            return steps + [b for a, b in pairs if a in body.deciding]
        if isinstance(op, Cond):
            return [
                outer
                for branch in self.inner[node]
                for inner, outer in zip(branch.program.inputs, node.inputs[1:], strict=True)
                if inner in branch.deciding
            ]
        if isinstance(op, Nonzero) or not isinstance(op, Primitive):
            return []
        extents = [extent for x in node.outputs for extent in self.program.shapes[x]]
        count = node.inputs[-1:] if isinstance(op, SliceUpdate) else []
        return [extent for extent in extents if isinstance(extent, Variable)] + count
