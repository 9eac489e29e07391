"""Finding the parts of a graph that are copies of one formula."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import Any

from tensorlib.graph.basic import Apply, Constant, Variable
from tensorlib.graph.op import Primitive
from tensorlib.graph.subgraph import inner_graphs, is_literal, merge_key
from tensorlib.graph.traversal import toposort
from tensorlib.graph.types import StaticShape
from tensorlib.ops import scalar as s
from tensorlib.ops.composite import Identity
from tensorlib.ops.control import Check, IfElse
from tensorlib.ops.elemwise import Cast, Elemwise
from tensorlib.ops.indexing import Gather, Slice
from tensorlib.ops.random import RandomOp
from tensorlib.ops.reduce import Reduce
from tensorlib.ops.shape import Broadcast, Concat, Dim, DimShuffle, Reshape, Retype

# Fewer copies compile in under a second as they are, and then need no gathers at run time.
FEWEST_MEMBERS = 16
# Nobody writes this many terms one by one, and looking first would take a fifth longer.
_SURELY_A_LOOP = 100
# Work on larger matrices takes longer to run than to compile, and has rewrites of its own.
_LONGEST_SIDE = 32
# A zero that reverse mode sends back through these stays zero, whatever their operands are.
_KEEP_ZEROS = frozenset(
    {Elemwise, Cast, Identity, Check, Broadcast, Concat, Dim, DimShuffle, Gather, Reshape, Retype}
    | {Slice}
)


class Families:
    """Cuts the graph of `roots` into regions, and groups those that have the same form.

    A region is a *head* node with the work that it alone uses. A node is a head if it gives a root,
    or if several regions use it. Forms ignore the values of constants, and the length of the first
    axis. `varying` holds the inputs that are not data, and `pooled` the generators of which any one
    may draw for the others.

    Attributes:
        groups: The heads of each family, which comes after the families that it uses.
        heads: All the heads.
    """

    def __init__(
        self,
        roots: Sequence[Variable],
        varying: Collection[Variable],
        pooled: Collection[Variable] = (),
    ) -> None:
        self._varying, self._pooled = varying, pooled
        nodes = toposort(roots)
        self._alone = self._nodes_left_alone(nodes, roots)
        self._users: dict[Any, set[Apply]] = defaultdict(set)
        self.heads = {x.owner for x in roots if x.owner}
        for node in reversed(nodes):
            users = self._users[node]
            if len(users) != 1 or node in self._alone or not self._alone.isdisjoint(users):
                self.heads.add(node)
            region = node if node in self.heads else next(iter(users))
            for x in node.inputs:
                self._users[x.owner or x].add(region)
        self.groups = self._grouped(nodes)

    def _nodes_left_alone(self, nodes: list[Apply], roots: Sequence[Variable]) -> set[Apply]:
        """The nodes that are not batched. Those inside a branch must stay lazy."""
        eager = toposort(roots, skip=lambda node: isinstance(node.op, IfElse))
        alone = set(nodes).difference(eager)
        may_lose_zeros, drawn = set[Variable](), dict[Variable, Apply]()
        for node in nodes:
            op = node.op
            keeps_zeros = op.combiner != "mul" if type(op) is Reduce else type(op) in _KEEP_ZEROS
            if not (keeps_zeros and may_lose_zeros.isdisjoint(node.inputs)):
                may_lose_zeros.update(node.outputs)
            if isinstance(op, RandomOp):
                generator = node.inputs[0]
                first = drawn.setdefault(generator, node)
                if generator not in self._pooled or first is not node:
                    alone.update([node, first, *filter(None, [generator.owner])])
            elif not isinstance(op, Primitive) or inner_graphs(op):
                alone.add(node)
            elif op is s.switch and not node.inputs[0].ndim:
                # Its gradient drops the other branch whole. With many flags it relies on zeros.
                if not may_lose_zeros.isdisjoint(node.inputs[1:]):
                    alone.add(node)
            elif (
                len(shape := node.outputs[0].type.shape) > 1
                and sum((n or 0) > _LONGEST_SIDE for n in shape) > 1
            ):
                alone.add(node)
        return alone

    def _grouped(self, nodes: list[Apply]) -> list[list[Apply]]:
        numbers: dict[Hashable, int] = {}
        forms: dict[Apply, int] = {}
        depths: dict[Apply | None, int] = {None: 0}
        families: dict[tuple[int, int], list[Apply]] = defaultdict(list)
        for node in nodes:
            depths[node] = 1 + max((depths[x.owner] for x in node.inputs), default=0)
            if node in self._alone:
                continue
            op = _without_length(node.op.shape) if isinstance(node.op, Retype) else node.op
            operands = [self._form_of_operand(x, forms) for x in node.inputs]
            if op is s.pow and is_literal(exponent := node.inputs[1]):
                operands.append(merge_key(exponent))  # type: ignore[arg-type]  # Rewrites read it.
            forms[node] = numbers.setdefault((op, *operands), len(numbers))
            if node in self.heads:
                # Nodes of one depth cannot depend on each other, nor can those that nothing uses.
                depth = depths[node] if self._users[node] else len(nodes) + 1
                families[depth, forms[node]].append(node)
        return [heads for _, heads in sorted(families.items()) if len(heads) >= FEWEST_MEMBERS]

    def _form_of_operand(self, x: Variable, forms: dict[Apply, int]) -> Hashable:
        if x.owner and x.owner not in self.heads:
            return forms[x.owner], x.index
        if x.ndim and len(self._users[x.owner or x]) >= FEWEST_MEMBERS:
            # An array that many use is not copied for each, so only its users are alike.
            return merge_key(x) if isinstance(x, Constant) else x
        kind = "computed" if x.owner else x in self._varying
        return kind, x.dtype, _without_length(x.type.shape)


def may_have_families(
    roots: Sequence[Variable], varying: Collection[Variable], pooled: Collection[Variable] = ()
) -> bool:
    """A test that spares most graphs the work of preparing them for batching."""
    if len(roots) >= _SURELY_A_LOOP:
        return True
    return len(roots) >= FEWEST_MEMBERS and bool(Families(roots, varying, pooled).groups)


def _without_length(shape: StaticShape) -> StaticShape:
    """A shape whose first length is left open, unless it broadcasts."""
    return (None, *shape[1:]) if shape and shape[0] != 1 else shape
