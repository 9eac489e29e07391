"""A run on disk: a Zarr tree that xarray opens, and a checkpoint for each chain.

A checkpoint is replaced only when the draws that it counts are on the disk, and it holds their
checksums. A crash in between loses that one segment, which the resumed chain draws again.
`docs/stores.md` describes the format.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import shutil
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray

from tensorlib import cache
from tensorlib.errors import BackendUnavailableError
from tensorlib.model.digest import digest as model_digest
from tensorlib.sampling import checkpoint, format1, identity
from tensorlib.sampling.chain import ChainState
from tensorlib.sampling.diagnostics import SamplingWarning
from tensorlib.sampling.draws import Draws
from tensorlib.sampling.durable import DRAFTS, flush
from tensorlib.sampling.identity import SavedChain
from tensorlib.sampling.kernel import Kernel
from tensorlib.sampling.on_demand import read_in_blocks
from tensorlib.sampling.segment import Segment
from tensorlib.sampling.trace import trace_name
from tensorlib.system import LOCK_FILE, locked

try:
    from tensorlib.sampling.damage import (
        DamageError,
        checked_group,
        checksum,
        reading,
        stored_checksum,
    )
    from tensorlib.sampling.tree import Tree, folder_names
except ImportError as error:
    raise BackendUnavailableError(
        "sample: `store=` needs Zarr; install it with `pip install zarr`."
    ) from error

__all__ = ["StoredDraws", "was_reparameterized"]

FORMAT_VERSION = 2
_MANIFEST = "tensorlib_store"
# Present while a store is being laid out, so that one left half made can be told from other files.
_UNFINISHED = ".tensorlib-unfinished"
# What a new volume, or a folder that its owner calls empty, may hold.
_BYSTANDERS = {"lost+found", ".DS_Store", "desktop.ini", "Thumbs.db", ".gitkeep", LOCK_FILE}
_OTHER_MODEL = "belongs to another model or other data"
# In seconds: a shorter segment would mostly wait for the disk, and a crash loses one segment.
_SHORTEST_SEGMENT, _LONGEST_SEGMENT = 0.5, 10.0


class _Written(NamedTuple):
    """How many draws of a chain the tree holds, and their checksum for each "group/name"."""

    draws: int
    checksums: dict[str, int]


def was_reparameterized(path: Path, default: bool) -> bool:
    """Whether the run in the store at `path` is reparameterised, or `default` if it holds none."""
    manifest = None if _is_vacant(path) else _find_manifest(path)
    return default if manifest is None else bool(manifest.get("reparameterized", False))


class StoredDraws(Draws):
    """Draws in the store at `path`, which is resumed, or created with chains from `start`.

    `keys` are the chains' random keys for the user's `seed`; if that is None, any keys will do.
    `start(index, key)` starts a chain. No other run can open the store until `held` is closed.
    """

    segment_seconds = _SHORTEST_SEGMENT

    def __init__(
        self,
        kernel: Kernel,
        path: Path,
        seed: Any,
        keys: list[int],
        start: Callable[[int, int], ChainState],
        held: contextlib.ExitStack,
    ) -> None:
        self.kernel, self.settings, self._path, self._seconds = kernel, kernel.settings, path, 0.0
        digest = model_digest(kernel.target.joint)
        if is_new := _is_vacant(path):
            self._take_up([start(index, key) for index, key in enumerate(keys)])
            self._make_folder()
        held.enter_context(locked(path, self._refusal("is in use by another run")))
        if is_new and _is_vacant(path):  # Another run may have been quicker.
            self._create(digest)
        self._resume(digest, seed, keys, start)
        self._began = time.perf_counter() - self._seconds
        held.callback(self._update_metadata)

    def add(self, segment: Segment) -> None:
        """Write a segment's draws, and then the checkpoint that vouches for them."""
        began, cursor = time.perf_counter(), segment.chain.cursor
        super().add(segment)
        written, count = self._written[cursor.chain], self.settings.kept(cursor.iteration)
        if written.draws < count:  # Otherwise it is in warm-up, or the segment was added before.
            checksums = {
                f"{group}/{name}": checksum(values, written.checksums[f"{group}/{name}"])
                for group, arrays in segment.groups.items()
                for name, values in arrays.items()
            }
            written = self._written[cursor.chain] = _Written(count, checksums)
        self._seconds = time.perf_counter() - self._began
        self._save(segment.chain, written.checksums)
        # On a slow disk, segments grow until writing them takes a fifth of the time.
        seconds = 4 * len(self.chains) * (time.perf_counter() - began)
        self.segment_seconds = min(max(seconds, _SHORTEST_SEGMENT), _LONGEST_SEGMENT)

    def datasets(self, chains: list[int], length: int) -> dict[str, xarray.Dataset]:
        """Each group of the trace, cut to `length` draws of `chains` and read only on demand.

        Labels and data are the model's own, of which the tree holds a plain copy.
        """
        datasets = {}
        for group, layout in self._layout.items():
            stored = self._stored[group]
            dataset = datasets[group] = layout.assign_attrs(stored.attrs)
            if group in self.arrays:
                draws = {name: stored.variables[name] for name in layout.data_vars}
                dataset = dataset.drop_dims("draw").assign(draws)
                dataset = dataset.assign_coords(draw=np.arange(self._extent[1]))
                dataset.attrs["sampling_time"] = self._seconds
                datasets[group] = read_in_blocks(dataset.isel(chain=chains, draw=slice(length)))
        return datasets

    def _take_up(self, chains: list[ChainState]) -> None:
        """Go on from these chains, and label a trace of theirs that has no draws."""
        super().__init__(self.kernel, chains)
        empty = {
            group: {k: np.empty((len(chains), 0, *v.shape[1:]), v.dtype) for k, v in arrays.items()}
            for group, arrays in self._example.items()
        }
        self._layout = self._label(empty, list(range(len(chains))))

    def _variables(self) -> list[tuple[str, str]]:
        """The group and the name of everything that is drawn."""
        return [(group, name) for group, arrays in self._example.items() for name in arrays]

    def _refusal(self, reason: str, remedy: str = "choose another path") -> ValueError:
        return ValueError(
            f"sample: the store {str(self._path)!r} {reason}. It is unchanged; {remedy}."
        )

    # Creating

    def _make_folder(self) -> None:
        existing = next(folder for folder in (self._path, *self._path.parents) if folder.exists())
        if self._total_bytes() > (free := shutil.disk_usage(existing).free):
            raise OSError(
                f"sample: the trace needs {self._total_bytes() / 2**30:.3g} GiB and the disk of "
                f"{str(self._path)!r} has {free / 2**30:.3g} GiB free. Choose another disk, or "
                "keep less with `var_names=` or `thin=`."
            )
        self._path.mkdir(parents=True, exist_ok=True)
        for folder in self._path.parents:
            if folder.is_relative_to(existing):
                flush(folder)

    def _create(self, digest: str) -> None:
        """Build the store in place, since its folder may be a mount point, which cannot move."""
        (self._path / _UNFINISHED).touch()
        flush(self._path)
        for entry in self._path.iterdir():  # What an attempt that was cut short has left.
            if entry.name in self._layout or (_is_ours(entry) and entry.is_dir()):
                shutil.rmtree(entry)
            elif _is_ours(entry):
                entry.unlink()
        self._manifest: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "digest": digest,
            "library": cache.library_digest(),
            "settings": dataclasses.asdict(self.settings),
            "kernel": self.kernel.name,
            "reparameterized": self.kernel.target.is_reparameterized,
            "keys": [chain.cursor.key for chain in self.chains],
            "folders": {group: folder_names(layout) for group, layout in self._layout.items()},
        }
        tree = Tree(self._path, self._manifest["folders"])
        tree.lay_out(self._layout, self._extent[1])
        tree.set_attribute("", _MANIFEST, self._manifest)
        tree.consolidate(self._layout)
        for chain in self.chains:
            self._save(chain, {})
        (self._path / _UNFINISHED).unlink()
        flush(self._path)

    # Resuming

    def _resume(
        self, digest: str, seed: Any, keys: list[int], start: Callable[[int, int], ChainState]
    ) -> None:
        """Check the whole store, and change it only when nothing can be refused any more."""
        kernel, self._manifest = self.kernel, self._read_manifest()
        # The digest is the stricter test, but only the code that made one is bound to match it.
        is_certain = self._manifest.get("digest") == digest
        if not is_certain and self._manifest.get("library") == cache.library_digest():
            raise self._refusal(_OTHER_MODEL)
        saved, checksums = self._read_checkpoints()
        if any(each.point.size != kernel.target.joint.ndim for each in saved.values()):
            raise self._refusal(_OTHER_MODEL)
        chains, untuned = {}, []
        for index, each in saved.items():
            chains[index], is_tuned = identity.resumed(kernel, each)
            if not is_tuned and each.cursor.iteration < self.settings.iterations:
                untuned.append(index)
        is_same = (identity.has_same_density(kernel, saved[i], chains[i]) for i in saved)
        if not (is_certain or (saved and all(is_same))):
            raise self._refusal(_OTHER_MODEL)

        keys = self._own_keys(seed, keys, saved)
        lost = [index for index in range(len(keys)) if index not in saved]
        chains |= {index: start(index, keys[index]) for index in lost}
        self._take_up([chains[index] for index in sorted(chains)])
        self._open_tree()
        self._written = [self._checked_draws(i, checksums.get(i, {})) for i in sorted(chains)]
        posterior = self._stored["posterior"]
        is_same = (identity.has_same_last_draw(kernel, chains[i], posterior) for i in saved)
        if not (is_certain or all(is_same)):
            raise self._refusal(_OTHER_MODEL)

        if lost:
            self._warn(
                f"lacks {', '.join(map(_checkpoint_name, lost))}, so the chains {lost} are drawn "
                "again from their start."
            )
        if untuned:
            self._warn(
                f"was begun in other coordinates, so the chains {untuned} go on without what "
                "warm-up had learned and may mix slowly. Choose another path to begin afresh."
            )
        self._discard_uncounted_chunks()
        for draft in list(self._path.rglob(DRAFTS)):
            draft.unlink()

    def _warn(self, message: str) -> None:
        # The level is that of the caller of `sample`.
        warnings.warn(f"The store {str(self._path)!r} {message}", SamplingWarning, stacklevel=7)

    def _own_keys(self, seed: Any, keys: list[int], saved: dict[int, SavedChain]) -> list[int]:
        """The keys that the store's chains have, which must be those of `seed` if there is one."""
        own = dict(enumerate(self._manifest.get("keys", ())))
        own |= {index: each.cursor.key for index, each in saved.items()}
        if seed is None:
            return [own.get(index, key) for index, key in enumerate(keys)]
        is_format_1 = self._manifest["format_version"] == 1
        for choice in (keys, format1.keys_for(seed, len(keys)) if is_format_1 else None):
            if choice and all(choice[index] == key for index, key in own.items()):
                return choice
        raise self._refusal("was sampled with another seed")

    def _read_manifest(self) -> dict[str, Any]:
        if (found := _find_manifest(self._path)) is None:
            reason = "exists and is not one that tensorlib wrote, or has lost its file '.zattrs'"
            raise self._refusal(reason)
        version = found["format_version"]
        if version not in (1, FORMAT_VERSION):
            raise self._refusal(
                f"has format version {version}, "
                f"and this tensorlib reads versions up to {FORMAT_VERSION}"
            )
        with self._refusing_damage("is damaged"), reading(".zattrs"):
            begun = {name: found["settings"][name] for name in vars(self.settings)}
        for name, value in vars(self.settings).items():
            if begun[name] != value:
                raise self._refusal(f"was begun with {name}={begun[name]}, not {value}")
        if (name := found.get("kernel", format1.KERNEL)) != self.kernel.name:
            raise self._refusal(f"was begun with the kernel {name}, not {self.kernel.name}")
        return found

    def _read_checkpoints(self) -> tuple[dict[int, SavedChain], dict[int, dict[str, int]]]:
        """The chains that have a checkpoint, and the checksums of their draws, by number."""
        chains, checksums = {}, {}
        needs_hash = self._manifest["format_version"] > 1
        for index in range(self.settings.chains):
            if not (file := self._path / _checkpoint_name(index)).exists():
                continue
            with self._refusing_damage("is damaged", index), reading(file.name):
                arrays = checkpoint.read_checkpoint(file, self._owner(index), needs_hash)
                chains[index] = SavedChain.from_arrays(format1.upgraded(arrays))
                if chains[index].cursor.chain != index:
                    raise DamageError(f"{file.name!r} belongs to another chain")
            if "store.checksums" in arrays:
                pairs = arrays["store.variables"].tolist(), arrays["store.checksums"].tolist()
                checksums[index] = dict(zip(*pairs, strict=True))
                self._seconds = max(self._seconds, float(arrays["store.sampling_time"]))
        return chains, checksums

    def _open_tree(self) -> None:
        tree = self._tree = Tree(self._path, self._manifest.get("folders", {}))
        with self._refusing_damage(f"is damaged, or {_OTHER_MODEL}"):
            with reading(".zgroup"):
                json.loads((self._path / ".zgroup").read_bytes())
            self._stored = {
                group: checked_group(tree, group, layout, self._extent[1])
                for group, layout in self._layout.items()
            }
        self.arrays = {
            group: {name: tree.array(group, trace_name(name)) for name in arrays}
            for group, arrays in self._example.items()
        }

    def _checked_draws(self, index: int, expected: dict[str, int]) -> _Written:
        """Read all the draws that a chain's checkpoint counts, and compare their checksums."""
        count, found = self.settings.kept(self.chains[index].cursor.iteration), {}
        for group, name in self._variables():
            variable, draws = f"{group}/{name}", self._stored[group][trace_name(name)]
            # Without checksums, as in format 1, what shows is the NaN in place of a lost draw.
            is_never_nan = not expected and self._is_never_nan(group, name)
            with self._refusing_damage("is damaged", index):
                total = stored_checksum(self._tree, group, draws, index, count, is_never_nan)
                if expected.get(variable, total) != total:
                    key = self._tree.key(group, trace_name(name))
                    raise DamageError(
                        f"a chunk of {key!r} is missing, stale or altered, so the draws of "
                        f"{name!r} in chain {index} are not those that were made"
                    )
                if not expected:
                    self._check_chunks_exist(group, name, index, count)
            found[variable] = total
        return _Written(count, found)

    def _is_never_nan(self, group: str, name: str) -> bool:
        if group == "posterior":
            return name in self.kernel.target.joint.parameters
        return group == "log_likelihood" or name in format1.NEVER_NAN

    def _check_chunks_exist(self, group: str, name: str, index: int, count: int) -> None:
        """Zarr writes no chunk that is all NaN, or all zero for integers and flags."""
        example = self._example[group][name]
        if example.dtype.kind == "f":
            has_values = not np.isnan(example).all()
        else:
            has_values = group == "sample_stats" and name in format1.NEVER_ZERO
        files = self._tree.chunk_files(group, trace_name(name), index)
        if has_values and set(range(self._chunks_for(group, name, count))) - files.keys():
            key = self._tree.key(group, trace_name(name))
            raise DamageError(f"a chunk of {key!r} is missing from chain {index}")

    def _chunks_for(self, group: str, name: str, count: int) -> int:
        return math.ceil(count / self.arrays[group][name].chunks[1])

    def _discard_uncounted_chunks(self) -> None:
        """They may be damaged too, and Zarr reads a chunk in order to write a part of it."""
        for index, written in enumerate(self._written):
            for group, name in self._variables():
                files = self._tree.chunk_files(group, trace_name(name), index)
                for position, file in files.items():
                    if position >= self._chunks_for(group, name, written.draws):
                        file.unlink()

    @contextlib.contextmanager
    def _refusing_damage(self, reason: str, chain: int | None = None) -> Iterator[None]:
        try:
            yield
        except DamageError as damage:
            remedy = "restore it from a copy, or " + (
                "choose another path"
                if chain is None
                else f"delete {_checkpoint_name(chain)} to have chain {chain} drawn again"
            )
            raise self._refusal(f"{reason}: {damage}", remedy) from None

    # Writing

    def _owner(self, index: int) -> str:
        return json.dumps([index, self._manifest], sort_keys=True)

    def _save(self, chain: ChainState, checksums: dict[str, int]) -> None:
        arrays = {
            **identity.chain_to_arrays(self.kernel.target, chain),
            "store.variables": np.array(list(checksums), str),
            "store.checksums": np.array(list(checksums.values()), np.uint32),
            "store.sampling_time": np.array(self._seconds),
        }
        index = chain.cursor.chain
        checkpoint.write_checkpoint(
            self._path / _checkpoint_name(index), arrays, self._owner(index)
        )

    def _update_metadata(self) -> None:
        if self._seconds:  # A finished store of format 1 has no time, and is left as it is.
            for group in self.arrays:
                self._tree.set_attribute(group, "sampling_time", self._seconds)
            self._tree.consolidate(self._layout)


def _find_manifest(path: Path) -> dict[str, Any] | None:
    try:
        found = json.loads((path / ".zattrs").read_bytes())[_MANIFEST]
    except (OSError, KeyError, TypeError, ValueError):
        return None
    return found if isinstance(found, dict) and "format_version" in found else None


def _checkpoint_name(index: int) -> str:
    return f"chain-{index}.npz"


def _is_ours(entry: Path) -> bool:
    if entry.name in _BYSTANDERS:
        return False
    is_metadata = entry.name in (".zattrs", ".zgroup", ".zmetadata")
    return is_metadata or entry.match("chain-*.npz") or (entry / ".zgroup").exists()


def _is_vacant(path: Path) -> bool:
    if not path.is_dir():
        return not path.exists()
    names = {entry.name for entry in path.iterdir()}
    return _UNFINISHED in names or names <= _BYSTANDERS
