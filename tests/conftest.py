"""Fixtures for the whole suite. `--modes NUMBA,C` restricts the modes that tests run in."""

import gc
import os
import tempfile
from importlib.metadata import distributions

import pytest

# Idle BLAS threads spin for 2**28 cycles, on the core of another worker. OpenBLAS reads this power
# of two as NumPy is imported.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

from tests.support import MODES, without_c_optimisation

# Compiling makes objects by the million. At Python's threshold of 700, the collector would walk the
# live ones so often as to take a twelfth of the suite's time. It runs between tests instead.
gc.set_threshold(1_000_000)

# Tests neither read nor fill the user's cache; parallel workers inherit this one.
if "TENSORLIB_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="tensorlib-tests-")
    os.environ["TENSORLIB_CACHE_DIR"] = _cache.name

# Whatever the native modes compile is verified first, in subprocesses too.
os.environ["TENSORLIB_VERIFY_IR"] = "1"

# XLA spends most of a small test on optimising machine code that runs once. Its older emitters are
# three times quicker again, and splitting a module for threads only adds work beside other workers.
# But XLA aborts on a flag that its version does not know.
_xla_flags = "--xla_backend_optimization_level=0"
if any(package.version.startswith("0.10.") for package in distributions(name="jaxlib")):
    _xla_flags += " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
os.environ.setdefault("XLA_FLAGS", _xla_flags)


def pytest_addoption(parser):
    parser.addoption("--modes", default=",".join(MODES), help="comma-separated modes to test")
    parser.addoption("--by-mode", action="store_true", help="leave out tests that take no mode")


def pytest_collection_modifyitems(config, items):
    unwanted = set(MODES).difference(config.getoption("modes").split(","))
    if config.getoption("by_mode"):
        unwanted.add("None")

    def mode_of(item):
        return str(item.callspec.params.get("mode") if hasattr(item, "callspec") else None)

    items[:] = [item for item in items if mode_of(item) not in unwanted]


def pytest_runtest_logstart():
    """Free the last test's graphs, which are cycles, and never walk what outlived it again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(params=MODES)
def mode(request):
    return request.param


@pytest.fixture
def unoptimised_c():
    with without_c_optimisation():
        yield
