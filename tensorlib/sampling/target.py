"""The distribution that the chains explore, and its relation to the model as the user wrote it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorlib.model import Density, as_model
from tensorlib.model.joint import Joint
from tensorlib.model.model import as_joint
from tensorlib.sampling.starts import initial_point

__all__ = ["Target", "choose_target"]


class Target:
    """A model's posterior, in the model's own coordinates. A subclass may choose others.

    A *position* is a vector in the coordinates of `density`, and a *point* is the model's flat
    vector. A target is pickled for executors, and is used from several threads.

    Attributes:
        joint: The model as written. Names, labels, data and a store's digest come from it alone.
        density: What the kernels move on. Its `constrain` and `log_likelihood` give draws under
            the model's names.
        is_reparameterized: Whether positions differ from points.
    """

    is_reparameterized = False

    def __init__(self, joint: Joint, density: Density) -> None:
        self.joint, self.density = joint, density

    def centre(self, initvals: Mapping[str, Any] | None, exact: bool) -> np.ndarray:
        """The position that starts are jittered around.

        With `exact` it must be the model's initial point. Otherwise a subclass may offer a better
        one for the parameters that `initvals` leave open.
        """
        return self.from_model(initial_point(self.joint, initvals))

    def to_model(self, position: np.ndarray) -> np.ndarray:
        """The point that one position stands for."""
        return position

    def from_model(self, point: np.ndarray) -> np.ndarray:
        """The position that stands for one point."""
        return point

    def log_jacobian(self, positions: np.ndarray) -> np.ndarray:
        """By how much `density` exceeds the model's log-density, at each row of `positions`."""
        return np.zeros(len(positions))


def choose_target(model: Any, mode: Any, reparameterize: bool) -> Target:
    """Compile `model` for sampling. Only `reparameterize` allows coordinates other than its own."""
    density = model if isinstance(model, Density) else as_model(model).compile(mode=mode)
    return Target(as_joint(density), density)
