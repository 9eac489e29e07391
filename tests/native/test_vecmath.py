"""The SIMD functions are within 4 ulp of mpmath, on this processor and on a generic one."""

from functools import cache

import mpmath
import numpy as np
import pytest
from scipy import special

import tensorlib as tl
import tensorlib.tensor as pt

COUNT = 400
RNG = np.random.default_rng(0)
TINY = np.finfo("float64").smallest_subnormal
EDGES = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 3.0, -3.0, 0.5, -0.5])


def between(low, high):
    return RNG.uniform(low, high, COUNT)


def magnitudes(low=-323, high=308):
    return np.append(10.0 ** between(low, high), [TINY, 2.0**-1022] if low == -323 else [])


def signed(*parts):
    return np.concatenate([*parts, *(-part for part in parts)])


def log1mexp(x):
    return mpmath.log1p(-mpmath.exp(x)) if x < -1 else mpmath.log(-mpmath.expm1(x))


WIDE = signed(between(0, 1), between(0, 40), between(0, 709.7), magnitudes(high=0))
POSITIVE = np.concatenate([magnitudes(high=305), between(0, 3), between(0.9, 1.1), between(3, 12)])
UNIT = signed(between(0, 1), between(0.45, 0.55), 1 - magnitudes(-16, 0), magnitudes(high=0))
# The doubles nearest to multiples of pi / 2 lose the most digits to the reduction.
RIGHT_ANGLES = np.append(np.rint(magnitudes(0, 6)), [29, 204551, 409102]) * (np.pi / 2)
ANGLES = signed(between(0, 7), magnitudes(-9, 7), magnitudes(), RIGHT_ANGLES)
ANY_SIZE = signed(between(0, 3), magnitudes(-3, 10), magnitudes())

# The exact function, SciPy's (for the edges), the points, and where the error is taken as absolute.
UNARY = {
    "exp": (mpmath.exp, np.exp, np.append(WIDE, between(-746, -700)), None),
    "expm1": (mpmath.expm1, np.expm1, WIDE, None),
    "tanh": (mpmath.tanh, np.tanh, WIDE, None),
    "sigmoid": (lambda x: 1 / (1 + mpmath.exp(-x)), special.expit, WIDE, None),
    "softplus": (lambda x: mpmath.log1p(mpmath.exp(x)), lambda x: np.logaddexp(0, x), WIDE, None),
    "log1mexp": (log1mexp, lambda x: np.log(1 - np.exp(x)), -abs(WIDE), None),
    "log": (mpmath.log, np.log, POSITIVE, None),
    "log1p": (mpmath.log1p, np.log1p, np.append(POSITIVE, -magnitudes(high=0)), None),
    "exp2": (lambda x: 2**x, np.exp2, np.append(WIDE, between(-1075, 1024)), None),
    "log2": (lambda x: mpmath.log(x, 2), np.log2, POSITIVE, None),
    "log10": (mpmath.log10, np.log10, POSITIVE, None),
    "sinh": (mpmath.sinh, np.sinh, np.append(WIDE, between(709, 710.47)), None),
    "cosh": (mpmath.cosh, np.cosh, np.append(WIDE, between(709, 710.47)), None),
    "sin": (mpmath.sin, np.sin, ANGLES, None),
    "cos": (mpmath.cos, np.cos, ANGLES, None),
    "tan": (mpmath.tan, np.tan, ANGLES, None),
    "arcsin": (mpmath.asin, np.arcsin, UNIT, None),
    "arccos": (mpmath.acos, np.arccos, UNIT, None),
    "arctan": (mpmath.atan, np.arctan, ANY_SIZE, None),
    "arcsinh": (mpmath.asinh, np.arcsinh, ANY_SIZE, None),
    "arccosh": (mpmath.acosh, np.arccosh, 1 + abs(ANY_SIZE), None),
    "arctanh": (mpmath.atanh, np.arctanh, UNIT[abs(UNIT) < 1], None),
    "erf": (mpmath.erf, special.erf, signed(between(0, 1.5), between(1, 7), magnitudes()), None),
    "gammaln": (
        lambda x: mpmath.loggamma(x).real,
        special.gammaln,
        np.append(POSITIVE, between(-30, 0)),
        lambda x: x > -30 and x < 3,
    ),
    "digamma": (
        mpmath.digamma,
        special.digamma,
        np.append(POSITIVE[POSITIVE > 1e-300], between(-30, 0)),
        lambda x: x < 2.5,
    ),
}


@pytest.fixture(params=["NUMBA-host", "NUMBA-generic", "C-host", "C-generic"])
def run(request, monkeypatch):
    mode, cpu = request.param.split("-")
    monkeypatch.setenv("TENSORLIB_CPU", cpu)

    def run(name, *args):
        inputs = [pt.dvector() for _ in args]
        return tl.function(inputs, getattr(pt, name)(*inputs), mode=mode)(*args)

    return run


@cache
def exact_values(name):
    exact, _, points, _ = UNARY[name]
    with mpmath.workprec(120):
        return [exact(mpmath.mpf(x)) for x in points]


def ulps(got, exact, floors):
    units = np.spacing(np.maximum(np.abs(np.array(exact, float)), floors))
    with mpmath.workprec(120):
        return np.array([float(abs(a - b) / u) for a, b, u in zip(got, exact, units, strict=True)])


@pytest.mark.parametrize("name", UNARY)
def test_function_of_one_argument(run, name):
    _, at_edges, points, has_zeros_near = UNARY[name]
    got = run(name, np.concatenate([EDGES, points]))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got[: len(EDGES)], at_edges(EDGES), rtol=1e-15)
    # Near a zero the unit is that of the terms which cancel there.
    floors = [
        max(1, np.log1p(abs(x))) if has_zeros_near and has_zeros_near(x) else 0 for x in points
    ]
    errors = ulps(got[len(EDGES) :], exact_values(name), floors)
    assert errors.max() <= 4, points[errors.argmax()]


def test_power(run):
    bases = np.concatenate(
        [magnitudes(), between(0, 3), between(0.69, 1.43), 1 + between(-1, 1) / 1e9]
    )
    bases = np.tile(bases, 2)
    logs = np.concatenate([RNG.uniform(-limit, limit, len(bases) // 2) for limit in (3, 709)])
    exponents = logs / np.log(bases)
    with mpmath.workprec(160):
        exact = [mpmath.power(x, y) for x, y in zip(bases, exponents, strict=True)]
    assert ulps(run("pow", bases, exponents), exact, 0).max() <= 4


def test_power_at_the_edges(run):
    values = np.append(EDGES, [TINY, -TINY, 1e308, -1e308, 2.0**53 + 2, 1075.0, -7.0])
    x, y = (grid.ravel() for grid in np.meshgrid(values, values))
    with np.errstate(all="ignore"):
        expected = np.power(x, y)
    got = run("pow", x, y)
    np.testing.assert_allclose(got, expected, rtol=1e-15)
    known = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(got[known]), np.signbit(expected[known]))


def test_angle_of_a_point(run):
    values = np.append(EDGES, [TINY, -TINY, 1e308, -1e308])
    y, x = (grid.ravel() for grid in np.meshgrid(values, values))
    got, expected = run("arctan2", y, x), np.arctan2(y, x)
    np.testing.assert_allclose(got, expected, rtol=1e-15)
    known = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(got[known]), np.signbit(expected[known]))

    y, x = (RNG.permutation(signed(between(0, 3), magnitudes(-9, 9))) for _ in range(2))
    with mpmath.workprec(120):
        exact = [*map(mpmath.atan2, y, x)]
    assert ulps(run("arctan2", y, x), exact, 0).max() <= 4


def test_whole_powers_are_exact(run):
    bits, digits = np.arange(-1074.0, 1024), np.arange(-307.0, 309)
    powers = np.ldexp(1.0, bits.astype(int))
    np.testing.assert_array_equal(run("exp2", bits), powers)
    np.testing.assert_array_equal(run("log2", powers), bits)
    np.testing.assert_array_equal(run("log10", [float(f"1e{n:.0f}") for n in digits]), digits)
