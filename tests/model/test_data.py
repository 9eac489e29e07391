import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tensorlib as tl
from tensorlib import distributions as dist
from tensorlib.errors import ShapeError
from tests.support import assert_close

NAN = np.nan


@pytest.mark.parametrize(
    ("data", "coords", "error", "message"),
    [
        ({"y": [0, 1, NAN, NAN]}, None, ValueError, r"'y': row 2 is nan \(and 1 more"),
        ({"y": pd.Series([0, None, 1, 1], dtype="Int64")}, None, ValueError, "'y': row 1 is nan"),
        ({"y": pd.Series([0, pd.NA, 1, 1])}, None, ValueError, "'y': row 1 is nan"),
        ({"shop_of": [0, 1, 3, 0]}, None, IndexError, "row 2 is 3 in the index shop_of.*level"),
        ({"shop_of": [0, -1, 1, 0]}, None, IndexError, "row 1 is -1 in the index shop_of"),
        ({"shop_of": [0, 0.5, 1, 0]}, None, ValueError, "'shop_of': row 1 is 0.5"),
        ({"shop_of": list("abca")}, None, TypeError, "'shop_of'.*must be numbers"),
        ({"y": [1.0, 2.0]}, None, ShapeError, "'y' has length 2 along 'week'.*coords"),
        ({"y": np.ones((4, 1))}, None, ShapeError, r"'y'.*\(4, 1\)"),
        ({"price": [1.0]}, {"week": [9]}, ShapeError, "'shop_of' has length 4 along 'week'"),
        ({}, {"shop": ["a", "b"]}, ShapeError, "'level' has length 3 along 'shop'"),
        ({}, {"weak": [1]}, ValueError, "no dim 'weak'"),
        ({"prize": [1.0]}, None, ValueError, "no data 'prize'.*price"),
        ({"y": pd.Series(range(4), [2, 1, 3, 4])}, None, ValueError, "'y'.*another order"),
    ],
)
def test_bad_data_are_refused_and_change_nothing(grouped, data, coords, error, message):
    before = grouped.compile("FAST_COMPILE").digest()
    with pytest.raises(error, match=message):
        grouped.set_data({"price": np.ones(4), **data}, coords)
    assert grouped.compile("FAST_COMPILE").digest() == before


def test_data_are_copied(grouped):
    price = np.ones(4)
    grouped.set_data({"price": price})
    price[:] = 0
    assert_close(grouped["price"].get_value(), np.ones(4))


def test_tables_with_mixed_columns_and_small_codes():
    m = tl.Model()
    table = m.data("table", pd.DataFrame({"a": [1.5, 2.5], "b": [True, False]}))
    codes = m.data("codes", pd.Categorical(["x", "y"]).codes)
    m.set_data({"codes": pd.Series([300.0])})
    assert_close(table.get_value(), [[1.5, 1], [2.5, 0]])
    assert codes.get_value().tolist() == [300]


def test_xarray_brings_its_dims_and_labels():
    def spend(weeks):
        values = np.outer([1, 10], weeks)
        return xr.DataArray(values, {"channel": ["tv", "radio"], "week": weeks})

    m = tl.Model()
    x = m.data("x", spend([1, 2, 3]))
    assert m.param("beta", dist.Normal(0, 1), dims="channel").type.shape == (2,)
    m.set_data({"x": spend([4, 5]).T})
    assert_close(x.get_value(), [[4, 5], [40, 50]])
    assert list(m.coords["week"]) == [4, 5]
    with pytest.raises(ValueError, match="'channel' are in another order"):
        m.set_data({"x": spend([4, 5])[::-1]})
    with pytest.raises(ValueError, match=r"'channel'.*print"):
        m.set_data({"x": spend([4, 5]).assign_coords(channel=["tv", "print"])})


def test_an_unnamed_axis_of_length_one_broadcasts():
    m = tl.Model()
    column = m.data("column", [[1.0], [2.0]])
    m.observe("y", dist.Normal(column, 1), np.zeros((2, 3)))
    assert m.check()["y"] == pytest.approx(-3 * np.log(2 * np.pi) - 7.5)
    with pytest.raises(ShapeError, match="unless it has a dim"):
        m.set_data({"column": np.ones((2, 3))})


def test_observations_computed_from_data_are_checked_too():
    m = tl.Model()
    m.observe("y", dist.Normal(0, 1), tl.tensor.log(m.data("sales", [1.0, 2.0])))
    with pytest.raises(ValueError, match="'y': row 1 is nan"):
        m.set_data({"sales": [1.0, -2.0]})


def test_observations_left_behind_cannot_be_fitted(grouped):
    grouped.set_data({"shop_of": [0], "price": [1.0]}, {"week": [5]})
    with pytest.raises(ShapeError, match="'y' has length 4 along 'week'"):
        _ = grouped.compile("FAST_COMPILE").observed_data


def test_an_index_in_a_branch_that_is_not_taken_is_allowed():
    m = tl.Model()
    at, x = m.data("at", 5), m.param("x", dist.Normal(0, 1), shape=2)
    m.potential("guarded", tl.ifelse(at < 2, x[at], -1.0))
    assert m.check()["guarded"] == -1


def test_the_columns_of_a_table_must_stay_the_same():
    table = pd.DataFrame(np.eye(4), columns=list("pqrs"))
    m = tl.Model(coords={"f": ["p", "q"]})
    m.data("plain", table[["p", "q"]])
    m.data("named", np.ones((4, 2)), dims=(None, "f"))
    for name in ("plain", "named"):
        for columns in ("qp", "qr", "pr"):
            with pytest.raises(ValueError, match=rf"'{name}'.*(model has|another order)"):
                m.set_data({name: table[list(columns)]})
        m.set_data({name: table[["p", "q"]][:2]})
    m.set_data({"named": table[["q", "r"]]}, coords={"f": ["q", "r"]})


def test_fitting_after_predicting_names_the_observations(mode):
    m = tl.Model()
    mean = m.param("a", dist.Normal(0, 1)) * m.data("x", np.ones(3))
    m.observe("y", dist.Normal(mean, 1), np.ones(3))
    m.set_data({"x": np.ones(2)})
    with pytest.raises(ShapeError, match=r"(?s)In 'y'.*\(3,\).*after predicting"):
        m.compile(mode).value_and_grad([0.0])


def test_labels_that_repeat_along_a_parameter():
    m = tl.Model(coords={"row": ["a", "a", "b"], "group": {"a": 0, "b": 1}.keys()})
    assert m.param("b", dist.Normal(0, 1), dims="group").type.shape == (2,)
    with pytest.warns(UserWarning, match="'row' repeat labels, and 'c'"):
        m.param("c", dist.Normal(0, 1), dims="row")


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_table_is_checked_against_the_coords_when_declared(library):
    frame = pytest.importorskip(library).DataFrame
    m = tl.Model(coords={"channel": ["print", "radio"]})
    for names, message in [(["radio", "print"], "another order"), (["radio", "tv"], "model has")]:
        with pytest.raises(ValueError, match=f"'spend'.*'channel'.*{message}"):
            m.data("spend", frame({name: [1.0] for name in names}), (None, "channel"))
    spend = m.data("spend", frame({"print": [1.0, None], "radio": [True, None]}), (None, "channel"))
    assert_close(spend.get_value(), [[1, 1], [NAN, NAN]])


def test_dates_in_a_polars_table_are_not_taken_for_numbers():
    pl = pytest.importorskip("polars")
    with pytest.raises(TypeError, match="Count days"):
        tl.Model().data("x", pl.DataFrame({"day": [datetime.date(2031, 3, 1)], "sold": [1.5]}))


def test_nullable_columns_give_the_same_data_as_plain_ones():
    m = tl.Model()
    codes = m.data("codes", pd.DataFrame({"a": [0, 2], "b": [1, 0]}, dtype="Int64"))
    assert codes.dtype == "int64" and codes.get_value().tolist() == [[0, 1], [2, 0]]
    assert_close(m.data("flags", pd.array([True, None], "boolean")).get_value(), [1, NAN])


def test_labels_in_another_type_are_still_seen_to_be_out_of_order():
    days = pd.date_range("2031-03-01", periods=3)
    for coords, index in [(days.date, days), (days.values, days.date), (days, days.as_unit("s"))]:
        m = tl.Model(coords={"day": coords})
        m.data("kept", pd.Series([1, 2, 3], index), dims="day")
        with pytest.raises(ValueError, match="another order"):
            m.data("x", pd.Series([1, 2, 3], index[::-1]), dims="day")


def test_data_of_other_groups_are_refused():
    m, shifted = tl.Model(coords={"shop": ["a", "b"]}), ["b", "c"]
    for value in (pd.Series([1, 2], shifted), xr.DataArray([1, 2], {"shop": shifted})):
        with pytest.raises(ValueError, match=r"'shop' are \[b, c\], but the model has \[a, b\]"):
            m.data("x", value, dims="shop")


def test_new_data_must_agree_on_their_labels():
    def weekly(weeks):
        return xr.DataArray([1.0, 2.0], {"week": weeks})

    m = tl.Model()
    m.data("x", weekly([1, 2]))
    m.data("z", weekly([1, 2]))
    with pytest.raises(ValueError, match=r"'z'.*'week' are \[4, 5\]"):
        m.set_data({"x": weekly([3, 4]), "z": weekly([4, 5])})
    m.set_data({"x": weekly([2, 3]), "z": weekly([2, 3])})
    assert list(m.coords["week"]) == [2, 3]


def test_an_xarray_axis_goes_to_the_dim_of_its_name():
    square = xr.DataArray([[1, 2], [3, 4]], dims=("channel", "date"))
    for dims in [("week", "channel"), (None, "channel")]:
        assert tl.Model().data("x", square, dims).get_value().tolist() == [[1, 3], [2, 4]]
