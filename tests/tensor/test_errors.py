"""Bad arguments are refused, while building where possible, and otherwise in every mode."""

import numpy as np
import pytest
import scipy.sparse

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.errors import ShapeError

AxisError = np.exceptions.AxisError

WHILE_BUILDING = [
    (lambda x: x.astype("int64") ** -1, ValueError, "negative power -1"),
    (lambda x: pt.constant(scipy.sparse.eye_array(4)), TypeError, "dense tensor is needed"),
    (lambda x: pt.add(), TypeError, "at least one"),
    (lambda x: pt.where(x > 0, 1), ValueError, "both branches"),
    (lambda x: pt.round(x, "up"), ValueError, "'up'"),
    (lambda x: x.sum(2), AxisError, "For x"),
    (lambda x: x.sum(0.5), TypeError, "axis of x must be a constant integer, not 0.5"),
    (lambda x: pt.max(x, 0.0), TypeError, "use maximum"),
    (lambda x: pt.concatenate([x[0], x[0, 0]]), ShapeError, "scalar.*stack"),
    (lambda x: pt.split(pt.vector("{a}", shape=(3,)), [1]), ShapeError, "Cannot split {a}"),
    (lambda x: pt.kn(1, x, n=2), TypeError, "one order"),
    (lambda x: x.sum((0, -2)), ValueError, "twice"),
    (lambda x: x[:0].max(0), ShapeError, "at least 1"),
    (lambda x: x.reshape(5, -1), ShapeError, "do not fill"),
    (lambda x: x.reshape(-1, -1), ShapeError, "Only one"),
    (lambda x: pt.squeeze(x, 0), ShapeError, "3 and 1"),
    (lambda x: pt.moveaxis(x, (0, 1), 0), ValueError, "Cannot move"),
    (lambda x: pt.broadcast_arrays(x, x.T), ShapeError, "Cannot broadcast x with shape"),
    (lambda x: pt.join_dims(x, 1, 2), ShapeError, "x has 2 axes"),
    (lambda x: pt.concatenate([x, x.T]), ShapeError, "4 and 3"),
    (lambda x: pt.split(x, [1, 1]), ShapeError, "Cannot split x, of length 3"),
    (lambda x: pt.split(x, [4, -1]), ShapeError, "Cannot split x"),
    (lambda x: pt.pack(x, keep_axes=1), ValueError, "keep_axes"),
    (lambda x: pt.repeat(x, -1), ShapeError, "at least 0"),
    (lambda x: pt.repeat(x, [1, 2], 0), ShapeError, "3 and 2"),
    (lambda x: pt.repeat(x, 1.5), TypeError, "Expected integers"),
    (lambda x: pt.roll(x, (1, 2, 3), (0, 1)), ValueError, "pair up"),
    (lambda x: pt.diff(x, -1), ValueError, "negative"),
    (lambda x: pt.take(x, [0], mode="skip"), ValueError, "'skip'"),
    (lambda x: pt.take_along_axis(x, [0]), ShapeError, "must have 2 axes"),
    (lambda x: pt.arange(0, 3, 0), ValueError, "cannot be zero"),
    (lambda x: pt.zeros((2.5,)), TypeError, "integer scalar"),
    (lambda x: pt.tril(x[0, 0]), ShapeError, "two axes"),
    (lambda x: pt.diag(x[None]), ShapeError, "vector or a matrix"),
    (lambda x: pt.searchsorted(x, 0), ShapeError, "in a vector"),
    (lambda x: pt.tensordot(x, x.T, 2), ShapeError, "4 and 3"),
    (lambda x: pt.einsum("ij,jk", x), ValueError, "not a formula"),
    (lambda x: pt.einsum("ijk", x), ShapeError, "x has 2 axes"),
    (lambda x: pt.einsum("ij->ik", x), ValueError, "only axes of the operands"),
    (lambda x: pt.einsum("ii", x), ShapeError, "4 and 3"),
    (lambda x: pt.pad(x, -1), ValueError, "negative width -1"),
    (lambda x: pt.pad(x, [1, 2, 3]), ShapeError, "a pair for each"),
    (lambda x: pt.pad(x, 1, "edge", constant_values=1), ValueError, "constant_values"),
    (lambda x: pt.pad(x, 1, "empty"), ValueError, "'empty'"),
    (lambda x: pt.interp(0.5, x[0], x[:, 0]), ShapeError, "3 and 4"),
    (lambda x: pt.vectorize(pt.sum, "n->"), ValueError, "A signature looks like"),
    (lambda x: pt.vectorize(pt.sum, "(n)->(n)")(x), ShapeError, "do not fit"),
    (lambda x: pt.vector(shape=(1, 2)), ShapeError, "shape of a vector"),
    (lambda x: pt.row(shape=(2, 2)), ShapeError, "shape of a row"),
]


@pytest.mark.parametrize(("build", "error", "message"), WHILE_BUILDING)
def test_while_building(build, error, message):
    with pytest.raises(error, match=message):
        build(pt.matrix("x", shape=(3, 4)))


# Each takes a vector of length 4 and an integer, which is given one good value and one bad one.
AT_RUN_TIME = {
    "pow": (lambda x, n: 2**n, 2, -1, ValueError, "negative power -1"),
    "max": (lambda x, n: x[:n].max(), 1, 0, ShapeError, "at least 1"),
    "argmin": (lambda x, n: x[:n].argmin(), 1, 0, ShapeError, "at least 1"),
    "zeros": (lambda x, n: pt.zeros(n), 0, -1, ShapeError, "at least 0"),
    "arange": (lambda x, n: pt.arange(0, 5, n), 2, 0, ValueError, "cannot be zero"),
    "reshape": (lambda x, n: x.reshape((n, -1)), 2, 3, ShapeError, "do not fill"),
    "specify_shape": (lambda x, n: pt.specify_shape(x, n), 4, 3, ShapeError, "x has length 4"),
    "broadcast": (lambda x, n: pt.broadcast_arrays(x, x[:n])[0], 4, 1, ShapeError, "4 and 1"),
    "split": (lambda x, n: pt.split(x, [2, n])[1], 2, 10**6, ShapeError, "Cannot split x"),
    "repeat": (lambda x, n: pt.repeat(x, [1, n, 2, 1]), 0, -1, ValueError, "one is -1"),
    "pad": (lambda x, n: pt.pad(x, n, "edge"), 0, -2, ValueError, "negative width -2"),
    "pad nothing": (lambda x, n: pt.pad(x[:n], 1, "wrap"), 1, 0, IndexError, "out of bounds"),
    "take": (lambda x, n: pt.take(x, [0, n]), -4, 4, IndexError, "index 4"),
    "choose": (lambda x, n: pt.choose(n, [x, -x]), 1, -1, ValueError, "holds -1"),
    "unravel": (lambda x, n: pt.unravel_index(n, (2, 3))[0], 5, 6, ValueError, "holds 6"),
    "bincount": (lambda x, n: pt.bincount([n, 3]), 0, -1, ValueError, "negative value -1"),
    "quantile": (lambda x, n: pt.quantile(x, n), 1, 2, ValueError, "not at 2"),
    "tensordot": (
        lambda x, n: pt.tensordot(x.reshape((n, -1)), x.reshape((2, -1))),
        *(2, 4, ShapeError, "length 2, but was specified to have 4"),
    ),
}


def test_at_run_time(mode):
    x, integers = pt.vector("x"), pt.lscalars(len(AT_RUN_TIME))
    builds, good, *_ = zip(*AT_RUN_TIME.values(), strict=True)
    outputs = [build(x, n) for build, n in zip(builds, integers, strict=True)]
    fn = tl.function([x, *integers], outputs, mode=mode)
    before = fn(np.arange(4.0), *good)
    for at, (_, _, bad, error, message) in enumerate(AT_RUN_TIME.values()):
        with pytest.raises(error, match=message):
            fn(np.arange(4.0), *good[:at], bad, *good[at + 1 :])
    np.testing.assert_equal(fn(np.arange(4.0), *good), before)
