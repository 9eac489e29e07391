"""The statistics behind `until_ess` are the ones that users then read from ArviZ."""

import arviz as az
import numpy as np
import pytest
from scipy import signal

from tensorlib.sampling.convergence import ess_and_rhat
from tests.support import assert_close


@pytest.mark.parametrize(("chains", "length"), [(4, 500), (2, 101), (1, 300), (3, 40)])
def test_they_agree_with_arviz(chains, length):
    noise = np.random.default_rng(0).normal(size=(chains, length))
    series = [signal.lfilter([1], [1, -rho], noise) for rho in (-0.6, 0, 0.5, 0.9)]
    apart, spread = noise + np.arange(chains)[:, None], noise * (1 + np.arange(chains))[:, None]
    elements = np.array([*series, apart, spread, np.round(series[2]), series[2] > 0])
    ess, rhat = ess_and_rhat(elements)
    for at, x in enumerate(elements):
        sizes = az.ess(x, method="bulk"), az.ess(x, method="tail", prob=(0.05, 0.95))
        assert_close(ess[at], float(min(sizes)), 1e-9)
        assert_close(rhat[at], float(az.rhat(x)) if chains > 1 else 1, 1e-9)
