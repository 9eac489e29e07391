"""Kernels other than NUTS, through the same driver."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from scipy import stats

import tensorlib as tl
from tensorlib import distributions as dist
from tensorlib.sampling import SamplingWarning
from tensorlib.sampling.cycle import Cycle
from tensorlib.sampling.driver import sample_with
from tensorlib.sampling.kernel import PythonKernel
from tensorlib.sampling.nuts.adaptation import adaptive_nuts
from tensorlib.sampling.settings import Settings


class Walker(NamedTuple):
    position: np.ndarray
    logp: float


class Metropolis(PythonKernel):
    info = np.dtype([("accepted", "?")])
    shown_counts = (("accepted", "accepted"),)

    def init(self, position):
        return Walker(position, self.target.density.value_and_grad(position)[0])

    def step(self, rng, state):
        proposal = self.init(state.position + 2 * rng.standard_normal(state.position.size))
        accepted = np.log(rng.uniform()) < proposal.logp - state.logp
        return (proposal if accepted else state), (accepted,)


def nuts_and_metropolis(target, settings):
    return Cycle([adaptive_nuts(target, settings), Metropolis(target, settings)])


@pytest.fixture(scope="module")
def gamma():
    m = tl.Model()
    m.param("x", dist.Gamma(2, 1))
    return m.compile()


@pytest.mark.parametrize(
    ("kernel", "thin", "names"),
    [(Metropolis, 15, {"accepted"}), (nuts_and_metropolis, 3, {"accepted", "diverging"})],
)
def test_a_kernel_gives_the_posterior_and_its_own_statistics(gamma, capsys, kernel, thin, names):
    settings = Settings(500 * thin, tune=100, chains=2, thin=thin, target_accept=0.95)
    trace = sample_with(kernel, gamma, settings, seed=1)
    x = trace["posterior"]["x"].values
    assert stats.kstest(x.ravel(), stats.gamma(2).cdf).pvalue > 0.001
    assert set(trace["sample_stats"].data_vars) & {"accepted", "diverging"} == names
    np.testing.assert_allclose(trace["sample_stats"]["lp"], stats.gamma(2).logpdf(x) + np.log(x))
    assert 0.3 < trace["sample_stats"]["accepted"].mean() < 0.6
    assert "; accepted: " in capsys.readouterr().err


@pytest.mark.parametrize("kernel", [Metropolis, nuts_and_metropolis])
def test_a_kernel_works_with_stores_and_executors(
    gamma, assert_same_draws, monkeypatch, tmp_path, kernel
):
    settings = Settings(200, tune=50, chains=2, target_accept=0.95)

    def run(**options):
        return sample_with(kernel, gamma, settings, seed=1, progressbar=False, **options)

    def interrupt(chain, iteration, *draw):
        if iteration == 100:
            raise KeyboardInterrupt

    expected = run()
    with monkeypatch.context() as patch, pytest.warns(SamplingWarning, match="interrupted"):
        patch.setattr("tensorlib.sampling.segment._SEGMENT_BYTES", 3000)
        assert run(store=tmp_path, callback=interrupt)["posterior"].sizes["draw"] < 200
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same_draws(run(store=tmp_path, executor=pool), expected)
    with pytest.raises(ValueError, match=r"begun with the kernel .*Metropolis, not NUTS"):
        sample_with(adaptive_nuts, gamma, settings, store=tmp_path)
