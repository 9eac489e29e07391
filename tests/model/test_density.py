import ctypes
import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.distributions import transforms
from tensorlib.errors import MissingInputError, ShapeError
from tests.support import assert_close, central_differences

POINT = np.array([0.3, -0.2, 0.9, -0.4])
FIRST = {"shop_of": [0, 2, 1, 2], "price": [0.5, -1.0, 2.0, 0.0], "y": [1, 0, -2, 3]}
SECOND = {"shop_of": [1, 0], "price": [3.0, 1.0], "y": [0.5, -0.5]}


def pointwise(x, shop_of, price, y):
    return stats.norm.logpdf(y, x[..., shop_of] - price, np.exp(x[..., 3:]))


def reference(x, data=FIRST):
    prior = stats.norm.logpdf(x[:3], 0, 2).sum() + stats.halfnorm.logpdf(np.exp(x[3])) + x[3]
    return prior + pointwise(x, **data).sum()


def assert_is_reference(logp, gradient, data=FIRST):
    assert_close(logp, reference(POINT, data))
    assert_close(gradient, central_differences(reference, (POINT, data), 0), rtol=1e-6)


def call(c, x):
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, *[ctypes.c_void_p] * 4)
    logp, gradient = np.empty(()), np.empty(len(x))
    pointers = (array.ctypes.data for array in (x, gradient, logp))
    return signature(c.address)(len(x), *pointers, c.user_data), logp, gradient


def test_new_data_and_lengths_need_no_compiling(mode, grouped, monkeypatch):
    density = grouped.compile(mode)
    assert (density.ndim, density.mode) == (4, mode)
    assert_is_reference(*density.value_and_grad(POINT))
    density.constrain(POINT)
    monkeypatch.setattr(tl.Mode, "link", lambda *_: pytest.fail("It compiled again."))
    grouped.set_data(SECOND, coords={"week": [5, 6]})
    assert_is_reference(*density.value_and_grad(POINT), SECOND)
    assert_close(density.constrain(POINT)["mu"], [-3.2, -0.7])
    assert list(density.coords["week"]) == [5, 6]
    assert_close(density.observed_data["y"], SECOND["y"])
    assert list(density.constant_data) == ["shop_of", "price"]


def test_the_c_function_keeps_its_data(mode, grouped):
    with grouped.compile(mode).c_callable() as c:
        grouped.set_data(SECOND, coords={"week": [5, 6]})
        status, *results = call(c, POINT)
        assert status == 0
        assert_is_reference(*results)
        assert call(c, POINT * np.nan)[0] > 0


@pytest.mark.parametrize("mode", ["JAX"])
def test_jax_transforms_the_density(mode, grouped):
    import jax

    with jax.enable_x64(True):
        both = jax.jit(jax.vmap(jax.value_and_grad(grouped.compile(mode).jax_logp)))
        logps, gradients = both(np.stack([0 * POINT, POINT]))
    assert_is_reference(np.asarray(logps)[1], np.asarray(gradients)[1])
    with pytest.raises(ValueError, match="JAX mode"):
        _ = grouped.compile("FAST_COMPILE").jax_logp


def test_recording_many_points_at_once(mode, grouped):
    density, points = grouped.compile(mode), np.random.default_rng(0).normal(size=(2, 5, 4))
    values = density.constrain(points)
    assert list(values) == ["level", "sigma", "mu"]
    assert_close(values["sigma"], np.exp(points[..., 3]))
    assert_close(values["mu"], points[..., FIRST["shop_of"]] - FIRST["price"])
    assert_close(density.log_likelihood(points)["y"], pointwise(points, **FIRST))
    assert density.constrain(points[0, :0])["level"].shape == (0, 3)
    assert list(density.constrain(POINT, ["sigma"])) == ["sigma"]
    with pytest.raises(ValueError, match="no parameter or tracked value 'y'"):
        density.constrain(POINT, ["y"])


def test_transforms_may_change_shapes_and_depend_on_parameters(mode):
    m = tl.Model()
    top = m.param("top", dist.Uniform(1, 3))
    m.param("inside", dist.Uniform(0, top), shape=2)
    m.param("shares", dist.Dirichlet(np.ones(3)), shape=(2, 3))
    m.param("cuts", dist.Normal(0, 1), shape=2, transform=transforms.ordered)
    density = m.compile(mode)
    x = np.random.default_rng(1).normal(size=9)
    values = density.constrain(x)
    assert_close(values["inside"], values["top"] / (1 + np.exp(-x[1:3])))
    assert_close(values["shares"].sum(axis=1), [1, 1])
    assert_close(density.unconstrain(values), x)
    assert np.isfinite(density.value_and_grad(density.initial_point())[0])
    assert_close(density.constrain(density.initial_point({"top": 2.5}))["inside"], [1.25, 1.25])


def test_bad_points_are_refused(grouped):
    density = grouped.compile("FAST_COMPILE")
    for error, message, action in [
        (ShapeError, r"shape \(4,\), but got \(3,\)", lambda: density.value_and_grad(POINT[:3])),
        (ValueError, "'sigma'.*-1.0 is not", lambda: density.initial_point({"sigma": -1})),
        (ShapeError, "'level'.*does not fit", lambda: density.initial_point({"level": [1, 2]})),
        (ValueError, "no parameter 'mu'", lambda: density.initial_point({"mu": 0})),
        (ValueError, r"values for \['level'\]", lambda: density.unconstrain({"sigma": 1})),
    ]:
        with pytest.raises(error, match=message):
            action()


def test_an_invalid_parameter_is_impossible_and_other_faults_raise(mode):
    m = tl.Model()
    scale, shift = m.param("scale", dist.Normal(0, 1)), m.data("shift", [0.0, 1.0])
    m.observe("y", dist.Normal(shift, scale), [0.0, 1.0])
    density = m.compile(mode)
    logp, gradient = density.value_and_grad([-1.0])
    assert logp == -np.inf and gradient.shape == (1,)
    m.set_data({"shift": [0.0, 1.0, 2.0]})
    with pytest.raises(ShapeError, match=r"y with shape \(2,\).*shift with shape \(3,\)"):
        density.value_and_grad([1.0])


def test_pickles_keep_a_model_and_its_density_together(mode, grouped):
    model, density = pickle.loads(pickle.dumps((grouped, grouped.compile(mode))))
    assert_is_reference(*density.value_and_grad(POINT))
    model.set_data(SECOND, coords={"week": [5, 6]})
    assert_is_reference(*density.value_and_grad(POINT), SECOND)
    assert len(grouped.coords["week"]) == 4


def test_work_grows_with_the_data(grouped):
    density = grouped.compile("FAST_COMPILE")
    few, zeros = density.work, np.zeros(4000)
    grouped.set_data(dict.fromkeys(FIRST, zeros), coords={"week": range(4000)})
    assert 100 * few < density.work < 1000 * few


def test_a_density_does_not_see_later_declarations(grouped):
    density = grouped.compile("FAST_COMPILE")
    grouped.param("late", dist.Normal(0, 1))
    assert "late" not in density.constrain(POINT)


def test_another_librarys_graph(mode):
    a, b, centre = pt.tensor("a", shape=(2, 1)), pt.fscalar(), tl.shared(1.0)
    density = tl.Density(-((a - centre) ** 2).sum() - b**2, [b, a], mode=mode)
    centre.set_value(2.0)
    logp, gradient = density.value_and_grad([0.5, 1.0, 4.0])
    assert_close([logp, *gradient], [-5.25, -1, 2, -4])
    values = density.constrain([0.5, 1.0, 4.0])
    assert (values["x0"], values["a"].tolist()) == (0.5, [[1], [4]])
    assert_close(density.initial_point({"a": 3}), [0, 3, 3])


def test_a_graph_that_is_no_density():
    x, y, open_ended = pt.dscalar("x"), pt.dscalar("y"), pt.dvector("v")
    for error, message, logp, variables in [
        (ShapeError, "static lengths", open_ended.sum(), [open_ended]),
        (ShapeError, "sum it", x * np.ones(2), [x]),
        (MissingInputError, r"\[y\]", x * y, [x]),
        (ValueError, "called 'x'", x, [x, pt.dscalar("x")]),
        (TypeError, "'k' is discrete", x, [x, pt.lscalar("k")]),
        (ValueError, "no parameters", 0.0, []),
    ]:
        with pytest.raises(error, match=message):
            tl.Density(logp, variables, "FAST_COMPILE")


RECIPE = """
import numpy as np, tensorlib as tl
from tensorlib import distributions as dist

def digest(scale=1.0, y=2.0, family=dist.Normal, wall=50.0, name="mu", labels="ab"):
    m = tl.Model(coords={"row": list(labels)})
    mu = m.param(name, family(0, scale))
    m.potential("wall", tl.tensor.switch(mu > wall, -np.inf, 0))
    m.observe("y", dist.Normal(mu, 1), [1.0, y], dims="row")
    return m.compile("FAST_COMPILE").digest()
"""


def test_a_digest_tells_models_and_data_apart_but_not_processes():
    exec(RECIPE, scope := {})
    changes = {"scale": 1.5, "y": 2 + 1e-12, "family": dist.Laplace, "wall": 60.0}
    changes |= {"name": "nu", "labels": "ba"}
    digests = {scope["digest"](**{key: value}) for key, value in changes.items()}
    assert len(digests | {scope["digest"]()}) == len(changes) + 1
    other = subprocess.check_output([sys.executable, "-c", RECIPE + "print(digest())"], text=True)
    assert other.strip() == scope["digest"]()


def test_work_follows_the_steps_of_a_loop_and_the_lengths_of_the_data(mode):
    m = tl.Model()
    rate, shocks = m.param("rate", dist.Normal()), m.data("shocks", np.ones(100))
    states = tl.scan(lambda e, x: pt.tanh(rate * x) + e, shocks, rate, return_updates=False)
    m.potential("end", states[-1])
    density = m.compile(mode)
    short = density.work
    m.set_data({"shocks": np.ones(100_000)})
    assert 900 < density.work / short <= 1000


def test_work_leaves_out_what_is_done_once_for_the_data():
    def work(prepare):
        m = tl.Model()
        x = prepare(m.data("x", np.ones(1000)))
        m.observe("y", dist.Normal(m.param("b", dist.Normal()) * x, 1), np.ones(1000))
        return m.compile().work

    assert work(lambda x: pt.gammaln(pt.exp(x))) == work(lambda x: x)
