"""A kernel made of others, which take turns: a systematic scan, as in Metropolis-within-Gibbs."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlib.sampling.kernel import Cursor, Kernel, Transitions
from tensorlib.sampling.review import Review

__all__ = ["Cycle"]


class CycleState(NamedTuple):
    """The state of each kernel after its latest turn. The last has the chain's position."""

    parts: tuple[Any, ...]

    @property
    def position(self) -> np.ndarray:
        return self.parts[-1].position

    @property
    def logp(self) -> float:
        return self.parts[-1].logp


class Cycle(Kernel):
    """One transition of each of `kernels`, in order. Their statistics need different names."""

    def __init__(self, kernels: Sequence[Kernel]) -> None:
        super().__init__(kernels[0].target, kernels[0].settings)
        self._kernels = kernels
        self.info = np.dtype([(name, k.info[name]) for k in kernels for name in k.info.names or ()])
        self.shown_counts = [shown for kernel in kernels for shown in kernel.shown_counts]

    @property
    def name(self) -> str:
        """The kernels' names."""
        return " + ".join(kernel.name for kernel in self._kernels)

    def init(self, position: np.ndarray) -> CycleState:
        """Every kernel's state at `position`."""
        return CycleState(tuple(kernel.init(position) for kernel in self._kernels))

    def moved(self, state: CycleState, position: np.ndarray) -> CycleState:
        """`state` with the chain at `position`. The other kernels follow when their turn comes."""
        return CycleState((*state.parts[:-1], self._kernels[-1].moved(state.parts[-1], position)))

    def steps(self, state: CycleState, cursor: Cursor, count: int, stop: np.ndarray) -> Transitions:
        """Make one round. If it is stopped halfway, all of it is dropped."""
        keys = np.random.default_rng(cursor.key).integers(2**63, size=len(self._kernels)).tolist()
        parts, position, info = [], state.position, np.empty(1, self.info)
        for kernel, part, key in zip(self._kernels, state.parts, keys, strict=True):
            if not np.array_equal(part.position, position):
                part = kernel.moved(part, position)
            made = kernel.steps(part, cursor._replace(key=key), 1, stop)
            if not len(made.info):
                return self.no_transitions(state)
            for name in kernel.info.names or ():
                info[name] = made.info[name]
            parts.append(made.state)
            position = made.state.position
        return Transitions(CycleState(tuple(parts)), made.positions, made.logp, info)

    def readings(self, state: CycleState, info: np.ndarray) -> dict[str, float]:
        """The readings of all the kernels."""
        readings: dict[str, float] = {}
        for kernel, part in zip(self._kernels, state.parts, strict=True):
            readings |= kernel.readings(part, info)
        return readings

    def advice(self, review: Review) -> Iterator[str]:
        """The advice of all the kernels."""
        for index, kernel in enumerate(self._kernels):
            states = [state.parts[index] for state in review.states]
            yield from kernel.advice(dataclasses.replace(review, states=states))
