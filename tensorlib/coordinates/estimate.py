"""Finding the point around which a whitening expands the likelihood.

In whitened coordinates the highest point of the density is near that of the hyperparameters' own
posterior, whereas a centred model's has its scales at zero. So the search goes back and forth:
expand around a point, then climb in the coordinates which that gives. It depends on no seed.
"""

import numpy as np

from tensorlib.coordinates.whitening import Whitening
from tensorlib.errors import CHECK_ERRORS, ParameterError
from tensorlib.model.density import Density
from tensorlib.model.joint import evaluate

# Ordinary models take about six rounds. The limits keep any other's cost to some 500 gradients.
_ROUNDS, _CLIMBS, _ITERATIONS, _HALVINGS = 25, 4, 20, 20
_SMALL_GAIN = 1.0  # In log-density: the point has moved by about one standard deviation.
_SMALL_GAIN_EACH = 0.05  # Each latent element has moved by about a third of one.
# A climb trusts the expansion this far in each hyperparameter, which is mostly the log of a scale.
_REACH = 2.0
# Scales that are moved this far in opposite ways differ by a further factor of 3,000. An error in
# log-density that stays within the tolerance there cannot be seen in any number of draws.
_FAR, _TOLERANCE = 4.0, 1e-4


def settle(whitening: Whitening, density: Density, point: np.ndarray) -> None:
    """Move the expansion from the model's `point` to the bulk of its posterior."""
    climbs, is_last, best = 0, False, (-np.inf, point)
    for _ in range(0 if whitening.is_fixed else _ROUNDS):
        x, gain = _newton_step(whitening, density, whitening.joint.point_from_source(point))
        # Until the latent parameters fit the data, they would drag the hyperparameters astray.
        if gain < _SMALL_GAIN + _SMALL_GAIN_EACH * whitening.is_latent.sum():
            # This is Laplace's estimate of the hyperparameters' density. If it has fallen, the last
            # climb slid down a funnel that the expansion could not see, as of a noise's scale.
            if (height := _height(density, x)) < best[0] - _SMALL_GAIN:
                whitening.expand_around(best[1])
                break
            if is_last:
                break
            best = (height, point) if height > best[0] else best
            x, gain = _climb(whitening, density, x)
            climbs += 1
            is_last = gain < _SMALL_GAIN or climbs == _CLIMBS
        whitening.expand_around(point := whitening.joint.point_in_source(x))


def is_standard_normal(whitening: Whitening, point: np.ndarray) -> bool:
    """Whether `u` is standard normal to rounding, at hyperparameters far around `point`'s.

    The analysis says that it is, but scales far apart or a large mean can cost too many digits.
    """
    joint, latent, rng = whitening.joint, whitening.is_latent, np.random.default_rng(0)
    logp, moves = joint.logp(), _FAR * rng.choice([-1, 1], (2, point.size))
    for probe in point, *(point + moves), *(point - moves):
        u = latent * rng.standard_normal(point.size)
        try:
            top, found = (evaluate(logp, joint.split(np.where(latent, x, probe))) for x in (0, u))
        except ParameterError:
            top = found = np.array(-np.inf)
        except CHECK_ERRORS:  # The model is not defined that far off.
            return False
        is_outside = top == found == -np.inf and probe is not point
        if not (is_outside or np.isclose(found, top - u @ u / 2, 1e-12, _TOLERANCE)):
            return False
    return True


def is_finite(density: Density, x: np.ndarray) -> bool:
    """Whether the log-density and its gradient are."""
    return _height(density, x) > -np.inf


def _height(density: Density, x: np.ndarray) -> float:
    logp, gradient = density.value_and_grad(x)
    return logp if np.isfinite(logp) and np.isfinite(gradient).all() else -np.inf


def _newton_step(whitening: Whitening, density: Density, x: np.ndarray) -> tuple[np.ndarray, float]:
    """Move towards `u = 0`, the top of the expansion, as far as pays; give the point and gain."""
    step = np.where(whitening.is_latent, -x, 0)
    best, first = x, (highest := _height(density, x))
    for halvings in range(_HALVINGS):
        if (height := _height(density, candidate := x + step / 2**halvings)) > highest:
            best, highest = candidate, height
        elif best is not x:
            break
    return best, highest - first if best is not x else 0.0


def _climb(whitening: Whitening, density: Density, x: np.ndarray) -> tuple[np.ndarray, float]:
    from scipy.optimize import Bounds, minimize

    if (first := _height(density, x)) == -np.inf:
        return x, 0.0

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        logp, gradient = density.value_and_grad(point)
        if np.isfinite(logp) and np.isfinite(gradient).all():
            return -logp, -gradient
        return 1 - first + abs(first), np.zeros_like(point)  # High, so that the search steps back.

    reach = np.where(whitening.is_latent, np.inf, _REACH)
    options = {"maxiter": _ITERATIONS, "maxfun": 3 * _ITERATIONS, "maxcor": 6}
    result = minimize(
        loss, x, jac=True, method="L-BFGS-B", bounds=Bounds(x - reach, x + reach), options=options
    )
    gain = -result.fun - first
    return (result.x, gain) if gain > 0 else (x, 0.0)
