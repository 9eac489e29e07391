import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist


@pytest.fixture
def m():
    model = tl.Model(coords={"week": ["mon", "tue", "wed"]})
    model.param("x", dist.Normal(0, 1))
    return model


def complaint(model, point=None):
    with pytest.raises(ValueError, match="cannot be sampled") as caught:
        model.check(point)
    return str(caught.value)


def test_a_nan_is_followed_to_the_operation_and_its_line(m):
    logs = pt.log(m.data("spend", [1.0, 2.0, -3.0]) + m["x"])
    m.observe("y", dist.Normal(2 * logs, 1), np.zeros(3), dims="week")
    text = complaint(m)
    assert "The term 'y' is nan at element [2] (week=wed)" in text
    assert "log of add(spend, x)[2] = -3 gives nan" in text
    assert "test_diagnosis.py, line" in text and "logs = pt.log(" in text


def test_a_nan_in_the_data_is_followed_through_a_product(m):
    controls = m.data("controls", [[1.0, 2.0], [3.0, np.nan], [5.0, 6.0]])
    m.observe("y", dist.Normal(controls @ (m["x"] * np.ones(2)), 1), np.zeros(3))
    text = complaint(m)
    assert "'y' is nan at element [1]" in text and "The cause is controls[1, 1] = nan" in text


def test_an_observation_outside_the_support(m):
    m.observe("y", dist.Exponential(pt.exp(m["x"])), [1.0, -2.0, -3.0], dims="week")
    text = complaint(m)
    assert "'y' is -inf at element [1] (week=tue) and 1 more" in text
    assert "outside the support" in text and "y[1] = -2" in text


def test_an_invalid_parameter_of_a_distribution(m):
    m.observe("y", dist.Normal(0, m["x"] + np.array([2.0, 0.5])), np.zeros(2))
    assert np.isfinite(m.check()["y"])
    text = complaint(m, {"x": -1})
    assert "'y' raised ParameterError" in text and "sigma must be" in text
    assert "-0.5 (at index 1)" in text and "test_diagnosis.py, line" in text


def test_a_bad_gradient_is_followed_to_the_operation_and_its_line(m):
    harmless = pt.switch(m["x"] > 1, pt.log(m["x"]), 0)
    angle = pt.arccos(2 * m["x"] + np.array([0.5, 1.0, 0.0]))
    m.potential("bend", harmless + angle**1)
    text = complaint(m)
    assert "'bend' is finite, but its gradient in 'x' is -inf" in text
    assert "arccos of add(" in text and "[1] = 1 has no finite derivative" in text
    assert "angle = pt.arccos(" in text


def test_an_infinity_that_the_value_survives_but_the_gradient_does_not(m):
    m.potential("hill", 1 / (1 + m.data("spend", [1.0, np.inf]) * pt.exp(m["x"])))
    assert "mul of spend[1] = inf and" in complaint(m)


def test_faults_inside_loops_and_branches(m):
    states, _ = tl.scan(lambda s: pt.log(s), outputs_info=m["x"] + 2, n_steps=3)
    m.potential("looped", states)
    m.potential("chosen", tl.ifelse(m["x"] > 0, pt.log(-1 - m["x"]), pt.sqrt(m["x"] - 4)))
    total, _ = tl.reduce(pt.add, m.data("shocks", [0.0, np.inf, 1.0]), m["x"])
    m.potential("summed", total)
    text = complaint(m)
    assert "The cause is shocks[1] = inf" in text
    assert "'looped' is nan at element [2]" in text and "step 2 of a scan: log of" in text
    assert "'chosen' is nan" in text and "= -4 gives nan" in text


def test_what_the_compiler_stabilises_is_no_fault(m):
    m.potential("tail", pt.log(pt.sigmoid(m["x"] - 900)))
    assert m.check()["tail"] == -900
    assert "is finite" in m.compile("FAST_COMPILE").explain([0.0])


def test_a_failed_start_gives_the_same_account(m):
    m.potential("never", pt.log(-1 - m["x"] ** 2))
    with pytest.raises(ValueError, match=r"(?s)'never' is nan.*log of.*test_diagnosis"):
        tl.sample(m, mode="FAST_COMPILE", progressbar=False)


def test_the_bound_that_an_observation_breaks(m):
    m.observe("a", dist.Categorical(pt.special.softmax(m["x"] * np.ones(3))), [1, 3])
    m.observe("b", dist.LogNormal(m["x"]), [0.0])
    m.observe("c", dist.Poisson(pt.exp(m["x"])), [2.5])
    m.potential("d", pt.linalg.cholesky(m["x"] + np.array([[1.0, 2], [2, 1]])))
    text = complaint(m)
    assert "a[1] = 3 is above 2." in text and "b[0] = 0 is not above 0." in text
    assert "c[0] = 2.5 is not an integer" in text and "not positive definite" in text
