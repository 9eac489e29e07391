"""Named tensors wherever users pass variables: functions, gradients, replacements and models."""

import pickle
import re

import numpy as np
import pytest
import xarray as xr
from scipy import special, stats

import tensorlib as tl
import tensorlib.tensor as pt
import tensorlib.xtensor as ptx
from tensorlib import distributions as dist
from tensorlib.errors import ShapeError
from tensorlib.graph import clone, explicit_graph_inputs, graph_replace, vectorize_graph
from tensorlib.xtensor import vectorization
from tensorlib.xtensor.type import XTensorSharedVariable, XTensorType, xtensor_shared
from tests.support import assert_close

QUICK = {"mode": "FAST_COMPILE"}

# Square, so that only the names can tell the axes apart.
A = xr.DataArray(np.arange(9.0).reshape(3, 3), dims=("a", "b"))
V = xr.DataArray([1.0, -2.0, 4.0], dims="a")
x, v = ptx.xtensor("x", dims=("a", "b")), ptx.xtensor("v", dims="a")


def test_functions_align_arguments_givens_and_updates_by_name(mode):
    total, other = xtensor_shared(A, name="total"), ptx.xtensor("other", dims=("b", "a"))
    outputs = {"product": v * other, "total": tl.Out(total)}
    fn = tl.function([x, tl.In(v, value=V)], outputs, mode, {total: x.T + total}, {other: 2 * x})
    assert_close(fn(A.T)["product"], V * 2 * A)
    assert_close(fn(x=A.values, v=V.values)["total"], 2 * A)
    assert isinstance(total, XTensorSharedVariable)
    total.set_value(A.T)
    assert_close(total.get_value(), A)
    assert_close(pickle.loads(pickle.dumps(fn))(A.T)["product"], V * 2 * A)


def test_shared_of_a_data_array_goes_by_position_although_xtensor_is_imported():
    plain = tl.shared(A)
    assert_close((plain - plain.T).eval(**QUICK), A.values - A.values.T)


def test_eval_and_graph_tools_know_the_dims():
    y = x.where(v > 0)
    assert y.type == XTensorType("float64", dims=("a", "b"))
    assert set(explicit_graph_inputs(y)) == {x, v}
    assert_close(y.eval({"x": A.T, v: V}, **QUICK), A.where(V > 0))
    assert_close(graph_replace(y, {x: ptx.as_xtensor(A.T), v: V}).eval(**QUICK), A.where(V > 0))
    for inputs, (copy,) in clone([x, v], [y]), pickle.loads(pickle.dumps(([x, v], [y]))):
        assert copy.dims == y.dims and x not in inputs
        assert_close(tl.function(inputs, copy, **QUICK)(A.T, V), A.where(V > 0))
    assert "switch" in tl.dprint(y, file="str")


def test_a_repeated_index_gets_every_increment_even_after_pickling():
    part = pickle.loads(pickle.dumps(ptx.as_xtensor(V)[[0, 0, 2]]))
    assert_close(part.inc([1.0, 2.0, 3.0]).eval(**QUICK), [4, -2, 7])


def test_a_complex_tensor_has_its_parts():
    z = ptx.as_xtensor([1 + 2j, 3 - 4j], dims="a")
    assert (z.real * z.conj().imag).eval().tolist() == [-2, 12]


def test_numbers_and_scalars_meet_named_tensors_from_either_side():
    s, single = pt.dscalar("s"), ptx.xtensor(dims="a", dtype="float32")
    y = s * v + np.float64(2) * v - np.maximum(v, s) + (s < v) + v.sizes["a"]
    assert_close(y.eval({s: 3, v: V}, **QUICK), 5 * V - np.maximum(V, 3) + (V > 3) + 3)
    assert (2.0 * single).dtype == ptx.concat([1, single], "a").dtype == "float32"


def test_gradients_have_the_dims_of_their_variables(mode):
    plain = pt.dvector("plain")
    w = ptx.as_xtensor(plain, "b")
    renamed = v.rename(a="b")
    cost = (x.T**2 * v * w).sum() + plain.sum() + (renamed**2).sum()
    dx, dw, dplain, drenamed = tl.grad(cost, [x, w, plain, renamed])
    assert (dx.dims, dw.dims, drenamed.dims) == (x.dims, ("b",), ("b",))
    mixed = tl.grad(tl.grad(cost, v).sum(), w)
    pulled, pushed = tl.pullback(v * x, x, x.T), tl.pushforward(v * x, x, x.T)
    stopped = tl.grad((tl.gradient.disconnected_grad(v) * v).sum(), v)
    outputs = [dx, dw, dplain, drenamed, mixed, pulled, pushed, stopped]
    W = V.rename(a="b") + 1
    slope = (A**2 * V).sum("a")
    expected = [2 * A * V * W, slope, slope + 1, 2 * V, (A**2).sum("a"), V * A, V * A, V]
    found = tl.function([x, v, plain], outputs, mode)(A, V, W.values)
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs)


def test_formulas_are_stabilised_whatever_the_order_of_their_dims():
    y = ptx.math.log(1 + ptx.math.exp(v * x.T))
    found = tl.function([x, v], [y, tl.grad(y.sum(), x)], **QUICK)(1000 * A, V)
    assert_close(found, [np.logaddexp(0, 1000 * V * A), V * special.expit(1000 * V * A)])


def test_vectorize_graph_adds_dims_by_name(mode):
    rng, plain = np.random.default_rng(0), pt.dvector("plain")
    X = xr.DataArray(rng.normal(size=(3, 2, 3)), dims=("b", "c", "a"))
    U = xr.DataArray(rng.normal(size=(3, 4)), dims=("a", "d"))
    xs, vs = ptx.xtensor(dims=X.dims), ptx.xtensor(dims=U.dims)
    outputs = [(x * v).sum("a"), x.T, v.values, ptx.ones_like(x)]
    batched = vectorize_graph(outputs, {x: xs, v: vs})
    assert [batched[at].dims for at in (0, 1, 3)] == [
        ("c", "d", "b"),
        ("c", "b", "a"),
        ("c", "a", "b"),
    ]
    replace = {x: xs, plain: U.T.values}
    mixed = vectorization.vectorize_graph(
        x + ptx.as_xtensor(plain, "a"), replace, new_tensor_dims=["d"]
    )
    expected = [
        (X * U).sum("a").transpose("c", "d", "b"),
        X.transpose("c", "b", "a"),
        U.T,
        np.ones((2, 3, 3)),
        (X + U).transpose(*mixed.dims),
    ]
    for ours, theirs in zip(
        tl.function([xs, vs], [*batched, mixed], mode)(X, U), expected, strict=True
    ):
        assert_close(ours, theirs)


def test_a_length_of_one_does_not_broadcast(mode):
    one, at = ptx.xtensor("one", dims="a", shape=(1,)), ptx.xtensor("at", dims="n", dtype="int64")
    other = ptx.xtensor("other", dims="n", dtype="int64")
    for inputs, output, good, bad in [
        ([one, v], one * v, [[2.0], [3.0]], [[2.0], V]),
        ([x, v], x.isel(b=0).set(v), [A, V], [A, [1.0]]),
        ([x, at, other], x[at, other], [A, [0], [1]], [A, [0], [1, 2]]),
    ]:
        fn = tl.function(inputs, output, mode)
        fn(*good)
        with pytest.raises(ShapeError):
            fn(*bad)


def test_draws_broadcast_by_name(mode):
    rng, cov = ptx.random.shared_rng(seed=3), np.array([[2.0, 0.5], [0.5, 1.0]])
    after, a = rng.normal(v, abs(x.T) + 1, extra_dims={"draw": 2})
    after, b = after.gamma(2.0, abs(v))
    after, c = after.multivariate_normal(
        x.isel(a=slice(2)), ptx.as_xtensor(cov, ("a2", "a")), core_dims=("a2", "a")
    )
    after, d = after.categorical(ptx.as_xtensor(np.eye(3)[[2, 0]].T, ("k", "n")), core_dims="k")
    assert [y.dims for y in (a, b, c, d)] == [("draw", "a", "b"), ("a",), ("b", "a"), ("n",)]
    draw = tl.function([x, v], [a, b, c, d], mode, {rng: after})
    found, numpy = draw(A, V), np.random.default_rng(3)
    assert found[3].tolist() == [2, 0] and (draw(A, V)[0] != found[0]).all()
    expected = [
        numpy.normal(V.values[:, None], A + 1, (2, 3, 3)),
        numpy.gamma(2, abs(V)),
        A.values[:2].T + numpy.standard_normal((3, 2)) @ np.linalg.cholesky(cov).T,
    ]
    for ours, theirs in zip(found, expected, strict=False):
        assert ours.shape == theirs.shape
        if mode != "JAX":
            assert_close(ours, theirs)


def test_every_distribution_is_its_positional_twin():
    others = {"as_xrv", "gamma", "multivariate_normal"}
    given = {"triangular": (0, 0.5, 1), "hypergeometric": (5, 4, 3), "integers": (1, 9)}
    given |= dict.fromkeys(["binomial", "nbinom", "negative_binomial"], (5, 0.4))
    shares = np.array([0.2, 0.8])
    given |= {"betabinom": (5, 1, 2), "multinomial": (5, shares), "uniform": (1, 2)}
    given |= dict.fromkeys(["categorical", "dirichlet"], (shares,))
    pairs = []
    for name in set(ptx.random.basic.__all__) - others:
        twin, rng = getattr(tl.random, name), ptx.random.shared_rng(seed=1)
        plain = given.get(name) or [0.5] * len(twin.ndims_params)
        parameters = [ptx.as_xtensor(p, "k") if p is shares else p for p in plain]
        core = "k" if plain and plain[-1] is shares else None
        pairs += getattr(rng, name)(*parameters, core_dims=core, extra_dims={"n": 3})[1:]
        pairs.append(twin(*plain, size=3, rng=rng))
    found = tl.function([], pairs, **QUICK)()
    for ours, theirs in zip(found[::2], found[1::2], strict=True):
        assert_close(ours, theirs)


def media_model(named):
    rng = np.random.default_rng(0)
    m = tl.Model({"date": range(40), "geo": range(3), "channel": range(4)})
    spend = m.data("spend", rng.uniform(size=(40, 3, 4)), dims=("date", "geo", "channel"))
    alpha = m.param("alpha", dist.Beta(1, 3), dims="channel")
    lam = m.param("lam", dist.Gamma(3, 1), dims="channel")
    beta = m.param("beta", dist.HalfNormal(1), dims=("geo", "channel"))
    level = m.param("level", dist.Normal(0, m.param("spread", dist.HalfNormal(1))), dims="geo")
    sigma = m.param("sigma", dist.HalfNormal(1))
    if named:
        spend, alpha, lam, beta, level = map(m.named, ["spend", "alpha", "lam", "beta", "level"])
        weights = alpha ** ptx.as_xtensor(pt.arange(6.0), "lag")
        weights = weights / weights.sum("lag")
        carried = ptx.signal.convolve1d(spend, weights, dims=("date", "lag"))
        effect = beta * ptx.math.tanh(lam * carried.isel(date=slice(-5)))
        mean = (level + effect.sum("channel")).transpose("date", "geo").values
    else:
        weights = alpha[:, None] ** pt.arange(6.0)
        weights = weights / weights.sum(-1, keepdims=True)
        carried = tl.signal.convolve1d(spend.transpose(1, 2, 0), weights)[..., :-5]
        effect = beta[..., None] * pt.tanh(lam[:, None] * carried)
        mean = (level[:, None] + effect.sum(1)).T
    m.observe("y", dist.Normal(mean, sigma), rng.normal(size=(40, 3)), dims=("date", "geo"))
    return m


def test_a_media_model_compiles_to_the_same_loops_as_its_positional_twin():
    named, twin = media_model(named=True), media_model(named=False)
    ours, theirs = named.compile("NUMBA"), twin.compile("NUMBA")
    assert ours.source == theirs.source
    assert str(tl.sampling.plan(named)) == str(tl.sampling.plan(twin))


def small_model():
    m = tl.Model({"a": range(3), "b": range(3)})
    m.param("w", dist.Normal(0, 1), dims="a")
    m.data("table", A.T)
    return m, m.named("w"), m.named("table")


def test_a_model_aligns_what_it_observes_and_tracks():
    m, w, table = small_model()
    assert (w.dims, table.dims) == (("a",), ("b", "a"))
    mean = m.track("mean", table * w, dims=("a", "b"))
    m.track("own", table * w)
    m.observe("y", dist.Normal(mean.values, 2), table, dims=("a", "b"))
    m.potential("penalty", -(w**2))
    density = pickle.loads(pickle.dumps(m)).compile(**QUICK)
    expected = stats.norm.logpdf(V).sum() + stats.norm(A * V, 2).logpdf(A).sum() - (V**2).sum()
    assert_close(density.value_and_grad(V.values)[0], expected)
    found = density.constrain(V.values)
    assert_close([found["mean"], found["own"]], [A * V, (A * V).T])
    assert m.named("own").dims == ("b", "a")


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda m, w, table: dist.Normal(w, 1), "mu must be .* dims \\('a',\\) it cannot align"),
        (lambda m, w, table: dist.logp(dist.Normal(0, 1), w), "w has the named dims"),
        (lambda m, w, table: m.track("t", w, dims="b"), "In 't': w has the dims"),
        (lambda m, w, table: m.observe("y", dist.Normal(w.values, 1), A), "do not line up"),
        (lambda m, w, table: m.param("p", dist.Normal(table.values, 1), dims=A.dims), "line up"),
        (lambda m, w, table: [m.param("p", dist.Normal(0, 1), 2), m.named("p")], "a dim for each"),
    ],
)
def test_a_model_never_takes_named_axes_by_position(declare, words):
    with pytest.raises((TypeError, ValueError), match=words):
        declare(*small_model())


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: pt.exp(x), TypeError, "x has the named dims ('a', 'b')"),
        (lambda: pt.dvector("p") + v, TypeError, "axes of p have no names"),
        (lambda: np.ones(3) * v, TypeError, "as_xtensor(x, dims=...)"),
        (lambda: ptx.as_xtensor(A, ("b", "a")), ValueError, "use transpose or rename"),
        (lambda: ptx.xtensor(dims=("a", "a")), ValueError, "must be unique"),
        (lambda: ptx.xtensor(dims="a", shape=(2, 3)), ShapeError, "do not fit"),
        (lambda: ptx.as_xtensor(V)[:1] + A, ShapeError, "'a' has length 1"),
        (lambda: x.sum("c"), ValueError, "['c'] do not exist in x"),
        (lambda: x.rename(a="b"), ValueError, "must be unique"),
        (lambda: x.transpose("b"), ValueError, "must name each dim"),
        (lambda: x.dot(v, "c"), ValueError, "in neither x nor v"),
        (lambda: x[0, 0, 0], IndexError, "too few"),
        (lambda: x[None], TypeError, "expand_dims"),
        (lambda: x[np.eye(2, dtype=int)], IndexError, "needs dims"),
        (lambda: x[:, v > 0], IndexError, "needs just that dim"),
        (lambda: x[("n", [0, 1]), ("n", [0])], IndexError, "do not fit together"),
        (lambda: x[0].set(v), ValueError, "only ('b',)"),
        (lambda: x.set(1), ValueError, "result of indexing"),
        (lambda: ptx.signal.convolve1d(x, v, dims=("b", "a")), ValueError, "core dims ['a']"),
        (lambda: ptx.random.dirichlet(x), ValueError, "needs 1 core_dims"),
        (lambda: ptx.random.normal(v, extra_dims={"a": 2}), ValueError, "must be unique"),
        (lambda: v.eval({v: A}, **QUICK), TypeError, "dims ('a', 'b') does not fit"),
        (lambda: graph_replace(v + 1, {v: v.rename(a="b")}), TypeError, "does not fit"),
        (lambda: vectorize_graph(v + 1, {v: pt.dmatrix()}), ValueError, "new_tensor_dims"),
        (lambda: vectorize_graph((x * v).sum(), {v: x}), ValueError, "['b'] are in the graph"),
        (lambda: v.clone().sel(a="tv"), NotImplementedError, "v has no coords"),
        (lambda: bool(v), TypeError, "no truth value"),
    ],
)
def test_bad_arguments(build, error, words):
    with pytest.raises(error, match=re.escape(words)):
        build()
