"""The element types that tensors can have."""

from functools import cache
from typing import Any

import numpy as np

from tensorlib.settings import config

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOATS = ("float32", "float64")
COMPLEX = ("complex64", "complex128")
# Those that have gradients.
INEXACT = (*FLOATS, *COMPLEX)
ALL = ("bool", *INTEGERS, *INEXACT)
# Python's numbers, which adapt to the dtypes beside them.
WEAK = (int, float, complex)

_NAMES: dict[Any, str] = {key: name for name in ALL for key in (name, np.dtype(name))}


def canonical(dtype: Any) -> str:
    """The name of a supported dtype. `None` and "floatX" stand for `config.floatX`."""
    if dtype is None or (isinstance(dtype, str) and dtype == "floatX"):
        return config.floatX
    name = _NAMES.get(dtype) or np.dtype(dtype).name
    if name not in ALL:
        raise TypeError(
            f"tensorlib has no dtype {name}, only bool, integers, {', '.join(INEXACT)}: "
            "convert it first."
        )
    return name


@cache
def promote(*dtypes: str) -> str:
    """The dtype in which NumPy combines these."""
    return np.result_type(*dtypes).name


def real(dtype: str) -> str:
    """The dtype of the real part of `dtype`."""
    return FLOATS[COMPLEX.index(dtype)] if dtype in COMPLEX else dtype


def floating(dtype: str) -> str:
    """The smallest float that NumPy's functions, such as `exp`, give for `dtype`."""
    return promote(dtype, "float32")
