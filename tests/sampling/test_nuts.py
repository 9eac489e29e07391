"""The transitions themselves, on targets whose answers are known."""

import contextlib
import ctypes
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import tensorlib as tl
from tensorlib import distributions as dist
from tensorlib.link.base import CCallable
from tensorlib.sampling.kernel import Cursor
from tensorlib.sampling.nuts.metric import Metric
from tensorlib.sampling.nuts.native import NativeTransitions
from tensorlib.sampling.nuts.state import NutsState, TreeLimits
from tensorlib.sampling.nuts.stepsize import StepSize

pytestmark = pytest.mark.filterwarnings("ignore::tensorlib.sampling.SamplingWarning")
DEEP = TreeLimits(10, 3)
START, GO = Cursor(0, 12345, 0), np.zeros(1, np.uint8)


def fixed_state(density, step, metric):
    position = np.full(density.ndim, 0.5)
    logp, gradient = density.value_and_grad(position)
    step = StepSize.starting_at(np.log(step), 0.0, 0.8)
    return NutsState(position, float(logp), gradient, step, metric)


@pytest.fixture(scope="module")
def skewed():
    m = tl.Model()
    m.param("x", dist.Gamma(2, 1), shape=2)
    return m.compile()


@pytest.mark.parametrize("step", [0.2, 0.9])
def test_any_step_and_metric_leave_the_target_invariant(skewed, step):
    metric = Metric(np.array([0.5, 1.0]), np.array([[0.6, 0.8]]), np.array([2.5]))
    made = NativeTransitions(skewed)(fixed_state(skewed, step, metric), START, 200_000, DEEP, GO)
    for column in np.exp(made.positions[::20]).T:
        assert stats.kstest(column, stats.gamma(2).cdf).pvalue > 0.001
    kinetic = (made.info["energy"] + made.logp)[::20]
    assert stats.kstest(kinetic, stats.expon.cdf).pvalue > 0.001


def test_statistics_describe_the_draw(skewed):
    made = NativeTransitions(skewed)(
        fixed_state(skewed, 0.3, Metric.diagonal(np.ones(2))), START, 200, TreeLimits(3, 0), GO
    )
    x, row = made.positions, made.info
    np.testing.assert_allclose(made.logp, (stats.gamma(2).logpdf(np.exp(x)) + x).sum(1))
    np.testing.assert_allclose(made.gradients, 2 - np.exp(x), atol=1e-12)
    np.testing.assert_allclose(row["step_size"], 0.3)
    assert (2 ** (row["tree_depth"] - 1) <= row["n_steps"]).all()
    assert (row["n_steps"] < 2 ** row["tree_depth"]).all()
    assert set(row["n_steps"][row["reached_max_treedepth"]]) == {7}


@pytest.mark.parametrize(("step", "steps"), [(0.3, 15), (0.15, 31), (0.035, 127)])
def test_trajectories_stop_after_half_an_orbit(step, steps):
    m = tl.Model()
    m.param("x", dist.Normal(0, 1), shape=200)
    density = m.compile()
    state = fixed_state(density, step, Metric.diagonal(np.ones(200)))
    assert set(NativeTransitions(density)(state, START, 100, DEEP, GO).info["n_steps"][10:]) == {
        steps
    }


def test_a_chain_does_not_depend_on_how_it_is_cut(skewed):
    kernel, state = NativeTransitions(skewed), fixed_state(skewed, 0.5, Metric.diagonal(np.ones(2)))
    whole = kernel(state, START, 20, DEEP, GO)
    rest = kernel(kernel(state, START, 7, DEEP, GO).state, START.after(7), 13, DEEP, GO)
    np.testing.assert_array_equal(rest.positions, whole.positions[7:])
    assert len(kernel(state, START, 20, DEEP, np.ones(1, np.uint8)).info) == 0


def half_normal_by_status(status):
    pointer = ctypes.POINTER(ctypes.c_double)

    @ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, pointer, pointer, pointer, ctypes.c_void_p)
    def call(n, x, gradient, logp, user_data):
        logp[0], gradient[0] = -0.5 * x[0] ** 2, -x[0]
        return status if x[0] < 0 else 0

    handle = CCallable(ctypes.cast(call, ctypes.c_void_p).value, 0)
    density = SimpleNamespace(
        ndim=1,
        c_callable=lambda: contextlib.nullcontext(handle),
        value_and_grad=lambda x: (-0.5 * x @ x, -x),
    )
    state = fixed_state(density, 0.3, Metric.diagonal(np.ones(1)))
    return NativeTransitions(density)(state, START, 20_000, DEEP, GO)


def test_a_bad_point_is_a_divergence():
    made = half_normal_by_status(1)
    assert made.info["diverging"].any()
    assert stats.kstest(made.positions[::20, 0], stats.halfnorm.cdf).pvalue > 0.001


def test_a_fatal_status_raises():
    with pytest.raises(RuntimeError, match="status -2"):
        half_normal_by_status(-2)


def test_the_cached_sampler_loads_without_numba(skewed):
    NativeTransitions(skewed)
    code = (
        "import sys; from tensorlib.sampling.nuts.native import NativeTransitions; "
        "NativeTransitions(None); "
        "sys.exit('numba' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_simulation_based_calibration():
    """Talts and others, 2018: a parameter drawn from the prior ranks uniformly in its posterior."""
    rng, groups, ranks = np.random.default_rng(0), 4, []
    m = tl.Model()
    mu, tau = m.param("mu", dist.Normal(0, 1)), m.param("tau", dist.HalfNormal(1))
    sigma = m.param("sigma", dist.Gamma(8, 8))
    theta = m.track("theta", mu + tau * m.param("z", dist.Normal(0, 1), shape=groups))
    m.observe("y", dist.Normal(theta, sigma), m.data("seen", np.zeros((2, groups))))
    density = m.compile()
    for seed in range(300):
        true = {"mu": rng.normal(), "tau": abs(rng.normal()), "sigma": rng.gamma(8, 1 / 8)}
        true["theta"] = rng.normal(true["mu"], true["tau"], groups)
        m.set_data({"seen": rng.normal(true["theta"], true["sigma"], (2, groups))})
        settings = {"chains": 1, "thin": 10, "target_accept": 0.9, "progressbar": False}
        posterior = tl.sample(density, 990, 300, seed=seed, **settings)["posterior"]
        ranks.append(np.hstack([(posterior[k].values[0] < v).sum(0) for k, v in true.items()]))
    for column in np.transpose(ranks):
        assert stats.chisquare(np.bincount(column // 10, minlength=10)).pvalue > 0.002
