"""What is particular to the JAX linker: specialisation, splitting, failures and traceability."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.errors import ParameterError, ShapeError
from tensorlib.graph.op import Op
from tensorlib.graph.subgraph import Graph
from tensorlib.ifelse import ifelse
from tensorlib.link.jax import JaxExecutable, runner
from tensorlib.link.jax.elementwise import function_for
from tensorlib.ops import scalar
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import FUNCTIONS, Elemwise
from tensorlib.ops.products import Convolve
from tensorlib.rewrite.request import CompileRequest
from tensorlib.scan.basic import scan
from tensorlib.scan.utils import until
from tensorlib.signal import convolve1d
from tests.support import assert_close, central_differences

ELEMENTARY = [op for op in vars(scalar).values() if isinstance(op, Elemwise)]
TINY = np.finfo(float).tiny  # XLA flushes subnormal numbers to zero.
FLOATS = [-np.inf, -800, -8, -2.5, -1, -0.3, 0, 1e-12, 0.5, 1, 3, 8, 40, 1000, np.inf, np.nan]


def compiled(inputs, outputs, **options):
    return tl.function(inputs, outputs, mode="JAX", **options)


def looped(step, **options):
    return scan(step, return_updates=False, **options)


def density(parameters, logp, data=()):
    return JaxExecutable(CompileRequest.for_sampler(Graph([*parameters, *data], [logp]), len(data)))


@pytest.fixture
def jitted(monkeypatch):
    """The functions handed to `jax.jit` so far."""
    seen, jit = [], jax.jit
    monkeypatch.setattr(jax, "jit", lambda f, **options: seen.append(f) or jit(f, **options))
    return seen


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


class Halve(Op):
    """A user's op, which refuses negative numbers."""

    def __init__(self, length=None):
        self.itypes = self.otypes = [pt.TensorType("float64", (length,))]

    def perform(self, node, inputs, output_storage):
        if (inputs[0] < 0).any():
            raise KeyError("negative")
        output_storage[0][0] = inputs[0] / 2

    def grad(self, inputs, output_grads):
        return [output_grads[0] / 2]


class NativeHalve(Halve):
    def perform(self, node, inputs, output_storage):
        raise AssertionError("The JAX function should have been used.")

    def jax_function(self, node):
        return lambda x: x / 2


# Values


def test_every_elementwise_function_has_a_jax_version():
    assert all(map(function_for, FUNCTIONS.values()))


@pytest.mark.parametrize("dtype", ["float64", "int8", "int64", "uint8"])
def test_elementary_functions_agree_with_numpy_at_the_edges(dtype):
    if dtype == "float64":
        values, kinds = np.array(FLOATS), ("number", "float", "ratio", "compare", "test")
    else:
        limits, kinds = np.iinfo(dtype), ("number", "bits", "compare")
        values = np.array([-70, -3, -1, 0, 1, 2, 7, 8, 64, 70]).astype(dtype)
        values = np.append(values, np.array([limits.min, limits.max], dtype))
    a, b, c = (pt.vector(name, dtype=dtype) for name in "abc")
    left, right = (grid.ravel() for grid in np.meshgrid(values, values))
    given = {a: left, b: right, c: right if dtype == "float64" else np.maximum(right, 0)}
    ops = [op for op in ELEMENTARY if op.kind in kinds]
    operands = [(a, c if op.name == "pow" else b)[: op.arity] for op in ops]
    fn = compiled([a, b, c], [op(*xs) for op, xs in zip(ops, operands, strict=True)])
    for op, xs, got in zip(ops, operands, fn(*given.values()), strict=True):
        with np.errstate(all="ignore"):
            want = op.function(*map(given.get, xs))
        if dtype == "float64":
            np.testing.assert_allclose(got, want, rtol=1e-13, atol=TINY, err_msg=op.name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=op.name)


def test_xla_does_not_simplify_away_nan_or_exact_quotients():
    x, y = pt.dvector("x"), pt.dscalar("y")
    outputs = [pt.floor(x / 49), pt.floor(x / y), pt.exp(x) * pt.exp(-x), pt.log2(x), pt.log10(x)]
    values = np.array([49.0, 98.0, 1000.0, 8.0, 2.0**29])
    got = compiled([x, y], outputs)(values, 49.0)
    assert got[0].tolist() == got[1].tolist() == (values // 49).tolist()
    assert np.isnan(got[2]).tolist() == [False, False, True, False, True]
    assert (got[3][3:].tolist(), got[4][2]) == ([3, 29], 3)


def test_a_negative_integer_power_is_an_error():
    a = pt.lvector("a")
    with pytest.raises(ValueError, match="negative"):
        compiled([a], a**a)([2, -1])


def test_casts_saturate():
    x = pt.dvector("x")
    fn = compiled([x], [x.astype(dtype) for dtype in ("int8", "uint8", "int64", "bool")])
    results = fn([np.nan, np.inf, -1e30, 200.7, -1.5])
    assert [result.tolist() for result in results] == [
        [0, 127, -128, 127, -1],
        [0, 255, 0, 200, 0],
        [0, 2**63 - 1, -(2**63), 200, -1],
        [True] * 5,
    ]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("n", [7, 5000])
def test_nan_in_extremes_and_sorting(n, dtype):
    x = pt.matrix("x", dtype=dtype)
    values = np.random.default_rng(0).integers(-3, 3, (3, n)).astype(dtype)
    values[0, [2, 5]], values[1, :3] = [np.nan, -np.nan], [0.0, -0.0, np.inf]
    outputs = [x.max(), x.max(1), x.min(0), x.argmax(1), x.argmin(1), pt.argsort(x, 1)]
    got = compiled([x], [*outputs, pt.searchsorted(pt.sort(x[0]), x, side="right")])(values)
    want = [values.max(), values.max(1), values.min(0), values.argmax(1), values.argmin(1)]
    want += [values.argsort(1, "stable"), np.searchsorted(np.sort(values[0]), values, "right")]
    for pair in zip(got, want, strict=True):
        np.testing.assert_array_equal(*pair)


def test_the_last_of_several_writes_stays():
    x, y, i, j = pt.dmatrix("x"), pt.dvector("y"), pt.lvector("i"), pt.lvector("j")
    rng = np.random.default_rng(0)
    rows, columns, values = rng.integers(-3, 3, 200), rng.integers(-4, 4, 200), rng.random(200)
    written, added = np.zeros((2, 3, 4))
    for row, column, value in zip(rows, columns, values, strict=True):
        written[row, column] = value
        added[row, column] += value
    fn = compiled([x, y, i, j], [x[i, j].set(y), x[i, j].inc(y), (x > 0)[i, j].inc(y > 0.9)])
    got = fn(np.zeros((3, 4)), values, rows, columns)
    assert_close(got[:2], [written, added])
    assert got[2].sum() == len(
        {*zip(rows[values > 0.9] % 3, columns[values > 0.9] % 4, strict=True)}
    )


@pytest.mark.parametrize(("n", "lags"), [(9, 3), (3, 9), (90, 50), (4, 0)])
def test_convolution_windows_keep_infinities_in_place(n, lags):
    x, kernel, start = pt.dmatrix("x"), pt.dvector("kernel"), pt.lscalar("start")
    rng = np.random.default_rng(0)
    signals, weights = rng.normal(size=(2, n)), rng.normal(size=lags)
    weights[1:2], signals[1, -1] = np.inf, np.nan
    whole = np.zeros((2, 600))
    for row, values in zip(whole, signals, strict=True):
        row[200 : 199 + n + lags] = signal.convolve(values, weights, method="direct") if lags else 0
    counts = [2, n + lags + 3]
    fn = compiled([x, kernel, start], [Convolve()(x, kernel, start, count) for count in counts])
    for first in (-150, -2, 0, 4, 150):
        for got, count in zip(fn(signals, weights, first), counts, strict=True):
            assert_close(got, whole[:, 200 + first :][:, :count])


# Lengths


def test_a_moving_slice_compiles_once_and_may_be_cut_short(jitted):
    x, i = pt.dvector("x"), pt.lscalar("i")
    part, values = x[3 * i : 3 * i + 3], np.arange(14.0)
    fn = compiled([x, i], [2 * part, part.set(0.0), x[3 * i + 2 :: -2][:2]])
    for at in range(6):
        cleared = values.copy()
        cleared[3 * at : 3 * at + 3] = 0
        want = [2 * values[3 * at : 3 * at + 3], cleared, values[3 * at + 2 :: -2][:2]]
        for pair in zip(fn(values, at), want, strict=True):
            assert_close(*pair)

    fn = compiled([x, i], part.sum())
    jitted.clear()
    assert [fn(values, at) for at in range(4)] == [3, 12, 21, 30]
    assert len(jitted) == 1


def test_old_specialisations_are_dropped(jitted, monkeypatch):
    monkeypatch.setattr(runner, "MAX_SPECIALISATIONS", 2)
    n = pt.lscalar("n")
    fn = compiled([n], pt.arange(n).sum())
    assert [fn(count) for count in (3, 4, 3, 4)] == [3, 6, 3, 6]
    assert len(jitted) == 2
    assert [fn(count) for count in (5, 3)] == [10, 3]
    assert len(jitted) == 4


def test_lengths_that_depend_on_values():
    x = pt.dvector("x")
    kept = x[x > 0]
    outputs = [kept * kept.shape[0], pt.arange((x < 0).sum()), tl.grad((kept**2).sum(), x)]
    fn = compiled([x], [*outputs, x.shape[0] + 1, x])
    for values in np.array([[1.0, -2, 3], [-1, -1, -1]]):
        chosen = values[values > 0]
        want = [chosen * len(chosen), np.arange(3 - len(chosen)), 2 * values.clip(0), 4, values]
        for pair in zip(fn(values), want, strict=True):
            assert_close(*pair)


def test_work_on_data_is_kept_until_they_change():
    data, x = tl.shared(np.array([1.0, np.nan, 4.0])), pt.dscalar("x")
    fn = compiled([x], x * pt.sqrt(data[~pt.isnan(data)]))
    assert_close(fn(2.0), [2, 4])
    kept = fn._executable._latest
    assert_close(fn(3.0), [3, 6])
    assert fn._executable._latest is kept
    assert "sqrt" not in fn.source.split("\n\n")[-1]
    data.set_value(np.array([9.0]))
    assert_close(fn(2.0), [6])


def test_lengths_that_do_not_fill_a_shape():
    x, n, m = pt.dvector("x"), pt.lscalar("n"), pt.lscalar("m")
    fn = compiled([x, n, m], x.reshape((n, m)))
    assert_close(fn(np.arange(6.0), 2, 3), np.arange(6.0).reshape(2, 3))
    with pytest.raises(ShapeError):
        fn(np.arange(6.0), 4, 2)


def test_bad_lengths_and_indices_raise_the_usual_errors():
    x, y, i, n = pt.dvector("x"), pt.dvector("y"), pt.lvector("i"), pt.lscalar("n")
    fn = compiled([x, y, i, n], [(x + y)[i], x[i].set(1.0), pt.zeros(n)])
    assert_close(fn([1, 2], [1, 2], [-2, 1], 0)[0], [2, 4])
    for arguments, error in [
        (([1, 2], [1], [0], 0), ShapeError),
        (([1, 2], [1, 2], [0], -1), ShapeError),
        (([1, 2], [1, 2], [0, 2], 0), IndexError),
        (([1, 2], [1, 2], [-3, 0], 0), IndexError),
        (([], [], [0], 0), IndexError),
    ]:
        with pytest.raises(error):
            fn(*arguments)


# Branches and loops


def test_checks_in_a_branch_count_only_if_it_is_taken():
    x, y, i = pt.dvector("x"), pt.dvector("y"), pt.lscalar("i")
    fn = compiled([x, y, i], [ifelse(i < 5, x[i], 0.0), ifelse(i > 0, x, x + y)])
    assert_close(fn([1, 2], [1, 2, 3], 7)[1], [1, 2])
    assert_close(fn([1, 2], [3, 4], 0)[1], [4, 6])
    with pytest.raises(IndexError):
        fn([1, 2], [3, 4], 3)
    with pytest.raises(ShapeError):
        fn([1, 2], [1, 2, 3], 0)


def test_branches_of_different_shapes():
    x, n = pt.dvector("x"), pt.lscalar("n")
    fn = compiled([x, n], [2 * ifelse(x[0] > 0, x[1:], x) + 1, ifelse(n >= 0, pt.ones(n), x)])
    for values, count, want in [([1, 2], 3, ([5], [1, 1, 1])), ([0, 2], -1, ([1, 5], [0, 2]))]:
        for pair in zip(fn(values, count), want, strict=True):
            assert_close(*pair)


def test_checks_in_a_loop():
    x, y, i = pt.dvector("x"), pt.dvector("y"), pt.lvector("i")
    totals = looped(lambda at, total: (total + y) * x[at], sequences=i, outputs_info=x)
    fn = compiled([x, y, i], totals)
    assert_close(fn([1, 2], [1, 1], [0, 1]), [[2, 3], [6, 8]])
    assert fn([1, 2], [1, 1, 1], []).shape == (0, 2)
    with pytest.raises(IndexError):
        fn([1, 2], [1, 1], [2, 1])
    with pytest.raises(ShapeError):
        fn([1, 2], [1, 1, 1], [0])


def test_a_loop_may_stop_long_before_its_limit():
    limit, rate = pt.dscalar("limit"), pt.dscalar("rate")
    counts = looped(
        lambda k: (k + rate, until(k + rate >= limit)), outputs_info=np.float64(0), n_steps=10**12
    )
    fn = compiled([limit, rate], [counts, tl.grad(counts[-1], rate)])
    for steps in (3, 1024, 2500):
        got, slope = fn(steps, 1.0)
        assert_close(got, np.arange(1.0, steps + 1))
        assert slope == steps


@pytest.mark.parametrize("stops", [False, True])
def test_lengths_that_differ_between_steps(stops):
    x = pt.dvector("x")

    def step(t, total):
        total = total + x[: t + 1].sum()
        return (total, until(total > 5)) if stops else total

    totals = looped(step, sequences=pt.arange(4), outputs_info=np.float64(0))
    got = compiled([x], [totals, tl.grad(totals[-1], x)])([1.0, 2.0, 3.0])
    assert_close(got[0], [1, 4, 10] if stops else [1, 4, 10, 16])
    assert_close(got[1], [3, 2, 1] if stops else [4, 3, 2])


def test_nested_loops_with_a_stop():
    x = pt.dvector("x")

    def halvings(value):
        return looped(lambda v: (v / 2, until(v < 2)), outputs_info=value, n_steps=50).shape[0]

    assert_close(compiled([x], looped(halvings, sequences=x))([1.0, 9.0]), [1, 4])


# Users' ops


def test_a_users_op_runs_between_jitted_parts_and_its_error_propagates():
    x = pt.dvector("x")
    rows = looped(lambda v: Halve()(v) - 1, outputs_info=x, n_steps=2)
    fn = compiled([x], [Halve()(x + 2) * x, rows])
    got = fn([4.0, 8.0])
    assert_close(got[0], [12, 40])
    assert_close(got[1], [[1, 3], [-0.5, 0.5]])
    for values in ([-3.0], [1.0]):
        with pytest.raises(KeyError, match="negative"):
            fn(values)


def test_a_users_op_under_jit(x64):
    x = pt.tensor("x", shape=(2,))
    fn = compiled([x], [NativeHalve()(x), Halve(2)(x)])
    points = np.array([[0.1, 0.2], [0.3, 0.4]])
    assert_close(fn(points[0]), [points[0] / 2] * 2)
    assert_close(jax.jit(jax.vmap(fn.jit_fn))(points), [points / 2] * 2, rtol=1e-15)


# Tracing


def test_jit_fn_under_jit_grad_and_vmap(x64):
    x, n, scale = pt.dvector("x"), pt.lscalar("n"), tl.shared(2.0)
    totals = looped(lambda v, total: total * v + scale, sequences=x[:n], outputs_info=x[0])
    fn = compiled([x, n], ifelse(x[0] > 0, totals[-1], x.sum()))

    def bare(values):
        return fn.jit_fn(values, 2, 2.0)[0]

    points = np.array([[0.5, 3.0, 7.0], [-1.0, 2.0, 4.0]])
    assert_close(jax.jit(jax.vmap(bare))(points), [8.75, 5])
    assert_close(jax.grad(bare)(points[0]), [3, 2.25, 0])
    with pytest.raises(TypeError, match="length of a result depends on traced values"):
        jax.jit(fn.jit_fn)(points[0], 2, 2.0)


def test_a_failed_check_in_jit_fn_raises_if_it_can_and_is_nan_otherwise(x64):
    x, i = pt.dvector("x"), pt.lscalar("i")
    bare = compiled([x, i], x[i]).jit_fn
    assert np.isnan(jax.jit(bare)(np.ones(2), 2)[0])
    with pytest.raises(IndexError):
        bare(np.ones(2), 2)


def test_logp_uses_our_gradient_and_is_minus_infinity_where_a_check_fails(x64):
    theta, data = pt.tensor("theta", shape=(2,)), pt.dvector("data")
    scale = Check(ParameterError)(theta[1], theta[1] > 0)
    # JAX's own derivative of the root that is not selected would be NaN.
    root = pt.switch(theta[0] > 0, pt.sqrt(theta[0]), theta[0] ** 2)
    total = root - (data[data > 0] / scale).sum()
    logp = density([theta], total, [data]).logp([np.array([1.0, -5.0, 3.0])])
    points = np.array([[-3.0, 2.0], [1.0, -1.0]])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(logp)))(points)
    assert_close(values, [7, -np.inf])
    assert_close(gradients[0], [-6, 1])
    assert_close(jax.hessian(logp)(np.array([4.0, 2.0])), [[-1 / 32, 0], [0, -1]])


def test_logp_with_data_that_fail_a_check(x64):
    theta, index = pt.tensor("theta", shape=(2,)), pt.lvector("index")
    executable = density([theta], theta[Check(ParameterError)(index, index >= 0)].sum(), [index])
    assert executable.logp([np.array([-1])])(np.ones(2)) == -np.inf
    with pytest.raises(IndexError):
        executable.logp([np.array([2])])(np.ones(2))


def test_the_gradient_of_group_effects_with_many_rows_to_a_group(x64):
    effects, group = pt.tensor("effects", shape=(7, 2)), pt.lvector("group")
    rng = np.random.default_rng(0)
    index, weights = rng.choice([-1, 0, 2, 3, 6], 300), rng.normal(size=(300, 2))
    logp = density([effects], (effects[group] * weights).sum(), [group]).logp([index])
    want = np.zeros((7, 2))
    np.add.at(want, index, weights)
    assert_close(jax.grad(logp)(np.ones(14)), want.ravel())


def test_a_density_with_a_moving_window_and_a_users_op_of_open_length(x64):
    theta = pt.tensor("theta", shape=(4,))
    sums = looped(lambda t: (theta[t : t + 2] * np.array([1.0, 2.0])).sum(), sequences=pt.arange(3))
    logp = density([theta], sums.sum() + (Halve()(theta) * theta).sum()).logp([])
    value, gradient = jax.jit(jax.value_and_grad(logp))(np.ones(4))
    assert_close([value, *gradient], [11, 2, 4, 4, 3])


@pytest.mark.parametrize("signal_is_data", [True, False])
def test_a_density_with_a_short_convolution(x64, signal_is_data):
    weights, data = pt.tensor("weights", shape=(2, 3)), pt.dtensor3("data")
    spend = np.random.default_rng(0).random((4, 2, 11))

    def reference(flat):
        kernels = flat.reshape(2, 3)
        rows = spend if signal_is_data else spend * flat[0]
        return sum(np.sin(np.convolve(r[c], kernels[c])[:11]).sum() for r in rows for c in (0, 1))

    carried = convolve1d(data if signal_is_data else data * weights[0, 0], weights)[..., :11]
    executable = density([weights], pt.sin(carried).sum(), [data])
    point = np.linspace(-1, 1, 6)
    for value, gradient in (
        executable([point, spend]),
        jax.value_and_grad(executable.logp([spend]))(point),
    ):
        assert_close(value, reference(point))
        assert_close(gradient, central_differences(reference, [point], 0), rtol=1e-6)
    assert "conv_general" not in executable.source


def test_float64_leaves_the_users_configuration_alone():
    x = pt.tensor("x", shape=(2,))
    with jax.enable_x64(False), jax.numpy_rank_promotion("raise"):
        fn = compiled([x], (x + np.ones((3, 2))).sum(0) - 3)
        assert_close(fn([1e-10, 2e-10]), [3e-10, 6e-10], rtol=1e-5)
        assert jnp.ones(1).dtype == "float32"
        assert_close(jax.jit(fn.jit_fn)(jnp.ones(2))[0], [3, 3])
        logp = density([x], -(Halve(2)(x)[[0, 1, 1]].cumsum() ** 2).sum()).logp([])
        value, gradient = jax.jit(jax.value_and_grad(logp))(jnp.array([2.0, 4.0]))
        assert (value, gradient.tolist(), gradient.dtype) == (-35, [-9, -13], "float32")


def test_source_before_and_after_a_call():
    x = pt.dvector("x")
    fn = compiled([x], pt.sin(x))
    assert "sin" in fn.source
    fn(np.ones(5))
    assert "f64[5] = sin" in fn.source


def test_calls_from_several_threads():
    x = pt.dvector("x")
    fn = compiled([x], x[x > 0].sum())
    with ThreadPoolExecutor(3) as pool:
        totals = list(pool.map(fn, [np.arange(-1.0, n % 3 + 2) for n in range(30)]))
    assert totals == [1, 3, 6] * 10


def test_without_jax_the_error_says_how_to_install_it():
    script = (
        "import sys; sys.modules['jax'] = None\n"
        "import tensorlib as tl, tensorlib.tensor as pt\n"
        "tl.function([], pt.ones(2), mode='JAX')"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "BackendUnavailableError: JAX mode needs JAX" in result.stderr
