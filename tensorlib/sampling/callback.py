"""Passing each draw to the user's `callback`, as segments of the chains arrive."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlib.sampling.chain import ChainState
from tensorlib.sampling.recording import Groups
from tensorlib.sampling.segment import Segment
from tensorlib.sampling.settings import Settings

__all__ = ["Callback", "DrawReporter"]

Callback = Callable[[int, int, bool, dict[str, np.ndarray], dict[str, Any]], object]


class DrawReporter:
    """Calls `callback` for each warm-up draw, and each later draw that `thin` keeps.

    Attributes:
        reached: For each chain, how many of its iterations lie behind the latest call. Chains run
            ahead of that, so an interrupted trace is cut here.
    """

    def __init__(
        self, callback: Callback, settings: Settings, chains: Sequence[ChainState]
    ) -> None:
        self._callback, self._settings = callback, settings
        self.reached = [chain.cursor.iteration for chain in chains]

    def __call__(self, segment: Segment) -> None:
        """Report the draws of a segment, in order."""
        settings, cursor = self._settings, segment.chain.cursor
        warming = range(min(cursor.iteration, settings.tune))
        kept = range(settings.tune + settings.thin - 1, cursor.iteration, settings.thin)
        self._report(cursor.chain, warming, segment.warmup)
        self._report(cursor.chain, kept, segment.groups)

    def _report(self, chain: int, iterations: range, groups: Groups) -> None:
        """`groups` hold the draws of the last few of `iterations`."""
        if not groups:
            return
        count = len(groups["sample_stats"]["lp"])
        for row, iteration in enumerate(iterations[-count:]):
            values = {name: array[row, ...] for name, array in groups["posterior"].items()}
            stats = {name: array[row].item() for name, array in groups["sample_stats"].items()}
            self.reached[chain] = iteration + 1
            self._callback(chain, iteration, iteration < self._settings.tune, values, stats)
