"""Stores that a release wrote keep their draws, and resume to the right posterior."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from tests.stored.objects import X, Y, sample_regression
from tests.support import assert_close

ARCHIVES = sorted(Path(__file__).parent.glob("*.stores.tar.xz"))
# The fewest and the most draws that a chain of each store had made.
PROGRESS = {"in_warm_up": (0, 0), "interrupted": (20, 100), "finished": (200, 200)}


@pytest.mark.filterwarnings("ignore::tensorlib.sampling.SamplingWarning")
@pytest.mark.parametrize("name", PROGRESS)
@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_store_resumes(archive, name, tmp_path):
    with tarfile.open(archive) as opened:
        opened.extractall(tmp_path, filter="data")
    before = xr.open_datatree(tmp_path / name, engine="zarr")["posterior"]["beta"].values
    is_made = ~np.isnan(before[..., 0])
    fewest, most = PROGRESS[name]
    assert all(fewest <= count <= most for count in is_made.sum(axis=1))

    trace = sample_regression(tmp_path / name)
    beta = trace["posterior"]["beta"].values
    np.testing.assert_array_equal(beta[is_made], before[is_made])
    assert list(trace["posterior"]["term"].values) == ["intercept", "slope"]
    design = np.c_[np.ones(4), X]
    assert_close(trace["posterior"]["mean"].values, beta @ design.T, atol=1e-12)
    assert_close(trace["log_likelihood"]["y"].values, stats.norm(beta @ design.T, 0.5).logpdf(Y))

    covariance = np.linalg.inv(design.T @ design / 0.5**2 + np.eye(2) / 2**2)
    z = (beta - covariance @ design.T @ Y / 0.5**2) / np.sqrt(covariance.diagonal())
    assert_close(z.mean(axis=(0, 1)), np.zeros(2), atol=0.4)
    assert_close(z.std(axis=(0, 1)), np.ones(2), atol=0.3)
