"""Holding BLAS to one thread while chains run.

Its threads would fight the chains for cores, and round differently on each machine.
"""

import contextlib
import threading
from collections.abc import Iterator

from tensorlib import system

__all__ = ["BlasLibraries"]

_BLAS_THREADING_SINGLE_THREADED = 1

_lock = threading.Lock()
_process_limits: list[contextlib.ExitStack] = []


class BlasLibraries:
    """The BLAS libraries that are loaded now. Finding them is slow, and limiting them is quick."""

    def __init__(self) -> None:
        from threadpoolctl import ThreadpoolController

        found = ThreadpoolController().select(user_api="blas")
        # MKL, and any library that runs on OpenMP, keeps a limit for each calling thread.
        self._per_thread = found.select(internal_api="mkl", threading_layer="openmp")
        others = [each for each in found.info() if each not in self._per_thread.info()]
        self._per_process = found.select(filepath=[each["filepath"] for each in others])

    @contextlib.contextmanager
    def one_thread(self) -> Iterator[None]:
        """Limit the calls that this thread makes. Every thread that computes has to enter it.

        A process-wide limit is lifted by the last thread to leave.
        """
        with _lock:
            limit = contextlib.ExitStack()
            limit.enter_context(self._per_process.limit(limits=1))
            _process_limits.append(limit)
        try:
            with self._per_thread.limit(limits=1), _one_accelerate_thread():
                yield
        finally:
            with _lock:
                _process_limits.pop().close()


@contextlib.contextmanager
def _one_accelerate_thread() -> Iterator[None]:
    """Limit this thread's calls to Apple's BLAS, which threadpoolctl does not know."""
    with contextlib.ExitStack() as limit:
        if library := system.accelerate():
            limit.callback(library.BLASSetThreading, library.BLASGetThreading())
            library.BLASSetThreading(_BLAS_THREADING_SINGLE_THREADED)
        yield
