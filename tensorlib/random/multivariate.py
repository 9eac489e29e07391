"""Distributions of a vector."""

from math import inf
from typing import Any

import numpy as np

from tensorlib.graph.basic import Variable
from tensorlib.ops.control import IfElse
from tensorlib.ops.indexing import window
from tensorlib.ops.linalg import SVD, Cholesky, Eigh
from tensorlib.ops.reduce import Cumulative, greatest, reduce
from tensorlib.ops.scalar import eq, maximum, sqrt, switch
from tensorlib.ops.shape import Reshape, concat, drop, expand, full, length
from tensorlib.random.domains import count, finite, simplex, total, urn
from tensorlib.random.variate import Domain, Drawer, distribution
from tensorlib.tensor.arguments import check_option


def _has_mass(alphas: Variable) -> Variable:
    return reduce("and_", alphas >= 0, [-1]) & (total(alphas) > 0) & (total(alphas) < inf)


def _broken_stick(draw: Drawer, alphas: Variable) -> Variable:
    """Dirichlet draws as successive beta shares of what is left, which cannot all underflow."""
    cuts = maximum(length(alphas, -1) - 1, 0)
    own = window(alphas, -1, 0, cuts)
    later = window(Cumulative("add", -1, reverse=True)(alphas), -1, 1, cuts)
    shares = draw("beta", *(switch(x > 0, x, 1) for x in (own, later)), size=[*draw.size, cuts])
    shares = switch(eq(own, 0), 0, switch(eq(later, 0), 1, shares))
    whole = full([*draw.size, 1], 1, "float64")
    return Cumulative("mul", -1)(concat([whole, 1 - shares], -1)) * concat([shares, whole], -1)


@distribution(
    "floatX", "(a)->(a)", alphas=Domain("non-negative with a positive, finite sum", _has_mass)
)
def dirichlet(draw: Drawer, alphas: Any) -> Variable:
    """Vectors that sum to 1, with means proportional to the last axis of `alphas`."""
    shape = [*draw.size, length(alphas, -1)]
    careful = Drawer(draw.op, draw.generator, draw.size)
    broken = Reshape()(_broken_stick(careful, alphas), *shape)
    gammas = draw("gamma", alphas, 1, size=shape)
    scaled = gammas * expand(1 / total(gammas), [-1])
    # NumPy changes method at the same place, so that the draws agree.
    tiny = reduce("or_", reduce("and_", alphas < 0.1, [-1]))
    draw.generator, values = IfElse()(tiny, careful.generator, broken, draw.generator, scaled)
    return Reshape()(values, *shape)


@distribution("int64", "(),(p)->(p)", n=count, p=simplex)
def multinomial(draw: Drawer, n: Any, p: Any) -> Variable:
    """How many of `n` trials fall in each category, given probabilities along the last axis."""
    sums = expand(total(p), [-1])
    # Where the sum is right to rounding, dividing by it could only lead away from NumPy's draws.
    exact = switch((abs(sums - 1) < 1e-13) & (p <= 1), p, p / sums)
    return draw("multinomial", n, exact, size=[*draw.size, length(p, -1)])


@distribution("int64", "(c),()->(c)", colors=urn, nsample=count)
def multivariate_hypergeometric(draw: Drawer, colors: Any, nsample: Any) -> Variable:
    """How many of each color are among `nsample` items taken without replacement."""
    items = total(colors)
    ok, rule = (nsample <= items) & (items < 10**9), "nsample <= sum(colors) < 10**9 must hold"
    nsample = draw.require(nsample, ok, rule, nsample=nsample, **{"sum(colors)": items})
    return draw(
        "multivariate_hypergeometric", colors, nsample, size=[*draw.size, length(colors, -1)]
    )


def _rounding_error(cov: Variable, vectors: Variable) -> Variable:
    """How much variance rounding can leave along each column of `vectors` where `cov` has none.

    The root of such a remainder is about 1e-8 and depends on the BLAS kernel. The bound weighs the
    elements of `cov` by each direction, so that a small variance beside a large one is kept.
    """
    size = reduce("add", abs(vectors) * (abs(cov) @ abs(vectors)), [-2])
    return 4 * float(np.finfo(cov.dtype).eps) * length(cov, -1) * size


def _square_root(cov: Variable, method: str) -> Variable:
    """A matrix that, times its transpose, is `cov`, provided that `cov` is a covariance."""
    check_option("multivariate_normal", "method", method, ["cholesky", "svd", "eigh"])
    if method == "cholesky":
        return Cholesky()(cov)
    if method == "eigh":
        values, vectors = Eigh()(cov)
    else:
        vectors, values, _ = SVD(full=False)(cov)
    variances = switch(abs(values) <= _rounding_error(cov, vectors), 0, abs(values))
    return vectors * expand(sqrt(variances), [-2])


@distribution("floatX", "(n),(n,n)->(n)", mean=finite, cov=finite)
def multivariate_normal(
    draw: Drawer, mean: Any, cov: Any, *, method: str | None = None
) -> Variable:
    """Normal vectors with this mean and covariance.

    The `method` of factoring is "cholesky" by default. "svd", which is NumPy's default, and "eigh"
    are slower, but allow a singular covariance.
    """
    root = _square_root(cov, method := method or "cholesky")
    # The slack admits a covariance that was computed in float32.
    slack = 1e-5 * expand(greatest(abs(cov), [-2, -1]), [-2, -1])
    ok = reduce("and_", abs(root @ root.mT - cov) <= slack, [-2, -1])
    kind = (
        'definite (method="svd" allows a singular one)' if method == "cholesky" else "semidefinite"
    )
    root = draw.require(root, ok, f"cov must be symmetric and positive {kind}", cov=cov)
    noise = draw("normal", 0, 1, size=[*draw.size, length(mean, -1)])
    if root.ndim == 2:
        return mean + noise @ root.mT
    return mean + drop(root @ expand(noise, [-1]), [-1])
