import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.ifelse import ifelse
from tests.support import assert_close


def test_only_the_branch_taken_is_run(mode):
    x, i = pt.dvector("x"), pt.lscalar("i")
    picked, rest = ifelse(i < x.shape[0], [x[i] ** 2, x[1:]], [x.sum(), x])
    fn = tl.function([x, i], [picked, rest, tl.grad(picked, x)], mode=mode)
    for at, expected in (1, [9, [3], [0, 6]]), (7, [5, [2, 3], [1, 1]]):
        for result, value in zip(fn([2.0, 3.0], at), expected, strict=True):
            assert_close(result, value)


def test_any_number_is_a_condition(mode):
    flag = pt.dscalar("flag")
    fn = tl.function([flag], tl.ifelse(flag, 1, 2), mode=mode)
    assert [fn(value) for value in (0.5, 0.0, np.nan)] == [1, 2, 1]


def test_dtypes_are_promoted():
    flag = pt.lscalar()
    assert ifelse(flag, pt.fscalar(), 0.5).dtype == "float32"
    assert ifelse(flag, pt.lscalar(), pt.fscalar()).dtype == "float64"


def test_a_python_number_is_neither_wrapped_nor_rounded():
    with pytest.raises(OverflowError, match="1000 does not fit in int8"):
        ifelse(pt.lscalar(), pt.bscalar(), 1000)
    with tl.config.change_flags(floatX="float32"):
        assert ifelse(False, np.float64(1), 0.1).eval(mode="FAST_COMPILE") == 0.1


def test_mistakes_are_explained():
    x = pt.dvector("x")
    with pytest.raises(ValueError, match="switch"):
        ifelse(x > 0, x, -x)
    with pytest.raises(ValueError, match="2 and 1 values"):
        ifelse(x[0], [x, x], [x])
    with pytest.raises(ValueError, match="same number of axes"):
        ifelse(x[0], x, x[0])
