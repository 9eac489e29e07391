"""The state and the statistics of NUTS, which the native and the JAX transition share."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorlib.sampling.nuts.metric import Metric
from tensorlib.sampling.nuts.stepsize import StepSize

__all__ = ["INFO", "MAX_ENERGY_ERROR", "NutsState"]

MAX_ENERGY_ERROR = 1000.0  # A larger one is a divergence, as in Stan and PyMC.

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


class NutsState(NamedTuple):
    """A position with its log-density and gradient, and the parameters of the next transition."""

    position: np.ndarray
    logp: float
    gradient: np.ndarray
    step: StepSize
    metric: Metric
