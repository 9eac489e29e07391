"""Sizes, dtypes, batches of parameters, and what bad arguments say."""

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import random
from tensorlib.errors import ParameterError, ShapeError
from tests.support import assert_close

CUBE = np.arange(24.0).reshape(2, 3, 4)
ROWS = np.array([[0.2, 0.8, 0.0], [0.5, 0.25, 0.25]])
WEIGHTS = np.array([0.6, 0.3, 0.0, 0.05, 0.04, 0.01])

# Calls that mean the same to a generator variable and to NumPy's generator.
CALLS = [
    lambda g: g.normal(CUBE[:, :1], [[1.0], [2.0], [0.0]]),
    lambda g: g.normal([1.0, 2.0], size=(3, 2)),
    lambda g: g.normal(size=(0, 2)),
    lambda g: g.gamma(np.array([0.0, 0.5, 3.0]), scale=2.0),
    lambda g: g.binomial([[3], [500]], [0.0, 0.3, 1.0]),
    lambda g: g.integers([0, 5, -(2**40)], 6, size=(3, 3)),
    lambda g: g.integers(9, size=5, dtype="int32"),
    lambda g: g.multinomial([[4], [90]], ROWS),
    lambda g: g.multinomial(50, [0.1] * 10, size=3),
    lambda g: g.dirichlet([0.01, 0.05, 0.02], size=4),
    lambda g: g.dirichlet([2.0, 0.0, 1.0]),
    lambda g: g.multivariate_normal([0.0, 1.0], [[2.0, 0.6], [0.6, 1.0]], method="svd"),
    lambda g: g.choice(CUBE, size=(2, 2)),
    lambda g: g.choice(0, size=0),
    lambda g: g.choice(5),
    lambda g: g.choice(6, size=(2, 3), replace=False),
    lambda g: g.choice(6, size=5, replace=False, p=WEIGHTS),
    lambda g: g.choice(CUBE[0], replace=False),
    lambda g: g.permutation(7),
    lambda g: g.permutation(0),
    lambda g: g.permutation(CUBE),
    lambda g: g.permutation(CUBE, axis=-1),
    lambda g: g.permuted(CUBE),
    lambda g: g.permuted(CUBE, axis=1),
]


def test_calls_agree_with_numpy(mode):
    outputs = [call(random.shared_rng(seed=1))[1] for call in CALLS]
    results = tl.function([], outputs, mode=mode)()
    for call, output, result in zip(CALLS, outputs, results, strict=True):
        expected = np.asarray(call(np.random.default_rng(1)))
        assert (output.type.shape, output.dtype) == (expected.shape, expected.dtype)
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        if mode != "JAX":
            assert_close(result, expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("method", ["svd", "eigh"])
def test_draws_from_a_singular_covariance_stay_in_its_span(method, mode):
    """NumPy is no reference here: its draws stray by 1e-8, differently on each processor."""
    stream, cov = random.RandomStream(1), pt.dmatrix("cov")
    draws = stream.multivariate_normal(pt.zeros(cov.shape[0]), cov, size=2000, method=method)
    draw = tl.function([cov], draws, mode=mode)
    for factor in np.ones((2, 1)), np.array([[1.0, 0.3], [-0.7, 2.0], [0.1, 0.9], [1.3, -0.2]]):
        found = np.asarray(draw(factor @ factor.T))
        assert_close(found @ factor @ np.linalg.pinv(factor), found, atol=1e-12)
        assert_close(np.cov(found.T), factor @ factor.T, rtol=0.1, atol=0.15)
    unlike_scales = np.asarray(draw(np.diag([1e20, 1e-6, 0])))
    assert_close(unlike_scales.std(axis=0), [1e10, 1e-3, 0], rtol=0.1)


def test_batches_of_vectors(mode):
    stream, p, n = random.RandomStream(1), pt.dmatrix("p"), pt.lscalar("n")
    covs = np.array([np.eye(2), [[4.0, -1.0], [-1.0, 0.5]]])
    outputs = [
        stream.categorical(p, size=(n, 2)),
        stream.dirichlet([[1e-4, 0.0, 3e-4], [5.0, 5.0, 0.0]], size=(n, 2)),
        stream.multivariate_normal([0.0, 0.0], covs, size=(n, 2)),
        stream.multivariate_hypergeometric([[4, 0], [3, 5]], [2, 8], size=(n, 2)),
    ]
    picks, shares, normal, urns = map(
        np.asarray, tl.function([p, n], outputs, mode=mode)(ROWS, 4000)
    )
    assert_close(np.eye(3)[picks].mean(0), ROWS, atol=0.03)
    assert not (picks[:, 0] == 2).any()
    assert_close(shares.sum(-1), np.ones((4000, 2)))
    assert_close(shares.mean(0), [[0.25, 0, 0.75], [0.5, 0.5, 0]], atol=0.03)
    assert_close(np.einsum("nbi,nbj->bij", normal, normal) / 4000, covs, rtol=0.1, atol=0.06)
    assert (urns == [[2, 0], [3, 5]]).all()


def test_only_declared_ones_broadcast(mode):
    loc, n = pt.dvector("loc"), pt.lscalar("n")
    for x in random.normal(loc, size=n), random.cauchy(loc, size=n):
        fn = tl.function([loc, n], x, mode=mode)
        assert fn([1.0, 2.0], 2).shape == (2,)
        for values, size in ([1.0], 2), ([1.0, 2.0], 1), ([], -1):
            with pytest.raises(ShapeError):
                fn(values, size)


def test_dtypes():
    assert random.normal(pt.fscalar()).dtype == "float64"
    assert random.bernoulli(0.5, dtype="bool").dtype == "bool"
    assert random.choice(np.ones(3, "int8")).dtype == "int8"
    with tl.config.change_flags(floatX="float32"):
        x = random.normal(0.1, size=3, rng=random.shared_rng(seed=1))
        assert random.poisson().dtype == "int64"
    expected = np.random.default_rng(1).normal(0.1, size=3).astype("float32")
    np.testing.assert_array_equal(x.eval(mode="FAST_COMPILE"), expected, strict=True)


def test_rounding_to_float32_keeps_a_uniform_draw_below_its_end():
    x = random.uniform(
        1.0, 1.0 + 2.0**-22, size=100, dtype="float32", rng=random.shared_rng(seed=1)
    )
    assert set(x.eval(mode="FAST_COMPILE").tolist()) == {1.0, 1.0 + 2.0**-23}


def test_an_invalid_parameter_is_named_with_its_value(mode):
    sigma = pt.dvector("sigma")
    fn = tl.function([sigma], random.normal(0, sigma), mode=mode)
    with pytest.raises(ParameterError, match=r"In normal, .* scale \(sigma\) is -2.0.*index 1"):
        fn([1.0, -2.0])
    assert fn([-0.0]) == 0


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: random.normal(CUBE, size=4), ShapeError, "loc must broadcast to size=4"),
        (lambda: random.normal([1.0, 2.0], size=3), ShapeError, "2 and 3"),
        (lambda: random.cauchy([1.0, 2.0], size=1), ShapeError, "2 and 1"),
        (lambda: random.normal(size=-1), ShapeError, "at least 0"),
        (lambda: random.normal(size=2.5), TypeError, "integer"),
        (lambda: random.normal(rng=np.random.default_rng()), TypeError, "shared_rng"),
        (lambda: random.beta(1.0), TypeError, "beta"),
        (lambda: random.gamma(1.0, rate=1.0, scale=1.0), ValueError, "a rate or a scale"),
        (lambda: random.dirichlet(1.0), ShapeError, "alphas must have at least 1"),
        (lambda: random.choice(2, p=np.eye(2)), ValueError, "p must be a vector"),
        (lambda: random.choice(6, 6, False, WEIGHTS), ParameterError, "possible items is 5"),
        (lambda: random.categorical(np.ones(0)), ParameterError, "sum to 1"),
        (lambda: random.integers(0, 300, dtype="uint8"), ParameterError, "within uint8"),
        (lambda: random.poisson(np.inf), ParameterError, "lam is inf"),
        (lambda: random.binomial(np.uint64(2**63), 0.5), ParameterError, "9223372036854775808"),
        (lambda: random.multivariate_normal([0, 0], np.ones((2, 2))), ParameterError, '"svd"'),
        (lambda: random.multivariate_normal([0], [[1]], method="qr"), ValueError, "'qr'"),
        (lambda: random.RandomStream(1).normal(rng=random.rng()), ValueError, "own generators"),
        (lambda: random.shared_rng(np.random.default_rng(), seed=1), ValueError, "either"),
        (lambda: random.shared_rng(np.random.RandomState(1)), TypeError, "default_rng"),
        (lambda: random.default_rng(pt.dscalar("s")), TypeError, "s is TensorType"),
    ],
)
def test_bad_arguments(build, error, words):
    with pytest.raises(error, match=words):
        build().eval(mode="FAST_COMPILE")
