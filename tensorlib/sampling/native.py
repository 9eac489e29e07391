"""The native kernel: `nuts.py`, compiled once per installation and called without the GIL."""

from __future__ import annotations

import contextlib
import threading
from typing import TYPE_CHECKING

import numpy as np

from tensorlib.sampling.kernel import STATS, State, Transitions
from tensorlib.sampling.stepsize import StepSize

if TYPE_CHECKING:
    from tensorlib.link.base import CCallable
    from tensorlib.model.density import Density

__all__ = ["CALL", "EDGE_ROWS", "NativeKernel"]

EDGE_ROWS = 5

_SIZES = "ndim rank count iteration max_depth slots"
_ADDRESSES = (
    "density user_data logp_address stop step scale directions variances inverse_widths "
    "positions gradients stats edges leaves"
)
_RUNNING_VALUES = "logp initial_energy acceptance log_weight proposal_logp proposal_energy"

# The one argument of the compiled sampler: its inputs, its buffers and its scalar variables.
CALL = np.dtype(
    [(name, "f8") for name in _RUNNING_VALUES.split()]
    + [(name, "i8") for name in f"{_SIZES} {_ADDRESSES} n_steps status".split()]
    + [("key", "u8"), ("random", "u8")]
)

_loading = threading.Lock()


class NativeKernel:
    """NUTS on any density that has a `c_callable`."""

    def __init__(self, density: Density) -> None:
        from tensorlib.sampling.native_code import load_sampler  # Importing it loads LLVM.

        self._density = density
        # A callable repeats the work on the data alone when first used, so each is kept for reuse.
        self._opened = contextlib.ExitStack()
        self._idle: list[CCallable] = []
        with _loading:
            self._run = load_sampler()

    def __call__(self, state: State, count: int, max_depth: int, stop: np.ndarray) -> Transitions:
        """Up to `count` transitions from `state`, fewer if `stop[0]` is set meanwhile."""
        ndim, metric, slots = state.position.size, state.metric, 2 * max_depth + 3
        positions, gradients = np.empty((2, count + 1, ndim))
        stats = np.zeros(count + 1, STATS)
        positions[0], gradients[0], stats["lp"][0] = state.position, state.gradient, state.logp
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
            "stats": stats,
            "edges": np.empty((2, EDGE_ROWS, ndim)),
            "leaves": np.empty((slots, 2, ndim)),
        }
        call = np.zeros((), CALL)
        for name, buffer in buffers.items():
            call[name] = buffer.ctypes.data
        call["logp_address"] = call["logp"].ctypes.data
        call["ndim"], call["rank"], call["slots"] = ndim, metric.rank, slots
        call["count"], call["max_depth"] = count, max_depth
        call["key"], call["iteration"] = state.key, state.iteration
        try:
            density = self._idle.pop()
        except IndexError:
            density = self._opened.enter_context(self._density.c_callable())
        call["density"], call["user_data"] = density.address, density.user_data
        done = self._run(call.ctypes.data)
        self._idle.append(density)
        if call["status"] < 0:
            # The point is at one end of the trajectory. From Python, it raises the real error.
            for position in buffers["edges"][:, 0]:
                self._density.value_and_grad(position)
            raise RuntimeError(
                f"the density reported a fatal error (status {call['status']}) at iteration "
                f"{state.iteration + done}."
            )
        made = slice(1, done + 1)
        return Transitions(positions[made], gradients[made], stats[made], StepSize(*step.tolist()))
