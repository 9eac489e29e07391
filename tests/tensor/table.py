"""One or more rows for every public operation. `harness.py` explains the form, and the inputs."""

import inspect

import numpy as np
from scipy.interpolate import interp1d

from tests.tensor.harness import Row, rows


def each(names, template, **options):
    """A row for each name, which `template` receives as the function `f`."""
    return [Row(_bound(template, name), note=name, **options) for name in names.split()]


def _bound(template, name):
    def build(m, *inputs):
        return template(getattr(m, name), *inputs)

    build.__signature__ = inspect.signature(template)
    return build


def padding(mode, **options):
    return Row(lambda m, X: m.pad(X, ((1, 2), (5, 0)), mode, **options), note=f"{mode} {options}")


ARITHMETIC = [
    *each("add sub mul true_div maximum minimum int_div floor_div mod", lambda f, X, v: f(X, v)),
    *each("neg abs absolute sign sgn square sqr reciprocal deg2rad rad2deg", lambda f, X: f(X)),
    *each("floor ceil trunc round round_half_to_even", lambda f, X: f(X)),
    *each("add mul largest smallest logaddexp", lambda f, X, row, col: f(X, row, 1.5, col)),
    *each("pow power", lambda f, P, X: f(P, X)),
    *rows(
        lambda m, X: (X**2, X**3, X**-1, X**0, 2**X),
        lambda m, P: (P**1.5, P**-2.5),
        lambda m, X, Y: (1 - X / 2 + 3 * -Y, 2 / X, abs(Y) % 0.7, +X // 0.3),
        lambda m, X, Y: m.divmod(X, Y),
        lambda m, X: m.round_half_away_from_zero(X),
        lambda m, X, s: (m.clip(X, -1, 1), X.clip(s, None), X.clip(None, s)),
        lambda m, X: (m.nan_to_num(X, nan=1.0, posinf=2.0, neginf=3.0), m.nan_to_num(X)),
        lambda m, B, X, v: (m.switch(B, X, v), m.where(B, 0, X)),
    ),
]

TRANSCENDENTAL = [
    *each("exp exp2 expm1 sigmoid expit softplus log1pexp", lambda f, X: f(X)),
    *each("sin cos tan arctan sinh cosh tanh arcsinh", lambda f, X: f(X)),
    *each("sqrt log log2 log10 log1p", lambda f, P: f(P)),
    *each("arcsin arccos arctanh", lambda f, U: f(U)),
    *each("arctan2 hypot logaddexp", lambda f, X, Y: f(X, Y)),
    *rows(lambda m, P: m.arccosh(1 + P), lambda m, P: m.log1mexp(-P)),
]

LOGIC = [
    *each("lt le gt ge eq neq", lambda f, X, Y, K, L: (f(X, Y), f(K, L), f(K, 0.5))),
    *each("less less_equal greater greater_equal equal not_equal", lambda f, N: f(N, 1)),
    *each("isnan isinf isfinite isposinf isneginf logical_not", lambda f, X, K: (f(X), f(K))),
    *each("logical_and logical_or logical_xor", lambda f, X, N: f(X, N)),
    *each("and_ or_ xor", lambda f, K, L, B, D: (f(K, L), f(B, D))),
    *each("bitwise_and bitwise_or bitwise_xor", lambda f, K8, N8: f(K8, N8)),
    *each("invert bitwise_not", lambda f, B, K: (f(B), f(K))),
    *each("left_shift right_shift", lambda f, K, N, N8: (f(K, N), f(N8, 3), f(K, 70))),
    *rows(
        lambda m, X, Y: (m.isclose(X, Y, 0.5, 0.3), m.isclose(X, X, equal_nan=True)),
        lambda m, X, K: (m.allclose(X, X + 1e-9), m.allclose(X, K), m.isclose(K, 1)),
        lambda m, X, Y, B: ((X < Y) & B | (X >= 0) ^ ~B, X <= Y, 0 > X),  # noqa: SIM300
    ),
]

INTEGERS = [
    *each("add sub mul int_div mod maximum minimum", lambda f, K, N: f(K, N)),
    *each("add mul int_div mod", lambda f, K8, K32, N8: (f(K8, K8), f(K8, N8), f(K32, 3))),
    *each("int_div mod maximum lt", lambda f, N64, N8: f(N64, N8)),
    *each("add mul maximum minimum", lambda f, B, D: f(B, D)),
    *each("neg abs sign square round", lambda f, K8: f(K8)),
    *each("sum prod max min mean argmax any", lambda f, K8, B, N8: (f(K8, 1), f(B, 0), f(N8, 1))),
    *rows(
        lambda m, K, N: (K**N, K**2, 2**N, K / 2, m.sqrt(N), K * 0.5),
        lambda m, K, N: m.ceil_intdiv(K, N + 1),
        lambda m, K, L: (K @ L.T, m.cumsum(K, 1), m.cumprod(K, 0), m.sort(K), m.var(K)),
        lambda m, B, D: (B @ D.T, m.cumsum(B), m.sort(B), m.diff(B), m.tril(B)),
        lambda m, K: [m.cast(K, dtype) for dtype in ("bool", "int8", "uint16", "float32")],
    ),
    *rows(lambda m, X: (m.iround(X), X.astype("int32"), X.astype("bool")), finite=True),
]

REDUCTIONS = [
    *each("sum prod mean max min logsumexp", lambda f, T: (f(T), f(T, 1), f(T, (0, -1)))),
    *each("sum max var argmin", lambda f, X: f(X, axis=0, keepdims=True)),
    *each("var std", lambda f, X: f(X, axis=-1, ddof=1)),
    *each("all any count_nonzero", lambda f, N, X: (f(N), f(N, 0), f(X, 1, keepdims=True))),
    *each("argmax argmin", lambda f, T, N: (f(T), f(T, 1), f(N, -1))),
    *each("max min", lambda f, X: f(X, axis=0, initial=0.25)),
    *each("cumsum cumprod", lambda f, X: (f(X), f(X, 0), f(X, -1))),
    *rows(
        lambda m, X: m.ptp(X, 1),
        lambda m, X: m.max_and_argmax(X, 0),
        lambda m, s: (m.sum(s), m.max(s, -1), m.mean(s), m.argmax(s), m.cumsum(s)),
        lambda m, X: (X.sum(()), X.std(), X.mean(0), X.min(1), X.prod(0), X.cumsum(1)),
    ),
    Row(lambda m, X: m.var(X, 0, corrected=True), lambda m, X: X.var(0)),
    Row(lambda m, T: m.argmax(T, (1, 2)), lambda m, T: m.flatten(T, 2).argmax(1)),
]

SORTING = [
    *rows(
        lambda m, X: (m.sort(X), m.sort(X, 0), m.sort(X, None)),
        lambda m, X, N: (m.argsort(X, 0, stable=True), m.argsort(N, kind="stable")),
        lambda m, X: (m.median(X, 0), m.median(X, 1)),
        lambda m, perm: m.inverse_permutation(perm),
        lambda m, X: m.dense_dot(X, X.T),
        lambda m, v, X: m.searchsorted(m.sort(v), X),
        lambda m, counts, N: m.searchsorted(counts, N, "right", m.argsort(counts)),
        lambda m, X, s: m.searchsorted(m.sort(X, None), s),
    ),
    *rows(
        lambda m, X: m.quantile(X, [0.0, 0.3, 1.0], axis=1, keepdims=True).astype(X.dtype),
        lambda m, X, knots, heights: m.interp(X, knots, heights).astype(X.dtype),
        lambda m, X, knots, heights: m.interp(X, knots, heights, left=-5, right=5.0).astype(
            X.dtype
        ),
        lambda m, X, knots, heights: m.interp(X, knots, heights, period=2.2).astype(X.dtype),
        finite=True,
    ),
]


def interpolation(method, kind):
    def reference(m, X, knots, heights):
        line = interp1d(knots, heights, kind, bounds_error=False, fill_value=(-7, heights[-1]))
        return line(X).astype(X.dtype)

    def build(m, X, knots, heights):
        return m.interpolate1d(knots[::-1], heights[::-1], method, -7, extrapolate=False)(X)

    return Row(build, reference, finite=True, note=method)


INTERPOLATION = [
    *map(interpolation, ["nearest", "first", "last"], ["nearest", "previous", "next"]),
    Row(
        lambda m, X, knots, heights: m.interpolate1d(knots, heights)(X),
        lambda m, X, knots, heights: interp1d(knots, heights, fill_value="extrapolate")(X),
        finite=True,
    ),
    Row(
        lambda m, X, heights: m.interpolate1d(heights[2:4], heights[:2], "mean")(X),
        lambda m, X, heights: m.full_like(X, heights[:2].mean()),
        finite=True,
    ),
]

# The shapes of these depend on values.
RAGGED = rows(
    lambda m, N: m.unique(N, True, True, True),
    lambda m, X, B: (m.unique(X), m.unique(B)),
    lambda m, B: m.unique(B[:2] * 2, True, True, True, axis=1),
    lambda m, counts: (m.bincount(counts), m.bincount(counts, minlength=5)),
    lambda m, counts, v: m.bincount(counts, v, 2).astype(v.dtype),
    lambda m, X, counts: m.repeat(X, counts, 1),
    lambda m, N, X: (*m.nonzero(N), *m.where(X > 0), m.flatnonzero(X), m.nonzero_values(N)),
    lambda m, mask, X: (m.compress(mask, X, 0), X[mask], X[X > 0]),
    lambda m, K: m.arange(K.size, 2, -2),
    lambda m, X, k: (*m.tril_indices_from(X, k), *m.triu_indices_from(X)),
    lambda m, n, k: (*m.tril_indices(n, -k), *m.triu_indices(n, k, 5)),
    ragged=True,
)

CREATION = [
    *each("zeros ones empty", lambda f, n: (f((n, 2)), f(3, "int8"), f(()))),
    *each("zeros_like ones_like empty_like", lambda f, X, K: (f(X), f(K), f(X, "bool"))),
    *each("identity tensor_copy as_tensor as_tensor_variable", lambda f, X: f(X)),
    *each("fill second", lambda f, col, v: f(col, v)),
    *rows(
        lambda m: (m.constant([[1, 2]]), m.constant(1.5), m.constant(2, dtype="float32")),
        lambda m, s, v, n: (m.full((n, 4), v), m.full(2, s), m.full([2], 7, "int16")),
        lambda m, X, s: (m.full_like(X, s), m.full_like(X, 2, "int32")),
        lambda m, s, n: m.alloc(s, n, 2),
        lambda m, s, t: m.as_tensor([[s, t], [t, s]]),
        lambda m, n, k: (m.arange(n), m.arange(k, 9, n), m.arange(n, -4, -k), m.arange(n, k)),
        lambda m: (m.arange(5), m.arange(0.5, 3, 0.75), m.arange(4, dtype="float32")),
        lambda m, n: (m.linspace(0, 1, n), m.linspace(0, 9, 5, dtype="int64"), m.linspace(2, 3, 1)),
        lambda m, n: (m.bartlett(n), m.bartlett(6), m.bartlett(1), m.bartlett(-2)),
        lambda m, u, v: (*m.meshgrid(u, v), *m.meshgrid(u, v, indexing="ij", sparse=True)),
        lambda m, n: (*m.mgrid[0:n, 1:5:2], *m.ogrid[0:2, 0:n]),
    ),
    Row(lambda m, K: m.full_like(K, -np.inf), lambda m, K: m.full(K.shape, -np.inf)),
    *rows(
        lambda m, v, s: m.linspace(v, s, 3, axis=1, dtype=v.dtype),
        lambda m, s, t: m.linspace(s, t, 4, endpoint=False, retstep=True, dtype=s.dtype),
        lambda m, s, v: m.logspace(s, v, 3, base=2.0, dtype=v.dtype),
        lambda m, p, q: m.geomspace(p, q, 3, dtype=p.dtype),
        finite=True,
    ),
]

SHAPES = [
    *rows(
        lambda m, T, s: (m.shape(T), m.size(T), m.shape(s)),
        lambda m, T: (m.reshape(T, (-1, 2)), T.reshape(T.shape[::-1]), T.reshape(-1)),
        lambda m, X, n: X.reshape((n, 2, -1)),
        lambda m, T, s: (m.flatten(T), m.flatten(T, 2), m.ravel(s)),
        lambda m, T: (m.transpose(T), T.transpose(1, 2, 0), T.mT, m.matrix_transpose(T)),
        lambda m, T: (m.swapaxes(T, 0, -1), m.moveaxis(T, 0, 2), m.moveaxis(T, (0, 1), (2, 0))),
        lambda m, X: (m.expand_dims(X, (0, -1)), m.shape_padaxis(X, 1)),
        lambda m, v: (m.shape_padleft(v, 2), m.shape_padright(v)),
        lambda m, row, col: (m.squeeze(row), col.squeeze(1)),
        lambda m, s, v: (m.atleast_1d(s), m.atleast_2d(v), m.atleast_3d(s)),
        lambda m, v, n: m.broadcast_to(v, (n, 2, 4)),
        lambda m, col, v, s: m.broadcast_arrays(col, v, s),
        lambda m, col, v: m.broadcast_shape(col, v),
    ),
    Row(lambda m, v: m.atleast_Nd(v, n=3, left=False), lambda m, v: v[:, None, None]),
    Row(lambda m, row: row.dimshuffle(1, "x", "x"), lambda m, row: row.T[..., None]),
    Row(lambda m, X: m.specify_shape(X, (..., X.shape[1])), lambda m, X: X),
    Row(lambda m, row: m.specify_broadcastable(row, 0), lambda m, row: row),
    Row(lambda m, T: m.join_dims(T, 0, 2), lambda m, T: m.concatenate(T)),
    Row(lambda m, X: m.split_dims(X, (2, -1), 1), lambda m, X: X.reshape(len(X), 2, -1)),
    Row(lambda m, X, v: m.vectorize(m.dot, "(i),(i)->()")(X, v), lambda m, X, v: X @ v),
    Row(
        lambda m, col, v: m.vectorize(lambda a, b: (a * b, a))(col, v),
        lambda m, col, v: m.broadcast_arrays(col * v, col),
    ),
]

REARRANGING = [
    *rows(
        lambda m, X, row, K: (m.concatenate([X, row, K]), m.concatenate([X, row], None)),
        lambda m, X, Y: (m.stack([X, Y], -1), m.join(1, X, Y), m.append(X, Y, 0)),
        lambda m, u, v, X: (m.hstack([u, v]), m.vstack([v, X]), m.column_stack([u, X])),
        lambda m, X, Y: (m.horizontal_stack(X, Y), m.vertical_stack(X, Y)),
        lambda m, v, w: m.stacklists([[v, w], [w, v]]),
        lambda m, T: (m.flip(T), m.flip(T, 1)),
        lambda m, X: (m.roll(X, 5), m.roll(X, (1, -6), (0, 1))),
        lambda m, X, n: m.roll(X, n, 1),
        lambda m, X, n: (m.repeat(X, n), X.repeat(2, 0)),
        lambda m, X: m.repeat(X, [2, 0, 1], 0),
        lambda m, X, n: (m.tile(X, 2), m.tile(X, (n, 1, 2))),
        lambda m, X: (m.diff(X), m.diff(X, 2, 0), m.diff(X, 5)),
    ),
    Row(lambda m, z, n: m.split(z, [n, 0, 7 - n], n_splits=3), lambda m, z, n: m.split(z, [n, n])),
    Row(
        lambda m, X, row: m.concat_with_broadcast([X, row], 1),
        lambda m, X, row: m.hstack(m.broadcast_arrays(X, row)),
    ),
    Row(lambda m, X, s, v: m.pack(X, s, v)[0], lambda m, X, s, v: m.hstack([X.ravel(), s, v])),
    Row(lambda m, T, X: m.unpack(*m.pack(T, X, keep_axes=-1), -1), lambda m, T, X: (T, X)),
]

PADDING = [
    *map(padding, ["constant", "edge", "wrap", "reflect", "symmetric", "maximum", "mean"]),
    padding("constant", constant_values=((1, 2), (3, 4))),
    padding("minimum", stat_length=2),
    *rows(
        lambda m, X, n, s: m.pad(X, (n, 1), constant_values=s),
        lambda m, u, n: (m.pad(u, 3 * n, "reflect"), m.pad(u, n, "wrap")),
        lambda m, K: (m.pad(K, 1, "mean"), m.pad(K, 2, "linear_ramp")),
        lambda m, z: m.pad(z, 2, "median", stat_length=(3, 4)),
    ),
    *rows(lambda m, X: m.pad(X, (2, 3), "linear_ramp", end_values=(1, -2)), finite=True),
]

MATRICES = [
    *each("eye tri", lambda f, n, k: (f(n), f(2, n, k), f(n, 2, -1, "int8"))),
    *each("tril triu", lambda f, T, X, v, k: (f(T), f(v), f(X, k), f(X, -1))),
    *each("tril_indices triu_indices", lambda f: (*f(3), *f(3, -1, 4))),
    *each("diagonal trace", lambda f, X, T: (f(X), f(X, -1), f(X, 5), f(T, 1, 2, 0))),
    *rows(
        lambda m, X, v: (m.diag(v), m.diag(v, -2), m.diag(X, 1)),
        lambda m, X, v, k: (m.diag(v, k), m.diagonal(X, k)),
        lambda m, X: m.identity_like(X),
        lambda m, X, s: (m.fill_diagonal(X, s), m.fill_diagonal_offset(X, s, 2)),
    ),
]

TAKING = [
    *rows(
        lambda m, X, i: (m.take(X, i), m.take(X, i, 1)),
        lambda m, X, K: (m.take(X, K, 0, mode="wrap"), X.take(K, 1, mode="clip")),
        lambda m, X, N: (m.take_along_axis(X, N, 0), m.take_along_axis(X, N[None, 0], 1)),
        lambda m, N, X, v, s: m.choose(N, [X, v, s]),
        lambda m, K, T: (m.choose(K, T, mode="wrap"), m.choose(K, T, mode="clip")),
        lambda m, N: (*m.unravel_index(N * 5, (3, 4)), *m.unravel_index(N * 5, (3, 4), "F")),
        lambda m, N, counts: m.ravel_multi_index((N, counts), (3, 5)),
        lambda m, K, L: m.ravel_multi_index((K, L), (3, 5), mode="wrap", order="F"),
        lambda m, T, i, j: (T[1, i, j], T[:, i[:, None], j], T[0, :, j]),
        lambda m, T, n, k: (T[k, :n, ::-2], T[..., None, -n], T[:, k::n]),
    ),
    Row(lambda m, X, v: m.set_subtensor(X[1:], v), lambda m, X, v: m.set(X, np.s_[1:], v)),
    Row(lambda m, X, s: m.inc_subtensor(X[:, ::2], s), lambda m, X, s: m.inc(X, np.s_[:, ::2], s)),
    Row(lambda m, v, i, heights: v[i].set(heights), lambda m, v, i, heights: m.set(v, i, heights)),
    Row(lambda m, X, i, v: X[i].inc(v), lambda m, X, i, v: m.inc(X, i, v)),
    Row(
        lambda m, v, i: m.inc_subtensor(v[i], 1, ignore_duplicates=True),
        lambda m, v, i: m.set(v, i, v[i] + 1),
    ),
]

PRODUCTS = [
    *each("dot matmul", lambda f, X, Z, v, u: (f(X, Z), f(X, v), f(u, X), f(v, v))),
    *each("dot matmul", lambda f, T, W: f(T, W)),
    *rows(
        lambda m, T, Z, s: (T @ Z, m.dot(s, Z)),
        lambda m, u, X: m.outer(u, X),
        lambda m, X, T: m.inner(X, T),
        lambda m, T, v, u: (m.matvec(T, v), m.vecmat(u, T), m.vecdot(T, v)),
        lambda m, T, X: (m.tensordot(T, X), m.tensordot(X, T, ([1, 0], [2, 1]))),
        lambda m, u, Z: m.tensordot(u, Z, 0),
    ),
    *rows(
        lambda m, X: m.cov(X).astype(X.dtype),
        lambda m, v, w: m.cov(v, w, bias=True).astype(v.dtype),
        lambda m, Z, p, perm: m.cov(Z, None, False, fweights=perm, aweights=p).astype(Z.dtype),
        finite=True,
    ),
]

# Regrouping the sums, which is the point of einsum, changes where infinities cancel.
EINSUM = rows(
    lambda m, X, Z: m.einsum("ij,jk", X, Z),
    lambda m, S: (m.einsum("ii", S), m.einsum("ii->i", S), m.einsum("ba", S)),
    lambda m, T, W: (m.einsum("bij,bjk->kbi", T, W), m.einsum("bij,bji->b", T, W)),
    lambda m, T, v: (m.einsum("...j,j", T, v), m.einsum("i...,...->...", T, v)),
    lambda m, u, X, Z: m.einsum("i, ij, jk -> k", u, X, Z),
    lambda m, u, v, s: (m.einsum("i,j->ji", u, v), m.einsum(",i->", s, u)),
    lambda m, row, X: (m.einsum("ij,ij->j", row, X), m.einsum("ij->ji", row)),
    lambda m, K, B: (m.einsum("ij,kj->ik", K, B), m.einsum("ij->i", B)),
    finite=True,
)

GROUPS = {name.lower(): group for name, group in dict(globals()).items() if name.isupper()}
