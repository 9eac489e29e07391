"""Judging a fit by its worst element, in the same way for every sampler."""

from typing import Any, NamedTuple

import numpy as np

from benchmarks.datasets import reference
from benchmarks.harness import Row


class Fit(NamedTuple):
    """Arrays whose first two axes are the chain and the draw."""

    posterior: dict[str, np.ndarray]
    diverging: np.ndarray
    steps: np.ndarray

    @classmethod
    def of_trace(cls, trace: Any) -> "Fit":
        posterior = {key: x.values for key, x in trace["posterior"].data_vars.items()}
        stats = trace["sample_stats"]
        return cls(posterior, stats["diverging"].values, stats["n_steps"].values)


def quality(fit: Fit, name: str) -> Row:
    """The diagnostics, and the largest distance from the reference posterior of model `name`."""
    import arviz as az

    columns = [
        c for x in fit.posterior.values() for c in np.moveaxis(x.reshape(*x.shape[:2], -1), 2, 0)
    ]
    errors = [0.0]
    for key, known in reference(name).items():
        variable, _, index = key.partition("[")
        draws = fit.posterior[variable][(..., *map(int, filter(None, index[:-1].split(","))))]
        mcse = draws.std() / np.sqrt(float(az.ess(draws, method="mean")))
        errors.append(abs(draws.mean() - known["mean"]) / np.hypot(mcse, known["mcse"]))
    ess = np.min([(az.ess(c), az.ess(c, method="tail", prob=(0.05, 0.95))) for c in columns])
    rhat = np.max([az.rhat(c) for c in columns])
    is_healthy = rhat <= 1.02 and ess >= 100 and fit.diverging.mean() <= 0.01
    return {
        "ess": float(ess),
        "rhat": float(rhat),
        "divergences": int(fit.diverging.sum()),
        "grads": int(fit.steps.sum()),
        "max_z": float(np.max(errors)),
        "status": "healthy" if is_healthy else "unhealthy",
    }
