"""How a short recipe becomes a public function, and one node of the graph."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorlib import dtypes
from tensorlib.errors import ParameterError, ShapeError
from tensorlib.graph.basic import Apply, Variable, as_variable, constant
from tensorlib.graph.types import RandomGeneratorType
from tensorlib.ops.composite import Composite
from tensorlib.ops.control import Check, verbatim
from tensorlib.ops.elemwise import cast
from tensorlib.ops.random import DTYPES, Draw, RandomOp
from tensorlib.ops.reduce import reduce
from tensorlib.ops.shape import Length, length, retype
from tensorlib.random.generators import SharedGenerator, shared_rng
from tensorlib.tensor.shape import as_lengths


class Domain(NamedTuple):
    """The values that a parameter may take, in words and as a test that NaN fails.

    Without a test, the parameter is data that the draw only rearranges.
    """

    words: str = ""
    test: Callable[[Variable], Variable] | None = None
    dtype: str = "float64"
    # How many of its axes belong to one draw; `None` is all of them.
    core: int | None = 0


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
        if not (isinstance(generator, SharedGenerator) and generator.stream):
            return super().batch(node, operands, rank, *sizes)
        # The default update of a stream's generator belongs to the draw that it was made for.
        sibling = generator.stream._adopt()
        outputs = super().batch(node, [sibling, *parameters], rank, *sizes)
        sibling.default_update = outputs[0]
        return outputs


def _parameter(value: Any) -> Variable:
    # Python's floats keep all their digits, whatever floatX is.
    return constant(value, dtype="float64") if type(value) is float else as_variable(value)


def _size(name: str, size: Any, parameters: dict[str, tuple[Variable, int]]) -> list[Length]:
    """The lengths that `size` gives or, without it, those to which the parameters broadcast."""
    given = None if size is None else as_lengths(size)
    found: dict[int, Length] = {}
    for key, (x, core) in parameters.items():
        lead = x.ndim - core
        if lead < 0 or (given is not None and lead > len(given)):
            need = f"have at least {core} axes" if lead < 0 else f"broadcast to size={size}"
            raise ShapeError(f"In {name}, {key} must {need}, but {x} has shape {x.type.shape}.")
        for axis in range(lead):
            if found.get(axis - lead, 1) == 1:
                found[axis - lead] = length(x, axis)
    return [found[axis] for axis in sorted(found)] if given is None else given


def _signature(build: Callable[..., Any]) -> inspect.Signature:
    """The recipe's parameters, followed by those that every distribution has."""

    def common(size=None, *, rng=None, dtype=None, name=None, return_next_rng=False): ...  # type: ignore[no-untyped-def]

    own = list(inspect.signature(build).parameters.values())[1:]
    merged = [p.replace(annotation=p.empty) for p in own]
    merged += inspect.signature(common).parameters.values()
    return inspect.Signature(sorted(merged, key=lambda p: p.kind))


def distribution(
    gives: str | None = "floatX", /, **domains: Domain
) -> Callable[[Callable[..., Variable]], Callable[..., Any]]:
    """Make a public function of `recipe(draw, *parameters, **options)`.

    The recipe receives checked variables, and returns values in the shape `draw.size`, followed by
    any axes of a single draw. By default they are cast to `gives`, or to the first parameter's
    dtype if that is `None`. Errors use the recipe's name, up to any double underscore.
    """

    def decorate(build: Callable[..., Variable]) -> Callable[..., Any]:
        _RECIPES[build.__name__] = _Recipe(build, domains)
        signature, title = _signature(build), _title(build.__name__)

        @functools.wraps(build, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def function(*args: Any, **kwargs: Any) -> Any:
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{title}{signature}: {error}.") from None
            bound.apply_defaults()
            options = bound.arguments
            size, rng, dtype, name, return_next_rng = map(
                options.pop, ("size", "rng", "dtype", "name", "return_next_rng")
            )
            rng = shared_rng() if rng is None else rng
            if not isinstance(getattr(rng, "type", None), RandomGeneratorType):
                raise TypeError(
                    f"In {title}, rng must be a generator variable, not {rng!r}: use shared_rng."
                )
            parameters = {}
            for key, domain in domains.items():
                x = _parameter(options.pop(key))
                parameters[key] = x, x.ndim if domain.core is None else domain.core
            variables = [x for x, _ in parameters.values()]
            op = Variate(
                build.__name__,
                tuple(core for _, core in parameters.values()),
                dtypes.canonical(dtype or gives or variables[0].dtype),
                tuple(options.items()),
                tuple(
                    (key, f" ({x.name})")
                    for key, (x, _) in parameters.items()
                    if x.name not in (None, key)
                ),
            )
            next_rng, values = op(rng, *variables, *_size(title, size, parameters))
            values.name = name
            return (next_rng, values) if return_next_rng else values

        function.__signature__ = signature  # type: ignore[attr-defined]
        return function

    return decorate
