"""Traces a program as JAX operations.

Lengths are computed in NumPy and control flow goes through `lax`. Traced code cannot raise, so a
check that fails sets a status value instead.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Apply, Constant, Variable
from tensorlib.graph.op import Primitive
from tensorlib.graph.subgraph import Graph
from tensorlib.link.base import Failure
from tensorlib.link.jax.registry import LOWERINGS, LoweringSite
from tensorlib.link.jax.sizes import Sizes
from tensorlib.ops.control import Check, Cond
from tensorlib.ops.indexing import Nonzero
from tensorlib.ops.scan import Scan
from tensorlib.ops.shape import Dim
from tensorlib.rewrite.program import optimize
from tensorlib.rewrite.request import CompileRequest
from tensorlib.rewrite.simplifier import Require

OK = np.int32(0)
# No machine holds more, and XLA ends the process where a count of bytes overflows.
_MAX_ELEMENTS = 2**44


class Untraceable(TypeError):
    """A length depends on values that tracing does not have. `node` is the outermost culprit."""

    def __init__(self, node: Apply) -> None:
        super().__init__(
            f"JAX cannot trace {node}, built at {node.origin[0]}, line {node.origin[1]}: the "
            "length of a result depends on traced values, or is not declared. Give it a static "
            "shape (specify_shape, or switch in place of a mask), or use mode='NUMBA'."
        )
        self.node = node


class Values(dict):
    """The value of each variable, with constants included."""

    def __missing__(self, x: Variable) -> np.ndarray:
        if not isinstance(x, Constant):
            raise KeyError(x)
        return x.data


def is_traced(value: Any) -> bool:
    """Whether `value` is a JAX tracer, whose elements are not known yet."""
    return isinstance(value, jax.core.Tracer)


@contextmanager
def numpy_semantics() -> Iterator[None]:
    """Make JAX compute as NumPy does, in this thread: 64-bit types and full-precision products."""
    with (
        jax.enable_x64(True),
        jax.default_matmul_precision("highest"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


def on_host(node: Apply, inputs: Sequence[Any]) -> list[np.ndarray]:
    """Evaluate a node in NumPy, as is done for those that only compute lengths."""
    if isinstance(node.op, Dim):
        return [np.asarray(inputs[0].shape[node.op.axis], "int64")]
    try:
        with np.errstate(all="ignore"):
            return node.op.evaluate_node(node, [*map(np.asarray, inputs)])
    except Exception as error:
        raise Failure(type(error)) from error


class Trace:
    """Applies the lowerings of a program's nodes to JAX values, and tracks failed checks.

    `status` is 0, or the position in `errors`, counted from 1, of the first check that failed. A
    check that fails whatever the traced values are raises `Failure` at once.
    """

    def __init__(self, sizes: Sizes, errors: list[type[Exception]], exact: bool = True) -> None:
        self.sizes, self.errors, self.exact = sizes, errors, exact
        self.status: Any = OK

    def require(self, ok: Any, error: type[Exception]) -> None:
        """Fail with `error` unless all of `ok` is true: now if that is known, or else by status."""
        if not is_traced(ok):
            if not np.asarray(ok).all():
                raise Failure(error)
            return
        if error not in self.errors:
            self.errors.append(error)
        code = np.int32(self.errors.index(error) + 1)
        self.status = jnp.where(jnp.all(ok) | (self.status != OK), self.status, code)

    def run(self, nodes: Sequence[Apply], values: Values) -> None:
        """Trace `nodes` in order, adding their results to `values`."""
        for node in nodes:
            try:
                results = self._node(node, [values[x] for x in node.inputs], values)
            except Untraceable as error:
                error.node = node
                raise
            for shape in map(np.shape, results):
                if math.prod(n or 1 for n in shape) > _MAX_ELEMENTS:
                    raise MemoryError(f"{node}, of shape {shape}, does not fit in memory.")
            values.update(zip(node.outputs, results, strict=True))

    def _node(self, node: Apply, inputs: list[Any], values: Values) -> Sequence[Any]:
        op = node.op
        if node in self.sizes.on_host and (isinstance(op, Dim) or not any(map(is_traced, inputs))):
            return on_host(node, inputs)
        if isinstance(op, Require):
            a, b = (x if is_traced(x) else np.asarray(x) for x in inputs)
            self.require(a == b if op.relation == "eq" else a >= b, ShapeError)
            if op.relation == "eq":  # From here on, a known length can stand for a traced one.
                values.update(dict.fromkeys(node.inputs, b if is_traced(a) else a))
            return []
        if isinstance(op, Check):
            self.require(inputs[1], op.error)
            return inputs[:1]
        if isinstance(op, Scan):
            return self._scan(node, op, inputs[0], inputs[1:])
        if isinstance(op, Cond):
            return self._cond(node, inputs[0], inputs[1:])
        if not isinstance(op, Primitive):
            return self._users_op(node, inputs, values)
        if isinstance(op, Nonzero):
            if is_traced(inputs[0]):
                raise Untraceable(node)
            with jax.ensure_compile_time_eval():
                return [jnp.flatnonzero(inputs[0])]
        known = [None if is_traced(x) else x for x in inputs]
        site = LoweringSite(node, self._shapes(node, values), known, self.exact, self.require)
        if any(is_traced(values[x]) for x in self.sizes.needs[node]):
            raise Untraceable(node)
        return _typed(node, LOWERINGS[type(op)](op, site, *map(jnp.asarray, inputs)))

    def _shapes(self, node: Apply, values: Values) -> list[tuple[int, ...]]:
        """The concrete shapes of a node's outputs."""

        def length(extent: Any) -> int:
            value = values.get(extent) if isinstance(extent, Variable) else extent
            if value is None or is_traced(value):
                raise Untraceable(node)
            return int(value)

        return [tuple(map(length, self.sizes.program.shapes[x])) for x in node.outputs]

    def _users_op(self, node: Apply, inputs: list[Any], values: Values) -> Sequence[Any]:
        """Trace a user's op, by its `jax_function` or by a call back to its `perform`."""
        if (function := node.op.jax_function(node)) is not None:
            results = _typed(node, function(*map(jnp.asarray, inputs)))
            for x, result in zip(node.outputs, results, strict=True):
                if not x.type.admits(result.shape):
                    raise TypeError(
                        f"{node.op}.jax_function gave shape {result.shape} for a {x.type}."
                    )
            return results
        if not any(map(is_traced, inputs)):
            return node.op.evaluate_node(node, inputs)
        return _call_back(node, self._shapes(node, values), self.status, inputs)

    def call(self, sizes: Sizes, arguments: Sequence[Any], status: Any) -> tuple[list[Any], Any]:
        """Trace an inner program, and give its outputs and the status after it."""
        trace = Trace(sizes, self.errors, self.exact)
        trace.status = status
        values = Values(zip(sizes.program.inputs, arguments, strict=True))
        trace.run(sizes.program.nodes, values)
        return [values[x] for x in sizes.program.outputs], trace.status

    def _cond(self, node: Apply, flag: Any, operands: list[Any]) -> Sequence[Any]:
        """Trace a `Cond` as `lax.cond`, or as one branch if the flag is known."""
        if_true, if_false = self.sizes.inner[node]
        traced: dict[bool, list[tuple[int, ...]]] = {}
        doomed: list[bool] = []

        def branch(taken: bool) -> Any:
            try:
                results, status = self.call(if_true if taken else if_false, operands, self.status)
            except Failure:
                doomed.append(taken)
                raise
            traced[taken] = [x.shape for x in results]
            if traced.get(not taken, traced[taken]) != traced[taken]:
                raise Untraceable(node)
            return results, status

        if not is_traced(flag):
            results, self.status = branch(bool(flag))
            return results
        try:
            results, self.status = lax.cond(flag, lambda: branch(True), lambda: branch(False))
        except Failure as failure:  # With these shapes one branch cannot run: only the other may.
            self.require(flag.astype(bool) != doomed[0], failure.error)
            results, self.status = branch(not doomed[0])
        return results

    def _stepper(self, node: Apply, op: Scan, inputs: Sequence[Any]) -> Callable[..., Any]:
        """The body of a loop, in the form that `lax.scan` takes."""
        (body,), constants = self.sizes.inner[node], op.split(inputs).constants

        def step(state: Any, slices: Sequence[Any]) -> Any:
            carries, status = state
            results, status = self.call(body, [*carries, *slices, *constants], status)
            if any(old.shape != new.shape for old, new in zip(carries, results, strict=False)):
                raise Failure(ShapeError)
            return (results[: op.n_carries], status), results[op.n_carries :]

        return step

    def _scan(self, node: Apply, op: Scan, steps: Any, inputs: list[Any]) -> Sequence[Any]:
        """Trace a `Scan` as `lax.scan`, or as a while loop if the number of steps is not known."""
        carries, sequences, _ = op.split(inputs)
        steps = len(sequences[0]) if sequences else steps
        no_steps = op.run(op.body.evaluate, 0, inputs)
        if not is_traced(steps) and not int(steps):
            return no_steps
        if op.stops or is_traced(steps):
            if self.sizes.reads_stacks(node):
                raise Untraceable(node)
            try:
                return self.advance(node, op, 0, steps, inputs, 0)[0] + no_steps[op.n_carries :]
            except Failure as failure:
                self.require(steps == 0, failure.error)
                return no_steps
        step, start = self._stepper(node, op, inputs), (carries, self.status)
        (carries, self.status), stacks = lax.scan(step, start, sequences, int(steps), op.reverse)
        return [*carries, *stacks]

    def advance(
        self, node: Apply, op: Scan, first: Any, last: Any, inputs: Sequence[Any], rows: int
    ) -> tuple[list[Any], list[Any], Any, Any]:
        """Take steps number `first` up to `last`, or fewer if the loop stops or fails.

        Gives the carries, stacks with room for `rows`, the next step's number and the stop flag.
        """
        carries, sequences, _ = op.split(inputs)
        step = self._stepper(node, op, inputs)

        def step_at(state: Any, at: Any) -> Any:
            slices = [jnp.asarray(x)[len(x) - 1 - at if op.reverse else at] for x in sequences]
            return step(state, slices)

        def proceed(loop: Any) -> Any:
            (_, status), _, at, stopped = loop
            return (at < last) & ~stopped & (status == OK)

        def body(loop: Any) -> Any:
            state, stacks, at, _ = loop
            state, emitted = step_at(state, at)
            stacks = [x.at[at - first].set(row) for x, row in zip(stacks, emitted, strict=False)]
            return state, stacks, at + 1, jnp.asarray(op.stops and emitted[-1], bool)

        state, at = (carries, self.status), jnp.asarray(first, "int64")
        emitted = jax.eval_shape(step_at, state, at)[1] if rows else []
        stacks = [jnp.zeros((rows, *x.shape), x.dtype) for x in emitted]
        (carries, self.status), *rest = lax.while_loop(proceed, body, (state, stacks, at, False))
        return carries, *rest  # type: ignore[return-value]


def traceable(graph: Graph) -> Callable[..., list[Any]]:
    """Turn a graph without checks into a JAX function, for lowerings written as graphs."""
    sizes = Sizes(optimize(CompileRequest(graph)))
    return lambda *arrays: Trace(sizes, []).call(sizes, arrays, OK)[0]


def _typed(node: Apply, results: Any) -> list[Any]:
    """A lowering's results as a list of arrays with the dtypes of the node's outputs."""
    listed = results if isinstance(results, list | tuple) else [results]
    return [jnp.asarray(value, x.dtype) for x, value in zip(node.outputs, listed, strict=True)]


def _call_back(node: Apply, shapes: list[tuple[int, ...]], status: Any, inputs: list[Any]) -> Any:
    """Call a user's `perform` from inside a function that someone else jits.

    Values cross as bytes, since XLA's own threads do not see that 64-bit types are enabled here.
    """

    def as_bytes(x: Any) -> Any:
        return lax.bitcast_convert_type(x.astype("uint8") if x.dtype == bool else x, np.uint8)

    def perform(status: Any, *buffers: Any) -> list[np.ndarray]:
        if status:  # A check has failed, and it may be the one that guards this op.
            return [np.zeros(x.shape, x.dtype) for x in expected]
        arguments = [
            np.frombuffer(np.asarray(buffer).tobytes(), x.dtype).reshape(shape)
            for buffer, x, shape in zip(buffers, node.inputs, given, strict=True)
        ]
        results = node.op.evaluate_node(node, arguments)
        if (found := [x.shape for x in results]) != shapes:
            raise ShapeError(f"{node.op}.perform gave the shapes {found}, not {shapes}.")
        pairs = zip(results, expected, strict=True)
        return [np.frombuffer(x.tobytes(), np.uint8).reshape(raw.shape) for x, raw in pairs]

    given, outputs = [x.shape for x in inputs], list(zip(node.outputs, shapes, strict=True))
    expected = [jax.eval_shape(as_bytes, jax.ShapeDtypeStruct(s, x.dtype)) for x, s in outputs]
    buffers = [as_bytes(jnp.asarray(x)) for x in inputs]
    results = jax.pure_callback(perform, expected, status, *buffers, vmap_method="sequential")
    return [
        raw != 0 if x.dtype == "bool" else lax.bitcast_convert_type(raw, x.dtype)
        for x, raw in zip(node.outputs, results, strict=True)
    ]
