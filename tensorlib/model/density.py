"""`Density`: what a sampler consumes."""

from __future__ import annotations

import contextlib
import hashlib
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tensorlib import dtypes
from tensorlib.compile.function import explain
from tensorlib.compile.mode import get_mode
from tensorlib.errors import ParameterError, ShapeError
from tensorlib.graph.basic import Constant, SharedVariable, Variable, as_variable
from tensorlib.graph.replace import transform
from tensorlib.graph.subgraph import Graph, inner_graphs
from tensorlib.graph.traversal import ancestors
from tensorlib.graph.types import TensorType
from tensorlib.link.base import CCallable, Failure
from tensorlib.model.data import check_lengths
from tensorlib.model.diagnosis import Report, diagnose, reconcile
from tensorlib.model.joint import (
    Dims,
    Joint,
    Parameter,
    as_points,
    evaluate,
    generators,
    naming,
    select,
    shared_inputs,
)
from tensorlib.model.rows import ForEachRow
from tensorlib.ops.shape import full
from tensorlib.rewrite.program import Job, optimize, unflatten

__all__ = ["Density"]


class Density:
    """A log-density and its gradient over one flat float64 vector.

    `Model.compile` makes one. For another library's graph, give the scalar `logp` and its
    `variables`, which have static shapes and lie in the vector in that order. Shared variables are
    read on each use. A density can be pickled, and used from several threads.

    Attributes:
        ndim: The length of the vector.
        mode: The name of the mode that it was compiled in.
    """

    ndim: int
    mode: str

    def __init__(self, logp: Variable, variables: Sequence[Variable], mode: Any = None) -> None:
        self._compile(_joint_of(as_variable(logp), variables), mode)

    def _compile(self, joint: Joint, mode: Any, jacobian: bool = True) -> None:
        if not joint.parameters:
            raise ValueError("The model has no parameters; declare one with `Model.param`.")
        for name, parameter in joint.parameters.items():
            if parameter.free.dtype not in dtypes.FLOATS:
                raise TypeError(
                    f"The parameter {name!r} is discrete, so the density has no gradient in it. "
                    "Sum it out, for example with a Mixture or with logsumexp in a potential."
                )
        self._joint, self.ndim, self.mode = joint, joint.ndim, get_mode(mode).name
        logp = joint.logp(jacobian)
        self._shared = shared_inputs([logp], joint.free)
        if generators(self._shared):
            name = next(name for name, term in joint.terms.items() if generators(term.parts()))
            raise ValueError(
                f"The term {name!r} depends on a RandomStream's draw, but a density cannot be "
                "random. Declare that value with `Model.param`, or draw it once and pass the array."
            )
        proxies = {x: x.type(x.name) for x in [*joint.free, *self._shared]}
        graph = Graph(list(proxies.values()), transform([logp], proxies))
        self._job = Job(graph, len(self._shared), density=True)
        self._link()

    def _link(self) -> None:
        self._executable = get_mode(self.mode).link(self._job)
        self._recorders: dict[tuple[Any, ...], ForEachRow] = {}
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        linked = ("_executable", "_recorders", "_lock")
        return {name: value for name, value in vars(self).items() if name not in linked}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._link()

    def __repr__(self) -> str:
        return f"<Density of {', '.join(self._joint.parameters)}: ndim={self.ndim}, {self.mode}>"

    def _data(self) -> list[np.ndarray]:
        self._joint.sync()
        return [x.snapshot() for x in self._shared]

    def value_and_grad(self, x: Any) -> tuple[float, np.ndarray]:
        """The log-density and its gradient; -inf and zeros where a parameter is invalid."""
        point, data = as_points(x, self.ndim), self._data()
        try:
            logp, gradient = self._executable([point, *data])
        except Failure as failure:
            if issubclass(failure.error, ShapeError):
                self._check_shapes(point)
            if not issubclass(failure.error, ParameterError):
                explain(failure, self._job.graph, [*self._joint.split(point).values(), *data])
            return -np.inf, np.zeros(self.ndim)
        return float(logp), gradient

    def _check_shapes(self, point: np.ndarray) -> None:
        """Observations that were left at their old length while predicting are a common slip."""
        joint = self._joint
        for name, observation in joint.observations.items():
            try:
                with naming(name), contextlib.suppress(ParameterError):
                    evaluate(joint.terms[name].logp, joint.split(point))
            except ShapeError as error:
                error.add_note(
                    f"The observations {name!r} have shape {evaluate(observation.data, {}).shape}. "
                    "To fit after predicting, give `set_data` the old data, or new observations."
                )
                raise error from None

    def c_callable(self) -> contextlib.AbstractContextManager[CCallable]:
        """A context with the `address` and `user_data` of the density as a C function.

        That is `int64 f(uint64 n, double *x, double *grad, double *logp, void *user_data)`.
        It returns 0, a positive status at a bad point, or a negative one for a fatal error. Each
        thread takes its own, which keeps the data of the moment when it was taken.
        """
        return self._executable.c_callable(self._data())

    @property
    def jax_logp(self) -> Callable[[Any], Any]:
        """In JAX mode, the log-density at the present data, for `jit`, `grad` and `vmap`."""
        if self.mode != "JAX":
            raise ValueError(f"jax_logp needs a density compiled in JAX mode, not {self.mode}.")
        return self._executable.logp(self._data())  # type: ignore[attr-defined]

    @property
    def source(self) -> str:
        """The generated code."""
        return self._executable.source

    @property
    def work(self) -> int:
        """Roughly how many array elements one evaluation computes: a measure of its cost."""
        data = self._data()
        longest = max((length for x in data for length in x.shape), default=1)
        largest = max((x.size for x in data), default=1)

        def size(shape: Sequence[int | None]) -> int:
            known = math.prod(length for length in shape if length is not None)
            return known * min(longest ** shape.count(None), max(largest, 1))

        return sum(size(x.type.shape) for node in self._job.graph.nodes for x in node.outputs)

    def constrain(
        self, x: Any, names: Iterable[str] | None = None, *, seeds: Any = None
    ) -> dict[str, np.ndarray]:
        """The parameters and tracked values, or those named, at `x`. It may have leading axes.

        `seeds`, an integer for each point, decide the tracked values that are drawn at random.
        """
        wanted = select(self._joint.recorded, names, "parameter or tracked value")
        return self._record(wanted, x, seeds)

    def log_likelihood(self, x: Any) -> dict[str, np.ndarray]:
        """The log-density of each observation at `x`, which may have leading axes."""
        joint = self._joint
        return self._record({name: joint.terms[name].logp for name in joint.observations}, x)

    def _record(
        self, outputs: Mapping[str, Variable], x: Any, seeds: Any = None
    ) -> dict[str, np.ndarray]:
        points, free = as_points(x, self.ndim, batched=True), self._joint.free
        if not outputs:
            return {}
        if seeds is not None and np.shape(seeds) != points.shape[:-1]:
            raise ShapeError(f"seeds must have shape {points.shape[:-1]}, not {np.shape(seeds)}.")
        restarted = [] if seeds is None else generators(outputs.values())
        with self._lock:
            if (key := (*outputs.items(), *restarted)) not in self._recorders:
                point = TensorType("float64", (self.ndim,))("point")
                parts = dict(zip(free, unflatten(point, free), strict=True))
                self._recorders[key] = ForEachRow([point], parts, outputs, self.mode, restarted)
        self._joint.sync()
        results = self._recorders[key](points.shape[:-1], points, seeds=seeds)
        if points.size:  # Without a row, the lengths that only a step can tell are zero.
            tracked = {name: y for name, y in results.items() if name in self._joint.tracked}
            check_lengths(self._joint, tracked, points.ndim - 1)
        return results

    def unconstrain(self, values: Mapping[str, Any]) -> np.ndarray:
        """The flat vector for every parameter's constrained value. Other entries are ignored."""
        if missing := [name for name in self._joint.parameters if name not in values]:
            raise ValueError(f"unconstrain needs values for {missing}; `initial_point` does not.")
        return self._joint.point({name: values[name] for name in self._joint.parameters})

    def initial_point(self, initvals: Mapping[str, Any] | None = None) -> np.ndarray:
        """The flat vector at which to start, given constrained values for any of the parameters."""
        return self._joint.point(initvals)

    def explain(self, x: Any) -> str:
        """Each term's value at `x`, and the cause of any value or gradient that is not finite."""
        return str(self._diagnose(as_points(x, self.ndim)))

    def _diagnose(self, point: np.ndarray) -> Report:
        report, arguments = diagnose(self._joint, point), [point, *self._data()]
        try:
            is_finite = all(np.isfinite(x).all() for x in self._executable(arguments))
        except Failure:
            is_finite = False
        return reconcile(report, optimize(self._job), arguments, is_finite)

    @property
    def dims(self) -> dict[str, Dims]:
        """The names of each variable's axes, where it has any."""
        return dict(self._joint.dims)

    @property
    def coords(self) -> dict[str, Any]:
        """The labels along each dim that has them."""
        self._joint.sync()
        return dict(self._joint.coords)

    @property
    def observed_data(self) -> dict[str, np.ndarray]:
        """The observations, which must have been kept in step with the other data."""
        check_lengths(self._joint, observed := self._joint.observed_data())
        return observed

    @property
    def constant_data(self) -> dict[str, np.ndarray]:
        """The other data that were declared with `Model.data`."""
        return self._joint.constant_data()

    def digest(self) -> str:
        """A hexadecimal string that tells this model with these data from any other.

        It is made of names, labels, the numbers in the graph and each term's values at a few
        points. A version of tensorlib that writes a formula differently may give another.
        """
        joint, start = self._joint, self.initial_point()
        graphs = {name: term.logp for name, term in joint.terms.items()} | joint.tracked
        roots = [*graphs.values(), joint.logp()]
        facts = [
            [(name, p.value.type.shape) for name, p in joint.parameters.items()],
            sorted(joint.dims.items()),
            sorted((dim, list(map(str, labels))) for dim, labels in joint.coords.items()),
            sorted(set(_digests_of_numbers(roots))),
        ]
        for phase in (1, 2, 3):
            known = joint.split(start + 0.1 * phase * np.sin(phase * np.arange(1, self.ndim + 1)))
            facts.append([(name, _summary(x, known)) for name, x in graphs.items()])
        return hashlib.sha256(repr(facts).encode()).hexdigest()


def density_of(joint: Joint, mode: Any, jacobian: bool = True) -> Density:
    """The density of the variables that a model has so far."""
    density = Density.__new__(Density)
    density._compile(joint.so_far(), mode, jacobian)
    return density


def _digests_of_numbers(outputs: Sequence[Variable]) -> Iterator[str]:
    """Integer scalars are left out, since graphs use them as lengths and positions."""
    for x in ancestors(outputs):
        for graph in inner_graphs(x.op).values() if x.index == 0 else ():
            yield from _digests_of_numbers(graph.outputs)
        if isinstance(x, SharedVariable) and x.default_update is None:
            yield f"{x.name} {x.snapshot().shape} {hashlib.sha256(x.snapshot().data).hexdigest()}"
        elif isinstance(x, Constant) and x.known is None:
            yield hashlib.sha256(x.data.data).hexdigest()


def _summary(x: Variable, known: dict[Variable, np.ndarray]) -> str:
    """Few enough digits that machines agree on them."""
    try:
        values = evaluate(x, known).ravel()
    except ParameterError:
        return "invalid"
    finite = np.isfinite(values)
    weights = 2 + np.sin(np.flatnonzero(finite))
    return f"{finite.sum()} {1 + np.abs(values[finite] + 0.5) @ weights:.6g}"


def _joint_of(logp: Variable, variables: Sequence[Variable]) -> Joint:
    if logp.ndim:
        raise ShapeError(f"The log-density {logp} has shape {logp.type.shape}: sum it first.")
    if isinstance(variables, Variable):
        raise TypeError(f"The variables must be a list, even if there is one: [{variables}].")
    joint = Joint(potentials={"logp": logp})
    for position, x in enumerate(variables):
        if not isinstance(x, Variable) or isinstance(x, Constant | SharedVariable):
            raise TypeError(f"A density's variable is a tensor with no value, unlike {x!r}.")
        if None in x.type.shape:
            raise ShapeError(
                f"{x} has shape {x.type.shape}, but a density's variables need static lengths: "
                "declare it as tensor(name, shape=...)."
            )
        if (name := x.name or f"x{position}") in joint.variables or x in joint.free:
            raise ValueError(f"Two of the variables are called {name!r}: traces need them apart.")
        joint.variables[name] = Parameter(x, x, x, full(x.type.shape, 0, x.dtype))  # type: ignore[arg-type]
    return joint
