"""Constructors of input variables."""

from collections.abc import Sequence
from typing import Any

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable
from tensorlib.graph.types import TensorType


def tensor(
    name: str | None = None, *, dtype: Any = None, shape: Sequence[int | None] | None = None
) -> Variable:
    """An input of that dtype (`floatX` by default) and static shape."""
    return TensorType(dtype, shape)(name)


def _of_rank(ndim: int) -> Any:
    def make(name: str | None = None, dtype: Any = None, shape: Any = None) -> Variable:
        if shape is not None and len(shape) != ndim:
            raise ShapeError(f"{name or 'The input'} has {ndim} axes, so its shape is not {shape}.")
        return tensor(name, dtype=dtype, shape=(None,) * ndim if shape is None else shape)

    make.__doc__ = f"An input with {ndim} axes."
    return make


scalar, vector, matrix, tensor3, tensor4 = map(_of_rank, range(5))
dscalar, dvector, dmatrix, dtensor3, dtensor4 = (
    TensorType("float64", (None,) * n) for n in range(5)
)
fscalar, fvector, fmatrix = (TensorType("float32", (None,) * n) for n in range(3))
lscalar, lvector, lmatrix = (TensorType("int64", (None,) * n) for n in range(3))
iscalar, ivector, imatrix = (TensorType("int32", (None,) * n) for n in range(3))
