"""Each univariate family in each mode, against SciPy."""

import functools

import numpy as np
import pytest
from scipy import stats

from tensorlib import distributions as dist
from tests.distributions.table import Compiled, assert_uniform, randomized_cdf
from tests.distributions.univariate_rows import ROWS
from tests.support import assert_close

LEVELS = np.array([0.013, 0.21, 0.47, 0.78, 0.96])[:, None] * np.ones(2)


def results(d, x, level, mode):
    """The results whose gradients are checked, and the others."""
    density, log_above = {"logp": dist.logp(d, x)}, dist.logccdf(d, x)
    tails = {"logcdf": dist.logcdf(d, x), "icdf": dist.icdf(d, level)}
    if mode != "FAST_COMPILE":
        # The tails' gradients take seconds to compile: test_tails.py has a sample in every mode.
        return density, {**tails, "logccdf": log_above}
    return {**density, **tails, "finite_logccdf": log_above.clip(-100, 0)}, {"logccdf": log_above}


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_family(row, mode):
    """One test runs all checks, so that parallel workers compile each function once."""
    reference = row.reference(**row.values)
    points = {"x": reference.ppf(LEVELS), "level": LEVELS}
    compiled = Compiled(row, mode, points, functools.partial(results, mode=mode))
    check_values(compiled, reference)
    check_outside_the_support(compiled, reference)
    check_draws(compiled, reference)
    compiled.check_starting_point()
    # The density jumps at an atom of a continuous family, so those values stay where they are.
    x = compiled.defaults["x"]
    compiled.check_gradients(1e-6, fixed=reference.cdf(x) - reference.cdf(x - 1e-9) > 1e-3)
    compiled.check_invalid_parameters()


def check_values(compiled, reference):
    x, found = compiled.defaults["x"], compiled.results
    is_scipy_count = isinstance(getattr(reference, "dist", None), stats.rv_discrete)
    log_density = reference.logpmf if is_scipy_count else reference.logpdf
    assert_close(found["logp"], log_density(x), atol=1e-12)
    assert_close(found["logcdf"], reference.logcdf(x), atol=1e-12)
    assert_close(found["logccdf"], reference.logsf(x), atol=1e-12)
    assert_close(found["icdf"], x, rtol=1e-8, atol=1e-12)


def check_outside_the_support(compiled, reference):
    lower, upper = (end * np.ones(2) for end in reference.support())
    x = np.array([[-np.inf] * 2, lower - 1, upper + 1, [np.inf] * 2, compiled.defaults["x"][2]])
    x[-1] += 0.5 * compiled.dist.support.integer
    found = compiled(x=x, level=np.array([0, 1, -0.1, 1.1, np.nan])[:, None] * np.ones(2))
    assert (found["logp"][: 4 + compiled.dist.support.integer] == -np.inf).all()
    assert_close(found["logcdf"][:4, 0], [-np.inf, -np.inf, 0, 0], atol=1e-15)
    assert_close(found["logccdf"][:4, 0], [0, 0, -np.inf, -np.inf], atol=1e-15)
    assert_close(found["logcdf"][4], compiled.results["logcdf"][2])
    assert_close(found["icdf"], [lower, upper, *np.full((3, 2), np.nan)])


def check_draws(compiled, reference):
    draws = compiled.draws
    before = draws - (1 if compiled.dist.support.integer else 1e-12)
    assert_uniform(randomized_cdf(reference.cdf, draws, before))
