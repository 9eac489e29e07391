"""NUTS as a kernel. It keeps its metric, and `adaptation.py` wraps it to learn one."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator

import numpy as np

from tensorlib.sampling.kernel import Cursor, Kernel, Transitions
from tensorlib.sampling.nuts import advice
from tensorlib.sampling.nuts.metric import initial_metric
from tensorlib.sampling.nuts.native import NativeTransitions
from tensorlib.sampling.nuts.state import INFO, MAX_HALVINGS, NutsState, TreeLimits
from tensorlib.sampling.nuts.stepsize import StepSize
from tensorlib.sampling.review import Review
from tensorlib.sampling.settings import Settings
from tensorlib.sampling.target import Target

__all__ = ["Nuts"]

_FIRST_STEP = 0.25  # Stable if the first metric is within a factor of several of the right one.


class Nuts(Kernel):
    """The No-U-Turn sampler, for metrics of up to `max_rank` directions.

    The step size follows its `StepSize`, inside the compiled loop, and is fixed unless a wrapper
    gives that a gain. If the target has a sweep, one is made before each transition.
    """

    name = "NUTS"
    info = INFO
    shown_counts = (("diverging", "divergences"),)

    def __init__(self, target: Target, settings: Settings, max_rank: int = 0) -> None:
        super().__init__(target, settings)
        self._transitions: Callable[[NutsState, Cursor, int, TreeLimits, np.ndarray], Transitions]
        if target.density.mode == "JAX":
            from tensorlib.sampling.nuts.with_jax import JaxTransitions

            self._transitions = JaxTransitions(
                target.density, settings.max_treedepth, max_rank, target.sweep
            )
        else:
            self._transitions = NativeTransitions(target.density, target.sweep)

    def init(self, position: np.ndarray) -> NutsState:
        """The state at `position`, with a first guess at the metric and the step size."""
        logp, gradient = self._evaluate(position)
        step = StepSize.starting_at(math.log(_FIRST_STEP), 0.0, self.settings.target_accept)
        state = NutsState(position, logp, gradient, step, initial_metric(gradient))
        if sweep := self.target.sweep:
            metric = state.metric.on(~sweep.is_held).padded(~sweep.is_held)
            return state._replace(metric=metric, tuning=sweep.first_tuning(position))
        return state

    def moved(self, state: NutsState, position: np.ndarray) -> NutsState:
        """`state` at another position, with the same metric and step size."""
        logp, gradient = self._evaluate(position)
        return state._replace(position=position, logp=logp, gradient=gradient)

    def _evaluate(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        with np.errstate(all="ignore"):
            logp, gradient = self.target.density.value_and_grad(position)
        return logp, np.array(gradient, np.float64)

    def steps(
        self,
        state: NutsState,
        cursor: Cursor,
        count: int,
        stop: np.ndarray,
        limits: TreeLimits | None = None,
    ) -> Transitions:
        """Make up to `count` transitions. `limits` override the usual ones."""
        limits = limits or TreeLimits(self.settings.max_treedepth, MAX_HALVINGS)
        return self._transitions(state, cursor, count, limits, stop)

    def readings(self, state: NutsState, info: np.ndarray) -> dict[str, float]:
        """The step size is its running average, since the step itself swings widely in warm-up."""
        step = math.exp(min(state.step.log_average, math.log(sys.float_info.max)))
        return {"step size": step, "steps a draw": float(info["n_steps"].mean())}

    def advice(self, review: Review) -> Iterator[str]:
        """Warnings of divergences, and of trees that reached the maximum depth."""
        yield from advice.divergences(review, self.target, self.settings)
        yield from advice.saturated_trees(review, self.settings)
