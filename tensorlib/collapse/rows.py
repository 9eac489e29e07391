"""Row-wise analysis: which data a value reads in each row, and the same value on other rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensorlib.collapse.budget import Budget
from tensorlib.collapse.summaries import take
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Apply, Constant, Variable, on_behalf_of
from tensorlib.graph.subgraph import Graph
from tensorlib.graph.traversal import toposort
from tensorlib.ops import scalar as s
from tensorlib.ops.composite import (
    Identity,
    LengthCheck,
    LogSoftmax,
    LogSumExp,
    Softmax,
    StopGradient,
)
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import Cast, Elemwise
from tensorlib.ops.indexing import Flip, Gather, Slice
from tensorlib.ops.linalg import TriangularSolve
from tensorlib.ops.products import MatMul
from tensorlib.ops.reduce import Combiner, Cumulative, Reduce
from tensorlib.ops.shape import Broadcast, Concat, Dim, DimShuffle, Length, Retype, length, move
from tensorlib.ops.special.formula import Formula

# With fewer rows, a plain sum takes about as long as the rest of a leapfrog step.
FEWEST_ROWS = 500
# A summary has more to read in each row, so it pays only if it keeps at most this share of them.
LARGEST_SHARE = 0.5
# A longer sum is probably `x = x + x` repeated, which doubles at each level.
_MOST_ADDENDS = 2000
# These take ten times as long as an exponential, or more, and so does any `Formula`.
_COSTLY = frozenset({"gammaln", "digamma", "log_ndtr", "erfc", "erfcx", "log1mexp", "logaddexp"})
_COSTLY_ROW = 20  # So a row with one of them counts as this many.


class Rowed(NamedTuple):
    """A value, and the negative `axis` along which it has the rows."""

    value: Variable
    axis: int = -1

    @property
    def rows_first(self) -> Variable:
        return move(self.value, self.value.ndim + self.axis, 1, 0)


class Data:
    """What is known of a graph's data, given the present `values` of its data inputs.

    Every walk over the graph counts its steps in `budget`.
    """

    def __init__(self, values: Mapping[Variable, np.ndarray]) -> None:
        self.values, self.budget = dict(values), Budget()
        self._is_data = dict.fromkeys(values, True)

    def __contains__(self, x: Variable) -> bool:
        """Whether `x` depends on data and constants alone."""
        for node in toposort([x], self._is_data):
            is_data = all(self._is_data.get(y, isinstance(y, Constant)) for y in node.inputs)
            self._is_data.update(dict.fromkeys(node.outputs, is_data))
        return self._is_data.get(x, isinstance(x, Constant))

    def __getitem__(self, x: Variable) -> np.ndarray:
        """The present value of `x`."""
        if x not in self.values:
            wanted, known = x.owner.outputs if x.owner else [x], self.values
            found = Graph(list(known), wanted).evaluate(list(known.values()))
            known.update(zip(wanted, found, strict=True))
        return self.values[x]


class RowWise:
    """How some values are computed, one row at a time, from columns and from what has no rows.

    Attributes:
        columns: The data that they read in each row.
        opaque: The other values that they read in each row, such as a parameter for every row,
            or the one at which the analysis was told to `stop`.
        steps: The values in between, each after its operands, with those that have the rows.
    """

    def __init__(self, data: Data, *roots: Rowed, stop: Rowed | None = None) -> None:
        self.columns, self.opaque = list[Rowed](), list[Rowed]()
        self.steps: dict[Rowed, list[Rowed | None]] = {}
        self._data = data
        seen, stack = set(), [(root, list[Rowed | None]()) for root in roots]
        while stack:
            rowed, operands = stack.pop()
            if operands:
                self.steps[rowed] = operands
            elif rowed not in seen and has_rows(*rowed):
                seen.add(rowed)
                data.budget.step()
                if rowed.value in data:
                    self.columns.append(rowed)
                elif rowed == stop or not (operands := _row_operands(rowed)):
                    self.opaque.append(rowed)
                else:
                    stack += [(rowed, operands), *((x, []) for x in operands[::-1] if x)]

    @property
    def count(self) -> int:
        """The present number of rows, or 0 if only parameters tell it."""
        return next((self._data[x].shape[axis] for x, axis in self.columns), 0)

    @property
    def is_tabular(self) -> bool:
        """Whether data alone tell the rows apart, and there are enough of them to matter."""
        weight = _COSTLY_ROW if any(is_costly(step.value.op) for step in self.steps) else 1
        return not self.opaque and weight * self.count >= FEWEST_ROWS

    def is_short(self, kept: int) -> bool:
        """Whether a summary of `kept` rows is worth its cost."""
        return kept <= LARGEST_SHARE * self.count

    def on_rows(self, rows: Variable) -> dict[Rowed, Variable]:
        """Every value on some of the `rows`, computed from those alone."""

        def pick(leaf: Variable) -> Variable:
            return take(leaf, rows) if leaf in self._data else Gather()(leaf, rows)

        return self.rebuilt(pick, length(rows, 0))

    def rebuilt(self, pick: Callable[[Variable], Variable], count: Length) -> dict[Rowed, Variable]:
        """Every value on `count` other rows. `pick` gives those of a leaf whose rows come first."""
        new = {
            leaf: move(pick(leaf.rows_first), 0, 1, leaf.value.ndim + leaf.axis)
            for leaf in [*self.columns, *self.opaque]
        }
        for rowed, operands in self.steps.items():
            node: Apply = rowed.value.owner  # type: ignore[assignment]
            pairs = zip(node.inputs, operands, strict=True)
            inputs = [x if operand is None else new[operand] for x, operand in pairs]
            with on_behalf_of(node):
                new[rowed] = _on_new_rows(node, rowed.axis, inputs, count)
        return new


def is_costly(op: object) -> bool:
    """Whether an operation is worth sparing the rows that do not need it."""
    return isinstance(op, Formula) or (isinstance(op, s.Elemwise) and op.name in _COSTLY)


def is_elementwise(op: object) -> bool:
    """Whether each element of the result, and of the gradient, needs no other of the operands."""
    return isinstance(op, Elemwise | Cast | Formula | StopGradient) or _changes_nothing(op)


def data_length(x: Variable, axis: int, data: Data) -> Length | None:
    """The length of `x` along a negative `axis`, if its type or the data alone tell it."""
    if x.type.shape[axis] is not None:
        return x.type.shape[axis]
    return next((length(*column) for column in RowWise(data, Rowed(x, axis)).columns), None)


def has_rows(x: Variable, axis: int = -1) -> bool:
    """Whether `x` varies along an axis, rather than being broadcast."""
    return x.ndim >= -axis and x.type.shape[axis] != 1


def _row_operands(rowed: Rowed) -> list[Rowed | None]:
    """The inputs of a value's node that have the rows. It is empty if the node mixes rows."""
    axes = _row_axes(rowed.value, rowed.axis) if rowed.value.owner else []
    if not axes:
        return []
    axes += [None] * (len(rowed.value.args) - len(axes))
    pairs = zip(rowed.value.args, axes, strict=True)
    return [Rowed(x, axis) if axis and has_rows(x, axis) else None for x, axis in pairs]


def _row_axes(out: Variable, axis: int) -> list[int | None]:
    """For the first inputs of a node, the axis that becomes `axis` of its result."""
    op, inputs = out.op, out.args
    if is_elementwise(op):
        return [axis] * len(inputs)
    if isinstance(op, Broadcast | LengthCheck | Check):
        return [axis]
    if isinstance(op, Retype):
        return [axis] if has_rows(inputs[0], axis) else []
    if isinstance(op, DimShuffle):
        return [op.sources(inputs[0].ndim)[axis]]
    if isinstance(op, Reduce | LogSumExp):
        return [[kept for kept in range(-inputs[0].ndim, 0) if kept not in op.axes][axis]]
    if isinstance(op, Softmax | LogSoftmax):
        return [] if axis in op.axes else [axis]
    if isinstance(op, Slice | Flip | Cumulative | Concat):
        return [] if axis == op.axis else [axis] * (len(inputs) if isinstance(op, Concat) else 1)
    if isinstance(op, MatMul):
        return {-1: [None, axis], -2: [axis, None]}.get(axis, [axis, axis])  # type: ignore[arg-type]
    if isinstance(op, TriangularSolve):
        return {-1: [None, axis], -2: []}.get(axis, [axis, axis])  # type: ignore[arg-type]
    if isinstance(op, Gather):
        trailing = inputs[0].ndim - len(inputs) + 1
        return [axis] if -axis <= trailing else [None, *[axis + trailing] * (len(inputs) - 1)]
    return []


def _on_new_rows(node: Apply, axis: int, inputs: list[Variable], count: Length) -> Variable:
    if isinstance(node.op, Broadcast | LengthCheck):
        sizes: list[Length] = [*inputs[1:]]
        sizes[axis] = count
        return Broadcast()(inputs[0], *sizes)
    if isinstance(node.op, Retype):
        shape = list(node.out.type.shape)
        shape[axis] = None
        return Retype(tuple(shape))(inputs[0])
    return node.op.rebuild_node(node, inputs)[0]


def addends(x: Variable, data: Data) -> list[tuple[int, Variable]]:
    """`x` as a sum of signed terms. One that is data, or has no rows, is not taken apart."""
    found: list[tuple[int, Variable]] = []
    pending = [(1, x)]
    while pending:
        data.budget.step()
        sign, term = pending.pop()
        is_sum = term.op in (s.add, s.sub, s.neg) and has_rows(term) and term not in data
        if is_sum and len(found) + len(pending) < _MOST_ADDENDS:
            signs = {s.add: (sign, sign), s.sub: (sign, -sign), s.neg: (-sign,)}[term.op]
            pending += list(zip(signs, term.args, strict=True))[::-1]
        else:
            found.append((sign, term))
    return found


def added(terms: Sequence[tuple[int, Variable]]) -> Variable:
    """The sum of one or more signed terms."""
    (sign, total), *rest = terms
    total = total if sign > 0 else -total
    for sign, term in rest:
        total = total + term if sign > 0 else total - term
    return total


def unwrapped(x: Variable) -> Variable:
    """`x` without the nodes on top that only declare its lengths, or change nothing."""
    while isinstance(x.op, Broadcast | LengthCheck | Retype) or _changes_nothing(x.op):
        if x.args[0].broadcastable != x.broadcastable:
            break
        x = x.args[0]
    return x


def _changes_nothing(op: object) -> bool:
    return type(op) is Identity  # Its subclasses scale, clip or forbid the gradient.


def factors(x: Variable) -> Iterator[tuple[Variable, Variable]]:
    """The ways to read `x` as a value that is multiplied, or divided, by another."""
    if x.op in (s.mul, s.true_div):
        yield x.args[0], x.args[1]
    if x.op == s.mul:
        yield x.args[1], x.args[0]


def row_combiner(node: Apply, data: Data) -> Combiner | None:
    """How the node reduces rows to a scalar, if it is a sum in float64, an `all` or an `any`."""
    if not isinstance(node.op, Reduce) or node.out.ndim or node.out in data:
        return None
    (x,), combiner = node.inputs, node.op.combiner
    is_known = x.dtype == "bool" or (combiner, x.dtype) == ("add", "float64")
    return combiner if is_known and has_rows(x, -x.ndim) else None


def with_checks_of(new: Variable, old: Variable) -> Variable:
    """`new`, checked for any lengths that do not agree in `old`, whose value is not computed."""
    return Check(ShapeError)(new, Dim(-1)(old) >= 0)
