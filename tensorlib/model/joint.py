"""`Joint`: a model's graphs, by name. `Model` fills one in, and so may another front end."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorlib.errors import MissingInputError, ShapeError
from tensorlib.graph.basic import Constant, SharedVariable, Variable, constant
from tensorlib.graph.subgraph import Graph
from tensorlib.graph.traversal import ancestors
from tensorlib.graph.types import RandomGeneratorType, static_size
from tensorlib.ops.control import IfElse
from tensorlib.ops.scalar import add
from tensorlib.pickling import Picklable

Dims = tuple[str | None, ...]
Known = dict[Variable, np.ndarray]

# `draw(srng, lengths)` gives a graph of one draw, in terms of the `value`s of earlier variables.
# `lengths` has an integer scalar for each axis whose dim has a length now, and `None` for others.
DrawBuilder = Callable[[Any, Sequence[Variable | None]], Variable]


@dataclass(frozen=True, eq=False)
class Law(Picklable, group="model"):
    """The distribution of a variable, given those before it.

    Attributes:
        family: The name of its class in `tensorlib.distributions` or, failing that, in PyMC.
        arguments: Its parameters, by tensorlib's names. A combinator's parts are not among them.
        logp: The log-density of each element, or event, of the variable's `value`.
        bounds: For integers of a built-in family, a least and a greatest value, or infinities.
    """

    family: str
    arguments: Mapping[str, Variable]
    logp: Variable
    bounds: tuple[Variable, Variable] | None = None

    def __str__(self) -> str:
        return f"{self.family}({', '.join(f'{name}={x}' for name, x in self.arguments.items())})"


@dataclass(frozen=True)
class Parameter(Picklable, group="model"):
    """A free variable. Its graphs may use data, and the `value`s of earlier parameters.

    Attributes:
        free: Its unconstrained coordinates, an input of static shape.
        value: The constrained value that those stand for, which may be `free` itself.
        inverse: `free`, computed from `value`.
        start: A first `value`.
        draw: Builds a draw from its prior, if it can be drawn.
        start_is_guess: Whether a `start` that no `free` stands for may give way to a `free` of 0.
        law: Its prior, or `None` if only potentials weigh it.
        transform: The name of the map between `value` and `free`, if they differ.
        jacobian: The terms of the log-determinant of that map, from `free` to `value`.
    """

    free: Variable
    value: Variable
    inverse: Variable
    start: Variable
    draw: DrawBuilder | None = None
    start_is_guess: bool = False
    law: Law | None = None
    transform: str | None = None
    jacobian: Variable | None = None

    @property
    def size(self) -> int:
        return static_size(self.free)

    @property
    def term(self) -> Term | None:
        return Term(self.law.logp, self.jacobian) if self.law else None


@dataclass(frozen=True)
class Observation(Picklable, group="model"):
    """An observed variable. Other graphs see `data` as `value`, which predictive draws replace."""

    data: Variable
    value: Variable
    draw: DrawBuilder | None = None
    law: Law | None = None

    @property
    def term(self) -> Term | None:
        return Term(self.law.logp) if self.law else None


@dataclass(frozen=True, eq=False)
class Source(Picklable, group="model"):
    """The model that another was made from by a change of coordinates.

    Attributes:
        joint: That model, which knows where the parameters start and what a user's values mean.
        forward: Each new `free` input, as a graph of that model's.
        backward: Each of that model's inputs, in order, as a graph of the new ones.
        log_jacobian: The log-determinant of the map back, as a graph of the new inputs.
    """

    joint: Joint
    forward: Mapping[Variable, Variable]
    backward: Sequence[Variable]
    log_jacobian: Variable


@dataclass(frozen=True)
class Term(Picklable, group="model"):
    """The elements of one part of the log-density, and of a parameter's log-Jacobian."""

    logp: Variable
    jacobian: Variable | None = None

    def parts(self, jacobian: bool = True) -> list[Variable]:
        return [self.logp, self.jacobian] if jacobian and self.jacobian is not None else [self.logp]


@dataclass
class Joint(Picklable, group="model"):
    """A model as the compiler sees it: variables with their laws, potentials and tracked values.

    The log-density is derived from these when it is compiled, so a pass may first exchange them.

    Any shared variable in a graph is read afresh on each use, and those in `data` have a name for
    `set_data` and traces. `refresh` is called before each use, to bring them up to date, and may
    update `coords` in place.

    `columns` has the column names of data that came as a table, and `left_at` the coords of any
    `outcomes` that stayed as they were when the data beside them moved on to other labels.
    `read_initvals` turns another front end's spellings of starting values into those of `point`.
    """

    variables: dict[str, Parameter | Observation] = field(default_factory=dict)
    potentials: dict[str, Variable] = field(default_factory=dict)
    tracked: dict[str, Variable] = field(default_factory=dict)
    data: dict[str, SharedVariable] = field(default_factory=dict)
    dims: dict[str, Dims] = field(default_factory=dict)
    coords: dict[str, Any] = field(default_factory=dict)
    refresh: Callable[[], None] | None = None
    columns: dict[str, list[Any]] = field(default_factory=dict)
    left_at: dict[str, dict[str, Any]] = field(default_factory=dict)
    read_initvals: Callable[..., dict[str, Any]] | None = None
    source: Source | None = None

    def so_far(self) -> Joint:
        """A copy that sees new data and coords, but no later declarations."""
        names = ("variables", "potentials", "tracked", "data", "dims")
        return dataclasses.replace(self, **{name: getattr(self, name).copy() for name in names})

    def sync(self) -> None:
        if self.refresh:
            self.refresh()

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {name: v for name, v in self.variables.items() if isinstance(v, Parameter)}

    @property
    def observations(self) -> dict[str, Observation]:
        return {name: v for name, v in self.variables.items() if isinstance(v, Observation)}

    @property
    def outcomes(self) -> set[Variable]:
        """The observations, and the data that they are computed from."""
        return set(ancestors(observation.data for observation in self.observations.values()))

    @property
    def terms(self) -> dict[str, Term]:
        """The parts of the log-density, by the name of their variable or potential."""
        terms = {name: term for name, v in self.variables.items() if (term := v.term)}
        terms |= {name: Term(x) for name, x in self.potentials.items()}
        if self.source:
            terms["change of coordinates"] = Term(constant(0.0), self.source.log_jacobian)
        return terms

    @property
    def free(self) -> list[Variable]:
        return [parameter.free for parameter in self.parameters.values()]

    @property
    def ndim(self) -> int:
        return sum(parameter.size for parameter in self.parameters.values())

    @property
    def recorded(self) -> dict[str, Variable]:
        """What a posterior holds."""
        return {name: p.value for name, p in self.parameters.items()} | self.tracked

    def logp(self, jacobian: bool = True) -> Variable:
        sums = [x.sum() for term in self.terms.values() for x in term.parts(jacobian)]
        return functools.reduce(add, sums) if sums else constant(0.0)

    def split(self, x: np.ndarray) -> Known:
        """Each parameter's part of a flat vector."""
        sizes = [parameter.size for parameter in self.parameters.values()]
        return {
            free: x[end - size : end].reshape(free.type.shape).astype(free.dtype)  # type: ignore[arg-type]
            for free, size, end in zip(self.free, sizes, itertools.accumulate(sizes), strict=True)
        }

    def point(self, given: Mapping[str, Any] | None = None) -> np.ndarray:
        """The flat vector for some constrained values, with the other parameters at their start."""
        if self.source:
            return self.point_from_source(self.source.joint.point(given))
        self.sync()
        given = {} if given is None else given
        if given and self.read_initvals:
            given = self.read_initvals(given)
        parameters = self.parameters
        select(parameters, list(given), "parameter")
        known: Known = {}
        for name, parameter in parameters.items():
            with naming(name):
                value = given.get(name, parameter.start)
                if isinstance(value, Variable):
                    value = evaluate(value, known)
                may_move = parameter.start_is_guess and name not in given
                known[parameter.free] = _unconstrained(parameter, value, known, may_move)
                known[parameter.value] = evaluate(parameter.value, known)
        return np.concatenate([[], *(known[free].ravel() for free in self.free)])

    def point_from_source(self, point: np.ndarray) -> np.ndarray:
        """The flat vector that stands for a `point` of the model that this one was made from."""
        assert self.source
        graphs = [self.source.forward[free] for free in self.free]
        parts = evaluate_all(graphs, self.source.joint.split(point))
        return np.concatenate([[], *(part.ravel() for part in parts)])

    def point_in_source(self, point: np.ndarray) -> np.ndarray:
        """The inverse of `point_from_source`."""
        assert self.source
        parts = evaluate_all(self.source.backward, self.split(point))
        return np.concatenate([[], *(part.ravel() for part in parts)])

    def observed_data(self) -> dict[str, np.ndarray]:
        self.sync()
        return {name: np.array(evaluate(v.data, {})) for name, v in self.observations.items()}

    def constant_data(self) -> dict[str, np.ndarray]:
        self.sync()
        observed = {observation.data for observation in self.observations.values()}
        dense = {name: x for name, x in self.data.items() if not hasattr(x.type, "format")}
        return {name: x.get_value() for name, x in dense.items() if x not in observed}


def as_points(x: Any, ndim: int, batched: bool = False) -> np.ndarray:
    is_ready = type(x) is np.ndarray and x.dtype == float and x.flags.carray  # `require` is slow.
    points = x if is_ready else np.require(x, "float64", ("C", "A", "E"))
    if (points.shape[-1:] if batched else points.shape) != (ndim,):
        raise ShapeError(f"A point of this model has shape ({ndim},), but got {points.shape}.")
    return points


def _unconstrained(parameter: Parameter, value: Any, known: Known, may_move: bool) -> np.ndarray:
    value = fitted(value, parameter.value)
    free = evaluate(parameter.inverse, {**known, parameter.value: value})
    if may_move:
        return free if np.isfinite(free).all() else np.zeros_like(free)
    back = evaluate(parameter.value, {**known, parameter.free: free})
    if not (np.isfinite(free).all() and np.allclose(back, value, rtol=1e-4, atol=1e-6)):
        raise ValueError(
            f"the value {value} is not strictly inside the parameter's range, which its "
            "distribution or its transform sets. Give another."
        )
    return free


def fitted(value: Any, like: Variable) -> np.ndarray:
    """A user's `value`, in the dtype and shape of the parameter `like`."""
    with np.errstate(invalid="ignore"):
        array = np.asarray(value).astype(like.dtype)
    if array.dtype.kind != "f" and not np.array_equal(array, value):
        raise ValueError(f"the value {value} is not a whole number, but the parameter is discrete.")
    shape = [array.shape[axis] if n is None else n for axis, n in enumerate(like.type.shape)]
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise ShapeError(f"a value of shape {array.shape} does not fit {tuple(shape)}.") from None


def shared_inputs(outputs: Iterable[Variable], given: Iterable[Variable]) -> list[SharedVariable]:
    """The shared variables that `outputs` need beside those `given`; no other input may be."""
    stops = set(given)
    roots = [x for x in ancestors(outputs, stops) if not (x.owner or x in stops)]
    if strangers := [x for x in roots if not isinstance(x, Constant | SharedVariable)]:
        raise MissingInputError(
            f"{strangers} are neither parameters of this model nor data. Declare a parameter with "
            "`param` and data with `data`, on the model that uses them."
        )
    return [x for x in roots if isinstance(x, SharedVariable)]


def generators(outputs: Iterable[Variable]) -> list[Variable]:
    """The generators behind the values that are drawn afresh on each use of `outputs`."""
    return [
        x
        for x in ancestors(outputs)
        if isinstance(x, SharedVariable) and isinstance(x.type, RandomGeneratorType)
        if x.default_update is not None
    ]


def evaluate_all(outputs: Sequence[Variable], known: Known) -> list[np.ndarray]:
    """Compute a few values in NumPy, which is quicker than compiling them."""
    values = {x: x.snapshot() for x in shared_inputs(outputs, known)} | known
    return Graph(list(values), outputs).evaluate(list(values.values()))


def evaluate(output: Variable, known: Known) -> np.ndarray:
    return evaluate_all([output], known)[0]


class Values(Known):
    """The values of variables at one point, each computed in NumPy when it is first asked for.

    Work inside a branch is done only if that is taken, and is not kept.
    """

    def __missing__(self, x: Variable) -> np.ndarray:
        branches = {y for y in ancestors([x], self) if isinstance(y.op, IfElse)}
        wanted = list(ancestors([x], {*self, *branches}))
        self.update(zip(wanted, evaluate_all(wanted, self), strict=True))
        return self[x]


def select(choices: Mapping[str, Any], names: Iterable[str] | None, kind: str) -> dict[str, Any]:
    """The named entries, or all of them."""
    names = list(choices if names is None else [names] if isinstance(names, str) else names)
    if unknown := [name for name in names if name not in choices]:
        raise ValueError(f"The model has no {kind} {unknown[0]!r}; it has {list(choices)}.")
    return {name: choices[name] for name in names}


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Errors raised inside the block say which of the model's variables they are about."""
    try:
        yield
    except (IndexError, NotImplementedError, TypeError, ValueError) as error:
        if len(error.args) == 1 and isinstance(error.args[0], str):
            error.args = (f"In {name!r}: {error.args[0]}",)
        raise
