"""Long convolutions in the native modes, where an FFT must be as trustworthy as direct sums."""

from functools import cache

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.signal import convolve1d
from tests.support import assert_close

RNG = np.random.default_rng(0)
N, LAGS = 30_000, 3000
TIME = np.arange(N)


@pytest.fixture(params=["NUMBA-host", "NUMBA-generic", "C-host"])
def native(request, monkeypatch):
    mode, cpu = request.param.split("-")
    monkeypatch.setenv("TENSORLIB_CPU", cpu)
    return mode


def compiled(mode, dtype="float64"):
    x, kernel = pt.vector(dtype=dtype), pt.vector(dtype=dtype)
    return tl.function([x, kernel], convolve1d(x, kernel), mode=mode)


def with_values(x, values):
    x = x.copy()
    x[[*values]] = [*values.values()]
    return x


NOISE, WEIGHTS = RNG.normal(size=N), RNG.normal(size=LAGS)
PAIRS = {
    "noise": (NOISE, WEIGHTS),
    "kernel first": (WEIGHTS, NOISE),
    "equal lengths": (NOISE[:5001], NOISE[-5001:]),
    "constants": (np.full(N, 0.1), np.full(LAGS, 0.3)),
    "one tone": (np.cos(TIME / 7), np.cos(TIME[:LAGS] / 7)),
    "far tails": (np.exp(-(((TIME - 9000) / 600) ** 2)), 0.95 ** TIME[:LAGS]),
    "zeros": (np.where(TIME % 9000 < 99, NOISE, 0), WEIGHTS),
    "outlier": (with_values(NOISE, {777: 1e30}), WEIGHTS),
    "impulse in the kernel": (with_values(NOISE, {9: 1e3}), with_values(WEIGHTS / 1e9, {5: 1})),
    "squares underflow": (with_values(NOISE * 1e-190, {777: 1e-170}), WEIGHTS * 1e100),
    "squares overflow": (NOISE * 1e300, WEIGHTS * 1e-100),
    "bad values": (with_values(NOISE, {10: np.inf, 9000: np.nan, N - 5: -np.inf}), WEIGHTS),
    "bad weight": (NOISE, with_values(WEIGHTS, {1000: np.inf})),
}


@cache
def direct_sums(name):
    x, kernel = PAIRS[name]
    with np.errstate(all="ignore"):
        return np.convolve(x, kernel), np.convolve(abs(x), abs(kernel))


def test_each_result_is_accurate_beside_its_own_terms(native):
    fn = compiled(native)
    for name, operands in PAIRS.items():
        actual, (expected, sizes) = fn(*operands), direct_sums(name)
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(actual[~finite], expected[~finite], name)
        assert (abs(actual[finite] - expected[finite]) <= 1e-11 * sizes[finite]).all(), name


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_lengths_around_tiles_and_blocks(native, dtype):
    fn = compiled(native, dtype)
    for n, lags in (31, 1), (40, 9), (97, 33), (700, 700), (2049, 2048), (20_001, 1025):
        x, kernel = (RNG.integers(-9, 9, each).astype(dtype) for each in (n, lags))
        assert_close(fn(x, kernel), np.convolve(x, kernel), rtol=0, atol=1e-6)


def test_batches_and_gradients(native):
    x, kernel, rows = pt.matrix(), pt.vector(), NOISE.reshape(2, -1)
    y = convolve1d(x, kernel, "valid")
    fn = tl.function([x, kernel], [y, *tl.grad((y**2).sum() / 2, [x, kernel])], mode=native)
    ys = [np.convolve(row, WEIGHTS, "valid") for row in rows]
    in_x = [np.correlate(each, WEIGHTS, "full") for each in ys]
    in_kernel = sum(np.correlate(*pair, "valid")[::-1] for pair in zip(rows, ys, strict=True))
    for actual, expected in zip(fn(rows, WEIGHTS), [ys, in_x, in_kernel], strict=True):
        assert_close(actual, expected, atol=1e-13 * np.abs(expected).max())


def test_sums_are_direct_where_every_bit_matters(native):
    x, kernel = pt.vector(), pt.vector()
    counts = [RNG.integers(0, 9, n).astype("float64") for n in (N, LAGS)]
    fn = tl.function([x, kernel], pt.floor(convolve1d(x, kernel)), mode=native)
    np.testing.assert_array_equal(fn(*counts), np.convolve(*counts))
