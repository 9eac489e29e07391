"""`Solution`: a root or a minimum as one op, differentiated by the implicit function theorem."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tensorlib import tensor as pt
from tensorlib.gradient import grad, jacobian
from tensorlib.graph.basic import Apply, Variable, as_variable
from tensorlib.graph.op import Cotangents
from tensorlib.graph.subgraph import Graph
from tensorlib.graph.types import TensorType
from tensorlib.linalg import solve
from tensorlib.ops.composite import Composite
from tensorlib.ops.reverse import zero_if_unused
from tensorlib.ops.shape import length
from tensorlib.optimize import roots, scalar_minima
from tensorlib.optimize.problem import Problem
from tensorlib.optimize.quasi_newton import Dense, Limited, quasi_newton
from tensorlib.rewrite.stabilize import differentiate

Solver = Callable[..., list[Variable]]

_ROOT_FINDERS: dict[str, Solver] = {
    "dogleg": roots.dogleg,
    "newton": roots.newton,
    "secant": roots.secant,
    "bracketed": roots.bracketed,
}
# Their hints, if they have any, are a lower and an upper bound.
_BOUNDED_MINIMIZERS: dict[str, Solver] = {
    "bfgs": partial(quasi_newton, Dense),
    "l-bfgs": partial(quasi_newton, Limited),
    "bounded": scalar_minima.bounded,
}
_SOLVERS = _ROOT_FINDERS | _BOUNDED_MINIMIZERS | {"brent": scalar_minima.brent}


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Composite):
    """`Solution(...)(start, *hints, *constants)` gives the unknown and a flag of success.

    The hints are the solver's further arguments, such as a bracket. The other fields are those of a
    `Problem`. A batch is solved member by member.
    """

    solver: str
    function: Graph
    max_steps: int | None
    tolerance: float | None
    vectorize: bool

    has_gradient_rule = True

    def __str__(self) -> str:
        return "root" if self.solver in _ROOT_FINDERS else "minimize"

    def make_node(self, *inputs: Any) -> Apply:
        variables = [as_variable(x) for x in inputs]
        return Apply(self, variables, [self.function.inputs[0].type(), TensorType("bool", ())()])

    def batch_node(self, node: Apply, inputs: Sequence[Variable], rank: int) -> None:
        return None

    def _split(self, inputs: Sequence[Variable]) -> tuple[Sequence[Variable], Sequence[Variable]]:
        """The hints and the constants."""
        end = 1 + len(inputs) - len(self.function.inputs)
        return inputs[1:end], inputs[end:]

    def expand(self, *inputs: Variable) -> list[Variable]:
        start, (hints, constants) = inputs[0], self._split(inputs)
        usual = 300 + 200 * (length(start, 0) if start.ndim else 1)
        max_steps = usual if self.max_steps is None else self.max_steps
        problem = Problem(self.function, constants, max_steps, self.tolerance, self.vectorize)
        return _SOLVERS[self.solver](problem, start, *hints)

    def vjp_node(self, node: Apply, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        """Some conditions vanish at the solution, which moves so that they go on vanishing."""
        (x, *constants), (conditions,) = self.function.inputs, self.function.outputs
        hints, cotangent = [hint.type() for hint in self._split(node.inputs)[0]], x.type()
        if self.solver not in _ROOT_FINDERS:
            conditions = grad(conditions, x, disconnected_inputs="ignore")
        for bound in hints if self.solver in _BOUNDED_MINIMIZERS else ():
            conditions = pt.switch(pt.eq(x, bound), x - bound, conditions)
        matrix = jacobian(conditions, x, None, "ignore", self.vectorize)
        weights = -(solve(matrix.T, cotangent) if x.ndim else cotangent / matrix)
        inputs = [x, *hints, *constants]
        chosen = [y for y, flag in zip(inputs[1:], wanted[1:], strict=True) if flag]
        pairs = zip(chosen, differentiate([(conditions, weights)], chosen), strict=True)
        found = {y: g for y, g in pairs if g is not None}
        backward = Graph([*inputs, cotangent], list(found.values()))
        results = backward(node.outputs[0], *node.inputs[1:], as_variable(cotangents[0]))
        by_input = dict(zip(found, results, strict=True))
        return zero_if_unused(list(map(by_input.get, inputs)), cotangents)
