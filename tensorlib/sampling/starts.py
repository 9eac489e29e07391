"""Choosing the point at which a chain starts."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorlib.model.density import Density
from tensorlib.model.joint import Joint

__all__ = ["Start", "decisive_gap", "find_start", "initial_point"]

# Half-widths of the boxes around the initial point in which a start is sought: wider ones
# reach a support that lies elsewhere, and narrower ones stay inside a tight one.
_JITTERS = (*[1.0] * 10, *[2.0] * 20, *[5.0] * 20, *np.geomspace(1, 1e-6, 49), 0.0)
_COMPARED = 8  # Finite candidates, enough that one of them is rarely hopeless too.
# A start whose log-density is this many times the size of another's lies far up an exponential,
# where chains freeze. Any milder start is kept, because R-hat needs the chains to start apart.
_HOPELESS_RATIO = 1e6


class Start(NamedTuple):
    """A point at which the log-density and its gradient are finite."""

    position: np.ndarray
    logp: float


def decisive_gap(ndim: int) -> float:
    """A difference in log-density that chance, or one region being wider, is unlikely to explain.

    It allows the lower region to be 150 times as wide along every axis.
    """
    return 20.0 + 5.0 * ndim


def initial_point(joint: Joint, initvals: Mapping[str, Any] | None) -> np.ndarray:
    """The flat vector for `initvals`, which may include tracked values, as from `find_map`.

    Those follow from the parameters and are ignored. Given alone, they are still an error.
    """
    if isinstance(initvals, Mapping):
        tracked = joint.tracked
        initvals = {name: x for name, x in initvals.items() if name not in tracked} or initvals
    return np.asarray(joint.point(initvals), np.float64)


def find_start(
    density: Density,
    centre: np.ndarray,
    key: int,
    *,
    prefer_centre: bool,
    jitter: bool = True,
    is_fixed: np.ndarray | bool = False,
) -> Start | None:
    """A random start near `centre`, or None if no point that was tried is finite.

    It is `centre` itself without `jitter`, or with `prefer_centre` if that point is finite.
    The elements for which `is_fixed` is true are not jittered.
    """
    at_centre = list(_finite(density, [centre]))
    if not jitter or (prefer_centre and at_centre):
        return at_centre[0] if at_centre else None
    rng = np.random.default_rng(key)
    moves = (np.where(is_fixed, 0, rng.uniform(-w, w, centre.size)) for w in _JITTERS)
    found = _finite(density, (centre + move for move in moves))
    compared = list(itertools.islice(found, _COMPARED))
    if not compared:
        return None
    best = max(start.logp for start in compared + at_centre)
    lowest = best - _HOPELESS_RATIO * (abs(best) + centre.size)
    # This finds one: the best is among those compared, or is the centre, which comes last.
    return next(start for start in itertools.chain(compared, found) if start.logp >= lowest)


def _finite(density: Density, positions: Iterable[np.ndarray]) -> Iterator[Start]:
    for position in positions:
        with np.errstate(all="ignore"):
            logp, gradient = density.value_and_grad(position)
        if np.isfinite(logp) and np.isfinite(gradient).all():
            yield Start(position, float(logp))
