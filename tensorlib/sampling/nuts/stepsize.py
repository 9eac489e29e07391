"""Step-size adaptation by dual averaging (Hoffman and Gelman, 2014, section 3.2)."""

from __future__ import annotations

from typing import Any, NamedTuple

__all__ = ["StepSize", "dual_average"]


class StepSize(NamedTuple):
    """The state of the search. With a `gain` of zero the step stays where it is."""

    log_step: float
    log_average: float
    shortfall: float
    iterations: float
    centre: float
    gain: float
    target: float

    @classmethod
    def starting_at(cls, log_step: float, gain: float, target: float) -> StepSize:
        """A fresh search for the step whose mean acceptance rate is `target`."""
        return cls(log_step, log_step, 0.0, 0.0, log_step, gain, target)


def dual_average(state: Any, acceptance: Any) -> tuple[Any, ...]:
    """The fields of `StepSize` after one more transition.

    Plain arithmetic, because both Numba and JAX compile this function.
    """
    _, log_average, shortfall, iterations, centre, gain, target = state
    iterations = iterations + 1.0
    shortfall = shortfall + target - acceptance
    log_step = centre - gain * shortfall * iterations**0.5 / (iterations + 10.0)
    log_average = log_average + (log_step - log_average) * iterations**-0.75
    return log_step, log_average, shortfall, iterations, centre, gain, target
