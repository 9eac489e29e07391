"""`Model`: a thin layer that names variables and sums their log-densities."""

from __future__ import annotations

import dataclasses
import operator
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tensorlib import dtypes
from tensorlib.compile.sharedvalue import shared
from tensorlib.distributions.base import Distribution, as_distribution, logp
from tensorlib.distributions.partial import Part, joined
from tensorlib.distributions.transforms import Transform
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import (
    SharedVariable,
    Variable,
    as_variable,
    constant,
    describe,
    describe_call,
)
from tensorlib.graph.named import NamedTensor, named_like, positional
from tensorlib.graph.traversal import is_data
from tensorlib.graph.types import TensorType
from tensorlib.model import data as intake
from tensorlib.model.density import Density, density_of
from tensorlib.model.diagnosis import diagnose
from tensorlib.model.drawing import ObservationDraw, PriorDraw
from tensorlib.model.joint import (
    Dims,
    Joint,
    Law,
    Observation,
    Parameter,
    Term,
    as_points,
    evaluate,
    fitted,
    naming,
    select,
    shared_inputs,
)
from tensorlib.ops.composite import Identity
from tensorlib.ops.shape import lengths, retype
from tensorlib.pickling import Picklable, moved_names

__all__ = ["Model", "as_model"]


class Model(Picklable, group="model"):
    """Named parameters, data and observations, and their joint log-density.

    `coords` gives the labels along named axes, or *dims*. Each declaration returns a variable for
    later ones to use, and one that is refused leaves the model as it was.
    """

    _pickled_fields: ClassVar = {"_joint": "joint", "_descriptions": "descriptions"}

    def __init__(self, coords: Mapping[str, Any] | None = None) -> None:
        self._joint = Joint(coords=intake.as_coords(coords))
        self._descriptions: dict[str, str] = {}

    @property
    def coords(self) -> dict[str, Any]:
        """The labels along each dim that has them."""
        self._joint.sync()
        return dict(self._joint.coords)

    def __getitem__(self, name: str) -> Variable:
        """The variable that a declaration returned."""
        if name not in (declared := self._declared()):
            raise KeyError(f"The model has no variable {name!r}; it has {list(declared)}.")
        return declared[name]

    def named(self, name: str) -> Any:
        """The variable that a declaration returned, as an `xtensor` with the declared dims."""
        from tensorlib.xtensor.type import named  # Most models never need it.

        variable, dims = self[name], self._joint.dims.get(name, ())
        if len(dims) != variable.ndim or None in dims:
            raise ValueError(
                f"{name!r} has {variable.ndim} axes, but the dims {dims}: declare a dim for each."
            )
        return named(variable, dims)

    def __iter__(self) -> Iterator[str]:
        """The names of all that has been declared."""
        return iter(self._declared())

    def _declared(self) -> dict[str, Variable]:
        joint = self._joint
        values = {name: variable.value for name, variable in joint.variables.items()}
        return {**joint.data, **values, **joint.tracked, **joint.potentials}

    def data(self, name: str, value: Any, dims: Any = None) -> SharedVariable:
        """Declare data that `set_data` may change: an array, or a pandas or xarray object."""
        with naming(name):
            variable, dims, coords = self._as_data(name, value, dims)
            self._admit(name, dims, variable.snapshot().shape, [], coords, holds_data=True)
        self._joint.data[name] = variable
        self._joint.columns[name] = intake.column_names(value)
        return variable

    def param(
        self,
        name: str,
        dist: Distribution,
        shape: Any = None,
        dims: Any = None,
        transform: Transform | str | None = "default",
        initval: Any = None,
    ) -> Variable:
        """Declare a parameter with the prior `dist`, and return its constrained value.

        Its shape comes from `shape`, `dims` or `dist`, and stays fixed. Samplers move in the
        coordinates of `transform`, which replaces the distribution's own; `None` is no transform.
        """
        with naming(name):
            dims = intake.as_dims(dims)
            shape = self._shape(as_distribution(dist, "The prior"), shape, dims)
            _check_axis_names(dist, dims)
            dist = dist.with_shape(shape)
            size = shape[: len(shape) - dist.event_ndim]
            start = dist.starting_point(size)
            if not start.type.admits(shape):
                raise ShapeError(f"{dist} has shape {start.type.shape}, which is not {shape}.")
            start = retype(start, shape)
            if isinstance(initval, Variable):
                start = start.zeros_like() + initval.astype(start.dtype)
            elif initval is not None:
                start = constant(fitted(initval, start))

            transform = dist.default_transform if transform == "default" else transform
            if transform is None:
                value = free = inverse = start.type(name)
                jacobian = None
            elif isinstance(transform, Transform):
                kind = TensorType(start.dtype, transform.forward(start.type()).type.shape)
                free = kind(f"unconstrained {name}")
                value = retype(transform.backward(free).astype(start.dtype), shape)
                value.name, inverse = name, transform.forward(value).astype(free.dtype)
                jacobian = transform.log_jac_det(free)
            else:
                raise TypeError(f"transform must be a Transform or None, not {transform!r}.")
            law = _law(dist, value)
            self._admit(name, dims, shape, [start, *Term(law.logp, jacobian).parts()], own=[free])
        for dim in dims:
            if len(set(labels := self._joint.coords.get(dim or "", ()))) < len(labels):
                message = f"The coords of {dim!r} repeat labels, and {name!r} has a value for each."
                warnings.warn(f"{message} For one a group, give each label once.", stacklevel=2)
        draw = PriorDraw(dist, size)
        self._joint.variables[name] = Parameter(
            *(free, value, inverse, start, draw),
            start_is_guess=initval is None,
            law=law,
            transform=None if transform is None else type(transform).__name__,
            jacobian=jacobian,
        )
        self._descriptions[name] = str(dist)
        return value

    def observe(
        self, name: str, dist: Distribution, value: Any, dims: Any = None, *, impute: bool = False
    ) -> Variable:
        """Declare that `value` was drawn from `dist`.

        `value` is computed from the model's data, or is an array, which becomes data called `name`.

        With `impute`, an array may have NaN or masked elements. Those become the parameter
        `name_unobserved`, the others are observed as `name_observed`, and `name` tracks them all.
        """
        if impute and (whole := self._impute(name, dist, value, dims)) is not None:
            return whole
        joint, coords, columns = self._joint, None, intake.column_names(value)
        with naming(name):
            dist = as_distribution(dist, "The likelihood")
            dtype = dist.dtype if dist.dtype in dtypes.FLOATS else None
            value, dims = _in_order_of(value, dims)
            if is_array := not isinstance(value, Variable):
                value, dims, coords = self._as_data(name, value, dims, dtype)
            elif not is_data(value):
                raise ValueError(f"the observed {value} depends on a parameter: use `potential`.")
            source = next((key for key, x in joint.data.items() if x is value), None)
            dims = intake.as_dims(joint.dims.get(source or "") if dims is None else dims)
            _check_axis_names(dist, dims)
            intake.check_observed(observed := evaluate(value, {}))
            dist = dist.with_shape(lengths(value))
            _check_one_term_each(dist, value, observed.shape)
            seen = Identity()(value.astype(dtypes.promote(value.dtype, dist.dtype)), name=name)
            law = _law(dist, value)
            self._admit(name, dims, observed.shape, [law.logp], coords)
        if is_array:
            joint.data[name], joint.columns[name] = value, columns
        elif source and dims:
            joint.dims.setdefault(source, dims)
        draw = ObservationDraw(dist, value)
        joint.variables[name] = Observation(value, seen, draw, law)
        self._descriptions[name] = str(dist)
        return seen

    def _impute(self, name: str, dist: Distribution, value: Any, dims: Any) -> Variable | None:
        """Declare the parts of an array with missing elements, if it has any."""
        with naming(name):
            if isinstance(value, Variable):
                raise TypeError(f"to impute, give the observations as an array, not as {value}.")
            if np.ma.is_masked(value):
                value = value.astype("float64").filled(np.nan)
            data, dims, coords = self._as_data(name, value, dims)
            if not (missing := np.isnan(array := data.snapshot())).any():
                return None
            dist = as_distribution(dist, "The likelihood").with_shape(array.shape)
            _check_one_term_each(dist, constant(array), array.shape)
            unseen = Part(dist, missing)
        # One of the three may be refused, so they are declared in a copy.
        trial = model_of(dataclasses.replace(self._joint.so_far(), coords=coords))
        imputed = trial.param(f"{name}_unobserved", unseen)
        seen = trial.observe(f"{name}_observed", Part(dist, ~missing, imputed), array[~missing])
        whole = trial.track(name, joined(missing, imputed, seen), dims)
        for part in ("variables", "tracked", "data", "dims", "coords"):
            getattr(self._joint, part).update(getattr(trial._joint, part))
        self._descriptions |= trial._descriptions
        return whole

    def track(self, name: str, expr: Any, dims: Any = None) -> Variable:
        """Declare a value to record with each draw, and return it.

        An `xtensor` brings its own dims, and is put in the order of `dims` if those are given.
        """
        with naming(name):
            given, dims = _in_order_of(expr, dims)
            value, dims = as_variable(given), intake.as_dims(dims)
            if value.type.is_compound:
                raise TypeError("a trace is real and dense: track .real and .imag, or .toarray().")
            self._admit(name, dims, value.type.shape, [value])
        value.name = value.name or name
        self._joint.tracked[name] = value
        return self.named(name) if isinstance(expr, NamedTensor) else value

    def potential(self, name: str, expr: Any) -> Variable:
        """Add the sum of `expr` to the log-density. Predictive draws take no account of it."""
        with naming(name):
            value = as_variable(positional(expr))
            self._admit(name, (), value.type.shape, [value])
        self._joint.potentials[name] = value
        return named_like(expr, value)

    def set_data(self, data: Mapping[str, Any], coords: Mapping[str, Any] | None = None) -> None:
        """Change data and observations by name, and the labels of dims. Nothing is recompiled.

        Lengths may change, but for those of parameters. Observations may keep their old length
        while the model only predicts. If anything is refused, nothing changes.
        """
        joint = self._joint
        joint.sync()
        select(joint.data, list(data), "data")
        named = {dim for dims in joint.dims.values() for dim in dims if dim}
        select(dict.fromkeys([*joint.coords, *named]), list(coords or ()), "dim")
        values, labels = intake.proposal(joint, data, intake.as_coords(coords))
        for variable, array in values.items():
            variable.store(array)  # type: ignore[attr-defined]
        intake.note_replaced(joint, data, labels)
        joint.coords.update(labels)

    def logp(self, jacobian: bool = True) -> Variable:
        """The joint log-density, as a graph of `value_vars`."""
        return self._joint.logp(jacobian)

    @property
    def value_vars(self) -> list[Variable]:
        """The unconstrained inputs of `logp`, one for each parameter in the order declared."""
        return self._joint.free

    def compile(self, mode: Any = None) -> Density:
        """The log-density and its gradient, compiled. Of later changes, it sees `set_data`."""
        return density_of(self._joint, mode)

    def check(self, point: Any = None) -> dict[str, float]:
        """Each term's value at `point`: a flat vector, or constrained values for some parameters.

        Where a term or its gradient is not finite, a `ValueError` names the element, the operation
        that caused it and the line which built that.
        """
        joint = self._joint
        x = joint.point(point) if point is None or isinstance(point, Mapping) else point
        report = diagnose(joint, as_points(x, joint.ndim))
        if report.faults:
            raise ValueError(f"The model cannot be sampled from this point.\n{report}")
        return report.values

    def __repr__(self) -> str:
        joint, rows = self._joint, []
        observed = joint.observations
        for name, stored in joint.data.items():
            if name not in observed:
                rows.append((self._title(name, stored.snapshot().shape), "= data"))
        for name, variable in joint.variables.items():
            prior = f"~ {self._descriptions.get(name, variable.law)}"
            if name in observed:
                shape = evaluate(observed[name].data, {}).shape
                rows.append((self._title(name, shape), f"{prior}, observed"))
            else:
                rows.append((self._title(name, variable.value.type.shape), prior))
        for name, x in joint.tracked.items():
            rows.append((self._title(name, x.type.shape), f"= {_formula(x)}"))
        rows += [(name, f"+ {_formula(x)}") for name, x in joint.potentials.items()]
        width = max((len(title) for title, _ in rows), default=0)
        lines = [f"  {title:<{width}} {text}" for title, text in rows]
        return "\n".join([f"Model with {joint.ndim} unconstrained dimensions", *lines])

    def _title(self, name: str, shape: Sequence[int | None]) -> str:
        dims = self._joint.dims.get(name) or [None] * len(shape)
        axes = [
            ": ".join(str(part) for part in pair if part is not None) or "?"
            for pair in zip(dims, shape, strict=True)
        ]
        return f"{name}[{', '.join(axes)}]" if axes else name

    def _as_data(
        self, name: str, value: Any, dims: Any, dtype: str | None = None
    ) -> tuple[SharedVariable, Dims, dict[str, Any]]:
        dims = intake.as_dims(intake.own_dims(value) if dims is None else dims)
        array, labels = intake.as_data(value, dims, self._joint.coords)
        dtype = dtype if dtype and array.dtype.kind not in "fc" else intake.storage_dtype(array)
        named = dims or [None] * array.ndim
        shape = [
            1 if length == 1 and array.ndim > 1 and not dim else None
            for dim, length in zip(named, array.shape, strict=True)
        ]
        return shared(array.astype(dtype), name, shape=shape), dims, labels | self._joint.coords

    def _shape(self, dist: Distribution, shape: Any, dims: Dims) -> tuple[int, ...]:
        if shape is not None:
            single = not isinstance(shape, list | tuple) and np.ndim(shape) == 0
            return tuple(map(self._fixed_length, [shape] if single else shape))
        if not dims:
            return tuple(map(self._fixed_length, dist.shape))
        known = intake.dim_lengths(self._joint)
        found: list[Any] = [known.get(dim or "") for dim in dims]
        if None in found:
            own = [*[None] * len(dims), *dist.shape][-len(dims) :]
            found = [ours if n is None else n for n, ours in zip(found, own, strict=True)]
        if None in found:
            raise ValueError(
                f"the dim {dims[found.index(None)]!r} has no length: give it coords, as in "
                f"Model(coords=...), or pass shape. The dims with a length are {list(known)}."
            )
        return tuple(map(self._fixed_length, found))

    def _fixed_length(self, length: Any) -> int:
        """A length that is computed is taken from the present data, at the initial point."""
        if isinstance(length, str):
            raise TypeError(f"a shape has integers: for a named axis, pass dims={length!r}.")
        if isinstance(length, Variable) and length.known is None:
            joint = self._joint
            length = evaluate(length, {} if is_data(length) else joint.split(joint.point()))
        elif isinstance(length, Variable):
            length = length.known
        if operator.index(length) < 0:
            raise ShapeError(f"a length cannot be {length}.")
        return int(length)

    def _admit(
        self,
        name: str,
        dims: Dims,
        shape: Sequence[int | None],
        graphs: Sequence[Variable],
        coords: Mapping[str, Any] | None = None,
        own: Sequence[Variable] = (),
        holds_data: bool = False,
    ) -> None:
        """The checks that every declaration passes last; then its dims and coords are kept."""
        joint = self._joint
        coords = joint.coords if coords is None else coords
        if not (isinstance(name, str) and name):
            raise TypeError("a variable's name must be a string, and not an empty one.")
        drawn = {*joint.variables, *joint.potentials, *joint.tracked}
        if name in drawn or name in joint.data:
            raise ValueError("the model has a variable of that name already: choose another.")
        # In a trace, a variable cannot share its name with an axis.
        axes = {"chain", "draw", *dims, *(dim for used in joint.dims.values() for dim in used)}
        if clash := axes & (drawn if holds_data else {name, *drawn}):
            raise ValueError(f"{clash.pop()!r} cannot name both a variable and a dim: rename one.")
        shared_inputs(graphs, [*joint.free, *own])
        if dims:
            shapes = [*intake.settled_shapes(joint, {}), (name, dims, shape)]
            intake.agreed_lengths(shapes, coords, "Correct the shape, or use another dim.")
        intake.check_indices(graphs, {})
        joint.coords.update(coords)
        if dims:
            joint.dims[name] = dims


def _in_order_of(value: Any, dims: Any) -> tuple[Any, Any]:
    """A named tensor's values in the order of `dims`, or in its own, and those dims."""
    if not isinstance(value, NamedTensor):
        return value, dims
    dims = value.dims if dims is None else intake.as_dims(dims)
    if set(dims) != set(value.dims):
        raise ValueError(f"{value} has the dims {value.dims}, not {dims}: rename or broadcast it.")
    return value.transpose(*dims).values, dims  # type: ignore[attr-defined]


def _check_axis_names(dist: Distribution, dims: Dims) -> None:
    """The `values` of a named tensor go by position, which must not contradict its dims."""
    for key, x in dist.given.items():
        if not (dist.event_ndim or dist._constraints()[key].event_ndim):
            pairs = zip((x.axis_names or ())[::-1], dims[::-1], strict=False)
            if any(own != dim and own in dims for own, dim in pairs):
                raise ShapeError(
                    f"{key} has the dims {x.axis_names}, which do not line up with the last of "
                    f"{dims}. Use transpose or broadcast_like before taking its `values`."
                )


def _law(dist: Distribution, value: Variable) -> Law:
    arguments = dict(zip(dist.parameters, dist.arguments, strict=False))
    return Law(dist.family, arguments, logp(dist, value), dist.integer_bounds)


def _check_one_term_each(dist: Distribution, value: Variable, shape: tuple[int, ...]) -> None:
    """Broadcasting an observation would count it several times."""
    own = [length if isinstance(length, int) else None for length in dist.shape]
    pairs = zip(own[::-1], shape[::-1], value.type.shape[::-1], strict=False)
    if len(own) > len(shape) or any(
        ours != 1 and (static == 1 if ours is None else ours != theirs)
        for ours, theirs, static in pairs
    ):
        raise ShapeError(
            f"the observations have shape {shape}, but {dist} has shape {tuple(own)}. "
            "Each observation needs one set of parameters: reshape one to fit the other."
        )


def _formula(x: Variable) -> str:
    return describe_call(x.owner) if x.owner else describe(x)


def as_model(model: Any) -> Model:
    """`model` itself, or the translation of a `pymc.Model`.

    `None` stands for the model of the enclosing `with pymc.Model()` block.
    """
    if model is None:
        model = _enclosing_pymc_model()
    if isinstance(model, Model):
        return model
    if any(kind.__module__.startswith("pymc.") for kind in type(model).__mro__):
        from tensorlib.bridge import from_pymc  # It needs PyMC, which is optional.

        return from_pymc(model)
    raise TypeError(
        f"The first argument must be a tensorlib.Model or a pymc.Model, not {type(model).__name__}."
    )


def _enclosing_pymc_model() -> Any:
    pymc = sys.modules.get("pymc")  # No block can be open unless the user has imported PyMC.
    model = pymc.Model.get_context(error_if_none=False) if pymc else None
    if model is None:
        raise TypeError("No model was given: pass one, or call this inside `with pymc.Model():`.")
    return model


def model_of(joint: Joint) -> Model:
    """A `Model` around `joint`, such as a pass returns, for `sample` and the like."""
    model = Model()
    model._joint = joint
    return model


def as_joint(model: Any) -> Joint:
    """The graphs of a `Model`, a `Density` or a `pymc.Model`, with their data up to date."""
    joint = (model if isinstance(model, Density) else as_model(model))._joint
    joint.sync()
    return joint


if not TYPE_CHECKING:
    __getattr__ = moved_names(__name__)
