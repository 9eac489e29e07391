"""Runs a program on actual arrays, as jitted parts with work on the host between them."""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Apply, Variable
from tensorlib.graph.op import Primitive
from tensorlib.graph.subgraph import is_literal
from tensorlib.link.base import Failure
from tensorlib.link.jax.caching import compile_cached
from tensorlib.link.jax.sizes import Sizes
from tensorlib.link.jax.trace import Trace, Untraceable, Values, numpy_semantics, on_host
from tensorlib.ops.control import Cond
from tensorlib.ops.indexing import Nonzero
from tensorlib.ops.scan import Scan
from tensorlib.ops.shape import Dim

# Compiled versions kept of each jitted part. Data of ever new lengths would otherwise fill memory.
MAX_SPECIALISATIONS = 64
# A loop that may stop comes back to the host after this many steps, or elements stacked: its limit
# is often far more than there is memory for.
_MAX_ROWS, _MAX_ELEMENTS = 1024, 2**22
# XLA's algebra moves NaN and infinities, and makes `floor(49 / 49)` zero by way of a reciprocal.
_AS_WRITTEN = {"xla_disable_hlo_passes": "algsimp"}

Step = Callable[[Values], None]
# The latest code of each jitted part.
Sources = dict[Any, Any]


class _Jitted:
    """Jits `function(trace, values, *more)` once for each set of shapes and `static` values."""

    def __init__(
        self,
        runner: "Runner",
        function: Callable[..., Any],
        inputs: Iterable[Variable],
        static: Iterable[Variable],
    ) -> None:
        self._sizes, self._sources, self._function = runner.sizes, runner.sources, function
        self._static = [x for x in dict.fromkeys(static) if not is_literal(x)]
        self._traced = [
            x for x in dict.fromkeys(inputs) if not (is_literal(x) or x in self._static)
        ]
        self._errors: list[type[Exception]] = []
        self._specialised = functools.lru_cache(MAX_SPECIALISATIONS)(self._specialise)

    def _specialise(self, shapes: Any, static: Sequence[bytes]) -> Callable[..., Any]:
        def part(arrays: list[Any], *more: Any) -> Any:
            values = Values(zip(self._traced, arrays, strict=True))
            for x, raw in zip(self._static, static, strict=True):
                values[x] = np.frombuffer(raw, x.dtype).reshape(x.type.shape)  # type: ignore[arg-type]
            trace = Trace(self._sizes, self._errors)
            with numpy_semantics():
                return self._function(trace, values, *more), trace.status

        compiled = None

        def call(*arguments: Any) -> Any:
            nonlocal compiled
            if compiled is None:
                traced = jax.jit(part).trace(*arguments)
                compiled = compile_cached(traced.lower(), _AS_WRITTEN)
                self._sources[self] = traced.jaxpr
            return compiled(*arguments)

        return call

    def __call__(self, values: Values, *more: Any) -> Any:
        arrays = [values[x] for x in self._traced]
        static = tuple(np.asarray(values[x]).tobytes() for x in self._static)
        part = self._specialised(tuple(x.shape for x in arrays), static)
        try:
            results, status = part(arrays, *more)
            # Converting the result of a failed allocation would wait for ever, where this raises.
            code = np.asarray(status.block_until_ready()).item()
        except jax.errors.JaxRuntimeError as error:
            if "Out of memory" not in str(error):
                raise
            shapes = [x.shape for x in arrays]
            raise MemoryError(
                f"An array computed from arguments of shapes {shapes} does not fit in memory."
            ) from error
        if code:
            raise Failure(self._errors[code - 1])
        return results


class Runner:
    """Computes `outputs` by running `nodes`, in as few jitted parts as their lengths allow."""

    def __init__(
        self,
        sizes: Sizes,
        nodes: Sequence[Apply],
        outputs: Collection[Variable],
        sources: Sources,
        untraceable: Apply | None = None,
    ) -> None:
        self.sizes, self.sources = sizes, sources
        self._position = {node: at for at, node in enumerate(sizes.program.nodes)}
        self._steps: list[Step] = []
        wanted = set(outputs)
        for kind, group in reversed(self._groups(nodes, untraceable)):
            if kind == "host":
                self._steps.append(self._host(group))
            elif kind == "jit":
                self._steps.append(self._part(group, wanted))
            else:
                self._steps += [self._alone(group[0]), self._host([], reads(sizes, group))]
            wanted.update(reads(sizes, self._with_fixed(group)))
        self._steps = [*reversed(self._steps), self._host([], outputs)]

    def __call__(self, values: Values) -> None:
        for step in self._steps:
            step(values)

    def _groups(self, nodes: Sequence[Apply], untraceable: Apply | None) -> list[tuple[str, Any]]:
        """Split `nodes` into runs for the "host", runs to "jit", and nodes to run "alone".

        Host work goes before the jitted part that it is found in, unless it needs that part's
        result.
        """
        sizes, groups = self.sizes, list[tuple[str, Any]]()
        host: list[Apply] = []
        jit: list[Apply] = []
        unfinished: set[Variable] = set()
        for node in nodes:
            if is_fixed(sizes, node):
                if not unfinished.isdisjoint(node.inputs):
                    unfinished.add(node.out)
                continue
            needed = set(sizes.needs[node]) - sizes.fixed
            alone = node is untraceable or _leaves_jit(sizes, node)
            alone |= isinstance(node.op, Cond) and bool(needed)
            if alone or not unfinished.isdisjoint(node.inputs if node in sizes.on_host else needed):
                groups += [("host", host), ("jit", jit), ("alone", [node] if alone else [])]
                host, jit, unfinished = [], [], set()
            if node in sizes.on_host:
                host.append(node)
            elif not alone:
                jit.append(node)
                unfinished.update(node.outputs)
        return [group for group in [*groups, ("host", host), ("jit", jit)] if group[1]]

    def _with_fixed(self, nodes: Sequence[Apply], also: Iterable[Variable] = ()) -> list[Apply]:
        """`nodes`, plus those that compute the fixed values they use, which each step repeats."""
        found, pending = set(nodes), [*reads(self.sizes, nodes), *also]
        while pending:
            x = pending.pop()
            if x in self.sizes.fixed and x.owner and x.owner not in found:
                found.add(x.owner)
                pending += () if isinstance(x.op, Dim) else x.args
        return sorted(found, key=self._position.__getitem__)

    def _host(self, nodes: Sequence[Apply], also: Iterable[Variable] = ()) -> Step:
        """A step that runs `nodes` in NumPy, and computes the fixed values among `also`."""
        ordered = self._with_fixed(nodes, also)

        def step(values: Values) -> None:
            for node in ordered:
                results = on_host(node, [values[x] for x in node.inputs])
                values.update(zip(node.outputs, results, strict=True))

        return step

    def _part(self, own: Sequence[Apply], wanted: set[Variable]) -> Step:
        """A step that runs nodes as one jitted function, and splits it if it cannot be traced."""
        sizes, nodes = self.sizes, self._with_fixed(own)
        made = {x for node in nodes for x in node.outputs}
        later = wanted | set(reads(sizes, self._with_fixed([], wanted)))
        outputs = [x for node in own for x in node.outputs if x in later]

        def compute(trace: Trace, values: Values) -> list[Any]:
            trace.run(nodes, values)
            return [values[x] for x in outputs]

        inputs = [x for x in reads(sizes, nodes) if x not in made]
        static = [x for node in nodes for x in sizes.needs[node] if x not in made]
        jitted = _Jitted(self, compute, inputs, static)
        split: Runner | None = None

        def step(values: Values) -> None:
            nonlocal split
            if split is None:
                try:
                    return values.update(zip(outputs, jitted(values), strict=True))
                except Untraceable as error:
                    split = Runner(sizes, nodes, outputs, self.sources, error.node)
            split(values)

        return step

    def _alone(self, node: Apply) -> Step:
        """A step for one node that cannot be part of a larger jitted function."""
        op, inner = node.op, [self._callable(sizes) for sizes in self.sizes.inner.get(node, ())]
        compute: Callable[[Values], Sequence[Any]]

        def from_host(values: Values) -> Sequence[Any]:
            inputs = [values[x] for x in node.inputs]
            if isinstance(op, Cond):
                if_true, if_false = inner
                return (if_true if inputs[0] else if_false)(inputs[1:])
            if not isinstance(op, Scan):
                return op.evaluate_node(node, inputs)
            carries, sequences, constants = op.split(inputs[1:])
            try:
                return op.run(
                    inner[0], inputs[0], [*carries, *map(np.asarray, sequences), *constants]
                )
            except ShapeError as error:
                raise Failure(ShapeError) from error

        if isinstance(op, Nonzero):
            compute = self._nonzero(node)
        elif isinstance(op, Scan) and op.stops:
            compute = self._stopping_loop(node, op, from_host)
        else:
            compute = from_host
        return lambda values: values.update(zip(node.outputs, compute(values), strict=True))

    def _callable(self, sizes: Sizes) -> Callable[[Sequence[Any]], list[Any]]:
        """An inner program as a function of actual arrays."""
        program = sizes.program
        runner = Runner(sizes, program.nodes, program.outputs, self.sources)

        def call(arguments: Sequence[Any]) -> list[Any]:
            values = Values(zip(program.inputs, arguments, strict=True))
            runner(values)
            return [values[x] for x in program.outputs]

        return call

    def _nonzero(self, node: Apply) -> Callable[[Values], Sequence[Any]]:
        """Compute `Nonzero` at full length on the device, and cut the result on the host."""

        def padded(trace: Trace, values: Values) -> Any:
            mask = values[node.inputs[0]]
            return jnp.flatnonzero(mask, size=mask.size), jnp.count_nonzero(mask)

        def compute(values: Values) -> Sequence[Any]:
            positions, count = map(np.asarray, jitted(values))
            return [positions[:count]]

        jitted = _Jitted(self, padded, node.inputs, ())
        return compute

    def _stopping_loop(
        self, node: Apply, op: Scan, from_host: Callable[[Values], Sequence[Any]]
    ) -> Callable[[Values], Sequence[Any]]:
        """Compute a `Scan` with a stop condition, in jitted chunks of a bounded number of steps."""

        def chunk(trace: Trace, values: Values, first: Any, carries: list[Any]) -> Any:
            steps, *inputs = (values[x] for x in node.inputs)
            size = sum(math.prod(x.shape) for x in carries) + 1
            rows = min(_MAX_ELEMENTS // size + 1, _MAX_ROWS)
            last = jnp.minimum(steps, first + rows)
            return trace.advance(node, op, first, last, carries + inputs[op.n_carries :], rows)

        jitted = _Jitted(self, chunk, node.inputs, self.sizes.needs[node])
        is_traceable = not _leaves_jit_within(self.sizes, node)

        def compute(values: Values) -> Sequence[Any]:
            nonlocal is_traceable
            steps, *inputs = (values[x] for x in node.inputs)
            steps, taken, stopped, carries = int(steps), 0, False, op.split(inputs).carries
            chunks = []
            while is_traceable and taken < steps and not stopped:
                try:
                    carries, stacks, reached, stopped = jitted(values, taken, carries)
                except Untraceable:
                    is_traceable = False
                else:
                    chunks.append([np.asarray(x)[: int(reached) - taken] for x in stacks])
                    taken = int(reached)
            if not chunks:
                return from_host(values)
            stacks = map(np.concatenate, zip(*chunks, strict=True))
            return [*carries, *(x[::-1] if op.reverse else x for x in stacks)]

        return compute


def reads(sizes: Sizes, nodes: Sequence[Apply]) -> list[Variable]:
    """The variables that `nodes` use, as inputs or as lengths."""
    return [x for node in nodes for x in (*node.inputs, *sizes.needs[node])]


def is_fixed(sizes: Sizes, node: Apply) -> bool:
    """Whether a node's result follows from shapes and literals alone."""
    return not sizes.fixed.isdisjoint(node.outputs)


def _leaves_jit(sizes: Sizes, node: Apply) -> bool:
    """Whether a node needs the host whatever the shapes are."""
    op = node.op
    if not isinstance(op, Primitive):
        return op.jax_function(node) is None
    stops = isinstance(op, Scan) and op.stops and sizes.reads_stacks(node)
    return stops or isinstance(op, Nonzero) or _leaves_jit_within(sizes, node)


def _leaves_jit_within(sizes: Sizes, node: Apply) -> bool:
    """Whether any node of a loop's body or of a branch needs the host."""
    inner = sizes.inner.get(node, ())
    return any(_leaves_jit(each, other) for each in inner for other in each.program.nodes)
