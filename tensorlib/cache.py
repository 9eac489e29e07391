"""The disk cache of compiled code. `python -m tensorlib.cache [clear]` shows or empties it.

Entries are written by atomic rename and carry a checksum, so any number of processes may share the
folder without locks, and a damaged entry reads as a missing one. JAX writes its own entries to a
subfolder, and they count towards the same limit.
"""

import contextlib
import hashlib
import os
import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np

from tensorlib.system import is_private
from tensorlib.version import __version__

__all__ = ["clear", "directory"]

# Room for thousands of models, whose entries take tens of kilobytes each.
MAX_BYTES = 512 * 2**20
_CHECKSUM_BYTES = 32
_JAX_FOLDER = "jax"
# JAX ends the names of its entries so.
_JAX_ENTRIES = f"{_JAX_FOLDER}/*-cache"


def directory() -> Path | None:
    """The cache folder, created private to the user; `None` if there is no safe one."""
    try:
        given = os.environ.get("TENSORLIB_CACHE_DIR") or _default_directory()
        path = Path(given).expanduser()  # For a user without a home, this raises.
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
    except (OSError, RuntimeError):
        return None
    if not is_private(status):
        warnings.warn(
            f"Other users can write to {path}, so tensorlib caches no code there. "
            "Run `chmod go-w` on it, or set TENSORLIB_CACHE_DIR to a folder of your own.",
            stacklevel=1,
        )
        return None
    return path


def jax_directory() -> Path | None:
    """The subfolder for JAX's compilation cache; `None` if there is no safe one."""
    if not (folder := directory()):
        return None
    try:
        (path := folder / _JAX_FOLDER).mkdir(mode=0o700, exist_ok=True)
        return path if is_private(path.stat()) and os.access(path, os.W_OK) else None
    except OSError:
        return None


def _default_directory() -> str:
    import platformdirs

    return platformdirs.user_cache_dir("tensorlib")


@cache
def library_digest() -> str:
    """A hash of tensorlib's source, so that no entry outlives the code that wrote it."""
    # The version is that of the code which runs, even if the files have been upgraded under it.
    digest = hashlib.sha256(f"{__version__} {np.__version__} {sys.version}".encode())
    # Every process pays for this before its first cache hit, and pathlib takes five times as long.
    for folder, _, names in sorted(os.walk(os.path.dirname(__file__))):
        for name in sorted(name for name in names if name.endswith((".py", ".h"))):
            with open(f"{folder}/{name}", "rb", buffering=0) as file:
                digest.update(file.read())
    return digest.hexdigest()


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def load(key: str) -> bytes | None:
    """The payload stored under `key`, if it is there and whole."""
    if not (folder := directory()):
        return None
    path = folder / f"{key}.entry"
    try:
        with path.open("rb") as file:
            if not is_private(os.fstat(file.fileno())):
                return None
            content = file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # Eviction goes by the time of last use.
    checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return payload if checksum == _checksum(key, payload) else None


def store(key: str, payload: bytes) -> None:
    """Keep `payload` under `key`. A full or read-only disk costs only the caching."""
    if not (folder := directory()):
        return
    with contextlib.suppress(OSError):
        handle, partial = tempfile.mkstemp(dir=folder, suffix=".entry")
        try:
            with open(handle, "wb") as file:
                file.write(_checksum(key, payload) + payload)
            os.replace(partial, folder / f"{key}.entry")
        finally:
            Path(partial).unlink(missing_ok=True)
        # Listing the folder costs more than a small compilation, so only some writes do it.
        if key.startswith("0") or len(payload) > MAX_BYTES // 256:
            evict(folder)


def _entries(folder: Path) -> list[tuple[os.stat_result, Path]]:
    """The files in the cache with their status, including what a killed writer left."""
    entries = []
    for path in [*folder.glob("*.entry"), *folder.glob(_JAX_ENTRIES)]:
        with contextlib.suppress(FileNotFoundError):
            entries.append((path.stat(), path))
    return entries


def evict(folder: Path) -> None:
    """Delete the entries that were used longest ago, until the rest fit in `MAX_BYTES`."""
    entries = _entries(folder)
    excess = sum(status.st_size for status, _ in entries) - MAX_BYTES
    for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime):
        if excess <= 0:
            break
        with contextlib.suppress(PermissionError):  # On Windows, another process is reading it.
            path.unlink(missing_ok=True)
            excess -= status.st_size


def clear() -> None:
    """Delete all that tensorlib has cached, and nothing else that the folder may hold."""
    if folder := directory():
        for _, path in _entries(folder):
            path.unlink(missing_ok=True)


def _main(arguments: list[str]) -> None:
    if arguments not in ([], ["clear"]):
        sys.exit("usage: python -m tensorlib.cache [clear]")
    if not (folder := directory()):
        sys.exit("There is no usable cache folder; set TENSORLIB_CACHE_DIR.")
    if arguments:
        clear()
    sizes = [status.st_size for status, _ in _entries(folder)]
    print(f"{folder}: {len(sizes)} entries, {sum(sizes) / 2**20:.1f} of {MAX_BYTES >> 20} MiB")


if __name__ == "__main__":
    _main(sys.argv[1:])
