"""Targets in which a model's latent Gaussians are whitened, or summed out."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorlib.coordinates.whitening import Whitening
from tensorlib.graph.basic import Variable
from tensorlib.model.density import density_of
from tensorlib.model.joint import Joint, evaluate, select
from tensorlib.model.recorder import Recorder
from tensorlib.sampling.diagnostics import SamplingWarning
from tensorlib.sampling.starts import initial_point
from tensorlib.sampling.target import Record, Target, Wanted

__all__ = ["SummedOutTarget", "WhitenedTarget"]

# In log-density. Below this, a draw's weight is off by less than its neighbours' weights differ.
_HARMLESS_ERROR = 1.0


class WhitenedTarget(Target):
    """The hyperparameters as written, and the latent parameters as about standard normals `u`."""

    is_reparameterized = True

    def __init__(self, whitening: Whitening, mode: Any, moved: Joint | None = None) -> None:
        super().__init__(whitening.source, density_of(moved or whitening.joint, mode))
        self._whitened, self._is_latent = whitening.joint, whitening.is_latent
        self._recorder = Recorder(self._whitened, self.density.mode)
        self._log_jacobian = whitening.log_jacobian
        self.forward = [self._whitened.source.forward[x] for x in self._whitened.free]  # type: ignore[union-attr]

    def centre(self, initvals: Mapping[str, Any] | None, exact: bool) -> np.ndarray:
        point, latent = initial_point(self.joint, initvals), self._is_latent
        position = self._whitened.point_from_source(point)
        # Latent parameters that the user has left open start where the data put them.
        if not exact and np.array_equal(point[latent], self.joint.point()[latent]):
            position[latent] = 0
        return position

    def to_model(self, position: np.ndarray) -> np.ndarray:
        return self._whitened.point_in_source(position)

    def from_model(self, point: np.ndarray) -> np.ndarray:
        return self._whitened.point_from_source(point)

    def log_jacobian(self, positions: np.ndarray) -> np.ndarray:
        return np.array([evaluate(self._log_jacobian, self._whitened.split(x)) for x in positions])

    def record(self, positions: np.ndarray, logp: np.ndarray, wanted: Wanted) -> Record:
        record, (log_jacobian,) = self._record(positions, wanted, [])
        return record._replace(lp=logp - log_jacobian)

    def _record(
        self, positions: np.ndarray, wanted: Wanted, extras: list[Variable]
    ) -> tuple[Record, list[np.ndarray]]:
        """The record but for `lp`, then the log-Jacobian and `extras`, from one factorisation."""
        joint = self._whitened
        values = select(joint.recorded, wanted.names, "parameter or tracked value")
        terms = {name: joint.terms[name].logp for name in joint.observations if wanted.likelihood}
        numbered = dict(enumerate([self._log_jacobian, *extras]))
        found = self._recorder(values | terms | numbered, positions, wanted.seeds)
        posterior, likelihood = ({name: found[name] for name in part} for part in (values, terms))
        return Record(posterior, np.empty(0), likelihood), [found[at] for at in numbered]


class SummedOutTarget(WhitenedTarget):
    """The hyperparameters alone. Given those, `u` is standard normal, and is drawn for the record.

    A position stands for the point at which the latent parameters have their conditional mean.
    """

    is_marginal = True

    def __init__(self, whitening: Whitening, mode: Any) -> None:
        super().__init__(whitening, mode, whitening.summed_out())
        self._logp, parameters = self._whitened.logp(), self.joint.parameters.items()
        self.forward = [p.free for name, p in parameters if name not in whitening.latent]

    def _completed(self, positions: np.ndarray) -> np.ndarray:
        whole = np.zeros((*positions.shape[:-1], self._is_latent.size))
        whole[..., ~self._is_latent] = positions
        return whole

    def centre(self, initvals: Mapping[str, Any] | None, exact: bool) -> np.ndarray:
        return self.from_model(initial_point(self.joint, initvals))

    def to_model(self, position: np.ndarray) -> np.ndarray:
        return super().to_model(self._completed(position))

    def from_model(self, point: np.ndarray) -> np.ndarray:
        return point[~self._is_latent]

    def log_jacobian(self, positions: np.ndarray) -> np.ndarray:
        return super().log_jacobian(self._completed(positions))

    def record(self, positions: np.ndarray, logp: np.ndarray, wanted: Wanted) -> Record:
        whole, count = self._completed(positions), np.count_nonzero(self._is_latent)
        for row, seed in zip(whole, wanted.seeds, strict=True):
            # A stream apart from those of the tracked values, which are numbered from zero.
            row[self._is_latent] = np.random.default_rng([seed, 2**32]).standard_normal(count)
        record, (log_jacobian, found) = self._record(whole, wanted, [self._logp])
        expected = logp - 0.5 * (whole[:, self._is_latent] ** 2).sum(axis=1)
        if (abs(found - expected) > _HARMLESS_ERROR).any():
            warnings.warn(
                "At some draws the scales are so far apart that summing out the Gaussian "
                "parameters lost all precision. Keep the scales' priors away from zero, centre "
                "the data, or pass reparameterize=False.",
                SamplingWarning,
                stacklevel=1,
            )
        return record._replace(lp=found - log_jacobian)
