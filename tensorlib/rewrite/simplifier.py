"""Common subexpression elimination, constant folding and shape inference, in one rewriting walk."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal

import numpy as np

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Apply, Variable, constant
from tensorlib.graph.op import Op, Primitive
from tensorlib.graph.shapes import Extent, Shape, StaticShapes
from tensorlib.graph.subgraph import inner_graphs, is_literal, max_literal_size, merge_key
from tensorlib.graph.traversal import toposort
from tensorlib.graph.types import static_size
from tensorlib.ops.elemwise import Cast, Elemwise, scipy_special
from tensorlib.ops.scalar import add, minimum, mul
from tensorlib.ops.shape import Broadcast, Dim, Iota, Retype
from tensorlib.rewrite.engine import Rewriter
from tensorlib.rewrite.rules import Context, RuleSet


class Phase(IntEnum):
    """When a value is computed: once for the data, or in every call.

    Within each, scalar work on the inputs comes first, as lengths are made of it.
    """

    DATA_SCALARS = 0
    DATA = 1
    SCALARS = 2
    TENSORS = 3


@dataclass(frozen=True, eq=False, repr=False)
class Require(Primitive):
    """A run-time check on two lengths, placed as soon as both are known."""

    relation: Literal["eq", "ge"]

    def extents(self, shapes: StaticShapes, a: Variable, b: Variable) -> list[Shape]:
        return []

    def dtypes(self, a: Variable, b: Variable) -> list[str]:
        return []

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> list[Any]:
        if not (a == b if self.relation == "eq" else a >= b):
            raise ShapeError(f"lengths {a} and {b} do not fit")
        return []


class Simplifier(Rewriter, StaticShapes):
    """Builds the private copy bottom-up, and reads each op's `extents` symbolically on the way.

    A length is an integer or an integer variable. Lengths that must agree are merged, with the one
    known earliest standing for all, and a `Require` checks that whether or not the node that asked
    for it survives.
    """

    def __init__(
        self, rules: RuleSet, varying: Sequence[Variable], data: Sequence[Variable]
    ) -> None:
        super().__init__(rules, Context(self.is_data, exact=False))
        self.requirements: list[Apply] = []
        self.rank: dict[Variable | Apply, tuple[int, float]] = {}
        # The nodes of the copy that stand for one whose rounding must be kept.
        self.exact: set[Apply] = set()
        self._interned: dict[Any, list[Variable]] = {}
        self._rewritten: dict[tuple[Apply, bool], list[Variable]] = {}
        self._shapes: dict[Variable, Shape] = {}
        self._stands_for: dict[Variable, Extent] = {}
        for phase, inputs in (Phase.DATA_SCALARS, data), (Phase.SCALARS, varying):
            for x in inputs:
                self._admit(x, x.type.shape, phase)

    def simplify(self, outputs: Sequence[Variable], exact: Collection[Apply]) -> list[Variable]:
        """The copies of `outputs`. Rules are told which nodes must keep their `exact` rounding."""
        for node in toposort(outputs, blockers=self.copies):
            self.context = Context(self.is_data, node in exact)
            self.visit(node)
        return self(outputs)

    def _one(self, x: Variable) -> Variable:
        return self.copies[x] if x in self.copies else self([x])[0]

    def finish(self, old: Variable, new: Variable) -> Variable:
        return self._one(new)

    def copy_of(self, x: Any) -> Variable:
        if x not in self.copies:  # A constant that has not been met yet.
            (self.copies[x],) = self._interned.setdefault(merge_key(x), [x])
            if self.copies[x] is x:
                self._admit(x, x.type.shape, Phase.DATA_SCALARS)
        return self.copies[x]

    def _admit(self, x: Variable, shape: Shape, phase: int) -> None:
        self.copies[x], self.rank[x] = x, (phase, len(self.rank))
        extents = list(shape)
        for axis in range(-x.ndim, 0):
            if extents[axis] is None:
                extents[axis] = Dim(axis)(x)
                self._admit(extents[axis], (), phase)
        self._shapes[x] = tuple(extents)

    def rebuild(self, node: Apply, inputs: list[Variable]) -> list[Variable]:
        if isinstance(node.op, Dim):
            return [self.variable(self.of(inputs[0])[node.op.axis])]
        if (key := (node.op, *inputs)) not in self._interned:
            self._interned[key] = self._new_outputs(node, inputs)
        outputs = self._interned[key]
        if not (merged := outputs[0].owner):
            return outputs
        if self.context.exact:
            self.exact.add(merged)
        if (use := (merged, self.context.exact)) not in self._rewritten:
            self._rewritten[use] = outputs  # A rule may build this very node again.
            self._rewritten[use] = self.apply_rules(outputs)
        return self._rewritten[use]

    def _new_outputs(self, original: Apply, inputs: list[Variable]) -> list[Variable]:
        """Build a node that the copy does not have yet, or the constants that it folds to."""
        try:
            outputs = original.op.rebuild_node(original, inputs)
        except ShapeError:  # An error only if this graph, perhaps a branch, is ever run.
            self._require("eq", 0, 1)
            outputs = Op.rebuild_node(original.op, original, inputs)
        node: Any = outputs[0].owner
        if folded := _fold(node):
            return [self.copy_of(x) for x in folded]
        shapes = node.op.extents_node(node, self)
        phase = max((self.rank[x][0] for x in node.inputs), default=0)
        if not (isinstance(node.op, Elemwise | Cast) and not node.outputs[0].ndim):
            phase |= Phase.DATA
        if calls_user_code(node.op):
            phase = Phase.TENSORS
        for x, shape in zip(node.outputs, shapes, strict=True):
            self._admit(x, shape, phase)
        return outputs

    def is_data(self, x: Variable) -> bool:
        """Whether a variable of the copy depends on data and constants alone."""
        return self.rank[x][0] <= Phase.DATA

    def variable(self, extent: Extent) -> Variable:
        return extent if isinstance(extent, Variable) else self.copy_of(constant(extent))

    def _find(self, extent: Extent) -> Extent:
        path = []
        while extent in self._stands_for:
            path.append(extent)
            extent = self._stands_for[extent]
        for passed in path[:-1]:  # Or else a long chain of equal lengths takes quadratic time.
            self._stands_for[passed] = extent
        return extent

    def _require(self, relation: Any, a: Extent, b: Extent) -> None:
        key = (Require(relation), self.variable(a), self.variable(b))
        if key not in self._interned:
            self._interned[key] = []
            node = key[0].make_node(*key[1:])
            # Constants are at hand from the start, whenever they were first met.
            ranks = [self.rank[x] for x in (a, b) if isinstance(x, Variable)]
            phase, age = max(ranks, default=(0, -1))
            self.rank[node] = (phase, age + 0.5)
            self.requirements.append(node)

    def of(self, x: Variable) -> Shape:
        return tuple(map(self._find, self._shapes[x]))

    def value(self, scalar: Variable) -> Extent:
        return int(scalar.data) if is_literal(scalar) else self._find(scalar)  # type: ignore[attr-defined]

    def same(self, a: Extent, b: Extent) -> Extent:
        a, b = self._find(a), self._find(b)
        if a != b:
            a, b = sorted((a, b), key=lambda extent: self.rank.get(extent, (-1, 0)))
            self._require("eq", a, b)
            if isinstance(b, Variable):
                self._stands_for[b] = a
        return a

    def at_least(self, extent: Extent, least: int) -> Extent:
        is_dim = isinstance(extent, Variable) and isinstance(extent.op, Dim)
        if not ((is_dim and least == 0) or (type(extent) is int and extent >= least)):
            self._require("ge", extent, least)
        return extent

    def _combine(self, op: Any, extents: Sequence[Extent], start: int) -> Extent:
        return self.value(self._one(functools.reduce(op, extents, constant(start))))

    def total(self, extents: Sequence[Extent]) -> Extent:
        self._require_no_overflow(add, extents)
        return self._combine(add, extents, 0)

    def product(self, extents: Sequence[Extent]) -> Extent:
        self._require_no_overflow(mul, extents)
        return self._combine(mul, extents, 1)

    def _require_no_overflow(self, op: Elemwise, extents: Sequence[Extent]) -> None:
        """In floating point, as a result that wraps around could pass for the right one."""
        if any(isinstance(extent, Variable) for extent in extents) and len(extents) > 1:
            rough = functools.reduce(op, (self.variable(e).astype("float64") for e in extents))
            self._require("eq", self._one((rough < 2.0**62).astype("int64")), 1)

    def least(self, a: Extent, b: Extent) -> Extent:
        return self.value(self._one(minimum(a, b)))


def calls_user_code(op: Op) -> bool:
    inner = (node.op for graph in inner_graphs(op).values() for node in graph.nodes)
    return not isinstance(op, Primitive) or any(map(calls_user_code, inner))


def _fold(node: Apply) -> list[Variable] | None:
    """The outputs as constants, if they are small and decided by the literals in the graph."""
    op = node.op
    if not all(map(is_literal, node.inputs)) or not isinstance(op, Primitive) or inner_graphs(op):
        return None
    if (
        isinstance(op, Elemwise)
        and getattr(op.function, "__module__", "") == scipy_special.__module__
    ):
        return None  # Importing SciPy takes longer than all the rest of compiling a model.
    if isinstance(op, Retype | Iota | Broadcast) or any(
        None in x.type.shape or static_size(x) > max_literal_size(x.dtype) for x in node.outputs
    ):
        return None
    try:
        with np.errstate(all="ignore"):
            return [*map(constant, op.evaluate_node(node, [x.data for x in node.inputs]))]  # type: ignore[attr-defined]
    except Exception:  # It is raised again, in its place, if the function is ever called.
        return None
