"""Arrays of draws as the labelled trace that the installed ArviZ reads."""

from __future__ import annotations

import datetime
import importlib
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorlib.model.labels import as_index, is_plain
from tensorlib.version import __version__

if TYPE_CHECKING:
    import xarray

__all__ = [
    "as_trace",
    "axis_names",
    "build_dataset",
    "build_trace",
    "prepare",
    "trace_name",
]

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
    variables = {}
    lengths: dict[str, int] = {}
    for name, array in arrays.items():
        # A model's variable may share its name with one of the sampler's statistics.
        named = () if group == "sample_stats" else dims.get(name) or ()
        axes = (*leading, *axis_names(name, named, np.ndim(array) - len(leading)))
        variables[trace_name(name)] = ([trace_name(axis) for axis in axes], array)
        lengths |= dict(zip(axes, np.shape(array), strict=True))
    # Data with the name of a dim become its labels, but draws cannot.
    _check_names([*arrays, *(axis for axis in lengths if leading or axis not in arrays)])

    # Updating `Coordinates` one axis at a time would take cubic time in their number.
    labels, indexes = dict[Hashable, Any](), dict[Hashable, Any]()
    taken = {trace_name(name) for name in (*arrays, *lengths)}
    for axis, length in lengths.items():
        if axis not in arrays:
            given = np.arange(length) if coords.get(axis) is None else coords[axis]
            found = _coordinates(trace_name(axis), given, {*taken, *labels})
            labels.update(found.variables)
            indexes.update(found.xindexes)
    about = {
        "created_at": datetime.datetime.now(datetime.UTC).isoformat(),
        "inference_library": "tensorlib",
        "inference_library_version": __version__,
    }
    return xarray.Dataset(
        variables, xarray.Coordinates(labels, indexes), {**about, **(attrs or {})}
    )


def axis_names(name: str, dims: Sequence[str | None], ndim: int) -> list[str]:
    """The names of a variable's first `ndim` axes: its `dims`, or else ArviZ's defaults."""
    named = dict(enumerate(dims))
    return [named.get(axis) or f"{name}_dim_{axis}" for axis in range(ndim)]


def _check_names(names: Sequence[str]) -> None:
    seen: set[str] = set()
    for name in names:
        if trace_name(name) in seen:
            raise ValueError(
                f"{name!r} would name two variables or axes of the trace: rename the variable."
            )
        seen.add(trace_name(name))


def _coordinates(dim: str, labels: Any, taken: Collection[Hashable]) -> xarray.Coordinates:
    """The labels of `dim`, whatever name their pandas index has.

    Each level of a MultiIndex is a coordinate too, with `dim` in front of a name that is `taken`.
    """
    import pandas as pd
    import xarray

    index = as_index(labels)
    if not isinstance(index, pd.MultiIndex):
        return xarray.Coordinates({dim: (dim, index)})
    names: list[str] = []
    for position, level in enumerate(index.names):
        name = f"{dim}_level_{position}" if level is None else trace_name(str(level))
        while name in taken or name in names:
            name = f"{dim}_{name}"
        names.append(name)
    levels = [as_index(level) for level in index.levels]
    return xarray.Coordinates.from_pandas_multiindex(index.set_levels(levels).set_names(names), dim)


def as_trace(datasets: Mapping[str, xarray.Dataset]) -> Any:
    """An `xarray.DataTree` for ArviZ 1, or an `InferenceData` for ArviZ 0.x, which rejects one."""
    from tensorlib.sampling.saving import IS_TREE, LabelledTrace, Trace

    indexes = [index for dataset in datasets.values() for index in dataset.indexes.values()]
    kind = Trace if all(map(is_plain, indexes)) else LabelledTrace
    if IS_TREE:
        return kind.from_dict(dict(datasets))
    trace = kind()
    for group, dataset in datasets.items():
        trace[group] = dataset
    return trace


def trace_name(name: str) -> str:
    """What a trace calls a variable or dim: in xarray's trees and files a slash starts a group."""
    return name.replace("/", "\N{DIVISION SLASH}")


def prepare() -> None:
    """Import what building a trace needs, which takes a second or more."""
    importlib.import_module("tensorlib.sampling.saving")
