import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.sampling import SamplingWarning
from tensorlib.sampling.nuts.adaptation import WindowAdaptation
from tensorlib.sampling.starts import find_start

FAR_OUT = {"log_rate": 400.0}


@pytest.fixture(scope="module")
def counts():
    """The posterior of the rate is Gamma(200, 10)."""
    m = tl.Model()
    m.observe("y", dist.Poisson(pt.exp(m.param("log_rate", dist.Flat()))), np.full(10, 20))
    return m.compile()


@pytest.fixture(scope="module")
def cliff():
    """A steep slope, and far up it a pit that no step can leave."""
    m = tl.Model()
    x = m.param("x", dist.Normal(0, 1))
    m.potential("pit", pt.switch((x > 10) & pt.neq(x, 50), -np.inf, 0.0))
    return m.compile()


def test_starts_avoid_hopeless_points_and_stay_apart():
    m = tl.Model()
    x = m.param("x", dist.Normal(0, 1), shape=2)
    m.potential("steep", -pt.exp(300 * x[0]))
    density = m.compile()
    starts = [find_start(density, np.zeros(2), key, prefer_centre=False) for key in range(40)]
    assert min(start.logp for start in starts) > -1e7
    assert np.std([start.position[1] for start in starts]) > 0.4


@pytest.mark.filterwarnings("error::tensorlib.sampling.SamplingWarning")
def test_a_chain_far_up_an_exponential_is_restarted(counts, quick):
    rate = np.exp(quick(counts, initvals=FAR_OUT)["posterior"]["log_rate"])
    np.testing.assert_allclose([rate.mean(), rate.std()], [20, 2**0.5], atol=0.3)


def test_a_restart_is_the_same_however_the_chain_is_run(
    cliff, quick, assert_same_draws, on_transitions, tmp_path
):
    options = {"initvals": [{"x": 50.0}, None]}
    expected = quick(cliff, cores=1, keep_warmup=True, **options)
    assert expected["warmup_posterior"]["x"][0, 40] == 50
    assert abs(expected["posterior"]["x"][0].mean()) < 0.4
    with ThreadPoolExecutor(2) as pool:
        assert_same_draws(quick(cliff, executor=pool, **options), expected)
    on_transitions(lambda cursor: None)
    assert_same_draws(quick(cliff, store=tmp_path, **options), expected)


def test_a_restart_that_is_interrupted_is_repeated(
    cliff, quick, assert_same_draws, monkeypatch, tmp_path
):
    options = {"initvals": {"x": 50.0}, "chains": 1}
    expected, original, calls = quick(cliff, **options), WindowAdaptation._warm_up_rival, []

    def interrupted(self, chain, stop, key):
        calls.append(key)
        signal.raise_signal(signal.SIGINT)
        while not stop[0]:
            time.sleep(0.01)
        return original(self, chain, stop, key)

    with monkeypatch.context() as patch, pytest.warns(SamplingWarning, match="interrupted"):
        patch.setattr(WindowAdaptation, "_warm_up_rival", interrupted)
        quick(cliff, store=tmp_path, **options)
    assert calls
    assert_same_draws(quick(cliff, store=tmp_path, **options), expected)


def test_chains_in_comparable_modes_stay_apart(quick):
    m = tl.Model()
    x = m.param("x", dist.Flat())
    # Both modes press against a bound, so both look stuck, and rivals all start in the higher.
    low = pt.switch(x > 100, 95 - x, -np.inf)
    m.potential("modes", pt.switch((x > 0) & (x < 50), -x, low))
    with pytest.warns(SamplingWarning) as caught:
        draws = quick(m, tune=500, initvals=[{"x": 1.0}, {"x": 101.0}])["posterior"]["x"]
    assert draws[0].max() < 50 < draws[1].min()
    assert any("R-hat" in str(each.message) for each in caught)


def test_a_healthy_chain_has_no_rival(schools, quick, monkeypatch):
    rivals = []
    monkeypatch.setattr(
        WindowAdaptation, "_warm_up_rival", lambda *arguments: rivals.append(arguments)
    )
    quick(schools, chains=8, draws=1)
    assert not rivals


def two_modes(depth, width):
    """A standard normal, and far off a mode that is `depth` lower and `width` times as wide."""
    m = tl.Model()
    x = m.param("x", dist.Flat())
    m.potential("modes", pt.logaddexp(-(x**2) / 2, -depth - ((x / width - 100) ** 2) / 2))
    return m.compile()


def test_a_chain_in_a_minor_mode_is_restarted(quick, assert_same_draws, tmp_path):
    def interrupt(chain, iteration, *draw):
        if iteration == 200:
            raise KeyboardInterrupt

    density, options = two_modes(20, 1), {"tune": 500, "initvals": [{"x": 100.0}, {"x": 0.0}]}
    expected = quick(density, cores=1, **options)
    assert abs(expected["posterior"]["x"]).max() < 5
    with pytest.warns(SamplingWarning, match="interrupted"):
        quick(density, store=tmp_path, callback=interrupt, **options)
    (tmp_path / "chain-0.npz").unlink()  # It then meets a chain that has gone on.
    with pytest.warns(SamplingWarning, match="drawn again"):
        assert_same_draws(quick(density, store=tmp_path, **options), expected)


def test_a_low_mode_that_is_wide_keeps_its_chain(quick):
    with pytest.warns(SamplingWarning, match="R-hat"):
        trace = quick(two_modes(20, 1e6), tune=500, initvals=[{"x": 1e8}, {"x": 0.0}])
    assert trace["posterior"]["x"][0].min() > 1e7
