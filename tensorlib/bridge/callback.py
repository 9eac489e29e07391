"""A callback written for `pymc.sample`, in the form that `tensorlib.sample` calls."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pymc.backends.ndarray import NDArray
from pymc.sampling.parallel import Draw

# PyMC's steps use these names, and only its finished traces have ArviZ's.
_STEP_STATS = {
    "lp": "model_logp",
    "acceptance_rate": "mean_tree_accept",
    "tree_depth": "depth",
    "n_steps": "tree_size",
}


class PyMCCallback:
    """Calls `callback(trace=, draw=)` with PyMC's own trace of the chain so far, and its `Draw`.

    The values that it is called with must include the model's value variables.
    """

    def __init__(self, callback: Callable[..., Any], model: Any, iterations: int) -> None:
        if not callable(callback):
            raise TypeError(f"callback must be a function, not {callback!r}.")
        self._callback, self._model, self._iterations = callback, model, iterations
        self._traces: dict[int, Any] = {}

    def __call__(
        self,
        chain: int,
        iteration: int,
        is_warmup: bool,
        values: dict[str, np.ndarray],
        stats: dict[str, Any],
    ) -> None:
        stats = {_STEP_STATS.get(name, name): value for name, value in stats.items()}
        if chain not in self._traces:
            self._traces[chain] = self._new_trace(chain, values, stats)
        self._traces[chain].record(values, [stats], in_warmup=is_warmup)
        point = {x.name: values[x.name] for x in self._model.value_vars}
        draw = Draw(chain, iteration == self._iterations - 1, iteration, is_warmup, [stats], point)
        self._callback(trace=self._traces[chain], draw=draw)

    def _new_trace(self, chain: int, values: dict[str, np.ndarray], stats: dict[str, Any]) -> Any:
        """It is given a function and the shapes, so that it compiles nothing."""
        variables = {x.name: x for x in self._model.value_vars} | self._model.named_vars
        trace = NDArray(
            model=self._model,
            vars=[variables[name] for name in values],
            fn=lambda *recorded: recorded,
            var_shapes={name: value.shape for name, value in values.items()},
            var_dtypes={name: value.dtype for name, value in values.items()},
        )
        trace.setup(self._iterations, chain, [{name: type(value) for name, value in stats.items()}])
        return trace
