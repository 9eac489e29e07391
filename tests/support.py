"""Helpers that tests share."""

from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np

import tensorlib as tl
from tensorlib import system
from tensorlib.link.numba import NumbaExecutable

MODES = ["FAST_COMPILE", "NUMBA", "C", "JAX"]


def assert_close(actual, expected, rtol=1e-9, atol=0.0):
    """Equal shapes and nearly equal values; NaNs and infinities must line up."""
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


@contextmanager
def quick_compiling():
    """Have both native modes skip the machine code's optimisation, unless `CC` names a level.

    That is three times as fast, and tensorlib's own passes all still run. It is for long formulas,
    made of operations that other tests check at the level that users get.
    """
    with ExitStack() as changes:
        if " -O" not in tl.config.cxx:
            changes.enter_context(tl.config.change_flags(cxx=f"{tl.config.cxx} -O0"))
            # On Arm, level 0 means another instruction selector, which users never get.
            if system.architecture() == "x86_64":
                changes.enter_context(mock.patch.object(NumbaExecutable, "effort", 0))
        yield


def central_differences(fn, args, index, step=1e-6):
    """The gradient of the scalar `fn(*args)` in `args[index]`."""
    args = list(args)
    point = args[index] = np.array(args[index], dtype="float64")
    result = np.empty_like(point)
    for position in np.ndindex(point.shape):
        centre = point[position]
        point[position] = centre + step
        above = fn(*args)
        point[position] = centre - step
        below = fn(*args)
        point[position] = centre
        result[position] = (above - below) / (2 * step)
    return result
