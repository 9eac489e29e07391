"""The JAX executable: code to call with NumPy arrays, or to trace inside a user's JAX function."""

import functools
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tensorlib import dtypes
from tensorlib.errors import ParameterError
from tensorlib.graph.basic import Apply, Constant, Variable
from tensorlib.graph.subgraph import inner_graphs, is_literal
from tensorlib.link.base import Executable, Failure
from tensorlib.link.cost import Cost, cost_of
from tensorlib.link.jax.products import INEXACT_RULES
from tensorlib.link.jax.runner import Runner, Sources, is_fixed, reads
from tensorlib.link.jax.sizes import Sizes
from tensorlib.link.jax.trace import (
    OK,
    Trace,
    Untraceable,
    Values,
    is_traced,
    numpy_semantics,
    on_host,
)
from tensorlib.ops.random import RandomOp
from tensorlib.ops.shape import Broadcast
from tensorlib.rewrite.lowering import interleave_group_sum
from tensorlib.rewrite.program import optimize
from tensorlib.rewrite.request import CompileRequest
from tensorlib.rewrite.rules import RuleSet
from tensorlib.rewrite.simplifier import Require, calls_user_code


class JaxExecutable(Executable):
    """A request as jitted JAX functions. The work on data alone is redone only when they change."""

    def __init__(self, request: CompileRequest) -> None:
        super().__init__(request)
        rules = RuleSet(interleave_group_sum)
        if request.inexact:
            rules += INEXACT_RULES
        self._program = program = optimize(request, rules)
        self._sizes = sizes = Sizes(program)
        self._n_varying = len(program.inputs) - request.n_data

        # What is free to repeat is repeated, as XLA then need not read it from memory.
        once, rest = program.nodes[: program.n_prepared], program.nodes[program.n_prepared :]
        free = [x for x in once if is_fixed(sizes, x) or isinstance(x.op, Broadcast | Require)]
        self._nodes = free + rest
        read = {*reads(sizes, self._nodes), *program.outputs}
        kept = {x for node in set(once).difference(free) for x in node.outputs if x in read}
        self._sources: Sources = {}
        self._prepare: Callable[[Values], None]
        if request.inexact and all(map(_is_quick_in_numpy, once)):
            self._prepare = functools.partial(_fold, once, kept - sizes.deciding)
        else:
            steps = once if len(free) < len(once) else []
            self._prepare = Runner(sizes, steps, kept, self._sources)
        self._run = Runner(sizes, self._nodes, program.outputs, self._sources)
        self._latest: tuple[Sequence[np.ndarray], Values] | None = None

    @property
    def cost(self) -> Cost:
        return cost_of(self._program)

    def _prepared(self, data: Sequence[np.ndarray]) -> Values:
        """The data, and all that follows from them alone, on the device."""
        latest = self._latest
        if latest is None or not all(map(operator.is_, latest[0], data)):
            program = self._program
            values = Values(zip(program.inputs[self._n_varying :], data, strict=True))
            values |= {x: x.data for x in program.shapes if isinstance(x, Constant)}
            for x in values:
                if not (is_literal(x) or x in self._sizes.deciding):
                    values[x] = jax.device_put(values[x])
            self._prepare(values)
            read = {*reads(self._sizes, self._nodes), *program.outputs}
            self._latest = latest = data, Values({x: values[x] for x in read & values.keys()})
        return Values(latest[1])

    def __call__(self, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        with jax.enable_x64(True):
            values = self._prepared(arguments[self._n_varying :])
            values.update(zip(self._program.inputs[: self._n_varying], arguments, strict=False))
            self._run(values)
            return [np.array(values[x], order="C") for x in self._program.outputs]

    @property
    def source(self) -> str:
        """The jaxpr of each jitted part as last compiled. Before a call, unknown lengths are 2."""
        if self._sources:
            return "\n\n".join(map(str, self._sources.values()))
        examples = [
            jax.ShapeDtypeStruct([2 if n is None else n for n in x.type.shape], x.dtype)
            for x in self._program.inputs
        ]
        try:
            with jax.enable_x64(True):
                return str(jax.make_jaxpr(self.jit_fn())(*examples))
        except (Untraceable, ValueError, IndexError):
            return "# The code depends on the arguments' shapes: call the function first."

    def jit_fn(self) -> Callable[..., Any]:
        """The request as a function that JAX can trace.

        Traced code cannot raise, so where a check fails there, every float output is NaN.
        """
        program = self._program

        def jit_fn(*arguments: Any) -> tuple[Any, ...]:
            if len(arguments) != len(program.inputs):
                raise TypeError(f"jit_fn takes {program.inputs}, but got {len(arguments)} values.")
            values, trace = Values(), Trace(self._sizes, [])
            with numpy_semantics():
                for x, value in zip(program.inputs, arguments, strict=True):
                    values[x] = (jnp if is_traced(value) else np).asarray(value, x.dtype)
                    if not x.type.admits(shape := values[x].shape):
                        raise TypeError(f"The input {x} has shape {x.type.shape}, not {shape}.")
                try:
                    trace.run(program.nodes, values)
                    if not is_traced(trace.status) and trace.status:
                        raise Failure(trace.errors[trace.status - 1])
                except Failure as failure:
                    raise _error(failure, [values[x] for x in program.inputs]) from None
                return tuple(_unless(trace.status, jnp.asarray(values[x])) for x in program.outputs)

        return jit_fn

    def density(self, data: Sequence[np.ndarray]) -> tuple[Callable[..., Any], list[Any]]:
        """A traceable `value_and_grad(x, *arrays)` of a density, and the arrays for these data.

        Those are the float data. As arguments they stay out of the compiled code, which then
        serves other values too. Indices stay in it, so that they are checked only once. The value
        is minus infinity where a check fails.
        """
        point, known, failure = self._program.inputs[0], Values(), None
        try:
            with jax.enable_x64(True), jax.core.eval_context():
                known = self._prepared(data)
        except Failure as error:
            failure = error
        # A user's op runs only once if its inputs are known while tracing.
        is_built_in = not any(calls_user_code(node.op) for node in self._nodes)
        passed = [
            x
            for x in self._program.shapes
            if is_built_in and x in known and x.ndim and x.dtype in dtypes.FLOATS
        ]

        def value_and_grad(x: Any, *arrays: Any) -> tuple[Any, Any]:
            if x.shape != point.type.shape:
                raise TypeError(f"The density takes shape {point.type.shape}, not {x.shape}.")
            values, trace = Values(known), Trace(self._sizes, [], exact=False)
            values.update(zip(passed, arrays, strict=True))
            with numpy_semantics():
                try:
                    if failure:
                        raise failure
                    values[point] = x.astype(point.dtype)
                    trace.run(self._nodes, values)
                except Failure as error:
                    if error.error is not ParameterError:
                        raise _error(error, [x, *data]) from None
                    return jnp.full((), -np.inf, x.dtype), jnp.zeros_like(x)
                value, gradient = (jnp.asarray(values[y], x.dtype) for y in self._program.outputs)
                return _unless(trace.status, value, -np.inf), gradient

        return value_and_grad, [known[x] for x in passed]

    def logp(self, data: Sequence[np.ndarray]) -> Callable[[Any], Any]:
        """A density as a function of the flat point, for `jax.jit`, `jax.grad` and `jax.vmap`.

        Its derivative is tensorlib's own gradient.
        """
        function, arrays = self.density(data)
        value_and_grad = jax.jit(lambda x: function(x, *arrays))

        @jax.custom_jvp
        def logp(x: Any) -> Any:
            return value_and_grad(x)[0]

        @logp.defjvp
        def _(primals: Any, tangents: Any) -> tuple[Any, Any]:
            value, gradient = value_and_grad(*primals)
            return value, (gradient * tangents[0]).sum()

        return lambda x: logp(jnp.asarray(x, jnp.result_type(x, float)))


def _is_quick_in_numpy(node: Apply) -> bool:
    """Whether NumPy computes a node in one call, and as JAX would. Its draws are others."""
    op = node.op
    return hasattr(op, "evaluate") and not (inner_graphs(op) or isinstance(op, RandomOp))


def _fold(nodes: Sequence[Apply], kept: Collection[Variable], values: Values) -> None:
    """Do a density's work on data in NumPy, which is done before XLA would have compiled it."""
    for node in nodes:
        values.update(
            zip(node.outputs, on_host(node, [values[x] for x in node.inputs]), strict=True)
        )
    values.update({x: jax.device_put(values[x]) for x in kept})


def _unless(status: Any, value: Any, failed: float = np.nan) -> Any:
    """`value`, or `failed` in its place if the traced `status` says that a check failed."""
    is_float = jnp.issubdtype(value.dtype, jnp.floating)
    return jnp.where(status == OK, value, failed) if is_traced(status) and is_float else value


def _error(failure: Failure, arguments: Sequence[Any]) -> Exception:
    """The exception to show for a check that failed while tracing."""
    return failure.error(
        f"A check failed for arguments of shapes {[x.shape for x in arguments]}: "
        "call the compiled function itself with them to learn which."
    )
