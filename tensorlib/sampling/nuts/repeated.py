"""Several NUTS transitions for each draw, where successive ones would be alike.

That pays where recording a draw costs as much as making it, as for the few scales that are left
when a hierarchy is summed out, or in a small model with integers. In any other model whose slowest
parameter would end with too few effective draws, a second transition doubles those for half as much
time again, since warm-up takes no longer.
"""

from __future__ import annotations

import numpy as np

from tensorlib.sampling.kernel import Cursor, Transitions
from tensorlib.sampling.nuts.kernel import Nuts
from tensorlib.sampling.nuts.metric import lag_correlations
from tensorlib.sampling.nuts.state import NutsState
from tensorlib.sampling.target import Target

__all__ = ["repeated_steps", "repeats_for"]

_MOST_REPEATS = 3
_MOST_ELEMENTS = 8  # With more, the transitions cost more than recording and compiling.
_MOST_WORK = 200_000  # Of a gradient in a model with integers: some tens of microseconds.
_CORRELATION = 0.25  # Between successive draws. It leaves about 60% of them effective.
# These correlations leave from a third down to a fiftieth of the draws effective, and fewer in the
# tails. Below that, twice as many would still be too few.
_SLOW = (0.5, 0.96)
_FEWEST_FOR_SLOW = 200  # With fewer draws, the highest of many correlations is mostly chance.
# How a draw's statistic follows from those of its transitions. Any other is the last one's.
_COMBINED = {
    "n_steps": np.sum,
    "tree_depth": np.max,
    "acceptance_rate": np.mean,
    "diverging": np.any,
    "reached_max_treedepth": np.any,
}


def repeats_for(target: Target, positions: np.ndarray) -> int:
    """How many transitions a draw should take, given the positions after consecutive ones."""
    if target.drawn or target.sweep:
        is_cheap = target.density.work <= _MOST_WORK
    else:
        is_cheap = target.is_marginal and positions.shape[1] <= _MOST_ELEMENTS
    if len(positions) < (2 if is_cheap else _FEWEST_FOR_SLOW):
        return 1
    is_certain = target.is_integer & (positions == positions[0]).all(axis=0)
    worst = lag_correlations(positions[:, ~is_certain]).max(initial=0)
    if not is_cheap:
        return 2 if _SLOW[0] < worst < _SLOW[1] else 1
    enough = (n for n in range(1, _MOST_REPEATS) if worst**n <= _CORRELATION)
    return next(enough, _MOST_REPEATS)


def repeated_steps(
    nuts: Nuts, repeats: int, state: NutsState, cursor: Cursor, count: int, stop: np.ndarray
) -> Transitions:
    """Make up to `count` draws after warm-up. A stop in the middle of one drops them all."""
    tune = nuts.settings.tune
    first = cursor._replace(iteration=tune + repeats * (cursor.iteration - tune))
    parts = [nuts.steps(state, first, repeats * count, stop)]
    done = len(parts[0].info)
    while missing := -done % repeats:
        if stop[0]:
            return nuts.no_transitions(state)
        parts.append(nuts.steps(parts[-1].state, first.after(done), missing, stop))
        done += len(parts[-1].info)
    positions, logp, infos = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("positions", "logp", "info")
    )
    last, rounds = slice(repeats - 1, None, repeats), infos.reshape(-1, repeats)
    info = infos[last].astype(nuts.info)
    for name, combine in _COMBINED.items():
        info[name] = combine(rounds[name], axis=1)  # type: ignore[operator]
    return Transitions(parts[-1].state, positions[last], logp[last], info)
