"""Summaries of the data, which NumPy computes: groups of equal rows, and sums within them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorlib.graph.basic import Variable
from tensorlib.graph.op import Primitive
from tensorlib.graph.shapes import Shape, StaticShapes
from tensorlib.graph.types import TensorType

POSITIONS, NUMBERS = TensorType("int64", (None,)), TensorType("float64", (None,))


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Primitive):
    """`function` of some data, giving a list of arrays of these `types`. No linker sees one."""

    function: Callable[..., list[np.ndarray]]
    types: tuple[TensorType, ...]

    def __str__(self) -> str:
        return self.function.__name__.strip("_")

    def dtypes(self, *data: Variable) -> list[str]:
        return [kind.dtype for kind in self.types]

    def extents(self, shapes: StaticShapes, *data: Variable) -> list[Shape]:
        return [kind.shape for kind in self.types]

    def evaluate(self, *data: np.ndarray) -> Any:
        return self.function(*data)


class Groups(NamedTuple):
    """Rows in the `order` that puts equal ones together, and where each run of them `starts`."""

    order: Variable
    starts: Variable

    @classmethod
    def of(cls, keys: Sequence[Variable], like: Variable) -> "Groups":
        """The groups of rows that agree in all the `keys`. `like` has the same number of rows."""
        return cls(*Summary(_group_rows, (POSITIONS, POSITIONS))(like, *keys))

    @property
    def firsts(self) -> Variable:
        """The first row of each group."""
        return take(self.order, self.starts)

    def sum(self, x: Variable) -> Variable:
        """The sum in each group of a vector, or of a scalar that every row has."""
        return Summary(_group_sums, (NUMBERS,))(x, *self)


def take(x: Variable, rows: Variable) -> Variable:
    """`x[rows]`."""
    return Summary(_take, (TensorType(x.dtype, rows.type.shape + x.type.shape[1:]),))(x, rows)


def where_true(flags: Variable) -> Variable:
    """The positions at which a vector is true."""
    return Summary(_where_true, (POSITIONS,))(flags)


def square_roots(weights: Variable) -> Variable:
    """The roots of a vector. Computing them raises `FloatingPointError` for a negative weight."""
    return Summary(_square_roots, (TensorType(weights.dtype, weights.type.shape),))(weights)


def unsized(values: np.ndarray) -> Variable:
    """An array as data, so that its last length is no part of the compiled code."""
    return Summary(_copy, (TensorType(values.dtype, (*values.shape[:-1], None)),))(values)


def _copy(x: np.ndarray) -> list[np.ndarray]:
    return [x]


def _take(x: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    return [x[rows]]


def _where_true(flags: np.ndarray) -> list[np.ndarray]:
    return [np.flatnonzero(flags)]


def _square_roots(weights: np.ndarray) -> list[np.ndarray]:
    with np.errstate(invalid="raise"):
        return [np.sqrt(weights)]


def row_codes(count: int, keys: Sequence[np.ndarray]) -> np.ndarray:
    """Integers that are equal exactly where `count` rows agree, bit for bit, in all the `keys`."""
    codes, kinds = np.zeros(count, "int64"), 1
    # One continuous column usually tells all rows apart, which spares sorting whole matrices.
    probes = [key.reshape(count, -1)[:, 0] for key in keys if key.ndim > 1 and key.size]
    for key in [*probes, *(key for key in keys if key.size)]:
        own, own_kinds = _codes_of(key)
        if own_kinds == count and key.dtype.kind == "f":
            return own
        codes, kinds = codes * own_kinds + own, kinds * own_kinds
        if kinds > count:  # Renumbering keeps the next product within 64 bits.
            distinct, codes = np.unique(codes, return_inverse=True)
            kinds = distinct.size
    return codes


def _codes_of(key: np.ndarray) -> tuple[np.ndarray, int]:
    """A number for each row of one key, and a bound on those numbers."""
    if key.ndim == 1 and key.dtype.kind != "f":
        span = int(key.max()) - int(key.min()) + 1
        if span <= key.size:
            return key.astype("int64") - key.min().astype("int64"), span
    rows = np.ascontiguousarray(key).reshape(len(key), -1)
    as_bits = f"i{key.itemsize}" if key.ndim == 1 else f"V{rows[0].nbytes}"
    distinct, codes = np.unique(rows.view(as_bits).ravel(), return_inverse=True)
    return codes, distinct.size


def _group_rows(like: np.ndarray, *keys: np.ndarray) -> list[np.ndarray]:
    """Groups keep the order of their first rows, since sorted indices would slow the scatters."""
    _, firsts, inverse = np.unique(row_codes(len(like), keys), True, True)
    first_of_row = firsts[inverse]
    order = np.argsort(first_of_row, kind="stable")
    return [order, np.flatnonzero(np.diff(first_of_row[order], prepend=-1))]


def _group_sums(x: np.ndarray, order: np.ndarray, starts: np.ndarray) -> list[np.ndarray]:
    """`reduceat` sums pairwise, so a large group loses no more digits than a small one."""
    return [np.add.reduceat(np.broadcast_to(x, order.shape)[order].astype("float64"), starts)]
