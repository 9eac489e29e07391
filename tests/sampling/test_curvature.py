"""Posteriors whose curvature varies: split steps, and a warm-up that shortens the step."""

import numpy as np
import pytest
from scipy import stats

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

pytestmark = pytest.mark.filterwarnings("ignore::tensorlib.sampling.SamplingWarning")


def fixed_run(model, mode, step, count, halvings=3):
    """The positions and statistics of NUTS with a unit metric, and how many transitions split."""
    kernel = Nuts(choose_target(model, mode, False), Settings())
    ones = np.ones(kernel.target.density.ndim)
    state = kernel.init(0.1 * ones)._replace(
        step=StepSize.starting_at(np.log(step), 0.0, 0.8), metric=Metric.diagonal(ones)
    )
    cursor, positions, info = Cursor(0, 1, 0), [], []
    while (left := count - cursor.iteration) > 0:
        made = kernel.steps(state, cursor, left, np.zeros(1, np.uint8), TreeLimits(10, halvings))
        state, cursor = made.state, cursor.after(len(made.info))
        positions.append(made.positions)
        info.append(made.info)
    return np.concatenate(positions), np.concatenate(info), state.splits


def funnel(width):
    m = tl.Model()
    m.param("x", dist.Normal(0, pt.exp(m.param("v", dist.Normal(0, width)))))
    return m


@pytest.mark.parametrize("backend", ["NUMBA", "JAX"])
def test_split_steps_leave_a_funnel_invariant(backend):
    # One stay in the neck can give hundreds of divergences, so their rate needs a long run.
    positions, info, splits = fixed_run(funnel(1.0), backend, 0.8, 600_000)
    assert splits > 60_000
    assert info["diverging"].mean() < 0.005
    v, x = positions.T
    for standard in (v, x * np.exp(-v)):
        assert stats.kstest(standard[::50], stats.norm.cdf).pvalue > 0.001
    # A whole step is unstable below v = log(0.4), and this tail lies well inside that.
    np.testing.assert_allclose((v < -1.5).mean(), stats.norm.cdf(-1.5), rtol=0.15)


def test_whole_steps_diverge_in_that_funnel():
    _, info, splits = fixed_run(funnel(1.0), "NUMBA", 0.8, 20_000, halvings=0)
    assert splits == 0
    assert info["diverging"].mean() > 0.02


@pytest.mark.parametrize("backend", ["NUMBA", "JAX"])
def test_a_jump_that_no_split_can_smooth_is_still_crossed(backend):
    m = tl.Model()
    x = m.param("x", dist.Normal(0, 1))
    m.potential("jump", pt.switch(x > 2, 4.5, 0.0))
    positions, info, _ = fixed_run(m, backend, 0.7, 100_000)
    above = np.exp(4.5) * stats.norm.sf(2)
    np.testing.assert_allclose(
        (positions > 2).mean(), above / (above + stats.norm.cdf(2)), atol=0.05
    )
    assert not info["diverging"].any()


def test_warm_up_shortens_the_step_only_where_the_curvature_varies(quick):
    def acceptance(model, **options):
        trace = quick(model, tune=1000, draws=2000, chains=4, reparameterize=False, **options)
        return float(trace["sample_stats"]["acceptance_rate"].mean())

    normal, skewed = tl.Model(), tl.Model()
    normal.param("x", dist.Normal(0, 1), shape=5)
    skewed.param("x", dist.Gamma(0.3, 1), shape=5)
    assert 0.77 < acceptance(normal) < 0.85
    assert acceptance(skewed) > 0.87
    assert acceptance(skewed, target_accept=0.7) < 0.77
