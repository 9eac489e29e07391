import pymc as pm
import pytest

import tensorlib as tl
from tests.sampling.labels import LABELS, LEVELS, check_labels


@pytest.mark.filterwarnings("ignore::tensorlib.sampling.SamplingWarning")
@pytest.mark.parametrize(
    "kind", ["named", "nullable", "date", "time_zone", "period", "bins", "multi_index"]
)
def test_labels_of_any_kind(kind, tmp_path):
    pytest.importorskip("zarr", reason="`make test-bridge` runs this")
    with pm.Model(coords={"group": LABELS[kind]}) as model:
        level = pm.Normal("level", LEVELS, 1, dims="group")
        mean = pm.Deterministic("mean", level * 1, dims="group")
        pm.Normal("y", mean, 1, observed=LEVELS, dims="group")
    check_labels(model, LABELS[kind], tmp_path)


def test_predictions_find_the_enclosing_model():
    with pm.Model():
        pm.Normal("y", pm.Normal("mu", 100), observed=[100.0])
        prior = tl.sample_prior_predictive(20, random_seed=1)["prior"]
        predicted = tl.sample_posterior_predictive(prior, random_seed=1)["posterior_predictive"]
        terms = tl.compute_log_likelihood(prior)["log_likelihood"]
    assert predicted["y"].shape == terms["y"].shape == (1, 20, 1)
    assert abs(predicted["y"] - prior["mu"]).max() < 5
