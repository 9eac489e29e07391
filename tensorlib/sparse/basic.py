"""Building sparse matrices, converting them, and taking them apart."""

import itertools
from collections.abc import Sequence
from typing import Any

from tensorlib import dtypes
from tensorlib import tensor as pt
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops.control import Check
from tensorlib.ops.shape import iota, length, lengths
from tensorlib.sparse.entries import (
    Entries,
    fitting,
    format_of,
    gather,
    is_sparse,
    totals,
    with_data,
)
from tensorlib.sparse.type import MAX_LENGTH
from tensorlib.sparse.variable import *  # noqa: F403
from tensorlib.sparse.variable import as_sparse_variable
from tensorlib.tensor.arguments import check_option, require
from tensorlib.tensor.indexing import as_indices
from tensorlib.tensor.shape import as_lengths

__all__ = [
    "CSC", "CSM", "CSR", "cast", "clean", "col_scale", "construct_sparse_from_list",
    "csc_from_dense", "csm_data", "csm_indices", "csm_indptr", "csm_properties", "csm_shape",
    "csr_from_dense", "dense_from_sparse", "diag", "ensure_sorted_indices", "get_item_2d",
    "get_item_2lists", "get_item_list", "get_item_scalar", "hstack", "remove0", "row_scale",
    "sp_ones_like", "sp_zeros_like", "square_diagonal", "transpose", "vstack",
]  # fmt: skip


def entries_of(x: Any) -> Entries:
    return Entries.of(as_sparse_variable(x))


def as_format(x: Any, format: str) -> Variable:
    """A matrix, sparse or dense, in the "csr" or "csc" format."""
    check_option("A sparse matrix", "format", format, ["csr", "csc"])
    if is_sparse(x := as_variable(x)):
        return x if format_of(x) == format else Entries.of(x).sorted(format)
    if x.ndim > 2:
        raise ShapeError(f"A sparse matrix has two axes, but {x} has shape {x.type.shape}.")
    x = pt.atleast_2d(x)
    rows, columns = pt.nonzero(x) if format == "csr" else pt.nonzero(x.T)[::-1]
    return Entries(gather(x, rows, columns), rows, columns, *lengths(x)).matrix(format)


def csr_from_dense(x: Any) -> Variable:
    """The elements of a matrix that are not zero, row by row. Only those have a gradient."""
    return as_format(x, "csr")


def csc_from_dense(x: Any) -> Variable:
    """The elements of a matrix that are not zero, column by column. Only those have a gradient."""
    return as_format(x, "csc")


def dense_from_sparse(x: Any) -> Variable:
    """A sparse matrix as a tensor."""
    data, rows, columns, m, n = entries_of(x)
    return totals([m, n], data, rows, columns)


class CSM:
    """`CSM(format)(data, indices, indptr, shape)` is the matrix with these arrays of SciPy's.

    The arrays are checked, and entries at one position are summed.
    """

    def __init__(self, format: str) -> None:
        check_option("A sparse matrix", "format", format, ["csr", "csc"])
        self.format = format

    def __call__(self, data: Any, indices: Any, indptr: Any, shape: Any) -> Variable:
        data, indices, indptr = as_variable(data), as_indices(indices), as_indices(indptr)
        if {data.ndim, indices.ndim, indptr.ndim} != {1}:
            raise ShapeError(f"{data}, {indices} and {indptr} must all be vectors.")
        sizes = as_lengths(pt.specify_shape(shape, [2]) if isinstance(shape, Variable) else shape)
        m, n = sizes if self.format == "csr" else sizes[::-1]
        count = length(indices, 0)
        is_valid = pt.eq(length(indptr, 0), m + 1) & (pt.maximum(m, n) <= MAX_LENGTH)
        message = "An indptr has length {}, but needs {}; and the lengths must be below 2**31."
        indptr = require(indptr, is_valid, ValueError, message, length(indptr, 0), m + 1)
        is_valid = pt.eq(indptr[0], 0) & pt.eq(indptr[-1], count) & pt.all(pt.diff(indptr) >= 0)
        message = "An indptr must rise from 0 to the number of indices, {}, unlike {}."
        indptr = Check(ValueError, message)(indptr, is_valid, count, indptr)
        message = "A sparse matrix has the index {} along an axis of length {}."
        indices = Check(ValueError, message)(indices, (indices >= 0) & (indices < n), indices, n)
        indices = fitting(indices, length(data, 0), count, data, indices)
        given = Entries(data, pt.searchsorted(indptr, iota(count), "right") - 1, indices, m, n)

        # The entries keep their order, so that `csm_data` gives `data` back.
        _, first, group = pt.unique(given.keys(), return_index=True, return_inverse=True)
        merged = given._replace(data=totals([count], data, gather(first, group)))
        kept = merged.picked(pt.sort(first))
        return (kept if self.format == "csr" else kept.T).matrix(self.format)


CSR, CSC = CSM("csr"), CSM("csc")


def csm_properties(csm: Any) -> list[Variable]:
    """SciPy's `data`, `indices`, `indptr` and `shape` of a sparse matrix."""
    x = as_sparse_variable(csm)
    own = Entries.of(x) if format_of(x) == "csr" else Entries.of(x).T
    return [own.data, own.columns, own.row_starts().astype("int32"), x.shape.astype("int32")]


def csm_data(csm: Any) -> Variable:
    """The stored values."""
    return csm_properties(csm)[0]


def csm_indices(csm: Any) -> Variable:
    """The column of each stored value for "csr", and its row for "csc"."""
    return csm_properties(csm)[1]


def csm_indptr(csm: Any) -> Variable:
    """Where the values of each row start for "csr", and those of each column for "csc"."""
    return csm_properties(csm)[2]


def csm_shape(csm: Any) -> Variable:
    """The two lengths."""
    return csm_properties(csm)[3]


def cast(variable: Any, dtype: Any) -> Variable:
    """A sparse matrix with its values converted to `dtype`."""
    return as_sparse_variable(variable).astype(dtype)


def transpose(x: Any) -> Variable:
    """The transpose, which has the other format and takes no work."""
    x = as_sparse_variable(x)
    return Entries.of(x).T.matrix("csc" if format_of(x) == "csr" else "csr")


def sp_ones_like(x: Any) -> Variable:
    """Ones at the positions that `x` stores."""
    x = as_sparse_variable(x)
    return with_data(x, pt.constant(1, dtype=x.dtype))


def sp_zeros_like(x: Any) -> Variable:
    """A matrix like `x` that stores nothing."""
    x = as_sparse_variable(x)
    return Entries.of(x).picked(iota(0)).matrix(format_of(x))


def remove0(x: Any) -> Variable:
    """`x` without the zeros that it stores."""
    x = as_sparse_variable(x)
    own = Entries.of(x)
    return own.picked(pt.flatnonzero(own.data)).matrix(format_of(x))


def ensure_sorted_indices(x: Any) -> Variable:
    """`x` with the entries of each row, or of each column for "csc", in order."""
    x = as_sparse_variable(x)
    return Entries.of(x).sorted(format_of(x))


def clean(x: Any) -> Variable:
    """`remove0` and `ensure_sorted_indices`."""
    return ensure_sorted_indices(remove0(x))


def row_scale(x: Any, s: Any) -> Variable:
    """`x` with each row multiplied by an element of the vector `s`."""
    return as_sparse_variable(x) * as_variable(s)[:, None]


def col_scale(x: Any, s: Any) -> Variable:
    """`x` with each column multiplied by an element of the vector `s`."""
    return as_sparse_variable(x) * as_variable(s)[None, :]


def diag(x: Any) -> Variable:
    """The main diagonal, as a dense vector."""
    own = entries_of(x)
    kept = own.picked(pt.flatnonzero(pt.eq(own.rows, own.columns)))
    return totals([pt.minimum(own.m, own.n)], kept.data, kept.rows)


def square_diagonal(diag: Any) -> Variable:
    """The "csc" matrix with a vector on its diagonal."""
    data = pt.specify_shape(diag, [None])
    count = length(data, 0)
    return Entries(data, iota(count), iota(count), count, count).matrix("csc")


def construct_sparse_from_list(x: Any, values: Any, ilist: Any) -> Variable:
    """A "csc" matrix shaped like the dense `x`, to whose rows `ilist` those of `values` add."""
    (m, n), values = lengths(as_variable(x)), as_variable(values)
    at = gather(iota(m), as_indices(ilist))
    rows, columns, data = pt.broadcast_arrays(at[:, None], iota(n), values)
    return Entries(data.ravel(), rows.ravel(), columns.ravel(), m, n).summed("csc")


def _select_rows(x: Variable, key: Any) -> Variable:
    if isinstance(key, slice) and all(part is None for part in (key.start, key.stop, key.step)):
        return x
    wanted = pt.atleast_1d(iota(length(x, 0))[key])
    if wanted.ndim != 1:
        raise IndexError(f"Index the sparse {x} with slices, integers or vectors, not {key}.")
    places, found = Entries.of(as_format(x, "csr")).in_rows(wanted)
    return found._replace(rows=places, m=length(wanted, 0)).matrix("csr")


def get_item_2d(x: Any, index: Any) -> Variable:
    """`x[index]`: dense elements if both axes get integers, and otherwise a sparse matrix."""
    x, keys = as_sparse_variable(x), index if isinstance(index, tuple) else (index,)
    if keys and keys[0] is ...:
        keys = (slice(None),) * (3 - len(keys)) + keys[1:]
    elif keys and keys[-1] is ...:
        keys = keys[:-1]
    if len(keys) > 2 or any(key is None or key is ... for key in keys):
        raise IndexError(f"Index the sparse {x} with one key for each axis, not {index}.")
    first, second = (*keys, slice(None), slice(None))[:2]
    if isinstance(first, slice) or isinstance(second, slice):
        return as_format(_select_rows(_select_rows(x, first).T, second).T, format_of(x))
    own = Entries.of(x)
    return own.at(iota(own.m)[first], iota(own.n)[second])


def get_item_2lists(x: Any, ind1: Any, ind2: Any) -> Variable:
    """The dense vector `x[ind1, ind2]`."""
    return get_item_2d(x, (ind1, ind2))


def joined(blocks: Sequence[Any], axes: Sequence[int], format: str | None, dtype: Any) -> Variable:
    """Matrices that follow each other along `axes`, and have one length along any other."""
    xs = [x if is_sparse(x) else csr_from_dense(x) for x in map(as_variable, blocks)]
    if not xs:
        raise ValueError("There must be at least one matrix to join.")
    dtype = dtype or dtypes.promote(*(x.dtype for x in xs))
    owns = [Entries.of(x.astype(dtype)) for x in xs]
    positions, sizes = [], []
    for axis in (0, 1):
        ats, counts = [own[1 + axis] for own in owns], [own[3 + axis] for own in owns]
        if axis in axes:
            *starts, total = itertools.accumulate(counts, initial=0)
            ats = [at.astype("int64") + start for at, start in zip(ats, starts, strict=True)]
            message = "A sparse matrix cannot have the length {}, which is above 2**31 - 1."
            ats[0] = require(ats[0], total <= MAX_LENGTH, ValueError, message, total)
        else:
            total, each = counts[0], zip(ats, counts, xs, strict=True)
            ats = [fitting(at, total, count, xs[0], x) for at, count, x in each]
        positions.append(pt.concatenate(ats))
        sizes.append(total)
    data = pt.concatenate([own.data for own in owns])
    return Entries(data, *positions, *sizes).sorted(format or "csc")


def hstack(blocks: Sequence[Any], format: str | None = None, dtype: Any = None) -> Variable:
    """Sparse matrices side by side, by default in the "csc" format."""
    return joined(blocks, [1], format, dtype)


def vstack(blocks: Sequence[Any], format: str | None = None, dtype: Any = None) -> Variable:
    """Sparse matrices one below another, by default in the "csc" format."""
    return joined(blocks, [0], format, dtype)


get_item_list = get_item_scalar = get_item_2d
