"""Memory stays flat, and what cannot fit is refused. Each test has a process of its own."""

import contextlib
import gc
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.ifelse import ifelse

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Memory is read from /proc.")

MIB = 2**20


def memory():
    """The bytes of address space, and those that are resident."""
    gc.collect()
    pages = Path("/proc/self/statm").read_text().split()
    return [int(count) * resource.getpagesize() for count in pages[:2]]


def growth(step, count):
    """Resident bytes gained over `count` steps, once a fifth as many have filled every pool.

    A leak shows in both halves of the steps, and a page that the system maps once in only one.
    """
    for index in range(-count // 5, 0):
        step(index)
    sizes = [memory()[1]]
    for half in range(count // 2), range(count // 2, count):
        for index in half:
            step(index)
        sizes.append(memory()[1])
    return 2 * np.diff(sizes).min()


def growth_over_calls(mode, count):
    x, i, total = pt.dvector("x"), pt.lscalar("i"), tl.shared(np.zeros(500), "total")
    outside = tl.wrap_py(pt.dvector, pt.dvector)(np.negative)
    chosen = ifelse(i > 0, x.cumsum(), pt.sort(x))
    f = tl.function([x, i], [chosen, x[i]], mode, updates={total: total + x[:500]})
    g = tl.function([x], 2 * outside(x + 1), mode)
    values = np.ones(50_000)

    def step(index):
        f(values[: 500 + index % 3], index % 2)
        if index % 10 == 0:
            g(values[:2000])
        if index % 100 == 0:
            f(values, 1)  # A result this large takes its memory with it.
            with contextlib.suppress(IndexError):
                f(values[:5000], 10**6)

    return growth(step, count)


@pytest.mark.parametrize("count", [5000, pytest.param(10**6, marks=pytest.mark.long)])
def test_memory_is_flat_over_calls(in_new_process, mode, count):
    assert in_new_process(growth_over_calls, mode, count) < 3 * MIB


def growth_over_compilations(mode, count):
    def step(index):
        x = pt.vector("x")
        f = tl.function([x], (x + (index + 0.5)).cumsum(), mode)
        # Code that is loaded where other code was just unloaded must not be mistaken for it.
        assert f(np.zeros(30_000))[0] == index + 0.5
        del f
        if index % 5 == 0:
            gc.collect()

    return growth(step, count)


@pytest.mark.parametrize("mode", ["NUMBA", "C"])
def test_memory_is_freed_with_a_function(in_new_process, mode):
    assert in_new_process(growth_over_compilations, mode, 30) < 3 * MIB


@pytest.mark.long
def test_memory_is_bounded_over_compilations(in_new_process, mode):
    assert in_new_process(growth_over_compilations, mode, 1000) < 10 * MIB


def limit_address_space(spare):
    """What `ulimit -v` does."""
    hard = resource.getrlimit(resource.RLIMIT_AS)[1]
    resource.setrlimit(resource.RLIMIT_AS, (memory()[0] + spare, hard))


def refuse_arrays(mode):
    x, n = pt.vector("x"), pt.lscalar("n")
    calls, long = tl.shared(0, "calls"), np.ones(20_000)
    result = tl.function([x], pt.outer(x, x), mode, updates={calls: calls + 1})
    temporary = tl.function([n], pt.sort(pt.sin(pt.arange(n)))[n // 2], mode)
    result(long[:2]), temporary(3)
    limit_address_space(1024 * MIB)
    with pytest.raises(MemoryError, match="20000"):
        result(long)
    with pytest.raises(MemoryError):
        temporary(10**9)
    return result(long[:3]).sum(), temporary(1), calls.get_value()


def test_an_array_that_cannot_fit_is_refused_and_the_function_lives_on(in_new_process, mode):
    assert in_new_process(refuse_arrays, mode) == (9, 0, 2)


def refuse_trace():
    model = tl.Model()
    model.param("x", dist.Normal(0, 1), shape=1000)
    density = model.compile()
    limit_address_space(1024 * MIB)
    tl.sample(density, draws=100_000, progressbar=False)


def test_a_trace_that_cannot_fit_is_refused(in_new_process):
    with pytest.raises(MemoryError, match="store="):
        in_new_process(refuse_trace)
