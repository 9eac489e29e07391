"""`Density`: a compiled log-density and its gradient, as a sampler consumes them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tensorlib import dtypes
from tensorlib.compile.function import explain
from tensorlib.compile.mode import get_mode
from tensorlib.errors import CHECK_ERRORS, ParameterError, ShapeError, UnsuitedDataError
from tensorlib.graph.basic import Constant, SharedVariable, Variable, as_variable
from tensorlib.graph.named import positional
from tensorlib.graph.replace import transform
from tensorlib.graph.subgraph import Graph
from tensorlib.link.base import CCallable, Executable, Failure
from tensorlib.link.cost import evaluate_cost
from tensorlib.model.compiled import CompiledDensity
from tensorlib.model.data import check_lengths
from tensorlib.model.diagnosis import check_observations_fit, diagnose, reconcile
from tensorlib.model.digest import digest
from tensorlib.model.joint import (
    Dims,
    Joint,
    Parameter,
    as_points,
    generators,
    select,
    shared_inputs,
)
from tensorlib.model.recorder import Recorder
from tensorlib.ops.shape import full
from tensorlib.pickling import Picklable
from tensorlib.rewrite.program import optimize
from tensorlib.rewrite.request import CompileRequest

__all__ = ["Density"]


class Density(Picklable, group="model"):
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

    _pickled_fields: ClassVar = {"_joint": "joint", "_shared": "shared", "_request": "request"}

    def __init__(self, logp: Variable, variables: Sequence[Variable], mode: Any = None) -> None:
        self._compile(_joint_of(as_variable(logp), variables), mode)

    def _compile(self, joint: Joint, mode: Any, jacobian: bool = True) -> None:
        if not joint.parameters:
            raise ValueError("The model has no parameters; declare one with `Model.param`.")
        for name, parameter in joint.parameters.items():
            if parameter.free.dtype not in dtypes.FLOATS:
                raise TypeError(
                    f"The parameter {name!r} is discrete, so the density has no gradient in it. "
                    "`sample` takes such a model. For anything else, sum it out by hand, for "
                    "example with a Mixture or with logsumexp in a potential."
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
        self._request = CompileRequest.for_sampler(graph, len(self._shared))
        self._link()

    def _link(self) -> None:
        self._compiled = CompiledDensity(self._request, self._data(), self.mode)
        self._record = Recorder(self._joint, self.mode)

    def __getstate__(self) -> dict[str, Any]:
        linked = ("_compiled", "_record")
        return {name: value for name, value in vars(self).items() if name not in linked}

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        self._link()

    def __repr__(self) -> str:
        return f"<Density of {', '.join(self._joint.parameters)}: ndim={self.ndim}, {self.mode}>"

    def _data(self) -> list[np.ndarray]:
        self._joint.sync()
        return [x.snapshot() for x in self._shared]

    @property
    def _executable(self) -> Executable:
        return self._compiled.executable

    def _code_for(self, data: list[np.ndarray]) -> tuple[Executable, list[np.ndarray]]:
        """The compiled code, and what it takes after the point. Bad data raise `Failure`."""
        compiled = self._compiled
        try:
            return compiled.executable, compiled.arguments(data)
        except UnsuitedDataError:
            pass
        # Data whose own lengths disagree are not worth compiling for.
        try:
            self._request.graph.evaluate(self._at_origin(data))
        except ShapeError as error:
            raise Failure(ShapeError) from error
        except CHECK_ERRORS:
            pass
        self._compiled = compiled = CompiledDensity(self._request, data, self.mode)
        return compiled.executable, compiled.arguments(data)

    def _at_origin(self, data: list[np.ndarray]) -> list[np.ndarray]:
        """Arguments for the graph as written, for finding a fault in the data."""
        return [*self._joint.split(np.zeros(self.ndim)).values(), *data]

    def _code(self) -> tuple[Executable, list[np.ndarray]]:
        """`_code_for` the present data, with any fault in the user's terms."""
        data = self._data()
        try:
            return self._code_for(data)
        except Failure as failure:
            explain(failure, self._request.graph, self._at_origin(data))

    def value_and_grad(self, x: Any) -> tuple[float, np.ndarray]:
        """The log-density and its gradient; -inf and zeros where a parameter is invalid."""
        point, data = as_points(x, self.ndim), self._data()
        try:
            executable, arguments = self._code_for(data)
            return executable.value_and_grad(point, arguments)
        except Failure as failure:
            if issubclass(failure.error, ShapeError):
                check_observations_fit(self._joint, point)
            if not issubclass(failure.error, ParameterError):
                explain(failure, self._request.graph, [*self._joint.split(point).values(), *data])
            return -np.inf, np.zeros(self.ndim)

    def c_callable(self) -> contextlib.AbstractContextManager[CCallable]:
        """A context with the `address` and `user_data` of the density as a C function.

        That is `int64 f(uint64 n, double *x, double *grad, double *logp, void *user_data)`.
        It returns 0, a positive status at a bad point, or a negative one for a fatal error. Each
        thread takes its own, which keeps the data of the moment when it was taken.
        """
        executable, arguments = self._code()
        return executable.c_callable(arguments)

    @property
    def jax_logp(self) -> Callable[[Any], Any]:
        """In JAX mode, the log-density at the present data, for `jit`, `grad` and `vmap`."""
        if self.mode != "JAX":
            raise ValueError(f"jax_logp needs a density compiled in JAX mode, not {self.mode}.")
        executable, arguments = self._code()
        return executable.logp(arguments)  # type: ignore[attr-defined]

    def _jax_value_and_grad(self) -> tuple[Callable[..., Any], list[Any]]:
        """In JAX mode, a traceable `f(x, *arrays)`, and the arrays for the present data."""
        executable, arguments = self._code()
        return executable.density(arguments)  # type: ignore[attr-defined]

    @property
    def source(self) -> str:
        """The generated code."""
        return self._executable.source

    @property
    def work(self) -> int:
        """The cost of one evaluation at the present data, in cheap operations on one element.

        It is estimated from the compiled program, and is the same on every machine.
        """
        executable, arguments = self._code()
        return evaluate_cost(executable.cost, [np.empty(self.ndim), *arguments])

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
        terms = self._joint.terms
        return self._record({name: terms[name].logp for name in self._joint.observations}, x)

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
        point = as_points(x, self.ndim)
        report, (executable, data) = diagnose(self._joint, point), self._code()
        arguments = [point, *data]
        try:
            is_finite = all(np.isfinite(x).all() for x in executable(arguments))
        except Failure:
            is_finite = False
        return str(reconcile(report, optimize(executable.request), arguments, is_finite))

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
        return digest(self._joint)


def density_of(joint: Joint, mode: Any, jacobian: bool = True) -> Density:
    """The density of the variables that a model has so far."""
    density = Density.__new__(Density)
    density._compile(joint.so_far(), mode, jacobian)
    return density


def collapse_notes(density: Density) -> list[str]:
    """Sentences that say how the density's sums over rows have been shortened."""
    return density._compiled.notes


def _joint_of(logp: Variable, variables: Sequence[Variable]) -> Joint:
    if logp.ndim:
        raise ShapeError(f"The log-density {logp} has shape {logp.type.shape}: sum it first.")
    if isinstance(variables, Variable):
        raise TypeError(f"The variables must be a list, even if there is one: [{variables}].")
    joint = Joint(potentials={"logp": logp})
    for position, x in enumerate(map(positional, variables)):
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
