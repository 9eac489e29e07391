"""`from_pytensor`, op by op, against PyTensor's Python implementations."""

import numpy as np
import pytensor
import pytensor.sparse as ps
import pytensor.tensor as pt
import pytensor.xtensor as px
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Op
from pytensor.ifelse import ifelse
from pytensor.raise_op import Assert
from pytensor.scan.utils import until
from pytensor.tensor.signal import convolve1d, convolve2d
from scipy import sparse, stats

import tensorlib as tl
from tensorlib.bridge import from_pytensor
from tensorlib.errors import NullTypeGradError, ShapeError
from tests.support import assert_close, central_differences

pytestmark = pytest.mark.filterwarnings("error:tensorlib has no translation")

v, m, t, at = pt.dvector("v"), pt.dmatrix("m"), pt.dtensor3("t"), pt.ivector("at")
_rng = np.random.default_rng(0)
VALUES = {
    v: np.array([0.3, 0.8, 0.1]),
    m: _rng.normal(size=(3, 3)),
    t: _rng.normal(size=(2, 3, 3)),
    at: np.array([2, 0, 2, -2], "int32"),
}
la = pt.linalg


def scan(*args, **kwargs):
    return pytensor.scan(*args, **kwargs, return_updates=False)


def elementwise():
    unary = """arccos arcsin arcsinh arctan arctanh cos cosh erf erfc erfcinv erfcx erfinv exp exp2
        expm1 gamma gammaln i0 i1 j0 j1 log log10 log1p log2 neg psi reciprocal sigmoid sign sin
        sinh softplus sqr sqrt tan tanh tri_gamma abs ceil floor trunc round isnan isinf"""
    binary = """arctan2 gammainc gammaincc gammaincinv gammainccinv jv ive kve maximum minimum mod
        int_div owens_t pow sub true_div lt le gt ge eq neq logaddexp"""
    return [
        *(getattr(pt, name)(v) for name in unary.split()),
        *(getattr(pt, name)(v + 1, v[::-1] / 2) for name in binary.split()),
        *(pt.arccosh(v + 1), pt.log1mexp(-v), pt.polygamma(2, v), pt.betainc(v, 2, v / 2)),
        *(pt.betaincinv(v, 2, v), pt.hyp2f1(v, 2, 3, v), pt.clip(m, -0.2, v), pt.add(m, v, 1)),
        *(
            pt.special.xlogy(v, v),
            pt.special.xlog1py(v, v),
            pt.switch(at, 1.5, at),
            pt.second(m, v),
        ),
        *(
            at // 2,
            at % 3,
            at & 1,
            at | 4,
            at ^ 1,
            ~at,
            at / 4,
            pt.exp(at),
            ~(v > 0.2),
        ),
        *(m.astype("int8"), m.astype("float32"), (v > 0.2) + (v > 0.5), pt.zeros_like(m)),
    ]


def shapes_and_indices():
    return [
        *(
            t.shape,
            t.T,
            m[None, :, None],
            t.reshape((-1, 2)),
            t.ravel(),
            pt.specify_shape(m, (3, None)),
        ),
        *(
            pt.join_dims(t, 1, 2),
            pt.split_dims(t.ravel(), (2, 9)),
            pt.concatenate([v, at]),
            pt.stack([m, m], 1),
        ),
        *(
            *pt.split(m, [1, 2], axis=1),
            pt.repeat(v, [1, 0, 2]),
            pt.repeat(m, 2, 0),
            pt.tile(v, (2, 2)),
        ),
        *(
            pt.alloc(v, 2, 3),
            pt.arange(1, v.shape[0] * 2, 2),
            pt.eye(v.shape[0], 4, 1),
            pt.tril(m),
            pt.diag(v),
        ),
        *(
            pt.diagonal(t, 1, 1, 2),
            pt.fill_diagonal(m, 2.0),
            pt.fill_diagonal_offset(m, v[0], 1),
            pt.roll(v, 1),
        ),
        *(
            t[1, ::-1, 1:],
            v[at[0]],
            v[: at[0]],
            m[at],
            t[:, at, at],
            t[at % 2, :, at],
            m[m > 0],
            t[:, v > 0.2],
        ),
        *(
            m[1:, 0].set(v[:2]),
            m[at].inc(v),
            m[m > 0].set(0),
            pt.inc_subtensor(v[at], 1, ignore_duplicates=True),
        ),
        *(
            *pt.nonzero(m > 0),
            pt.choose(at % 3, m[:, at]),
            *pt.unravel_index(at % 6, (2, 3)),
            pt.bartlett(5),
        ),
        *(
            pt.ravel_multi_index((at % 2, at % 3), (2, 3)),
            pt.sort(m, 0),
            pt.argsort(m),
            pt.searchsorted(pt.sort(v), m),
        ),
        *(
            *pt.unique(at, True, True, True),
            pt.permute_row_elements(m, pt.argsort(v)),
            pt.inverse_permutation(pt.argsort(v)),
        ),
        *(
            pt.pad(m, 2, "reflect"),
            pt.pad(v, (1, 2), "edge"),
            pt.interp(m[0], pt.sort(v), v),
            pt.diff(m),
        ),
    ]


def reductions_and_products():
    return [
        *(
            t.sum((0, 2)),
            t.prod(1),
            t.max(),
            t.min(0),
            t.mean(-1),
            t.var(),
            at.sum(),
            (t > 0).all(0),
            (t > 0).any(),
        ),
        *(t.argmax((0, 2)), t.argmin(), t.cumsum(1), m.cumprod(), pt.logsumexp(t, (1, 2))),
        *(
            pt.special.softmax(t, axis=1),
            pt.special.log_softmax(m, axis=None),
            v @ v,
            m @ v,
            t @ m,
            t @ t,
        ),
        *(pt.outer(v, v), pt.tensordot(t, m, 2), pt.einsum("bij,jk,k->bi", t, m, v), la.kron(m, m)),
        *(convolve1d(m, v[:2], mode) for mode in ("full", "valid", "same")),
        *(convolve2d(t, m[:2, :2], mode) for mode in ("full", "valid")),
        pt.vectorize(lambda x: pt.arange(3) * x[x.argmax()], "(n)->(k)")(t),
    ]


def linear_algebra():
    s = t @ t.mT + pt.eye(3)
    low, (q, r) = la.cholesky(s), la.qr(m)
    return [
        *(low, la.cholesky(s, lower=False), la.cho_solve((low, True), m), la.solve(t, v, b_ndim=1)),
        *(
            la.solve(s, m, assume_a="pos"),
            la.solve_triangular(m, v, lower=True, unit_diagonal=True),
        ),
        *(
            la.solve_triangular(low, m, lower=True, trans=1),
            la.det(t),
            *la.slogdet(m),
            la.inv(t),
            la.pinv(m[:2]),
        ),
        *(
            la.eigh(s[0])[0],
            la.eigh(s[0])[1] ** 2,
            la.eigvalsh(s[0], s[1]),
            la.svd(m, compute_uv=False),
        ),
        *(
            abs(q),
            abs(r),
            *la.lu(m),
            la.lu_solve(la.lu_factor(m), v),
            la.expm(m),
            la.block_diag(m, m[:1]),
        ),
        *(
            la.solve_discrete_lyapunov(m / 4, s[0]),
            la.tensorinv(m, 1),
            la.tensorsolve(m[:, :, None], v),
            la.matrix_power(m, 3),
        ),
    ]


def loops_and_branches():
    lagged = scan(
        lambda x, a, b, w: w * a + x * b, [m[0]], [{"initial": v, "taps": [-3, -1]}], [v[0]]
    )
    state, seen = scan(lambda x, h: (pt.tanh(m @ h + x), h.sum()), [m], [v, None])
    doubled = scan(lambda x: (2 * x, until(x > 1)), outputs_info=[v[0]], n_steps=20)
    nested = scan(
        lambda row: scan(lambda x, a: a * x + 1, [row], [v[1]])[-1], [m], go_backwards=True
    )
    x = pt.dvector()
    return [
        *(lagged, state, seen, doubled, nested, OpFromGraph([x], [x.cumsum() * x])(v)),
        *(ifelse(v[0] > 0, v, m[0, :2]), ifelse(v[0] > 1, v, m[0, :2]), Assert()(v, v[0] > 0)),
    ]


def sparse_constants():
    a = ps.as_sparse_variable(sparse.csr_matrix([[0, 2.0, 0], [0, 0, 0], [-1, 0, 3], [4, 0, 0]]))
    products = [ps.structured_dot(a, m), ps.dot(m, a.T), ps.dot(a - 3 * a, v)]
    return [*products, a.toarray() @ v, ps.sp_sum(a * a, axis=0), a.shape]


def their_gradients():
    cost = sum((y**2).sum() for y in loops_and_branches()[:4]) + v.prod()
    return [*pytensor.grad(cost, [v, m]), pytensor.grad(pt.gammainc(v + 1, 2.0).sum(), v)]


def xtensors():
    a, b = px.as_xtensor(m, dims=("i", "j")), px.as_xtensor(t, dims=("b", "j", "k"))
    outputs = [
        *(
            a * b,
            b.dot(a),
            b.mean("j"),
            b.cumsum("k"),
            b.transpose("k", "b", "j"),
            a.rename(i="n") + a,
        ),
        *(
            b.isel(j=px.as_xtensor(at, dims=("n",)), k=slice(1, None)),
            a[0].set(1.0),
            b.stack({"z": ("b", "k")}),
        ),
        *(px.concat([a, a], "j"), a.expand_dims("n").squeeze("n"), *px.broadcast(a, b)),
        *(px.math.softmax(a, "i"), px.linalg.solve(a, b, dims=("i", "j"))),
    ]
    return [x.values for x in outputs]


GROUPS = [elementwise, shapes_and_indices, reductions_and_products, linear_algebra]
GROUPS += [loops_and_branches, sparse_constants, their_gradients, xtensors]


def compiled(outputs, mode):
    return tl.function(from_pytensor(list(VALUES)), outputs, mode, on_unused_input="ignore")


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "NUMBA"])
@pytest.mark.parametrize("group", GROUPS)
def test_values_and_dtypes(group, mode):
    outputs = group()
    expected = pytensor.function(list(VALUES), outputs, on_unused_input="ignore")(*VALUES.values())
    results = compiled(from_pytensor(outputs), mode)(*VALUES.values())
    for output, ours, theirs in zip(outputs, results, expected, strict=True):
        assert ours.dtype == output.dtype, output
        assert ours.shape == theirs.shape, output
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12, err_msg=str(output))


@pytest.mark.parametrize("group", [reductions_and_products, loops_and_branches, xtensors])
def test_translations_can_be_differentiated(group):
    cost = sum(tl.tensor.sin(y).sum() for y in from_pytensor(group()) if y.dtype == "float64")
    function = compiled([cost, tl.grad(cost, from_pytensor(m))], "FAST_COMPILE")
    expected = central_differences(lambda *xs: function(*xs)[0], VALUES.values(), 1)
    assert_close(function(*VALUES.values())[1], expected, rtol=1e-5, atol=1e-6)


def test_draws_follow_their_distributions():
    cases = {
        "normal": ((1, 2), stats.norm(1, 2)),
        "halfnormal": ((1, 2), stats.halfnorm(1, 2)),
        "lognormal": ((0, 0.5), stats.lognorm(0.5)),
        "gamma": ((3, 2), stats.gamma(3, scale=0.5)),
        "invgamma": ((6, 2), stats.invgamma(6, scale=2)),
        "gengamma": ((3, 2, 2), stats.gengamma(1.5, 2, scale=2)),
        "exponential": ((2,), stats.expon(scale=2)),
        "pareto": ((6, 2), stats.pareto(6, scale=2)),
        "t": ((6, 1, 2), stats.t(6, 1, 2)),
        "truncexpon": ((2, 1, 3), stats.truncexpon(2, 1, 3)),
        "triangular": ((0, 1, 4), stats.triang(0.25, 0, 4)),
        "wald": ((2, 3), stats.invgauss(2 / 3, scale=3)),
        "weibull": ((2,), stats.weibull_min(2)),
        "gumbel": ((1, 2), stats.gumbel_r(1, 2)),
        "nbinom": ((3, 0.4), stats.nbinom(3, 0.4)),
        "betabinom": ((9, 2, 3), stats.betabinom(9, 2, 3)),
        "hypergeometric": ((7, 4, 5), stats.hypergeom(11, 7, 5)),
        "geometric": ((0.3,), stats.geom(0.3)),
        "integers": ((2, 6), stats.randint(2, 6)),
        "categorical": (([0.2, 0.8],), stats.bernoulli(0.8)),
    }
    rng, outputs = pt.random.shared_rng(seed=0), []
    for name, (parameters, _) in cases.items():
        rng, x = getattr(pt.random, name)(*parameters, size=4000, rng=rng, return_next_rng=True)
        outputs.append(x)
    rng, order = pt.random.permutation(5, rng=rng, return_next_rng=True)
    _, chosen = pt.random.choice(5, 4, replace=False, rng=rng, return_next_rng=True)
    *results, order, chosen = tl.function([], from_pytensor([*outputs, order, chosen]))()
    for x, (name, (_, expected)) in zip(results, cases.items(), strict=True):
        points = expected.ppf([0.1, 0.5, 0.9])
        assert np.abs((x[:, None] <= points).mean(0) - expected.cdf(points)).max() < 0.035, name
    assert sorted(order) == [0, 1, 2, 3, 4] and len(set(chosen)) == 4


def test_shared_variables_share_their_values_and_updates(mode):
    count = pytensor.shared(1.0)
    count.default_update = count + 1
    function = tl.function([], from_pytensor(2 * count), mode)
    assert [function(), function(), count.get_value()] == [2, 4, 3]
    count.set_value(10.0)
    assert function() == 20


@pytest.mark.parametrize("factor", [1.0, 1j])
def test_a_new_translation_sees_a_buffer_that_was_filled_again(factor):
    buffer = factor * np.ones(3)
    data = pytensor.shared(buffer, borrow=True)
    earlier = from_pytensor(data)
    assert_close(abs(earlier).eval(mode="FAST_COMPILE"), np.ones(3))
    buffer *= 2
    data.set_value(buffer, borrow=True)
    assert_close(abs(from_pytensor(data)).eval(mode="FAST_COMPILE"), np.full(3, 2.0))


def test_repeated_operands_must_still_have_one_length(mode):
    outputs = from_pytensor([pt.ones_like(v) + pt.ones_like(at), pt.ones_like(v) * m[0]])
    for output, misfit in zip(outputs, [{}, {v: np.ones(4)}], strict=True):
        with pytest.raises(ShapeError, match="must be equal"):
            compiled(output, mode)(*(VALUES | misfit).values())


def test_an_assertion_keeps_its_message(mode):
    function = tl.function([from_pytensor(v)], from_pytensor(Assert("too low")(v, v[0] > 0)), mode)
    with pytest.raises(AssertionError, match="too low"):
        function([-1.0])


class Cube(Op):
    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0] ** 3

    def pullback(self, inputs, outputs, cotangents):
        return [3 * outputs[0] / inputs[0] * cotangents[0]]


def test_an_unknown_op_runs_through_its_own_methods_with_one_warning(mode):
    with pytest.warns(UserWarning, match="Cube") as caught:
        x, cost = from_pytensor([v, (Cube()(v) + Cube()(2 * v)).sum()])
    assert len(caught) == 1
    value, slope = tl.function([x], [cost, tl.grad(cost, x)], mode)([1.0, 2.0])
    assert_close([value, *slope], [81, 27, 108])


def test_an_unknown_op_in_a_model_can_be_sampled():
    import pymc as pm

    with pm.Model(coords={"k": [0, 1]}) as model:
        pm.Potential("pull", -Cube()(pm.HalfFlat("x", dims="k")))
    with pytest.warns(UserWarning, match="Cube"):
        trace = tl.sample(model, draws=400, tune=200, chains=1, seed=0, progressbar=False)
    assert_close((trace["posterior"]["x"] ** 3).mean(), 1 / 3, atol=0.1)


def test_an_op_without_a_gradient_says_so():
    op = pytensor.wrap_py([pt.dvector], [pt.dvector])(np.sort)
    with pytest.warns(UserWarning, match="sort"):
        x, y = from_pytensor([v, op(v)])
    with pytest.raises(NullTypeGradError, match="sort"):
        tl.grad(y.sum(), x)


def test_an_op_from_graph_keeps_its_own_gradient():
    x = pt.dvector()
    op = OpFromGraph(
        [x], [x.round()], pullback=lambda inputs, outputs, cotangents: [2 * cotangents[0]]
    )
    ours, y = from_pytensor([v, op(v)])
    assert_close(tl.function([ours], tl.grad(y.sum(), ours))([0.3]), [2.0])


def test_refusals():
    with pytest.raises(NotImplementedError, match=r"is of type .*bsr"):
        from_pytensor(ps.bsr_dmatrix("s"))
    for output in Cube()(pt.zvector("z")), pt.linalg.det(pt.zmatrix("z")):
        with pytest.raises(NotImplementedError, match="complex"):
            from_pytensor(output)
    with pytest.raises(TypeError, match="takes PyTensor variables"):
        from_pytensor(np.ones(2))
