"""Gaussian quadratic forms: a sum of squared residuals that are linear in the data's columns."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorlib.collapse.compression import Compressed, compress
from tensorlib.collapse.rows import (
    Data,
    Rowed,
    RowWise,
    added,
    addends,
    factors,
    has_rows,
    unwrapped,
)
from tensorlib.collapse.summaries import NUMBERS, POSITIONS, Groups, Summary
from tensorlib.graph.basic import Call, Variable, constant
from tensorlib.graph.types import TensorType
from tensorlib.ops import scalar as s
from tensorlib.ops.products import MatMul
from tensorlib.ops.reduce import Reduce, reduce
from tensorlib.ops.shape import DimShuffle, Reshape, broadcast, concat, expand, length, retype
from tensorlib.rewrite.rules import is_scalar

# Predictors nest products and sums a few levels deep. The limit bounds the search.
_PREDICTOR_DEPTH = 6
# Compressing takes a pass over the data for each column whose coefficient varies by group.
_MOST_LOCAL = 32


class _Term(NamedTuple):
    """`sum(columns * coefficients, -1)`: data with a row for each row, and their coefficients.

    `None` stands for a single 1 in either place.
    """

    columns: Variable | None
    coefficients: Variable | None

    @property
    def width(self) -> int:
        return 1 if self.coefficients is None else self.coefficients.type.shape[-1]  # type: ignore[return-value]

    @property
    def is_local(self) -> bool:
        """Whether the coefficients vary by row."""
        return self.coefficients is not None and has_rows(self.coefficients, -2)


def squared(x: Variable) -> Variable | None:
    """What `x` is the square of, if it is one."""
    match x:
        case Call(s.pow, (root, power)) if is_scalar(power, 2):
            return root
        case Call(s.mul, (root, other)) if root is other:
            return root
    return None


def sum_of_squares(x: Variable, data: Data) -> tuple[Variable, int] | None:
    """The sum of the squares of the vector `x`, and how many rows that keeps, if it pays."""
    whole = RowWise(data, Rowed(x))
    if not whole.is_tabular:
        return None
    residual, weight, scale = _without_factors(x, data)
    terms = _gathered(list(_terms(residual, data, _PREDICTOR_DEPTH)))
    offset = sum((t.columns[:, 0] for t in terms if t.coefficients is None), constant(0.0))  # type: ignore[index]
    terms = [term for term in terms if term.coefficients is not None]
    if has_rows(scale):  # Rows with different scales cannot share the triangle.
        terms.append(_Term(expand(offset, [-1]) if offset.ndim else None, constant(np.ones(1))))
        local, common, offset = terms if offset.ndim else terms[:-1], [], constant(0.0)
    else:
        local, common = ([t for t in terms if t.is_local == flag] for flag in (True, False))

    by_row = RowWise(data, Rowed(scale), *(Rowed(t.coefficients, -2) for t in local))  # type: ignore[arg-type]
    like = whole.columns[0].rows_first
    groups = Groups.of([column.rows_first for column in by_row.columns], like)
    n_local, n_common = (sum(term.width for term in part) for part in (local, common))
    most = len(data[groups.starts]) * n_local + n_common
    if n_local > _MOST_LOCAL or not whole.is_short(most):
        return None

    types = Compressed(
        POSITIONS,
        TensorType("float64", (None, n_local)),
        TensorType("float64", (None, n_common)),
        NUMBERS,
        NUMBERS,
        TensorType("float64", (n_common + 1, n_common + 1)),
        TensorType("float64", (n_common,)),
    )
    matrices = (_side_by_side(part, like) for part in (local, common))
    table = Compressed(*Summary(compress, tuple(types))(*groups, weight, offset, *matrices))
    try:
        kept = len(data[table.rows]) + n_common
    except OverflowError:
        return None
    return _compressed_sum(table, local, common, scale, by_row), kept


def _compressed_sum(
    table: Compressed[Variable],
    local: list[_Term],
    common: list[_Term],
    scale: Variable,
    by_row: RowWise,
) -> Variable:
    pooled, within = table.triangle[:, -1], table.offset
    if common:
        moved = concat([Reshape()(t.coefficients, t.width) for t in common], 0) - table.centre
        pooled = pooled + reduce("add", table.triangle[:, :-1] * moved, [-1])
        within = within + reduce("add", table.common * moved, [-1])
    if not local:
        return ((scale * pooled) ** 2).sum()

    values, first = by_row.on_rows(table.rows), 0
    for term in local:
        assert term.coefficients is not None
        coefficients = values.get(Rowed(term.coefficients, -2), term.coefficients)
        if first == 0:
            is_first = np.arange(term.width) == 0
            coefficients = coefficients - s.switch(is_first, expand(table.level, [-1]), 0)
        columns = table.local[:, first : first + term.width]
        within, first = within + reduce("add", columns * coefficients, [-1]), first + term.width
    total = ((values.get(Rowed(scale), scale) * within) ** 2).sum()
    return total if has_rows(scale) else total + ((scale * pooled) ** 2).sum()


def _without_factors(x: Variable, data: Data) -> tuple[Variable, Variable, Variable]:
    """`x` as a residual times two factors: one made of data, and one of parameters."""
    weight = scale = constant(1.0)
    while True:
        x = unwrapped(x)
        for inner, factor in factors(x):
            if _has_offset(inner, data):
                weight, scale = (
                    (x.op(weight, factor), scale)
                    if factor in data
                    else (weight, x.op(scale, factor))
                )
                x = inner
                break
        else:
            return x, weight, scale


def _has_offset(x: Variable, data: Data) -> bool:
    """Whether `x` is a sum with a column of data in it, perhaps times some factors."""
    while (x := unwrapped(x)).op in (s.mul, s.true_div) and x not in data:
        x = x.args[0] if has_rows(x.args[0]) else x.args[1]
    return any(term in data and has_rows(term) for _, term in addends(x, data))


def _terms(x: Variable, data: Data, depth: int) -> Iterator[_Term]:
    """The vector `x` as a sum of terms."""
    for sign, addend in addends(unwrapped(x), data):
        for columns, coefficients in _terms_of_addend(unwrapped(addend), data, depth):
            if sign > 0:
                yield _Term(columns, coefficients)
            elif coefficients is None:
                yield _Term(-columns, None)  # type: ignore[operator]
            else:
                yield _Term(columns, -coefficients)


def _terms_of_addend(x: Variable, data: Data, depth: int) -> list[_Term]:
    if x in data and has_rows(x):
        return [_Term(expand(x, [-1]), None)]
    if term := _as_design_product(x, data):
        return [term]
    if depth and has_rows(x):
        if x.op in (s.add, s.sub, s.neg):
            return list(_terms(x, data, depth - 1))
        # A column is best taken as the factor, and failing that a value without rows.
        ways = sorted(factors(x), key=lambda way: (way[1] not in data, has_rows(way[1])))
        for inner, factor in ways[:1]:
            terms = list(_terms(inner, data, depth - 1))
            if factor in data and has_rows(factor):
                return [_Term(_scaled(c, x.op, factor), k) for c, k in terms]
            if any(term.columns is not None for term in terms):
                return [_Term(c, _scaled(k, x.op, factor)) for c, k in terms]
    return [_Term(None, expand(x, [-1]))]


def _scaled(x: Variable | None, op: s.Elemwise, factor: Variable) -> Variable:
    return op(constant(1.0) if x is None else x, expand(factor, [-1]))


def _as_design_product(x: Variable, data: Data) -> _Term | None:
    """`x` as one term, if it is `design @ b` or `sum(design * b, -1)`."""
    match x:
        case Call(DimShuffle(), (Call(MatMul(), (design, b)) as product,)):
            pairs = [(design, b.mT)] if product.broadcastable == (False, True) else []
        case Call(Reduce(combiner="add", axes=(-1,)), (Call(s.mul, (a, b)),)):
            pairs = [(a, b), (b, a)]
        case _:
            return None
    for design, b in pairs:
        is_matrix = design in data and design.broadcastable == (False, False)
        if is_matrix and b.ndim and (b.type.shape[-1] or 0) > 1:
            return _Term(retype(design, (design.type.shape[0], b.type.shape[-1])), b)
    return None


def _gathered(terms: list[_Term]) -> list[_Term]:
    """The terms, with all that have no column as one, which comes first."""
    levels = [(1, term.coefficients) for term in terms if term.columns is None]
    others = [term for term in terms if term.columns is not None]
    return [_Term(None, added(levels)), *others] if levels else others  # type: ignore[arg-type]


def _side_by_side(terms: list[_Term], like: Variable) -> Variable:
    """The columns of all the terms, as one matrix with the rows of `like`."""
    count, one = length(like, 0), constant(1.0)
    blocks = [broadcast(one if t.columns is None else t.columns, [count, t.width]) for t in terms]
    return concat(blocks, 1) if blocks else broadcast(one, [count, 0])
