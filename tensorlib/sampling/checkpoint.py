"""A chain's checkpoint: a file of named arrays, with a hash that shows any change to them.

A kernel's state is flattened by its own field names, so nothing here knows what it consists of.
"""

import hashlib
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensorlib.sampling.durable import write_durably

__all__ = ["Arrays", "flatten", "read_checkpoint", "unflatten", "write_checkpoint"]

Arrays = Mapping[str, np.ndarray]

_HASH = "store.sha256"


def flatten(tree: Any, path: str = "") -> dict[str, np.ndarray]:
    """The arrays and numbers in nested tuples and dicts, under names such as "state.position"."""
    if (children := _children(tree)) is None:
        return {path: np.asarray(tree)}
    return {
        leaf: array
        for name, child in children.items()
        for leaf, array in flatten(child, _joined(path, name)).items()
    }


def unflatten(arrays: Arrays, like: Any, path: str = "") -> Any:
    """The inverse of `flatten`, for a tree with the structure of `like`.

    A leaf that `arrays` lack keeps its value in `like`, so a later version may add fields.
    """
    if (children := _children(like)) is None:
        if path not in arrays:
            return like
        return arrays[path] if isinstance(like, np.ndarray) else arrays[path].item()
    found = {name: unflatten(arrays, x, _joined(path, name)) for name, x in children.items()}
    if isinstance(like, dict):
        return found
    return type(like)(**found) if hasattr(like, "_fields") else tuple(found.values())


def _children(tree: Any) -> dict[str, Any] | None:
    if isinstance(tree, tuple):
        names = getattr(tree, "_fields", map(str, range(len(tree))))
        return dict(zip(names, tree, strict=True))
    return tree if isinstance(tree, dict) else None


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def write_checkpoint(path: Path, arrays: Arrays, owner: str) -> None:
    """Replace the file at `path`. It can be read back only for the same `owner`."""
    contents: dict[str, Any] = {**arrays, _HASH: _hash(arrays, owner)}
    np.savez(file := io.BytesIO(), **contents)
    write_durably(path, file.getvalue())


def read_checkpoint(path: Path, owner: str, needs_hash: bool) -> Arrays:
    """The arrays in the file at `path`. Those of format 1 may come without a hash."""
    with np.load(io.BytesIO(path.read_bytes())) as file:
        arrays = dict(file)
    if (needs_hash or _HASH in arrays) and str(arrays.pop(_HASH, "")) != _hash(arrays, owner):
        raise ValueError("it was altered, or belongs to another chain or run")
    return arrays


def _hash(arrays: Arrays, owner: str) -> str:
    digest = hashlib.sha256(owner.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
