"""Helpers that tests share."""

import numpy as np

import tensorlib as tl

MODES = ["FAST_COMPILE", "NUMBA", "C", "JAX"]


def assert_close(actual, expected, rtol=1e-9, atol=0.0):
    """Equal shapes and nearly equal values; NaNs and infinities must line up."""
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def without_c_optimisation():
    """A context in which C mode compiles with -O0, three times as fast, unless `CC` names a level.

    It is for long formulas, made of operations that other tests check at the level that users get.
    """
    compiler = tl.config.cxx
    return tl.config.change_flags(cxx=compiler if " -O" in compiler else f"{compiler} -O0")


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
