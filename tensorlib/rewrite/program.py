"""The optimiser's pipeline: from a user's graph to the ordered nodes that a linker runs."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tensorlib.graph.basic import Apply, Variable, constant
from tensorlib.graph.replace import transform
from tensorlib.graph.shapes import Extent, Shape
from tensorlib.graph.subgraph import inner_graphs
from tensorlib.graph.types import TensorType, static_size
from tensorlib.ops.composite import Composite
from tensorlib.ops.indexing import window
from tensorlib.ops.reverse import backpropagate, filled_with_zeros
from tensorlib.ops.shape import Reshape, concat
from tensorlib.pickling import moved_names
from tensorlib.rewrite.algebra import SIMPLIFY
from tensorlib.rewrite.branches import isolate_branches
from tensorlib.rewrite.loops import trim_loops
from tensorlib.rewrite.matrices import MATRICES, hoist_factors
from tensorlib.rewrite.request import CompileRequest
from tensorlib.rewrite.rounding import exact_nodes
from tensorlib.rewrite.rules import RuleSet
from tensorlib.rewrite.sampling import AFTER_GRADIENT, BEFORE_GRADIENT
from tensorlib.rewrite.simplifier import Phase, Simplifier
from tensorlib.rewrite.stabilize import STABILIZE, Stabilizer

_LENGTH = TensorType("int64", ())


@dataclass(frozen=True)
class Program:
    """A rewritten graph. Run its `nodes` in order: each `Require` guards those that follow it.

    No `Composite` or `IfElse` is left. The first `n_prepared` nodes depend on data and constants
    alone. `shapes` holds integers and integer variables, equal wherever the lengths must be, and
    `inner` the programs of a node's graphs, in the order of its op's fields. `merged` gives the
    entry that stands in `shapes` for each integer scalar.
    """

    inputs: Sequence[Variable]
    outputs: Sequence[Variable]
    nodes: list[Apply]
    n_prepared: int
    shapes: dict[Variable, Shape]
    inner: dict[Apply, list["Program"]]
    data: Sequence[Variable]
    merged: dict[Variable, Extent]


def optimize(request: CompileRequest, lowering: RuleSet | None = None) -> Program:
    """The program for a request. A linker's own `lowering` rules are tried after the others."""
    before, after = (BEFORE_GRADIENT, AFTER_GRADIENT) if request.inexact else (RuleSet(), RuleSet())
    varying = list(request.varying)
    outputs = Stabilizer(STABILIZE + before)(request.graph.outputs)
    if request.inexact:
        outputs = hoist_factors(outputs, varying)
    if request.gradient:
        outputs += _gradients(outputs[0], varying)
    if request.flat:
        varying, outputs = _flattened(varying, outputs, request.gradient)
    rules = SIMPLIFY + MATRICES + after + (lowering or RuleSet())
    return _finish(varying, request.data, outputs, rules)


def unflatten(flat: Variable, parts: Sequence[Variable]) -> list[Variable]:
    """Consecutive pieces of the vector `flat`, with the static shapes and dtypes of `parts`."""
    sizes = [*map(static_size, parts)]
    return [
        Reshape()(window(flat, 0, start, size), *x.type.shape).astype(x.dtype)
        for x, start, size in zip(
            parts, itertools.accumulate(sizes, initial=0), sizes, strict=False
        )
    ]


def as_one_point(inputs: Sequence[Variable]) -> tuple[Variable, dict[Variable, Variable]]:
    """A new float64 vector that holds all the `inputs`, and the piece that stands for each."""
    point = TensorType("float64", (sum(map(static_size, inputs)),))("point")
    return point, dict(zip(inputs, unflatten(point, inputs), strict=True))


def _gradients(cost: Variable, inputs: list[Variable]) -> list[Variable]:
    found = backpropagate([(cost, constant(1, dtype=cost.dtype))], inputs)
    return filled_with_zeros(found, inputs)


def _flattened(
    inputs: list[Variable], outputs: list[Variable], has_gradients: bool
) -> tuple[list[Variable], list[Variable]]:
    """The inputs and outputs of the same computation on one float64 vector."""
    if has_gradients:
        cost, *gradients = (x.astype("float64") for x in outputs)
        outputs = [cost, concat([*map(Reshape(), gradients, map(static_size, inputs))], 0)]
    point, pieces = as_one_point(inputs)
    return [point], transform(outputs, pieces)


def _expand(outputs: Sequence[Variable]) -> list[Variable]:
    """Replace each `Composite` by the primitives that it stands for."""
    done: dict[Variable, Variable] = {}

    def build(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if not isinstance(node.op, Composite):
            return None
        done.update((x, x) for x in inputs)
        return transform(node.op.expansion(inputs), done, build)

    return transform(outputs, done, build)


def _tidy(outputs: Sequence[Variable]) -> list[Variable]:
    return isolate_branches(_expand(outputs))


def _finish(
    varying: Sequence[Variable],
    data: Sequence[Variable],
    outputs: Sequence[Variable],
    rules: RuleSet,
    exact: bool = False,
) -> Program:
    """Simplify a graph and put its nodes in order. With `exact`, its results keep every bit."""
    inputs, simplifier = [*varying, *data], Simplifier(rules, varying, data)
    outputs = trim_loops(_tidy(outputs), _tidy)
    outputs = simplifier.simplify(outputs, exact_nodes(outputs, exact))

    # A variable needs its lengths as well as its operands.
    shapes: dict[Variable, Shape] = {}
    nodes = dict.fromkeys(simplifier.requirements)  # Ordered, as some of their ranks tie.
    pending = [*inputs, *outputs, *(x for node in nodes for x in node.inputs)]
    while pending:
        if (x := pending.pop()) not in shapes:
            shapes[x] = simplifier.of(x)
            pending += (extent for extent in shapes[x] if isinstance(extent, Variable))
            if x.owner and x.owner not in nodes:
                nodes[x.owner] = None
                pending += x.owner.inputs + x.owner.outputs

    def rank(node: Apply) -> tuple[int, float]:
        return simplifier.rank[node.outputs[0] if node.outputs else node]

    ordered = sorted(nodes, key=rank)
    inner = {
        node: [
            _finish(graph.inputs, [], graph.outputs, rules, node in simplifier.exact)
            for graph in graphs.values()
        ]
        for node in ordered
        if (graphs := inner_graphs(node.op))
    }
    merged = {x: simplifier.value(x) for x in shapes if x.type == _LENGTH}
    prepared = sum(rank(node)[0] <= Phase.DATA for node in ordered)
    return Program(inputs, outputs, ordered, prepared, shapes, inner, data, merged)


if not TYPE_CHECKING:
    __getattr__ = moved_names(__name__)
