import numpy as np
import pytest

import tensorlib as tl
from tensorlib.sampling.spelling import accepts_pymc_spelling


def test_pymcs_spelling_of_sample(schools, quick, assert_same_draws):
    trace = tl.sample(
        300,
        model=schools,
        tune=200,
        chains=2,
        random_seed=1,
        quiet=True,
        init="jitter+adapt_diag",
        nuts={"target_accept": 0.9},
        idata_kwargs={"log_likelihood": True},
        discard_tuned_samples=False,
        return_inferencedata=True,
    )
    assert_same_draws(trace, quick(schools, target_accept=0.9, metric="diagonal"))
    assert trace["log_likelihood"]["y"].shape == (2, 300, 8)
    assert trace["warmup_posterior"]["mu"].shape == (2, 200)


def test_pymcs_spelling_of_find_map():
    m = tl.Model()
    m.potential("wells", -((m.param("x", tl.distributions.Flat()) ** 2 - 4) ** 2))
    options = {"maxeval": 100, "progressbar": False, "mode": "FAST_COMPILE"}
    np.testing.assert_allclose(tl.find_map({"x": -1.0}, model=m, **options)["x"], -2)
    np.testing.assert_allclose(tl.find_map(m, start={"x": 1.0}, **options)["x"], 2)


def test_a_trace_may_come_before_the_model():
    @accepts_pymc_spelling("trace", "model")
    def predict(model, trace, seed=None):
        return model, trace, seed

    assert predict({}, "model", random_seed=1) == predict("model", {}, 1) == ("model", {}, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"random_seed": 2}, "`seed` and `random_seed` both set `seed`"),
        ({"return_inferencedata": False}, "always a trace"),
        ({"init": "advi"}, "init='advi'.*`initvals=`"),
        ({"nuts": {"target_acept": 0.9}}, "Did you mean `target_accept`"),
        ({"idata_kwargs": {"dims": {}}}, "where each variable is declared"),
        ({"zzz": 1}, "It takes model, draws"),
    ],
)
def test_other_spellings_name_the_right_one(schools, quick, arguments, message):
    with pytest.raises(TypeError, match=message):
        quick(schools, **arguments)


def test_arguments_after_draws_need_names():
    with pytest.raises(TypeError, match=r"sample\(model, draws, tune\)"):
        tl.sample(500, 200)
