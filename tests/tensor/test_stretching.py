"""Indices and updates broadcast an axis that turns out to have length 1."""

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.errors import ShapeError
from tensorlib.graph import vectorize_graph
from tensorlib.graph.traversal import toposort
from tensorlib.ops.indexing import Gather
from tests.support import assert_close, central_differences

TABLE = np.arange(12.0).reshape(3, 4) / 7


def test_indices_broadcast_against_each_other(mode):
    x, rows, columns = pt.dmatrix("x"), pt.lvector("rows"), pt.lvector("columns")
    picked = x[rows, columns]
    fn = tl.function([x, rows, columns], [picked, tl.grad(picked.sum(), x)], mode=mode)
    for key in [
        ([2], [3, 0, 3]),
        ([0, -1], [1]),
        ([1], [1]),
        ([1], []),
        ([], []),
        ([0, 1], [2, 3]),
    ]:
        key, counts = tuple(np.array(index, "int64") for index in key), np.zeros((3, 4))
        np.add.at(counts, key, 1)
        values, slopes = fn(TABLE, *key)
        assert_close(values, TABLE[key])
        assert_close(slopes, counts)
    for key in [([0, 1], [0, 1, 2]), ([], [0, 1])]:
        with pytest.raises(ShapeError):
            fn(TABLE, *key)
    with pytest.raises(IndexError):
        fn(TABLE, [3], [0, 1])


KEYS = {
    "slice": slice(1, None),
    "columns": (slice(None), [0, 2]),
    "rows": ([0, 2], slice(None)),
    "mask": np.array([True, False, True]),
}


@pytest.mark.parametrize("name", KEYS)
def test_a_value_broadcasts_against_the_part_that_it_updates(name, mode):
    x, y, key = pt.dmatrix("x"), pt.dmatrix("y"), KEYS[name]
    results = x[key].set(y), x[key].inc(y)
    cost = pt.sin(results[0]).sum() + (results[1] ** 2).sum()
    fn = tl.function([x, y], [*results, tl.grad(cost, y)], mode=mode)

    def updated(value):
        written, added = TABLE.copy(), TABLE.copy()
        written[key] = value
        added[key] += value
        return written, added

    def reference_cost(value):
        written, added = updated(value)
        return np.sin(written).sum() + (added**2).sum()

    rows, columns = TABLE[key].shape
    for shape in [(1, 1), (rows, 1), (1, columns), (rows, columns)]:
        value = np.random.default_rng(0).normal(size=shape)
        *arrays, slopes = fn(TABLE, value)
        assert_close(arrays, updated(value))
        assert_close(slopes, central_differences(reference_cost, [value], 0), rtol=1e-6)
    for shape in [(rows + 1, 1), (0, columns), (1, columns + 1)]:
        with pytest.raises(ShapeError):
            fn(TABLE, np.ones(shape))


def test_a_batch_of_values_broadcasts(mode):
    x, y, ys = pt.dvector("x"), pt.dvector("y"), pt.dmatrix("ys")
    fn = tl.function([x, ys], vectorize_graph(x[1:].set(y), {y: ys}), mode=mode)
    assert_close(fn([0, 0, 0], [[1], [2]]), [[0, 1, 1], [0, 2, 2]])
    assert_close(fn([7], [[1], [2]]), [[7], [7]])


def test_the_value_for_one_index_vector_does_not_broadcast(mode):
    x, y, at = pt.dvector("x"), pt.dvector("y"), pt.lvector("at")
    with pytest.raises(ShapeError, match="declared to have length 1"):
        tl.function([x, y, at], x[at].inc(y), mode=mode)([0, 0], [1], [0, 1])


def test_lengths_that_are_evidently_equal_cost_nothing():
    x, at, mask = pt.dmatrix("x"), pt.lvector("at"), pt.matrix("mask", dtype="bool")
    for result, count in [(x[at], 1), (x[at, at + 1], 1), (x[mask], 1), (x[1:].set(2 * x[1:]), 0)]:
        assert sum(isinstance(node.op, Gather) for node in toposort([result])) == count
