"""Running a graph as it was written, but stabilised, with hooks around each operation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlib.compile.mode import Mode
from tensorlib.graph.basic import Apply, Constant, Variable
from tensorlib.graph.shapes import ActualShapes
from tensorlib.graph.subgraph import Graph, inner_graphs
from tensorlib.link.base import Executable
from tensorlib.link.cost import Cost, cost_of
from tensorlib.ops.control import Cond
from tensorlib.ops.scan import Scan
from tensorlib.rewrite.branches import isolate_branches
from tensorlib.rewrite.program import optimize
from tensorlib.rewrite.request import CompileRequest
from tensorlib.rewrite.stabilize import Stabilizer

Values = dict[Variable, Any]


class Stepper:
    """Runs one graph. Subclasses extend `step`, and get a stepper for each loop and branch too."""

    def __init__(self, graph: Graph, mode: Any) -> None:
        self.graph, self.mode = Graph(graph.inputs, isolate_branches(graph.outputs)), mode
        self.inner = {
            node: [type(self)(each, mode) for each in inner_graphs(node.op).values()]
            for node in self.graph.nodes
            if isinstance(node.op, Scan | Cond)
        }

    def __call__(self, arguments: Sequence[Any]) -> list[np.ndarray]:
        used = [*(x for node in self.graph.nodes for x in node.inputs), *self.graph.outputs]
        values: Values = {x: x.data for x in used if isinstance(x, Constant)}
        values.update(zip(self.graph.inputs, arguments, strict=True))
        for position, node in enumerate(self.graph.nodes):
            self.step(position, node, values)
        return [values[x] for x in self.graph.outputs]

    def begin(self, arguments: Sequence[np.ndarray]) -> None:
        """Look at the arguments of the outermost graph."""

    def step(self, position: int, node: Apply, values: Values) -> None:
        """Add the results of `node` to `values`."""
        op, inputs = node.op, [values[x] for x in node.inputs]
        if isinstance(op, Scan):
            op.extents_node(node, ActualShapes(values))
            results = op.run(self.inner[node][0], inputs[0], inputs[1:])
        elif isinstance(op, Cond):
            results = self.inner[node][0 if inputs[0] else 1](inputs[1:])
        else:
            results = Graph(node.inputs, node.outputs).evaluate(inputs)
        values.update(zip(node.outputs, results, strict=True))


class _SteppingExecutable(Executable):
    def __init__(self, request: CompileRequest, stepper: Stepper) -> None:
        super().__init__(request)
        self._stepper = stepper

    @property
    def cost(self) -> Cost:
        return cost_of(optimize(self.request))

    def __call__(self, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        self._stepper.begin(arguments)
        return [np.array(result, order="C") for result in self._stepper(arguments)]


class SteppingMode(Mode):
    """A mode whose functions are run by a `stepper`."""

    stepper: type[Stepper]

    def link(self, request: CompileRequest) -> Executable:
        """Prepare `request` to be run step by step."""
        if request.gradient or request.flat:
            raise ValueError(
                f"{type(self).__name__} is for `function`. To find a NaN in a model, use its "
                "`check`, or `explain` of its density."
            )
        graph = Graph(request.graph.inputs, Stabilizer()(request.graph.outputs))
        return _SteppingExecutable(request, self.stepper(graph, self))
