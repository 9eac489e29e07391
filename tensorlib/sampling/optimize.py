"""`find_map`: the mode of a posterior."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorlib.model.density import Density, density_of
from tensorlib.model.joint import Joint
from tensorlib.model.model import as_joint
from tensorlib.sampling.curvature import Units, measure_units
from tensorlib.sampling.diagnostics import SamplingWarning
from tensorlib.sampling.review import listed
from tensorlib.sampling.spelling import accepts_pymc_spelling
from tensorlib.sampling.starts import initial_point

__all__ = ["find_map"]

_ROUNDS, _FIRST_ROUND = 50, 30
_ROUNDING = 1e-14  # A relative gain in log-density this small is noise.
_NO_GAIN = 1e-7
# In standard deviations: how near the mode a search must end, and how far it is pushed off again.
_LEVEL, _NUDGE = 0.01, 0.1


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
    The search is local, and starts from `initvals` or the model's initial point. Its steps and its
    test of convergence are measured in standard deviations, so the data may be in any units.
    """
    if mode is None and isinstance(model, Density):
        mode = model.mode
    joint = as_joint(model)
    density = density_of(joint, mode, jacobian)
    x = initial_point(as_joint(density), initvals)
    if not _is_finite(*density.value_and_grad(x)):
        raise ValueError(
            "find_map: the log-density or its gradient is not finite at the start.\n"
            f"{density.explain(x)}\nCorrect the model or its data, or pass `initvals`."
        )
    top = _climb(density, x, np.ones_like(x), max_iterations)
    if top.is_level:
        # A symmetric start can lead to a saddle, where the gradient is zero too. A nudge falls off.
        nudge = _NUDGE * top.scale * np.random.default_rng(0).normal(size=x.size)
        if _is_finite(*density.value_and_grad(top.x + nudge)):
            other = _climb(density, top.x + nudge, top.scale, max_iterations - top.iterations)
            if other.logp > top.logp + _LEVEL:
                top = other._replace(iterations=top.iterations + other.iterations)
    if not top.is_level:
        warnings.warn(_advice(joint, top, max_iterations), SamplingWarning, stacklevel=3)
    return density.constrain(top.x)


class _Top(NamedTuple):
    """Where a search ended. `rise` is the size of the gradient there, per standard deviation."""

    x: np.ndarray
    logp: float
    scale: np.ndarray
    rise: np.ndarray
    iterations: int

    @property
    def is_level(self) -> bool:
        return bool((self.rise <= _LEVEL).all())


def _climb(density: Density, x: np.ndarray, scale: np.ndarray, max_iterations: int) -> _Top:
    """Rounds of L-BFGS, each in the units that the curvature has where it begins."""

    def gradient_at(x: np.ndarray) -> np.ndarray:
        logp, gradient = density.value_and_grad(x)
        return gradient if _is_finite(logp, gradient) else np.full_like(x, np.nan)

    iterations, rounds, gain = 0, 0, np.inf
    while True:
        logp, gradient = density.value_and_grad(x)
        measured = measure_units(gradient_at, x, scale)
        units = measured or Units(scale)
        scale = units.scale
        if iterations >= max_iterations or rounds == _ROUNDS or gain <= _ROUNDING * (1 + abs(logp)):
            break
        # The units go stale quickly at first, and later a long memory is worth more than new ones.
        allowed = min(_FIRST_ROUND + iterations, max_iterations - iterations)
        x, gain, count = _lbfgs(density, x, units, allowed)
        iterations, rounds = iterations + count, rounds + 1
    with np.errstate(all="ignore"):
        rise = np.abs(units.slope(gradient)) if measured else np.where(gradient == 0, 0, np.inf)
    return _Top(x, logp, scale, rise, iterations)


def _lbfgs(
    density: Density, origin: np.ndarray, units: Units, max_iterations: int
) -> tuple[np.ndarray, float, int]:
    """The point that is reached, how much higher it is than `origin`, and the iterations used."""
    from scipy.optimize import minimize

    first = density.value_and_grad(origin)[0]

    def loss(u: np.ndarray) -> tuple[float, np.ndarray]:
        logp, gradient = density.value_and_grad(origin + units.move(u))
        if _is_finite(logp, slope := units.slope(gradient)):
            return -logp, -slope
        # An infinity would end the line search, where a high finite value makes it step back.
        return -first + 1 + abs(first), np.zeros_like(u)

    options = {
        "maxiter": max_iterations,
        "maxfun": 20 * max_iterations,
        "ftol": 1e-15,
        "gtol": 1e-8,
    }
    with np.errstate(all="ignore"):
        result = minimize(loss, np.zeros_like(origin), jac=True, method="L-BFGS-B", options=options)
        gain = -first - loss(result.x)[0]
    # A long way for no gain is a drift towards a bound, which would end exactly on it by rounding.
    is_drift = gain < _NO_GAIN and np.linalg.norm(result.x) > _LEVEL
    if gain <= 0 or is_drift:
        return origin, 0.0, result.nit
    return origin + units.move(result.x), gain, result.nit


def _advice(joint: Joint, top: _Top, max_iterations: int) -> str:
    rises = zip(joint.parameters, joint.split(top.rise > _LEVEL).values(), strict=True)
    names = listed(repr(name) for name, is_rising in rises if is_rising.any())
    remedy = "Raise max_iterations" if top.iterations >= max_iterations else "Try other initvals"
    return (
        f"find_map stopped after {top.iterations} iterations, where the density still rises in "
        f"{names}. {remedy}; but the density may have no smooth maximum, as when a scale can "
        "shrink to zero, or the highest point lies on a bound or a corner."
    )


def _is_finite(logp: float, gradient: np.ndarray) -> bool:
    return bool(np.isfinite(logp) and np.isfinite(gradient).all())
