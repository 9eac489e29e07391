"""Whether a stored run is of this model, where another version of tensorlib began it.

A model's digest depends on the numbers in its formulas, which any version may rewrite. What the
formulas compute stays the same, so this computes again what the store remembers.
"""

from typing import Any

import numpy as np
import xarray

from tensorlib.model.model import as_joint
from tensorlib.sampling.chain import Job
from tensorlib.sampling.kernel import STATS, State
from tensorlib.sampling.trace import trace_name

__all__ = ["has_same_density", "has_same_last_draw"]


def has_same_density(job: Job, state: State) -> bool:
    """Whether the log-density and gradient where a chain stands are as saved, but for rounding."""
    if state.position.size != job.density.ndim:
        return False
    logp, gradient = job.density.value_and_grad(state.position)
    return _agree(job, logp, state.logp) and _agree(job, gradient, state.gradient)


def has_same_last_draw(job: Job, state: State, posterior: xarray.Dataset) -> bool:
    """Whether the values where a chain stands are those in `posterior`, if it has kept them."""
    count = job.settings.kept(state.iteration)
    if count == job.settings.kept(state.iteration - 1):
        return True
    twice = job.record(np.stack([state.position] * 2), np.zeros(2, STATS), [0, 1])
    # A tracked value that is drawn at random differs between the two rows, and proves nothing.
    return all(
        _agree(job, first, posterior[trace_name(name)][state.chain, count - 1])
        for name, (first, second) in twice["posterior"].items()
        if np.array_equal(first, second, equal_nan=True)
    )


def _agree(job: Job, ours: Any, theirs: Any) -> bool:
    """An element near zero may be a difference of terms as large as the others."""
    is_single = any(x.dtype == "float32" for x in as_joint(job.density).free)
    tolerance = 1e-4 if is_single else 1e-8
    theirs = np.asarray(theirs, np.float64)
    largest = np.abs(theirs).max(where=np.isfinite(theirs), initial=1)
    return np.allclose(ours, theirs, 0, tolerance * largest, equal_nan=True)
