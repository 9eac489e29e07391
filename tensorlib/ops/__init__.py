"""The primitives: their types, extents, NumPy evaluation, gradients and batching. Internal."""
