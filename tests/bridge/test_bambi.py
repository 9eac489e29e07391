"""Bambi's own workflow on tensorlib, on the scale of the data."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

from tensorlib import bridge
from tests.support import assert_close

bambi = pytest.importorskip("bambi")
Figure = pytest.importorskip("matplotlib.figure").Figure

QUICK = {"draws": 300, "tune": 300, "chains": 2, "random_seed": 0, "quiet": True}
LEVELS = dict(zip("abcdefgh", [-6.0, -3, -2, 0, 1, 2, 3, 5], strict=True))


@pytest.fixture(autouse=True)
def registered():
    bridge.unregister()
    bridge.register(default=True)
    yield
    bridge.unregister()


def table():
    """The predictor is far from zero, so an intercept that stayed centred would be 80 too high."""
    rng = np.random.default_rng(0)
    shop, x = pd.Series(np.repeat(list(LEVELS), 20)), rng.uniform(20, 60, 160)
    return pd.DataFrame({"shop": shop, "x": x, "y": rng.normal(5 + 2 * x + shop.map(LEVELS), 1)})


def test_a_mixed_model_fits_predicts_plots_and_compares():
    mixed, pooled = bambi.Model("y ~ x + (1|shop)", table()), bambi.Model("y ~ x", table())
    trace = mixed.fit(**QUICK, idata_kwargs={"log_likelihood": True})
    assert trace["posterior"].attrs["inference_library"] == "tensorlib"

    new = pd.DataFrame({"x": 40.0, "shop": ["a", "h", "unseen"]})
    predicted = mixed.predict(
        trace, "response", new, inplace=False, sample_new_groups=True, random_seed=0
    )
    y = predicted["posterior_predictive"]["y"]
    assert_close(y.mean(("chain", "draw")), [79, 90, 85], atol=0.7)
    assert y[..., 0].std() < 1.3 and y[..., 2].std() > 2.5

    at = {"x": np.array([30.0, 50.0]), "shop": ["d"]}
    estimates = bambi.interpret.predictions(mixed, trace, conditional=at).summary["estimate"]
    assert_close(estimates, [65, 105], atol=0.7)
    slopes = bambi.interpret.slopes(mixed, trace, wrt="x", conditional="shop").summary["estimate"]
    assert_close(slopes, np.full(8, 2.0), atol=0.03)
    bambi.interpret.plot_predictions(mixed, trace, conditional=at).on(figure := Figure()).plot()
    assert_close(figure.axes[0].get_ylim(), [65, 105], atol=5)

    other = pooled.fit(**QUICK)
    pooled.compute_log_likelihood(other)
    assert list(az.compare({"pooled": other, "mixed": trace}).index) == ["mixed", "pooled"]


def test_a_chosen_method_is_kept_and_unregister_restores_bambi():
    model, brief = bambi.Model("y ~ x", table()), QUICK | {"draws": 5, "tune": 5, "chains": 1}

    def library(**options):
        return model.fit(**brief, **options)["posterior"].attrs["inference_library"]

    assert library(inference_method="pymc") == "pymc"
    bridge.unregister()
    with pytest.raises(ValueError, match="'tensorlib' is not a supported"):
        library(inference_method="tensorlib")
    bridge.register()
    assert library(inference_method="tensorlib") == "tensorlib"
    assert library() == "pymc"


def test_a_bambi_that_does_not_fit_is_named_and_pymc_is_still_served(monkeypatch):
    bridge.unregister()
    monkeypatch.delattr("bambi.backend.pymc._SUPPORTED_METHODS")
    with pytest.warns(UserWarning, match="cannot add its sampler to Bambi") as caught:
        bridge.register(default=True)
    assert len(caught) == 1
    with pm.Model():
        pm.Normal("x")
        assert pm.sample(**QUICK)["posterior"].attrs["inference_library"] == "tensorlib"
