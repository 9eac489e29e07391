"""These tests need the `bridge` extra; `make test-bridge` sets it up and runs them."""

from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("pymc") else ["*.py"]


@pytest.fixture(autouse=True, scope="module")
def pytensor_in_python():
    """PyTensor is the reference here, and compiling it would take most of the time."""
    import pytensor

    with pytensor.config.change_flags(mode="FAST_COMPILE", linker="py", cxx=""):
        yield
