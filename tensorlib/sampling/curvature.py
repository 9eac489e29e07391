"""Units in which a log-density curves equally in every direction, from its gradient alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

__all__ = ["Units", "measure_units"]

Gradient = Callable[[np.ndarray], np.ndarray]

# The finite differences' step, in the units found so far: wide enough to outweigh rounding, even in
# float32, and narrow enough for the curvature to be the local one.
_STEP = 1e-3
_PROBES, _SWEEPS = 8, 12
# One sweep changes a unit by at most this factor, since it measured only as far as one step.
_LARGEST_CHANGE = 1e3
_MOST_ROTATED, _ROTATION_SWEEPS = 100, 2


class Units(NamedTuple):
    """Coordinates `u` in which a move is `scale * (axes @ u)`. None stands for the usual axes."""

    scale: np.ndarray
    axes: np.ndarray | None = None

    def move(self, u: np.ndarray) -> np.ndarray:
        """The change of position for `u`."""
        return self.scale * (u if self.axes is None else self.axes @ u)

    def slope(self, gradient: np.ndarray) -> np.ndarray:
        """The gradient with respect to `u`."""
        return self.scale * gradient if self.axes is None else (self.scale * gradient) @ self.axes


def measure_units(gradient: Gradient, x: np.ndarray, guess: np.ndarray) -> Units | None:
    """Units of about one standard deviation at `x`, from a `guess` at each coordinate's scale.

    `gradient` gives NaN where the density is not finite. The result is None at the edge of such a
    region, where the curvature cannot be measured.
    """
    with np.errstate(all="ignore"):
        if (scale := _equilibrate(gradient, x, guess)) is None:
            return None
        return _whiten(gradient, x, scale) if x.size <= _MOST_ROTATED else Units(scale)


def _curvature(gradient: Gradient, x: np.ndarray, units: Units, u: np.ndarray) -> np.ndarray:
    """The Hessian times `u`, by central differences."""
    step = units.move(_STEP * u)
    return units.slope(gradient(x + step) - gradient(x - step)) / (2 * _STEP)


def _equilibrate(gradient: Gradient, x: np.ndarray, scale: np.ndarray) -> np.ndarray | None:
    """Ruiz's equilibration: rescale until each row of the Hessian has a norm near 1.

    Products with a few random signs estimate all the norms at once, however many there are.
    """
    rng, measured = np.random.default_rng(0), None
    for _ in range(_SWEEPS):
        scale = np.maximum(scale, 8 * np.spacing(np.abs(x)) / _STEP)  # A step must change `x`.
        signs = rng.choice([-1.0, 1.0], (_PROBES, x.size))
        products = np.array([_curvature(gradient, x, Units(scale), u) for u in signs])
        norms = np.hypot.reduce(products) / np.sqrt(_PROBES)
        if not np.isfinite(norms).all():
            scale = scale / _LARGEST_CHANGE
            continue
        change = np.clip(norms**-0.5, 1 / _LARGEST_CHANGE, _LARGEST_CHANGE)
        change[(norms == 0) & (gradient(x) == 0)] = 1.0  # The density ignores these coordinates.
        measured = scale = scale * change
        if (np.abs(np.log2(change)) < 1).all():
            break
    return measured


def _whiten(gradient: Gradient, x: np.ndarray, scale: np.ndarray) -> Units:
    """Also stretch the directions that correlations make long, using the whole Hessian."""
    axes = identity = np.eye(x.size)
    for _ in range(_ROTATION_SWEEPS):
        hessian = np.array([_curvature(gradient, x, Units(scale, axes), u) for u in identity])
        if not np.isfinite(hessian).all():
            break
        values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
        axes = axes @ (vectors * np.minimum(np.abs(values) ** -0.5, _LARGEST_CHANGE)) @ vectors.T
    return Units(scale, axes)
