"""Special functions: values against SciPy, and derivatives and far tails against mpmath."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sp
import scipy.stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.errors import NullTypeGradError
from tensorlib.graph.replace import vectorize_graph
from tensorlib.tensor import special
from tests.support import assert_close, central_differences

inf, nan = np.inf, np.nan


class Row(NamedTuple):
    """`reference` is checked on the product of `axes`; derivatives of `exact` at `points`."""

    reference: Callable
    axes: list
    exact: Callable
    points: list
    # How many leading arguments have no gradient.
    fixed: int = 0


def lower(k, x):
    return mp.gammainc(k, 0, x, regularized=True)


def upper(k, x):
    return mp.gammainc(k, x, mp.inf, regularized=True)


def beta_cdf(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def inverse(function, guess):
    """The inverse of `function` in its last argument, refined from SciPy's."""

    def solve(*args):
        start = mp.mpf(guess(*map(float, args)))
        starts = (start, start * (1 - 1e-13))
        return mp.findroot(lambda x: function(*args[:-1], x) / args[-1] - 1, starts)

    return solve


def log_of(probability, complement):
    """SciPy's value where its logarithm can be taken; `test_far_tails` has the rest."""

    def reference(*args):
        p = probability(*args)
        return np.where(p > 0.5, np.log1p(-complement(*args)), np.log(p))

    return reference


def owens_t(h, a):
    """A fixed quadrature rule is smooth in its arguments, so it can be differenced."""
    nodes, weights = np.polynomial.legendre.leggauss(40)
    spreads = [1 + (a * float(node + 1) / 2) ** 2 for node in nodes]
    return a * mp.fdot(weights, [mp.exp(-h * h * x / 2) / x for x in spreads]) / (4 * mp.pi)


def scaled_i(v, x):
    return mp.besseli(v, x) * mp.exp(-abs(x))


def bessel_k(v, x):
    """mpmath takes seconds at a large order, where a half-integer one has a finite sum."""
    if v < 100 or v % 1 != 0.5:
        return mp.besselk(v, x)
    n, x = int(v), mp.mpf(x)  # DLMF 10.49.12
    terms = (mp.rf(n - k + 1, 2 * k) / mp.factorial(k) / (2 * x) ** k for k in range(n + 1))
    return mp.sqrt(mp.pi / (2 * x)) * mp.exp(-x) * mp.fsum(terms)


def each(*xs):
    return [(x,) for x in xs]


SIZES = [1e-300, 1e-9, 0.02, 0.3, 1, 1.7, 4.5, 9.5, 13, 26.3, 41, 170.2, 690]
FINITE = [0, *SIZES, *(-x for x in SIZES), nan]
REALS = [*FINITE, 1e5 + 0.5, -1e5 - 0.5, 1e12, inf, -inf]
UNIT = [-0.5, 0, 1e-200, 1e-12, 0.003, 0.2, 0.5, 0.5 + 1e-9, 0.75, 0.999, 1 - 1e-12, 1, 1.5, nan]
SHAPES = [-1, 1e-3, 0.3, 1, 2.5, 10, 47.5, 900, nan]
LIMITS = [-1, 0, 1e-30, 1e-3, 0.4, 1, 2.1, 9, 12, 50, 600, 950, inf, nan]
MILD_SHAPES, MILD_LIMITS = [*SHAPES[:-2], nan], [-1, 0, 1e-3, 0.4, 2.1, 9, 12, 50, 600, inf, nan]
MILD_UNIT = [-0.5, 0, 1e-4, 0.2, 0.5, 0.75, 0.999, 1, 1.5, nan]
SIGNED = [-7.3, -2.5, -0.4, 1e-8, 0.6, 1, 3.2, 11, 70.5, nan]
ORDERS = [-12.25, -3, -0.5, 0, 1e-3, 0.5, 1, 2.7, 8, 30.5, nan]
RADII = [1e-6, 0.1, 1, 3.3, 12, 47, 300, 690, nan]

GAMMA_POINTS = [(0.3, 0.1), (2.5, 2), (3, 9), (1, 2), (40, 31), (200.5, 230), (4, 80), (9, 1e-3)]
BETA_POINTS = [(0.5, 0.7, 0.1), (2, 3, 0.8), (1, 1, 0.3), (30, 25, 0.55), (300, 0.5, 0.9)]
GAMMA_QUANTILES = [(0.4, 0.3), (3, 0.95), (25, 1e-6)]
BESSEL_POINTS = [(0, 1.5), (2, 0.1), (-1.3, 4), (-2, 3), (20.5, 7), (0.7, 200)]
HYP2F1_POINTS = [
    (0.5, 1.2, 2.7, 0.3),
    (2, 1.5, 3.2, -0.8),
    (1.5, 2.5, 1.1, -300.0),
    (-2, 1.5, 2.5, 0.6),
    (1.5, 1.5, 3, 0.99999),
    (60.5, 2.3, 61.5, 0.97),
    (2.5, 3.5, 40, 0.999),
]

# fmt: off
ERRORS = {
    "erf": Row(sp.erf, [REALS], mp.erf, each(-2, 0, 0.7, 5)),
    "erfc": Row(sp.erfc, [REALS], mp.erfc, each(-2, 0, 0.7, 15)),
    "erfcx": Row(sp.erfcx, [REALS], lambda x: mp.exp(x * x) * mp.erfc(x), each(-3, 0, 2, 31, 1e6)),
    "erfinv": Row(sp.erfinv, [[*UNIT, -1, -0.999999]], mp.erfinv, each(-0.9, 0, 0.3)),
    "erfcinv": Row(sp.erfcinv, [[*UNIT, 2, 3]], inverse(mp.erfc, sp.erfcinv), each(1e-10, 1.4)),
    "ndtr": Row(sp.ndtr, [REALS], mp.ncdf, each(-20, 0, 1.5)),
    "log_ndtr": Row(sp.log_ndtr, [REALS], lambda x: mp.log(mp.ncdf(x)), each(-1e4, -8, 0, 2, 6)),
    "ndtri": Row(sp.ndtri, [UNIT], inverse(mp.ncdf, sp.ndtri), each(1e-10, 0.4, 0.9)),
    "ndtri_exp": Row(
        sp.ndtri_exp, [REALS], inverse(lambda x: mp.log(mp.ncdf(x)), sp.ndtri_exp),
        each(-5000, -2, -1e-5),
    ),
    "owens_t": Row(
        sp.owens_t, [[-2, 0, 0.1, 1, 4, 12, 30, inf, nan], [-3, 0, 1e-5, 1, 1.2, 80, inf, nan]],
        owens_t, [(0.5, 0.7), (-2, 1.5)],
    ),
    "expit": Row(sp.expit, [REALS], mp.sigmoid, each(-30, 0, 2)),
    "logit": Row(sp.logit, [UNIT], lambda p: mp.log(p / (1 - p)), each(1e-5, 0.5, 0.9)),
    "xlogy": Row(
        sp.xlogy, [[-2, 0, 1.5, nan], LIMITS], lambda x, y: x * mp.log(y), [(0, 2), (3, 4)]
    ),
    "xlog1py": Row(
        sp.xlog1py, [[-2, 0, 1.5, nan], LIMITS], lambda x, y: x * mp.log1p(y), [(0, 2), (3, -0.5)]
    ),
}
GAMMAS = {
    "gamma": Row(sp.gamma, [REALS], mp.gamma, each(-2.5, 0.1, 7)),
    "gammaln": Row(sp.gammaln, [REALS], lambda x: mp.log(abs(mp.gamma(x))), each(-2.3, 0.1, 1e6)),
    "digamma": Row(sp.psi, [REALS], mp.digamma, each(-10.25, 0.01, 3, 500)),
    "tri_gamma": Row(
        lambda x: sp.polygamma(1, x), [[x for x in REALS if x != -inf and not -1e-200 < x < 0]],
        lambda x: mp.psi(1, x), each(-1.3, 0.2, 40),
    ),
    "polygamma": Row(
        sp.polygamma, [[0, 1, 2, 5, 30], [-20.3, -2, -0.7, 0, 1e-3, 1, 8.5, 30, 1e4, inf, nan]],
        lambda n, x: mp.psi(int(n), x), [(0, 0.5), (2, -1.3), (7, 12)], fixed=1,
    ),
    "factorial": Row(sp.factorial, [[0, 1, 2.5, 20, 170, 171, nan]], mp.factorial, each(0, 4.5)),
    "poch": Row(
        sp.poch, [[*SIGNED, 1e9, -3, 0], [-2, -0.3, 0, 1, 2.25, 5, 20]], mp.rf,
        [(1.5, 2), (-0.3, 4.1)],
    ),
    "betaln": Row(
        sp.betaln, [[*SIGNED, 0, 1e12], SIGNED[:-1]], lambda a, b: mp.log(mp.beta(a, b)),
        [(0.2, 3), (50, 70)],
    ),
    "beta": Row(sp.beta, [SIGNED, SIGNED], mp.beta, [(0.2, 3), (-0.5, 2.2)]),
}
INCOMPLETE_GAMMAS = {
    "gammainc": Row(sp.gammainc, [[0, *SHAPES, inf], LIMITS], lower, GAMMA_POINTS),
    "gammaincc": Row(sp.gammaincc, [[0, *SHAPES, inf], LIMITS], upper, GAMMA_POINTS),
    "log_gammainc": Row(
        log_of(sp.gammainc, sp.gammaincc), [MILD_SHAPES, MILD_LIMITS],
        lambda k, x: mp.log(lower(k, x)), [*GAMMA_POINTS, (900, 3)],
    ),
    "log_gammaincc": Row(
        log_of(sp.gammaincc, sp.gammainc), [MILD_SHAPES, MILD_LIMITS],
        lambda k, x: mp.log(upper(k, x)), [*GAMMA_POINTS, (2.5, 900)],
    ),
    "gammaincinv": Row(
        sp.gammaincinv, [SHAPES, UNIT], inverse(lower, sp.gammaincinv), GAMMA_QUANTILES
    ),
    "gammainccinv": Row(
        sp.gammainccinv, [SHAPES, UNIT], inverse(upper, sp.gammainccinv), GAMMA_QUANTILES
    ),
    "gammal": Row(
        lambda k, x: sp.gamma(k) * sp.gammainc(k, x), [MILD_SHAPES, MILD_LIMITS],
        lambda k, x: mp.gammainc(k, 0, x), [(2.5, 2)],
    ),
    "gammau": Row(
        lambda k, x: sp.gamma(k) * sp.gammaincc(k, x), [MILD_SHAPES, MILD_LIMITS],
        mp.gammainc, [(2.5, 2)],
    ),
    "chi2sf": Row(
        scipy.stats.chi2.sf, [LIMITS, SHAPES], lambda x, k: upper(k / 2, x / 2), [(3, 4)]
    ),
}
INCOMPLETE_BETAS = {
    "betainc": Row(sp.betainc, [SHAPES, SHAPES, UNIT], beta_cdf, BETA_POINTS),
    "log_betainc": Row(
        log_of(sp.betainc, sp.betaincc), [MILD_SHAPES, MILD_SHAPES, MILD_UNIT],
        lambda *args: mp.log(beta_cdf(*args)), [*BETA_POINTS, (800, 2.5, 0.01)],
    ),
    "betaincinv": Row(
        sp.betaincinv, [[-1, *SHAPES[2:]], [-1, *SHAPES[2:]], [*MILD_UNIT, 1e-30]],
        inverse(beta_cdf, sp.betaincinv), [(0.6, 2, 0.3), (12, 30, 0.99)],
    ),
}
HYPERGEOMETRIC = {
    "hyp2f1": Row(
        sp.hyp2f1,
        [[-3, -0.6, 0.5, 2], [0.3, 1, 4.25], [-1.45, 1.1, 3, 20.5], [-40, -1, 0, 0.4, 0.85, 2]],
        mp.hyp2f1, HYP2F1_POINTS,
    ),
}
BESSELS = {
    "i0": Row(sp.i0, [FINITE], lambda x: mp.besseli(0, x), each(-3, 0, 20)),
    "i1": Row(sp.i1, [FINITE], lambda x: mp.besseli(1, x), each(-3, 0, 20)),
    "i0e": Row(sp.i0e, [REALS], lambda x: scaled_i(0, x), each(-3, 0.2, 40)),
    "i1e": Row(sp.i1e, [REALS], lambda x: scaled_i(1, x), each(-3, 0.2, 40)),
    "iv": Row(sp.iv, [ORDERS, [*RADII, -2, 0]], mp.besseli, [(1.5, 2), (-1.3, 4)]),
    "ive": Row(sp.ive, [ORDERS, [*RADII, -2, 0, 1e7]], scaled_i, BESSEL_POINTS),
    "kv": Row(sp.kv, [ORDERS[:-1], [*RADII, -2, 0, inf]], bessel_k, [(1.5, 2)]),
    "kn": Row(sp.kv, [[0, 3], RADII], mp.besselk, [(2, 1.5)], fixed=1),
    "kve": Row(
        sp.kve, [ORDERS, [*RADII, -2, 0, 1e7]], lambda v, x: mp.besselk(v, x) * mp.exp(x),
        [(0.2, 1.5), (-1.3, 4), (20.5, 7), (0.7, 200)],
    ),
    "j0": Row(sp.j0, [FINITE], mp.j0, each(-3, 0, 20)),
    "j1": Row(sp.j1, [FINITE], mp.j1, each(-3, 0, 20)),
    "jv": Row(sp.jv, [ORDERS, [*RADII, -2, 0, 1e7]], mp.besselj, BESSEL_POINTS, fixed=1),
}
# fmt: on
GROUPS = {
    "errors": ERRORS,
    "gammas": GAMMAS,
    "incomplete gammas": INCOMPLETE_GAMMAS,
    "incomplete betas": INCOMPLETE_BETAS,
    "hypergeometric": HYPERGEOMETRIC,
    "bessels": BESSELS,
}
TABLE = {name: row for group in GROUPS.values() for name, row in group.items()}
OVER_AXES = {"softmax": sp.softmax, "log_softmax": sp.log_softmax, "logsumexp": sp.logsumexp}


def columns(points, dtype="float64"):
    """Inputs for the arguments, with their values."""
    return {pt.vector(dtype=dtype): column for column in np.array(list(points), dtype=dtype).T}


def run(mode, given, outputs):
    """The values of a dictionary of outputs, from one compiled function."""
    function = tl.function(list(given), list(outputs.values()), mode=mode)
    return dict(zip(outputs, function(*given.values()), strict=True))


def mismatches(label, points, actual, expected, rtol, atol):
    wrong = ~np.isclose(actual, expected, rtol=rtol, atol=atol, equal_nan=True)
    return [f"{label} at {points[i]}: {actual[i]}, not {expected[i]}" for i in wrong.nonzero()[0]]


@functools.cache
def difference(name, point, wrt):
    """Central differences in so many digits that they are exact in double precision."""
    if not wrt:
        return mp.re(TABLE[name].exact(*point))
    step = mp.ldexp(1, -60)
    above, below = (
        difference(name, tuple(x + shift * (i == wrt[0]) for i, x in enumerate(point)), wrt[1:])
        for shift in (step, -step)
    )
    return (above - below) / (2 * step)


def exact_derivative(name, wrt):
    with mp.workdps(80):
        return np.array([float(difference(name, point, wrt)) for point in TABLE[name].points])


def test_every_public_function_has_a_row():
    tested = {getattr(special, name) for name in TABLE | OVER_AXES} | {special.logaddexp}
    assert [name for name in special.__all__ if getattr(special, name) not in tested] == []


@pytest.mark.parametrize("group", GROUPS)
def test_values_match_scipy(mode, group):
    grids = {name: list(itertools.product(*row.axes)) for name, row in GROUPS[group].items()}
    given, outputs, wrong = {}, {}, []
    for name, grid in grids.items():
        given |= (arguments := columns(grid))
        outputs[name] = getattr(special, name)(*arguments)
    for name, actual in run(mode, given, outputs).items():
        with np.errstate(all="ignore"):
            expected = TABLE[name].reference(*np.array(grids[name], dtype="float64").T)
        wrong += mismatches(name, grids[name], actual, expected, rtol=1e-10, atol=1e-305)
    assert not wrong, "\n".join(wrong)


def check_derivatives(mode, keys):
    """Each key is a name, and the positions of the arguments to differentiate in."""
    arguments = {name: columns(TABLE[name].points) for name, _ in keys}

    @functools.cache
    def derivative(name, wrt):
        xs = list(arguments[name])
        if not wrt:
            return getattr(special, name)(*xs)
        return tl.grad(derivative(name, wrt[:-1]).sum(), xs[wrt[-1]], disconnected_inputs="ignore")

    given, wrong = {x: value for each in arguments.values() for x, value in each.items()}, []
    for key, actual in run(mode, given, {key: derivative(*key) for key in keys}).items():
        expected, rtol = exact_derivative(*key), 1e-10 if len(key[1]) == 1 else 1e-8
        # Where a derivative vanishes identically, its terms cancel only to rounding error.
        atol = np.where(abs(expected) < 1e-34, 1e-14, 0)
        wrong += mismatches(key, TABLE[key[0]].points, actual, expected, rtol, atol)
    assert not wrong, "\n".join(wrong)


def up_to_second_order(rows):
    return [
        (name, wrt)
        for name, row in rows.items()
        for order in (1, 2)
        for wrt in itertools.combinations_with_replacement(range(row.fixed, len(row.axes)), order)
    ]


@pytest.mark.usefixtures("unoptimised_c")
@pytest.mark.parametrize("group", ["errors", "gammas"])
def test_closed_form_derivatives_match_mpmath(mode, group):
    check_derivatives(mode, up_to_second_order(GROUPS[group]))


@pytest.mark.parametrize("group", list(GROUPS)[2:])
def test_derivatives_by_series_match_mpmath(group):
    check_derivatives("FAST_COMPILE", up_to_second_order(GROUPS[group]))


@pytest.mark.parametrize("name", ["gammaincc", "gammaincinv", "log_betainc", "hyp2f1", "iv", "kve"])
def test_each_series_compiles(mode, name):
    """Every derivative is a loop of its own, and compiling them all would take minutes."""
    first_order = [(name, (position,)) for position in range(len(TABLE[name].axes))]
    check_derivatives(mode, first_order + [(name, (0, 0))] * (name in ("gammaincc", "kve")))


@pytest.mark.long
@pytest.mark.parametrize("group", list(GROUPS)[2:])
def test_every_series_compiles(mode, group):
    for name, row in GROUPS[group].items():
        check_derivatives(mode, up_to_second_order({name: row}))


def test_far_tails(mode):
    """Where SciPy underflows, or large arguments cancel."""
    cases = {
        "log_gammainc": [(5000, 10), (0.5, 1e-300), (3, 200)],
        "log_gammaincc": [(2.5, 1e5), (1e-4, 0.5), (100, 20)],
        "log_betainc": [(2000, 3, 0.01), (5e4, 0.5, 0.3), (3, 500, 0.2), (300, 200, 0.595)],
        "iv": [(1000, 720), (1500, 1000), (0, 712)],
        "kv": [(1000.5, 760), (1500.5, 1000), (300.5, 720)],
        "hyp2f1": [
            (0.5, 1.2, 2.7, 1),
            (1, 1.3, 2, -1e12),
            (99.5, 2.2, 100.5, 0.999),
            (-2, 3, -5, 4),
        ],
    }
    given, outputs = {}, {}
    for name, points in cases.items():
        given |= (arguments := columns(points))
        outputs[name] = getattr(special, name)(*arguments)
    huge = np.array([2e6 - 3, 2e6 + 3000])
    given[x := pt.dvector()] = huge
    found = run(mode, given, outputs | {"huge": special.log_gammaincc(2e6, x)})
    assert_close(found.pop("huge"), np.log(sp.gammaincc(2e6, huge)), rtol=1e-10)
    for name, actual in found.items():
        with mp.workdps(110):
            expected = [float(TABLE[name].exact(*point)) for point in cases[name]]
        assert_close(actual, expected, rtol=1e-10)


def test_gradients_at_the_ends_of_the_support(mode):
    given = columns([(1, 0, 0), (2.5, 0, 0), (2.5, inf, 1), (12, 0, 1), (nan, 1, 0.5)])
    k, x, p = given
    gradients = [
        *tl.grad(special.gammaincc(k, x).sum(), [k, x]),
        *tl.grad(special.betainc(k, 2, p).sum(), [k, p]),
    ]
    found = tl.function(list(given), gradients, mode=mode)(*given.values())
    flat = [0, 0, 0, 0, nan]
    assert_close(found, [flat, [-1, 0, 0, 0, nan], flat, [2, 0, 0, 0, nan]])


def test_gradient_broadcasts_batches_and_stays_in_single_precision(mode):
    k, x, ks = pt.fscalar("k"), pt.fvector("x"), pt.fvector("ks")
    value = special.gammainc(k, x)
    outputs = vectorize_graph([value, tl.grad(value.sum(), k)], {k: ks})
    function = tl.function([ks, x], outputs, mode=mode)
    shapes, points = np.float32([0.5, 3000]), np.float32([0.25, 2990, 3050])
    values, slopes = function(shapes, points)
    assert values.dtype == slopes.dtype == "float32"

    def reference(shapes):
        return sp.gammainc(shapes[:, None], points.astype("float64"))

    assert_close(values, reference(shapes.astype("float64")), rtol=1e-6)
    assert_close(slopes, central_differences(lambda k: reference(k).sum(), [shapes], 0), rtol=1e-6)
    values, slopes = function(shapes, points[:0])
    assert values.shape == (2, 0)
    assert slopes.tolist() == [0, 0]


@pytest.mark.parametrize("name", TABLE)
def test_dtypes(name):
    function, arity = getattr(special, name), len(TABLE[name].axes)
    single = [pt.fvector() for _ in range(arity)]
    assert function(*single).dtype == function(*[2] * (arity - 1), single[0]).dtype == "float32"
    assert tl.grad(function(*single).sum(), single[-1]).dtype == "float32"
    assert function(*[pt.lvector()] * arity).dtype == function(*[0.5] * arity).dtype == "float64"


def test_one_variable_in_two_arguments_to_third_order():
    a = pt.dscalar("a")
    derivative = special.log_gammaincc(a, a)
    for _ in range(3):
        derivative = tl.grad(derivative, a)
    expected = float(mp.diff(lambda a: mp.log(upper(a, a)), 2.5, 3))
    assert_close(derivative.eval({a: 2.5}, mode="FAST_COMPILE"), expected)


@pytest.mark.parametrize("function", [special.jv, special.polygamma])
def test_an_order_without_a_gradient_says_so(function):
    order = pt.dscalar("order")
    with pytest.raises(NullTypeGradError, match="no gradient in its order, order"):
        tl.grad(function(order, 1.5), order)


def test_zero_times_a_logarithm_has_no_slope_in_its_argument(mode):
    y = pt.dscalar("y")
    slope = tl.grad(special.xlogy(0, y) + special.xlog1py(0, y - 1), y)
    assert slope.eval({y: 0.0}, mode=mode) == 0


def test_functions_over_axes(mode):
    x, weights = pt.dmatrix("x"), np.arange(6.0).reshape(2, 3)
    point = np.array([[1000, 1001, 998.5], [999, -inf, 1002]])
    outputs = {}
    for name, axis in itertools.product(OVER_AXES, [None, 0, -1]):
        outputs[name, axis] = getattr(special, name)(x, axis=axis)
    outputs["gradient"] = tl.grad((special.softmax(x, axis=-1) * weights).sum(), x)
    found = run(mode, {x: point}, outputs)
    slopes = central_differences(lambda x: (sp.softmax(x, axis=-1) * weights).sum(), [point], 0)
    assert_close(found.pop("gradient"), slopes, rtol=1e-6)
    for (name, axis), actual in found.items():
        assert_close(actual, OVER_AXES[name](point, axis=axis))


@pytest.mark.parametrize("mode", ["JAX"])
def test_jax_differentiates_the_rows_itself(mode):
    jax = pytest.importorskip("jax")
    k, x = pt.dscalar("k"), pt.dscalar("x")
    traced = tl.function([k, x], special.gammainc(k, x), mode=mode).jit_fn
    with jax.enable_x64(True):
        found = jax.jit(jax.grad(lambda *args: traced(*args)[0], (0, 1)))(2.5, 2.0)
    expected = [float(mp.diff(lower, (2.5, 2), orders)) for orders in [(1, 0), (0, 1)]]
    assert_close(found, expected)


def test_the_order_of_kn_has_two_names():
    found = [special.kn(n=2, x=1.5), special.kn(v=2, x=1.5)]
    assert_close(pt.stack(found).eval(mode="FAST_COMPILE"), [sp.kn(2, 1.5)] * 2)
