"""What passes between a chain and the kernel, native or JAX, that makes its transitions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from tensorlib.sampling.metric import Metric
from tensorlib.sampling.stepsize import StepSize

__all__ = ["MAX_ENERGY_ERROR", "STATS", "Kernel", "State", "Transitions"]

MAX_ENERGY_ERROR = 1000.0

STATS = np.dtype(
    [
        ("lp", "f8"),
        ("energy", "f8"),
        ("step_size", "f8"),
        ("acceptance_rate", "f8"),
        ("n_steps", "i8"),
        ("tree_depth", "i8"),
        ("diverging", "?"),
        ("reached_max_treedepth", "?"),
    ],
    align=True,
)


@dataclass(frozen=True)
class State:
    """All that the next transition depends on.

    Its random numbers are a function of `key` and `iteration`, so a chain takes the same path
    however it is cut into pieces and wherever those run.
    """

    chain: int
    key: int
    iteration: int
    position: np.ndarray
    gradient: np.ndarray
    logp: float
    step: StepSize
    metric: Metric


class Transitions(NamedTuple):
    """Consecutive draws, one a row, and the step size after the last of them."""

    positions: np.ndarray
    gradients: np.ndarray
    stats: np.ndarray
    step: StepSize


class Kernel(Protocol):
    """Makes NUTS transitions on one density. Any number of threads may call it at once."""

    def __call__(self, state: State, count: int, max_depth: int, stop: np.ndarray) -> Transitions:
        """Up to `count` transitions from `state`; it may give up once `stop[0]` is set."""
