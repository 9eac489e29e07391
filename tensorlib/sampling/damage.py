"""Finding what is missing, stale, cut or altered in a store's tree, before a run builds on it."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray

from tensorlib.model.labels import label_keys
from tensorlib.sampling.tree import Tree

__all__ = ["DamageError", "checked_group", "checksum", "reading", "stored_checksum"]


class DamageError(Exception):
    """A part of a store is not as it should be. The message names the part."""


@contextlib.contextmanager
def reading(part: str) -> Iterator[None]:
    """Blame `part` for any failure: each decoder has its own errors for bytes that it rejects."""
    try:
        yield
    except (DamageError, MemoryError):
        raise
    except Exception as error:
        raise DamageError(f"{part!r} cannot be read ({type(error).__name__}: {error})") from error


def checksum(draws: np.ndarray, earlier: int = 0) -> int:
    """The CRC-32 of a chain's draws of one variable, given that of the draws before these."""
    if draws.dtype.kind == "f":  # Zarr keeps no file for a chunk of NaN, and so loses their signs.
        draws = np.where(np.isnan(draws), np.nan, draws)
    return zlib.crc32(draws.tobytes(), earlier)


def checked_group(tree: Tree, group: str, layout: xarray.Dataset, length: int) -> xarray.Dataset:
    """A group, once its names, shapes, labels and data are seen to be those of `layout`."""
    for name in map(str, layout.variables):
        with reading(key := tree.key(group, name)):
            array = tree.array(group, name)
            if "_ARRAY_DIMENSIONS" not in array.attrs:
                raise DamageError(f"{key!r} has lost its attributes")
            if "draw" not in layout[name].dims or name == "draw":
                _check_not_cut(tree, array, (tree.path / key).glob("[0-9]*"))
                array[...]
    with reading(group):
        stored = tree.dataset(group)
    for name in map(str, [*layout.variables, *stored.variables]):
        with reading(key := tree.key(group, name)):
            if name not in layout.variables or not _agrees(stored[name], layout, length):
                raise DamageError(f"{key!r} is not what the model has")
    return stored


def _agrees(stored: xarray.DataArray, layout: xarray.Dataset, length: int) -> bool:
    expected = layout[stored.name]
    if stored.name == "draw" and "draw" in layout.dims:
        return np.array_equal(stored, np.arange(length))
    if stored.name in layout.coords and expected.ndim == 1:
        return label_keys(stored.values) == label_keys(expected.to_index())
    if "draw" in expected.dims:
        shape = (expected.shape[0], length, *expected.shape[2:])
        return (stored.dims, stored.shape, stored.dtype) == (expected.dims, shape, expected.dtype)
    return stored.variable.equals(expected.variable)


def stored_checksum(
    tree: Tree, group: str, draws: xarray.DataArray, chain: int, count: int, is_never_nan: bool
) -> int:
    """The checksum of a chain's first `count` draws, which are read a chunk at a time."""
    name, total = str(draws.name), 0
    array, files = tree.array(group, name), tree.chunk_files(group, name, chain)
    for position, first in enumerate(range(0, count, array.chunks[1])):
        file = files.get(position)
        part = file.relative_to(tree.path).as_posix() if file else tree.key(group, name)
        with reading(part):
            _check_not_cut(tree, array, [file] if file else [])
            values = draws.variable[chain, first : min(first + array.chunks[1], count)].values
        if is_never_nan and np.isnan(values).any():
            raise DamageError(f"{part!r} lacks draws of chain {chain}")
        total = checksum(values, total)
    return total


def _check_not_cut(tree: Tree, array: Any, files: Iterable[Path]) -> None:
    """Raise if a chunk is truncated. Blosc, which compressed format 1, would read past its end."""
    if any(codec.codec_id == "blosc" for codec in array.compressors):
        for file in files:
            contents = file.read_bytes()
            if len(contents) < max(16, int.from_bytes(contents[12:16], "little")):
                raise DamageError(f"{file.relative_to(tree.path).as_posix()!r} is cut short")
