"""`Draw` in JAX: the same distributions from the same state, though not NumPy's values.

A key is one 64-bit word, and bits are a hash of it and a counter. On a CPU that compiles about
twice as fast as `jax.random`, whose Poisson sampler also works in float32 only.

A failed check does not stop traced code, so every loop here ends whatever the parameters are.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln, logit

from tensorlib.link.jax.registry import LoweringSite, lowers
from tensorlib.ops.random import Draw

Size = tuple[int, ...]

# Every proposal is accepted with probability 1/4 or more, and 0.75**300 is 1e-38.
_MAX_ROUNDS = 300
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@lowers(Draw)
def _draw(op: Draw, site: LoweringSite, *inputs: Array) -> list[Array]:
    state, parameters, _ = op.split(inputs)
    state, size = jnp.asarray(state), site.shapes[1]
    # The key is one-to-one in the first word, which an odd step takes through all its values.
    key = jnp.uint64(0)
    for index in reversed(range(6)):
        key = _mix(key + state[index])
    sample = _SAMPLERS[op.sampler]
    values = sample(key, size, *map(jnp.asarray, parameters)) if all(size) else jnp.zeros(size)
    return [state.at[0].add(_GOLDEN), values]


def _mix(z: Array) -> Array:
    """The finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    z = (z ^ z >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> 27) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> 31


def _child(key: Array, number: Any) -> Array:
    """Bits that also serve as a new key. The second round keeps two keys' sequences apart."""
    return _mix(_mix(key + _GOLDEN * jnp.asarray(number).astype("uint64")) ^ ~key)


def _bits(key: Array, size: Size) -> Array:
    return _child(key, jnp.arange(math.prod(size)).reshape(size))


def _open(key: Array, size: Size) -> Array:
    """Uniform values strictly between 0 and 1."""
    return ((_bits(key, size) >> 12).astype("float64") + 0.5) * 2.0**-52


def _bell(u: Array) -> Array:
    return math.sqrt(2) * lax.erf_inv(2 * u - 1)


def _exponential(key: Array, size: Size) -> Array:
    return -jnp.log(_open(key, size))


def _reject(key: Array, start: Array, propose: Callable[[Array], Any], done: Any = False) -> Array:
    """For each element that is not `done`, the first accepted of `(values, accepted)`."""

    def again(state: Any) -> Any:
        count, values, done = state
        proposed, accepted = propose(_child(key, count))
        return count + 1, jnp.where(done, values, proposed), done | accepted

    first = (0, start, jnp.broadcast_to(done, start.shape))
    return lax.while_loop(lambda s: (s[0] < _MAX_ROUNDS) & ~s[2].all(), again, first)[1]


def _log_gamma(key: Array, size: Size, shape: Any) -> Array:
    """Marsaglia and Tsang (2000), as logarithms, because small shapes underflow."""
    d = jnp.where(shape < 1, shape + 1, shape) - 1 / 3

    def propose(key: Array) -> Any:
        u, v, w = _open(key, (3, *size))
        z = _bell(u)
        log_cube = 3 * jnp.log1p(z / jnp.sqrt(9 * d))
        accepted = jnp.log(v) < z * z / 2 + d * (log_cube - jnp.expm1(log_cube))
        return jnp.log(d) + log_cube + jnp.where(shape < 1, jnp.log(w) / shape, 0), accepted

    return _reject(key, jnp.zeros(size), propose)


def _gamma(key: Array, size: Size, shape: Any, scale: Any = 1) -> Array:
    return scale * jnp.exp(_log_gamma(key, size, shape))


def _log_odds(key: Array, size: Size, a: Any, b: Any) -> Array:
    """The logarithm of a ratio of gamma draws."""
    # Below this even the logarithms overflow, and only the ratio of the shapes matters.
    boost = jnp.maximum(1e-200 / jnp.maximum(a, b), 1)
    top, bottom = _log_gamma(
        key, (2, *size), jnp.stack([jnp.broadcast_to(boost * x, size) for x in (a, b)])
    )
    return top - bottom


def _f(key: Array, size: Size, dfnum: Array, dfden: Array, extra: Any = 0) -> Array:
    return jnp.exp(_log_odds(key, size, dfnum / 2 + extra, dfden / 2)) * dfden / dfnum


def _noncentral_chisquare(key: Array, size: Size, df: Array, nonc: Array) -> Array:
    first, second = _bits(key, (2,))
    return _gamma(first, size, df / 2 + _poisson(second, size, nonc / 2), 2)


def _noncentral_f(key: Array, size: Size, dfnum: Array, dfden: Array, nonc: Array) -> Array:
    first, second = _bits(key, (2,))
    return _f(first, size, dfnum, dfden, _poisson(second, size, nonc / 2))


def _standard_t(key: Array, size: Size, df: Array) -> Array:
    first, second = _bits(key, (2,))
    return (
        _bell(_open(first, size))
        * jnp.sqrt(df / 2)
        * jnp.exp(-_log_gamma(second, size, df / 2) / 2)
    )


def _triangular(key: Array, size: Size, left: Array, mode: Array, right: Array) -> Array:
    u, base = _open(key, size), right - left
    rising = left + jnp.sqrt(u * base * (mode - left))
    return jnp.where(
        u * base <= mode - left, rising, right - jnp.sqrt((1 - u) * base * (right - mode))
    )


def _vonmises(key: Array, size: Size, mu: Array, kappa: Array) -> Array:
    """Best and Fisher's (1979) wrapped Cauchy envelope, in half angles, where nothing cancels."""
    b = 1 / (2 * kappa + jnp.hypot(2 * kappa, 1))

    def propose(key: Array) -> Any:
        u, v = _open(key, (2, *size))
        cauchy = jnp.tan(jnp.pi * (u - 0.5))
        t = (1 + b) / 2 * (1 + cauchy**2) / (1 + b * cauchy**2)
        return 2 * jnp.arctan(jnp.sqrt(b) * cauchy), v < t * jnp.exp(1 - t)

    return jnp.mod(mu + _reject(key, jnp.zeros(size), propose) + jnp.pi, 2 * jnp.pi) - jnp.pi


def _wald(key: Array, size: Size, mean: Array, scale: Array) -> Array:
    """Michael, Schucany and Haas (1976), from the larger root, which has no cancellation."""
    first, second = _bits(key, (2,))
    y = _bell(_open(first, size)) ** 2 * mean / scale / 2
    root = 1 + y + jnp.sqrt(y) * jnp.sqrt(2 + y)
    return mean * jnp.where(_open(second, size) * (1 + root) < 1, root, 1 / root)


def _log_factorial_ratio(n: Array, step: Array) -> Array:
    """`log((n + step)! / n!)`, by Stirling's series where the plain difference would cancel.

    It is infinite where `n + step` is negative, which makes such a count impossible.
    """
    x, y = n + 1, n + 1 + step
    series = (x - 0.5) * jnp.log1p(step / x) + step * (jnp.log(y) - 1) + (1 / y - 1 / x) / 12
    return jnp.where(jnp.minimum(x, y) > 1e4, series, gammaln(jnp.maximum(y, 0)) - gammaln(x))


def _ratio_of_uniforms(
    key: Array,
    start: Array,
    mean: Array,
    variance: Array,
    mode: Array,
    log_ratio: Callable[[Array], Array],
    done: Any,
) -> Array:
    """Stadlober (1989). `log_ratio(step)` is `log(pmf(mode + step) / pmf(mode))`."""
    width = math.sqrt(2 / math.e) * jnp.sqrt(variance + 0.5) + 1.5 - math.sqrt(3 / math.e)

    def propose(key: Array) -> Any:
        u, v = _open(key, (2, *start.shape))
        step = jnp.floor(mean - mode + 0.5 + width * (2 * v - 1) / u)
        return mode + step, 2 * jnp.log(u) <= log_ratio(step)

    return _reject(key, start, propose, done)


def _invert(
    key: Array, size: Size, wanted: Array, zero: Array, ratio: Callable[..., Array]
) -> Array:
    """Counts with a mean below 10, given `pmf(0)` and `ratio(k) = pmf(k + 1) / pmf(k)`."""

    def climb(state: Any) -> Any:
        k, mass, left, values = state
        return k + 1, mass * ratio(k), left - mass, values + (left > mass)

    start = (0, zero, jnp.where(wanted, _open(key, size), 0), jnp.zeros(size))
    return lax.while_loop(lambda s: (s[0] < 60) & (s[2] > 0).any(), climb, start)[3]


def _poisson(key: Array, size: Size, lam: Array) -> Array:
    first, second = _bits(key, (2,))
    small, mode = ~(lam >= 10), jnp.floor(lam)

    def log_ratio(step: Array) -> Array:
        return step * jnp.log(lam) - _log_factorial_ratio(mode, step)

    values = _invert(first, size, small, jnp.exp(-lam), lambda k: lam / (k + 1))
    return _ratio_of_uniforms(second, values, lam, lam, mode, log_ratio, small)


def _binomial(key: Array, size: Size, trials: Array, chance: Array) -> Array:
    first, second = _bits(key, (2,))
    n, p = trials.astype("float64"), jnp.minimum(chance, 1 - chance)
    small, mode, odds = ~(n * p >= 10), jnp.floor((n + 1) * p), p / (1 - p)

    def log_ratio(step: Array) -> Array:
        ways = _log_factorial_ratio(mode, step) + _log_factorial_ratio(n - mode, -step)
        return step * jnp.log(odds) - ways

    zero = jnp.exp(n * jnp.log1p(-p))
    rare = _invert(first, size, small, zero, lambda k: odds * (n - k) / (k + 1))
    rare = _ratio_of_uniforms(second, rare, n * p, n * p * (1 - p), mode, log_ratio, small)
    rare = jnp.minimum(rare.astype("int64"), trials)
    return jnp.where(chance > 0.5, trials - rare, rare)


def _hypergeometric(key: Array, size: Size, *counts: Array) -> Array:
    good, bad, taken = (x.astype("float64") for x in counts)
    items = jnp.maximum(good + bad, 1)
    mean, mode = taken * good / items, jnp.floor((taken + 1) * (good + 1) / (good + bad + 2))
    variance = mean * bad / items * (items - taken) / jnp.maximum(items - 1, 1)

    def log_ratio(step: Array) -> Array:
        cells = [
            (mode, step),
            (good - mode, -step),
            (taken - mode, -step),
            (bad - taken + mode, step),
        ]
        return -jnp.stack([_log_factorial_ratio(*cell) for cell in cells]).sum(0)

    return _ratio_of_uniforms(key, jnp.zeros(size), mean, variance, mode, log_ratio, False)


def _integers(key: Array, size: Size, low: Any, top: Any) -> Array:
    span = jnp.asarray(top - low + 1).astype("uint64")  # 0 stands for all 2**64.
    divisor = jnp.maximum(span, 1)

    def propose(key: Array) -> Any:
        bits = _bits(key, size)
        return jnp.where(span == 0, bits, bits % divisor), bits >= -span % divisor

    return low + _reject(key, jnp.zeros(size, "uint64"), propose).astype("int64")


def _logseries(key: Array, size: Size, p: Array) -> Array:
    """Kemp (1981): a geometric draw whose own parameter is random."""
    u, v = _open(key, (2, *size))
    return 1 + jnp.floor(jnp.log(v) / jnp.log(-jnp.expm1(u * jnp.log1p(-p))))


def _negative_binomial(key: Array, size: Size, n: Array, p: Array) -> Array:
    first, second = _bits(key, (2,))
    return _poisson(first, size, _gamma(second, size, n, (1 - p) / p))


def _zipf(key: Array, size: Size, a: Array) -> Array:
    """Devroye (1986), with the envelope cut off where int64 ends."""

    def propose(key: Array) -> Any:
        u, v = _open(key, (2, *size))
        x = jnp.floor(jnp.exp(jnp.log1p(u * jnp.expm1((1 - a) * math.log(2**63))) / (1 - a)))
        return x, v * x * -jnp.expm1((1 - a) * jnp.log1p(1 / x)) <= -jnp.expm1(
            (1 - a) * math.log(2)
        )

    return _reject(key, jnp.ones(size), propose)


def _in_turn(
    key: Array, size: Size, count: Array, weights: Array, take: Callable[..., Array]
) -> Array:
    """`count` shared out: each category takes from what is left, against those after it."""
    weights = jnp.moveaxis(weights, -1, 0)

    def step(left: Array, category: Any) -> Any:
        taken = take(*category, left).astype("int64")
        return left - taken, taken

    categories = (_bits(key, size[-1:]), weights, lax.cumsum(weights, reverse=True))
    return jnp.moveaxis(lax.scan(step, jnp.broadcast_to(count, size[:-1]), categories)[1], 0, -1)


def _multinomial(key: Array, size: Size, n: Array, p: Array) -> Array:
    def take(key: Array, own: Array, rest: Array, left: Array) -> Array:
        return _binomial(key, size[:-1], left, jnp.where(own < rest, own / rest, 1))

    return _in_turn(key, size, n, p, take)


def _multivariate_hypergeometric(key: Array, size: Size, colors: Array, count: Array) -> Array:
    def take(key: Array, own: Array, rest: Array, left: Array) -> Array:
        return _hypergeometric(key, size[:-1], own, rest - own, left)

    return _in_turn(key, size, count, colors, take)


def _subset(key: Array, size: Size, n: Array) -> Array:
    """A small population is shuffled whole. From a large one, repeats are drawn again."""
    first, second = _bits(key, (2,))
    count, n = size[-1], n[..., None]
    room = 4 * count
    ranks = jnp.where(jnp.arange(room) < n, _open(first, (*size[:-1], room)), 2)

    def again(state: Any) -> Any:
        done, values, repeated = state
        fresh = _integers(_child(second, done), size, 0, jnp.maximum(n, room) - 1)
        values = jnp.where(repeated, fresh, values)
        order = jnp.argsort(values)
        same = jnp.diff(jnp.take_along_axis(values, order, -1), prepend=-1) == 0
        return done + 1, values, jnp.put_along_axis(repeated, order, same, -1, inplace=False)

    start = (0, jnp.zeros(size, "int64"), jnp.ones(size, bool))
    sparse = lax.while_loop(lambda s: s[2].any(), again, start)[1]
    return jnp.where(n <= room, jnp.argsort(ranks)[..., :count], sparse)


def _weighted_subset(key: Array, size: Size, p: Array) -> Array:
    """The first to finish of exponential clocks that run at the rates `p`."""
    items = max(p.shape[-1], size[-1])  # Too few items have failed a check, but must still trace.
    rates = jnp.pad(p, [(0, 0)] * (p.ndim - 1) + [(0, items - p.shape[-1])])
    times = jnp.log(_exponential(key, (*size[:-1], items))) - jnp.log(rates)
    return jnp.argsort(times)[..., : size[-1]]


def _shifted(quantile: Callable[[Array], Array]) -> Callable[..., Array]:
    return lambda key, size, loc, scale: loc + scale * quantile(_open(key, size))


_SAMPLERS: dict[str, Callable[..., Array]] = {
    "beta": lambda key, size, a, b: jax.nn.sigmoid(_log_odds(key, size, a, b)),
    "exponential": lambda key, size, scale: scale * _exponential(key, size),
    "f": _f,
    "gamma": _gamma,
    "gumbel": _shifted(lambda u: -jnp.log(-jnp.log(u))),
    "laplace": _shifted(lambda u: jnp.sign(0.5 - u) * jnp.log(2 * jnp.minimum(u, 1 - u))),
    "logistic": _shifted(logit),
    "lognormal": lambda key, size, mean, sigma: jnp.exp(mean + sigma * _bell(_open(key, size))),
    "noncentral_chisquare": _noncentral_chisquare,
    "noncentral_f": _noncentral_f,
    "normal": _shifted(_bell),
    "pareto": lambda key, size, a: jnp.expm1(_exponential(key, size) / a),
    "power": lambda key, size, a: _open(key, size) ** (1 / a),
    "standard_cauchy": lambda key, size: jnp.tan(jnp.pi * (_open(key, size) - 0.5)),
    "standard_t": _standard_t,
    "triangular": _triangular,
    "uniform": lambda key, size, low, high: low + (high - low) * _open(key, size),
    "vonmises": _vonmises,
    "wald": _wald,
    "weibull": lambda key, size, a: _exponential(key, size) ** (1 / a),
    "binomial": _binomial,
    "geometric": lambda key, size, p: 1 + jnp.floor(_exponential(key, size) / -jnp.log1p(-p)),
    "hypergeometric": _hypergeometric,
    "integers": _integers,
    "logseries": _logseries,
    "negative_binomial": _negative_binomial,
    "poisson": _poisson,
    "zipf": _zipf,
    "multinomial": _multinomial,
    "multivariate_hypergeometric": _multivariate_hypergeometric,
    "permutation": lambda key, size: jnp.argsort(_bits(key, size)),
    "subset": _subset,
    "weighted_subset": _weighted_subset,
}
