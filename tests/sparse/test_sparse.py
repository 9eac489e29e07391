"""Sparse matrices, against SciPy and their dense twins."""

import pickle

import numpy as np
import pytest
import scipy.sparse

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib import sparse as sp
from tensorlib.errors import ShapeError
from tensorlib.graph.subgraph import fingerprint
from tests.support import assert_close
from tests.tensor.harness import Row, check_rows

# Two matrices of 3 by 4, by their indices and indptr. The first is unsorted, with an empty row; the
# second is "csc", with a position that comes twice.
FIRST, SECOND = ([3, 0, 1, 2, 0], [0, 3, 3, 5]), ([0, 1, 2, 2], [0, 2, 2, 4, 4])
MATRIX = scipy.sparse.csr_array((np.arange(1.0, 6), *FIRST), (3, 4))


def row(ours, theirs, note=None):
    """`ours` takes two sparse matrices, and `theirs` their dense twins. Both may take `Y` too."""

    def dense(results):
        results = results if isinstance(results, list) else [results]
        return [y.toarray() if isinstance(y, sp.SparseVariable) else y for y in results]

    def build(_, heights, v, Y):
        return dense(ours(sp.CSR(heights, *FIRST, (3, 4)), sp.CSC(v, *SECOND, (3, 4)), Y))

    def reference(_, heights, v, Y):
        if Y.shape != (3, 4):
            raise ValueError("The matrices have a fixed shape.")
        a, b = (
            scipy.sparse.csr_array((heights, *FIRST), (3, 4)),
            scipy.sparse.csc_array((v, *SECOND), (3, 4)),
        )
        return dense(theirs(a.toarray(), b.toarray(), Y))

    return Row(build, reference, finite=True, note=note or str(Row(ours)))


def both(*builds):
    return [row(build, build) for build in builds]


def on_stored(name, function, *numbers):
    return row(
        lambda a, b, Y: getattr(sp, name)(abs(b) / 5, *numbers),
        lambda a, b, Y: np.where(b != 0, function(abs(b) / 5, *numbers), 0).astype(b.dtype),
        name,
    )


SAME_NAME = """abs arcsin arcsinh arctan arctanh ceil conj conjugate deg2rad expm1 floor log1p
    rad2deg rint sign sin sinh sqrt tan tanh trunc"""
GROUPS = {
    "products": [
        *both(
            lambda a, b, Y: [a @ Y[0], Y[:, 0] @ b, a @ Y.T, Y.T @ b],
            lambda a, b, Y: [a @ b.T, b.T @ a],
            lambda a, b, Y: [a.sum(), a.sum(0), b.sum(1), b.mean(axis=0, keepdims=True)],
        ),
        row(lambda a, b, Y: a @ pt.stack([Y.T, -Y.T]), lambda a, b, Y: a @ np.stack([Y.T, -Y.T])),
        row(
            lambda a, b, Y: [sp.dot(a, b.T), sp.structured_dot(a, Y.T), sp.usmm(2, a, Y.T, 1)],
            lambda a, b, Y: [a @ b.T, a @ Y.T, 2 * a @ Y.T + 1],
        ),
        row(lambda a, b, Y: sp.sampling_dot(Y, Y.T @ Y, a), lambda a, b, Y: a * (Y @ Y.T @ Y)),
    ],
    "elementwise": [
        *both(
            lambda a, b, Y: [a + b, b - a, a + a, -a, a - Y, 2 + b],
            lambda a, b, Y: [a * b, a * Y, Y[0] * b, a * Y[:, 0, None], a / 2, b**2],
        ),
        row(
            lambda a, b, Y: [sp.row_scale(a, Y[:, 0]), sp.col_scale(b, Y[0])],
            lambda a, b, Y: [a * Y[:, :1], b * Y[0]],
        ),
        row(
            lambda a, b, Y: [sp.structured_add_s_v(a, Y[0]), sp.structured_exp(a * b)],
            lambda a, b, Y: [a + (a != 0) * Y[0], np.exp(a * b) * (a * b != 0)],
        ),
    ],
    "structure": [
        *both(
            lambda a, b, Y: [a[1:, ::-2], b[[2, 0, 2]], a[:, [3, -4]]],
            lambda a, b, Y: [a[2, 0], b[0, 1], a[[0, 1, -1], [3, 3, 2]]],
            lambda a, b, Y: [a[..., 1:], b[1:, ...], a.diagonal(1), b.trace()],
        ),
        row(
            lambda a, b, Y: [sp.hstack([a, b]), sp.vstack([a, b], "csr"), sp.block_diag(a, Y)],
            lambda a, b, Y: [np.hstack([a, b]), np.vstack([a, b]), scipy.linalg.block_diag(a, Y)],
        ),
        row(
            lambda a, b, Y: [sp.diag(b), sp.square_diagonal(Y[0]), sp.ensure_sorted_indices(a)],
            lambda a, b, Y: [np.diag(b), np.diag(Y[0]), a],
        ),
        row(
            lambda a, b, Y: sp.construct_sparse_from_list(Y, Y, [1, 0, 1]),
            lambda a, b, Y: np.stack([Y[1], Y[0] + Y[2], 0 * Y[0]]),
        ),
    ],
}
FUNCTIONS = [
    *(on_stored(name, getattr(np, name)) for name in SAME_NAME.split()),
    *(on_stored(f"structured_{name}", getattr(np, name)) for name in ("exp", "log")),
    *(on_stored(f"structured_{f}", getattr(np, f), 0.25) for f in ("add", "maximum", "minimum")),
    on_stored("structured_pow", np.power, 1.5),
    on_stored("structured_sigmoid", scipy.special.expit),
    on_stored("sqr", np.square),
    on_stored("neg", np.negative),
]


@pytest.mark.parametrize("check", ["unknown", "float32", "batched", "derivatives"])
@pytest.mark.parametrize("group", GROUPS)
def test_rows(group, check):
    check_rows(GROUPS[group], check, "FAST_COMPILE")


@pytest.mark.parametrize("check", ["batched", "derivatives"])
def test_products_in_every_mode(check, mode):
    """The other rows are the same few primitives, and take long to compile."""
    check_rows(both(lambda a, b, Y: [a @ Y[0], Y.T @ b]), check, mode)


def test_functions_of_the_stored_values():
    check_rows(FUNCTIONS, "unknown", "FAST_COMPILE")


def test_inputs_and_outputs(mode):
    x, y, dense = sp.csr_dmatrix("x"), sp.csc_matrix("y"), pt.dmatrix("dense")
    outputs = [x.T, x + y, sp.clean(x - x), sp.csc_from_dense(dense), x > y, sp.le(x, y)]
    outputs += [sp.true_dot(x, dense.T), x.ones_like(), y.zeros_like(), x.astype("int8")]
    fn = tl.function([x, y, dense], [*outputs, *sp.csm_properties(x)], mode)
    twice = scipy.sparse.csc_matrix(([1.0, 2, 3, 4], *SECOND), (3, 4))
    for first, second in (MATRIX, twice), (twice.tocoo(), MATRIX), (MATRIX[:0], MATRIX[:0]):
        a, b = first.toarray(), second.toarray()
        expected = [a.T, a + b, 0 * a, b, a > b, a <= b, a @ b.T, a != 0, 0 * b, a]
        results = fn(first, second, b)
        for output, ours, theirs in zip(outputs, results, expected, strict=False):
            assert (ours.format, ours.dtype) == (output.format, output.dtype)
            ours.check_format()
            assert_close(ours.toarray(), theirs)
        assert results[2].nnz == 0
    for ours, theirs in zip(fn(MATRIX, MATRIX, b)[-4:], [MATRIX.data, *FIRST, (3, 4)], strict=True):
        assert_close(ours, theirs)
    assert twice.nnz == 4


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_products_with_data_of_any_shape(mode, dtype):
    matrix, rng = tl.shared(MATRIX.astype(dtype), "A"), np.random.default_rng(0)
    x, g = pt.vector("x", dtype), pt.vector("g", dtype)
    fn = tl.function([x, g], [y := matrix @ x, tl.pullback(y, x, g)], mode)
    for m, n, density in (3, 0, 0), (40, 300, 0.3), (300, 7, 0.1):
        value = scipy.sparse.random(m, n, density, dtype=dtype, random_state=rng)
        matrix.set_value(value)
        u, v = (rng.normal(size=size).astype(dtype) for size in (n, m))
        u[:1] = np.inf  # It must reach only the rows that store its column.
        for ours, theirs in zip(fn(u, v), [value @ u, value.T @ v], strict=True):
            assert_close(ours, theirs, atol=1e-4 if dtype == "float32" else 1e-13)
    with pytest.raises(ShapeError, match=r"x.*must be equal"):
        fn(u[1:], v)


def test_gradients_in_a_sparse_variable(mode):
    x, v = sp.csr_dmatrix("x"), np.arange(4.0)
    doubled = 2 * x
    cost = ((doubled @ v) ** 2).sum() / 2 + (x * x).sum()
    a = MATRIX.toarray()
    inner = np.outer(2 * a @ v, v) * (a != 0)
    outputs = [*tl.grad(cost, [x, doubled]), tl.pushforward(x @ v, x, x)]
    *results, pushed = tl.function([x], outputs, mode)(MATRIX)
    assert_close(pushed, a @ v)
    assert_close(results[0].indices, FIRST[0])
    for ours, theirs in zip(results, [2 * inner + 2 * a, inner], strict=True):
        assert_close(ours.toarray(), theirs)


def test_updates_loops_branches_and_pickles(mode):
    state, flag, a = tl.shared(MATRIX, "state"), pt.scalar("flag", "bool"), MATRIX.toarray()
    start = pt.ones(4)
    powers = tl.scan(lambda v: state.T @ (state @ v), None, start, n_steps=2, return_updates=False)
    chosen = tl.ifelse(flag, state, sp.vstack([state, MATRIX], "csr"))
    fn = tl.function([flag], [powers[-1], chosen], mode, updates={state: state * 2})
    copy = pickle.loads(pickle.dumps(fn))
    assert_close(fn(True)[0], np.linalg.matrix_power(a.T @ a, 2).sum(1))
    assert_close(state.get_value().toarray(), 2 * a)
    assert_close(copy(False)[1].toarray(), np.vstack([a, a]))


def test_constants_of_one_size_share_their_code():
    def digest(seed):
        x, matrix = pt.vector(), scipy.sparse.random(30, 30, 0.1, random_state=seed)
        return fingerprint(tl.function([x], x @ matrix, "FAST_COMPILE")._request.graph)[0]

    assert digest(0) == digest(1) is not None


def test_a_models_data(mode):
    m = tl.Model()
    mean = m.data("X", MATRIX, dims=("row", "column")) @ m.param("b", dist.Flat(), dims="column")
    m.observe("y", dist.Normal(mean, 1), np.ones(3), dims="row")
    density, b = m.compile(mode), np.arange(4.0)
    for design in MATRIX, scipy.sparse.random(50, 4, 0.3, random_state=0):
        y = np.linspace(0, 1, design.shape[0])
        m.set_data({"X": design, "y": y})
        assert_close(density.value_and_grad(b)[1], design.T @ (y - design @ b))
    with pytest.raises(ShapeError, match="'column'"):
        m.set_data({"X": design.tocsr()[:, :3]})
    with pytest.raises(TypeError, match=r"'again'.*toarray"):
        m.observe("again", dist.Normal(0, 1), design)


def test_sampling_a_regression_on_a_sparse_design():
    m, design = tl.Model(), scipy.sparse.random(200, 4, 0.4, random_state=0)
    y = np.random.default_rng(0).normal(design @ np.arange(4.0))
    mean = m.data("X", design) @ m.param("b", dist.Normal(0, 1), shape=4)
    m.observe("y", dist.Normal(mean, 1), y)
    trace = tl.sample(m, chains=2, seed=0, progressbar=False)
    exact = np.linalg.solve(design.T @ design + np.eye(4), design.T @ y)
    assert_close(trace["posterior"]["b"].mean(("chain", "draw")), exact, atol=0.03)
    m.set_data({"X": design.tocsr()[:5]})
    assert tl.sample_posterior_predictive(m, trace)["posterior_predictive"]["y"].shape[-1] == 5


@pytest.mark.parametrize(
    ("indices", "indptr"),
    [
        ([3, 0, 1, 2, 4], FIRST[1]),
        ([3, 0, 1, -1, 0], FIRST[1]),
        ([3, 0, 1], FIRST[1]),
        (FIRST[0], [0, 9, 3, 5]),
        (FIRST[0], [0, 9, 0, 0]),
        (FIRST[0], [1, 3, 3, 5]),
        (FIRST[0], [0, 3, 5]),
    ],
)
def test_malformed_index_arrays_are_refused(indices, indptr):
    broken = MATRIX.copy()
    broken.indices, broken.indptr = np.array(indices), np.array(indptr)
    x, arrays = sp.csc_matrix("x"), [pt.lvector("indices"), pt.lvector("indptr")]
    with pytest.raises(TypeError, match=r"input x: .*malformed"):
        x.sum().eval({x: broken}, mode="FAST_COMPILE")
    with pytest.raises(TypeError, match=r"'X'.*malformed"):
        tl.Model().data("X", broken)
    with pytest.raises(ValueError, match=r"indptr|index|lengths"):
        tl.function(arrays, sp.CSR(MATRIX.data, *arrays, (3, 4)) @ np.ones(4))(indices, indptr)


def test_mistakes_are_named():
    x, y = sp.csr_matrix("x"), sp.csc_matrix("y")
    for output in x + y, x * y, x @ y, sp.hstack([x, y]):
        with pytest.raises(ShapeError, match="must be equal"):
            output.eval({x: MATRIX, y: MATRIX[:2]}, mode="FAST_COMPILE")
    with pytest.raises(IndexError, match="index 3"):
        x[3, 0].eval({x: MATRIX}, mode="FAST_COMPILE")
    with pytest.raises(TypeError, match="Cannot replace x"):
        tl.function([y], x.sum(), givens={x: y})
    with pytest.raises(TypeError, match="cannot be complex"):
        x * 1j
    with pytest.warns(UserWarning, match="exp has no sparse form, so x will be converted"):
        assert_close(x.exp().eval({x: MATRIX}, mode="FAST_COMPILE"), np.exp(MATRIX.toarray()))
