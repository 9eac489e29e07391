"""The labels along a dim: how they are held, saved and compared.

People label groups with strings and numbers, but also with periods, intervals, dates in a time zone
and tuples. Files hold none of the latter, so every label has a *plain* form that they do hold.
Labels are compared in that form, which lets a trace that was saved match the model that made it.

pandas is imported on demand, because it takes longer to load than a small model takes to fit.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

__all__ = ["as_index", "axis_order", "describe_labels", "is_plain", "label_keys", "plain_labels"]

_SHOWN = 6


def as_index(labels: Any) -> Any:
    """The labels as an array or a pandas index whose dtype is that of the labels themselves.

    Categorical, nullable, Arrow and object dtypes only say how the labels were kept.
    """
    import pandas as pd

    if isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex | pd.IntervalIndex | pd.MultiIndex):
        return labels
    dtype = getattr(labels, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return np.asarray(labels)
    # Comparing with pandas's NA raises an error, so xarray could not align the labels.
    return pd.Index([None if label is pd.NA else label for label in labels], tupleize_cols=False)


def is_plain(labels: Any) -> bool:
    """Whether an array or a pandas index can be written to netCDF or Zarr and read back."""
    if labels.dtype.kind == "O":
        return all(isinstance(label, str) for label in labels)
    if not isinstance(labels.dtype, np.dtype):
        return False
    return labels.dtype.kind != "M" or _as_utc(labels) is not None


def plain_labels(labels: Any) -> np.ndarray:
    """The labels as numbers, strings, or times without a zone, which are then in UTC."""
    index = as_index(labels)
    if is_plain(index):
        return np.asarray(index)
    times = _as_utc(index)
    return np.array([_as_text(label) for label in index], str) if times is None else times


def label_keys(labels: Any) -> list[Hashable]:
    """A key for each label, which is the same whatever container, dtype or file it came in."""
    plain = plain_labels(labels)
    if plain.dtype.kind in "mM":
        return plain.astype(f"{plain.dtype.kind}8[ns]").astype(str).tolist()
    return ["" if label != label else label for label in plain.tolist()]  # NaN equals nothing.


def describe_labels(labels: Any) -> str:
    """The first few labels, for a message."""
    labels = list(labels)
    shown = ", ".join(_as_text(label) for label in labels[:_SHOWN])
    return f"[{shown}{', ...' if len(labels) > _SHOWN else ''}]"


def axis_order(axes: Sequence[Hashable], dims: Sequence[Hashable]) -> list[Hashable]:
    """An array's `axes`, arranged to fit as many `dims`: by name, and the rest in their order."""
    others = iter([axis for axis in axes if axis not in dims])
    return [dim if dim in axes else next(others) for dim in dims]


def _as_utc(labels: Any) -> np.ndarray | None:
    """None unless these are dates or times in the years 1678 to 2261, which xarray can decode."""
    import pandas as pd

    if pd.api.types.infer_dtype(labels) in ("date", "datetime", "datetime64"):
        with contextlib.suppress(pd.errors.OutOfBoundsDatetime):
            return pd.to_datetime(labels, utc=True).tz_localize(None).as_unit("ns").to_numpy()
    return None


def _as_text(label: Any) -> str:
    import pandas as pd

    if isinstance(label, tuple):
        return f"({', '.join(map(_as_text, label))})"
    return "" if pd.isna(label) is True else str(label)
