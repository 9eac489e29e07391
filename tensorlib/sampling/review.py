"""What the warnings at the end of a run are based on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tensorlib.model.joint import Joint

__all__ = ["Review", "listed"]

_MOST_LISTED = 5  # More names than this make a warning hard to read.


@dataclass(frozen=True)
class Review:
    """A finished run. Only the first `length` draws of `chains` count.

    Attributes:
        posterior, stats: Arrays by name, indexed by chain and draw. They may be on disk.
        states: The last state of each of `chains`.
        transitions: How many those chains made after warm-up, including any that `thin` dropped.
        counts: In how many of these each boolean statistic was true.
    """

    joint: Joint
    chains: list[int]
    length: int
    posterior: Mapping[str, Any]
    stats: Mapping[str, Any]
    states: list[Any]
    transitions: int
    counts: Mapping[str, int]

    @property
    def parameters(self) -> dict[str, Any]:
        """The part of `posterior` that is not tracked values, without empty parameters."""
        return {
            name: self.posterior[name]
            for name, parameter in self.joint.parameters.items()
            if name in self.posterior and parameter.size
        }


def listed(items: Iterable[str]) -> str:
    """The first few of `items`, for a message."""
    items = list(items)
    rest = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")
