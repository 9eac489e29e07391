"""Which values depend on what some inputs hold, and not only on their lengths."""

from collections.abc import Collection, Sequence

from tensorlib.graph.basic import Apply, Variable
from tensorlib.graph.op import Primitive
from tensorlib.graph.traversal import ancestors, toposort
from tensorlib.ops.control import IfElse
from tensorlib.ops.indexing import Nonzero
from tensorlib.ops.scan import Scan
from tensorlib.ops.shape import Dim


class Readers:
    """The values among the ancestors of `outputs` that depend on more than the lengths of `inputs`.

    Attributes:
        ragged: Those whose lengths may depend on the inputs' values too.
    """

    def __init__(self, outputs: Sequence[Variable], inputs: Collection[Variable]) -> None:
        self.nodes, self.ragged, self._found = list[Apply](), set[Variable](), set(inputs)
        for node in toposort(outputs):
            is_ragged = not self.ragged.isdisjoint(node.inputs)
            if self._found.isdisjoint(node.inputs) or (isinstance(node.op, Dim) and not is_ragged):
                continue
            self.nodes.append(node)
            self._found.update(node.outputs)
            if is_ragged or not self._found.isdisjoint(_decides_lengths(node)):
                self.ragged.update(x for x in node.outputs if None in x.type.shape)

    def __contains__(self, x: Variable) -> bool:
        return x in self._found


def reads_values(outputs: Sequence[Variable], inputs: Collection[Variable]) -> bool:
    """Whether `outputs` depend on more of any of the `inputs` than its lengths."""
    readers = Readers(outputs, inputs)
    return any(x in readers for x in outputs)


def fixed_operands(output: Variable, inputs: Collection[Variable]) -> list[Variable]:
    """The values that do not depend on `inputs`, and are read by work for `output` that does.

    A branch counts as depending on them, so that it is run only if it is taken.
    """
    branches = {x for x in ancestors([output]) if isinstance(x.op, IfElse)}
    moving, read = {*inputs, *branches}, list[Variable]()
    for node in toposort([output], skip=lambda node: isinstance(node.op, IfElse)):
        if not moving.isdisjoint(node.inputs):
            moving.update(node.outputs)
            read += node.inputs
    return [x for x in dict.fromkeys(read) if x not in moving]


def _decides_lengths(node: Apply) -> Sequence[Variable]:
    """The inputs whose values may decide the lengths of a node's outputs, or which part is read."""
    op, inputs = node.op, node.inputs
    if op.n_operands is not None:
        return inputs[op.n_operands :]
    if isinstance(op, Scan):
        return inputs if op.stops or any(None in x.type.shape for x in op.emitted) else inputs[:1]
    is_open = isinstance(op, Nonzero | IfElse) or not isinstance(op, Primitive)
    return inputs if is_open else ()
