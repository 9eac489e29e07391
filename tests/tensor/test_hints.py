"""Small helpers that do no work on the elements."""

import numpy as np

import tensorlib.tensor as pt
from tensorlib.assumptions import assume


def test_slice_at_axis():
    x = np.arange(24).reshape(2, 3, 4)
    for axis in range(-3, 3):
        assert np.array_equal(x[pt.slice_at_axis(slice(1, 2), axis)], x.take([1], axis))


def test_hints():
    x = pt.matrix("x")
    assert assume(x, positive_definite=True) is x
    assert (pt.is_flat(x), pt.is_flat(x, 2)) == (False, True)
