"""Writing files so that a power cut leaves either the old contents or the new."""

import errno
import uuid
from pathlib import Path

from tensorlib import system

__all__ = ["DRAFTS", "flush", "write_durably"]

# Matches the files that a process leaves if it dies while writing.
DRAFTS = ".tensorlib-*.partial"


def write_durably(path: Path, contents: bytes) -> None:
    """Replace the file at `path`, and return once the new one is on the disk."""
    draft = path.with_name(f".tensorlib-{uuid.uuid4().hex}.partial")
    try:
        draft.write_bytes(contents)
        flush(draft)  # Otherwise the new name could reach the disk before the contents do.
        system.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    flush(path.parent)


def flush(path: Path) -> None:
    """Wait until a file's contents, or a folder's list of names, are on the disk."""
    try:
        system.sync(path)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network drives cannot.
            raise
