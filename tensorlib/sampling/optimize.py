"""`find_map`: the mode of a posterior."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorlib.model.density import Density, density_of
from tensorlib.model.model import as_joint
from tensorlib.sampling.diagnostics import SamplingWarning
from tensorlib.sampling.spelling import accepts_pymc_spelling

__all__ = ["find_map"]

_RESTARTS = 20


@accepts_pymc_spelling("start")
def find_map(
    model: Any = None,
    initvals: Mapping[str, Any] | None = None,
    *,
    jacobian: bool = False,
    max_iterations: int = 10_000,
    mode: Any = None,
) -> dict[str, np.ndarray]:
    """The parameters and tracked values at which the posterior density is highest, by L-BFGS.

    That is the density of the constrained values or, with `jacobian`, the one that samplers see.
    The search is local, and starts from `initvals` or the model's initial point.
    """
    from scipy.optimize import minimize

    if mode is None and isinstance(model, Density):
        mode = model.mode
    density = density_of(as_joint(model), mode, jacobian)
    x = density.initial_point(initvals)
    if not _is_finite(*(start := density.value_and_grad(x))):
        raise ValueError(
            "find_map: the log-density or its gradient is not finite at the start.\n"
            f"{density.explain(x)}\nCorrect the model or its data, or pass `initvals`."
        )
    lowest = -start[0]

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        logp, gradient = density.value_and_grad(x)
        if _is_finite(logp, gradient):
            return -logp, -gradient
        # An infinity would end the line search, where a high finite value makes it step back.
        return lowest + 1 + abs(lowest), np.zeros_like(x)

    # L-BFGS also stops when its memory of the curvature has gone stale; a fresh start goes on.
    left = max_iterations
    for _ in range(_RESTARTS):
        options = {"maxiter": left, "maxfun": 20 * left, "ftol": 1e-15, "gtol": 1e-8}
        result = minimize(loss, x, jac=True, method="L-BFGS-B", options=options)
        x, left, gain, lowest = result.x, left - result.nit, lowest - result.fun, result.fun
        if left <= 0 or gain <= 1e-12 * (1 + abs(lowest)):
            break
    steepest = np.abs(density.value_and_grad(x)[1]).max(initial=0)
    if left <= 0 or steepest > 1e-3 * (1 + abs(lowest)) ** 0.5:
        warnings.warn(
            f"find_map stopped after {max_iterations - left} iterations, where the gradient is "
            f"still {steepest:.3g}. Raise max_iterations or pass initvals; but the density may "
            "have no smooth maximum, as when a hierarchical scale can shrink to zero.",
            SamplingWarning,
            stacklevel=3,
        )
    return density.constrain(x)


def _is_finite(logp: float, gradient: np.ndarray) -> bool:
    return bool(np.isfinite(logp) and np.isfinite(gradient).all())
