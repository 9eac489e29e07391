"""`scan_checkpoints`, and the short forms of `scan` in PyTensor's order of arguments."""

import tracemalloc

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.graph.replace import vectorize_graph
from tensorlib.scan import scan_checkpoints, until, views
from tests.support import assert_close, central_differences


def saved_steps(rows, rate):
    state, results = np.zeros(2), []
    for at, row in enumerate(rows, 1):
        state = np.tanh(rate * state + row)
        if at % 3 == 0 or at == len(rows):
            results.append([row * rate, state])
    return np.reshape(results, (-1, 2, 2)).swapaxes(0, 1)


def test_values_gradients_and_batches(mode):
    rows, rate, rates = pt.matrix("rows", shape=(None, 2)), pt.dscalar("rate"), pt.dvector("rates")
    outputs, _ = scan_checkpoints(
        lambda row, state, rate: [row * rate, pt.tanh(rate * state + row)],
        rows,
        [None, pt.zeros(2)],
        rate,
        save_every_N=3,
    )
    slopes = tl.grad((outputs[0] * outputs[1]).sum(), [rows, rate])
    batched = vectorize_graph(outputs[1], {rate: rates})
    fn = tl.function([rows, rate, rates], [*outputs, batched, *slopes], mode=mode)
    for n in [7] if mode == "JAX" else [0, 2, 6, 7]:
        values = [np.random.default_rng(n).normal(size=(n, 2)), 0.8]
        results = fn(*values, [0.1, 0.5])
        assert_close(results[:2], saved_steps(*values))
        assert_close(results[2], [saved_steps(values[0], each)[1] for each in (0.1, 0.5)])
        for at, slope in enumerate(results[3:]):
            expected = central_differences(lambda *xs: saved_steps(*xs).prod(0).sum(), values, at)
            assert_close(slope, expected, 1e-6, 1e-8)


def test_a_gradient_stores_few_states():
    start, value = pt.dvector("start"), np.full(5000, 0.01)
    states = scan_checkpoints(pt.sin, None, start, n_steps=400, save_every_N=20)[0]
    fn = tl.function([start], tl.grad(states[-1].sum(), start), mode="FAST_COMPILE")
    tracemalloc.start()
    try:
        fn(value)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 130 * value.nbytes


def test_updates_and_draws_go_through_every_step():
    total, stream = tl.shared(0.0), tl.random.RandomStream(5)
    _, updates = scan_checkpoints(lambda x: {total: total + x}, np.arange(8.0), save_every_N=3)
    tl.function([], [], updates=updates, mode="FAST_COMPILE")()
    assert total.get_value() == 28

    walk = scan_checkpoints(stream.normal, None, 0.0, n_steps=5, save_every_N=2)[0]
    other = tl.random.RandomStream(5)
    whole = tl.scan(other.normal, None, 0.0, n_steps=5)[0]
    fn = tl.function([], [walk, whole[[1, 3, 4]]], mode="FAST_COMPILE")
    first, second = fn(), fn()
    assert_close(*first)
    assert_close(*second)
    assert (first[0] != second[0]).all()


def test_mistakes_are_explained():
    with pytest.raises(ValueError, match="save_every_N is 0"):
        scan_checkpoints(pt.sin, None, 1.0, n_steps=5, save_every_N=0)
    with pytest.raises(ValueError, match="leave out `until`"):
        scan_checkpoints(lambda x: (x + 1, until(x > 2)), None, 1.0, n_steps=5)


def test_short_forms():
    x = pt.as_tensor([3.0, -1.0, 2.0])
    outputs = [
        tl.map(pt.neg, x, None, -1, True, None, "name", False),
        tl.foldr(lambda new, old: 2 * old + new, x, 0.0, None, None, "name", False),
        views.filter(lambda item: item > 0, x, go_backwards=True),
        *views.filter(lambda a, b: [a > 0, b > 0], [x, -x]),
    ]
    results = tl.function([], outputs, mode="FAST_COMPILE")()
    assert [y.tolist() for y in results] == [[-2, 1, -3], 9, [2, 3], [3, 2], [1]]
