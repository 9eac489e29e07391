"""NUTS transitions compiled by XLA: `jax_transition.py`, with chains spread over JAX's devices."""

from __future__ import annotations

import math
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from tensorlib.link.jax.caching import compile_cached
from tensorlib.link.jax.trace import numpy_semantics
from tensorlib.sampling.kernel import Cursor, Transitions
from tensorlib.sampling.nuts.jax_transition import (
    DIVERGED,
    GREW,
    Problem,
    Tree,
    random_numbers,
    row_parts,
    run,
)
from tensorlib.sampling.nuts.metric import Metric
from tensorlib.sampling.nuts.state import INFO, NutsState, TreeLimits
from tensorlib.sampling.nuts.stepsize import StepSize

if TYPE_CHECKING:
    from tensorlib.model.density import Density
    from tensorlib.sampling.sweep.compiled import Sweep

__all__ = ["JaxTransitions"]

# The metric's directions are applied this many at a time, so a low rank costs little.
_BLOCK = 8
# A call cannot be interrupted, so it makes few draws, and fewer where they are large.
_MOST_ROWS, _BUFFER_ELEMENTS = 256, 2**18


class JaxTransitions:
    """NUTS on a density that was compiled in JAX mode.

    XLA compiles again for each new shape, so shapes stay fixed: draws go to a buffer of one length,
    and there is always room for `max_rank` directions and for trees of `max_depth`.
    """

    def __init__(
        self, density: Density, max_depth: int, max_rank: int, sweep: Sweep | None = None
    ) -> None:
        self._ndim, self._blocks = density.ndim, math.ceil(max_rank / _BLOCK)
        self._rows = int(np.clip(_BUFFER_ELEMENTS // density.ndim, 1, _MOST_ROWS))
        value_and_grad, density_data = density._jax_value_and_grad()
        moved, sweep_data = sweep.for_jax() if sweep else (None, [])
        self._data = [density_data, sweep_data]
        self._tuning = sweep.first_tuning(np.zeros(density.ndim)) if sweep else np.empty(0)

        def transitions(data: list[Any], *arguments: Any) -> Any:
            swept = moved and (lambda x: moved(x, *data[1]))
            return run(lambda x: value_and_grad(x, *data[0]), swept, max_depth, *arguments)

        self._jitted, self._lock = jax.jit(transitions), threading.Lock()
        # A processor's "devices" all share its cores, and each would need its own compilation.
        devices = jax.local_devices()
        self._devices = devices[:1] if devices[0].platform == "cpu" else devices
        self._programs: dict[Any, tuple[Future[Any], list[Any]]] = {}
        self._program(self._devices[0])

    def _program(self, device: Any) -> tuple[Future[Any], list[Any]]:
        """The code and the data on a device. XLA compiles while the caller does other work."""
        with self._lock, numpy_semantics():
            if device not in self._programs:
                zeros, data = np.zeros(self._ndim), jax.device_put(self._data, device)
                step, metric = StepSize.starting_at(0, 0, 0), Metric.diagonal(zeros)
                state = NutsState(zeros, 0.0, zeros, step, metric, tuning=self._tuning)
                example = self._arguments(state, Cursor(0, 0, 0), 0, TreeLimits(0, 0))
                lowered = self._jitted.lower(data, *jax.device_put(example, device))
                compiler = ThreadPoolExecutor(1, thread_name_prefix="tensorlib-compile")
                self._programs[device] = compiler.submit(compile_cached, lowered), data
                compiler.shutdown(wait=False)
            return self._programs[device]

    def _arguments(
        self, state: NutsState, cursor: Cursor, count: int, limits: TreeLimits
    ) -> tuple[Any, ...]:
        """The arguments of `run` that vary from call to call."""
        metric, ndim = state.metric, self._ndim
        directions = np.zeros((self._blocks, _BLOCK, ndim))
        directions.reshape(-1, ndim)[: metric.rank] = metric.directions
        variances = np.ones((self._blocks, 1, _BLOCK))
        variances.reshape(-1)[: metric.rank] = metric.variances
        changes = variances ** np.array([[-0.5], [0.5], [1.0]]) - 1
        blocks, depth, halvings = map(np.int64, (math.ceil(metric.rank / _BLOCK), *limits))
        streams, normals = np.zeros(self._rows, np.uint64), np.zeros((self._rows, ndim))
        iterations = range(cursor.iteration, cursor.iteration + count)
        streams[:count], normals[:count] = random_numbers(cursor.key, iterations, ndim)
        first = np.concatenate(
            [state.position, state.gradient, [state.logp, 0], Tree(), state.step]
        )
        problem = Problem(metric.scale, directions, changes, blocks, depth, halvings, state.tuning)
        return problem, np.int64(count), streams, normals, first

    def __call__(
        self, state: NutsState, cursor: Cursor, count: int, limits: TreeLimits, stop: np.ndarray
    ) -> Transitions:
        """Up to `count` transitions from `state`."""
        count = min(count, self._rows)
        program, data = self._program(self._devices[cursor.chain % len(self._devices)])
        with jax.enable_x64(True):
            table = program.result()(data, *self._arguments(state, cursor, count, limits))
        rows = np.asarray(table)[:count].copy()
        positions, gradients, levels, trees, steps = np.hsplit(rows, row_parts(self._ndim))
        (logps, energies), tree, stats = levels.T, Tree(*trees.T), np.zeros(count, INFO)
        stats["energy"], stats["n_steps"] = energies, tree.n_steps
        stats["step_size"] = np.exp([state.step.log_step, *steps[:-1, 0]])
        stats["acceptance_rate"] = tree.acceptance / tree.n_steps
        stats["tree_depth"] = np.frexp(tree.n_steps)[1]
        stats["diverging"] = tree.outcome == DIVERGED
        stats["reached_max_treedepth"] = tree.outcome == GREW
        end = NutsState(
            positions[-1].copy(),
            float(logps[-1]),
            gradients[-1].copy(),
            StepSize(*steps[-1].tolist()),
            state.metric,
            state.splits + int(np.count_nonzero(tree.split_steps)),
            state.tuning,
        )
        return Transitions(end, positions, logps, stats, gradients)
