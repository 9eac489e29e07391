"""The loop, its gradient and its batching."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Apply, Variable, as_variable
from tensorlib.graph.op import Cotangents, Primitive, dtype_of, is_batched
from tensorlib.graph.replace import batch_fallback, stand_in, vectorize_graph
from tensorlib.graph.shapes import Shape, StaticShapes
from tensorlib.graph.subgraph import Graph, close_over
from tensorlib.graph.types import TensorType
from tensorlib.ops.indexing import SliceUpdate, window
from tensorlib.ops.reverse import backpropagate, filled_with_zeros, zero_cotangent
from tensorlib.ops.shape import (
    Length,
    Reshape,
    broadcast,
    common_lengths,
    length,
    lengths,
    move,
    with_full_batch,
)


class Parts(NamedTuple):
    """The inputs of a loop or of its body."""

    carries: list[Any]
    sequences: list[Any]
    constants: list[Any]


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Primitive):
    """`Scan(...)(steps, *carries, *sequences, *constants)` gives `(*carries, *stacks)`.

    The body maps `(*carries, *slices, *constants)` to `(*carries, *emitted)`. Carries keep their
    shapes, and each sequence is `steps` long. With `reverse`, the steps run from last to first and
    the stacks fill likewise. With `stops`, the last emitted value is a flag that ends the loop, and
    the stacks are as long as the steps taken. Without a step, an unknown row length is 0.
    """

    body: Graph
    n_carries: int
    n_sequences: int
    reverse: bool = False
    stops: bool = False

    def split(self, inputs: Sequence[Any]) -> Parts:
        """The parts of the body's inputs, or of the node's after `steps`."""
        end = self.n_carries + self.n_sequences
        return Parts(
            *map(list, (inputs[: self.n_carries], inputs[self.n_carries : end], inputs[end:]))
        )

    @property
    def emitted(self) -> Sequence[Variable]:
        return self.body.outputs[self.n_carries :]

    def dtypes(self, steps: Variable, *inputs: Variable) -> list[Any]:
        return [*map(dtype_of, inputs[: self.n_carries]), *(x.dtype for x in self.emitted)]

    def extents(self, shapes: StaticShapes, steps: Variable, *inputs: Variable) -> list[Shape]:
        (count,), (carries, sequences, _) = shapes.sizes([steps]), self.split(inputs)
        for sequence in sequences:
            count = shapes.same(count, shapes.of(sequence)[0])
        carried = [shapes.of(x) for x in carries]
        rows = self.row_shapes(carried)
        return [*carried, *((None if self.stops else count, *row) for row in rows)]

    def row_shapes(self, carried: Sequence[Shape]) -> list[Shape]:
        """The shape of each emitted value, as far as the carries' shapes and the types tell."""
        shapes = dict(zip(self.body.outputs, carried, strict=False))
        shapes.update(zip(self.body.inputs, carried, strict=False))
        return [shapes.get(x, x.type.shape) for x in self.emitted]

    def evaluate(self, steps: np.ndarray, *inputs: np.ndarray) -> list[np.ndarray]:
        return self.run(self.body.evaluate, steps, inputs)

    def run(self, body: Callable[..., Any], steps: Any, inputs: Sequence[Any]) -> list[np.ndarray]:
        """The loop in NumPy, around any implementation of the body."""
        carries, sequences, constants = self.split(inputs)
        rows: list[Sequence[np.ndarray]] = []
        if not self.stops:  # Stacks that cannot fit are refused now, not after hours of steps.
            for row in self.row_shapes([x.shape for x in carries]):
                np.empty((steps, *(n or 1 for n in row)), bool)
        for at in range(int(steps))[:: -1 if self.reverse else 1]:
            results = body([*carries, *(x[at, ...] for x in sequences), *constants])
            before = [*carries, *(rows[0] if rows else ())]
            for old, new in zip(before, results, strict=False):
                if old.shape != new.shape:
                    raise ShapeError(f"a value's shape changes from {old.shape} to {new.shape}")
            carries = results[: self.n_carries]
            rows.append(results[self.n_carries :])
            if self.stops and results[-1]:
                break
        if rows:
            return [
                *carries,
                *map(np.stack, zip(*(rows[::-1] if self.reverse else rows), strict=True)),
            ]
        empty = zip(self.emitted, self.row_shapes([x.shape for x in carries]), strict=True)
        return [*carries, *(np.empty((0, *(n or 0 for n in row)), x.dtype) for x, row in empty)]

    def vjp_node(self, node: Apply, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        steps, *inputs = node.inputs
        outer, inner, want = (
            self.split(inputs),
            self.split(self.body.inputs),
            self.split(wanted[1:]),
        )
        stacks = dict(zip(self.emitted, node.outputs[self.n_carries :], strict=True))
        sequences = outer.sequences
        taken = length(node.outputs[-1], 0) if self.stops else steps
        if self.stops:
            sequences = [window(x, 0, 0, taken) for x in sequences]
        smooth = [i for i, x in enumerate(inner.carries) if x.dtype in dtypes.FLOATS]
        given = [
            (x, cotangent)
            for x, cotangent in zip(self.emitted, cotangents[self.n_carries :], strict=True)
            if cotangent is not None
        ]
        summed = [i for i, flag in enumerate(want.constants) if flag]
        stacked = [i for i, flag in enumerate(want.sequences) if flag]

        seeded = [*(self.body.outputs[i] for i in smooth), *(x for x, _ in given)]
        seeds = [x.type() for x in seeded]
        wrt = [inner.carries[i] for i in smooth] + [inner.constants[i] for i in summed]
        wrt += [inner.sequences[i] for i in stacked]
        found = backpropagate(list(zip(seeded, seeds, strict=True)), wrt, shielded=True)
        backward = Graph([*self.body.inputs, *seeds], filled_with_zeros(found, wrt))

        def step(carries: list[Variable], slices: list[Variable]) -> Any:
            forward = self.n_carries + self.n_sequences
            results = backward(
                *slices[:forward], *outer.constants, *carries[: len(smooth)], *slices[forward:]
            )
            totals = [
                a + b for a, b in zip(carries[len(smooth) :], results[len(smooth) :], strict=False)
            ]
            return [*results[: len(smooth)], *totals], results[len(carries) :]

        starts = [
            zero_cotangent(outer.carries[i]) if (g := cotangents[i]) is None else g for i in smooth
        ]
        starts = [stand_in(g, outer.carries[i]) for g, i in zip(starts, smooth, strict=True)]
        starts += [zero_cotangent(outer.constants[i]) for i in summed]
        history = [stacks[x] for x in inner.carries]
        finals, rows = loop(
            step, taken, starts, [*history, *sequences, *(g for _, g in given)], not self.reverse
        )

        results: list[Variable | None] = [None] * len(inputs)
        positions = [*smooth, *(self.n_carries + self.n_sequences + i for i in summed)]
        for position, final in zip(positions, finals, strict=True):
            results[position] = final
        for i, stack in zip(stacked, rows, strict=True):
            whole = outer.sequences[i]
            stack = (
                Reshape()(stack, taken, *lengths(whole)[1:])
                if None in stack.type.shape[1:]
                else stack
            )
            if self.stops:
                stack = SliceUpdate(-whole.ndim, 1, True)(zero_cotangent(whole), stack, 0, taken)
            results[self.n_carries + i] = stack
        return [None, *results]

    def batch_node(self, node: Apply, inputs: Sequence[Variable], rank: int) -> Any:
        steps, *operands = inputs
        steps_vary, *flags = is_batched(node, inputs)
        if steps_vary or self.stops:
            return None
        batch = common_lengths([x for x, flag in zip(operands, flags, strict=True) if flag], rank)
        # A carry is batched as soon as any step would make it so.
        while True:
            trial = [
                TensorType(x.dtype, (None,) * rank + x.type.shape)() if flag else x
                for x, flag in zip(self.body.inputs, flags, strict=True)
            ]
            results = self._batched_body(trial)[: self.n_carries]
            grown = [a.ndim > b.ndim for a, b in zip(results, self.body.outputs, strict=False)]
            if all(flags[i] for i, flag in enumerate(grown) if flag):
                break
            flags[: self.n_carries] = [a or b for a, b in zip(flags, grown, strict=False)]

        def widen(x: Variable, core: Variable) -> Variable:
            return broadcast(x, [*batch, *lengths(x)[x.ndim - core.ndim :]])

        parts, inner, batched = (
            self.split(operands),
            self.split(self.body.inputs),
            self.split(flags),
        )
        starts = [
            widen(x, c) if f else x
            for x, c, f in zip(parts.carries, inner.carries, flags, strict=False)
        ]
        sequences = [
            move(x, rank, 1, 0) if f else x
            for x, f in zip(parts.sequences, batched.sequences, strict=True)
        ]

        def step(carries: list[Variable], slices: list[Variable]) -> Any:
            results = self._batched_body([*carries, *slices, *parts.constants])
            carried = zip(results, inner.carries, flags, strict=False)
            nexts = [widen(x, c) if f else x for x, c, f in carried]
            # A row that is a carry has to stay one, or without a step its lengths are unknown.
            as_carry = dict(zip(self.body.outputs, nexts, strict=False))
            return nexts, list(map(as_carry.get, self.emitted, results[self.n_carries :]))

        finals, stacks = loop(step, steps, starts, sequences, self.reverse)
        pairs = zip(stacks, node.outputs[self.n_carries :], strict=True)
        return [*finals, *(_batch_first(x, batch) if x.ndim > old.ndim else x for x, old in pairs)]

    def _batched_body(self, arguments: Sequence[Variable]) -> list[Variable]:
        pairs = zip(self.body.inputs, arguments, strict=True)
        return vectorize_graph(list(self.body.outputs), {a: b for a, b in pairs if a is not b})


def _batch_first(stack: Variable, batch: Sequence[Length]) -> Variable:
    """A batched stack with the batch axes before the steps. Without a step they need a length."""
    moved = move(stack, 0, 1, len(batch))
    if None not in moved.type.shape[: len(batch)]:
        return moved
    lead = [n if own is None else own for n, own in zip(batch, moved.type.shape, strict=False)]
    return Reshape()(moved, *lead, *lengths(moved)[len(batch) :])


def loop(
    step: Callable[[list[Variable], list[Variable]], Any],
    steps: Length,
    starts: Sequence[Variable],
    sequences: Sequence[Variable] = (),
    reverse: bool = False,
    stops: bool = False,
    histories: bool = True,
) -> tuple[list[Variable], list[Variable]]:
    """Build a `Scan` from `step(carries, slices) -> (carries, emitted)`; return finals and stacks.

    `step` may use any outer variable. The carries' `histories` are emitted too, for the
    gradient; the compiler drops the stacks that nothing reads.
    """
    carries = [x.type(x.name) for x in starts]
    slices = [TensorType(x.dtype, x.type.shape[1:])(x.name and f"{x.name}[t]") for x in sequences]
    nexts, emitted = ([*map(as_variable, part)] for part in step(list(carries), list(slices)))
    for start, new in zip(starts, nexts, strict=True):
        if new.dtype != start.dtype or not start.type.admits(new.type.shape):
            raise TypeError(
                f"A loop's state {start} starts as {start.type}, but a step makes it {new.type}: "
                "give the initial value the dtype and shape that the steps produce."
            )
    outputs = [*map(stand_in, nexts, carries)]
    fitted = dict(zip(nexts, outputs, strict=True))
    outputs += [*(carries if histories else ()), *(fitted.get(x, x) for x in emitted)]
    if sparse := [x for x in outputs if hasattr(x.type, "format")]:
        raise TypeError(f"A loop cannot stack the sparse {sparse[0]}: use .toarray(), or csm_data.")
    body, constants = close_over([*carries, *slices], outputs)
    op = Scan(body, len(carries), len(slices), reverse, stops)
    results = op(steps, *starts, *sequences, *constants, return_list=True)
    return results[: len(carries)], results[len(results) - len(emitted) :]


def iterate(
    step: Callable[..., tuple[Sequence[Any], Variable]], starts: Sequence[Any], limit: Length
) -> list[Variable]:
    """A while loop: `step(*state)` gives the next state and whether to stop, at most `limit` times.

    Only the last state is kept, so it has no gradient: the solvers that use it bring their own.
    """

    def body(carries: list[Variable], _: list[Variable]) -> Any:
        state, stop = step(*carries)
        return state, [stop]

    return loop(body, limit, [*map(as_variable, starts)], stops=True, histories=False)[0]


@batch_fallback
def batch_by_looping(node: Apply, inputs: Sequence[Variable], rank: int) -> list[Variable]:
    """The outputs of `node` for batched inputs, computed one batch member at a time."""
    flags = is_batched(node, inputs)
    if any(type(x.type) is not TensorType for x in node.outputs):
        raise ShapeError(
            f"Cannot batch {node}: its size, or its generator, differs across the batch."
        )
    batched = [
        x for x, flag in zip(with_full_batch(node, inputs, rank), flags, strict=True) if flag
    ]
    batch = lengths(batched[0])[:rank]
    count: Any = math.prod(batch)  # type: ignore[arg-type]

    def step(_: list[Variable], slices: list[Variable]) -> Any:
        members = iter(slices)
        arguments = [next(members) if flag else x for x, flag in zip(inputs, flags, strict=True)]
        return [], node.op.rebuild_node(node, list(map(stand_in, arguments, node.inputs)))

    _, stacks = loop(step, count, [], [Reshape()(x, count, *lengths(x)[rank:]) for x in batched])
    return [Reshape()(x, *batch, *lengths(x)[1:]) for x in stacks]
