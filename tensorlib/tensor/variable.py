"""The classes of tensor variables, under PyTensor's names."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tensorlib.graph.basic import Constant, Variable

__all__ = ["Constant", "TensorConstant", "TensorLike", "TensorVariable", "Variable"]

TensorVariable = Variable
TensorConstant = Constant
TensorLike: TypeAlias = Variable | np.ndarray | np.generic | Sequence[Any] | float | int
