import pytest

import tensorlib as tl


@pytest.fixture(autouse=True)
def unoptimised_c():
    """Optimising these long formulas takes most of their time. Other tests check optimised C."""
    with tl.config.change_flags(cxx=f"{tl.config.cxx} -O0"):
        yield
