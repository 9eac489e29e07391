"""`Distribution`, which turns a family's declarations and formulas into checked graphs."""

from __future__ import annotations

import copy
import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tensorlib import tensor as pt
from tensorlib.distributions.constraints import Constraint, Each, Range, real
from tensorlib.distributions.inversion import QuantileTransform, solve_quantile
from tensorlib.distributions.numerics import as_float, constant_value, widened
from tensorlib.distributions.transforms import Transform
from tensorlib.errors import ParameterError, ShapeError
from tensorlib.graph.basic import Constant, Variable, as_variable
from tensorlib.graph.named import NamedTensor
from tensorlib.graph.traversal import is_constant
from tensorlib.ops.control import Check
from tensorlib.ops.shape import Length, broadcast, lengths
from tensorlib.pickling import Picklable
from tensorlib.random import RandomStream
from tensorlib.settings import config

Shape = tuple[Length, ...]

_OF_VARIABLES = frozenset({"name", "shape", "dims", "observed", "initval", "transform"})


def _signature(names: Iterable[str], defaults: Mapping[str, Any]) -> inspect.Signature:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature(
        [inspect.Parameter(name, kind, default=defaults.get(name)) for name in names]
    )


class Alternative(Picklable, group="distribution"):
    """Other parameters that a user may give, with their constraints.

    `convert` takes parameters by name, and returns a dict of those that the formulas use.
    """

    def __init__(self, convert: Callable[..., Mapping[str, Any]], **parameters: Constraint) -> None:
        self.convert, self.parameters = convert, parameters
        self.needs = list(inspect.signature(convert).parameters)


class Distribution(Picklable, group="distribution"):
    """A family of distributions; an instance holds the parameters, as attributes.

    A subclass declares its `parameters` and `support`, and writes formulas, each of which takes the
    parameters last and in the order declared. They may assume valid parameters and a value within
    the support. All are optional:

    - `log_density(x, ...)`
    - `log_cdf(x, ...)` and `log_ccdf(x, ...)`; either stands in for the other
    - `quantile(q, ...)`, by default found numerically from `log_cdf`
    - `sample(srng, size, ...)`, by default the quantile of a uniform draw
    - `typical(...)`, a starting point for samplers
    """

    parameters: Mapping[str, Constraint] = {}
    alternatives: ClassVar[Sequence[Alternative]] = ()
    defaults: ClassVar[Mapping[str, Any]] = {}
    support: Any = real

    # Families may define these as static methods or as ordinary ones.
    log_density: Any = None
    log_cdf: Any = None
    log_ccdf: Any = None
    quantile: Any = None
    sample: Any = None
    typical: Any = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        declared = _signature(cls._constraints(cls), cls.defaults)
        cls.__signature__ = declared if cls.__init__ is Distribution.__init__ else None  # type: ignore[attr-defined]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.checks: list[tuple[Check, Variable, Sequence[Variable]]] = []
        self.parts: list[Distribution] = []
        constraints = self._constraints()
        if strays := sorted(_OF_VARIABLES.intersection(kwargs).difference(constraints)):
            raise TypeError(
                f"{self.family} takes no {strays[0]}: that belongs to Model.param or Model.observe."
            )
        try:
            bound = _signature(constraints, self.defaults).bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{self.family}: {error}. {self._usage()}") from None
        self.given = {
            name: self.admit(name, value, constraints[name])
            for name, value in bound.items()
            if value is not None
        }
        self.batch_shape = self.join_shapes(
            lengths(x)[: x.ndim - constraints[name].event_ndim] for name, x in self.given.items()
        )
        self.arguments = self._resolve()
        vars(self).update(zip(self.parameters, self.arguments, strict=True))
        self.check_relations(*self.arguments)

    def __repr__(self) -> str:
        shown = [*map(repr, self.parts), *(f"{name}={x}" for name, x in self.given.items())]
        return f"{self.family}({', '.join(shown)})"

    # What a model asks of a distribution.

    @property
    def event_shape(self) -> Shape:
        """The shape of one draw. A family of vectors or matrices overrides it."""
        return ()

    @property
    def event_ndim(self) -> int:
        """The number of axes of one draw."""
        return self.support.event_ndim

    @property
    def shape(self) -> Shape:
        """The shape to which the parameters broadcast, followed by that of one draw."""
        return (*self.batch_shape, *self.event_shape)

    @property
    def dtype(self) -> str:
        """The dtype of draws."""
        return "int64" if self.support.integer else config.floatX

    @property
    def default_transform(self) -> Transform | None:
        """The map from the support to unconstrained space, if there is one."""
        if self.has_atoms and not (self.support.integer or self.event_ndim):
            return QuantileTransform(self)
        return self.support.transform

    @property
    def integer_bounds(self) -> tuple[Variable, Variable] | None:
        """For a discrete family, a least and a greatest value of each element, or infinities."""
        if not self.support.integer:
            return None
        support = self.support.element if isinstance(self.support, Each) else self.support
        support = support if isinstance(support, Range) else Range()
        return as_float(support.lower), as_float(support.upper)

    def with_shape(self, shape: Sequence[Length]) -> Distribution:
        """This distribution, with any event lengths that it leaves open read from `shape`."""
        return self

    def draw(self, srng: RandomStream, size: Any = None) -> Variable:
        """A graph of draws from the `RandomStream` `srng`, with the batch shape `size`."""
        if not isinstance(srng, RandomStream):
            raise TypeError(f"{self.family}: draw needs a RandomStream(seed), but got {srng!r}.")
        size = self._size(size)
        if self.sample:
            draws = self.sample(srng, size, *map(self.checked, self.arguments))
        elif self.quantile or self.log_cdf or self.log_ccdf:
            draws = self.draw_by_inversion(srng, size)
        else:
            raise NotImplementedError(f"{self.family} has no way to draw values.")
        draws = as_variable(draws).astype(self.dtype)
        # A draw may rightly lie on a bound that has a mass of its own.
        return self._filled(draws if self.has_atoms else self.support.pull_inside(draws), size)

    def starting_point(self, size: Any = None) -> Variable:
        """A graph of typical values within the support, with the batch shape `size`."""
        point = self.typical(*self.arguments) if self.typical else self.bounds.interior
        return self._filled(point, self._size(size))

    # For families: checks on parameters.

    @property
    def family(self) -> str:
        return type(self).__name__

    def check_relations(self, *arguments: Any) -> None:
        """Families override this to `require` what involves several parameters."""

    def require(self, ok: Variable, message: str, *shown: Variable) -> None:
        """Raise `ParameterError` unless `ok`: at once for constants, or else at run time.

        Each "{}" in the message is filled from `shown`.
        """
        check = Check(ParameterError, f"{self.family}: {message}")
        if not is_constant(ok):
            self.checks.append((check, ok, shown))
        elif not (flags := constant_value(ok)).all():  # type: ignore[union-attr]
            check.evaluate(flags, flags, *map(constant_value, shown))  # type: ignore[arg-type]

    def checked(self, result: Variable) -> Variable:
        """`result`, unless a parameter is invalid."""
        for check, ok, shown in self.checks:
            result = check(result, ok, *shown)
        return result

    def admit(self, name: str, value: Any, constraint: Constraint) -> Variable:
        """The parameter `value` as a float variable, required to meet its constraint."""
        try:
            x = as_float(value)
        except (TypeError, ValueError):
            remedy = "; a name goes to Model.param" if isinstance(value, str) else ""
            if isinstance(value, Distribution):
                remedy = "; declare it with Model.param first"
            if isinstance(value, NamedTensor):
                remedy = (
                    f", whose dims {value.dims} it cannot align; pass `x.transpose(...).values`, "
                    "in the order of the variable's dims"
                )
            raise TypeError(
                f"{self.family}: {name} must be numeric or a tensor, but is {value!r}{remedy}."
            ) from None
        if x.ndim < constraint.event_ndim:
            raise ShapeError(
                f"{self.family}: {name} needs {constraint.event_ndim} or more axes, "
                f"but {x} has {x.ndim}."
            )
        if isinstance(x, Constant) and constraint.plainly_holds(x.data):
            return widened(x)
        outside = constraint.excludes(x)
        if outside is not None or isinstance(x, Constant):
            invalid = pt.isnan(x).any(axis=tuple(range(-constraint.event_ndim, 0)))
            if outside is not None:
                invalid = outside if constraint.excludes_nan else outside | invalid
            self.require(
                ~invalid, f"{name} must be {constraint}, but is {{}}{constraint.remedy}", x
            )
        return widened(x)

    def admit_length(self, name: str, value: Any, least: int) -> Length:
        """The parameter `value` as the length of an axis."""
        x = self.admit(name, value, Range(least, ends="[)", integer=True))
        known = constant_value(x)
        return _as_length(pt.cast(value, "int64") if known is None else known.astype("int64"))

    def include(self, dist: Any, role: str) -> Distribution:
        """`dist`, a part of this distribution, whose checks become this one's too."""
        self.checks += as_distribution(dist, f"{self.family}: {role}").checks
        self.parts.append(dist)
        return dist

    def join_shapes(self, shapes: Iterable[Sequence[Length]]) -> Shape:
        """The shape to which these broadcast."""
        shapes = [tuple(shape) for shape in shapes]
        joined: list[Length] = []
        for axis in range(-max(map(len, shapes), default=0), 0):
            sizes = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
            static = {size for size in sizes if isinstance(size, int)}
            if len(static) > 1:
                listed = " and ".join(map(str, shapes))
                raise ShapeError(f"{self.family}: the batch shapes {listed} do not broadcast.")
            joined.append([*static, *sizes, 1][0])
        return tuple(joined)

    # For combinators: results that hold for any value, without the checks on parameters.

    @property
    def bounds(self) -> Range:
        """The support of a univariate distribution."""
        if not isinstance(self.support, Range):
            raise NotImplementedError(f"{self.family} is multivariate: it has no CDF or quantiles.")
        return self.support

    @property
    def has_atoms(self) -> bool:
        """Whether a single value may have a probability of its own."""
        return self.support.integer or any(part.has_atoms for part in self.parts)

    def short_of(self, x: Variable) -> Variable:
        """What lies below `x` is what lies at or below this."""
        if self.support.integer:
            return x - 1
        if not self.has_atoms:
            return x
        limits = np.finfo(x.dtype)
        return x - pt.clip(abs(x) * limits.eps, limits.tiny, limits.max)

    def density(self, x: Variable) -> Variable:
        if not self.log_density:
            raise NotImplementedError(f"{self.family} has no log-density.")
        return self.support.restrict(lambda y: self.log_density(y, *self.arguments), x)

    def vector_density(self, x: Variable) -> Variable:
        """The log-density of a vector: one event, or several independent ones."""
        terms = self.per_element(self.density(x), x)
        return terms if self.event_ndim else terms.sum(axis=-1)

    def tail(self, x: Variable, upper: bool = False) -> Variable:
        """The log-probability of a value at or below `x` or, with `upper`, above it."""
        bounds = self.bounds
        wanted, other = (self.log_ccdf, self.log_cdf) if upper else (self.log_cdf, self.log_ccdf)
        if not (wanted or other):
            raise NotImplementedError(f"{self.family} has no CDF.")
        x = pt.floor(x) if bounds.integer else x
        below = (x < bounds.lower) | pt.eq(x, -math.inf) if self.has_atoms else x <= bounds.lower
        above = x >= bounds.upper
        inside = pt.switch(below | above, bounds.interior.astype(x.dtype), x)
        result = (wanted or other)(inside, *self.arguments)
        result = result if wanted else pt.log1mexp(result)
        first, last = (0, -math.inf) if upper else (-math.inf, 0)
        return pt.switch(above, last, pt.switch(below, first, result))

    def inverse(self, q: Variable) -> Variable:
        """The quantile for `q` strictly between 0 and 1."""
        if self.quantile:
            return self.quantile(q, *self.arguments)
        return self.inverse_of_tails(pt.log(q), pt.log1p(-q))

    def inverse_of_tails(self, log_below: Variable, log_above: Variable) -> Variable:
        """The quantile for a probability that is too near 0 or 1 to be a float."""
        return solve_quantile(self, log_below, log_above)

    def draw_by_inversion(self, srng: RandomStream, size: Shape) -> Variable:
        return self.inverse(srng.uniform(0.0, 1.0, size=size, dtype="float64"))

    def per_element(self, result: Any, x: Variable) -> Variable:
        """`result`, repeated to give one term for each event in `x` and set of parameters."""
        result = as_float(result)
        shape = self.join_shapes([lengths(x)[: x.ndim - self.event_ndim], self.batch_shape])
        if result.broadcastable == tuple(size == 1 for size in shape):
            return result
        return broadcast(result, shape)

    def _constraints(self: Any) -> dict[str, Constraint]:
        others = {name: c for way in self.alternatives for name, c in way.parameters.items()}
        return {**self.parameters, **others}

    def _usage(self) -> str:
        others = " or ".join(f"({', '.join(way.needs)})" for way in self.alternatives)
        instead = f"; in place of some, it accepts {others}" if others else ""
        return f"It takes ({', '.join(self.parameters)}){instead}."

    def _resolve(self) -> list[Variable]:
        """The formulas' parameters, from those given, their alternatives and the defaults."""
        defaults = {name: as_float(value) for name, value in self.defaults.items()}
        values, unused = dict(self.given), set(self.given).difference(self.parameters)
        for way in self.alternatives:
            known = defaults | values
            if unused.isdisjoint(way.parameters) or not known.keys() >= set(way.needs):
                continue
            converted = way.convert(**{name: known[name] for name in way.needs})
            if values.keys().isdisjoint(converted):
                values.update(converted)
                unused.difference_update(way.parameters)
        values = defaults | values
        if unused or not values.keys() >= self.parameters.keys():
            given = ", ".join(self.given) or "nothing"
            raise TypeError(f"{self.family} was given {given}. {self._usage()}")
        return [values[name] for name in self.parameters]

    def _size(self, size: Any) -> Shape:
        if size is None:
            return self.batch_shape
        size = as_shape(size)
        joined = self.join_shapes([size, self.batch_shape])
        if [n == 1 for n in joined] != [n == 1 for n in size]:
            raise ShapeError(
                f"{self.family}: the size {size} has no room for the parameters' batch shape "
                f"{self.batch_shape}. It must end in that shape."
            )
        return joined

    def _filled(self, values: Any, size: Shape) -> Variable:
        values = as_variable(values).astype(self.dtype)
        return self.checked(broadcast(values, [*size, *self.event_shape]))


class OpenEnded(Distribution):
    """A family whose event lengths need not be given, since a variable's shape can tell them."""

    event_lengths: Shape | None = None
    length_argument = "support_shape"

    @property
    def event_shape(self) -> Shape:
        if self.event_lengths is None:
            raise ShapeError(
                f"{self.family} has no length yet: give it {self.length_argument}, "
                "or give its variable a shape or dims."
            )
        return self.event_lengths

    def with_shape(self, shape: Sequence[Length]) -> Distribution:
        if self.event_lengths is not None or len(shape) < self.event_ndim:
            return self
        shaped = copy.copy(self)
        shaped.event_lengths = as_shape(shape[len(shape) - self.event_ndim :])
        return shaped


def as_shape(size: Any) -> Shape:
    is_single = isinstance(size, int | float | np.number) or getattr(size, "ndim", None) == 0
    return tuple(map(_as_length, [size] if is_single else size))


def _as_length(size: Any) -> Length:
    """A Python integer where `size` is known, and otherwise an int64 scalar."""
    size = as_variable(size)
    if size.ndim or not size.dtype.startswith(("int", "uint")) or (size.known or 0) < 0:
        raise ShapeError(f"A length must be a non-negative integer, not {size}.")
    return size.astype("int64") if size.known is None else size.known


def as_distribution(dist: Any, role: str) -> Distribution:
    if not isinstance(dist, Distribution):
        raise TypeError(f"{role} must be a distribution, such as Normal(0, 1), but is {dist!r}.")
    return dist


def _value(dist: Any, x: Any, function: str) -> tuple[Distribution, Variable]:
    """The arguments of a public function, made to fit each other."""
    dist, x = as_distribution(dist, f"The first argument of {function}"), widened(x)
    if x.ndim < dist.event_ndim:
        raise ShapeError(
            f"{dist.family}: a value needs {dist.event_ndim} or more axes, but {x} has {x.ndim}."
        )
    dist, first = dist.with_shape(lengths(x)), x.ndim - dist.event_ndim
    if not dist.event_ndim:
        return dist, x
    pairs = zip(x.type.shape[first:], dist.event_shape, strict=True)
    if any(isinstance(goal, int) and size not in (None, goal) for size, goal in pairs):
        raise ShapeError(
            f"{dist.family}: a value's shape must end in {dist.event_shape}, "
            f"but {x} has the shape {x.type.shape}."
        )
    if x.type.shape[first:] != dist.event_shape:
        x = pt.specify_shape(x, [*[None] * first, *dist.event_shape])
    return dist, x


def logp(dist: Distribution, x: Any) -> Variable:
    """The log-density, or log-probability, of each event in `x`; -inf outside the support."""
    dist, x = _value(dist, x, "logp")
    return dist.checked(dist.per_element(dist.density(x), x))


def logcdf(dist: Distribution, x: Any) -> Variable:
    """The log-probability of a value at or below `x`."""
    dist, x = _value(dist, x, "logcdf")
    return dist.checked(dist.per_element(dist.tail(x), x))


def logccdf(dist: Distribution, x: Any) -> Variable:
    """The log-probability of a value above `x`."""
    dist, x = _value(dist, x, "logccdf")
    return dist.checked(dist.per_element(dist.tail(x, upper=True), x))


def icdf(dist: Distribution, q: Any) -> Variable:
    """The least value at which the CDF reaches `q`, as a float; NaN unless `q` is in [0, 1]."""
    dist, q = as_distribution(dist, "The first argument of icdf"), widened(q)
    bounds, inside = dist.bounds, (q > 0) & (q < 1)
    result = dist.inverse(pt.switch(inside, q, 0.5))
    lower, upper = (pt.cast(bound, result.dtype) for bound in (bounds.lower, bounds.upper))
    ends = pt.switch(pt.eq(q, 0), lower, pt.switch(pt.eq(q, 1), upper, math.nan))
    return dist.checked(dist.per_element(pt.switch(inside, result, ends), q))
