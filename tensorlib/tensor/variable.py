"""The classes of tensor variables, under PyTensor's names."""

from tensorlib.graph.basic import Constant as TensorConstant
from tensorlib.graph.basic import Variable as TensorVariable

__all__ = ["TensorConstant", "TensorVariable"]
