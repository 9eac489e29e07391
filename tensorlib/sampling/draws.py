"""Where draws collect as they arrive: here in memory, and in `store.py` on disk."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tensorlib import machine
from tensorlib.sampling.chain import ChainState
from tensorlib.sampling.deferral import defer
from tensorlib.sampling.kernel import Kernel
from tensorlib.sampling.recording import Contents, Groups, example_draw, label, seed_offsets
from tensorlib.sampling.review import Review
from tensorlib.sampling.segment import Segment

if TYPE_CHECKING:
    import xarray

__all__ = ["Draws", "MemoryDraws"]


class Draws(ABC):
    """The chains of a run, and `arrays[group][name]`, indexed by chain and draw.

    `contents` are what segments are to record, if that is not what the settings ask for.
    """

    arrays: Groups
    contents: Contents | None = None
    segment_seconds: float

    def __init__(self, kernel: Kernel, chains: list[ChainState]) -> None:
        self.kernel, self.settings, self.chains = kernel, kernel.settings, chains
        self._example = example_draw(kernel, chains[0].state.position)
        self.draw_bytes = _bytes(self._example)
        self._extent = (len(chains), self.settings.kept(self.settings.iterations))

    def add(self, segment: Segment) -> None:
        """Keep a segment. Adding the same one twice does no harm."""
        cursor = segment.chain.cursor
        _write(self.arrays, segment.groups, cursor.chain, self.settings.kept(cursor.iteration))
        self.chains[cursor.chain] = segment.chain

    def rectangle(self, iterations: Sequence[int] | None = None) -> tuple[list[int], int]:
        """The chains and the length that hold most draws, since a trace cannot be ragged.

        If `iterations` are given, each chain counts only as far as its entry there.
        """
        if iterations is None:
            iterations = [chain.cursor.iteration for chain in self.chains]
        lengths = [self.settings.kept(count) for count in iterations]
        length = max(sorted(lengths), key=lambda n: n * sum(other >= n for other in lengths))
        return [index for index, other in enumerate(lengths) if other >= length], length

    @abstractmethod
    def datasets(self, chains: list[int], length: int) -> dict[str, xarray.Dataset]:
        """Each group of the trace, cut to `length` draws of `chains`."""

    def review(self, chains: list[int], length: int) -> Review:
        """What the warnings about `length` draws of `chains` need to know."""
        ends = [self.chains[index] for index in chains]
        return Review(
            self.kernel.target.joint,
            chains,
            length,
            self.arrays["posterior"],
            self.arrays["sample_stats"],
            states=[end.state for end in ends],
            transitions=sum(end.cursor.iteration - self.settings.tune for end in ends),
            counts={name: sum(end.counts[name] for end in ends) for name in ends[0].counts},
        )

    def _label(self, groups: Groups, chains: list[int]) -> dict[str, xarray.Dataset]:
        return label(self.kernel.target.joint, self.settings, groups, chains)

    def _total_bytes(self) -> int:
        return _bytes(self._example) * math.prod(self._extent)


class MemoryDraws(Draws):
    """Draws in memory. All of it is allocated at once, so too large a trace is refused early.

    Large values that follow from the parameters are left to the trace to compute. Segments record
    those only if the run `is_watched`, for the callback's sake.
    """

    segment_seconds = 0.1  # Short enough for a live display, and long beside the cost of a task.

    def __init__(
        self,
        kernel: Kernel,
        chains: list[ChainState],
        keep_warmup: bool = False,
        is_watched: bool = False,
    ) -> None:
        super().__init__(kernel, chains)
        warmup_extent = (len(chains), self.settings.tune if keep_warmup else 0)
        counts = math.prod(self._extent), math.prod(warmup_extent)
        self._deferral = defer(kernel, chains[0].state.position, self._example, *counts)
        if self._deferral:
            held = self._deferral.held
            recorded = [self._example, held] if is_watched else [held]
            names = {name: None for groups in recorded for name in groups["posterior"]}
            self.contents, self._example = Contents(list(names), "log_likelihood" in held), held
            self.draw_bytes = sum(map(_bytes, recorded))
        warmup_groups = ("posterior", "sample_stats") if keep_warmup else ()
        warmup_example = {group: self._example[group] for group in warmup_groups}
        needed = self._total_bytes() + _bytes(warmup_example) * math.prod(warmup_extent)
        too_large = MemoryError(
            f"sample: {self._extent[0]} chains of {self._extent[1]} draws need "
            f"{needed / 2**30:.3g} GiB, more memory than this process can have. Write "
            "them to disk with `store=`, or keep less with `var_names=` or `thin=`."
        )
        # The system may promise memory that it does not have, and kill the process on its use.
        if needed > machine.memory_bytes():
            raise too_large
        try:
            self.arrays = _allocate(self._example, self._extent)
            self._warmup = _allocate(warmup_example, warmup_extent)
        except MemoryError:
            raise too_large from None

    def add(self, segment: Segment) -> None:
        """Keep a segment. Adding the same one twice does no harm."""
        if self._warmup and segment.warmup:
            cursor = segment.chain.cursor
            end = min(cursor.iteration, self.settings.tune)
            _write(self._warmup, segment.warmup, cursor.chain, end)
        super().add(segment)

    def datasets(self, chains: list[int], length: int) -> dict[str, xarray.Dataset]:
        """Each group of the trace, cut to `length` draws of `chains`."""
        datasets = self._label(self._groups(chains, length, is_warmup=False), chains)
        if self._warmup:
            warmed = min(self.settings.tune, *(self.chains[i].cursor.iteration for i in chains))
            labelled = self._label(self._groups(chains, warmed, is_warmup=True), chains)
            datasets |= {f"warmup_{group}": labelled[group] for group in self._warmup}
        return datasets

    def _groups(self, chains: list[int], length: int, is_warmup: bool) -> Groups:
        rows = chains if len(chains) < len(self.chains) else slice(None)
        held = {
            group: {name: array[rows, :length] for name, array in arrays.items()}
            for group, arrays in (self._warmup if is_warmup else self.arrays).items()
        }
        if not self._deferral:
            return held
        offsets = np.array(seed_offsets(self.settings, length, is_warmup), np.uint64)
        seeds = np.array([offsets + self.chains[index].cursor.key for index in chains])
        return self._deferral.completed(held, seeds, is_warmup)


def _bytes(groups: Groups) -> int:
    return sum(array.nbytes for arrays in groups.values() for array in arrays.values())


def _allocate(example: Groups, extent: tuple[int, int]) -> Groups:
    """Empty arrays for (chains, draws) of what `example` has one draw of."""
    return {
        group: {name: np.empty(extent + one.shape[1:], one.dtype) for name, one in arrays.items()}
        for group, arrays in example.items()
    }


def _write(target: Groups, groups: Groups, chain: int, end: int) -> None:
    """Copy what `target` holds of some draws of `chain`, the last of which is number `end - 1`."""
    for group, arrays in groups.items():
        for name, array in target[group].items():
            array[chain, end - len(arrays[name]) : end] = arrays[name]
