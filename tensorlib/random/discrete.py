"""Distributions of one integer."""

from typing import Any

import numpy as np

from tensorlib import dtypes
from tensorlib.graph.basic import Variable
from tensorlib.ops.scalar import isnan, sqrt, switch
from tensorlib.random.domains import (
    MAX_RATE,
    chance,
    count,
    integer,
    positive,
    probability,
    rate,
    urn,
)
from tensorlib.random.variate import Domain, Drawer, distribution


@distribution("int64", p=probability)
def bernoulli(draw: Drawer, p: Any) -> Variable:
    """1 with probability `p`, and otherwise 0."""
    return draw("binomial", 1, p)


@distribution("int64", n=count, a=positive, b=positive)
def betabinom(draw: Drawer, n: Any, a: Any, b: Any) -> Variable:
    """Successes in `n` trials that share a probability drawn from `beta(a, b)`."""
    p = draw("beta", a, b)
    return draw("binomial", n, draw.require(p, ~isnan(p), "a + b must be finite", a=a, b=b))


@distribution("int64", n=count, p=probability)
def binomial(draw: Drawer, n: Any, p: Any) -> Variable:
    """Successes in `n` trials that each succeed with probability `p`."""
    return draw("binomial", n, p)


@distribution("int64", p=chance)
def geometric(draw: Drawer, p: Any) -> Variable:
    """Trials up to and with the first success."""
    return draw("geometric", p)


@distribution("int64", ngood=urn, nbad=urn, nsample=count)
def hypergeometric(draw: Drawer, ngood: Any, nbad: Any, nsample: Any) -> Variable:
    """Good items among `nsample` taken without replacement."""
    rule, shown = "nsample must be at most ngood + nbad", {"ngood": ngood, "nbad": nbad}
    nsample = draw.require(nsample, nsample <= ngood + nbad, rule, nsample=nsample, **shown)
    return draw("hypergeometric", ngood, nbad, nsample)


@distribution("int64", low=integer, high=integer)
def _integers(draw: Drawer, low: Any, high: Any, *, endpoint: bool = False) -> Variable:
    top, ok = (high, low <= high) if endpoint else (high - 1, low < high)
    rule = f"low must be {'at most' if endpoint else 'below'} high"
    if draw.op.dtype not in ("int64", *dtypes.FLOATS):
        limits = np.iinfo("uint8" if draw.op.dtype == "bool" else draw.op.dtype)
        most = 1 if draw.op.dtype == "bool" else min(limits.max, 2**63 - 1)
        ok, rule = ok & (low >= limits.min) & (top <= most), f"{rule}, within {draw.op.dtype}"
    return draw("integers", draw.require(low, ok, rule, low=low, high=high), top)


def integers(
    low: Any, high: Any = None, size: Any = None, *, endpoint: bool = False, **kwargs: Any
) -> Any:
    """Uniform integers from `low` up to `high`, or from 0 up to `low`; with it if `endpoint`."""
    bounds = (0, low) if high is None else (low, high)
    return _integers(*bounds, size, endpoint=bool(endpoint), **kwargs)


@distribution("int64", p=Domain("at least 0 and below 1", lambda p: (p >= 0) & (p < 1)))
def logseries(draw: Drawer, p: Any) -> Variable:
    """Positive integers `k` with probabilities proportional to `p**k / k`."""
    return draw("logseries", p)


@distribution("int64", n=positive, p=chance)
def negative_binomial(draw: Drawer, n: Any, p: Any) -> Variable:
    """Failures before the `n`-th success. `n` need not be an integer."""
    ok = (1 - p) / p * (n + 10 * sqrt(n)) <= MAX_RATE
    return draw("negative_binomial", draw.require(n, ok, "draws must fit in int64", n=n, p=p), p)


nbinom = negative_binomial


@distribution("int64", lam=rate)
def poisson(draw: Drawer, lam: Any = 1.0) -> Variable:
    """Poisson draws with mean `lam`."""
    return draw("poisson", lam)


@distribution("int64", a=Domain("above 1", lambda a: a > 1))
def zipf(draw: Drawer, a: Any) -> Variable:
    """Positive integers `k` with probabilities proportional to `k**-a`."""
    # Such a draw is 1 anyway, and NumPy 2.0 never returns if `2**a` overflows.
    return draw("zipf", switch(a < 1000, a, 1000))
