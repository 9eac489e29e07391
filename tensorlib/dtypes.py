"""The element types that tensors can have."""

from functools import cache
from typing import Any

import numpy as np

from tensorlib.settings import config

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOATS = ("float32", "float64")
ALL = ("bool", *INTEGERS, *FLOATS)

_NAMES: dict[Any, str] = {key: name for name in ALL for key in (name, np.dtype(name))}


def canonical(dtype: Any) -> str:
    """The name of a supported dtype. `None` and "floatX" stand for `config.floatX`."""
    if dtype is None or (isinstance(dtype, str) and dtype == "floatX"):
        return config.floatX
    name = _NAMES.get(dtype) or np.dtype(dtype).name
    if name not in ALL:
        remedy = "keep real and imaginary parts apart" if "complex" in name else "convert it first"
        raise TypeError(
            f"tensorlib has no dtype {name}, only bool, integers, float32 and float64: {remedy}."
        )
    return name


@cache
def promote(*dtypes: str) -> str:
    """The dtype in which NumPy combines these."""
    return np.result_type(*dtypes).name


def floating(dtype: str) -> str:
    """The smallest float that NumPy's functions, such as `exp`, give for `dtype`."""
    return promote(dtype, "float32")
