"""Variables among NumPy's and pandas' objects, and the usual slips with them."""

import warnings

import numpy as np
import pandas as pd
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tests.support import assert_close


def test_pandas_defers_to_a_variable_on_its_right():
    table, v = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]}), pt.dvector("v")
    results = tl.function([v], [table.a * v, (table * v).sum(1)], "FAST_COMPILE")([2.0, -1.0])
    assert_close(results, [[2, -2], [-1, 0]])


def test_numpys_reductions_build_graphs():
    v = pt.dvector("v")
    outputs = [np.sum(v), np.mean(v), np.max(v, axis=0), np.var(v)]
    assert_close(tl.function([v], outputs, "FAST_COMPILE")([1.0, 3.0]), [4, 2, 3, 1])


def test_equality_with_a_number_is_false_and_warns():
    x = pt.dvector("x")
    for compare in (lambda: x == 1, lambda: np.ones(2) == x, lambda: not x != 0.5):  # noqa: SIM202
        with pytest.warns(UserWarning, match=r"whether x is .* tensor\.eq") as caught:
            assert compare() is False
        assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert x in [None, x.type(), x]


def test_what_cannot_be_a_tensor_is_shown():
    x = pt.dvector("x")
    with pytest.raises(TypeError, match=r"list \['north', 'south'\] .* integer codes"):
        pt.as_tensor(["north", "south"])
    with pytest.raises(TypeError, match="result, updates = scan"):
        pt.exp(tl.scan(lambda value: value * 2, x))
