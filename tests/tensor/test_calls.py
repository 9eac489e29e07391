"""Less usual arguments that PyTensor accepts."""

import pickle

import numpy as np
import pytest

import tensorlib.tensor as pt
from tensorlib.errors import ShapeError
from tests.support import assert_close

CALLS = {
    "linspace_with_a_float_count": (lambda v: pt.linspace(0, 1, v[0] + 2), [0, 0.5, 1]),
    "logspace_with_a_float_count": (lambda v: pt.logspace(0, v[0], 2.0), [1, 10]),
    "take_with_no_mode": (lambda v: v.take([1], mode=None), [4]),
    "specify_shape_with_a_bare_ellipsis": (lambda v: pt.specify_shape(v, ...), [1, 4]),
    "einsum_sums_an_ellipsis": (lambda v: pt.einsum("i...->i", pt.outer(v, v)), [5, 20]),
    "squeeze_of_a_scalar": (lambda v: pt.squeeze(v[1], axis=0), 4),
    "ravel_multi_index_of_any_sides": (
        lambda v: pt.ravel_multi_index([0, 3], v.astype("int64")),
        np.ravel_multi_index([0, 3], [1, 4]),
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_calls(name):
    (build, expected), v = CALLS[name], pt.dvector("v")
    assert_close(build(v).eval({v: [1, 4]}, mode="FAST_COMPILE"), expected)


def test_a_count_of_points_must_be_whole():
    with pytest.raises(ValueError, match=r"whole, not 2\.5"):
        pt.linspace(0, 1, 2.5).eval()


def test_a_typed_constructor_takes_a_shape_and_is_a_type():
    assert pt.dmatrix("m", shape=(2, 3)).type == pt.TensorType("float64", (2, 3))
    assert pt.irow(shape=(None, 3)).type.shape == (1, 3)
    assert pt.dmatrix().type == pt.dmatrix == pickle.loads(pickle.dumps(pt.dmatrix))
    assert pt.dmatrix in {pt.dmatrix().type}
    assert pt.dmatrix != pt.fmatrix
    with pytest.raises(ShapeError, match="m cannot have shape"):
        pt.dmatrix("m", shape=(2,))
