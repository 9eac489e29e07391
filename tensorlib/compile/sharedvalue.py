"""`shared`: variables that keep their value between calls."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from tensorlib.compile.compounds import SharedCompound
from tensorlib.graph.basic import SharedVariable, Variable, constant
from tensorlib.graph.named import NamedTensor
from tensorlib.graph.operators import late
from tensorlib.graph.types import RandomGeneratorType, TensorType, as_array, is_scipy_sparse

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
    """A shared variable holding a copy of an array, a sparse matrix, a number or a `Generator`.

    Its lengths may change later, except those that `shape` fixes. The dims of an
    `xarray.DataArray` are dropped: `xtensor.type.xtensor_shared` keeps them.
    """
    if isinstance(value, Variable | NamedTensor):
        raise TypeError(f"A shared variable needs a value, but {value} is symbolic: .eval() it.")
    if isinstance(value, np.random.Generator):
        return SharedVariable(RandomGeneratorType(), value, name)
    if is_scipy_sparse(value):
        return late("shared", "sparse")(value, name, strict, allow_downcast, shape=shape)
    array = constant(value).data if type(value) is float else as_array(value)
    declared = shape if shape is not None else broadcastable
    kind = TensorType(array.dtype, (None,) * array.ndim if declared is None else declared)
    if kind.is_compound:
        return cast(SharedVariable, SharedCompound(kind, array, name, strict, allow_downcast))
    return SharedVariable(kind, array, name, strict, allow_downcast, borrow)
