"""PyTensor's path to `NoneConst`."""

from tensorlib.graph.basic import NoneConst
from tensorlib.graph.types import NoneTypeT

__all__ = ["NoneConst", "NoneTypeT", "none_type_t"]

none_type_t = NoneConst.type
