"""What differs between systems. `make test-wine` and `make test-qemu` run these on others too."""

import ctypes
import gc
import platform
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np
import pytest
from scipy import special

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import system
from tensorlib.link import machine_code
from tensorlib.native import symbols
from tensorlib.native.target import current_target
from tensorlib.sampling.blas import BlasLibraries
from tensorlib.sampling.durable import write_durably
from tests.support import assert_close

native_modes = pytest.mark.parametrize("mode", ["NUMBA", "C"])

HOLD_LOCK = """
import pathlib, sys
from tensorlib import system
with system.locked(pathlib.Path(sys.argv[1]), AssertionError()):
    print("held", flush=True)
    sys.stdin.read()
"""


def test_a_lock_excludes_others_and_dies_with_its_process(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD_LOCK, tmp_path], **pipes) as holder:
        assert holder.stdout.readline().strip() == b"held"
        with pytest.raises(KeyError), system.locked(tmp_path, KeyError()):
            pass
        holder.kill()
        holder.communicate()
    with system.locked(tmp_path, AssertionError()):  # noqa: SIM117
        with pytest.raises(KeyError), system.locked(tmp_path, KeyError()):
            pass
    assert not list(tmp_path.iterdir())


def test_a_file_is_replaced_once_its_reader_has_closed_it(tmp_path, monkeypatch):
    write_durably(path := tmp_path / "file", b"old")
    with path.open("rb") as reader:
        monkeypatch.setattr(time, "sleep", lambda seconds: reader.close())
        write_durably(path, b"new")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"new"]


def test_flushing_keeps_the_byte_that_ends_a_text_on_windows(tmp_path):
    write_durably(tmp_path / "file", b"\r\n\x1a")
    assert (tmp_path / "file").read_bytes() == b"\r\n\x1a"


def test_macos_has_the_drive_empty_its_cache(tmp_path, monkeypatch):
    fcntl, commands = pytest.importorskip("fcntl"), []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda descriptor, command: commands.append(command))
    write_durably(tmp_path / "file", b"contents")
    assert commands == [51, 51]  # The file, and its folder.


def test_accelerate_gets_one_thread_and_then_its_own_back(monkeypatch):
    class Accelerate(threading.local):
        threading = 0

        def BLASGetThreading(self):
            return self.threading

        def BLASSetThreading(self, threading):
            self.threading = threading

    library = Accelerate()
    monkeypatch.setattr(system, "accelerate", lambda: library)
    with BlasLibraries().one_thread():
        assert library.threading == 1
    assert library.threading == 0


@pytest.mark.parametrize(
    ("name", "machine", "version", "expected"),
    [
        ("darwin", "arm64", "", "aarch64"),
        ("linux", "aarch64", "", "aarch64"),
        ("win32", "AMD64", "[MSC v.1944 64 bit (AMD64)]", "x86_64"),
        ("win32", "ARM64", "[MSC v.1944 64 bit (AMD64)]", "x86_64"),
        ("win32", "ARM64", "[MSC v.1944 64 bit (ARM64)]", "aarch64"),
    ],
)
def test_a_processor_family_has_one_name(monkeypatch, name, machine, version, expected):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", name)
        patch.setattr(sys, "version", version)
        patch.setattr(platform, "machine", lambda: machine)
        assert system.architecture() == expected


def test_a_command_keeps_the_backslashes_of_windows_as_separators(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        words = system.split_command(r'"C:\Program Files\cc.exe" -IC:\include')
    assert words == ["C:/Program Files/cc.exe", "-IC:/include"]


@pytest.mark.parametrize("mode", ["C"])
def test_a_deleted_function_leaves_no_temporary_file(tmp_path, monkeypatch, mode):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    x = pt.dvector("x")
    assert tl.function([x], x.sum(), mode)([1.0, 2.0]) == 3
    gc.collect()
    assert not list(tmp_path.iterdir())


def load_llvm(text):
    machine, module = machine_code.generator(current_target()), llvm.parse_assembly(text)
    module.triple = machine.triple
    return machine_code.load(machine_code.emit(module, machine), current_target())


def test_an_intrinsic_calls_pythons_c_library_whatever_else_is_loaded():
    signature = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)
    llvm.add_symbol("cos", symbols.address(other := signature(lambda x: 5.0)))
    address_of = load_llvm("""
        declare double @llvm.cos.f64(double)
        define double @cosine(double %x) {
          %y = call double @llvm.cos.f64(double %x)
          ret double %y
        }""")
    assert signature(address_of("cosine"))(0.0) == 1 != other(0.0)


def test_a_large_stack_frame_is_probed():
    """Windows grows a stack one page at a time, so LLVM calls a routine that touches each."""
    address_of = load_llvm("""
        define i64 @deep(i64 %x) "frame-pointer"="all" {
          %array = alloca [40000 x i64], align 64
          store volatile i64 %x, ptr %array
          %y = load volatile i64, ptr %array
          ret i64 %y
        }""")
    deep = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(address_of("deep"))
    with ThreadPoolExecutor(1) as fresh_stack:
        assert fresh_stack.submit(deep, 7).result() == 7


@native_modes
def test_the_c_library_has_what_a_plain_processor_lacks(monkeypatch, mode):
    monkeypatch.setenv("TENSORLIB_CPU", "generic")

    def formulas(xp, x):
        return [xp.floor(x), xp.ceil(x), xp.trunc(x), xp.round(x), x % 2, xp.hypot(x, x)]

    inputs = [pt.fvector(), pt.dvector(), pt.dscalar()]
    values = [np.float32([-1.5, 0.25, 2.5]), np.array([-1.5, 0.25, 2.5]), np.array(-2.5)]
    function = tl.function(inputs, [y for x in inputs for y in formulas(pt, x)], mode)
    expected = [y for x in values for y in formulas(np, x)]
    for actual, wanted in zip(function(*values), expected, strict=True):
        assert_close(actual, wanted, rtol=1e-6)


@native_modes
def test_integers_beyond_the_long_of_windows_reach_numpy_and_scipy(mode):
    big, rng = 2**40, tl.random.shared_rng(np.random.default_rng(0))
    i, x = pt.lvector("i"), pt.dvector("x")
    outputs = [pt.sort(i), pt.argmax(i), pt.hyp2f1(x, 2 * x, 3 * x, x / 9)]
    outputs += [tl.random.poisson(big, rng=rng), tl.random.binomial(big, 0.5, rng=rng)]
    values, points = big * np.arange(20) % 7**15, np.linspace(1, 2, 5)
    expected = [np.sort(values), values.argmax()]
    expected += [special.hyp2f1(points, 2 * points, 3 * points, points / 9)]
    expected += [np.random.default_rng(0).poisson(big), np.random.default_rng(0).binomial(big, 0.5)]
    results = tl.function([i, x], outputs, mode)(values, points)
    for actual, wanted in zip(results, expected, strict=True):
        assert_close(actual, wanted, rtol=1e-14)


@native_modes
@pytest.mark.parametrize("cpu", ["host", "generic"])
def test_single_precision_exponentials_with_and_without_fused_products(monkeypatch, mode, cpu):
    monkeypatch.setenv("TENSORLIB_CPU", cpu)
    exact = {pt.exp: np.exp, pt.expm1: np.expm1, pt.tanh: np.tanh, pt.sigmoid: special.expit}
    x, sizes = pt.fvector("x"), np.geomspace(1e-44, 1e38, 2001)
    edges = [0, np.inf, -np.inf, np.nan]
    points = np.float32([*np.linspace(-110, 95, 20_001), *sizes, *-sizes, *edges])
    results = tl.function([x], [function(x) for function in exact], mode)(points)
    for actual, function in zip(results, exact.values(), strict=True):
        with np.errstate(over="ignore"):
            wanted = function(points.astype("float64")).astype("float32")
        is_finite = np.isfinite(wanted)
        np.testing.assert_array_equal(actual[~is_finite], wanted[~is_finite], strict=True)
        np.testing.assert_array_max_ulp(actual[is_finite], wanted[is_finite], 4)


@native_modes
def test_arena_memory_starts_on_a_cache_line(mode):
    x = pt.dvector("x")
    double = tl.function([x], 2 * x, mode)
    results = [double(np.ones(size)) for size in range(40_000, 40_008)]  # These are not copies.
    assert {result.ctypes.data % 64 for result in results} == {0}
