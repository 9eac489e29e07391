"""PyTensor's types, and the variables that no op computes."""

import weakref
from typing import Any

import numpy as np
from pytensor.compile import SharedVariable as TheirShared
from pytensor.graph.basic import Constant as TheirConstant
from pytensor.scalar import ScalarType
from pytensor.tensor import TensorType as TheirTensorType
from pytensor.tensor.random.type import RandomType
from pytensor.xtensor.type import XTensorType

from tensorlib.compile.sharedvalue import shared
from tensorlib.graph.basic import SharedVariable, Variable, constant
from tensorlib.graph.types import RandomGeneratorType, TensorType
from tensorlib.ops.compound import packer
from tensorlib.sparse import SparseTensorType

# One of ours stands for one of PyTensor's inputs for as long as some graph uses it.
_TWINS: weakref.WeakValueDictionary[Any, Variable] = weakref.WeakValueDictionary()


def is_sparse(x: Any) -> bool:
    return hasattr(x.type, "format")


def has_type(x: Any) -> bool:
    """Whether `x` is a value that a graph can hold, unlike `None`, a slice or a sparse matrix."""
    kinds = TheirTensorType | XTensorType | ScalarType | RandomType
    return isinstance(x.type, kinds) and not is_sparse(x)


def type_of(x: Any) -> TensorType:
    """Our type for PyTensor's variable `x`."""
    if isinstance(x.type, RandomType):
        return RandomGeneratorType()
    if is_sparse(x) and x.type.format != "bsr" and not x.type.dtype.startswith("complex"):
        return SparseTensorType(x.type.format, x.type.dtype, x.type.shape)
    if not has_type(x):
        raise NotImplementedError(
            f"{x} is of type {x.type}, but tensorlib has only tensors, and real sparse matrices "
            "in the formats csr and csc."
        )
    return TensorType("float32" if x.type.dtype == "float16" else x.type.dtype, x.type.shape)


class Mirror(SharedVariable):
    """A shared variable whose value is that of one of PyTensor's. Setting either sets both."""

    def __init__(self, source: Any) -> None:
        Variable.__init__(self, type_of(source), name=source.name)
        self._source, self._seen = source, None
        self._strict, self._allow_downcast, self._borrowed = False, None, False

    def snapshot(self) -> np.ndarray:
        value = self._source.get_value(borrow=True)
        # Arrays are replaced when they are set, but a generator also advances in place.
        if value is not self._seen or isinstance(value, np.random.Generator):
            self._array, self._seen = self._taken_from(value).copy(), value
        return self._array

    def _taken_from(self, value: Any) -> np.ndarray:
        return self.type.filter(value)

    def look_again(self) -> None:
        """Notice a change within the source's array, which `snapshot` cannot afford to seek."""
        value = self._source.get_value(borrow=True)
        if value is self._seen and not _is_same(self._taken_from(value), self._array):
            self._seen = None

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> Any:
        return self.type.export(self.snapshot().copy())

    def store(self, array: np.ndarray, borrowed: bool = False) -> None:
        self._source.set_value(self.type.export(array))

    def _pickled_form(self, name: str) -> Any:
        """A copy has the present value and no tie to PyTensor, which its reader may not have."""
        copy = SharedVariable(self.type, self.get_value(), self.name)
        copy.default_update = self.default_update
        return copy._pickled_form("graph.SharedVariable")


def _is_same(a: np.ndarray, b: np.ndarray) -> bool:
    return np.array_equal(a, b) or np.array_equal(a, b, equal_nan=True)  # The first is quicker.


class MirrorOfPart(Mirror):
    """A part of one of PyTensor's complex or sparse shared variables. Only that one can be set."""

    def __init__(self, source: Any, position: int, like: Variable) -> None:
        super().__init__(source)
        self._whole, self._position = self.type, position
        self.type, self.name = like.type, like.name

    def _taken_from(self, value: Any) -> np.ndarray:
        return packer(self._whole).split(self._whole.filter(value))[self._position]

    def store(self, array: np.ndarray, borrowed: bool = False) -> None:
        raise TypeError(f"Set PyTensor's own variable {self._source}, which holds the value.")


def _mirror(x: Any) -> Variable:
    if not (kind := type_of(x)).is_compound:
        return Mirror(x)
    twin: Any = shared(x.get_value(borrow=True), x.name, shape=kind.shape)
    twin.owner.inputs = [MirrorOfPart(x, at, part) for at, part in enumerate(twin.args)]
    return twin


def root(x: Any) -> Any:
    """What stands for a constant, a shared variable or an input."""
    if isinstance(x, TheirConstant):
        if not has_type(x):
            return x.data
        return constant(x.data, x.name, dtype=type_of(x).dtype)
    twin = _TWINS.get(x)
    if twin is None:
        twin = _TWINS[x] = _mirror(x) if isinstance(x, TheirShared) else type_of(x)(x.name)
    for part in twin.args or [twin]:
        if isinstance(part, Mirror):  # The twin may be left from an earlier translation.
            part.look_again()
    return twin
