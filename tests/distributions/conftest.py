import pytest


@pytest.fixture(autouse=True)
def long_formulas(unoptimised):
    """Optimising these long formulas takes most of their time. The fuzzers get optimised code."""
