import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import psutil
import pytest
import threadpoolctl

import tensorlib as tl
from tensorlib.sampling import SamplingWarning


def press_ctrl_c_at(iteration):
    pressed = threading.Lock()

    def hook(cursor):
        if cursor.iteration >= iteration and pressed.acquire(blocking=False):
            signal.raise_signal(signal.SIGINT)

    return hook


def test_ctrl_c_returns_the_draws_so_far(schools, quick, assert_same_draws, on_transitions):
    on_transitions(press_ctrl_c_at(200 + 3 * 200))  # A draw may take three transitions.
    with pytest.warns(SamplingWarning, match="interrupted"):
        trace = quick(schools, draws=10**6, cores=1)
    chains, length = trace["posterior"]["mu"].shape
    assert chains == 2
    assert 100 < length < 10**6
    assert_same_draws(trace, quick(schools, draws=length))


def test_ctrl_c_in_warm_up_returns_an_empty_trace(schools, quick, on_transitions):
    on_transitions(press_ctrl_c_at(50))
    with pytest.warns(SamplingWarning, match="interrupted in warm-up"):
        assert quick(schools, tune=10**6)["posterior"]["theta"].shape == (2, 0, 8)


def test_a_failing_chain_leaves_the_others(schools, quick, assert_same_draws, on_transitions):
    expected = quick(schools, chains=3)

    def fail(cursor):
        if cursor.chain == 1 and cursor.iteration > 250:
            raise OSError("gone")

    on_transitions(fail)
    with pytest.warns(SamplingWarning, match="Chain 1 failed with OSError.*gone"):
        trace = quick(schools, chains=3)
    assert list(trace["posterior"]["chain"].values) == [0, 2]
    assert_same_draws(trace, expected, chain=[0, 2])


def test_the_error_is_raised_when_there_is_nothing_to_return(schools, quick, on_transitions):
    on_transitions(lambda cursor: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        quick(schools)


def test_blas_gets_one_thread_and_then_its_own_back(schools, quick, on_transitions):
    blas, seen = threadpoolctl.ThreadpoolController().select(user_api="blas"), set()
    on_transitions(lambda cursor: seen.update(info["num_threads"] for info in blas.info()))
    with blas.limit(limits=2):
        before = blas.info()
        quick(schools)
        assert seen == {1}
        assert blas.info() == before


def test_a_limit_for_each_thread_is_set_in_every_chain(schools, quick, on_transitions, monkeypatch):
    limits, seen = threading.local(), set()

    class FakeMkl(threadpoolctl.LibController):
        user_api, internal_api, prefix, filepath = "blas", "mkl", "libmkl_rt", "libmkl_rt.so"

        def __init__(self):
            pass

        def get_num_threads(self):
            return getattr(limits, "threads", 8)

        def set_num_threads(self, num_threads):
            limits.threads = num_threads

        def get_version(self):
            return None

        def info(self, *arguments, **options):
            names = ("user_api", "internal_api", "prefix", "filepath", "num_threads")
            return {name: getattr(self, name) for name in names}

    class WithMkl(threadpoolctl.ThreadpoolController):
        def __init__(self):
            super().__init__()
            self.lib_controllers = [*self.lib_controllers, FakeMkl()]

    monkeypatch.setattr(threadpoolctl, "ThreadpoolController", WithMkl)
    on_transitions(lambda cursor: seen.add(FakeMkl().num_threads))
    quick(schools, cores=2)
    with ThreadPoolExecutor(2) as pool:
        quick(schools, executor=pool)
        assert pool.submit(FakeMkl().get_num_threads).result() == 8
    assert seen == {1}
    assert FakeMkl().num_threads == 8


def test_processes_give_the_same_draws(schools, quick, assert_same_draws):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same_draws(quick(schools, executor=pool), quick(schools))


def test_a_closed_executor_is_an_error(schools, quick):
    with ThreadPoolExecutor(1) as pool:
        pass
    with pytest.raises(RuntimeError, match="shutdown"):
        quick(schools, executor=pool)


def test_dask_survives_a_killed_worker(schools, quick, assert_same_draws, monkeypatch, tmp_path):
    from distributed import Client, LocalCluster

    from tensorlib.sampling.draws import Draws

    settings = {"draws": 20_000, "chains": 3, "thin": 20}
    expected = quick(schools, **settings)
    monkeypatch.setattr("tensorlib.sampling.workers._REMOTE_SECONDS", 0.02)
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path,
        ) as cluster,
        Client(cluster) as client,
    ):
        pids, killed, add = client.run(os.getpid), [], Draws.add

        def kill_a_busy_worker(self, segment):
            add(self, segment)
            if not killed and (busy := [w for w, tasks in client.processing().items() if tasks]):
                killed.append(pids[busy[0]])
                psutil.Process(killed[0]).kill()

        monkeypatch.setattr(Draws, "add", kill_a_busy_worker)
        trace = quick(schools, executor=client.get_executor(), **settings)
    assert killed
    assert_same_draws(trace, expected)


def test_a_users_lambdas_need_not_reach_the_workers(quick, assert_same_draws):
    m = tl.Model()
    m.param("x", tl.distributions.CustomDist(logp=lambda x: -(x**2)))
    density = m.compile()
    with ThreadPoolExecutor(1) as executor:
        assert_same_draws(quick(density, executor=executor), quick(density))
