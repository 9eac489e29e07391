"""Convolutions and carry-over."""

from tensorlib.signal.convolution import convolve1d

__all__ = ["convolve1d"]
