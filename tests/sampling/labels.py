"""Kinds of label, and the checks that each must pass in a native or a PyMC model."""

import datetime
import decimal

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr

import tensorlib as tl

LEVELS = np.array([0.0, 100.0, 200.0])
SHOPS = ["north", "east", "south"]
_TOKYO = pd.date_range("2031-03-01", periods=3, tz="Asia/Tokyo")
_MONTHS = pd.period_range("2031-03", periods=3, freq="M")

LABELS = {
    "named": pd.Index(SHOPS, name="shop"),
    "series": pd.Series(SHOPS, index=[5, 6, 7], name="level"),
    "categorical": pd.CategoricalIndex(SHOPS),
    "nullable": pd.Index([7, 8, 9], dtype="Int64"),
    "nullable_with_gap": pd.Index([7, None, 9], dtype="Int64"),
    "strings_with_gap": pd.Index(["a", "b", None]),
    "date": [datetime.date(2031, 3, day) for day in (1, 2, 3)],
    "ancient": [datetime.date(1500, 1, day) for day in (1, 2, 3)],
    "time_zone": _TOKYO,
    "durations": pd.to_timedelta([1, 2, 3], unit="D"),
    "period": _MONTHS,
    "interval": pd.interval_range(0, 3),
    "bins": pd.cut(pd.Series([0.5, 1.5, 2.5]), [0, 1, 2, 3]),
    "decimal": [decimal.Decimal(text) for text in ("0.1", "0.2", "0.3")],
    "tuples": [("a", 1), ("a", 2), ("b", 1)],
    "multi_index": pd.MultiIndex.from_arrays([["a", "a", "b"], [1, 2, 1]], names=["u", "v"]),
    "rich_levels": pd.MultiIndex.from_arrays([pd.Categorical(SHOPS), _TOKYO, _MONTHS]),
}


def fit(model, **options):
    return tl.sample(model, 10, 60, 1, seed=1, progressbar=False, **options)


def predicted_levels(model, trace):
    result = tl.sample_posterior_predictive(model, trace, var_names="mean", mode="FAST_COMPILE")
    return result["posterior_predictive"]["mean"].values[0, 0]


def check_labels(model, labels, folder):
    """`model` has a parameter "level" near `LEVELS` along "group", and tracks it as "mean"."""
    trace, file = fit(model), str(folder / "trace.nc")
    expected = trace["posterior"]["level"]
    assert expected.dims == ("chain", "draw", "group")
    assert abs(expected.sel(group=next(iter(labels))).mean()) < 3
    trace["posterior_predictive"] = tl.sample_posterior_predictive(
        model, trace, mode="FAST_COMPILE"
    )["posterior_predictive"]
    trace.to_netcdf(file)

    stored = fit(model, store=folder / "run")  # A new store is checked like one that is resumed.
    xr.testing.assert_identical(stored["posterior"]["level"], expected)

    for each in (trace, az.from_netcdf(file), xr.open_datatree(folder / "run", engine="zarr")):
        shuffled = each["posterior"].isel(group=[2, 0, 1])
        np.testing.assert_array_equal(predicted_levels(model, shuffled), expected[0, 0])
