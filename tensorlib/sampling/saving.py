"""Saving a trace whose labels no file can hold as they are, such as periods or a MultiIndex."""

from __future__ import annotations

from typing import Any

import xarray

from tensorlib.sampling.trace import arviz_reads_trees, with_plain_labels

if arviz_reads_trees():
    Trace: Any = xarray.DataTree
else:
    import arviz

    Trace = arviz.InferenceData

__all__ = ["LabelledTrace", "Trace"]


class LabelledTrace(Trace):
    """A trace that keeps the model's own labels, and writes their plain form to files."""

    __slots__ = ()

    def to_netcdf(self, *args: Any, **kwargs: Any) -> Any:
        """Write a netCDF file, with the labels as numbers, strings or times in UTC."""
        return self._with_plain_labels().to_netcdf(*args, **kwargs)

    def to_zarr(self, *args: Any, **kwargs: Any) -> Any:
        """Write a Zarr tree, with the labels as numbers, strings or times in UTC."""
        return self._with_plain_labels().to_zarr(*args, **kwargs)

    def _with_plain_labels(self) -> Any:
        if arviz_reads_trees():
            nodes = {path: node.to_dataset(inherit=False) for path, node in self.subtree_with_keys}
            plain = {path: with_plain_labels(dataset) for path, dataset in nodes.items()}
            return Trace.from_dict(plain, name=self.name)
        trace = Trace(attrs=self.attrs)
        for group in self.groups():
            trace[group] = with_plain_labels(self[group])
        return trace
