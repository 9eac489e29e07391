"""How a short recipe becomes a public op, and the `Variate` node that its draws expand to."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tensorlib import dtypes
from tensorlib.errors import ParameterError
from tensorlib.graph.basic import Apply, Variable
from tensorlib.graph.subgraph import Graph
from tensorlib.graph.types import RandomGeneratorType, pcg64_state
from tensorlib.ops.composite import Composite
from tensorlib.ops.control import Check, verbatim
from tensorlib.ops.elemwise import cast
from tensorlib.ops.random import DTYPES, Draw, RandomOp
from tensorlib.ops.reduce import reduce
from tensorlib.ops.shape import Length, retype
from tensorlib.random.generators import draw_apart
from tensorlib.random.op import RandomVariable


class Domain(NamedTuple):
    """The values that a parameter may take, in words and as a test that NaN fails.

    Without a test, the parameter is data that the draw only rearranges.
    """

    words: str = ""
    test: Callable[[Variable], Variable] | None = None
    dtype: str = "float64"


class Drawer:
    """What a recipe draws with. It passes the generator from each draw on to the next."""

    def __init__(self, op: "Variate", generator: Variable, size: Sequence[Length]) -> None:
        self.op, self.generator, self.size = op, generator, list(size)

    def __call__(self, sampler: str, *values: Any, size: Sequence[Length] | None = None) -> Any:
        op = Draw(sampler)
        parameters = [cast(x, DTYPES[t.lower()]) for x, t in zip(values, op.row.takes, strict=True)]
        self.generator, result = op(
            self.generator, *parameters, *self.size if size is None else size
        )
        return result

    def require(self, x: Variable, ok: Variable, rule: str, **shown: Any) -> Variable:
        """`x`, or a `ParameterError` that states the rule and shows the named values."""
        labels = dict(self.op.labels)
        found = " and ".join(f"{name}{verbatim(labels.get(name, ''))} is {{}}" for name in shown)
        return Check(ParameterError, f"In {self.op}, {rule}, but {found}.")(x, ok, *shown.values())


class _Recipe(NamedTuple):
    build: Callable[..., Variable]
    domains: dict[str, Domain]


_RECIPES: dict[str, _Recipe] = {}


def _title(recipe: str) -> str:
    """The public function that a recipe serves: `_gamma__rate` is one of `gamma`."""
    return recipe.strip("_").partition("__")[0]


@dataclass(frozen=True, eq=False, repr=False)
class Variate(RandomOp, Composite):
    """A distribution's checks, draws and arithmetic as one node.

    So batching any parameter gives independent draws, and no parameter has a gradient.
    """

    recipe: str
    ranks: tuple[int, ...]
    dtype: str
    options: tuple[tuple[str, Any], ...]
    labels: tuple[tuple[str, str], ...] = field(compare=False, repr=False)

    def __str__(self) -> str:
        return _title(self.recipe)

    @property
    def cores(self) -> Sequence[int]:
        return self.ranks

    def expand(self, *inputs: Variable) -> list[Variable]:
        generator, given, size = self.split(inputs)
        build, domains = _RECIPES[self.recipe]
        draw = Drawer(self, generator, size)
        parameters = []
        for (name, domain), x, core in zip(domains.items(), given, self.cores, strict=True):
            if domain.test:
                x = x if domain.dtype == "int64" and x.dtype != "bool" else cast(x, domain.dtype)
                ok = domain.test(x)
                ok = reduce("and_", ok, range(x.ndim - core, ok.ndim))
                x = cast(
                    draw.require(x, ok, f"{name} must be {domain.words}", **{name: x}), domain.dtype
                )
            parameters.append(x)
        values = cast(build(draw, *parameters, **dict(self.options)), self.dtype)
        # Arithmetic after a draw must not stretch a size of 1.
        shape = list(values.type.shape)
        for axis, wanted in enumerate(size):
            shape[axis] = shape[axis] if wanted.known is None else wanted.known
        return [draw.generator, retype(values, tuple(shape))]

    def batch(self, node: Apply, operands: list[Variable], rank: int, *sizes: Variable) -> Any:
        generator, *parameters = operands
        batch = super().batch
        return draw_apart(generator, lambda own: batch(node, [own, *parameters], rank, *sizes))


class BuiltinVariable(RandomVariable):
    """A distribution with a recipe, which makes its draws without Python."""

    recipe: ClassVar[str]
    __signature__: ClassVar[inspect.Signature]
    # The recipe's keywords, and the names of the user's variables for its errors.
    options: tuple[tuple[str, Any], ...] = ()
    labels: tuple[tuple[str, str], ...] = ()

    __props__ = (*RandomVariable.__props__, "options")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        try:
            bound = self.__signature__.bind(*args, **dict(self.options) | kwargs)
        except TypeError as error:
            raise TypeError(f"{self}{self.__signature__}: {error}.") from None
        bound.apply_defaults()
        options = bound.arguments
        parameters = [options.pop(key) for key in _RECIPES[self.recipe].domains]
        common = {key: options.pop(key) for key in _COMMON}
        op = self._with(options=tuple(options.items()))
        return RandomVariable.__call__(op, *parameters, **common)

    def __str__(self) -> str:
        return _title(self.recipe) if self.is_closed() else self.name

    def is_closed(self) -> bool:
        """A subclass that draws in its own way has no use for the recipe."""
        kind = type(self)
        return kind.rng_fn is BuiltinVariable.rng_fn and kind.perform is RandomVariable.perform

    def rng_fn(self, rng: np.random.Generator, *args: Any) -> Any:
        """Draw with a NumPy generator, given the parameters and then the size."""
        kind = RandomGeneratorType()
        generator, plain = kind(), globals()[_class_name(self.recipe)]()._with(options=self.options)
        outputs = plain(*args[:-1], size=args[-1], rng=generator, return_next_rng=True)
        words, values = Graph([generator], outputs).evaluate([kind.filter(rng)])
        bits: Any = rng.bit_generator
        if bits.state["bit_generator"] == "PCG64":
            bits.state = pcg64_state(words)
        else:
            bits.random_raw(4)  # These were the seed.
        return values

    def _parameter_name(self, position: int) -> str:
        return [*_RECIPES[self.recipe].domains][position]

    def _for_parameters(self, parameters: Sequence[Variable]) -> RandomVariable:
        pairs = zip(_RECIPES[self.recipe].domains, parameters, strict=False)
        op = self._with(
            dtype=dtypes.canonical(self.dtype or parameters[0].dtype),
            labels=tuple((key, f" ({x.name})") for key, x in pairs if x.name not in (None, key)),
        )
        if "..." in self.signature:  # It stands for the other axes of the first parameter.
            others = ",".join(
                f"a{axis}" for axis in range(self.ndims_params[0], parameters[0].ndim)
            )
            op._set_signature(self.signature.replace("...", others).replace(",)", ")"))
        return op

    def expand(self, rng: Variable, size: Variable, *parameters: Variable) -> list[Variable]:
        if not self.is_closed():
            return super().expand(rng, size, *parameters)
        op = Variate(self.recipe, tuple(self.ndims_params), self.dtype, self.options, self.labels)
        return op(rng, *parameters, *self.batch_shape(size, parameters))


_COMMON = ("size", "rng", "dtype", "name", "return_next_rng")

# PyTensor's name for the class of each recipe that it has.
CLASS_NAMES = {
    **{
        name.lower(): f"{name}RV"
        for name in """
            Bernoulli Beta Binomial Categorical Cauchy Dirichlet Exponential GenGamma Geometric
            Gumbel HalfCauchy HalfNormal HyperGeometric InvGamma Laplace Logistic LogNormal
            Multinomial Normal Pareto Poisson Triangular Uniform VonMises Wald Weibull
        """.split()  # noqa: SIM905
    },
    "betabinom": "BetaBinomialRV",
    "_gamma__scale": "GammaRV",
    "_integers": "IntegersRV",
    "multivariate_normal": "MvNormalRV",
    "negative_binomial": "NegBinomialRV",
    "_permutation": "PermutationRV",
    "t": "StudentTRV",
    "truncexpon": "TruncExponentialRV",
}


def _class_name(recipe: str) -> str:
    return CLASS_NAMES.get(recipe) or f"{recipe.title().replace('_', '')}RV"


def _signature(build: Callable[..., Any]) -> inspect.Signature:
    """The recipe's parameters, followed by those that every distribution has."""

    def common(size=None, *, rng=None, dtype=None, name=None, return_next_rng=False): ...  # type: ignore[no-untyped-def]

    own = list(inspect.signature(build).parameters.values())[1:]
    merged = [p.replace(annotation=p.empty) for p in own]
    merged += inspect.signature(common).parameters.values()
    return inspect.Signature(sorted(merged, key=lambda p: p.kind))


def distribution(
    gives: str | None = "floatX", signature: str | None = None, /, **domains: Domain
) -> Callable[[Callable[..., Variable]], Any]:
    """Make a public op, of a class of its own, from `recipe(draw, *parameters, **options)`.

    The recipe receives checked variables, and returns values in the shape `draw.size`, followed by
    any axes of a single draw, which the `signature` names. By default they are cast to `gives`, or
    to the first parameter's dtype if that is `None`. Errors use the recipe's name, up to any double
    underscore.
    """

    def decorate(build: Callable[..., Variable]) -> BuiltinVariable:
        _RECIPES[recipe := build.__name__] = _Recipe(build, domains)
        attributes = {
            "recipe": recipe,
            "name": "beta_binomial" if recipe == "betabinom" else _title(recipe),
            "signature": signature or f"{','.join(['()'] * len(domains))}->()",
            "dtype": gives,
            "__name__": _title(recipe),
            "__signature__": _signature(build),
            "__doc__": build.__doc__ or f"The op of `{_title(recipe)}`.",
            "__module__": __name__,
        }
        kind = type(_class_name(recipe), (BuiltinVariable,), attributes)
        globals()[kind.__name__] = kind  # The cache looks a class up by its name.
        return kind()

    return decorate
