"""The type of sparse matrices, and how SciPy's are taken in and given back."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Apply, Variable, as_variable
from tensorlib.graph.op import Cotangents
from tensorlib.graph.operators import late
from tensorlib.graph.shapes import Shape, StaticShapes
from tensorlib.graph.types import TensorType
from tensorlib.ops.compound import Pack, Rule, UnsupportedValueError, parts
from tensorlib.pickling import as_call
from tensorlib.tensor.arguments import check_option

__all__ = ["SparseTensorType"]

_CLASSES = {"csr": scipy.sparse.csr_matrix, "csc": scipy.sparse.csc_matrix}
# Positions are int32, which spares the cache.
MAX_LENGTH = 2**31 - 1


class SparseTensorType(TensorType):
    """A real matrix in SciPy's "csr" or "csc" `format`. Calling it makes a new input variable."""

    __slots__ = ("format",)

    is_compound = True

    def __init__(
        self,
        format: str,
        dtype: Any,
        shape: Iterable[Any] | None = None,
        name: str | None = None,
        broadcastable: Iterable[bool] | None = None,
    ) -> None:
        check_option("A sparse matrix", "format", format, _CLASSES)
        super().__init__(dtype, (broadcastable or (None, None)) if shape is None else shape)
        self.format = format
        if self.dtype in dtypes.COMPLEX:
            raise UnsupportedValueError(
                "A sparse matrix cannot be complex, nor meet a complex tensor: take the real and "
                "the imaginary part in turn."
            )
        if self.ndim < 2:
            raise ShapeError(f"A sparse matrix has two axes, so it cannot have shape {self.shape}.")

    @property
    def packer(self) -> "Compress":
        return Compress(self.format)

    def __call__(self, name: str | None = None, *, shape: Any = None) -> Variable:
        return late("SparseVariable", "sparse")(super().__call__(name, shape=shape).type, name=name)

    make_variable = __call__

    def __eq__(self, other: Any) -> bool:
        return super().__eq__(other) and self.format == other.format

    def is_super(self, otype: Any) -> bool:
        """Whether every value of the type `otype` is also one of this type."""
        return super().is_super(otype) and getattr(otype, "format", None) == self.format

    __hash__ = TensorType.__hash__

    def __repr__(self) -> str:
        return f"SparseTensorType({self.format}, {self.dtype}, shape={self.shape})"

    def _pickled_form(self, name: str) -> Any:
        return as_call(name, self.format, self.dtype, self.shape)

    def clone(self, dtype: Any = None, shape: Iterable[Any] | None = None) -> TensorType:
        """This type with another dtype or shape."""
        return SparseTensorType(self.format, dtype or self.dtype, shape or self.shape)

    def filter(self, value: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        """`value` as a valid SciPy matrix of this type, in which no position is stored twice.

        Entries keep their order, unless some have to be summed.
        """
        if strict and getattr(value, "format", None) != self.format:
            raise TypeError(f"expected a {self.format} matrix, got {type(value).__name__}")
        if not scipy.sparse.issparse(value):
            value = _CLASSES[self.format](super().filter(value, strict, allow_downcast))
        if not self.admits(value.shape) or max(value.shape) > MAX_LENGTH:
            raise TypeError(f"expected shape {self.shape}, below 2**31, but got {value.shape}")
        if fault := _fault(value):
            raise TypeError(f"the {value.format} matrix is malformed, as {fault}")
        value = value.asformat(self.format)
        count = value.indptr[-1]
        data = TensorType(self.dtype, (None,)).filter(value.data[:count], strict, allow_downcast)
        # A new object, since SciPy remembers what it has found out about the old one's indices.
        matrix = _CLASSES[self.format]((data, value.indices[:count], value.indptr), value.shape)
        if matrix.has_canonical_format:
            return matrix
        summed = matrix.copy()
        summed.sum_duplicates()
        return matrix if summed.nnz == count else summed


def _fault(matrix: Any) -> str | None:
    """What is wrong with a matrix's index arrays. SciPy's own routines would trust them."""
    if matrix.format == "coo":
        count, checked = len(matrix.data), list(zip(matrix.coords, matrix.shape, strict=True))
    elif matrix.format in ("csr", "csc", "bsr"):
        lengths = np.floor_divide(matrix.shape, getattr(matrix, "blocksize", 1))
        major, minor = lengths[::-1] if matrix.format == "csc" else lengths
        indptr = matrix.indptr
        if indptr.shape != (major + 1,) or indptr[0] or (indptr[1:] < indptr[:-1]).any():
            return f"its indptr must be {major + 1} numbers that start at 0 and never fall"
        count = indptr[-1]
        checked = [(matrix.indices[:count], minor)]
    else:
        return None
    for indices, length in checked:
        if indices.shape != (count,) or len(matrix.data) < count or indices.dtype.kind not in "iu":
            return f"it needs {count} values, and as many integer indices"
        if count and not 0 <= indices.min() <= indices.max() < length:
            return f"its indices run from {indices.min()} to {indices.max()}, not 0 to {length - 1}"
    return None


@dataclass(frozen=True, eq=False, repr=False)
class Compress(Pack):
    """A sparse matrix, from the value, row and column of each entry and then its two lengths.

    The entries come row by row for "csr" and column by column for "csc". Whoever builds it sees
    to that, and that no position comes twice.
    """

    format: str

    part_names = ("data", "rows", "columns", "n_rows", "n_columns")
    description = "sparse"
    remedy = "convert it with .toarray()"

    def __str__(self) -> str:
        return self.format

    def make_node(self, *inputs: Any) -> Apply:
        data, *_, m, n = variables = [as_variable(x) for x in inputs]
        # Batch axes last only until `Part` has looked through this node.
        shape = [*[None] * (max(x.ndim for x in variables) - 1), m.known, n.known]
        return Apply(self, variables, [SparseTensorType(self.format, data.dtype, shape)()])

    def extents(self, shapes: StaticShapes, *inputs: Variable) -> Shape:
        shapes.broadcast(*inputs[:3])
        return shapes.sizes(inputs[3:])

    def evaluate(self, data: Any, rows: Any, columns: Any, m: Any, n: Any) -> Any:
        major, minor, count = (rows, columns, m) if self.format == "csr" else (columns, rows, n)
        indptr = np.concatenate([[0], np.bincount(major, minlength=int(count)).cumsum()])
        return _CLASSES[self.format]((data, minor, indptr), (int(m), int(n)))

    def vjp(self, cotangent: Variable, out: Variable, *inputs: Variable) -> Cotangents:
        return [late("values_like", "sparse.entries")(cotangent, out), None, None, None, None]

    def batch_node(self, node: Apply, inputs: Any, rank: int) -> Any:
        if any(x.ndim for x in inputs[3:]):
            raise ShapeError(f"Cannot batch over the shape of the sparse matrix {node.out}.")
        return self.make_node(*inputs).outputs

    def part_types(self, kind: TensorType) -> list[TensorType]:
        if kind.ndim != 2:
            raise TypeError("There are no batches of sparse matrices: batch their .toarray().")
        positions, length = TensorType("int32", (None,)), TensorType("int64", ())
        return [TensorType(kind.dtype, (None,)), positions, positions, length, length]

    def split(self, value: Any) -> list[np.ndarray]:
        counts = np.diff(value.indptr)
        major = np.repeat(np.arange(len(counts), dtype="int32"), counts)
        minor = np.require(value.indices, "int32", ("C", "A"))
        positions = (major, minor) if self.format == "csr" else (minor, major)
        data = np.require(value.data, None, ("C", "A"))
        return [data, *positions, *map(np.asarray, value.shape)]

    def embed(self, cotangent: Variable, position: int, x: Variable) -> Variable:
        return self(cotangent, *parts(x)[1:])

    def rules(self) -> dict[Any, Rule]:
        return late("RULES", "sparse.rules")
