import pickle
import signal
import subprocess
import sys

import arviz as az
import numpy as np
import pytest
import xarray as xr
import zarr

KILLED_RUN = """
import os, pickle, signal, sys
import tensorlib as tl
from tensorlib.sampling import chain, store, trace

def save_or_die(path, chain, save=store._save):
    if chain.state.iteration > 350:
        os.kill(os.getpid(), signal.SIGKILL)
    save(path, chain)

store._save, chain._SEGMENT_BYTES, trace.prepare = save_or_die, 10_000, lambda: None
density = pickle.load(sys.stdin.buffer)
tl.sample(density, 300, 200, 2, cores=1, seed=1, progressbar=False, store=sys.argv[1])
"""


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_stored_trace_equals_one_in_memory(schools, quick, assert_same_draws, tmp_path):
    expected = quick(schools, log_likelihood=True)
    trace = quick(schools, log_likelihood=True, store=tmp_path)
    assert_same_draws(trace, expected)
    tree = xr.open_datatree(tmp_path, engine="zarr")
    assert tree.attrs["tensorlib_store"]["format_version"] == 1
    for group in ("posterior", "sample_stats", "log_likelihood", "observed_data", "constant_data"):
        for name in expected[group].data_vars:
            xr.testing.assert_identical(tree[group][name], expected[group][name])
    assert az.summary(trace).equals(az.summary(expected))
    trace.to_netcdf(str(tmp_path / "copy.nc"))
    assert_same_draws(az.from_netcdf(str(tmp_path / "copy.nc")), expected)


def test_a_killed_run_resumes(schools, quick, assert_same_draws, on_transitions, tmp_path):
    expected, path = quick(schools), tmp_path / "run.zarr"
    child = subprocess.run([sys.executable, "-c", KILLED_RUN, path], input=pickle.dumps(schools))
    assert child.returncode == -signal.SIGKILL
    mu = xr.open_datatree(path, engine="zarr")["posterior"]["mu"].values
    np.testing.assert_array_equal(mu[:, :100], expected["posterior"]["mu"][:, :100])
    assert np.isnan(mu[:, -1]).all()

    iterations = []
    on_transitions(lambda state: iterations.append(state.iteration))
    assert_same_draws(quick(schools, store=path), expected)
    assert min(iterations) > 300
    iterations.clear()
    assert_same_draws(quick(schools, store=path, seed=None), expected)
    assert not iterations


def test_warm_up_resumes_too(schools, quick, assert_same_draws, on_transitions, tmp_path):
    expected, iterations = quick(schools), []
    on_transitions(lambda state: state.iteration < 100 or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        quick(schools, store=tmp_path)
    on_transitions(lambda state: iterations.append(state.iteration))
    assert_same_draws(quick(schools, store=tmp_path), expected)
    assert 50 < min(iterations) <= 107


def test_another_run_is_refused_untouched(schools, make_schools, quick, tmp_path):
    quick(schools, store=tmp_path)
    before, other = contents(tmp_path), make_schools()
    other.potential("extra", -other.logp() * 0.5)
    for model, arguments, message in [
        (make_schools(np.arange(8.0)), {}, "another model or other data"),
        (other, {}, "another model or other data"),
        (schools, {"seed": 2}, "another seed"),
        (schools, {"draws": 400}, "draws=300, not 400"),
    ]:
        with pytest.raises(ValueError, match=message):
            quick(model, store=tmp_path, **arguments)
    assert contents(tmp_path) == before

    root = zarr.open_group(tmp_path, use_consolidated=False)
    root.attrs["tensorlib_store"] = {"format_version": 2}
    with pytest.raises(ValueError, match="format version 2"):
        quick(schools, store=tmp_path)


def test_other_files_are_left_alone(schools, quick, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    for path in (tmp_path, tmp_path / "thesis.tex"):
        with pytest.raises(ValueError, match="not one that tensorlib wrote"):
            quick(schools, store=path)
    assert contents(tmp_path) == {tmp_path / "thesis.tex": b"mine"}


def test_a_trace_too_large_for_the_disk_is_refused(schools, quick, tmp_path):
    with pytest.raises(OSError, match="GiB free"):
        quick(schools, draws=10**14, store=tmp_path / "run")
    assert not any(tmp_path.iterdir())
