"""NUTS transitions in machine code: `transition.py`, called without the GIL."""

from __future__ import annotations

import contextlib
import threading
from typing import TYPE_CHECKING

import numpy as np

from tensorlib.sampling.kernel import Cursor, Transitions
from tensorlib.sampling.nuts.call import CALL, EDGE_ROWS
from tensorlib.sampling.nuts.state import INFO, NutsState, TreeLimits
from tensorlib.sampling.nuts.stepsize import StepSize

if TYPE_CHECKING:
    from tensorlib.link.base import CCallable
    from tensorlib.model.density import Density
    from tensorlib.sampling.sweep.compiled import Sweep

__all__ = ["NativeTransitions"]

_loading = threading.Lock()


class NativeTransitions:
    """NUTS on any density that has a `c_callable`, with any `sweep` before each transition."""

    def __init__(self, density: Density, sweep: Sweep | None = None) -> None:
        from tensorlib.sampling.nuts.native_code import load_sampler  # This loads LLVM.

        self._density, self._sweep = density, sweep
        # A callable repeats the work on the data alone when first used, so each is kept for reuse.
        self._opened = contextlib.ExitStack()
        self._idle: list[list[CCallable]] = []
        with _loading:
            self._run = load_sampler()

    def __call__(
        self, state: NutsState, cursor: Cursor, count: int, limits: TreeLimits, stop: np.ndarray
    ) -> Transitions:
        """Up to `count` transitions from `state`, fewer if `stop[0]` is set meanwhile."""
        ndim, metric, slots = state.position.size, state.metric, 2 * limits.max_depth + 3
        positions, gradients = np.empty((2, count + 1, ndim))
        logps, stats = np.empty(count + 1), np.zeros(count + 1, INFO)
        positions[0], gradients[0], logps[0] = state.position, state.gradient, state.logp
        step = np.array(state.step)
        buffers = {
            "stop": stop,
            "step": step,
            "scale": np.ascontiguousarray(metric.scale),
            "directions": np.ascontiguousarray(metric.directions),
            "variances": np.ascontiguousarray(metric.variances),
            "inverse_widths": metric.variances**-0.5,
            "positions": positions,
            "gradients": gradients,
            "logps": logps,
            "stats": stats,
            "edges": np.empty((2, EDGE_ROWS, ndim)),
            "spare": np.tile(state.position, (EDGE_ROWS, 1)),
            "leaves": np.empty((slots, 2, ndim)),
            "sweep_vectors": np.tile(np.concatenate([state.position, [0], state.tuning]), (3, 1)),
        }
        call = np.zeros((), CALL)
        for name, buffer in buffers.items():
            call[name] = buffer.ctypes.data
        call["logp_address"] = call["logp"].ctypes.data
        call["ndim"], call["rank"], call["slots"] = ndim, metric.rank, slots
        call["count"], call["max_depth"], call["halvings"] = count, *limits
        call["key"], call["iteration"] = cursor.key, cursor.iteration
        try:
            callables = self._idle.pop()
        except IndexError:
            sources = (x for x in (self._density, self._sweep) if x)
            callables = [self._opened.enter_context(x.c_callable()) for x in sources]
        call["density"], call["user_data"] = callables[0]
        if self._sweep:
            call["sweep"], call["sweep_data"] = callables[1]
            call["sweep_size"] = buffers["sweep_vectors"].shape[1]
        done = self._run(call.ctypes.data)
        self._idle.append(callables)
        if call["status"] < 0:
            if self._sweep:
                given = buffers["sweep_vectors"][0]
                self._density.value_and_grad(self._sweep(given[:ndim], given[ndim], state.tuning))
            # The point is in one of these rows. From Python, it raises the real error.
            for position in (*buffers["edges"][:, 0], buffers["spare"][0]):
                self._density.value_and_grad(position)
            raise RuntimeError(
                f"the density reported a fatal error (status {call['status']}) at iteration "
                f"{cursor.iteration + done}."
            )
        made = slice(1, done + 1)
        end = NutsState(
            positions[done].copy(),
            float(logps[done]),
            gradients[done].copy(),
            StepSize(*step.tolist()),
            metric,
            state.splits + int(call["split_transitions"]),
            state.tuning,
        )
        return Transitions(end, positions[made], logps[made], stats[made], gradients[made])
