"""The state and the statistics of NUTS, which the native and the JAX transition share."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorlib.sampling.nuts.metric import Metric
from tensorlib.sampling.nuts.stepsize import StepSize

__all__ = ["INFO", "MAX_ENERGY_ERROR", "MAX_HALVINGS", "SPLIT_TOLERANCE", "NutsState", "TreeLimits"]

MAX_ENERGY_ERROR = 1000.0  # A larger one is a divergence, as in Stan and PyMC.
# A single step that changes the energy by more than this is split. On a normal posterior a tuned
# step almost never does, so the usual cost is nil, and an unstable one does within a step or two.
SPLIT_TOLERANCE = 4.0
# More halvings would reach deeper into a funnel, but chains crawl there, and the divergence that
# tells the user so would be lost. They would also cost more at each bound, where none can help.
MAX_HALVINGS = 3

INFO = np.dtype(
    [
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


class TreeLimits(NamedTuple):
    """How often a trajectory may be doubled, and how often a step that fails may be halved."""

    max_depth: int
    halvings: int


class NutsState(NamedTuple):
    """A position with its log-density and gradient, and the parameters of the next transition.

    `splits` counts the transitions that have split a step. `tuning` is that of the target's sweep,
    whose elements have a scale of zero in the `metric`, so that trajectories leave them alone.
    """

    position: np.ndarray
    logp: float
    gradient: np.ndarray
    step: StepSize
    metric: Metric
    splits: int = 0
    tuning: np.ndarray = np.empty(0)
