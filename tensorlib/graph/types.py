"""What is known about a variable before it has a value."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.pickling import Picklable, as_call
from tensorlib.pickling.names import register

if TYPE_CHECKING:
    from tensorlib.graph.basic import Variable

__all__ = ["RandomGeneratorType", "TensorType"]

StaticShape = tuple[int | None, ...]


class TensorType(Picklable, group="graph"):
    """A dtype and a shape in which `None` is a length known only at run time.

    Only an axis declared as 1 broadcasts. Calling a type makes a new input variable, and a
    `shape` in that call declares lengths that the type leaves open.
    """

    __slots__ = ("dtype", "ndim", "shape")

    def __init__(
        self,
        dtype: Any,
        shape: Iterable[Any] | None = None,
        name: str | None = None,
        broadcastable: Iterable[bool] | None = None,
    ) -> None:
        self.dtype = dtypes.canonical(dtype)
        lengths = broadcastable if shape is None else shape
        if lengths is None:
            raise TypeError("A tensor's type needs a shape, such as (None,) for a vector.")
        self.shape: StaticShape = tuple(map(_static_length, lengths))
        self.ndim = len(self.shape)

    @property
    def broadcastable(self) -> tuple[bool, ...]:
        return tuple(length == 1 for length in self.shape)

    @property
    def is_compound(self) -> bool:
        """Whether a value is held as several real, dense tensors: see `ops/compound.py`."""
        return self.dtype in dtypes.COMPLEX

    def __call__(self, name: str | None = None, *, shape: Any = None) -> Variable:
        from tensorlib.graph.basic import Variable

        if shape is None:
            return Variable(self, name=name)
        if not self.admits(given := self.clone(shape=shape).shape):
            raise ShapeError(f"{name or 'The input'} cannot have shape {shape} and be a {self}.")
        merged = [n if ours is None else ours for ours, n in zip(self.shape, given, strict=True)]
        return Variable(self.clone(shape=merged), name=name)

    make_variable = __call__

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and (self.dtype, self.shape) == (other.dtype, other.shape)

    def __hash__(self) -> int:
        return hash((self.dtype, self.shape))

    def __repr__(self) -> str:
        return f"TensorType({self.dtype}, shape={self.shape})"

    def _pickled_form(self, name: str) -> Any:
        return as_call(name, self.dtype, self.shape)

    def clone(self, dtype: Any = None, shape: Iterable[Any] | None = None) -> TensorType:
        """This type with another dtype or shape."""
        return TensorType(dtype or self.dtype, self.shape if shape is None else shape)

    def is_super(self, otype: Any) -> bool:
        """Whether every value of the type `otype` is also one of this type."""
        if not isinstance(otype, TensorType) or self.dtype != otype.dtype:
            return False
        pairs = zip(self.shape, otype.shape, strict=False)
        return self.ndim == otype.ndim and all(n in (None, theirs) for n, theirs in pairs)

    def in_same_class(self, otype: Any) -> bool:
        """Whether both types have one dtype, and broadcast along the same axes."""
        return isinstance(otype, TensorType) and (
            (self.dtype, self.broadcastable) == (otype.dtype, otype.broadcastable)
        )

    def filter_variable(self, other: Any) -> Variable:
        """A variable or a value as a variable of this type, or a `TypeError` saying why not."""
        from tensorlib.graph.replace import checked_replacements

        if self.is_super(getattr(other, "type", None)):
            return other
        (fitted,) = checked_replacements({self(repr(self)): other}).values()
        return fitted

    def admits(self, shape: StaticShape) -> bool:
        """Whether a value of that shape, perhaps partly unknown, could have this type."""
        if len(shape) != self.ndim:
            return False
        for axis, ours in enumerate(self.shape):  # A generator would take three times as long.
            if ours is not None and shape[axis] not in (None, ours):
                return False
        return True

    def filter(
        self, value: Any, strict: bool = False, allow_downcast: bool | None = None
    ) -> np.ndarray:
        """`value` as an aligned C-ordered array of this type, or a `TypeError` saying why not."""
        array = as_array(value)
        if strict and not (isinstance(value, np.ndarray) and array.dtype == self.dtype):
            raise TypeError(f"expected an array of {self.dtype}, got {type(value).__name__}")
        if array.dtype != self.dtype:
            array = self._convert(value, array, allow_downcast)
        if not self.admits(array.shape):
            raise TypeError(f"expected shape {self.shape}, got {array.shape}")
        return array if array.flags.c_contiguous and array.flags.aligned else array.copy(order="C")

    def _convert(self, value: Any, array: np.ndarray, allow_downcast: bool | None) -> np.ndarray:
        dtypes.canonical(array.dtype if array.dtype != "float16" else "float32")
        if array.dtype.kind == "c" and self.dtype not in dtypes.COMPLEX:
            raise TypeError(f"{self.dtype} cannot hold complex values: pass .real, or abs of them")
        with np.errstate(all="ignore"):
            converted = array.astype(self.dtype)
        if allow_downcast or np.can_cast(array.dtype, self.dtype):
            return converted
        # Python's numbers have no dtype of their own, so they go by their values.
        if not isinstance(value, np.ndarray | np.generic):
            rounds = allow_downcast is None and self.dtype in dtypes.INEXACT
            if rounds or np.array_equal(converted, array, equal_nan=True):
                return converted
        raise TypeError(
            f"storing {array.dtype} values as {self.dtype} could lose precision; "
            f'convert them with .astype("{self.dtype}"), declare the variable as {array.dtype}, or '
            "allow the downcast (allow_input_downcast, for a function)"
        )

    def export(self, value: np.ndarray) -> Any:
        """The inverse of `filter`: what a user receives for the stored array."""
        return value


register("graph.TypedConstructor", TensorType)  # A stable name outlives its class.


def static_size(x: Variable) -> int:
    """The number of elements of a variable whose lengths are all static."""
    return math.prod(x.type.shape)  # type: ignore[arg-type]


def _static_length(length: Any) -> int | None:
    if length is None or (type(length) is int and length >= 0):
        return length
    if isinstance(length, bool | np.bool_):  # A `broadcastable` pattern.
        return 1 if length else None
    if isinstance(length, np.integer) and length >= 0:
        return int(length)
    raise ShapeError(f"A shape holds non-negative integers and None, not {length!r}.")


def is_scipy_sparse(value: Any) -> bool:
    """Whether `value` is one of SciPy's sparse matrices. Importing SciPy to ask would be slow."""
    return hasattr(value, "tocsr")


def as_array(value: Any) -> np.ndarray:
    """`np.asarray`, but for the containers that it would silently misread."""
    if type(value) is np.ndarray:
        return value
    if is_scipy_sparse(value):
        raise TypeError("a dense tensor is needed here, not a sparse one: pass `matrix.toarray()`")
    if hasattr(value, "mask") and np.ma.is_masked(value):
        raise TypeError("tensorlib has no masked arrays: pass `array.filled(value)`")
    return np.asarray(value)


class NoneTypeT(TensorType):
    """The type of `NoneConst`. It is held as an empty vector, and an op's `perform` gets `None`."""

    __slots__ = ()

    def __init__(self) -> None:
        super().__init__("int64", (0,))

    def __repr__(self) -> str:
        return "NoneTypeT"

    def _pickled_form(self, name: str) -> Any:
        return as_call(name)

    def export(self, value: np.ndarray) -> None:
        return None


class RandomGeneratorType(TensorType):
    """A `numpy.random.Generator`, held as the six words of its PCG64 state.

    Being a plain tensor inside, it passes through loops, branches and updates like any other. The
    words are the state and the increment, low half first, and then the flag and the value of a
    buffered 32-bit draw. Another bit generator seeds a PCG64 with its next four raw outputs.
    """

    __slots__ = ()

    # The package whose distributions are the methods of a variable of this type.
    draws_from = "random"

    def __init__(self) -> None:
        super().__init__("uint64", (6,))

    def __repr__(self) -> str:
        return "RandomGeneratorType"

    def _pickled_form(self, name: str) -> Any:
        return as_call(name)

    def filter(
        self, value: Any, strict: bool = False, allow_downcast: bool | None = None
    ) -> np.ndarray:
        if not isinstance(value, np.random.Generator):
            raise TypeError(f"expected np.random.default_rng(seed), got {type(value).__name__}")
        bits = value.bit_generator
        if not isinstance(bits, np.random.PCG64):
            bits = np.random.PCG64(copy.deepcopy(bits).random_raw(4))
        state: Any = bits.state
        halves = [half for key in ("state", "inc") for half in _halves(state["state"][key])]
        return np.array([*halves, state["has_uint32"], state["uinteger"]], dtype="uint64")

    def export(self, value: np.ndarray, seed: Any = 0) -> np.random.Generator:
        """The generator with this state. `seed` is what it spawns others from."""
        bits = np.random.PCG64(seed)
        bits.state = pcg64_state(value)
        return np.random.Generator(bits)


def pcg64_state(words: np.ndarray) -> Any:
    """The `state` of NumPy's PCG64 that a `RandomGeneratorType` holds as these words."""
    state_low, state_high, step_low, step_high, has_spare, spare = words.tolist()
    return {
        "bit_generator": "PCG64",
        "state": {"state": state_low | state_high << 64, "inc": step_low | step_high << 64},
        "has_uint32": has_spare,
        "uinteger": spare,
    }


def _halves(number: int) -> tuple[int, int]:
    return number % 2**64, number >> 64
