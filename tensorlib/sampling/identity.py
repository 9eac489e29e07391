"""Whether a stored run is of this model, where another version of tensorlib began it.

A model's digest depends on the numbers in its formulas, which any version may rewrite. What the
formulas compute stays the same, so this computes again what the store remembers.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray

from tensorlib.model.model import as_joint
from tensorlib.sampling.chain import Chain, Job
from tensorlib.sampling.kernel import STATS, State
from tensorlib.sampling.trace import trace_name

__all__ = ["is_same_model"]

Datasets = Mapping[str, xarray.Dataset]


def is_same_model(job: Job, chains: Sequence[Chain], stored: Datasets) -> bool:
    """Names, shapes, labels and data must be equal, and computed values but for rounding."""
    return all(_is_reproduced(job, chain.state, stored) for chain in chains)


def _is_reproduced(job: Job, state: State, stored: Datasets) -> bool:
    density, settings = job.density, job.settings
    if state.position.size != density.ndim:
        return False
    logp, gradient = density.value_and_grad(state.position)
    is_single = any(x.dtype == "float32" for x in as_joint(density).free)
    tolerance = 1e-4 if is_single else 1e-8
    if not (_agree(logp, state.logp, tolerance) and _agree(gradient, state.gradient, tolerance)):
        return False

    twice = job.record(np.stack([state.position] * 2), np.zeros(2, STATS), [0, 1])
    no_draws = {group: {k: v[None, :0] for k, v in twice[group].items()} for group in twice}
    layout, cut = job.label(no_draws, [state.chain]), {"chain": [state.chain], "draw": slice(0)}
    if layout.keys() != stored.keys() or not all(
        layout[group].equals(stored[group].isel(cut, missing_dims="ignore")) for group in layout
    ):
        return False

    count = settings.kept(state.iteration)
    is_last_draw = count > settings.kept(state.iteration - 1)
    # A tracked value that is drawn at random differs between the two rows, and proves nothing.
    return not is_last_draw or all(
        _agree(first, stored["posterior"][trace_name(name)][state.chain, count - 1], tolerance)
        for name, (first, second) in twice["posterior"].items()
        if np.array_equal(first, second, equal_nan=True)
    )


def _agree(ours: Any, theirs: Any, tolerance: float) -> bool:
    """An element near zero may be a difference of terms as large as the others."""
    theirs = np.asarray(theirs, np.float64)
    largest = np.abs(theirs).max(where=np.isfinite(theirs), initial=1)
    return np.allclose(ours, theirs, 0, tolerance * largest, equal_nan=True)
