"""A lock on a folder, which leaves no file behind and dies with its process."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

__all__ = ["locked"]

_held: set[int] = set()


@contextlib.contextmanager
def locked(folder: Path, refusal: Exception) -> Iterator[None]:
    """Hold `folder`, or raise `refusal` if another thread or process does."""
    descriptor = os.open(folder, os.O_RDONLY)
    _held.add(descriptor)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise refusal from None
        except OSError:
            pass  # Some cluster file systems have no locks, and stores must work on those too.
        yield
    finally:
        if descriptor in _held:
            _held.remove(descriptor)
            os.close(descriptor)


def _forget() -> None:
    """Close a forked worker's copies of the locks, since it may outlive the run."""
    while _held:
        os.close(_held.pop())


os.register_at_fork(after_in_child=_forget)
