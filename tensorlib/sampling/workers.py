"""Running chains segment by segment, on threads or on any `concurrent.futures.Executor`.

Each chain goes to the back of the queue after every segment. So chains advance together even when
there are fewer workers than chains, and a lost worker takes only one segment with it.
"""

from __future__ import annotations

import functools
import io
import pickle
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from tensorlib.distributions.base import Distribution
from tensorlib.native import threads
from tensorlib.sampling.blas import BlasLibraries
from tensorlib.sampling.chain import ChainState
from tensorlib.sampling.draws import Draws
from tensorlib.sampling.kernel import Kernel, KernelFactory
from tensorlib.sampling.segment import Segment, SegmentLimits, advance
from tensorlib.sampling.stopping import UntilEss

__all__ = ["Run"]

_REMOTE_SECONDS = 1.0  # Long beside a scheduler's latency, and little to lose with a worker.
# The model and its data travel with every segment, so larger ones get longer segments.
_REMOTE_BYTES_PER_SECOND = 10e6
_GRACE_SECONDS = 0.4  # How long Ctrl-C waits for threads to hand in their draws.


class Run:
    """Runs the chains of `draws` to their ends, and records any failure or interruption.

    Each of `listeners` is given every segment, in the calling thread, until the run is interrupted.
    The rule `until` may end the chains early.
    """

    def __init__(
        self,
        draws: Draws,
        listeners: Sequence[Callable[[Segment], None]],
        records_warmup: bool,
        until: UntilEss | None = None,
    ) -> None:
        self.until = until
        self.failures: dict[int, BaseException] = {}
        self.interrupted = False
        self.seconds = 0.0
        self._draws, self._listeners, self._records_warmup = draws, listeners, records_warmup
        self._checks: dict[Future[Any], Callable[[], object]] = {}
        self._pending: dict[Future[Segment], int] = {}
        self._stop = np.zeros(1, np.uint8)
        self._meeting = draws.kernel.meeting  # It is 0 once that is over.

    @property
    def end(self) -> int:
        """The iteration up to which the chains run, unless more draws are found wanting."""
        return self.until.pause if self.until else self._draws.settings.iterations

    def check_when(self, ready: Future[Any], check: Callable[[], object]) -> None:
        """Call `check` in mid-run once `ready` is done. An error in it stops all the chains."""
        self._checks[ready] = check

    def on_threads(self, cores: int) -> None:
        """Run in this process. Compiled kernels release the GIL.

        The `cores` chains that run at once share out the threads that the caller may use.
        """
        share = max(1, threads.count() // cores)
        draws, blas = self._draws, BlasLibraries()
        pool = ThreadPoolExecutor(cores, thread_name_prefix="tensorlib-chain")

        def task(chain: ChainState, end: int) -> Segment:
            with blas.one_thread(), threads.limit(share):
                return advance(
                    draws.kernel, chain, end, self._limits(draws.segment_seconds), self._stop
                )

        try:
            with blas.one_thread():  # Otherwise it would be lifted between segments.
                self._drive(pool, task, _GRACE_SECONDS)
        finally:
            pool.shutdown(wait=not self._pending, cancel_futures=True)

    def on_executor(self, executor: Executor, make_kernel: KernelFactory) -> None:
        """Run wherever `executor` sends its tasks, which make their own kernel. It stays open."""
        payload = _pack((make_kernel, self._draws.kernel.target, self._draws.settings))
        limits = self._limits(_REMOTE_SECONDS + len(payload) / _REMOTE_BYTES_PER_SECOND)
        self._drive(executor, functools.partial(_advance_remotely, payload, limits), 0.0)

    def _limits(self, seconds: float) -> SegmentLimits:
        draws = self._draws
        return SegmentLimits(seconds, draws.draw_bytes, self._records_warmup, draws.contents)

    def _drive(
        self, executor: Executor, task: Callable[[ChainState, int], Segment], grace: float
    ) -> None:
        def submit(index: int) -> None:
            chain, end = self._draws.chains[index], self._meeting or self.end
            if index in self.failures or chain.cursor.iteration >= end:
                return
            try:
                self._pending[executor.submit(task, chain, end)] = index
            except RuntimeError as error:  # The executor broke or was shut down.
                self.failures[index] = error

        began = time.perf_counter()
        try:
            goes_on = True
            while goes_on:
                for index in range(len(self._draws.chains)):
                    submit(index)
                self._collect_all(submit)
                goes_on = self._goes_on()
        except KeyboardInterrupt:
            self.interrupted = True
        finally:
            self._stop[0] = 1
            started = [future for future in self._pending if not future.cancel()]
        for future in wait(started, grace).done:
            self._collect(future)
        self.seconds = time.perf_counter() - began

    def _collect_all(self, submit: Callable[[int], None]) -> None:
        """Collect segments and `submit` the next of each chain, until none is left."""
        while self._pending:
            # The timeout lets Python notice a Ctrl-C that another thread received.
            done = wait(self._pending, 0.1, FIRST_COMPLETED).done
            # In a set's order, one chain could overtake another again and again.
            for future in [future for future in self._pending if future in done]:
                submit(self._collect(future))
            for ready in [ready for ready in self._checks if ready.done()]:
                self._checks.pop(ready)()

    def _goes_on(self) -> bool:
        alive = [index for index in range(len(self._draws.chains)) if index not in self.failures]
        if self._meeting:
            self._meet(alive)
            return True
        return bool(self.until and alive and self.until.goes_on(self._draws, alive))

    def _meet(self, alive: list[int]) -> None:
        kernel, chains = self._draws.kernel, self._draws.chains
        states = [chains[index].state for index in alive]
        for index, state in zip(alive, states, strict=True):
            if chains[index].cursor.iteration == self._meeting:
                chains[index] = chains[index]._replace(state=kernel.meet(state, states))
        self._meeting = 0

    def _collect(self, future: Future[Segment]) -> int:
        """Safe to repeat, as it will be if Ctrl-C lands in the middle."""
        index = self._pending[future]
        try:
            segment = future.result()
        except Exception as error:
            self.failures[index] = error
        else:
            self._draws.add(segment)
            for listener in () if self.interrupted else self._listeners:
                listener(segment)
        del self._pending[future]
        return index


def _advance_remotely(
    payload: bytes, limits: SegmentLimits, chain: ChainState, end: int
) -> Segment:
    kernel = _unpack_kernel(payload)
    with BlasLibraries().one_thread(), threads.limit(1):
        return advance(kernel, chain, end, limits, np.zeros(1, np.uint8))


class _GraphPickler(pickle.Pickler):
    """Workers need only graphs. A distribution may hold a user's lambdas, which do not pickle."""

    def reducer_override(self, obj: Any) -> Any:
        return (type(None), ()) if isinstance(obj, Distribution) else NotImplemented


def _pack(recipe: object) -> bytes:
    _GraphPickler(file := io.BytesIO()).dump(recipe)
    return file.getvalue()


@functools.lru_cache(maxsize=2)
def _unpack_kernel(payload: bytes) -> Kernel:
    make_kernel, target, settings = pickle.loads(payload)
    return make_kernel(target, settings)
