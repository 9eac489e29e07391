"""Advice after a run. These are quick screens; ArviZ has the full diagnostics."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorlib.sampling.draws import Draws

__all__ = ["SamplingWarning", "advice", "split_rhat"]

_HIGH_RHAT = 1.05
_FEWEST_DRAWS = 20
_BLOCK_ELEMENTS = 2**20


class SamplingWarning(UserWarning):
    """A trace is incomplete, or there is reason to doubt its draws."""


def advice(draws: Draws, chains: list[int], length: int) -> Iterator[str]:
    """One message for each kind of trouble in the first `length` draws of `chains`."""
    settings, kept = draws.job.settings, [draws.chains[index] for index in chains]
    total = sum(chain.state.iteration - settings.tune for chain in kept)
    if divergences := sum(chain.divergences for chain in kept):
        yield (
            f"{divergences} of {total} transitions diverged, so the draws may be biased. Raise "
            f"target_accept (now {settings.target_accept}) towards 1, or reparameterise: write a "
            "hierarchical effect as mean + scale * z with a standard normal z."
        )
    if (saturated := sum(chain.saturated_trees for chain in kept)) > 0.01 * total:
        yield (
            f"{saturated} of {total} transitions stopped at the maximum tree depth, so the chains "
            f"explore slowly. Raise max_treedepth (now {settings.max_treedepth}) or tune, or give "
            "weakly identified parameters tighter priors."
        )
    if length < _FEWEST_DRAWS:
        return
    worst = {
        name: np.nanmax(split_rhat(array, chains, length), initial=1.0)
        for name, array in draws.arrays["posterior"].items()
    }
    if high := sorted((n for n in worst if worst[n] > _HIGH_RHAT), key=lambda n: -worst[n]):
        listed = ", ".join(f"{name!r} ({worst[name]:.2f})" for name in high[:5])
        yield (
            f"R-hat is above {_HIGH_RHAT} for {listed}{' and more' if len(high) > 5 else ''}: the "
            "chains have not converged to one distribution. Raise tune and draws, and look in a "
            "trace plot for several modes or a parameter that the data do not identify."
        )


def split_rhat(array: Any, chains: list[int], length: int) -> np.ndarray:
    """Gelman and Rubin's statistic on half chains, for each element; NaN for a constant.

    `array` is read a block at a time, because it may be on disk and larger than memory.
    """
    half = length // 2
    block = max(1, _BLOCK_ELEMENTS // max(1, int(np.prod(array.shape[2:]))))
    means, variances = [], []
    with np.errstate(all="ignore"):
        for chain in chains:
            for start in (0, length - half):
                origin = np.asarray(array[chain, start], np.float64)
                total, squares = np.zeros((2, *origin.shape))
                for first in range(start, start + half, block):
                    values = array[chain, first : min(first + block, start + half)] - origin
                    total, squares = total + values.sum(0), squares + (values * values).sum(0)
                means.append(origin + total / half)
                variances.append((squares - total**2 / half) / (half - 1))
        between = np.var(np.subtract(means, means[0]), axis=0, ddof=1)
        return np.sqrt((half - 1) / half + between / np.mean(variances, axis=0))
