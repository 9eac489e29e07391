"""A run on disk: a Zarr tree that xarray opens, and a checkpoint for each chain.

A checkpoint is replaced atomically, after the draws that it counts are written. A process killed
in between loses that one segment, and the resumed chain writes the same draws over it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xarray

from tensorlib import cache
from tensorlib.errors import BackendUnavailableError
from tensorlib.sampling.chain import Chain, Job, Segment
from tensorlib.sampling.draws import Draws
from tensorlib.sampling.identity import is_same_model
from tensorlib.sampling.kernel import State
from tensorlib.sampling.lock import locked
from tensorlib.sampling.metric import Metric
from tensorlib.sampling.stepsize import StepSize
from tensorlib.sampling.trace import DATA_GROUPS, trace_name

try:
    import zarr
except ImportError as error:
    raise BackendUnavailableError(
        "sample: `store=` needs Zarr; install it with `pip install zarr`."
    ) from error

__all__ = ["StoredDraws"]

FORMAT_VERSION = 1
_MANIFEST = "tensorlib_store"
_CHUNK_BYTES = 2**20
_CHUNK_DRAWS = 4096


class StoredDraws(Draws):
    """Opens the store at `path` to resume it, or creates it with the chains that `start` gives.

    `keys` are the chains' random keys, or None where the user gave no seed and any will do. No
    other run can open the store until `held` is closed.
    """

    segment_seconds = 0.5

    def __init__(
        self,
        job: Job,
        path: Path,
        keys: list[int] | None,
        start: Callable[[], list[Chain]],
        held: contextlib.ExitStack,
    ) -> None:
        self._path = path
        manifest: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "digest": job.density.digest(),
            "library": cache.library_digest(),
            "settings": dataclasses.asdict(job.settings),
        }
        if not _is_taken(path):
            super().__init__(job, start())
            self._create(manifest)
        held.enter_context(locked(path, self._refusal("is in use by another run")))
        found = self._read_manifest(manifest["settings"])
        chains = [_load(path, index) for index in range(job.settings.chains)]
        # The digest is the stricter test, but only the code that made one is bound to match it.
        is_same = found["digest"] == manifest["digest"]
        if not is_same and found.get("library") != manifest["library"]:
            is_same = is_same_model(job, chains, self._open())
        if not is_same:
            raise self._refusal("belongs to another model or other data")
        super().__init__(job, chains)
        if keys not in (None, [chain.state.key for chain in self.chains]):
            raise self._refusal("was sampled with another seed")
        root = zarr.open_group(path, mode="r+", zarr_format=2)
        self.arrays = {
            group: {name: root[f"{group}/{trace_name(name)}"] for name in arrays}
            for group, arrays in self._example.items()
        }

    def add(self, segment: Segment) -> None:
        """Write a segment's draws, and then the checkpoint that vouches for them."""
        super().add(segment)
        _save(self._path, segment.chain)

    def datasets(self, chains: list[int], length: int) -> dict[str, xarray.Dataset]:
        """Each group of the trace, cut to `length` draws of `chains` and read only on demand."""
        groups = self._open()
        for group, arrays in self.arrays.items():  # Zarr forgets the order of the variables.
            groups[group] = groups[group][[trace_name(name) for name in arrays]]
        cut = {"chain": chains, "draw": slice(length)}
        return {group: each.isel(cut, missing_dims="ignore") for group, each in groups.items()}

    def _open(self) -> dict[str, xarray.Dataset]:
        groups = xarray.open_groups(self._path, engine="zarr", chunks=None)
        return {group.lstrip("/"): dataset for group, dataset in groups.items() if group != "/"}

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"sample: the store {str(self._path)!r} {reason}. It is unchanged; choose another path."
        )

    def _read_manifest(self, settings: dict[str, Any]) -> dict[str, Any]:
        try:
            found: Any = zarr.open_group(self._path, mode="r", zarr_format=2).attrs[_MANIFEST]
        except (OSError, KeyError, ValueError):
            raise self._refusal("exists and is not one that tensorlib wrote") from None
        if found["format_version"] != FORMAT_VERSION:
            raise self._refusal(
                f"has format version {found['format_version']}, "
                f"and this tensorlib reads version {FORMAT_VERSION}"
            )
        for name, value in settings.items():
            if found["settings"][name] != value:
                raise self._refusal(f"was begun with {name}={found['settings'][name]}, not {value}")
        return found

    def _create(self, manifest: dict[str, Any]) -> None:
        """Build the store beside its place and move it there whole."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if self._total_bytes() > (free := shutil.disk_usage(self._path.parent).free):
            raise OSError(
                f"sample: the trace needs {self._total_bytes() / 2**30:.3g} GiB and the disk of "
                f"{str(self._path)!r} has {free / 2**30:.3g} GiB free. Choose another disk, or "
                "keep less with `var_names=` or `thin=`."
            )
        with tempfile.TemporaryDirectory(dir=self._path.parent, prefix=".tensorlib-") as scratch:
            draft = Path(scratch, "store")
            self._lay_out(draft, manifest)
            for chain in self.chains:
                _save(draft, chain)
            try:
                draft.replace(self._path)
            except OSError:
                if not _is_taken(self._path):  # Otherwise another run has just put its own there.
                    raise

    def _lay_out(self, path: Path, manifest: dict[str, Any]) -> None:
        """Let xarray write the labels and arrays without draws, then give the arrays their size."""
        count, length = self._extent
        empty = {
            group: {k: np.empty((count, 0, *v.shape[1:]), v.dtype) for k, v in arrays.items()}
            for group, arrays in self._example.items()
        }
        root = zarr.open_group(path, mode="w", zarr_format=2, attributes={_MANIFEST: manifest})
        for group, dataset in self.job.label(empty, list(range(count))).items():
            for name in map(str, dataset.variables):
                if name.startswith(".") or "\\" in name or "\0" in name:
                    raise ValueError(
                        f"sample: {name!r} cannot name a folder in a store; rename it."
                    )
            drawn = [] if group in DATA_GROUPS else list(map(str, dataset.data_vars))
            encoding = {name: {"chunks": _chunks(dataset[name], length)} for name in drawn}
            if drawn:
                encoding["draw"] = {"chunks": (min(length, _CHUNK_BYTES),)}
            dataset.to_zarr(path, group=group, zarr_format=2, consolidated=False, encoding=encoding)
            for name in drawn:
                array: Any = root[f"{group}/{name}"]
                array.resize((count, length, *array.shape[2:]))
            if drawn:
                labels: Any = root[f"{group}/draw"]
                labels.resize(length)
                labels[:] = np.arange(length)
        zarr.consolidate_metadata(path, zarr_format=2)


def _is_taken(path: Path) -> bool:
    return path.is_file() or (path.exists() and any(path.iterdir()))


def _chunks(variable: xarray.DataArray, length: int) -> tuple[int, ...]:
    """Small enough to be rewritten after every segment."""
    shape = [max(1, extent) for extent in variable.shape[2:]]
    draws = _CHUNK_BYTES // (variable.dtype.itemsize * int(np.prod(shape)))
    return (1, int(np.clip(draws, 1, min(length, _CHUNK_DRAWS))), *shape)


def _save(store: Path, chain: Chain) -> None:
    fields = vars(chain) | vars(chain.state) | chain.state.metric._asdict()
    del fields["state"], fields["metric"]
    draft = store / f"chain-{chain.state.chain}.{uuid.uuid4().hex}.npz"
    try:
        np.savez(draft, **fields)
        os.replace(draft, store / f"chain-{chain.state.chain}.npz")
    finally:
        draft.unlink(missing_ok=True)


def _load(store: Path, index: int) -> Chain:
    with np.load(store / f"chain-{index}.npz") as file:
        fields = {name: value if value.ndim else value.item() for name, value in file.items()}
    fields["metric"] = Metric(*(fields[name] for name in Metric._fields))
    fields["step"] = StepSize(*fields["step"].tolist())
    fields["state"] = State(*(fields[field.name] for field in dataclasses.fields(State)))
    return Chain(*(fields[field.name] for field in dataclasses.fields(Chain)))
