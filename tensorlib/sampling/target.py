"""The distribution that the chains explore, and its relation to the model as the user wrote it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensorlib.model import Density
from tensorlib.model.joint import Joint
from tensorlib.sampling.starts import initial_point

if TYPE_CHECKING:
    from tensorlib.sampling.sweep.compiled import Sweep

__all__ = ["Record", "Target", "Wanted"]


class Wanted(NamedTuple):
    """What to record of some draws. `seeds`, one for each, decide the values that are random."""

    names: Iterable[str] | None
    likelihood: bool
    seeds: Any


class Record(NamedTuple):
    """The named values, the model's log-density and any pointwise likelihoods of some draws."""

    posterior: dict[str, np.ndarray]
    lp: np.ndarray
    log_likelihood: dict[str, np.ndarray]


class Target:
    """A model's posterior, in the model's own coordinates. A subclass may choose others.

    A *position* is a vector in the coordinates of `density`, and a *point* is the model's flat
    vector. A target is pickled for executors, and is used from several threads.

    Attributes:
        joint: The model as written. Names, labels, data and a store's digest come from it alone.
        density: What the kernels move on.
        forward: The consecutive parts of a position, as graphs of the model's inputs.
        is_reparameterized: Whether positions differ from points.
        is_marginal: Whether positions leave out parameters, which are drawn for the record.
        drawn: The names of the integer parameters among those.
        sweep: What moves the elements of a position in which `density` has no gradient, if any.
    """

    is_reparameterized = is_marginal = False
    drawn: frozenset[str] = frozenset()
    sweep: Sweep | None = None

    def __init__(self, joint: Joint, density: Density) -> None:
        self.joint, self.density, self.forward = joint, density, joint.free

    @property
    def is_integer(self) -> np.ndarray:
        """For each element of a position, whether it takes only whole values."""
        return self.sweep.is_integer if self.sweep else np.zeros(self.density.ndim, bool)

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

    def record(self, positions: np.ndarray, logp: np.ndarray, wanted: Wanted) -> Record:
        """The model's values at some draws."""
        return Record(
            self.density.constrain(positions, wanted.names, seeds=wanted.seeds),
            logp - self.log_jacobian(positions),
            self.density.log_likelihood(positions) if wanted.likelihood else {},
        )
