"""Arguments that would crash careless machine code give NumPy's answer or a clear error."""

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import random
from tensorlib.errors import ShapeError
from tests.support import assert_close

LOWEST, HIGHEST = -(2**63), 2**63 - 1


def test_integer_division_by_zero_and_its_overflow(mode):
    inputs, outputs, arguments, expected = [], [], [], []
    for dtype in "int8", "int32", "int64", "uint8", "uint64":
        info = np.iinfo(dtype)
        edges = np.array([info.min, info.max, 0, 1, 7, -1 if info.min else 2], dtype)
        left, right = (grid.ravel() for grid in np.meshgrid(edges, edges))
        a, b = pt.vector(dtype=dtype), pt.vector(dtype=dtype)
        inputs += a, b
        arguments += left, right
        for x, y, results in (a, b, outputs), (left, right, expected):
            with np.errstate(all="ignore"):
                results += x // y, x % y, x // 0, x % 0, x[0] // y[2], x << y, x >> y, -x, abs(x)
    for actual, wanted in zip(
        tl.function(inputs, outputs, mode)(*arguments), expected, strict=True
    ):
        np.testing.assert_array_equal(actual, wanted, strict=True)


SIZED = {
    "zeros": lambda x, n: pt.zeros((n,)) + x[0],
    "square": lambda x, n: pt.alloc(x[0], n, n),
    "reshape": lambda x, n: x.reshape((n, 4, n)),
    "repeat": lambda x, n: pt.repeat(x, n),
    "tile": lambda x, n: pt.tile(x, n),
    "pad": lambda x, n: pt.pad(x, n),
    "join": lambda x, n: pt.concatenate([pt.alloc(x[0], n)] * 4),
    "eye": lambda x, n: pt.eye(n) * x[0],
    "draw": lambda x, n: random.normal(x[0], size=(n, 4)),
    "scan": lambda x, n: tl.scan(pt.sin, outputs_info=[x], n_steps=n, return_updates=False),
}


@pytest.mark.parametrize("name", SIZED)
def test_negative_and_overflowing_sizes_are_refused(mode, name):
    x, n = pt.vector("x"), pt.lscalar("n")
    f = tl.function([x, n], SIZED[name](x, n), mode)
    values = np.arange(4.0)
    before = f(values, 1).shape
    for size in -2, LOWEST:
        with pytest.raises(ValueError):
            f(values, size)
    # Some wrap around to a small product, or to a small count of bytes.
    for size in 2**46, 2**61, 2**62, 2**62 + 1, HIGHEST:
        with pytest.raises((MemoryError, ValueError)):
            f(values, size)
    assert f(values, 1).shape == before


INDEXED = {
    "scalar": lambda x, i: x[i[0]],
    "vector": lambda x, i: x[i],
    "column": lambda x, i: pt.stack([x, x])[:, i],
    "pairs": lambda x, i: pt.outer(x, x)[i, i],
    "set": lambda x, i: x[i].set(0),
    "inc": lambda x, i: x[i].inc(1),
    "gradient": lambda x, i: tl.grad(x[i].sum(), x),
    "along": lambda x, i: pt.take_along_axis(x, i, 0),
}


@pytest.mark.parametrize("name", INDEXED)
def test_bad_indices_are_refused_as_arguments_and_as_data(mode, name):
    x, i, data = pt.vector("x"), pt.lvector("i"), tl.shared(np.array([0, 1]), "data")
    by_argument = tl.function([x, i], INDEXED[name](x, i), mode)
    by_data = tl.function([x], INDEXED[name](x, data), mode)
    values = np.arange(3.0)
    expected = by_data(values)
    for bad in 3, -4, 2**32, HIGHEST, LOWEST:
        data.set_value([bad, 1])
        for call in lambda: by_argument(values, data.get_value()), lambda: by_data(values):
            for _ in range(2):  # Work on data that failed is not taken as done.
                with pytest.raises(IndexError):
                    call()
    data.set_value([0, 1])
    assert_close(by_data(values), expected)
    data.set_value([2, 1])
    by_data(values)
    for shorter in values[:2], values[:0]:  # The same data, now out of bounds.
        with pytest.raises(IndexError):
            by_data(shorter)


def test_an_unsigned_index_does_not_wrap_around(mode):
    x, i = pt.vector("x"), pt.vector("i", dtype="uint64")
    with pytest.raises(IndexError):
        tl.function([x, i], x[i], mode)([1.0, 2.0], np.array([2**64 - 1], "uint64"))


def test_extreme_slices_are_clipped(mode):
    x, start, stop = pt.vector("x"), pt.lscalar("start"), pt.lscalar("stop")
    steps = 1, 2, -1, -3, HIGHEST
    f = tl.function([x, start, stop], [x[start:stop:step] for step in steps], mode)
    values = np.arange(5.0)
    for first, last in [(LOWEST, HIGHEST), (HIGHEST, LOWEST), (HIGHEST, HIGHEST), (1, LOWEST)]:
        for actual, step in zip(f(values, first, last), steps, strict=True):
            assert_close(actual, values[first:last:step])


def test_lengths_that_disagree_are_refused(mode):
    x, y, a = pt.vector("x"), pt.vector("y"), pt.matrix("a")
    for output in (x * y).sum(), a @ x, tl.linalg.solve(a, y), x[:].set(y):
        f = tl.function([x, y, a], output, mode, on_unused_input="ignore")
        with pytest.raises(ShapeError):
            f(np.ones(1000), np.ones(2), np.eye(3))


def layouts(values):
    unaligned = np.zeros(values.nbytes + 1, "uint8")[1:].view(values.dtype).reshape(values.shape)
    unaligned[...] = values
    yield unaligned
    yield np.asfortranarray(values)
    yield np.repeat(values, 2, axis=-1)[..., ::2]
    yield values[::-1].copy()[::-1]
    yield values.astype(values.dtype.newbyteorder())
    yield np.frombuffer(values.tobytes(), values.dtype).reshape(values.shape)
    yield np.broadcast_to(values[:1], values.shape)
    yield np.ma.array(values)


def test_any_layout_of_an_argument_shared_value_or_constant(mode):
    a, i = pt.matrix("a"), pt.lvector("i")
    held = tl.shared(np.zeros((1, 1)), "held")
    f = tl.function([a, i], [(a + held)[i] @ a.T, a], mode)
    values, rows = np.sin(np.arange(35.0)).reshape(5, 7), np.array([4, 0, 2])
    for array, index in zip(layouts(values), layouts(rows), strict=True):
        plain = np.array(array.tolist())
        held.set_value(array, borrow=True)
        product, same = f(array, index)
        assert_close(product, 2 * plain[index.tolist()] @ plain.T)
        assert same.flags.writeable and not np.shares_memory(same, array)
        assert_close(array, plain, rtol=0)
    arrays = list(layouts(values))
    outputs = [a * kind(array) for array in arrays for kind in (pt.constant, tl.shared)]
    assert_close(tl.function([a], outputs, mode)(values), np.repeat(arrays, 2, axis=0) * values)


def test_any_layout_of_a_point(mode):
    x = pt.tensor("x", shape=(7,))
    density = tl.Density(-(x**2).sum() / 2, [x], mode)
    for point in layouts(np.arange(7.0)):
        assert_close(density.value_and_grad(point)[1], -np.array(point.tolist()))


def test_any_layout_of_what_a_users_op_returns(mode):
    values = np.arange(6.0).reshape(2, 3)
    arrays, x = list(layouts(values)), pt.dscalar("x")
    produce = tl.wrap_py(pt.dscalar, [pt.dmatrix] * len(arrays))(lambda _: arrays)
    assert_close(tl.function([x], [y + x for y in produce(x)], mode)(1.0), np.array(arrays) + 1)


def test_large_results_are_not_overwritten_by_later_calls(mode):
    x, data = pt.vector("x"), tl.shared(np.ones(100_000), "data")
    doubled = 2 * x
    f = tl.function([x], [doubled, doubled, doubled.reshape((2, -1)), x, data, 3 * data], mode)
    results = [f(np.full(100_000, value)) for value in (1.0, 2.0)]
    for array in f(np.ones(100_000)):
        array[...] = np.nan
    results.append(f(np.full(100_000, 3.0)))
    del f
    for value, arrays in enumerate(results, 1):
        assert [np.unique(a).item() for a in arrays] == [2 * value] * 3 + [value, 1, 3]
