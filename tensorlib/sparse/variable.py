"""Sparse variables: their methods, and inputs, constants and shared ones."""

from typing import Any

import scipy.sparse

from tensorlib.compile.compounds import SharedCompound
from tensorlib.graph import basic
from tensorlib.graph.basic import Apply, Variable
from tensorlib.graph.operators import late
from tensorlib.sparse.entries import Entries, format_of, is_sparse
from tensorlib.sparse.type import SparseTensorType

__all__ = [
    "SparseVariable", "as_sparse", "as_sparse_or_tensor_variable", "as_sparse_variable", "constant",
    "csc_dmatrix", "csc_fmatrix", "csc_matrix", "csr_dmatrix", "csr_fmatrix", "csr_matrix",
    "matrix", "shared",
]  # fmt: skip


class SparseVariable(Variable):
    """A symbolic sparse matrix. As with SciPy's arrays, `*` is elementwise and `@` the product."""

    @property
    def format(self) -> str:
        """Either "csr" or "csc"."""
        return format_of(self)

    @property
    def size(self) -> Variable:
        """The number of stored entries."""
        return Entries.of(self).data.size

    def toarray(self) -> Variable:
        """The same as `sparse.dense_from_sparse`."""
        return late("dense_from_sparse", "sparse")(self)

    todense = toarray

    def sum(self, axis: Any = None, sparse_grad: bool = False, **options: Any) -> Variable:  # type: ignore[override]
        """The dense sum over axes."""
        return super().sum(axis, **options)

    def zeros_like(self) -> Variable:  # type: ignore[override]
        """The same as `sparse.sp_zeros_like`."""
        return late("sp_zeros_like", "sparse")(self)

    def ones_like(self) -> Variable:  # type: ignore[override]
        """The same as `sparse.sp_ones_like`."""
        return late("sp_ones_like", "sparse")(self)

    def __getitem__(self, key: Any) -> Variable:
        return late("get_item_2d", "sparse")(self, key)


class SharedSparse(SharedCompound, SparseVariable):
    """A sparse matrix whose value lives between calls."""


def matrix(format: str, name: str | None = None, dtype: Any = None, shape: Any = None) -> Variable:
    """A sparse input in the "csr" or "csc" format."""
    return SparseTensorType(format, dtype, shape)(name)


def csr_matrix(name: str | None = None, dtype: Any = None, shape: Any = None) -> Variable:
    """An input that is stored row by row."""
    return matrix("csr", name, dtype, shape)


def csc_matrix(name: str | None = None, dtype: Any = None, shape: Any = None) -> Variable:
    """An input that is stored column by column."""
    return matrix("csc", name, dtype, shape)


csr_dmatrix, csr_fmatrix = SparseTensorType("csr", "float64"), SparseTensorType("csr", "float32")
csc_dmatrix, csc_fmatrix = SparseTensorType("csc", "float64"), SparseTensorType("csc", "float32")


def _type_of(value: Any, shape: Any, format: str | None = None) -> SparseTensorType:
    if not scipy.sparse.issparse(value):
        raise TypeError(
            f"Expected a sparse matrix, not the {type(value).__name__} {value}: convert an array "
            "with scipy.sparse.csr_array, and a variable with csr_from_dense."
        )
    own = "csc" if value.format == "csc" else "csr"
    return SparseTensorType(format or own, value.dtype, shape)


def constant(x: Any, name: str | None = None) -> Variable:
    """A constant holding a copy of a SciPy matrix or array. Other formats become "csr"."""
    kind = _type_of(x, getattr(x, "shape", None))
    arrays = kind.packer.split(kind.filter(x))
    return Apply(kind.packer, map(basic.constant, arrays), [kind(name)]).out


def shared(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    format: str | None = None,
    shape: Any = None,
) -> SharedSparse:
    """A shared variable holding a copy of a SciPy matrix. Its shape and positions may change."""
    return SharedSparse(_type_of(value, shape, format), value, name, strict, allow_downcast)


def as_sparse_variable(x: Any, name: str | None = None, ndim: int | None = None) -> Variable:
    """A sparse variable itself, or a constant for a SciPy matrix."""
    return x if is_sparse(x) else constant(x, name)


def as_sparse_or_tensor_variable(x: Any, name: str | None = None) -> Variable:
    """`x` as a variable, which is sparse if `x` is."""
    return constant(x, name) if scipy.sparse.issparse(x) else basic.as_variable(x)


as_sparse = as_sparse_variable
