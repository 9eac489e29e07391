"""Saving a trace whose labels no file can hold as they are, such as periods or a MultiIndex."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Hashable
from typing import Any

import xarray

from tensorlib import pickling
from tensorlib.model.labels import plain_labels
from tensorlib.pickling.names import register

# This asks the package's metadata, since importing ArviZ takes longer than most fits.
IS_TREE = not importlib.metadata.version("arviz").startswith("0.")

if IS_TREE:
    Trace: Any = xarray.DataTree
else:
    import arviz

    Trace = arviz.InferenceData

__all__ = ["IS_TREE", "LabelledTrace", "Trace", "with_plain_labels"]


def with_plain_labels(dataset: xarray.Dataset) -> xarray.Dataset:
    """`dataset` with labels that a file can hold. Times keep their zone's name as an attribute."""
    coords: dict[Hashable, Any] = {}
    for name, coord in dataset.coords.items():
        labels = coord.to_index() if coord.ndim == 1 else coord.values.ravel()
        zone = getattr(labels, "tz", None)
        attrs = {**coord.attrs, "time_zone": str(zone)} if zone else coord.attrs
        coords[name] = (coord.dims, plain_labels(labels).reshape(coord.shape), attrs)
    variables = {name: dataset.variables[name] for name in dataset.data_vars}
    return xarray.Dataset(variables, coords, dataset.attrs)


class LabelledTrace(Trace):
    """A trace that keeps the model's own labels, and writes their plain form to files."""

    __slots__ = ()

    def __reduce_ex__(self, protocol: Any) -> Any:
        """The state is that of the base class, and the class goes by its stable name."""
        _, _, *state = super().__reduce_ex__(2)
        return pickling.new, (pickling.FORMAT, "trace.LabelledTrace"), *state

    def to_netcdf(self, *args: Any, **kwargs: Any) -> Any:
        """Write a netCDF file, with the labels as numbers, strings or times in UTC."""
        return self._with_plain_labels().to_netcdf(*args, **kwargs)

    def to_zarr(self, *args: Any, **kwargs: Any) -> Any:
        """Write a Zarr tree, with the labels as numbers, strings or times in UTC."""
        return self._with_plain_labels().to_zarr(*args, **kwargs)

    def _with_plain_labels(self) -> Any:
        if IS_TREE:
            nodes = {path: node.to_dataset(inherit=False) for path, node in self.subtree_with_keys}
            plain = {path: with_plain_labels(dataset) for path, dataset in nodes.items()}
            return Trace.from_dict(plain, name=self.name)
        trace = Trace(attrs=self.attrs)
        for group in self.groups():
            trace[group] = with_plain_labels(self[group])
        return trace


register("trace.LabelledTrace", LabelledTrace)
