"""Fusion, SIMD tails, the arena and the profile, in the two native modes."""

import io

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.native import module
from tests.support import assert_close

native = pytest.mark.parametrize("mode", ["NUMBA", "C"])


@native
def test_every_remainder_of_a_simd_loop(mode):
    x, at, table = pt.dmatrix("x"), pt.lvector("at"), pt.tensor("table", shape=(3,))
    column = x[:, 0]
    outputs = [
        pt.exp(column),
        x.sum(0),
        x.T.max(1),
        table[at],
        table[at].inc(column),
        (column > -9).all(),
    ]
    function = tl.function([x, at, table], outputs, mode=mode)
    rng = np.random.default_rng(0)
    for n in [70, *range(1, 36)]:
        values, index, start = (
            rng.normal(size=(n, n)) - 3,
            rng.integers(0, 3, n),
            rng.normal(size=3),
        )
        totals = start + np.bincount(index, values[:, 0], 3)
        expected = [np.exp(values[:, 0]), values.sum(0), values.max(0), start[index], totals, True]
        for got, want in zip(function(values, index, start), expected, strict=True):
            assert_close(got, want)


@native
def test_every_remainder_of_a_loop_over_narrow_elements(mode):
    x, flags, small = pt.fmatrix("x"), pt.vector("flags", dtype="bool"), pt.bvector("small")

    def results(x, flags, small):
        return [x / 3 + 1, x.max(0), x.min(1), ~flags, flags.all(), small * 3 - small.max()]

    function = tl.function([x, flags, small], results(x, flags, small), mode=mode)
    rng = np.random.default_rng(0)
    for n in range(1, 70):
        values = rng.normal(size=(3, n)).astype("float32")
        values[n % 3, n // 2] = np.nan if n % 2 else 1
        arguments = values, rng.random(n) < 0.95, rng.integers(-30, 30, n, "int8")
        for got, want in zip(function(*arguments), results(*arguments), strict=True):
            assert_close(got, want)


@native
def test_integer_powers_of_mixed_sizes(mode):
    x, power = pt.lvector("x"), pt.lvector("power")
    bases, powers = np.array([3, -1, 2, 0, 7] * 5), np.array([0, 2**40 + 1, 62, 0, 1] * 5)
    assert (tl.function([x, power], x**power, mode)(bases, powers) == bases**powers).all()


@native
@pytest.mark.parametrize(("columns", "dtype"), [(9, "float64"), (70, "float64"), (12, "int8")])
def test_both_products_with_a_matrix_of_data_at_any_number_of_rows(mode, columns, dtype):
    rng = np.random.default_rng(0)
    design = tl.shared(np.zeros((0, columns), dtype), shape=(None, columns))
    beta, value = pt.tensor("beta", shape=(columns,)), rng.normal(size=columns) / columns
    fitted = pt.tanh(design @ beta)
    outputs = [fitted, fitted @ design, (design[::-1] * beta).sum(1)]
    function = tl.function([beta], outputs, mode)
    for rows in 0, 1, 7, 16, 17, 41, 100:
        design.set_value(matrix := rng.uniform(-3, 3, (rows, columns)).astype(dtype))
        expected = np.tanh(matrix @ value)
        wanted = [expected, expected @ matrix, matrix[::-1] @ value]
        for got, want in zip(function(value), wanted, strict=True):
            assert_close(got, want, atol=1e-13)


@native
def test_weights_that_flags_in_the_data_decide(mode):
    kept, sign = (tl.shared(np.zeros(0, bool)) for _ in range(2))
    weights, scale = pt.switch(kept, pt.switch(sign, 2.0, -0.5), 0.0), pt.dscalar("scale")
    outputs = [scale * weights, weights, pt.cumsum(weights[::-1]), scale * kept.astype("float64")]
    function = tl.function([scale], outputs, mode)
    for n in 0, 37:
        a, b = np.random.default_rng(0).random((2, n)) < 0.6
        kept.set_value(a)
        sign.set_value(b)
        want = np.where(a, np.where(b, 2, -0.5), 0)
        expected = [3 * want, want, np.cumsum(want[::-1]), 3 * a]
        for got, each in zip(function(3.0), expected, strict=True):
            assert_close(got, each)


@native
def test_a_reduction_of_a_reduction(mode):
    x = pt.tensor("x", shape=(None, 3, None, 1))
    kept = x.sum(2, keepdims=True)
    outputs = [
        pt.exp(x).sum(2).T.sum(-1),
        x.max(0, keepdims=True).max((1, 3)).max(0),
        (x + 1).sum(0).max(1),
        kept.sum(0),
        kept,
    ]
    value = np.random.default_rng(0).normal(size=(5, 3, 19, 1))
    expected = [
        np.exp(value).sum((0, 2)).T,
        value.max((0, 1, 3)),
        (value + 1).sum(0).max(1),
        value.sum(2, keepdims=True).sum(0),
        value.sum(2, keepdims=True),
    ]
    for got, want in zip(tl.function([x], outputs, mode)(value), expected, strict=True):
        assert_close(got, want)


@native
def test_a_regression_and_its_gradient_make_one_pass_over_the_rows(mode):
    design, y = pt.tensor("design", shape=(None, 3)), pt.dvector("y")
    beta = pt.tensor("beta", shape=(3,))
    loss = pt.softplus(y * (design @ beta)).sum()
    function = tl.function([design, y, beta], [loss, tl.grad(loss, beta)], mode=mode, profile=True)
    function(np.ones((1000, 3)), np.ones(1000), np.ones(3))
    ((label, seconds),) = [row for row in function.profile.rows() if row[0].startswith("loop of n")]
    assert "test_loops.py" in label
    assert seconds > 0


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "NUMBA", "C"])
def test_the_profile_names_operations_and_lines(mode):
    x, text = pt.dvector("x"), io.StringIO()
    function = tl.function([x], pt.argsort(x), mode=mode, profile=True)
    function(np.arange(9.0))
    function.profile.summary(text)
    assert "argsort at test_loops.py" in text.getvalue()


@native
def test_an_infinite_weight_reaches_only_the_outputs_that_it_touches(mode):
    x, kernel = pt.dvector("x"), pt.tensor("kernel", shape=(3,))
    function = tl.function([x, kernel], pt.signal.convolve1d(x, kernel), mode=mode)
    values, weights = np.arange(1.0, 12.0), np.array([1.0, 2.0, np.inf])
    assert_close(function(values, weights), np.convolve(values, weights))


@native
def test_large_results_belong_to_the_caller(mode):
    x = pt.dvector("x")
    doubled = 2 * x
    function = tl.function([x], [doubled, doubled, pt.cumsum(x)], mode=mode)
    first, second = function(np.ones(10**5)), function(np.full(10**5, 3.0))
    first[0][:] = 0
    del function
    assert_close([y[-1] for y in first + second], [0, 2, 10**5, 6, 6, 3 * 10**5])


@native
def test_work_on_shared_data_is_redone_when_they_change(mode):
    values = np.ones(50)
    data, x = tl.shared(values), pt.dscalar("x")
    function = tl.function([x], (x * pt.exp(data)).sum(), mode=mode)
    assert_close(function(1.0), 50 * np.e)
    data.set_value(np.zeros(70))
    assert_close(function(2.0), 140)
    data.get_value(borrow=True)[:] = 1
    assert_close(function(1.0), 70 * np.e)


@native
def test_a_program_split_over_several_functions(mode):
    x = pt.dvector("x")
    y, expected = x, np.linspace(0, 1, 11)
    for _ in range(230):
        y, expected = y[::-1] - y.mean(), expected[::-1] - expected.mean()
    function = tl.function([x], y + x, mode=mode)
    assert_close(function(np.linspace(0, 1, 11)), expected + np.linspace(0, 1, 11), atol=1e-12)
    assert function.source.count(" part") + function.source.count("@part") > 2


def test_a_python_integer_that_does_not_fit_is_refused_instead_of_wrapped():
    with pytest.raises(OverflowError, match="1000 does not fit in int8"):
        pt.bvector() + 1000


def test_integer_edges(mode):
    a, b = pt.lvectors("a", "b")
    lowest = np.iinfo("int64").min
    x, y = (grid.ravel() for grid in np.meshgrid([lowest, -7, 0, 7], [-3, -1, 0, 2, 64]))
    results = tl.function([a, b], [a // b, a % b, a << b, a >> b], mode=mode)(x, y)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(results, [x // y, x % y, x << y, x >> y])


@native
def test_a_stride_first_needed_in_a_tail_is_found_again_outside_it(mode):
    x = pt.tensor("x", shape=(5, None, 33))
    squares = x @ x.mT
    value = np.random.default_rng(0).normal(size=(5, 4, 33))
    function = tl.function(
        [x], tl.grad((pt.stack([squares[::-1], squares], 1) ** 2).sum(), x), mode
    )
    assert_close(function(value), 8 * value @ value.mT @ value)


@native
def test_more_outputs_than_one_function_describes(mode, monkeypatch):
    monkeypatch.setattr(module, "_STATEMENTS_PER_PROCEDURE", 3)
    x, data = pt.dvector("x"), tl.shared(np.arange(3.0))
    outputs = [x, data * 2, pt.constant([1, 2]), *(x + k for k in range(9)), x.sum(), x + 8]
    function, value = tl.function([x], outputs, mode), np.arange(40_000.0)
    expected = [value, [0, 2, 4], [1, 2], *(value + k for k in range(9)), value.sum(), value + 8]
    for results in function(value), function(value):
        for got, want in zip(results, expected, strict=True):
            assert_close(got, want)


@native
def test_triangular_systems_solved_in_panels(mode):
    rng, systems, expected = np.random.default_rng(0), {}, []
    for n, width, lower in [(17, 4, True), (20, 11, False), (60, 37, True), (192, 70, False)]:
        a, b = rng.normal(size=(n, n)) + n * np.eye(n), rng.normal(size=(2, n, width))
        systems[lower, pt.tensor(shape=a.shape), pt.tensor(shape=b.shape)] = a, b
        expected.append(np.linalg.solve(np.tril(a) if lower else np.triu(a), b))
    outputs = [tl.linalg.solve_triangular(a, b, lower=lower, b_ndim=2) for lower, a, b in systems]
    function = tl.function([x for _, *pair in systems for x in pair], outputs, mode)
    results = function(*(value for pair in systems.values() for value in pair))
    for got, want in zip(results, expected, strict=True):
        assert_close(got, want, atol=1e-14)


def test_sums_by_group_count_from_the_end_and_check_their_bounds(mode):
    totals, values, group = pt.tensor("totals", shape=(5,)), pt.dvector("values"), pt.lvector("g")
    function = tl.function([totals, values, group], totals[group].inc(values), mode)
    rng = np.random.default_rng(0)
    for n in 0, 3, 101:
        start, rows, index = rng.normal(size=5), rng.normal(size=n), np.sort(rng.integers(-5, 5, n))
        assert_close(function(start, rows, index), start + np.bincount(index % 5, rows, 5))
    for outside in 5, -6:  # Either would land in another copy of the totals.
        with pytest.raises(IndexError):
            function(np.zeros(5), np.ones(3), [0, outside, outside])
