"""Where draws collect as they arrive: here in memory, and in `store.py` on disk."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from tensorlib.sampling.chain import Chain, Groups, Job, Segment
from tensorlib.sampling.kernel import STATS

if TYPE_CHECKING:
    import xarray

__all__ = ["Draws", "MemoryDraws"]


class Draws(ABC):
    """The chains of a run, and `arrays[group][name]`, indexed by chain and draw."""

    arrays: Groups
    segment_seconds: float

    def __init__(self, job: Job, chains: list[Chain]) -> None:
        self.job, self.chains = job, chains
        self._example = job.record(chains[0].state.position[None], np.zeros(1, STATS), [0])
        self.draw_bytes = sum(a.nbytes for group in self._example.values() for a in group.values())
        self._extent = (len(chains), job.settings.kept(job.settings.iterations))

    def add(self, segment: Segment) -> None:
        """Keep a segment. Adding the same one twice does no harm."""
        state = segment.chain.state
        end = self.job.settings.kept(state.iteration)
        for group, arrays in segment.groups.items():
            for name, values in arrays.items():
                self.arrays[group][name][state.chain, end - len(values) : end] = values
        self.chains[state.chain] = segment.chain

    def rectangle(self) -> tuple[list[int], int]:
        """The chains and the length that hold most draws, since a trace cannot be ragged."""
        lengths = [self.job.settings.kept(chain.state.iteration) for chain in self.chains]
        length = max(sorted(lengths), key=lambda n: n * sum(other >= n for other in lengths))
        return [index for index, other in enumerate(lengths) if other >= length], length

    @abstractmethod
    def datasets(self, chains: list[int], length: int) -> dict[str, xarray.Dataset]:
        """Each group of the trace, cut to `length` draws of `chains`."""

    def _total_bytes(self) -> int:
        return self.draw_bytes * self._extent[0] * self._extent[1]


class MemoryDraws(Draws):
    """Allocates the whole trace at the start, so that one too large is refused before any work."""

    segment_seconds = 0.1

    def __init__(self, job: Job, chains: list[Chain]) -> None:
        super().__init__(job, chains)
        too_large = MemoryError(
            f"sample: {self._extent[0]} chains of {self._extent[1]} draws need "
            f"{self._total_bytes() / 2**30:.3g} GiB, more memory than this process can have. Write "
            "them to disk with `store=`, or keep less with `var_names=` or `thin=`."
        )
        # The system may promise memory that it does not have, and kill the process on its use.
        if self._total_bytes() > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
            raise too_large
        try:
            self.arrays = {
                group: {k: np.empty(self._extent + v.shape[1:], v.dtype) for k, v in arrays.items()}
                for group, arrays in self._example.items()
            }
        except MemoryError:
            raise too_large from None

    def datasets(self, chains: list[int], length: int) -> dict[str, xarray.Dataset]:
        """Each group of the trace, cut to `length` draws of `chains`."""
        rows = chains if len(chains) < len(self.chains) else slice(None)
        groups = {
            group: {name: array[rows, :length] for name, array in arrays.items()}
            for group, arrays in self.arrays.items()
        }
        return self.job.label(groups, chains)
