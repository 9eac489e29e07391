"""PyTensor's path to `Type`, the class of every variable's `type`."""

from tensorlib.graph.types import TensorType as Type

__all__ = ["Type"]
