"""Named tensors against xarray, in every mode, with gradients and batching.

A row is a function of a namespace and of inputs, as in `tests/tensor/harness.py`. It is called with
`tensorlib.xtensor` and named tensors, and again with xarray's counterparts.
"""

import inspect
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from scipy import signal, special

import tensorlib as tl
import tensorlib.xtensor as ptx
from tests.support import assert_close
from tests.tensor import reference
from tests.tensor.harness import CHECKS, Row, check_rows, listed

DIMS = {
    **dict.fromkeys(["X", "P", "K", "K8", "B"], "a b"),
    **dict.fromkeys(["v", "perm"], "b"),
    **dict.fromkeys(["u", "mask"], "a"),
    **{"Z": "b c", "T": "c a b", "W": "c b a", "S": "a a2", "z": "t", "i": "n", "j": "m", "s": ""},
}


def on_cores(function, arrays, cores, result):
    """A function of the last axes of NumPy arrays, applied to named ones."""
    options = {"input_core_dims": cores, "output_core_dims": [result], "vectorize": True}
    dtype = np.result_type(*arrays)
    return xr.apply_ufunc(function, *arrays, exclude_dims=set(result), **options).astype(dtype)


def updated(x, key, value, add=False):
    if isinstance(x, ptx.type.XTensorVariable):
        return x[key].inc(value) if add else x[key].set(value)
    x = x.copy()
    x[key] = x[key] + value if add else value
    return x


def unstacked(x, dim, parts):
    if isinstance(x, ptx.type.XTensorVariable):
        return x.unstack({dim: parts})
    return xr.DataArray(x.variable.unstack({dim: parts}))


def positive_definite(m, S):
    return m.dot(S, S.rename(a="b2"), "a2") + m.as_xtensor(np.eye(3, dtype=S.dtype), ("a", "b2"))


XARRAY = SimpleNamespace(
    as_xtensor=lambda x, dims: xr.DataArray(x, dims=dims),
    dot=lambda x, y, dim=None: xr.dot(x, y, dim=dim),
    **{name: getattr(xr, name) for name in ("where", "broadcast", "concat", "full_like")},
    **{"zeros_like": xr.zeros_like, "ones_like": xr.ones_like},
    math=SimpleNamespace(
        softmax=lambda x, dim: np.exp(x) / np.exp(x).sum(dim),
        logsumexp=lambda x, dim: np.log(np.exp(x).sum(dim)),
    ),
    linalg=SimpleNamespace(
        cholesky=lambda x, dims: on_cores(np.linalg.cholesky, [x], [dims], dims),
        solve=lambda a, b, dims: on_cores(
            np.linalg.solve, [a, b], [dims[:2], dims[1:]], dims[:1] + dims[2:]
        ),
    ),
    signal=SimpleNamespace(
        convolve1d=lambda x, y, mode, dims: on_cores(
            lambda x, y: signal.convolve(x, y, mode), [x, y], [dims[:1], dims[1:]], dims[:1]
        )
    ),
)


def plain(array):
    """xarray takes a length as a Python integer only."""
    return int(array) if isinstance(array, np.integer) else array


def row(formula, **options):
    names = [*inspect.signature(formula).parameters][1:]

    def results(m, inputs):
        pairs = zip(names, inputs, strict=True)
        return listed(
            formula(m, *(m.as_xtensor(x, DIMS[n].split()) if n in DIMS else x for n, x in pairs))
        )

    def build(_, *inputs):
        return [y.values for y in results(ptx, inputs)]

    def expected(_, *arrays):
        return [y.values for y in results(XARRAY, map(plain, arrays))]

    build.__signature__, build.results = inspect.signature(formula), results
    return Row(build, expected, note=inspect.getsource(formula).strip(), **options)


ROWS = [
    row(lambda m, u, Z, X: (u * Z - X.T, 2 / X + np.exp(u), -abs(X) // 0.3, u < Z)),
    row(lambda m, X, u, v: (m.where(v > 0, u, X), X.where(u > 0, 0.5), X.clip(-1, abs(u)))),
    row(lambda m, K, B: ((K % 3) ** 2, ~B & (K.T > 0), B.all("a"), B.any(), K.astype("int8"))),
    row(lambda m, K8: (K8.sum("a"), K8.cumsum("b"), K8.mean())),
    row(lambda m, T: (T.sum("a"), T.mean(["b", "c"]), T.prod("c"), T.max("b")), finite=True),
    row(lambda m, X: (X.min(), X.var("a", ddof=1), X.std(...)), finite=True),
    row(lambda m, X: (X.cumsum("a"), X.cumprod(["b", "a"]), X.diff("b", 2)), finite=True),
    row(lambda m, X: (m.math.softmax(X, "a"), m.math.logsumexp(X, "b")), finite=True),
    row(lambda m, X, Z: (X @ Z, m.dot(X, Z, ...), X.dot(Z, "a")), finite=True),
    row(lambda m, T, W: (m.dot(T, W, "a"), m.dot(T, W, ["b", "a"])), finite=True),
    row(lambda m, T: (T.T, T.transpose("b", ...), T.rename(a="b", b="a") * 2)),
    row(lambda m, X: (X.expand_dims("n"), X.expand_dims({"n": 2, "m": 1}, axis=(-1, 1)))),
    row(lambda m, X, n: (X.expand_dims(m=n), X.isel(a=slice(1, 2)).squeeze("a"))),
    row(lambda m, T: (T.stack(n=["b", "c"]), T.stack({"n": ["a"], "m": ["c", "b"]}))),
    row(lambda m, T: unstacked(T, "b", {"n": 2, "m": 2})),
    row(lambda m, u, Z: (*m.broadcast(u, Z), u.broadcast_like(Z))),
    row(lambda m, X, Z: m.broadcast(X, Z, exclude=["b"])),
    row(lambda m, X, v: (m.concat([X, X.T * 2], "b"), m.concat([X, v], "a"))),
    row(lambda m, X, v: (m.concat([v, 2 * v], "n"), m.full_like(X, 2) + m.ones_like(v))),
    row(
        lambda m, T: (T[1], T[..., 1:3], T[:, -1, ::-2], T.isel(b=0, c=slice(1)), T[{"a": [2, 0]}])
    ),
    row(lambda m, T, k: (T.isel(a=k), T.head(a=2), T.tail(b=9, a=1), T.thin(2))),
    row(lambda m, T, i, j: (T.isel(a=i, b=j), T.isel(b=i, c=0, a=j.rename(m="n")))),
    row(lambda m, T, perm: (T.isel(a=perm % 3), T[[1, 0], 1, [3, 3, 0]], T.isel(b=perm))),
    row(lambda m, W, K: W.isel(c=K % 2)),
    row(lambda m, X, mask: X.isel(a=mask, b=[1, 0]), ragged=True),
    row(lambda m, T, u, s: (updated(T, {"b": 1}, u), updated(T, {"a": slice(1)}, s, add=True))),
    row(lambda m, T, perm, Z: updated(T, {"a": perm % 3}, Z, add=True)),
    row(lambda m, T, X: updated(T, {"b": [3, 0], "c": 1}, X.T[:2])),
    row(lambda m, S: m.linalg.cholesky(positive_definite(m, S), dims=("b2", "a")), finite=True),
    row(lambda m, S, X: m.linalg.solve(positive_definite(m, S), X, ("b2", "a")), finite=True),
    row(lambda m, S, T: m.linalg.solve(positive_definite(m, S), T, ("b2", "a", "c")), finite=True),
    row(lambda m, z, X: m.signal.convolve1d(z, X, "same", dims=("t", "a")), finite=True),
    row(lambda m, T, z: m.signal.convolve1d(T, z[:2], "valid", dims=("a", "t")), finite=True),
]


@pytest.mark.parametrize("check", CHECKS)
def test_rows(check, mode):
    # Names are gone before a mode sees the graph, so the compiling modes share out the rows.
    share = {"NUMBA": 0, "C": 1, "JAX": 2}.get(mode)
    turn = [*CHECKS].index(check)
    check_rows(ROWS if share is None else ROWS[(share + turn) % 3 :: 3], check, mode)


@pytest.mark.parametrize("row", ROWS, ids=range(len(ROWS)))
def test_dims_come_in_xarrays_order(row):
    arrays = row.sample()
    found = row.build.results(ptx, row.inputs(arrays))
    expected = row.build.results(XARRAY, map(plain, arrays))
    assert [y.dims for y in found] == [y.dims for y in expected], row


SPELLED_OTHERWISE = {
    "bitwise_invert": np.invert,
    "complex": lambda a, b: a + 1j * b,
    "floor_divide": np.floor_divide,
    "gammal": lambda a, x: special.gammainc(a, x) * special.gamma(a),
    "gammau": lambda a, x: special.gammaincc(a, x) * special.gamma(a),
    "ndtri_exp": special.ndtri_exp,
    "tri_gamma": lambda x: special.polygamma(1, x),
    "polygamma": lambda n, x: special.polygamma(n, x),
}
TWO_OPERANDS = """
    add and_ arctan2 bitwise_and bitwise_or bitwise_xor eq equal floor_div floor_divide gammainc
    gammaincc gammainccinv gammaincinv gammal gammau ge greater greater_equal gt int_div iv ive jv
    kve le less less_equal logical_and logical_or logical_xor lt maximum minimum mod mul multiply
    neq not_equal or_ owens_t polygamma pow power second sub subtract true_div true_divide xor
"""
ARITIES = {"betainc": 3, "betaincinv": 3, "clip": 3, "switch": 3, "where": 3, "hyp2f1": 4}
ARITIES |= dict.fromkeys(["complex", *TWO_OPERANDS.split()], 2)


def test_every_elementwise_function_broadcasts_by_name():
    rng = np.random.default_rng(0)
    layouts = [{"a": 2}, {"b": 3, "a": 2}, {"c": 2}, {"a": 2, "b": 3}]
    reals = [xr.DataArray(rng.uniform(0.1, 0.9, [*x.values()]), dims=[*x]) for x in layouts]
    outputs, expected = {}, {}
    for name in set(ptx.math.__all__) - {"cast", "dot", "logsumexp", "softmax"}:
        arrays = reals[: ARITIES.get(name, 1)]
        if name.startswith("bitwise") or name in ("and_", "or_", "xor", "invert"):
            arrays = [(10 * x).astype(int) for x in arrays]
        first = {"arccosh": 1 + arrays[0], "polygamma": (4 * arrays[0]).astype(int)}
        arrays[0] = (first | dict.fromkeys(["log1mexp", "ndtri_exp"], -arrays[0])).get(
            name, arrays[0]
        )
        if name in ("angle", "conj", "conjugate", "imag", "real"):
            arrays = [reals[0] + 1j * reals[1]]
        function = SPELLED_OTHERWISE.get(name) or getattr(special, name, None)
        function = function or getattr(reference.numpy, name)
        outputs[name] = getattr(ptx.math, name)(*arrays)
        expected[name] = xr.apply_ufunc(function, *xr.broadcast(*arrays))
    for name, found in tl.function([], outputs, mode="FAST_COMPILE")().items():
        assert outputs[name].dims == expected[name].dims, name
        assert_close(found, expected[name].values, 1e-9)
