"""The progress display: a live table in a terminal or a notebook, and a few lines in a log."""

from __future__ import annotations

import contextlib
import datetime
import sys
import time
from collections.abc import Callable, Container, Iterator, Sequence
from typing import TYPE_CHECKING

from tensorlib.sampling.chain import ChainState
from tensorlib.sampling.kernel import Kernel
from tensorlib.sampling.segment import Segment

if TYPE_CHECKING:
    from rich.table import Table

__all__ = ["Progress"]

_REFRESH_SECONDS = (
    0.2  # Drawing the table takes milliseconds from the thread that feeds the chains.
)
# The wait doubles after each line of a log up to the longest, so a day's run writes about 50.
_FIRST_LOG_SECONDS, _LONGEST_LOG_SECONDS = 10.0, 1800.0


class Progress:
    """Follows the chains through the segments that it is called with."""

    def __init__(self, kernel: Kernel, chains: Sequence[ChainState]) -> None:
        self._settings, self._chains = kernel.settings, list(chains)
        self._shown_counts = dict(kernel.shown_counts)
        self._readings: dict[str, dict[int, float]] = {}  # by title and chain
        self._failed: Container[int] = ()
        self._is_over = False
        self._done_before, self._began = self._done(), time.monotonic()
        self._show: Callable[[], None] = lambda: None
        self._shown_at, self._wait = self._began, _REFRESH_SECONDS

    def __call__(self, segment: Segment) -> None:
        """Take note of a segment, and show the new state if that is due."""
        index = segment.chain.cursor.chain
        self._chains[index] = segment.chain
        for title, value in segment.readings.items():
            self._readings.setdefault(title, {})[index] = value
        if (now := time.monotonic()) >= self._shown_at + self._wait:
            self._shown_at = now
            _if_writable(self._show)

    @contextlib.contextmanager
    def shown(self, failed: Container[int]) -> Iterator[None]:
        """Show progress during the block, and leave its last state. `failed` may grow meanwhile."""
        from rich.console import Console
        from rich.live import Live

        self._failed, console = failed, Console(stderr=True)
        with contextlib.ExitStack() as stack:
            if console.is_jupyter:
                from IPython.display import display  # rich's own Live would need ipywidgets.

                handle = display(self._table(), display_id=True)
                self._show = lambda: handle.update(self._table())
            elif console.is_interactive:
                # What a callback prints goes above the table, unless it is bound for a file.
                live = Live(
                    self._table(),
                    console=console,
                    auto_refresh=False,
                    redirect_stdout=sys.stdout.isatty(),
                )
                stack.callback(_if_writable, live.stop)
                live.start(refresh=True)
                self._show = lambda: live.update(self._table(), refresh=True)
            else:
                self._show, self._wait = self._log, _FIRST_LOG_SECONDS
            try:
                yield
            finally:
                self._is_over = True
                _if_writable(self._show)

    def _table(self) -> Table:
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        table = Table(box=None, pad_edge=False, caption=self._times(), caption_justify="left")
        table.add_column("Chain", justify="right", no_wrap=True)
        table.add_column("Phase", min_width=len("sampling"), no_wrap=True)
        table.add_column(max_width=20)  # The bar alone gives way in a narrow window.
        for title in ("draws", *self._shown_counts.values(), *self._readings):
            table.add_column(
                title.capitalize().replace(" ", "\n", 1), justify="right", no_wrap=True
            )
        settings = self._settings
        width = 2 * len(str(max(settings.tune, settings.draws))) + 1
        for index, chain in enumerate(self._chains):
            iteration = chain.cursor.iteration
            counts = [chain.counts[name] for name in self._shown_counts]
            if iteration < settings.tune:
                draws = f"{iteration}/{settings.tune}"
            else:
                draws = f"{iteration - settings.tune}/{settings.draws}"
            table.add_row(
                str(index),
                self._phase(chain),
                ProgressBar(settings.iterations, iteration, complete_style="blue"),
                draws.rjust(width),
                *(f"[red]{count}" if count else "0" for count in counts),
                *(_number(x[index]) if index in x else "" for x in self._readings.values()),
            )
        return table

    def _log(self) -> None:
        phases = [self._phase(chain) for chain in self._chains]
        counts = ", ".join(f"{phases.count(phase)} {phase}" for phase in dict.fromkeys(phases))
        parts = [
            f"{self._done()}/{self._total()} draws with warm-up",
            f"chains: {counts}",
        ]
        for name, title in self._shown_counts.items():
            parts.append(f"{title}: {sum(chain.counts[name] for chain in self._chains)}")
        for title, by_chain in self._readings.items():
            parts.append(f"{title}: {_span(list(by_chain.values()))}")
        print(f"sample: {'; '.join(parts)}; {self._times()}", file=sys.stderr, flush=True)
        self._wait = min(2 * self._wait, _LONGEST_LOG_SECONDS)

    def _phase(self, chain: ChainState) -> str:
        if chain.cursor.chain in self._failed:
            return "failed"
        if chain.cursor.iteration >= self._settings.iterations:
            return "done"
        if self._is_over:
            return "stopped"
        return "warm-up" if chain.cursor.iteration < self._settings.tune else "sampling"

    def _done(self) -> int:
        return sum(chain.cursor.iteration for chain in self._chains)

    def _total(self) -> int:
        return len(self._chains) * self._settings.iterations

    def _times(self) -> str:
        elapsed, made = time.monotonic() - self._began, self._done() - self._done_before
        if self._is_over or not made:
            return f"{_duration(elapsed)} elapsed"
        left = elapsed * (self._total() - self._done()) / made
        return f"{_duration(elapsed)} elapsed, about {_duration(left)} left"


def _if_writable(write: Callable[[], None]) -> None:
    """A closed terminal or a log on a full disk must not end the run."""
    with contextlib.suppress(OSError):
        write()


def _number(value: float) -> str:
    """Three significant digits, without an exponent for counts in the thousands."""
    return f"{value:.0f}" if 99.95 <= value < 1e6 else f"{value:#.3g}"


def _span(values: Sequence[float]) -> str:
    low, high = _number(min(values)), _number(max(values))
    return low if low == high else f"{low} to {high}"


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(datetime.timedelta(seconds=round(seconds)))
