"""What differs between Linux, macOS and Windows. No other module asks which of them it runs on.

`import tensorlib` loads this module, so whatever is slow to import is imported where it is used.
"""

import contextlib
import ctypes
import functools
import os
import platform
import stat
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

# Processes


def architecture() -> str:
    """The family of the processor that this Python was built for: "x86_64" or "aarch64"."""
    if sys.platform == "win32":  # There, `platform` names the hardware even under emulation.
        return "aarch64" if "(ARM64)" in sys.version else "x86_64"
    return platform.machine().replace("arm64", "aarch64")


def after_fork(reset: Callable[[], object]) -> None:
    """Have `reset` called in every forked child, where the system can fork."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=reset)


# The system's libraries


@functools.cache
def c_library(linked_with: str | None = None) -> ctypes.CDLL:
    """The C and math libraries, among all that the process or one shared library has loaded."""
    if sys.platform == "win32":  # A process holds several, each with a heap. This is Python's.
        return ctypes.CDLL("ucrtbase")
    return ctypes.CDLL(linked_with)


def yield_function() -> Any:
    """The C function, without arguments, by which a thread offers its processor to others."""
    if sys.platform == "win32":
        return ctypes.WinDLL("kernel32").SwitchToThread
    return c_library().sched_yield


@functools.cache
def accelerate() -> ctypes.CDLL | None:
    """Apple's BLAS, if it has `BLASSetThreading`, as it does from macOS 15 on."""
    if sys.platform == "darwin":
        with contextlib.suppress(OSError):
            library = ctypes.CDLL("/System/Library/Frameworks/Accelerate.framework/Accelerate")
            return library if hasattr(library, "BLASSetThreading") else None
    return None


# Shared libraries of our own

C_COMPILER = "gcc" if sys.platform == "win32" else "cc"
LIBRARY_SUFFIX = ".dll" if sys.platform == "win32" else ".so"
_LIBRARY_PREFIX = "tensorlib-"
# An older library is either loaded, and then cannot be deleted, or was left by an ended process.
_STALE_SECONDS = 3600


def split_command(command: str) -> list[str]:
    """The words of a command line, in which quotes keep spaces."""
    import shlex

    return shlex.split(command.replace("\\", "/") if sys.platform == "win32" else command)


@functools.cache
def library_options(*compiler: str) -> tuple[str, ...]:
    """The options with which GCC or Clang makes a shared library. They go after the source."""
    if sys.platform != "win32":
        return "-shared", "-fPIC", "-lm"
    import subprocess

    version = subprocess.run([*compiler, "--version"], input=b"", capture_output=True, check=False)
    if b"clang" in version.stdout:
        return ("-shared",)
    # GCC does not align the stack of Windows for AVX, and yet spills registers as if it did.
    return "-shared", "-static-libgcc", "-Wa,-muse-unaligned-vector-move"


def load_library(code: bytes) -> ctypes.CDLL:
    """Load a shared library from its bytes. It is unloaded when the result is collected."""
    import tempfile

    handle, path = tempfile.mkstemp(LIBRARY_SUFFIX, _LIBRARY_PREFIX)
    try:
        with open(handle, "wb") as file:
            file.write(code)
        library = ctypes.CDLL(path)
    finally:
        with contextlib.suppress(PermissionError):  # Windows keeps the file while it is loaded.
            os.unlink(path)
    if sys.platform == "win32":
        _delete_stale_libraries(Path(path).parent)
    # Not at exit, when a thread may still be running the code.
    weakref.finalize(library, _unload, library._handle, path).atexit = False
    return library


def _unload(handle: int, path: str) -> None:
    import _ctypes

    if sys.platform == "win32":
        _ctypes.FreeLibrary(handle)
        with contextlib.suppress(OSError):
            os.unlink(path)
    else:
        _ctypes.dlclose(handle)


@functools.cache
def _delete_stale_libraries(folder: Path) -> None:
    for path in folder.glob(f"{_LIBRARY_PREFIX}*{LIBRARY_SUFFIX}"):
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > _STALE_SECONDS:
                path.unlink()


# Files

# On Windows, where a folder cannot be locked itself, this file is in it while it is held.
LOCK_FILE = ".tensorlib-lock"
# How long to wait before each new attempt to replace a file that is open.
_RETRY_SECONDS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0) if sys.platform == "win32" else ()
_locked_folders: set[int] = set()


def is_private(status: os.stat_result) -> bool:
    """Whether only this user can write to a file. Windows has access lists, which are not read."""
    if sys.platform == "win32":
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def replace(source: Path, target: Path) -> None:
    """`os.replace`. Windows refuses while a reader or a virus scanner has either file open."""
    for seconds in _RETRY_SECONDS:
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(seconds)
    return os.replace(source, target)


def sync(path: Path) -> None:
    """Wait until a file's contents, or a folder's list of names, are on the disk."""
    if sys.platform == "win32":
        if not path.is_dir():  # A folder cannot be opened. NTFS journals changes to its names.
            with path.open("r+b") as file:  # Opening it as text would cut off a final Ctrl-Z.
                os.fsync(file.fileno())
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # Its `fsync` leaves the data in the drive's own cache.
            import fcntl

            with contextlib.suppress(OSError):  # Network drives have no such command.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def locked(folder: Path, refusal: Exception) -> Iterator[None]:
    """Hold `folder`, or raise `refusal` if another thread or process does.

    The lock dies with its process, and leaves no file behind when it is released.
    """
    with contextlib.ExitStack() as held:
        try:
            _lock(folder, held)
        except BlockingIOError:
            raise refusal from None
        except OSError:
            pass  # Some cluster file systems have no locks, and stores must work on those too.
        yield


def _lock(folder: Path, held: contextlib.ExitStack) -> None:
    """Lock `folder` until `held` is closed, or raise `BlockingIOError`."""
    if sys.platform == "win32":
        import filelock

        try:
            held.enter_context(filelock.FileLock(folder / LOCK_FILE, 0, thread_local=False))
        except filelock.Timeout:
            raise BlockingIOError from None
    else:
        import fcntl

        _locked_folders.add(descriptor := os.open(folder, os.O_RDONLY))
        held.callback(_unlock, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _unlock(descriptor: int) -> None:
    if descriptor in _locked_folders:
        _locked_folders.remove(descriptor)
        os.close(descriptor)


def _forget_locks() -> None:
    """Close a forked worker's copies of the locks, since it may outlive the run."""
    while _locked_folders:
        os.close(_locked_folders.pop())


after_fork(_forget_locks)
