"""All of NumPy's indexing: reading, setting and incrementing, and their gradients."""

import itertools

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.errors import ShapeError
from tests.support import MODES
from tests.tensor.harness import Case, declare, run
from tests.tensor.reference import numpy

X = np.arange(60.0).reshape(3, 4, 5)
ROWS, GRID = np.array([2, -3, 2]), np.array([[1], [-1]], "int8")
MASK = np.array([True, False, True])
STYLES = ["static", "unknown", "symbolic"]
s = np.s_

KEYS = {
    "basic": [
        *(s[()], s[...], s[1], s[-1, 2, -5], s[:, -2], s[..., 0], s[None], s[1, None, ..., None]),
        *(
            s[1:],
            s[:-1, ::2],
            s[::-1, 3:0:-2, -100:100],
            s[2:1],
            s[5:, :, ::-7],
            s[0, 1:3, None, 4],
        ),
    ],
    "arrays": [
        *(s[ROWS], s[:, ROWS], s[..., GRID], s[ROWS, ROWS], s[GRID, ROWS, 1], s[[0, 0], 1:]),
        *(
            s[ROWS, :, ROWS],
            s[1, :, ROWS],
            s[:, 1, ROWS],
            s[None, ROWS, None, 0],
            s[::-1, GRID, 1:],
        ),
        *(s[:, ROWS, ..., ROWS], s[np.array([], "int64")], s[np.array([1, 2], "uint64")]),
    ],
    "masks": [
        *(s[MASK], s[X % 7 == 0], s[:, X[0] > 11], s[MASK, :, 2], s[MASK, [0, 3]], s[X < 0]),
        *(s[np.True_], s[1, np.False_], s[MASK, None, ::-2], s[X[..., 0] > 25, GRID]),
    ],
}


def symbolic(key, inputs, values):
    """`key` with a new input in place of each number and array."""
    if isinstance(key, tuple):
        return tuple(symbolic(each, inputs, values) for each in key)
    if isinstance(key, slice):
        return slice(*symbolic((key.start, key.stop, key.step), inputs, values))
    if key is None or key is ...:
        return key
    values.append(np.asarray(key))
    inputs.append(declare(values[-1]))
    return inputs[-1]


def case(key, style, count=None):
    """The first `count` of: reading, setting, two increments and three gradients."""
    part = X[key]
    y, weights = 100.0 + np.arange(part.size).reshape(part.shape), np.cos(X)
    values = [X, np.asarray(y)]
    inputs = [declare(each, static=style == "static") for each in values]
    x, new = inputs
    picked = x[symbolic(key, inputs, values) if style == "symbolic" else key]
    outputs = [picked, picked.set(new), picked.inc(new), picked.inc(0.5)]
    outputs += [tl.grad((picked * new).sum(), x), *tl.grad((outputs[1] * weights).sum(), [x, new])]
    stays = numpy.set(X, key, y)[key] == y
    expected = [
        *(part, numpy.set(X, key, y), numpy.inc(X, key, y), numpy.inc(X, key, 0.5)),
        *(numpy.inc(0 * X, key, y), numpy.set(weights, key, 0), weights[key] * stays),
    ]
    calls = [(values, [*map(np.asarray, expected[:count])])]
    return Case(f"{style} x[{key}]", inputs, outputs[:count], calls)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("kind", KEYS)
def test_graphs_and_gradients(kind, style):
    run([case(key, style) for key in KEYS[kind]], "FAST_COMPILE")


@pytest.mark.parametrize("kind", KEYS)
def test_read_set_and_increment(kind, mode):
    """The modes take turns, so that between them every key is compiled in every style."""
    turns = enumerate(KEYS[kind], MODES.index(mode))
    run([case(key, STYLES[turn % len(STYLES)], count=3) for turn, key in turns], mode)


def test_every_pair_of_entries():
    entries = [1, s[1:], s[::-2], None, ..., ROWS, GRID, np.True_]
    keys = [key for key in itertools.product(entries, repeat=3) if sum(e is ... for e in key) < 2]
    x = pt.tensor3("x")
    outputs = [y for key in keys for y in (x[key], x[key].inc(1.0))]
    results = iter(tl.function([x], outputs, mode="FAST_COMPILE")(X))
    for key in keys:
        np.testing.assert_array_equal(next(results), X[key], strict=True)
        np.testing.assert_array_equal(next(results), numpy.inc(X, key, 1.0), strict=True)


def test_slice_bounds_are_clipped_as_in_python(mode):
    x, (start, stop, step) = pt.vector("x"), pt.lscalars(3)
    parts = [x[start:stop], x[start:stop:-2], x[start::step], x[:stop:step]]
    fn = tl.function([x, start, stop, step], parts, mode=mode)
    v, most = np.arange(5.0), 2**63 - 1
    for a, b, c in [(1, -1, 2), (-9, 9, 3), (9, -9, -1), (3, 1, -3), (-most - 1, most, 9)]:
        for result, key in zip(fn(v, a, b, c), s[a:b, a:b:-2, a::c, :b:c], strict=True):
            np.testing.assert_array_equal(result, v[key], strict=True)


def test_a_part_of_a_part_updates_the_part():
    x = pt.matrix("x")
    result = x[1:][0].set(-1).eval({x: X[0]}, mode="FAST_COMPILE")
    np.testing.assert_array_equal(result, numpy.set(X[0, 1:], 0, -1))


@pytest.mark.parametrize("use", [lambda y: y, lambda y: y.set(0), lambda y: y.inc(1)])
def test_bad_indices_at_run_time(use, mode):
    x, i, rows, mask = pt.vector("x"), pt.lscalar("i"), pt.lvector(), pt.vector(dtype="bool")
    fn = tl.function([x, i, rows, mask], [use(x[key]) for key in (i, rows, mask)], mode=mode)
    v = np.arange(3.0)
    for arguments, message in [
        ((3, [0], MASK), "index 3 "),
        ((0, [-4], MASK), "index -4 "),
        ((0, [2**62], MASK), f"index {2**62} "),
        ((0, [0], MASK[:2]), "has length 2 where x has 3"),
    ]:
        with pytest.raises(IndexError, match=message):
            fn(v, *arguments)
    assert fn(v, -3, [2], MASK)[0].ndim <= 1


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x: x[3], IndexError, "Index 3 is out of bounds for x"),
        (lambda x: x[0, 0, 0], IndexError, "x has 2 axes"),
        (lambda x: x[..., ...], IndexError, "x"),
        (lambda x: x[1.0], IndexError, "integer or boolean"),
        (lambda x: x[:, MASK], IndexError, "length 3 where x has 4"),
        (lambda x: x[::0], ValueError, "cannot be zero"),
        (lambda x: x[0.5:], TypeError, "integer scalar"),
        (lambda x: x[0].set(np.ones(3)), ShapeError, "3 and 4"),
        (lambda x: pt.set_subtensor(x, 0), TypeError, "result of indexing"),
    ],
)
def test_bad_indices_while_building(build, error, message):
    with pytest.raises(error, match=message):
        build(pt.matrix("x", shape=(3, 4)))
