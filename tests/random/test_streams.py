"""How generators advance: streams, explicit updates, loops, branches and batching."""

import inspect
import pickle

import numpy as np
import pytest
from scipy import stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import random
from tensorlib.errors import NullTypeGradError
from tensorlib.graph.replace import graph_replace, vectorize_graph
from tensorlib.ifelse import ifelse
from tensorlib.random import RandomStream
from tests.support import assert_close


def all_differ(*arrays):
    values = np.concatenate([np.ravel(x) for x in arrays])
    return np.unique(values).size == values.size


def test_each_draw_of_a_stream_has_its_own_child_of_the_seed():
    stream = RandomStream(3)
    with pytest.raises(TypeError):
        stream.normal(unknown=1)
    fn = tl.function([], [stream.normal(size=2), stream.poisson(40.0)], mode="FAST_COMPILE")
    first, second = map(np.random.default_rng, np.random.SeedSequence(3).spawn(2))
    for _ in range(2):
        x, y = fn()
        assert_close(x, first.normal(size=2), rtol=0)
        assert y == second.poisson(40.0)


def test_a_generator_seeds_a_stream():
    first, second = (RandomStream(np.random.default_rng(1)) for _ in range(2))
    x, y = first.normal(), second.normal()
    fn = tl.function([], [x, y], mode="FAST_COMPILE")
    draws = fn()
    first.seed()
    assert draws[0] == draws[1] == fn()[0]
    assert x.rng.name == "normal_rng"


def test_seeding_sharing_and_pickling(mode):
    stream = RandomStream(7)
    x = stream.normal(size=3)
    one, other = tl.function([], x, mode=mode), tl.function([], 1 * x, mode=mode)
    draws = [one(), other(), one(), other()]
    assert all_differ(*draws)
    stream.seed()
    assert_close([other(), other(), one(), one()], draws, rtol=0)
    stream.seed(8)
    assert all_differ(one(), *draws)

    copy, copied_stream = pickle.loads(pickle.dumps((one, stream)))
    assert_close([copy(), copy()], [one(), one()], rtol=0)
    copied_stream.seed(7)
    assert_close(copy(), draws[0], rtol=0)

    saved = x.rng.get_value()
    expected = one()
    x.rng.set_value(saved)
    assert_close(one(), expected, rtol=0)


def test_default_updates_can_be_turned_off_and_passed_by_hand():
    stream = RandomStream(1)
    x = stream.uniform()
    frozen = tl.function([], x, no_default_updates=True, mode="FAST_COMPILE")
    moving = tl.function(
        [], x, updates=stream.updates(), no_default_updates=True, mode="FAST_COMPILE"
    )
    assert frozen() == frozen() == moving() != moving()


def test_explicit_generators(mode):
    rng = random.shared_rng(seed=153)
    middle, x = rng.normal(size=2)
    y = random.t(3.0, size=2, rng=middle)
    same, again = random.normal(size=2, rng=rng), random.normal(size=2, rng=middle)
    fn = tl.function([], [x, y, same, again], updates={rng: y.owner.outputs[0]}, mode=mode)
    first, second = fn(), fn()
    assert_close(first[2], first[0], rtol=0)
    assert all_differ(*first[1:], *second[1:])
    rng.set_value(seed=153)
    assert_close(fn(), first, rtol=0)


def test_a_generator_as_input_and_output(mode):
    rng, given = random.rng("rng"), np.random.default_rng(5)
    fn = tl.function([rng], list(rng.integers(2**20, size=3)), mode=mode)
    following, x = fn(given)
    assert given.bit_generator.state == np.random.default_rng(5).bit_generator.state
    assert (
        following.bit_generator.state["state"]["inc"] == given.bit_generator.state["state"]["inc"]
    )
    assert all_differ(x, fn(following)[1])
    if mode != "JAX":  # Three draws leave half of a 64-bit word in the generator's buffer.
        assert_close([*x, *fn(following)[1]], given.integers(2**20, size=6), rtol=0)


def test_draws_in_a_loop(mode):
    stream, rng = RandomStream(2), random.shared_rng(seed=4)
    walk = tl.scan(
        lambda x: stream.normal(x), outputs_info=pt.zeros(()), n_steps=50, return_updates=False
    )

    def step(generator):
        following, x = generator.exponential()
        return x, following

    waits, last = tl.scan(step, outputs_info=[None, rng], n_steps=50, return_updates=False)
    fn = tl.function([], [walk, waits], updates={rng: last}, mode=mode)
    (walk1, waits1), (walk2, waits2) = fn(), fn()
    steps = np.diff([walk1, walk2], prepend=0).ravel()
    assert all_differ(steps.round(9), waits1, waits2)
    assert stats.kstest(steps, "norm").pvalue > 1e-4
    if mode != "JAX":
        assert_close([*waits1, *waits2], np.random.default_rng(4).exponential(size=100), rtol=0)


def test_only_the_branch_taken_draws(mode):
    rng, flag, scale = random.shared_rng(seed=1), pt.scalar("flag", dtype="bool"), pt.dscalar()
    following, x = ifelse(flag, list(rng.normal(0, scale)), [rng, pt.constant(0.0)])
    fn = tl.function([flag, scale], x, updates={rng: following}, mode=mode)
    first = fn(True, 1.0)
    assert fn(False, -1.0) == 0
    second = fn(True, 1.0)
    rng.set_value(seed=1)
    assert fn(True, 1.0) == first != second == fn(True, 1.0)


def test_batching_gives_each_member_its_own_draws(mode):
    stream, loc, p = RandomStream(1), pt.dscalar("loc"), pt.dvector("p")
    single = [
        stream.cauchy(loc, size=3),
        stream.multivariate_normal(p, np.eye(3), size=2),
        stream.dirichlet(p),
        stream.choice(3, size=2, p=p, replace=False),
        stream.choice(p * 10, size=(2, 1)),
        stream.permutation(p),
    ]
    locs, ps = pt.dvector("locs"), pt.dmatrix("ps")
    fn = tl.function([locs, ps], vectorize_graph(single, {loc: locs, p: ps}), mode=mode)
    weights = np.tile([[0.1, 0.2, 0.7], [0.6, 0.4, 0.0]], (1000, 1))
    results, later = (list(map(np.asarray, fn(np.zeros(2000), weights))) for _ in range(2))
    cauchy, normal, shares, pairs, items, orders = results
    assert [x.shape[1:] for x in results] == [(3,), (2, 3), (3,), (2,), (2, 1), (3,)]
    assert all_differ(cauchy, normal, *later[:2])
    assert_close(shares.reshape(-1, 2, 3).mean(0), weights[:2], atol=0.05)
    assert_close(np.sort(pairs[1::2]), np.tile([0, 1], (1000, 1)))
    # The second of two is item 0 after item 1 or after item 2.
    assert abs(np.mean(pairs[::2, 1] == 0) - (0.2 * 0.1 / 0.8 + 0.7 * 0.1 / 0.3)) < 0.05
    assert set(items[::2].flat) == {1, 2, 7}
    assert set(items[1::2].flat) == {6, 4, 0}
    assert_close(np.sort(orders), np.sort(weights))
    assert len(np.unique(orders, axis=0)) == 12


def test_a_rebuilt_draw_still_advances():
    old, new = pt.dscalar("old"), pt.dscalar("new")
    x = graph_replace(RandomStream(1).normal(old, size=3), {old: new})
    fn = tl.function([new], x, mode="FAST_COMPILE")
    assert all_differ(fn(0.0), fn(0.0))


@pytest.mark.parametrize("name", ["normal", "cauchy", "pareto"])
def test_no_gradient_through_parameters_but_one_around_the_draw(name):
    scale, stream = pt.dscalar("scale"), RandomStream(1)
    with pytest.raises(NullTypeGradError, match=name):
        tl.grad(getattr(stream, name)(1.0, scale), scale)
    noise = getattr(stream, name)(1.0)
    slope, value = tl.function([], [tl.grad(scale * noise, scale), noise], mode="FAST_COMPILE")()
    assert slope == value


def test_names_and_signatures():
    stream = RandomStream(1)
    assert stream.normal(name="x").name == "x"
    assert "normal" in dir(stream)
    assert list(inspect.signature(random.normal).parameters)[:4] == ["loc", "scale", "size", "rng"]
    assert pt.random.utils.RandomStream is RandomStream
    assert pt.random.basic.normal is pt.random.normal is random.normal
    assert random.rng().type == pt.random.type.random_generator_type
    assert all(getattr(random, name).__doc__ for name in random.__all__)
    for owner in stream, random.shared_rng(seed=1), pt.dscalar():
        assert not hasattr(owner, "gaussian")
    assert not hasattr(pt.dscalar(), "normal")


def test_a_batched_loop_draws_for_each_member_and_advances(mode):
    stream, start, starts = RandomStream(1), pt.dscalar("start"), pt.dvector("starts")
    walk = tl.scan(stream.normal, outputs_info=start, n_steps=4, return_updates=False)
    fn = tl.function([starts], vectorize_graph(walk, {start: starts}), mode=mode)
    steps = np.diff([fn(np.zeros(3)), fn(np.zeros(3))], prepend=0)
    assert steps.shape == (2, 3, 4)
    assert all_differ(steps.round(9))
