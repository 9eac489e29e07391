import itertools
from functools import partial

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.errors import ShapeError
from tensorlib.random import RandomStream, shared_rng
from tensorlib.scan import until
from tests.support import assert_close, central_differences

pytestmark = pytest.mark.filterwarnings("error:scan")

V = np.array([0.5, -1.0, 2.0, 0.25, 1.5])


def stacked(*args, **kwargs):
    return tl.scan(*args, **kwargs, return_updates=False)


def test_the_module_is_also_the_function():
    import tensorlib.scan.utils

    assert tensorlib.scan.until is tensorlib.scan.utils.until is until
    result, updates = tensorlib.scan(lambda a: a, pt.dvector())
    assert (result.ndim, updates) == (1, {})
    assert isinstance(stacked(lambda a: a, pt.dvector(), return_list=True), list)


def test_sequences_taps_and_directions(mode):
    x, n = pt.dvector("x"), pt.iscalar("n")
    cases = [
        (stacked(lambda a, b: a * b, [x, x[1:]]), V[:-1] * V[1:]),
        (stacked(lambda a: a + 1, x, n_steps=n), V[:3] + 1),
        (stacked(lambda a, b: a - b, {"input": x, "taps": [-1, 1]}), V[:-2] - V[2:]),
        (stacked(lambda a: a, {"input": x, "taps": [2]}), V[2:]),
        (stacked(lambda a: a, {"input": x, "taps": [-2]}), V[:-2]),
        (stacked(lambda a, b: a - b, [x, x[:3]], go_backwards=True), V[:1:-1] - V[2::-1]),
        (stacked(lambda a, b: b + a, x, 0.0, go_backwards=True), V[::-1].cumsum()),
        (stacked(lambda a: a, {"input": x, "taps": [9]}), V[:0]),
        (tl.map(lambda a, k: a**k, x, n)[0], V**3),
        (tl.reduce(lambda a, b: a + b, x, 0.0)[0], V.sum()),
        (tl.foldl(lambda a, b: 10 * b + a, x, 0.0)[0], np.polyval(V, 10)),
        (tl.foldr(lambda a, b: 10 * b + a, x, 0.0, return_updates=False), np.polyval(V[::-1], 10)),
    ]
    results = tl.function([x, n], [graph for graph, _ in cases], mode=mode)(V, 3)
    for result, (_, expected) in zip(results, cases, strict=True):
        assert_close(result, expected)


def test_outputs_with_and_without_feedback(mode):
    start = pt.lvector("start")
    squares, fibonacci, count = stacked(
        lambda a, b, k: (k**2, a + b, k + 1),
        outputs_info=[None, {"initial": start, "taps": [-2, -1]}, np.int64(0)],
        n_steps=6,
    )
    assert fibonacci.type.shape == (6,)
    results = tl.function([start], [squares, fibonacci, count], mode=mode)([0, 1])
    assert_close(results, [np.arange(6) ** 2, [1, 2, 3, 5, 8, 13], np.arange(1, 7)])


def test_until_keeps_the_step_that_stops(mode):
    limit = pt.dscalar("limit")
    powers = stacked(lambda p: (2 * p, until(2 * p > limit)), outputs_info=1.0, n_steps=6)
    fn = tl.function([limit], powers, mode=mode)
    assert_close(fn(5), [2, 4, 8])
    assert_close(fn(1e9), 2.0 ** np.arange(1, 7))


def test_nested_loops_to_second_order(mode):
    x, rate = pt.dvector("x"), pt.dscalar("rate")

    def outer(value, state):
        return stacked(lambda s: pt.tanh(rate * s + value), outputs_info=state, n_steps=2)[-1]

    def reference(values, rate):
        states = [0.1]
        for value in values:
            states.append(np.tanh(rate * np.tanh(rate * states[-1] + value) + value))
        return sum(states[1:])

    cost = stacked(outer, x, 0.1).sum()
    slope = tl.grad(cost, rate)
    fn = tl.function([x, rate], [cost, tl.grad(cost, x), slope, tl.grad(slope, rate)], mode=mode)
    value, in_x, in_rate, curvature = fn(V, 0.7)
    assert_close(value, reference(V, 0.7))
    assert_close(in_x, central_differences(reference, (V, 0.7), 0), rtol=1e-6)
    assert_close(in_rate, central_differences(reference, (V, 0.7), 1), rtol=1e-6)
    assert_close(curvature, central_differences(lambda r: fn(V, r)[2], (0.7,), 0), rtol=1e-6)


def test_a_truncated_gradient_flows_through_the_last_steps_alone(mode):
    x, rate, start = pt.dvector("x"), pt.dscalar("rate"), pt.dvector("start")
    state, gradients = {"initial": start, "taps": [-2, -1]}, []

    def step(value, earlier, last):
        return np.tanh(value + earlier + rate * last)

    def reference(*point, count):
        """The steps before the last `count` see the arguments where they were."""
        frozen, states = [*arguments[2]], [*point[2]]
        for t in range(len(V)):
            frozen.append(np.tanh(V[t] + frozen[-2] + arguments[1] * frozen[-1]))
            moving = np.tanh(point[0][t] + states[-2] + point[1] * states[-1])
            states.append(moving if t >= len(V) - count else frozen[-1])
        return sum(states[2:])

    for count in (2, 4, 9):
        gradients += tl.grad(
            stacked(step, x, state, truncate_gradient=count).sum(), [x, rate, start]
        )
    arguments = V, 0.7, [0.1, -0.2]
    results = iter(tl.function([x, rate, start], gradients, mode=mode)(*arguments))
    for count, index in itertools.product((2, 4, 9), range(3)):
        expected = central_differences(partial(reference, count=count), arguments, index)
        assert_close(next(results), expected, rtol=1e-6, atol=1e-9)


def test_reduce_gives_a_generator_whole():
    first = shared_rng(seed=3)

    def step(value, rng, total):
        following, noise = rng.normal(value)
        return following, total + noise

    (last, total), _ = tl.reduce(step, V, [first, 0.0])
    fn = tl.function([], total, updates={first: last}, mode="FAST_COMPILE")
    assert_close([fn(), fn()], np.random.default_rng(3).normal([V, V]).sum(1))


def test_a_draw_that_cannot_change_from_step_to_step_gets_a_warning():
    for rng in (None, shared_rng(seed=1)):
        with pytest.warns(UserWarning, match="normal uses the same random numbers at every step"):
            tl.scan(partial(tl.random.normal, rng=rng), n_steps=3)


def test_a_step_may_differentiate_its_non_sequences(mode):
    x = pt.dvector("x")
    rows = stacked(lambda i, y, x: tl.grad(y[i], x), pt.arange(x.shape[0]), None, [x**2, x])
    assert_close(tl.function([x], rows, mode=mode)(V), np.diag(2 * V))


@pytest.mark.parametrize("form", [dict, lambda updates: list(updates.items())])
def test_updates_carry_shared_variables(mode, form):
    x, total = pt.dvector("x"), tl.shared(1.0, "total")
    before, updates = tl.scan(lambda a: (total * 1, form({total: total + a})), x)
    fn = tl.function([x], before, updates=updates, mode=mode)
    assert_close(fn(V), 1 + V.cumsum() - V)
    assert_close(total.get_value(), 1 + V.sum())


def test_a_default_update_from_outside_applies_at_each_step_and_is_kept():
    count = tl.shared(np.int64(0))
    count.default_update = following = count + 1
    seen, updates = tl.scan(lambda: 10 * count, n_steps=3)
    assert_close(tl.function([], seen, updates=updates, mode="FAST_COMPILE")(), [0, 10, 20])
    assert count.get_value() == 3 and count.default_update is following


def test_a_step_with_updates_alone():
    count = tl.shared(np.int64(0))
    nothing, updates = tl.scan(lambda: {count: count + 2}, n_steps=4)
    tl.function([], [], updates=updates, mode="FAST_COMPILE")()
    assert nothing is None and count.get_value() == 8


def test_draws_differ_at_each_step_and_call(mode):
    srng = RandomStream(1)
    fixed = srng.normal()

    def step(level):
        inner = stacked(lambda: srng.normal(level), n_steps=3)
        return srng.normal(level), inner - level, fixed

    walk, inner, same = stacked(step, None, [0.0, None, None], n_steps=50)
    fn = tl.function([], [walk, inner, same], mode=mode)
    calls = [fn(), fn()]
    noise = np.concatenate([[*np.diff(walk), *inner.ravel()] for walk, inner, _ in calls])
    assert len(np.unique(noise.round(9))) == noise.size
    assert abs(noise.std() - 1) < 0.15
    assert len(np.unique([same for _, _, same in calls])) == 2


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "NUMBA", "C"])
def test_explicit_generators_give_numpys_draws(mode):
    first, second = shared_rng(seed=3), shared_rng(seed=4)

    def by_updates(rng):
        following, value = tl.random.normal(rng=rng, return_next_rng=True)
        return value, {rng: following}

    a, updates = tl.scan(by_updates, non_sequences=first, n_steps=4)
    updates[second], b = stacked(
        lambda rng: tl.random.normal(rng=rng, return_next_rng=True), None, [second, None], n_steps=4
    )
    fn = tl.function([], [a, b], updates=updates, mode=mode)
    expected = [np.random.default_rng(seed).normal(size=8) for seed in (3, 4)]
    assert_close(np.hstack([fn(), fn()]), expected)


def test_bad_step_counts_are_refused_when_run(mode):
    x, n = pt.dvector("x"), pt.lscalar("n")
    fn = tl.function([x, n], stacked(lambda a, b: a + b, x, 0.0, n_steps=n), mode=mode)
    assert_close(fn(V, 0), V[:0])
    with pytest.raises(ValueError, match="n_steps is 6, but a sequence has elements for only 5"):
        fn(V, 6)
    with pytest.raises(ValueError, match="n_steps is -1"):
        fn(V, -1)


def test_mistakes_are_explained():
    x, total = pt.dvector("x"), tl.shared(0.0, "total")
    for error, message, step, options in [
        (ValueError, "sequences or n_steps", lambda: 1.0, {"sequences": None}),
        (ValueError, "returns 2 outputs", lambda a, b: (a, b), {"outputs_info": 0.0}),
        (TypeError, "value 0 is.*int64.*0.0", lambda a, b: a + b, {"outputs_info": np.int64(0)}),
        (ValueError, "return_updates=True", lambda a: (a, {total: a}), {}),
        (ValueError, "last thing", lambda a: (until(a > 0), a), {}),
        (ShapeError, "must be a scalar", lambda a: (a, until(x > a)), {}),
        (TypeError, "integer scalar", lambda a: a, {"n_steps": 2.5}),
        (TypeError, "is a scalar", lambda a: a, {"sequences": total}),
        (ShapeError, "need 2", min, {"outputs_info": {"initial": [1.0], "taps": [-2]}}),
        (ValueError, "negative", min, {"outputs_info": {"initial": x, "taps": [0]}}),
        (ValueError, "-1 or positive", lambda a: a, {"truncate_gradient": 0}),
        (ValueError, "leaves open", lambda a: (a, until(a > 0)), {"truncate_gradient": 2}),
        (TypeError, "1 elements of sequences, then 1 earlier", lambda a: a, {"outputs_info": 0.0}),
        (TypeError, "^.* is symbolic", lambda a: a or a, {}),
    ]:
        with pytest.raises(error, match=message):
            stacked(step, **{"sequences": x, **options})
