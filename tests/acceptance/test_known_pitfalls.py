"""Behaviour that users of symbolic tensor compilers depend on, one small case per fault."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import linalg, signal, special, stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.gradient import jacobian
from tensorlib.graph.replace import vectorize_graph
from tensorlib.ifelse import ifelse
from tensorlib.scan import until
from tensorlib.tensor.random.utils import RandomStream
from tests.support import assert_close

SPD = np.array([[4.0, 1.0, 0.5], [1.0, 3.0, -0.4], [0.5, -0.4, 2.0]])


# Algebraic simplification


def test_square_and_square_root_do_not_cancel_for_negative_numbers(check):
    x = pt.dvector("x")
    check(
        [x],
        [pt.sqrt(x**2), pt.sqrt(x) ** 2],
        lambda v: (np.abs(v), np.where(v < 0, np.nan, v)),
        ([-3.0, 0.0, 2.0],),
    )


def test_scalar_factor_inside_a_product_counts_once_per_element(check, randn):
    x, c = pt.dmatrix("x"), pt.dscalar("c")
    check(
        [x, c],
        [pt.prod(c * x, axis=1), pt.prod(-x)],
        lambda v, k: ((k * v).prod(axis=1), (-v).prod()),
        (randn(2, 3), 1.5),
        (randn(3, 3), -2.0),
    )


def test_length_one_scatter_broadcasts_when_added(check):
    x, value = pt.tensor("x", shape=(4,)), pt.tensor("value", shape=(1,))
    scattered = pt.set_subtensor(pt.zeros(1)[np.array([0])], value)
    check([x, value], x + scattered, np.add, ([1.0, 2.0, 3.0, 4.0], [0.5]))


def test_log_of_exp_of_integers_is_floating_point(check):
    n = pt.lvector("n")
    result = pt.log(pt.exp(n))
    assert result.dtype == "float64"
    check([n], result, lambda v: v.astype("float64"), ([1, -2, 5],))


def test_log_of_difference_of_zero_probabilities_is_minus_infinity(check):
    a, b = pt.dvector("a"), pt.dvector("b")
    check(
        [a, b],
        pt.log(pt.exp(a) - pt.exp(b)),
        lambda *_: [-np.inf, -1.0, np.log(np.e - 1)],
        ([-np.inf, -1.0, 1.0], [-np.inf, -np.inf, 0.0]),
    )


def test_masking_a_single_precision_switch_with_doubles_keeps_double_precision(check):
    x, y = pt.fvector("x"), pt.dvector("y")
    clipped = pt.switch(x > 0, x, 0)
    outputs = [clipped * y, clipped / y]
    assert [output.dtype for output in outputs] == ["float64"] * 2
    check(
        [x, y],
        outputs,
        lambda a, b: (np.maximum(a, 0) * b, np.maximum(a, 0) / b),
        (np.array([-1.0, 3.0], dtype="float32"), [2.0, 1 + 1e-10]),
        rtol=1e-13,
    )


def test_arithmetic_on_python_integers_does_not_wrap_around(check):
    x = pt.dscalar("x")
    check([x], [x * pt.pow(2, 10), x * pt.mul(50, 6)], lambda v: (v * 1024, v * 300), (0.5,))


def test_graphs_that_differ_only_in_wiring_are_compiled_separately(check, randn):
    a, b = pt.dmatrix("a"), pt.dmatrix("b")
    case = (randn(2, 2), randn(2, 2))
    check([a, b], (a @ b) @ a, lambda p, q: p @ q @ p, case)
    check([a, b], (a @ b) @ b, lambda p, q: p @ q @ q, case)
    check([a, b], (b @ a) @ a, lambda p, q: q @ p @ p, case)


# Indexing


def test_explicit_slice_bounds_with_a_negative_step(check):
    x = pt.dvector("x")
    slices = [np.s_[0:-4:-1], np.s_[0::-1], np.s_[:0:-1], np.s_[-1:-9:-2]]
    check(
        [x],
        [x[s] for s in slices],
        lambda v: [v[s] for s in slices],
        (np.arange(3.0),),
        (np.arange(6.0),),
    )


def test_rows_can_be_overwritten_from_columns_with_the_same_indices(check, randn):
    x, y = pt.tensor("x", shape=(3, 3)), pt.tensor("y", shape=(3, 3))
    order = np.array([2, 0, 1])

    def reference(a, b):
        result = np.empty_like(a)
        result[order] = a[:, order] + b
        return result

    result = pt.set_subtensor(x[order], x[:, order] + y)
    check([x, y], result, reference, (randn(3, 3), randn(3, 3)))


def test_shape_of_array_indices_depends_on_whether_they_are_adjacent(check, randn):
    x = pt.dtensor4("x")
    i = np.array([0, 1, 1, 0, 1, 0])
    keys = [np.s_[:, i, i], np.s_[:, i, :, i], np.s_[:, 0, :, i]]
    check(
        [x],
        [x[key].shape for key in keys] + [x[key] for key in keys],
        lambda v: [v[key].shape for key in keys] + [v[key] for key in keys],
        (randn(2, 3, 4, 5),),
    )


def test_gradient_of_vector_written_into_a_single_row_matrix(check_grad, randn):
    x = pt.dvector("x")
    check_grad([x], pt.set_subtensor(pt.zeros((1, 3))[:], x), lambda v: v[None], (randn(3),))


def test_mask_with_one_true_entry_takes_a_length_one_increment(check):
    x, y = pt.dvector("x"), pt.dvector("y")
    mask = np.array([False, False, True, False])
    check([x, y], pt.inc_subtensor(x[mask], y), lambda a, b: a + mask * b, (np.ones(4), [5.0]))


def test_boolean_mask_is_not_read_as_positions_zero_and_one(check):
    a, b, c = pt.dscalar("a"), pt.dscalar("b"), pt.dscalar("c")
    picked = pt.stack([a, b, c])[np.array([True, False, True])]
    check([a, b, c], picked, lambda p, _, r: [p, r], (10.0, 20.0, 30.0))


def test_where_with_only_a_condition_gives_positions(check):
    x = pt.tensor("x", shape=(4,))
    (positions,) = pt.where(x > 0)
    check([x], positions, lambda v: np.flatnonzero(v > 0), ([1.0, -1, 2, 0],), (-np.ones(4),))


# Gradients


def test_cumprod_gradient_with_zeros(check_grad):
    x = pt.dvector("x")
    points = [[1.5, 2.0, 0.5], [1.5, 0.0, 0.5], [0.0, 2.0, 0.0]]
    check_grad([x], pt.cumprod(x), np.cumprod, *[(point,) for point in points])


def test_gradient_in_the_exponent_is_zero_at_base_zero(check):
    x, p = pt.dvector("x"), pt.dscalar("p")
    check([x, p], tl.grad((x**p).sum(), p), lambda _, k: 3**k * np.log(3), ([0.0, 3.0], 2.0))


def test_switch_shields_the_gradient_from_a_removable_singularity(check):
    x = pt.dvector("x")
    sinc = pt.switch(pt.eq(x, 0), 1.0, pt.sin(x) / x)
    slope = (2 * np.cos(2) - np.sin(2)) / 4
    check([x], tl.grad(sinc.sum(), x), lambda _: [0.0, slope], ([0.0, 2.0],))


def test_ifelse_gradient_ignores_overflow_in_the_other_branch(check):
    x = pt.dscalar("x")
    gradient = tl.grad(ifelse(x > 0, 3 * x, pt.exp(x)), x)
    check([x], gradient, lambda v: 3.0 if v > 0 else np.exp(v), (-1.0,), (2.0,), (900.0,))


def test_gradient_of_min_max_scaling(check_grad, randn):
    def scale(w):
        low = w.min(axis=-1, keepdims=True)
        return (w - low) / (w.max(axis=-1, keepdims=True) - low)

    x = pt.dmatrix("x")
    check_grad([x], scale(x), scale, (randn(2, 4),))


def test_jacobian_of_a_matrix_valued_expression(check, randn):
    x = pt.tensor("x", shape=(3,))
    eye = np.eye(3)
    check(
        [x],
        jacobian(pt.outer(x[:2], x), x),
        lambda v: np.einsum("ik,j->ijk", eye[:2], v) + np.einsum("i,jk->ijk", v[:2], eye),
        (randn(3),),
    )


# Linear algebra


@pytest.mark.parametrize("option", [{"unit_diagonal": True}, {"trans": 1}], ids=["unit", "trans"])
def test_triangular_solve_gradient_respects_its_options(check_grad, randn, option):
    """Entries that the solver never reads have no gradient."""
    a, b = pt.dmatrix("a"), pt.dvector("b")
    check_grad(
        [a, b],
        pt.linalg.solve_triangular(a, b, lower=True, **option),
        lambda m, v: linalg.solve_triangular(m, v, lower=True, **option),
        (SPD, randn(3)),
    )


def test_general_solve_against_a_cholesky_factor(check, randn):
    a, b = pt.dmatrix("a"), pt.dmatrix("b")
    factor = pt.linalg.cholesky(a)

    def reference(m, v):
        lower = np.linalg.cholesky(m)
        return np.linalg.solve(lower, v), np.linalg.solve(lower.T, v)

    outputs = [pt.linalg.solve(factor, b), pt.linalg.solve(factor.T, b)]
    check([a, b], outputs, reference, (SPD, randn(3, 2)))


def test_cholesky_factor_is_zero_in_the_other_triangle(check):
    a = pt.dmatrix("a")
    check(
        [a],
        [pt.linalg.cholesky(a, lower=True), pt.linalg.cholesky(2 * a, lower=False)],
        lambda m: (linalg.cholesky(m, lower=True), linalg.cholesky(2 * m, lower=False)),
        (SPD,),
    )


def test_triangular_solve_with_a_temporary_right_hand_side(check, randn):
    a, b = pt.dmatrix("a"), pt.dmatrix("b")
    check(
        [a, b],
        pt.linalg.solve_triangular(a, pt.exp(b), lower=True),
        lambda m, v: linalg.solve_triangular(m, np.exp(v), lower=True),
        (np.tril(SPD), randn(3, 2)),
        (np.tril(SPD), np.asfortranarray(randn(3, 2))),
    )


def test_slogdet_outputs_can_be_used_in_further_arithmetic(check):
    a = pt.dmatrix("a")
    sign, log_size = pt.linalg.slogdet(a)
    check([a], sign * pt.exp(log_size), np.linalg.det, ([[2.0]],), (-SPD,))


def test_block_diagonal_of_one_block_is_that_block(check, randn):
    a, b = pt.tensor("a", shape=(3, 3)), pt.tensor("b", shape=(3, 2))
    check([a, b], pt.dot(pt.linalg.block_diag(a), b), np.dot, (SPD, randn(3, 2)))


def test_matrix_vector_product_over_an_empty_axis_is_zero(check, randn):
    """A full-sized call comes first, so that a reused buffer would not hold zeros."""
    a, x = pt.dmatrix("a"), pt.dvector("x")
    check([a, x], a @ x, np.matmul, (randn(50, 2), randn(2)), (randn(50, 0), randn(0)))


# Loops, branches and batching


def test_gradient_of_a_scan_that_stops_early(check):
    x = pt.dvector("x")

    def step(value, total):
        total = total + value**2
        return total, until(total > 10)

    totals, _ = tl.scan(step, sequences=x, outputs_info=pt.zeros((), dtype="float64"))
    check(
        [x],
        [totals, tl.grad(totals[-1], x)],
        lambda _: ([1.0, 5.0, 14.0], [2.0, 4.0, 6.0, 0.0, 0.0]),
        (np.arange(1.0, 6.0),),
    )


def test_last_step_of_a_scan_with_no_steps_is_an_index_error(mode):
    start, n = pt.dvector("start"), pt.lscalar("n")
    states, _ = tl.scan(lambda state: state * 3, outputs_info=start, n_steps=n)
    fn = tl.function([start, n], states[-1], mode=mode)
    assert_close(fn(np.ones(2), 2), [9.0, 9.0])
    with pytest.raises(IndexError):
        fn(np.ones(2), 0)


def test_scan_with_several_taps_starting_from_zeros(check):
    """An event is kept only if none was kept in the three steps before it."""
    events = pt.tensor("events", shape=(9, 2), dtype="int8")
    kept, _ = tl.scan(
        lambda now, a, b, c: now * (1 - (a | b | c)),
        sequences=events,
        outputs_info={"initial": pt.zeros((3, 2), dtype="int8"), "taps": [-3, -2, -1]},
    )
    data = np.array([[1] * 9, [0, 1, 0, 1, 0, 0, 1, 1, 0]], dtype="int8").T
    expected = np.array([[1, 0, 0, 0, 1, 0, 0, 0, 1], [0, 1, 0, 0, 0, 0, 1, 0, 0]]).T
    check([events], kept, lambda _: expected, (data,))


def test_gradient_of_a_scan_with_a_gap_between_taps(check_grad, randn):
    start, rate = pt.tensor("start", shape=(3,)), pt.dscalar("rate")
    states, _ = tl.scan(
        lambda oldest, newest, r: r * oldest + pt.tanh(newest),
        outputs_info={"initial": start, "taps": [-3, -1]},
        non_sequences=rate,
        n_steps=5,
    )

    def reference(initial, r):
        history = list(initial)
        for _ in range(5):
            history.append(r * history[-3] + np.tanh(history[-1]))
        return np.array(history[3:])

    check_grad([start, rate], states, reference, (randn(3), 0.7))


def test_scan_can_be_batched_over_its_initial_state(check):
    start, starts = pt.dscalar("start"), pt.dvector("starts")
    states, _ = tl.scan(lambda state: 2 * state, outputs_info=start, n_steps=3)
    batched = vectorize_graph(states, {start: starts})
    check([starts], batched, lambda v: np.outer(v, [2, 4, 8]), ([1.0, -0.5],))


def test_batching_replaces_every_random_variable_it_is_given(check):
    rng = RandomStream(1)
    intercept, slope = rng.normal(), rng.normal()
    intercepts, slopes = pt.dvector("intercepts"), pt.dvector("slopes")
    level = intercept * np.arange(3.0)
    outputs = vectorize_graph([level, slope * level.sum()], {intercept: intercepts, slope: slopes})
    check(
        [intercepts, slopes],
        list(outputs),
        lambda a, b: (np.outer(a, np.arange(3.0)), 3 * a * b),
        ([1.0, 2.0], [-1.0, 0.5]),
    )


def test_ifelse_does_not_run_the_branch_it_does_not_take(check):
    ready, x, total = pt.iscalar("ready"), pt.dvector("x"), pt.dvector("total")
    check(
        [ready, x, total],
        ifelse(ready, x + total, x),
        lambda flag, a, b: a + b if flag else a,
        (0, np.ones(3), np.zeros(0)),
        (1, np.ones(3), np.ones(3)),
    )


# Random draws


def test_cauchy_draws_have_the_requested_location_and_scale(mode):
    draws = tl.function([], RandomStream(2).cauchy(-4.0, 3.0, size=3000), mode=mode)()
    assert draws.shape == (3000,)
    assert stats.kstest(np.asarray(draws), stats.cauchy(-4, 3).cdf).pvalue > 1e-5


def test_draws_are_a_function_of_the_shared_generator(mode):
    rng = tl.shared(np.random.default_rng(1))
    fn = tl.function([], pt.random.normal(size=3, rng=rng), mode=mode)
    first = np.array(fn())
    np.testing.assert_array_equal(fn(), first)
    rng.set_value(np.random.default_rng(2))
    assert not np.array_equal(fn(), first)
    rng.set_value(np.random.default_rng(1))
    np.testing.assert_array_equal(fn(), first)


def test_successive_calls_do_not_return_overlapping_draws(mode):
    fn = tl.function([], RandomStream(2).normal(size=(20, 3))[:, 1:].T, mode=mode)
    assert np.unique([np.array(fn()) for _ in range(5)]).size == 200


# Special functions and non-finite values


def test_digamma_of_negative_numbers(check):
    x = pt.dvector("x")
    check([x], pt.psi(x), special.psi, ([-0.3, -2.5, -10.25, 0.7],), rtol=1e-7)


def test_upper_incomplete_gamma_with_large_nearly_equal_arguments(check):
    k, x = pt.dvector("k"), pt.dvector("x")
    case = ([2e4, 2e5, 2e6], [2e4 - 3, 2e5 - 3, 2e6 - 3])
    check([k, x], pt.gammaincc(k, x), special.gammaincc, case, rtol=1e-6)


def test_nan_and_infinity_are_detected(check):
    x = pt.dvector("x")
    check(
        [x],
        [pt.isnan(x), pt.isinf(x), pt.switch(pt.isnan(2 * x), 0.0, x)],
        lambda v: (np.isnan(v), np.isinf(v), np.where(np.isnan(v), 0, v)),
        ([1.0, np.nan, -np.inf],),
    )


# Agreement with NumPy and SciPy


def test_tensordot_with_negative_axes(check, randn):
    x, y = pt.dvector("x"), pt.dtensor3("y")
    result = pt.tensordot(x, y, axes=[[-1], [-1]])
    assert result.ndim == 2
    check([x, y], result, lambda a, b: b @ a, (randn(4), randn(2, 3, 4)))


def test_einsum_with_three_elementwise_operands(check, randn):
    operands = [pt.tensor(name, shape=(3,)) for name in "abc"]
    result = pt.einsum("...,...,...->...", *operands)
    check(operands, result, lambda a, b, c: a * b * c, (randn(3), randn(3), randn(3)))


def test_einsum_with_the_same_operand_twice(check_grad, randn):
    x = pt.dmatrix("x")
    check_grad([x], pt.einsum("ij,ij->j", x, x), lambda v: (v * v).sum(axis=0), (randn(2, 3),))


def test_batched_same_convolution_pads_by_the_kernel_length(check, randn):
    x, kernel = pt.dmatrix("x"), pt.dmatrix("kernel")
    check(
        [x, kernel],
        pt.signal.convolve1d(x, kernel, mode="same"),
        lambda a, b: [signal.convolve(p, q, "same") for p, q in zip(a, b, strict=True)],
        (randn(2, 7), randn(2, 4)),
    )


def test_cumsum_with_and_without_an_axis(check, randn):
    x, m = pt.dvector("x"), pt.dmatrix("m")
    check(
        [x, m],
        [pt.cumsum(x, axis=0), pt.cumsum(m.T), pt.cumsum(m, axis=-1)],
        lambda a, b: (a.cumsum(axis=0), b.T.cumsum(), b.cumsum(axis=-1)),
        (randn(4), randn(2, 3)),
    )


# Ownership of memory and transport between processes


def test_returned_shared_value_is_not_the_stored_one(mode):
    state = tl.shared(np.arange(3.0))
    result = np.asarray(tl.function([], state, mode=mode)())
    assert_close(result, np.arange(3.0))
    if result.flags.writeable:
        result[:] = -1
    assert_close(state.get_value(), np.arange(3.0))


def test_pickled_function_runs_in_a_fresh_interpreter(mode):
    x = pt.dvector("x")
    fn = tl.function([x], pt.exp(x).sum(), mode=mode)
    script = "import pickle, sys; print(float(pickle.load(sys.stdin.buffer)([0.0, 1.0])))"
    child = subprocess.run(
        [sys.executable, "-c", script],
        input=pickle.dumps(fn),
        capture_output=True,
        timeout=300,
        check=False,
    )
    assert child.returncode == 0, child.stderr.decode()
    assert_close(float(child.stdout), 1 + np.e)
