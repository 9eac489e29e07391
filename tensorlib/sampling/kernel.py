"""The interface between the driver and a Markov kernel.

As in BlackJAX, a kernel has `init`, which makes a state, and a step, which gives the next state and
some information about the transition. Adaptation is a kernel that wraps another, and `cycle.py`
composes kernels.

A state is a `NamedTuple` of arrays, numbers and further named tuples, so that it can be pickled and
saved. It has at least `position` and `logp`, is never changed in place, and holds all that the next
transition depends on: the kernel object itself is shared by all chains and threads.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlib.sampling.review import Review
from tensorlib.sampling.settings import Settings
from tensorlib.sampling.target import Target

__all__ = ["Cursor", "Kernel", "KernelFactory", "PythonKernel", "Setup", "Transitions"]


class Cursor(NamedTuple):
    """Which transition of which chain comes next. Iterations count from the start of warm-up.

    A transition's random numbers depend on `key` and `iteration` alone, so a chain takes the same
    path however it is cut into segments and wherever those run.
    """

    chain: int
    key: int
    iteration: int

    def after(self, count: int) -> Cursor:
        """The cursor `count` transitions later."""
        return self._replace(iteration=self.iteration + count)


class Transitions(NamedTuple):
    """The state after some transitions, and a row for each of them in every other field.

    `info` has the kernel's dtype. `gradients` are for a wrapper that adapts to them.
    """

    state: Any
    positions: np.ndarray
    logp: np.ndarray
    info: np.ndarray
    gradients: np.ndarray | None = None


class Kernel(ABC):
    """A Markov transition that, after warm-up, leaves the target's density invariant.

    Attributes:
        info: The structured dtype of a transition's statistics, which go to `sample_stats`. The
            driver counts how often each boolean field is true after warm-up.
        shown_counts: The field and the title of each such count that the progress display shows.
        meeting: The iteration at which all chains wait for `meet`, or 0 if there is none.
    """

    info: np.dtype
    shown_counts: Sequence[tuple[str, str]] = ()
    meeting = 0

    def __init__(self, target: Target, settings: Settings) -> None:
        self.target, self.settings = target, settings

    @property
    def name(self) -> str:
        """What a store records, so that only the same kernel resumes it."""
        return type(self).__name__

    @abstractmethod
    def init(self, position: np.ndarray) -> Any:
        """The state of a chain that starts at `position`."""

    @abstractmethod
    def steps(self, state: Any, cursor: Cursor, count: int, stop: np.ndarray) -> Transitions:
        """Make up to `count` transitions: at least one, unless another thread sets `stop[0]`."""

    def moved(self, state: Any, position: np.ndarray) -> Any:
        """`state` at another position. A kernel that adapts overrides this to keep its tuning."""
        return self.init(position)

    def meet(self, state: Any, everyone: Sequence[Any]) -> Any:
        """`state` at the meeting, once it has seen every chain's.

        In a resumed run some have gone on, so it may read only what they keep from the meeting.
        """
        return state

    def readings(self, state: Any, info: np.ndarray) -> dict[str, float]:
        """Numbers for the progress display, by title, given the `info` of recent transitions."""
        return {}

    def advice(self, review: Review) -> Iterable[str]:
        """Warnings about a finished run that are particular to this kernel."""
        return ()

    def no_transitions(self, state: Any) -> Transitions:
        """The result of `steps` when it is stopped before the first transition."""
        positions = np.empty((0, state.position.size))
        return Transitions(state, positions, np.empty(0), np.empty(0, self.info))


class PythonKernel(Kernel):
    """A kernel whose transition is a Python method. Define `info`, `init` and `step`."""

    @abstractmethod
    def step(self, rng: np.random.Generator, state: Any) -> tuple[Any, tuple[Any, ...]]:
        """The next state, and a value for each field of `info`."""

    def steps(self, state: Any, cursor: Cursor, count: int, stop: np.ndarray) -> Transitions:
        """Call `step` up to `count` times, each time with the generator of that iteration."""
        positions, logp = np.empty((count, state.position.size)), np.empty(count)
        info, done = np.empty(count, self.info), 0
        while done < count and not stop[0]:
            rng = np.random.default_rng([cursor.key, cursor.iteration + done])
            state, info[done] = self.step(rng, state)
            positions[done], logp[done] = state.position, state.logp
            done += 1
        return Transitions(state, positions[:done], logp[:done], info[:done])


# Usually a kernel's class. Workers call it too, so it must pickle.
KernelFactory = Callable[[Target, Settings], Kernel]


class Setup(NamedTuple):
    """How a target is to be sampled. Chains start at the `positions`, if there are any."""

    make_kernel: KernelFactory
    settings: Settings
    positions: Sequence[np.ndarray] = ()
