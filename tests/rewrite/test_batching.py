"""Models with a term for each of many groups are batched, and nothing that a user sees changes."""

import pickle

import numpy as np
import pytest
from scipy import stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.errors import ShapeError
from tensorlib.ifelse import ifelse
from tensorlib.link import native
from tensorlib.sampling.trace import build_trace
from tests.support import assert_close

GROUPS = 17


def regression(groups=GROUPS):
    """A model with ragged data, and those data."""
    rng, m, data = np.random.default_rng(0), tl.Model(), {}
    slope = m.param("slope", dist.Normal(0, 1))
    for i in range(groups):
        data |= {f"{name}{i}": rng.normal(size=2 + i % 5) for name in "xy"}
        mean = m.param(f"a{i}", dist.Normal(i, 2)) + slope * m.data(f"x{i}", data[f"x{i}"])
        m.observe(f"y{i}", dist.Normal(mean, 0.1 * (1 + i)), data[f"y{i}"])
    return m, data


def check_regression(density, data):
    point = np.random.default_rng(1).normal(size=1 + GROUPS)
    slope, *intercepts = point
    logp, gradient = stats.norm.logpdf(slope), np.array([-slope, *np.zeros(GROUPS)])
    pointwise = density.log_likelihood(point)
    for i, a in enumerate(intercepts):
        x, y, sigma = data[f"x{i}"], data[f"y{i}"], 0.1 * (1 + i)
        assert_close(pointwise[f"y{i}"], stats.norm.logpdf(y, a + slope * x, sigma))
        logp += stats.norm.logpdf(a, i, 2) + stats.norm.logpdf(y, a + slope * x, sigma).sum()
        pulls = (y - a - slope * x) / sigma**2
        gradient[[0, 1 + i]] += pulls @ x, pulls.sum() - (a - i) / 4
    found = density.value_and_grad(point)
    assert_close(found[0], logp)
    assert_close(found[1], gradient)


@pytest.fixture
def compiled_sizes(monkeypatch):
    """The number of nodes in each graph that the native back end is given."""
    sizes, init = [], native.NativeExecutable.__init__

    def record(self, request):
        sizes.append(len(tl.dprint(request.graph.outputs, file="str").splitlines()))
        init(self, request)

    monkeypatch.setattr(native.NativeExecutable, "__init__", record)
    return sizes


def test_ragged_groups_follow_set_data(mode):
    model, data = regression()
    density = model.compile(mode)
    check_regression(density, data)
    new = {"x3": np.arange(9.0), "y3": np.ones(9), "x4": np.empty(0), "y4": np.empty(0)}
    model.set_data(new)
    check_regression(density, data | new)


def test_a_pickled_density_is_batched_again():
    model, data = regression()
    check_regression(pickle.loads(pickle.dumps(model.compile())), data)


def test_what_is_compiled_does_not_grow_with_the_groups(compiled_sizes):
    for groups in 20, 40:
        model, _ = regression(groups)
        draws = model.compile().constrain(np.zeros((1, 2, 1 + groups)))
        trace = build_trace({"posterior": draws}, {}, {})
        tl.sample_posterior_predictive(model, trace)
        tl.compute_log_likelihood(model, trace)
        tl.sample_prior_predictive(model, 2)
    assert compiled_sizes[:5] == compiled_sizes[5:]


def test_lengths_that_differ_within_a_group_are_refused_though_their_totals_agree():
    model, _ = regression()
    density = model.compile()
    model.set_data({"x0": np.ones(3), "x1": np.ones(2)})
    with pytest.raises(ShapeError, match="y0"):
        density.value_and_grad(np.zeros(density.ndim))


def test_data_that_had_one_shape_may_stop_having_it():
    m = tl.Model()
    for i in range(GROUPS):
        steps = pt.diff(m.data(f"x{i}", np.arange(4.0) * i))
        m.potential(f"p{i}", -((steps - m.param(f"a{i}", dist.Flat())) ** 2).sum())
    density, point = m.compile(), np.arange(GROUPS) + 1.0
    assert density.value_and_grad(point)[0] == -3 * GROUPS
    m.set_data({"x0": np.zeros(9)})
    assert density.value_and_grad(point)[0] == -3 * GROUPS - 5


def test_an_invalid_parameter_in_one_term_rejects_the_point_and_is_named():
    m = tl.Model()
    for i in range(GROUPS):
        m.observe(f"y{i}", dist.Normal(0, m.param(f"s{i}", dist.Normal(1, 1))), np.ones(2 + i))
    density, point = m.compile("FAST_COMPILE"), np.where(np.arange(GROUPS) == 5, -1.0, 1.0)
    assert density.value_and_grad(point)[0] == -np.inf
    assert "y5" in density.explain(point)
    with pytest.raises(ValueError, match=r"sigma must be .* -1\.0"):
        density.log_likelihood(point)


def test_a_branch_that_is_not_taken_stays_lazy():
    m = tl.Model()
    for i in range(GROUPS):
        a = m.param(f"a{i}", dist.Flat())
        m.potential(f"p{i}", ifelse(a > 0, dist.logp(dist.Normal(0, a), 0.0), a))
    assert m.compile("FAST_COMPILE").value_and_grad(-np.ones(GROUPS))[0] == -GROUPS


def test_a_switch_keeps_nan_out_of_the_gradient():
    m = tl.Model()
    for i in range(GROUPS):
        a = m.param(f"a{i}", dist.Flat(), shape=2)
        m.potential(f"p{i}", pt.switch(a[0] > 0, pt.log(a) @ a, -a[0]))
    logp, gradient = m.compile("FAST_COMPILE").value_and_grad(-np.ones(2 * GROUPS))
    assert (logp, gradient.tolist()) == (GROUPS, [-1, 0] * GROUPS)


@pytest.mark.parametrize("backend", ["NUMBA", "JAX"])
def test_batched_draws_are_independent_and_the_same_for_all_that_use_them(backend):
    m = tl.Model()
    for i in range(GROUPS):
        a = m.param(f"a{i}", dist.Normal(i, 2))
        y = m.observe(f"y{i}", dist.Normal(a, 0.1 * (1 + i)), np.zeros(2 + i % 3))
    m.track("last", y.sum() + a + m["a3"])
    trace = tl.sample_prior_predictive(m, 2000, seed=1, mode=backend)
    draws = {**trace["prior"].data_vars, **trace["prior_predictive"].data_vars}
    draws = {name: x.values[0] for name, x in draws.items()}
    assert_close(draws["last"], draws["y16"].sum(1) + draws["a16"] + draws["a3"])
    columns = []
    for i in range(GROUPS):
        a, y = draws[f"a{i}"], draws[f"y{i}"]
        assert y.shape == (2000, 2 + i % 3)
        columns += [(a - i) / 2, *(y.T - a) / (0.1 * (1 + i))]
    assert stats.kstest(np.ravel(columns), "norm").pvalue > 0.001
    np.testing.assert_allclose(np.cov(columns), np.eye(len(columns)), atol=0.12)
