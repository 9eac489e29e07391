"""Several NUTS transitions for each draw, where recording a draw costs as much as making it."""

from __future__ import annotations

import numpy as np

from tensorlib.sampling.kernel import Cursor, Transitions
from tensorlib.sampling.nuts.kernel import Nuts
from tensorlib.sampling.nuts.state import NutsState, TreeLimits

__all__ = ["RepeatedNuts"]

# In one or two skewed dimensions NUTS gives about a third of an effective draw for a transition.
_REPEATS = 3
# How a draw's statistic follows from those of its transitions. Any other is the last one's.
_COMBINED = {
    "n_steps": np.sum,
    "tree_depth": np.max,
    "acceptance_rate": np.mean,
    "diverging": np.any,
    "reached_max_treedepth": np.any,
}


class RepeatedNuts(Nuts):
    """NUTS that keeps every third transition after warm-up, for the few scales of a hierarchy."""

    def steps(
        self,
        state: NutsState,
        cursor: Cursor,
        count: int,
        stop: np.ndarray,
        limits: TreeLimits | None = None,
    ) -> Transitions:
        """Make up to `count` draws. If it is stopped in the middle of one, all are dropped."""
        if (drawn := cursor.iteration - self.settings.tune) < 0:
            return super().steps(state, cursor, count, stop, limits)
        first = cursor._replace(iteration=self.settings.tune + _REPEATS * drawn)
        parts = [super().steps(state, first, _REPEATS * count, stop, limits)]
        done = len(parts[0].info)
        while missing := -done % _REPEATS:
            if stop[0]:
                return self.no_transitions(state)
            parts.append(super().steps(parts[-1].state, first.after(done), missing, stop, limits))
            done += len(parts[-1].info)
        positions, logp, infos = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("positions", "logp", "info")
        )
        last, rounds = slice(_REPEATS - 1, None, _REPEATS), infos.reshape(-1, _REPEATS)
        info = infos[last].astype(self.info)
        for name, combine in _COMBINED.items():
            info[name] = combine(rounds[name], axis=1)  # type: ignore[operator]
        return Transitions(parts[-1].state, positions[last], logp[last], info)
