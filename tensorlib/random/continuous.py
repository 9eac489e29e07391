"""Distributions of one real number."""

from dataclasses import dataclass, field
from math import inf
from typing import Any

from tensorlib.errors import ParameterError
from tensorlib.graph.basic import Variable
from tensorlib.ops.composite import Composite
from tensorlib.ops.control import Check, verbatim
from tensorlib.ops.elemwise import cast
from tensorlib.ops.scalar import expm1, log1p, sqrt, switch
from tensorlib.random.domains import finite, nonnegative, positive, rate
from tensorlib.random.op import as_parameter
from tensorlib.random.variate import Domain, Drawer, distribution


@distribution(alpha=positive, beta=positive)
def beta(draw: Drawer, alpha: Any, beta: Any) -> Variable:
    """Beta draws, with mean `alpha / (alpha + beta)`."""
    return draw("beta", alpha, beta)


@distribution(loc=finite, scale=nonnegative)
def cauchy(draw: Drawer, loc: Any = 0.0, scale: Any = 1.0) -> Variable:
    """Cauchy draws, with median `loc` and quartiles `scale` away from it."""
    return loc + scale * draw("standard_cauchy")


@distribution(df=positive)
def chisquare(draw: Drawer, df: Any) -> Variable:
    """Chi-squared draws with `df` degrees of freedom."""
    return draw("gamma", df / 2, 2)


@distribution(scale=nonnegative)
def exponential(draw: Drawer, scale: Any = 1.0) -> Variable:
    """Exponential draws with mean `scale`."""
    return draw("exponential", scale)


@distribution(dfnum=positive, dfden=positive)
def f(draw: Drawer, dfnum: Any, dfden: Any) -> Variable:
    """Draws from Fisher's F distribution."""
    return draw("f", dfnum, dfden)


@distribution(shape=nonnegative, scale=nonnegative)
def _gamma__scale(draw: Drawer, shape: Any, scale: Any) -> Variable:
    return draw("gamma", shape, scale)


def _is_rate(x: Variable) -> Variable:
    return (1 / x > 0) & (1 / x < inf)


@distribution(shape=nonnegative, rate=Domain("positive and finite", _is_rate))
def _gamma__rate(draw: Drawer, shape: Any, rate: Any) -> Variable:
    """Only older pickles hold this."""
    return draw("gamma", shape, 1 / rate)


@dataclass(frozen=True, eq=False, repr=False)
class ScaleOfRate(Composite):
    """`1 / rate`, or an error that names the rate, with `label` for the user's own name of it."""

    label: str = field(compare=False)

    def expand(self, rate: Variable) -> Variable:
        message = f"In gamma, rate must be positive and finite, but rate{self.label} is {{}}."
        rate = cast(rate, "float64")
        return Check(ParameterError, message)(1 / rate, _is_rate(rate), rate)


def gamma(shape: Any, rate: Any = None, scale: Any = None, **kwargs: Any) -> Any:
    """Gamma draws with mean `shape / rate` or `shape * scale`.

    The second argument is the rate, as in PyTensor, whereas NumPy's is the scale.
    """
    if rate is None:
        return _gamma__scale(shape, 1.0 if scale is None else scale, **kwargs)
    if scale is not None:
        raise ValueError(f"gamma takes a rate or a scale, but got rate={rate} and scale={scale}.")
    # As in PyTensor, the node's second parameter is the scale however it was given.
    rate = as_parameter(rate)
    scale = ScaleOfRate("" if rate.name in (None, "rate") else f" ({verbatim(rate.name)})")(rate)
    return _gamma__scale(shape, scale, **kwargs)


@distribution(alpha=positive, p=positive, lambd=positive)
def gengamma(draw: Drawer, alpha: Any = 1.0, p: Any = 1.0, lambd: Any = 1.0) -> Variable:
    """Draws with a density proportional to `x**(alpha - 1) * exp(-(x / lambd)**p)`."""
    shape = draw.require(alpha / p, alpha / p < inf, "alpha / p must be finite", alpha=alpha, p=p)
    return lambd * draw("gamma", shape, 1) ** (1 / p)


@distribution(loc=finite, scale=nonnegative)
def gumbel(draw: Drawer, loc: Any = 0.0, scale: Any = 1.0) -> Variable:
    """Draws from Gumbel's distribution of maxima, with mode `loc`."""
    return draw("gumbel", loc, scale)


@distribution(loc=finite, scale=nonnegative)
def halfcauchy(draw: Drawer, loc: Any = 0.0, scale: Any = 1.0) -> Variable:
    """Cauchy draws, folded to lie above `loc`."""
    return loc + scale * abs(draw("standard_cauchy"))


@distribution(loc=finite, scale=nonnegative)
def halfnormal(draw: Drawer, loc: Any = 0.0, scale: Any = 1.0) -> Variable:
    """Normal draws, folded to lie above `loc`."""
    return loc + abs(draw("normal", 0, scale))


@distribution(shape=positive, scale=positive)
def invgamma(draw: Drawer, shape: Any, scale: Any) -> Variable:
    """`scale` divided by standard gamma draws."""
    return scale / draw("gamma", shape, 1)


@distribution(loc=finite, scale=nonnegative)
def laplace(draw: Drawer, loc: Any = 0.0, scale: Any = 1.0) -> Variable:
    """Double exponential draws, whose mean distance from `loc` is `scale`."""
    return draw("laplace", loc, scale)


@distribution(loc=finite, scale=nonnegative)
def logistic(draw: Drawer, loc: Any = 0.0, scale: Any = 1.0) -> Variable:
    """Draws whose distribution function is `sigmoid((x - loc) / scale)`."""
    return draw("logistic", loc, scale)


@distribution(mean=finite, sigma=nonnegative)
def lognormal(draw: Drawer, mean: Any = 0.0, sigma: Any = 1.0) -> Variable:
    """Draws whose logarithm is normal with this mean and standard deviation."""
    return draw("lognormal", mean, sigma)


@distribution(df=positive, nonc=rate)
def noncentral_chisquare(draw: Drawer, df: Any, nonc: Any) -> Variable:
    """Noncentral chi-squared draws, with mean `df + nonc`."""
    return draw("noncentral_chisquare", df, nonc)


@distribution(dfnum=positive, dfden=positive, nonc=rate)
def noncentral_f(draw: Drawer, dfnum: Any, dfden: Any, nonc: Any) -> Variable:
    """Draws from the F distribution whose numerator has the noncentrality `nonc`."""
    return draw("noncentral_f", dfnum, dfden, nonc)


@distribution(loc=finite, scale=nonnegative)
def normal(draw: Drawer, loc: Any = 0.0, scale: Any = 1.0) -> Variable:
    """Normal draws with mean `loc` and standard deviation `scale`."""
    return draw("normal", loc, scale)


@distribution(b=positive, scale=positive)
def pareto(draw: Drawer, b: Any, scale: Any = 1.0) -> Variable:
    """Pareto draws from `scale` upwards, as in SciPy and PyTensor: NumPy's are 1 less."""
    return scale * (1 + draw("pareto", b))


@distribution(a=positive)
def power(draw: Drawer, a: Any) -> Variable:
    """Draws between 0 and 1 whose distribution function is `x**a`."""
    return draw("power", a)


@distribution()
def random(draw: Drawer) -> Variable:
    """Uniform draws from 0 up to but without 1."""
    return _below(draw, 0, 1)


@distribution(scale=nonnegative)
def rayleigh(draw: Drawer, scale: Any = 1.0) -> Variable:
    """Rayleigh draws with mode `scale`."""
    return scale * sqrt(draw("exponential", 2))


@distribution()
def standard_cauchy(draw: Drawer) -> Variable:
    """Cauchy draws with median 0 and scale 1."""
    return draw("standard_cauchy")


@distribution()
def standard_exponential(draw: Drawer) -> Variable:
    """Exponential draws with mean 1."""
    return draw("exponential", 1)


@distribution(shape=nonnegative)
def standard_gamma(draw: Drawer, shape: Any) -> Variable:
    """Gamma draws with scale 1."""
    return draw("gamma", shape, 1)


@distribution()
def standard_normal(draw: Drawer) -> Variable:
    """Normal draws with mean 0 and standard deviation 1."""
    return draw("normal", 0, 1)


@distribution(df=positive)
def standard_t(draw: Drawer, df: Any) -> Variable:
    """Draws from Student's t distribution with `df` degrees of freedom."""
    return draw("standard_t", df)


@distribution(df=positive, loc=finite, scale=nonnegative)
def t(draw: Drawer, df: Any, loc: Any = 0.0, scale: Any = 1.0) -> Variable:
    """Draws from Student's t distribution, scaled and shifted."""
    return loc + scale * draw("standard_t", df)


@distribution(left=finite, mode=finite, right=finite)
def triangular(draw: Drawer, left: Any, mode: Any, right: Any) -> Variable:
    """Draws whose density is a triangle from `left` to `right` with its peak at `mode`."""
    ok = (left <= mode) & (mode <= right) & (left < right)
    rule = "left <= mode <= right and left < right must hold"
    return draw(
        "triangular", draw.require(left, ok, rule, left=left, mode=mode, right=right), mode, right
    )


@distribution(b=Domain("positive", lambda x: x > 0), loc=finite, scale=nonnegative)
def truncexpon(draw: Drawer, b: Any, loc: Any = 0.0, scale: Any = 1.0) -> Variable:
    """Standard exponential draws that are below `b`, scaled and shifted."""
    return loc - scale * log1p(draw("uniform", 0, 1) * expm1(-b))


@distribution(low=finite, high=finite)
def uniform(draw: Drawer, low: Any = 0.0, high: Any = 1.0) -> Variable:
    """Uniform draws from `low` up to but without `high`."""
    ok, rule = (low <= high) & (high - low < inf), "high - low must be non-negative and finite"
    return _below(draw, draw.require(low, ok, rule, low=low, high=high), high)


def _below(draw: Drawer, low: Any, high: Any) -> Variable:
    values = draw("uniform", low, high)
    if draw.op.dtype != "float32":
        return values
    # Rounding to float32 takes one draw in 30 million up to the open end.
    return switch(cast(values, "float32") < cast(high, "float32"), values, low)


@distribution(mu=finite, kappa=nonnegative)
def vonmises(draw: Drawer, mu: Any, kappa: Any) -> Variable:
    """Angles between -pi and pi, with mode `mu` and concentration `kappa`."""
    return draw("vonmises", mu, kappa)


@distribution(mean=positive, scale=positive)
def wald(draw: Drawer, mean: Any = 1.0, scale: Any = 1.0) -> Variable:
    """Inverse Gaussian draws, with variance `mean**3 / scale`."""
    return draw("wald", mean, scale)


@distribution(shape=positive)
def weibull(draw: Drawer, shape: Any) -> Variable:
    """Weibull draws with scale 1."""
    return draw("weibull", shape)
