"""A chain between segments of work, and where it starts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorlib.sampling.kernel import Cursor, Kernel
from tensorlib.sampling.starts import find_start

__all__ = ["ChainState", "chain_at", "start_chain"]


class ChainState(NamedTuple):
    """All that a chain needs to go on as if it had never paused.

    Attributes:
        state: The kernel's state.
        counts: For each boolean statistic, how often it has been true since warm-up.
        seconds_per_draw: The latest pace, which sizes batches of work and affects no draw.
    """

    cursor: Cursor
    state: Any
    counts: dict[str, int]
    seconds_per_draw: float = np.inf


def chain_at(kernel: Kernel, position: np.ndarray, index: int, key: int) -> ChainState:
    """A chain that has made no transition yet."""
    counts = {name: 0 for name in kernel.info.names or () if kernel.info[name].kind == "b"}
    return ChainState(Cursor(index, key, 0), kernel.init(position), counts)


def start_chain(
    kernel: Kernel, index: int, key: int, initvals: Mapping[str, Any] | None, jitter: bool
) -> ChainState:
    """A new chain, at a position where the density and its gradient are finite."""
    target = kernel.target
    density, centre = target.density, target.centre(initvals, exact=not jitter)
    start = find_start(
        density,
        centre,
        key,
        prefer_centre=bool(initvals),
        jitter=jitter,
        is_fixed=target.is_integer,
    )
    if start is None:
        raise ValueError(
            f"sample: chain {index} found no start with a finite log-density and gradient "
            f"{'near' if jitter else 'at'} the initial point. There:\n"
            f"{density.explain(centre)}\n"
            "Correct the model or its data, or pass `initvals`."
        )
    return chain_at(kernel, start.position, index, key)
