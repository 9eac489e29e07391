import pytest


@pytest.fixture(autouse=True)
def long_formulas(unoptimised_c):
    """Optimising these long formulas takes most of their time. Other tests check optimised C."""
