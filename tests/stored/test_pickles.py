"""What earlier releases pickled still opens, and gives the right answers."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

import tensorlib as tl
from tensorlib.pickling.names import find
from tests.stored.objects import MATRIX, X, function
from tests.support import assert_close, central_differences


@pytest.fixture(
    params=sorted(Path(__file__).parent.glob("*.pickle.gz")), ids=lambda path: path.name
)
def stored(request):
    pickles = pickle.loads(gzip.decompress(request.param.read_bytes()))
    return lambda name: pickle.loads(pickles[name])


def test_a_graph(stored, mode):
    x, outputs = stored("graph")
    *results, slopes = tl.function([x], outputs, mode)(X)
    expected = [special.logsumexp(X), np.convolve(X, 0.5 ** np.arange(4))[:4], X[[3, 0]]]
    expected += [np.linalg.solve(MATRIX, X), np.convolve(X, X[:2], "valid")]
    for got, want in zip(results, expected, strict=True):
        assert_close(got, want)
    assert_close(slopes, central_differences(lambda a: special.gammainc(a, 1).sum(), [X], 0), 1e-7)


def test_a_function_goes_on_from_its_state(stored):
    (scaled, noise), fresh = stored("function")(), function()
    assert_close(scaled, X)
    assert_close(noise, [fresh(), fresh()][1][1])


@pytest.mark.parametrize("name", ["model", "density"])
def test_a_model_and_its_density(stored, name):
    density = stored(name).compile() if name == "model" else stored(name)

    def logp(point):
        slope, noise = point[:4], np.exp(point[4])
        prior = stats.multivariate_normal(cov=MATRIX).logpdf(slope) + point[4]
        prior += stats.truncnorm(-0.5, np.inf, 1, 2).logpdf(noise)
        mixed = 0.4 * stats.norm(slope * X, noise).pdf(X) + 0.6 * stats.laplace.pdf(X)
        return prior + np.log(mixed).sum()

    point = np.linspace(-0.5, 0.5, 5)
    value, gradient = density.value_and_grad(point)
    assert_close(value, logp(point))
    assert_close(gradient, central_differences(logp, [point], 0), 1e-6)
    assert_close(density.constrain(point)["mean"], point[:4] * X)
    assert list(density.coords["row"]) == list("abcd")


def test_a_model_takes_new_data_and_variables(stored):
    model = stored("model")
    model.set_data({"x": 2 * X})
    model.param("extra", tl.distributions.Normal(0, 1))
    assert_close(model.compile().constrain(np.ones(6))["mean"], 2 * X)
    assert tl.sample_prior_predictive(model, 3, seed=0)["prior_predictive"]["y"].shape == (1, 3, 4)


def test_every_name_that_a_pickle_could_hold(stored):
    names = stored("names")
    assert len(names) > 250
    assert all(callable(find(name)) for name in names if isinstance(name, str))
