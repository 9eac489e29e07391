"""Large loops on several threads: right, the same to the last bit, and within the limits."""

import ctypes
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib import machine
from tensorlib.native import threads
from tests.support import assert_close

native = pytest.mark.parametrize("mode", ["NUMBA", "C"])

PIECE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
RUN = ctypes.CFUNCTYPE(ctypes.c_int64, PIECE, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
PATIENCE = 120  # Seconds after which a test fails instead of hanging.


def own_team():
    return threads.Team.from_address(threads._get_own_team(threads._KEY))


def check_on_any_threads(function, arguments, expected, is_shared=True):
    with threads.limit(1):
        alone = function(*arguments)
    for got, want in zip(alone, expected, strict=True):
        assert_close(got, want, atol=1e-9)
    for count in 2, 3, 7:
        with threads.limit(count):
            before = own_team().job
            results = function(*arguments)
            assert (own_team().job > before) == is_shared
        assert [x.tobytes() for x in results] == [x.tobytes() for x in alone]


@native
def test_rows_with_every_kind_of_result(mode):
    x, group, table = pt.dvector("x"), pt.lvector("group"), pt.dvector("table")
    y = pt.tanh(x + table[group])
    outputs = [y, y.sum(), y.max(), (y < 0.999).all(), table[group].inc(y), pt.concatenate([x, y])]
    function, rng = tl.function([x, group, table], outputs, mode), np.random.default_rng(0)
    for n in 5, 2**17, 300_001:
        values, index, start = rng.normal(size=n), rng.integers(0, 11, n), rng.normal(size=11)
        want = np.tanh(values + start[index])
        totals = start + np.bincount(index, want, 11)
        expected = [want, want.sum(), want.max(), all(want < 0.999), totals, np.r_[values, want]]
        check_on_any_threads(function, [values, index, start], expected, is_shared=n > 5)


@native
def test_an_outer_loop_with_a_row_of_scratch_and_totals_for_each_column(mode):
    x = pt.dmatrix("x")
    weights = pt.exp(x)
    shares = weights / weights.sum(1, keepdims=True)
    function = tl.function([x], [shares.sum(0), shares.max(1)], mode)
    for shape in (3, 100_003), (1001, 301):
        want = special.softmax(value := np.random.default_rng(0).normal(size=shape), 1)
        check_on_any_threads(function, [value], [want.sum(0), want.max(1)])


@native
def test_a_static_loop_with_a_tail_in_a_scan(mode):
    design = np.random.default_rng(0).normal(size=(50_021, 9))
    start = pt.tensor("start", shape=(9,))
    path = tl.scan(
        lambda beta: pt.tanh(design @ beta) @ design / len(design),
        outputs_info=[start],
        n_steps=2,
        return_updates=False,
    )
    expected = [np.ones(9)]
    for _ in range(2):
        expected.append(np.tanh(design @ expected[-1]) @ design / len(design))
    check_on_any_threads(tl.function([start], [path], mode), [expected[0]], [expected[1:]])


def test_a_scatter_that_overwrites_keeps_its_order():
    x, at = pt.dvector("x"), pt.lvector("at")
    function = tl.function([x, at], [pt.zeros(3)[at].set(pt.exp(x))])
    values = np.linspace(0, 1, 300_000)
    with threads.limit(3):
        assert_close(function(values, np.arange(len(values)) % 3)[0], np.exp(values[-3:]))


@pytest.fixture
def softplus_sum():
    """A function with a loop in pieces. Compiling it loads the runtime."""
    x = pt.dvector("x")
    return tl.function([x], pt.softplus(x).sum())


def run_pieces(piece, count):
    run, team = (
        symbol.resolve(symbol.name) for symbol in (threads.RUN_PIECES, threads.COMMON_TEAM)
    )
    RUN(run)(PIECE(lambda _, number, scratch: piece(number, scratch) or 0), None, count, team)


@pytest.mark.parametrize(("size", "count"), [(1, 5), (3, 3), (4, 64)])
def test_each_piece_runs_once_on_as_many_threads_as_allowed_which_then_end(
    softplus_sum, size, count
):
    everyone, seen = threading.Barrier(size, timeout=PATIENCE), []

    def piece(number, scratch):
        is_first = all(thread != threading.get_ident() for _, thread, _ in seen)
        seen.append((number, threading.get_ident(), scratch))
        if is_first:
            everyone.wait()

    with threads.limit(size):
        run_pieces(piece, count)
        team, deadline = own_team(), time.monotonic() + PATIENCE
    numbers, idents, scratches = zip(*seen, strict=True)
    assert sorted(numbers) == list(range(count))
    assert len(set(idents)) == len(set(scratches)) == len({row[1:] for row in seen}) == size
    assert max(scratches) < count
    while team.workers and time.monotonic() < deadline:
        time.sleep(0.001)
    assert team.workers == 0


def test_callers_on_several_threads_share_one_team(softplus_sum, monkeypatch):
    monkeypatch.setattr(threads._common_team, "size", 3)
    values = [np.linspace(0, top, 150_000) for top in range(40)]
    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(softplus_sum, values))
    assert_close(totals, [np.logaddexp(0, value).sum() for value in values])


def test_the_default_number_of_threads(monkeypatch):
    monkeypatch.setattr(machine, "processors", lambda: 6)
    monkeypatch.delenv("TENSORLIB_NUM_THREADS", raising=False)
    for text, count in [("", 6), ("4", 4), ("40", 6), ("4,2", 6), ("0", 6)]:
        monkeypatch.setenv("OMP_NUM_THREADS", text)
        assert threads.count() == count
    monkeypatch.setenv("TENSORLIB_NUM_THREADS", "9")
    with threads.limit(2):
        assert threads.count() == 2
    assert threads.count() == 9
    for text in "0", "-1", "many":
        monkeypatch.setenv("TENSORLIB_NUM_THREADS", text)
        with pytest.raises(ValueError, match=f"TENSORLIB_NUM_THREADS is '{text}'; set it to"):
            threads.count()


FORK = """
import os, numpy as np, tensorlib as tl, tensorlib.tensor as pt
x = pt.dvector("x")
function, value = tl.function([x], pt.softplus(x).sum()), np.linspace(0, 1, 300_000)
for _ in range(5):
    total = function(value)  # Its workers are probably still there.
    if not (child := os.fork()):
        os._exit(int(function(value) != total))
    assert os.waitpid(child, 0)[1] == 0
function(value)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system cannot fork.")
def test_forking_and_exiting_straight_after_a_shared_loop():
    environment = os.environ | {"TENSORLIB_NUM_THREADS": "3"}
    subprocess.run([sys.executable, "-c", FORK], env=environment, check=True, timeout=PATIENCE)


@pytest.mark.filterwarnings("ignore::tensorlib.sampling.SamplingWarning")
def test_chains_share_out_the_cores_and_draw_the_same(monkeypatch):
    rng = np.random.default_rng(0)
    x, m = rng.normal(size=(30_000, 3)), tl.Model()
    logit = pt.dot(x, m.param("b", dist.Normal(), shape=3))
    m.observe("y", dist.Bernoulli(logit_p=logit), rng.logistic(size=len(x)) < x[:, 0])
    monkeypatch.setattr(threads, "_spare_teams", teams := type(threads._spare_teams)(list))

    def draws(cores):
        teams.clear()
        trace = tl.sample(m, draws=10, tune=20, chains=2, cores=cores, seed=1, progressbar=False)
        return trace["posterior"]["b"].values

    alone = draws(cores=1)
    assert set(teams) == {1}
    assert np.array_equal(draws(cores=7), alone)
    assert set(teams) == {7, 3}
    assert any(team.job for team in teams[3])
