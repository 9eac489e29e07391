"""The families, arguments and transforms of PyMC's variables, in tensorlib's words."""

import functools
import math
from collections.abc import Callable
from typing import Any

from tensorlib.bridge.roots import has_type
from tensorlib.bridge.translate import Translator
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.model.joint import Law
from tensorlib.ops.scalar import maximum, minimum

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
# The least and the greatest value of a discrete family, from the parameters of its op.
_BOUNDS: dict[str, Callable[..., tuple[Any, Any]]] = {
    "Bernoulli": lambda p: (0, 1),
    "BetaBinomial": lambda n, alpha, beta: (0, n),
    "Binomial": lambda n, p: (0, n),
    "Categorical": lambda p: (0, p.shape[-1] - 1),
    "DiracDelta": lambda c: (c, c),
    "DiscreteMC": lambda transitions: (0, transitions.shape[-1] - 1),
    "DiscreteUniform": lambda lower, upper: (lower, upper),
    "HyperGeometric": lambda good, bad, drawn: (0, drawn),
    "Multinomial": lambda n, p: (0, n.max()),
}
# For a variable that takes its values from others, which of its op's inputs those are.
_PARTS = {
    **dict.fromkeys(["CensoredRV", "PartialObservedRV"], slice(1)),
    **dict.fromkeys(["MixtureRV", "_HurdleRV"], slice(2, None)),
}
_LEAST = {"DiscreteWeibull": 0, "Geometric": 1, "NegativeBinomial": 0, "Poisson": 0}
_RENAMED = {"MultivariateNormal": "MvNormal"}


def law_of(rv: Any, logp: Variable, translator: Translator) -> Law:
    """The law of PyMC's variable `rv`, whose log-density has been translated as `logp`."""
    op = rv.owner.op
    family = _family(op)
    # A user's `CustomDist` may take a family's name, and an xtensor's axes may be in any order.
    is_plain = type(op).__name__.endswith("RV") and not hasattr(rv.type, "dims")
    names = _PARAMETERS.get(family, "").split() if is_plain else []
    given = op.dist_params(rv.owner) if names else []
    arguments = {}
    if len(given) == len(names) and all(map(has_type, given)):
        for name, x in zip(names, translator(given), strict=True):
            arguments[name.removeprefix("1/")] = 1 / x if name.startswith("1/") else x
    arguments.pop("_", None)
    bounds = None if rv.dtype.startswith("float") else _bounds(rv, translator)
    return Law(family, arguments, logp, bounds)


def _family(op: Any) -> str:
    family = getattr(op, "_print_name", [type(op).__name__])[0]
    return _RENAMED.get(family, family)


def _bounds(rv: Any, translator: Translator) -> tuple[Variable, Variable] | None:
    """Those of a discrete variable. They may be wider than its support."""
    from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
    from pymc.distributions.truncated import TruncatedRV

    op, inputs = rv.owner.op, rv.owner.inputs
    is_named = hasattr(rv.type, "dims")
    core = getattr(op, "core_op", op) if is_named else op
    if isinstance(core, CustomDistRV | CustomSymbolicDistRV):
        return None
    if type(op).__name__ in _PARTS:
        return _bounds_from_parts(rv, translator)
    ends: tuple[Any, Any] = _LEAST.get(_family(core), -math.inf), math.inf
    if isinstance(op, TruncatedRV):
        lower, upper = translator(inputs[-2:])
        ends = maximum(lower, _LEAST.get(_family(op.base_rv_op), -math.inf)), upper
    elif is_named and _family(core) in ("Bernoulli", "Categorical"):
        ends = _named_bounds(rv, _family(core), translator)
    elif not is_named and (rule := _BOUNDS.get(_family(op))):
        given = inputs[:1] if _family(op) == "DiscreteMC" else op.dist_params(rv.owner)
        ends = rule(*translator(given))
    return as_variable(ends[0]).astype("float64"), as_variable(ends[1]).astype("float64")


def _bounds_from_parts(rv: Any, translator: Translator) -> tuple[Variable, Variable] | None:
    """The same two for all elements, as those of a part need not line up with them."""
    kind, inputs = type(rv.owner.op).__name__, rv.owner.inputs
    found = [_bounds(part, translator) for part in inputs[_PARTS[kind]]]
    if len(known := [ends for ends in found if ends]) < len(found):
        return None
    lower = functools.reduce(minimum, (least.min() for least, _ in known))
    upper = functools.reduce(maximum, (greatest.max() for _, greatest in known))
    if kind == "CensoredRV":
        least, greatest = translator(inputs[1:])
        lower, upper = (minimum(maximum(x, least), greatest) for x in (lower, upper))
    return lower, upper


def _named_bounds(rv: Any, family: str, translator: Translator) -> tuple[Any, Any]:
    if family == "Bernoulli":
        return 0, 1
    p = rv.owner.inputs[-1]
    (axis,) = (at for at, dim in enumerate(p.type.dims) if dim not in rv.type.dims)
    return 0, translator.one(p).shape[axis] - 1


def transform_name(mapping: Any) -> str:
    """PyMC's `LogTransform` is `Log`, and so on."""
    name = type(mapping).__name__
    return name if name.startswith(("ZeroSum", "Cholesky")) else name.removesuffix("Transform")
