"""Threads and processes share functions, models and the cache."""

import multiprocessing
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import cache
from tensorlib import distributions as dist
from tests.support import assert_close

VALUES = np.linspace(0, 1, 50)


@pytest.fixture
def threads():
    """Four threads that take turns as often as Python allows."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as pool:
        yield pool
    sys.setswitchinterval(interval)


def compile_wave(frequency, mode):
    x = pt.vector("x")
    return tl.function([x], tl.grad(pt.sin(float(frequency) * x).sum(), x), mode)


def assert_is_wave(f, frequency):
    assert_close(f(VALUES), frequency * np.cos(frequency * VALUES), atol=1e-12)


def compile_waves(own, mode, start):
    start.wait(600)
    for frequency in 2, own, 3, own + 1:
        assert_is_wave(compile_wave(frequency, mode), frequency)


@pytest.mark.parametrize("mode", ["NUMBA", "C"])
def test_eight_processes_share_one_cold_cache(mode, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORLIB_CACHE_DIR", str(tmp_path / "not" / "there" / "yet"))
    context = multiprocessing.get_context("spawn")
    start = context.Barrier(8)
    workers = [context.Process(target=compile_waves, args=(n, mode, start)) for n in range(4, 12)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 8
    entries = [cache.load(path.stem) for path in cache.directory().iterdir()]
    assert len(entries) == 11 and all(entries)


def test_one_function_serves_several_threads(mode, threads):
    x, i, scale = pt.dvector("x"), pt.lscalar("i"), tl.shared(np.arange(3.0), "scale")
    outside = tl.wrap_py(pt.dvector, pt.dvector)(np.negative)
    f = tl.function([x, i], outside(pt.sort(x)).cumsum() * pt.exp(scale).sum() + x[i], mode)

    def work(length):
        rng = np.random.default_rng(length)
        for _ in range(30):
            values = rng.random(length)
            expected = values[1] - np.sort(values).cumsum() * np.exp(np.arange(3)).sum()
            assert_close(f(values, 1), expected)
            with pytest.raises(IndexError, match=str(length + 1)):
                f(values, length + 1)

    list(threads.map(work, [5, 300, 4000, 40_000]))


def test_threads_compile_at_once(mode, threads):
    frequencies = [2, 2, 3, 3, 4, 5, 6, 7]
    functions = threads.map(compile_wave, frequencies, [mode] * 8)
    for f, frequency in zip(functions, frequencies, strict=True):
        assert_is_wave(f, frequency)


def test_threads_pickle_one_deep_graph_at_once(threads):
    y = x = pt.scalar("x")
    for _ in range(1500):
        y = y + x
    assert len(set(threads.map(pickle.dumps, [y] * 8))) == 1


def use_in_child(f, mode):
    assert_is_wave(f, 2)
    assert_is_wave(compile_wave(13, mode), 13)


def start_child_after_compiling(method, mode):
    f = compile_wave(2, mode)
    assert_is_wave(f, 2)
    child = multiprocessing.get_context(method).Process(target=use_in_child, args=(f, mode))
    child.start()
    child.join()
    assert_is_wave(f, 2)
    return child.exitcode


def test_a_spawned_process_calls_and_compiles(mode):
    assert start_child_after_compiling("spawn", mode) == 0


# JAX does not survive a fork, nor may the parent have started its threads.
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="No forks here.")
@pytest.mark.parametrize("mode", ["FAST_COMPILE", "NUMBA", "C"])
def test_a_forked_process_calls_and_compiles(in_new_process, mode):
    assert in_new_process(start_child_after_compiling, "fork", mode) == 0


def test_two_runs_at_once_draw_what_each_would_alone(threads):
    model = tl.Model()
    mean = model.param("mean", dist.Normal(0, 1))
    model.observe("y", dist.Normal(model.track("twice", 2 * mean), 1), VALUES)

    def run(seed):
        trace = tl.sample(model, draws=300, tune=200, chains=2, seed=seed, progressbar=False)
        return trace.posterior["twice"].values

    np.testing.assert_array_equal(list(threads.map(run, [1, 2])), [run(1), run(2)])
