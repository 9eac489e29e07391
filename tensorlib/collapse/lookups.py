"""Cheaper indexing, for rows that do not merge: joint lookup tables, and rows in blocks.

A gather and the scatter of its gradient cost as much as ten products. Both rewrites read the
indices' values, so they apply only to indices that are constants.
"""

import numpy as np

from tensorlib.collapse.rows import (
    Data,
    Rowed,
    RowWise,
    added,
    addends,
    row_combiner,
    with_checks_of,
)
from tensorlib.collapse.summaries import row_codes, take, unsized
from tensorlib.graph.basic import Apply, Variable
from tensorlib.graph.replace import transform, vectorize_graph
from tensorlib.graph.traversal import is_constant, toposort
from tensorlib.graph.types import TensorType
from tensorlib.ops import scalar as s
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import FUNCTIONS
from tensorlib.ops.indexing import Gather
from tensorlib.ops.reduce import Combiner, reduce
from tensorlib.ops.shape import Dim, broadcast, length, lengths, retype
from tensorlib.rewrite.rounding import exact_nodes

# With fewer rows the gain is a few microseconds, and not worth the longer compilation.
FEWEST_ROWS = 5000
# A joint table is filled by the gathers that it replaces, so it must be far shorter than the rows.
ROWS_PER_ENTRY = 8
# Each pair of group effects costs a pass over the rows, to see whether they can share a table.
_MOST_EFFECTS = 32
# Longer blocks save few more gathers, and leave more rows over. Eight measured slower than four.
_BLOCK = 4
# With a larger share of rows left over, the gain is not worth compiling a second loop.
MOST_PADDING = 0.25


def with_cheaper_indexing(logp: Variable, data: Data) -> Variable:
    """`logp` with joint tables and blocks wherever many rows are left."""
    nodes = toposort([logp], skip=lambda node: isinstance(node.op, Dim))
    exact, tables = exact_nodes([logp]), {}
    results = (x for node in nodes if node.op not in (s.add, s.sub) for x in node.inputs)
    with data.budget.search(logp):
        for x in dict.fromkeys(results):
            is_sum = x.op in (s.add, s.sub) and x.ndim == 1 and x.dtype == "float64"
            if is_sum and x.owner not in exact and (joined := _joined(x, data)) is not None:
                tables[x] = joined

    def in_blocks(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        combiner = row_combiner(node, data)
        total = _reduced_in_blocks(combiner, inputs[0], data) if combiner else None
        return None if total is None else [with_checks_of(total, inputs[0])]

    return transform(transform([logp], tables), {}, in_blocks)[0]


def _has_many_rows(by_row: RowWise) -> bool:
    return by_row.is_tabular and by_row.count >= FEWEST_ROWS


def _joined(x: Variable, data: Data) -> Variable | None:
    """The sum `x`, with group effects that few combinations occur of added up before indexing.

    In `a[school] + b[district]`, for one, the district follows from the school.
    """
    terms, clusters = addends(x, data), list[list[tuple[int, Variable]]]()
    kinds = {term: _kinds([term], data) for _, term in terms if term not in data}
    indexed = [pair for pair in terms if kinds.get(pair[1]) is not None]
    if len(indexed) > _MOST_EFFECTS:
        return None
    for pair in sorted(indexed, key=lambda pair: -kinds[pair[1]][0].size):  # type: ignore[index]
        joint = (_kinds([term for _, term in [*cluster, pair]], data) for cluster in clusters)
        if homes := [(found[0].size, at) for at, found in enumerate(joint) if found]:
            clusters[min(homes)[1]].append(pair)  # The one whose table stays shortest.
        else:
            clusters.append([pair])
    result = None
    for cluster in clusters:
        total = added(cluster)
        by_row = RowWise(data, Rowed(total))
        if sum(isinstance(step.value.op, Gather) for step in by_row.steps) > 1:
            firsts, entries = map(unsized, _kinds([total], data))  # type: ignore[arg-type]
            table = by_row.on_rows(firsts)[Rowed(total)]
            for pair in cluster:
                terms.remove(pair)
            terms.append((1, Gather()(table, retype(entries, x.type.shape))))
            result = added(terms)
    return result


def _kinds(terms: list[Variable], data: Data) -> tuple[np.ndarray, np.ndarray] | None:
    """The first row of each kind and each row's kind, if the terms read few kinds of constants."""
    by_row = RowWise(data, *map(Rowed, terms))
    keys = [column.rows_first for column in by_row.columns]
    if not (_has_many_rows(by_row) and all(map(is_constant, keys))):
        return None
    codes = row_codes(by_row.count, [data[key] for key in keys])
    _, firsts, entries = np.unique(codes, return_index=True, return_inverse=True)
    return (firsts, entries) if firsts.size * ROWS_PER_ENTRY <= by_row.count else None


def _reduced_in_blocks(combiner: Combiner, x: Variable, data: Data) -> Variable | None:
    """A reduction of the vector `x`, with its rows in short blocks that share an index.

    This is a segment sum that suits SIMD: a block gathers once, and scatters its total.
    """
    if isinstance(x.op, Check):  # Inside the blocks it would split their loop.
        total = _reduced_in_blocks(combiner, x.args[0], data)
        return None if total is None else x.op(total, *x.args[1:])
    by_row = RowWise(data, Rowed(x))
    if x.ndim != 1 or not _has_many_rows(by_row):
        return None
    indices = [
        index.value
        for step, (_, *operands) in by_row.steps.items()
        for index in (operands if isinstance(step.value.op, Gather) else ())
        if index in by_row.columns and index.value.ndim == 1 and is_constant(index.value)
    ]
    # Runs of one index are the slowest to scatter, since each addition waits for the last.
    for index in sorted(dict.fromkeys(indices), key=lambda y: np.count_nonzero(np.diff(data[y]))):
        blocks, left_over = _blocks(data[index])
        if left_over.size <= MOST_PADDING * by_row.count:
            total = reduce(combiner, _blocked(x, by_row, index, unsized(blocks)))
            if not left_over.size:
                return total
            rest = by_row.on_rows(unsized(left_over))[Rowed(x)]
            return FUNCTIONS[combiner](total, reduce(combiner, rest))
    return None


def _blocks(index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A matrix with rows of one `index` in each column, and the rows that fill no column."""
    order = np.argsort(index, kind="stable")
    _, starts, sizes = np.unique(index[order], return_index=True, return_counts=True)
    within = np.arange(index.size) - np.repeat(starts, sizes)
    is_left_over = within >= np.repeat(sizes - sizes % _BLOCK, sizes)
    # Every group has its turn before any has another, so that neighbours differ.
    by_turn = np.argsort(np.where(is_left_over, within % _BLOCK, within), kind="stable")
    firsts = by_turn[(~is_left_over & (within % _BLOCK == 0))[by_turn]]
    return order[firsts + np.arange(_BLOCK)[:, None]], order[by_turn[is_left_over[by_turn]]]


def _blocked(x: Variable, by_row: RowWise, index: Variable, rows: Variable) -> Variable:
    batched = {}

    def pick(column: Variable) -> Variable:
        if column is index:
            return take(column, rows[0])
        stand_in = TensorType(column.dtype, (None, *column.type.shape[1:]))()
        batched[stand_in] = take(column, rows)
        return stand_in

    one_row_of_each = by_row.rebuilt(pick, length(rows, 1))[Rowed(x)]
    # If the index is the only column, a block's rows are all alike.
    return broadcast(vectorize_graph(one_row_of_each, batched), lengths(rows))
