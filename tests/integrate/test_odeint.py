"""`odeint` beside closed forms and SciPy's solvers."""

import pickle

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.errors import ParameterError, ShapeError
from tensorlib.graph import vectorize_graph
from tensorlib.graph.subgraph import Graph, fingerprint
from tensorlib.integrate import odeint
from tensorlib.integrate.members import member_axes
from tests.support import assert_close, central_differences

both_methods = pytest.mark.parametrize("stiff", [False, True])


def forced_predation(t, y, p, xp=pt):
    return [(p[0] - p[1] * y[1]) * y[0] + xp.sin(t), (y[0] - p[2]) * y[1]]


@both_methods
def test_values_and_every_gradient(mode, stiff):
    def scipys(y0, times, t0, p):
        options = {"args": (p, np), "rtol": 1e-12, "atol": 1e-12, "t_eval": times}
        return solve_ivp(forced_predation, (t0, times[-1]), y0, "DOP853", **options).y.T

    values = [np.array([1.0, 0.5]), np.array([0.4, 0.5, 1.5]), 0.2, np.array([1.1, 0.9, 0.7])]
    weights = np.arange(6.0).reshape(3, 2) - 2
    y0, times, t0, p = inputs = [pt.dvector(), pt.dvector(), pt.dscalar(), pt.dvector()]
    states = odeint(forced_predation, y0, times, (p,), t0, stiff=stiff)
    found = tl.function(inputs, [states, *tl.grad((states * weights).sum(), inputs)], mode)(*values)
    assert_close(found[0], scipys(*values), 1e-5)
    for at, gradient in enumerate(found[1:]):
        slope = central_differences(lambda *xs: (scipys(*xs) * weights).sum(), values, at, 1e-5)
        assert_close(gradient, slope, 1e-5, 1e-5)


def test_batches_closures_and_second_derivatives(mode):
    rate, rates, times = pt.dscalar("rate"), pt.dmatrix("rates"), np.array([0, 0.5, 0.5, 1])
    last = odeint(lambda t, y: -rate * y, 2, times)[-1]
    outputs = [last, slope := tl.grad(last, rate), tl.grad(slope, rate)]
    values = np.array([[0.5, 1.0], [-0.3, 0.0]])
    found = tl.function([rates], vectorize_graph(outputs, {rate: rates}), mode)(values)
    assert_close(found, np.multiply.outer([2, -2, 2], np.exp(-values)), 1e-5)


@both_methods
def test_the_gradient_has_its_own_error_control(stiff):
    """The solution rests at zero, and alone would take one step. Its sensitivities oscillate."""
    y0, force = pt.tensor("y0", shape=(2,)), pt.dscalar("force")
    states = odeint(lambda t, y: [y[1], force / 1e12 - 1 - 100 * y[0]], y0, [3.0], stiff=stiff)
    found = tl.function([y0, force], tl.grad(states[0, 0], [y0, force]))([0, 0], 1e12)
    assert_close(found[0], [np.cos(30), np.sin(30) / 10], 1e-4)
    assert_close(found[1], (1 - np.cos(30)) / 1e14, 1e-4)


def robertson(t, y, k):
    fast, slow = k[1] * y[1] ** 2, k[2] * y[1] * y[2] - k[0] * y[0]
    return [slow, -slow - fast, fast]


def test_robertsons_problem_matches_radau():
    times, rates, atol = (
        np.geomspace(1e-3, 1e11, 15),
        np.array([0.04, 3e7, 1e4]),
        [1e-13, 1e-17, 1e-9],
    )

    def scipys(method, rates, times):
        options = {"args": (rates,), "rtol": 1e-7 if method == "Radau" else 1e-11, "atol": 1e-18}
        return solve_ivp(robertson, (0, times[-1]), [1, 0, 0], method, times, **options).y.T

    k = pt.dvector("k")
    states = odeint(robertson, [1, 0, 0], times, (k,), atol=atol, stiff=True)
    found, slopes = tl.function([k], [states, tl.grad(states[5, 0], k)])(rates)
    assert_close(found, scipys("Radau", rates, times), 1e-5)
    exact = central_differences(
        lambda x: scipys("LSODA", rates * x, times[:6])[5, 0], [np.ones(3)], 0, 1e-3
    )
    assert_close(slopes * rates, exact, 1e-4)


@both_methods
def test_a_matrix_of_states_backwards_and_no_times(stiff):
    a, times = pt.dmatrix("a"), pt.dvector("times")
    states = odeint(lambda t, y: a @ y, pt.eye(a.shape[0]), times, t0=1, stiff=stiff)
    f = tl.function([a, times], [states, tl.grad(states.sum(), a)])
    matrix = np.random.default_rng(0).normal(size=(5, 5))
    found, slopes = f(matrix, [0.0])
    assert_close(found, [expm(-matrix)], atol=1e-4)
    assert_close(slopes, central_differences(lambda a: expm(-a).sum(), [matrix], 0), atol=1e-4)
    assert [x.shape for x in f(matrix, [])] == [(0, 5, 5), (5, 5)]


COUPLING = np.array([[-1.0, 0.5], [0.2, -2.0]])
# A slope for states of shape (3, 2), and the axis along which they are independent.
POPULATIONS = [
    (lambda xp, t, y, own, shared: xp.stack([-own * y[:, 0], shared * y[:, 0] - y[:, 1]], 1), 0),
    (lambda xp, t, y, own, shared: (y * xp.exp(-own * t)[:, None]) @ (shared * COUPLING), 0),
    (lambda xp, t, y, own, shared: shared * y.mean(0) - own[:, None] * y[::-1], 1),
    (lambda xp, t, y, own, shared: shared * y[1, 0] - own[:, None] * y, None),
]


@pytest.mark.parametrize("row", range(len(POPULATIONS)))
def test_members_of_a_population_share_work_only_if_they_are_independent(row):
    slope, axis = POPULATIONS[row]

    def scipys(y0, *rates):
        def flat(t, y):
            return slope(np, t, y.reshape(3, 2), *rates).ravel()

        return np.sin(solve_ivp(flat, (0, 1), y0.ravel(), "DOP853", rtol=1e-12).y[:, -1]).sum()

    inputs = [pt.tensor(shape=(3, 2)), pt.tensor(shape=(3,)), pt.dscalar()]
    states = odeint(lambda *xs: slope(pt, *xs), inputs[0], [1], inputs[1:], stiff=row % 2 == 0)
    assert member_axes(states.op.slopes)[0] == axis
    values = [np.arange(6.0).reshape(3, 2) / 4, np.array([0.5, 3.0, 1.5]), 0.8]
    found = tl.function(inputs, tl.grad(pt.sin(states).sum(), inputs))(*values)
    for at, gradient in enumerate(found):
        assert_close(gradient, central_differences(scipys, values, at, 1e-4), atol=1e-4)


@both_methods
def test_jumps_infinite_slopes_and_large_times(stiff):
    k = pt.dscalar("k")
    infusion = odeint(lambda t, y: (t < 1) - k * y, 0, [1, 2], stiff=stiff)[-1]
    tank = odeint(lambda t, y: 1 - k * pt.sqrt(y), 0, [50], stiff=stiff)[0]
    late = odeint(lambda t, y: -k * y, np.float32(1), [1e9 + 1], t0=1e9, stiff=stiff)[0]
    found = tl.function([k], [infusion, tank, tl.grad(tank, k), late])(1)
    assert_close(found, [np.exp(-1) - np.exp(-2), 1, -2, np.exp(-1)], 1e-4)


def test_a_parameter_that_only_moves_a_jump_is_warned_of():
    end = pt.dscalar("end")
    with pytest.warns(UserWarning, match="on end only through jumps"):
        tl.grad(odeint(lambda t, y: (t < end) - y, 0, [2]).sum(), end)


def test_a_failed_solve_is_an_error_or_a_bad_point(mode):
    k = pt.dscalar("k")
    states = odeint(lambda t, y: 1 + k * y**2, 0, [1.0], rtol=1e-2, max_steps=200)
    f, density = tl.function([k], states, mode), tl.Density(states.sum(), [k], mode=mode)
    assert_close(f(1), [np.tan(1)], 1e-2)
    with pytest.raises(ParameterError, match=r"cannot get past t = 0\.78"):
        f(4)
    with pytest.raises(ParameterError, match=r"after 200 steps.*stiff=True"):
        f(-1e8)
    for bad in (-1e8, np.nan):
        assert density.value_and_grad([bad])[0] == -np.inf


def test_graphs_pickle_and_have_one_cache_key():
    def build(data):
        k = pt.dscalar("k")
        states = odeint(lambda t, y: -k * y * data, np.ones(3), data)
        return Graph([k], [tl.grad(states[-1].sum(), k)])

    data = np.array([0.5, 1.5, 2.5])
    graph = pickle.loads(pickle.dumps(build(data)))
    assert fingerprint(graph)[0] == fingerprint(build(data + 0.25))[0] is not None
    assert_close(graph.evaluate([np.array(0.0)])[0], -2.5 * data.sum(), 1e-6)


def decay(t, y):
    return -y


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: odeint(decay, 1, [2, 1]), ValueError, "1.0 follows 2.0"),
        (lambda: odeint(decay, 1, [-1, 1]), ValueError, "-1.0 follows 0.0"),
        (lambda: odeint(decay, 1, [np.nan]), ValueError, "nan follows"),
        (lambda: odeint(decay, 1, 1.0), ShapeError, "vector of times"),
        (lambda: odeint(decay, 1, [1], rtol=-1), ValueError, "rtol cannot be -1"),
        (lambda: odeint(decay, [1, 2], [1], atol=[1, 2, 3]), ShapeError, "atol has shape"),
        (lambda: odeint(decay, 1, [1], args=pt.dscalar("k")), TypeError, r"args=\(k,\)"),
        (lambda: odeint(decay, 1, [1], max_steps=0), ValueError, "max_steps"),
        (lambda: odeint(lambda t, y: y[0], [1, 2], [1]), ShapeError, r"shape \(\), but"),
        (lambda: odeint(lambda y, t: -y, 1, [1]), TypeError, "Swap y and t"),
        (lambda: odeint(lambda t, y: None, 1, [1]), TypeError, "returns None"),
    ],
)
def test_bad_arguments(call, error, text):
    with pytest.raises(error, match=text):
        call()
