"""`until_ess`: stopping a run once its draws are enough.

All chains pause at the same iteration, and the next pause follows from their draws alone. So a
seed gives the same length whatever the workers are, and a resumed run makes the same checks.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator

import numpy as np

from tensorlib.model.joint import Joint
from tensorlib.sampling.draws import Draws
from tensorlib.sampling.review import listed
from tensorlib.sampling.settings import Settings

__all__ = ["UntilEss"]

_HIGHEST_RHAT = 1.01
_FEWEST_DRAWS = 100  # Of each chain. With fewer, an effective sample size is mostly noise.
# From one check to the next. Frequent checks would stop at a lucky estimate, and rare ones late.
_LEAST_GROWTH, _MOST_GROWTH = 1.2, 3.0
_FEWEST_FOR_STATISTICS = 4  # Each half of a chain needs a variance.
_BLOCK = 2**20  # The numbers that are checked at a time, since that makes several copies.


class UntilEss:
    """The rule that stops at a bulk and tail ESS of `wanted`, and an R-hat of at most 1.01.

    Attributes:
        pause: The iteration at which the chains wait for the next check.
    """

    def __init__(self, wanted: object, joint: Joint, settings: Settings) -> None:
        if isinstance(wanted, bool) or not isinstance(wanted, numbers.Real):
            raise TypeError(f"sample: until_ess must be a number, such as 400, not {wanted!r}.")
        if not 0 < float(wanted) < math.inf:
            raise ValueError(f"sample: until_ess must be positive and finite, not {wanted}.")
        kept = joint.parameters if settings.var_names is None else settings.var_names
        if absent := [name for name in joint.parameters if name not in kept]:
            raise ValueError(
                f"sample: until_ess checks every parameter, but var_names leaves out {absent}. "
                "Add those, or leave out one of the two arguments."
            )
        self._wanted, self._settings = float(wanted), settings
        self._ess, self._rhat = dict[str, float](), dict[str, float]()
        self._pause_after(max(_FEWEST_DRAWS, self._wanted / settings.chains))

    def goes_on(self, draws: Draws, chains: list[int]) -> bool:
        """Check the draws of `chains`, which have reached `pause`, and move that on if need be."""
        length = self._settings.kept(self.pause)
        for name, array in draws.review(chains, length).parameters.items():
            values = np.stack([array[chain, :length] for chain in chains])
            self._ess[name], self._rhat[name] = _worst_ess_and_rhat(values)
        if not any(self._shortfalls()) or self.pause == self._settings.iterations:
            return False
        growth = self._wanted / max(min(self._ess.values()), 1)
        self._pause_after(length * min(max(growth, _LEAST_GROWTH), _MOST_GROWTH))
        return True

    def advice(self) -> Iterator[str]:
        """A warning if the run ended before it had enough draws."""
        if shortfalls := listed(self._shortfalls()):
            yield (
                f"All draws={self._settings.draws} were taken without reaching until_ess="
                f"{self._wanted:g} and an R-hat of {_HIGHEST_RHAT}: {shortfalls}. Raise draws."
            )

    def _shortfalls(self) -> Iterator[str]:
        for name in sorted(self._ess, key=self._ess.__getitem__):
            if self._ess[name] < self._wanted or self._rhat[name] > _HIGHEST_RHAT:
                yield f"{name!r} has {self._ess[name]:.0f} and {self._rhat[name]:.3f}"

    def _pause_after(self, kept: float) -> None:
        settings = self._settings
        self.pause = min(settings.tune + math.ceil(kept) * settings.thin, settings.iterations)


def _worst_ess_and_rhat(values: np.ndarray) -> tuple[float, float]:
    """Over the elements that vary, as the zeros of a Cholesky factor do not."""
    from tensorlib.sampling.convergence import ess_and_rhat  # SciPy's statistics load slowly.

    elements = np.moveaxis(values.reshape(*values.shape[:2], -1), 2, 0)
    elements = elements[(elements != elements[:, :1, :1]).any(axis=(1, 2))]
    if not len(elements):  # It is fixed, or the chains are frozen, which has its own warning.
        return math.inf, 1.0
    if elements.shape[2] < _FEWEST_FOR_STATISTICS:
        return 0.0, math.inf
    blocks = np.array_split(elements, min(len(elements), math.ceil(elements.size / _BLOCK)))
    ess, rhat = np.concatenate([ess_and_rhat(block) for block in blocks], axis=1)
    return float(np.nan_to_num(ess, nan=0).min()), float(np.nan_to_num(rhat, nan=np.inf).max())
