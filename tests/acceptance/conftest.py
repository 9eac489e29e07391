"""Fixtures for tests that use the library from outside, through PyTensor's spellings."""

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tests.support import assert_close, central_differences


@pytest.fixture
def check(mode):
    """Compile once, then compare with a NumPy `reference` on each tuple of arguments.

    Every result must also have the dtype that its symbolic variable declares.
    """

    def run(inputs, outputs, reference, *cases, **tolerance):
        single = not isinstance(outputs, list)
        variables = [outputs] if single else outputs
        fn = tl.function(inputs, variables, mode=mode)
        assert cases
        for case in cases:
            with np.errstate(all="ignore"):
                expected = reference(*(np.array(arg) for arg in case))
            expected = [expected] if single else expected
            for variable, got, want in zip(variables, fn(*case), expected, strict=True):
                assert_close(got, want, **tolerance)
                assert np.asarray(got).dtype == variable.dtype

    return run


@pytest.fixture
def check_grad(mode):
    """Compare a value, and the gradient of a nonlinear summary of it, with a NumPy `reference`.

    The gradient is taken with respect to every input and checked by finite differences.
    """

    def run(inputs, output, reference, *cases, rtol=1e-5, atol=1e-7):
        cost = pt.sin(output + 0.25).sum()
        fn = tl.function(inputs, [output, *tl.grad(cost, inputs)], mode=mode)

        def reference_cost(*args):
            return np.sin(reference(*args) + 0.25).sum()

        assert cases
        for case in cases:
            value, *gradients = fn(*case)
            assert_close(value, reference(*(np.array(arg) for arg in case)), rtol, atol)
            for index, gradient in enumerate(gradients):
                expected = central_differences(reference_cost, case, index)
                assert_close(gradient, expected, rtol, atol)

    return run


@pytest.fixture
def randn():
    """Reproducible standard normal test data."""
    generator = np.random.default_rng(0)
    return lambda *shape: generator.normal(size=shape)
