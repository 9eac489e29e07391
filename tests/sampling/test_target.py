"""Sampling in coordinates other than the model's."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import tensorlib as tl
from tensorlib import distributions as dist
from tensorlib.model.density import density_of
from tensorlib.model.model import as_joint
from tensorlib.model.passes import Coordinates, change_coordinates
from tensorlib.sampling import SamplingWarning, driver, store
from tensorlib.sampling.planning import choose_target
from tensorlib.sampling.target import Target
from tensorlib.tensor import constant


class Stretched(Target):
    """The model's points are `factor` times the positions."""

    is_reparameterized = True

    def __init__(self, joint, factor):
        changes = {}
        for name, parameter in joint.parameters.items():
            free = parameter.free.type(name)
            changes[name] = Coordinates(free, factor * free, parameter.free / factor)
        self.factor, self.shift = factor, joint.ndim * np.log(factor)
        changed = change_coordinates(joint, changes, constant(self.shift, dtype="float64"))
        super().__init__(joint, density_of(changed, "NUMBA"))

    def to_model(self, position):
        return self.factor * position

    def from_model(self, point):
        return point / self.factor

    def log_jacobian(self, positions):
        return np.full(len(positions), self.shift)


@pytest.fixture
def stretch(monkeypatch):
    def install(factor):
        def choose(model, mode, reparameterize):
            if reparameterize:
                return Stretched(as_joint(model), factor)
            return choose_target(model, mode, False)

        monkeypatch.setattr(driver, "choose_target", choose)

    return install


@pytest.fixture(scope="module")
def normal():
    m = tl.Model()
    m.param("x", dist.Normal(30, 1), shape=2)
    return m


def check_draws(trace):
    x = trace["posterior"]["x"].values
    np.testing.assert_allclose(trace["sample_stats"]["lp"], stats.norm(30).logpdf(x).sum(-1))
    assert stats.kstest(x[:, ::5].ravel(), stats.norm(30).cdf).pvalue > 0.001


def interrupt(chain, iteration, *draw):
    if iteration == 250:
        raise KeyboardInterrupt


def test_draws_and_lp_are_those_of_the_model(normal, quick, stretch, assert_same_draws):
    stretch(4.0)
    check_draws(trace := quick(normal))
    with ThreadPoolExecutor(1) as pool:
        assert_same_draws(quick(normal, executor=pool), trace)


@pytest.mark.parametrize("is_other_version", [False, True])
def test_a_store_resumes_in_other_coordinates(
    normal, quick, stretch, on_transitions, monkeypatch, tmp_path, is_other_version
):
    stretch(4.0)
    on_transitions(lambda cursor: None)
    with pytest.warns(SamplingWarning, match="interrupted"):
        before = quick(normal, store=tmp_path, callback=interrupt)["posterior"]["x"].load()
    stretch(5.0)
    if is_other_version:
        monkeypatch.setattr(store, "model_digest", lambda joint: "another")
        monkeypatch.setattr(store.cache, "library_digest", lambda: "another")
    check_draws(trace := quick(normal, store=tmp_path))
    assert trace["posterior"]["x"].sel(chain=before.chain, draw=before.draw).equals(before)
    assert abs(trace["posterior"]["x"] - 30).max() < 5


@pytest.mark.parametrize("is_reparameterized", [False, True])
def test_a_store_resumes_in_its_own_coordinates(
    normal, quick, stretch, on_transitions, assert_same_draws, tmp_path, is_reparameterized
):
    if is_reparameterized:
        stretch(4.0)
    expected = quick(normal)
    on_transitions(lambda cursor: None)
    with pytest.warns(SamplingWarning, match="interrupted"):
        quick(normal, store=tmp_path, callback=interrupt)
    stretch(4.0)
    assert_same_draws(quick(normal, store=tmp_path), expected)


def test_non_centring_is_advised_only_in_the_models_coordinates(quick, stretch):
    m = tl.Model()
    m.param("theta", dist.Normal(0, m.param("tau", dist.LogNormal(0, 2))), shape=5)

    def advice(reparameterize):
        with pytest.warns(SamplingWarning) as caught:
            quick(m, target_accept=0.3, reparameterize=reparameterize)
        return next(text for each in caught if "diverged" in (text := str(each.message)))

    assert "non-centred" in advice(False)
    stretch(4.0)
    assert "non-centred" not in advice(True)
