"""A sparse matrix as a list of entries, on which all other work is gathers and scatters."""

from typing import Any, NamedTuple

from tensorlib import tensor as pt
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable
from tensorlib.graph.provenance import built_from
from tensorlib.ops.composite import Identity
from tensorlib.ops.compound import Part, parts
from tensorlib.ops.control import verbatim
from tensorlib.ops.indexing import Gather, Scatter
from tensorlib.ops.shape import Length, broadcast, dims, full, iota, length, lengths
from tensorlib.sparse.type import Compress, SparseTensorType
from tensorlib.tensor.arguments import require


def is_sparse(x: Any) -> bool:
    return isinstance(getattr(x, "type", None), SparseTensorType)


def gather(x: Variable, *positions: Variable) -> Variable:
    return Gather()(x, *(at.astype("int64") for at in positions))


def totals(shape: list[Length], values: Variable, *positions: Variable) -> Variable:
    """A tensor of that shape, with the sum of the values that belong at each position."""
    terms = values.astype("int64") if values.dtype == "bool" else values
    indices = [at.astype("int64") for at in positions]
    return Scatter(True)(full(shape, 0, terms.dtype), terms, *indices).astype(values.dtype)


class Entries(NamedTuple):
    """Values with their positions in a matrix of `m` rows and `n` columns."""

    data: Variable
    rows: Variable
    columns: Variable
    m: Any
    n: Any

    @classmethod
    def of(cls, x: Variable) -> "Entries":
        data, rows, columns, _, _ = parts(x)
        return cls(data, rows, columns, *lengths(x))

    @property
    def T(self) -> "Entries":
        return Entries(self.data, self.columns, self.rows, self.n, self.m)

    def picked(self, which: Variable) -> "Entries":
        data, rows, columns = (gather(x, which) for x in self[:3])
        return Entries(data, rows, columns, self.m, self.n)

    def keys(self, format: str = "csr") -> Variable:
        """A number for each position, which rises in the order of `format`."""
        own = self if format == "csr" else self.T
        return own.rows.astype("int64") * own.n + own.columns

    def matrix(self, format: str) -> Variable:
        """The matrix of entries that are distinct, and in the order that `format` needs."""
        rows, columns = self.rows.astype("int32"), self.columns.astype("int32")
        return Compress(format)(self.data, rows, columns, self.m, self.n)

    def sorted(self, format: str) -> Variable:
        """The matrix of distinct entries in any order."""
        return self.picked(pt.argsort(self.keys(format))).matrix(format)

    def summed(self, format: str) -> Variable:
        """The matrix of entries in any order, where those at one position add up."""
        _, first, group = pt.unique(self.keys(format), return_index=True, return_inverse=True)
        data = totals([length(first, 0)], self.data, group)
        return self.picked(first)._replace(data=data).matrix(format)

    def row_starts(self) -> Variable:
        """SciPy's `indptr`, for entries that come row by row."""
        return pt.searchsorted(self.rows, iota(self.m + 1))

    def in_rows(self, wanted: Variable) -> tuple[Variable, "Entries"]:
        """The entries of each `wanted` row in turn, after their places in `wanted`.

        The entries must come row by row.
        """
        starts = self.row_starts()
        first, last = gather(starts, wanted), gather(starts, wanted + 1)
        ends = pt.cumsum(last - first)
        numbers = iota((last - first).sum())
        places = pt.searchsorted(ends, numbers, "right")
        return places, self.picked(numbers + gather(last - ends, places))

    def at(self, rows: Variable, columns: Variable) -> Variable:
        """The elements at these positions, which are within the matrix."""
        keys, wanted = self.keys(), self._replace(rows=rows, columns=columns).keys()
        order = pt.argsort(keys)
        ordered = gather(keys, order)
        found = pt.searchsorted(ordered, wanted)
        # One more entry, at no position, for what is beyond the last.
        is_stored = pt.eq(gather(pt.concatenate([ordered, [-1]]), found), wanted)
        data = pt.concatenate([gather(self.data, order), full([1], 0, self.data.dtype)])
        return pt.switch(is_stored, gather(data, found), False)


def format_of(x: Variable) -> str:
    return x.type.format  # type: ignore[attr-defined]


def with_data(x: Variable, data: Variable) -> Variable:
    """A matrix with the positions of `x`, and other values."""
    own = Entries.of(x)
    data = data if data.broadcastable == (False,) else broadcast(data, dims(own.rows))
    return built_from(own._replace(data=data).matrix(format_of(x)), x)


def fitting(value: Variable, ours: Any, theirs: Any, x: Variable, y: Variable) -> Variable:
    """`value`, behind a check that a length of `x` equals one of `y`."""
    message = f"The lengths {{}} of {verbatim(x)} and {{}} of {verbatim(y)} must be equal."
    return require(value, pt.eq(ours, theirs), ShapeError, message, ours, theirs)


def _positions_from(x: Variable) -> Any:
    """The same for matrices that were given their positions by `with_data`."""
    while isinstance(x.op, Compress | Identity):
        sources = x.args[1:3]
        if isinstance(x.op, Identity):
            x = x.args[0]
        elif [getattr(y.op, "position", None) for y in sources] == [1, 2] and all(
            isinstance(y.op, Part) and y.args[0] is sources[0].args[0] for y in sources
        ):
            x = sources[0].args[0]
        else:
            break
    return x


def same_positions(x: Variable, y: Variable) -> bool:
    """Whether two sparse matrices are known to store the same positions in the same order."""
    return _positions_from(x) is _positions_from(y)


def values_like(y: Variable, x: Variable) -> Variable:
    """The elements of `y` at the positions that `x` stores. A dense `y` broadcasts."""
    if is_sparse(y) and same_positions(x, y):
        return Entries.of(y).data
    own, y = Entries.of(x), y if is_sparse(y) else pt.atleast_2d(y)
    if y.ndim != 2:
        raise ShapeError(f"{y} has shape {y.type.shape}, which does not fit the matrix {x}.")
    axes = [axis for axis in (0, 1) if is_sparse(y) or not y.broadcastable[axis]]
    at = [fitting(own[1 + axis], own[3 + axis], length(y, axis), x, y) for axis in axes]
    if is_sparse(y):
        return Entries.of(y).at(*at)
    return gather(y.dimshuffle(axes), *at) if axes else y.dimshuffle([])
