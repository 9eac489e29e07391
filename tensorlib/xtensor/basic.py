"""Giving, changing and dropping the names of dims."""

from typing import Any

from tensorlib.graph.basic import Variable
from tensorlib.xtensor.alignment import by_dim, check_dims
from tensorlib.xtensor.type import XTensorVariable, as_xtensor, distinct, named

__all__ = ["rename", "tensor_from_xtensor", "xtensor_from_tensor"]


def rename(x: Any, name_dict: Any = None, **names: str) -> XTensorVariable:
    """`x` with new names for some dims, given as a dictionary or as keywords."""
    x, new = as_xtensor(x), by_dim("rename", name_dict, names)
    check_dims(x, new)
    return named(distinct(x.values), [new.get(dim, dim) for dim in x.dims])


def tensor_from_xtensor(x: XTensorVariable) -> Variable:
    """`x.values`."""
    return x.values


def xtensor_from_tensor(x: Any, dims: Any, name: str | None = None) -> XTensorVariable:
    """`as_xtensor`, with the dims required."""
    return as_xtensor(x, dims, name=name)
