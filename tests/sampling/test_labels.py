"""Every kind of label works in memory, in a saved trace, in a store and in prediction."""

import datetime
import pickle

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tensorlib as tl
from tensorlib import distributions as dist
from tensorlib.sampling import SamplingWarning
from tensorlib.sampling.trace import build_trace
from tests.sampling.labels import LABELS, LEVELS, SHOPS, check_labels, fit, predicted_levels

pytestmark = pytest.mark.filterwarnings("ignore:.*(diverged|R-hat|tree depth)")


def three_groups(labels):
    m = tl.Model(coords=None if labels is None else {"group": labels})
    level = m.param("level", dist.Normal(LEVELS, 1), dims="group")
    m.observe("y", dist.Normal(m.track("mean", level * 1, dims="group"), 1), LEVELS, dims="group")
    return m


def exact_draws(labels):
    coords = {} if labels is None else {"group": labels}
    return build_trace({"posterior": {"level": LEVELS[None, None]}}, {"level": ["group"]}, coords)


@pytest.mark.parametrize("kind", LABELS)
def test_labels_of_any_kind(kind, tmp_path):
    check_labels(three_groups(LABELS[kind]), LABELS[kind], tmp_path)


@pytest.mark.parametrize("kind", ["categorical", "time_zone", "date"])
def test_polars_columns_as_labels(kind):
    pl = pytest.importorskip("polars")
    column = pl.Series(list(LABELS[kind]), dtype=pl.Categorical if kind == "categorical" else None)
    model, fitted = three_groups(column.reverse()), exact_draws(LABELS[kind])
    assert list(predicted_levels(model, fitted)) == [200, 100, 0]
    assert kind != "time_zone" or model.coords["group"][2].hour == 0


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("categorical", SHOPS),
        ("nullable", [7, 8, 9]),
        ("strings_with_gap", ["a", "b", ""]),
        ("period", ["2031-03", "2031-04", "2031-05"]),
        ("interval", ["(0, 1]", "(1, 2]", "(2, 3]"]),
        ("multi_index", ["(a, 1)", "(a, 2)", "(b, 1)"]),
        ("date", pd.date_range("2031-03-01", periods=3)),
        ("time_zone", pd.date_range("2031-02-28 15:00", periods=3)),
        ("ancient", ["1500-01-01", "1500-01-02", "1500-01-03"]),
    ],
)
def test_what_a_file_holds(kind, expected, tmp_path):
    trace = pickle.loads(pickle.dumps(exact_draws(LABELS[kind]))).sel(draw=[0]).copy()
    trace.to_netcdf(str(tmp_path / "trace.nc"))
    saved = xr.load_dataset(tmp_path / "trace.nc", group="posterior")
    assert list(saved.indexes["group"]) == list(expected)
    assert saved["group"].attrs == ({"time_zone": "Asia/Tokyo"} if kind == "time_zone" else {})
    assert trace["posterior"]["group"].to_index()[1] == LABELS[kind][1]


def test_levels_of_a_multi_index_give_way_to_other_names(tmp_path):
    pairs = LABELS["multi_index"]
    coords = {"pair": pairs, "other": pairs.set_names([None, "v"]), "u": [5]}
    arrays = {"x": np.arange(9.0).reshape(1, 1, 3, 3, 1)}
    trace = build_trace({"posterior": arrays}, {"x": ["pair", "other", "u"]}, coords)
    x = trace["posterior"]["x"]
    assert x.sel(pair_u="a", v=2, other_level_0="b", other_v=1).item() == 5
    trace.to_netcdf(str(tmp_path / "trace.nc"))
    assert list(az.from_netcdf(str(tmp_path / "trace.nc"))["posterior"]["v"]) == [1, 2, 1]


@pytest.mark.parametrize("other", ["a/b_dim_0", "a\N{DIVISION SLASH}b"])
def test_names_that_a_trace_would_confuse_are_refused(other):
    with pytest.raises(ValueError, match="would name two"):
        build_trace({"posterior": {"a/b": np.ones((1, 0, 2)), other: np.ones((1, 0))}}, {}, {})


def test_a_trace_says_when_it_was_made():
    made = datetime.datetime.fromisoformat(exact_draws(SHOPS)["posterior"].attrs["created_at"])
    assert made.utcoffset() == datetime.timedelta(0)


@pytest.mark.parametrize(
    ("fitted", "now", "message"),
    [
        (SHOPS, ["east", "south", "west"], r"no draws of 'level' for \[west\] along 'group'"),
        (SHOPS, ["x", "y", "z"], r"for \[x, y, z\]"),
        ([0, 1, 2], [1, 2, 3], r"for \[3\]"),
        (LABELS["period"], LABELS["period"] + 1, r"for \[2031-06\]"),
        (["a", "a", "b"], ["a", "b", "a"], "'group' repeat"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*repeat labels")
def test_draws_of_other_groups_are_refused(fitted, now, message):
    for function in (tl.sample_posterior_predictive, tl.compute_log_likelihood):
        with pytest.raises(ValueError, match=message):
            function(three_groups(now), exact_draws(fitted))


def test_the_same_labels_in_another_type_match():
    tokyo = LABELS["time_zone"]
    for fitted, now in [
        (tokyo, tokyo.tz_convert("UTC")),
        (LABELS["date"], np.array(LABELS["date"], "datetime64[D]")),
        (LABELS["multi_index"], LABELS["tuples"]),
    ]:
        assert list(predicted_levels(three_groups(now[::-1]), exact_draws(fitted))) == [200, 100, 0]


def test_draws_without_labels_are_matched_by_position_with_a_warning():
    with pytest.warns(SamplingWarning, match="no labels along 'group'.*north, east") as caught:
        assert list(predicted_levels(three_groups(SHOPS), exact_draws(None))) == [0, 100, 200]
    assert caught[0].filename == predicted_levels.__code__.co_filename


def test_axes_without_names_or_labels_are_put_back_in_order():
    m = tl.Model(coords={"group": SHOPS})
    m.track("mean", m.param("level", dist.Normal(), shape=(3, 3), dims=(None, "group")) * 1)
    posterior = fit(m)["posterior"]
    shuffled = posterior["level"].isel(level_dim_0=[2, 0, 1], group=[1, 0, 2]).T.to_dataset()
    np.testing.assert_array_equal(predicted_levels(m, shuffled), posterior["level"][0, 0])
