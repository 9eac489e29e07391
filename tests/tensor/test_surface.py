"""Constructors, methods, module paths, and what is known before a graph runs."""

import importlib
import inspect

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.graph.operators import Operators
from tensorlib.tensor.exceptions import NotScalarConstantError
from tests.support import assert_close


@pytest.mark.parametrize(
    ("prefix", "dtype"),
    dict(b="int8", w="int16", i="int32", l="int64", f="float32", d=float, **{"": float}).items(),
)
def test_typed_constructors(prefix, dtype):
    shapes = {"scalar": (), "vector": (None,), "row": (1, None), "col": (None, 1)}
    shapes |= {"matrix": (None, None), "tensor3": (None,) * 3, "tensor7": (None,) * 7}
    for kind, shape in shapes.items():
        one = getattr(pt, prefix + kind)("x")
        several = getattr(pt, prefix + ("matrices" if kind == "matrix" else f"{kind}s"))
        a, b = several("a", "b")
        assert one.type == a.type == b.type == pt.TensorType(dtype, shape)
        assert [x.name for x in (one, a, b, *several("pq"), *several(2))] == [*"xabpq", None, None]


def test_constructors_follow_floatX_and_declared_lengths():
    with tl.config.change_flags(floatX="float32"):
        made = [pt.vector(), pt.zeros(2), pt.eye(2), pt.linspace(0, 1), pt.arange(0.5, 2)]
    assert {x.dtype for x in made} == {"float32"}
    assert pt.row(shape=(None, 3)).type.shape == (1, 3)


def test_every_method_finds_its_function():
    for member in vars(Operators).values():
        if inspect.isfunction(member) and "name" in member.__code__.co_freevars:
            assert inspect.getclosurevars(member).nonlocals["name"] in pt.__all__


def test_numpy_ufuncs_build_graphs():
    x, value = pt.vector("x"), np.array([0.5, 2.0])
    calls = [np.exp, np.square, np.abs, np.rint, np.isfinite, np.logical_not, np.negative]
    calls += [lambda v, f=f: f(value, v) for f in (np.power, np.divide, np.maximum, np.matmul)]
    results = tl.function([x], [call(x) for call in calls], mode="FAST_COMPILE")(value)
    for call, result in zip(calls, results, strict=True):
        assert_close(result, call(value))


@pytest.mark.parametrize(
    "path",
    [
        *("basic.as_tensor_variable", "basic.switch", "basic.get_scalar_constant_value"),
        *("math.erf", "math.pow", "math.dot", "math.sum", "extra_ops.broadcast_shape"),
        *("extra_ops.cumsum", "extra_ops.unique", "subtensor.set_subtensor", "type.TensorType"),
        *("shape.specify_shape", "variable.TensorVariable", "einsum.einsum", "sort.argsort"),
    ],
)
def test_module_paths_give_the_same_objects(path):
    module, name = path.split(".")
    assert getattr(importlib.import_module(f"tensorlib.tensor.{module}"), name) is getattr(pt, name)


def test_names_loaded_on_first_use():
    assert all(hasattr(pt, name) for name in dir(pt))
    assert pt.grad is tl.grad
    assert (
        pt.signal.convolve1d is importlib.import_module("tensorlib.tensor.signal.conv").convolve1d
    )
    assert isinstance(tl.shared(1.0), pt.sharedvar.TensorSharedVariable)
    assert not hasattr(pt, "no_such_function")


def test_constant_values():
    x = pt.matrix("x", shape=(3, None))
    value = pt.get_underlying_scalar_constant_value
    assert value(pt.ones_like(x).T[0] * 2.5) == 2.5
    assert value(x.shape[0] + 1) == pt.get_scalar_constant_value(4) == 4
    assert value(np.full(3, 7.0)) == 7
    assert value(x, raise_not_constant=False) is x
    for unknown in (x, x.shape[1], pt.constant([1, 2]), pt.zeros(3)[0].set(1), tl.shared(1.0)):
        with pytest.raises(NotScalarConstantError):
            value(unknown)
    with pytest.raises(NotScalarConstantError, match="not a scalar"):
        pt.get_scalar_constant_value(pt.zeros(3))


def test_vector_length():
    assert pt.get_vector_length(pt.tensor3().shape[1:]) == 2
    with pytest.raises(ValueError, match="length of x is not known"):
        pt.get_vector_length(pt.vector("x"))


def test_values_at_ties_and_zeros(mode):
    x = pt.vector("x")
    outputs = [pt.round(x), pt.round(x, "half_away_from_zero"), pt.interp(x, x, x * x)]
    outputs += [tl.grad(cost, x) for cost in (x.prod(), x.cumprod().sum(), x.clip(0, 2.5).sum())]
    value = np.array([-1.5, 0.0, 0.49999999999999994, 2.5])
    expected = [[-2, 0, 0, 2], [-2, 0, 0, 3], value**2]
    expected += [[0, -1.875, 0, 0], [1, -1.5 * (1 + 0.5 + 1.25), 0, 0], [0, 1, 1, 1]]
    assert_close(tl.function([x], outputs, mode=mode)(value), expected)


def test_long_axes(mode):
    """Longer than any unrolled or vectorised stretch, and not a multiple of one."""
    x, i = pt.matrix("x"), pt.lvector("i")
    rng = np.random.default_rng(0)
    value, positions = rng.normal(size=(37, 1031)), rng.integers(-37, 37, 2053)

    def build(m, x, i):
        sums = [x.sum(0), x.sum(1), x.max(1), x.argmin(0), x.var(), x.cumsum(1), x[i, 5]]
        return [*sums, m.sort(x), x @ x.T, m.tanh(x.T) @ x[:, 0], m.bincount(i + 37, x[i, 0])]

    results = tl.function([x, i], build(pt, x, i), mode=mode)(value, positions)
    for result, expected in zip(results, build(np, value, positions), strict=True):
        assert_close(result, expected, atol=1e-11)
