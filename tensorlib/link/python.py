"""The reference linker: each op's NumPy and SciPy evaluation, one after another."""

import functools
import operator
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
Values = dict[Variable, Any]
# Reads a node's inputs from the values at hand, and adds its outputs to them.
Step = Callable[[Values], None]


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
            (
                node,
                self._timed(node) if profile else self._step(node),
                tuple({x for x in node.inputs if last_use.get(x) is node}),
            )
            for node in program.nodes
        ]

    def _step(self, node: Apply) -> Step:
        """What computes a node's outputs. A loop calls it many times, often on a few numbers."""
        if isinstance(node.op, Elemwise):
            return _elementwise_step(node.op.function, node.inputs, node.out)
        evaluate = self._evaluator(node)

        def step(values: Values) -> None:
            results = evaluate([values[x] for x in node.inputs])
            for at, x in enumerate(node.outputs):  # A strict `zip` takes as long as a ufunc.
                values[x] = results[at]

        return step

    def _timed(self, node: Apply) -> Step:
        untimed = self._step(node)

        def step(values: Values) -> None:
            start = time.perf_counter()
            untimed(values)
            self.seconds[node] += time.perf_counter() - start

        return step

    def _evaluator(self, node: Apply) -> Evaluator:
        """The function from a node's input values to its outputs."""
        op = node.op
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
        for node, step, finished in self.steps:
            try:
                step(values)
            except Exception as error:
                from_user = calls_user_code(node.op) and not isinstance(error, ShapeError)
                if from_user or isinstance(error, MemoryError | Failure):
                    raise
                raise Failure(type(error)) from error
            for x in finished:
                del values[x]
        return [values[x] for x in self.program.outputs]


def _elementwise_step(
    function: Callable[..., Any], operands: Sequence[Variable], out: Variable
) -> Step:
    """On small arrays, `evaluate_node` and its lists would take longer than the function."""
    dtype, fetch, as_array = np.dtype(out.dtype), operator.itemgetter(*operands), np.asarray

    def of_one(values: Values) -> None:
        values[out] = as_array(function(fetch(values)), dtype)

    def of_several(values: Values) -> None:
        values[out] = as_array(function(*fetch(values)), dtype)

    return of_one if len(operands) == 1 else of_several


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
