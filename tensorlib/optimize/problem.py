"""`Problem`: a function of one unknown, as the solvers see it, and what they all use."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorlib import tensor as pt
from tensorlib.gradient import jacobian
from tensorlib.graph.basic import Variable
from tensorlib.graph.subgraph import Graph
from tensorlib.ops.shape import Length


class Problem(NamedTuple):
    """`function` maps the unknown, a scalar or a vector, and the `constants` to one tensor."""

    function: Graph
    constants: Sequence[Variable]
    max_steps: Length
    # The gradient at which a search for a minimum may end, if the user has chosen one.
    tolerance: float | None
    # Whether a Jacobian's rows are computed together, and not in a loop.
    vectorize: bool

    @property
    def epsilon(self) -> float:
        return float(np.finfo(self.function.inputs[0].dtype).eps)

    def __call__(self, x: Variable) -> Variable:
        return self.function(x, *self.constants)[0]

    def derivative(self) -> "Problem":
        """The problem whose function is the Jacobian of this one's."""
        inputs, (value,) = self.function.inputs, self.function.outputs
        found = jacobian(value, inputs[0], None, "ignore", self.vectorize)
        return self._replace(function=Graph(inputs, [found]))


def choose(flag: Variable, these: Sequence[Variable], those: Sequence[Variable]) -> list[Variable]:
    return [pt.switch(flag, a, b) for a, b in zip(these, those, strict=True)]


def is_finite(x: Variable) -> Variable:
    return (abs(x) < np.inf).all()


def norm(x: Variable) -> Variable:
    return pt.sqrt(x @ x) if x.ndim else abs(x)
