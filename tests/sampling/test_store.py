import contextlib
import multiprocessing
import os
import pickle
import re
import shutil
import subprocess
import sys
import tarfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.sampling import SamplingWarning, store

KILLED_RUN = """
import os, pickle, sys
import tensorlib as tl
from tensorlib.sampling import segment, store

def save_or_die(draws, chain, checksums, save=store.StoredDraws._save):
    # Segments end by the clock too, so on a busy machine one chain can be well ahead.
    if chain.cursor.iteration > 350 and min(saved) > 300:
        os._exit(9)  # As abrupt as a kill, on every system.
    save(draws, chain, checksums)
    saved[chain.cursor.chain] = chain.cursor.iteration

saved = [0, 0]
store.StoredDraws._save, segment._SEGMENT_BYTES = save_or_die, 10_000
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
    assert tree.attrs["tensorlib_store"]["format_version"] == 2
    for group in ("posterior", "sample_stats", "log_likelihood", "observed_data", "constant_data"):
        for name in expected[group].data_vars:
            xr.testing.assert_identical(tree[group][name], expected[group][name])
    for name in ("created_at", "sampling_time"):
        assert trace["posterior"].attrs[name] and tree["posterior"].attrs[name]
    assert az.summary(trace).equals(az.summary(expected))
    trace.to_netcdf(str(tmp_path / "copy.nc"))
    assert_same_draws(az.from_netcdf(str(tmp_path / "copy.nc")), expected)


def test_a_killed_run_resumes(schools, quick, assert_same_draws, on_transitions, tmp_path):
    expected, path = quick(schools), tmp_path / "run.zarr"
    child = subprocess.run([sys.executable, "-c", KILLED_RUN, path], input=pickle.dumps(schools))
    assert child.returncode == 9
    mu = xr.open_datatree(path, engine="zarr")["posterior"]["mu"].values
    np.testing.assert_array_equal(mu[:, :100], expected["posterior"]["mu"][:, :100])
    assert np.isnan(mu[:, -1]).any()

    iterations = []
    on_transitions(lambda cursor: iterations.append(cursor.iteration))
    assert_same_draws(quick(schools, store=path), expected)
    assert min(iterations) > 300
    iterations.clear()
    assert_same_draws(quick(schools, store=path, seed=None), expected)
    assert not iterations


def test_warm_up_resumes_too(schools, quick, assert_same_draws, on_transitions, tmp_path):
    expected, iterations = quick(schools), []
    on_transitions(lambda cursor: cursor.iteration < 100 or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        quick(schools, store=tmp_path)
    on_transitions(lambda cursor: iterations.append(cursor.iteration))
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
    root.attrs["tensorlib_store"] = {"format_version": 3}
    with pytest.raises(ValueError, match="format version 3"):
        quick(schools, store=tmp_path)


def test_a_store_in_use_is_refused(schools, quick, assert_same_draws, on_transitions, tmp_path):
    expected, refusals = quick(schools), []

    def intrude(cursor):
        if cursor.iteration == 0:
            with pytest.raises(ValueError, match="in use by another run") as refusal:
                quick(schools, store=tmp_path)
            refusals.append(refusal)

    on_transitions(intrude)
    assert_same_draws(quick(schools, store=tmp_path), expected)
    assert len(refusals) == 2


def test_the_loser_of_a_race_to_create_a_store_leaves_it(schools, quick, monkeypatch, tmp_path):
    make_folder, path, before = store.StoredDraws._make_folder, tmp_path / "run", {}

    def overtaken(*arguments):
        monkeypatch.undo()
        quick(schools, store=path, seed=2)
        before.update(contents(tmp_path))
        make_folder(*arguments)

    monkeypatch.setattr(store.StoredDraws, "_make_folder", overtaken)
    with pytest.raises(ValueError, match="another seed"):
        quick(schools, store=path)
    assert contents(tmp_path) == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system cannot fork.")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_do_not_keep_the_lock(tmp_path):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        for _ in range(2):
            with store.locked(tmp_path, AssertionError("still locked")):
                assert pool.submit(abs, -1).result() == 1


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Stores that version 0.1.0 wrote, and a normal density that is written differently since."""
    with tarfile.open(Path(__file__).with_name("stores_of_format_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")

    def log_density(x, mu, sigma):
        return -((x - mu) ** 2 / sigma**2 + pt.log(2 * np.pi * sigma**2)) / 2

    monkeypatch.setattr(dist.Normal, "log_density", staticmethod(log_density))
    return tmp_path


def resume(model, path):
    return tl.sample(model, 40, 100, 2, seed=1, progressbar=False, log_likelihood=True, store=path)


@pytest.mark.filterwarnings("ignore::tensorlib.sampling.SamplingWarning")
def test_released_stores_open_and_resume(released, make_schools):
    density = make_schools().compile()
    for name, count in {"finished": 40, "interrupted": 16, "in_warm_up": 0}.items():
        before = xr.open_datatree(released / name, engine="zarr").load()
        assert before.attrs["tensorlib_store"]["digest"] != density.digest()
        assert before["posterior"]["mu"].count() == 2 * count
        trace, made = resume(density, released / name), {"draw": slice(count)}
        for group, old in before.children.items():
            new = trace[group].isel(made, missing_dims="ignore")
            for variable, values in old.isel(made, missing_dims="ignore").data_vars.items():
                xr.testing.assert_equal(new[variable], values)
        mu, tau, z, theta = (trace["posterior"][key] for key in ("mu", "tau", "z", "theta"))
        np.testing.assert_allclose(theta, mu + tau * z, equal_nan=False)
        assert abs(mu.mean() - 4.6) < 1.5


@pytest.mark.filterwarnings("ignore::tensorlib.sampling.SamplingWarning")
def test_a_released_store_resumes_with_its_list_of_seeds(released, schools):
    """That version took the list as one seed, for which NumPy reads [1, 0] as it does 1."""
    path, options = released / "interrupted", {"progressbar": False, "log_likelihood": True}
    with pytest.raises(ValueError, match="another seed"):
        tl.sample(schools, 40, 100, 2, seed=[1, 2], store=path, **options)
    (path / "chain-1.npz").unlink()
    trace = tl.sample(schools, 40, 100, 2, seed=[1, 0], store=path, **options)
    assert trace["posterior"]["mu"].count() == 80
    again = tl.sample(schools, 40, 100, 2, seed=[1, 0], store=path, **options)
    assert again["posterior"]["mu"].equals(trace["posterior"]["mu"])


def test_a_store_keeps_its_sampling_time(schools, quick, pristine, finished):
    seconds = pristine[1]["posterior"].attrs["sampling_time"]
    assert quick(schools, store=finished)["posterior"].attrs["sampling_time"] == seconds
    assert xr.open_datatree(finished, engine="zarr")["posterior"].attrs["sampling_time"] == seconds


def test_the_model_digest_a_store_is_that_of_the_density(schools, finished):
    manifest = xr.open_datatree(finished, engine="zarr").attrs["tensorlib_store"]
    assert manifest["digest"] == schools.digest()


def test_released_stores_refuse_another_model(released, make_schools, monkeypatch):
    tilted, longer, tracking, relabelled, noisier = (make_schools() for _ in range(5))
    tilted.potential("tilt", 1e-5 * tilted["mu"])
    longer.param("extra", dist.Flat())
    tracking.track("extra", tracking["mu"])
    relabelled.set_data({}, coords={"school": list("abcdefgh")})
    noisier.set_data({"errors": noisier["errors"].get_value() + 1e-12})
    track = tl.Model.track
    monkeypatch.setattr(tl.Model, "track", lambda m, name, x, dims: track(m, name, -x, dims) * -1)
    before = contents(released)
    for model in (tilted, longer, tracking, relabelled, noisier, make_schools()):
        with pytest.raises(ValueError, match="another model or other data"):
            resume(model.compile("FAST_COMPILE"), released / "interrupted")
    assert contents(released) == before


def test_a_change_that_no_draw_has_met_is_refused_too(make_schools, quick, tmp_path):
    near, far = make_schools(), make_schools()
    for model, wall in [(near, 50.0), (far, 60.0)]:
        model.potential("wall", pt.switch(model["mu"] > wall, -np.inf, 0))
    quick(near, store=tmp_path)
    with pytest.raises(ValueError, match="another model or other data"):
        quick(far, store=tmp_path)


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


@pytest.mark.filterwarnings("ignore::tensorlib.sampling.SamplingWarning")
def test_another_version_knows_any_labels_and_dtypes(
    quick, assert_same_draws, monkeypatch, tmp_path
):
    days = pd.date_range("2024-01-01", periods=3)
    m = tl.Model(coords={"day": days, "kind": pd.Index(["a", "ß"]), "none": []})
    m.data("unused", [1.0, np.nan, np.inf], dims="day")
    x = m.param("a/b", dist.Normal(0, 1), dims="kind")
    m.track("is_up", x > 0, dims="kind")
    m.track("rough", x.astype("float32") * np.array([np.inf, 1], "float32"))
    m.track("noise", tl.random.RandomStream(0).normal())
    m.observe("y", dist.Bernoulli(logit_p=x.sum()), [True, False, True], dims="day")
    density = m.compile()
    expected = quick(density, store=tmp_path, log_likelihood=True)
    monkeypatch.setattr(store, "model_digest", lambda joint: "another")
    monkeypatch.setattr(store.cache, "library_digest", lambda: "another")
    assert_same_draws(quick(density, store=tmp_path, log_likelihood=True), expected)


def cut(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def flip(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


def move_the_chain(file):
    with np.load(file) as saved:
        arrays = dict(saved)
    np.savez(file, **arrays | {"model.point": arrays["model.point"] + 1})


def from_chain_0(file):
    file.write_bytes(file.with_name(file.name.replace("1", "0", 1)).read_bytes())


@pytest.fixture(scope="module")
def pristine(schools, quick, tmp_path_factory):
    """A finished store in chunks of 128 draws, and its trace."""
    path = tmp_path_factory.mktemp("pristine")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tensorlib.sampling.tree._CHUNK_DRAWS", 128)
        return path, quick(schools, store=path)


@pytest.fixture
def finished(pristine, tmp_path):
    return shutil.copytree(pristine[0], tmp_path / "run")


@pytest.mark.parametrize(
    ("file", "harm", "message"),
    [
        ("posterior/z/1.1.0", Path.unlink, "'posterior/z'.*chain 1.*delete chain-1.npz"),
        ("posterior/z/1.2.0", cut, "'posterior/z/1.2.0'"),
        ("posterior/theta/0.0.0", flip, "posterior/theta"),
        ("posterior/mu/1.0", from_chain_0, "'posterior/mu'"),
        ("sample_stats/tree_depth/0.2", Path.unlink, "'sample_stats/tree_depth'"),
        ("posterior/tau/.zarray", Path.unlink, "'posterior/tau'"),
        ("posterior/tau/.zattrs", Path.unlink, "'posterior/tau'"),
        ("posterior/.zattrs", cut, "'posterior'"),
        ("posterior/school/0", Path.unlink, "'posterior/school'"),
        ("posterior/draw/0", cut, "'posterior/draw'"),
        ("observed_data/y/0", Path.unlink, "'observed_data/y'"),
        (".zattrs", cut, "'.zattrs'"),
        *(
            ("chain-1.npz", harm, "'chain-1.npz'.*delete chain-1.npz")
            for harm in (cut, move_the_chain, from_chain_0)
        ),
    ],
)
def test_damage_is_refused_by_name(schools, quick, finished, file, harm, message):
    harm(finished / file)
    before = contents(finished)
    with pytest.raises(ValueError, match=message):
        quick(schools, store=finished)
    assert contents(finished) == before


def test_a_chain_without_a_checkpoint_is_drawn_again(
    schools, quick, pristine, finished, assert_same_draws
):
    cut(finished / "posterior/z/1.1.0")
    cut(finished / ".zmetadata")
    (finished / "chain-1.npz").unlink()
    with pytest.raises(ValueError, match="another seed"):
        quick(schools, store=finished, seed=2)
    with pytest.warns(SamplingWarning, match="lacks chain-1.npz") as caught:
        assert_same_draws(quick(schools, store=finished, seed=None), pristine[1])
    assert caught[0].filename == __file__
    assert_same_draws(xr.open_datatree(finished, engine="zarr"), pristine[1])


def test_a_stale_chunk_is_refused_and_a_stale_checkpoint_catches_up(
    schools, quick, pristine, assert_same_draws, on_transitions, tmp_path
):
    # A draw takes one to three transitions, so this is after the first segment and before the last.
    on_transitions(lambda cursor: cursor.iteration < 400 or 1 / 0)
    with pytest.warns(SamplingWarning):
        quick(schools, store=tmp_path)
    early = contents(tmp_path)
    on_transitions(lambda cursor: None)
    quick(schools, store=tmp_path)
    chunk, checkpoint = tmp_path / "posterior/theta/0.0.0", tmp_path / "chain-0.npz"
    chunk.write_bytes(early[chunk])
    with pytest.raises(ValueError, match="'posterior/theta' is missing, stale"):
        quick(schools, store=tmp_path)
    checkpoint.write_bytes(early[checkpoint])
    assert_same_draws(quick(schools, store=tmp_path), pristine[1])


@pytest.mark.parametrize(
    ("file", "harm", "message"),
    [
        ("posterior/z/1.0.0", Path.unlink, "'posterior/z' lacks draws of chain 1"),
        ("posterior/theta/1.0.0", Path.unlink, "'posterior/theta' is missing"),
        ("log_likelihood/y/0.0.0", cut, "'log_likelihood/y/0.0.0' is cut"),
        ("constant_data/errors/0", cut, "'constant_data/errors/0' is cut"),
        ("chain-1.npz", from_chain_0, "'chain-1.npz'"),
    ],
)
def test_damage_to_format_1_is_refused_too(released, schools, file, harm, message):
    harm(released / "finished" / file)
    with pytest.raises(ValueError, match=message):
        resume(schools, released / "finished")


@pytest.mark.skipif(sys.platform != "linux", reason="Descriptors are read from /proc.")
def test_all_that_a_checkpoint_counts_reaches_the_disk_first(schools, quick, monkeypatch, tmp_path):
    fsync, replace, flushed, checkpoints = os.fsync, os.replace, {}, []

    def state(path):
        if path.is_dir():
            return {entry.name: entry.stat().st_ino for entry in path.iterdir()}
        return path.read_bytes()

    def record_flush(descriptor):
        fsync(descriptor)
        with contextlib.suppress(FileNotFoundError):  # Another thread has renamed a file.
            path = Path(f"/proc/self/fd/{descriptor}").resolve()
            flushed[path.stat().st_ino] = state(path)

    def checked_replace(draft, target):
        # A store that is left half made is made again, so its first files need no order.
        needed = [Path(draft)] if checkpoints and tmp_path in Path(draft).parents else []
        if Path(target).suffix == ".npz":
            checkpoints.append(target)
            needed += [*tmp_path.glob("*/**/*"), *tmp_path.glob("*/"), *tmp_path.glob(".z*")]
        assert [x for x in needed if flushed.get(x.stat().st_ino) != state(x)] == []
        replace(draft, target)

    monkeypatch.setattr(os, "fsync", record_flush)
    monkeypatch.setattr(os, "replace", checked_replace)
    quick(schools, store=tmp_path)
    assert len(checkpoints) >= 4 and flushed[tmp_path.stat().st_ino] == state(tmp_path)


def test_a_mount_point_is_filled_in_place(
    schools, quick, pristine, assert_same_draws, monkeypatch, tmp_path
):
    (volume := tmp_path / "volume").mkdir()
    (volume / "lost+found").mkdir()
    before = volume.stat().st_ino, tmp_path.stat().st_mtime_ns
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(store.StoredDraws, "_save", lambda *_: 1 / 0)
        quick(schools, store=volume, seed=2, log_likelihood=True)
    assert_same_draws(quick(schools, store=volume), pristine[1])
    assert (volume.stat().st_ino, tmp_path.stat().st_mtime_ns) == before
    assert (volume / "lost+found").exists() and not (volume / "log_likelihood").exists()


def test_any_name_gets_a_folder_that_any_file_system_takes(quick, tmp_path):
    names = ["b", "B", "1|g", "1%7Cg", "a:b", ".zarray", "c\\d", "e.", "CON", "Draw", "\xe9" * 200]
    m = tl.Model(coords={"g|dim": ["p", "q"], "G|dim": [1]})
    x = m.param("x", dist.Normal(), dims="g|dim")
    m.data("X?", [1.0], dims="G|dim")
    for shift, name in enumerate(names):
        m.track(name, x + shift, dims="g|dim")
    quick(m, store=tmp_path)
    trace = quick(m, store=tmp_path)
    assert list(trace["posterior"].data_vars) == ["x", *names]
    assert trace["constant_data"]["X?"].sel({"G|dim": 1}) == 1
    for shift, name in enumerate(names):
        xr.testing.assert_allclose(trace["posterior"][name], trace["posterior"]["x"] + shift)
    paths = [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*")]
    assert len({path.lower() for path in paths}) == len(paths)
    assert not [path for path in paths if re.search(r"[|:?\\]|\.$|/CON", path)]
