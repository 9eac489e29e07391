import functools

import numpy as np
import pytest

import tensorlib as tl
from tensorlib import distributions as dist

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


@pytest.fixture(scope="session")
def make_schools():
    def make(effects=EFFECTS):
        m = tl.Model(coords={"school": list("ABCDEFGH")})
        mu = m.param("mu", dist.Normal(0, 5))
        tau = m.param("tau", dist.Gamma(4, 2))
        z = m.param("z", dist.Normal(0, 1), dims="school")
        theta = m.track("theta", mu + tau * z, dims="school")
        errors = m.data("errors", ERRORS, dims="school")
        m.observe("y", dist.Normal(theta, errors), effects, dims="school")
        return m

    return make


@pytest.fixture(scope="session")
def schools(make_schools):
    return make_schools().compile()


@pytest.fixture(scope="session")
def quick():
    """`sample`, short and seeded."""
    return functools.partial(tl.sample, draws=300, tune=200, chains=2, seed=1, progressbar=False)


@pytest.fixture(scope="session")
def assert_same_draws():
    def check(actual, expected, **cut):
        for group in ("posterior", "sample_stats"):
            assert set(actual[group].data_vars) == set(expected[group].data_vars)
            for name in expected[group].data_vars:
                np.testing.assert_array_equal(actual[group][name], expected[group][name].isel(cut))

    return check


@pytest.fixture
def on_transitions(monkeypatch):
    """Call `hook(cursor)`, or `hook(cursor, state)`, before every few native transitions."""
    from tensorlib.sampling.nuts.native import NativeTransitions

    original = NativeTransitions.__call__

    def install(hook, with_state=False):
        def call(self, state, cursor, count, limits, stop):
            hook(cursor, state) if with_state else hook(cursor)
            return original(self, state, cursor, min(count, 7), limits, stop)

        monkeypatch.setattr(NativeTransitions, "__call__", call)
        monkeypatch.setattr("tensorlib.sampling.segment._SEGMENT_BYTES", 10_000)

    return install
