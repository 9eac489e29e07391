"""`shared`: variables that keep their value between calls."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlib.graph.basic import SharedVariable, Variable, constant
from tensorlib.graph.types import RandomGeneratorType, TensorType, as_array

__all__ = ["SharedVariable", "shared"]


def shared(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    *,
    borrow: bool = False,
    shape: Sequence[int | None] | None = None,
    broadcastable: Sequence[bool] | None = None,
) -> SharedVariable:
    """A shared variable holding a copy of an array, a number or a `numpy.random.Generator`.

    Its lengths may change later, except those that `shape` fixes.
    """
    if isinstance(value, Variable):
        raise TypeError(f"A shared variable needs a value, but {value} is symbolic: .eval() it.")
    if isinstance(value, np.random.Generator):
        return SharedVariable(RandomGeneratorType(), value, name)
    array = constant(value).data if type(value) is float else as_array(value)
    declared = shape if shape is not None else broadcastable
    kind = TensorType(array.dtype, (None,) * array.ndim if declared is None else declared)
    return SharedVariable(kind, array, name, strict, allow_downcast, borrow)
