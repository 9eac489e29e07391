"""The errors about tensors, under PyTensor's path."""

from tensorlib.errors import NotScalarConstantError, ShapeError

__all__ = ["NotScalarConstantError", "ShapeError"]
