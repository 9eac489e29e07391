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
