"""`observe(impute=True)`: missing observations become parameters."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tensorlib as tl
from tensorlib import distributions as dist
from tests.support import assert_close

HOLDERS = {
    "nan": np.array([1.0, np.nan, 3.0]),
    "masked": np.ma.array([1, -99, 3], mask=[0, 1, 0]),
    "nullable": pd.Series([1, None, 3], dtype="Int64"),
    "list": [1, None, 3],
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_missing_value_is_a_parameter_within_its_own_bounds(holder):
    m = tl.Model()
    m.observe("y", dist.Uniform([0, 1, 2], [4, 5, 10]), HOLDERS[holder], impute=True)
    density = m.compile("FAST_COMPILE")
    values = density.constrain([0.0])
    assert_close(values["y_unobserved"], [3])
    assert_close(values["y"], [1, 3, 3])
    assert_close(density.log_likelihood([0.0])["y_observed"], -np.log([4, 8]))
    assert_close(density.value_and_grad([0.0])[0], -np.log(4 * 8 * 4))


def test_the_missing_part_of_a_vector_follows_the_rest():
    covariance = np.array([[1, 0.9], [0.9, 1]])
    m = tl.Model()
    m.observe("y", dist.MvNormal([0, 0], covariance), [[1.0, np.nan], [0.2, 0.1]], impute=True)
    expected = stats.multivariate_normal(cov=covariance).logpdf([[1, 0.5], [0.2, 0.1]]).sum()
    assert_close(m.compile().value_and_grad([0.5])[0], expected)
    draws = tl.sample_prior_predictive(m, 2000, seed=1)["prior"]["y"].values[0, :, 0]
    assert_close(np.cov(draws.T), covariance, atol=0.1)


def test_predictions_do_not_keep_the_model_alive():
    m, likelihood = tl.Model(), dist.Normal()
    m.observe("y", likelihood, [1.0, np.nan], impute=True)
    tl.sample_prior_predictive(m, 2, mode="FAST_COMPILE")
    reference = weakref.ref(likelihood)
    del m, likelihood
    gc.collect()
    assert reference() is None


def test_complete_data_are_observed_as_usual():
    m = tl.Model()
    m.observe("y", dist.Normal(0, 1), [1.0, 2.0], impute=True)
    assert list(m) == ["y"]


def test_refusals_leave_the_model_as_it_was():
    m = tl.Model()
    m.param("y", dist.Normal(0, 1))
    with pytest.raises(ValueError, match=r"'y'.*that name already"):
        m.observe("y", dist.Normal(0, 1), [1.0, np.nan], impute=True)
    with pytest.raises(NotImplementedError, match=r"'w'.*Dirichlet cannot be imputed"):
        m.observe("w", dist.Dirichlet([1, 1]), [0.3, np.nan], impute=True)
    with pytest.raises(ValueError, match="impute=True"):
        m.observe("z", dist.Normal(0, 1), [1.0, np.nan])
    assert list(m) == ["y"]
