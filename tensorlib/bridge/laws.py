"""The families, arguments and transforms of PyMC's variables, in tensorlib's words."""

from typing import Any

from tensorlib.bridge.roots import has_type
from tensorlib.bridge.translate import Translator
from tensorlib.graph.basic import Variable
from tensorlib.model.joint import Law

# The parameters of each family's op, in order. "1/" marks one that the op holds the reciprocal of,
# and "_" one that PyMC fixes. A family that is not listed keeps its name and no arguments.
_PARAMETERS = {
    "Bernoulli": "p",
    "Beta": "alpha beta",
    "Binomial": "n p",
    "Categorical": "p",
    "Cauchy": "alpha beta",
    "Dirichlet": "a",
    "DiscreteUniform": "lower upper",
    "Exponential": "1/lam",
    "Gamma": "alpha 1/beta",
    "HalfCauchy": "beta",
    "HalfNormal": "_ sigma",
    "InverseGamma": "alpha beta",
    "Laplace": "mu b",
    "LogNormal": "mu sigma",
    "Logistic": "mu s",
    "Multinomial": "n p",
    "MvNormal": "mu cov",
    "Normal": "mu sigma",
    "Poisson": "mu",
    "StudentT": "nu mu sigma",
    "Uniform": "lower upper",
}
_RENAMED = {"MultivariateNormal": "MvNormal"}


def law_of(rv: Any, logp: Variable, translator: Translator) -> Law:
    """The law of PyMC's variable `rv`, whose log-density has been translated as `logp`."""
    op = rv.owner.op
    family = getattr(op, "_print_name", [type(op).__name__])[0]
    family = _RENAMED.get(family, family)
    # A user's `CustomDist` may take a family's name, and an xtensor's axes may be in any order.
    is_plain = type(op).__name__.endswith("RV") and not hasattr(rv.type, "dims")
    names = _PARAMETERS.get(family, "").split() if is_plain else []
    given = op.dist_params(rv.owner) if names else []
    arguments = {}
    if len(given) == len(names) and all(map(has_type, given)):
        for name, x in zip(names, translator(given), strict=True):
            arguments[name.removeprefix("1/")] = 1 / x if name.startswith("1/") else x
    arguments.pop("_", None)
    return Law(family, arguments, logp)


def transform_name(mapping: Any) -> str:
    """PyMC's `LogTransform` is `Log`, and so on."""
    name = type(mapping).__name__
    return name if name.startswith(("ZeroSum", "Cholesky")) else name.removesuffix("Transform")
