import itertools
import pickle
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.errors import MissingInputError, UnusedInputError
from tests.support import assert_close

X = np.array([0.5, -1.0, 2.0])


def python_function(*args, **kwargs):
    """For behaviour that is decided before a linker is asked."""
    return tl.function(*args, mode="FAST_COMPILE", **kwargs)


def test_results_take_the_form_of_the_outputs():
    x = pt.dscalar("x")
    assert python_function([x], x + 1)(1) == 2
    assert python_function([x], [x + 1])(1) == [2]
    assert python_function([x], {"up": x + 1, "down": tl.Out(x - 1)})(1) == {"up": 2, "down": 0}
    assert python_function([], None)() is None


@pytest.mark.parametrize("form", [list, dict, OrderedDict])
def test_updates_all_see_the_old_values(mode, form):
    a, b, step = tl.shared(np.array([1.0]), "a"), tl.shared(np.array([2.0, 3.0])), pt.dscalar()
    fn = tl.function([step], a, updates=form([(a, b + step), (b, a)]), mode=mode)
    assert_close(fn(10), [1])
    assert_close(fn(100), [12, 13])
    assert_close(a.get_value(), [101])
    assert_close(b.get_value(), [12, 13])


def test_default_updates_apply_unless_excluded():
    count = tl.shared(np.int64(0), "count")
    count.default_update = count + 1
    for excluded, after in (False, 1), (True, 1), ([count], 1), ([], 2):
        python_function([], count * 2, no_default_updates=excluded)()
        assert count.get_value() == after
    python_function([], count, updates={count: count * 10})()
    assert count.get_value() == 20


def test_a_call_that_raises_updates_nothing(mode):
    total, values, i = tl.shared(0.0, "total"), tl.shared(X, "values"), pt.lscalar("i")
    updates = {total: total + 1, values: values[i].inc(1)}
    fn = tl.function([i], [], updates=updates, mode=mode)
    with pytest.raises(IndexError, match=r"values.*out of bounds.*test_function\.py"):
        fn(3)
    assert total.get_value() == 0
    assert_close(values.get_value(), X)
    fn(2)
    assert_close(values.get_value(), X + np.array([0, 0, 1]))


def test_results_alias_nothing(mode):
    x, kept, moved = pt.dvector("x"), tl.shared(X), tl.shared(X)
    derived, fixed = pt.exp(kept), pt.constant(X)
    outputs = [x, x, x[::-1], kept, derived, derived, moved, fixed]
    fn = tl.function([x], outputs, updates={moved: x}, mode=mode)
    argument = X.copy()
    first = fn(argument)
    stored = [variable.get_value(borrow=True) for variable in (kept, moved)]
    for a, b in itertools.combinations([argument, *stored, *first, *fn(argument)], 2):
        assert not np.shares_memory(a, b)
    for result in first:
        result[:] = 0
    assert_close(fn(argument), [X, X, X[::-1], X, np.exp(X), np.exp(X), X, X])


def test_work_on_shared_data_follows_every_change(mode):
    x, data = pt.dscalar("x"), tl.shared(X, "data")
    fn = tl.function([x], x * pt.exp(data).sum(), mode=mode)
    assert_close(fn(1), np.exp(X).sum())
    data.set_value(np.zeros(5))
    assert_close(fn(1), 5)
    borrowed = data.get_value(borrow=True)
    for value in 1.0, 2.0:
        borrowed[:] = value
        assert_close(fn(1), 5 * np.exp(value))


def test_givens_replace_one_of_two_equal_expressions(mode):
    x, data, i = pt.dvector("x"), tl.shared(np.arange(6.0)), pt.lscalar("i")
    a, b = pt.exp(x), pt.exp(x)
    givens = {a: data[3 * i : 3 * i + 3]}
    assert_close(tl.function([x, i], a * b, givens=givens, mode=mode)(X, 1), [3, 4, 5] * np.exp(X))


def test_an_intermediate_variable_may_be_an_input():
    hidden = pt.exp(pt.dscalar("x"))
    assert python_function([hidden], hidden + 1)(2) == 3


def test_keywords_defaults_and_updated_defaults():
    x, y, total = pt.dscalar("x"), pt.dscalar("y"), pt.dscalar("total")
    inputs = [x, tl.In(y, name="scale", value=2), tl.In(total, value=0, update=total + x)]
    fn = python_function(inputs, x * y + total)
    assert [fn(1), fn(scale=5, x=1), fn(1, 3)] == [2, 6, 5]
    for args, kwargs, message in [
        ((), {}, "needs a value for its input x"),
        ((1, 2, 3, 4), {}, "takes 3 arguments"),
        ((1,), {"x": 1}, "'x' must name one input"),
        ((1,), {"z": 1}, "'z' must name one input"),
    ]:
        with pytest.raises(TypeError, match=message):
            fn(*args, **kwargs)


def test_arguments_are_converted_only_without_loss():
    x, i = pt.fvector("x"), pt.ivector("i")
    fn = python_function([x, i], x[i])
    assert fn([0.5, 1], [1]).dtype == "float32"
    for arguments, name in ((X, [0]), "x"), (([1.0], [0.5]), "i"), (([[1.0]], [0]), "x"):
        with pytest.raises(TypeError, match=f"input {name}"):
            fn(*arguments)
    assert_close(python_function([x], x, allow_input_downcast=True)(X), X)
    with pytest.raises(TypeError, match="expected an array"):
        python_function([tl.In(x, strict=True)], x)([1.0])


def test_any_memory_layout_is_read_rightly(mode):
    x = pt.dmatrix("x")
    fn = tl.function([x], x.cumsum(axis=1), mode=mode, trust_input=True)
    base = np.arange(12.0).reshape(3, 4)
    for view in base.T, base[::-1, ::2], np.broadcast_to(X, (2, 3)), base.astype(">f8"):
        assert_close(fn(view), view.cumsum(axis=1))


def test_bad_definitions_are_explained():
    x, y, state = pt.dscalar("x"), pt.dscalar("y"), tl.shared(np.int64(0), "state")
    for error, message, inputs, options in [
        (MissingInputError, "value for x", [], {}),
        (UnusedInputError, r"inputs \[y\]", [x, y], {}),
        (UnusedInputError, "twice", [x, x], {}),
        (TypeError, "must be a list", x, {}),
        (TypeError, "state has a value", [x, state], {}),
        (TypeError, "y is not one", [x], {"updates": {y: x}}),
        (TypeError, "state, of dtype int64", [x], {"updates": {state: x}}),
        (ValueError, "both inputs and replaced", [x], {"givens": {x: 1.0}}),
    ]:
        with pytest.raises(error, match=message):
            python_function(inputs, -x, **options)
    with pytest.warns(UserWarning, match="No output uses"):
        assert python_function([x, y], -x, on_unused_input="warn")(1, 2) == -1
    with pytest.raises(ValueError, match="no mode 'GPU'"):
        tl.function([x], x, mode="GPU")


def test_copies_and_pickles(mode):
    x, total, other = pt.dscalar("x"), tl.shared(1.0, "total"), tl.shared(100.0)
    fn = tl.function([x], total * 2, updates={total: total + x}, mode=mode)
    swapped, frozen = fn.copy(swap={total: other}), fn.copy(delete_updates=True)
    restored = pickle.loads(pickle.dumps(fn))
    assert [swapped(1), swapped(1), restored(5), restored(5)] == [200, 202, 2, 12]
    assert [frozen(7), frozen(7), total.get_value()] == [2, 2, 1]
    total.set_value(4.0)
    assert frozen(7) == 8


def test_a_deep_graph_compiles_and_pickles():
    y = x = pt.dscalar("x")
    for _ in range(1500):
        y = pt.sin(y)
    fn = python_function([x], y)
    assert pickle.loads(pickle.dumps(fn))(1.0) == fn(1.0) < 0.05


def test_threads_may_share_a_function(mode):
    x = pt.dvector("x")
    fn = tl.function([x], pt.exp(x).cumsum()[::-1] * x, mode=mode)
    arguments = [np.linspace(0, k, 3000 + k % 2) for k in range(24)]
    with ThreadPoolExecutor(4) as pool:
        for value, result in zip(arguments, pool.map(fn, arguments), strict=True):
            assert_close(result, np.exp(value).cumsum()[::-1] * value)


def test_eval_takes_variables_or_names(mode):
    x, y = pt.dvector("x"), pt.dscalar("y")
    z = x * y
    assert_close(z.eval({x: X, "y": 2}, mode=mode), 2 * X)
    assert_close(z.eval({x: X, "y": 3}, mode=mode), 3 * X)
    with pytest.raises(ValueError, match="0 variables are named 'w'"):
        z.eval({"w": 1})


def test_config_sets_defaults_inside_a_block():
    with tl.config.change_flags(floatX="float32", mode="FAST_COMPILE"):
        x = pt.vector("x")
        fn = tl.function([x], x * 0.1)
    assert (fn([1.0]).dtype, fn.mode.name) == ("float32", "FAST_COMPILE")
    assert pt.vector().dtype == "float64"
    with pytest.raises(ValueError, match="float16"):
        tl.config.floatX = "float16"
    with pytest.raises(AttributeError, match="floatx"):
        tl.config.floatx = "float32"


@pytest.mark.parametrize("mode", ["NUMBA"])
def test_jit_fn_is_callable_from_numba(mode):
    import numba

    x, k = pt.dvector("x"), pt.lscalar("k")
    bare = tl.function([x, k], [pt.exp(x) * k, x[k]], mode=mode).jit_fn

    @numba.njit
    def caller(x, k):
        scaled, picked = bare(x, k)
        return scaled + picked

    assert_close(caller(X, 2), 2 * np.exp(X) + X[2])
    assert_close(caller(X[::-1], 2), 2 * np.exp(X[::-1]) + X[0])
    with pytest.raises(IndexError):
        caller(X, 3)


@pytest.mark.parametrize("mode", ["JAX"])
def test_jit_fn_is_traceable_by_jax(mode):
    import jax

    x = pt.dvector("x")
    bare = tl.function([x], pt.sin(x).sum(), mode=mode).jit_fn
    with jax.enable_x64(True):
        slopes = jax.jit(jax.vmap(jax.grad(lambda row: bare(row)[0])))(np.stack([X, 2 * X]))
    assert_close(slopes, np.cos([X, 2 * X]))
