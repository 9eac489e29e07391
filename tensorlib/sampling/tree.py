"""The Zarr tree inside a store: its folders, its metadata, and the chunks that hold the draws."""

from __future__ import annotations

import asyncio
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray
import zarr
from zarr.storage import LocalStore

from tensorlib.sampling.durable import flush, write_durably
from tensorlib.sampling.saving import with_plain_labels
from tensorlib.sampling.trace import DATA_GROUPS

__all__ = ["Tree", "folder_names"]

Datasets = Mapping[str, xarray.Dataset]

# A chunk is rewritten after every segment until it is full, so it is kept small.
_CHUNK_BYTES = 2**20
_CHUNK_DRAWS = 4096
# Zarr's default, Blosc, trusts the length in a chunk's header and reads past the end of a cut one.
_COMPRESSOR = {"id": "zstd", "level": 1}
_LONGEST_NAME_BYTES = 120  # Encrypted file systems allow as few as 143.
# What Windows refuses or drops, which also holds for its folders when a container mounts them.
_UNPORTABLE = re.compile(
    r'[\x00-\x1f"*:<>?\\|]|^\.|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$)).', re.IGNORECASE
)


def folder_names(dataset: xarray.Dataset) -> dict[str, str]:
    """A folder for each variable whose own name would not do on every file system."""
    folders, taken = {}, set()
    for name in map(str, [*dataset.coords, *dataset.data_vars]):
        stem = _UNPORTABLE.sub(lambda match: f"%{ord(match[0]):02X}", name)
        folder, number = stem, 1
        while _caseless(folder) in taken or len(folder.encode()) > _LONGEST_NAME_BYTES:
            number += 1
            folder = f"{stem[: _LONGEST_NAME_BYTES // 5]}~{number}"
        taken.add(_caseless(folder))
        if folder != name:
            folders[name] = folder
    return folders


def _caseless(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


class _DurableStore(LocalStore):
    """A Zarr store with atomic writes: a power cut must not cost the draws already in a chunk."""

    def set_sync(self, key: str, value: Any) -> None:
        write_durably(self.root / key, value.to_bytes())

    async def set(self, key: str, value: Any) -> None:
        await asyncio.to_thread(self.set_sync, key, value)


class Tree:
    """The groups of a trace under `path`. `folders[group]` has the results of `folder_names`."""

    def __init__(self, path: Path, folders: Mapping[str, Mapping[str, str]]) -> None:
        self.path, self._folders = path, folders
        self._store = _DurableStore(path)

    def key(self, group: str, name: str) -> str:
        """The path of a variable's folder within the tree."""
        return f"{group}/{self._folders.get(group, {}).get(name, name)}"

    def array(self, group: str, name: str) -> Any:
        """A variable as a Zarr array, whose writes are on the disk when they return."""
        return zarr.open_array(self._store, path=self.key(group, name), mode="r+", zarr_format=2)

    def dataset(self, group: str) -> xarray.Dataset:
        """A group under the trace's names. Nothing is read but on demand, not even labels."""
        stored = xarray.open_dataset(
            self.path,
            engine="zarr",
            group=group,
            zarr_format=2,
            consolidated=False,
            create_default_indexes=False,
            cache=False,
        )
        return stored.rename({v: k for k, v in self._folders.get(group, {}).items()})

    def chunk_files(self, group: str, name: str, chain: int) -> dict[int, Path]:
        """The files that hold draws of one chain, by their position along the draw axis."""
        folder = self.path / self.key(group, name)
        found = (re.fullmatch(rf"{chain}\.(\d+)(\.0)*", file.name) for file in folder.iterdir())
        return {int(match[1]): folder / match[0] for match in found if match}

    def lay_out(self, layout: Datasets, length: int) -> None:
        """Write the groups of a trace without draws, and make room for `length` of them."""
        zarr.open_group(self.path, mode="a", zarr_format=2)
        for group, original in layout.items():
            dataset = with_plain_labels(original).rename(self._folders.get(group, {}))
            encoding: Any = {name: {"compressors": [_COMPRESSOR]} for name in dataset.variables}
            drawn = [] if group in DATA_GROUPS else list(dataset.data_vars)
            for name in drawn:
                encoding[name]["chunks"] = _chunks(dataset[name], length)
            if drawn:
                encoding["draw"]["chunks"] = (min(length, _CHUNK_BYTES),)
            dataset.to_zarr(
                self.path, group=group, zarr_format=2, consolidated=False, encoding=encoding
            )
            if drawn:
                for name in original.data_vars:
                    array = self.array(group, str(name))
                    array.resize((array.shape[0], length, *array.shape[2:]))
                labels = self.array(group, "draw")
                labels.resize(length)
                labels[:] = np.arange(length)
            for entry in [*(self.path / group).rglob("*"), self.path / group]:
                flush(entry)
        flush(self.path / ".zgroup")
        flush(self.path)

    def set_attribute(self, group: str, name: str, value: Any) -> None:
        """Set an attribute of `group`, or of the root if that is empty, unless it is set."""
        file = self.path / group / ".zattrs"
        attributes = json.loads(file.read_bytes()) if file.exists() else {}
        if attributes.get(name) != value:
            write_durably(file, json.dumps(attributes | {name: value}, indent=2).encode())

    def consolidate(self, groups: Iterable[str]) -> None:
        """Bring up to date the copy of all metadata that xarray reads first.

        `zarr.consolidate_metadata` would warn of the checkpoints, and fail on a `lost+found`.
        """
        files = [self.path / ".zgroup", self.path / ".zattrs"]
        files += [file for group in groups for file in (self.path / group).rglob(".z*")]
        metadata = {
            file.relative_to(self.path).as_posix(): json.loads(file.read_bytes()) for file in files
        }
        copy = {"metadata": metadata, "zarr_consolidated_format": 1}
        contents, file = json.dumps(copy, sort_keys=True).encode(), self.path / ".zmetadata"
        if not file.exists() or file.read_bytes() != contents:
            write_durably(file, contents)


def _chunks(variable: xarray.DataArray, length: int) -> tuple[int, ...]:
    """The shape of a variable's chunks: consecutive whole draws of one chain."""
    shape = [max(1, extent) for extent in variable.shape[2:]]
    draws = _CHUNK_BYTES // (variable.dtype.itemsize * math.prod(shape))
    return (1, max(1, min(draws, length, _CHUNK_DRAWS)), *shape)
