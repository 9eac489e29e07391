"""NUTS in JAX makes the transitions of the native one, which is tested on known posteriors."""

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.sampling.kernel import Cursor
from tensorlib.sampling.nuts.kernel import Nuts
from tensorlib.sampling.nuts.metric import Metric
from tensorlib.sampling.nuts.state import TreeLimits
from tensorlib.sampling.nuts.stepsize import StepSize
from tensorlib.sampling.planning import choose_target
from tensorlib.sampling.settings import Settings

NDIM, RUNNING = 11, np.zeros(1, np.uint8)


@pytest.fixture(scope="module")
def kernels():
    """For a funnel with a jump, and with a bound beyond which a check fails."""
    m = tl.Model()
    v = m.param("v", dist.Normal(0, 1))
    x = m.param("x", dist.Normal(0, pt.exp(v)), shape=NDIM - 1)
    m.potential("jump", pt.switch(x[0] > 0.5, 4.5, 0.0))
    m.observe("y", dist.Normal(0, 2 - x[1]), [0.3, -1.0])
    return [Nuts(choose_target(m, mode, False), Settings(), NDIM) for mode in ("NUMBA", "JAX")]


def start(kernel, rank, step):
    rng = np.random.default_rng(rank)
    directions = np.linalg.qr(rng.normal(size=(NDIM, NDIM)))[0][:rank]
    metric = Metric(rng.uniform(0.5, 1.5, NDIM), directions, rng.uniform(0.3, 2, rank))
    search = StepSize.starting_at(np.log(step), 0.5, 0.8)
    return kernel.init(np.full(NDIM, 0.3))._replace(step=search, metric=metric)


@pytest.mark.parametrize(("rank", "limits"), [(0, (10, 3)), (3, (2, 1)), (NDIM, (10, 0))])
def test_both_make_the_same_transitions(kernels, rank, limits):
    state, seen = start(kernels[0], rank, 0.4), []
    search = state.step
    for iteration in range(0, 600, 2):
        cursor = Cursor(0, 2**64 - 300, iteration)
        ours, theirs = (k.steps(state, cursor, 2, RUNNING, TreeLimits(*limits)) for k in kernels)
        for name in ours.info.dtype.names:
            np.testing.assert_allclose(theirs.info[name], ours.info[name], rtol=1e-7, atol=1e-9)
        for field in ("positions", "gradients", "logp"):
            np.testing.assert_allclose(getattr(theirs, field), getattr(ours, field), 1e-7, 1e-9)
        np.testing.assert_allclose(theirs.state.step, ours.state.step, rtol=1e-7, atol=1e-9)
        assert theirs.state.splits == ours.state.splits
        state = ours.state._replace(step=search)
        seen.append(ours.info)
    info = np.concatenate(seen)
    assert 0 < info["diverging"].mean() < 1
    assert bool(state.splits) == bool(limits[1])
    assert info["reached_max_treedepth"].any() if limits[0] == 2 else info["tree_depth"].max() > 3


def test_draws_do_not_depend_on_how_a_run_is_cut_up(kernels):
    kernel, cursor = kernels[1], Cursor(0, 5, 0)
    state = start(kernel, 3, 0.2)
    whole = kernel.steps(state, cursor, 20, RUNNING)
    first = kernel.steps(state, cursor, 7, RUNNING)
    rest = kernel.steps(first.state, cursor.after(7), 13, RUNNING)
    np.testing.assert_array_equal(whole.positions[7:], rest.positions)
    np.testing.assert_array_equal(whole.info[7:], rest.info)
