"""The unit of work that threads and executors run: one chain, for a fraction of a second."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorlib.sampling.chain import ChainState
from tensorlib.sampling.kernel import Kernel, Transitions
from tensorlib.sampling.recording import Contents, Groups, record, seed_offsets

__all__ = ["Segment", "SegmentLimits", "advance"]

# The most that a segment's draws may occupy. It bounds the memory of each worker, and the size of
# an executor's messages.
_SEGMENT_BYTES = 2**25
# The pace is a guess from the last batch, so a segment is made in several, and a poor guess
# overshoots its time by little.
_BATCHES = 4


class SegmentLimits(NamedTuple):
    """About how long a segment takes, the size of a recorded draw, and if warm-up is recorded."""

    seconds: float
    draw_bytes: int
    records_warmup: bool
    contents: Contents | None = None


class Segment(NamedTuple):
    """A chain after some more work, and what that produced.

    Attributes:
        groups: The draws that it adds to the trace.
        warmup: Its warm-up draws, if those are recorded.
        readings: The kernel's numbers for the progress display.
    """

    chain: ChainState
    groups: Groups
    warmup: Groups
    readings: dict[str, float]


class _Rows(NamedTuple):
    positions: np.ndarray
    logp: np.ndarray
    info: np.ndarray


def advance(
    kernel: Kernel, chain: ChainState, end: int, limits: SegmentLimits, stop: np.ndarray
) -> Segment:
    """Run a chain up to the iteration `end`, or until time or room is up or `stop[0]` is set."""
    settings, now = kernel.settings, time.perf_counter()
    deadline = now + limits.seconds
    # Beside its record, a draw has a position and a gradient.
    room = max(1, _SEGMENT_BYTES // (limits.draw_bytes + 2 * chain.state.position.nbytes))
    kept, warming, infos = [], [], []
    while room and now < deadline and (first := chain.cursor.iteration) < end:
        is_warmup = first < settings.tune
        count = 1 + int(min(deadline - now, limits.seconds / _BATCHES) / chain.seconds_per_draw)
        count = min(count, room, (settings.tune if is_warmup else end) - first)
        made = kernel.steps(chain.state, chain.cursor, count, stop)
        if not (done := len(made.info)):
            break
        pace = max(time.perf_counter() - now, 1e-6) / done  # A coarse clock may show no time.
        counts = chain.counts
        if not is_warmup:
            counts = {name: total + int(made.info[name].sum()) for name, total in counts.items()}
            thinned = slice((settings.tune - first - 1) % settings.thin, None, settings.thin)
            kept.append(_rows(made, thinned))
        elif limits.records_warmup:
            warming.append(_rows(made, slice(None)))
        chain = ChainState(chain.cursor.after(done), made.state, counts, pace)
        infos.append(made.info)
        if stop[0]:
            break
        room, now = room - done, time.perf_counter()

    _, key, iteration = chain.cursor
    warmup_seeds = seed_offsets(settings, min(iteration, settings.tune), is_warmup=True)
    kept_seeds = seed_offsets(settings, settings.kept(iteration), is_warmup=False)
    return Segment(
        chain,
        _recorded(kernel, kept, key, kept_seeds, limits, is_warmup=False),
        _recorded(kernel, warming, key, warmup_seeds, limits, is_warmup=True),
        kernel.readings(chain.state, np.concatenate(infos)) if infos else {},
    )


def _rows(made: Transitions, which: slice) -> _Rows:
    return _Rows(made.positions[which], made.logp[which], made.info[which])


def _recorded(
    kernel: Kernel,
    parts: Sequence[_Rows],
    key: int,
    offsets: range,
    limits: SegmentLimits,
    is_warmup: bool,
) -> Groups:
    """The record of consecutive draws, whose seeds are `key` plus the last of `offsets`."""
    if not (count := sum(len(part.logp) for part in parts)):
        return {}
    positions, logp, info = (np.concatenate(column) for column in zip(*parts, strict=True))
    seeds = np.array(offsets[-count:], np.uint64) + key
    return record(kernel, positions, logp, info, seeds, is_warmup, limits.contents)
