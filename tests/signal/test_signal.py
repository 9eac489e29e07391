"""Convolutions, adstock and saturation against SciPy and direct sums."""

import numpy as np
import pytest
import scipy.signal
import scipy.stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import signal
from tensorlib.errors import ParameterError, ShapeError
from tests.support import assert_close
from tests.tensor.harness import CHECKS, Row, check_rows, names_used

WINDOWS = ("full", "valid", "same")
PLACEMENTS = ("After", "Before", "Overlap")


def convolve1d(a, b, window):
    if not (a.shape[-1] and b.shape[-1]):
        raise ValueError("SciPy does not define this.")
    one = lambda x, y: scipy.signal.convolve(x, y, window, "direct")  # noqa: E731
    return np.vectorize(one, signature="(n),(k)->(m)")(a, b)


def convolve2d(a, b, *options):
    if not (a.size and b.size):
        raise ValueError("SciPy does not define this.")
    one = lambda x, y: scipy.signal.convolve2d(x, y, *options)  # noqa: E731
    return np.vectorize(one, signature="(a,b),(c,d)->(e,f)")(a, b)


def carried(x, weights, normalize=False, placement="After"):
    """Along the first axis; `weights` has the lags first."""
    weights = weights / weights.sum(0) if normalize else weights
    lead = {"After": 0, "Before": len(weights) - 1, "Overlap": (len(weights) - 1) // 2}[placement]
    result = np.zeros((len(x), *np.broadcast_shapes(x.shape[1:], weights.shape[1:])), x.dtype)
    for time, lag in np.ndindex(len(x), len(weights)):
        if 0 <= time + lag - lead < len(x):
            result[time + lag - lead] += x[time] * weights[lag]
    return result


def lags(count):
    return np.arange(count)[:, None]


def weibull_pdf(lam, k, count):
    density = scipy.stats.weibull_min.pdf(lags(count) + 1, k, scale=lam)
    return (density - density.min(0)) / np.ptp(density, axis=0)


def weibull_cdf(lam, k, count):
    return scipy.stats.weibull_min.sf(lags(count), k, scale=lam).cumprod(0)


CONVOLUTIONS = [
    Row(
        lambda m, z, v: [m.signal.convolve1d(z, v, window) for window in WINDOWS],
        lambda m, z, v: [convolve1d(z, v, window) for window in WINDOWS],
    ),
    Row(
        lambda m, X, z: [m.signal.convolve1d(X, z, window) for window in WINDOWS],
        lambda m, X, z: [convolve1d(X, z, window) for window in WINDOWS],
        finite=True,  # SciPy pads a signal shorter than the kernel, and multiplies those zeros.
    ),
    Row(
        lambda m, X, u, yes, no: [m.signal.convolve1d(X, u, flag) for flag in (yes, no)],
        lambda m, X, u, yes, no: [convolve1d(X, u, window) for window in ("full", "valid")],
    ),
    Row(lambda m, K, i: m.signal.convolve1d(K, i), lambda m, K, i: convolve1d(K, i, "full")),
    Row(
        lambda m, X, Z: [m.signal.convolve2d(X, Z, window) for window in ("full", "same")],
        lambda m, X, Z: [convolve2d(X, Z, window) for window in ("full", "same")],
    ),
    Row(
        lambda m, T, S: m.signal.convolve2d(T, S, "valid"),
        lambda m, T, S: convolve2d(T, S, "valid"),
    ),
    Row(
        lambda m, S, X, no: m.signal.convolve2d(S, X, no, fillvalue=1),
        lambda m, S, X, no: convolve2d(S, X, "valid"),
    ),
    Row(
        lambda m, X, S: [m.signal.convolve2d(X, S, "same", edge, 2) for edge in ("fill", "symm")],
        lambda m, X, S: [convolve2d(X, S, "same", edge, 2) for edge in ("fill", "symm")],
    ),
    Row(
        lambda m, X, Z, yes: m.signal.convolve2d(X, Z, yes, "wrap"),
        lambda m, X, Z, yes: convolve2d(X, Z, "full", "wrap"),
    ),
]

ADSTOCKS = [
    Row(
        lambda m, X, rates: [m.signal.geometric_adstock(X, rates, 4, mode=at) for at in PLACEMENTS],
        lambda m, X, rates: [carried(X, rates ** lags(4), placement=at) for at in PLACEMENTS],
        finite=True,
    ),
    Row(
        lambda m, X, rate, n: m.signal.geometric_adstock(X, rate, n, normalize=True, axis=-1),
        lambda m, X, rate, n: carried(X.T, rate ** lags(n), normalize=True).T,
    ),
    Row(
        lambda m, z, rates: m.signal.geometric_adstock(z, rates, 2),
        lambda m, z, rates: carried(z, rates ** lags(2)).T,
        finite=True,
    ),
    Row(
        lambda m, X, rates, p: [m.signal.delayed_adstock(X, rates, p, 3, on) for on in (0, 1)],
        lambda m, X, rates, p: [carried(X, rates ** (lags(3) - p) ** 2, on) for on in (0, 1)],
        finite=True,
    ),
    Row(
        lambda m, X, p, q: m.signal.weibull_adstock(X, 1 + p, q, 4, normalize=True),
        lambda m, X, p, q: carried(X, weibull_pdf(1 + p, q, 4), normalize=True),
        finite=True,
    ),
    Row(
        lambda m, X, p, rate: m.signal.weibull_adstock(X, p, rate, 3, type="CDF"),
        lambda m, X, p, rate: carried(X, weibull_cdf(p, rate, 3)),
        finite=True,
    ),
]

SATURATIONS = [
    Row(
        lambda m, X, rates: m.signal.logistic_saturation(X, rates),
        lambda m, X, rates: (1 - np.exp(-rates * X)) / (1 + np.exp(-rates * X)),
        finite=True,
    ),
    Row(
        lambda m, X, p, rates: m.signal.michaelis_menten(X * X, p, rates),
        lambda m, X, p, rates: p * X * X / (rates + X * X),
        finite=True,
    ),
    Row(
        lambda m, X, p, rates: m.signal.hill_function(X * X, p, rates),
        lambda m, X, p, rates: (X * X) ** p / (rates**p + (X * X) ** p),
        finite=True,
    ),
]

GROUPS = {"convolutions": CONVOLUTIONS, "adstocks": ADSTOCKS, "saturations": SATURATIONS}


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("group", GROUPS)
def test_rows(group, check, mode):
    check_rows(GROUPS[group], check, mode)


def test_every_public_operation_has_a_row():
    assert names_used(CONVOLUTIONS + ADSTOCKS + SATURATIONS, signal, "signal") == set(
        signal.__all__
    )


def test_gradients_at_zero_retention_and_zero_spend(mode):
    x, alpha, theta, k = pt.vector("x"), *pt.scalars("alpha", "theta", "k")
    effects = [
        signal.geometric_adstock(x, alpha, 3),
        signal.geometric_adstock(x, alpha, 3, normalize=True),
        signal.delayed_adstock(x, alpha, theta, 3),
        signal.delayed_adstock(x, alpha, theta + 0.25, 3, normalize=True),
        signal.weibull_adstock(x, 2 + alpha, k, 3),
        signal.weibull_adstock(x, 2 + alpha, 0.5, 3, type="CDF"),
    ]
    wrt = [x, alpha, theta, k]
    gradients = [tl.grad(y.sum(), wrt, disconnected_inputs="ignore") for y in effects]
    results = tl.function(wrt, [g for each in gradients for g in each], mode=mode)(
        [2.0, 0.0, 0.0, 5.0], 0.0, 0.0, 0.5
    )
    assert all(np.isfinite(result).all() for result in results)
    # The total is 7 + 2 alpha + 2 alpha ** 2, divided when normalized by 1 + alpha + alpha ** 2.
    assert_close(results[0], np.ones(4))
    assert_close([results[1], results[5]], [2.0, -5.0])


def test_saturation_at_zero_spend(mode):
    x, a, b = pt.vectors("x", "a", "b")
    curves = [
        signal.logistic_saturation(x, a),
        signal.michaelis_menten(x, a, b),
        signal.hill_function(x, a, b),
    ]
    gradients = [tl.grad(y.sum(), [x, a, b], disconnected_inputs="ignore") for y in curves]
    fn = tl.function([x, a, b], [pt.stack(curves), pt.stack([*map(pt.stack, gradients)])], mode)
    values, slopes = fn(np.zeros(3), [0.5, 1.0, 2.0], np.full(3, 4.0))
    assert not values.any() and not slopes[:, 1:].any()
    assert_close(slopes[:, 0], [[0.25, 0.5, 1], [0.125, 0.25, 0.5], [0, 0.25, 0]])


def test_saturation_at_extremes_and_in_single_precision():
    x = np.array([-1, 1e-30, 1e30, np.nan], "float32")
    hill, logistic = signal.hill_function(x, 50, 2.0), signal.logistic_saturation(1e3 * x, 2)
    assert hill.dtype == logistic.dtype == "float32"
    np.testing.assert_allclose(hill.eval(mode="FAST_COMPILE"), [0, 0, 1, np.nan])
    np.testing.assert_allclose(logistic.eval(mode="FAST_COMPILE"), [-1, 1e-27, 1, np.nan], 1e-6)


@pytest.mark.parametrize(
    "build",
    [
        lambda bad: signal.logistic_saturation(1.0, bad),
        lambda bad: signal.michaelis_menten(1.0, 1.0, bad),
        lambda bad: signal.hill_function(1.0, bad, 1.0),
        lambda bad: signal.hill_function(1.0, 1.0, bad),
    ],
)
def test_invalid_saturation_parameters_are_named(build):
    with pytest.raises(ParameterError, match=r"must .*, but mine is -2\.0"):
        build(bad := pt.scalar("mine")).eval({bad: -2.0}, mode="FAST_COMPILE")


def test_weibull_density_survives_underflow_and_a_single_lag():
    impulse = np.eye(3)[0]
    outputs = [signal.weibull_adstock(impulse, 0.01, 3.0, count) for count in (3, 1)]
    assert_close(tl.function([], outputs, mode="FAST_COMPILE")(), [impulse, impulse])


def test_invalid_parameters_are_named(mode):
    alpha, lam = pt.scalars("retention", "scale")
    effects = [signal.geometric_adstock(np.ones(3), alpha), signal.weibull_adstock(np.ones(3), lam)]
    fn = tl.function([alpha, lam], effects, mode=mode)
    with pytest.raises(ParameterError, match=r"between 0 and 1, but retention is 1\.5"):
        fn(1.5, 1.0)
    with pytest.raises(ParameterError, match=r"positive, but scale is 0\.0"):
        fn(0.5, 0.0)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x: signal.convolve1d(x, 1.0), ShapeError, "1 or more axes"),
        (lambda x: signal.convolve2d(x, x[0]), ShapeError, "2 or more axes"),
        (lambda x: signal.convolve1d(x, x, "middle"), ValueError, "'middle'"),
        (lambda x: signal.convolve1d(x, x, x > 0), ValueError, "boolean scalar"),
        (lambda x: signal.convolve2d(x, x, boundary="edge"), ValueError, "'edge'"),
        (lambda x: signal.convolve2d(x, x, method="fast"), ValueError, "'fast'"),
        (lambda x: signal.geometric_adstock(x, l_max=0), ValueError, "at least 1, not 0"),
        (lambda x: signal.geometric_adstock(x, mode="During"), ValueError, "'During'"),
        (lambda x: signal.weibull_adstock(x, type="SF"), ValueError, "'SF'"),
    ],
)
def test_bad_arguments(build, error, message):
    with pytest.raises(error, match=message):
        build(pt.matrix("x"))
