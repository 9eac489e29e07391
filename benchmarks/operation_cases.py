"""The cases of `operations.py`: one or more for every public operation, on large inputs.

Tensor and signal cases are expressions, in which `m` is tensorlib or NumPy and other names choose
among `INPUTS`. Linear algebra and special functions use the tables of their tests.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import scipy.interpolate
import scipy.signal

import tensorlib.tensor as pt
from tests.linalg import test_table as linalg_table
from tests.signal import test_signal as signal_table
from tests.tensor import test_special as special_table
from tests.tensor.reference import numpy


class Case(NamedTuple):
    """`ours` takes variables and each of `references` arrays. The quickest reference counts."""

    name: str
    arguments: Callable[[], list[np.ndarray]]
    ours: Callable[..., Any]
    references: list[Callable[..., Any]]


N, SIDE = 10**6, 1000
RNG = np.random.default_rng(0)


def _reals(*shape: int, low: float = -2.0, high: float = 2.0) -> Callable[[], np.ndarray]:
    return lambda: RNG.uniform(low, high, shape)


INPUTS: dict[str, Callable[[], Any]] = {
    **dict.fromkeys("xy", _reals(N)),
    **dict.fromkeys("XY", _reals(SIDE, SIDE)),
    **dict.fromkeys("uv", _reals(SIDE)),
    **dict.fromkeys("AB", _reals(300, 300)),
    **dict.fromkeys("ST", _reals(100, 100, 100)),
    "s": _reals(),
    "z": lambda: RNG.uniform(-2, 2, 2 * N).view("complex128"),
    "p": _reals(N, low=1.0, high=9.0),
    "fraction": _reals(N, low=0.0, high=1.0),
    "factors": _reals(N, low=0.999, high=1.001),
    "single": lambda: RNG.uniform(0.1, 2, N).astype("float32"),
    "tall": _reals(N // 10, 10),
    "w": _reals(10),
    "square": _reals(10, 10),
    "thin": _reals(SIDE, 10),
    "design": _reals(5000, 200),
    "tiny": _reals(N // 16, 4, 4),
    "fortran": lambda: np.asfortranarray(RNG.uniform(-2, 2, (SIDE, SIDE))),
    "tall_fortran": lambda: np.asfortranarray(RNG.uniform(-2, 2, (N // 10, 10))),
    **dict.fromkeys("ij", lambda: RNG.integers(1, SIDE, N)),
    "positions": lambda: RNG.integers(0, N, N),
    "perm": lambda: RNG.permutation(N),
    "order": lambda: RNG.permutation(SIDE),
    "columns": lambda: RNG.integers(0, SIDE, (SIDE, SIDE)),
    "counts": lambda: RNG.integers(0, 3, N),
    "records": lambda: RNG.integers(0, 9, (N // 50, 4)),
    **dict.fromkeys("bc", lambda: RNG.random(N) < 0.5),
    "knots": lambda: np.linspace(-2, 2, SIDE),
    "n": lambda: np.int64(N),
    "side": lambda: np.int64(SIDE),
    "series": _reals(N // 10),
    **{f"kernel{n}": _reals(n) for n in (3, 12, 100, 1000, 10000)},
    "spend": _reals(10000, 10, low=0.0),
    "rates": _reals(10, low=0.1, high=0.9),
}


def _each(names: str, *calls: str) -> list[str]:
    return [f"m.{name}({call})" for name in names.split() for call in calls]


def _calls(text: str) -> list[str]:
    return [f"m.{call.strip()}" for call in re.split(r"[;\n]", text.strip())]


# An expression, or ours followed by what NumPy or SciPy would write instead.
EXPRESSIONS: list[str | tuple[str, ...]] = [
    *_each("add sub mul true_div int_div mod divmod maximum minimum largest smallest", "x, y"),
    *_each("arctan2 hypot logaddexp isclose allclose lt le gt ge eq neq", "x, y"),
    *_each("neg abs sign square reciprocal deg2rad rad2deg nan_to_num identity", "x"),
    *_each("floor ceil trunc round round_half_to_even round_half_away_from_zero iround", "x"),
    *_each("exp exp2 expm1 sigmoid softplus sin cos tan arctan sinh cosh tanh arcsinh", "x"),
    *_each("isnan isinf isfinite isposinf isneginf", "x"),
    *_each("real imag angle conj abs exp sqrt sum", "z"),
    ("m.complex(x, y)", "x + 1j * y"),
    ("m.complex_from_polar(p, x)", "p * m.exp(1j * x)"),
    ("m.fft.rfft(X)", "m.fft.rfft(X)[..., None].view('float64')"),
    *_each("sqrt log log2 log10 log1p arccosh", "p"),
    *_each("arcsin arccos arctanh", "fraction"),
    *_each("square exp log tanh sin sum max sort", "single"),
    *_each("add mul int_div mod ceil_intdiv and_ or_ xor", "i, j"),
    *_each("left_shift right_shift pow", "i, counts"),
    *_each("logical_and logical_or logical_xor", "b, c"),
    *_calls("""
        pow(p, x); log1mexp(-p); clip(x, -1, 1); switch(b, x, y); where(b, x, y); invert(i)
        logical_not(b); cast(i, 'float64'); cast(x, 'int32'); int_div(i, 7)
    """),
    *_each("sum mean var std max min ptp argmax logsumexp", "x", "X, 0", "X, 1", "tall, 1"),
    *_each("sum max", "tall, 0", "i"),
    *_each("cumsum", "x", "X, 0", "X, 1"),
    *_each("count_nonzero sum", "b"),
    *_calls("all(b | ~b); any(x > 9)"),
    *_calls("prod(factors); cumprod(factors); argmin(x); argmin(X, 1); max_and_argmax(X, 1)"),
    *_each("sort argsort median", "x", "X, 0", "X, 1", "tall, 1", "i"),
    *_each("unique", "x", "i", "i, True, True, True", "i, return_counts=True", "records, axis=0"),
    *_calls("""
        quantile(x, [0.1, 0.9]); searchsorted(knots, x); inverse_permutation(perm); bincount(i)
        bincount(i, x); interp(x, knots, v); searchsorted(knots, m.linspace(-2, 2, n))
        interp(m.linspace(-2, 2, n), knots, v)
    """),
    ("m.interpolate1d(knots, v)(x)", "scipy.interpolate.interp1d(knots, v)(x)"),
    *_each("zeros ones empty arange bartlett", "n"),
    *_each("zeros_like ones_like empty_like as_tensor tensor_copy", "x"),
    *_each("linspace logspace geomspace", "1, 2, n"),
    *_calls("""
        full(n, s); full_like(x, s); alloc(s, n); fill(x, s); meshgrid(u, v); mgrid[:side, :side]
        ogrid[:n, :n]; ravel(X); flatten(T, 2); reshape(x, (side, -1)); reshape(x, (side, -1)) @ v
        transpose(X); transpose(tall); matrix_transpose(T); swapaxes(T, 0, 1); moveaxis(T, 0, 2)
        expand_dims(x, 0); squeeze(x[None]); shape_padleft(x); shape_padright(x); atleast_1d(x)
        shape_padaxis(X, 1); atleast_2d(x); atleast_3d(x); broadcast_to(v, (side, side))
        broadcast_arrays(X, v); concatenate([x, y]); concatenate([tall, tall], 1); stack([x, y])
        stack([x, y], 1); join(1, X, Y); append(x, y); hstack([x, y]); vstack([X, Y])
        column_stack([x, y]); horizontal_stack(X, Y); vertical_stack(X, Y); stacklists([x, y])
        flip(x); flip(X, 0); roll(x, 5); roll(X, 5, 0); roll(X, 5, 1); repeat(x, 2); tile(v, side)
        repeat(x, counts); repeat(X, 2, 0); diff(x); diff(X, 2, 0)
    """),
    ("m.atleast_Nd(x, n=2)", "x[None]"),
    ("m.specify_shape(x, [n])", "x"),
    ("m.specify_broadcastable(x[None], 0)", "x[None]"),
    ("m.join_dims(T, 0, 2)", "T.reshape(-1, 100)"),
    ("m.split_dims(x, (side, -1))", "x.reshape(side, -1)"),
    ("m.split(x, [side, n - side])", "m.split(x, [side])"),
    ("m.concat_with_broadcast([X, v[None]])", "m.vstack([X, v])"),
    ("m.pack(X, y)[0]", "m.hstack([X.ravel(), y])"),
    ("m.unpack(x, [(side,), (n - side,)])", "m.split(x, [side])"),
    ("m.vectorize(m.dot, '(i),(i)->()')(X, v)", "X @ v"),
    *(
        f"m.pad({x}, 9, {mode!r})"
        for x in "xX"
        for mode in ("constant", "edge", "wrap", "reflect", "linear_ramp", "mean")
    ),
    *_each("eye tri tril_indices triu_indices", "side"),
    *_each("tril triu identity_like tril_indices_from triu_indices_from diagonal trace", "X"),
    *_calls("""
        diag(v); fill_diagonal(X, s); fill_diagonal_offset(X, s, 2); take(x, positions); take(v, i)
        take(X, order, 0); take(X, order, 1); take_along_axis(X, columns, 1); compress(b, x)
        choose(counts, [x, y, p]); nonzero(b); nonzero(X > 0); flatnonzero(x > 1.99)
        nonzero_values(counts); unravel_index(positions, (side, side))
        ravel_multi_index((i, j), (side, side))
    """),
    *("x[b]", "X[i, j]", "x[::2]", "X[:, 1:]"),
    ("m.set_subtensor(x[perm], y)", "m.set(x, perm, y)"),
    ("m.inc_subtensor(v[i], x)", "m.inc(v, i, x)"),
    *("A @ B", "A.T @ B", "A @ B.T", "A @ A.T", "design.T @ design", "tall.T @ tall", "x @ y"),
    *("X @ v", "v @ X", "tall @ w", "series @ tall", "fortran @ v", "tall_fortran @ w"),
    *("X @ thin", "tall @ square", "tiny @ tiny", "fortran.sum(0)", "fortran @ thin"),
    *_calls("""
        dot(A, B); matmul(S, T); inner(A, B); outer(u, v); matvec(X, v); vecmat(v, X); cov(A)
        vecdot(X, Y); tensordot(S, T)
    """),
    *(
        (f"m.einsum({call})", f"m.einsum({call})", f"m.einsum({call}, optimize=True)")
        for call in (
            "'ij,ij->i', X, Y",
            "'ij,ij->j', X, Y",
            "'ij,ij->', X, Y",
            "'ij,ij->i', tall, tall",
            "'ij,j->i', X, v",
            "'bij,bj->bi', T, S[0]",
            "'bij,bkj->bik', S, T",
            "'i,ij,j', u, X, v",
        )
    ),
    *(
        (f"m.einsum({call})", f"m.einsum({call}, optimize=True)")
        for call in (
            "'ij,jk,kl->il', X, Y, thin",
            "'ji,jk,kl->il', thin, X, Y",
            "'ij,kj,kl->il', thin, thin, thin",
            "'ni,ij,nj->n', tall, square, tall",
            "'ni,n,nj->ij', tall, series, tall",
        )
    ),
    *(
        tuple(f"{f}(series, kernel{n})" for f in ("m.signal.convolve1d", "m.convolve", "by_fft"))
        for n in (3, 12, 100, 1000, 10000)
    ),
    ("m.signal.convolve1d(series, series)", "by_fft(series, series)"),
    ("m.signal.convolve1d(X, kernel100)", "by_fft(X, kernel100[None], axes=1)"),
    ("m.signal.convolve2d(A, square)", "scipy.signal.convolve2d(A, square)"),
    ("m.signal.logistic_saturation(p, 0.5)", "m.tanh(p / 4)"),
    ("m.signal.michaelis_menten(p, 2, 3)", "2 * p / (3 + p)"),
    ("m.signal.hill_function(p, 1.5, 3)", "1 / (1 + (3 / p) ** 1.5)"),
    ("m.signal.geometric_adstock(spend, rates)", "carried(spend, rates ** lags)"),
    ("m.signal.delayed_adstock(spend, rates, 2)", "carried(spend, rates ** (lags - 2) ** 2)"),
    ("m.signal.weibull_adstock(spend, 1 + rates, 2)", "carried(spend, weibull(1 + rates, 2, 12))"),
]


def _carried(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.stack([np.convolve(a, b)[: len(a)] for a, b in zip(x.T, weights.T, strict=True)], 1)


_HELPERS = {
    "scipy": scipy,
    "by_fft": scipy.signal.fftconvolve,
    "carried": _carried,
    "lags": signal_table.lags(12),
    "weibull": signal_table.weibull_pdf,
}


@cache
def _input(name: str) -> np.ndarray:
    return np.asarray(INPUTS[name]())


def _expression_case(ours: str, *theirs: str) -> Case:
    words = re.findall(r"(?<![.\w])\w+", re.sub("'.*?'", "", ours))
    names = sorted(INPUTS.keys() & words)

    def function(text: str, module: Any) -> Callable[..., Any]:
        return eval(f"lambda {', '.join(names)}: {text}", {"m": module, **_HELPERS})

    references = [function(text, numpy) for text in theirs or [ours]]
    name = re.sub(r"\bm\.", "", ours)
    return Case(name, lambda: [*map(_input, names)], function(ours, pt), references)


def _matrices(row: Any) -> list[np.ndarray]:
    kinds, (own,) = linalg_table.kinds_of([row])
    drawn = linalg_table.draw([row], 0, {"n": 200, "m": 300, "k": 8})
    return [drawn[kinds.index(kind)] for kind in own]


def _linalg_cases() -> Iterator[Case]:
    for row in (row for rows in linalg_table.GROUPS.values() for row in rows):
        options = [f"{key}={x!r}" for key, x in getattr(row.ours, "keywords", {}).items()]
        name = f"linalg.{row.name}({', '.join([*row.operands.split(), *options])})"
        yield Case(name, partial(_matrices, row), row.ours, [row.reference])


def _scattered(points: list[tuple[float, ...]]) -> list[np.ndarray]:
    """Many arguments near the points at which the tests check derivatives."""
    *others, last = RNG.choice(np.array(points, "float64"), 10**4).T.copy()
    return [*others, last * RNG.uniform(0.5, 1, len(last))]


def _special_cases() -> Iterator[Case]:
    for name, row in special_table.TABLE.items():
        function = getattr(pt.special, name)
        yield Case(f"special.{name}", partial(_scattered, row.points), function, [row.reference])
    for name, reference in special_table.OVER_AXES.items():
        ours, theirs = (partial(f, axis=1) for f in (getattr(pt.special, name), reference))
        yield Case(f"special.{name}(X, 1)", lambda: [_input("X")], ours, [theirs])


CASES = [
    *(_expression_case(*((x,) if isinstance(x, str) else x)) for x in EXPRESSIONS),
    *_linalg_cases(),
    *_special_cases(),
]
