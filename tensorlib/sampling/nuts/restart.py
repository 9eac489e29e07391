"""Restarting, in warm-up, a chain that is stuck far below the bulk of the posterior.

A chain that looks stuck is compared with a rival: a fresh chain after a short warm-up. It takes the
rival's place only if that is far higher, so chains in comparable modes stay apart. All of this
depends on the chain's own state and key alone, never on a clock or on the other chains.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlib.model.density import Density
from tensorlib.sampling.kernel import Cursor
from tensorlib.sampling.starts import decisive_gap

__all__ = ["looks_stuck", "restart_if_stuck"]

_RIVALS = 3  # A rival may get stuck too, but seldom all of these.
# The gradient averages zero over a posterior. A mean of this many standard deviations shows a
# chain that is frozen on a slope, or that crawls along a cliff where the density overflows.
_ONE_SIDED = 3.0


def restart_if_stuck(
    state: Any,
    cursor: Cursor,
    is_stuck: Callable[[Any], bool],
    warm_up_rival: Callable[[int], Any | None],
) -> Any:
    """`state`, or that of a far higher rival. `warm_up_rival` makes one from a random key."""
    gap = decisive_gap(state.position.size)
    keys = np.random.default_rng([cursor.key, cursor.iteration]).integers(2**63, size=_RIVALS)
    for key in keys.tolist():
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
