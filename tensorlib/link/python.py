"""The reference linker: each op's NumPy and SciPy evaluation, one after another."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Apply, Constant, Variable, describe_work
from tensorlib.link.base import Executable, Failure
from tensorlib.link.cost import Cost, cost_of
from tensorlib.ops.control import Cond
from tensorlib.ops.elemwise import Elemwise
from tensorlib.ops.scan import Scan
from tensorlib.rewrite.program import Program, optimize
from tensorlib.rewrite.request import CompileRequest
from tensorlib.rewrite.simplifier import calls_user_code

Evaluator = Callable[[list[Any]], Sequence[Any]]


class _Interpreter:
    """Runs a program's nodes in order, and drops each value after its last use."""

    def __init__(self, program: Program, profile: bool = False) -> None:
        self.program = program
        self.seconds = dict.fromkeys(program.nodes if profile else (), 0.0)
        self.constants: dict[Variable, Any] = {
            x: x.data for x in program.shapes if isinstance(x, Constant)
        }
        last_use = {x: node for node in program.nodes for x in node.inputs}
        for x in program.outputs:
            last_use.pop(x, None)
        self.steps = [
            (node, self._evaluator(node), {x for x in node.inputs if last_use.get(x) is node})
            for node in program.nodes
        ]

    def _evaluator(self, node: Apply) -> Evaluator:
        """The function from a node's input values to its outputs, which a loop calls many times."""
        op = node.op
        if isinstance(op, Elemwise):  # On small arrays, `evaluate_node` would double its time.
            dtype = np.dtype(node.out.dtype)
            return lambda inputs: [np.asarray(op.evaluate(*inputs), dtype)]
        if isinstance(op, Scan):
            body = _Interpreter(self.program.inner[node][0])
            return lambda inputs: op.run(body, inputs[0], inputs[1:])
        if isinstance(op, Cond):
            if_true, if_false = map(_Interpreter, self.program.inner[node])
            return lambda inputs: (if_true if inputs[0] else if_false)(inputs[1:])
        return functools.partial(op.evaluate_node, node)

    def __call__(self, arguments: Sequence[Any]) -> list[np.ndarray]:
        values = dict(self.constants)
        values.update(zip(self.program.inputs, arguments, strict=True))
        for node, evaluate, finished in self.steps:
            inputs = [values[x] for x in node.inputs]
            start = time.perf_counter() if self.seconds else 0.0
            try:
                results = evaluate(inputs)
            except Exception as error:
                from_user = calls_user_code(node.op) and not isinstance(error, ShapeError)
                if from_user or isinstance(error, MemoryError | Failure):
                    raise
                raise Failure(type(error)) from error
            if self.seconds:
                self.seconds[node] += time.perf_counter() - start
            for at, x in enumerate(node.outputs):  # A strict `zip` takes as long as a ufunc.
                values[x] = results[at]
            for x in finished:
                del values[x]
        return [values[x] for x in self.program.outputs]


class PythonExecutable(Executable):
    """A request that is rewritten, and then interpreted with NumPy and SciPy."""

    def __init__(self, request: CompileRequest) -> None:
        super().__init__(request)
        self._run = _Interpreter(optimize(request), request.profile)

    @property
    def cost(self) -> Cost:
        return cost_of(self._run.program)

    def timings(self) -> list[tuple[str, float]]:
        return [(describe_work([node]), seconds) for node, seconds in self._run.seconds.items()]

    def __call__(self, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            return [np.array(result, order="C") for result in self._run(arguments)]
