"""The curvature of a term that is not Gaussian, from differences of its gradient."""

import numpy as np

from tensorlib.graph.basic import Variable
from tensorlib.model.joint import Known, evaluate, evaluate_all
from tensorlib.model.readers import fixed_operands

_LEAST_PRIOR_CURVATURE = 0.1  # A prior is mostly a function of a standardised value.
_STEP = 1e-4  # Of the finite differences, in the units of a linear predictor.
# Where a likelihood couples its rows, this many leave about a quarter of the coupling.
_PROBES = 16
_PROBED_ERROR = 0.2  # Relative, in a curvature. It changes an element's width by a tenth.


def curvature_in(x: Variable, gradient: Variable, inputs: Known, slope: np.ndarray) -> np.ndarray:
    """Minus the second derivative in each element of `x`, whose `gradient` is `slope` at `inputs`.

    Moving all elements at once, by random signs, gives the Hessian's diagonal (Hutchinson's
    estimator). One move is exact for a likelihood with a term for each element.
    """
    rng, estimates = np.random.default_rng(0), list[np.ndarray]()
    while len(estimates) < _PROBES:
        move = rng.choice([-_STEP, _STEP], slope.shape)
        moved = inputs | {x: np.asarray(inputs[x] + move)}
        estimates.append((slope - evaluate(gradient, moved)) / move)
        if _is_precise(estimates):
            break
        if len(estimates) == 2:
            inputs = inputs | _fixed_part(x, gradient, inputs)
    return np.mean(estimates, axis=0)


def _fixed_part(x: Variable, gradient: Variable, inputs: Known) -> Known:
    """The values that the `gradient` reads and that do not move with `x`."""
    fixed = [y for y in fixed_operands(gradient, [x]) if y.owner]
    return dict(zip(fixed, evaluate_all(fixed, inputs), strict=True))


def floored(curvature: np.ndarray, slope: np.ndarray, is_prior: bool) -> np.ndarray:
    """A curvature that is not negative, as that of a Student's t is in its tails.

    A prior always gets some, even a Laplace density, for which the squared slope estimates the
    Fisher information. It alone holds an effect in place as the effect's scale tends to zero, and
    too much only keeps the effect as written.
    """
    if is_prior:
        return np.maximum(curvature, np.maximum(slope**2 / 2, _LEAST_PRIOR_CURVATURE))
    return np.maximum(curvature, 0)


def _is_precise(estimates: list[np.ndarray]) -> bool:
    """Whether two agree to what a finite difference leaves, or more have a steady mean."""
    if len(estimates) == 2:
        return np.allclose(estimates[0], estimates[1], 0.02, 1e-3 * abs(estimates[0]).mean())
    error = np.std(estimates, axis=0).sum() / np.sqrt(len(estimates))
    return len(estimates) > 3 and bool(error < _PROBED_ERROR * abs(np.mean(estimates, 0)).sum())
