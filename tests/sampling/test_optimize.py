import numpy as np
import pytest

import tensorlib as tl
from tensorlib import distributions as dist
from tensorlib.sampling import SamplingWarning
from tests.support import assert_close

PYTHON = {"mode": "FAST_COMPILE"}


def test_flat_priors_give_least_squares(mode):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 3)) * [1, 100, 0.01]
    y = x @ [2, -0.03, 50] + rng.normal(size=40)
    m = tl.Model()
    mu = m.track("mu", x @ m.param("beta", dist.Flat(), shape=3))
    m.observe("y", dist.Normal(mu, m.param("sigma", dist.HalfFlat())), y)
    found, (beta, (squares,), *_) = tl.find_map(m, mode=mode), np.linalg.lstsq(x, y)
    assert_close(found["beta"], beta, rtol=1e-5)
    assert_close(found["sigma"], np.sqrt(squares / 40), rtol=1e-5)
    assert_close(found["mu"], x @ beta, atol=1e-4)


def test_the_jacobian_moves_the_mode():
    m = tl.Model()
    m.param("rate", dist.Gamma(3, 2))
    assert_close(tl.find_map(m, **PYTHON)["rate"], 1.0, rtol=1e-6)
    assert_close(tl.find_map(m.compile(**PYTHON), jacobian=True)["rate"], 1.5, rtol=1e-6)


def test_the_search_steps_back_from_invalid_points():
    m = tl.Model()
    m.param("share", dist.Beta(3, 400), transform=None)
    assert_close(tl.find_map(m, {"share": 0.5}, **PYTHON)["share"], 2 / 401, rtol=1e-6)
    with pytest.raises(ValueError, match=r"(?s)not finite at the start.*'share' is -inf"):
        tl.find_map(m, {"share": 2.0}, **PYTHON)


def test_a_search_that_does_not_settle_warns():
    m = tl.Model()
    m.param("z", dist.Normal(0, m.param("tau", dist.HalfNormal(1))), shape=3)
    with pytest.warns(SamplingWarning, match="no smooth maximum"):
        tl.find_map(m, **PYTHON)


@pytest.mark.filterwarnings("error::tensorlib.sampling.SamplingWarning")
@pytest.mark.parametrize(
    ("unit", "origin", "width"), [(1e6, 0, 1e6), (1e12, 0, 1), (1e-9, 0, 1e6), (1, 1.7e9, 1e3)]
)
def test_the_mode_is_found_in_any_units(unit, origin, width):
    rng = np.random.default_rng(0)
    offsets = rng.uniform(0, width, 80)
    y = unit * rng.normal(80 + 5 * offsets / width, 1)
    m = tl.Model()
    mean = m.param("base", dist.Flat()) + (origin + offsets) * m.param("slope", dist.Flat())
    m.observe("y", dist.Normal(mean, m.param("noise", dist.HalfFlat())), y)
    found, (slope, base) = tl.find_map(m, **PYTHON), np.polyfit(offsets, y, 1)
    expected = [slope, base - slope * origin, np.std(y - base - slope * offsets)]
    np.testing.assert_allclose([found[n] for n in ("slope", "base", "noise")], expected, rtol=1e-5)


@pytest.mark.filterwarnings("error::tensorlib.sampling.SamplingWarning")
def test_many_parameters_may_each_have_their_own_units():
    scales = np.geomspace(1e-8, 1e10, 150)
    m = tl.Model()
    m.observe("y", dist.Normal(m.param("x", dist.Normal(0, scales)), scales), 6 * scales)
    np.testing.assert_allclose(tl.find_map(m, **PYTHON)["x"], 3 * scales, rtol=1e-6)


def test_a_symmetric_start_does_not_end_on_a_saddle():
    m = tl.Model()
    y = np.array([-6.0, -5, -4, 4, 5, 6])
    m.observe("y", dist.NormalMixture([0.5, 0.5], m.param("mu", dist.Flat(), shape=2), 1), y)
    assert_close(np.sort(tl.find_map(m, **PYTHON)["mu"]), [-5.0, 5.0], rtol=1e-5)


def test_running_out_of_iterations_names_what_is_left():
    m = tl.Model()
    m.param("settled", dist.Normal(0, 1))
    x = m.param("valley", dist.Flat(), shape=2)
    m.potential("banana", -((1 - x[0]) ** 2) - 100 * (x[1] - x[0] ** 2) ** 2)
    with pytest.warns(SamplingWarning, match="rises in 'valley'. Raise max_iterations"):
        tl.find_map(m, max_iterations=3, **PYTHON)


def test_the_result_can_be_a_start(quick):
    m = tl.Model()
    m.track("variance", m.param("scale", dist.Gamma(3, 1)) ** 2)
    m.param("on_a_bound", dist.Beta(3, 1))
    m.param("at_zero", dist.Exponential(1))
    best = tl.find_map(m, **PYTHON)
    assert_close(tl.find_map(m, best, **PYTHON)["variance"], 4.0, rtol=1e-3)
    assert abs(quick(m, initvals=best)["posterior"]["on_a_bound"].mean() - 0.75) < 0.05
    with pytest.raises(ValueError, match="no parameter 'variance'"):
        tl.find_map(m, {"variance": 4.0}, **PYTHON)
