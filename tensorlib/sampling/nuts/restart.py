"""Restarting, in warm-up, a chain that is stuck far below the bulk of the posterior.

A chain that looks stuck is compared with a rival: a fresh chain after a short warm-up. It takes the
rival's place only if that is far higher, so chains in comparable modes stay apart. A chain
that mixes well in a minor mode does not look stuck, so once in warm-up the chains compare their
*standing*. None of this depends on a clock.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorlib.model.density import Density
from tensorlib.sampling.kernel import Cursor
from tensorlib.sampling.nuts.state import NutsState
from tensorlib.sampling.starts import decisive_gap

__all__ = ["Standing", "looks_stuck", "restart_if_far_below", "restart_if_stuck"]

_RIVALS = 3  # A rival may get stuck too, but seldom all of these.
# The gradient averages zero over a posterior. A mean of this many standard deviations shows a
# chain that is frozen on a slope, or that crawls along a cliff where the density overflows.
_ONE_SIDED = 3.0
# A mode is minor if its log-mass is lower by this much, and by one more for each dimension, which
# is several times the error of the estimate.
_MINOR = 12.0
_SEEKERS = 8  # Rivals for a chain in a minor mode, which may well catch half of all starts.


class Standing(NamedTuple):
    """A chain's log-density, and the log-mass of its mode if that is normal, up to a constant."""

    height: float = np.nan
    mass: float = np.nan

    @classmethod
    def of(cls, state: NutsState) -> Standing:
        scale, _, variances = state.metric
        volume = np.log(scale[scale > 0]).sum() + np.log(variances).sum() / 2
        return cls(float(state.logp), float(state.logp + volume))

    def is_far_below(self, other: Standing, ndim: int) -> bool:
        """In both, since a funnel's mouth is low, and a metric can understate a mode's volume."""
        return all(a < b - _MINOR - ndim for a, b in zip(self, other, strict=True))


def restart_if_far_below(
    state: Any, best: Standing, cursor: Cursor, warm_up_rival: Callable[[int], Any | None]
) -> Any:
    """`state` or, if that is in a minor mode, the first rival that is not."""

    def is_minor(each: Any) -> bool:
        return Standing.of(each.inner).is_far_below(best, state.position.size)

    rivals = map(warm_up_rival, _keys(cursor, _SEEKERS)) if is_minor(state) else ()
    return next((rival for rival in rivals if rival is not None and not is_minor(rival)), state)


def _keys(cursor: Cursor, count: int) -> list[int]:
    rng = np.random.default_rng([cursor.key, cursor.iteration])
    return rng.integers(2**63, size=count).tolist()


def restart_if_stuck(
    state: Any,
    cursor: Cursor,
    is_stuck: Callable[[Any], bool],
    warm_up_rival: Callable[[int], Any | None],
) -> Any:
    """`state`, or that of a far higher rival. `warm_up_rival` makes one from a random key."""
    gap = decisive_gap(state.position.size)
    for key in _keys(cursor, _RIVALS):
        if not is_stuck(state) or (rival := warm_up_rival(key)) is None:
            break
        if abs(rival.logp - state.logp) <= gap:
            break  # Two chains agree on the height, as they do where a true bound holds them.
        if rival.logp > state.logp + gap:
            state = rival
    return state


def looks_stuck(density: Density, history: np.ndarray, logp: float) -> bool:
    """Whether a chain has not moved, its gradient keeps pointing one way, or it still climbs."""
    positions, gradients = history[:, history.shape[1] // 2 :]
    with np.errstate(all="ignore"):
        relative = gradients / np.abs(gradients).max(axis=0)  # Their squares may overflow.
        is_one_sided = (np.abs(relative.mean(axis=0)) > _ONE_SIDED * relative.std(axis=0)).any()
        climb = logp - density.value_and_grad(positions[0])[0]
    is_still = (positions == positions[0]).all()
    return bool(is_still or is_one_sided or climb > decisive_gap(density.ndim))
