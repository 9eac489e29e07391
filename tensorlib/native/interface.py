"""The calling convention of compiled code: where arguments, results and working memory are.

A caller owns one *frame*, an array of 64-bit words. It holds the arguments, the results, the
addresses of outside functions, whatever is kept between calls, and the slots of the arena. An array
is *described* there by its address and then its lengths.

These objects are cached with the code. They are all that a cache hit needs of this package, so this
module imports none of the generator.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from tensorlib.native.symbols import Symbol


@dataclass
class Frame:
    """The layout of the frame. Its first word says whether the work on data is up to date."""

    size: int = 1
    slots: list[int] = field(default_factory=list)
    symbols: dict[Symbol, int] = field(default_factory=dict)
    # A call's status is 0, or one more than the position of its error here.
    errors: list[type[Exception]] = field(default_factory=lambda: [MemoryError])
    # In a profiled program, the word in which each loop's nanoseconds add up, and its label.
    timers: dict[int, str] | None = None

    def words(self, count: int) -> int:
        """Reserve `count` more words, and return the position of the first."""
        self.size += count
        return self.size - count

    def status(self, error: type[Exception]) -> int:
        """The status code with which compiled code reports `error`."""
        if error not in self.errors:
            self.errors.append(error)
        return self.errors.index(error) + 1


@dataclass
class Interface:
    """All that a caller needs to fill in a frame and read the results from it.

    The arguments are described from the frame's second word on, and the results follow them.
    """

    frame: Frame
    input_ranks: list[int]
    outputs: list[tuple[str, int]]
    # For each constant in use, its position among the request's, and the word for its address.
    constants: dict[int, int] = field(default_factory=dict)
    # By their words, the constants that appeared only in compiling.
    embedded: dict[int, np.ndarray] = field(default_factory=dict)
    # By position, the slot of each result whose memory a caller may take over.
    own_slots: dict[int, int] = field(default_factory=dict)
    # If it has loops in pieces, the compiled runtime that shares them among threads.
    thread_runtime: bytes = b""


def descriptions(ranks: Iterable[int], first: int = 0) -> list[slice]:
    """The words that describe arrays of these ranks, one after another from `first` on."""
    bounds = itertools.accumulate((1 + rank for rank in ranks), initial=first)
    return [slice(*pair) for pair in itertools.pairwise(bounds)]
