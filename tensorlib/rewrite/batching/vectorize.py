"""Writing one formula for each family of like regions."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Apply, Constant, Variable, constant, on_behalf_of
from tensorlib.graph.op import insert_axes
from tensorlib.graph.replace import stand_in, transform
from tensorlib.graph.subgraph import merge_key
from tensorlib.ops.control import Check
from tensorlib.ops.indexing import Gather, Slice, window
from tensorlib.ops.random import RandomOp
from tensorlib.ops.reduce import Cumulative
from tensorlib.ops.shape import (
    Dim,
    Retype,
    concat,
    drop,
    expand,
    iota,
    retype,
)
from tensorlib.rewrite.batching.families import Families
from tensorlib.rewrite.batching.packing import Packing
from tensorlib.rewrite.batching.ragged import Batch, Rows, Unbatchable, overall

# The variable that each member of a family has in one place.
Column = tuple[Variable, ...]

# Ragged code gathers each member's values for every row, which can make a gradient half as slow
# again. Members of more rows than this stay apart, if they are few enough to compile in seconds.
_MANY_ROWS, _FEW_MEMBERS = 1000, 50


class Home(NamedTuple):
    """A `batch` that holds the values of `members`."""

    members: Column
    batch: Batch


class Vectorizer:
    """Batches the families that it can. `data` has the present values of the inputs that are data.

    Attributes:
        homes: For each output of a head that is batched, where its value is.
        packing: The new inputs.
    """

    def __init__(
        self, families: Families, data: Mapping[Variable, np.ndarray], varying: Collection[Variable]
    ) -> None:
        self.homes: dict[Variable, Home] = {}
        self.packing = Packing(varying)
        self.heads, self.data = families.heads, data
        self._rebuilt: dict[Variable, Variable] = {}
        for heads in families.groups:
            # Ragged code serves data of any lengths, but fewer ops have rules for it.
            for stacks_data in False, True:
                try:
                    self._add(heads, _Family(self, len(heads), stacks_data))
                    break
                except (Unbatchable, ShapeError):
                    continue

    def _add(self, heads: list[Apply], family: "_Family") -> None:
        results = family.outputs(tuple(heads))
        for index, batch in enumerate(results):
            members = tuple(head.outputs[index] for head in heads)
            self.homes.update(dict.fromkeys(members, Home(members, batch)))
            if family.generators:  # Other work may be repeated, but a draw would come out anew.
                self._rebuilt.update((x, _member(batch, x, at)) for at, x in enumerate(members))
        self._rebuilt |= family.generators

    def rebuilt(self, x: Variable) -> Variable:
        """A variable of the given graph, in terms of the draws that have been batched."""
        if self._rebuilt and x.owner:
            return transform([x], self._rebuilt, _same_node)[0]
        return x

    def total(self, column: Column) -> Variable:
        """The sum of some scalars that are outputs of heads."""
        if len(column) == 1:
            return self.rebuilt(column[0])
        home = self.homes[column[0]]
        if home.batch.is_common:
            return home.batch.value * len(column)
        is_whole = len(column) == len(home.members) and set(column) == set(home.members)
        return overall("add", home.batch if is_whole else self.collect(column))

    def collect(self, column: Column) -> Batch:
        """The batch of some heads' outputs. Those from several homes need one static shape."""
        home = self.homes.get(column[0])
        if home and home.members == column:
            return home.batch
        kind = column[0].type
        if None in kind.shape or any(x.type != kind for x in column):
            raise Unbatchable
        pieces: list[Variable] = []
        places: dict[Variable, int] = {}
        size = 0
        for x in column:
            if x not in places:
                home = self.homes.get(x)
                if not (home and home.batch.is_stack):
                    home = Home((x,), Batch(expand(self.rebuilt(x), [0]), x.ndim))
                pieces.append(retype(home.batch.value, (len(home.members), *kind.shape)))
                places.update((y, at) for at, y in enumerate(home.members, size))
                size += len(home.members)
        order, first = [places[x] for x in column], places[column[0]]
        if order == list(range(first, first + len(order))):
            return Batch(window(concat(pieces, 0), 0, first, len(order)), kind.ndim)
        return Batch(Gather()(concat(pieces, 0), constant(np.array(order, "int64"))), kind.ndim)


class _Family:
    """Vectorises one region for `count` members. With `stacks_data`, their data have one shape.

    Attributes:
        generators: The state after each of the members' draws. The first member's draws for all.
    """

    def __init__(self, vectorizer: Vectorizer, count: int, stacks_data: bool) -> None:
        self._vectorizer, self._count, self._stacks_data = vectorizer, count, stacks_data
        self._packing, self._rows = vectorizer.packing, Rows(vectorizer.packing, count)
        self._done: dict[tuple[Apply, ...], list[Batch]] = {}
        self._leaves: dict[Column, Batch] = {}
        self.generators: dict[Variable, Variable] = {}

    def outputs(self, heads: tuple[Apply, ...]) -> list[Batch]:
        """The outputs of the members' heads. The walk is iterative, as a region may be deep."""
        pending = [heads]
        while pending:
            nodes = pending[-1]
            columns = [*zip(*(node.inputs for node in nodes), strict=True)]
            if isinstance(nodes[0].op, Check):  # The values for its message are not needed.
                del columns[2:]
            inner = filter(None, map(self._inner_nodes, columns))
            if missing := [each for each in inner if each not in self._done]:
                pending += missing
            elif pending.pop() not in self._done:
                with on_behalf_of(nodes[0]):
                    self._done[nodes] = self._batched(nodes, columns)
        return self._done[heads]

    def _inner_nodes(self, column: Column) -> Any:
        """The nodes that compute a column, if they are inside the members' regions."""
        first = column[0].owner
        return first and first not in self._vectorizer.heads and tuple(x.owner for x in column)

    def _operand(self, column: Column) -> Batch:
        if nodes := self._inner_nodes(column):
            return self._done[nodes][column[0].index or 0]
        if column not in self._leaves:
            self._leaves[column] = self._outside(column)
        return self._leaves[column]

    def _outside(self, column: Column) -> Batch:
        """The batch of constants, inputs or heads."""
        first, data = column[0], self._vectorizer.data
        if len({merge_key(x) if isinstance(x, Constant) else x for x in column}) == 1:
            return Batch(self._vectorizer.rebuilt(first), first.ndim)
        if first.owner:
            return self._vectorizer.collect(column)
        shapes = {data[x].shape if x in data else x.type.shape for x in column}
        is_static = not any(None in x.type.shape for x in column)
        if len(shapes) == 1 and is_static:
            return Batch(self._packing.stacked(column), first.ndim)
        if self._count < _FEW_MEMBERS and all((shape[0] or 0) > _MANY_ROWS for shape in shapes):
            raise Unbatchable
        if len(shapes) == 1 and self._stacks_data and first in data:
            return Batch(self._packing.stacked(column), first.ndim)
        if first in self._packing.varying or len({shape[1:] for shape in shapes}) > 1:
            raise Unbatchable
        if first.type.shape[0] == 1:
            raise Unbatchable
        rows, lengths = self._packing.joined(column)
        return Batch(rows, first.ndim, lengths)

    def _batched(self, nodes: tuple[Apply, ...], columns: list[Column]) -> list[Batch]:
        node, op = nodes[0], nodes[0].op
        if isinstance(op, RandomOp):
            columns = [columns[0][:1], *columns[1:]]
        operands = [*map(self._operand, columns)]
        if isinstance(op, Check):
            return [self._checked(op, *operands)]
        if isinstance(op, Retype):
            return [self._retyped(nodes, *operands)]
        if isinstance(op, Slice) and operands[0].is_common and op.axis == -operands[0].ndim:
            x, start, count = operands
            if start.is_stack and count.is_common:
                index = expand(start.value, [1]) + op.step * iota(count.value)
                return [Batch(Gather()(x.value, index), x.ndim)]
        if self._is_ragged(node, operands):
            operands = self._rows.settled(node, operands)
        if self._is_ragged(node, operands):
            results = self._rows.apply(node, operands)
        else:
            pairs = zip(self._on_stacks(node, operands), node.outputs, strict=True)
            results = [Batch(new, old.ndim) for new, old in pairs]
        if isinstance(op, RandomOp):
            if any(each.outputs[0] in self.generators for each in nodes):
                raise Unbatchable  # One member uses a draw twice, where another has two.
            self.generators |= {each.outputs[0]: each.inputs[0] for each in nodes}
            self.generators[node.outputs[0]] = results[0].value
        return results

    def _is_ragged(self, node: Apply, operands: list[Batch]) -> bool:
        sizes = [] if node.op.n_operands is None else operands[node.op.n_operands :]
        return any(x.lengths is not None for x in operands) or any(x.is_stack for x in sizes)

    def _on_stacks(self, node: Apply, operands: list[Batch]) -> Sequence[Variable]:
        op, values = node.op, [x.value for x in operands]
        if isinstance(op, RandomOp):
            generator, parameters, sizes = op.split(values)
            rank = 1 + op.batch_rank(sizes)
            aligned = [
                insert_axes(x, 1, rank + core - x.ndim) if operand.is_stack else x
                for x, core, operand in zip(parameters, op.cores, operands[1:], strict=False)
            ]
            return op.make_node(generator, *aligned, self._count, *sizes).outputs
        if isinstance(op, Dim) or all(x.is_common for x in operands):
            return op.rebuild_node(node, values)
        if (outputs := op.batch_node(node, values, 1)) is None:
            raise Unbatchable
        return outputs

    def _checked(self, op: Check, x: Batch, ok: Batch) -> Batch:
        """One check for all the members. If it fails, the graph as written tells for which."""
        return Batch(Check(op.error)(x.value, overall("and_", ok)), x.ndim, x.lengths)

    def _retyped(self, nodes: tuple[Apply, ...], x: Batch) -> Batch:
        """`x` with the lengths that the members declare."""
        shapes = [node.out.type.shape for node in nodes]
        shape, lead = shapes[0], [self._count] if x.is_stack else []
        if len(set(shapes)) == 1 and (x.lengths is None or shape[0] is None):
            return Batch(retype(x.value, (*lead, *shape)), x.ndim, x.lengths)
        if len(set(shapes)) == 1:
            stack = self._rows.as_stack(x, shape[0]).value
            return Batch(retype(stack, (self._count, *shape)), x.ndim)
        if x.lengths is None or any(each[0] is None for each in shapes):
            raise Unbatchable
        declared = self._packing.stacked([constant(each[0], dtype="int64") for each in shapes])
        self._packing.require_same(x.lengths, declared)
        return Batch(retype(x.value, (x.value.type.shape[0], *shape[1:])), x.ndim, x.lengths)


def _same_node(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Have `transform` note the nodes that stay as they are, so that it visits each only once."""
    return node.outputs if inputs == node.inputs else None


def _member(batch: Batch, like: Variable, at: int) -> Variable:
    """One member's part of a batch."""
    value = batch.value
    if batch.lengths is not None:
        count, end = (
            Gather()(x, at) for x in (batch.lengths, Cumulative("add", -1)(batch.lengths))
        )
        value = window(value, 0, end - count, count)
    elif batch.is_stack:
        value = drop(window(value, 0, at, 1), [0])
    return stand_in(value, like)
