"""`MonitorMode`: a user's own functions, called around each operation."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensorlib.compile.debug.stepping import Stepper, SteppingMode, Values
from tensorlib.graph.basic import Apply, describe_work

__all__ = ["MonitorMode", "detect_nan"]


class _Monitor(Stepper):
    def step(self, position: int, node: Apply, values: Values) -> None:
        inputs = [[np.array(values[x])] for x in node.inputs]
        cells = SimpleNamespace(inputs=inputs, outputs=[[None] for _ in node.outputs])
        if self.mode.pre_func:
            self.mode.pre_func(self.graph, position, node, cells)
        super().step(position, node, values)
        cells.outputs = [[np.array(values[x])] for x in node.outputs]
        if self.mode.post_func:
            self.mode.post_func(self.graph, position, node, cells)


class MonitorMode(SteppingMode):
    """Runs in NumPy, and calls `pre_func` before each operation and `post_func` after it.

    Both take `(graph, position, node, fn)`, where `fn.inputs[i][0]` and `fn.outputs[i][0]` are
    copies of the values. The other arguments have no effect.
    """

    stepper = _Monitor

    def __init__(
        self,
        pre_func: Callable[..., Any] | None = None,
        post_func: Callable[..., Any] | None = None,
        optimizer: Any = "default",
        linker: Any = None,
        db: Any = None,
    ) -> None:
        self.name, self.pre_func, self.post_func = "MonitorMode", pre_func, post_func

    def __repr__(self) -> str:
        return f"MonitorMode({self.pre_func!r}, {self.post_func!r})"


def detect_nan(fgraph: Any, i: int, node: Apply, fn: Any) -> None:
    """A `post_func` that prints each operation with a NaN in its results, and its values."""
    inputs, outputs = ([cell[0] for cell in cells] for cells in (fn.inputs, fn.outputs))
    if any(np.isnan(value).any() for value in outputs):
        print(f"NaN detected in {describe_work([node])}: {inputs} gave {outputs}")
