"""Selected rows: `f(columns)[rows]` as `f(columns[rows])`, which the other rewrites can read.

Masks and missing values select rows so, and `p[arange(n), category]` takes one entry from each.
"""

from collections.abc import Sequence

import numpy as np

from tensorlib.collapse.rows import Data, Rowed, RowWise, data_length
from tensorlib.graph.basic import Apply, Variable, as_variable
from tensorlib.graph.replace import stand_in, transform
from tensorlib.ops import scalar as s
from tensorlib.ops.indexing import Gather
from tensorlib.ops.reduce import reduce
from tensorlib.ops.shape import Dim, drop, expand


def with_rows_selected_first(x: Variable, data: Data, share: float) -> Variable:
    """`x`, with the data indexed wherever it indexes at most this `share` of a value's rows."""
    replaced = {}
    for value, _ in RowWise(data, Rowed(x, -x.ndim)).steps:
        if isinstance(value.op, Gather) and (new := _selected(value, data, share)) is not None:
            replaced[value] = stand_in(new, value)
    return transform([x], replaced)[0] if replaced else x


def _selected(x: Variable, data: Data, share: float) -> Variable | None:
    source, *indices = x.args
    whole = Rowed(source, -source.ndim)
    if source in data or not (by_row := RowWise(data, whole)).is_tabular:
        return None
    depth = max(index.ndim for index in indices)
    units = [axis for axis in range(depth) if x.broadcastable[axis]]
    if len(units) != depth - 1 or None in source.type.shape[1 : len(indices)]:
        return None
    rows, *choices = (
        drop(expand(index, range(depth - index.ndim)), units)
        for index in _with_lengths_of_data(indices, data)
    )
    if not all(index in data for index in (rows, *choices)) or rows.broadcastable[0]:
        return None
    if len(data[rows]) > share * by_row.count:
        return None
    result = by_row.on_rows(rows)[whole]
    for choice in choices:
        result = _chosen(result, choice)
    return expand(result, units)


def _chosen(x: Variable, choice: Variable) -> Variable:
    """`x[arange(n), choice]`, as a sum in which each row needs no other."""
    options = np.arange(x.type.shape[1] or 0)
    is_chosen = s.eq(expand(Gather()(options, choice), [1]), options)
    zero = np.zeros((), x.dtype)
    terms = s.switch(expand(is_chosen, range(2, x.ndim)), x, zero)
    return reduce("or_" if x.dtype == "bool" else "add", terms, [1])


def _with_lengths_of_data(values: Sequence[Variable], data: Data) -> list[Variable]:
    """The `values`, measuring the data where they measured what parameters make of them."""

    def measure(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        found = data_length(inputs[0], node.op.axis, data) if isinstance(node.op, Dim) else None
        return None if found is None else [as_variable(found)]

    return transform(values, {}, measure)
