"""The class of shared variables, under PyTensor's names."""

from tensorlib.graph.basic import SharedVariable

__all__ = ["SharedVariable", "TensorSharedVariable"]

TensorSharedVariable = SharedVariable
