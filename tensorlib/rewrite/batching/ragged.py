"""Operations on members whose first lengths differ, and whose rows are joined in one array."""

from typing import NamedTuple

from tensorlib.graph.basic import Apply, Variable
from tensorlib.graph.op import insert_axes
from tensorlib.ops.composite import Identity, LogSoftmax, LogSumExp, Softmax, StopGradient
from tensorlib.ops.elemwise import Cast, Elemwise
from tensorlib.ops.indexing import Flip, Gather, Scatter, Slice
from tensorlib.ops.products import MatMul
from tensorlib.ops.random import RandomOp
from tensorlib.ops.reduce import Combiner, Cumulative, Reduce, reduce
from tensorlib.ops.scalar import eq
from tensorlib.ops.shape import (
    Broadcast,
    Concat,
    Dim,
    DimShuffle,
    Reshape,
    drop,
    expand,
    full,
    length,
    lengths,
)
from tensorlib.ops.special.formula import Formula
from tensorlib.rewrite.batching.packing import Packing

_BROADCASTS = Elemwise | Cast | Formula | Identity | StopGradient | Broadcast | RandomOp


class Unbatchable(Exception):
    """A family has an operation for which there is no batched form."""


class Batch(NamedTuple):
    """The value of one variable in every member of a family.

    With `lengths`, it is ragged. Otherwise it is a stack if it has one more axis than a member's
    `ndim`, and else the same for all of them. A reduction over rows remembers them in `reduced`.
    """

    value: Variable
    ndim: int
    lengths: Variable | None = None
    reduced: tuple[Combiner, Variable] | None = None

    @property
    def is_stack(self) -> bool:
        return self.value.ndim > self.ndim

    @property
    def is_common(self) -> bool:
        return self.lengths is None and not self.is_stack


def overall(combiner: Combiner, x: Batch) -> Variable:
    """A batch reduced to a scalar. Where that makes no difference, rows are not grouped first."""
    return reduce(combiner, x.reduced[1] if x.reduced and x.reduced[0] == combiner else x.value)


class Rows:
    """The rules for ragged operands, in a family of `count` members."""

    def __init__(self, packing: Packing, count: int) -> None:
        self._packing, self._count = packing, count

    def as_stack(self, x: Batch, static: int | None = None) -> Batch:
        """`x` as a stack, if it is ragged. Each member must then have the same length."""
        if x.lengths is None:
            return x
        common = self._packing.common_length(x.lengths)
        shape = [self._count, common if static is None else static, *lengths(x.value)[1:]]
        return Batch(Reshape()(x.value, *shape), x.ndim)

    def settled(self, node: Apply, inputs: list[Batch]) -> list[Batch]:
        """`inputs`, as stacks if one that is not ragged gives all members the same length."""
        if not isinstance(node.op, _BROADCASTS):
            return inputs
        operands, sizes, lacks = _broadcasting(node, inputs)
        pairs = list(zip(operands, lacks, strict=True))
        if any(x.lengths is not None and lack for x, lack in pairs):
            raise Unbatchable
        if isinstance(node.op, RandomOp) and not node.op.batch_rank(sizes):
            raise Unbatchable
        spanning = (x for x, lack in pairs if x.lengths is None and not lack)
        if sizes and sizes[0].is_common:
            return [*map(self.as_stack, operands), *sizes]
        if all(x.value.type.shape[-x.ndim] == 1 for x in spanning):
            return inputs
        common = [Batch(self._packing.common_length(self._as_lengths(n)), 0) for n in sizes[:1]]
        return [*map(self.as_stack, operands), *common, *sizes[1:]]

    def apply(self, node: Apply, operands: list[Batch]) -> list[Batch]:
        """The outputs of a member's `node`, where an operand is ragged or a length differs."""
        op, (x, *others), ndim = node.op, operands, node.outputs[0].ndim
        if isinstance(op, Slice) and x.is_common and op.axis == -x.ndim:
            return [self._windows(op, x, *others)]
        if isinstance(op, _BROADCASTS):
            return self._row_by_row(node, operands)
        if isinstance(op, Gather) and len(others) == 1 and x.lengths is None:
            (index,) = others
            members = [self._owners(index.lengths, index.ndim)] if x.is_stack else []
            return [Batch(op(x.value, *members, index.value), ndim, index.lengths)]
        if x.lengths is None:
            raise Unbatchable
        if isinstance(op, Dim):
            return [Batch(x.lengths if op.axis == -x.ndim else op(x.value), 0)]
        if isinstance(op, Reduce) and -x.ndim in op.axes:
            return [Batch(self._reduced(op, x), ndim, reduced=(op.combiner, x.value))]
        if isinstance(op, Reshape) and ndim == x.ndim == 1:
            self._packing.require_same(x.lengths, self._as_lengths(others[0]))
            return [x]
        if isinstance(op, Concat) and op.axis != -x.ndim:
            for other in others:
                if other.lengths is None:
                    raise Unbatchable
                self._packing.require_same(x.lengths, other.lengths)
        elif isinstance(op, MatMul) and ndim == x.ndim == 2 and others[0].is_stack:
            factors = Gather()(others[0].value, self._owners(x.lengths))
            return [Batch(reduce("add", expand(x.value, [-1]) * factors, [-2]), ndim, x.lengths)]
        elif not (all(y.is_common for y in others) and _keeps_rows(node)):
            raise Unbatchable
        return [Batch(op(*(y.value for y in operands)), ndim, x.lengths)]

    def _owners(self, counts: Variable | None, ndim: int = 1) -> Variable:
        assert counts is not None
        return insert_axes(self._packing.owners(counts), 1, ndim - 1)

    def _as_lengths(self, size: Batch) -> Variable:
        """The members' lengths, which have to be known before the compiled code runs."""
        is_data = size.value in self._packing and size.value not in self._packing.varying
        if not (is_data and size.is_stack and size.value.dtype == "int64"):
            raise Unbatchable
        return size.value

    def _windows(self, op: Slice, x: Batch, start: Batch, count: Batch) -> Batch:
        """Slices of one array, of differing lengths."""
        counts = self._as_lengths(count)
        first = Gather()(start.value, self._owners(counts)) if start.is_stack else start.value
        index = first + op.step * self._packing.positions(counts)
        return Batch(Gather()(x.value, index), x.ndim, counts)

    def _reduced(self, op: Reduce, x: Batch) -> Variable:
        """Each member's reduction, over axes that include its rows."""
        rows = reduce(op.combiner, x.value, [axis for axis in op.axes if axis != -x.ndim])
        if op.combiner not in ("add", "or_", "and_"):
            raise Unbatchable
        terms = rows
        if op.combiner != "add":  # Count the rows that decide the result.
            terms = (~rows if op.combiner == "and_" else rows).astype("int64")
        zeros = full([self._count, *lengths(rows)[1:]], 0, terms.dtype)
        totals = Scatter(True)(zeros, terms, self._owners(x.lengths))
        if op.combiner == "add":
            return totals
        return totals > 0 if op.combiner == "or_" else eq(totals, 0)

    def _row_by_row(self, node: Apply, inputs: list[Batch]) -> list[Batch]:
        """An op that broadcasts its operands, perhaps to sizes that follow them."""
        operands, sizes, lacks = _broadcasting(node, inputs)
        if not all(x.is_common for x in sizes[1:]):
            raise Unbatchable
        counts, *others = [
            *(x.lengths for x in operands if x.lengths is not None),
            *map(self._as_lengths, sizes[:1]),
        ]
        for other in others:
            self._packing.require_same(counts, other)
        owners, values = self._owners(counts), []
        for x, lack in zip(operands, lacks, strict=True):
            if x.is_stack:
                each = Gather()(x.value if lack else drop(x.value, [1]), owners)
                values.append(insert_axes(each, 1, max(lack - 1, 0)))
            else:
                values.append(x.value)
        shape = [length(owners, 0), *(x.value for x in sizes[1:])] if sizes else []
        *generators, result = node.op.make_node(*values, *shape).outputs
        return [*(Batch(x, x.ndim) for x in generators), Batch(result, result.ndim, counts)]


def _broadcasting(node: Apply, inputs: list[Batch]) -> tuple[list[Batch], list[Batch], list[int]]:
    """An op's operands, its sizes, and how many leading axes each operand lacks to fill those."""
    op = node.op
    operands = inputs[: op.n_operands]
    sizes = inputs[len(operands) :]
    if isinstance(op, RandomOp):
        ranks = [op.batch_rank(sizes) + core for core in (1, *op.cores)]
    else:
        ranks = [node.outputs[0].ndim] * len(operands)
    return operands, sizes, [rank - x.ndim for x, rank in zip(operands, ranks, strict=True)]


def _keeps_rows(node: Apply) -> bool:
    """Whether each row of the result comes from that row of the first operand alone."""
    op, first = node.op, -node.inputs[0].ndim
    if isinstance(op, Reduce | LogSumExp | Softmax | LogSoftmax):
        return first not in op.axes
    if isinstance(op, Slice | Flip | Cumulative):
        return op.axis != first
    if isinstance(op, DimShuffle):
        return op.sources(-first)[:1] == (first,)
    return isinstance(op, MatMul) and node.inputs[1].ndim == 2
