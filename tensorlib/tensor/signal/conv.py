"""The convolutions, under PyTensor's path."""

from tensorlib.signal import convolve1d, convolve2d

__all__ = ["convolve1d", "convolve2d"]
