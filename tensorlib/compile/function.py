"""`function`: from a graph to something to call."""

from __future__ import annotations

import copy
import dataclasses
import operator
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, NoReturn, cast

import numpy as np

from tensorlib.compile import compounds
from tensorlib.compile.io import In, Out
from tensorlib.compile.layouts import LayoutVariants, is_read_in_place
from tensorlib.compile.mode import Mode, get_mode
from tensorlib.compile.profiling import Profile
from tensorlib.errors import MissingInputError, UnusedInputError
from tensorlib.graph.basic import Apply, Constant, SharedVariable, Variable, as_variable
from tensorlib.graph.named import NamedTensor, arranged_for, positional
from tensorlib.graph.provenance import ingredients
from tensorlib.graph.replace import Replacements, checked_replacements, transform
from tensorlib.graph.subgraph import Graph
from tensorlib.graph.traversal import ancestors, explicit_graph_inputs
from tensorlib.graph.types import TensorType
from tensorlib.link.base import Executable, Failure
from tensorlib.ops.composite import LengthCheck
from tensorlib.pickling import Picklable
from tensorlib.rewrite.request import CompileRequest
from tensorlib.rewrite.stabilize import Stabilizer
from tensorlib.settings import config

__all__ = ["Function", "function"]


def explain(failure: Failure, graph: Graph, arguments: Sequence[np.ndarray]) -> NoReturn:
    """Raise the error behind `failure`, with names, values and the line that built the node.

    Compiled code only reports that a check failed. Running the user's own graph in NumPy finds the
    same fault, so that errors read alike in every mode. Stabilising may have brought a fault about
    or mended another, so the stabilised graph, which is the one that ran, has the last word.
    """
    written = _error_of(graph, arguments)
    ran = _error_of(Graph(graph.inputs, Stabilizer()(graph.outputs)), arguments)
    # Where they agree, the graph as written has more of the user's names.
    same_place = getattr(written, "origin", None) == getattr(ran, "origin", None)
    if error := (written or ran) if same_place else (ran or written):
        raise error from None
    raise failure.error(
        f"A check failed in compiled code, for arguments of shapes {[x.shape for x in arguments]}. "
        "It did not fail again in NumPy, so it turns on rounding or on this mode's random draws."
    ) from failure.__cause__


def _error_of(graph: Graph, arguments: Sequence[np.ndarray]) -> Exception | None:
    try:
        graph.evaluate(arguments)
    except Exception as error:
        return error
    return None


class Function(Picklable, group="function"):
    """A compiled graph; `function` makes one. It can be pickled, and called from several threads.

    Results never share memory with arguments, shared variables or each other. A call that raises
    updates nothing.
    """

    _pickled_fields: ClassVar = {
        "_inputs": "inputs",
        "_renewed": "updated_inputs",
        "_shared": "shared",
        "_updated": "updated_shared",
        "_request": "request",
        "_form": "form",
    }

    def __init__(
        self,
        inputs: list[In],
        updated: list[SharedVariable],
        read_only: list[SharedVariable],
        request: CompileRequest,
        form: Any,
        mode: Mode,
        name: str | None,
        trust_input: bool,
    ) -> None:
        self._inputs, self._updated, self._shared = inputs, updated, updated + read_only
        self._request, self._form = request, form
        self.mode, self.name, self.trust_input = mode, name, trust_input
        self._renewed = [spec for spec in inputs if spec.update is not None]
        self._link()

    def _link(self) -> None:
        outputs = self._request.graph.outputs
        self._n_results = len(outputs) - len(self._updated) - len(self._renewed)
        results = outputs[: self._n_results]
        self._exported = [
            (i, x.type) for i, x in enumerate(results) if type(x.type) is not TensorType
        ]
        is_split = compounds.has_compounds(self._request.graph)
        request = compounds.request_for_parts(self._request) if is_split else self._request
        self._executable: Executable = self.mode.link(request)
        # A profile is of one program, so there every argument is made row-major.
        inputs = [] if self._request.profile or is_split else self._inputs
        matrices = [at for at, spec in enumerate(inputs) if spec.variable.ndim > 1]
        self._run: Callable[[Sequence[np.ndarray]], list[np.ndarray]] = (
            LayoutVariants(self._executable, self.mode, matrices) if matrices else self._executable
        )
        if is_split:
            self._run = partial(compounds.call_on_parts, self._executable, self._request.graph)
        self._acceptors = [_acceptor(spec, bool(matrices)) for spec in self._inputs]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(self._inputs):
            args = self._complete(args, kwargs)
        arguments = list(map(operator.call, self._acceptors, args))
        for variable in self._shared:
            arguments.append(variable.snapshot())
        try:
            results = self._run(arguments)
        except Failure as failure:
            explain(failure, self._request.graph, arguments)
        if len(results) > self._n_results:
            states = iter(results[self._n_results :])
            for variable, state in zip(self._updated, states, strict=False):
                variable.store(state)
            for spec, state in zip(self._renewed, states, strict=True):
                spec.value = spec.variable.type.export(state)
            del results[self._n_results :]
        for position, kind in self._exported:
            results[position] = kind.export(results[position])
        if self._form == "variable":
            return results[0]
        if self._form == "list" or self._form is None:
            return self._form and results
        return dict(zip(self._form, results, strict=True))

    def _complete(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        names = [spec.name for spec in self._inputs]
        if len(args) > len(names):
            raise TypeError(f"The function takes {len(names)} arguments, but got {len(args)}.")
        for name in kwargs:
            if names.count(name) != 1 or names.index(name) < len(args):
                raise TypeError(
                    f"{name!r} must name one input not given yet; the inputs are {names}."
                )
        rest = [kwargs.get(spec.name or "", spec.value) for spec in self._inputs[len(args) :]]
        for spec, value in zip(self._inputs[len(args) :], rest, strict=True):
            if value is None:
                raise TypeError(f"The function needs a value for its input {spec.variable}.")
        return *args, *rest

    @cached_property
    def jit_fn(self) -> Callable[..., Any]:
        """The bare function: callable from `numba.njit` code in Numba mode, traceable in JAX mode.

        It takes the inputs and then the values of `get_shared()`, and gives a tuple of the outputs
        and then the updates.
        """
        return self._executable.jit_fn()

    @property
    def source(self) -> str:
        """The generated code: LLVM IR, C or JAX's own representation."""
        return self._executable.source

    @property
    def profile(self) -> Profile | None:
        """The time by loop, if the function was compiled with `profile=True`."""
        return Profile(self._executable) if self._request.profile else None

    def get_shared(self) -> list[SharedVariable]:
        """The shared variables that the function uses, with those that it updates first."""
        return list(self._shared)

    def dprint(self, **kwargs: Any) -> Any:
        """The same as `tensorlib.dprint`."""
        return Variable.dprint(self, **kwargs)  # type: ignore[arg-type]

    def copy(
        self,
        share_memory: bool = False,
        swap: Mapping[SharedVariable, SharedVariable] | None = None,
        delete_updates: bool = False,
        name: str | None = None,
        profile: Any = None,
    ) -> Function:
        """The same compiled code, with shared variables exchanged or without the updates."""
        swap = swap or {}
        for old, new in swap.items():
            if old not in self._shared:
                raise ValueError(f"Cannot swap {old}: the function uses only {self._shared}.")
            if old.type != new.type:
                raise TypeError(f"Cannot swap {old}, a {old.type}, for {new}, a {new.type}.")
        duplicate = object.__new__(Function)
        vars(duplicate).update(vars(self), name=name or self.name)
        duplicate._inputs = [copy.copy(spec) for spec in self._inputs]
        duplicate._renewed = [spec for spec in duplicate._inputs if spec.update is not None]
        duplicate._shared = [positional(swap.get(x, x)) for x in self._shared]
        duplicate._updated = duplicate._shared[: len(self._updated)]
        if delete_updates:
            duplicate._updated = [copy.copy(x) for x in duplicate._updated]
            duplicate._renewed = [copy.copy(spec) for spec in duplicate._renewed]
        return duplicate

    def __getstate__(self) -> dict[str, Any]:
        linked = ("_executable", "_run", "_acceptors", "_n_results", "_exported", "jit_fn")
        return {name: value for name, value in vars(self).items() if name not in linked}

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        self._link()


def _acceptor(spec: In, column_major: bool) -> Callable[[Any], np.ndarray]:
    """A function that checks and converts arguments for one input, quick for those that fit."""
    kind = spec.variable.type
    dtype = np.dtype(kind.dtype) if type(kind) is TensorType else None
    ndim, shape, is_open = kind.ndim, kind.shape, not any(n is not None for n in kind.shape)
    plain = (
        ()
        if ndim or spec.strict
        else {"float64": (float, np.float64), "int64": (np.int64,)}.get(kind.dtype, ())
    )

    def accept(value: Any) -> np.ndarray:
        if type(value) is np.ndarray:
            fits = value.ndim == ndim if is_open else value.shape == shape
            if fits and value.dtype is dtype and value.flags.carray:
                return value
            if column_major and is_read_in_place(value, kind):
                return value
        elif type(value) in plain:
            return np.asarray(value)
        try:
            return kind.filter(arranged_for(spec.variable, value), spec.strict, spec.allow_downcast)
        except (TypeError, ValueError) as error:
            raise TypeError(f"Bad argument for the input {spec.variable}: {error}.") from None

    return accept


def function(
    inputs: Sequence[Variable | In],
    outputs: Any = None,
    mode: str | Mode | None = None,
    updates: Replacements = None,
    givens: Replacements = None,
    no_default_updates: bool | Sequence[SharedVariable] | None = False,
    accept_inplace: bool = False,
    name: str | None = None,
    rebuild_strict: bool = True,
    allow_input_downcast: bool | None = None,
    profile: Any = None,
    on_unused_input: str | None = None,
    trust_input: bool = False,
) -> Function:
    """Compile `outputs` (a variable, a list or dictionary of them, or `None`) from `inputs`.

    `updates` gives shared variables their values for after each call, and `givens` replaces
    variables before compiling. A shared variable's `default_update` applies too, unless
    `no_default_updates` is true or lists it. Arguments are checked even with `trust_input`, as
    compiled code relies on their types.
    """
    if isinstance(inputs, Variable | NamedTensor | In):
        raise TypeError(f"The inputs must be a list, even if there is one: [{inputs}].")
    specs = [_input_spec(x, allow_input_downcast) for x in inputs]
    explicit = [spec.variable for spec in specs]
    if len(set(explicit)) < len(explicit):
        raise UnusedInputError(f"A variable is given twice among the inputs {explicit}.")
    form, results = _listed(outputs)

    # Inputs become fresh roots, which also cuts off whatever computed an intermediate one.
    proxies = {x: x.type(x.name or str(x)) for x in explicit}
    replacements = checked_replacements(givens)
    if clash := [x for x in replacements if x in proxies]:
        raise ValueError(f"{clash} cannot be both inputs and replaced through givens.")
    new_values = _checked_updates(updates)
    renewals = [
        *checked_replacements(
            {s.variable: s.update for s in specs if s.update is not None}
        ).values()
    ]
    shared = _gather_shared(
        [*results, *renewals], new_values, replacements, proxies, no_default_updates
    )
    read_only = [x for x in shared if x not in new_values]
    proxies |= {x: x.type(x.name) for x in [*new_values, *read_only]}

    given = dict(
        zip(replacements, transform(list(replacements.values()), dict(proxies)), strict=True)
    )
    computed = [*results, *new_values.values(), *renewals]
    graph = _closed_graph(list(proxies.values()), transform(computed, proxies | given))
    used = ingredients(computed, set(explicit), replacements)
    _report_unused(
        [x for x in explicit if x not in used], on_unused_input or config.on_unused_input
    )
    request = CompileRequest(graph, len(read_only), profile=bool(profile))
    updated = cast(list[SharedVariable], list(new_values))
    return Function(specs, updated, read_only, request, form, get_mode(mode), name, trust_input)


def _input_spec(x: Any, allow_downcast: bool | None) -> In:
    spec = x if isinstance(x, In) else In(x)
    spec = dataclasses.replace(spec, variable=positional(spec.variable))
    if isinstance(spec.variable, SharedVariable | Constant):
        raise TypeError(f"{spec.variable} has a value, so it cannot be an input: use givens.")
    if not isinstance(spec.variable, Variable):
        raise TypeError(f"An input must be a variable, such as tensor.vector('x'), not {x!r}.")
    return dataclasses.replace(
        spec,
        name=spec.name or (spec.variable.name if spec.autoname else None),
        allow_downcast=allow_downcast if spec.allow_downcast is None else spec.allow_downcast,
    )


def _listed(outputs: Any) -> tuple[Any, list[Variable]]:
    """How to present the results ("variable", "list", keys or `None`), and the outputs."""
    form: Any
    items: Sequence[Any]
    if outputs is None:
        form, items = None, []
    elif isinstance(outputs, Mapping):
        form, items = tuple(outputs), list(outputs.values())
    else:
        form, items = (
            ("list", outputs) if isinstance(outputs, list | tuple) else ("variable", [outputs])
        )
    return form, [as_variable(positional(x.variable if isinstance(x, Out) else x)) for x in items]


def _checked_updates(updates: Replacements) -> dict[Variable, Variable]:
    given = updates.items() if isinstance(updates, Mapping) else updates or ()
    pairs = compounds.updates_of_parts(given)
    for target, _ in pairs:
        if not isinstance(positional(target), SharedVariable):
            raise TypeError(f"Only shared variables can be updated, and {target} is not one.")
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"A variable is updated twice among {[target for target, _ in pairs]}.")
    return checked_replacements(pairs)


def _gather_shared(
    outputs: list[Variable],
    updates: dict[Variable, Variable],
    givens: Mapping[Variable, Variable],
    inputs: Mapping[Variable, Variable],
    no_default_updates: bool | Sequence[SharedVariable] | None,
) -> list[SharedVariable]:
    """The shared variables in use. Their default updates are added to `updates`."""
    exempt = no_default_updates if isinstance(no_default_updates, Sequence) else ()
    found: dict[SharedVariable, None] = {}
    users: dict[Variable, dict[Any, None]] = defaultdict(dict)
    stops = {*inputs, *givens}
    pending = [*outputs, *updates.values()]
    while pending:
        reached = list(ancestors(pending, blockers=stops))
        pending = []
        for x in reached:
            for operand in x.args:
                users[operand][x.owner] = None
        for x in reached:
            if x in givens:  # A replacement is taken as it stands, so givens do not stop this walk.
                behind = ancestors([givens[x]], blockers=inputs)
                shared = [y for y in behind if isinstance(y, SharedVariable)]
            else:
                shared = [x] if isinstance(x, SharedVariable) else []
            for y in shared:
                found[y] = None
                wanted = no_default_updates is not True and y not in exempt and y not in updates
                if wanted and y.default_update is not None:
                    updates |= checked_replacements([(y, _default_update(y, users))])
                    pending.append(updates[y])
        stops.update(reached)
    return list(found)


def _default_update(x: SharedVariable, users: Mapping[Variable, Collection[Apply]]) -> Any:
    """A generator follows its draw: where that has been rebuilt, the new node gives its update."""
    update: Any = x.default_update
    if type(x.type) is TensorType or x not in update.args or update.owner in users[x]:
        return update
    rebuilt = (node for node in users[x] if type(node.op) is type(update.op))
    return next((node.outputs[update.index] for node in rebuilt), update)


def _closed_graph(inputs: list[Variable], outputs: list[Variable]) -> Graph:
    """The graph of `outputs`, or an error if they need a value that is not among `inputs`."""
    if missing := set(explicit_graph_inputs(outputs)).difference(inputs):

        def without_check(node: Apply, operands: list[Variable]) -> list[Variable] | None:
            if isinstance(node.op, LengthCheck) and not missing.isdisjoint(ancestors(operands[1:])):
                return operands[:1]
            return None

        outputs = transform(outputs, {}, without_check)
        missing.intersection_update(explicit_graph_inputs(outputs))
    if missing:
        names = ", ".join(sorted(map(str, missing)))
        raise MissingInputError(f"The outputs need a value for {names}: add it to the inputs.")
    return Graph(inputs, outputs)


def _report_unused(unused: list[Variable], on_unused_input: str) -> None:
    if on_unused_input not in ("raise", "warn", "ignore"):
        raise ValueError(
            f"on_unused_input is 'raise', 'warn' or 'ignore', not {on_unused_input!r}."
        )
    if unused and on_unused_input != "ignore":
        message = (
            f"No output uses the inputs {unused}: drop them, or pass on_unused_input='ignore'."
        )
        if on_unused_input == "raise":
            raise UnusedInputError(message)
        warnings.warn(message, stacklevel=3)


def evaluate(x: Variable, given: Mapping[Any, Any], options: dict[str, Any]) -> Any:
    """`x.eval()`. The compiled function is kept on `x` for the next time."""
    values = {}
    for key, value in given.items():
        matches = [y for y in ancestors([x]) if y.name == key] if isinstance(key, str) else [key]
        if len(matches) != 1:
            raise ValueError(
                f"{len(matches)} variables are named {key!r}: pass the variable itself."
            )
        values[matches[0]] = value
    compiled = vars(x).setdefault("_compiled", {})
    key = (tuple(values), get_mode(options.get("mode")).name, repr(options))
    if key not in compiled:
        compiled[key] = function(list(values), x, **options)
    return compiled[key](*values.values())
