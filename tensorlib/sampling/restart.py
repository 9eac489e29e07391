"""Restarting, in warm-up, a chain that is stuck far below the bulk of the posterior.

A chain that looks stuck is compared with a rival: a fresh chain after a short warm-up. It takes the
rival's place only if that is far higher, so chains in comparable modes stay apart. All of this
depends on the chain's own state and key alone, never on a clock or on the other chains.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tensorlib.model.density import Density
    from tensorlib.sampling.chain import Chain

__all__ = ["decisive_gap", "restart_if_stuck"]

_RIVALS = 3
# The gradient averages zero over a posterior. A mean of this many standard deviations shows a
# chain that is frozen on a slope, or that crawls along a cliff where the density overflows.
_ONE_SIDED = 3.0


def decisive_gap(ndim: int) -> float:
    """A difference in log-density that chance, or one region being wider, is unlikely to explain.

    It allows the lower region to be 150 times as wide along every axis.
    """
    return 20.0 + 5.0 * ndim


def restart_if_stuck(
    density: Density, chain: Chain, warm_up_rival: Callable[[int], Chain | None]
) -> Chain:
    """`chain`, or its continuation from a rival's state. `warm_up_rival` takes a random key."""
    state, gap = chain.state, decisive_gap(density.ndim)
    keys = np.random.default_rng([state.key, state.iteration]).integers(2**63, size=_RIVALS)
    for key in keys.tolist():
        if not _looks_stuck(density, chain) or (rival := warm_up_rival(key)) is None:
            break
        if abs(rival.state.logp - chain.state.logp) <= gap:
            break  # Two chains agree on the height, as they do where a true bound holds them.
        if rival.state.logp > chain.state.logp + gap:
            moved = replace(rival.state, key=state.key, iteration=state.iteration)
            chain = replace(chain, state=moved, history=rival.history)
    return chain


def _looks_stuck(density: Density, chain: Chain) -> bool:
    """Whether the chain has not moved, its gradient keeps pointing one way, or it still climbs."""
    positions, gradients = chain.history[:, chain.history.shape[1] // 2 :]
    with np.errstate(all="ignore"):
        relative = gradients / np.abs(gradients).max(axis=0)  # Their squares may overflow.
        is_one_sided = (np.abs(relative.mean(axis=0)) > _ONE_SIDED * relative.std(axis=0)).any()
        climb = chain.state.logp - density.value_and_grad(positions[0])[0]
    is_still = (positions == positions[0]).all()
    return bool(is_still or is_one_sided or climb > decisive_gap(density.ndim))
