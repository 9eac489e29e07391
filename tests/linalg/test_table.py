"""Every public function against NumPy or SciPy: values, batches, edge cases and derivatives."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import scipy.linalg as sl

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import linalg as la
from tensorlib.graph.replace import vectorize_graph
from tests.support import assert_close


class Row(NamedTuple):
    """`operands` has a shape for each, in letters; "P" is square and close to positive definite."""

    name: str
    operands: str
    reference: Callable
    ours: Callable


def row(name, operands, reference=None, **options):
    reference = reference or partial(getattr(sl, name), **options)
    return Row(name, operands, reference, partial(getattr(la, name), **options))


def signs(columns):
    if not columns.size:
        return 1
    return np.sign(np.take_along_axis(columns, abs(columns).argmax(0)[None], 0)[0])


def signed_eigh(a, lower=True):
    values, vectors = sl.eigh(a, lower=lower)
    return values, vectors * signs(vectors)


def signed_svd(a):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return u * signs(u), s, (vh.T * signs(u)).T


def full_svd(a):
    """The extra vectors are those with which `qr` completes the others."""
    u, s, vh = signed_svd(a)
    extras = [sl.qr(basis)[0][:, len(s) :] for basis in (u, vh.T)]
    left, right = (np.hstack([b, x * signs(x)]) for b, x in zip((u, vh.T), extras, strict=True))
    return left, s, right.T


def pivot_orders(a):
    order = sl.lu(a, p_indices=True)[0]
    return order, np.argsort(order).astype("int32")


def our_pivot_orders(a):
    pivots = la.lu_factor(a)[1]
    return [la.pivot_to_permutation(pivots, inverse).astype("int32") for inverse in (False, True)]


def blocks(a, b):
    return a[:, None, :, None] * b[None, :, None, :]


def tensorinv(module, a, b):
    return module.tensorinv(blocks(a, b).transpose(1, 0, 2, 3))


def tensorsolve(module, a, b, c):
    return module.tensorsolve(blocks(a, b), c, axes=(1, 0))


def squared(decompose):
    return lambda a, b: [x * x for x in decompose(a, b)]


def norm(operands, **options):
    return row("norm", operands, partial(np.linalg.norm, **options), **options)


def lu_solve(module, a, b, trans):
    return module.lu_solve(module.lu_factor(a), b, trans)


def cho_solve(module, c, b, lower):
    return module.cho_solve((c, lower), b)


def band(a, width):
    return np.triu(np.tril(a, width), -width)


def real_parts(results):
    return [part for x in results for part in (x.real, x.imag)]


def eig(module, a):
    """Products that the vectors' signs leave alone, though not their phases."""
    values, vectors = module.eig(a)
    return real_parts([values, vectors * vectors])


def unsigned_schur(module, a):
    """LAPACK's signs follow its number of iterations, which depends on the precision."""
    return [x * x for x in module.schur(a)]


def sorted_schur(module, a):
    """The eigenvalues' order and the projection on those that come first, which are unique."""
    form, vectors = module.schur(a, sort="lhp")[:2]
    return form.diagonal(), (vectors * (form.diagonal() < 0)) @ vectors.T


def complex_schur(a):
    form, vectors = la.schur(a, output="complex")
    return (vectors @ form @ vectors.conj().T).real, (abs(form.diagonal()) ** 3).sum()


def lstsq(module, a, b, rcond=None):
    return module.lstsq(a, b, rcond)


def riccati(module, a, b, q):
    return module.solve_discrete_are(3 * a / abs(a).sum(0).max(), b, q + q.T, b.T @ q.T @ q @ b)


def gttrf(a):
    return sl.lapack.dgttrf(*(np.diagonal(a, k) for k in (-1, 0, 1)))[:5]


def tridiagonal_transposed(a, b):
    return la.tridiagonal_lu_solve(la.tridiagonal_lu_factor(a), b, b_ndim=2, transposed=True)


SIZES = {"n": 4, "m": 6, "k": 2}
GROUPS = {
    "triangular": [
        row("cholesky", "P", lower=True),
        row("cholesky", "P", lower=False),
        row("solve_triangular", "P nk", lower=True),
        row("solve_triangular", "P n", trans="T"),
        row("solve_triangular", "P nm", lower=True, unit_diagonal=True, trans=1),
        Row("cho_solve", "P n", *(partial(cho_solve, m, lower=True) for m in (sl, la))),
        Row("cho_solve", "P nk", *(partial(cho_solve, m, lower=False) for m in (sl, la))),
        row("solve", "P nk", assume_a="pos"),
        row("solve", "P n", assume_a="pos", lower=True),
        row("solve", "P n", lambda a, b: sl.solve(band(a, 0), b), assume_a="diagonal"),
        row("solve", "P n", lambda a, b: sl.solve(np.tril(a), b), assume_a="lower triangular"),
    ],
    "general": [
        row("solve", "nn nk"),
        row("solve", "nn n", lambda a, b: sl.solve(a.T, b), transposed=True),
        row("solve", "P n", assume_a="sym"),
        row("solve", "P n", lambda a, b: sl.solve(band(a, 1), b), assume_a="tridiagonal"),
        row("inv", "nn"),
        row("matrix_inverse", "nn", sl.inv),
        row("det", "nn", np.linalg.det),
        row("slogdet", "nn", np.linalg.slogdet),
    ],
    "lu": [
        row("lu", "nn"),
        row("lu", "nn", permute_l=True),
        row("lu", "nn", p_indices=True),
        row("lu_factor", "nn"),
        Row("pivot_to_permutation", "nn", pivot_orders, our_pivot_orders),
        Row("lu_solve", "nn n", *(partial(lu_solve, m, trans=0) for m in (sl, la))),
        Row("lu_solve", "nn nk", *(partial(lu_solve, m, trans=1) for m in (sl, la))),
    ],
    "qr": [
        row("qr", "nn"),
        row("qr", "mn", mode="economic"),
        row("qr", "nm", lambda a: sl.qr(a)[1], mode="r"),
        row("qr", "mn"),
    ],
    "eigh": [
        row("eigh", "nn", signed_eigh),
        row("eigh", "nn", partial(signed_eigh, lower=False), UPLO="U"),
        Row("eigh", "nn P", squared(sl.eigh), squared(la.eigh)),
        row("eigvalsh", "nn", lower=False),
    ],
    "svd": [
        row("svd", "mn", signed_svd, full_matrices=False),
        row("svd", "nm", compute_uv=False),
        row("svd", "nm", full_svd),
        row("pinv", "mn", np.linalg.pinv),
        row("pinv", "nn", partial(np.linalg.pinv, hermitian=True), hermitian=True),
    ],
    "products": [
        row("trace", "nm", np.trace),
        row("kron", "nk km", np.kron),
        row("kron", "k nk", np.kron),
        row("block_diag", "nk k kn"),
        row("matrix_dot", "nk km m", lambda *xs: np.linalg.multi_dot(xs)),
        *(row("matrix_power", "nn", partial(np.linalg.matrix_power, n=n), n=n) for n in (0, 5, -2)),
    ],
    "expm": [row("expm", "nn")],
    "tridiagonal": [
        row("tridiagonal_lu_factor", "nn", gttrf),
        Row(
            "tridiagonal_lu_solve",
            "nn nk",
            lambda a, b: sl.solve(band(a, 1).T, b),
            tridiagonal_transposed,
        ),
    ],
    "spectra": [
        Row("eig", "nn", *(partial(eig, m) for m in (np.linalg, la))),
        Row("schur", "nn", *(partial(unsigned_schur, m) for m in (sl, la))),
        Row("schur", "nn", *(partial(sorted_schur, m) for m in (sl, la))),
        Row("schur", "nn", lambda a: (a, (abs(sl.eigvals(a)) ** 3).sum()), complex_schur),
    ],
    "lstsq": [
        Row("lstsq", "mn m", *(partial(lstsq, m) for m in (np.linalg, la))),
        Row("lstsq", "nm nk", *(partial(lstsq, m, rcond=0.5) for m in (np.linalg, la))),
    ],
    "quadratic": [
        row("sqrtm", "P"),
        Row("solve_discrete_are", "nn nk P", *(partial(riccati, m) for m in (sl, la))),
    ],
    "equations": [
        row("solve_discrete_lyapunov", "P nn"),
        row("solve_continuous_lyapunov", "P nn"),
        row("solve_sylvester", "P kk nk"),
        Row("tensorinv", "P kk", *(partial(tensorinv, m) for m in (np.linalg, la))),
        Row("tensorsolve", "P kk nk", *(partial(tensorsolve, m) for m in (np.linalg, la))),
    ],
    "norms": [
        *(norm("m", ord=order) for order in (None, 0, 1, 3, -1.5, np.inf, -np.inf)),
        *(norm("nm", ord=order) for order in ("fro", "nuc", 1, -2, np.inf)),
        norm("knm", ord=-1, axis=(2, 0), keepdims=True),
        norm("nm", axis=0),
    ],
}


def listed(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def kinds_of(rows):
    """The group's distinct operands, and those of each row. Rows share them, to compile quickly."""
    per_row = [list(enumerate(row.operands.split())) for row in rows]
    return sorted({kind for kinds in per_row for kind in kinds}), per_row


def apply(rows, which, operands):
    kinds, per_row = kinds_of(rows)
    given = dict(zip(kinds, operands, strict=True))
    return [
        x
        for row, own in zip(rows, per_row, strict=True)
        for x in listed(getattr(row, which)(*(given[kind] for kind in own)))
    ]


def draw(rows, seed, sizes=SIZES):
    rng, values = np.random.default_rng(seed), []
    for _, kind in kinds_of(rows)[0]:
        x = rng.normal(size=[sizes[letter] for letter in kind.replace("P", "nn")])
        # Not quite symmetric, so that reading the wrong triangle shows.
        values.append(x @ x.T / len(x) + 2 * np.eye(len(x)) + x / 50 if kind == "P" else x)
    return values


def variables(values, dtype="float64", static=False):
    return [pt.tensor(dtype=dtype, shape=x.shape if static else (None,) * x.ndim) for x in values]


def assert_all_close(actual, expected, tolerance=1e-9):
    for ours, theirs in zip(actual, expected, strict=True):
        scale = np.abs(theirs).max(initial=1)
        assert_close(ours, theirs, rtol=tolerance, atol=tolerance * scale)


@pytest.fixture(params=GROUPS)
def rows(request):
    return GROUPS[request.param]


def test_every_public_name_has_a_row():
    assert {row.name for rows in GROUPS.values() for row in rows} == set(la.__all__)


def test_values_of_any_size(rows, mode):
    inputs = variables(draw(rows, 0))
    fn = tl.function(inputs, apply(rows, "ours", inputs), mode=mode)
    large = {"n": 18, "m": 23, "k": 19}  # Native code turns to LAPACK for these.
    for sizes in [SIZES] if mode == "JAX" else [SIZES, large]:
        values = draw(rows, 0, sizes)
        assert_all_close(fn(*values), apply(rows, "reference", values))

    poisoned = [np.full_like(x, np.nan) for x in draw(rows, 0)]
    fn(*(np.full_like(x, np.inf) for x in poisoned))
    for result in fn(*poisoned):
        # What does not depend on the values, such as a permutation, may stay.
        assert np.isnan(result).any() or (result == result.round()).all()


@pytest.mark.usefixtures("unoptimised_c")
def test_batches_in_single_precision(rows, mode):
    members = [draw(rows, seed) for seed in (1, 2)]
    inputs = variables(members[0], "float32")
    stacks = [np.stack(values).astype("float32") for values in zip(*members, strict=True)]
    batched = variables(stacks, "float32", static=True)
    outputs = vectorize_graph(apply(rows, "ours", inputs), dict(zip(inputs, batched, strict=True)))
    assert {x.dtype for x in outputs} <= {"float32", "int32"}
    results = tl.function(batched, outputs, mode=mode)(*stacks)
    for at, values in enumerate(members):
        expected = apply(rows, "reference", values)
        # A power of zero does not depend on the values, so it gets no batch axis.
        own = [
            np.broadcast_to(x, (2, *np.shape(y)))[at]
            for x, y in zip(results, expected, strict=True)
        ]
        assert_all_close(own, expected, 2e-4)


@pytest.mark.usefixtures("unoptimised_c")
def test_first_and_second_derivatives(rows, mode):
    """Along a random direction, against differences of the reference and then of our gradient."""
    values, direction, step = draw(rows, 3), draw(rows, 4), 1e-6
    inputs, rng = variables(values, static=True), np.random.default_rng(5)
    weights = [
        rng.normal(size=np.shape(x)) / np.abs(x).max(initial=1)
        for x in apply(rows, "reference", values)
    ]

    def dot(xs, ys):
        return sum((x * y).sum() for x, y in zip(xs, ys, strict=True))

    def shifted(sign):
        return [x + sign * step * d for x, d in zip(values, direction, strict=True)]

    first = tl.grad(dot(apply(rows, "ours", inputs), weights), inputs)
    second = tl.grad(dot(first, direction), inputs, disconnected_inputs="ignore")
    fn = tl.function(inputs, first + second, mode=mode)
    results, count = fn(*values), len(inputs)

    above, below = (dot(apply(rows, "reference", shifted(sign)), weights) for sign in (1, -1))
    assert_close(dot(results[:count], direction), (above - below) / (2 * step), rtol=1e-6)
    pairs = zip(fn(*shifted(1))[:count], fn(*shifted(-1))[:count], strict=True)
    assert_all_close(results[count:], [(a - b) / (2 * step) for a, b in pairs], 1e-6)
