"""Narrow dtypes in the data are scored in the model's precision."""

import numpy as np
import pytest
from scipy import stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.random import RandomStream
from tests.distributions import multivariate_rows, univariate_rows
from tests.support import assert_close


def value(x):
    return x.eval(mode="FAST_COMPILE")


@pytest.mark.parametrize("row", [*univariate_rows.ROWS, *multivariate_rows.ROWS], ids=str)
def test_every_family_gives_the_same_for_the_same_numbers_in_single_precision(row):
    def logp(dtype):
        # Sixty-fourths are exact in both dtypes, so only the arithmetic can differ.
        exact = {name: np.round(x * 64) / 64 for name, x in row.values.items()}
        for name in exact.keys() & {"p", "w"}:
            if exact[name].ndim == 2:
                exact[name][:, -1] += 1 - exact[name].sum(axis=-1)
        d = row.distribution({name: x.astype(dtype) for name, x in exact.items()})
        return value(dist.logp(d, tl.shared(point.astype(dtype))))

    point = value(row.distribution(row.values).draw(RandomStream(0))).astype("float32")
    if row.family in ("Dirichlet", "StickBreakingWeights", "Mixture") and point.ndim == 2:
        point = np.round(point * 2**20) / 2**20
        point[:, -1] += 1 - point.sum(axis=-1)
    expected = logp("float64")
    assert np.isfinite(expected).all()
    assert_close(logp("float32"), expected, rtol=1e-13)


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int16"])
def test_counts_as_observations_and_as_parameters(dtype, mode):
    counts = np.array([3, 900_000 if dtype == "float32" else np.iinfo(dtype).max])
    stored = tl.shared(counts.astype(dtype))
    custom = dist.CustomDist(stored, logp=lambda x, n: -pt.gammaln(n + 1) - x)
    families = [dist.Poisson(stored), dist.Binomial(stored, 0.5), custom]
    found = tl.function([], [dist.logp(d, stored) for d in families], mode=mode)()
    expected = [stats.poisson(counts).logpmf(counts), counts * np.log(0.5)]
    assert_close(found, [*expected, stats.poisson(1).logpmf(counts) + 1 - counts], atol=1e-8)


def test_data_rounded_to_single_precision_keep_their_place_in_the_support():
    shares = np.array([0.2, 0.3, 0.50001], "float32")
    assert np.isclose(value(dist.logp(dist.Dirichlet(np.ones(3)), shares)), np.log(2))
    assert np.isclose(value(dist.logp(dist.Categorical(shares), 0)), np.log(0.2))
    assert np.isclose(value(dist.logp(dist.VonMises(0, 0), np.float32(np.pi))), -np.log(2 * np.pi))
    for ends in np.array([0.1, 0.7]), np.array([-0.1, 0.1]):
        censored = dist.logp(dist.Censored(dist.Normal(), *ends), ends.astype("float32"))
        assert_close(value(censored), stats.norm.logcdf(ends * [1, -1]))


def test_a_sigmoid_in_single_precision_keeps_its_tail():
    eta = pt.fscalar("eta")
    assert np.isclose(dist.logp(dist.Bernoulli(pt.sigmoid(eta)), 0).eval({eta: 40}), -40)
