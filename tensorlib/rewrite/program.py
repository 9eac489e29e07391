"""The whole path from a user's graph to the ordered nodes that a linker runs."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorlib.graph.basic import Apply, Variable, constant
from tensorlib.graph.replace import transform
from tensorlib.graph.shapes import Extent, Shape
from tensorlib.graph.subgraph import Graph, inner_graphs
from tensorlib.graph.types import TensorType
from tensorlib.ops.composite import Composite
from tensorlib.ops.indexing import window
from tensorlib.ops.reverse import backpropagate, zero_cotangent
from tensorlib.ops.shape import Reshape, concat
from tensorlib.rewrite.algebra import SIMPLIFY
from tensorlib.rewrite.branches import isolate_branches
from tensorlib.rewrite.engine import Phase, Simplifier
from tensorlib.rewrite.loops import trim_loops
from tensorlib.rewrite.rounding import exact_nodes
from tensorlib.rewrite.rules import RuleSet
from tensorlib.rewrite.sampling import AFTER_GRADIENT, BEFORE_GRADIENT
from tensorlib.rewrite.stabilize import STABILIZE, Stabilizer

_LENGTH = TensorType("int64", ())


@dataclass(frozen=True)
class Job:
    """What a linker is asked to compile.

    The last `n_data` inputs seldom change, so work that depends on them alone may be kept.

    A `density` has a log-density as its output, and the other inputs are its parameters. What gets
    compiled takes those as one flat float64 vector, and gives the log-density and its gradient.
    """

    graph: Graph
    n_data: int = 0
    density: bool = False
    profile: bool = False

    @property
    def varying(self) -> Sequence[Variable]:
        return self.graph.inputs[: len(self.graph.inputs) - self.n_data]

    @property
    def data(self) -> Sequence[Variable]:
        return self.graph.inputs[len(self.graph.inputs) - self.n_data :]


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


def optimize(job: Job, lowering: RuleSet | None = None) -> Program:
    """The program for `job`. A linker's own `lowering` rules are tried after the general ones."""
    if job.density:
        varying, outputs = _with_gradient(job)
    else:
        varying, outputs = list(job.varying), Stabilizer()(job.graph.outputs)
    graph = Graph([*varying, *job.data], outputs)
    return _finish(Job(graph, job.n_data, job.density), lowering or RuleSet())


def unflatten(flat: Variable, parts: Sequence[Variable]) -> list[Variable]:
    """Consecutive pieces of the vector `flat`, with the static shapes and dtypes of `parts`."""
    sizes = [math.prod(x.type.shape) for x in parts]  # type: ignore[arg-type]
    return [
        Reshape()(window(flat, 0, start, size), *x.type.shape).astype(x.dtype)
        for x, start, size in zip(
            parts, itertools.accumulate(sizes, initial=0), sizes, strict=False
        )
    ]


def _with_gradient(job: Job) -> tuple[list[Variable], list[Variable]]:
    parameters = job.varying
    (logp,) = Stabilizer(STABILIZE + BEFORE_GRADIENT)(job.graph.outputs)
    found = backpropagate([(logp, constant(1, dtype=logp.dtype))], parameters)
    pieces = [
        Reshape()(zero_cotangent(x) if g is None else g, math.prod(x.type.shape)).astype("float64")  # type: ignore[arg-type]
        for x, g in zip(parameters, found, strict=True)
    ]
    gradient = concat(pieces, 0)
    flat = TensorType("float64", gradient.type.shape)("point")
    replaced = dict(zip(parameters, unflatten(flat, parameters), strict=True))
    return [flat], transform([logp.astype("float64"), gradient], replaced)


def _expand(outputs: Sequence[Variable]) -> list[Variable]:
    done: dict[Variable, Variable] = {}

    def build(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if not isinstance(node.op, Composite):
            return None
        done.update((x, x) for x in inputs)
        return transform(node.op.expansion(inputs), done, build)

    return transform(outputs, done, build)


def _tidy(outputs: Sequence[Variable]) -> list[Variable]:
    return isolate_branches(_expand(outputs))


def _finish(job: Job, lowering: RuleSet, exact: bool = False) -> Program:
    rules = SIMPLIFY + (AFTER_GRADIENT if job.density else RuleSet()) + lowering
    simplifier = Simplifier(rules, job.varying, job.data)
    outputs = trim_loops(_tidy(job.graph.outputs), _tidy)
    outputs = simplifier.simplify(outputs, exact_nodes(outputs, exact))

    # A variable needs its lengths as well as its operands.
    shapes: dict[Variable, Shape] = {}
    nodes = set(simplifier.requirements)
    pending = [*job.graph.inputs, *outputs, *(x for node in nodes for x in node.inputs)]
    while pending:
        if (x := pending.pop()) not in shapes:
            shapes[x] = simplifier.of(x)
            pending += (extent for extent in shapes[x] if isinstance(extent, Variable))
            if x.owner and x.owner not in nodes:
                nodes.add(x.owner)
                pending += x.owner.inputs + x.owner.outputs

    def rank(node: Apply) -> tuple[int, float]:
        return simplifier.rank[node.outputs[0] if node.outputs else node]

    ordered = sorted(nodes, key=rank)
    inner = {
        node: [
            _finish(Job(graph, 0, job.density), lowering, node in simplifier.exact)
            for graph in graphs.values()
        ]
        for node in ordered
        if (graphs := inner_graphs(node.op))
    }
    merged = {x: simplifier.value(x) for x in shapes if x.type == _LENGTH}
    prepared = sum(rank(node)[0] <= Phase.DATA for node in ordered)
    return Program(job.graph.inputs, outputs, ordered, prepared, shapes, inner, job.data, merged)
