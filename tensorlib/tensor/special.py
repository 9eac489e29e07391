"""Special functions, with SciPy's names and values. Arguments outside a domain give NaN.

Each has gradients of any order in every continuous argument, but for the order of `jv`.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from tensorlib import dtypes
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops import scalar as s
from tensorlib.ops.composite import LogSoftmax, Softmax
from tensorlib.ops.elemwise import cast, common_dtype
from tensorlib.ops.special import bessel, gammas, hypergeometric, incomplete, normal
from tensorlib.tensor.arguments import as_operand
from tensorlib.tensor.elementwise import logaddexp
from tensorlib.tensor.reductions import logsumexp
from tensorlib.tensor.shape import normalize_axes

__all__ = [
    "beta", "betainc", "betaincinv", "betaln", "chi2sf", "digamma", "erf", "erfc", "erfcinv",
    "erfcx", "erfinv", "expit", "factorial", "gamma", "gammainc", "gammaincc", "gammainccinv",
    "gammaincinv", "gammal", "gammaln", "gammau", "hyp2f1", "i0", "i0e", "i1", "i1e", "iv", "ive",
    "j0", "j1", "jv", "kn", "kv", "kve", "log_betainc", "log_gammainc", "log_gammaincc", "log_ndtr",
    "log_softmax", "logaddexp", "logit", "logsumexp", "ndtr", "ndtri", "ndtri_exp", "owens_t",
    "poch", "polygamma", "psi", "softmax", "tri_gamma", "xlog1py", "xlogy",
]  # fmt: skip


def _in_double(function: Callable[..., Variable], *arguments: Any) -> Variable:
    """Single precision would lose every digit to cancellation, in the gradients above all."""
    values = [*map(as_operand, arguments)]
    result = function(*(cast(x, "float64") for x in values))
    return cast(result, dtypes.floating(common_dtype(values)))


def erf(x: Any) -> Variable:
    """The error function."""
    return normal.erf(x)


def erfc(x: Any) -> Variable:
    """`1 - erf(x)`, accurate for large `x`."""
    return _in_double(normal.erfc, x)


def erfcx(x: Any) -> Variable:
    """`exp(x**2) * erfc(x)`, which does not underflow."""
    return _in_double(normal.erfcx, x)


def erfinv(x: Any) -> Variable:
    """The inverse of `erf`."""
    return _in_double(normal.erfinv, x)


def erfcinv(x: Any) -> Variable:
    """The inverse of `erfc`."""
    return _in_double(normal.erfcinv, x)


def ndtr(x: Any) -> Variable:
    """The standard normal distribution function."""
    return _in_double(lambda x: normal.erfc(x * -math.sqrt(0.5)) / 2, x)


def log_ndtr(x: Any) -> Variable:
    """The logarithm of `ndtr`, accurate in both tails."""
    return _in_double(normal.log_ndtr, x)


def ndtri(p: Any) -> Variable:
    """The inverse of `ndtr`."""
    return _in_double(lambda p: -math.sqrt(2) * normal.erfcinv(2 * p), p)


def ndtri_exp(x: Any) -> Variable:
    """The inverse of `log_ndtr`."""
    return _in_double(normal.ndtri_exp, x)


def owens_t(h: Any, a: Any) -> Variable:
    """Owen's T function: P(X > h and 0 < Y < a X) for independent standard normals."""
    return _in_double(normal.owens_t, h, a)


def gamma(x: Any) -> Variable:
    """The gamma function."""
    return _in_double(gammas.gamma, x)


def gammaln(x: Any) -> Variable:
    """The logarithm of the gamma function's absolute value."""
    return gammas.gammaln(x)


def digamma(x: Any) -> Variable:
    """The derivative of `gammaln`."""
    return gammas.digamma(x)


def tri_gamma(x: Any) -> Variable:
    """The derivative of `digamma`."""
    return _in_double(gammas.trigamma, x)


def polygamma(n: Any, x: Any) -> Variable:
    """The `n`-th derivative of `digamma`, for whole `n >= 0`."""
    return _in_double(gammas.polygamma, n, x)


def factorial(n: Any) -> Variable:
    """`gamma(n + 1)`."""
    return _in_double(lambda n: gammas.gamma(n + 1), n)


def poch(z: Any, m: Any) -> Variable:
    """The rising factorial, `gamma(z + m) / gamma(z)`."""
    return _in_double(gammas.poch, z, m)


def betaln(a: Any, b: Any) -> Variable:
    """The logarithm of the beta function's absolute value."""
    return _in_double(gammas.betaln, a, b)


def beta(a: Any, b: Any) -> Variable:
    """The beta function, `gamma(a) * gamma(b) / gamma(a + b)`."""

    def signed(a: Variable, b: Variable) -> Variable:
        sign = gammas.gamma_sign(a) * gammas.gamma_sign(b) * gammas.gamma_sign(a + b)
        return sign * s.exp(gammas.betaln(a, b))

    return _in_double(signed, a, b)


def gammainc(k: Any, x: Any) -> Variable:
    """The regularised lower incomplete gamma function: P(X < x) for X ~ Gamma(k, 1)."""
    return _in_double(incomplete.gammainc, k, x)


def gammaincc(k: Any, x: Any) -> Variable:
    """`1 - gammainc(k, x)`, accurate for large `x`."""
    return _in_double(incomplete.gammaincc, k, x)


def log_gammainc(k: Any, x: Any) -> Variable:
    """The logarithm of `gammainc`, accurate where that underflows or rounds to 1."""
    return _in_double(incomplete.log_gammainc, k, x)


def log_gammaincc(k: Any, x: Any) -> Variable:
    """The logarithm of `gammaincc`, accurate where that underflows or rounds to 1."""
    return _in_double(incomplete.log_gammaincc, k, x)


def gammaincinv(k: Any, p: Any) -> Variable:
    """The `x` at which `gammainc(k, x)` is `p`."""
    return _in_double(incomplete.gammaincinv, k, p)


def gammainccinv(k: Any, p: Any) -> Variable:
    """The `x` at which `gammaincc(k, x)` is `p`."""
    return _in_double(incomplete.gammainccinv, k, p)


def gammal(k: Any, x: Any) -> Variable:
    """The lower incomplete gamma function, `gamma(k) * gammainc(k, x)`."""
    return _in_double(lambda k, x: gammas.gamma(k) * incomplete.gammainc(k, x), k, x)


def gammau(k: Any, x: Any) -> Variable:
    """The upper incomplete gamma function, `gamma(k) * gammaincc(k, x)`."""
    return _in_double(lambda k, x: gammas.gamma(k) * incomplete.gammaincc(k, x), k, x)


def chi2sf(x: Any, k: Any) -> Variable:
    """P(X > x) for a chi-squared X with `k` degrees of freedom."""
    return _in_double(lambda x, k: incomplete.gammaincc(k / 2, s.maximum(x, 0) / 2), x, k)


def betainc(a: Any, b: Any, x: Any) -> Variable:
    """The regularised incomplete beta function: P(X < x) for X ~ Beta(a, b)."""
    return _in_double(incomplete.betainc, a, b, x)


def log_betainc(a: Any, b: Any, x: Any) -> Variable:
    """The logarithm of `betainc`, accurate where that underflows or rounds to 1."""
    return _in_double(incomplete.log_betainc, a, b, x)


def betaincinv(a: Any, b: Any, p: Any) -> Variable:
    """The `x` at which `betainc(a, b, x)` is `p`."""
    return _in_double(incomplete.betaincinv, a, b, p)


def hyp2f1(a: Any, b: Any, c: Any, z: Any) -> Variable:
    """Gauss's hypergeometric function, for `z <= 1`.

    It loses digits where it oscillates: for large `a` and `b` with a negative `z`, for instance.
    """
    return _in_double(hypergeometric.hyp2f1, a, b, c, z)


def i0(x: Any) -> Variable:
    """`iv(0, x)`."""
    return _in_double(lambda x: bessel.i0e(x) * s.exp(abs(x)), x)


def i1(x: Any) -> Variable:
    """`iv(1, x)`."""
    return _in_double(lambda x: bessel.i1e(x) * s.exp(abs(x)), x)


def i0e(x: Any) -> Variable:
    """`ive(0, x)`."""
    return _in_double(bessel.i0e, x)


def i1e(x: Any) -> Variable:
    """`ive(1, x)`."""
    return _in_double(bessel.i1e, x)


def iv(v: Any, x: Any) -> Variable:
    """The modified Bessel function of the first kind, of order `v`."""
    return _in_double(bessel.iv, v, x)


def ive(v: Any, x: Any) -> Variable:
    """`iv(v, x) * exp(-abs(x))`, which does not overflow."""
    return _in_double(bessel.ive, v, x)


def kv(v: Any, x: Any) -> Variable:
    """The modified Bessel function of the second kind, of order `v`."""
    return _in_double(bessel.kv, v, x)


def kn(v: Any = None, x: Any = None, *, n: Any = None) -> Variable:
    """`kv(n, x)`. The order may be called `n` or `v`."""
    if x is None or (n is None) == (v is None):
        raise TypeError(f"kn takes one order and a point, but got n={n}, v={v} and x={x}.")
    return kv(v if n is None else n, x)


def kve(v: Any, x: Any) -> Variable:
    """`kv(v, x) * exp(x)`, which does not underflow."""
    return _in_double(bessel.kve, v, x)


def jv(v: Any, x: Any) -> Variable:
    """The Bessel function of the first kind, of order `v`. It has no gradient in `v`."""
    return _in_double(bessel.jv, v, x)


def j0(x: Any) -> Variable:
    """`jv(0, x)`."""
    return _in_double(bessel.j0, x)


def j1(x: Any) -> Variable:
    """`jv(1, x)`."""
    return _in_double(bessel.j1, x)


def expit(x: Any) -> Variable:
    """The logistic function, `1 / (1 + exp(-x))`."""
    return s.sigmoid(x)


def logit(x: Any) -> Variable:
    """The inverse of `expit`, `log(x / (1 - x))`."""
    return _in_double(normal.logit, x)


def _times_log(logarithm: Callable[..., Variable], x: Variable, y: Variable) -> Variable:
    return s.switch(s.isnan(y), y, s.absorbing_mul(x, logarithm(y)))


def xlogy(x: Any, y: Any) -> Variable:
    """`x * log(y)`, and zero where `x` is."""
    return _in_double(functools.partial(_times_log, s.log), x, y)


def xlog1py(x: Any, y: Any) -> Variable:
    """`x * log1p(y)`, and zero where `x` is."""
    return _in_double(functools.partial(_times_log, s.log1p), x, y)


def _over_axes(op: type[Softmax | LogSoftmax], x: Any, axis: Any) -> Variable:
    x = as_variable(x)
    axes = tuple(sorted(each - x.ndim for each in normalize_axes(x, axis)))
    return op(axes)(cast(x, dtypes.floating(x.dtype)))


def softmax(c: Any, axis: Any = None) -> Variable:
    """`exp(c)`, scaled to sum to one over axes: by default, over all."""
    return _over_axes(Softmax, c, axis)


def log_softmax(c: Any, axis: Any = None) -> Variable:
    """The logarithm of `softmax`, finite where that underflows."""
    return _over_axes(LogSoftmax, c, axis)


psi = digamma
