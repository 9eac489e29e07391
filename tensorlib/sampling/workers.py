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
from tensorlib.sampling.blas import BlasLibraries
from tensorlib.sampling.chain import Chain, Job, Segment
from tensorlib.sampling.draws import Draws
from tensorlib.sampling.kernel import Kernel

__all__ = ["Run"]

_REMOTE_SECONDS = 1.0
# The model and its data travel with every segment, so larger ones get longer segments.
_REMOTE_BYTES_PER_SECOND = 10e6
_GRACE_SECONDS = 0.4


class Run:
    """Takes the chains of `draws` to their ends, and remembers what got in the way.

    Each of `listeners` is given every segment, in the calling thread, until the run is interrupted.
    """

    def __init__(
        self, job: Job, draws: Draws, listeners: Sequence[Callable[[Segment], None]]
    ) -> None:
        self.failures: dict[int, BaseException] = {}
        self.interrupted = False
        self.seconds = 0.0
        self._job, self._draws, self._listeners = job, draws, listeners
        self._pending: dict[Future[Segment], int] = {}
        self._stop = np.zeros(1, np.uint8)

    def on_threads(self, kernel: Kernel, cores: int) -> None:
        """Run here. The kernels release the GIL."""
        job, draws, blas = self._job, self._draws, BlasLibraries()
        pool = ThreadPoolExecutor(cores, thread_name_prefix="tensorlib-chain")

        def advance(chain: Chain) -> Segment:
            with blas.one_thread():
                return job.advance(
                    kernel, chain, draws.segment_seconds, draws.draw_bytes, self._stop
                )

        try:
            with blas.one_thread():  # Otherwise it would be lifted between segments.
                self._drive(pool, advance, _GRACE_SECONDS)
        finally:
            pool.shutdown(wait=not self._pending, cancel_futures=True)

    def on_executor(self, executor: Executor) -> None:
        """Run wherever `executor` sends its tasks. It stays open."""
        payload = _pack(self._job)
        seconds = _REMOTE_SECONDS + len(payload) / _REMOTE_BYTES_PER_SECOND
        advance = functools.partial(_advance_remotely, payload, seconds, self._draws.draw_bytes)
        self._drive(executor, advance, 0.0)

    def _drive(self, executor: Executor, advance: Callable[[Chain], Segment], grace: float) -> None:
        def submit(index: int) -> None:
            chain = self._draws.chains[index]
            if index in self.failures or chain.state.iteration >= self._job.settings.iterations:
                return
            try:
                self._pending[executor.submit(advance, chain)] = index
            except RuntimeError as error:  # The executor broke or was shut down.
                self.failures[index] = error

        began = time.perf_counter()
        try:
            for index in range(len(self._draws.chains)):
                submit(index)
            while self._pending:
                # The timeout lets Python notice a Ctrl-C that another thread received.
                done = wait(self._pending, 0.1, FIRST_COMPLETED).done
                # In a set's order, one chain could overtake another again and again.
                for future in [future for future in self._pending if future in done]:
                    submit(self._collect(future))
        except KeyboardInterrupt:
            self.interrupted = True
        finally:
            self._stop[0] = 1
            started = [future for future in self._pending if not future.cancel()]
        for future in wait(started, grace).done:
            self._collect(future)
        self.seconds = time.perf_counter() - began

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


def _advance_remotely(payload: bytes, seconds: float, draw_bytes: int, chain: Chain) -> Segment:
    job, kernel = _unpack(payload)
    with BlasLibraries().one_thread():
        return job.advance(kernel, chain, seconds, draw_bytes, np.zeros(1, np.uint8))


class _GraphPickler(pickle.Pickler):
    """Workers need only graphs. A distribution may hold a user's lambdas, which do not pickle."""

    def reducer_override(self, obj: Any) -> Any:
        return (type(None), ()) if isinstance(obj, Distribution) else NotImplemented


def _pack(job: Job) -> bytes:
    _GraphPickler(file := io.BytesIO()).dump(job)
    return file.getvalue()


@functools.lru_cache(maxsize=2)
def _unpack(payload: bytes) -> tuple[Job, Kernel]:
    job = pickle.loads(payload)
    return job, job.kernel()
