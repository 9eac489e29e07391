"""Numba's settings, missing symbols and SciPy's build crash no code and spoil no cache."""

import ctypes
import os
import pickle
import subprocess
import sys

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest
from scipy.linalg import cython_blas, cython_lapack

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import cache
from tensorlib.errors import BackendUnavailableError
from tensorlib.graph.op import Op
from tensorlib.link import machine_code
from tensorlib.native import symbols
from tensorlib.native.target import current_target
from tensorlib.sampling.nuts import native_code
from tests.support import assert_close

native_modes = pytest.mark.parametrize("mode", ["NUMBA", "C"])

NUMBA_SETTINGS = {
    **dict.fromkeys(["BOUNDSCHECK", "DISABLE_JIT", "DEBUGINFO", "NRT_STATS", "DEBUG_NRT"], "1"),
    **dict.fromkeys(["JIT_COVERAGE", "ENABLE_PROFILING", "EXTEND_VARIABLE_LIFETIMES"], "1"),
    **{"OPT": "0", "LOOP_VECTORIZE": "0", "CPU_NAME": "generic", "DUMP_LLVM": "1"},
}
LOAD_SAMPLER = "from tensorlib.sampling.nuts.native_code import load_sampler; load_sampler()"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORLIB_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_numbas_settings_do_not_reach_the_sampler(tmp_path):
    native_code.load_sampler.__wrapped__()  # The usual code is now in the suite's cache.
    (tmp_path / ".numba_config.yaml").write_text("boundscheck: 1\ndisable_jit: 1\n")
    environment = {
        **os.environ,
        **{f"NUMBA_{name}": value for name, value in NUMBA_SETTINGS.items()},
        "TENSORLIB_CACHE_DIR": str(tmp_path / "cache"),
    }
    subprocess.run([sys.executable, "-c", LOAD_SAMPLER], env=environment, cwd=tmp_path, check=True)
    (entry,) = (tmp_path / "cache").iterdir()
    assert entry.read_bytes() == (cache.directory() / entry.name).read_bytes()


def test_a_sampler_that_cannot_be_compiled_says_why(folder, tmp_path, monkeypatch):
    (tmp_path / "numba.py").write_text("raise ImportError('Numba needs another NumPy')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(BackendUnavailableError, match=r"(?s)compiling the sampler.*another NumPy"):
        native_code.load_sampler.__wrapped__()
    assert not list(folder.iterdir())


def emit_call_to(name):
    machine = machine_code.generator(current_target())
    module = llvm.parse_assembly(f"""
        declare double @{name}(double)
        define double @nuts(double %x) {{
          %y = call double @{name}(double %x)
          ret double %y
        }}""")
    module.triple = machine.triple
    return machine_code.emit(module, machine)


def test_code_may_call_the_c_library_and_nothing_else():
    address_of = machine_code.load(emit_call_to("cbrt"), current_target())
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(address_of("nuts"))(8.0) == 2
    numba.njit(lambda: 0)()  # Numba has now given LLVM its helpers, in this process alone.
    assert llvm.address_of_symbol("numba_gil_ensure")
    with pytest.raises(BackendUnavailableError, match="numba_gil_ensure"):
        emit_call_to("numba_gil_ensure")


def test_a_missing_symbol_is_an_error_and_in_the_cache_a_miss(folder, monkeypatch):
    good = emit_call_to("cbrt")
    bad = good.replace(b"cbrt", b"lost")
    with pytest.raises(BackendUnavailableError, match="'lost'"):
        machine_code.load(bad, current_target())

    monkeypatch.setattr(native_code, "_compile_in_child", lambda: good)
    native_code.load_sampler.__wrapped__()
    (entry,) = folder.iterdir()
    cache.store(entry.stem, bad)
    native_code.load_sampler.__wrapped__()
    assert cache.load(entry.stem) == good


@native_modes
def test_a_graphs_entry_that_does_not_load_is_replaced(folder, mode):
    x = pt.dvector("x")
    tl.function([x], x.sum(), mode)
    (entry,) = folder.iterdir()
    *rest, code = pickle.loads(cache.load(entry.stem))
    cache.store(entry.stem, spoilt := pickle.dumps((*rest, b"lost" + code)))
    assert tl.function([x], x.sum(), mode)([1.0, 2.0]) == 3
    assert cache.load(entry.stem) != spoilt


@pytest.mark.parametrize("mode", ["C"])
def test_c_code_with_an_undefined_symbol_is_not_cached(folder, tmp_path, mode):
    (tmp_path / "extra.h").write_text("void lost(void); void extra(void) { lost(); }")
    x = pt.dvector("x")
    with (
        tl.config.change_flags(cxx=f"{tl.config.cxx} -include {tmp_path / 'extra.h'}"),
        pytest.raises(BackendUnavailableError, match="lost"),
    ):
        tl.function([x], x.sum(), mode)
    assert not list(folder.iterdir())


class Doubled(Op):
    itypes, otypes = (pt.dvector,), (pt.dvector,)

    def numba_function(self, node):
        return numba.njit(lambda x: 2 * x)


@native_modes
def test_numba_code_runs_as_python_where_the_jit_is_off(monkeypatch, mode):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    x, i = pt.dvector("x"), pt.lscalar("i")
    function = tl.function([x, i], Doubled()(x)[i], mode)
    assert function([1.0, 4.0], 1) == 8
    assert function.jit_fn(np.arange(6)[::2], 2) == (8,)
    with pytest.raises(IndexError, match="inside jit_fn"):
        function.jit_fn(np.ones(2), 2)
    with pytest.raises(TypeError):
        function.jit_fn(np.ones((2, 2)), 0)


ILP64_SIGNATURE = b"void (char *, int64_t *, double *, int64_t *, int64_t *)"


@native_modes
@pytest.mark.parametrize(
    ("module", "name", "build"),
    [(cython_blas, "dgemm", lambda a: a @ a), (cython_lapack, "dpotrf", tl.linalg.cholesky)],
)
def test_a_scipy_with_64_bit_integers_is_refused(monkeypatch, module, name, build, mode):
    a = pt.dmatrix("a")
    assert_close(tl.function([a], build(a), mode)(np.eye(20)), np.eye(20))  # This fills the cache.
    new_capsule = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    )(("PyCapsule_New", ctypes.pythonapi))
    monkeypatch.setitem(module.__pyx_capi__, name, new_capsule(1, ILP64_SIGNATURE, None))
    symbols._with_32_bit_integers.cache_clear()
    with pytest.raises(BackendUnavailableError, match=f"{name} takes 64-bit integers"):
        tl.function([a], build(a), mode)
