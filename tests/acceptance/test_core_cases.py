"""Convolution gradients, static broadcasting, betainc, prod, random streams and moving slices."""

import numpy as np
import pytest
from scipy import signal, special, stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.gradient import hessian
from tensorlib.graph.replace import vectorize_graph
from tensorlib.tensor.random.utils import RandomStream
from tests.support import assert_close

CONV_MODES = ["full", "valid", "same"]


def convolve_rows(x, kernel, conv_mode):
    rowwise = np.vectorize(
        lambda a, b: signal.convolve(a, b, mode=conv_mode, method="direct"),
        signature="(n),(k)->(m)",
    )
    return rowwise(x, kernel)


# Convolution


@pytest.mark.parametrize("lengths", ["static", "dynamic"])
@pytest.mark.parametrize("conv_mode", CONV_MODES)
def test_gradient_of_chained_convolutions_with_batched_kernel(
    check_grad, randn, conv_mode, lengths
):
    """One signal is filtered twice by each of several kernels."""
    n, k, batch = (9, 3, 2) if lengths == "static" else (None, None, None)
    x = pt.tensor("x", shape=(n,))
    kernel = pt.tensor("kernel", shape=(k,))
    kernels = pt.tensor("kernels", shape=(batch, k))
    once = pt.signal.convolve1d(x, kernel, mode=conv_mode)
    twice = pt.signal.convolve1d(once, kernel, mode=conv_mode)
    cases = [(randn(9), randn(2, 3))]
    if lengths == "dynamic":
        cases.append((randn(11), randn(3, 4)))
    check_grad(
        [x, kernels],
        vectorize_graph(twice, {kernel: kernels}),
        lambda a, b: convolve_rows(convolve_rows(a, b, conv_mode), b, conv_mode),
        *cases,
    )


@pytest.mark.parametrize("conv_mode", CONV_MODES)
def test_convolution_gradient_whichever_operand_is_longer(check_grad, randn, conv_mode):
    x, kernel = pt.dvector("x"), pt.dvector("kernel")
    check_grad(
        [x, kernel],
        pt.signal.convolve1d(x, kernel, mode=conv_mode),
        lambda a, b: convolve_rows(a, b, conv_mode),
        *[(randn(n), randn(k)) for n, k in [(6, 3), (3, 6), (4, 4), (5, 1), (1, 4)]],
    )


def test_convolution_gradient_sums_over_broadcast_batch_axes(check_grad, randn):
    x = pt.tensor("x", shape=(2, 1, 6))
    kernel = pt.tensor("kernel", shape=(3, 2))
    check_grad(
        [x, kernel],
        pt.signal.convolve1d(x, kernel, mode="valid"),
        lambda a, b: convolve_rows(a, b, "valid"),
        (randn(2, 1, 6), randn(3, 2)),
    )


def test_convolution_gradient_can_be_batched_afterwards(check, randn):
    x, kernel, kernels = pt.dvector("x"), pt.dvector("kernel"), pt.dmatrix("kernels")
    gradient = tl.grad((pt.signal.convolve1d(x, kernel, mode="full") ** 2).sum() / 2, x)
    check(
        [x, kernels],
        vectorize_graph(gradient, {kernel: kernels}),
        lambda a, rows: [np.correlate(np.convolve(a, row), row, "valid") for row in rows],
        (randn(6), randn(2, 3)),
    )


def test_second_derivative_of_convolution(check, randn):
    """The Hessian of half the squared output, applied to a direction, is K'K direction."""
    x, direction = pt.tensor("x", shape=(6,)), pt.tensor("direction", shape=(6,))
    kernel = pt.tensor("kernel", shape=(3,))
    gradient = tl.grad((pt.signal.convolve1d(x, kernel, mode="valid") ** 2).sum() / 2, x)
    check(
        [x, kernel, direction],
        tl.grad((gradient * direction).sum(), x),
        lambda _, k, d: np.correlate(np.convolve(d, k, "valid"), k, "full"),
        (randn(6), randn(3), randn(6)),
    )


# Static broadcasting

BROADCAST_SITES = {
    "elemwise": lambda x, y: pt.exp(x) + y,
    "alloc": lambda x, y: pt.alloc(x, y.shape[0]),
    "random_parameters": lambda x, y: RandomStream(1).normal(x, y),
    "random_size": lambda x, y: RandomStream(1).normal(x, 1.0, size=y.shape),
}


@pytest.fixture(params=list(BROADCAST_SITES))
def pairing(request, mode):
    """A function that lines up two vectors, neither of which declares a length."""
    x, y = pt.dvector("x"), pt.dvector("y")
    return tl.function([x, y], BROADCAST_SITES[request.param](x, y), mode=mode)


def test_undeclared_length_one_does_not_broadcast(pairing):
    assert pairing(np.ones(3), np.ones(3)).shape == (3,)
    assert pairing(np.ones(1), np.ones(1)).shape == (1,)
    with pytest.raises(ValueError):
        pairing(np.ones(1), np.ones(3))


def test_undeclared_length_one_error_suggests_specify_shape(pairing):
    with pytest.raises(ValueError, match="specify_shape"):
        pairing(np.ones(1), np.ones(3))


def test_plain_length_mismatch_error_does_not_suggest_specify_shape(pairing):
    with pytest.raises(ValueError) as error:
        pairing(np.ones(2), np.ones(3))
    assert "specify_" not in str(error.value)


def test_declared_length_mismatch_is_refused_while_building():
    x, y = pt.tensor("x", shape=(2,)), pt.tensor("y", shape=(3,))
    with pytest.raises(ValueError) as error:
        x + y
    assert "specify_" not in str(error.value)


def test_specify_shape_allows_broadcasting_and_its_gradient(check_grad, randn):
    x, y = pt.dvector("x"), pt.dvector("y")
    check_grad([x, y], pt.specify_shape(x, (1,)) * y, np.multiply, (randn(1), randn(4)))


def test_gradient_sums_over_declared_length_one_axes(check_grad, randn):
    row, column = pt.tensor("row", shape=(1, None)), pt.tensor("column", shape=(None, 1))
    check_grad(
        [row, column],
        row * column + pt.alloc(column, 2, column.shape[0], row.shape[1]),
        lambda r, c: np.stack([r * c + c] * 2),
        (randn(1, 3), randn(4, 1)),
        (randn(1, 1), randn(1, 1)),
    )


def test_gradient_alone_also_refuses_undeclared_broadcasting(mode):
    """Dropping the forward pass must not turn the error into a gradient that lacks its sum."""
    x, y = pt.dvector("x"), pt.dvector("y")
    fn = tl.function([x, y], tl.grad((x + y).sum(), x), mode=mode)
    assert_close(fn(np.ones(3), np.ones(3)), np.ones(3))
    with pytest.raises(ValueError):
        fn(np.ones(1), np.ones(3))


def test_declared_length_one_parameter_gives_independent_draws(mode):
    loc, scale = pt.tensor("loc", shape=(1,)), pt.dvector("scale")
    fn = tl.function([loc, scale], RandomStream(3).normal(loc, scale), mode=mode)
    draws = np.asarray(fn(np.array([5.0]), np.full(2000, 2.0)))
    assert draws.shape == (2000,)
    assert stats.kstest(draws, stats.norm(5, 2).cdf).pvalue > 1e-5


# Incomplete beta function


def test_betainc_gradient_in_all_three_arguments(check_grad):
    """The points lie on both sides of the mean, with shapes below and above one."""
    a, b, x = pt.dvector("a"), pt.dvector("b"), pt.dvector("x")
    point = ([0.5, 2.0, 7.5, 30.0, 1.0], [0.7, 3.0, 1.5, 25.0, 1.0], [0.1, 0.8, 0.6, 0.55, 0.3])
    check_grad([a, b, x], pt.betainc(a, b, x), special.betainc, point)


WIDENINGS = {
    "implicit": lambda value, like: value,
    "ones_like": lambda value, like: value * pt.ones_like(like),
    "fill": lambda value, like: pt.fill(like, value),
    "broadcast_to": lambda value, like: pt.broadcast_to(value, like.shape),
}


@pytest.mark.parametrize("widening", list(WIDENINGS))
def test_betainc_gradient_with_broadcast_shape_parameters(check_grad, widening):
    a, b, x = pt.dscalar("a"), pt.dscalar("b"), pt.dvector("x")
    widen = WIDENINGS[widening]
    check_grad(
        [a, b, x],
        pt.log(pt.betainc(widen(a, x), widen(b, x), x)),
        lambda *args: np.log(special.betainc(*args)),
        (2.5, 1.5, [0.2, 0.5, 0.9]),
    )


def test_betainc_and_its_gradient_stay_in_single_precision(check):
    a, b, x = pt.fscalar("a"), pt.fscalar("b"), pt.fvector("x")
    value = pt.betainc(a * pt.ones_like(x), b, x)
    outputs = [value, *tl.grad(value.sum(), [a, b, x])]
    assert [output.dtype for output in outputs] == ["float32"] * 4

    def reference(*args):
        p, q, t = (arg.astype("float64") for arg in args)
        step = 1e-6
        dp = special.betainc(p + step, q, t) - special.betainc(p - step, q, t)
        dq = special.betainc(p, q + step, t) - special.betainc(p, q - step, t)
        density = stats.beta.pdf(t, p, q)
        return special.betainc(p, q, t), dp.sum() / (2 * step), dq.sum() / (2 * step), density

    point = (np.float32(2.5), np.float32(1.5), np.array([0.2, 0.7], dtype="float32"))
    check([a, b, x], outputs, reference, point, rtol=1e-3)


def test_incomplete_gamma_gradient_with_filled_shape_parameter(check_grad):
    k, x = pt.dscalar("k"), pt.dvector("x")
    check_grad(
        [k, x],
        pt.gammainc(pt.fill(x, k), x),
        special.gammainc,
        (2.5, [0.3, 2.0, 6.0]),
        rtol=1e-4,
    )


def test_filled_arrays_compute_in_the_dtype_they_were_given(check):
    """Small integer fill values must not bring small integer arithmetic with them."""
    x = pt.dvector("x")
    hundred = pt.full_like(x, 100, dtype="float64")
    outputs = [hundred * hundred, pt.exp(pt.ones_like(x)), pt.ones_like(x, dtype="float32") * 3]
    assert [output.dtype for output in outputs] == ["float64", "float64", "float32"]
    expected = [np.full(2, 1e4), np.full(2, np.e), np.full(2, 3.0)]
    check([x], outputs, lambda _: expected, (np.zeros(2),), rtol=1e-12)


# Products


def product_of_others(x):
    return np.array([np.delete(x, i).prod() for i in range(len(x))], dtype="float64")


def test_prod_gradient_with_any_number_of_zeros(check):
    x = pt.dvector("x")
    points = [[1, 2, 3, 4], [2.0, 0.0, -3.0, 4.0], [2.0, 0.0, 0.0, 4.0], [0.0, 0.0], []]
    check([x], tl.grad(pt.prod(x), x), product_of_others, *[(point,) for point in points])


def test_prod_gradient_of_a_single_element_is_one_even_at_zero(check):
    x = pt.dvector("x")
    check([x], tl.grad(pt.prod(x), x), np.ones_like, ([3.0],), ([0.0],))


@pytest.mark.parametrize("axis", [0, -1, (0, 2), None], ids=["first", "last", "pair", "all"])
def test_prod_gradient_over_axes_with_zeros(check_grad, randn, axis):
    x = pt.dtensor3("x")
    one_zero = randn(2, 3, 3) + 0.5
    one_zero[0, 0, 1] = 0
    several_zeros = one_zero.copy()
    several_zeros[1, 0, 1] = several_zeros[0, 0, 2] = several_zeros[1, 2, 0] = 0
    check_grad([x], pt.prod(x, axis=axis), lambda v: v.prod(axis), (one_zero,), (several_zeros,))


def test_prod_gradient_when_promised_no_zeros(check_grad, randn):
    x = pt.dmatrix("x")
    check_grad(
        [x],
        pt.prod(x, axis=1, keepdims=True, no_zeros_in_input=True),
        lambda v: v.prod(axis=1, keepdims=True),
        (randn(2, 3),),
    )


def test_prod_gradient_when_the_product_underflows(check):
    x = pt.dvector("x")
    check([x], tl.grad(pt.prod(x), x), product_of_others, ([1e-200, 3.0, 1e-200],))


def test_prod_hessian_with_zeros(check):
    x = pt.tensor("x", shape=(3,))
    check(
        [x],
        hessian(pt.prod(x), x),
        lambda v: [[0, v[2], v[1]], [v[2], 0, v[0]], [v[1], v[0], 0]],
        ([2.0, 3.0, 5.0],),
        ([2.0, 0.0, 5.0],),
        ([0.0, 0.0, 5.0],),
        atol=1e-12,
    )


# Random streams


def test_function_with_only_updates_and_givens_adds_fresh_noise(mode):
    images = tl.shared(np.zeros((10, 1, 12, 12)))
    batch = pt.tensor4("batch")
    noisy = batch + RandomStream(5).normal(size=batch.shape, scale=1)
    step = tl.function(
        inputs=[],
        outputs=[],
        updates={images: noisy.reshape(images.shape)},
        givens={batch: images},
        mode=mode,
    )
    assert not images.get_value().any()
    step()
    first = np.array(images.get_value())
    step()
    second = np.array(images.get_value()) - first
    assert first.shape == (10, 1, 12, 12)
    for noise in (first, second):
        assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-5
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.15


def test_draw_size_follows_the_shape_of_an_input(mode):
    x = pt.fmatrix("x")
    fn = tl.function([x], x + RandomStream(5).uniform(size=x.shape, dtype="float32"), mode=mode)
    for shape in [(2, 3), (4, 1), (0, 2)]:
        draws = np.asarray(fn(np.zeros(shape, dtype="float32")))
        assert (draws.shape, draws.dtype) == (shape, "float32")
        assert np.unique(draws).size == draws.size


def test_draw_size_follows_an_integer_input(mode):
    n = pt.lscalar("n")
    fn = tl.function([n], RandomStream(5).normal(size=(n, 2)), mode=mode)
    assert [fn(rows).shape for rows in (3, 1, 5)] == [(3, 2), (1, 2), (5, 2)]


def test_draws_are_determined_by_the_stream_seed(mode):
    def two_calls(seed):
        fn = tl.function([], RandomStream(seed).normal(size=3), mode=mode)
        return np.concatenate([np.array(fn()), np.array(fn())])

    draws = two_calls(7)
    np.testing.assert_array_equal(two_calls(7), draws)
    assert np.unique(np.concatenate([draws, two_calls(8)])).size == 12


def test_reseeding_a_stream_restarts_a_compiled_function(mode):
    rng = RandomStream(7)
    fn = tl.function([], rng.normal(size=3), mode=mode)
    rng.seed(11)
    first = np.array(fn())
    assert not np.array_equal(fn(), first)
    rng.seed(11)
    np.testing.assert_array_equal(fn(), first)


def test_two_functions_advance_the_same_random_state(mode):
    draw = RandomStream(7).normal(size=3)
    one, other = tl.function([], draw, mode=mode), tl.function([], draw, mode=mode)
    assert np.unique([np.array(fn()) for fn in (one, other, one, other)]).size == 12


# Slices with a moving start


def test_window_at_a_runtime_position(check):
    """As in NumPy, a window that crosses the end is cut short, not moved back."""
    x, i = pt.dvector("x"), pt.lscalar("i")
    cases = [(np.arange(7.0), start) for start in (0, 2, 4, -5, 5, 9, -2)]
    check([x, i], x[i : i + 3], lambda v, start: v[start : start + 3], *cases)


def test_window_at_a_runtime_position_can_be_written_and_differentiated(check):
    x, i = pt.dvector("x"), pt.lscalar("i")
    window = x[i : i + 3]

    def reference(v, start):
        inside = (np.arange(len(v)) >= start) & (np.arange(len(v)) < start + 3)
        return np.where(inside, -1.0, v), np.where(inside, 2 * v, 0.0)

    check(
        [x, i],
        [pt.set_subtensor(window, -1.0), tl.grad((window**2).sum(), x)],
        reference,
        *[(np.arange(1.0, 8.0), start) for start in (0, 3, 4)],
    )


def test_minibatch_of_shared_data_chosen_through_givens(mode, randn):
    values = randn(8, 3)
    data, total = tl.shared(values), tl.shared(np.zeros(3))
    batch, i = pt.dmatrix("batch"), pt.lscalar("i")
    step = tl.function(
        [i],
        [],
        updates={total: total + batch.sum(axis=0)},
        givens={batch: data[i * 2 : (i + 1) * 2]},
        mode=mode,
    )
    step(3)
    step(1)
    assert_close(total.get_value(), values[[2, 3, 6, 7]].sum(axis=0))


def test_moving_window_inside_scan(check, randn):
    x = pt.tensor("x", shape=(6,))
    peaks, _ = tl.scan(lambda i, v: v[i : i + 3].max(), sequences=pt.arange(4), non_sequences=x)
    check([x], peaks, lambda v: [v[i : i + 3].max() for i in range(4)], (randn(6),))
