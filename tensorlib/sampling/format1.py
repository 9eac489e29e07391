"""What is particular to the stores of format 1, whose only kernel was NUTS."""

import numbers
from typing import Any

import numpy as np

from tensorlib.sampling.checkpoint import Arrays
from tensorlib.sampling.seeds import successive_keys

__all__ = ["KERNEL", "NEVER_NAN", "NEVER_ZERO", "keys_for", "upgraded"]

KERNEL = "NUTS"
# Without checksums, a lost chunk shows only in a statistic that never takes Zarr's fill value.
NEVER_NAN, NEVER_ZERO = ("lp", "energy", "step_size"), ("n_steps",)

_PATHS = {
    "chain": "cursor.chain",
    "key": "cursor.key",
    "iteration": "cursor.iteration",
    "divergences": "counts.diverging",
    "saturated_trees": "counts.reached_max_treedepth",
    "history": "state.history",
    "position": "state.inner.position",
    "logp": "state.inner.logp",
    "gradient": "state.inner.gradient",
    "scale": "state.inner.metric.scale",
    "directions": "state.inner.metric.directions",
    "variances": "state.inner.metric.variances",
}
_STEP_FIELDS = ("log_step", "log_average", "shortfall", "iterations", "centre", "gain", "target")


def upgraded(arrays: Arrays) -> Arrays:
    """A checkpoint under today's names, which it has already if its chain was resumed."""
    if "model.point" in arrays:
        return arrays
    renamed = {_PATHS.get(name, name): array for name, array in arrays.items()}
    for name, value in zip(_STEP_FIELDS, renamed.pop("step"), strict=True):
        renamed[f"state.inner.step.{name}"] = np.asarray(value)
    return renamed | {"model.point": arrays["position"], "model.logp": arrays["logp"]}


def keys_for(seed: Any, chains: int) -> list[int] | None:
    """The keys that a sequence of integers gave, as one seed for all chains. Otherwise None."""
    if np.ndim(seed) == 1 and all(isinstance(each, numbers.Integral) for each in seed):
        return successive_keys(seed, chains)
    return None
