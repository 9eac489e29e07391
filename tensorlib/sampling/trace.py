"""Arrays of draws as the labelled trace that the installed ArviZ reads."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorlib.version import __version__

if TYPE_CHECKING:
    import xarray

__all__ = ["as_trace", "build_dataset", "build_trace", "prepare", "trace_name"]

Dims = Mapping[str, Sequence[str | None]]
DATA_GROUPS = ("observed_data", "constant_data")


def build_trace(
    groups: Mapping[str, Mapping[str, np.ndarray]],
    dims: Dims,
    coords: Mapping[str, Any],
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """Label the arrays of each group and gather the groups that are not empty in a trace.

    Outside `observed_data` and `constant_data`, arrays lead with a chain and a draw axis, which
    `dims` leaves out and `coords` may label.
    """
    return as_trace(
        {
            group: build_dataset(group, arrays, dims, coords, attrs)
            for group, arrays in groups.items()
            if arrays
        }
    )


def build_dataset(
    group: str,
    arrays: Mapping[str, np.ndarray],
    dims: Dims,
    coords: Mapping[str, Any],
    attrs: Mapping[str, Any] | None = None,
) -> xarray.Dataset:
    """One group of a trace. Axes without a name or labels get ArviZ's defaults."""
    import xarray

    leading = () if group in DATA_GROUPS else ("chain", "draw")
    variables, labels = {}, {}
    for name, array in arrays.items():
        # A model's variable may share its name with one of the sampler's statistics.
        named = {} if group == "sample_stats" else dict(enumerate(dims.get(name) or ()))
        own = (named.get(i) or f"{name}_dim_{i}" for i in range(np.ndim(array) - len(leading)))
        axes = (*leading, *own)
        variables[trace_name(name)] = ([trace_name(axis) for axis in axes], array)
        for axis, length in zip(axes, np.shape(array), strict=True):
            given = coords.get(axis)
            if axis not in arrays:
                labels[trace_name(axis)] = np.arange(length) if given is None else _index(given)
    library = {"inference_library": "tensorlib", "inference_library_version": __version__}
    return xarray.Dataset(variables, labels, {**library, **(attrs or {})})


def as_trace(datasets: Mapping[str, xarray.Dataset]) -> Any:
    """An `xarray.DataTree` for ArviZ 1, or an `InferenceData` for ArviZ 0.x, which rejects one."""
    if _arviz_reads_trees():
        import xarray

        return xarray.DataTree.from_dict(dict(datasets))
    import arviz

    trace = arviz.InferenceData()
    for group, dataset in datasets.items():
        trace[group] = dataset
    return trace


def trace_name(name: str) -> str:
    """What a trace calls a variable or dim: in xarray's trees and files a slash starts a group."""
    return name.replace("/", "\N{DIVISION SLASH}")


def prepare() -> None:
    """Import what building a trace needs, which takes a second or more."""
    importlib.import_module("xarray" if _arviz_reads_trees() else "arviz")


def _index(labels: Any) -> Any:
    """To xarray a tuple means (dims, values), never labels."""
    return list(labels) if isinstance(labels, tuple) else labels


@functools.cache
def _arviz_reads_trees() -> bool:
    """Asks the package's metadata, since importing ArviZ takes longer than most fits."""
    import importlib.metadata

    return not importlib.metadata.version("arviz").startswith("0.")
