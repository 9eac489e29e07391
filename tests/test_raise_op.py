import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.raise_op import Assert, CheckAndRaise
from tests.support import assert_close


class Unwanted(Exception):
    pass


def test_each_check_raises_its_own_error(mode):
    x = pt.dvector("x")
    checked = Assert("x must be small {}")(x, (x < 10).all(), x.shape[0] < 3)
    checked = CheckAndRaise(Unwanted, "x must be positive")(checked, x > 0)
    fn = tl.function([x], [checked, tl.grad((checked**2).sum(), x)], mode=mode)
    assert_close(fn([1.0, 2.0]), [[1, 2], [2, 4]])
    for value in [11.0], [1.0, 1.0, 1.0]:
        with pytest.raises(AssertionError, match=r"x must be small \{\}"):
            fn(value)
    with pytest.raises(Unwanted, match=r"x must be positive \(at index 1\)"):
        fn([1.0, -1.0])


def test_the_error_must_be_a_class():
    with pytest.raises(TypeError, match="class of exception"):
        CheckAndRaise("a message")
