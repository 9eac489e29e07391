"""Dead code elimination in loops, and vectorising the work in them that needs no carry."""

import math
from collections.abc import Callable, Sequence

from tensorlib.graph.basic import Apply, Variable, constant
from tensorlib.graph.replace import stand_in, transform, vectorize_graph
from tensorlib.graph.traversal import ancestors, toposort
from tensorlib.ops.elemwise import Cast, Elemwise
from tensorlib.ops.indexing import Flip, Gather, Slice
from tensorlib.ops.products import MatMul
from tensorlib.ops.reduce import Reduce
from tensorlib.ops.scan import Scan, loop
from tensorlib.ops.shape import Broadcast, Concat, Dim, DimShuffle

_VECTORISES = (
    Elemwise | Cast | DimShuffle | Broadcast | Concat | Slice | Flip | Gather | Reduce | MatMul
)
# A larger value is SIMD work within its step already, and storing it for every step costs memory.
_MAX_MOVED_SIZE = 64

Tidy = Callable[[Sequence[Variable]], list[Variable]]


def trim_loops(outputs: Sequence[Variable], tidy: Tidy) -> list[Variable]:
    """`outputs` with each `Scan` rebuilt, after `tidy` has been applied to its body."""
    live, kept = set(outputs), dict[Apply, list[int]]()
    for node in reversed(toposort(outputs)):
        if live.isdisjoint(node.outputs):
            continue
        if isinstance(node.op, Scan):
            kept[node], used = _live_parts(node.op, [x in live for x in node.outputs])
            pairs = zip(node.inputs[1:], node.op.body.inputs, strict=True)
            live.update([node.inputs[0], *(outer for outer, inner in pairs if inner in used)])
        else:
            live.update(node.inputs)

    def build(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if node not in kept:
            return None
        results = _rebuild(node.op, inputs, kept[node], tidy)  # type: ignore[arg-type]
        return [results.get(position, old) for position, old in enumerate(node.outputs)]

    return transform(outputs, {}, build) if kept else list(outputs)


def _live_parts(op: Scan, is_read: list[bool]) -> tuple[list[int], set[Variable]]:
    """The positions of the body's outputs that matter, and the variables that those need."""
    is_read[-1] |= op.stops
    used: set[Variable] = set()
    positions: list[int] = []
    fresh = [position for position, flag in enumerate(is_read) if flag]
    while fresh:
        positions += fresh
        used.update(list(ancestors([op.body.outputs[i] for i in fresh], blockers=used)))
        fresh = [i for i in set(range(op.n_carries)) - set(positions) if op.body.inputs[i] in used]
    return sorted(positions), used


def _rebuild(op: Scan, inputs: list[Variable], kept: list[int], tidy: Tidy) -> dict[int, Variable]:
    inner, outer = op.split(op.body.inputs), op.split(inputs[1:])
    tidied = tidy(transform([op.body.outputs[i] for i in kept], {}, _static_length))
    results = dict(zip(kept, tidied, strict=True))
    constants = {a: stand_in(b, a) for a, b in zip(inner.constants, outer.constants, strict=True)}
    movable, needed = _carry_free(op, tidied)
    whole = {**constants, **dict(zip(inner.sequences, outer.sequences, strict=True))}
    stacks = dict(zip(needed, vectorize_graph(needed, whole), strict=True))

    carried = [i for i in kept if i < op.n_carries]
    finished = {
        i: stacks[results[i]]
        for i in kept[len(carried) :]
        if results[i] in movable and not op.stops
    }
    remaining = [i for i in kept if i not in finished]
    if not remaining:
        return finished
    inside = [results[i] for i in remaining]
    read = [x for x in ancestors(inside, blockers=movable) if x in movable]

    def step(carries: list[Variable], slices: list[Variable]) -> tuple[list[Variable], ...]:
        pairs = zip([*(inner.carries[i] for i in carried), *read], carries + slices, strict=True)
        built = transform(inside, {**constants, **{a: stand_in(b, a) for a, b in pairs}})
        return built[: len(carried)], built[len(carried) :]

    starts, sequences = [outer.carries[i] for i in carried], [stacks[x] for x in read]
    finals, rows = loop(step, inputs[0], starts, sequences, op.reverse, op.stops, histories=False)
    return finished | dict(zip(remaining, finals + rows, strict=True))


def _static_length(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Replace a static length by a constant, so that asking for it does not depend on a carry."""
    known = node.outputs[0].known
    return [constant(known)] if isinstance(node.op, Dim) and known is not None else None


def _carry_free(op: Scan, outputs: list[Variable]) -> tuple[set[Variable], list[Variable]]:
    """The variables that can be computed for all steps at once, and those of them to compute."""
    parts = op.split(op.body.inputs)
    movable, stuck, needed = set(parts.sequences), set(parts.carries), list(outputs)
    for node in toposort(outputs):
        if movable.isdisjoint(node.inputs) and stuck.isdisjoint(node.inputs):
            continue
        shape = node.outputs[0].type.shape
        if (
            not op.stops
            and stuck.isdisjoint(node.inputs)
            and isinstance(node.op, _VECTORISES)
            and movable.isdisjoint(node.inputs[node.op.n_operands or len(node.inputs) :])
            and math.prod(_MAX_MOVED_SIZE + 1 if n is None else n for n in shape) <= _MAX_MOVED_SIZE
        ):
            movable.update(node.outputs)
        else:
            stuck.update(node.outputs)
            needed += node.inputs
    return movable, [x for x in dict.fromkeys(needed) if x in movable]
